use bytes::Bytes;

use super::*;
use crate::event_store::client::streams::{BatchAppendReq, batch_append_req};
use crate::kurrentdb::protocol::v2::streams::{AppendRecord, AppendRecordsRequest};
use crate::leat::v1;
use crate::xmtp::xmtpv4::envelopes::Cursor;
use crate::xmtp::xmtpv4::message_api::{SubscribeTopicsRequest, TopicCursor};

const APPEND: &str = "/leat.v1.LeatService/Append";
const APPEND_RECORDS: &str = "/kurrentdb.protocol.v2.streams.StreamsService/AppendRecords";

fn cost(path: &str, encoded: &[u8]) -> Result<Cost, CostError> {
    Signature::of(path).unwrap().request.cost(encoded, 100 << 20)
}

fn list_bytes<T>(list: &Vec<T>) -> usize {
    list.capacity() * size_of::<T>()
}

/// `request` makes a message with a list of so many items, and `held` measures that list.
fn assert_covers<M: Message + Default>(path: &str, request: fn(usize) -> M, held: fn(&M) -> usize) {
    for items in [1, 2, 5, 1_024, 1_025] {
        let encoded = request(items).encode_to_vec();
        let (estimate, held) =
            (cost(path, &encoded).unwrap().structure, held(&M::decode(&*encoded).unwrap()));
        assert!((held..4 * held).contains(&estimate), "{path}: {items} items take {held}, not {estimate}");
    }
}

#[test]
fn the_estimate_covers_what_lists_take() {
    assert_covers(
        APPEND_RECORDS,
        |items| AppendRecordsRequest { records: vec![AppendRecord::default(); items], checks: Vec::new() },
        |request| list_bytes(&request.records),
    );
    assert_covers(
        "/event_store.client.streams.Streams/BatchAppend",
        |items| BatchAppendReq {
            proposed_messages: vec![batch_append_req::ProposedMessage::default(); items],
            ..Default::default()
        },
        |request| list_bytes(&request.proposed_messages),
    );
    assert_covers(
        "/xmtp.xmtpv4.message_api.QueryApi/SubscribeTopics",
        |items| SubscribeTopicsRequest { filters: vec![TopicCursor::default(); items] },
        |request| list_bytes(&request.filters),
    );
}

#[test]
fn maps_and_packed_lists_are_counted() {
    let cursor = Cursor { node_id_to_sequence_id: (0..1_000).map(|node| (node, 1)).collect() };
    let cursor_type = MessageType::named("xmtp.xmtpv4.envelopes.Cursor").unwrap();
    let estimate = cursor_type.cost(&cursor.encode_to_vec(), usize::MAX).unwrap().structure;
    assert!(estimate > cursor.node_id_to_sequence_id.capacity() * size_of::<(u32, u64)>());

    let mutate = v1::Mutate { removes: vec![1; 1_000], ..Default::default() };
    let estimate = MessageType::named("leat.v1.Mutate").unwrap().cost(&mutate.encode_to_vec(), usize::MAX);
    assert!(estimate.unwrap().structure > list_bytes(&mutate.removes));
}

#[test]
fn payloads_count_once_and_unknown_fields_not_at_all() {
    let event = v1::NewEvent { data: Bytes::from(vec![7; 5_000]), ..Default::default() };
    let batch = v1::Batch { events: vec![event], ..Default::default() };
    let mut encoded = v1::AppendRequest { batch: Some(batch) }.encode_to_vec();
    let plain = cost(APPEND, &encoded).unwrap();
    assert_eq!(plain.contents, 5_000);
    prost::encoding::bytes::encode(999, &vec![0_u8; 9_000], &mut encoded);
    assert_eq!(cost(APPEND, &encoded), Ok(plain));
}

#[test]
fn a_flood_of_empty_items_is_refused() {
    let flood = b"\x0a\x00".repeat(12 << 20);
    assert_eq!(cost(APPEND_RECORDS, &flood), Err(CostError::TooManyItems { limit: 100 << 20 }));
}

#[test]
fn a_malformed_message_is_refused() {
    let value = MessageType::named("google.protobuf.Value").unwrap();
    let mut nested = Vec::new();
    for _ in 0..DEPTH_MAX {
        // A value that is a list of one value.
        for tag in [1, 6] {
            let inner = std::mem::take(&mut nested);
            prost::encoding::bytes::encode(tag, &inner, &mut nested);
        }
    }
    let map_entry_as_a_number = b"\x2a\x02\x08\x00";
    for encoded in [&nested[..], b"\x1a\x05abc", b"\x1a", b"\x00", map_entry_as_a_number] {
        assert!(matches!(value.cost(encoded, usize::MAX), Err(CostError::Malformed(_))), "{encoded:?}");
    }
}

#[test]
fn a_signature_says_whether_both_sides_stream() {
    let is_bidirectional = |path| Signature::of(path).map(|signature| signature.is_bidirectional);
    assert_eq!(is_bidirectional("/leat.v1.LeatService/Subscribe"), Some(true));
    assert_eq!(is_bidirectional("/event_store.client.streams.Streams/Append"), Some(false));
    assert_eq!(is_bidirectional("/leat.v1.LeatService/Unknown"), None);
}
