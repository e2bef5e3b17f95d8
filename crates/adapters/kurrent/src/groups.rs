//! KurrentDB's persistent subscriptions, from the streams in which it stores them.

use std::time::Duration;

use leat_app::ports::{Definitions, ForeignOffset, ImportError, ImportedGroup};
use leat_domain::group::{Definition, GroupId, ParkingNote, Settings, Strategy, Tuning};
use leat_domain::import::{Choices, Notes, Topic};
use leat_domain::{
    EventRef, FilterField, INDEX_PREFIX, LOG_NAME, LinkStream, NameRegex, Offset, Pattern, Position, Source,
    Start, json,
};
use serde::Deserialize;
use serde_json::Value;
use uuid::Uuid;

use crate::Result;
use crate::connection::Connection;
use crate::reads::NO_LIMIT;
use crate::streams::{is_link_stream, parks_anew};

const CONFIG_STREAM: &str = "$persistentSubscriptionConfig";
/// They are all saved with the group's progress, until it has written their links.
const PARKED_MAX: usize = 100_000;

const UNFIT: Topic = Topic::left_behind("groups that Leat cannot run");
const RENUMBERED: Topic = Topic::left_behind(
    "groups on $ce- and $et- streams, whose checkpoints --renumber-links makes void; create them again",
);
const STARTS_AT_END: Topic = Topic::changed(
    "groups that start at the end and have no checkpoint yet; as after a restart of KurrentDB, they get only new events",
);
const PARKED_ANEW: Topic = Topic::changed(
    "parked events of groups on $all, $ce- and $et- streams, whose entries get new revisions and times",
);
const PARKED_GONE: Topic = Topic::left_behind(
    "parked entries whose links the source no longer has, so that it could not replay them either",
);
const TOO_MANY_PARKED: Topic = Topic::stops(
    "groups on $all, $ce- or $et- streams with over 100,000 parked events; replay or clear those in the source",
);

#[derive(Deserialize)]
struct Config {
    #[serde(default)]
    entries: Vec<Entry>,
}

/// KurrentDB leaves out what is zero, false or null.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    stream: String,
    group: String,
    filter: Option<Filter>,
    resolve_link_tos: bool,
    extra_statistics: bool,
    start_position: Option<String>,
    /// Older data has only this.
    start_from: i64,
    message_timeout: i32,
    check_point_after: i32,
    min_check_point_count: i32,
    max_check_point_count: i32,
    max_retry_count: i32,
    max_subscriber_count: i32,
    live_buffer_size: i32,
    history_buffer_size: i32,
    read_batch_size: i32,
    named_consumer_strategy: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Filter {
    context: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    data: Option<String>,
}

pub async fn load(connection: &Connection, choices: &Choices, definitions: &mut Definitions) -> Result<()> {
    let Some(config) = connection.newest(CONFIG_STREAM).await? else { return Ok(()) };
    let Config { entries } = json::parse(&config.data).map_err(|error| unreadable(CONFIG_STREAM, &error))?;
    let notes = &mut definitions.notes;
    for entry in entries {
        let name = format!("{}::{}", entry.stream, entry.group);
        let (id, definition) = match entry.define() {
            Ok(defined) => defined,
            Err(cause) => {
                notes.add(UNFIT, &format!("{name}: {cause}"));
                continue;
            }
        };
        if matches!(&definition.source, Source::Stream(stream) if stream.holds_system_links()) {
            notes.add(UNFIT, &format!("{name}: Leat builds that stream anew, with other revisions"));
            continue;
        }
        if choices.renumbers_links && matches!(definition.source, Source::Links(_)) {
            notes.add(RENUMBERED, &name);
            continue;
        }
        let start = entry.start_position.clone().unwrap_or_else(|| entry.start_from.to_string());
        let start = offset(&start, &definition.source).ok_or_else(|| unreadable(CONFIG_STREAM, &start))?;

        let stream = format!("$persistentsubscription-{name}-checkpoint");
        let checkpoint = match connection.newest(&stream).await? {
            None => None,
            Some(event) => {
                // It is a JSON string, and in 20.10 a number.
                let text = String::from_utf8_lossy(json::without_bom(&event.data));
                offset(text.trim().trim_matches('"'), &definition.source)
                    .ok_or_else(|| unreadable(&stream, &text))?
            }
        };
        if start.is_none() && checkpoint.is_none() {
            notes.add(STARTS_AT_END, &name);
        }
        let parked = if parks_anew(&name) { parked(connection, &id, notes).await? } else { Vec::new() };
        definitions.groups.push(ImportedGroup::Foreign {
            id,
            definition: definition.into(),
            start,
            checkpoint,
            parked,
        });
    }
    Ok(())
}

fn unreadable(stream: &str, cause: &dyn std::fmt::Display) -> ImportError {
    ImportError::Refused(format!(
        "cannot understand the source's stream {stream} ({cause}); delete that group there"
    ))
}

