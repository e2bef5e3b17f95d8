//! Events that applications have appended in their own transactions. Only PostgreSQL has them.

use std::ops::RangeInclusive;

use async_trait::async_trait;
use leat_domain::{StagedEvent, StreamName};

use super::StoreError;

/// A commit that [moves](leat_domain::Write::move_staged) staged events removes them.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait StagingStore: Send + Sync + 'static {
    /// What has committed since `moved`, a mark up to which all is moved. Its cost does not depend on what was moved
    /// before that.
    async fn find_staged(&self, moved: &StagingMark) -> Result<Committed, StoreError>;

    /// Resolves when `find_staged` would find something. It makes no query, and learns that from calls of
    /// [`LogStore::head`](super::LogStore::head). One caller at a time may wait.
    async fn await_staged(&self, moved: &StagingMark);

    /// The first committed transactions whose last events have these numbers, in the order of those numbers.
    async fn read_staged(&self, numbers: RangeInclusive<u64>) -> Result<StagedPage, StoreError>;

    /// Those of `streams` whose erasure has begun.
    async fn erased(&self, streams: &[StreamName]) -> Result<Vec<StreamName>, StoreError>;
}

/// The transactions that had committed at some moment. The default is before all of them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StagingMark {
    /// Only the store can read it.
    pub snapshot: Option<String>,
    /// The highest number among their events.
    pub last: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Committed {
    /// From here to the mark's `last` lies the last event of each of the transactions. `None` if there is none.
    pub first: Option<u64>,
    pub mark: StagingMark,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StagedPage {
    /// Whole transactions, each in the order of its calls.
    pub events: Vec<StagedEvent>,
    /// Where the next page starts, if there is one. If it is where this one started, a transaction has got round the
    /// limit on its size, and this page is only its start.
    pub next: Option<u64>,
}
