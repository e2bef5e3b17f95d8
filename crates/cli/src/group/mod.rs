//! `leat group`.

mod consume;
mod handler;
mod list;
mod loss;
mod oldest;
mod settings;
mod view;

use std::fmt;

use clap::{ArgGroup, Args, Subcommand};
use futures_util::{StreamExt, TryStreamExt};
use leat_client::{Client, Group, NewGroup, Selection, Start};

use self::settings::Settings;
use crate::confirm::Confirmation;
use crate::connection::Connection;
use crate::failure::Result;
use crate::output::{Format, Output, advise};
use crate::values::{self, FilterFlags, PLACE, Place, SOURCE_HELP, START};

/// A longer list of parked events is printed as several tables, so that it is never held whole.
const PARKED_ROWS_MAX: usize = 1_000;

#[derive(Args)]
#[command(after_help = "Examples:
  leat group create '$idx-ce-order' billing --strategy ordered --backoff 1s..1m
  leat group consume '$idx-ce-order' billing
  leat group list --watch")]
pub struct Groups {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Create a group, whose consumers share the events of a source
    Create {
        #[command(flatten)]
        group: Named,
        /// Its first event: a revision in a stream, a position elsewhere
        #[arg(long, env = "LEAT_FROM", value_name = START, default_value = "start", value_parser = values::start)]
        from: Start,
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        filter: FilterFlags,
    },
    /// Change the settings that are given, and keep the others
    #[command(mut_group("Settings", |settings| settings.required(true)))]
    Update {
        #[command(flatten)]
        group: Named,
        #[command(flatten)]
        settings: Settings,
    },
    /// Show the groups with their lag, rate, consumers and parked events
    List(list::List),
    /// Show a group's settings, progress, consumers and oldest unfinished events
    Info {
        #[command(flatten)]
        group: Named,
        #[command(flatten)]
        format: Format,
    },
    /// Print a group's events or run a command on each, and ack those that are handled
    Consume(consume::Consume),
    /// Finish one unfinished event as an ack would; nothing else is delivered again
    Skip(OneEvent),
    /// Set one unfinished event aside; nothing else is delivered again
    Park {
        #[command(flatten)]
        event: OneEvent,
        /// Why, for `leat group parked`
        #[arg(long, env = "LEAT_REASON", value_name = "TEXT")]
        reason: Option<String>,
    },
    /// Show the events that a group has set aside
    Parked {
        #[command(flatten)]
        group: Named,
        #[command(flatten)]
        format: Format,
    },
    /// Have parked events delivered again: all, unless a flag picks some
    Replay {
        #[command(flatten)]
        group: Named,
        #[command(flatten)]
        which: Which,
    },
    /// Give parked events up; they stay in their streams
    #[command(group = ArgGroup::new("choice").args(["all", "before", "only"]).required(true))]
    Discard {
        #[command(flatten)]
        group: Named,
        #[command(flatten)]
        which: Which,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Forget a group's progress, and go on from elsewhere
    Seek {
        #[command(flatten)]
        group: Named,
        /// A revision in a stream or a position elsewhere, or a time: 2030-01-31T09:00:00Z, or '2h ago'
        #[arg(long, value_name = PLACE, value_parser = values::place)]
        to: Place,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Stop a group's deliveries
    Pause(Named),
    /// Go on with a group's deliveries
    Resume(Named),
    /// Remove a group with its progress and its parked events
    Delete(Named),
}

#[derive(Args)]
struct Named {
    #[arg(help = SOURCE_HELP)]
    source: String,
    /// The group's name
    name: String,
}

impl Named {
    fn on(&self, client: &Client) -> Group {
        client.group(&self.source, &self.name)
    }
}

impl fmt::Display for Named {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "group {} on {}", self.name, self.source)
    }
}

#[derive(Args)]
struct OneEvent {
    #[command(flatten)]
    group: Named,
    /// The event's position in the log, as `leat group info` shows it
    #[arg(long, value_name = "N")]
    position: u64,
}

#[derive(Args)]
#[group(multiple = false)]
struct Which {
    /// Every parked event
    #[arg(long)]
    all: bool,
    /// Those with a lower number in `leat group parked`
    #[arg(long, value_name = "NUMBER")]
    before: Option<u64>,
    /// The one with this number
    #[arg(long, value_name = "NUMBER")]
    only: Option<u64>,
}

impl Which {
    fn selection(&self) -> Selection {
        self.before.map(Selection::Before).or(self.only.map(Selection::Only)).unwrap_or(Selection::All)
    }
}

