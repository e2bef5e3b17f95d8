//! Gives another system's groups their progress in the target.

use leat_domain::group::{Parked, Progress};
use leat_domain::{CounterNames, EventRef, LinkStream, Offset, Position, Revision, Source, Start};

use crate::log::{imported_position, stream_state};
use crate::ports::{ForeignOffset, GroupRow, ImportedGroup, LogStore, Payloads, StoreError};

/// The whole log must be in `store`, with its marks.
pub(super) async fn row(
    store: &impl LogStore,
    head: Position,
    group: ImportedGroup,
) -> Result<GroupRow, StoreError> {
    let (id, mut definition, start, checkpoint, mut unlinked) = match group {
        ImportedGroup::Stored(row) => return Ok(row),
        ImportedGroup::Foreign { id, definition, start, checkpoint, parked } => {
            (id, *definition, start, checkpoint, parked)
        }
    };
    let checkpoint = translate(store, checkpoint).await?;
    definition.start = translate(store, start).await?.map_or(Start::End, Start::At);
    let end = end_of(store, head, &definition.source).await?;
    let origin = match (definition.start, checkpoint) {
        (Start::At(start), _) => start,
        // Where the end was when the group began is not stored. Its checkpoint is the earliest place known.
        (Start::End, checkpoint) => checkpoint.unwrap_or(end).min(end),
    };
    // A snapshot can end before the checkpoint, which would then skip the target's own events.
    let next = checkpoint.map_or(origin, |checkpoint| checkpoint.next().min(end));

    // On $all an event's offset is its position, which the source does not note.
    for part in unlinked.chunks_mut(1_000).filter(|_| definition.source.counts_positions()) {
        let targets: Vec<EventRef> = part.iter().map(|(target, _)| target.clone()).collect();
        let rows = store.fetch(&targets, Payloads::Omit).await?;
        let mut rows = rows.iter().peekable();
        for (target, note) in part {
            if let Some(row) = rows.next_if(|row| row.event.reference() == *target) {
                note.offset = row.event.position.into();
            }
        }
    }
    let parked = Parked::imported(&stream_state(store, id.parked_stream()).await?, unlinked);
    let progress = Progress::imported(origin.min(next), next, parked).encode();
    Ok(GroupRow { id, version: 1, definition: definition.encode(), progress, deleted: false })
}

async fn translate(
    store: &impl LogStore,
    offset: Option<ForeignOffset>,
) -> Result<Option<Offset>, StoreError> {
    Ok(match offset {
        None => None,
        Some(ForeignOffset::Revision(revision)) => Some(revision),
        Some(ForeignOffset::Position { commit, prepare }) => {
            Some(imported_position(store, commit, prepare).await?.into())
        }
    })
}

/// The offset that the source's next event will have, at the least.
async fn end_of(store: &impl LogStore, head: Position, source: &Source) -> Result<Offset, StoreError> {
    let mut names = CounterNames::default();
    match source {
        Source::Log(_) | Source::Index(_) => return Ok(head.next().into()),
        Source::Stream(stream) => {
            return Ok(stream_state(store, stream).await?.next_revision().min(Revision::MAX).into());
        }
        Source::Links(LinkStream::Category(category)) => names.categories.push(category.clone()),
        Source::Links(LinkStream::Type(event_type)) => names.types.push(event_type.clone()),
    }
    let counters = store.counters(&names).await?;
    let last = counters.categories.into_iter().chain(counters.types).flatten().next();
    Ok(last.map_or(Offset::ZERO, |last| last.next().into()))
}