/// From `41` or `C:5/P:5`. The inner `None` is the end, which KurrentDB writes as -1.
fn offset(text: &str, source: &Source) -> Option<Option<ForeignOffset>> {
    let (first, second) =
        text.strip_prefix("C:").and_then(|pair| pair.split_once("/P:")).unwrap_or((text, text));
    let (first, second): (i64, i64) = (first.parse().ok()?, second.parse().ok()?);
    let Ok(number) = u64::try_from(first) else { return Some(None) };
    Some(Some(if source.counts_positions() {
        ForeignOffset::Position { commit: Position(number), prepare: second.try_into().ok()? }
    } else {
        ForeignOffset::Revision(Offset(number))
    }))
}

/// Reads the parked stream by name, so that its `$tb` applies.
async fn parked(
    connection: &Connection,
    id: &GroupId,
    notes: &mut Notes,
) -> Result<Vec<(EventRef, ParkingNote)>> {
    let mut reading = connection.read_stream(id.parked_stream().as_str(), 0, NO_LIMIT).await?;
    let mut parked = Vec::new();
    while let Some(record) = reading.next().await? {
        if parked.len() == PARKED_MAX {
            notes.add(TOO_MANY_PARKED, &id.to_string());
            break;
        }
        let Some(link) = record.event.admit(notes) else { continue };
        let note: Value = json::parse(&link.metadata).unwrap_or_default();
        let reason = note["reason"].as_str().unwrap_or_default().to_owned();
        let offset = Offset(note["subscriptionEventNumber"].as_u64().unwrap_or_default());
        let target = match link.link_target() {
            // A group that resolves no links parks the links themselves.
            Some(entry) if is_link_stream(entry.stream.as_str()) => linked_from(connection, &entry).await?,
            target => target,
        };
        notes.add(if target.is_some() { PARKED_ANEW } else { PARKED_GONE }, &id.to_string());
        parked.extend(target.map(|target| (target, ParkingNote { reason, offset })));
    }
    Ok(parked)
}

/// The target of this entry of a link stream.
async fn linked_from(connection: &Connection, entry: &EventRef) -> Result<Option<EventRef>> {
    let mut found = connection.read_stream(entry.stream.as_str(), entry.revision.0, 1).await?.all().await?;
    let link = found.pop().map(|record| record.event).filter(|link| link.revision == entry.revision);
    Ok(link.and_then(|link| EventRef::from_link(&link.data)))
}

impl Entry {
    /// The definition's start is left for the importer to set.
    fn define(&self) -> std::result::Result<(GroupId, Definition), Box<dyn std::error::Error + Send + Sync>> {
        let count = |number: i32| number.max(0).unsigned_abs();
        let duration = |milliseconds| Duration::from_millis(count(milliseconds).into());
        let settings = Settings {
            strategy: match self.named_consumer_strategy.as_deref() {
                None | Some("RoundRobin") => Strategy::RoundRobin,
                Some("DispatchToSingle") => Strategy::DispatchToSingle,
                Some("Pinned") => Strategy::Pinned,
                Some("PinnedByCorrelation") => Strategy::PinnedByCorrelation,
                Some(other) => return Err(format!("the strategy {other} is unknown").into()),
            },
            resolve_links: self.resolve_link_tos,
            ack_timeout: duration(self.message_timeout),
            ack_timeout_floor: Settings::ACK_TIMEOUT_MIN,
            max_retries: count(self.max_retry_count),
            max_consumers: count(self.max_subscriber_count),
            tuning: Tuning {
                extra_statistics: self.extra_statistics,
                checkpoint_after: duration(self.check_point_after),
                min_checkpoint_count: count(self.min_check_point_count),
                max_checkpoint_count: count(self.max_check_point_count),
                live_buffer_size: count(self.live_buffer_size),
                history_buffer_size: count(self.history_buffer_size),
                read_batch_size: count(self.read_batch_size),
            },
            ..Settings::default()
        };
        settings.check()?;
        let source = match &self.filter {
            Some(Filter { context: Some(context), kind, data }) if self.stream == LOG_NAME => {
                let field = match context.to_ascii_lowercase().as_str() {
                    "streamid" => FilterField::Stream,
                    "eventtype" => FilterField::EventType,
                    _ => return Err(format!("the filter's context {context} is unknown").into()),
                };
                let data = data.clone().unwrap_or_default();
                match kind.as_deref().unwrap_or_default().to_ascii_lowercase().as_str() {
                    "regex" => {
                        let source = Source::filtered(field, Pattern::Regex(data.clone()))?;
                        NameRegex::compile(&data, usize::MAX)?;
                        source
                    }
                    "prefix" if field == FilterField::Stream && data.starts_with(INDEX_PREFIX) => {
                        Source::named(&data)?
                    }
                    "prefix" => {
                        let prefixes = data.split(',').filter(|prefix| !prefix.is_empty());
                        Source::filtered(field, Pattern::Prefixes(prefixes.map(Into::into).collect()))?
                    }
                    other => return Err(format!("the filter's type {other} is unknown").into()),
                }
            }
            _ => Source::named(&self.stream)?,
        };
        if matches!(&source, Source::Links(LinkStream::Type(event_type)) if event_type.is_system()) {
            return Err("Leat has no $et- stream of a type with $; for deletions, use $idx-deleted".into());
        }
        let definition =
            Definition { incarnation: Uuid::new_v4(), source, start: Start::End, settings, paused: false };
        Ok((GroupId::new(&self.stream, &self.group)?, definition))
    }
}
