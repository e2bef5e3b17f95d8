//! Streams, as tables and as JSON.

use leat_client::{EventMark, StreamInfo, StreamStatus};
use serde_json::{Value, json};

use crate::line;
use crate::listing::Listed;
use crate::table::Column::{Number, Text};
use crate::table::{self, count, or_nothing};

fn state(stream: &StreamInfo) -> &'static str {
    match stream.status {
        StreamStatus::Active => "active",
        StreamStatus::Deleted => "deleted",
        StreamStatus::Tombstoned => "tombstoned",
        _ => "unknown",
    }
}

pub fn details(stream: &StreamInfo) -> String {
    let place = |mark: EventMark| {
        format!("revision {}, position {}, {}", mark.revision, mark.position, table::time(mark.created))
    };
    let hidden = stream.stored_events.saturating_sub(stream.events);
    table::facts([
        ("Stream", Some(stream.name.clone())),
        ("State", Some(state(stream).into())),
        ("Events", Some(count(stream.events))),
        ("Hidden", (hidden > 0).then(|| format!("{}, until a scavenge", count(hidden)))),
        ("Revision", stream.revision.map(|revision| revision.to_string())),
        ("First", stream.first.map(place)),
        ("Last", stream.last.map(place)),
    ])
}

impl Listed for StreamInfo {
    fn name(&self) -> &str {
        &self.name
    }

    fn json(&self) -> Value {
        let mark = |mark: EventMark| json!({ "revision": mark.revision, "position": mark.position, "created": line::time(mark.created) });
        json!({
            "name": self.name,
            "state": state(self),
            "events": self.events,
            "stored_events": self.stored_events,
            "revision": self.revision,
            "first": self.first.map(mark),
            "last": self.last.map(mark),
        })
    }

    fn table(rows: &[Self]) -> String {
        let row = |stream: &Self| {
            [
                stream.name.clone(),
                state(stream).into(),
                count(stream.events),
                or_nothing(stream.revision),
                or_nothing(stream.last.map(|last| table::time(last.created))),
            ]
        };
        let columns = [Text("STREAM"), Text("STATE"), Number("EVENTS"), Number("REVISION"), Text("LAST")];
        table::list(columns, rows.iter().map(row))
    }
}
