//! What a group's task is told.
//!
//! The channel is unbounded so that a consumer can leave from `Drop`. What is in it is bounded all
//! the same: a call waits for its answer, verdicts hold permits, and each `Taken` answers a batch.

use leat_domain::group::{ConsumerId, Definition, Update, Verdict};
use leat_domain::{EventId, Start};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use super::{Consumer, ConsumerOptions, GroupState, Seek, Selection};
use crate::Error;

pub type Reply<T> = oneshot::Sender<Result<T, Error>>;

pub enum Message {
    /// Load the group, so that it finishes what a kill interrupted.
    Wake,
    Call(Call),
    From(ConsumerId, Signal),
}

pub enum Signal {
    Settle { ids: Vec<EventId>, verdict: Verdict, _permit: OwnedSemaphorePermit },
    Taken { cost: usize },
    Left,
}

pub enum Call {
    Create(Definition, Reply<()>),
    Change(Change, Reply<()>),
    /// With `only_on`, a group that is not on that user index counts as not found.
    Delete {
        only_on: Option<String>,
        reply: Reply<()>,
    },
    Restart(Reply<()>),
    Join(ConsumerOptions, Reply<Consumer>),
    Inspect(Reply<GroupState>),
}

pub enum Change {
    Update(Start, Update),
    Pause(bool),
    Seek(Seek),
    Replay(Selection),
    Discard(Selection),
}

impl Call {
    pub fn is_abandoned(&self) -> bool {
        match self {
            Self::Create(_, reply)
            | Self::Change(_, reply)
            | Self::Delete { reply, .. }
            | Self::Restart(reply) => reply.is_closed(),
            Self::Join(_, reply) => reply.is_closed(),
            Self::Inspect(reply) => reply.is_closed(),
        }
    }
}
