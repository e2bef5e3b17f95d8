//! What a change to a group would destroy, for the question before it.

use futures_util::TryStreamExt;
use leat_client::{ErrorKind, Group, Selection};

use super::Named;
use crate::failure::Result;
use crate::output::events;
use crate::table::or_nothing;

pub async fn of_seek(named: &Named, group: Group) -> Result<Option<String>> {
    let info = group.info().await?;
    let lag = or_nothing(info.lag.map(|lag| events(lag.events)));
    Ok(Some(format!(
        "This forgets the progress of {named} (checkpoint {}, lag {lag}). Unfinished events before the new start are \
         never delivered, and finished ones after it come again.",
        or_nothing(info.checkpoint),
    )))
}

pub async fn of_discard(named: &Named, group: Group, selection: Selection) -> Result<Option<String>> {
    let lost = match selection {
        Selection::Only(number) => format!("parked event number {number}"),
        Selection::Before(stop) => match count_before(&group, stop).await {
            Ok(0) => return Ok(None),
            Ok(count) => format!("{} parked before number {stop}", events(count)),
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                format!("the events parked before number {stop}")
            }
            Err(error) => return Err(error.into()),
        },
        _ => match group.info().await?.parked {
            0 => return Ok(None),
            count => format!("all that is parked, {}", events(count)),
        },
    };
    Ok(Some(format!("This discards from {named} {lost}. What is discarded cannot be replayed.")))
}

async fn count_before(group: &Group, stop: u64) -> leat_client::Result<u64> {
    let (mut parked, mut count) = (group.parked(), 0);
    while parked.try_next().await?.is_some_and(|event| event.number < stop) {
        count += 1;
    }
    Ok(count)
}
