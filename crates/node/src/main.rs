//! The `leat` command: settings, wiring and telemetry.

mod membership;
mod port;
mod security;
mod serve;
mod settings;
mod xmtp;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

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
    security::choose_tls_provider();
    match serve::run(&settings).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            settings.log_format.report_fatal(&error);
            ExitCode::FAILURE
        }
    }
}
