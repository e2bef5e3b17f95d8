//! Appending, and reading back. Each function returns events a second.

use std::time::Instant;

use anyhow::{Context, Result};
use futures_util::{TryStreamExt, stream};
use leat_client::{Batch, Client, Expected};
use tokio::task::JoinSet;

use super::{BATCH, CATEGORIES, Tally, Workload, rate};

/// One connection to a store.
pub trait Appender: Send + 'static {
    /// Returns once the store has acknowledged the event.
    fn append_one(&mut self, workload: Workload, event: u64) -> impl Future<Output = Result<()>> + Send;
}

impl Appender for Client {
    async fn append_one(&mut self, workload: Workload, event: u64) -> Result<()> {
        let expected = workload.revision_before(event).map_or(Expected::NoStream, Expected::Revision);
        self.append(Batch::from(workload.event(event)).expect(workload.stream_of(event), expected)).await?;
        Ok(())
    }
}

/// Each appender has its own streams, and one append under way.
pub async fn append_singly(appenders: Vec<impl Appender>, workload: Workload) -> Result<f64> {
    let (count, began, mut tasks) = (appenders.len(), Instant::now(), JoinSet::new());
    for (mut appender, first) in appenders.into_iter().zip(0..) {
        tasks.spawn(async move {
            for revision in workload.batches(workload.streams) {
                for event in (revision.start + first..revision.end).step_by(count) {
                    appender.append_one(workload, event).await?;
                }
            }
            anyhow::Ok(())
        });
    }
    while let Some(outcome) = tasks.join_next().await {
        outcome??;
    }
    Ok(rate(workload.events, began.elapsed()))
}

/// One event and an expected revision in each append.
pub async fn append(clients: &[Client], workload: Workload) -> Result<f64> {
    let rate = append_singly(clients.into(), workload).await?;
    verify(clients.first().context("there is no client")?, workload).await.map(|()| rate)
}

/// Batches of [`BATCH`], pipelined on one call.
pub async fn bulk(client: &Client, workload: Workload) -> Result<f64> {
    let batches =
        workload.batches(BATCH).map(move |events| events.map(|event| workload.event(event)).collect());
    let (began, mut answers) = (Instant::now(), client.append_batches(stream::iter(batches)));
    while answers.try_next().await?.is_some() {}
    let rate = rate(workload.events, began.elapsed());
    verify(client, workload).await.map(|()| rate)
}

/// One category, through its index.
pub async fn read(client: &Client, workload: Workload, category: u64) -> Result<f64> {
    let began = Instant::now();
    let tally: Tally =
        client.read(workload.index(category)).map_ok(|entry| entry.event.data).try_collect().await?;
    let rate = rate(tally.events, began.elapsed());
    tally.check(workload.tally_of(category)).map(|()| rate)
}

/// Fails unless the log holds the workload, once.
pub async fn verify(client: &Client, workload: Workload) -> Result<()> {
    for category in 0..CATEGORIES {
        read(client, workload, category).await?;
    }
    Ok(())
}
