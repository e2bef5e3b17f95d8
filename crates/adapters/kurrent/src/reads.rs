//! Reads of the log and of streams. Links are never resolved.

use leat_app::ports::ImportError;
use leat_domain::import::ForeignEvent;
use leat_domain::{ContentType, EventId, Position, Revision, Timestamp};
use leat_wire::event_store::client::streams::read_req::Options;
use leat_wire::event_store::client::streams::read_req::options::{
    self, AllOptions, ControlOption, CountOption, FilterOption, ReadDirection, StreamOption, StreamOptions,
    UuidOption, all_options::AllOption, stream_options::RevisionOption, uuid_option,
};
use leat_wire::event_store::client::streams::read_resp::Content;
use leat_wire::event_store::client::streams::read_resp::read_event::RecordedEvent;
use leat_wire::event_store::client::streams::streams_client::StreamsClient;
use leat_wire::event_store::client::streams::{ReadReq, ReadResp};
use leat_wire::event_store::client::{Empty, StreamIdentifier, uuid::Value};
use tonic::{Status, Streaming};
use uuid::Uuid;

use crate::Result;
use crate::connection::{Connection, answer, failure, trailer};

/// What KurrentDB's own clients accept.
const MESSAGE_BYTES_MAX: usize = 17 << 20;
pub const NO_LIMIT: u64 = i64::MAX as u64;

/// An event, whose `position` is its commit position.
#[derive(Clone, Debug)]
pub struct Record {
    pub event: ForeignEvent,
    pub prepare: u64,
}

pub struct Reading {
    /// `None` for a stream that is deleted for good.
    responses: Option<Streaming<ReadResp>>,
    /// The stream's last revision, hidden or not. It comes after the last event, and not from every version.
    pub last_revision: Option<u64>,
}

impl Connection {
    /// From this commit position on, which must be that of a record.
    pub async fn read_log(&self, from: Position) -> Result<Reading> {
        let start = match from.0 {
            0 => AllOption::Start(Empty {}),
            at => AllOption::Position(options::Position { commit_position: at, prepare_position: at }),
        };
        self.read(
            StreamOption::All(AllOptions { all_option: Some(start) }),
            ReadDirection::Forwards,
            NO_LIMIT,
        )
        .await
    }

    pub async fn last_position(&self) -> Result<Position> {
        let end = StreamOption::All(AllOptions { all_option: Some(AllOption::End(Empty {})) });
        let last = self.read(end, ReadDirection::Backwards, 1).await?.all().await?.pop();
        Ok(last.map_or(Position::ZERO, |record| record.event.position))
    }

    pub async fn read_stream(&self, name: &str, from: u64, count: u64) -> Result<Reading> {
        self.read(stream(name, RevisionOption::Revision(from)), ReadDirection::Forwards, count).await
    }

    /// The stream's last event, unless that is hidden.
    pub async fn newest(&self, name: &str) -> Result<Option<ForeignEvent>> {
        let mut reading =
            self.read(stream(name, RevisionOption::End(Empty {})), ReadDirection::Backwards, 1).await?;
        Ok(reading.all().await?.pop().map(|record| record.event))
    }

    async fn read(&self, what: StreamOption, direction: ReadDirection, count: u64) -> Result<Reading> {
        let options = Options {
            stream_option: Some(what),
            read_direction: direction.into(),
            resolve_links: false,
            count_option: Some(CountOption::Count(count)),
            filter_option: Some(FilterOption::NoFilter(Empty {})),
            uuid_option: Some(UuidOption { content: Some(uuid_option::Content::Structured(Empty {})) }),
            control_option: Some(ControlOption { compatibility: 1 }),
        };
        let mut client =
            StreamsClient::new(self.channel.clone()).max_decoding_message_size(MESSAGE_BYTES_MAX);
        let responses = match answer(client.read(self.request(ReadReq { options: Some(options) }))).await {
            Ok(responses) => Some(responses.into_inner()),
            Err(status) if is_deleted(&status) => None,
            Err(status) => return Err(failure(status)),
        };
        Ok(Reading { responses, last_revision: None })
    }
}

fn stream(name: &str, from: RevisionOption) -> StreamOption {
    let stream_identifier = Some(StreamIdentifier { stream_name: name.to_owned().into() });
    StreamOption::Stream(StreamOptions { stream_identifier, revision_option: Some(from) })
}

fn is_deleted(status: &Status) -> bool {
    trailer(status, "exception") == "stream-deleted"
}

impl Reading {
    /// A stream that is missing or deleted has no events.
    pub async fn next(&mut self) -> Result<Option<Record>> {
        while let Some(responses) = &mut self.responses {
            match answer(responses.message()).await {
                Ok(Some(ReadResp { content: Some(Content::Event(read)) })) => {
                    let malformed =
                        || ImportError::Refused("the source sent a malformed event; is it KurrentDB?".into());
                    return read.event.and_then(record).ok_or_else(malformed).map(Some);
                }
                Ok(Some(ReadResp { content: Some(Content::LastStreamPosition(last)) })) => {
                    // -1 stands for none, and a tombstone's revision is of no use.
                    self.last_revision = (last < NO_LIMIT).then_some(last);
                }
                Ok(Some(_)) => {}
                Err(status) if !is_deleted(&status) => return Err(failure(status)),
                Ok(None) | Err(_) => self.responses = None,
            }
        }
        Ok(None)
    }

    /// For a read with a small count.
    pub async fn all(&mut self) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        while let Some(record) = self.next().await? {
            records.push(record);
        }
        Ok(records)
    }
}

fn record(mut recorded: RecordedEvent) -> Option<Record> {
    let id = match recorded.id?.value? {
        Value::Structured(halves) => Uuid::from_u64_pair(
            halves.most_significant_bits.cast_unsigned(),
            halves.least_significant_bits.cast_unsigned(),
        ),
        Value::String(text) => text.parse().ok()?,
    };
    let ticks: i64 = recorded.metadata.get("created")?.parse().ok()?;
    let event = ForeignEvent {
        position: Position(recorded.commit_position),
        stream: String::from_utf8(recorded.stream_identifier?.stream_name.to_vec()).ok()?,
        revision: Revision(recorded.stream_revision),
        created: Timestamp(ticks.div_euclid(10)),
        id: EventId(id),
        content_type: ContentType::from_media_type(recorded.metadata.get("content-type")?),
        event_type: recorded.metadata.remove("type")?,
        data: recorded.data,
        metadata: recorded.custom_metadata,
    };
    Some(Record { event, prepare: recorded.prepare_position })
}
