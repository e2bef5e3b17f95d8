use std::sync::Arc;

use bytes::Bytes;
use leat_app::ports::{
    FoundOrdinal, Interruption, Lineage, LogEnd, Payloads, Row, Scavenge, StoreError, StreamPage,
};
use leat_domain::{
    Commit, ContentType, Counters, Event, EventId, EventType, Head, Jump, Jumps, Ordinals, Origin, Position,
    Retention, StreamName, StreamState, Timestamp,
};

use crate::Columns;

/// The most expired events that the first read of a stream passes over. A reader gets past more by bisection.
pub const EXPIRED_ROWS_MAX: i64 = 2_000;

/// The byte budget as the queries take it: null leaves payloads out.
pub fn payload_budget(payloads: Payloads) -> Option<i64> {
    match payloads {
        Payloads::Omit => None,
        Payloads::UpTo(bytes) => Some(bytes.into()),
    }
}

/// The receipt keys that the commit assumes to be new. The swap fails if a stored receipt has one of them.
pub fn assumed_new_keys(commit: &Commit) -> Vec<i64> {
    commit.receipts.iter().filter(|receipt| receipt.is_assumed_new).map(|receipt| receipt.key.0).collect()
}

/// From `position, stream, revision, created, category_ordinal, type_ordinal, id, type, is_json, data,
/// metadata, originator, sequence, expires, truncate_before, max_count, max_age, stream_last`.
pub fn event_row(row: &impl Columns) -> Result<Row, StoreError> {
    let event = event(row, StreamName::new(row.text(1)?)?, row.bytes(9)?)?;
    Ok(Row { event, retention: retention(row, 14)?, stream_last: row.optional_number(17)? })
}

/// From the columns of [`event_row`], but for the stream's name. The position is null if the stream has no event to
/// show, and the data is null if the event is too large.
pub fn add_stream_row(
    page: &mut StreamPage,
    stream: &StreamName,
    row: &impl Columns,
) -> Result<(), StoreError> {
    if page.too_large.is_some() {
        return Ok(());
    }
    if page.events.is_empty() {
        page.retention = retention(row, 14)?;
        page.last = row.optional_number(17)?;
    }
    match row.optional_bytes(9)? {
        Some(data) => page.events.push(event(row, stream.clone(), data)?),
        None => page.too_large = row.optional_number(2)?,
    }
    Ok(())
}

/// From `last, head, position`.
pub fn ordinal_row(row: &impl Columns) -> Result<FoundOrdinal, StoreError> {
    Ok(FoundOrdinal { last: row.optional_number(0)?, head: row.number(1)?, position: row.number(2)? })
}

fn event(row: &impl Columns, stream: StreamName, data: &[u8]) -> Result<Arc<Event>, StoreError> {
    let ordinals = row.optional_number(4)?.zip(row.optional_number(5)?);
    let origin = match row.optional_number(11)? {
        Some(originator) => Some(Origin {
            originator,
            sequence: row.number(12)?,
            expires: row.optional_integer(13)?.map(Timestamp),
        }),
        None => None,
    };
    let event = Event {
        position: row.number(0)?,
        stream,
        revision: row.number(2)?,
        created: Timestamp(row.integer(3)?),
        ordinals: ordinals.map(|(in_category, in_type)| Ordinals { in_category, in_type }),
        id: EventId(row.uuid(6)?),
        event_type: EventType::new(row.text(7)?)?,
        content_type: if row.flag(8)? { ContentType::Json } else { ContentType::Binary },
        data: Bytes::copy_from_slice(data),
        metadata: Bytes::copy_from_slice(row.bytes(10)?),
        origin,
    };
    Ok(Arc::new(event))
}

/// From `position, token, created, holds_known, oldest_position, is_relocated, last_jump, is_importing`,
/// where `oldest_position` is the end of the oldest commit.
pub fn head_row(row: &impl Columns, known: Option<Head>) -> Result<LogEnd, StoreError> {
    let head = Head { position: row.number(0)?, token: row.uuid(1)?, created: Timestamp(row.integer(2)?) };
    let lineage = match known {
        None => Lineage::Continued,
        Some(_) if row.flag(3)? => Lineage::Continued,
        Some(known) if known.position < row.number::<Position>(4)? => Lineage::Forgotten,
        Some(_) => Lineage::Rewound,
    };
    Ok(LogEnd {
        head,
        lineage,
        is_relocated: row.flag(5)?,
        last_jump: row.optional_number(6)?.unwrap_or_default(),
        is_importing: row.flag(7)?,
    })
}

/// From `from_position, to_position`, oldest first.
pub fn jump_rows(rows: &[impl Columns]) -> Result<Jumps, StoreError> {
    let jumps = rows.iter().map(|row| Ok(Jump { from: row.number(0)?, to: row.number(1)? }));
    jumps.collect::<Result<_, _>>().map(Jumps)
}

/// From `is_set, value`.
pub fn state_row(row: &impl Columns) -> Result<Option<Bytes>, StoreError> {
    Ok(if row.flag(0)? { Some(Bytes::copy_from_slice(row.bytes(1)?)) } else { None })
}

/// From `key, value`.
pub fn state_entry_row(row: &impl Columns) -> Result<(Bytes, Bytes), StoreError> {
    Ok((Bytes::copy_from_slice(row.bytes(0)?), Bytes::copy_from_slice(row.bytes(1)?)))
}

/// From `kind, last, last_metadata, truncate_before, max_count, max_age`, with one row for each name
/// asked for, in order. The kinds are 1 for a stream, 2 a category, 3 a type and 4 an originator.
pub fn counter_rows(rows: &[impl Columns]) -> Result<Counters, StoreError> {
    let mut counters = Counters::default();
    for row in rows {
        match row.integer(0)? {
            1 => counters.streams.push(StreamState {
                last: row.optional_number(1)?,
                last_metadata: row.optional_number(2)?,
                retention: retention(row, 3)?,
            }),
            2 => counters.categories.push(row.optional_number(1)?),
            3 => counters.types.push(row.optional_number(1)?),
            _ => counters.originators.push(row.optional_number(1)?),
        }
    }
    Ok(counters)
}

/// From `id, done_through, removed, ended, interruption`.
pub fn scavenge_row(row: &impl Columns) -> Result<Scavenge, StoreError> {
    Ok(Scavenge {
        id: row.uuid(0)?,
        done_through: row.optional_text(1)?.map(StreamName::new).transpose()?,
        removed: row.number(2)?,
        ended: row.optional_integer(3)?.map(Timestamp),
        interruption: row.optional_text(4)?.and_then(Interruption::parse),
    })
}

fn retention(row: &impl Columns, first: usize) -> Result<Retention, StoreError> {
    Ok(Retention {
        truncate_before: row.optional_number(first)?.unwrap_or_default(),
        max_count: row.optional_integer(first + 1)?,
        max_age_seconds: row.optional_integer(first + 2)?,
    })
}
