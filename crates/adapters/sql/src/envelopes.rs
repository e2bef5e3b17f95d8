//! Rows about envelopes.

use leat_app::ports::{Frontier, StoreError};
use leat_domain::Position;

use crate::Columns;

/// From rows of `originator, sequence`, of which each originator's highest counts, and one row of `NULL, head`.
pub fn frontier_rows(rows: &[impl Columns]) -> Result<Frontier, StoreError> {
    let (mut head, mut newest) = (Position::ZERO, Vec::new());
    for row in rows {
        match origin_row(row)? {
            Some(origin) => newest.push(origin),
            None => head = row.number(1)?,
        }
    }
    Ok(Frontier { head, newest: newest.into_iter().collect() })
}

/// From `originator, sequence`.
pub fn origin_row(row: &impl Columns) -> Result<Option<(u32, u64)>, StoreError> {
    row.optional_number(0)?.map(|originator| Ok((originator, row.number(1)?))).transpose()
}

/// From `index, sequence`.
pub fn sequence_row(row: &impl Columns) -> Result<(usize, u64), StoreError> {
    Ok((row.number(0)?, row.number(1)?))
}

pub fn key_row(row: &impl Columns) -> Result<[u8; 32], StoreError> {
    row.bytes(0)?.try_into().map_err(|_| StoreError::Damaged("the signing key is not 32 bytes".into()))
}
