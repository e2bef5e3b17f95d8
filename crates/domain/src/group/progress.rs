//! How far a group has come: all that must survive a restart.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::key::{Key, Keying};
use super::{GroupError, Parked, Settings, stored};
use crate::{Offset, Start};

/// Names an event by its offset in the parked stream or in the source.
/// Replayed events sort first, and so are delivered first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Slot {
    Parked(Offset),
    Source(Offset),
}

impl Slot {
    pub fn source_offset(self) -> Option<Offset> {
        match self {
            Self::Source(offset) => Some(offset),
            Self::Parked(_) => None,
        }
    }
}

/// What became of an event's earlier deliveries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Attempts {
    /// Nacks and timeouts.
    pub failures: u32,
    /// How often a consumer left while it had the event.
    pub disconnects: u32,
    /// The disconnects that happened while it was a suspect and its consumer's only event in flight.
    pub crashes: u32,
    /// Set while the event is a *suspect*, one that may be crashing its consumers: the most events that its
    /// consumer may have in flight, itself included.
    #[serde(rename = "company")]
    pub max_in_flight: Option<usize>,
}

impl Attempts {
    pub fn retry_count(&self) -> u32 {
        self.failures.saturating_add(self.disconnects)
    }
}

/// Every event of one key in `from..=last` is unfinished, and will be read again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Deferral {
    pub from: Offset,
    pub last: Offset,
    pub count: u64,
}

/// Everything before `next` is finished, except what `unfinished` and `deferred` name. Storing only the
/// exceptions keeps this small, even when one old event stays unfinished and millions after it are done.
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

    /// For a group from another system, which has finished everything before `next`.
    pub fn imported(origin: Offset, next: Offset, parked: Parked) -> Self {
        Self { next, parked, ..Self::starting_at(origin) }
    }

    /// Everything before this is finished.
    pub fn floor(&self) -> Offset {
        let deferred = self.deferred.values().map(|deferral| deferral.from);
        deferred.chain(self.unfinished.first().copied()).min().unwrap_or(self.next)
    }

    /// The last offset up to which everything is finished. `None` until the floor has moved past the group's start.
    /// It is only a bound: where offsets have gaps, no event may have it.
    pub fn checkpoint(&self) -> Option<Offset> {
        self.floor().previous().filter(|&last| last >= self.origin)
    }

    /// The offset of the next event to read from the source.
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

    /// Replaces the group's start `old` by `new`, which lies at `offset`. Returns the start that now applies.
    ///
    /// `Start::End` applies only to a group that has not moved since it was created, so that an update never skips an
    /// event that was delivered, or that a seek went back to. Any other start is refused once there is a checkpoint.
    pub fn change_start(&mut self, old: Start, new: Start, offset: Offset) -> Result<Start, GroupError> {
        let is_unused = old == Start::At(self.origin) && self.next == self.origin;
        if new == Start::End && !is_unused {
            return Ok(old);
        }
        if offset != self.origin {
            if self.checkpoint().is_some() {
                return Err(GroupError::HasCheckpoint);
            }
            self.seek(offset);
        }
        Ok(new)
    }

    /// Makes progress that was made under `old` settings mean the same under `new` ones.
    pub fn adapt(&mut self, old: &Settings, new: &Settings) {
        if !new.hold_on_park {
            self.parked.release_all();
        }
        // Deferrals are stored by key. If keys change, deferred events cannot be told from finished ones, so both are
        // delivered again.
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
        stored::encode(self)
    }

    pub fn decode(text: &str) -> Result<Self, GroupError> {
        stored::decode(text).map_err(|damage| GroupError::Damaged { what: "progress".into(), damage })
    }
}
