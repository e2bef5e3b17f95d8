//! The one way to read a source: pages from storage while behind, the shared tail when live.
//!
//! A reader pulls, and holds one page at most. One that stops pulling costs nothing more, and delays nobody.

mod entries;
mod links;
mod measure;
mod reading;
mod subscription;
#[cfg(test)]
mod tests;
mod view;

use leat_domain::{Entry, Offset};

pub use self::measure::Backlog;
pub use self::reading::{Read, Reading};
pub use self::subscription::{Subscription, Update};
use crate::ports::Payloads;

pub(crate) const PAGE_ROWS: u32 = 1_000;
pub(crate) const PAGE_PAYLOADS: Payloads = Payloads::UpTo(1 << 20);

/// A stretch of a source. It has no entries if all of it is filtered out or hidden.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Page {
    pub entries: Vec<Entry>,
    /// The offsets of the events that the source's filter turned down, in order.
    pub filtered_out: Vec<Offset>,
    /// Everything below this has now been delivered or passed over.
    pub next: Offset,
}
