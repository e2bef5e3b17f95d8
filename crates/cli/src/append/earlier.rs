//! Finds the lines that an earlier run has stored.
//!
//! The server recognises a repeated batch for five minutes only, and has no index on ids. So each stream that
//! gets a line with an id is read once, before the first such line is sent.

use std::collections::HashMap;
use std::mem;

use futures_util::{StreamExt, TryStreamExt, stream};
use leat_client::{Client, ErrorKind, Uuid};

use super::input::Line;
use crate::failure::Result;
use crate::output::advise;

const READS_AT_ONCE: usize = 32;

/// What became of a line in an earlier run.
#[derive(Clone, Copy)]
pub enum Earlier {
    Visible(StoredAt),
    /// The line comes before that of its stream's first visible event, so it is taken as stored and since dropped by
    /// retention.
    Dropped,
}

#[derive(Clone, Copy)]
pub struct StoredAt {
    pub revision: u64,
    pub position: u64,
}

pub struct EarlierRuns {
    client: Client,
    /// Streams that are still to be read.
    noted: HashMap<String, NotedIds>,
    streams: HashMap<String, StoredIds>,
    has_warned: bool,
}

type NotedIds = HashMap<Uuid, Noted>;

struct Noted {
    end: u64,
    /// How many ids of its stream come before it in the input.
    rank: u64,
}

#[derive(Default)]
struct StoredIds {
    visible: HashMap<Uuid, StoredAt>,
    /// Lines before this one are [`Earlier::Dropped`].
    first_visible_end: u64,
    /// Retention has dropped events of the stream, and input that is not yet read may hold them.
    may_have_dropped_lines: bool,
}

impl EarlierRuns {
    pub fn new(client: Client) -> Self {
        Self { client, noted: HashMap::new(), streams: HashMap::new(), has_warned: false }
    }

    /// Notes the ids to look for, in streams that have not been read yet.
    pub fn note(&mut self, lines: &[Line]) {
        for line in lines {
            if let Some(id) = line.parsed.id
                && !self.streams.contains_key(&line.parsed.stream)
            {
                let ids = self.noted.entry(line.parsed.stream.clone()).or_default();
                let rank = ids.len() as u64;
                ids.entry(id).or_insert(Noted { end: line.end, rank });
            }
        }
    }

    /// Reads the streams that were noted. If the whole input was noted, only the ids that occur in it are kept.
    pub async fn read_streams(&mut self, is_whole_input: bool) -> Result<()> {
        let client = self.client.clone();
        let reads = stream::iter(mem::take(&mut self.noted)).map(move |(name, noted)| {
            let client = client.clone();
            async move {
                let stored = StoredIds::read(&client, &name, &noted, is_whole_input).await;
                (name, stored)
            }
        });
        let mut reads = reads.buffer_unordered(READS_AT_ONCE).boxed();
        while let Some((name, stored)) = reads.next().await {
            let stored = match stored {
                Ok(stored) => stored,
                Err(error) => {
                    self.excuse(error, &name)?;
                    StoredIds::default()
                }
            };
            self.streams.insert(name, stored);
        }
        Ok(())
    }

    /// Ignores a failed read if there is nothing to find, or, with a warning, if the user may not read the stream. For
    /// a bad stream name, the append fails later and names the line.
    fn excuse(&mut self, error: leat_client::Error, stream: &str) -> Result<()> {
        use ErrorKind::*;
        match error.kind() {
            StreamNotFound | StreamTombstoned | InvalidArgument | Unsupported | IndexNotFound => Ok(()),
            PermissionDenied => {
                if !mem::replace(&mut self.has_warned, true) {
                    advise(format_args!(
                        "You may not read '{stream}', so lines that were stored there over five minutes ago are stored again"
                    ));
                }
                Ok(())
            }
            _ => Err(error.into()),
        }
    }

    /// Sets [`Line::earlier`].
    pub fn mark(&mut self, lines: &mut [Line]) {
        for line in lines {
            if let Some(id) = line.parsed.id
                && let Some(stored) = self.streams.get_mut(&line.parsed.stream)
            {
                line.earlier = stored.find(id, line.end);
            }
        }
    }
}

impl StoredIds {
    async fn read(
        client: &Client,
        name: &str,
        noted: &NotedIds,
        is_whole_input: bool,
    ) -> leat_client::Result<Self> {
        let mut stored = Self::default();
        let mut entries = client.read(name);
        let mut is_first = true;
        while let Some(entry) = entries.try_next().await? {
            let event = entry.event;
            // The name is that of a view, such as $all, which takes no appends.
            if event.stream != name {
                break;
            }
            let line = noted.get(&event.id);
            if mem::take(&mut is_first) && event.revision > 0 {
                match line {
                    Some(noted) if noted.rank <= event.revision => stored.first_visible_end = noted.end,
                    _ => stored.may_have_dropped_lines = !is_whole_input,
                }
            }
            if line.is_some() || !is_whole_input {
                stored
                    .visible
                    .insert(event.id, StoredAt { revision: event.revision, position: event.position });
            }
        }
        Ok(stored)
    }

    fn find(&mut self, id: Uuid, end: u64) -> Option<Earlier> {
        let is_unsure = mem::take(&mut self.may_have_dropped_lines);
        if let Some(&place) = self.visible.get(&id) {
            return Some(Earlier::Visible(place));
        }
        if end < self.first_visible_end {
            return Some(Earlier::Dropped);
        }
        // If this is a dropped event that is being stored again, skipping the later ones would leave the stream
        // ending in old events.
        if is_unsure {
            self.visible = HashMap::new();
        }
        None
    }
}
