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

pub(super) fn add(TopicCursor { topic, last_seen }: TopicCursor) -> Add<EnvelopeTopic> {
    let last_seen = last_seen.filter(|seen| !seen.node_id_to_sequence_id.is_empty());
    Add { topic: EnvelopeTopic::new(&topic), cursor: last_seen.map(cursor).map(Arc::new) }
}

pub(super) fn query(query: Option<EnvelopesQuery>) -> Result<EnvelopeQuery, tonic::Status> {
    let query = required(query, "query")?;
    Ok(EnvelopeQuery {
        topics: topics(&query.topics),
        originators: query.originator_node_ids,
        last_seen: query.last_seen.map(cursor),
    })
}

/// A stored copy that is damaged is skipped, since a client could not decode an answer that held it.
pub(super) fn envelopes(sealed: Vec<Bytes>) -> Vec<OriginatorEnvelope> {
    let decoded = sealed.into_iter().map(OriginatorEnvelope::decode);
    decoded
        .flat_map(|one| one.inspect_err(|error| tracing::error!(%error, "a stored envelope is damaged")))
        .collect()
}
