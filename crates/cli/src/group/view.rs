//! Groups and their parked events, as tables and as JSON.

use std::slice;

use leat_client::{Filter, FilterField, GroupInfo, GroupSettings, ParkedEvent, Pattern};
use serde::Serialize;
use serde_json::{Value, json};

use super::settings::strategy_name;
use crate::line::{self, Printed};
use crate::output::events;
use crate::table::Column::{Number, Text};
use crate::table::{self, count, or_nothing};

pub fn list(groups: &[GroupInfo]) -> String {
    let columns = [
        Text("SOURCE"),
        Text("GROUP"),
        Text("STATE"),
        Number("LAG"),
        Number("AGE"),
        Number("RATE/S"),
        Number("CONSUMERS"),
        Number("PARKED"),
    ];
    let row = |group: &GroupInfo| {
        [
            group.source.clone(),
            group.name.clone(),
            state(group).into(),
            or_nothing(group.lag.map(|lag| count(lag.events))),
            or_nothing(group.lag.filter(|lag| lag.events > 0).map(|lag| table::age(lag.age))),
            count(group.delivered_per_second),
            count(group.consumers.len() as u64),
            count(group.parked),
        ]
    };
    table::list(columns, groups.iter().map(row))
}

fn state(group: &GroupInfo) -> &'static str {
    match group {
        GroupInfo { unreachable: true, .. } => "unreachable",
        GroupInfo { trouble: Some(_), .. } => "failing",
        GroupInfo { paused: true, .. } => "paused",
        GroupInfo { stall: Some(_), .. } => "stalled",
        _ if group.consumers.is_empty() => "idle",
        GroupInfo { replaying: true, .. } => "replaying",
        _ => "active",
    }
}

pub fn details(group: &GroupInfo) -> String {
    let setting = |show: fn(GroupSettings) -> String| group.settings.map(show);
    let lag = group.lag.map(|lag| match lag.events {
        0 => "none".into(),
        behind => format!("{}, the oldest {} old", events(behind), table::age(lag.age)),
    });
    let facts = table::facts([
        ("Source", Some(group.source.clone())),
        ("Group", Some(group.name.clone())),
        ("Filter", group.filter.as_ref().map(filter_text)),
        ("State", Some(state(group).into())),
        ("Trouble", group.trouble.clone()),
        ("Stall", group.stall.clone()),
        ("Lag", Some(or_nothing(lag))),
        ("Checkpoint", Some(or_nothing(group.checkpoint))),
        ("Last event", Some(or_nothing(group.last_offset))),
        (
            "Delivered",
            Some(format!("{}, now {}/s", count(group.delivered), count(group.delivered_per_second))),
        ),
        ("In flight", Some(count(group.in_flight))),
        ("Retrying", Some(count(group.retrying))),
        ("Parked", Some(count(group.parked))),
        ("Held streams", (group.held_streams > 0).then(|| count(group.held_streams))),
        ("Strategy", setting(|settings| strategy_name(settings.strategy).into())),
        ("Ack timeout", setting(|settings| table::duration(settings.ack_timeout))),
        ("Max retries", setting(|settings| settings.max_retries.to_string())),
        ("Backoff", setting(backoff)),
        (
            "Max consumers",
            setting(|settings| or_nothing(Some(settings.max_consumers).filter(|&most| most > 0))),
        ),
        ("Resolve links", setting(|settings| settings.resolve_links.to_string())),
        ("Hold on park", setting(|settings| settings.hold_on_park.to_string())),
    ]);
    if group.consumers.is_empty() {
        return facts;
    }
    let columns = [
        Text("CONSUMER"),
        Number("WINDOW"),
        Number("IN-FLIGHT"),
        Number("DELIVERED"),
        Number("RATE/S"),
        Text("USER"),
    ];
    let rows = group.consumers.iter().map(|consumer| {
        [
            or_nothing(Some(&consumer.name).filter(|name| !name.is_empty())),
            count(consumer.window),
            count(consumer.in_flight),
            count(consumer.delivered),
            count(consumer.delivered_per_second),
            or_nothing(Some(&consumer.user).filter(|user| !user.is_empty())),
        ]
    });
    format!("{facts}\n\n{}", table::list(columns, rows))
}

fn backoff(settings: GroupSettings) -> String {
    match [settings.first_backoff, settings.longest_backoff].map(table::duration) {
        [first, longest] if first == longest => first,
        [first, longest] => format!("{first}..{longest}"),
    }
}

