//! Several streams, or the whole log, in the order of the log and from any position. It checks no rights.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use leat_domain::{Direction, Event, Offset, Position, StreamName};
use tokio::time::{sleep, timeout};

use super::Feed;
use crate::log::PageSize;
use crate::ports::{Payloads, Row, Scan, Subset};
use crate::{Error, Listener, Log, Taken};

/// A live reader takes what has gathered in this time, so that its cost does not grow with the number of commits.
const GATHER_TIME: Duration = Duration::from_millis(20);
/// After this long without an event, it says how far the log has got.
const QUIET_TIME: Duration = Duration::from_millis(500);
/// Each stream's share of a page is at least this.
const STREAM_ROWS_MIN: u32 = 16;
/// A larger event at the end of a stream's share is read again when it is due. Otherwise each stream could hold one.
const WAITING_BYTES_MAX: usize = 64 << 10;

pub(crate) struct Merge {
    log: Log,
    listener: Listener,
    /// `None` for the whole log.
    streams: Option<HashSet<StreamName>>,
    through: Position,
    phase: Phase,
}

enum Phase {
    Behind,
    /// Reading storage up to `head`. The listener offers all that comes after.
    Paging {
        head: Position,
        cursors: Vec<Cursor>,
    },
    Live {
        has_more: bool,
    },
}

struct Cursor {
    subset: Subset,
    next: Offset,
    /// None of its events up to this position is unread.
    read_through: Position,
    rows: VecDeque<Row>,
}

pub(crate) struct Merged {
    /// Each with whether retention shows it.
    pub events: Vec<(bool, Arc<Event>)>,
    /// Nothing at or below this is still to come.
    pub through: Position,
    /// It has reached the head.
    pub is_live: bool,
}

impl Feed {
    pub(crate) fn merge(&self, streams: Option<Vec<StreamName>>, after: Position) -> Merge {
        let mut listener = self.log.listener();
        match &streams {
            Some(streams) => {
                streams.iter().for_each(|stream| _ = listener.watch(&Subset::Stream(stream.clone())))
            }
            None => _ = listener.watch(&Subset::Log),
        }
        let streams = streams.map(HashSet::from_iter);
        Merge { log: self.log.clone(), listener, streams, through: after, phase: Phase::Behind }
    }
}

impl Merge {
    /// Answers within a moment, with no events if there are none. It must not be used after a failure or a cancellation.
    pub async fn next(&mut self) -> Result<Merged, Error> {
        loop {
            let merged = match std::mem::replace(&mut self.phase, Phase::Behind) {
                Phase::Behind => {
                    self.phase = self.begin_paging().await?;
                    None
                }
                Phase::Paging { head, cursors } => Some(self.read_storage(head, cursors).await?),
                Phase::Live { has_more } => self.read_tail(has_more).await?,
            };
            if let Some(merged) = merged {
                self.through = merged.through.max(self.through);
                return Ok(Merged { through: self.through, ..merged });
            }
        }
    }

    async fn begin_paging(&mut self) -> Result<Phase, Error> {
        let head = self.listener.rearm()?.max(self.log.head().await?);
        let read_through = self.through;
        let cursor = |subset, next| Cursor { subset, next, read_through, rows: VecDeque::new() };
        let Some(streams) = &self.streams else {
            return Ok(Phase::Paging {
                head,
                cursors: vec![cursor(Subset::Log, self.through.next().into())],
            });
        };
        let (mut cursors, through) = (Vec::new(), self.through);
        for stream in streams {
            let state = self.log.stream_state(stream).await?;
            if let Some(last) = state.last.filter(|_| !state.is_tombstoned() && !state.is_soft_deleted()) {
                let (subset, places) =
                    (Subset::Stream(stream.clone()), state.retention.first_kept(last).into()..=last.into());
                let next = self.log.seek(&subset, places, |event| event.position > through).await?;
                cursors.push(cursor(subset, next));
            }
        }
        Ok(Phase::Paging { head, cursors })
    }

    async fn read_storage(&mut self, head: Position, mut cursors: Vec<Cursor>) -> Result<Merged, Error> {
        let PageSize { rows, payloads } = self.log.page_size();
        let shares = cursors.len().max(1) as u32;
        let rows_max = (rows / shares).max(STREAM_ROWS_MIN);
        let payloads = if let Payloads::UpTo(bytes) = payloads {
            Payloads::UpTo(bytes.div_ceil(shares))
        } else {
            payloads
        };
        for cursor in &mut cursors {
            if cursor.read_through > self.through || cursor.read_through >= head {
                continue;
            }
            let (subset, direction) = (cursor.subset.clone(), Direction::Forwards);
            let scan = Scan { subset, range: cursor.next..=Offset::MAX, direction, rows_max, payloads };
            let mut rows = self.log.load_scan(scan.clone()).await?;
            cursor.read_through = head;
            if let Some(last) =
                rows.last().filter(|last| scan.is_cut_short(&rows) && last.event.position <= head)
            {
                let (position, offset) = (last.event.position, scan.subset.offset_of(&last.event));
                (cursor.read_through, cursor.next) = (position, offset.next());
                if shares > 1 && last.payload_bytes() > WAITING_BYTES_MAX && position > self.through.next() {
                    (cursor.read_through, cursor.next) = (Position(position.0 - 1), offset);
                }
            }
            rows.retain(|row| row.event.position <= cursor.read_through);
            cursor.rows = rows.into();
        }
        let through = cursors.iter().map(|cursor| cursor.read_through).fold(head, Position::min);
        let (mut events, now) = (Vec::new(), self.log.now());
        for Cursor { rows, .. } in &mut cursors {
            let due = rows.partition_point(|row| row.event.position <= through);
            events.extend(rows.drain(..due).map(|row| (row.is_visible(now), row.event)));
        }
        events.sort_by_key(|(_, event)| event.position);
        // This fails if the scan may have read a log that was rewound.
        self.listener.can_resume()?;
        let is_live = through == head;
        self.phase = if is_live { Phase::Live { has_more: false } } else { Phase::Paging { head, cursors } };
        Ok(Merged { events, through, is_live })
    }

    /// `None` if only storage has the next events, or can tell whether they are hidden.
    async fn read_tail(&mut self, has_more: bool) -> Result<Option<Merged>, Error> {
        if !has_more {
            sleep(GATHER_TIME).await;
            _ = timeout(QUIET_TIME, self.listener.ready()).await;
        }
        let end = self.log.tail().through();
        let (streams, after) = (&self.streams, self.through);
        let is_wanted = |event: &Event| {
            event.position > after && streams.as_ref().is_none_or(|all| all.contains(&event.stream))
        };
        let Taken::Events { events, through, may_be_hidden: false } = self.listener.take(is_wanted)? else {
            return Ok(None);
        };
        self.phase = Phase::Live { has_more: through < end };
        let events = events.into_iter().map(|event| (true, event)).collect();
        Ok(Some(Merged { events, through, is_live: through >= end }))
    }
}
