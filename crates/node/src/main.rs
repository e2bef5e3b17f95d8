//! The `leat` command: settings, wiring and telemetry.

mod import;
mod membership;
mod memory;
mod options;
mod port;
mod security;
mod serve;
mod settings;
mod xmtp;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The server starts this program with these arguments to run an index's scripts. It is no command for users.
const SCRIPT_WORKER_ARGUMENTS: &[&str] = &["index-worker"];

#[derive(Parser)]
#[command(version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the server
    Serve(settings::Serve),
    /// Copy a whole log from KurrentDB, Message DB or Leat into an empty database
    Import(import::Import),
    #[command(flatten)]
    Client(leat_cli::Command),
}

fn main() -> ExitCode {
    // Checked before the runtime starts its threads, which a worker has no use for.
    if std::env::args_os().skip(1).eq(SCRIPT_WORKER_ARGUMENTS.iter().copied()) {
        return leat_script::run_worker();
    }
    run_command()
}

#[tokio::main]
async fn run_command() -> ExitCode {
    security::choose_tls_provider();
    match leat_cli::parse::<Cli>().command {
        Command::Client(command) => command.run::<Cli>().await,
        Command::Import(import) => import.run().await,
        Command::Serve(settings) => match serve::run(&settings).await {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                settings.log_format.report_fatal(&error);
                ExitCode::FAILURE
            }
        },
    }
}
