//! The flags for a group's settings.

use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::{BoolishValueParser, PossibleValuesParser, TypedValueParser};
use leat_client::{GroupOptions, Strategy};

use crate::values::positive_duration;

const STRATEGIES: [(Strategy, &str); 5] = [
    (Strategy::RoundRobin, "round-robin"),
    (Strategy::DispatchToSingle, "dispatch-to-single"),
    (Strategy::Pinned, "pinned"),
    (Strategy::PinnedByCorrelation, "pinned-by-correlation"),
    (Strategy::Ordered, "ordered"),
];

#[derive(Args)]
#[command(next_help_heading = "Settings")]
pub struct Settings {
    /// Which consumer gets which event; round-robin in a new group
    #[arg(long, env = "LEAT_STRATEGY", ignore_case = true, value_parser = strategy())]
    strategy: Option<Strategy>,

    /// How long a consumer has to ack; 30s in a new group
    #[arg(long, env = "LEAT_ACK_TIMEOUT", value_name = "DURATION", value_parser = positive_duration)]
    ack_timeout: Option<Duration>,

    /// How often an event is retried before it is parked; 10 in a new group
    #[arg(long, env = "LEAT_MAX_RETRIES", value_name = "N")]
    max_retries: Option<u32>,

    /// The wait before a retry: fixed as in 5s, or doubling as in 1s..1m; 0s in a new group
    #[arg(long, env = "LEAT_BACKOFF", value_name = "FIRST[..LONGEST]", value_parser = backoff)]
    backoff: Option<(Duration, Duration)>,

    /// The most consumers, or 0 for no limit, as in a new group
    #[arg(long, env = "LEAT_MAX_CONSUMERS", value_name = "N")]
    max_consumers: Option<u32>,

    /// Deliver the events that links point to
    #[arg(long, env = "LEAT_RESOLVE_LINKS", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    resolve_links: Option<bool>,

    /// In an ordered group, let a parked event hold up its stream; true in a new one
    #[arg(long, env = "LEAT_HOLD_ON_PARK", value_name = "BOOL", value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true", hide_possible_values = true)]
    hold_on_park: Option<bool>,
}

impl Settings {
    pub fn options(&self) -> GroupOptions {
        let options = GroupOptions::new()
            .strategy(self.strategy)
            .ack_timeout(self.ack_timeout)
            .max_retries(self.max_retries)
            .max_consumers(self.max_consumers)
            .resolve_links(self.resolve_links)
            .hold_on_park(self.hold_on_park);
        match self.backoff {
            Some((first, longest)) => options.backoff(first, longest),
            None => options,
        }
    }
}

pub fn strategy_name(strategy: Strategy) -> &'static str {
    STRATEGIES.into_iter().find(|&(known, _)| known == strategy).map_or("unknown", |(_, name)| name)
}

fn strategy() -> impl TypedValueParser<Value = Strategy> {
    PossibleValuesParser::new(STRATEGIES.map(|(_, name)| name)).map(|typed| {
        let known = STRATEGIES.into_iter().find(|(_, name)| name.eq_ignore_ascii_case(&typed));
        known.map_or(Strategy::Unknown, |(strategy, _)| strategy)
    })
}

pub(super) fn backoff(text: &str) -> Result<(Duration, Duration)> {
    let (first, longest) = text.split_once("..").unwrap_or((text, text));
    let (first, longest) = (humantime::parse_duration(first)?, humantime::parse_duration(longest)?);
    ensure!(first <= longest, "the first wait is longer than the longest");
    Ok((first, longest))
}
