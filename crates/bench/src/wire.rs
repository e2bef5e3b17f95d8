//! The workload's names and events, and the KurrentDB messages that carry them.

use std::collections::HashMap;

use anyhow::Result;
use leat_proto::event_store::client::streams::read_req::options::{self as read, filter_options};
use leat_proto::event_store::client::streams::streams_client::StreamsClient;
use leat_proto::event_store::client::streams::{ReadReq, read_req, read_resp};
use leat_proto::event_store::client::{Empty, StreamIdentifier, Uuid, uuid as wire_uuid};
use tonic::transport::Channel;

pub const STREAMS: u64 = 10_000;
pub const CATEGORIES: u64 = 10;
/// How many values the field `region` has.
pub const REGIONS: u64 = 100;
const EVENT_BYTES: usize = 256;

pub fn name(name: &str) -> Option<StreamIdentifier> {
    Some(StreamIdentifier { stream_name: name.as_bytes().to_vec().into() })
}

pub fn stream(number: u64) -> Option<StreamIdentifier> {
    name(&format!("c{}-{number}", number % CATEGORIES))
}

pub fn new_id() -> Option<Uuid> {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    let id = wire_uuid::Structured { most_significant_bits: high as i64, least_significant_bits: low as i64 };
    Some(Uuid { value: Some(wire_uuid::Value::Structured(id)) })
}

pub fn metadata() -> HashMap<String, String> {
    [("type", "Measured"), ("content-type", "application/json")].map(|(k, v)| (k.into(), v.into())).into()
}

pub fn data(number: u64) -> Vec<u8> {
    let start = format!(r#"{{"number":{number},"region":"r{}","total":19.95,"note":""#, number % REGIONS);
    format!("{start:x<width$}\"}}", width = EVENT_BYTES - 2).into_bytes()
}

/// Reads an index to its end.
pub async fn count(channel: Channel, index: &str) -> Result<u64> {
    let prefix = filter_options::Expression { regex: String::new(), prefix: vec![index.to_owned()] };
    let options = read_req::Options {
        stream_option: Some(read::StreamOption::All(read::AllOptions {
            all_option: Some(read::all_options::AllOption::Start(Empty {})),
        })),
        count_option: Some(read::CountOption::Count(i64::MAX as u64)),
        filter_option: Some(read::FilterOption::Filter(read::FilterOptions {
            filter: Some(filter_options::Filter::StreamIdentifier(prefix)),
            window: Some(filter_options::Window::Count(Empty {})),
            checkpoint_interval_multiplier: 1,
        })),
        uuid_option: Some(read::UuidOption {
            content: Some(read::uuid_option::Content::Structured(Empty {})),
        }),
        ..Default::default()
    };
    let mut answers =
        StreamsClient::new(channel).read(ReadReq { options: Some(options) }).await?.into_inner();
    let mut events = 0;
    while let Some(answer) = answers.message().await? {
        events += u64::from(matches!(answer.content, Some(read_resp::Content::Event(_))));
    }
    Ok(events)
}
