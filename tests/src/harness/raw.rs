//! KurrentDB's Streams calls as plain gRPC, for what an official client cannot send or does not show.

use std::collections::HashMap;

use bytes::Bytes;
use futures_util::TryStreamExt;
use leat_wire::event_store::client::streams::append_req::options::ExpectedStreamRevision;
use leat_wire::event_store::client::streams::append_req::{self, ProposedMessage};
use leat_wire::event_store::client::streams::read_req::options::filter_options::{
    Expression, Filter, Window,
};
use leat_wire::event_store::client::streams::read_req::options::{
    AllOptions, CountOption, FilterOption, FilterOptions, StreamOption, StreamOptions, SubscriptionOptions,
    UuidOption, all_options, stream_options, uuid_option,
};
use leat_wire::event_store::client::streams::streams_client::StreamsClient;
use leat_wire::event_store::client::streams::{
    AppendReq, AppendResp, ReadReq, ReadResp, read_req, read_resp,
};
use leat_wire::event_store::client::{Empty, StreamIdentifier, Uuid, uuid::Value};
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};

use super::Server;

pub const MIB: usize = 1 << 20;

pub fn streams(server: &Server) -> StreamsClient<Channel> {
    // As much as the official clients accept.
    StreamsClient::new(server.channel()).max_decoding_message_size(17 * MIB)
}

pub fn identifier(stream: &str) -> Option<StreamIdentifier> {
    Some(StreamIdentifier { stream_name: stream.to_owned().into() })
}

pub fn id(text: impl ToString) -> Option<Uuid> {
    Some(Uuid { value: Some(Value::String(text.to_string())) })
}

pub fn proposed(event_type: &str, data: impl Into<Bytes>) -> ProposedMessage {
    let metadata = [("type", event_type), ("content-type", "application/octet-stream")];
    ProposedMessage {
        id: id(uuid::Uuid::new_v4()),
        metadata: HashMap::from(metadata.map(|(key, value)| (key.to_owned(), value.to_owned()))),
        custom_metadata: Bytes::new(),
        data: data.into(),
    }
}

/// The messages of an append that expects nothing.
pub fn append_requests(stream: &str, events: Vec<ProposedMessage>) -> Vec<AppendReq> {
    let options = append_req::Content::Options(append_req::Options {
        stream_identifier: identifier(stream),
        expected_stream_revision: Some(ExpectedStreamRevision::Any(Empty {})),
    });
    let contents = [options].into_iter().chain(events.into_iter().map(append_req::Content::ProposedMessage));
    contents.map(|content| AppendReq { content: Some(content) }).collect()
}

pub async fn append(
    server: &Server,
    stream: &str,
    events: Vec<ProposedMessage>,
) -> Result<AppendResp, Status> {
    Ok(streams(server).append(tokio_stream::iter(append_requests(stream, events))).await?.into_inner())
}

/// Options to read the whole log. The functions below vary them.
pub fn all() -> read_req::Options {
    let start = AllOptions { all_option: Some(all_options::AllOption::Start(Empty {})) };
    read_req::Options {
        stream_option: Some(StreamOption::All(start)),
        count_option: Some(CountOption::Count(u64::MAX)),
        filter_option: Some(FilterOption::NoFilter(Empty {})),
        uuid_option: Some(UuidOption { content: Some(uuid_option::Content::String(Empty {})) }),
        ..Default::default()
    }
}

pub fn stream(name: &str) -> read_req::Options {
    let revision_option = Some(stream_options::RevisionOption::Start(Empty {}));
    let stream = StreamOptions { stream_identifier: identifier(name), revision_option };
    read_req::Options { stream_option: Some(StreamOption::Stream(stream)), ..all() }
}

/// The log, filtered by stream name. An empty `regex` leaves the choice to the prefixes.
pub fn filtered(regex: &str, prefixes: &[&str]) -> read_req::Options {
    let prefix = prefixes.iter().map(ToString::to_string).collect();
    let filter = FilterOptions {
        filter: Some(Filter::StreamIdentifier(Expression { regex: regex.to_owned(), prefix })),
        window: Some(Window::Max(32)),
        checkpoint_interval_multiplier: 1,
    };
    read_req::Options { filter_option: Some(FilterOption::Filter(filter)), ..all() }
}

pub fn subscription(options: read_req::Options) -> read_req::Options {
    read_req::Options { count_option: Some(CountOption::Subscription(SubscriptionOptions {})), ..options }
}

pub async fn open(server: &Server, options: read_req::Options) -> Result<Streaming<ReadResp>, Status> {
    Ok(streams(server).read(ReadReq { options: Some(options) }).await?.into_inner())
}

/// Everything that a call sends, or the error that ends it.
pub async fn read(server: &Server, options: read_req::Options) -> Result<Vec<read_resp::Content>, Status> {
    open(server, options).await?.map_ok(|response| response.content.unwrap()).try_collect().await
}

/// Checks that a call failed with `code`, and with `cause` in its message.
#[track_caller]
pub fn assert_refused<T>(outcome: Result<T, Status>, code: Code, cause: &str) -> Status {
    let Err(status) = outcome else { panic!("succeeded, instead of failing with {code:?} for {cause:?}") };
    assert!(
        status.code() == code && status.message().contains(cause),
        "{status:?} is not {code:?} for {cause:?}"
    );
    status
}

#[track_caller]
pub fn trailer<'a>(status: &'a Status, name: &str) -> &'a str {
    status.metadata().get(name).unwrap_or_else(|| panic!("{status:?} has no {name}")).to_str().unwrap()
}
