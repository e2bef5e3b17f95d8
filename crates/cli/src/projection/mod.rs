//! `leat projection`.

mod view;

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Args, Subcommand};
use leat_client::{Client, ProjectionFault, ProjectionOptions, ProjectionStatus};

use crate::confirm::Confirmation;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::output::{Format, Output, advise, events, progress};

const POLL_PAUSE: Duration = Duration::from_millis(100);
/// The server's limit.
const SCRIPT_BYTES_MAX: usize = 256 << 10;

#[derive(Args)]
pub struct Projections {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Run a script on real events and show its states and its output; nothing is stored
    Try {
        #[command(flatten)]
        script: Script,
        /// Begin after this position
        #[arg(long, env = "LEAT_AFTER", value_name = "POSITION", default_value_t = 0)]
        after: u64,
        /// How many events to handle
        #[arg(long, env = "LEAT_COUNT", default_value_t = 1_000, value_parser = clap::value_parser!(u32).range(1..=10_000))]
        count: u32,
        #[command(flatten)]
        format: Format,
    },
    /// Run a script on all events, past and future, with your rights
    #[command(after_help = r#"Examples:
  echo 'fromCategory("order").foreachStream().when({ $init: () => 0, $any: n => n + 1 })' > count.js
  leat projection create count count.js --wait
  leat projection state count order-1"#)]
    Create {
        #[command(flatten)]
        projection: Named,
        #[command(flatten)]
        script: Script,
        /// Allow emit, linkTo and linkStreamTo
        #[arg(long, env = "LEAT_EMIT", value_parser = BoolishValueParser::new())]
        emit: bool,
        /// End where the log ends now
        #[arg(long, env = "LEAT_ONE_TIME", conflicts_with = "emit", value_parser = BoolishValueParser::new())]
        one_time: bool,
        /// Do nothing until `leat projection enable`
        #[arg(long, env = "LEAT_STOPPED", conflicts_with = "wait", value_parser = BoolishValueParser::new())]
        stopped: bool,
        #[command(flatten)]
        wait: Wait,
    },
    /// Replace a projection's script, which goes on from the old position and states, with your rights
    Update {
        #[command(flatten)]
        projection: Named,
        #[command(flatten)]
        script: Script,
        /// Allow emit, linkTo and linkStreamTo, or with --emit=false forbid them
        #[arg(long, env = "LEAT_EMIT", num_args = 0..=1, require_equals = true, default_missing_value = "true", value_parser = BoolishValueParser::new())]
        emit: Option<bool>,
        #[command(flatten)]
        wait: Wait,
    },
    /// Show the projections with their lag
    List(Format),
    /// Show a projection's progress, fault, script and log
    Info {
        #[command(flatten)]
        projection: Named,
        #[command(flatten)]
        format: Format,
    },
    /// Print the state of one partition as JSON, or a line for each partition
    State {
        #[command(flatten)]
        projection: Named,
        /// Give '' for a projection without partitions, or for the shared state
        partition: Option<String>,
    },
    /// Go on from the last commit, also after a fault
    Enable {
        #[command(flatten)]
        projection: Named,
        #[command(flatten)]
        wait: Wait,
    },
    /// Stop a projection; its states are kept
    Disable(Named),
    /// Remove a projection's states, hide its output, and start it from the beginning
    Reset {
        #[command(flatten)]
        projection: Named,
        #[command(flatten)]
        confirmation: Confirmation,
        #[command(flatten)]
        wait: Wait,
    },
    /// Remove a projection that is not running, with its states
    Delete {
        #[command(flatten)]
        projection: Named,
        /// Also hide the events that it has emitted
        #[arg(long, env = "LEAT_EMITTED_STREAMS", value_parser = BoolishValueParser::new())]
        emitted_streams: bool,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(Args)]
struct Named {
    /// The projection's name
    name: String,
}

#[derive(Args)]
struct Script {
    /// A JavaScript file, or - for standard input
    file: PathBuf,
}

#[derive(Args)]
struct Wait {
    /// Return only when the projection has reached the present end of the log
    #[arg(long, env = "LEAT_WAIT", value_parser = BoolishValueParser::new())]
    wait: bool,
}

impl Script {
    fn read(&self) -> Result<String> {
        let unusable =
            |cause: String| Failure::new(Exit::BadInput, format_args!("{}: {cause}", self.file.display()));
        let input: Box<dyn Read> = match self.file.to_str() {
            Some("-") => Box::new(io::stdin()),
            _ => Box::new(File::open(&self.file).map_err(|error| unusable(error.to_string()))?),
        };
        let mut script = Vec::new();
        input
            .take(SCRIPT_BYTES_MAX as u64 + 1)
            .read_to_end(&mut script)
            .map_err(|error| unusable(error.to_string()))?;
        if script.len() > SCRIPT_BYTES_MAX {
            return Err(unusable(format!("a script can have {SCRIPT_BYTES_MAX} bytes at most")));
        }
        String::from_utf8(script).map_err(|_| unusable("it is not UTF-8".into()))
    }
}

impl Projections {
    pub(crate) async fn run(self, output: &mut Output) -> Result<()> {
        let client = &self.connection.open().await?;
        match self.command {
            Command::Try { script, after, count, format } => {
                let trial = client.try_projection(script.read()?, after, count).await?;
                if format.json {
                    output.json(&view::trial_json(&trial))?
                } else {
                    output.line(view::trial(&trial))?
                }
                if let Some(fault) = &trial.fault {
                    output.flush()?;
                    return Err(Failure::new(Exit::BadInput, format_args!("the script failed: {fault}")));
                }
            }
            Command::Create { projection: Named { name }, script, emit, one_time, stopped, wait } => {
                let mut options = ProjectionOptions::default();
                (options.emit, options.one_time, options.stopped) = (emit, one_time, stopped);
                client.projection(&name).create(script.read()?, options).await?;
                advise(format_args!("Created projection {name}"));
                wait.until_current(client, &name).await?;
            }
            Command::Update { projection: Named { name }, script, emit, wait } => {
                client.projection(&name).update(script.read()?, emit).await?;
                advise(format_args!("Updated projection {name}"));
                wait.until_current(client, &name).await?;
            }
            Command::List(format) => match client.projections().await? {
                all if format.json => all.iter().try_for_each(|info| output.json(&view::json(info)))?,
                all => output.line(view::list(&all))?,
            },
            Command::Info { projection, format } => match client.projection(projection.name).info().await? {
                info if format.json => output.json(&view::json(&info))?,
                info => output.line(view::details(&info))?,
            },
            Command::State { projection: Named { name }, partition: Some(partition) } => {
                let Some(found) = client.projection(&name).state(&partition).await? else {
                    return Err(Failure::new(
                        Exit::NotFound,
                        format_args!("projection {name} has no state for '{partition}'"),
                    ));
                };
                output.json_text(&found.state)?;
            }
            Command::State { projection, partition: None } => {
                let (projection, mut after) = (client.projection(projection.name), None::<String>);
                while let page = projection.states(after.as_deref()).await?
                    && let Some(last) = page.last()
                {
                    page.iter().try_for_each(|state| output.json(&view::state_json(state)))?;
                    after = Some(last.partition.clone());
                }
            }
            Command::Enable { projection: Named { name }, wait } => {
                client.projection(&name).enable().await?;
                advise(format_args!("Enabled projection {name}"));
                wait.until_current(client, &name).await?;
            }
            Command::Disable(Named { name }) => {
                client.projection(&name).disable().await?;
                advise(format_args!("Disabled projection {name}"));
            }
            Command::Reset { projection: Named { name }, confirmation, wait } => {
                confirmation.ask(loss(client, &name, "It emits again what it has emitted.")).await?;
                client.projection(&name).reset().await?;
                advise(format_args!("Reset projection {name}"));
                wait.until_current(client, &name).await?;
            }
            Command::Delete { projection: Named { name }, emitted_streams, confirmation } => {
                let events = if emitted_streams {
                    "What it has emitted is hidden."
                } else {
                    "What it has emitted stays."
                };
                confirmation.ask(loss(client, &name, events)).await?;
                client.projection(&name).delete(emitted_streams).await?;
                advise(format_args!("Deleted projection {name}"));
            }
        }
        Ok(())
    }
}

async fn loss(client: &Client, name: &str, of_events: &str) -> Result<Option<String>> {
    let info = client.projection(name).info().await?;
    Ok((info.partitions + info.emitted > 0)
        .then(|| format!("This removes the states of projection {name}. {of_events}")))
}

fn faulted(name: &str, fault: &ProjectionFault) -> Failure {
    Failure::new(Exit::Conflict, format_args!("projection {name} is faulted: {fault}"))
}

impl Wait {
    /// Fails for a faulted projection even without waiting, since the server accepts a script that does not compile.
    async fn until_current(&self, client: &Client, name: &str) -> Result<()> {
        let projection = client.projection(name);
        let goal = client.log_info().await?.position;
        let mut info = projection.info().await?;
        let bar = self.wait.then(|| progress(None));
        loop {
            if let Some(fault) = &info.fault {
                return Err(faulted(name, fault));
            }
            let Some(bar) = &bar else { return Ok(()) };
            if info.position >= goal || info.status == ProjectionStatus::Completed {
                bar.finish_and_clear();
                advise(format_args!("Projection {name} is up to date, after {}", events(info.handled)));
                return Ok(());
            } else if info.status != ProjectionStatus::Running {
                return Err(Failure::new(Exit::Conflict, format_args!("projection {name} is not running")));
            }
            bar.set_position(info.handled);
            bar.set_message(format!("{} to look at", events(info.lag_events)));
            tokio::time::sleep(POLL_PAUSE).await;
            info = projection.info().await?;
        }
    }
}
