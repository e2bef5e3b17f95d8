//! `leat scavenge`.

use std::time::Duration;

use clap::Args;
use clap::builder::BoolishValueParser;
use leat_client::{Client, ScavengeInfo, ScavengeState, Uuid};
use serde_json::json;

use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::output::{Format, Output, advise, events, progress};
use crate::{line, table};

const POLL_PAUSE: Duration = Duration::from_millis(200);

#[derive(Args)]
pub struct Scavenge {
    /// Return only when it has ended
    #[arg(long, env = "LEAT_WAIT", value_parser = BoolishValueParser::new())]
    wait: bool,

    /// Start none, and show the newest
    #[arg(long, conflicts_with = "stop")]
    status: bool,

    /// Start none, and stop the one that is running
    #[arg(long)]
    stop: bool,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    connection: Connection,
}

impl Scavenge {
    pub(crate) async fn run(self, output: &mut Output) -> Result<()> {
        let client = &self.connection.open().await?;
        let running = if self.stop {
            match client.stop_scavenge().await? {
                Some(id) => advise(format_args!("Stopped scavenge {id}")),
                None => advise("No scavenge is running"),
            }
            None
        } else if self.status {
            client
                .scavenge_info()
                .await?
                .filter(|info| info.state == ScavengeState::Running)
                .map(|info| info.id)
        } else {
            let start = client.start_scavenge().await?;
            match start.already_running {
                true => advise(format_args!("Scavenge {} is already running", start.id)),
                false => advise(format_args!("Started scavenge {}", start.id)),
            }
            Some(start.id)
        };
        if let Some(id) = running.filter(|_| self.wait) {
            await_end(client, id).await?;
        }
        if !self.status && !self.format.json {
            return Ok(());
        }
        match client.scavenge_info().await? {
            Some(info) => self.print(&info, output)?,
            None => advise("There has been no scavenge"),
        }
        Ok(())
    }

    fn print(&self, info: &ScavengeInfo, output: &mut Output) -> Result<()> {
        let state = match info.state {
            ScavengeState::Running => "running",
            ScavengeState::Complete => "complete",
            ScavengeState::Stopped => "stopped",
            ScavengeState::Failed => "failed",
            _ => "unknown",
        };
        let id = info.id.to_string();
        if self.format.json {
            let ended = info.ended.map(line::time);
            return output
                .json(&json!({ "id": id, "state": state, "removed": info.removed, "ended": ended }));
        }
        output.line(table::facts([
            ("Scavenge", Some(id)),
            ("State", Some(state.into())),
            ("Removed", Some(events(info.removed))),
            ("Ended", info.ended.map(table::time)),
        ]))
    }
}

async fn await_end(client: &Client, id: Uuid) -> Result<()> {
    let spinner = progress(None);
    loop {
        let Some(info) = client.scavenge_info().await?.filter(|info| info.id == id) else {
            spinner.finish_and_clear();
            advise("The scavenge has ended, and another has been started since");
            return Ok(());
        };
        let removed = format!("{} removed", events(info.removed));
        match info.state {
            ScavengeState::Running => spinner.set_message(removed),
            ScavengeState::Complete => {
                spinner.finish_and_clear();
                advise(format_args!("The scavenge is complete, with {removed}"));
                return Ok(());
            }
            ScavengeState::Stopped => {
                return Err(Failure::new(
                    Exit::Conflict,
                    format_args!("the scavenge was stopped, with {removed}"),
                ));
            }
            _ => {
                return Err(
                    Failure::new(Exit::Fault, "the scavenge failed").note("the server's log has the cause")
                );
            }
        }
        tokio::time::sleep(POLL_PAUSE).await;
    }
}
