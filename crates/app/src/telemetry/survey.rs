//! A look at the state of this node, within a fixed time however many groups it has.

use std::collections::{BTreeMap, HashSet};
use std::future::ready;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use leat_domain::Position;
use leat_domain::group::GroupId;
use leat_domain::index::{IndexState, UserIndexName};
use tokio::time::{Instant, timeout};

use crate::{Caller, Error, GroupVitals, Services};

/// After this no further group is measured. Cutting a query short would cost its connection.
const BUDGET: Duration = Duration::from_secs(2);
/// After this a survey makes do with what it has. Prometheus waits 10 s by default.
const DEADLINE: Duration = Duration::from_secs(4);
/// Each takes a database connection, of which most are to stay free for clients.
const GROUPS_AT_ONCE: usize = 2;
/// How long a group's figures stand in for those that there was no time to take.
const FIGURES_AGE_MAX: Duration = Duration::from_secs(300);

/// What needs the database is absent while that does not answer.
#[derive(Debug, Default)]
pub struct Survey {
    pub is_ready: bool,
    pub head: Option<Position>,
    pub sessions: usize,
    pub topics: usize,
    pub indexes: Vec<IndexVitals>,
    pub groups: Vec<(GroupId, GroupVitals)>,
    /// How many groups have figures from an earlier survey, or none.
    pub groups_unmeasured: usize,
}

#[derive(Debug)]
pub struct IndexVitals {
    pub name: UserIndexName,
    /// Positions of the log that have yet to be judged.
    pub lag: u64,
    pub script_failures: u64,
}

pub struct Surveyor {
    services: Services,
    groups: BTreeMap<GroupId, Option<(Instant, GroupVitals)>>,
}

impl Surveyor {
    pub fn new(services: Services) -> Self {
        Self { services, groups: BTreeMap::new() }
    }

    pub async fn survey(&mut self) -> Survey {
        let began = Instant::now();
        let (sessions, topics) = self.services.sessions.count();
        let mut survey = Survey { sessions, topics, ..Survey::default() };
        if let Ok(Err(error)) = timeout(DEADLINE, self.consult_database(&mut survey, began)).await {
            tracing::debug!(%error, "some metrics are missing");
            self.groups.clear();
        }
        survey.is_ready = self.services.log.check_ready().is_ok();
        for (id, figures) in &self.groups {
            survey.groups_unmeasured += usize::from(figures.is_none_or(|(taken, _)| taken < began));
            let recent = figures.filter(|(taken, _)| taken.elapsed() < FIGURES_AGE_MAX);
            survey.groups.extend(recent.map(|(_, vitals)| (id.clone(), vitals)));
        }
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
                survey.indexes.push(IndexVitals { name: index.name, lag, script_failures });
            }
        }

        let ids: HashSet<GroupId> = groups.ids().await?.into_iter().collect();
        self.groups.retain(|id, _| ids.contains(id));
        let mut due: Vec<GroupId> = ids.into_iter().collect();
        // The longest unmeasured go first, so that every group gets its turn.
        due.sort_by_cached_key(|id| self.groups.entry(id.clone()).or_default().map(|(taken, _)| taken));
        let mut measured = stream::iter(due)
            .take_while(|_| ready(began.elapsed() < BUDGET))
            .map(|id| async move { (groups.vitals(&id).await, id) })
            .buffer_unordered(GROUPS_AT_ONCE);
        while let Some((vitals, id)) = measured.next().await {
            if let Ok(vitals) = vitals {
                self.groups.insert(id, Some((Instant::now(), vitals)));
            }
        }
        Ok(())
    }
}
