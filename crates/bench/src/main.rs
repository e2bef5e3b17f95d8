//! Measures a `leat` binary, as a separate process on a throwaway PostgreSQL with durable settings.
//!
//! It knows only the wire protocol. Every run checks its counts, so a fast wrong answer fails.

mod scenarios;
mod server;
mod wire;
mod xmtp;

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
    /// A million topics added to one XMTP stream and removed, beside a stream that gets envelopes
    Topics,
    /// From an XMTP publish to its delivery, beside 5,000 idle streams
    Latency,
    /// The replay of XMTP waves of 1,000 to 100,000 topics
    Catchup,
}

impl Scenario {
    fn is_xmtp(self) -> bool {
        self >= Self::Topics
    }
}

/// What a scenario measured: names, each with its unit, and their values.
type Figures = Vec<(String, f64)>;

/// Events are 256 bytes long, in 10,000 streams of 10 categories.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// What to measure [default: everything]
    scenarios: Vec<Scenario>,
    /// How many events each scenario handles
    #[arg(long, default_value_t = 200_000, value_parser = clap::value_parser!(u64).range(1..))]
    events: u64,
    /// How much of their full size the XMTP scenarios have
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..=100))]
    xmtp_percent: u64,
    /// How many topics each Mutate of the topics scenario has
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u64).range(5_000..=100_000))]
    mutate_topics: u64,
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
    let binary = match &options.binary {
        Some(binary) => binary.clone(),
        None => std::env::current_exe()?.with_file_name("leat"),
    };
    let is_chosen =
        |scenario: &Scenario| options.scenarios.is_empty() || options.scenarios.contains(scenario);
    let chosen: Vec<Scenario> = Scenario::value_variants().iter().copied().filter(is_chosen).collect();
    let cluster = Cluster::create(&[])?;

    let mut table: Vec<(String, Vec<f64>)> = Vec::new();
    for run in 1..=options.runs {
        // Single appends and each XMTP scenario get a log of their own. The rest share the one that the bulk append fills.
        for sharing in chosen.chunk_by(|earlier, later| *earlier != Scenario::Append && !later.is_xmtp()) {
            let flags = if sharing[0].is_xmtp() { xmtp::FLAGS } else { &[] };
            let server = Server::start(&binary, &cluster, flags).await?;
            if sharing[0] > Scenario::Bulk && !sharing[0].is_xmtp() {
                measure(Scenario::Bulk, &server, &options).await?;
            }
            for &scenario in sharing {
                for (figure, value) in measure(scenario, &server, &options).await? {
                    let name = format!("{scenario:?}, {figure}");
                    eprintln!("run {run}: {name}: {value:.1}");
                    match table.iter_mut().find(|(known, _)| *known == name) {
                        Some((_, values)) => values.push(value),
                        None => table.push((name, vec![value])),
                    }
                }
            }
        }
    }

    let width = table.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    println!("{:width$} {:>10} {:>10} {:>10}", "", "median", "least", "most");
    for (name, mut values) in table {
        values.sort_by(f64::total_cmp);
        let (median, least, most) = (values[(values.len() - 1) / 2], values[0], values[values.len() - 1]);
        println!("{name:width$} {median:>10.1} {least:>10.1} {most:>10.1}");
    }
    Ok(())
}

async fn measure(scenario: Scenario, server: &Server, options: &Options) -> Result<Figures> {
    let (events, percent) = (options.events, options.xmtp_percent);
    let rate = |took: Duration| vec![("events/s".to_owned(), events as f64 / took.as_secs_f64())];
    let run = async {
        match scenario {
            Scenario::Append => scenarios::append(server, events).await.map(rate),
            Scenario::Bulk => scenarios::bulk(server, events).await.map(rate),
            Scenario::Category => scenarios::category(server, events).await.map(rate),
            Scenario::Drain => scenarios::drain(server, events).await.map(rate),
            Scenario::Index => scenarios::index(server, events).await.map(rate),
            Scenario::Topics => xmtp::topics(server, percent, options.mutate_topics).await,
            Scenario::Latency => xmtp::latency(server, percent).await,
            Scenario::Catchup => xmtp::catchup(server, percent).await,
        }
    };
    let outcome = tokio::time::timeout(SCENARIO_TIME_MAX, run).await.unwrap_or_else(|late| Err(late.into()));
    outcome.with_context(|| format!("{scenario:?} failed"))
}
