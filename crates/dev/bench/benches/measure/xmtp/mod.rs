//! Mutable streams: their memory, their latency, and the time that a wave takes.

pub mod client;
pub mod loads;

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use leat_cli::load::Delays;
use leat_wire::xmtp::xmtpv4::envelopes::PayerEnvelope;
use tonic::transport::Channel;

use self::client::{Stream, envelope, publish};
use crate::lab::Lab;
use crate::report::Bound::AtMost;
use crate::server::Server;

/// The long keepalive spares the streams here from answering Pings.
const FLAGS: &[&str] = &["--xmtp-originator", "100", "--keepalive", "1h"];
const STREAMS_PER_CONNECTION: u64 = 50;
const TOPICS_PER_MUTATE: u64 = 100_000;
const HOLD: Duration = Duration::from_secs(10);
const ENVELOPES_PER_TOPIC: u64 = 3;

const MILLION: &str = "XMTP: a million topics on one stream";
const LOADING: (&str, &str) = (MILLION, "s to load");
const MEMORY: (&str, &str) = (MILLION, "more resident MiB, 10 s later");
const PEAK: (&str, &str) = (MILLION, "more resident MiB at the peak");
const DELIVERY: &str = "XMTP: publish to delivery, p99 ms";
const CROWDED: (&str, &str) = (DELIVERY, "beside 5,000 idle streams");
const WAVE: &str = "XMTP: a wave, µs an envelope";
const WAVES: [(u64, &str); 3] = [(1_000, "1k topics"), (10_000, "10k topics"), (100_000, "100k topics")];

pub async fn all(lab: &mut Lab) -> Result<()> {
    million_topics(lab, &[]).await?;
    for _ in lab.rounds.clone() {
        latency(lab).await?;
    }
    catch_up(lab).await?;
    lab.report.limit(CROWDED, AtMost(10.0));
    lab.report.compare((WAVE, WAVES[2].1), WAVES[0].1, AtMost(1.5));
    Ok(())
}

/// `flags` are for the server, besides those that XMTP needs.
pub async fn million_topics(lab: &mut Lab, flags: &[&str]) -> Result<()> {
    for _ in lab.rounds.clone() {
        topics(lab, &[FLAGS, flags].concat()).await?;
    }
    lab.report.limit(LOADING, AtMost(20.0));
    lab.report.limit(PEAK, AtMost(100.0));
    Ok(())
}

/// Publishes to a topic of its own, and times the delivery to a stream of its own.
struct Probe {
    channel: Channel,
    stream: Stream,
}

impl Probe {
    const TOPIC: u64 = u64::MAX - 1;

    async fn new(server: &Server) -> Result<Self> {
        let mut stream = Stream::open(server.channel().await?).await?;
        stream.add(Self::TOPIC..Self::TOPIC + 1, 0)?;
        stream.expect(1, 0).await?;
        Ok(Self { channel: server.channel().await?, stream })
    }

    /// Takes one sample after another, and more until `is_enough` of their number.
    async fn p99(&mut self, is_enough: impl Fn(u64) -> bool) -> Result<f64> {
        let mut delays = Delays::default();
        while delays.count() == 0 || !is_enough(delays.count()) {
            let batch = vec![envelope(Self::TOPIC)?];
            let began = Instant::now();
            let delivery = async { self.stream.expect_one_live().await.map(|()| began.elapsed()) };
            delays.push(tokio::try_join!(publish(self.channel.clone(), batch), delivery)?.1);
        }
        Ok(delays.percentile(99))
    }
}

/// A gateway sends a million topics at once, each with a cursor, and then removes them.
async fn topics(lab: &mut Lab, flags: &[&str]) -> Result<()> {
    let (server, count, samples) = (lab.fresh_server(flags)?, lab.scaled(1_000_000), lab.scaled(1_000));
    let mutates = move || -> Vec<Range<u64>> {
        (0..count)
            .step_by(TOPICS_PER_MUTATE as usize)
            .map(|from| from..count.min(from + TOPICS_PER_MUTATE))
            .collect()
    };
    let (mut probe, report) = (Probe::new(&server).await?, &mut lab.report);
    report.record((DELIVERY, "alone"), probe.p99(|taken| taken >= samples).await?);
    let (before, mut gateway) = (server.resident_mib()?, Stream::open(server.channel().await?).await?);

    // On another thread, so that building the Mutates is not counted as the probe's delay.
    let loading = tokio::spawn(async move {
        let began = Instant::now();
        mutates().into_iter().try_for_each(|topics| gateway.add(topics, 1))?;
        gateway.expect(count, 0).await.map(|()| (gateway, began.elapsed()))
    });
    report.record((DELIVERY, "while the million are added"), probe.p99(|_| loading.is_finished()).await?);
    let (mut gateway, took) = loading.await??;
    report.record(LOADING, took.as_secs_f64());
    // The allocator hands back what the Mutates took only after a pause.
    let loaded = Instant::now();
    report.record((DELIVERY, "while they are held"), probe.p99(|_| loaded.elapsed() > HOLD).await?);
    report.record(MEMORY, server.resident_mib()? - before);
    report.record(PEAK, server.peak_mib()? - before);
    publish(probe.channel.clone(), vec![envelope(count - 1)?]).await?;
    gateway.expect_one_live().await?;

    let dropping = tokio::spawn(async move {
        mutates().into_iter().try_for_each(|topics| gateway.remove(topics))?;
        gateway.expect(0, 0).await
    });
    report.record((DELIVERY, "while they are removed"), probe.p99(|_| dropping.is_finished()).await?);
    dropping.await?
}

async fn latency(lab: &mut Lab) -> Result<()> {
    let (server, samples, mut idle) = (lab.fresh_server(FLAGS)?, lab.scaled(2_000), Vec::new());
    for _ in 0..lab.scaled(5_000 / STREAMS_PER_CONNECTION) {
        let channel = server.channel().await?;
        for _ in 0..STREAMS_PER_CONNECTION {
            let (mut stream, first) = (Stream::open(channel.clone()).await?, 10 * idle.len() as u64);
            stream.add(first..first + 10, 0)?;
            stream.expect(10, 0).await?;
            idle.push(stream);
        }
    }
    lab.report.record(CROWDED, Probe::new(&server).await?.p99(|taken| taken >= samples).await?);
    Ok(())
}

/// The time for each envelope should not grow with the size of the wave.
async fn catch_up(lab: &mut Lab) -> Result<()> {
    let server = lab.fresh_server(FLAGS)?;
    let channel = server.channel().await?;
    let numbers = (0..ENVELOPES_PER_TOPIC).flat_map(|_| 0..lab.scaled(WAVES[2].0));
    let envelopes: Vec<PayerEnvelope> = numbers.map(envelope).collect::<Result<_>>()?;
    let publishing =
        stream::iter(envelopes.chunks(1_000)).map(|batch| publish(channel.clone(), batch.to_vec()));
    publishing.buffered(4).try_collect::<()>().await?;
    lab.settle()?;

    for (topics, case) in lab.rounds.clone().flat_map(|_| WAVES) {
        let (topics, mut stream) = (lab.scaled(topics), Stream::open(channel.clone()).await?);
        let (began, envelopes) = (Instant::now(), topics * ENVELOPES_PER_TOPIC);
        stream.add(0..topics, 0)?;
        stream.expect(topics, envelopes).await?;
        lab.report.record((WAVE, case), began.elapsed().as_secs_f64() * 1e6 / envelopes as f64);
    }
    Ok(())
}
