//! Long lists of names, and the commands `leat category` and `leat type`.

use clap::{Args, Subcommand};
use futures_util::StreamExt;
use leat_client::{Client, NameCount, Names, Results};
use serde_json::{Value, json};

use crate::connection::Connection;
use crate::failure::Result;
use crate::line;
use crate::output::{Format, Output, advise};
use crate::table::Column::{Number, Text};
use crate::table::{self, count, or_nothing};

/// A longer list is printed as several tables, so that it is never held whole. A terminal gets only the first.
const TABLE_ROWS_MAX: usize = 1_000;

/// What is listed by name.
pub trait Listed: Sized {
    fn name(&self) -> &str;
    fn json(&self) -> Value;
    fn table(rows: &[Self]) -> String;
}

#[derive(Args)]
pub struct Listing {
    /// Only names that start with this
    prefix: Option<String>,

    /// Only names after this one
    #[arg(long, env = "LEAT_AFTER", value_name = "NAME")]
    after: Option<String>,

    /// Stop after this many [default: all, or 1000 in a table on a terminal]
    #[arg(long, env = "LEAT_COUNT", value_name = "N")]
    count: Option<u64>,

    #[command(flatten)]
    format: Format,
}

impl Listing {
    /// `what` is the plural of what `list` lists.
    pub async fn print<T: Listed>(
        self,
        what: &str,
        connection: &Connection,
        output: &mut Output,
        list: impl FnOnce(Names) -> Results<T>,
    ) -> Result<()> {
        let is_for_a_person = output.is_terminal && !self.format.json;
        let mut left = self.count.or(is_for_a_person.then_some(TABLE_ROWS_MAX as u64)).unwrap_or(u64::MAX);
        let names = Names::new(self.prefix.clone().unwrap_or_default()).after(self.after.unwrap_or_default());
        // One more than is printed tells whether there are more.
        let mut items = list(names.limit(left.saturating_add(1)));
        let (mut rows, mut last) = (Vec::new(), None);
        while left > 0
            && let Some(item) = output.next_of(&mut items).await?
        {
            let item = item?;
            left -= 1;
            last = Some(item.name().to_owned());
            if self.format.json {
                output.json(&item.json())?;
            } else {
                rows.push(item);
            }
            if rows.len() == TABLE_ROWS_MAX {
                output.line(T::table(&std::mem::take(&mut rows)))?;
            }
        }
        if !rows.is_empty() {
            output.line(T::table(&rows))?;
        }
        output.flush()?;
        match last {
            Some(last) if left == 0 && items.next().await.transpose()?.is_some() => {
                advise(format_args!("There are more; go on with --after '{}'", last.replace('\'', r"'\''")));
            }
            None if left > 0 && !self.format.json => {
                let start = self.prefix.map(|prefix| format!(" that start with {prefix}"));
                let reader = connection.user().map(|user| format!(", or none that {user} may read"));
                advise(format_args!(
                    "There are no {what}{}{}",
                    start.unwrap_or_default(),
                    reader.unwrap_or_default()
                ));
            }
            _ => {}
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct Counts {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    connection: Connection,
}

#[derive(Subcommand)]
enum Command {
    /// Show each with the number of events that it has ever had
    List(Listing),
}

impl Counts {
    pub(crate) async fn run(
        self,
        what: &str,
        list: fn(&Client, Names) -> Results<NameCount>,
        output: &mut Output,
    ) -> Result<()> {
        let (Command::List(listing), client) = (self.command, self.connection.open().await?);
        listing.print(what, &self.connection, output, |names| list(&client, names)).await
    }
}

impl Listed for NameCount {
    fn name(&self) -> &str {
        &self.name
    }

    fn json(&self) -> Value {
        json!({ "name": self.name, "events": self.events, "last_created": self.last_created.map(line::time) })
    }

    fn table(rows: &[Self]) -> String {
        let row =
            |row: &Self| [row.name.clone(), count(row.events), or_nothing(row.last_created.map(table::time))];
        table::list([Text("NAME"), Number("EVENTS"), Text("LAST")], rows.iter().map(row))
    }
}
