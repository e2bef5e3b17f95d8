//! The messages to a group's task.
//!
//! The channel is unbounded so that a consumer can leave from `Drop`. What is in it is bounded all
//! the same: a call waits for its answer, verdicts hold permits, and `Withheld` and `Taken` answer a batch.

use leat_domain::group::{ConsumerId, Definition, Patch, Settlement, Verdict};
use leat_domain::{EventId, Offset, Position, Start, StreamName};
use serde::{Deserialize, Serialize};
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use uuid::Uuid;

use super::consumer::JoinRequest;
use super::handle::ConsumerHandle;
use super::{GroupStatus, Seek, Selection};
use crate::Error;

pub(super) type ReplyTo<T> = oneshot::Sender<Result<T, Error>>;

pub(super) enum Message {
    Command(Command, ReplyTo<()>),
    Inspect(ReplyTo<GroupStatus>),
    /// The sender is dropped if the group is not loaded.
    InspectIfLoaded(oneshot::Sender<GroupStatus>),
    Join(JoinRequest, ReplyTo<(ConsumerHandle, Uuid)>),
    From(ConsumerId, Signal, Option<OwnedSemaphorePermit>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Signal {
    Settle {
        ids: Vec<EventId>,
        verdict: Verdict,
    },
    /// The consumer was not given these links, because it may not read their targets.
    Withheld {
        ids: Vec<EventId>,
    },
    Taken {
        cost: usize,
    },
    Left,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    Create(Definition),
    Change(Change),
    /// With `only_on`, the group is deleted only if it is on that user index and the index is gone. Otherwise the
    /// answer is `NotFound`.
    Delete {
        only_on: Option<String>,
    },
    Restart,
    /// Only loads the group, which resumes what a kill interrupted.
    Load,
    /// Drops the events of an erased stream from memory.
    Forget(StreamName),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Update(Option<Start>, Patch),
    Pause(bool),
    Seek(Seek),
    Replay(Selection),
    Discard(Selection),
    /// Discards entries of the parked stream that are about to be erased.
    DiscardEach(Vec<Offset>),
    Settle(Position, Settlement),
}

impl Message {
    pub fn into_signal(self) -> Option<(Signal, Option<OwnedSemaphorePermit>)> {
        match self {
            Self::From(_, signal, permit) => Some((signal, permit)),
            Self::Command(..) | Self::Inspect(_) | Self::InspectIfLoaded(_) | Self::Join(..) => None,
        }
    }

    /// Whether a caller is waiting for its answer.
    pub fn is_awaited(&self) -> bool {
        match self {
            Self::Command(_, reply) => !reply.is_closed(),
            Self::Inspect(reply) => !reply.is_closed(),
            Self::InspectIfLoaded(reply) => !reply.is_closed(),
            Self::Join(_, reply) => !reply.is_closed(),
            Self::From(..) => false,
        }
    }

    pub fn refuse(self, error: Error) {
        match self {
            Self::Command(_, reply) => _ = reply.send(Err(error)),
            Self::Inspect(reply) => _ = reply.send(Err(error)),
            Self::Join(_, reply) => _ = reply.send(Err(error)),
            Self::InspectIfLoaded(_) | Self::From(..) => {}
        }
    }
}

impl Command {
    /// Whether the command is idempotent: running it twice has the same effect and answer as running it once.
    pub(super) fn is_repeatable(&self) -> bool {
        matches!(
            self,
            Self::Create(_)
                | Self::Restart
                | Self::Load
                | Self::Forget(_)
                | Self::Delete { only_on: Some(_) }
        )
    }
}
