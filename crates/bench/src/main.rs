//! Measures a `leat` binary, as a separate process on a throwaway PostgreSQL with durable settings.
//!
//! It knows only the wire protocol. Every run checks its counts, so a fast wrong answer fails.

mod scenarios;
mod server;
mod wire;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use leat_testkit::Cluster;

use crate::server::Server;

const SCENARIO_TIME_MAX: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Scenario {
    /// 64 concurrent appenders, one event and an expected revision in each call
    Append,
    /// Up to 100 events in each append, pipelined on one BatchAppend call
    Bulk,
    /// One reader of one category at a time, through its $idx-ce- index
    Category,
    /// A new group on $idx-all, drained by 4 consumers that ack
    Drain,
    /// The build of an index with one field, taken from the event's data
    Index,
}

/// Events are 256 bytes long, in 10,000 streams of 10 categories.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// What to measure [default: everything]
    scenarios: Vec<Scenario>,
    /// How many events each scenario handles
    #[arg(long, default_value_t = 200_000, value_parser = clap::value_parser!(u64).range(1..))]
    events: u64,
    /// How often to measure each; the median is reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u8).range(1..))]
    runs: u8,
    /// The server to measure [default: this checkout's release build]
    #[arg(long)]
    binary: Option<PathBuf>,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    let binary = match options.binary {
        Some(binary) => binary,
        None => std::env::current_exe()?.with_file_name("leat"),
    };
    let is_chosen =
        |scenario: &Scenario| options.scenarios.is_empty() || options.scenarios.contains(scenario);
    let chosen: Vec<Scenario> = Scenario::value_variants().iter().copied().filter(is_chosen).collect();
    let cluster = Cluster::create(&[])?;

    let mut rates: BTreeMap<Scenario, Vec<f64>> = BTreeMap::new();
    for run in 1..=options.runs {
        // Single appends get a log of their own. The rest share the one that the bulk append fills.
        for sharing in chosen.chunk_by(|earlier, _| *earlier != Scenario::Append) {
            let server = Server::start(&binary, &cluster).await?;
            if sharing[0] > Scenario::Bulk {
                measure(Scenario::Bulk, &server, options.events).await?;
            }
            for &scenario in sharing {
                let rate = measure(scenario, &server, options.events).await?;
                eprintln!("run {run}: {scenario:?} {rate:.0} events/s");
                rates.entry(scenario).or_default().push(rate);
            }
        }
    }

    println!("{:<10} {:>10} {:>10} {:>10}", "events/s", "median", "slowest", "fastest");
    for (scenario, mut rates) in rates {
        rates.sort_by(f64::total_cmp);
        let (median, slowest, fastest) = (rates[(rates.len() - 1) / 2], rates[0], rates[rates.len() - 1]);
        println!("{:<10} {median:>10.0} {slowest:>10.0} {fastest:>10.0}", format!("{scenario:?}"));
    }
    Ok(())
}

/// In events per second.
async fn measure(scenario: Scenario, server: &Server, events: u64) -> Result<f64> {
    let run = async {
        match scenario {
            Scenario::Append => scenarios::append(server, events).await,
            Scenario::Bulk => scenarios::bulk(server, events).await,
            Scenario::Category => scenarios::category(server, events).await,
            Scenario::Drain => scenarios::drain(server, events).await,
            Scenario::Index => scenarios::index(server, events).await,
        }
    };
    let outcome = tokio::time::timeout(SCENARIO_TIME_MAX, run).await.unwrap_or_else(|late| Err(late.into()));
    Ok(events as f64 / outcome.with_context(|| format!("{scenario:?} failed"))?.as_secs_f64())
}
