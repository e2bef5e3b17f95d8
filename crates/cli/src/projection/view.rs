//! Projections, as tables and as JSON.

use leat_client::{ProjectionFault, ProjectionInfo, ProjectionState, ProjectionTrial};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::output::{events, printable};
use crate::table::Column::{Number, Text};
use crate::table::{self, count, or_nothing};

fn status(info: &ProjectionInfo) -> String {
    format!("{:?}", info.status).to_lowercase()
}

pub fn list(all: &[ProjectionInfo]) -> String {
    let columns = [
        Text("PROJECTION"),
        Text("STATUS"),
        Number("LAG"),
        Number("AGE"),
        Number("PARTITIONS"),
        Number("EMITTED"),
        Text("AUTHOR"),
    ];
    let row = |info: &ProjectionInfo| {
        [
            info.name.clone(),
            status(info),
            count(info.lag_events),
            or_nothing((!info.lag.is_zero()).then(|| table::age(info.lag))),
            count(info.partitions),
            count(info.emitted),
            or_nothing(info.author.as_ref()),
        ]
    };
    table::list(columns, all.iter().map(row))
}

pub fn details(info: &ProjectionInfo) -> String {
    let facts = table::facts([
        ("Projection", Some(info.name.clone())),
        ("Status", Some(status(info))),
        ("Fault", info.fault.as_ref().map(ToString::to_string)),
        ("Author", info.author.clone()),
        ("Mode", Some(if info.one_time { "one-time" } else { "continuous" }.into())),
        ("May emit", Some(if info.emit { "yes" } else { "no" }.into())),
        ("Position", Some(info.position.to_string())),
        ("Lag", Some(events(info.lag_events))),
        ("Lag's age", (!info.lag.is_zero()).then(|| table::age(info.lag))),
        ("Handled", Some(count(info.handled))),
        ("Emitted", Some(count(info.emitted))),
        ("Partitions", Some(count(info.partitions))),
        ("Largest state", Some(format!("{} bytes", count(info.largest_state_bytes)))),
    ]);
    let script = info.query.iter().flat_map(|query| query.lines()).zip(1..);
    let script =
        script.map(|(line, number): (&str, u32)| format!("{number:>4}  {}", line.replace('\t', "    ")));
    facts + &section("Script", script) + &section("Log", info.log.iter().cloned())
}

fn section(title: &str, lines: impl Iterator<Item = String>) -> String {
    let lines = Vec::from_iter(lines.map(|line| printable(&line)));
    if lines.is_empty() { String::new() } else { format!("\n\n{title}:\n{}", lines.join("\n")) }
}

pub fn trial(trial: &ProjectionTrial) -> String {
    let end =
        if trial.complete { "the end of the log".into() } else { format!("position {}", trial.position) };
    let mut text = format!("Handled {}, up to {end}", events(trial.handled));
    if !trial.states.is_empty() {
        let rows = trial.states.iter().map(|one| [one.partition.clone(), one.state.clone()]);
        text = format!("{text}\n\n{}", table::list([Text("PARTITION"), Text("STATE")], rows));
    }
    if !trial.emitted.is_empty() {
        let columns = [Number("CAUSE"), Text("STREAM"), Text("TYPE"), Text("DATA")];
        let rows = trial.emitted.iter();
        let rows = rows
            .map(|one| [one.cause.to_string(), one.stream.clone(), one.event_type.clone(), one.data.clone()]);
        text = format!("{text}\n\nIt would write:\n{}", table::list(columns, rows));
    }
    text + &section("Log", trial.log.iter().cloned())
}

pub fn json(info: &ProjectionInfo) -> Value {
    json!({
        "name": info.name,
        "status": status(info),
        "author": info.author,
        "one_time": info.one_time,
        "emit": info.emit,
        "position": info.position,
        "lag_events": info.lag_events,
        "lag_seconds": info.lag.as_secs_f64(),
        "handled": info.handled,
        "emitted": info.emitted,
        "partitions": info.partitions,
        "largest_state_bytes": info.largest_state_bytes,
        "fault": info.fault.as_ref().map(fault_json),
        "query": info.query,
        "log": info.log,
    })
}

fn fault_json(fault: &ProjectionFault) -> Value {
    let event = fault
        .position
        .map(|position| json!({ "position": position, "stream": fault.stream, "revision": fault.revision }));
    json!({ "message": fault.message, "line": fault.line, "event": event })
}

/// States are passed on as they are, however deep.
#[derive(serde::Serialize)]
pub struct StateJson<'a> {
    partition: &'a str,
    state: Option<&'a RawValue>,
    result: Option<&'a RawValue>,
}

pub fn state_json(one: &ProjectionState) -> StateJson<'_> {
    let raw = |json| serde_json::from_str(json).ok();
    StateJson {
        partition: &one.partition,
        state: raw(&one.state),
        result: one.result.as_deref().and_then(raw),
    }
}

pub fn trial_json(trial: &ProjectionTrial) -> impl serde::Serialize {
    #[derive(serde::Serialize)]
    struct TrialJson<'a> {
        states: Vec<StateJson<'a>>,
        #[serde(flatten)]
        rest: Value,
    }

    let emitted = trial.emitted.iter().map(|one| {
        json!({ "cause": one.cause, "stream": one.stream, "type": one.event_type, "data": one.data, "metadata": one.metadata })
    });
    let rest = json!({
        "handled": trial.handled,
        "position": trial.position,
        "complete": trial.complete,
        "emitted": Vec::from_iter(emitted),
        "log": trial.log,
        "fault": trial.fault.as_ref().map(fault_json),
    });
    TrialJson { states: trial.states.iter().map(state_json).collect(), rest }
}