impl Groups {
    pub(crate) async fn run(self, output: &mut Output) -> Result<()> {
        let client = &self.connection.open().await?;
        let (done, group) = match self.command {
            Command::List(list) => return list.run(client, output).await,
            Command::Consume(consume) => return consume.run(client).await,
            Command::Info { group, format } => return info(group.on(client), format, output).await,
            Command::Parked { group, format } => return parked(group.on(client), format, output).await,
            Command::Create { group, from, settings, filter } => {
                let new = NewGroup::new().start(from).options(settings.options());
                group.on(client).create(filter.filter().into_iter().fold(new, NewGroup::filter)).await?;
                ("Created", group)
            }
            Command::Update { group, settings } => {
                group.on(client).update(settings.options()).await?;
                ("Updated", group)
            }
            Command::Replay { group, which } => {
                group.on(client).replay_parked(which.selection()).await?;
                ("Replaying parked events of", group)
            }
            Command::Skip(OneEvent { group, position }) => {
                group.on(client).skip(position).await?;
                ("Skipped the event in", group)
            }
            Command::Park { event: OneEvent { group, position }, reason } => {
                group.on(client).park(position, &reason.unwrap_or_default()).await?;
                ("Parked the event in", group)
            }
            Command::Discard { group, which, confirmation } => {
                confirmation.ask(loss::of_discard(&group, group.on(client), which.selection())).await?;
                group.on(client).discard_parked(which.selection()).await?;
                ("Discarded parked events of", group)
            }
            Command::Seek { group, to, confirmation } => {
                confirmation.ask(loss::of_seek(&group, group.on(client))).await?;
                match to {
                    Place::Offset(start) => group.on(client).seek(start).await?,
                    Place::Time(time) => group.on(client).seek_to_time(time).await?,
                }
                ("Moved", group)
            }
            Command::Pause(group) => {
                group.on(client).pause().await?;
                ("Paused", group)
            }
            Command::Resume(group) => {
                group.on(client).resume().await?;
                ("Resumed", group)
            }
            Command::Delete(group) => {
                group.on(client).delete().await?;
                ("Deleted", group)
            }
        };
        advise(format_args!("{done} {group}"));
        Ok(())
    }
}

async fn info(group: Group, format: Format, output: &mut Output) -> Result<()> {
    let info = group.info().await?;
    if format.json {
        let mut json = view::json(&info);
        json["oldest"] = info.oldest.iter().map(oldest::json).collect();
        return output.json(&json);
    }
    output.line(view::details(&info))?;
    if !info.oldest.is_empty() {
        output.line(format_args!("\n{}", oldest::list(&info.oldest)))?;
    }
    Ok(())
}

async fn parked(group: Group, format: Format, output: &mut Output) -> Result<()> {
    let mut events = group.parked();
    if format.json {
        while let Some(event) = output.next_of(&mut events).await? {
            output.json(&view::ParkedJson::new(&event?))?;
        }
        return Ok(());
    }
    let mut pages =
        events.map_ok(view::parked_row).try_chunks(PARKED_ROWS_MAX).map_err(|error| error.1).peekable();
    if std::pin::Pin::new(&mut pages).peek().await.is_none() {
        advise("No events are parked");
    }
    while let Some(rows) = output.next_of(&mut pages).await? {
        output.line(view::parked(rows?))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use leat_client::Start;

    use super::*;
    use crate::table;

    #[test]
    fn values_are_read_as_they_are_printed_and_no_text_panics() {
        let pieces = [
            "0",
            "9",
            "18446744073709551615",
            "s",
            "y",
            "ns",
            "..",
            ".",
            " ago",
            "-",
            ":",
            "=",
            "T",
            "Z",
            "é",
        ];
        for mut random in (0..2_000).map(fastrand::Rng::with_seed) {
            let offset = random.u64(..);
            assert_eq!(values::start(&offset.to_string()).unwrap(), Start::At(offset));
            let mut waits = [(); 2].map(|()| Duration::from_millis(random.u64(..1 << 32)));
            waits.sort();
            assert_eq!(settings::backoff(&waits.map(table::duration).join("..")).unwrap(), waits.into());

            let text: String = (0..random.usize(..6)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            assert!(values::place(&text).is_ok() || values::start(&text).is_err(), "{text}");
            assert!(settings::backoff(&text).ok().is_none_or(|(first, longest)| first <= longest), "{text}");
            assert!(crate::index::field(&text).is_err() || text.contains('='), "{text}");
        }
    }
}
