//! Messages that several calls share.

use std::sync::Arc;

use bytes::Bytes;
use leat_app::EnvelopeQuery;
use leat_domain::envelope::{EnvelopeTopic, VectorCursor};
use leat_domain::session::Add;
use leat_wire::xmtp::xmtpv4::envelopes::{Cursor, OriginatorEnvelope};
use leat_wire::xmtp::xmtpv4::message_api::{EnvelopesQuery, TopicCursor};
use prost::Message;

use crate::status::required;

pub(super) fn cursor(cursor: Cursor) -> VectorCursor {
    cursor.node_id_to_sequence_id.into_iter().collect()
}

pub(super) fn topics(topics: &[Bytes]) -> Vec<EnvelopeTopic> {
    topics.iter().map(|topic| EnvelopeTopic::new(topic)).collect()
}

pub(super) fn adds(filters: Vec<TopicCursor>) -> Vec<Add<EnvelopeTopic>> {
    let add = |TopicCursor { topic, last_seen }| {
        let last_seen = last_seen.filter(|seen| !seen.node_id_to_sequence_id.is_empty());
        Add { topic: EnvelopeTopic::new(&topic), cursor: last_seen.map(cursor).map(Arc::new) }
    };
    // Collecting would reuse the far larger buffer of the filters, and a Mutate may wait for a while.
    let mut adds = Vec::with_capacity(filters.len());
    adds.extend(filters.into_iter().map(add));
    adds
}

pub(super) fn query(query: Option<EnvelopesQuery>) -> Result<EnvelopeQuery, tonic::Status> {
    let query = required(query, "query")?;
    Ok(EnvelopeQuery {
        topics: topics(&query.topics),
        originators: query.originator_node_ids,
        last_seen: query.last_seen.map(cursor),
    })
}

/// A stored row that is not an envelope is skipped, since a client could not decode a frame that held it.
pub(super) fn envelope(stored: Bytes) -> Option<OriginatorEnvelope> {
    OriginatorEnvelope::decode(stored)
        .inspect_err(|error| tracing::error!(%error, "a stored envelope is damaged"))
        .ok()
}

pub(super) fn envelopes(stored: impl IntoIterator<Item = Bytes>) -> Vec<OriginatorEnvelope> {
    stored.into_iter().filter_map(envelope).collect()
}

/// `None` in place of a frame that would be empty.
pub(super) fn some_envelopes(stored: impl IntoIterator<Item = Bytes>) -> Option<Vec<OriginatorEnvelope>> {
    Some(envelopes(stored)).filter(|envelopes| !envelopes.is_empty())
}
