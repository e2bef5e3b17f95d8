//! How a read begins. A stream's takes one round trip, and a link stream's one more for its first page.

use leat_domain::{Direction, Offset, Ordinal, Revision, Source, Start, StreamName, StreamState};

use super::Page;
use super::view::{Extent, Scanned, View};
use crate::Error;
use crate::ports::{Row, StreamRead};

impl View {
    /// The source's extent, read no earlier than this call, and what is left to scan. For a stream, also the first page.
    pub async fn begin(
        &self,
        start: Start,
        direction: Direction,
        rows_max: u32,
    ) -> Result<(Extent, Scanned), Error> {
        let start = match start {
            Start::At(offset) => offset,
            Start::End if direction == Direction::Backwards => Offset::MAX,
            Start::End => return Ok((self.extent().await?, Scanned { page: Page::default(), rest: None })),
        };
        let (extent, places) = match (&self.source, direction) {
            // A metadata stream's state follows from that of its subject, which the store does not know.
            (Source::Stream(stream), _) if !stream.is_metadata() => {
                return self.begin_stream(stream, start, direction, rows_max).await;
            }
            (Source::Links(_), _) => {
                let boundary = if direction == Direction::Forwards { start } else { start.next() };
                let found = self.log.store()?.find_ordinal(&self.subset, Ordinal(boundary.0)).await?;
                let places = match direction {
                    Direction::Forwards => found.position.into()..=found.head.into(),
                    Direction::Backwards => {
                        Offset::ZERO..=found.position.previous().unwrap_or_default().into()
                    }
                };
                (Extent::of_links(found.head, found.last), places)
            }
            (_, Direction::Forwards) => {
                let extent = self.extent().await?;
                let places = self.places_from(&extent, start).await?;
                (extent, places)
            }
            (_, Direction::Backwards) => {
                let extent = self.extent().await?;
                let places = *extent.places.start()..=start.min(*extent.places.end());
                (extent, places)
            }
        };
        Ok((extent, Scanned { page: Page::default(), rest: Some(places) }))
    }

    async fn begin_stream(
        &self,
        stream: &StreamName,
        start: Offset,
        direction: Direction,
        rows_max: u32,
    ) -> Result<(Extent, Scanned), Error> {
        let read = StreamRead { stream: stream.clone(), start: Revision(start.0), direction, rows_max };
        let (page, read) = self.log.read_stream(read).await?;
        let (retention, stream_last) = (page.retention, page.last);
        let extent =
            Extent::of_stream(stream, StreamState { last: page.last, last_metadata: None, retention })?;
        let is_full = page.events.len() >= read.rows_max as usize;
        let resume_at = page.too_large.or_else(|| {
            let reached = page.events.last().filter(|_| is_full)?.revision;
            if direction == Direction::Forwards { Some(reached.next()) } else { reached.previous() }
        });
        let rest = resume_at.map(|revision| match direction {
            Direction::Forwards => revision.into()..=*extent.places.end(),
            Direction::Backwards => *extent.places.start()..=revision.into(),
        });
        let rows = page.events.into_iter().map(|event| Row { event, retention, stream_last }).collect();
        // Only a link stream resolves its links as it makes its page.
        Ok((extent, self.finish_scan(rows, rest, direction, false).await?))
    }
}
