//! Values that several commands take.

use std::time::{Duration, SystemTime};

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

pub const PLACE: &str = "start|end|N|TIME";

/// A place in a source.
#[derive(Clone, Copy)]
pub enum Place {
    Offset(Start),
    Time(SystemTime),
}

pub fn place(text: &str) -> Result<Place> {
    start(text).map(Place::Offset).or_else(|_| time(text).map(Place::Time)).ok().context(
        "it must be start, end, a revision or a position, a time like 2030-01-31T09:00:00Z, or like '2h ago'",
    )
}

/// RFC 3339 with its zone, or an age.
pub fn time(text: &str) -> Result<SystemTime> {
    let time = match text.strip_suffix(" ago") {
        Some(age) => SystemTime::now().checked_sub(humantime::parse_duration(age)?),
        None => Some(zoned_time(text).context(
            "it must be a time with its zone, like 2030-01-31T09:00:00Z or 2030-01-31T10:00:00+01:00, or like '2h ago'",
        )?),
    };
    Ok(time.unwrap_or(SystemTime::UNIX_EPOCH).max(SystemTime::UNIX_EPOCH))
}

/// `humantime` knows only UTC.
fn zoned_time(text: &str) -> Option<SystemTime> {
    if text.ends_with('Z') {
        return humantime::parse_rfc3339(text).ok();
    }
    let (local, zone) = text.split_at(text.rfind(['+', '-'])?);
    let (hours, minutes) =
        zone[1..].split_once(':').filter(|(hours, minutes)| hours.len() == 2 && minutes.len() == 2)?;
    let shift = Duration::from_secs(hours.parse::<u64>().ok()? * 3_600 + minutes.parse::<u64>().ok()? * 60);
    let as_utc = humantime::parse_rfc3339(&format!("{local}Z")).ok()?;
    if zone.starts_with('+') { as_utc.checked_sub(shift) } else { as_utc.checked_add(shift) }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_needs_its_zone() {
        let nine = time("2030-01-31T09:00:00Z").unwrap();
        for same in
            ["2030-01-31T10:30:00+01:30", "2030-01-31T04:00:00.000-05:00", "2030-01-31T09:00:00+00:00"]
        {
            assert_eq!(time(same).unwrap(), nine, "{same}");
        }
        for unclear in ["2030-01-31T09:00:00", "2030-01-31", "2030-01-31T09:00:00+1", "-é:00"] {
            assert!(time(unclear).is_err(), "{unclear}");
        }
    }
}
