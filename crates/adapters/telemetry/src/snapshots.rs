//! Shares one snapshot between the gauges of a collection, and between collections that come close together.

use std::sync::Arc;
use std::time::Duration;

use leat_app::{MetricsCollector, MetricsSnapshot, Services};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

const REUSE_MIN: Duration = Duration::from_secs(1);
/// Anyone may scrape. To bound the load, a snapshot is reused for this many times as long as it took.
const REUSE_FACTOR: u32 = 4;

#[derive(Clone)]
pub struct SnapshotCache(mpsc::Sender<oneshot::Sender<Arc<MetricsSnapshot>>>);

impl SnapshotCache {
    pub fn start(services: Services) -> Self {
        let (requests, mut inbox) = mpsc::channel::<oneshot::Sender<_>>(1);
        tokio::spawn(async move {
            let mut collector = MetricsCollector::new(services);
            let (mut latest, mut expiry) = (Arc::default(), Instant::now());
            while let Some(reply) = inbox.recv().await {
                let asked = Instant::now();
                if asked >= expiry {
                    latest = Arc::new(collector.snapshot().await);
                    expiry = Instant::now() + REUSE_MIN.max(asked.elapsed() * REUSE_FACTOR);
                }
                _ = reply.send(Arc::clone(&latest));
            }
        });
        Self(requests)
    }

    /// Blocks, since the SDK's callbacks are not async. Returns `None` once the runtime has ended.
    pub fn latest(&self) -> Option<Arc<MetricsSnapshot>> {
        let (reply, snapshot) = oneshot::channel();
        self.0.blocking_send(reply).ok()?;
        snapshot.blocking_recv().ok()
    }
}
