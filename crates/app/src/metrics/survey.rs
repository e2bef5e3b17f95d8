//! A look at the state of this node, within a fixed time however many groups it has.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use leat_domain::cluster::Role;
use leat_domain::group::{Definition, GroupId};
use leat_domain::index::{IndexState, UserIndexName};
use leat_domain::{Position, Source};
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::rota::Rota;
use crate::ports::GroupRow;
use crate::{Caller, Error, GroupStatus, Services};

/// After this a survey makes do with what it has. Prometheus waits 10 s by default.
const DEADLINE: Duration = Duration::from_secs(4);

/// What needs the database is absent while that does not answer.
#[derive(Debug, Default)]
pub struct Survey {
    pub is_ready: bool,
    pub head: Option<Position>,
    pub sessions: usize,
    pub topics: usize,
    /// How many this node holds of each kind.
    pub roles: Vec<(&'static str, usize)>,
    pub indexes: Vec<IndexVitals>,
    /// A group whose row is damaged has no status.
    pub groups: Vec<(GroupId, Option<Arc<GroupStatus>>)>,
    /// Has an entry for each of `groups`.
    pub group_identities: HashMap<GroupId, Identity>,
    /// How many groups have figures from an earlier survey, or none.
    pub groups_unmeasured: usize,
}

/// Who may see the name of a group or an index, and what everyone else sees.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The name is for those who may monitor this.
    pub source: Source,
    /// The same on every node. It says nothing about the name, not even to someone who tries guesses.
    pub opaque_id: String,
}

impl Identity {
    fn of_group(row: &GroupRow) -> Self {
        if let Ok(definition) = Definition::decode(&row.definition) {
            return Self { source: definition.source, opaque_id: definition.incarnation.to_string() };
        }
        // What is left of a damaged definition salts the hash.
        let salted = format!("{:?}", (&row.definition, row.id.address(), row.id.name()));
        Self {
            source: Source::named(row.id.address()).unwrap_or(Source::Log(None)),
            opaque_id: Uuid::new_v5(&Uuid::nil(), salted.as_bytes()).to_string(),
        }
    }
}

#[derive(Debug)]
pub struct IndexVitals {
    pub name: UserIndexName,
    pub identity: Identity,
    /// Positions of the log that have yet to be judged.
    pub lag: u64,
    pub script_failures: u64,
    pub is_halted: bool,
}

pub struct Surveyor {
    services: Services,
    groups: Rota<GroupId, Option<Arc<GroupStatus>>>,
    group_identities: HashMap<GroupId, Identity>,
}

impl Surveyor {
    pub fn new(services: Services) -> Self {
        Self { services, groups: Rota::new(), group_identities: HashMap::new() }
    }

    pub async fn survey(&mut self) -> Survey {
        let began = Instant::now();
        let (sessions, topics) = self.services.sessions.count();
        let mut survey = Survey { sessions, topics, ..Survey::default() };
        if let Ok(Err(error)) = timeout(DEADLINE, self.consult_database(&mut survey, began)).await {
            tracing::debug!(%error, "some metrics are missing");
            self.groups.set_subjects([]);
        }
        survey.is_ready = self.services.log.check_ready().is_ok();
        let held = self.services.cluster.roles();
        let count = |kind| (kind, held.iter().filter(|role| role.kind() == kind).count());
        survey.roles = Role::KINDS.map(count).into();
        survey.groups = self.groups.figures();
        survey.group_identities = self.group_identities.clone();
        survey.groups_unmeasured = self.groups.unmeasured_since(began);
        survey
    }

    async fn consult_database(&mut self, survey: &mut Survey, began: Instant) -> Result<(), Error> {
        let Services { log, indexes, groups, .. } = &self.services;
        log.check_ready()?;
        let head = *survey.head.insert(log.head().await?);
        for index in indexes.list(&Caller::Internal).await? {
            if index.state == IndexState::Running {
                let lag = head.0.saturating_sub(index.progress.watermark.0);
                let script_failures = index.progress.failures;
                let is_halted = index.progress.halted_at.is_some();
                let identity = Identity { source: index.name.source(), opaque_id: index.id.0.to_string() };
                survey.indexes.push(IndexVitals {
                    name: index.name,
                    identity,
                    lag,
                    script_failures,
                    is_halted,
                });
            }
        }

        let rows = groups.at_home().await?;
        self.group_identities = rows.iter().map(|row| (row.id.clone(), Identity::of_group(row))).collect();
        self.groups.set_subjects(rows.into_iter().map(|row| row.id));
        self.groups.measure(began, |id| async move { groups.sample(&id).await.ok() }).await;
        Ok(())
    }
}
