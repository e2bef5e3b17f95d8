//! Gets a reader of an index past hidden events without fetching them.
//!
//! An ordinary scan is the cheapest for events that are shown. Once most of a page is hidden, the store is asked to
//! leave hidden rows out, and to examine more rows each time until the pages are full again.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use leat_domain::Timestamp;

use crate::log::PageSize;
use crate::ports::Row;

/// About a tenth of a second of the database's time.
const EXAMINED_MAX: u32 = 65_536;
const GROWTH: u32 = 4;

/// How many rows the next scan examines, or zero for an ordinary scan. It changes only what a read costs.
#[derive(Default)]
pub(super) struct Sifting(AtomicU32);

impl Sifting {
    /// How many rows to examine for a page of `rows_max`, or `None` for an ordinary scan.
    pub fn examined(&self, rows_max: u32) -> Option<u32> {
        Some(self.0.load(Relaxed)).filter(|&examined| examined > rows_max)
    }

    /// `rows` is what a scan for a page of this size has returned.
    pub fn adapt(&self, rows: &[Row], PageSize { rows: rows_max, payloads }: PageSize, now: Timestamp) {
        let shown = rows.iter().filter(|row| row.is_visible(now)).count();
        let next = match self.examined(rows_max) {
            None if 2 * shown >= rows.len() => 0,
            // The next page may be larger by the same factor.
            None => GROWTH * GROWTH * rows.len() as u32,
            Some(examined) if rows.len() >= rows_max as usize && shown > 0 => examined / 2,
            Some(examined) if payloads.is_spent(rows) && shown > 0 => examined / 2,
            Some(examined) => GROWTH * examined,
        };
        self.0.store(next.min(EXAMINED_MAX), Relaxed);
    }
}
