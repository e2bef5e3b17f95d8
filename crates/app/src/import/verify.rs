//! Reads back from the target what a page of the source says that it should hold.

use leat_domain::import::{Comparison, Page, Topic};
use leat_domain::{Direction, Position, Timestamp};

use super::Result;
use crate::ports::{Clock, LogStore, Payloads, Row, Scan, Subset};

const ROWS_MAX: u32 = 4_000;
const PAYLOADS: Payloads = Payloads::UpTo(8 << 20);

const SCAVENGED_SINCE: Topic = Topic::changed(
    "hidden events that the source has scavenged since they were copied; a scavenge of the target removes them too",
);

/// `after` is where the page before this one ended.
pub(super) async fn page(
    store: &(impl LogStore + Clock),
    mut after: Position,
    page: &mut Page,
) -> Result<()> {
    let mut comparison = Comparison::new(&page.events);
    while after < page.through {
        let scan = Scan {
            subset: Subset::Log,
            range: after.next().into()..=page.through.into(),
            direction: Direction::Forwards,
            rows_max: ROWS_MAX,
            payloads: PAYLOADS,
        };
        let (rows, now) = (store.scan(&scan).await?, store.now());
        for row in &rows {
            if !comparison.check(&row.event, may_be_scavenged(row, now))? {
                page.notes.add(SCAVENGED_SINCE, row.event.stream.as_str());
            }
        }
        after = match rows.last() {
            Some(row) if scan.is_cut_short(&rows) => row.event.position,
            _ => page.through,
        };
    }
    Ok(comparison.finish()?)
}

/// A tombstone hides a stream's metadata too, and KurrentDB scavenges the events of a deleted user.
fn may_be_scavenged(row: &Row, now: Timestamp) -> bool {
    let event = &row.event;
    let has_expired = event.origin.and_then(|origin| origin.expires).is_some_and(|expires| expires <= now);
    !row.is_visible(now) || has_expired || event.stream.is_metadata() || event.stream.holds_users()
}
