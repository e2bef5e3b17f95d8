//! Subscribers that are live.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::TryStreamExt;
use leat_client::{Batch, Client, Entry, Follow, Session, SubscriptionId, Subscriptions, Update};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{Appender, CATEGORIES, Tally, Workload, rate};

/// Events in one append of a fan-out.
pub const FAN_OUT_BATCH: u64 = 10;
const SILENCE_MAX: Duration = Duration::from_secs(60);

/// `None` stands for `CaughtUp`.
async fn next(session: &mut Session) -> Result<(SubscriptionId, Option<Entry>)> {
    match session.try_next().await? {
        Some(Update::Entry(id, entry)) => Ok((id, Some(entry))),
        Some(Update::CaughtUp(id)) => Ok((id, None)),
        Some(Update::Ended(_, error) | Update::Suspended(_, error) | Update::Interrupted(error)) => {
            Err(error.into())
        }
        other => bail!("a session gave {other:?}"),
    }
}

async fn live(client: &Client, stream: String) -> Result<(Session, SubscriptionId)> {
    let mut session = client.session();
    let id = session.add(Follow::new(stream));
    timeout(SILENCE_MAX, next(&mut session)).await.context("a subscription did not begin")??;
    Ok((session, id))
}

/// Appends `events` to one stream, of which each subscriber has its own session on one of the `readers`.
/// Returns deliveries a second.
pub async fn fan_out(writer: &Client, readers: &[Client], subscribers: usize, events: u64) -> Result<f64> {
    let workload = Workload::new(events, 1);
    let (expected, mut tasks) = (workload.tally(), JoinSet::new());
    for client in readers.iter().cycle().take(subscribers) {
        let (mut session, _) = live(client, workload.stream_of(0)).await?;
        tasks.spawn(async move {
            let mut tally = Tally::default();
            while tally.events < events {
                tally.extend(next(&mut session).await?.1.map(|entry| entry.event.data));
            }
            tally.check(expected)
        });
    }
    let began = Instant::now();
    for batch in workload.batches(FAN_OUT_BATCH) {
        writer.append(batch.map(|event| workload.event(event)).collect::<Batch>()).await?;
    }
    // The subscribers all finish together, so the wait for the first is as long as the whole run.
    let wait = SILENCE_MAX + Duration::from_micros(100).mul_f64(events as f64 * subscribers as f64);
    while let Some(outcome) = timeout(wait, tasks.join_next()).await.context("delivery stalled")? {
        outcome??;
    }
    Ok(rate(events * subscribers as u64, began.elapsed()))
}

#[derive(Default)]
pub struct Delays(Vec<Duration>);

impl Delays {
    pub fn push(&mut self, delay: Duration) {
        self.0.push(delay);
    }

    pub fn count(&self) -> u64 {
        self.0.len() as u64
    }

    /// In milliseconds.
    pub fn percentile(&mut self, percent: usize) -> f64 {
        self.0.sort_unstable();
        let rank = (self.0.len() * percent).div_ceil(100).saturating_sub(1);
        self.0.get(rank).map_or(f64::NAN, |delay| delay.as_secs_f64() * 1e3)
    }
}

/// Appends one event at a time, and times it from before the append to its arrival in a session.
pub struct LatencyProbe {
    writer: Client,
    workload: Workload,
    appended: u64,
    subscriptions: Subscriptions,
    reports: mpsc::UnboundedReceiver<Result<Report>>,
    _reader: AbortOnDropHandle<()>,
}

enum Report {
    Arrived(Entry, Instant),
    /// With the count and checksum of the history so far.
    CaughtUp(Tally),
}

impl LatencyProbe {
    pub async fn new(writer: &Client, reader: &Client) -> Result<Self> {
        let workload = Workload::new(0, 1);
        let (mut session, own) = live(reader, workload.stream_of(0)).await?;
        let (subscriptions, (report, reports)) = (session.subscriptions(), mpsc::unbounded_channel());
        let reader = tokio::spawn(async move {
            let mut history = Tally::default();
            let error = loop {
                match next(&mut session).await {
                    Ok((id, Some(entry))) if id == own => {
                        _ = report.send(Ok(Report::Arrived(entry, Instant::now())))
                    }
                    Ok((_, Some(entry))) => history.add(entry.event.data),
                    Ok((_, None)) => _ = report.send(Ok(Report::CaughtUp(history))),
                    Err(error) => break error,
                }
            };
            _ = report.send(Err(error));
        });
        let _reader = AbortOnDropHandle::new(reader);
        Ok(Self { writer: writer.clone(), workload, appended: 0, subscriptions, reports, _reader })
    }

    pub async fn idle(&mut self, samples: u64) -> Result<Delays> {
        let mut delays = Delays::default();
        while delays.count() < samples {
            delays.push(self.sample(&mut None).await?);
        }
        Ok(delays)
    }

    /// Samples delays while the same session catches up on a stored workload, category by category.
    pub async fn beside_catch_up(mut self, history: Workload) -> Result<Delays> {
        let (mut delays, mut received) = (Delays::default(), Tally::default());
        for category in 0..CATEGORIES {
            self.subscriptions.add(Follow::new(history.index(category)));
            let mut caught_up = None;
            while caught_up.is_none() {
                delays.push(self.sample(&mut caught_up).await?);
            }
            received = caught_up.unwrap_or_default();
        }
        received.check(history.tally()).map(|()| delays)
    }

    async fn sample(&mut self, caught_up: &mut Option<Tally>) -> Result<Duration> {
        let (event, began) = (self.appended, Instant::now());
        self.writer.append_one(self.workload, event).await?;
        self.appended += 1;
        loop {
            match timeout(SILENCE_MAX, self.reports.recv())
                .await
                .ok()
                .flatten()
                .context("an event did not arrive")??
            {
                Report::CaughtUp(history) => *caught_up = Some(history),
                Report::Arrived(entry, at) => {
                    ensure!(
                        entry.event.data == Workload::data(event),
                        "another event came in place of the next"
                    );
                    return Ok(at - began);
                }
            }
        }
    }
}
