//! Drops what a node holds for its readers after an erasure on any node, so that a reader that has stalled does not get
//! the events when it goes on. Readers fetch again what is still stored.

use std::time::Duration;

use backon::Retryable;
use leat_domain::erasures_stream;
use tokio::time::sleep;

use crate::Log;
use crate::catalog::Catalog;
use crate::runtime::{Backoff, Stage};

/// A tail without readers skips every commit of another node, and each skip calls for a look at the store.
const LOOK_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(crate) struct HeldEvents {
    log: Log,
    catalog: Catalog,
}

impl HeldEvents {
    pub fn start(log: Log, catalog: Catalog) -> Self {
        let held = Self { log, catalog };
        held.log.tasks().spawn(Stage::Serving, "erasure watch", held.clone().watch());
        held
    }

    pub(super) fn forget(&self) {
        self.log.resident().stop_sharing();
        self.log.memory().forget_reclaimable();
        self.catalog.forget_recent();
    }

    fn watch(self) -> impl Future<Output = ()> {
        let mut signs = self.log.tail().erasures();
        async move {
            let (stream, mut known) = (erasures_stream(), None);
            while signs.changed().await.is_ok() {
                let look = || self.log.stream_state(&stream);
                if let Ok(state) = look.retry(Backoff::default()).await
                    && std::mem::replace(&mut known, state.last) != state.last
                {
                    self.forget();
                }
                sleep(LOOK_PAUSE).await;
            }
        }
    }
}
