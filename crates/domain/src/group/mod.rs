//! Consumer groups: one state machine for every source.
//!
//! A [`Definition`] says what a group is and its [`Progress`] how far it has come; those two are
//! stored. A [`Group`] is made from them. It takes pages of events, consumers, their verdicts (acks and nacks)
//! and the time, and says through [`Group::poll`] what to deliver, read and save.

mod consumers;
mod definition;
mod dispatch;
mod intake;
mod key;
mod machine;
mod oldest;
mod parked;
mod progress;
mod settings;
mod shedding;
mod status;
mod stored;

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
#[cfg(test)]
mod world;

pub use consumers::{ConsumerId, ConsumerLoad};
pub use definition::{Definition, GroupId};
pub use dispatch::{ConsumerBatch, Delivery};
pub use intake::{Reads, Span};
pub(crate) use key::stable_hash;
pub use machine::{Group, Stall, Verdict, Work};
pub use oldest::{Details, OLDEST_SHOWN, Oldest, Settlement, Unfinished, Wait};
pub use parked::{Parked, Parking, ParkingNote, PendingLinks, truncation};
pub use progress::Progress;
pub use settings::{Backoff, Patch, Settings, Strategy, Tuning};
pub use status::{ConsumerStatus, GroupStatus, Throughput};
pub use stored::Damage;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::{NAME_BYTES_MAX, NameError, Offset, Position};

/// Why a request about a group was refused. Nothing has changed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum GroupError {
    #[error("it exists already")]
    Exists,
    #[error("it does not exist")]
    NotFound,
    #[error("it has its limit of {limit} consumers already")]
    Full { limit: usize },
    #[error("its consumers were dropped, because it was changed, restarted or deleted")]
    Dropped,
    #[error(transparent)]
    Name(#[from] NameError),
    #[error(
        "its parked stream's name, which holds its own and its source's, would exceed {NAME_BYTES_MAX} bytes"
    )]
    NamesTooLong,
    #[error("{0}")]
    Invalid(Cow<'static, str>),
    #[error("the {0} is longer than the limit of 24 days")]
    TooLong(Cow<'static, str>),
    #[error("the position {start} is past the end of the log, which is at {head}")]
    PastTheEnd { start: Offset, head: Offset },
    #[error(
        "it has a checkpoint already, so a new start cannot apply; keep the start that its info shows, or move it with `leat group seek`"
    )]
    HasCheckpoint,
    #[error("it has no parked event {0}")]
    NotParked(Offset),
    #[error(
        "the event at position {0} is finished or parked, or is not among its next events; its info lists those"
    )]
    NotUnfinished(Position),
    #[error("the event at position {0} waits behind an earlier one of its stream; skip or park that first")]
    OutOfTurn(Position),
    #[error("too many separate parked events were replayed or discarded; replay or discard the oldest first")]
    Fragmented,
    #[error(
        "its stored {what} is damaged ({damage}); restore its row from a backup, or delete the group and create it again"
    )]
    Damaged { what: Cow<'static, str>, damage: Damage },
}
