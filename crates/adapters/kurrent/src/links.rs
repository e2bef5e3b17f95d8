//! Finds each event's revision in KurrentDB's `$ce-` and `$et-` streams.
//!
//! Counting events would give other numbers, since those streams also link to deletions, to scavenged events and to
//! system types, and go on counting after a reset. So each is read alongside the log. Its links are in the order of
//! their targets, whose positions they carry.
//!
//! Every link is read. Counting on from a known one would be faster, but an event that has no link and a link that has
//! no event would cancel out unseen.

use std::collections::{HashMap, VecDeque};

use futures_util::{StreamExt, TryStreamExt, stream};
use hashlink::LruCache;
use leat_app::ports::ImportError;
use leat_domain::import::{Notes, Topic};
use leat_domain::{Event, GivenOrdinal, GivenOrdinals, Ordinal, json};
use serde::Deserialize;

use crate::Result;
use crate::connection::Connection;
use crate::reads::Record;

/// A stream's first read is short, since there may be many such streams. Later ones grow.
const PAGE_LINKS_MIN: u64 = 32;
const PAGE_LINKS_MAX: u64 = 512;
/// A stream that has dropped out of the cache is searched again.
const CURSORS_MAX: usize = 2_048;
const CALLS_AT_ONCE: usize = 16;

const OTHER_SEPARATOR: Topic = Topic::stops(
    "settings of $by_category other than 'first' and '-', the only rule that Leat has for categories; give \
     --renumber-links, and move the readers of $ce- streams to Leat's categories",
);

/// An event's commit and prepare positions, by which the log is ordered.
type Place = (u64, u64);

/// The position that a projection writes on its links and checkpoints.
#[derive(Deserialize)]
struct Tag {
    #[serde(rename = "$c")]
    commit: i64,
    #[serde(rename = "$p")]
    prepare: i64,
}

fn place_in(metadata: &[u8]) -> Option<Place> {
    let Tag { commit, prepare } = json::parse(metadata).ok()?;
    Some((commit.try_into().ok()?, prepare.try_into().ok()?))
}

/// The newest definition of a projection.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ProjectionDefinition {
    deleted: bool,
    query: Option<String>,
    enabled: bool,
}

/// `$by_category` or `$by_event_type`.
#[derive(Clone, Copy, Default)]
struct Projection {
    name: &'static str,
    is_enabled: bool,
    /// It has written the links of all events up to here.
    checkpoint: Option<Place>,
}

impl Projection {
    /// Also returns its settings.
    async fn load(connection: &Connection, name: &'static str) -> Result<(Self, Option<String>)> {
        let newest = connection.newest(&format!("$projections-{name}")).await?;
        let definition: ProjectionDefinition =
            newest.and_then(|event| json::parse(&event.data).ok()).unwrap_or_default();
        let checkpoint = connection.newest(&format!("$projections-{name}-checkpoint")).await?;
        let checkpoint = checkpoint.and_then(|event| place_in(&event.metadata));
        Ok((
            Self { name, is_enabled: definition.enabled && !definition.deleted, checkpoint },
            definition.query,
        ))
    }
}

struct Link {
    target: Place,
    revision: u64,
}

#[derive(Default)]
struct Cursor {
    /// Holds every link from the commit position `from` on, up to the revision `next`.
    links: VecDeque<Link>,
    from: u64,
    next: u64,
    page_links: u64,
    /// The stream had no more links, at some time since the last refresh.
    is_at_end: bool,
}

pub struct Links {
    by_category: Projection,
    by_type: Projection,
    cursors: LruCache<String, Cursor>,
}

impl Links {
    pub fn new() -> Self {
        Self {
            by_category: Projection::default(),
            by_type: Projection::default(),
            cursors: LruCache::new(CURSORS_MAX),
        }
    }

    pub async fn refresh(&mut self, connection: &Connection, notes: &mut Notes) -> Result<()> {
        let rule;
        (self.by_category, rule) = Projection::load(connection, "$by_category").await?;
        (self.by_type, _) = Projection::load(connection, "$by_event_type").await?;
        let has_run = self.by_category.is_enabled || self.by_category.checkpoint.is_some();
        if let Some(rule) = rule.filter(|_| has_run)
            && !rule
                .lines()
                .map(|line| line.trim().to_lowercase())
                .filter(|line| !line.is_empty())
                .eq(["first", "-"])
        {
            notes.add(OTHER_SEPARATOR, &rule);
        }
        self.cursors.iter_mut().for_each(|(_, cursor)| cursor.is_at_end = false);
        Ok(())
    }

    /// Reads the links to these records, which come next in the log, from many streams at once.
    pub async fn look_ahead(&mut self, connection: &Connection, records: &[Record]) -> Result<()> {
        let mut targets: HashMap<(&str, &str), Vec<Place>> = HashMap::new();
        for Record { event, prepare } in records {
            if !event.stream.starts_with('$') && !event.event_type.starts_with('$') {
                let category = category_of(&event.stream).map(|category| ("$ce-", category));
                for stream in category.into_iter().chain([("$et-", event.event_type.as_str())]) {
                    targets.entry(stream).or_default().push((event.position.0, *prepare));
                }
            }
        }
        let mut reads = Vec::new();
        for ((prefix, name), targets) in targets {
            let stream = format!("{prefix}{name}");
            // A stream without a cursor must first be searched, which is done when its event comes.
            if let Some(count) = self.cursors.peek(&stream).and_then(|cursor| cursor.lacks(&targets))
                && let Some(mut cursor) = self.cursors.remove(&stream)
            {
                reads.push(async move {
                    cursor.read(connection, &stream, count).await.map(|()| (stream, cursor))
                });
            }
        }
        // So that a stream which was busy once does not keep its large buffer.
        self.cursors.iter_mut().for_each(|(_, cursor)| cursor.links.shrink_to(PAGE_LINKS_MAX as usize));
        let mut reads = stream::iter(reads).buffer_unordered(CALLS_AT_ONCE);
        while let Some((stream, cursor)) = reads.try_next().await? {
            self.cursors.insert(stream, cursor);
        }
        Ok(())
    }

