use leat_app::ports::StoreError;
use sqlx::{ColumnIndex, Decode, Row, Type};
use uuid::Uuid;

/// A result row of either database, read by column number.
pub trait Columns {
    fn optional_integer(&self, column: usize) -> Result<Option<i64>, StoreError>;
    fn optional_text(&self, column: usize) -> Result<Option<&str>, StoreError>;
    fn optional_bytes(&self, column: usize) -> Result<Option<&[u8]>, StoreError>;
    fn flag(&self, column: usize) -> Result<bool, StoreError>;
    fn optional_uuid(&self, column: usize) -> Result<Option<Uuid>, StoreError>;

    fn uuid(&self, column: usize) -> Result<Uuid, StoreError> {
        self.optional_uuid(column)?.ok_or_else(|| unexpected_null(column))
    }

    fn bytes(&self, column: usize) -> Result<&[u8], StoreError> {
        self.optional_bytes(column)?.ok_or_else(|| unexpected_null(column))
    }

    fn integer(&self, column: usize) -> Result<i64, StoreError> {
        self.optional_integer(column)?.ok_or_else(|| unexpected_null(column))
    }

    fn text(&self, column: usize) -> Result<&str, StoreError> {
        self.optional_text(column)?.ok_or_else(|| unexpected_null(column))
    }

    /// A position, a revision or the like, which cannot be negative.
    fn number<T: TryFrom<i64, Error: Into<StoreError>>>(&self, column: usize) -> Result<T, StoreError> {
        T::try_from(self.integer(column)?).map_err(Into::into)
    }

    fn optional_number<T: TryFrom<i64, Error: Into<StoreError>>>(
        &self,
        column: usize,
    ) -> Result<Option<T>, StoreError> {
        self.optional_integer(column)?.map(T::try_from).transpose().map_err(Into::into)
    }
}

impl<R: Row> Columns for R
where
    usize: ColumnIndex<R>,
    for<'r> i64: Decode<'r, R::Database> + Type<R::Database>,
    for<'r> bool: Decode<'r, R::Database> + Type<R::Database>,
    for<'r> Uuid: Decode<'r, R::Database> + Type<R::Database>,
    for<'r> &'r str: Decode<'r, R::Database> + Type<R::Database>,
    for<'r> &'r [u8]: Decode<'r, R::Database> + Type<R::Database>,
{
    fn optional_integer(&self, column: usize) -> Result<Option<i64>, StoreError> {
        self.try_get(column).map_err(damaged)
    }

    fn optional_text(&self, column: usize) -> Result<Option<&str>, StoreError> {
        self.try_get(column).map_err(damaged)
    }

    fn optional_bytes(&self, column: usize) -> Result<Option<&[u8]>, StoreError> {
        self.try_get(column).map_err(damaged)
    }

    fn flag(&self, column: usize) -> Result<bool, StoreError> {
        self.try_get(column).map_err(damaged)
    }

    fn optional_uuid(&self, column: usize) -> Result<Option<Uuid>, StoreError> {
        self.try_get(column).map_err(damaged)
    }
}

pub fn damaged(error: sqlx::Error) -> StoreError {
    StoreError::Damaged(error.to_string())
}

fn unexpected_null(column: usize) -> StoreError {
    StoreError::Damaged(format!("column {column} is null"))
}
