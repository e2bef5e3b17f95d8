//! The metrics that are read off the node's state when they are collected.
//!
//! Prometheus sees `_` for each `.`, `_seconds` or `_bytes` after a name with that unit, and `_total` after a counter.

use std::sync::Arc;

use leat_app::ports::PoolUse;
use leat_app::{GroupStatus, Holder, IndexMetrics, Memory, MetricsSnapshot, ProjectionMetrics};
use opentelemetry::KeyValue;
use opentelemetry::metrics::{AsyncInstrument, Meter};

use self::Kind::{Bytes, Counter, Gauge, Seconds};
use crate::snapshots::SnapshotCache;

pub const SOURCE_LABEL: &str = "source";
pub const GROUP_LABEL: &str = "group";
pub const INDEX_LABEL: &str = "index";
pub const PROJECTION_LABEL: &str = "projection";
/// Replaces the four labels above for a caller who may not see the names.
pub const ID_LABEL: &str = "id";

#[derive(Clone, Copy)]
enum Kind {
    Gauge,
    Seconds,
    Bytes,
    Counter,
}

/// A kind, a name, a description, and the value for one subject if it has one.
type Metric<Subject> = (Kind, &'static str, &'static str, fn(&Subject) -> Option<f64>);

const NODE: &[Metric<MetricsSnapshot>] = &[
    (Gauge, "leat.ready", "1 while the node takes calls", |node| Some(node.is_ready.into())),
    (Gauge, "leat.log.position", "The end of the log", |node| Some(node.head?.0 as f64)),
    (Gauge, "leat.sessions", "Open mutable streams", |node| Some(node.sessions as f64)),
    (Gauge, "leat.session.topics", "Topics on all mutable streams", |node| Some(node.topics as f64)),
    (Gauge, "leat.groups.unmeasured", "Groups whose figures are not from this collection", |node| {
        Some(node.groups_unmeasured as f64)
    }),
];

const GROUP: &[Metric<Option<Arc<GroupStatus>>>] = &[
    (Gauge, "leat.group.lag.events", "Unfinished events, not counting parked ones", |group| {
        Some(group.as_ref()?.lag_events? as f64)
    }),
    (Seconds, "leat.group.lag", "The age of the oldest unfinished event", |group| {
        let group = group.as_ref()?;
        group.lag_events.map(|_| group.lag_age.unwrap_or_default().as_secs_f64())
    }),
    (Gauge, "leat.group.position", "Everything in the source before this is finished", |group| {
        Some(group.as_ref()?.progress.floor().0 as f64)
    }),
    (Gauge, "leat.group.in_flight.events", "Events sent and not yet answered", |group| {
        Some(group.as_ref()?.in_flight as f64)
    }),
    (Gauge, "leat.group.parked.events", "Events in the parked stream", |group| {
        Some(group.as_ref()?.parked as f64)
    }),
    (Gauge, "leat.group.consumers", "Connected consumers", |group| {
        Some(group.as_ref()?.consumers.len() as f64)
    }),
    (Gauge, "leat.group.paused", "1 while the group is paused", |group| {
        Some(group.as_ref()?.definition.paused.into())
    }),
    (Gauge, "leat.group.failing", "1 while the group cannot load, read or save", |group| {
        Some(group.as_ref().is_none_or(|group| group.trouble.is_some()).into())
    }),
    (Counter, "leat.group.deliveries", "Events sent to consumers", |group| {
        Some(group.as_ref()?.throughput.total as f64)
    }),
    (Counter, "leat.group.retries", "Deliveries of events that were sent before", |group| {
        Some(group.as_ref()?.retries as f64)
    }),
];

const INDEX: &[Metric<IndexMetrics>] = &[
    (Gauge, "leat.index.lag.events", "Events of the log yet to be indexed", |index| Some(index.lag as f64)),
    (Counter, "leat.index.script_errors", "Failures of the index's filter and selectors", |index| {
        Some(index.script_failures as f64)
    }),
    (Gauge, "leat.index.halted", "1 while an event that passed a limit halts the index", |index| {
        Some(index.is_halted.into())
    }),
];

const PROJECTION: &[Metric<ProjectionMetrics>] = &[
    (
        Gauge,
        "leat.projection.lag.events",
        "Events of the log that the projection has yet to look at",
        |projection| Some(projection.lag_events as f64),
    ),
    (Seconds, "leat.projection.lag", "The age of the oldest of those events", |projection| {
        Some(projection.lag.as_secs_f64())
    }),
    (Counter, "leat.projection.emitted", "Events that the projection has written", |projection| {
        Some(projection.emitted as f64)
    }),
    (Gauge, "leat.projection.partitions", "Partitions that have a state", |projection| {
        Some(projection.partitions as f64)
    }),
    (Gauge, "leat.projection.faulted", "1 while a fault stops the projection", |projection| {
        Some(projection.is_faulted.into())
    }),
];

const PROJECTION_INFO: &[Metric<()>] =
    &[(Gauge, "leat.projection.info", "The name behind a projection's id", |()| Some(1.0))];
const GROUP_INFO: &[Metric<()>] =
    &[(Gauge, "leat.group.info", "The names behind a group's id", |()| Some(1.0))];
const INDEX_INFO: &[Metric<()>] =
    &[(Gauge, "leat.index.info", "The name behind an index's id", |()| Some(1.0))];

