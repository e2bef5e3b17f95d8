//! Rows about envelopes.

use leat_app::ports::{Frontier, StoreError};
use leat_domain::Position;
use leat_domain::envelope::Place;

use crate::Columns;

/// From rows of `originator, sequence`, of which each originator's highest counts, and one row of `NULL, head`.
pub fn frontier_rows(rows: &[impl Columns]) -> Result<Frontier, StoreError> {
    let (mut head, mut newest) = (Position::ZERO, Vec::new());
    for row in rows {
        match row.optional_number(0)? {
            Some(originator) => newest.push((originator, row.number(1)?)),
            None => head = row.number(1)?,
        }
    }
    Ok(Frontier { head, newest: newest.into_iter().collect() })
}

/// From `sequence, position`.
pub fn place_row(row: &impl Columns) -> Result<Place, StoreError> {
    Ok(Place { sequence: row.number(0)?, position: row.number(1)? })
}

/// From `sequence, position, index`.
pub fn sequence_row(row: &impl Columns) -> Result<(usize, Place), StoreError> {
    Ok((row.number(2)?, place_row(row)?))
}

pub fn key_row(row: &impl Columns) -> Result<[u8; 32], StoreError> {
    row.bytes(0)?.try_into().map_err(|_| StoreError::Damaged("the signing key is not 32 bytes".into()))
}
