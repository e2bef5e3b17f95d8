//! What every suite works with.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::Result;
use leat_cli::load::Workload;
use leat_testkit::Cluster;

use crate::report::Report;
use crate::server::Server;

/// As a server of this size would be set up. The rest are PostgreSQL's defaults, `fsync` among them.
const POSTGRES_SETTINGS: &[&str] = &["shared_buffers = 2GB", "max_wal_size = 8GB", "max_connections = 200"];
pub const STREAMS: u64 = 10_000;
pub const CLIENTS: usize = 64;

pub struct Lab {
    pub binary: PathBuf,
    pub postgres: Cluster,
    pub percent: u64,
    pub rounds: Range<u64>,
    pub report: Report,
}

impl Lab {
    pub fn new(binary: PathBuf, percent: u64, rounds: u64) -> Result<Self> {
        let postgres = Cluster::create(POSTGRES_SETTINGS)?;
        Ok(Self { binary, postgres, percent, rounds: 0..rounds, report: Report::default() })
    }

    /// For rivals that are compared. A ratio repeats better over many short rounds than over a few long ones.
    pub fn short_rounds(&self) -> Range<u64> {
        0..3 * self.rounds.end
    }

    pub fn scaled(&self, full: u64) -> u64 {
        (full * self.percent).div_ceil(100)
    }

    pub fn workload(&self, events: u64) -> Workload {
        Workload::new(self.scaled(events), self.scaled(STREAMS))
    }

    /// A server on an empty log. Any earlier one must have ended.
    pub fn fresh_server(&self, flags: &[&str]) -> Result<Server> {
        self.clear()?;
        Server::start(self, flags)
    }

    /// Leaves PostgreSQL nothing of Leat's to work on during another's turn.
    pub fn clear(&self) -> Result<()> {
        self.postgres.psql("DROP SCHEMA IF EXISTS leat CASCADE")?;
        self.checkpoint()
    }

    /// Or the next measurement would pay for writing out the last one's pages.
    pub fn checkpoint(&self) -> Result<()> {
        self.postgres.psql("CHECKPOINT").map(drop)
    }

    /// Does now what autovacuum would do in the middle of a measurement.
    pub fn settle(&self) -> Result<()> {
        self.postgres.psql("VACUUM ANALYZE")?;
        self.checkpoint()
    }

    pub fn number(&self, query: &str) -> Result<f64> {
        Ok(self.postgres.psql(query)?.parse()?)
    }
}
