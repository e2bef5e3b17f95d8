//! Loading an aggregate's stream, and appending to it, beside Message DB on the same PostgreSQL.

use anyhow::Result;
use leat_cli::load::{self, Operation, Workload, run_operations};
use leat_client::Client;

use crate::delay::DelayingProxy;
use crate::lab::{CLIENTS, Lab};
use crate::peers::message_db::MessageDb;
use crate::peers::{kurrent, message_db};
use crate::processor::share_out;
use crate::report::Bound::AtLeast;
use crate::server::{GRPC, QUIC, Server, Transport};

pub const LOADS: &str = "Reading a stream, best of 16 and 64 clients, streams/s";
pub const COMMANDS: &str = "Reading and appending, best of 16 and 64 clients, commands/s";
const RIVALS: [&str; 4] = [QUIC, GRPC, kurrent::NAME, message_db::NAME];
const MANY: &[usize] = &[16, CLIENTS];

struct Row {
    work: &'static str,
    operation: Operation,
    /// The best of these numbers of clients counts.
    clients: &'static [usize],
    /// Enough for about a third of a second.
    count: u64,
    /// For the ratio of Leat's rate to Message DB's.
    target: f64,
}

const fn row(
    work: &'static str,
    operation: Operation,
    clients: &'static [usize],
    count: u64,
    target: f64,
) -> Row {
    Row { work, operation, clients, count, target }
}

const NEAR: [Row; 4] = [
    row("Reading a stream, one client, streams/s", Operation::Load, &[1], 800, 0.5),
    row(LOADS, Operation::Load, MANY, 3_000, 1.0),
    row("Reading and appending, one client, commands/s", Operation::Command, &[1], 300, 0.6),
    row(COMMANDS, Operation::Command, MANY, 1_300, 2.5),
];

const FAR: [Row; 4] = [
    row("Reading a stream 1 ms away, one client, streams/s", Operation::Load, &[1], 150, 0.8),
    row("Reading a stream 1 ms away, 64 clients, streams/s", Operation::Load, &[CLIENTS], 2_500, 1.5),
    row("Reading and appending 1 ms away, one client, commands/s", Operation::Command, &[1], 70, 0.8),
    row(
        "Reading and appending 1 ms away, 64 clients, commands/s",
        Operation::Command,
        &[CLIENTS],
        1_000,
        2.5,
    ),
];

/// The connections of each rival, which last through all rounds.
struct Rivals {
    server: Server,
    quic: Vec<Client>,
    grpc: Vec<Client>,
    kurrent: Vec<kurrent::Writer>,
    message_db: Vec<message_db::Writer>,
    stored: Workload,
}

impl Rivals {
    async fn connect(server: Server, message_db: &str, stored: Workload) -> Result<Self> {
        Ok(Self {
            quic: server.clients(Transport::Quic, CLIENTS).await?,
            grpc: server.clients(Transport::Grpc, CLIENTS).await?,
            kurrent: kurrent::writers(&server, CLIENTS).await?,
            message_db: message_db::writers(message_db, CLIENTS).await?,
            server,
            stored,
        })
    }

    async fn run(&self, rival: &str, operation: Operation, clients: usize, count: u64) -> Result<f64> {
        let stored = self.stored;
        match rival {
            QUIC => run_operations(self.quic[..clients].to_vec(), stored, operation, count).await,
            GRPC => run_operations(self.grpc[..clients].to_vec(), stored, operation, count).await,
            kurrent::NAME => run_operations(self.kurrent[..clients].to_vec(), stored, operation, count).await,
            _ => run_operations(self.message_db[..clients].to_vec(), stored, operation, count).await,
        }
    }

    async fn best_rate(&self, lab: &Lab, rival: &str, row: &Row) -> Result<f64> {
        let mut best = 0.0_f64;
        for &clients in row.clients {
            best = best.max(self.run(rival, row.operation, clients, lab.scaled(row.count)).await?);
        }
        Ok(best)
    }

    /// After one round that warms the connections, the rivals take turns, and each round begins with another.
    async fn measure(&self, lab: &mut Lab, row: &Row) -> Result<()> {
        for rival in RIVALS {
            self.best_rate(lab, rival, row).await?;
        }
        for round in lab.short_rounds() {
            for rival in RIVALS.into_iter().cycle().skip(round as usize).take(RIVALS.len()) {
                let rate = self.best_rate(lab, rival, row).await?;
                lab.report.record((row.work, rival), rate);
            }
        }
        for rival in [QUIC, GRPC, kurrent::NAME] {
            lab.report.compare((row.work, rival), message_db::NAME, AtLeast(row.target));
        }
        Ok(())
    }

    /// The profile of a row that misses its target.
    async fn profile(&self, lab: &mut Lab, work: &str, operation: Operation, count: u64) -> Result<()> {
        let count = lab.scaled(count);
        for rival in RIVALS {
            share_out(lab, &self.server, (work, rival), count, self.run(rival, operation, CLIENTS, count))
                .await?;
        }
        Ok(())
    }
}

/// On 100,000 streams of ten events.
pub async fn all(lab: &mut Lab) -> Result<()> {
    let stored = Workload::new(10 * lab.scaled(100_000), lab.scaled(100_000));
    let (server, message_db) = (lab.fresh_server(&[])?, MessageDb::install(lab)?);
    let client = server.client(Transport::Grpc).await?;
    tokio::try_join!(load::bulk(&client, stored), message_db.fill(stored))?;
    lab.settle()?;

    let near = Rivals::connect(server, &message_db.url, stored).await?;
    for row in &NEAR {
        near.measure(lab, row).await?;
    }
    near.profile(lab, "Processor µs for one of 64 clients' stream reads", Operation::Load, 10_000).await?;
    near.profile(lab, "Processor µs for one of 64 clients' commands", Operation::Command, 4_000).await?;
    let Rivals { server, message_db: connections, .. } = near;
    drop(connections);
    server.stop()?;

    let proxy = DelayingProxy::to(lab.postgres.port())?;
    let server = Server::start_on(lab, &proxy.reroute(&lab.postgres.url()), &[])?;
    let far = Rivals::connect(server, &proxy.reroute(&message_db.url), stored).await?;
    for row in &FAR {
        far.measure(lab, row).await?;
    }
    Ok(())
}
