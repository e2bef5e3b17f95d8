//! What the services need from the world. Each port states its contract, and `leat-conformance`
//! holds every store to it.

use serde::{Deserialize, Serialize};

mod browse;
mod envelopes;
mod erase;
mod groups;
mod import;
mod indexes;
mod log;
mod passwords;
mod peers;
mod priority;
mod roles;
mod scavenge;
mod script;
mod staging;
mod telemetry;

use std::num::TryFromIntError;

use leat_domain::{NameError, Timestamp};

pub use self::browse::*;
pub use self::envelopes::*;
pub use self::erase::*;
pub use self::groups::*;
pub use self::import::*;
pub use self::indexes::*;
pub use self::log::*;
pub use self::passwords::*;
pub use self::peers::*;
pub use self::priority::*;
pub use self::roles::*;
pub use self::scavenge::*;
pub use self::script::*;
pub use self::staging::*;
pub use self::telemetry::*;

/// All that a storage adapter provides.
pub trait Store:
    BrowseStore + EnvelopeStore + EraseStore + GroupStore + IndexStore + LogStore + RoleStore + ScavengeStore
{
}

impl<
    T: BrowseStore + EnvelopeStore + EraseStore + GroupStore + IndexStore + LogStore + RoleStore + ScavengeStore,
> Store for T
{
}

/// Every call to a store ends in bounded time, with one of these if need be.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum StoreError {
    /// There was no answer, so a change may or may not have been made. Trying again makes sense.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// Its disk is full, or it is read-only. Nothing was changed, and reads still work.
    #[error("the database refuses writes, so nothing was changed: {0}")]
    Unwritable(String),
    /// The database refused, and changed nothing.
    #[error("the database failed: {0}")]
    Failed(String),
    #[error("the database holds a value that Leat did not write: {0}")]
    Damaged(String),
    /// The write's fence no longer stands, and nothing was changed.
    #[error("another node has taken over")]
    Fenced,
}

impl From<NameError> for StoreError {
    fn from(error: NameError) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<TryFromIntError> for StoreError {
    fn from(_: TryFromIntError) -> Self {
        Self::Damaged("a number is out of range".into())
    }
}

/// The time of day. Waits and deadlines use tokio's clock instead. Neither call waits for the database.
#[cfg_attr(test, mockall::automock)]
pub trait Clock: Send + Sync + 'static {
    /// By the database's clock, which all nodes share. After that clock is set, forwards or back, this follows
    /// by the end of the next [`LogStore::head`].
    fn now(&self) -> Timestamp;

    /// By this host's own clock. It is used only to cross-check the database's.
    fn host_now(&self) -> Timestamp;
}
