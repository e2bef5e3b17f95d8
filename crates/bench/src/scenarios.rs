//! Each scenario handles `events` events, checks that it did, and returns the time it took.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::future::try_join_all;
use futures_util::stream::{self, StreamExt};
use leat_proto::event_store::client::Empty;
use leat_proto::event_store::client::persistent_subscriptions as groups;
use leat_proto::event_store::client::persistent_subscriptions::persistent_subscriptions_client::PersistentSubscriptionsClient;
use leat_proto::event_store::client::streams::streams_client::StreamsClient;
use leat_proto::event_store::client::streams::{
    AppendReq, BatchAppendReq, append_req, append_resp, batch_append_req, batch_append_resp,
};
use leat_proto::kurrentdb::protocol::v2::indexes::indexes_service_client::IndexesServiceClient;
use leat_proto::kurrentdb::protocol::v2::indexes::{CreateIndexRequest, IndexField, IndexFieldType};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;

use crate::server::Server;
use crate::wire::{self, CATEGORIES, REGIONS, STREAMS};

const APPENDERS: u64 = 64;
const BULK_EVENTS_MAX: u64 = 100;
const CONSUMERS: usize = 4;
const CONSUMER_BUFFER: usize = 500;
const ACK_BATCH_MAX: usize = 100;
const EVERYTHING: &str = "$idx-all";
const GROUP: &str = "bench";

async fn expect_count(server: &Server, index: &str, expected: u64) -> Result<()> {
    let found = wire::count(server.connect().await?, index).await?;
    ensure!(found == expected, "{index} holds {found} events, not {expected}");
    Ok(())
}

pub async fn append(server: &Server, events: u64) -> Result<Duration> {
    let channels = try_join_all((0..APPENDERS).map(|_| server.connect())).await?;
    let began = Instant::now();
    // Event n is revision n / STREAMS of stream n % STREAMS, and each stream has one appender.
    let appenders = channels.into_iter().zip(0..).map(|(channel, appender): (Channel, u64)| {
        tokio::spawn(append_singly(channel, (0..events).filter(move |n| n % STREAMS % APPENDERS == appender)))
    });
    try_join_all(appenders).await?.into_iter().collect::<Result<()>>()?;
    let elapsed = began.elapsed();
    expect_count(server, EVERYTHING, events).await.map(|()| elapsed)
}

async fn append_singly(channel: Channel, numbers: impl Iterator<Item = u64>) -> Result<()> {
    use append_req::options::ExpectedStreamRevision::{NoStream, Revision};
    let mut client = StreamsClient::new(channel);
    for number in numbers {
        let options = append_req::Options {
            stream_identifier: wire::stream(number % STREAMS),
            expected_stream_revision: Some(
                (number / STREAMS).checked_sub(1).map_or(NoStream(Empty {}), Revision),
            ),
        };
        let event = append_req::ProposedMessage {
            id: wire::new_id(),
            metadata: wire::metadata(),
            data: wire::data(number).into(),
            ..Default::default()
        };
        let parts = [append_req::Content::Options(options), append_req::Content::ProposedMessage(event)];
        let answer = client.append(stream::iter(parts.map(|part| AppendReq { content: Some(part) }))).await?;
        let result = answer.into_inner().result;
        ensure!(matches!(result, Some(append_resp::Result::Success(_))), "event {number}: {result:?}");
    }
    Ok(())
}

pub async fn bulk(server: &Server, events: u64) -> Result<Duration> {
    let size = (events / STREAMS).clamp(1, BULK_EVENTS_MAX);
    let appends = events.div_ceil(size);
    let event = |number: u64| batch_append_req::ProposedMessage {
        id: wire::new_id(),
        metadata: wire::metadata(),
        data: wire::data(number).into(),
        ..Default::default()
    };
    let request = move |append: u64| BatchAppendReq {
        correlation_id: wire::new_id(),
        options: Some(batch_append_req::Options {
            stream_identifier: wire::stream(append % STREAMS),
            expected_stream_position: Some(batch_append_req::options::ExpectedStreamPosition::Any(())),
            deadline_option: None,
        }),
        proposed_messages: (append * size..events.min((append + 1) * size)).map(event).collect(),
        is_final: true,
    };
    let mut client = StreamsClient::new(server.connect().await?);
    let began = Instant::now();
    let mut answers = client.batch_append(stream::iter((0..appends).map(request))).await?.into_inner();
    for _ in 0..appends {
        let result = answers.message().await?.context("an append got no answer")?.result;
        ensure!(matches!(result, Some(batch_append_resp::Result::Success(_))), "{result:?}");
    }
    let elapsed = began.elapsed();
    expect_count(server, EVERYTHING, events).await.map(|()| elapsed)
}

