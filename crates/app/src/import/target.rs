//! The store that an import fills.

use std::collections::HashMap;

use bytes::Bytes;
use leat_domain::access::Directory;
use leat_domain::cluster::Role;
use leat_domain::import::{FINISHED_KEY, Mark, Notes, Page, Topic, UNFINISHED_KEY};
use leat_domain::projection::definition_keys;
use leat_domain::{
    Commit, Counters, Evidence, Head, Ledger, Misfit, Position, Refusal, StateChange, Timestamp, Write,
    erasures_stream,
};
use uuid::Uuid;

use super::{ImportPhase, Pages, Result, groups, refuse_obstacles};
use crate::log::stream_state;
use crate::ports::{Clock, Definitions, ImportError, ImportStore, Store, Swap};

/// Fewer than the writer has, since a whole page of streams is looked up in one query.
const CACHED_COUNTERS_MAX: usize = 16_384;
const MARKS_HELD_MAX: usize = 5_000;

const TAKEN_ORDINAL: Topic = Topic::stops(
    "events whose revision in a $ce- or $et- stream is taken, because Leat puts a stream without a dash in the \
     category of that name, an earlier event has no link, or the projection was reset meanwhile; import into an empty target, with \
     --renumber-links, or with --skip for that stream",
);
const OUT_OF_ORDER: Topic = Topic::stops(
    "events that do not follow the earlier ones of their stream or of the log; leave the stream behind with --skip",
);

pub(super) struct Target<'a, S> {
    store: &'a S,
    location: String,
    ledger: Ledger,
    is_finished: bool,
    /// An earlier run has copied some events, which the source may have erased since.
    is_resumed: bool,
    has_users: bool,
    marks: Vec<Mark>,
}

fn refused<T>(cause: impl Into<String>) -> Result<T> {
    Err(ImportError::Refused(cause.into()))
}

impl<'a, S: Store + ImportStore + Clock> Target<'a, S> {
    /// Fails unless the store is empty, or holds an import of the source at `location`.
    pub async fn open(store: &'a S, location: String) -> Result<Self> {
        // The head is read first. If an import goes on meanwhile, the next swap fails.
        let end = store.head(None).await?;
        let state = store.role_state(&Role::Importer, &[UNFINISHED_KEY, FINISHED_KEY]).await?;
        let is_finished = state.last().is_some_and(Option::is_some);
        match state.into_iter().flatten().next() {
            Some(earlier) if earlier != location => {
                return refused(format!(
                    "the target holds an import of {}, and not of {location}; name the source as before, or give \
                     --db an empty database",
                    String::from_utf8_lossy(&earlier)
                ));
            }
            Some(_) if !is_finished && end.last_jump > Position::ZERO => {
                return refused(
                    "the target was restored, promoted or moved during the import, and its positions have jumped \
                     ahead; import again, into an empty target",
                );
            }
            Some(_) => {}
            None => {
                let has_definitions = !store.groups(None).await?.is_empty()
                    || !store.scan_role_state(&Role::Projector, definition_keys(), 1).await?.is_empty()
                    || store.indexes().await?.iter().any(|index| index.state.exists());
                if end.head.position > Position::ZERO || has_definitions {
                    return refused(
                        "the target is not empty; give --db a new database or file, and start no server with TLS \
                         on it before the import has begun",
                    );
                }
            }
        }
        let has_users = stream_state(store, &Directory::stream()).await?.last.is_some();
        let mut ledger = Ledger::caching(CACHED_COUNTERS_MAX);
        ledger.resume(end.head, []);
        let is_resumed = end.head.position > Position::ZERO;
        Ok(Self { store, location, ledger, is_finished, is_resumed, has_users, marks: Vec::new() })
    }

    pub fn head(&self) -> Position {
        self.ledger.head().position
    }

    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    pub fn check_unfinished(&self) -> Result<()> {
        if self.is_finished {
            return refused(
                "the target holds a finished import of this source, and takes no more of it; give --db an empty \
                 database",
            );
        }
        Ok(())
    }

    /// The pass that copies the rest, up to `end`.
    pub fn pages_through(&self, end: Position) -> Result<Pages> {
        if end < self.head() {
            return refused(format!(
                "the source ends at position {end}, and the target holds its events up to {}: it was restored or \
                 replaced; import again, into an empty target",
                self.head()
            ));
        }
        Ok(Pages::new(ImportPhase::Copying, self.head(), end, self.has_users))
    }

    /// The key comes first, since a server on the target would make one of its own.
    pub async fn adopt_key(&self, key: Option<[u8; 32]>) -> Result<()> {
        match key {
            Some(key) if self.store.signing_key(key).await? != key => refused(
                "the target has an XMTP signing key of its own; import into a new database, and start its servers \
                 with --xmtp-originator only once the import has begun",
            ),
            _ => Ok(()),
        }
    }

