//! Consumers that share a backlog.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::{Stream, StreamExt, TryStreamExt};
use leat_client::{Client, Consume, Group, GroupOptions, NewGroup, Strategy, Update};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::{Tally, Workload, rate};

pub const CONSUMERS: usize = 4;
/// Events that one consumer may have without acking them.
pub const WINDOW: u32 = 1_000;
const GROUP: &str = "bench";
const SILENCE_MAX: Duration = Duration::from_secs(60);

/// Counts what the consumers have received between them.
#[derive(Clone)]
pub struct Drain {
    expected: Tally,
    received: Arc<Mutex<Tally>>,
    done: CancellationToken,
}

impl Drain {
    /// Returns events a second, timed until every consumer has returned. Each returns once the server has its acks.
    pub async fn run<C, F>(
        expected: Tally,
        consumers: impl IntoIterator<Item = C>,
        consume: impl Fn(C, Self) -> F,
    ) -> Result<f64>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (drain, began) =
            (Self { expected, received: Arc::default(), done: CancellationToken::new() }, Instant::now());
        let mut tasks: JoinSet<_> =
            consumers.into_iter().map(|consumer| consume(consumer, drain.clone())).collect();
        loop {
            let before = *drain.received();
            match timeout(SILENCE_MAX, tasks.join_next()).await {
                Ok(Some(outcome)) => outcome??,
                Ok(None) => break,
                Err(_) => {
                    ensure!(*drain.received() != before, "delivery stalled after {} events", before.events)
                }
            }
        }
        let rate = rate(expected.events, began.elapsed());
        drain.received().check(expected).map(|()| rate)
    }

    pub fn count(&self, data: impl AsRef<[u8]>) {
        let mut received = self.received();
        received.add(data);
        if received.events >= self.expected.events {
            self.done.cancel();
        }
    }

    /// Ends `deliveries` once all events are counted.
    pub fn limit<S: Stream + Unpin>(&self, deliveries: S) -> impl Stream<Item = S::Item> + Unpin + use<S> {
        deliveries.take_until(Box::pin(self.done.clone().cancelled_owned()))
    }

    /// A consumer of Leat.
    pub async fn consume(self, client: Client, group: Consume) -> Result<()> {
        let mut session = client.session();
        session.add(group.window(WINDOW));
        let mut updates = self.limit(&mut session);
        while let Some(update) = updates.try_next().await? {
            match update {
                Update::Delivery(_, delivery) => {
                    self.count(&delivery.entry.event.data);
                    delivery.ack();
                }
                // The session would outlast an outage, but the measurement is spoilt.
                Update::Ended(_, error) | Update::Interrupted(error) => return Err(error.into()),
                _ => {}
            }
        }
        drop(updates);
        Ok(session.close().await?)
    }

    fn received(&self) -> MutexGuard<'_, Tally> {
        self.received.lock().expect("nothing panics under this lock")
    }
}

/// The group that [`drain`] creates, and deletes unless it is cancelled.
pub fn drained_group(client: &Client, workload: Workload, category: u64) -> Group {
    client.group(workload.index(category), GROUP)
}

/// A new group on one category, with a consumer on each client. Returns events a second.
pub async fn drain(clients: &[Client], workload: Workload, category: u64, strategy: Strategy) -> Result<f64> {
    let source = workload.index(category);
    let group = drained_group(clients.first().context("there is no client")?, workload, category);
    group.create(NewGroup::new().options(GroupOptions::new().strategy(strategy))).await?;
    let consume = |client: &Client, drain: Drain| drain.consume(client.clone(), Consume::new(&source, GROUP));
    let rate = Drain::run(workload.tally_of(category), clients, consume).await;
    let lag = group.info().await?.lag;
    group.delete().await?;
    let rate = rate?;
    ensure!(lag.is_some_and(|lag| lag.events == 0), "the group did not get every ack");
    Ok(rate)
}
