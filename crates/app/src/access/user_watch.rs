//! Keeps a node without logins from serving a database that has users, whose ACLs it would not check.

use leat_domain::Position;
use leat_domain::access::Directory;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::gate::Gate;
use crate::log::PolicyPositions;
use crate::runtime::{Backoff, Stage, Tasks};
use crate::{Error, Log};

/// Closes the gate and cancels the returned token as soon as there are users. If there are any now, it has done
/// both when it returns.
pub(super) async fn start(tasks: &Tasks, log: Log, gate: Gate) -> Result<CancellationToken, Error> {
    let found = CancellationToken::new();
    let changes = log.tail().policy_changes();
    let mut watch = UserWatch { log, gate, changes, found: found.clone() };
    watch.check().await?;
    tasks.spawn(Stage::Process, "user watch", watch.run());
    Ok(found)
}

struct UserWatch {
    log: Log,
    gate: Gate,
    changes: watch::Receiver<PolicyPositions>,
    found: CancellationToken,
}

impl UserWatch {
    async fn run(mut self) {
        let mut backoff = Backoff::default();
        while !self.found.is_cancelled() && self.changes.changed().await.is_ok() {
            if self.changes.borrow().users == self.gate.progress().borrow().users {
                continue;
            }
            while self.check().await.is_err() {
                backoff.pause().await;
            }
            backoff.reset();
        }
    }

    /// Closes the gate if there are users. The gate's progress then stays below the first user's event, so no later
    /// event is delivered.
    async fn check(&mut self) -> Result<(), Error> {
        let checked = self.changes.borrow_and_update().users;
        if self.log.stream_state(&Directory::stream()).await?.last.is_some() {
            self.gate.close();
            self.found.cancel();
        } else {
            self.gate.progress().send_replace(PolicyPositions { users: checked, acls: Position::MAX });
        }
        Ok(())
    }
}
