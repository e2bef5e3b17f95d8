//! Vector cursors: the last sequence seen of each originator.

use crate::{Event, session};

pub const ORIGINATOR_MAX: u32 = i32::MAX as u32;
pub const SEQUENCE_MAX: u64 = i64::MAX as u64;

/// An originator without an entry counts as 0. Entries are sorted by originator.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VectorCursor(Box<[(u32, u64)]>);

impl VectorCursor {
    pub fn get(&self, originator: u32) -> Option<u64> {
        self.0.binary_search_by_key(&originator, |&(id, _)| id).ok().map(|index| self.0[index].1)
    }

    pub fn seen(&self, originator: u32) -> u64 {
        self.get(originator).unwrap_or(0)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u32, u64)> {
        self.0.iter().copied()
    }

    /// Whether `other` has seen all that this one has.
    pub fn is_within(&self, other: &Self) -> bool {
        self.iter().all(|(originator, sequence)| sequence <= other.seen(originator))
    }
}

/// Of several entries for one originator, the highest counts.
impl FromIterator<(u32, u64)> for VectorCursor {
    fn from_iter<I: IntoIterator<Item = (u32, u64)>>(entries: I) -> Self {
        let mut entries = Vec::from_iter(entries);
        entries.sort_unstable_by_key(|&(originator, sequence)| (originator, std::cmp::Reverse(sequence)));
        entries.dedup_by_key(|&mut (originator, _)| originator);
        Self(entries.into())
    }
}

impl session::Cursor for VectorCursor {
    fn has_seen(&self, event: &Event) -> bool {
        event.origin.is_some_and(|origin| origin.sequence <= self.seen(origin.originator))
    }

    fn entries(&self) -> usize {
        self.0.len()
    }

    fn check(&self) -> Result<(), String> {
        self.iter().try_for_each(|(originator, sequence)| {
            check_originator(originator)?;
            match sequence {
                ..=SEQUENCE_MAX => Ok(()),
                _ => Err(format!("sequence {sequence} is above the highest possible, {SEQUENCE_MAX}")),
            }
        })
    }
}

pub(super) fn check_originator(originator: u32) -> Result<(), String> {
    match originator {
        ..=ORIGINATOR_MAX => Ok(()),
        _ => Err(format!("originator {originator} is above the highest possible, {ORIGINATOR_MAX}")),
    }
}
