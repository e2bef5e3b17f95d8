//! Turns KurrentDB's `$all` into pages for Leat.

use std::collections::HashMap;

use leat_app::ports::ImportError;
use leat_domain::import::{Choices, ForeignEvent, Mark, Notes, Page, Topic, Transaction};
use leat_domain::{APPEND_BYTES_MAX, APPEND_EVENTS_MAX, Event, GivenEvent, Position, Revision, check_name};

use crate::Result;
use crate::connection::Connection;
use crate::links::Links;
use crate::projections::Projections;
use crate::reads::{Reading, Record};
use crate::streams::{Fate, fate, is_link_stream, review_rules};
use crate::users::{PasswordCheck, Users};

const PAGE_EVENTS: usize = 2_000;
/// Most records can be links, which are left behind.
const PAGE_RECORDS: usize = 20_000;
const PAGE_BYTES: usize = 4 << 20;

const IN_TRANSACTION: Topic = Topic::changed(
    "events of explicit transactions, which get a position each, ending at their commit position; saved checkpoints \
     still resume at the next event",
);
const NO_ROOM: Topic = Topic::stops(
    "explicit transactions with more events than there are free positions before their commit; leave the stream \
     behind with --skip",
);
const NOT_IN_CATEGORY: Topic = Topic::changed(
    "links and other events whose type starts with $, which Leat keeps in their streams but leaves out of $ce- streams",
);
const NO_DASH: Topic = Topic::changed(
    "events of streams without a dash, which KurrentDB puts in no category; Leat shows them in the $ce- stream of \
     their whole name",
);
const DEAD_LINK: Topic =
    Topic::changed("links to events of system streams that are left behind; they no longer resolve");

/// A read of the log that stays open from one page to the next.
struct OpenRead {
    reading: Reading,
    /// The commit position of the last record that was taken.
    after: Position,
    peeked: Option<Record>,
}

impl OpenRead {
    /// All the records of the next commit position, which are several only for an explicit transaction.
    async fn next_commit(&mut self) -> Result<Vec<Record>> {
        let mut records: Vec<Record> = Vec::new();
        let mut bytes = 0;
        while let Some(record) = match self.peeked.take() {
            Some(record) => Some(record),
            None => self.reading.next().await?,
        } {
            if record.event.position <= self.after {
                continue;
            }
            if records.first().is_some_and(|first| first.event.position != record.event.position) {
                self.peeked = Some(record);
                break;
            }
            let is_alone = record.prepare == record.event.position.0;
            bytes += payload_bytes(&record.event);
            if bytes > APPEND_BYTES_MAX || records.len() == APPEND_EVENTS_MAX {
                let cause = format!(
                    "the transaction at position {} is larger than an append may be",
                    record.event.position
                );
                return Err(ImportError::Refused(cause));
            }
            records.push(record);
            if is_alone {
                break;
            }
        }
        self.after = records.first().map_or(self.after, |first| first.event.position);
        Ok(records)
    }
}

fn payload_bytes(event: &ForeignEvent) -> usize {
    event.data.len() + event.metadata.len()
}

pub struct LogReader {
    pub choices: Choices,
    pub links: Links,
    users: Users,
    pub projections: Projections,
    open: Option<OpenRead>,
}

impl LogReader {
    pub fn new(choices: Choices, matches: PasswordCheck) -> Self {
        Self {
            choices,
            links: Links::new(),
            users: Users::new(matches),
            projections: Projections::default(),
            open: None,
        }
    }

    /// What the pages read so far have shown of users.
    pub fn report(&self, notes: &mut Notes) {
        self.users.report(notes);
    }

    pub fn close(&mut self) {
        self.open = None;
    }

    /// A page ends between two commit positions.
    pub async fn page(
        &mut self,
        connection: &Connection,
        after: Position,
        through: Position,
    ) -> Result<Page> {
        let mut open = match self.open.take().filter(|open| open.after == after) {
            Some(open) => open,
            None => OpenRead { reading: connection.read_log(after).await?, after, peeked: None },
        };
        let mut page = Page { through: after, ..Page::default() };
        let (mut last_links, mut records_read, mut bytes) = (HashMap::new(), 0, 0);
        while page.through < through {
            if page.events.len() >= PAGE_EVENTS || records_read >= PAGE_RECORDS || bytes >= PAGE_BYTES {
                self.open = Some(open);
                break;
            }
            let records = open.next_commit().await?;
            let commit = records.first().map(|first| first.event.position);
            let Some(commit) = commit.filter(|&commit| commit <= through) else {
                // A later record shows that a scavenge has removed the one at `through`. If the read has only ended,
                // the next page opens another.
                if commit.is_some() {
                    page.through = through;
                }
                break;
            };
            records_read += records.len();
            for Record { event, .. } in &records {
                bytes += payload_bytes(event);
                self.observe(event, &mut last_links);
            }
            if let Err(cause) = self.add_commit(connection, records, &mut page).await? {
                page.waits_for = Some(cause);
                break;
            }
            page.through = commit;
        }
        page.marks = last_links.into_iter().filter_map(|(stream, last)| mark(&stream, last)).collect();
        Ok(page)
    }