/// The filter's prefixes and its regex, whichever it has, each with the name of its flag.
fn filter_parts(filter: &Filter) -> Vec<(String, &[String])> {
    let field = if filter.field == FilterField::EventType { "type" } else { "stream" };
    let parts = match &filter.pattern {
        Pattern::Prefixes(prefixes) => vec![("prefix", &prefixes[..])],
        Pattern::Regex(regex) => vec![("regex", slice::from_ref(regex))],
        Pattern::PrefixesAndRegex(prefixes, regex) => {
            vec![("prefix", &prefixes[..]), ("regex", slice::from_ref(regex))]
        }
        _ => vec![("unknown", &[][..])],
    };
    parts.into_iter().map(|(kind, texts)| (format!("{field}-{kind}"), texts)).collect()
}

fn filter_text(filter: &Filter) -> String {
    let parts = filter_parts(filter).into_iter().map(|(flag, texts)| format!("{flag} {}", texts.join(", ")));
    parts.collect::<Vec<_>>().join(" and ")
}

/// A second part goes under the key `and`.
fn filter_json(filter: &Filter) -> Value {
    let mut parts =
        filter_parts(filter).into_iter().map(|(kind, values)| json!({ "kind": kind, "values": values }));
    let mut first = parts.next().unwrap_or_default();
    if let Some(second) = parts.next() {
        first["and"] = second;
    }
    first
}

pub fn json(group: &GroupInfo) -> Value {
    let settings = group.settings.map(|settings| {
        json!({
            "strategy": strategy_name(settings.strategy),
            "ack_timeout_seconds": settings.ack_timeout.as_secs_f64(),
            "max_retries": settings.max_retries,
            "first_backoff_seconds": settings.first_backoff.as_secs_f64(),
            "longest_backoff_seconds": settings.longest_backoff.as_secs_f64(),
            "max_consumers": settings.max_consumers,
            "resolve_links": settings.resolve_links,
            "hold_on_park": settings.hold_on_park,
        })
    });
    let consumers = group.consumers.iter().map(|consumer| {
        json!({
            "name": consumer.name,
            "user": consumer.user,
            "window": consumer.window,
            "in_flight": consumer.in_flight,
            "delivered": consumer.delivered,
            "delivered_per_second": consumer.delivered_per_second,
        })
    });
    json!({
        "source": group.source,
        "name": group.name,
        "filter": group.filter.as_ref().map(filter_json),
        "state": state(group),
        "paused": group.paused,
        "replaying": group.replaying,
        "trouble": group.trouble,
        "stall": group.stall,
        "lag": group.lag.map(|lag| lag.events),
        "lag_seconds": group.lag.map(|lag| lag.age.as_secs_f64()),
        "checkpoint": group.checkpoint,
        "last_offset": group.last_offset,
        "delivered": group.delivered,
        "delivered_per_second": group.delivered_per_second,
        "in_flight": group.in_flight,
        "retrying": group.retrying,
        "parked": group.parked,
        "held_streams": group.held_streams,
        "settings": settings,
        "consumers": consumers.collect::<Vec<_>>(),
    })
}

pub fn parked_row(parked: ParkedEvent) -> [String; 6] {
    [
        parked.number.to_string(),
        table::time(parked.parked),
        parked.stream,
        parked.revision.to_string(),
        or_nothing(parked.entry.map(|entry| entry.event.event_type)),
        parked.reason,
    ]
}

pub fn parked(rows: Vec<[String; 6]>) -> String {
    let columns =
        [Number("NUMBER"), Text("PARKED"), Text("STREAM"), Number("REVISION"), Text("TYPE"), Text("REASON")];
    table::list(columns, rows)
}

#[derive(Serialize)]
pub struct ParkedJson<'a> {
    number: u64,
    parked: String,
    reason: &'a str,
    stream: &'a str,
    revision: u64,
    /// Null if the event is deleted or expired, or this user may not read it.
    event: Option<Printed<'a>>,
}

impl<'a> ParkedJson<'a> {
    pub fn new(ParkedEvent { number, stream, revision, entry, reason, parked, .. }: &'a ParkedEvent) -> Self {
        Self {
            number: *number,
            parked: line::time(*parked),
            reason,
            stream,
            revision: *revision,
            event: entry.as_ref().map(Printed::new),
        }
    }
}
