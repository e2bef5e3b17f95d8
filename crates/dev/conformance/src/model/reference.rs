//! KurrentDB's stream model, written down as plainly as possible. It shares no rule with the product.

use std::collections::HashMap;

use leat_domain::{Direction, Expected};

pub const DELETED: u64 = i64::MAX as u64;

#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    pub truncate_before: u64,
    pub max_count: Option<u64>,
    pub max_age: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct Record {
    pub position: u64,
    pub stream: String,
    pub revision: u64,
    pub event_type: String,
    pub second: i64,
    pub target: Option<(String, u64)>,
    pub is_scavenged: bool,
}

/// An entry: its offset, and the position of the event that it leads to, if it leads anywhere.
pub type Seen = (u64, Option<u64>);

#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    Refused,
    NotFound,
    Tombstoned,
}

#[derive(Default)]
pub struct Reference {
    pub second: i64,
    pub log: Vec<Record>,
    rules: HashMap<String, Rules>,
}

impl Reference {
    pub fn last(&self, stream: &str) -> Option<u64> {
        self.log.iter().rfind(|record| record.stream == stream).map(|record| record.revision)
    }

    fn is_tombstoned(&self, stream: &str) -> bool {
        self.last(stream.trim_start_matches("$$")) == Some(DELETED)
    }

    fn is_deleted(&self, stream: &str) -> bool {
        self.rules.get(stream).is_some_and(|rules| rules.truncate_before == DELETED)
    }

    fn check(&self, stream: &str, expected: Expected) -> Result<(), Failure> {
        let (last, is_deleted) = (self.last(stream), self.is_deleted(stream));
        let holds = match expected {
            Expected::NoStream => last.is_none() || is_deleted,
            Expected::Exists => !is_deleted && (last.is_some() || self.rules.contains_key(stream)),
            Expected::Revision(revision) => last == Some(revision.0),
            _ => true,
        };
        if holds && !self.is_tombstoned(stream) { Ok(()) } else { Err(Failure::Refused) }
    }

    fn push(&mut self, stream: &str, event_type: &str, target: Option<(String, u64)>) -> u64 {
        let (position, revision) = (self.log.len() as u64 + 1, self.last(stream).map_or(0, |last| last + 1));
        let (stream, event_type) = (stream.into(), event_type.into());
        // A clock that is set back by no more than a second does not show in the log.
        let second = match self.log.last() {
            Some(last) if last.second == self.second + 1 => last.second,
            _ => self.second,
        };
        self.log.push(Record { position, stream, revision, event_type, second, target, is_scavenged: false });
        position
    }

    fn push_rules(&mut self, stream: &str, rules: Rules) -> u64 {
        self.rules.insert(stream.into(), rules);
        self.push(&format!("$${stream}"), "$metadata", None)
    }

    /// Does `write`, and then brings the stream back if it had been deleted.
    fn recreating(&mut self, stream: &str, write: impl FnOnce(&mut Self) -> u64) -> u64 {
        let (was_deleted, next) = (self.is_deleted(stream), self.last(stream).map_or(0, |last| last + 1));
        let position = write(self);
        if was_deleted {
            self.push_rules(stream, Rules { truncate_before: next, ..self.rules[stream] });
        }
        position
    }

    pub fn append(
        &mut self,
        stream: &str,
        expected: Expected,
        events: &[(&str, Option<(String, u64)>)],
    ) -> Result<u64, Failure> {
        self.check(stream, expected)?;
        Ok(self.recreating(stream, |model| {
            events.iter().fold(0, |_, (event_type, target)| model.push(stream, event_type, target.clone()))
        }))
    }

    pub fn set_rules(&mut self, stream: &str, rules: Rules) -> Result<u64, Failure> {
        self.check(stream, Expected::Any)?;
        Ok(self.recreating(stream, |model| model.push_rules(stream, rules)))
    }

