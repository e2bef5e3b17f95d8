//! `leat index`.

mod view;

use std::time::Duration;

use anyhow::Context;
use clap::builder::BoolishValueParser;
use clap::{Args, Subcommand};
use leat_client::{Client, FieldType, IndexDefinition, IndexState, Source};

use crate::confirm::Confirmation;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::output::{Format, Output, advise, events, progress, warn};
use crate::table::count;

const POLL_PAUSE: Duration = Duration::from_millis(100);

const FIELD_TYPES: [(FieldType, &str); 4] = [
    (FieldType::String, "string"),
    (FieldType::Double, "double"),
    (FieldType::Int32, "int32"),
    (FieldType::Int64, "int64"),
];

#[derive(Args)]
pub struct Indexes {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Define an index over all events, past and future; it is read as '$idx-user-NAME'
    #[command(after_help = r#"Examples:
  leat index create large --filter 'e => e.value.total > 100' --wait
  leat index create orders --filter 'e => e.schema.name == "OrderPlaced"' --field 'country=e => e.value.country'
  leat read '$idx-user-orders:country=nl'"#)]
    Create {
        #[command(flatten)]
        index: Named,
        #[command(flatten)]
        definition: Definition,
        #[command(flatten)]
        wait: Wait,
        /// Build nothing until `leat index start`
        #[arg(long, env = "LEAT_STOPPED", conflicts_with = "wait", value_parser = BoolishValueParser::new())]
        stopped: bool,
    },
    /// Show the indexes with their progress
    List(Format),
    /// Show an index's definition, progress and latest script failures
    Info {
        #[command(flatten)]
        index: Named,
        #[command(flatten)]
        format: Format,
    },
    /// Go on building an index from where it was stopped
    Start {
        #[command(flatten)]
        index: Named,
        #[command(flatten)]
        wait: Wait,
    },
    /// Stop building an index and end its readers; its entries are kept
    Stop(Named),
    /// Leave out the event that halts an index, and go on building it
    Skip {
        #[command(flatten)]
        index: Named,
        /// Skip only if the index is halted at this position
        position: Option<u64>,
        #[command(flatten)]
        wait: Wait,
    },
    /// Remove an index and the groups on it
    Delete {
        #[command(flatten)]
        index: Named,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(Args)]
struct Named {
    /// The index's name: lowercase letters, digits, underscores and dashes
    name: String,
}

#[derive(Args)]
struct Wait {
    /// Return only when the index is built
    #[arg(long, env = "LEAT_WAIT", value_parser = BoolishValueParser::new())]
    wait: bool,
}

#[derive(Args)]
#[group(required = true)]
struct Definition {
    /// A JavaScript function that says whether an event belongs
    #[arg(long, env = "LEAT_FILTER", value_name = "SCRIPT")]
    filter: Option<String>,

