//! Values that several commands take.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use leat_client::{Filter, FilterField, Source, Start};

pub const SOURCE_HELP: &str =
    "A stream, '$all', or an index: '$idx-all', '$idx-ce-CATEGORY', '$idx-et-TYPE', '$idx-user-NAME'";
pub const BYTE_ORDER_MARK: &str = "\u{feff}";
pub const START: &str = "start|end|N";

pub fn start(text: &str) -> Result<Start> {
    match text {
        "start" => Ok(Start::Beginning),
        "end" => Ok(Start::End),
        _ => text.parse().map(Start::At).context("it must be start, end, or a revision or a position"),
    }
}

pub fn positive_duration(text: &str) -> Result<Duration> {
    match humantime::parse_duration(text)? {
        Duration::ZERO => bail!("it must be above zero"),
        duration => Ok(duration),
    }
}

/// The text without the byte-order mark that .NET and some editors put first.
pub fn without_bom(text: &str) -> &str {
    text.strip_prefix(BYTE_ORDER_MARK).unwrap_or(text)
}

/// A password without what an editor or `echo` puts around it.
pub fn only_line(text: &str) -> Result<&str> {
    let line = without_bom(text).trim_matches(['\r', '\n']);
    ensure!(!line.contains(['\r', '\n']), "a password must be one line");
    Ok(line)
}

#[derive(Args)]
#[group(multiple = false)]
#[command(next_help_heading = "Filter, for '$all'")]
pub struct FilterFlags {
    /// Only streams whose name starts with this; it can be repeated
    #[arg(long, env = "LEAT_STREAM_PREFIX", value_name = "TEXT")]
    stream_prefix: Vec<String>,

    /// Only event types that start with this; it can be repeated
    #[arg(long, env = "LEAT_TYPE_PREFIX", value_name = "TEXT")]
    type_prefix: Vec<String>,

    /// Only streams in whose name this finds a match
    #[arg(long, env = "LEAT_STREAM_REGEX", value_name = "REGEX")]
    stream_regex: Option<String>,

    /// Only event types in which this finds a match
    #[arg(long, env = "LEAT_TYPE_REGEX", value_name = "REGEX")]
    type_regex: Option<String>,
}

impl FilterFlags {
    pub fn filter(&self) -> Option<Filter> {
        let on = |field, prefixes: &[String], regex: &Option<String>| match regex {
            Some(regex) => Some(Filter::regex(field, regex)),
            None => (!prefixes.is_empty()).then(|| Filter::prefixes(field, prefixes)),
        };
        on(FilterField::Stream, &self.stream_prefix, &self.stream_regex)
            .or_else(|| on(FilterField::EventType, &self.type_prefix, &self.type_regex))
    }

    pub fn apply_to(&self, name: &str) -> Source {
        let mut source = Source::named(name);
        source.filter = self.filter();
        source
    }
}
