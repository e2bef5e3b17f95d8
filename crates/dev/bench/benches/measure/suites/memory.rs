//! Loads that could each take gigabytes, on a server with a budget of 512 MiB. Each must be served in the end.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt};
use leat_client::{Batch, Bytes, Client, Consume, Filter, FilterField, Follow, IndexDefinition};
use leat_client::{NewEvent, NewGroup, Source, Update};
use leat_wire::event_store::client::Empty;
use leat_wire::event_store::client::streams::read_req::options::{self as read, all_options};
use leat_wire::event_store::client::streams::read_resp::Content;
use leat_wire::event_store::client::streams::streams_client::StreamsClient;
use leat_wire::event_store::client::streams::{ReadReq, ReadResp, read_req};
use leat_wire::leat::v1 as pb;
use leat_wire::native::Encoded;
use prost::Message;
use tokio::time::sleep;
use tonic::transport::{Channel, Endpoint};
use tonic::{Status, Streaming};

use crate::lab::Lab;
use crate::report::Bound::AtMost;
use crate::server::Server;
use crate::server::Transport::{Grpc, Quic};
use crate::xmtp;
use crate::xmtp::loads::{fan_out as xmtp_fan_out, stalled_queries, stalled_streams};

const WORK: &str = "With --memory 512MiB, peak resident MiB";
const BUDGET: &str = "512MiB";
/// The long keepalive keeps stalled XMTP streams from being ended.
const FLAGS: &[&str] = &["--memory", BUDGET, "--xmtp-originator", "100", "--keepalive", "1h"];
const RESIDENT_MIB_MAX: f64 = 640.0;
const MIB: usize = 1 << 20;
const STALL: Duration = Duration::from_secs(5);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

pub async fn all(lab: &mut Lab) -> Result<()> {
    let scaled = [60, 100, 1_000, 300, 2_000].map(|full| lab.scaled(full) as usize);
    let [indexes, hundred, thousand, groups, subscriptions] = scaled;
    row(lab, "60 indexes, one 10 MiB JSON event", async |server| many_indexes(server, indexes).await).await?;
    row(lab, "100 live subscribers, one 10 MiB event", async |server| {
        fan_out(server, hundred, 10 * MIB).await
    })
    .await?;
    row(lab, "1,000 live subscribers, one 1 MiB event", async |server| fan_out(server, thousand, MIB).await)
        .await?;
    row(lab, "300 stalled groups on 100 KB events", async |server| stalled_groups(server, groups).await)
        .await?;
    row(lab, "2,000 stalled subscriptions", async |server| {
        stalled_subscriptions(server, subscriptions).await
    })
    .await?;
    row(lab, "24 MiB of empty list items", empty_items).await?;
    row(lab, "A regex with 3,000 look-aheads", look_aheads).await?;
    row(lab, "100 events in requests padded to 8 MiB", async |server| padded(server, hundred).await).await?;
    row(lab, "2,000 stalled XMTP streams", async |server| stalled_streams(server, subscriptions).await)
        .await?;
    row(lab, "100 stalled XMTP queries of 25 MiB", async |server| stalled_queries(server, hundred).await)
        .await?;
    row(lab, "100 XMTP streams, one 10 MiB envelope", async |server| xmtp_fan_out(server, hundred).await)
        .await?;
    xmtp::million_topics(lab, &["--memory", BUDGET]).await
}

async fn row(lab: &mut Lab, case: &str, load: impl AsyncFn(&Server) -> Result<()>) -> Result<()> {
    for _ in lab.rounds.clone() {
        let server = lab.fresh_server(FLAGS)?;
        let mut peak = 0.0_f64;
        let sample = async {
            loop {
                peak =
                    peak.max(server.resident_mib().unwrap_or_default() + children_mib(server.process_id()));
                sleep(SAMPLE_INTERVAL).await;
            }
        };
        tokio::select! {
            outcome = load(&server) => outcome.with_context(|| case.to_owned())?,
            () = sample => {}
        }
        // Samples can miss a short peak. The kernel's own record does not, but leaves out the children.
        lab.report.record((WORK, case), peak.max(server.peak_mib()?));
    }
    lab.report.limit((WORK, case), AtMost(RESIDENT_MIB_MAX));
    Ok(())
}

/// The resident memory of the processes that this one has started. One that ends meanwhile counts as nothing.
fn children_mib(parent: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists: Vec<_> =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    let pages = lists.iter().flat_map(|list| list.split_whitespace()).filter_map(|child| {
        fs::read_to_string(format!("/proc/{child}/statm")).ok()?.split(' ').nth(1)?.parse::<usize>().ok()
    });
    (pages.sum::<usize>() * rustix::param::page_size()) as f64 / MIB as f64
}