    /// Takes from the events that are left behind what must be known of them.
    fn observe(&mut self, event: &ForeignEvent, last_links: &mut HashMap<String, u64>) {
        if is_link_stream(&event.stream) {
            if !self.choices.renumbers_links && event.revision < Revision::MAX {
                last_links.insert(event.stream.clone(), event.revision.0);
            }
        } else {
            self.projections.observe(event);
        }
    }

    /// Adds all of the records, or none and says what they wait for.
    async fn add_commit(
        &mut self,
        connection: &Connection,
        records: Vec<Record>,
        page: &mut Page,
    ) -> Result<std::result::Result<(), String>> {
        let commit = records[0].event.position;
        let is_transaction = records[0].prepare != commit.0;
        let transaction = is_transaction
            .then(|| Transaction { commit, prepares: records.iter().map(|record| record.prepare).collect() });
        let (events_before, mut notes) = (page.events.len(), Notes::default());
        for Record { mut event, prepare } in records {
            event.position =
                transaction.as_ref().map_or(commit, |transaction| transaction.position_of(prepare));
            let Some(event) =
                self.translate(event, if is_transaction { &mut notes } else { &mut page.notes })
            else {
                continue;
            };
            let is_linked =
                !event.stream.is_system() && !event.event_type.is_system() && !self.choices.renumbers_links;
            let mut ordinals = None;
            if is_linked {
                match self.links.ordinals(connection, &event, (commit.0, prepare)).await? {
                    Ok(found) => ordinals = Some(found),
                    Err(cause) => {
                        page.events.truncate(events_before);
                        return Ok(Err(cause));
                    }
                }
            }
            if is_transaction {
                notes.add(IN_TRANSACTION, event.stream.as_str());
            }
            page.events.push(GivenEvent { event, ordinals });
        }
        page.notes.merge(notes);
        if let Some(transaction) = transaction
            && let Some(first) = page.events.get(events_before)
        {
            if transaction.fits_after(page.through) {
                page.state.push(transaction.to_state());
            } else {
                page.notes.add(NO_ROOM, first.event.stream.as_str());
                page.events.truncate(events_before);
            }
        }
        Ok(Ok(()))
    }

    fn translate(&mut self, event: ForeignEvent, notes: &mut Notes) -> Option<Event> {
        if self.choices.skips(&event.stream, notes) {
            return None;
        }
        match fate(&event.stream) {
            Fate::LeftBehind(topic) => notes.add(topic, &event.stream),
            Fate::User(login) => return self.users.translate(login, &event),
            Fate::Copied => {
                let mut event = event.admit(notes)?;
                review_rules(&mut event, notes);
                review_links(&event, notes);
                return Some(event);
            }
        }
        None
    }
}

/// Notes what readers of links will find otherwise in Leat.
fn review_links(event: &Event, notes: &mut Notes) {
    let stream = event.stream.as_str();
    if !event.stream.is_system() && !event.is_tombstone() {
        match (stream.contains('-'), event.event_type.is_system()) {
            (true, true) => notes.add(NOT_IN_CATEGORY, stream),
            (false, false) => notes.add(NO_DASH, stream),
            _ => {}
        }
    }
    if event.link_target().is_some_and(|target| fate(target.stream.as_str()) != Fate::Copied) {
        notes.add(DEAD_LINK, stream);
    }
}

/// A checkpoint can stand at a link whose target is gone, so Leat must count on from the last link of all.
fn mark(link_stream: &str, last: u64) -> Option<Mark> {
    let (prefix, name) = link_stream.split_at("$ce-".len());
    check_name("name", name).ok()?;
    Some(if prefix == "$ce-" { Mark::Category(name.into(), last) } else { Mark::Type(name.into(), last) })
}
