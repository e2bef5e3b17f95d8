//! The work after a reset or a deletion. Each step can be repeated, and the last one records that all are done.

use leat_domain::projection::{Clearing, Projection, Save, change};
use leat_domain::{Direction, EventId, EventRef, Revision, Source, Start, StreamName};
use uuid::Uuid;

use super::rights::Rights;
use super::saver::Saver;
use super::stored;
use crate::{Caller, Error, Feed, Read};

/// Each may take a write of its own, which a restart in mid-step would look at again.
const STREAMS_IN_STEP: u32 = 100;

pub(super) async fn clear(
    feed: &Feed,
    saver: &Saver,
    rights: &Rights,
    projection: Projection,
) -> Result<(), Error> {
    let keys = projection.keys();
    while let outputs = stored::entries(feed.log(), keys.outputs(), STREAMS_IN_STEP).await?
        && !outputs.is_empty()
    {
        for (_, name) in &outputs {
            let stream = StreamName::new(&String::from_utf8_lossy(name))?;
            if projection.hides_output_in(&stream) {
                hide(feed, saver, rights, &projection, &stream).await?;
            }
        }
        saver.save_state(&Vec::from_iter(outputs.into_iter().map(|(key, _)| change(key, None)))).await?;
    }
    while saver.remove_some(keys.partitions()).await? > 0 {}
    let mut changes = match projection.clearing {
        Some(Clearing::Delete { .. }) => projection.removed(),
        _ => Projection { clearing: None, ..projection }.stored(),
    };
    changes.push(change(keys.log(), None));
    saver.save_state(&changes).await
}

/// Hides the stream's events up to the first that is not the projection's, if its author may.
async fn hide(
    feed: &Feed,
    saver: &Saver,
    rights: &Rights,
    projection: &Projection,
    stream: &StreamName,
) -> Result<(), Error> {
    let state = feed.log().stream_state(stream).await?;
    let last_own = match last_own(feed, projection, stream).await {
        Ok(Some(revision)) => revision,
        Ok(None) | Err(Error::StreamNotFound(_) | Error::StreamTombstoned(_)) => return Ok(()),
        Err(error) => return Err(error),
    };
    let mut metadata = None;
    if let Some((stream, revision)) = stream.metadata_stream().zip(state.last_metadata) {
        // If it is not found, it has been replaced, and the write is refused.
        metadata = feed.fetch(&Caller::Internal, &[EventRef { stream, revision }]).await?.pop().flatten();
    }
    let id = EventId(Uuid::new_v4());
    let Some(write) = projection.hide(stream, &state, metadata.as_deref(), last_own, id) else {
        return Ok(());
    };
    match saver.save(Save::Write(write), rights).await {
        Err(error) if Rights::is_refusal(&error) => {
            tracing::warn!(projection = projection.name, %error, "a projection's old output stays in a stream");
            Ok(())
        }
        outcome => outcome,
    }
}

async fn last_own(
    feed: &Feed,
    projection: &Projection,
    stream: &StreamName,
) -> Result<Option<Revision>, Error> {
    let (source, direction) = (Source::Stream(stream.clone()), Direction::Forwards);
    let read = Read { source, start: Start::BEGINNING, direction, count: u64::MAX, resolve_links: false };
    let (mut reading, mut last) = (feed.read(&Caller::Internal, read).await?, None);
    while let Some(entries) = reading.next().await? {
        for entry in entries {
            if !projection.has_emitted(&entry.event) {
                return Ok(last);
            }
            last = Some(entry.event.revision);
        }
    }
    Ok(last)
}
