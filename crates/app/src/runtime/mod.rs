//! What all background work is built from. A single server is a cluster of one, and runs the same code.
//!
//! | To | Use |
//! |---|---|
//! | Run a task until the node stops | [`Tasks`] |
//! | Do a job on one node at a time | [`RoleTask`] |
//! | Call the node that does it | [`Call`] |
//! | Hand work to a task, in batches | [`queue`] |
//! | Pause between tries | [`Backoff`] |
//! | Hold anything that grows with load | [`Memory`] |
//! | Hold what can be read again, while a client may stall | [`Reclaimable`] |
//! | Hold a large answer that cannot | [`LargeAnswer`] |

mod backoff;
mod calls;
mod cluster;
mod heartbeat;
mod large_answer;
mod memory;
mod owner;
mod queue;
mod reclaim;
mod registry;
mod remote;
mod roles;
mod tasks;
#[cfg(test)]
mod tests;
mod withdrawal;

pub(crate) use self::backoff::Backoff;
pub use self::backoff::TAKEOVER_TRIES;
pub(crate) use self::calls::{Call, LONG_POLL, StreamCall};
pub use self::cluster::Cluster;
pub use self::large_answer::{EncodedAnswer, LargeAnswer, is_large_answer};
pub(crate) use self::memory::PIECE_BYTES_MAX;
pub use self::memory::{DEFAULT_MEMORY_BYTES, Holder, Lease, Memory};
pub(crate) use self::owner::{Owner, Repeat};
pub(crate) use self::queue::{Inbox, Job, Pending, Queue, queue, share_answers};
pub(crate) use self::reclaim::{GiveBack, Reclaimable};
pub(crate) use self::registry::Registry;
pub(crate) use self::remote::{Receiver, RemoteNode, Sender};
pub(crate) use self::roles::{Candidate, RoleError, RoleGuard, RoleTask};
pub use self::tasks::{Stage, Tasks};

/// Call this after spawning or waking a task that is to run beside the caller. Tokio keeps such a task for the
/// current thread, so it would otherwise begin only when the caller next waits.
pub(crate) async fn let_woken_task_start() {
    tokio::task::yield_now().await;
}