    /// A value to look events up by, of type string (the default), double, int32 or int64; it can be repeated
    #[arg(long = "field", env = "LEAT_FIELD", value_name = "NAME[:TYPE]=SCRIPT", value_parser = field)]
    fields: Vec<(String, FieldType, String)>,
}

impl Definition {
    fn into_definition(self) -> IndexDefinition {
        let mut definition = IndexDefinition::new();
        definition.filter = self.filter;
        self.fields
            .into_iter()
            .fold(definition, |definition, (name, kind, script)| definition.field(name, kind, script))
    }
}

pub(crate) fn field(text: &str) -> anyhow::Result<(String, FieldType, String)> {
    // If the user left out `NAME=`, the first `=` belongs to the script's `=>`.
    let parts = text.split_once('=').filter(|(_, script)| !script.starts_with('>'));
    let (head, script) = parts.context("write it like 'total:int32=e => e.value.total'")?;
    let (name, kind) = head.split_once(':').unwrap_or((head, "string"));
    let known = FIELD_TYPES.into_iter().find(|(_, known)| known.eq_ignore_ascii_case(kind.trim()));
    let (kind, _) = known.context("the type must be string, double, int32 or int64")?;
    Ok((name.trim().into(), kind, script.trim().into()))
}

impl Indexes {
    pub(crate) async fn run(self, output: &mut Output) -> Result<()> {
        let client = &self.connection.open().await?;
        match self.command {
            Command::Create { index: Named { name }, definition, wait, stopped } => {
                let (index, definition) = (client.index(&name), definition.into_definition());
                if stopped {
                    index.create_stopped(definition).await?
                } else {
                    index.create(definition).await?
                }
                advise(format_args!("Created index {name}; read it as '{}'", Source::index(&name).name));
                wait.until_built(client, &name).await?;
            }
            Command::List(format) => match client.indexes().await? {
                indexes if format.json => {
                    indexes.iter().try_for_each(|index| output.json(&view::json(index)))?
                }
                indexes if indexes.is_empty() => {
                    advise("There are no indexes; `leat index create` makes one")
                }
                indexes => output.line(view::list(&indexes))?,
            },
            Command::Info { index, format } => match client.index(index.name).info().await? {
                info if format.json => output.json(&view::json(&info))?,
                info => output.line(view::details(&info))?,
            },
            Command::Start { index: Named { name }, wait } => {
                client.index(&name).start().await?;
                advise(format_args!("Started index {name}"));
                wait.until_built(client, &name).await?;
            }
            Command::Stop(Named { name }) => {
                client.index(&name).stop().await?;
                advise(format_args!("Stopped index {name}"));
            }
            Command::Skip { index: Named { name }, position, wait } => {
                let index = client.index(&name);
                let position = match position {
                    Some(position) => Some(position),
                    None => index.info().await?.halted_at,
                };
                let Some(position) = position else {
                    return Err(Failure::new(Exit::Conflict, format_args!("index {name} is not halted")));
                };
                index.skip(position).await?;
                advise(format_args!("Index {name} goes on without the event at position {position}"));
                wait.until_built(client, &name).await?;
            }
            Command::Delete { index: Named { name }, confirmation } => {
                confirmation.ask(lost_groups(client, &name)).await?;
                client.index(&name).delete().await?;
                advise(format_args!("Deleted index {name}"));
            }
        }
        Ok(())
    }
}

/// Says which groups go with the index, if any do.
async fn lost_groups(client: &Client, name: &str) -> Result<Option<String>> {
    let source = Source::index(name).name;
    let is_on_index = |read: &str| read.split_once(':').map_or(read, |(index, _)| index) == source;
    let mut lost = Vec::new();
    for group in client.groups(None).await? {
        if is_on_index(&group.reads) {
            lost.push(format!("{} on {} ({} parked)", group.name, group.source, count(group.parked)));
        }
    }
    if lost.is_empty() {
        return Ok(None);
    }
    Ok(Some(format!("This deletes index {name}, and these groups with their progress: {}.", lost.join(", "))))
}

impl Wait {
    async fn until_built(&self, client: &Client, name: &str) -> Result<()> {
        if !self.wait {
            return Ok(());
        }
        let index = client.index(name);
        let mut info = index.info().await?;
        // An index that already existed can be live and still behind the head, so wait for its position too.
        let goal = info.head;
        let examined_before = info.events_examined;
        let bar = progress(Some(info.events_total.saturating_sub(examined_before)));
        while info.position < goal || info.state != IndexState::Live {
            if info.state == IndexState::Stopped {
                return Err(Failure::new(
                    Exit::Conflict,
                    format_args!("index {name} was stopped before it was built"),
                ));
            }
            if let Some(halt) = view::halt(&info) {
                return Err(Failure::new(Exit::Conflict, format_args!("index {name} is halted {halt}")));
            }
            bar.set_position(info.events_examined.saturating_sub(examined_before));
            bar.set_message(format!("{} found", events(info.entries)));
            tokio::time::sleep(POLL_PAUSE).await;
            info = index.info().await?;
        }
        bar.finish_and_clear();
        advise(format_args!("Index {name} is built, with {}", events(info.entries)));
        if let Some(failure) = view::last_failure(&info) {
            let times =
                if info.failures == 1 { "once".into() } else { format!("{} times", count(info.failures)) };
            warn(format_args!("its scripts failed {times}, last {failure}"));
        }
        Ok(())
    }
}
