//! The arguments of the statements that only an import runs, as JSON, which both databases can take apart.

use leat_app::ports::GroupRow;
use leat_domain::Jumps;
use leat_domain::import::Mark;
use serde_json::{Value, json};

/// A list of `[kind, name, number]`. For the kind `state` it is `[kind, role, key, value]`, the last two in hex.
pub fn marks_json(marks: &[Mark]) -> String {
    let row = |mark: &Mark| match mark {
        Mark::Stream(name, last) => json!(["stream", name, last]),
        Mark::Category(name, last) => json!(["category", name, last]),
        Mark::Type(name, last) => json!(["type", name, last]),
        Mark::Originator(id, last) => json!(["originator", id, last]),
        Mark::UnconfirmedRules(name) => json!(["unconfirmed", name]),
        Mark::NoState => json!(["no state"]),
        Mark::State { role, key, value } => json!(["state", role, format!("{key:x}"), format!("{value:x}")]),
    };
    Value::from_iter(marks.iter().map(row)).to_string()
}

/// A list of `[address, name, version, definition, progress, deleted]`.
pub fn groups_json(groups: &[GroupRow]) -> String {
    let row = |GroupRow { id, version, definition, progress, deleted }: &GroupRow| {
        json!([id.address(), id.name(), version, definition, progress, deleted])
    };
    Value::from_iter(groups.iter().map(row)).to_string()
}

/// A list of `[to_position, from_position]`.
pub fn jumps_json(jumps: &Jumps) -> String {
    Value::from_iter(jumps.0.iter().map(|jump| json!([jump.to.0, jump.from.0]))).to_string()
}
