//! The mock store's reads that apply rules or search for an ordinal.

use leat_domain::{Direction, Event, Offset, Ordinal, Timestamp};

use super::{Database, Disk};
use crate::ports::{
    FoundOrdinal, MockLogStore, Payloads, Row, Scan, StreamPage, StreamRead, Subset, VisibleRows,
};

/// As in the real stores, expired events are left out only of a shorter range than this.
const EXPIRED_ROWS_MAX: usize = 2_000;

impl Disk {
    fn read_stream(&self, read: &StreamRead, bytes_max: u32, now: Timestamp) -> StreamPage {
        let state = self.state(&read.stream);
        let first = Offset::from(state.retention.first_kept(state.last.unwrap_or_default()));
        let range = match read.direction {
            Direction::Forwards => first.max(read.start.into())..=Offset::MAX,
            Direction::Backwards => first..=read.start.into(),
        };
        let subset = Subset::Stream(read.stream.clone());
        let scan =
            Scan { subset, range, direction: read.direction, rows_max: u32::MAX, payloads: Payloads::Omit };
        let mut rows = self.scan(&scan);
        if rows.len() <= EXPIRED_ROWS_MAX {
            rows.retain(|row| row.is_visible(now));
        }
        let mut page = StreamPage { last: state.last, retention: state.retention, ..StreamPage::default() };
        let mut bytes = 0;
        for row in rows.into_iter().take(read.rows_max as usize) {
            bytes += row.payload_bytes();
            if bytes > bytes_max as usize {
                page.too_large = Some(row.event.revision);
                break;
            }
            page.events.push(row.event);
        }
        page
    }

    fn without_hidden(&self, rows: &[Row], visible: VisibleRows, payloads: Payloads) -> Vec<Row> {
        let shown = rows.iter().filter(|&row| row.is_visible(visible.now) || Some(row) == rows.last());
        self.rows(shown.map(|row| &row.event).take(visible.rows_max as usize), payloads)
    }

    fn find_ordinal(&self, subset: &Subset, wanted: Ordinal) -> FoundOrdinal {
        let ordinal = |event: &Event| {
            let ordinals = event.ordinals.filter(|_| subset.contains(event))?;
            Some(if matches!(subset, Subset::Category(_)) { ordinals.in_category } else { ordinals.in_type })
        };
        let head = self.head().position;
        let first = self.events().find(|event| ordinal(event) >= Some(wanted));
        FoundOrdinal {
            last: self.events().rev().find_map(|event| ordinal(event)),
            head,
            position: first.map_or(head.next(), |event| event.position),
        }
    }
}

impl Database {
    pub(super) fn expect_seeks(&self, store: &mut MockLogStore) {
        let [a, b, c, d] = std::array::from_fn(|_| self.clone());
        store.expect_read_streams().returning(move |reads, bytes_max, now| {
            a.call("read_streams", |disk| {
                reads.iter().map(|read| disk.read_stream(read, bytes_max, now)).collect()
            })
        });
        store.expect_find_ordinal().returning(move |subset, ordinal| {
            b.call("find_ordinal", |disk| disk.find_ordinal(subset, ordinal))
        });
        store.expect_scan_visible().returning(move |scan, visible| {
            c.call("scan_visible", |disk| {
                let rows = disk.scan(&Scan { payloads: Payloads::Omit, ..scan.clone() });
                disk.without_hidden(&rows, visible, scan.payloads)
            })
        });
        store.expect_fetch_visible().returning(move |positions, _, visible, payloads| {
            d.call("fetch_visible", |disk| {
                let events =
                    positions.iter().filter_map(|&at| disk.events().find(|event| event.position == at));
                disk.without_hidden(&disk.rows(events, Payloads::Omit), visible, payloads)
            })
        });
    }
}
