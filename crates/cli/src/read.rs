//! `leat read` and `leat tail`.

use std::collections::HashMap;

use clap::Args;
use clap::builder::BoolishValueParser;
use leat_client::{Entry, Follow, Start, Update};

use crate::connection::Connection;
use crate::failure::{Failure, Result};
use crate::line::Printed;
use crate::output::{Output, advise, warn};
use crate::search::{self, SearchFlags};
use crate::values::{self, FilterFlags, PLACE, Place, SOURCE_HELP, START};

#[derive(Args)]
struct SharedFlags {
    /// Stop after this many events
    #[arg(long, env = "LEAT_COUNT", value_name = "N")]
    count: Option<u64>,

    /// Print the events that links point to, as in '$ce-CATEGORY'
    #[arg(long, env = "LEAT_RESOLVE_LINKS", value_parser = BoolishValueParser::new())]
    resolve_links: bool,

    #[command(flatten)]
    filter: FilterFlags,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Args)]
#[command(after_help = "Examples:
  leat read order-1
  leat read '$idx-et-OrderPlaced' --backwards --count 10
  leat read '$idx-all' --from '2h ago' --contains ada@example.com
  leat read '$idx-all' | leat append --url quic://other:2113")]
pub struct Read {
    #[arg(help = SOURCE_HELP)]
    source: String,

    /// The first event: a revision in a stream, a position elsewhere; or the earliest time, in either direction
    /// [default: start, or end if backwards]
    #[arg(long, env = "LEAT_FROM", value_name = PLACE, value_parser = values::place)]
    from: Option<Place>,

    /// Newest first
    #[arg(long, env = "LEAT_BACKWARDS", value_parser = BoolishValueParser::new())]
    backwards: bool,

    #[command(flatten)]
    shared: SharedFlags,

    #[command(flatten)]
    search: SearchFlags,
}

impl Read {
    pub(crate) async fn run(self, output: &mut Output) -> Result<()> {
        let SharedFlags { count, resolve_links, filter, connection } = self.shared;
        let mut read = leat_client::Read::new(filter.apply_to(&self.source));
        let mut earliest = None;
        match self.from {
            Some(Place::Offset(start)) => read = read.start(start),
            Some(Place::Time(time)) => earliest = Some(time),
            None => {}
        }
        if let Some(count) = count {
            read = read.limit(count);
        }
        if self.backwards {
            read = read.backwards();
        }
        if resolve_links {
            read = read.resolve_links();
        }
        let client = connection.open().await?;
        let print = |output: &mut Output, entry: &Entry| {
            output.json(&Printed::new(entry).for_output(output.is_terminal))
        };
        if let Some(search) = self.search.search(&read, earliest)? {
            return search::run(&client, search, output, print).await;
        }
        let mut entries = client.read(read);
        while let Some(entry) = output.next_of(&mut entries).await? {
            print(output, &entry?)?;
        }
        Ok(())
    }
}

#[derive(Args)]
#[command(after_help = "Examples:
  leat tail '$idx-all'
  leat tail order-1 '$idx-et-Refunded' --from start")]
pub struct Tail {
    #[arg(required = true, value_name = "SOURCE", help = SOURCE_HELP)]
    sources: Vec<String>,

    /// The first event of each source: a revision in a stream, a position elsewhere
    #[arg(long, env = "LEAT_FROM", value_name = START, default_value = "end", value_parser = values::start)]
    from: Start,

    #[command(flatten)]
    shared: SharedFlags,
}

impl Tail {
    pub(crate) async fn run(self, output: &mut Output) -> Result<()> {
        let SharedFlags { mut count, resolve_links, filter, connection } = self.shared;
        let mut session = connection.open().await?.session();
        let follows = self.sources.iter().map(|name| {
            let follow = Follow::new(filter.apply_to(name)).start(self.from);
            if resolve_links { follow.resolve_links() } else { follow }
        });
        let sources: HashMap<_, _> =
            session.subscriptions().add_all(follows).into_iter().zip(&self.sources).collect();
        let (mut behind, mut is_suspended) = (sources.clone(), false);
        while count != Some(0)
            && let Some(update) = output.next_of(&mut session).await?
        {
            match update? {
                Update::Entry(_, entry) => {
                    output.json(&Printed::new(&entry).for_output(output.is_terminal))?;
                    count = count.map(|count| count - 1);
                }
                Update::CaughtUp(id) if behind.remove(&id).is_some() && behind.is_empty() => {
                    output.flush()?;
                    advise("Waiting for new events");
                    is_suspended = false;
                }
                Update::Suspended(id, error) => {
                    behind.insert(id, sources[&id]);
                    if !std::mem::replace(&mut is_suspended, true) {
                        warn(format_args!("{error}; trying again"));
                    }
                }
                Update::Interrupted(error) => {
                    behind = sources.clone();
                    warn_of_outage(&error);
                }
                Update::Ended(id, error) => return Err(Failure::from(error).at(sources[&id])),
                _ => {}
            }
        }
        Ok(())
    }
}

pub fn warn_of_outage(error: &leat_client::Error) {
    warn(format_args!("{error}; connecting again"));
}
