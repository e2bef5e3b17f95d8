use leat_app::ports::{IndexUpdate, StoreError};
use leat_domain::StreamName;
use leat_domain::index::{
    FailureCause, IndexDefinition, IndexId, IndexProgress, IndexState, ScriptFailure, UserIndex,
    UserIndexName,
};

use crate::Columns;

/// From `id, name, definition, state, target, watermark, included, failures, halted_at`.
pub fn index_row(row: &impl Columns) -> Result<UserIndex, StoreError> {
    let name = row.text(1)?;
    let damaged = |cause: &dyn std::fmt::Display| StoreError::Damaged(format!("index {name:?}: {cause}"));
    Ok(UserIndex {
        id: IndexId(row.integer(0)?),
        name: UserIndexName::new(name).map_err(|error| damaged(&error))?,
        definition: IndexDefinition::from_json(row.text(2)?).map_err(|error| damaged(&error))?.into(),
        state: IndexState::parse(row.text(3)?).ok_or_else(|| damaged(&"its state is unknown"))?,
        target: row.number(4)?,
        progress: IndexProgress {
            watermark: row.number(5)?,
            included: row.number(6)?,
            failures: row.number(7)?,
            halted_at: row.optional_number(8)?,
        },
    })
}

/// From `number, position, stream, revision, included, field, message`.
pub fn failure_row(row: &impl Columns) -> Result<ScriptFailure, StoreError> {
    Ok(ScriptFailure {
        number: row.number(0)?,
        position: row.number(1)?,
        stream: StreamName::new(row.text(2)?)?,
        revision: row.number(3)?,
        is_included: row.flag(4)?,
        cause: FailureCause::new(row.optional_text(5)?, row.text(6)?),
    })
}

/// The `index_id, position, slot, key` of each row that stores the update's entries.
pub fn entry_rows(update: &IndexUpdate) -> impl Iterator<Item = (i64, i64, i16, Option<&[u8]>)> {
    update.additions.entries.iter().flat_map(|entry| {
        let keys =
            entry.keys.iter().map(|key| Some(key.as_bytes())).chain(entry.keys.is_empty().then_some(None));
        (0..).zip(keys).map(|(slot, key)| (update.id.0, entry.position.signed(), slot, key))
    })
}
