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

#[cfg(test)]
mod tests {
    use futures_util::{StreamExt, TryStreamExt};
    use leat_domain::{Direction, EventId, Source, Start, erasure_record};
    use uuid::Uuid;

    use super::*;
    use crate::testing::*;
    use crate::{Holder, Read};

    #[tokio::test(start_paused = true)]
    async fn a_stalled_read_on_any_node_gets_nothing_that_was_erased_meanwhile() {
        for is_on_writer in [true, false] {
            let database = Database::default();
            let writer = database.node().await;
            fill(&writer, "s", 1_500).await;
            let node = if is_on_writer { writer.clone() } else { database.node().await };
            HeldEvents::start(node.log.clone(), node.catalog.clone());
            let (source, start, direction) = (Source::Log(None), Start::BEGINNING, Direction::Forwards);
            let read = Read { source, start, direction, count: u64::MAX, resolve_links: false };
            let mut pieces = node.read(ANYONE, read).await.unwrap().pages().boxed();
            pieces.try_next().await.unwrap().unwrap();
            fill(&writer, "other", 1).await;
            sleep(2 * LOOK_PAUSE).await;
            assert!(node.log.memory().used(Holder::Pages) > 0);

            database.disk().commits[0].events.truncate(1);
            writer.write(ANYONE, erasure_record(EventId(Uuid::new_v4()), &stream("s"), None)).await.unwrap();
            sleep(2 * LOOK_PAUSE).await;
            assert_eq!(node.log.memory().used(Holder::Pages), 0);
            assert_eq!(pieces.try_concat().await.unwrap(), []);
        }
    }
}