    pub fn delete(&mut self, stream: &str, expected: Expected) -> Result<u64, Failure> {
        self.check(stream, expected)?;
        if self.last(stream).is_none() && !self.rules.contains_key(stream) {
            return Err(Failure::Refused);
        }
        Ok(self.push_rules(stream, Rules { truncate_before: DELETED, ..Rules::default() }))
    }

    pub fn tombstone(&mut self, stream: &str, expected: Expected) -> Result<u64, Failure> {
        self.check(stream, expected)?;
        let position = self.push(stream, "$streamDeleted", None);
        self.log.last_mut().unwrap().revision = DELETED;
        Ok(position)
    }

    fn is_visible(&self, record: &Record) -> bool {
        let after = self.last(&record.stream).unwrap() - record.revision;
        let rules = self.rules.get(&record.stream).copied().unwrap_or_default();
        !record.is_scavenged
            && !self.is_tombstoned(&record.stream)
            && (after == 0 || !record.stream.starts_with("$$"))
            && record.revision >= rules.truncate_before
            && rules.max_count.is_none_or(|count| after < count)
            && rules.max_age.is_none_or(|age| self.second - record.second <= age)
    }

    pub fn scavenge(&mut self) {
        let is_gone: Vec<_> =
            self.log.iter().map(|record| !self.is_visible(record) && record.revision != DELETED).collect();
        self.log.iter_mut().zip(is_gone).for_each(|(record, is_gone)| record.is_scavenged = is_gone);
    }

    /// The whole source, with links resolved.
    pub fn contents(&self, source: &str) -> Result<Vec<Seen>, Failure> {
        let shown = |record: &Record| self.is_visible(record).then_some(record.position);
        let resolved = |record: &Record| match &record.target {
            Some((stream, revision)) => {
                self.log.iter().find(|r| r.stream == *stream && r.revision == *revision).and_then(shown)
            }
            None => Some(record.position),
        };
        let indexed = self
            .log
            .iter()
            .filter(|record| !record.stream.starts_with('$') && !record.event_type.starts_with('$'));
        let members = |kind: &str| -> Vec<&Record> {
            let is_member = |record: &&Record| match kind.split_once('-') {
                Some(("ce", category)) => record.stream.split('-').next() == Some(category),
                Some((_, event_type)) => record.event_type == event_type,
                None => true,
            };
            indexed.clone().filter(is_member).collect()
        };
        if source == "$all" {
            Ok(self
                .log
                .iter()
                .filter(|record| !record.is_scavenged)
                .map(|r| (r.position, resolved(r)))
                .collect())
        } else if let Some(kind) = source.strip_prefix("$idx-") {
            Ok(members(kind)
                .into_iter()
                .filter_map(shown)
                .map(|position| (position, Some(position)))
                .collect())
        } else if source.starts_with("$ce-") || source.starts_with("$et-") {
            let members =
                Some(members(&source[1..])).filter(|members| !members.is_empty()).ok_or(Failure::NotFound)?;
            Ok((0..)
                .zip(members)
                .filter(|(_, record)| !record.is_scavenged)
                .map(|(n, record)| (n, shown(record)))
                .collect())
        } else if self.is_tombstoned(source) {
            Err(Failure::Tombstoned)
        } else if self.last(source).is_none() || self.is_deleted(source) {
            Err(Failure::NotFound)
        } else {
            let visible = self.log.iter().filter(|record| record.stream == source && self.is_visible(record));
            Ok(visible.map(|record| (record.revision, resolved(record))).collect())
        }
    }

    pub fn read(
        &self,
        source: &str,
        from: u64,
        direction: Direction,
        count: usize,
    ) -> Result<Vec<Seen>, Failure> {
        let all = self.contents(source)?.into_iter();
        Ok(match direction {
            Direction::Forwards => all.filter(|(offset, _)| *offset >= from).take(count).collect(),
            Direction::Backwards => all.rev().filter(|(offset, _)| *offset <= from).take(count).collect(),
        })
    }
}