const ROLE: &[Metric<usize>] =
    &[(Gauge, "leat.roles.held", "Roles that this node holds", |&held| Some(held as f64))];

const POOL: &[Metric<PoolUse>] = &[
    (Gauge, "leat.pool.connections.used", "Database connections at work", |pool| Some(pool.used as f64)),
    (Gauge, "leat.pool.connections.max", "Database connections allowed", |pool| Some(pool.max as f64)),
];

const MEMORY: &[Metric<Memory>] = &[
    (Bytes, "leat.memory.budget", "The memory that all holders may lease", |memory| {
        Some(memory.budget() as f64)
    }),
    (Gauge, "leat.memory.waiting", "Leases that wait for memory", |memory| Some(memory.waiting() as f64)),
];

const HOLDER: &[Metric<usize>] =
    &[(Bytes, "leat.memory.used", "The memory that a holder has leased", |&used| Some(used as f64))];

pub fn of_memory(meter: &Meter, memory: Memory) {
    let whole = memory.clone();
    register(meter, MEMORY, move |report| report(&whole, &[]));
    register(meter, HOLDER, move |report| {
        for holder in Holder::ALL {
            report(&memory.used(holder), &[label("holder", holder.name())]);
        }
    });
}

pub fn of_services(meter: &Meter, snapshots: SnapshotCache) {
    let with_snapshot =
        move |visit: &mut dyn FnMut(&MetricsSnapshot)| snapshots.latest().iter().for_each(|node| visit(node));
    let (for_roles, for_groups, for_indexes) =
        (with_snapshot.clone(), with_snapshot.clone(), with_snapshot.clone());
    let for_group_ids = with_snapshot.clone();
    register(meter, GROUP_INFO, move |report| {
        for_group_ids(&mut |node| {
            for (id, _) in &node.groups {
                let Some(identity) = node.group_identities.get(id) else { continue };
                let opaque_id = label(ID_LABEL, &identity.opaque_id);
                report(&(), &[label(SOURCE_LABEL, id.address()), label(GROUP_LABEL, id.name()), opaque_id]);
            }
        });
    });
    let for_index_ids = with_snapshot.clone();
    register(meter, INDEX_INFO, move |report| {
        for_index_ids(&mut |node| {
            for IndexMetrics { name, identity, .. } in &node.indexes {
                report(&(), &[label(INDEX_LABEL, name.as_str()), label(ID_LABEL, &identity.opaque_id)]);
            }
        });
    });
    let (for_projections, for_projection_ids) = (with_snapshot.clone(), with_snapshot.clone());
    register(meter, PROJECTION_INFO, move |report| {
        for_projection_ids(&mut |node| {
            for ProjectionMetrics { name, identity, .. } in &node.projections {
                report(&(), &[label(PROJECTION_LABEL, name), label(ID_LABEL, &identity.opaque_id)]);
            }
        });
    });
    register(meter, PROJECTION, move |report| {
        for_projections(&mut |node| {
            node.projections.iter().for_each(|one| report(one, &[label(PROJECTION_LABEL, &one.name)]));
        });
    });
    register(meter, NODE, move |report| with_snapshot(&mut |node| report(node, &[])));
    register(meter, ROLE, move |report| {
        for_roles(&mut |node| {
            node.roles.iter().for_each(|(kind, held)| report(held, &[label("role", kind)]))
        });
    });
    register(meter, GROUP, move |report| {
        for_groups(&mut |node| {
            for (id, group) in &node.groups {
                report(group, &[label(SOURCE_LABEL, id.address()), label(GROUP_LABEL, id.name())]);
            }
        });
    });
    register(meter, INDEX, move |report| {
        for_indexes(&mut |node| {
            node.indexes.iter().for_each(|index| report(index, &[label(INDEX_LABEL, index.name.as_str())]));
        });
    });
}

pub fn of_pools(meter: &Meter, pools: Arc<dyn Fn() -> Vec<PoolUse> + Send + Sync>) {
    register(meter, POOL, move |report| {
        pools().iter().for_each(|pool| report(pool, &[label("work", pool.work)]));
    });
}

fn label(name: &'static str, value: &str) -> KeyValue {
    KeyValue::new(name, value.to_owned())
}

/// `subjects` reports each subject with its labels.
fn register<Subject>(
    meter: &Meter,
    metrics: &'static [Metric<Subject>],
    subjects: impl Fn(&mut dyn FnMut(&Subject, &[KeyValue])) + Clone + Send + Sync + 'static,
) {
    for &(kind, name, description, read) in metrics {
        let subjects = subjects.clone();
        let observe = move |instrument: &dyn AsyncInstrument<f64>| {
            subjects(&mut |subject, labels| {
                if let Some(value) = read(subject) {
                    instrument.observe(value, labels);
                }
            });
        };
        let gauge = || meter.f64_observable_gauge(name).with_description(description);
        match kind {
            Gauge => _ = gauge().with_callback(observe).build(),
            Seconds => _ = gauge().with_unit("s").with_callback(observe).build(),
            Bytes => _ = gauge().with_unit("By").with_callback(observe).build(),
            Counter => {
                meter
                    .f64_observable_counter(name)
                    .with_description(description)
                    .with_callback(observe)
                    .build();
            }
        }
    }
}
