//! Several nodes, and a database that others use too.

use std::time::{Duration, Instant};

use anyhow::Result;
use leat_cli::load::{self, CONSUMERS, LatencyProbe, Workload};
use leat_client::Strategy;
use rustix::process::Signal;
use sqlx::{Connection, PgConnection};

use crate::lab::{CLIENTS, Lab};
use crate::report::Bound::{AtLeast, AtMost};
use crate::server::Server;
use crate::server::Transport::Grpc;

const RATE: &str = "Single appends from 64 clients, by nodes, events/s";
const LATENCY: (&str, &str) = ("Append on one node to delivery on another", "neither the writer, p99 ms");
const FAILOVER: &str = "Losing the writer, s until an append is delivered";
const SIGNALS: [(Signal, &str); 3] =
    [(Signal::KILL, "SIGKILL"), (Signal::STOP, "SIGSTOP"), (Signal::TERM, "SIGTERM")];
const SNAPSHOT_APPEND: &str = "Single appends beside an old snapshot, events/s";
const SNAPSHOT_DRAIN: &str = "A group's drain beside an old snapshot, events/s";

pub async fn three(lab: &mut Lab) -> Result<()> {
    for _ in lab.rounds.clone() {
        let workload = lab.workload(100_000);
        for (count, case) in [(1, "one"), (3, "three")] {
            let (nodes, mut clients) = (start(lab, count).await?, Vec::new());
            for node in nodes.iter().cycle().take(CLIENTS) {
                clients.push(node.client(Grpc).await?);
            }
            lab.report.record((RATE, case), load::append(&clients, workload).await?);
        }
        for (signal, name) in SIGNALS {
            let nodes = start(lab, 3).await?;
            let mut probe =
                LatencyProbe::new(&nodes[1].client(Grpc).await?, &nodes[2].client(Grpc).await?).await?;
            lab.report.record(LATENCY, probe.idle(lab.scaled(1_000)).await?.percentile(99));
            nodes[0].signal(signal)?;
            // A node that is told to stop still writes for a moment.
            lab.report.record((FAILOVER, name), probe.idle(200).await?.percentile(100) / 1e3);
        }
    }
    lab.report.compare((RATE, "three"), "one", AtLeast(0.7));
    lab.report.limit(LATENCY, AtMost(10.0));
    SIGNALS.iter().for_each(|(_, name)| lab.report.limit((FAILOVER, name), AtMost(5.0)));
    Ok(())
}

/// The first is the writer.
async fn start(lab: &Lab, count: usize) -> Result<Vec<Server>> {
    let first = lab.fresh_server(&[])?;
    load::append(&[first.client(Grpc).await?], Workload::new(1, 1)).await?;
    [Ok(first)].into_iter().chain((1..count).map(|_| Server::start(lab, &[]))).collect()
}

/// The load runs all through the two minutes, since it is the dead rows that would slow it.
pub async fn snapshot(lab: &mut Lab) -> Result<()> {
    let (server, backlog) = (lab.fresh_server(&[])?, lab.workload(1_000_000));
    let clients = server.clients(Grpc, CLIENTS).await?;
    load::bulk(&clients[0], backlog).await?;
    lab.settle()?;
    let work = async |appends: Workload| {
        let append = load::append(&clients, appends).await?;
        anyhow::Ok((append, load::drain(&clients[..CONSUMERS], backlog, 0, Strategy::RoundRobin).await?))
    };
    let mut holder = PgConnection::connect(&lab.postgres.url()).await?;
    for case in ["before", "after two minutes"] {
        if case != "before" {
            sqlx::raw_sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()")
                .execute(&mut holder)
                .await?;
            let until = Instant::now() + Duration::from_secs(lab.scaled(120));
            while Instant::now() < until {
                work(lab.workload(50_000)).await?;
            }
        }
        for _ in lab.rounds.clone() {
            let (append, drain) = work(lab.workload(50_000)).await?;
            lab.report.record((SNAPSHOT_APPEND, case), append);
            lab.report.record((SNAPSHOT_DRAIN, case), drain);
        }
    }
    for work in [SNAPSHOT_APPEND, SNAPSHOT_DRAIN] {
        lab.report.compare((work, "after two minutes"), "before", AtLeast(0.8));
    }
    Ok(())
}
