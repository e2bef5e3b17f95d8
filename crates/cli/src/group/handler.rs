//! Where `leat group consume` sends events, and when they count as handled.

use std::process::{ExitStatus, Stdio};
use std::sync::Arc;

use futures_util::future::pending;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::task::spawn_blocking;

use crate::failure::{Exit, Failure, Result};
use crate::output::{Output, unwritable};
use crate::pipe;

/// What `sh` exits with when it may not run a program, or finds none.
const CANNOT_RUN: [i32; 2] = [126, 127];

#[derive(Clone)]
pub enum Handler {
    /// Stdout is not a pipe. An event is handled once it is written.
    Stdout,
    /// An event is handled once the reader has taken its line out of the pipe.
    Pipe,
    /// An event is handled once this shell command has exited with 0.
    Command(Arc<str>),
}

pub enum Outcome {
    Handled,
    Failed { reason: String },
}

impl Handler {
    pub fn new(command: Option<&str>) -> Self {
        match command {
            Some(command) => Self::Command(command.into()),
            None if pipe::stdout_is_pipe() => Self::Pipe,
            None => Self::Stdout,
        }
    }

    /// How many events the handler takes at once. A reader such as `head` empties the pipe into its buffer, so with
    /// several lines in the pipe, nobody could tell which of them it has used.
    pub fn batch_max(&self) -> usize {
        match self {
            Self::Stdout => usize::MAX,
            Self::Pipe | Self::Command(_) => 1,
        }
    }

    /// Each line is an event's JSON. An error means that no further event can be handled.
    pub async fn handle(self, lines: Vec<String>) -> Result<Outcome> {
        if let Self::Command(command) = &self {
            return run(command, lines.join("\n") + "\n").await;
        }
        let printing = spawn_blocking(move || {
            let mut output = Output::new();
            for line in &lines {
                output.json_text(line)?;
            }
            output.flush()?;
            if let Self::Pipe = self {
                pipe::wait_until_taken().map_err(unwritable)?;
            }
            Ok(Outcome::Handled)
        });
        printing.await.map_err(|error| Failure::new(Exit::Fault, error))?
    }
}

async fn run(command: &str, input: String) -> Result<Outcome> {
    let status = exit_status(command, input).await;
    let status = status.map_err(|error| Failure::new(Exit::Fault, error).at("cannot run sh for --exec"))?;
    if status.success() {
        Ok(Outcome::Handled)
    } else if pipe::is_closed() {
        // The command shares our stdout, so the closed pipe probably made it fail, and not its event.
        Err(Failure::quiet(Exit::PipeClosed))
    } else if status.code().is_some_and(|code| CANNOT_RUN.contains(&code)) {
        // Going on would park every event of the group.
        Err(Failure::new(Exit::Usage, format!("the shell could not run the command of --exec ({status})")))
    } else {
        Ok(Outcome::Failed { reason: format!("the command failed ({status})") })
    }
}

async fn exit_status(command: &str, input: String) -> std::io::Result<ExitStatus> {
    let mut child = Command::new("sh").args(["-c", "--", command]).stdin(Stdio::piped()).spawn()?;
    let stdin = child.stdin.take();
    let write_input = async {
        if let Some(mut stdin) = stdin {
            // A command need not read its event.
            _ = stdin.write_all(input.as_bytes()).await;
        }
        pending().await
    };
    tokio::select! {
        status = child.wait() => status,
        never = write_input => never,
    }
}
