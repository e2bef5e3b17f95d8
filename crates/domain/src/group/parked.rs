//! What a group knows about its parked stream.
//!
//! Parking takes two steps, so that a kill between them neither loses an event nor parks it twice.
//! The event first enters an outbox, which is saved with the progress that passes it. Its link is
//! then written under an id that the saved outbox fixes.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use bytes::Bytes;
use rangemap::RangeSet;
use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use super::GroupError;
use super::key::{Key, subject};
use crate::{
    ContentType, Entry, Event, EventId, EventRef, EventType, Expected, NewEvent, Offset, Retention, Revision,
    StreamName, StreamState, Write, metadata_truncated,
};

const REASON_BYTES_MAX: usize = 1_000;
/// Replaying or discarding single entries splits ranges; past this many, that is refused.
const RANGES_MAX: usize = 10_000;
/// Links written in one append.
const LINKS_MAX: usize = 1_000;

/// An event that is parked, and whose link may not be written yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parking {
    /// How many events the group parked before this one.
    pub number: u64,
    stream: StreamName,
    revision: Revision,
    offset: Offset,
    reason: String,
    pub(super) holds: Option<Key>,
}

impl Parking {
    /// `added` is the time, in RFC 3339.
    pub(super) fn link(&self, incarnation: Uuid, added: &str) -> NewEvent {
        let target = EventRef { stream: self.stream.clone(), revision: self.revision };
        let metadata =
            json!({ "added": added, "reason": self.reason, "subscriptionEventNumber": self.offset });
        let id = EventId(Uuid::new_v5(&incarnation, &self.number.to_be_bytes()));
        NewEvent::link(id, &target, metadata.to_string().into())
    }
}

/// The first links of a saved outbox, on their way into the parked stream. An earlier try may have written some of
/// them, so show it the stream from [`Parked::end`] on, and then append only the unwritten ones.
#[derive(Debug)]
pub struct PendingLinks {
    links: Vec<NewEvent>,
    revisions: HashMap<EventId, Option<Offset>>,
}

impl PendingLinks {
    /// `added` is the time, in RFC 3339.
    pub fn new(parked: &Parked, incarnation: Uuid, added: &str) -> Self {
        let outbox = parked.outbox.iter().take(LINKS_MAX);
        let links: Vec<NewEvent> = outbox.map(|parking| parking.link(incarnation, added)).collect();
        Self { revisions: links.iter().map(|link| (link.id, None)).collect(), links }
    }

    /// Notes which of the links this page of the parked stream already contains.
    pub fn look_in(&mut self, entries: &[Entry]) {
        for entry in entries {
            if let Some(revision) = self.revisions.get_mut(&entry.event.id) {
                *revision = Some(entry.offset);
            }
        }
    }

    pub fn unwritten(&self) -> Vec<NewEvent> {
        self.links.iter().filter(|link| self.revisions[&link.id].is_none()).cloned().collect()
    }

    /// The unwritten links were appended, and the last of them is at this revision.
    pub fn appended(&mut self, last: Revision) {
        for (link, revision) in self.unwritten().iter().rev().zip((0..=last.0).rev()) {
            self.revisions.insert(link.id, Some(Offset(revision)));
        }
    }

    /// For [`Group::linked`](super::Group::linked).
    pub fn revisions(&self) -> Vec<Offset> {
        self.links.iter().map_while(|link| self.revisions[&link.id]).collect()
    }
}

/// What a link in the parked stream says about its event.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ParkingNote {
    pub reason: String,
    /// In the group's source.
    #[serde(rename = "subscriptionEventNumber")]
    pub offset: Offset,
}

impl ParkingNote {
    /// Users can write to a parked stream too, so a link may have no note. It then gets the default.
    pub fn of(link: &Event) -> Self {
        crate::json::parse(&link.metadata).unwrap_or_default()
    }
}

/// Offsets here are revisions of the parked stream.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parked {
    total: u64,
    outbox: Vec<Parking>,
    end: Offset,
    /// To be replayed, or being replayed.
    pub(super) replaying: RangeSet<Offset>,
    /// Replayed and finished, or discarded.
    done: RangeSet<Offset>,
    holds: BTreeMap<Offset, Key>,
    truncated_before: Offset,
}

impl Parked {
    /// For a group from another system. `stream` is its parked stream, where the hidden entries are done. The group
    /// is still to write the links for `unlinked`.
    pub fn imported(stream: &StreamState, unlinked: Vec<(EventRef, ParkingNote)>) -> Self {
        let end = Offset::from(stream.next_revision());
        let truncated_before = end.min(stream.retention.truncate_before.into());
        let mut parked = Self { total: unlinked.len() as u64, end, truncated_before, ..Self::default() };
        parked.finish(Offset::ZERO..truncated_before);
        for (number, (EventRef { stream, revision }, ParkingNote { reason, offset })) in (0..).zip(unlinked) {
            parked.outbox.push(Parking {
                number,
                stream,
                revision,
                offset,
                reason: abridged(&reason),
                holds: None,
            });
        }
        parked
    }

    pub fn outbox(&self) -> &[Parking] {
        &self.outbox
    }

    /// The revision after the last link known to be written. Links of the outbox stand at or after it.
    pub fn end(&self) -> Offset {
        self.end
    }

