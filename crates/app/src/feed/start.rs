//! Refuses a start from which a reader would miss events without knowing it.

use leat_domain::{Offset, Position, Source};

use super::Feed;
use crate::{Caller, Error};

impl Feed {
    /// Checks a start for reading forwards. `end` is the source's next offset, as just read from the store.
    pub(crate) async fn check_start(&self, source: &Source, start: Offset, end: Offset) -> Result<(), Error> {
        if start > end {
            if source.counts_positions() {
                let head = Position(end.0.saturating_sub(1));
                return Err(Error::BeyondHead { position: Position(start.0), head });
            }
            // A stream's end is read without the head, so this node may not yet know of a restore.
            self.log.head().await?;
        }
        Ok(self.log.jumps().check_start(source, start, end)?)
    }

    /// As `check_start`, but Leat's own services may start beyond the end of a stream. Their progress is restored
    /// together with the log, so such a start can only be that of a group which was created to start there.
    pub(super) async fn check_start_of(
        &self,
        caller: &Caller,
        source: &Source,
        start: Offset,
        end: Offset,
    ) -> Result<(), Error> {
        if *caller == Caller::Internal && !source.counts_positions() {
            return Ok(());
        }
        self.check_start(source, start, end).await
    }
}
