//! A group's oldest unfinished events, as a table and as JSON.

use leat_client::{UnfinishedEvent, UnfinishedState};
use serde_json::{Value, json};

use crate::line;
use crate::table::Column::{Number, Text};
use crate::table::{self, or_nothing};

fn state(event: &UnfinishedEvent) -> &'static str {
    match event.state {
        UnfinishedState::InFlight => "in-flight",
        UnfinishedState::BackingOff => "backing-off",
        UnfinishedState::Held => "held",
        _ => "waiting",
    }
}

pub fn list(events: &[UnfinishedEvent]) -> String {
    let columns = [
        Number("POSITION"),
        Text("STREAM"),
        Number("REVISION"),
        Text("TYPE"),
        Text("STATE"),
        Text("HELD-BY"),
        Text("SINCE"),
        Number("RETRIES"),
        Text("LAST-REASON"),
    ];
    let row = |event: &UnfinishedEvent| {
        [
            event.position.to_string(),
            or_nothing(event.stream.as_ref()),
            or_nothing(event.revision),
            or_nothing(event.event_type.as_ref()),
            state(event).into(),
            or_nothing(event.consumer.as_ref().filter(|name| !name.is_empty())),
            or_nothing(event.since.map(table::time)),
            event.retry_count.to_string(),
            or_nothing(event.last_reason.as_ref()),
        ]
    };
    format!("Oldest unfinished events\n{}", table::list(columns, events.iter().map(row)))
}

pub fn json(event: &UnfinishedEvent) -> Value {
    json!({
        "stream": event.stream,
        "revision": event.revision,
        "position": event.position,
        "offset": event.offset,
        "type": event.event_type,
        "created": line::time(event.created),
        "state": state(event),
        "consumer": event.consumer,
        "since": event.since.map(line::time),
        "due": event.due.map(line::time),
        "retry_count": event.retry_count,
        "last_reason": event.last_reason,
        "replayed": event.replayed,
    })
}
