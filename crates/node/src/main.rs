//! The `leat` command: settings, wiring and telemetry.

mod membership;
mod port;
mod security;
mod serve;
mod settings;
mod xmtp;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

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
    #[command(flatten)]
    Client(leat_cli::Command),
}

#[tokio::main]
async fn main() -> ExitCode {
    security::choose_tls_provider();
    match leat_cli::parse::<Cli>().command {
        Command::Client(command) => command.run::<Cli>().await,
        Command::Serve(settings) => match serve::run(&settings).await {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => {
                settings.log_format.report_fatal(&error);
                ExitCode::FAILURE
            }
        },
    }
}
