//! Turns KurrentDB's `$all` into pages for Leat.

use std::collections::HashMap;

use leat_domain::import::{Choices, ForeignEvent, Mark, Notes, Page, Topic, Transaction};
use leat_domain::{Event, GivenEvent, Position, Revision, check_name};

use crate::Result;
use crate::connection::Connection;
use crate::links::Links;
use crate::open_read::{OpenRead, PageEnd};
use crate::projections::Projections;
use crate::reads::Record;
use crate::streams::{Fate, fate, is_link_stream, review_rules};
use crate::users::{PasswordCheck, Users};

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
            None => OpenRead::new(connection, after).await?,
        };
        let (records, end) = open.page(through).await?;
        if !self.choices.renumbers_links {
            self.links.look_ahead(connection, &records).await?;
        }
        let (mut page, mut last_links) = (Page { through: after, ..Page::default() }, HashMap::new());
        let mut records = records.into_iter();
        while let Some(first) = records.as_slice().first() {
            let commit = first.event.position;
            let count =
                records.as_slice().iter().take_while(|record| record.event.position == commit).count();
            let in_commit = &records.as_slice()[..count];
            in_commit.iter().for_each(|record| self.observe(&record.event, &mut last_links));
            let transaction = (first.prepare != commit.0).then(|| Transaction {
                commit,
                prepares: in_commit.iter().map(|record| record.prepare).collect(),
            });
            if let Err(cause) =
                self.add_commit(connection, records.by_ref().take(count), transaction, &mut page).await?
            {
                page.waits_for = Some(cause);
                break;
            }
            page.through = commit;
        }
        match end {
            PageEnd::Full if page.waits_for.is_none() => self.open = Some(open),
            PageEnd::Complete if page.waits_for.is_none() => page.through = through,
            _ => {}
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
        records: impl Iterator<Item = Record>,
        transaction: Option<Transaction>,
        page: &mut Page,
    ) -> Result<std::result::Result<(), String>> {
        let (events_before, mut notes) = (page.events.len(), Notes::default());
        for Record { mut event, prepare } in records {
            let commit = event.position;
            event.position =
                transaction.as_ref().map_or(commit, |transaction| transaction.position_of(prepare));
            // Most records are links. They never wait, so their notes need not be held back.
            let is_final = transaction.is_none() && event.stream.starts_with('$');
            let notes_now = if is_final { &mut page.notes } else { &mut notes };
            let Some(event) = self.translate(event, notes_now) else { continue };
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
            if transaction.is_some() {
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
