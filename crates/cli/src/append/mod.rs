//! `leat append`.

mod earlier;
mod input;
mod records;
mod screen;
mod upload;

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use leat_client::Expected;
use serde_json::json;
use serde_json::value::RawValue;

use self::input::Input;
use self::upload::{Stored, Upload};
use crate::connection::Connection;
use crate::failure::Result;
use crate::interrupt;
use crate::line::{Names, Typed};
use crate::output::{self, Format, Output, advise};

#[derive(Args)]
#[command(after_help = r#"Examples:
  leat append --stream order-1 --type OrderPlaced --data '{"total": 250}' --expect no-stream
  echo '{"stream": "order-1", "type": "OrderPaid", "data": {"by": "card"}}' | leat append
  leat append events.jsonl"#)]
pub struct Append {
    /// Events as JSON objects: one a line, pretty-printed, or in an array [default: stdin]
    file: Option<PathBuf>,

    /// The stream of every event, so that lines can leave it out
    #[arg(long, env = "LEAT_STREAM")]
    stream: Option<String>,

    /// The type of every event, so that lines can leave it out
    #[arg(long = "type", env = "LEAT_TYPE", value_name = "TYPE")]
    event_type: Option<String>,

    /// Store one event with this data, and read no lines
    #[arg(long, env = "LEAT_DATA", value_name = "JSON", value_parser = json, allow_negative_numbers = true)]
    #[arg(conflicts_with = "file", requires_all = ["stream", "event_type"], hide_env_values = true)]
    data: Option<Box<RawValue>>,

    /// The metadata of that one event
    #[arg(long, env = "LEAT_METADATA", value_name = "JSON", value_parser = json)]
    #[arg(conflicts_with = "file", requires = "data", hide_env_values = true)]
    metadata: Option<Box<RawValue>>,

    /// Append only if the stream's last event has this revision, or if there is no such stream
    #[arg(long, env = "LEAT_EXPECT", value_name = "REVISION|no-stream", value_parser = expected)]
    expect: Option<Expected>,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    connection: Connection,
}

impl Append {
    pub(crate) async fn run(self, output: &mut Output) -> Result<()> {
        let names = Names { stream: self.stream, event_type: self.event_type };
        let input = match &self.data {
            Some(data) => Input::one(Typed::from_flags(data, self.metadata.as_deref()), &names)?,
            None => Input::open(self.file.as_deref(), names, self.expect.is_some())?,
        };
        let client = self.connection.open().await?;
        let (stored, outcome) = Upload::run(client, input, self.expect, interrupt::listen()?).await;
        let Stored { events, last, .. } = &stored;
        match last {
            _ if self.format.json => output.json(&json!({
                "events": events,
                "position": last.as_ref().map(|last| last.position),
                "stream": last.as_ref().map(|last| &last.stream),
                "revision": last.as_ref().map(|last| last.revision),
            }))?,
            _ if outcome.is_err() => {}
            Some(last) => advise(format_args!(
                "Stored {}, up to revision {} of {} at position {}",
                output::events(*events),
                last.revision,
                last.stream,
                last.position,
            )),
            None => advise("Stored 0 events"),
        }
        if stored.skipped > 0 {
            advise(format_args!("Skipped {} that an earlier run had stored", output::events(stored.skipped)));
        }
        if stored.dropped > 0 {
            advise(format_args!(
                "Of those, {} could not be checked: each comes before the oldest event that its stream still keeps",
                output::events(stored.dropped)
            ));
        }
        outcome
    }
}

fn json(text: &str) -> anyhow::Result<Box<RawValue>> {
    serde_json::from_str(crate::values::without_bom(text))
        .map_err(|error| anyhow::anyhow!("it is not JSON: {error}"))
}

fn expected(text: &str) -> anyhow::Result<Expected> {
    match text {
        "no-stream" => Ok(Expected::NoStream),
        _ => text.parse().map(Expected::Revision).context("it must be a revision, or no-stream"),
    }
}
