//! `leat import` into PostgreSQL, with its verification, beside the bulk appends that filled its source.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use leat_cli::load::{self, Workload, rate};
use leat_testkit::Process;

use crate::lab::Lab;
use crate::peers::message_db::MessageDb;
use crate::report::Bound::{AtLeast, AtMost};
use crate::server::Transport::Grpc;
use crate::server::memory_mib;

const RATE: &str = "Import, events/s";
const APPEND: &str = "Bulk append on gRPC";
const SOURCES: [&str; 3] =
    ["From Leat's database", "From Message DB", "Through KurrentDB's protocol, from Leat"];
const MEMORY: &str = "Import, peak MiB";
/// Events, streams, and the name of the case.
const SIZES: [(u64, u64, &str); 3] = [
    (1_000_000, 10_000, "1M events, 10k streams"),
    (10_000_000, 10_000, "10M events, 10k streams"),
    (1_000_000, 1_000_000, "1M events, 1M streams"),
];
const SAMPLE_INTERVAL: Duration = Duration::from_millis(20);

pub async fn speed(lab: &mut Lab) -> Result<()> {
    let (message_db, workload) = (MessageDb::install(lab)?, lab.workload(200_000));
    message_db.fill(workload).await?;
    for _ in lab.rounds.clone() {
        let server = lab.fresh_server(&[])?;
        lab.report.record((RATE, APPEND), load::bulk(&server.client(Grpc).await?, workload).await?);
        let urls =
            [lab.postgres.url(), message_db.url.clone(), format!("kurrentdb://{}?tls=false", server.address)];
        for (name, url) in SOURCES.into_iter().zip(urls) {
            let (rate, _) = import(lab, &url, workload).await?;
            lab.report.record((RATE, name), rate);
        }
    }
    SOURCES.into_iter().for_each(|name| lab.report.compare((RATE, name), APPEND, AtLeast(0.8)));
    Ok(())
}

/// Memory varies little between runs, so this takes one round.
pub async fn memory(lab: &mut Lab) -> Result<()> {
    for (events, streams, case) in SIZES {
        let (server, workload) =
            (lab.fresh_server(&[])?, Workload::new(lab.scaled(events), lab.scaled(streams)));
        load::bulk(&server.client(Grpc).await?, workload).await?;
        server.stop()?;
        let (_, peak) = import(lab, &lab.postgres.url(), workload).await?;
        lab.report.record((MEMORY, case), peak);
    }
    SIZES[1..].iter().for_each(|(.., case)| lab.report.compare((MEMORY, case), SIZES[0].2, AtMost(1.25)));
    Ok(())
}

/// Returns events a second, and the peak of resident MiB.
async fn import(lab: &Lab, source: &str, workload: Workload) -> Result<(f64, f64)> {
    lab.postgres.psql("CREATE DATABASE imported")?;
    lab.settle()?;
    let target = format!("postgres://postgres@127.0.0.1:{}/imported", lab.postgres.port());
    let mut command = Command::new(&lab.binary);
    command.args(["import", source, "--json", "--db", &target]).stdout(Stdio::piped());
    let (began, mut process, mut peak) = (Instant::now(), Process::spawn(&mut command)?, 0.0);
    while process.try_wait()?.is_none() {
        // A process that has just ended reports no memory.
        peak = memory_mib(process.id(), "VmHWM").unwrap_or(peak);
        tokio::time::sleep(SAMPLE_INTERVAL).await;
    }
    let rate = rate(workload.events, began.elapsed());
    let report = process.stdout.take().map(std::io::read_to_string).transpose()?.unwrap_or_default();
    let has_all = report.contains(&format!(r#""events":{},"#, workload.events));
    ensure!(has_all && process.wait()?.success(), "the import failed: {report}");
    lab.postgres.psql("DROP DATABASE imported WITH (FORCE)")?;
    Ok((rate, peak))
}
