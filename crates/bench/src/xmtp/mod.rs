//! Mutable streams: their memory, their latency, and the time that a wave takes.

mod client;

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use leat_proto::xmtp::xmtpv4::envelopes::PayerEnvelope;
use tonic::transport::Channel;

use self::client::{Stream, envelope, publish};
use crate::Figures;
use crate::server::Server;

/// The long keepalive spares the streams here from answering Pings.
pub const FLAGS: &[&str] = &["--xmtp-originator", "100", "--keepalive", "1h"];

const STREAMS_PER_CONNECTION: u64 = 50;
const ENVELOPES_PER_TOPIC: u64 = 3;

/// Publishes to a topic of its own, and times the delivery to a stream of its own.
struct Probe {
    channel: Channel,
    stream: Stream,
    envelope: PayerEnvelope,
}

impl Probe {
    const TOPIC: u64 = u64::MAX - 1;

    async fn new(server: &Server) -> Result<Self> {
        let mut stream = Stream::open(server.connect().await?).await?;
        stream.add(Self::TOPIC..Self::TOPIC + 1, 0)?;
        stream.expect(1, 0).await?;
        Ok(Self { channel: server.connect().await?, stream, envelope: envelope(Self::TOPIC)? })
    }

    /// Takes one sample after another, and more until `is_enough` of their number.
    async fn sample(&mut self, when: &str, is_enough: impl Fn(u64) -> bool) -> Result<Figures> {
        let mut delays: Vec<Duration> = Vec::new();
        while delays.is_empty() || !is_enough(delays.len() as u64) {
            let began = Instant::now();
            let delivery = async { self.stream.expect_one_live().await.map(|()| began.elapsed()) };
            delays.push(
                tokio::try_join!(publish(self.channel.clone(), vec![self.envelope.clone()]), delivery)?.1,
            );
        }
        delays.sort_unstable();
        let figure = |(name, percent): (&str, usize)| {
            let delay = delays[(delays.len() * percent).div_ceil(100) - 1];
            (format!("delivery {when}, {name}, ms"), delay.as_secs_f64() * 1e3)
        };
        Ok([("p50", 50), ("p99", 99), ("max", 100)].map(figure).into())
    }
}

/// A gateway sends a million topics at once, each with a cursor, and then removes them.
pub async fn topics(server: &Server, percent: u64, per_mutate: u64) -> Result<Figures> {
    let count = 10_000 * percent;
    let mutates = move || -> Vec<Range<u64>> {
        (0..count).step_by(per_mutate as usize).map(|from| from..count.min(from + per_mutate)).collect()
    };
    let mut probe = Probe::new(server).await?;
    let mut figures = probe.sample("before the gateway", |samples| samples >= 10 * percent).await?;
    let (before, mut gateway) = (memory_mib(server, "VmRSS")?, Stream::open(server.connect().await?).await?);

    // On another thread, so that building the Mutates is not counted as the probe's delay.
    let loading = tokio::spawn(async move {
        let began = Instant::now();
        mutates().into_iter().try_for_each(|topics| gateway.add(topics, 1))?;
        gateway.expect(count, 0).await.map(|()| (gateway, began.elapsed()))
    });
    figures.extend(probe.sample("while adding", |_| loading.is_finished()).await?);
    let (mut gateway, took) = loading.await??;
    figures.push((format!("loading {count} topics, s"), took.as_secs_f64()));
    figures.push(("more resident memory, MiB".into(), memory_mib(server, "VmRSS")? - before));
    figures.push(("more resident memory at the peak, MiB".into(), memory_mib(server, "VmHWM")? - before));
    publish(probe.channel.clone(), vec![envelope(count - 1)?]).await?;
    gateway.expect_one_live().await?;

    let dropping = tokio::spawn(async move {
        mutates().into_iter().try_for_each(|topics| gateway.remove(topics))?;
        gateway.expect(0, 0).await
    });
    figures.extend(probe.sample("while removing", |_| dropping.is_finished()).await?);
    dropping.await?.map(|()| figures)
}

pub async fn latency(server: &Server, percent: u64) -> Result<Figures> {
    let mut probe = Probe::new(server).await?;
    let is_enough = |samples: u64| samples >= 30 * percent;
    let mut figures = probe.sample("alone", is_enough).await?;
    let mut idle = Vec::new();
    for _ in 0..percent {
        let channel = server.connect().await?;
        for _ in 0..STREAMS_PER_CONNECTION {
            let (mut stream, first) = (Stream::open(channel.clone()).await?, 10 * idle.len() as u64);
            stream.add(first..first + 10, 0)?;
            stream.expect(10, 0).await?;
            idle.push(stream);
        }
    }
    figures.extend(probe.sample(&format!("beside {} idle streams", idle.len()), is_enough).await?);
    Ok(figures)
}

/// The time for each envelope should not grow with the size of the wave.
pub async fn catchup(server: &Server, percent: u64) -> Result<Figures> {
    let (count, channel) = (1_000 * percent, server.connect().await?);
    let round: Vec<PayerEnvelope> = (0..count).map(envelope).collect::<Result<_>>()?;
    let batches = (0..ENVELOPES_PER_TOPIC).flat_map(|_| round.chunks(1_000));
    let publishing = stream::iter(batches).map(|batch| publish(channel.clone(), batch.to_vec()));
    publishing.buffered(4).try_collect::<()>().await?;

    let mut figures = Vec::new();
    for topics in [count / 100, count / 10, count] {
        let mut stream = Stream::open(channel.clone()).await?;
        let (began, envelopes) = (Instant::now(), topics * ENVELOPES_PER_TOPIC);
        stream.add(0..topics, 0)?;
        stream.expect(topics, envelopes).await?;
        let each = began.elapsed().as_secs_f64() * 1e6 / envelopes as f64;
        figures.push((format!("a wave of {topics} topics, µs an envelope"), each));
    }
    Ok(figures)
}

fn memory_mib(server: &Server, field: &str) -> Result<f64> {
    let status =
        std::fs::read_to_string(format!("/proc/{}/status", server.pid())).context("this needs Linux")?;
    let kib =
        status.lines().find(|line| line.starts_with(field)).and_then(|line| line.split_whitespace().nth(1));
    Ok(kib.with_context(|| format!("the kernel reports no {field}"))?.parse::<f64>()? / 1024.0)
}
