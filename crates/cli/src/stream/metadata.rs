//! `leat stream metadata`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Context;
use clap::Args;
use leat_client::{Client, StreamMetadata};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::failure::{Exit, Failure, Result};
use crate::line::compact;
use crate::output::{Format, Output, advise, to_json};
use crate::table::{self, or_nothing};
use crate::values::{positive_duration, without_bom};

/// The `truncate_before` of a deleted stream.
const DELETED: u64 = i64::MAX.unsigned_abs();

/// The values stay text, since parsing them would round long numbers.
type Keys = BTreeMap<String, Box<RawValue>>;

#[derive(Serialize)]
struct MetadataJson<'a> {
    stream: &'a str,
    metadata_revision: Option<u64>,
    max_count: Option<u64>,
    max_age_seconds: Option<u64>,
    truncate_before: u64,
    custom: Keys,
}

/// A limit, or `None` to lift it.
#[derive(Clone, Copy)]
struct Limit<T>(Option<T>);

/// The flags have no variables, since a leftover one would turn a look into a change.
#[derive(Args)]
pub struct Metadata {
    /// The stream's name
    name: String,

    /// Show only this many of its newest events
    #[arg(long, value_name = "N|none", value_parser = max_count)]
    max_count: Option<Limit<u64>>,

    /// Show only its events that are younger than this
    #[arg(long, value_name = "DURATION|none", value_parser = max_age)]
    max_age: Option<Limit<Duration>>,

    /// Show only its events from this revision on
    #[arg(long, value_name = "REVISION")]
    truncate_before: Option<u64>,

    /// A JSON object of other keys to set, such as $acl; null removes a key
    #[arg(long, value_name = "JSON", value_parser = object)]
    custom: Option<Keys>,

    #[command(flatten)]
    format: Format,
}

fn max_count(text: &str) -> anyhow::Result<Limit<u64>> {
    Ok(Limit(if text == "none" { None } else { Some(text.parse().context("it must be a number, or none")?) }))
}

fn max_age(text: &str) -> anyhow::Result<Limit<Duration>> {
    Ok(Limit(if text == "none" { None } else { Some(positive_duration(text)?) }))
}

fn object(text: &str) -> anyhow::Result<Keys> {
    let json: serde_json::Result<&RawValue> = serde_json::from_str(without_bom(text));
    json.and_then(|json| serde_json::from_str(&compact(json.get()))).context("it must be a JSON object")
}

fn custom_keys(metadata: &StreamMetadata) -> Result<Keys> {
    if metadata.custom_json.is_empty() {
        return Ok(Keys::new());
    }
    object(&metadata.custom_json).map_err(|error| Failure::new(Exit::Fault, error).at("the stored metadata"))
}

impl Metadata {
    pub async fn run(self, client: &Client, output: &mut Output) -> Result<()> {
        let (stored, mut revision) = client.stream_metadata(&self.name).await?;
        let mut metadata = self.applied_to(&stored)?;
        if metadata != stored {
            // Expecting the revision keeps this from undoing a change that came between.
            revision = Some(client.set_stream_metadata(&self.name, metadata.clone(), revision.into()).await?);
            advise(format_args!("Changed the metadata of stream {}", self.name));
            if stored.truncate_before == DELETED && metadata.truncate_before == DELETED {
                // The server brings a deleted stream back when its metadata is written, and truncates it anew.
                (metadata, revision) = client.stream_metadata(&self.name).await?;
                if metadata.truncate_before != DELETED {
                    advise("The stream was deleted, and now exists again without its old events");
                }
            }
        }
        if self.format.json {
            return output.json(&MetadataJson {
                stream: &self.name,
                metadata_revision: revision,
                max_count: metadata.max_count,
                max_age_seconds: metadata.max_age.map(|age| age.as_secs()),
                truncate_before: metadata.truncate_before,
                custom: custom_keys(&metadata)?,
            });
        }
        let truncation = match metadata.truncate_before {
            DELETED => "the end, as the stream is deleted".into(),
            before => or_nothing(Some(before).filter(|&before| before > 0)),
        };
        output.line(table::facts([
            ("Stream", Some(self.name)),
            ("Max count", Some(or_nothing(metadata.max_count))),
            ("Max age", Some(or_nothing(metadata.max_age.map(table::duration)))),
            ("Truncate before", Some(truncation)),
            (
                "Custom",
                Some(or_nothing(Some(compact(&metadata.custom_json)).filter(|json| !json.is_empty()))),
            ),
        ]))
    }

    fn applied_to(&self, stored: &StreamMetadata) -> Result<StreamMetadata> {
        let mut metadata = stored.clone();
        metadata.max_count = self.max_count.map_or(stored.max_count, |Limit(count)| count);
        metadata.max_age = self.max_age.map_or(stored.max_age, |Limit(age)| age);
        metadata.truncate_before = self.truncate_before.unwrap_or(stored.truncate_before);
        if let Some(changes) = &self.custom {
            let mut keys = custom_keys(stored)?;
            for (key, value) in changes {
                if value.get() == "null" {
                    keys.remove(key);
                } else {
                    keys.insert(key.clone(), value.clone());
                }
            }
            metadata.custom_json = if keys.is_empty() { String::new() } else { to_json(&keys)? };
        }
        Ok(metadata)
    }
}
