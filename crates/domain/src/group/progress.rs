//! How far a group has come: all that must survive a restart.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::key::{Key, Keying};
use super::{GroupError, Parked, Settings, stored};
use crate::Offset;

/// Where an event of a group comes from. Replayed events sort first, and so are delivered first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Slot {
    Parked(Offset),
    Source(Offset),
}

/// What became of an event's earlier deliveries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Attempts {
    /// Nacks and timeouts.
    pub failures: u32,
    /// How often a consumer left while it had the event.
    pub disconnects: u32,
    /// Those of the disconnects for which no other event could be blamed.
    pub crashes: u32,
    /// For a suspect: the most events that its consumer may have in flight, itself included.
    pub company: Option<usize>,
}

/// Every event of one key in `from..=last` is unfinished, and will be read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Deferral {
    pub from: Offset,
    pub last: Offset,
    pub count: u64,
}

/// Everything before `next` is finished, but for what `unfinished` and `deferred` name. Listing the
/// exceptions keeps this small however much is finished behind one event that never is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub(super) origin: Offset,
    pub(super) next: Offset,
    pub(super) unfinished: BTreeSet<Offset>,
    pub(super) deferred: BTreeMap<Key, Deferral>,
    pub(super) attempts: Vec<(Slot, Attempts)>,
    pub parked: Parked,
}

impl Progress {
    pub fn starting_at(origin: Offset) -> Self {
        Self {
            origin,
            next: origin,
            unfinished: BTreeSet::new(),
            deferred: BTreeMap::new(),
            attempts: Vec::new(),
            parked: Parked::default(),
        }
    }

    /// Everything before this is finished.
    pub fn floor(&self) -> Offset {
        let deferred = self.deferred.values().map(|deferral| deferral.from);
        deferred.chain(self.unfinished.first().copied()).min().unwrap_or(self.next)
    }

    /// The offset before the floor, once the floor has left the start.
    pub fn checkpoint(&self) -> Option<Offset> {
        self.floor().previous().filter(|&last| last >= self.origin)
    }

    /// Where reading ahead goes on.
    pub fn next(&self) -> Offset {
        self.next
    }

    /// How many events before [`next`](Self::next) are unfinished.
    pub fn outstanding(&self) -> u64 {
        self.unfinished.len() as u64 + self.deferred.values().map(|deferral| deferral.count).sum::<u64>()
    }

    /// Starts afresh at `offset`. Parked events stay parked, but hold up no stream any longer.
    pub fn seek(&mut self, offset: Offset) {
        let mut parked = std::mem::take(&mut self.parked);
        parked.release_all();
        *self = Self { parked, ..Self::starting_at(offset) };
    }

    /// A group's start applies only until it has a checkpoint.
    pub fn start_over_if_untouched(&mut self, origin: Offset) {
        if self.checkpoint().is_none() {
            self.seek(origin);
        }
    }

    /// Makes progress that was made under `old` settings mean the same under `new` ones.
    pub fn adapt(&mut self, old: &Settings, new: &Settings) {
        if !new.hold_on_park {
            self.parked.release_all();
        }
        // Under other keys, deferred events cannot be told from finished ones, so both come again.
        if Keying::of(old) != Keying::of(new)
            && let Some(from) = self.deferred.values().map(|deferral| deferral.from).min()
        {
            self.next = from;
            self.deferred.clear();
            self.unfinished.retain(|&offset| offset < from);
            self.attempts.retain(|&(slot, _)| slot < Slot::Source(from));
        }
    }

    pub fn encode(&self) -> String {
        stored::seal(self)
    }

    pub fn decode(text: &str) -> Result<Self, GroupError> {
        stored::open(text).map_err(|damage| GroupError::Damaged { what: "progress".into(), damage })
    }
}
