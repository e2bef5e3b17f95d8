//! Listing groups that are all behind, on a node that has loaded none of them.

use std::time::Instant;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use leat_cli::load::{self, Workload};
use leat_client::NewGroup;

use crate::lab::{CLIENTS, Lab};
use crate::report::Bound::AtMost;
use crate::server::Server;
use crate::server::Transport::Grpc;

const LISTING: (&str, &str) = ("Listing 5,000 groups, ms", "Each on a stream of its own");

pub async fn groups(lab: &mut Lab) -> Result<()> {
    let workload = Workload::new(lab.scaled(50_000), lab.scaled(5_000));
    let server = lab.fresh_server(&[])?;
    let client = &server.client(Grpc).await?;
    load::bulk(client, workload).await?;
    let create =
        |event| async move { client.group(workload.stream_of(event), "bench").create(NewGroup::new()).await };
    stream::iter(0..workload.streams).map(create).buffer_unordered(CLIENTS).try_collect::<Vec<_>>().await?;
    server.stop()?;
    lab.settle()?;

    for _ in lab.rounds.clone() {
        let server = Server::start(lab, &[])?;
        let client = server.client(Grpc).await?;
        let began = Instant::now();
        let groups = client.groups(None).await?;
        lab.report.record(LISTING, began.elapsed().as_secs_f64() * 1e3);
        let lag: u64 = groups.iter().filter_map(|group| group.lag).map(|lag| lag.events).sum();
        ensure!(lag == workload.events, "the groups are {lag} events behind, not {}", workload.events);
        server.stop()?;
    }
    lab.report.limit(LISTING, AtMost(500.0));
    Ok(())
}
