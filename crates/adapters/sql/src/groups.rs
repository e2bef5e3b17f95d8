use leat_app::ports::{GroupRow, StoreError};
use leat_domain::group::GroupId;

use crate::Columns;

/// From the columns `address, name, version, definition, progress, deleted`.
pub fn group_row(row: &impl Columns) -> Result<GroupRow, StoreError> {
    Ok(GroupRow {
        id: GroupId::new(row.text(0)?, row.text(1)?)
            .map_err(|error| StoreError::Damaged(error.to_string()))?,
        version: row.integer(2)?,
        definition: row.text(3)?.to_owned(),
        progress: row.text(4)?.to_owned(),
        deleted: row.flag(5)?,
    })
}