async fn many_indexes(server: &Server, count: usize) -> Result<()> {
    let client = server.client(Grpc).await?;
    let name = |number| format!("over-{number}");
    for number in 0..count {
        let definition = IndexDefinition::new().filter(format!("e => e.value.total > {number}"));
        client.index(name(number)).create(definition).await?;
    }
    let line = r#"{"sku":"abcdefgh","quantity":1,"price":12.5}"#;
    let lines = vec![line; 10 * MIB / (line.len() + 1)].join(",");
    client
        .append(NewEvent::json("order-1", "Placed", format!(r#"{{"total":1000,"lines":[{lines}]}}"#)))
        .await?;
    for number in 0..count {
        client
            .follow(Follow::new(Source::index(&name(number))))
            .try_next()
            .await?
            .context("an index ended")?;
    }
    Ok(())
}

/// Half of the subscribers use KurrentDB's API, and half `leat.v1` on QUIC.
async fn fan_out(server: &Server, subscribers: usize, bytes: usize) -> Result<()> {
    let (channel, client) = (server.channel().await?, server.client(Quic).await?);
    let kurrent = try_join_all((0..subscribers / 2).map(|_| subscribe(channel.clone()))).await?;
    let mut sessions: Vec<_> = (0..subscribers.div_ceil(2)).map(|_| client.session()).collect();
    for session in &mut sessions {
        session.add(Follow::new("large"));
        ensure!(matches!(session.try_next().await?, Some(Update::CaughtUp(_))), "a session is not live");
    }
    client.append(NewEvent::binary("large", "Large", vec![7; bytes])).await?;
    let native = sessions.into_iter().map(async |mut session| {
        while let Some(update) = session.try_next().await? {
            if let Update::Entry(_, entry) = update {
                ensure!(entry.event.data.len() == bytes, "the event is not whole");
                return Ok(());
            }
        }
        anyhow::bail!("a session ended")
    });
    tokio::try_join!(
        try_join_all(native),
        try_join_all(kurrent.into_iter().map(|call| receive(call, 1, bytes)))
    )?;
    Ok(())
}

/// Each group has a stream of its own, so that no event is shared.
async fn stalled_groups(server: &Server, groups: usize) -> Result<()> {
    const EVENTS: u64 = 30;
    const WINDOW: u32 = 10;
    let (client, data) = (server.client(Grpc).await?, Bytes::from(vec![7; 100_000]));
    let sources: Vec<_> = (0..groups).map(|number| format!("large-{number}")).collect();
    for source in &sources {
        client
            .append((0..EVENTS).map(|_| NewEvent::binary(source, "Large", data.clone())).collect::<Batch>())
            .await?;
        // An event that timed out would be delivered twice.
        let patient = leat_client::GroupOptions::new().ack_timeout(Duration::from_secs(3_600));
        client.group(source, "bench").create(NewGroup::new().options(patient)).await?;
    }
    let stall = sources.iter().map(async |source| {
        let mut consumer = client.consume(Consume::new(source, "bench").window(WINDOW));
        let taken: Vec<_> = consumer.by_ref().take(WINDOW as usize).try_collect().await?;
        anyhow::Ok((consumer, taken))
    });
    let stalled = try_join_all(stall).await?;
    serve_another(&client).await?;
    let drain = stalled.into_iter().map(async |(mut consumer, taken)| {
        taken.into_iter().for_each(|delivery| delivery.ack());
        for revision in u64::from(WINDOW)..EVENTS {
            let delivery = consumer.try_next().await?.context("a consumer ended")?;
            let event = &delivery.entry.event;
            ensure!(event.revision == revision && event.data == data, "a group delivered the wrong event");
            delivery.ack();
        }
        Ok(consumer.close().await?)
    });
    try_join_all(drain).await.map(drop)
}

/// The events are too small for readers to share them.
async fn stalled_subscriptions(server: &Server, subscriptions: usize) -> Result<()> {
    const EVENTS: usize = 500;
    const EVENT_BYTES: usize = 3_000;
    const CALLS_PER_CONNECTION: usize = 20;
    let client = server.client(Grpc).await?;
    client
        .append((0..EVENTS).map(|_| NewEvent::binary("s", "Small", vec![7; EVENT_BYTES])).collect::<Batch>())
        .await?;
    let mut calls = Vec::new();
    for connection in 0..subscriptions.div_ceil(CALLS_PER_CONNECTION) {
        // Linux gives all of 127.0.0.0/8 to loopback.
        let from = [127, 0, 0, 1 + (connection % 5) as u8].into();
        let endpoint = Endpoint::from_shared(server.url(Grpc))?.local_address(Some(from));
        let channel = endpoint.initial_stream_window_size(65_535).connect().await?;
        calls.extend(try_join_all((0..CALLS_PER_CONNECTION).map(|_| subscribe(channel.clone()))).await?);
    }
    serve_another(&client).await?;
    try_join_all(calls.into_iter().map(|call| receive(call, EVENTS, EVENT_BYTES))).await.map(drop)
}

/// Lets a stall last for a while, and checks that it holds up neither an append nor a read.
pub async fn serve_another(client: &Client) -> Result<()> {
    sleep(STALL).await;
    client.append(NewEvent::json("other", "Small", "{}")).await?;
    client.read("other").try_next().await?.context("a read found nothing").map(drop)
}

async fn empty_items(server: &Server) -> Result<()> {
    let empty_first_fields = Bytes::from([0x0a, 0].repeat(12 * MIB));
    for path in [
        "/xmtp.xmtpv4.message_api.PublishApi/PublishPayerEnvelopes",
        "/kurrentdb.protocol.v2.streams.StreamsService/AppendRecords",
    ] {
        let answer = call(server.channel().await?, path, empty_first_fields.clone()).await;
        ensure!(answer.is_err(), "{path} took a request without content");
    }
    server.client(Grpc).await?.append(NewEvent::json("s", "Small", "{}")).await?;
    Ok(())
}

async fn look_aheads(server: &Server) -> Result<()> {
    let client = server.client(Grpc).await?;
    let filter = Filter::regex(FilterField::Stream, r"(?=\w{20})".repeat(3_000));
    // The server may refuse it, or find nothing.
    _ = client.read(Source::filtered(filter)).try_next().await;
    client.append(NewEvent::json("s", "Small", "{}")).await?;
    Ok(())
}

async fn padded(server: &Server, events: usize) -> Result<()> {
    const UNKNOWN_FIELD: u32 = 1_000;
    let channel = server.channel().await?;
    let subscription = subscribe(channel.clone()).await?;
    let event = pb::NewEvent {
        stream: "s".into(),
        r#type: "Small".into(),
        data: vec![7].into(),
        ..Default::default()
    };
    let batch = Some(pb::Batch { events: vec![event], ..Default::default() });
    let mut request = pb::AppendRequest { batch }.encode_to_vec();
    prost::encoding::bytes::encode(UNKNOWN_FIELD, &vec![7_u8; 8 * MIB], &mut request);
    let request = Bytes::from(request);
    for _ in 0..events {
        call(channel.clone(), "/leat.v1.LeatService/Append", request.clone()).await?;
    }
    receive(subscription, events, 1).await
}

async fn call(channel: Channel, path: &'static str, request: Bytes) -> Result<Bytes, Status> {
    let mut grpc = tonic::client::Grpc::new(channel);
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    let path = tonic::codegen::http::uri::PathAndQuery::from_static(path);
    Ok(grpc.unary(tonic::Request::new(request), path, Encoded).await?.into_inner())
}

/// To the whole log, through KurrentDB's API.
async fn subscribe(channel: Channel) -> Result<Streaming<ReadResp>> {
    let start = read::AllOptions { all_option: Some(all_options::AllOption::Start(Empty {})) };
    let options = read_req::Options {
        stream_option: Some(read::StreamOption::All(start)),
        count_option: Some(read::CountOption::Subscription(read::SubscriptionOptions {})),
        filter_option: Some(read::FilterOption::NoFilter(Empty {})),
        uuid_option: Some(read::UuidOption::default()),
        ..Default::default()
    };
    let mut client = StreamsClient::new(channel).max_decoding_message_size(17 * MIB);
    Ok(client.read(ReadReq { options: Some(options) }).await?.into_inner())
}

/// Checks that the first events of one stream come in order, each with this much data.
async fn receive(mut call: Streaming<ReadResp>, events: usize, bytes: usize) -> Result<()> {
    let mut revision = 0;
    while revision < events as u64 {
        if let Some(Content::Event(read)) = call.message().await?.context("a subscription ended")?.content {
            let event = read.event.context("a response has no event")?;
            ensure!((event.stream_revision, event.data.len()) == (revision, bytes), "the wrong event came");
            revision += 1;
        }
    }
    Ok(())
}
