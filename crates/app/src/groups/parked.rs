//! Lists a group's parked events.

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use leat_domain::group::GroupId;
use leat_domain::{Direction, Entry, Offset, Source, Start};

use super::Groups;
use crate::gate::newest_position;
use crate::{Caller, Error, Read};

impl Groups {
    /// Pages of the links in the parked stream from `from` on, resolved, without those that are done with.
    /// It is for whoever may consume the group.
    pub async fn parked(
        &self,
        caller: &Caller,
        id: &GroupId,
        from: Offset,
    ) -> Result<BoxStream<'static, Result<Vec<Entry>, Error>>, Error> {
        self.0.feed.admit_reader(caller)?;
        let (status, permit) = self.as_reader(caller, id, self.inspect(id)).await?;
        let parked = status.progress.parked;
        let read = Read {
            source: Source::Stream(id.parked_stream().clone()),
            start: Start::At(from.max(parked.floor())),
            direction: Direction::Forwards,
            count: u64::MAX,
            resolve_links: true,
        };
        let reading = match self.0.feed.read(&Caller::Internal, read).await {
            Err(Error::StreamNotFound(_) | Error::StreamTombstoned(_)) => return Ok(stream::empty().boxed()),
            reading => reading?,
        };
        let gate = self.0.gate.clone();
        let screen = move |mut entries: Vec<Entry>| {
            entries.retain(|entry| !parked.is_done(entry.offset));
            let (gate, permit) = (gate.clone(), permit.clone());
            async move {
                gate.await_policy(newest_position(&entries)).await?;
                permit.map_or(Ok(()), |permit| permit.screen(&mut entries))?;
                Ok(entries)
            }
        };
        Ok(reading.pages().and_then(screen).boxed())
    }
}
