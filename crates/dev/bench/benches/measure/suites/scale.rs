//! Ten times as much of something should leave an event's cost and the server's memory about as they were.

use anyhow::Result;
use futures_util::future::try_join_all;
use leat_cli::load::{self, CONSUMERS, Drain, Workload};
use leat_client::{Consume, NewGroup, Strategy};

use crate::lab::{CLIENTS, Lab};
use crate::report::Bound::AtMost;
use crate::server::Server;
use crate::server::Transport::Grpc;

const STREAMS: [&str; 2] = ["Single appends by streams, µs an event", "The same by streams, peak MiB"];
const GROUPS: [&str; 2] = ["Draining by groups, µs an event", "The same by groups, peak MiB"];
const DATA: [&str; 5] = [
    "Reading a category by log size, µs an event",
    "Draining it by log size, µs an event",
    "Single appends by log size, µs an event",
    "Bulk append by log size, µs an event",
    "The same four by log size, peak MiB",
];

pub async fn all(lab: &mut Lab) -> Result<()> {
    for _ in lab.rounds.clone() {
        for (streams, case) in [(10_000, "10k"), (100_000, "100k")] {
            let (server, workload) =
                (lab.fresh_server(&[])?, Workload::new(lab.scaled(200_000), lab.scaled(streams)));
            let rate = load::append(&server.clients(Grpc, CLIENTS).await?, workload).await?;
            lab.report.record((STREAMS[0], case), 1e6 / rate);
            lab.report.record((STREAMS[1], case), server.peak_mib()?);
        }
        for (groups, case) in [(100, "100"), (1_000, "1,000")] {
            let server = lab.fresh_server(&[])?;
            let rate =
                a_group_for_each_stream(&server, Workload::new(lab.scaled(200_000), lab.scaled(groups)))
                    .await?;
            lab.report.record((GROUPS[0], case), 1e6 / rate);
            lab.report.record((GROUPS[1], case), server.peak_mib()?);
        }
    }
    for (events, case) in [(2_000_000, "2M"), (20_000_000, "20M")] {
        on_a_log(lab, lab.workload(events), case).await?;
    }
    for (works, small, large) in
        [(&STREAMS[..], "10k", "100k"), (&GROUPS, "100", "1,000"), (&DATA, "2M", "20M")]
    {
        for work in works {
            let growth = if work.ends_with("MiB") { 1.1 } else { 1.5 };
            lab.report.compare((work, large), small, AtMost(growth));
        }
    }
    Ok(())
}

async fn a_group_for_each_stream(server: &Server, workload: Workload) -> Result<f64> {
    let client = server.client(Grpc).await?;
    load::bulk(&client, workload).await?;
    let streams = || (0..workload.streams).map(|event| workload.stream_of(event));
    try_join_all(streams().map(async |stream| client.group(stream, "bench").create(NewGroup::new()).await))
        .await?;
    let consume = |stream, drain: Drain| drain.consume(client.clone(), Consume::new(stream, "bench"));
    Drain::run(workload.tally(), streams(), consume).await
}

/// The category, and so the group's backlog, grows with the log.
async fn on_a_log(lab: &mut Lab, log: Workload, case: &str) -> Result<()> {
    let server = lab.fresh_server(&[])?;
    let clients = server.clients(Grpc, CLIENTS).await?;
    load::bulk(&clients[0], log).await?;
    lab.settle()?;
    for category in lab.rounds.clone() {
        let rates = [
            load::read(&clients[0], log, category).await?,
            load::drain(&clients[..CONSUMERS], log, category, Strategy::RoundRobin).await?,
            load::append(&clients, lab.workload(50_000)).await?,
            load::bulk(&clients[0], lab.workload(100_000)).await?,
        ];
        DATA.iter().zip(rates).for_each(|(work, rate)| lab.report.record((work, case), 1e6 / rate));
    }
    lab.report.record((DATA[4], case), server.peak_mib()?);
    Ok(())
}
