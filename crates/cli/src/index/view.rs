//! Indexes, as tables and as JSON.

use leat_client::{Field, IndexInfo, IndexState, ScriptFailure, Source};
use serde_json::{Value, json};

use super::FIELD_TYPES;
use crate::table::Column::{Number, Text};
use crate::table::{self, count, or_nothing};

pub fn list(indexes: &[IndexInfo]) -> String {
    let columns = [
        Text("INDEX"),
        Text("STATE"),
        Number("BUILT"),
        Number("ENTRIES"),
        Number("FAILURES"),
        Text("FIELDS"),
    ];
    let row = |index: &IndexInfo| {
        let fields: Vec<_> = index.definition.fields.iter().map(|field| &*field.name).collect();
        [
            index.name.clone(),
            state(index).into(),
            built(index),
            count(index.entries),
            count(index.failures),
            or_nothing((!fields.is_empty()).then(|| fields.join(","))),
        ]
    };
    table::list(columns, indexes.iter().map(row))
}

pub fn details(index: &IndexInfo) -> String {
    let facts = [
        ("Index", Some(index.name.clone())),
        ("Source", Some(Source::index(&index.name).name)),
        ("State", Some(state(index).into())),
        ("Halted", halt(index)),
        ("Built", Some(format!("{}, to position {} of {}", built(index), index.position, index.head))),
        ("Entries", Some(count(index.entries))),
        ("Failures", Some(count(index.failures))),
        ("Filter", index.definition.filter.clone()),
    ];
    let field =
        |field: &Field| ("Field", Some(format!("{}:{}={}", field.name, type_name(field), field.selector)));
    let facts = table::facts(facts.into_iter().chain(index.definition.fields.iter().map(field)));
    match index.recent_failures.as_slice() {
        [] => facts,
        failures => format!("{facts}\n\nLatest failures:\n{}", failure_list(failures)),
    }
}

fn failure_list(failures: &[ScriptFailure]) -> String {
    let columns = [
        Number("POSITION"),
        Text("STREAM"),
        Number("REVISION"),
        Text("FIELD"),
        Text("INCLUDED"),
        Text("MESSAGE"),
    ];
    let row = |failure: &ScriptFailure| {
        [
            failure.position.to_string(),
            failure.stream.clone(),
            failure.revision.to_string(),
            or_nothing(failure.field.as_ref()),
            if failure.included { "yes" } else { "no" }.into(),
            failure.message.clone(),
        ]
    };
    table::list(columns, failures.iter().map(row))
}

pub fn json(index: &IndexInfo) -> Value {
    let field =
        |field: &Field| json!({ "name": field.name, "type": type_name(field), "selector": field.selector });
    json!({
        "name": index.name,
        "source": Source::index(&index.name).name,
        "state": state(index),
        "position": index.position,
        "target": index.target,
        "head": index.head,
        "events_examined": index.events_examined,
        "events_total": index.events_total,
        "entries": index.entries,
        "failures": index.failures,
        "last_failure": index.last_failure.as_ref().map(failure_json),
        "recent_failures": index.recent_failures.iter().map(failure_json).collect::<Vec<_>>(),
        "halted_at": index.halted_at,
        "filter": index.definition.filter,
        "fields": index.definition.fields.iter().map(field).collect::<Vec<_>>(),
    })
}

fn failure_json(failure: &ScriptFailure) -> Value {
    json!({
        "position": failure.position,
        "stream": failure.stream,
        "revision": failure.revision,
        "field": failure.field,
        "included": failure.included,
        "message": failure.message,
    })
}

/// Where the index is halted, why if this user may know, and how to go on.
pub fn halt(index: &IndexInfo) -> Option<String> {
    let position = index.halted_at?;
    let cause = match &index.last_failure {
        Some(failure) if failure.position == position => &failure.message,
        _ => "its scripts passed a limit",
    };
    Some(format!(
        "at position {position}, where {cause}; `leat index skip {}` leaves that event out",
        index.name
    ))
}

pub fn last_failure(index: &IndexInfo) -> Option<String> {
    index.last_failure.as_ref().map(|last| format!("at position {}: {}", last.position, last.message))
}

fn state(index: &IndexInfo) -> &'static str {
    match index.state {
        IndexState::Building => "building",
        IndexState::Live => "live",
        IndexState::Halted => "halted",
        IndexState::Stopped => "stopped",
        _ => "unknown",
    }
}

/// Rounded down, so that 100% means all.
fn built(index: &IndexInfo) -> String {
    let percent = (u128::from(index.events_examined) * 100).checked_div(index.events_total.into());
    format!("{}%", percent.unwrap_or(100).min(100))
}

fn type_name(field: &Field) -> &'static str {
    FIELD_TYPES.into_iter().find(|&(known, _)| known == field.field_type).map_or("unknown", |(_, name)| name)
}
