//! A projection beside an index build, and what idle projections cost a writer.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use leat_cli::load::{self, CATEGORIES, Workload, rate};
use leat_client::{Client, ProjectionOptions};

use super::reading::build_index;
use crate::lab::Lab;
use crate::report::Bound::AtLeast;
use crate::server::Transport::{Grpc, Quic};

const BUILD: &str = "A count for each of 10,000 streams, events/s";
const BUILDERS: [&str; 2] = ["an index with one field", "a projection"];
const APPENDS: &str = "One client's appends beside projections, events/s";
const IDLERS: [&str; 2] = ["none", "ten idle projections"];
const IDLE_PROJECTIONS: usize = 10;
const POLL_PAUSE: Duration = Duration::from_millis(20);

pub async fn all(lab: &mut Lab) -> Result<()> {
    let (workload, server) = (lab.workload(1_000_000), lab.fresh_server(&[])?);
    let client = server.client(Grpc).await?;
    load::bulk(&client, workload).await?;
    for round in lab.rounds.clone() {
        lab.settle()?;
        lab.report.record((BUILD, BUILDERS[0]), build_index(&client, workload, round).await?);
        lab.settle()?;
        lab.report.record((BUILD, BUILDERS[1]), count_streams(&client, workload, round).await?);
    }
    lab.report.compare((BUILD, BUILDERS[1]), BUILDERS[0], AtLeast(0.5));
    server.stop()?;

    let server = lab.fresh_server(&[])?;
    let client = server.client(Quic).await?;
    let names = Vec::from_iter((0..IDLE_PROJECTIONS).map(|number| format!("idle-{number}")));
    for name in &names {
        client
            .projection(name)
            .create(counting(&[name.replace('-', "_")]), ProjectionOptions::default())
            .await?;
    }
    for _ in lab.short_rounds() {
        for case in IDLERS {
            for name in &names {
                let projection = client.projection(name);
                if case == IDLERS[0] { projection.disable().await? } else { projection.enable().await? }
            }
            if case == IDLERS[1] {
                for name in &names {
                    until_current(&client, name).await?;
                }
            }
            let appends = Workload::new(lab.scaled(5_000), 100);
            lab.report.record((APPENDS, case), load::append_singly(vec![client.clone()], appends).await?);
        }
    }
    lab.report.compare((APPENDS, IDLERS[1]), IDLERS[0], AtLeast(0.8));
    server.stop()
}

fn counting(categories: &[String]) -> String {
    format!(
        "fromCategory({categories:?}).foreachStream().when({{ $init: () => 0, $any: count => count + 1 }})"
    )
}

/// It takes every category, so that its script gets as many events as the index's does.
async fn count_streams(client: &Client, workload: Workload, round: u64) -> Result<f64> {
    let categories = Vec::from_iter((0..CATEGORIES).map(|number| workload.category(number)));
    let (name, began) = (format!("count-{round}"), Instant::now());
    let projection = client.projection(&name);
    projection.create(counting(&categories), ProjectionOptions::default()).await?;
    until_current(client, &name).await?;
    let rate = rate(workload.events, began.elapsed());
    projection.disable().await?;
    let (mut total, mut after) = (0, None::<String>);
    while let page = projection.states(after.as_deref()).await?
        && let Some(last) = page.last()
    {
        total += page.iter().map(|found| found.state.parse::<u64>()).sum::<Result<u64, _>>()?;
        after = Some(last.partition.clone());
    }
    ensure!(total == workload.events, "the projection counted {total} events, not {}", workload.events);
    Ok(rate)
}

async fn until_current(client: &Client, name: &str) -> Result<()> {
    while let info = client.projection(name).info().await?
        && info.lag_events > 0
    {
        ensure!(info.fault.is_none(), "{:?}", info.fault);
        tokio::time::sleep(POLL_PAUSE).await;
    }
    Ok(())
}