    /// The ordinals of an event that is in a category and a type, or else what must be waited for.
    pub async fn ordinals(
        &mut self,
        connection: &Connection,
        event: &Event,
        place: Place,
    ) -> Result<std::result::Result<GivenOrdinals, String>> {
        let in_category = match category_of(event.stream.as_str()) {
            Some(category) => {
                self.ordinal(connection, self.by_category, format!("$ce-{category}"), place).await?
            }
            None => Some(GivenOrdinal::NEXT),
        };
        let in_type =
            self.ordinal(connection, self.by_type, format!("$et-{}", event.event_type), place).await?;
        Ok(match (in_category, in_type) {
            (Some(in_category), Some(in_type)) => Ok(GivenOrdinals { in_category, in_type }),
            _ => Err(format!(
                "the projection {} to link the event at position {}; let it catch up, or disable it, or give \
                 --renumber-links",
                if in_category.is_none() { self.by_category.name } else { self.by_type.name },
                place.0
            )),
        })
    }

    /// `None` if the link is still to come.
    async fn ordinal(
        &mut self,
        connection: &Connection,
        projection: Projection,
        stream: String,
        place: Place,
    ) -> Result<Option<GivenOrdinal>> {
        // Taken out of the cache meanwhile, so that a failure cannot leave it half moved.
        let mut cursor =
            self.cursors.remove(&stream).filter(|cursor| cursor.from <= place.0).unwrap_or_default();
        cursor.reach(connection, &stream, place).await?;
        let ordinal = match cursor.links.get(cursor.links.partition_point(|link| link.target < place)) {
            Some(link) if link.target == place => Some(GivenOrdinal::Exactly(Ordinal(link.revision))),
            // Its link is truncated or expired, which leaves room below the later ones.
            Some(_) => Some(GivenOrdinal::NEXT),
            None if projection.checkpoint >= Some(place) => Some(GivenOrdinal::NEXT),
            None if projection.is_enabled => None,
            None => Some(GivenOrdinal::AtLeast(Ordinal(cursor.next))),
        };
        self.cursors.insert(stream, cursor);
        Ok(ordinal)
    }
}

impl Cursor {
    /// How many links to read, if it lacks some for these targets.
    fn lacks(&self, targets: &[Place]) -> Option<u64> {
        let last = self.links.back().filter(|_| !self.is_at_end)?;
        let missing = targets.len() - targets.partition_point(|&target| target <= last.target);
        (missing > 0).then(|| self.page_links.max(missing as u64))
    }

    async fn read(&mut self, connection: &Connection, stream: &str, count: u64) -> Result<()> {
        let (mut reading, mut found) = (connection.read_stream(stream, self.next, count).await?, 0);
        while let Some(record) = reading.next().await? {
            self.links.push_back(link(&record)?);
            self.next = record.event.revision.next().0;
            found += 1;
        }
        self.is_at_end = found < count;
        if self.is_at_end {
            self.next = self.next.max(reading.last_revision.map_or(0, |last| last + 1));
        }
        Ok(())
    }

    /// Reads on until it has a link at or after `place`, or the stream ends.
    async fn reach(&mut self, connection: &Connection, stream: &str, place: Place) -> Result<()> {
        self.from = place.0;
        loop {
            while self.links.front().is_some_and(|link| link.target.0 < self.from) {
                self.links.pop_front();
            }
            if self.is_at_end || self.links.back().is_some_and(|link| link.target >= place) {
                return Ok(());
            }
            self.page_links = (self.page_links * 2).clamp(PAGE_LINKS_MIN, PAGE_LINKS_MAX);
            self.read(connection, stream, self.page_links).await?;
            if !self.is_at_end && self.links.back().is_some_and(|link| link.target.0 < self.from) {
                self.skip_ahead(connection, stream).await?;
            }
        }
    }

    /// Moves `next` to within a page of the first link at `from`, with strides that first grow and then shrink.
    async fn skip_ahead(&mut self, connection: &Connection, stream: &str) -> Result<()> {
        let (mut stride, mut has_overshot) = (PAGE_LINKS_MAX, false);
        while stride >= PAGE_LINKS_MAX {
            let probe =
                connection.read_stream(stream, self.next.saturating_add(stride), 1).await?.all().await?;
            match probe.first().map(link).transpose()? {
                Some(link) if link.target.0 < self.from => self.next = link.revision + 1,
                _ => has_overshot = true,
            }
            stride = if has_overshot { stride / 2 } else { stride.saturating_mul(2) };
        }
        Ok(())
    }
}

/// KurrentDB puts a name in no category unless it has a dash after its first character.
fn category_of(stream: &str) -> Option<&str> {
    stream.split_once('-').map(|(category, _)| category).filter(|category| !category.is_empty())
}

fn link(Record { event, .. }: &Record) -> Result<Link> {
    let target = place_in(&event.metadata).ok_or_else(|| {
        ImportError::Refused(format!(
            "no system projection wrote event {}@{}, so that stream's revisions cannot be kept; give --renumber-links",
            event.revision, event.stream
        ))
    })?;
    Ok(Link { target, revision: event.revision.0 })
}
