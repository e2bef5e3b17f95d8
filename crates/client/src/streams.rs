//! The state of a stream: expectations, deletion and metadata.

use std::time::Duration;

use bytes::Bytes;
use uuid::Uuid;

use crate::event::{duration, wire_duration};
use crate::pb::stream_state::State;
use crate::retry::Effect;
use crate::{Client, Result, pb};

/// The state that a stream must be in for a write to go ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Expected {
    /// Any but tombstoned.
    Any,
    /// Never written, or deleted.
    NoStream,
    /// It has events or metadata, and is not deleted.
    Exists,
    /// Its last event has this revision.
    Revision(u64),
    /// Soft-deleted: an append brings the stream back.
    Deleted,
    /// Deleted for good.
    Tombstoned,
}

/// The state that a stream was found in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StreamState {
    /// Never written.
    NoStream,
    /// Its last event has this revision.
    Revision(u64),
    /// Soft-deleted: an append brings the stream back.
    Deleted,
    /// Deleted for good.
    Tombstoned,
}

/// Which of a stream's events are shown, and whatever else its owner notes about it. Start from the default,
/// or from what [`Client::stream_metadata`] returned.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct StreamMetadata {
    /// Show only this many of the newest.
    pub max_count: Option<u64>,
    /// Show only those younger than this, in whole seconds.
    pub max_age: Option<Duration>,
    /// Show only those from this revision on.
    pub truncate_before: u64,
    /// Empty, or a JSON object with every other key, such as `$acl`.
    pub custom_json: String,
}

impl Expected {
    pub(crate) fn into_wire(self) -> Option<pb::StreamState> {
        let state = match self {
            Self::Any => return None,
            Self::NoStream => State::NoStream(()),
            Self::Exists => State::Exists(()),
            Self::Revision(revision) => State::Revision(revision),
            Self::Deleted => State::Deleted(()),
            Self::Tombstoned => State::Tombstoned(()),
        };
        Some(pb::StreamState { state: Some(state) })
    }
}

/// `None` is [`Expected::NoStream`], so the last revision that was read, if any, converts to what to expect.
impl From<Option<u64>> for Expected {
    fn from(revision: Option<u64>) -> Self {
        revision.map_or(Self::NoStream, Self::Revision)
    }
}

impl StreamState {
    pub(crate) fn from_wire(state: pb::StreamState) -> Option<Self> {
        match state.state? {
            State::NoStream(()) => Some(Self::NoStream),
            State::Revision(revision) => Some(Self::Revision(revision)),
            State::Deleted(()) => Some(Self::Deleted),
            State::Tombstoned(()) => Some(Self::Tombstoned),
            State::Exists(()) => None,
        }
    }
}

impl Client {
    /// Hides a stream's events. An append brings the stream back, and its revisions carry on. Returns the
    /// position of the delete.
    pub async fn delete_stream(&self, stream: &str, expected: Expected) -> Result<u64> {
        self.delete(stream, expected, false).await
    }

    /// Ends a stream for good. Returns the position of the tombstone.
    pub async fn tombstone_stream(&self, stream: &str, expected: Expected) -> Result<u64> {
        self.delete(stream, expected, true).await
    }

    async fn delete(&self, stream: &str, expected: Expected, tombstone: bool) -> Result<u64> {
        let request =
            pb::DeleteStreamRequest { stream: stream.into(), expected: expected.into_wire(), tombstone };
        let response: pb::DeleteStreamResponse = self.unary("DeleteStream", Effect::Once, request).await?;
        Ok(response.position)
    }

    /// A stream's metadata, and the revision of that metadata if any was ever set.
    pub async fn stream_metadata(&self, stream: &str) -> Result<(StreamMetadata, Option<u64>)> {
        let request = pb::GetStreamMetadataRequest { stream: stream.into() };
        let response: pb::GetStreamMetadataResponse =
            self.unary("GetStreamMetadata", Effect::None, request).await?;
        let pb::StreamMetadata { max_count, max_age, truncate_before, custom_json } =
            response.metadata.unwrap_or_default();
        let max_age = max_age.map(|age| duration(Some(age)));
        Ok((StreamMetadata { max_count, max_age, truncate_before, custom_json }, response.revision))
    }

    /// Replaces all of a stream's metadata, and returns the metadata's new revision. `expected` also refers to the
    /// metadata, not to the stream's events.
    pub async fn set_stream_metadata(
        &self,
        stream: &str,
        metadata: StreamMetadata,
        expected: Expected,
    ) -> Result<u64> {
        let StreamMetadata { max_count, max_age, truncate_before, custom_json } = metadata;
        let max_age = max_age.map(wire_duration);
        let request = pb::SetStreamMetadataRequest {
            stream: stream.into(),
            metadata: Some(pb::StreamMetadata { max_count, max_age, truncate_before, custom_json }),
            expected: expected.into_wire(),
            id: Bytes::copy_from_slice(Uuid::new_v4().as_bytes()),
        };
        let response: pb::SetStreamMetadataResponse =
            self.unary("SetStreamMetadata", Effect::Append, request).await?;
        Ok(response.revision)
    }
}
