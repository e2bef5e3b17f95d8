//! Appends. Every turn starts on an empty store.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use leat_cli::load::{self, BATCH, EVENT_TYPE, Workload, rate};
use tempfile::NamedTempFile;

use crate::lab::{CLIENTS, Lab};
use crate::peers::message_db::MessageDb;
use crate::peers::nats::Nats;
use crate::peers::redis::Redis;
use crate::peers::{self, bare, kurrent, message_db, nats, redis};
use crate::processor::share_out;
use crate::report::Bound::{AtLeast, AtMost};
use crate::report::Name;
use crate::server::{Server, TRANSPORTS, Transport};

pub const MANY_CLIENTS: &str = "Single appends from 64 clients, events/s";
const ONE_CLIENT: &str = "One append at a time, mean ms";
pub const BULK: &str = "Bulk append, events/s";
const FILE: &str = "leat append FILE";
const MANY_CLIENTS_TIME: &str = "Processor µs for one of the 64 clients' appends";
const ONE_CLIENT_TIME: &str = "Processor µs for a lone client's append";
const IDLE: (&str, &str) = ("Idle server", "resident MiB");

pub async fn append(lab: &mut Lab) -> Result<()> {
    let message_db = MessageDb::install(lab)?;
    for _ in lab.short_rounds() {
        let many = lab.workload(40_000);
        for (transport, name) in TRANSPORTS {
            let server = lab.fresh_server(&[])?;
            lab.report.record(IDLE, server.resident_mib()?);
            let rate =
                append_singly(lab, &server, transport, CLIENTS, many, (MANY_CLIENTS_TIME, name)).await?;
            lab.report.record((MANY_CLIENTS, name), rate);
        }
        let rate = kurrent::append(&lab.fresh_server(&[])?, many, CLIENTS).await?;
        lab.report.record((MANY_CLIENTS, kurrent::NAME), rate);
        lab.clear()?;
        // It locks the category for each write, so more clients do not make it faster.
        let mut best = 0.0_f64;
        for clients in [4, 8, 16, CLIENTS] {
            best = best.max(message_db.append(many, clients).await?);
        }
        lab.report.record((MANY_CLIENTS, message_db::NAME), best);
        lab.report.record((MANY_CLIENTS, redis::NAME), Redis::start()?.append(many, CLIENTS).await?);
        lab.report.record((MANY_CLIENTS, nats::NAME), Nats::start().await?.append(many, CLIENTS).await?);

        let lone = Workload::new(lab.scaled(2_000), lab.scaled(100));
        for (transport, name) in TRANSPORTS {
            let server = lab.fresh_server(&[])?;
            let rate = append_singly(lab, &server, transport, 1, lone, (ONE_CLIENT_TIME, name)).await?;
            lab.report.record((ONE_CLIENT, name), 1e3 / rate);
        }
        let rate = bare::append(lab, lone, 1).await?;
        lab.report.record((ONE_CLIENT, bare::STATEMENT), 1e3 / rate);
    }
    for (_, name) in TRANSPORTS {
        lab.report.compare((MANY_CLIENTS, name), message_db::NAME, AtLeast(4.0));
    }
    for (_, name) in TRANSPORTS {
        lab.report.compare((ONE_CLIENT, name), bare::STATEMENT, AtMost(1.5));
    }
    lab.report.limit(IDLE, AtMost(40.0));
    Ok(())
}

async fn append_singly(
    lab: &mut Lab,
    server: &Server,
    transport: Transport,
    clients: usize,
    workload: Workload,
    time: Name<'_>,
) -> Result<f64> {
    let clients = server.clients(transport, clients).await?;
    let appends = load::append_singly(clients.clone(), workload);
    let rate = share_out(lab, server, time, workload.events, appends).await?;
    load::verify(&clients[0], workload).await.map(|()| rate)
}

pub async fn bulk(lab: &mut Lab) -> Result<()> {
    for _ in lab.short_rounds() {
        let workload = lab.workload(100_000);
        for (transport, name) in TRANSPORTS {
            let server = lab.fresh_server(&[])?;
            lab.report.record((BULK, name), load::bulk(&server.client(transport).await?, workload).await?);
        }
        let rate = append_file(lab, workload).await?;
        lab.report.record((BULK, FILE), rate);
        lab.clear()?;
        let rate = bare::append(lab, workload, BATCH).await?;
        lab.report.record((BULK, bare::STATEMENT), rate);
        let rate = bare::copy(lab, workload).await?;
        lab.report.record((BULK, bare::COPY), rate);
    }
    for (_, name) in TRANSPORTS {
        lab.report.compare((BULK, name), bare::STATEMENT, AtLeast(0.8));
    }
    lab.report.compare((BULK, FILE), bare::COPY, AtLeast(0.5));
    Ok(())
}

async fn append_file(lab: &Lab, workload: Workload) -> Result<f64> {
    let (server, file) = (lab.fresh_server(&[])?, NamedTempFile::new()?);
    let mut lines = BufWriter::new(File::create(&file)?);
    for event in 0..workload.events {
        let (stream, data) = (workload.stream_of(event), Workload::data(event));
        writeln!(lines, r#"{{"stream":"{stream}","type":"{EVENT_TYPE}","data":{data}}}"#)?;
    }
    lines.flush()?;
    let began = Instant::now();
    peers::run(
        Command::new(&lab.binary).args(["append", "--url", &server.url(Transport::Quic)]).arg(file.path()),
    )?;
    let rate = rate(workload.events, began.elapsed());
    load::verify(&server.client(Transport::Grpc).await?, workload).await.map(|()| rate)
}