    /// Every entry before this is done.
    pub fn floor(&self) -> Offset {
        self.done.get(&Offset::ZERO).map_or(Offset::ZERO, |range| range.end)
    }

    /// How many events are parked, given that `shown` entries of the parked stream are visible from the floor on. The
    /// visible entries are always the newest, since a user can only delete or truncate the stream.
    pub fn count(&self, shown: u64) -> u64 {
        let visible = Offset(self.end.0.saturating_sub(shown))..self.end;
        let open: u64 = self.done.gaps(&visible).map(|range| range.end.0 - range.start.0).sum();
        open + self.outbox.len() as u64
    }

    pub fn is_done(&self, entry: Offset) -> bool {
        self.done.contains(&entry)
    }

    pub fn is_replaying(&self) -> bool {
        !self.replaying.is_empty()
    }

    /// The `$tb` to write to the parked stream, or `None` if it is up to date.
    pub fn truncation_due(&self) -> Option<Offset> {
        Some(self.floor()).filter(|&floor| floor > self.truncated_before)
    }

    /// Whether links or a truncation have yet to be written to the parked stream.
    pub fn has_writes_due(&self) -> bool {
        !self.outbox.is_empty() || self.truncation_due().is_some()
    }

    /// The entries before `stop`, or all.
    pub fn before(&self, stop: Option<Offset>) -> Range<Offset> {
        Offset::ZERO..stop.map_or(self.end, |stop| stop.min(self.end))
    }

    pub fn only(&self, entry: Offset) -> Result<Range<Offset>, GroupError> {
        if entry >= self.end || self.done.contains(&entry) {
            Err(GroupError::NotParked(entry))
        } else if self.done.len() + self.replaying.len() >= RANGES_MAX {
            Err(GroupError::Fragmented)
        } else {
            Ok(entry..entry.next())
        }
    }

    /// Marks the entries for replay. Returns those that were neither done nor already being replayed.
    pub fn replay(&mut self, entries: Range<Offset>) -> Vec<Range<Offset>> {
        let open: Vec<_> = self.done.gaps(&entries).collect();
        let added: Vec<_> = open.iter().flat_map(|range| self.replaying.gaps(range)).collect();
        self.replaying.extend(added.iter().cloned());
        added
    }

    pub fn discard(&mut self, entries: Range<Offset>) {
        self.finish(entries);
    }

    /// Marks the entries as done. Returns the keys that they blocked.
    pub(super) fn finish(&mut self, entries: Range<Offset>) -> Vec<Key> {
        if entries.is_empty() {
            return Vec::new();
        }
        self.replaying.remove(entries.clone());
        self.done.insert(entries.clone());
        self.holds.extract_if(entries, |_, _| true).map(|(_, key)| key).collect()
    }

    /// `offset` is the event's place in the group's source.
    pub(super) fn park(&mut self, entry: &Entry, offset: Offset, reason: &str, holds: Option<Key>) {
        let EventRef { stream, revision } = subject(entry);
        let reason = abridged(reason);
        self.outbox.push(Parking { number: self.total, stream, revision, offset, reason, holds });
        self.total += 1;
    }

    /// The links of the first parkings in the outbox were written at these revisions.
    pub(super) fn linked(&mut self, revisions: &[Offset]) {
        for (parking, &revision) in self.outbox.drain(..revisions.len()).zip(revisions) {
            self.holds.extend(parking.holds.map(|key| (revision, key)));
            self.end = self.end.max(revision.next());
        }
    }

    pub(super) fn truncated(&mut self, before: Offset) {
        self.truncated_before = before;
    }

    /// The keys that parked events hold up, once for each such event.
    pub(super) fn held(&self) -> impl Iterator<Item = Key> {
        self.holds.values().copied().chain(self.outbox.iter().filter_map(|parking| parking.holds))
    }

    pub(super) fn key_held_by(&self, entry: Offset) -> Option<Key> {
        self.holds.get(&entry).copied()
    }

    pub fn hold_count(&self) -> usize {
        self.holds.len()
    }

    pub(super) fn release_all(&mut self) {
        self.holds.clear();
        self.outbox.iter_mut().for_each(|parking| parking.holds = None);
    }
}

pub(super) fn abridged(reason: &str) -> String {
    match reason.len() {
        0..=REASON_BYTES_MAX => reason.to_owned(),
        _ => format!("{}…", &reason[..reason.floor_char_boundary(REASON_BYTES_MAX)]),
    }
}

/// The write that hides a parked stream's revisions before `before`, unless they are hidden already. `current` is
/// the last event of its metadata stream, and `id` is for the new one.
pub fn truncation(
    metadata_stream: StreamName,
    current: Option<&Event>,
    before: Offset,
    id: EventId,
) -> Option<Write> {
    let retention = current.map(|event| Retention::from_metadata(event.content_type, &event.data));
    let before = Revision(before.0);
    if retention.unwrap_or_default().truncate_before >= before {
        return None;
    }
    let metadata = NewEvent {
        id,
        event_type: EventType::metadata(),
        content_type: ContentType::Json,
        data: metadata_truncated(current, before),
        metadata: Bytes::new(),
        origin: None,
    };
    let expected = current.map_or(Expected::NoStream, |event| Expected::Revision(event.revision));
    Some(Write::append(metadata_stream, expected, vec![metadata]))
}