    pub async fn write(&mut self, mut page: Page) -> Result<()> {
        refuse_obstacles(&page.notes)?;
        if self.head() == Position::ZERO {
            let value = Some(Bytes::from(self.location.clone()));
            page.state.push(StateChange { role: Role::Importer, key: UNFINISHED_KEY, value });
        }
        self.has_users |= page.events.iter().any(|given| given.event.stream.holds_users());
        let write = write_of(page)?;
        let names = self.ledger.missing(&[&write]);
        if !names.is_empty() {
            let counters = self.store.counters(&names).await?;
            self.ledger.learn(names, counters);
        }
        let head = self.ledger.head();
        let commit = match plan(&mut self.ledger, &write) {
            Ok(commit) => commit,
            // The counters may come from a later commit, and then the page is not at fault.
            Err(_) if self.store.head(None).await?.head != head => return Err(ImportError::Overtaken),
            Err(obstacles) => return Err(ImportError::Stopped(obstacles)),
        };
        match self.store.swap(&commit, &[]).await? {
            Swap::Committed => Ok(()),
            _ => Err(ImportError::Overtaken),
        }
    }

    /// Call this only with marks from the part of the source that is copied. They are stored by the end of `finish`.
    pub async fn raise(&mut self, marks: Vec<Mark>) -> Result<()> {
        self.marks.extend(marks);
        if self.marks.len() >= MARKS_HELD_MAX { self.store_marks().await } else { Ok(()) }
    }

    pub async fn store_marks(&mut self) -> Result<()> {
        Ok(self.store.raise_marks(&std::mem::take(&mut self.marks)).await?)
    }

    /// Opens the target for writes, and returns its head.
    pub async fn finish(mut self, definitions: Definitions) -> Result<Position> {
        self.store_marks().await?;
        // The run that removed the erased events need not be this one.
        if self.is_resumed && stream_state(self.store, &erasures_stream()).await?.last.is_some() {
            self.store.clear_files().await?;
        }
        let head = self.ledger.head();
        let mut rows = Vec::new();
        for group in definitions.groups {
            rows.push(groups::row(self.store, head.position, group).await?);
        }
        // An earlier run may have been killed after it made some of them.
        let existing = self.store.indexes().await?.into_iter().filter(|index| index.state.exists());
        let mut existing: HashMap<_, _> = existing.map(|index| (index.name.clone(), index)).collect();
        for (name, definition, state) in definitions.indexes {
            let is_in_place = match existing.remove(&name) {
                Some(index) => *index.definition == definition && index.state == state,
                None => self.store.create_index(&name, &definition, state, head.position).await?,
            };
            if !is_in_place {
                return refused(format!(
                    "the target has another index '{name}'; import into an empty target"
                ));
            }
        }
        if self.store.finish_import(head, &rows, &definitions.jumps, definitions.is_restored).await? {
            Ok(head.position)
        } else {
            Err(ImportError::Overtaken)
        }
    }
}

fn write_of(page: Page) -> Result<Write> {
    let write =
        Write::append_imported(page.events, page.through).and_then(|write| write.with_state(page.state));
    write.map_err(|error| ImportError::Refused(format!("cannot store what the source holds: {error}")))
}

/// The ledger must have the write's counters. The error is a note that stops the import.
fn plan(ledger: &mut Ledger, write: &Write) -> std::result::Result<Commit, Notes> {
    // Every event brings its time, so the ledger needs none.
    let plan = ledger.plan(&[write.into()], Evidence::default(), Uuid::new_v4(), Timestamp(0));
    plan.commit.ok_or_else(|| {
        let mut notes = Notes::default();
        for refusal in plan.outcomes.into_iter().filter_map(|outcome| outcome.err()) {
            let is_ordinal = matches!(refusal, Refusal::Misfit(Misfit::Ordinal { .. }));
            let cause =
                if let Refusal::Misfit(misfit) = &refusal { misfit.to_string() } else { refusal.to_string() };
            notes.add(if is_ordinal { TAKEN_ORDINAL } else { OUT_OF_ORDER }, &cause);
        }
        notes
    })
}

/// Stands in for the target in a dry run. It forgets the counters that the ledger's cache drops, so in a large log
/// it can miss an event that is out of order.
#[derive(Default)]
pub(super) struct Imaginary {
    ledger: Ledger,
}

impl Imaginary {
    pub fn plan(&mut self, page: &Page, notes: &mut Notes) -> Result<()> {
        let Head { position, .. } = self.ledger.head();
        if page.through <= position {
            return Ok(());
        }
        let Page { events, through, state, .. } = page;
        let write = write_of(Page {
            events: events.clone(),
            through: *through,
            state: state.clone(),
            ..Page::default()
        })?;
        let names = self.ledger.missing(&[&write]);
        let counters = Counters {
            streams: vec![Default::default(); names.streams.len()],
            categories: vec![None; names.categories.len()],
            types: vec![None; names.types.len()],
            originators: vec![None; names.originators.len()],
        };
        self.ledger.learn(names, counters);
        if let Err(obstacles) = plan(&mut self.ledger, &write) {
            notes.merge(obstacles);
        }
        Ok(())
    }
}
