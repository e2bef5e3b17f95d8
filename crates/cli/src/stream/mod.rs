//! `leat stream`.

mod metadata;
mod view;

use clap::builder::BoolishValueParser;
use clap::{Args, Subcommand};
use leat_client::{Client, ErrorKind, Expected};

use crate::confirm::Confirmation;
use crate::connection::Connection;
use crate::failure::{Exit, Failure, Result};
use crate::listing::{Listed, Listing};
use crate::output::{Format, Output, advise, events, progress};

#[derive(Args)]
#[command(after_help = "Examples:
  leat stream list order-
  leat stream metadata order-1 --max-age 30d
  leat stream erase customer-42")]
pub struct Streams {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Show the streams in the order of their names; those that start with $ only if the prefix does
    List {
        #[command(flatten)]
        listing: Listing,
        /// Show deleted and tombstoned streams too
        #[arg(long, env = "LEAT_DELETED", value_parser = BoolishValueParser::new())]
        deleted: bool,
    },
    /// Show a stream's state, its number of events, and its first and last
    Info {
        /// The stream's name
        name: String,
        #[command(flatten)]
        format: Format,
    },
    /// Show a stream's metadata, or change the parts that are given
    Metadata(metadata::Metadata),
    /// Hide a stream's events until a scavenge removes them; an append brings the stream back
    Delete(Target),
    /// Hide a stream's events, and end the stream for good
    Tombstone {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Remove a stream's events from everywhere now, and end the stream for good
    Erase {
        /// The stream's name
        name: String,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(Args)]
struct Target {
    /// The stream's name
    name: String,
    /// Only if its last event has this revision
    #[arg(long, env = "LEAT_EXPECT", value_name = "REVISION")]
    expect: Option<u64>,
}

impl Target {
    fn expected(&self) -> Expected {
        self.expect.map_or(Expected::Any, Expected::Revision)
    }

    /// The server would tombstone a name that was never written, and so make a mistyped one unusable. A user who may
    /// delete the stream but not read it goes without this check.
    async fn check_exists(&self, client: &Client) -> Result<()> {
        match client.stream_info(&self.name).await {
            Err(error) if error.kind() != ErrorKind::PermissionDenied => Err(error.into()),
            _ => Ok(()),
        }
    }
}

impl Streams {
    pub(crate) async fn run(self, output: &mut Output) -> Result<()> {
        let client = &self.connection.open().await?;
        match self.command {
            Command::List { listing, deleted } => {
                let list = |names: leat_client::Names| {
                    client.streams(if deleted { names.include_deleted() } else { names })
                };
                listing.print("streams", &self.connection, output, list).await?;
            }
            Command::Info { name, format } => match client.stream_info(&name).await? {
                info if format.json => output.json(&info.json())?,
                info => output.line(view::details(&info))?,
            },
            Command::Metadata(metadata) => metadata.run(client, output).await?,
            Command::Delete(target) => {
                target.check_exists(client).await?;
                client.delete_stream(&target.name, target.expected()).await?;
                advise(format_args!(
                    "Deleted stream {}; its events stay in $all until a scavenge",
                    target.name
                ));
            }
            Command::Tombstone { target, confirmation } => {
                target.check_exists(client).await?;
                confirmation.ask(loss(client, &target.name, "hides")).await?;
                client.tombstone_stream(&target.name, target.expected()).await?;
                advise(format_args!(
                    "Tombstoned stream {}; its events stay in $all until a scavenge",
                    target.name
                ));
            }
            Command::Erase { name, confirmation } => {
                confirmation.ask(loss(client, &name, "removes from everywhere")).await?;
                let spinner = progress(None).with_message("Erasing,");
                let removed =
                    client.erase_stream(&name).await.map_err(|error| match error.may_have_applied() {
                        true => {
                            Failure::new(Exit::InDoubt, error).note("run this again to finish the erasure")
                        }
                        false => error.into(),
                    })?;
                spinner.finish_and_clear();
                advise(format_args!("Erased stream {name}: {} removed", events(removed)));
            }
        }
        Ok(())
    }
}

async fn loss(client: &Client, name: &str, verb: &str) -> Result<Option<String>> {
    let lost = match client.stream_info(name).await {
        Ok(info) => format!("the {}", events(info.stored_events)),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => "all events".into(),
        Err(error) => return Err(error.into()),
    };
    Ok(Some(format!("This {verb} {lost} of stream {name}, for good. The name can never be used again.")))
}
