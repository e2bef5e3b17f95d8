//! The metrics in Prometheus's text format, with only the names that the caller may see.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use leat_app::ports::MetricsPage;
use leat_app::{Access, Caller, Identity, MetricsSnapshot};
use prometheus::proto::{LabelPair, Metric, MetricFamily};
use prometheus::{Registry, TextEncoder};
use tokio::sync::Mutex;
use tokio::task::spawn_blocking;

use crate::gauges::{GROUP_LABEL, ID_LABEL, INDEX_LABEL, PROJECTION_LABEL, SOURCE_LABEL};
use crate::snapshots::SnapshotCache;

/// The labels whose values users have chosen.
const NAME_LABELS: [&str; 4] = [SOURCE_LABEL, GROUP_LABEL, INDEX_LABEL, PROJECTION_LABEL];

/// A value, or none, for each of [`NAME_LABELS`].
type Names<'a> = [Option<&'a str>; 4];

pub struct Page {
    /// Scrapes take turns, so that many at once still occupy only one thread.
    registry: Arc<Mutex<Registry>>,
    snapshots: SnapshotCache,
    access: Access,
}

impl Page {
    pub fn new(registry: Registry, snapshots: SnapshotCache, access: Access) -> Self {
        Self { registry: Arc::new(Mutex::new(registry)), snapshots, access }
    }
}

#[async_trait]
impl MetricsPage for Page {
    async fn render(&self, caller: Caller) -> Result<String, String> {
        let registry = self.registry.clone().lock_owned().await;
        let snapshots = self.snapshots.clone();
        let access = self.access.clone();
        let encoded = spawn_blocking(move || {
            let mut families = registry.gather();
            if access.needs_logins() {
                let snapshot = snapshots.latest().unwrap_or_default();
                hide_names(&mut families, &snapshot, |identity| {
                    access.may_monitor(&caller, &identity.source)
                });
            }
            TextEncoder::new().encode_to_string(&families)
        });
        encoded.await.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }
}

fn hide_names(
    families: &mut Vec<MetricFamily>,
    snapshot: &MetricsSnapshot,
    may_see: impl Fn(&Identity) -> bool,
) {
    // For each group, index or projection, the id that replaces its names, or `None` if the caller may see them.
    let mut stand_ins: HashMap<Names<'_>, Option<String>> = HashMap::from([([None; 4], None)]);
    let groups = snapshot.group_identities.iter();
    let groups = groups.map(|(id, identity)| ([Some(id.address()), Some(id.name()), None, None], identity));
    let indexes =
        snapshot.indexes.iter().map(|index| ([None, None, Some(index.name.as_str()), None], &index.identity));
    let projections =
        snapshot.projections.iter().map(|one| ([None, None, None, Some(&*one.name)], &one.identity));
    for (names, identity) in groups.chain(indexes).chain(projections) {
        stand_ins.insert(names, (!may_see(identity)).then(|| identity.opaque_id.clone()));
    }

    for family in families.iter_mut() {
        family.mut_metric().retain_mut(|series| {
            // A group or index that was removed since the series were gathered cannot be checked, so drop its series.
            let Some(stand_in) = stand_ins.get(&names_of(series)).cloned() else { return false };
            if let Some(id) = stand_in {
                replace_names(series, id);
            }
            true
        });
    }
    // The encoder refuses a metric without series.
    families.retain(|family| !family.get_metric().is_empty());
}

fn names_of(series: &Metric) -> Names<'_> {
    NAME_LABELS.map(|name| series.get_label().iter().find(|label| label.name() == name).map(LabelPair::value))
}

fn replace_names(series: &mut Metric, id: String) {
    let mut labels = series.take_label();
    labels.retain(|label| label.name() != ID_LABEL && !NAME_LABELS.contains(&label.name()));
    let mut label = LabelPair::default();
    label.set_name(ID_LABEL.into());
    label.set_value(id);
    labels.push(label);
    series.set_label(labels);
}