pub async fn category(server: &Server, events: u64) -> Result<Duration> {
    let channel = server.connect().await?;
    let began = Instant::now();
    let mut found = 0;
    for category in 0..CATEGORIES {
        found += wire::count(channel.clone(), &format!("$idx-ce-c{category}")).await?;
    }
    ensure!(found == events, "the categories hold {found} events, not {events}");
    Ok(began.elapsed())
}

pub async fn drain(server: &Server, events: u64) -> Result<Duration> {
    let channels = try_join_all((0..CONSUMERS).map(|_| server.connect())).await?;
    let began = Instant::now();
    PersistentSubscriptionsClient::new(channels[0].clone()).create(new_group()).await?;
    let (acked, mut reports) = mpsc::channel::<Vec<u64>>(CONSUMERS);
    let consumers = try_join_all(channels.into_iter().map(|channel| consume(channel, acked.clone())));
    let tally = async {
        let mut seen = HashSet::new();
        while (seen.len() as u64) < events {
            for position in reports.recv().await.context("the consumers left")? {
                ensure!(seen.insert(position), "the event at {position} was delivered twice");
            }
        }
        Ok(began.elapsed())
    };
    tokio::select! {
        elapsed = tally => elapsed,
        ended = consumers => ended.and_then(|_| bail!("the group ended early")),
    }
}

fn new_group() -> groups::CreateReq {
    use groups::create_req::{self as create, settings};
    let settings = create::Settings {
        message_timeout: Some(settings::MessageTimeout::MessageTimeoutMs(30_000)),
        checkpoint_after: Some(settings::CheckpointAfter::CheckpointAfterMs(2_000)),
        max_retry_count: 10,
        min_checkpoint_count: 10,
        max_checkpoint_count: 1_000,
        live_buffer_size: 500,
        read_batch_size: 20,
        history_buffer_size: 500,
        consumer_strategy: "RoundRobin".into(),
        ..Default::default()
    };
    let source = create::StreamOptions {
        stream_identifier: wire::name(EVERYTHING),
        revision_option: Some(create::stream_options::RevisionOption::Start(Empty {})),
    };
    let options = create::Options {
        group_name: GROUP.into(),
        settings: Some(settings),
        stream_option: Some(create::options::StreamOption::Stream(source)),
        ..Default::default()
    };
    groups::CreateReq { options: Some(options) }
}

/// Acks what has arrived, and reports its positions.
async fn consume(channel: Channel, acked: mpsc::Sender<Vec<u64>>) -> Result<()> {
    use groups::read_req::{Ack, Content, Options, options};
    let request = |content: Content| groups::ReadReq { content: Some(content) };
    let (requests, outbox) = mpsc::channel(CONSUMER_BUFFER);
    let structured = options::uuid_option::Content::Structured(Empty {});
    let options = Options {
        stream_option: wire::name(EVERYTHING).map(options::StreamOption::StreamIdentifier),
        group_name: GROUP.into(),
        buffer_size: CONSUMER_BUFFER as i32,
        uuid_option: Some(options::UuidOption { content: Some(structured) }),
    };
    requests.send(request(Content::Options(options))).await?;
    let answers = PersistentSubscriptionsClient::new(channel).read(ReceiverStream::new(outbox)).await?;
    let mut arrivals = answers.into_inner().ready_chunks(ACK_BATCH_MAX);
    while let Some(arrived) = arrivals.next().await {
        let (mut ids, mut positions) = (Vec::new(), Vec::new());
        for answer in arrived {
            if let Some(groups::read_resp::Content::Event(delivery)) = answer?.content {
                let event = delivery.event.context("a delivery had no event")?;
                ids.extend(event.id);
                positions.push(event.commit_position);
            }
        }
        requests.send(request(Content::Ack(Ack { ids, ..Default::default() }))).await?;
        acked.send(positions).await?;
    }
    Ok(())
}

pub async fn index(server: &Server, events: u64) -> Result<Duration> {
    let field = IndexField {
        name: "region".into(),
        selector: "record => record.value.region".into(),
        r#type: IndexFieldType::String.into(),
        optimize_lookups: true,
    };
    let request = CreateIndexRequest { name: "regions".into(), fields: vec![field], ..Default::default() };
    let mut client = IndexesServiceClient::new(server.connect().await?);
    let began = Instant::now();
    client.create(request).await?;
    // A read follows the build, so even an empty answer ends only when the build has.
    expect_count(server, "$idx-user-regions:nowhere", 0).await?;
    let elapsed = began.elapsed();
    expect_count(server, "$idx-user-regions:r0", events.div_ceil(REGIONS)).await?;
    expect_count(server, "$idx-user-regions", events).await.map(|()| elapsed)
}
