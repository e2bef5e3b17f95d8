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
    BeyondHead,
    LostCheckpoint,
}

#[derive(Default)]
pub struct Reference {
    pub second: i64,
    pub log: Vec<Record>,
    pub head: u64,
    /// The head before and after each restore.
    jumps: Vec<(u64, u64)>,
    rules: HashMap<String, Rules>,
}

impl Reference {
    pub fn last(&self, stream: &str) -> Option<u64> {
        self.log.iter().rfind(|record| record.stream == stream).map(|record| record.revision)
    }

    pub fn is_tombstoned(&self, stream: &str) -> bool {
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
        self.head += 1;
        let position = self.head;
        let revision = self.last(stream).map_or(0, |last| last + 1);
        let (stream, event_type) = (stream.into(), event_type.into());
        // A clock that is set back by no more than a second does not show in the log.
        let previous = self.log.last().map_or(0, |last| last.second);
        let second = if previous == self.second + 1 { previous } else { self.second };
        self.log.push(Record { position, stream, revision, event_type, second, target, is_scavenged: false });
        position
    }

    /// Adds an event that skips some positions and revisions, and returns its position and its revision.
    pub fn push_given(
        &mut self,
        stream: &str,
        skipped_positions: u64,
        skipped_revisions: u64,
        second: i64,
    ) -> (u64, u64) {
        self.head += skipped_positions;
        self.push(stream, "X", None);
        let record = self.log.last_mut().unwrap();
        record.revision += skipped_revisions;
        record.second = second;
        (record.position, record.revision)
    }

    pub fn jump(&mut self, to: u64) {
        self.jumps.push((self.head, to));
        self.head = to;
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

    /// Every event that was ever in `all`, `ce-CATEGORY` or `et-TYPE`.
    fn members(&self, kind: &str) -> Vec<&Record> {
        let is_indexed =
            |record: &&Record| !record.stream.starts_with('$') && !record.event_type.starts_with('$');
        let is_member = |record: &&Record| match kind.split_once('-') {
            Some(("ce", category)) => record.stream.split('-').next() == Some(category),
            Some((_, event_type)) => record.event_type == event_type,
            None => true,
        };
        self.log.iter().filter(is_indexed).filter(is_member).collect()
    }

    fn check_start(&self, source: &str, from: u64) -> Result<(), Failure> {
        let is_lost = if source == "$all" || source.starts_with("$idx-") {
            if from > self.head + 1 {
                return Err(Failure::BeyondHead);
            }
            self.jumps.iter().any(|&(before, after)| before + 1 < from && from < after)
        } else if source.starts_with("$ce-") || source.starts_with("$et-") {
            !self.jumps.is_empty() && from > self.members(&source[1..]).len() as u64
        } else {
            let next = self.last(source).map_or(0, |last| last + 1);
            !self.jumps.is_empty() && from > next && !self.is_tombstoned(source)
        };
        if is_lost { Err(Failure::LostCheckpoint) } else { Ok(()) }
    }

    /// The events of `$all` from `from` on, and those scavenged from among them.
    pub fn backlog(&self, from: u64) -> u64 {
        self.log.iter().skip_while(|record| record.position < from || record.is_scavenged).count() as u64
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
        if source == "$all" {
            Ok(self
                .log
                .iter()
                .filter(|record| !record.is_scavenged)
                .map(|r| (r.position, resolved(r)))
                .collect())
        } else if let Some(kind) = source.strip_prefix("$idx-") {
            Ok(self
                .members(kind)
                .into_iter()
                .filter_map(shown)
                .map(|position| (position, Some(position)))
                .collect())
        } else if source.starts_with("$ce-") || source.starts_with("$et-") {
            let members = Some(self.members(&source[1..]))
                .filter(|members| !members.is_empty())
                .ok_or(Failure::NotFound)?;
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
        if direction == Direction::Forwards {
            self.check_start(source, from)?;
        }
        let all = self.contents(source)?.into_iter();
        Ok(match direction {
            Direction::Forwards => all.filter(|(offset, _)| *offset >= from).take(count).collect(),
            Direction::Backwards => all.rev().filter(|(offset, _)| *offset <= from).take(count).collect(),
        })
    }
}
