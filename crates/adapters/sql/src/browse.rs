use leat_app::ports::{EventMark, NameCount, StoreError, StreamEnds};
use leat_domain::Timestamp;

use crate::Columns;

/// From `oldest_revision`, then `revision, position, created` of the first event and of the newest.
pub fn ends_row(row: &impl Columns) -> Result<StreamEnds, StoreError> {
    Ok(StreamEnds { oldest: row.optional_number(0)?, first: mark(row, 1)?, newest: mark(row, 4)? })
}

/// From `name, events, last_created`.
pub fn name_count_row(row: &impl Columns) -> Result<NameCount, StoreError> {
    let last_created = row.optional_integer(2)?.map(Timestamp);
    Ok(NameCount { name: row.text(0)?.into(), events: row.number(1)?, last_created })
}

fn mark(row: &impl Columns, first: usize) -> Result<Option<EventMark>, StoreError> {
    let Some(revision) = row.optional_number(first)? else { return Ok(None) };
    Ok(Some(EventMark {
        revision,
        position: row.number(first + 1)?,
        created: Timestamp(row.integer(first + 2)?),
    }))
}
