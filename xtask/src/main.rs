//! Development tasks, run as `cargo xtask TASK`.

mod bench;
mod codegen;
mod console;
mod deploy;
mod dist;
mod interop;
mod layers;
mod lint;
mod modules;
mod test;
mod tools;

use std::env;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Development tasks for Leat")]
enum Task {
    /// Run every Rust test, on SQLite and on PostgreSQL
    Test {
        /// Passed on to the tests: parts of their names, or options such as --nocapture
        #[arg(allow_hyphen_values = true)]
        filters: Vec<String>,
    },
    /// Run the stores' suite on the newest PostgreSQL from conda-forge
    NewestPostgres,
    /// Test the server through KurrentDB's Python, Node.js, Go and Java clients and XMTP's bindings, on both stores
    Interop {
        /// Use only this client
        client: Option<interop::Client>,
        /// Run only the tests with this in their name
        #[arg(long)]
        filter: Option<String>,
    },
    /// Check the promises on three nodes and a PostgreSQL, while they are killed, frozen and cut off
    Chaos {
        /// Fixes the faults and the clients' choices [default: random]
        #[arg(long)]
        seed: Option<u64>,
        /// For how long at least, such as 15m
        #[arg(long, default_value = "1m", value_parser = humantime::parse_duration)]
        duration: Duration,
    },
    /// Measure a production build beside Message DB, Redis Streams and NATS JetStream
    #[command(disable_help_flag = true)]
    Bench {
        /// Passed on to the load generator: see --help
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Build or test the web console
    Console { step: console::Step },
    /// Check formatting, lints, licences and the direction of dependencies
    Lint,
    /// Check the manifests with a real Kubernetes API server, and the alerts with promtool
    DeployCheck,
    /// Make a release archive in target/dist, and try what it unpacks to
    Dist {
        /// Pack the build that the tests use, which checks this task in less time
        #[arg(long)]
        debug: bool,
    },
    /// Generate crates/api/wire from the files under proto/
    Codegen {
        /// Change nothing, and fail if the committed code is out of date
        #[arg(long)]
        check: bool,
    },
}

fn main() -> ExitCode {
    // Returning the error would bury it under a backtrace of this program wherever RUST_BACKTRACE is set.
    let outcome = run(Task::parse()).inspect_err(|error| eprintln!("Error: {error:#}"));
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(task: Task) -> Result<()> {
    // Every task names its files from the root of the workspace.
    env::set_current_dir(Path::new(&env::var("CARGO_MANIFEST_DIR")?).join(".."))?;
    match task {
        Task::Test { filters } => test::run(&filters),
        Task::NewestPostgres => test::newest_postgres::run(),
        Task::Interop { client, filter } => interop::run(client, &filter.unwrap_or_default()),
        Task::Chaos { seed, duration } => test::chaos(seed, duration),
        Task::Bench { arguments } => bench::run(&arguments),
        Task::DeployCheck => deploy::check(),
        Task::Dist { debug } => dist::run(debug),
        Task::Console { step } => console::run(step),
        Task::Lint => lint::run(),
        Task::Codegen { check: false } => codegen::write(),
        Task::Codegen { check: true } => codegen::check(),
    }
}
