//! Shares one survey between the gauges of a collection, and between collections that come close together.

use std::sync::Arc;
use std::time::Duration;

use leat_app::{Services, Survey, Surveyor};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

const REUSE_MIN: Duration = Duration::from_secs(1);
/// Anyone may scrape. However often they do, surveys rest this many times as long as they work.
const REST_PER_WORK: u32 = 4;

#[derive(Clone)]
pub struct Surveys(mpsc::Sender<oneshot::Sender<Arc<Survey>>>);

impl Surveys {
    pub fn start(services: Services) -> Self {
        let (requests, mut inbox) = mpsc::channel::<oneshot::Sender<_>>(1);
        tokio::spawn(async move {
            let mut surveyor = Surveyor::new(services);
            let (mut latest, mut expiry) = (Arc::default(), Instant::now());
            while let Some(reply) = inbox.recv().await {
                let asked = Instant::now();
                if asked >= expiry {
                    latest = Arc::new(surveyor.survey().await);
                    expiry = Instant::now() + REUSE_MIN.max(asked.elapsed() * REST_PER_WORK);
                }
                _ = reply.send(Arc::clone(&latest));
            }
        });
        Self(requests)
    }

    /// Blocks, since the SDK's callbacks cannot wait otherwise. None once the runtime has ended.
    pub fn latest(&self) -> Option<Arc<Survey>> {
        let (reply, survey) = oneshot::channel();
        self.0.blocking_send(reply).ok()?;
        survey.blocking_recv().ok()
    }
}
