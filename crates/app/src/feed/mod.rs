//! The one way to read a source: pages from storage while behind, the shared tail when live.
//!
//! A reader pulls, and holds one page at most. One that stops pulling delays nobody, and gives its page back if
//! memory is short.

mod entries;
mod links;
mod measure;
mod measure_streams;
#[cfg(test)]
mod memory_tests;
mod merge;
mod opening;
mod pieces;
mod reading;
mod regexes;
#[cfg(test)]
mod restore_tests;
#[cfg(test)]
mod round_trip_tests;
mod search;
mod sifting;
mod start;
mod subscription;
#[cfg(test)]
mod tests;
mod view;

use std::sync::Arc;

use leat_domain::{Entry, Offset};

pub use self::measure::Backlog;
pub(crate) use self::measure_streams::StreamFigures;
pub(crate) use self::merge::Merge;
pub use self::reading::{Read, Reading};
use self::regexes::Regexes;
pub use self::search::Found;
pub use self::subscription::{Subscription, Update};
use crate::catalog::Catalog;
use crate::gate::Gate;
use crate::log::PAGE_ROWS;
use crate::{Caller, Error, Log};

#[derive(Clone)]
pub struct Feed {
    log: Log,
    gate: Gate,
    catalog: Catalog,
    regexes: Arc<Regexes>,
}

impl Feed {
    pub(crate) fn new(log: Log, gate: Gate, catalog: Catalog) -> Self {
        Self { log, gate, catalog, regexes: Arc::default() }
    }

    /// The log that it reads.
    pub fn log(&self) -> &Log {
        &self.log
    }

    /// Leat's own readers never stall, so they are always let in.
    pub(crate) fn admit_reader(&self, caller: &Caller) -> Result<(), Error> {
        if *caller == Caller::Internal { Ok(()) } else { Ok(self.log.memory().admit_reader()?) }
    }
}

/// A range of a source. It has no entries if all its events are filtered out or hidden.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Page {
    pub entries: Vec<Entry>,
    /// The offsets of the events that the source's filter turned down, in order.
    pub filtered_out: Vec<Offset>,
    /// Everything below this has now been delivered or passed over.
    pub next: Offset,
}
