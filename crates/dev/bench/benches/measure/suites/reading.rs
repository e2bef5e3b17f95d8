//! Reads, groups, indexes and subscriptions.

use std::time::Instant;

use anyhow::Result;
use futures_util::TryStreamExt;
use leat_cli::load::{self, CATEGORIES, CONSUMERS, LatencyProbe, REGIONS, Tally, Workload, rate};
use leat_client::{Client, FieldType, IndexDefinition, Strategy};

use crate::lab::Lab;
use crate::peers::message_db::MessageDb;
use crate::peers::nats::Nats;
use crate::peers::redis::Redis;
use crate::peers::{kurrent, message_db, nats, redis};
use crate::processor::share_out;
use crate::report::Bound::{AtLeast, AtMost};
use crate::server::{GRPC, Server, TRANSPORTS, Transport};

pub const READ: &str = "Reading one category, events/s";
pub const DRAIN: &str = "A group draining it, events/s";
const READ_TIME: &str = "Processor µs for an event that is read";
const DRAIN_TIME: &str = "Processor µs for an event that is drained";
const ORDERED: &str = "Leat on gRPC, Ordered";
const LIVE: &str = "Append to delivery, p99 ms";
const FAN_OUT: &str = "One stream to 1,000 subscribers, deliveries/s";
const FAN_OUT_READS: (&str, &str) = ("The same", "database transactions for each append");
const DISK: (&str, &str) = ("Disk", "bytes an event");
const INDEX: (&str, &str) = ("Building an index with one field", "events/s");

/// Each round takes another category, for all rivals alike.
pub async fn backlog(lab: &mut Lab) -> Result<()> {
    let (workload, server) = (lab.workload(2_000_000), lab.fresh_server(&[])?);
    load::bulk(&server.client(Transport::Grpc).await?, workload).await?;
    let (message_db, redis, nats) = (MessageDb::install(lab)?, Redis::start()?, Nats::start().await?);
    tokio::try_join!(message_db.fill(workload), redis.fill(workload), nats.fill(workload))?;
    lab.settle()?;
    let size = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relnamespace = 'leat'::regnamespace AND relkind = 'r'";
    lab.report.record(DISK, lab.number(size)? / workload.events as f64);

    for category in lab.short_rounds().map(|round| round % CATEGORIES) {
        let events = workload.tally_of(category).events;
        // Or the first to read would bring the pages into PostgreSQL's buffers for the second.
        load::read(&server.client(Transport::Grpc).await?, workload, category).await?;
        for (transport, name) in TRANSPORTS {
            let client = server.client(transport).await?;
            let read = load::read(&client, workload, category);
            let rate = share_out(lab, &server, (READ_TIME, name), events, read).await?;
            lab.report.record((READ, name), rate);
        }
        for (transport, name) in TRANSPORTS {
            let clients = server.clients(transport, CONSUMERS).await?;
            let drain = load::drain(&clients, workload, category, Strategy::RoundRobin);
            let rate = share_out(lab, &server, (DRAIN_TIME, name), events, drain).await?;
            lab.report.record((DRAIN, name), rate);
        }
        let report = &mut lab.report;
        let clients = server.clients(Transport::Grpc, CONSUMERS).await?;
        report.record((DRAIN, ORDERED), load::drain(&clients, workload, category, Strategy::Ordered).await?);
        report.record((DRAIN, kurrent::NAME), kurrent::drain(&server, workload, category).await?);
        message_db.read(workload, category).await?;
        report.record((READ, message_db::NAME), message_db.read(workload, category).await?);
        report.record((DRAIN, redis::NAME), redis.drain(workload, category).await?);
        report.record((DRAIN, nats::NAME), nats.drain(workload, category).await?);
    }
    for (_, name) in TRANSPORTS {
        lab.report.compare((READ, name), message_db::NAME, AtLeast(2.5));
    }
    for (_, name) in TRANSPORTS {
        lab.report.compare((DRAIN, name), nats::NAME, AtLeast(2.0));
        lab.report.compare((DRAIN, name), redis::NAME, AtLeast(1.0));
    }
    lab.report.compare((DRAIN, ORDERED), GRPC, AtLeast(0.5));
    lab.report.compare((DRAIN, kurrent::NAME), GRPC, AtLeast(0.5));
    lab.report.limit(DISK, AtMost(550.0));

    for round in lab.rounds.clone() {
        lab.report.record(INDEX, build_index(&server.client(Transport::Grpc).await?, workload, round).await?);
        lab.settle()?;
    }
    lab.report.limit(INDEX, AtLeast(50_000.0));
    beside_catch_up(lab, &server, workload).await
}

pub async fn build_index(client: &Client, workload: Workload, round: u64) -> Result<f64> {
    let (name, began) = (format!("regions-{round}"), Instant::now());
    let index = client.index(&name);
    index.create(IndexDefinition::new().field("region", FieldType::String, "e => e.value.region")).await?;
    // A read follows the build, so it ends only when that has.
    let found = client.read(format!("$idx-user-{name}:r0")).map_ok(|entry| entry.event.data);
    let found: Tally = found.try_collect().await?;
    let rate = rate(workload.events, began.elapsed());
    index.stop().await?;
    found.check((0..workload.events).step_by(REGIONS as usize).map(Workload::data).collect()).map(|()| rate)
}

async fn beside_catch_up(lab: &mut Lab, server: &Server, history: Workload) -> Result<()> {
    let cases = |name: &str| [format!("{name}, idle"), format!("{name}, catching up")];
    for _ in lab.rounds.clone() {
        for (transport, name) in TRANSPORTS {
            let mut probe =
                LatencyProbe::new(&server.client(transport).await?, &server.client(transport).await?).await?;
            let [idle, busy] = cases(name);
            lab.report.record((LIVE, &idle), probe.idle(lab.scaled(2_000)).await?.percentile(99));
            lab.report.record((LIVE, &busy), probe.beside_catch_up(history).await?.percentile(99));
        }
    }
    for [idle, busy] in TRANSPORTS.map(|(_, name)| cases(name)) {
        lab.report.compare((LIVE, &busy), &idle, AtMost(3.0));
    }
    Ok(())
}

pub async fn fan_out(lab: &mut Lab) -> Result<()> {
    const SUBSCRIBERS: usize = 1_000;
    let transactions = "SELECT xact_commit FROM pg_stat_database WHERE datname = 'postgres'";
    let events = lab.scaled(3_000);
    for _ in lab.rounds.clone() {
        for (transport, name) in TRANSPORTS {
            // What it takes to start and to subscribe is not the cost of being live.
            let mut spent = Vec::new();
            for events in [0, events] {
                let (server, before) = (lab.fresh_server(&[])?, lab.number(transactions)?);
                let (writer, readers) =
                    (server.client(transport).await?, server.clients(transport, 10).await?);
                let rate = load::fan_out(&writer, &readers, SUBSCRIBERS, events).await?;
                // A backend reports its count when it ends.
                server.stop()?;
                spent.push(lab.number(transactions)? - before);
                if events > 0 {
                    lab.report.record((FAN_OUT, name), rate);
                }
            }
            lab.report
                .record(FAN_OUT_READS, (spent[1] - spent[0]) / events.div_ceil(load::FAN_OUT_BATCH) as f64);
        }
    }
    for (_, name) in TRANSPORTS {
        lab.report.limit((FAN_OUT, name), AtLeast(500_000.0));
    }
    // A read for each subscriber would make it a hundred times that.
    lab.report.limit(FAN_OUT_READS, AtMost(SUBSCRIBERS as f64 / 100.0));
    Ok(())
}
