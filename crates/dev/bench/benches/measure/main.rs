//! Measures a `leat` binary beside its peers, each a separate process on loopback with durable settings.

mod chart;
mod delay;
mod lab;
mod peers;
mod processor;
mod report;
mod server;
mod suites;
mod xmtp;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum, value_parser};

use crate::lab::Lab;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SUITE_TIME_MAX: Duration = Duration::from_secs(3_600);

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Suite {
    /// Reading a small stream, and appending to it, with the database near and 1 ms away
    Commands,
    /// Costs that must not grow with the log or with the indexes
    Costs,
    /// One event in each append, from 64 clients and from one
    Append,
    /// Batches of 1,000 events, and a file
    Bulk,
    /// `leat import` from each kind of source
    Import,
    /// Its memory with ten times the events, and a hundred times the streams; it needs 12 GB of disk
    ImportMemory,
    /// Reading, consuming and indexing a log of 2M events
    Backlog,
    /// A count for each of 10,000 streams, and appends beside ten idle projections
    Projections,
    /// Listing 5,000 groups on a node that has just started
    Listing,
    /// `leat.append`: its latency, a backlog, and an old snapshot
    Sql,
    /// One stream to 1,000 subscribers
    FanOut,
    /// Three nodes: their rate, their latency, and failover
    Nodes,
    /// Appends and a group while another transaction holds a snapshot for two minutes
    Snapshot,
    /// A million topics, 5,000 idle streams, and waves of up to 100,000 topics
    Xmtp,
    /// Stalled readers, large events and hostile requests, under a budget of 512 MiB
    Memory,
    /// Ten times the streams, groups and data; it needs 12 GB of disk
    Scale,
}

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// What to measure [default: everything]
    suites: Vec<Suite>,
    /// How much of its full size the work has
    #[arg(long, default_value_t = 100, value_parser = value_parser!(u64).range(1..=100))]
    percent: u64,
    /// How often to measure each, or three times that for short work beside a rival; the median counts
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u64).range(1..=10))]
    rounds: u64,
    /// The server to measure [default: this checkout's production build]
    #[arg(long, env = "LEAT_BENCH_BINARY", hide_env = true)]
    binary: PathBuf,
    /// Draw Leat beside its peers in this SVG file, such as docs/performance.svg
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Cargo passes this.
    #[arg(long = "bench", hide = true)]
    _bench: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    // Cargo starts a benchmark in its package, and the user's paths are from the workspace's root.
    std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../.."))?;
    let options = Options::parse();
    let lab = &mut Lab::new(options.binary, options.percent, options.rounds)?;
    let chosen = if options.suites.is_empty() { Suite::value_variants() } else { &options.suites };
    for suite in chosen {
        let run = async {
            match suite {
                Suite::Commands => suites::commands::all(lab).await,
                Suite::Costs => suites::costs::all(lab).await,
                Suite::Append => suites::writing::append(lab).await,
                Suite::Bulk => suites::writing::bulk(lab).await,
                Suite::Import => suites::import::speed(lab).await,
                Suite::ImportMemory => suites::import::memory(lab).await,
                Suite::Backlog => suites::reading::backlog(lab).await,
                Suite::Projections => suites::projections::all(lab).await,
                Suite::Listing => suites::listing::groups(lab).await,
                Suite::Sql => suites::sql::all(lab).await,
                Suite::FanOut => suites::reading::fan_out(lab).await,
                Suite::Nodes => suites::nodes::three(lab).await,
                Suite::Snapshot => suites::nodes::snapshot(lab).await,
                Suite::Xmtp => xmtp::all(lab).await,
                Suite::Memory => suites::memory::all(lab).await,
                Suite::Scale => suites::scale::all(lab).await,
            }
        };
        let outcome = tokio::time::timeout(SUITE_TIME_MAX, run).await.unwrap_or_else(|late| Err(late.into()));
        outcome.with_context(|| format!("{suite:?} failed"))?;
    }
    print!("{}", lab.report.tables());
    if let Some(path) = options.chart {
        std::fs::write(path, chart::draw(&lab.report))?;
    }
    Ok(())
}
