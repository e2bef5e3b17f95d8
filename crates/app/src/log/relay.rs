//! Tells the other nodes of the writer's commits. A node that is not told finds them by its poll, so
//! nothing but latency rests on this.

use std::sync::Arc;
use std::time::Duration;

use leat_domain::Position;
use leat_domain::cluster::Role;
use tokio::time::{sleep, timeout};

use super::tail::Tail;
use super::watcher::{POLL_INTERVAL, Watcher};
use crate::cluster::{Cluster, Place};
use crate::{Answer, Error, Log, Reply, Request};

/// A question about a role's progress is answered by this time, so that its asker finds out if the role has moved.
pub(crate) const LONG_POLL: Duration = Duration::from_secs(1);

impl Log {
    pub(crate) async fn await_commit(&self, after: Position) -> Answer {
        if !self.cluster().holds(&Role::Writer) {
            return Err(Error::moved());
        }
        _ = timeout(LONG_POLL, self.tail().reached(after.next())).await;
        Ok(Reply::Done)
    }
}

/// Asks only while this node has live readers.
pub(super) async fn listen(cluster: Cluster, tail: Arc<Tail>, watcher: Watcher) {
    loop {
        let mut search = cluster.search(Role::Writer);
        tail.interested().await;
        let is_told = match search.next().await {
            Ok(Place::There(peer)) => {
                let answer = peer.ask(Request::Commits { after: tail.commit().position }).await;
                !search.should_repeat(&answer) && watcher.true_head().await.is_ok()
            }
            Ok(Place::Here) | Err(_) => false,
        };
        if !is_told {
            sleep(POLL_INTERVAL).await;
        }
    }
}
