//! What an import leaves behind, changes, or cannot do.

use std::collections::{BTreeMap, BTreeSet};

/// Beyond this many names for one topic, the rest are only counted.
const NAMES_MAX: usize = 1_000;
const NAME_CHARS_MAX: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// Going on would change the meaning of the data.
    Stops,
    Changed,
    LeftBehind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topic {
    pub effect: Effect,
    /// What is counted and, after a semicolon, what the user can do about it.
    pub text: &'static str,
}

impl Topic {
    pub const fn stops(text: &'static str) -> Self {
        Self { effect: Effect::Stops, text }
    }

    pub const fn changed(text: &'static str) -> Self {
        Self { effect: Effect::Changed, text }
    }

    pub const fn left_behind(text: &'static str) -> Self {
        Self { effect: Effect::LeftBehind, text }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mentions {
    pub count: u64,
    /// The streams, groups or users concerned.
    pub names: BTreeSet<String>,
    pub has_more_names: bool,
}

impl Mentions {
    fn add_name(&mut self, name: &str) {
        if self.names.contains(name) {
            return;
        }
        if self.names.len() < NAMES_MAX {
            self.names.insert(name.chars().take(NAME_CHARS_MAX).collect());
        } else {
            self.has_more_names = true;
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notes(BTreeMap<Topic, Mentions>);

impl Notes {
    pub fn add(&mut self, topic: Topic, name: &str) {
        let mentions = self.0.entry(topic).or_default();
        mentions.count += 1;
        mentions.add_name(name);
    }

    pub fn merge(&mut self, other: Self) {
        for (topic, more) in other.0 {
            let mentions = self.0.entry(topic).or_default();
            mentions.count += more.count;
            mentions.has_more_names |= more.has_more_names;
            more.names.iter().for_each(|name| mentions.add_name(name));
        }
    }

    pub fn stops_import(&self) -> bool {
        self.0.keys().any(|topic| topic.effect == Effect::Stops)
    }

    pub fn only(&self, effect: Effect) -> Self {
        Self(
            self.iter()
                .filter(|(topic, _)| topic.effect == effect)
                .map(|(topic, mentions)| (topic, mentions.clone()))
                .collect(),
        )
    }

    pub fn iter(&self) -> impl Iterator<Item = (Topic, &Mentions)> {
        self.0.iter().map(|(&topic, mentions)| (topic, mentions))
    }
}
