//! What applications do most: load an aggregate's stream, decide, and append to it.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use leat_client::Client;
use tokio::task::JoinSet;

use super::{Appender, Tally, Workload, rate};

/// One connection to a store, which can also read a stream.
pub trait Loader: Appender {
    fn load(&mut self, stream: String) -> impl Future<Output = Result<Tally>> + Send;
}

impl Loader for Client {
    async fn load(&mut self, stream: String) -> Result<Tally> {
        Ok(self.read(stream).map_ok(|entry| entry.event.data).try_collect().await?)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// Reads a whole stream.
    Load,
    /// Reads it, and then appends one event with the expected revision.
    Command,
}

/// Runs `count` operations, each on a random stream of a workload that is stored, and returns operations a second.
///
/// Each loader has its own streams and one operation under way, so no command meets a conflict.
pub async fn run_operations(
    loaders: Vec<impl Loader>,
    workload: Workload,
    operation: Operation,
    count: u64,
) -> Result<f64> {
    let streams = workload.streams.min(workload.events);
    let clients = streams.min(loaders.len() as u64);
    let (began, mut tasks) = (Instant::now(), JoinSet::new());
    for (mut loader, client) in loaders.into_iter().zip(0..clients) {
        let share = move |total: u64| (total + clients - 1 - client) / clients;
        tasks.spawn(async move {
            let mut loaded = Vec::new();
            for _ in 0..share(count) {
                let stream = client + clients * fastrand::u64(..share(streams));
                let tally = loader.load(workload.stream_of(stream)).await?;
                if operation == Operation::Command {
                    loader.append_one(workload, stream + tally.events * workload.streams).await?;
                }
                loaded.push((stream, tally));
            }
            anyhow::Ok(loaded)
        });
    }
    let mut loaded = Vec::new();
    while let Some(outcome) = tasks.join_next().await {
        loaded.extend(outcome??);
    }
    let rate = rate(count, began.elapsed());
    loaded.into_iter().try_for_each(|(stream, tally)| check(workload, stream, tally)).map(|()| rate)
}

/// Commands may have made the stream longer than the workload did.
fn check(workload: Workload, stream: u64, tally: Tally) -> Result<()> {
    let stored = (workload.events - stream).div_ceil(workload.streams);
    ensure!(tally.events >= stored, "{} events of a stream came, not {stored}", tally.events);
    tally.check(
        (0..tally.events).map(|revision| Workload::data(stream + revision * workload.streams)).collect(),
    )
}
