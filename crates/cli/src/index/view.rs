//! Indexes, as tables and as JSON.

use leat_client::{Field, IndexInfo, IndexState, Source};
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
        ("Built", Some(format!("{}, to position {} of {}", built(index), index.position, index.head))),
        ("Entries", Some(count(index.entries))),
        ("Failures", Some(count(index.failures))),
        ("Last failure", last_failure(index)),
        ("Filter", index.definition.filter.clone()),
    ];
    let field =
        |field: &Field| ("Field", Some(format!("{}:{}={}", field.name, type_name(field), field.selector)));
    table::facts(facts.into_iter().chain(index.definition.fields.iter().map(field)))
}

pub fn json(index: &IndexInfo) -> Value {
    let field =
        |field: &Field| json!({ "name": field.name, "type": type_name(field), "selector": field.selector });
    let last_failure = index.last_failure.as_ref();
    json!({
        "name": index.name,
        "source": Source::index(&index.name).name,
        "state": state(index),
        "position": index.position,
        "target": index.target,
        "head": index.head,
        "entries": index.entries,
        "failures": index.failures,
        "last_failure": last_failure.map(|last| json!({ "position": last.position, "message": last.message })),
        "filter": index.definition.filter,
        "fields": index.definition.fields.iter().map(field).collect::<Vec<_>>(),
    })
}

pub fn last_failure(index: &IndexInfo) -> Option<String> {
    index.last_failure.as_ref().map(|last| format!("at position {}: {}", last.position, last.message))
}

fn state(index: &IndexInfo) -> &'static str {
    match index.state {
        IndexState::Building => "building",
        IndexState::Live => "live",
        IndexState::Stopped => "stopped",
        _ => "unknown",
    }
}

/// Rounded down, so that 100% means all.
fn built(index: &IndexInfo) -> String {
    format!("{}%", (u128::from(index.position) * 100).checked_div(index.head.into()).unwrap_or(100).min(100))
}

fn type_name(field: &Field) -> &'static str {
    FIELD_TYPES.into_iter().find(|&(known, _)| known == field.field_type).map_or("unknown", |(_, name)| name)
}
