//! The state of this node, collected within a fixed time however many groups it has.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use leat_domain::cluster::Role;
use leat_domain::group::{Definition, GroupId};
use leat_domain::index::{IndexState, UserIndexName};
use leat_domain::projection::{Projection, Status};
use leat_domain::{Position, Source};
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::sampler::MetricsSampler;
use crate::ports::GroupRow;
use crate::{Caller, Error, GroupStatus, Services};

/// After this a snapshot leaves out what it has not yet got. Prometheus waits 10 s by default.
const DEADLINE: Duration = Duration::from_secs(4);

/// Values that need the database are absent while it does not answer.
#[derive(Debug, Default)]
pub struct MetricsSnapshot {
    pub is_ready: bool,
    pub head: Option<Position>,
    pub sessions: usize,
    pub topics: usize,
    /// How many roles of each kind this node holds.
    pub roles: Vec<(&'static str, usize)>,
    pub indexes: Vec<IndexMetrics>,
    /// Those that are running or faulted.
    pub projections: Vec<ProjectionMetrics>,
    /// A group whose row is damaged has no status.
    pub groups: Vec<(GroupId, Option<Arc<GroupStatus>>)>,
    /// Has an entry for each of `groups`.
    pub group_identities: HashMap<GroupId, Identity>,
    /// How many groups have values from an earlier snapshot, or none.
    pub groups_unmeasured: usize,
}

/// Who may see the name of a group or an index, and what everyone else sees.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The name is shown only to users who may monitor this source.
    pub source: Source,
    /// The same on every node. It reveals nothing about the name, even to someone who can test guesses.
    pub opaque_id: String,
}

impl Identity {
    fn of_group(row: &GroupRow) -> Self {
        if let Ok(definition) = Definition::decode(&row.definition) {
            return Self { source: definition.source, opaque_id: definition.incarnation.to_string() };
        }
        // The damaged definition's text salts the hash, so that the name cannot be guessed from it.
        let salted = format!("{:?}", (&row.definition, row.id.address(), row.id.name()));
        Self {
            source: Source::named(row.id.address()).unwrap_or(Source::Log(None)),
            opaque_id: Uuid::new_v5(&Uuid::nil(), salted.as_bytes()).to_string(),
        }
    }
}

#[derive(Debug)]
pub struct IndexMetrics {
    pub name: UserIndexName,
    pub identity: Identity,
    /// How many events of the log the index has yet to evaluate.
    pub lag: u64,
    pub script_failures: u64,
    pub is_halted: bool,
}

#[derive(Debug)]
pub struct ProjectionMetrics {
    pub name: String,
    pub identity: Identity,
    pub lag_events: u64,
    pub lag: Duration,
    pub emitted: u64,
    pub partitions: u64,
    pub is_faulted: bool,
}

pub struct MetricsCollector {
    services: Services,
    groups: MetricsSampler<GroupId, Option<Arc<GroupStatus>>>,
    group_identities: HashMap<GroupId, Identity>,
}

impl MetricsCollector {
    pub fn new(services: Services) -> Self {
        Self { services, groups: MetricsSampler::new(), group_identities: HashMap::new() }
    }

    pub async fn snapshot(&mut self) -> MetricsSnapshot {
        let began = Instant::now();
        let (sessions, topics) = self.services.sessions.count();
        let mut snapshot = MetricsSnapshot { sessions, topics, ..MetricsSnapshot::default() };
        if let Ok(Err(error)) = timeout(DEADLINE, self.query_database(&mut snapshot, began)).await {
            tracing::debug!(%error, "some metrics are missing");
            self.groups.set_subjects([]);
        }
        snapshot.is_ready = self.services.is_ready();
        let held = self.services.cluster.roles();
        let count = |kind| (kind, held.iter().filter(|role| role.kind() == kind).count());
        snapshot.roles = Role::KINDS.map(count).into();
        snapshot.groups = self.groups.values();
        snapshot.group_identities = self.group_identities.clone();
        snapshot.groups_unmeasured = self.groups.unmeasured_since(began);
        snapshot
    }

    async fn query_database(&mut self, snapshot: &mut MetricsSnapshot, began: Instant) -> Result<(), Error> {
        let Services { log, indexes, groups, .. } = &self.services;
        log.check_ready()?;
        let head = *snapshot.head.insert(log.head().await?);
        for index in indexes.list(&Caller::Internal).await? {
            if index.state == IndexState::Running {
                let lag = log.count(index.progress.watermark.next()..=head).await?;
                let script_failures = index.progress.failures;
                let is_halted = index.progress.halted_at.is_some();
                let identity = Identity { source: index.name.source(), opaque_id: index.id.0.to_string() };
                snapshot.indexes.push(IndexMetrics {
                    name: index.name,
                    identity,
                    lag,
                    script_failures,
                    is_halted,
                });
            }
        }

        for info in self.services.projections.list(&Caller::Internal).await? {
            let (projection, status) = (&info.projection, info.projection.status());
            if matches!(status, Status::Running | Status::Faulted) && !projection.is_computed() {
                snapshot.projections.push(ProjectionMetrics {
                    name: projection.name.clone(),
                    identity: Identity {
                        source: Projection::guard(&projection.name),
                        opaque_id: projection.id.to_string(),
                    },
                    lag_events: info.lag_events,
                    lag: info.lag,
                    emitted: projection.progress.emitted,
                    partitions: projection.progress.partitions,
                    is_faulted: status == Status::Faulted,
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
