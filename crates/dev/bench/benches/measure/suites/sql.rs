//! Events that applications append in their own transactions.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use leat_cli::load::{self, Delays, rate};
use leat_client::{Client, Read, Source};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::time::sleep;

use crate::lab::{Lab, STREAMS};
use crate::report::Bound::{AtLeast, AtMost};
use crate::server::Server;
use crate::server::Transport::Quic;

const DELAY: (&str, &str) = ("From an SQL commit to delivery, idle", "p99 ms");
const BACKLOG: &str = "Storing a backlog, events/s";
const BULK: &str = "bulk appends";
const STAGED: &str = "one SQL transaction for each";
const STEADY: &str = "SQL transactions from one client into the log, a second";

pub async fn all(lab: &mut Lab) -> Result<()> {
    let mut database = PgConnection::connect(&lab.postgres.url()).await?;
    for _ in lab.rounds.clone() {
        backlog(lab, &mut database).await?;
    }
    lab.report.compare((BACKLOG, STAGED), BULK, AtLeast(0.5));

    let server = lab.fresh_server(&[])?;
    let client = server.client(Quic).await?;
    let mut entries = client.follow("idle");
    let mut delays = Delays::default();
    for sample in 0..lab.scaled(100) {
        // The commits must fall on all parts of the server's polling interval.
        sleep(Duration::from_millis(10 + sample * 37 % 200)).await;
        sqlx::raw_sql("SELECT leat.append('idle', 'Measured', '{}')").execute(&mut database).await?;
        let committed = Instant::now();
        entries.try_next().await?;
        delays.push(committed.elapsed());
    }
    lab.report.record(DELAY, delays.percentile(99));
    lab.report.limit(DELAY, AtMost(250.0));
    beside_a_snapshot(lab, &client, &mut database).await
}

async fn backlog(lab: &mut Lab, database: &mut PgConnection) -> Result<()> {
    let workload = lab.workload(100_000);
    let server = lab.fresh_server(&[])?;
    lab.report.record((BACKLOG, BULK), load::bulk(&server.client(Quic).await?, workload).await?);
    drop(server);

    lab.fresh_server(&[])?.stop()?;
    stage(lab, database, workload.events).await?;
    lab.checkpoint()?;
    let server = Server::start(lab, &[])?;
    let (began, stored) = (Instant::now(), lab.number("SELECT count(*) FROM leat.log")?);
    until_moved(&server.client(Quic).await?, workload.events).await?;
    lab.report.record((BACKLOG, STAGED), rate(workload.events - stored as u64, began.elapsed()));
    ensure!(lab.number("SELECT count(*) FROM leat.log")? as u64 == workload.events, "events were doubled");
    Ok(())
}

/// Moved rows stay in the table, dead, while a snapshot is held. They would cost the most when each look finds little.
async fn beside_a_snapshot(lab: &mut Lab, client: &Client, database: &mut PgConnection) -> Result<()> {
    let mut holder = PgConnection::connect(&lab.postgres.url()).await?;
    let (before, after) = ("before", "beside 200,000 dead rows");
    for case in [before, after] {
        if case == after {
            let hold = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT pg_current_xact_id()";
            sqlx::raw_sql(hold).execute(&mut holder).await?;
            let last = lab.number("SELECT max(position) FROM leat.log")? as u64 + lab.scaled(200_000);
            stage(lab, database, lab.scaled(200_000)).await?;
            until_moved(client, last).await?;
            lab.checkpoint()?;
        }
        for _ in lab.rounds.clone() {
            let (events, began) = (lab.scaled(5_000), Instant::now());
            let last = lab.number("SELECT max(position) FROM leat.log")? as u64 + events;
            for _ in 0..events {
                sqlx::query("SELECT leat.append('steady', 'Measured', '{}')").execute(&mut *database).await?;
            }
            until_moved(client, last).await?;
            lab.report.record((STEADY, case), rate(events, began.elapsed()));
        }
    }
    lab.report.compare((STEADY, after), before, AtLeast(0.8));
    Ok(())
}

/// Events of 256 bytes. Their commits are not what is measured, so they do not wait for the disk.
async fn stage(lab: &Lab, database: &mut PgConnection, events: u64) -> Result<()> {
    let streams = lab.scaled(STREAMS);
    let sql = format!(
        "DO $$ BEGIN FOR n IN 1..{events} LOOP
            PERFORM leat.append('staged-' || n % {streams}, 'Measured', to_json(lpad(n::text, 254, 'x')));
            SET LOCAL synchronous_commit = off;
            COMMIT;
        END LOOP; END $$"
    );
    sqlx::raw_sql(AssertSqlSafe(sql)).execute(database).await?;
    Ok(())
}

/// Polls, since a subscriber would have to receive every event, and that is not what is measured.
async fn until_moved(client: &Client, position: u64) -> Result<()> {
    let newest = || client.read(Read::new(Source::all()).backwards().limit(1));
    while newest().try_next().await?.is_none_or(|entry| entry.offset < position) {
        sleep(Duration::from_millis(25)).await;
    }
    Ok(())
}
