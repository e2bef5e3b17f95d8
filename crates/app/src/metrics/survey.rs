//! A look at the state of this node, within a fixed time however many groups it has.

use std::sync::Arc;
use std::time::Duration;

use leat_domain::Position;
use leat_domain::cluster::Role;
use leat_domain::group::GroupId;
use leat_domain::index::{IndexState, UserIndexName};
use tokio::time::{Instant, timeout};

use super::rota::Rota;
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
    /// How many groups have figures from an earlier survey, or none.
    pub groups_unmeasured: usize,
}

#[derive(Debug)]
pub struct IndexVitals {
    pub name: UserIndexName,
    /// Positions of the log that have yet to be judged.
    pub lag: u64,
    pub script_failures: u64,
    pub is_halted: bool,
}

pub struct Surveyor {
    services: Services,
    groups: Rota<GroupId, Option<Arc<GroupStatus>>>,
}

impl Surveyor {
    pub fn new(services: Services) -> Self {
        Self { services, groups: Rota::new() }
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
                survey.indexes.push(IndexVitals { name: index.name, lag, script_failures, is_halted });
            }
        }

        self.groups.set_subjects(groups.at_home().await?);
        self.groups.measure(began, |id| async move { groups.sample(&id).await.ok() }).await;
        Ok(())
    }
}
