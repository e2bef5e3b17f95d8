//! Tells the other nodes of the writer's commits. A node that misses one finds it when it next polls the database, so
//! this affects only latency.

use leat_domain::Position;
use leat_domain::cluster::Role;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::Log;
use super::watcher::POLL_INTERVAL;
use crate::Error;
use crate::runtime::{Call, Cluster, LONG_POLL, Stage};

/// Answered once the writer's log goes beyond this position, or after a while.
#[derive(Clone, Serialize, Deserialize)]
struct AwaitCommit {
    after: Position,
}

impl Call for AwaitCommit {
    const NAME: &'static str = "await commit";
    type Service = Log;
    type Reply = ();

    fn role(&self) -> Role {
        Role::Writer
    }

    async fn answer(self, log: &Log) -> Result<(), Error> {
        _ = timeout(LONG_POLL, log.tail().reached(self.after.next())).await;
        Ok(())
    }
}

pub(super) fn start(cluster: &Cluster, log: &Log) {
    cluster.serve::<AwaitCommit>(log.clone());
    cluster.tasks().spawn(Stage::Writing, "relay", listen(cluster.clone(), log.clone()));
}

/// Long-polls the writer's node for commits, but only while this node has live readers.
async fn listen(cluster: Cluster, log: Log) {
    loop {
        log.tail().interested().await;
        let answer = cluster.poll_owner(AwaitCommit { after: log.tail().commit().position }).await;
        // Asking for the head brings the new commits into the tail.
        if answer.is_err() || log.head().await.is_err() {
            sleep(POLL_INTERVAL).await;
        }
    }
}
