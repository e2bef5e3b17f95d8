//! The `leat` command: settings, wiring and telemetry.

mod security;
mod serve;
mod settings;
mod xmtp;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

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
}

#[tokio::main]
async fn main() -> ExitCode {
    let Command::Serve(settings) = Cli::parse().command;
    let filter =
        EnvFilter::builder().with_env_var("LEAT_LOG").with_default_directive(LevelFilter::INFO.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter.from_env_lossy())
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
    security::choose_tls_provider();
    match serve::run(settings).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("leat: {error:#}");
            ExitCode::FAILURE
        }
    }
}
