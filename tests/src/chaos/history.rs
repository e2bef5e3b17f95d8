//! What the clients saw, and the check of that against the log as it ends up.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Result, bail, ensure};

use super::projection::OUTPUT;

pub type Id = u128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub position: u64,
    pub stream: String,
    pub revision: u64,
    pub id: Id,
}

#[derive(Clone, Debug)]
pub struct Append {
    pub stream: String,
    pub ids: Vec<Id>,
    /// The revision that its first event must get, if it expected one.
    pub at: Option<u64>,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With the position of its last event, where the API tells it.
    Acknowledged(Option<u64>),
    Refused,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Log,
    Stream(String),
    Category(&'static str),
    /// The user-defined index, which holds the events that have an even id. Envelopes all have odd ones.
    Index,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupStep {
    Delivered(Id),
    /// Noted before the ack is sent, so that nothing which follows from it can be noted first.
    Acked(Id),
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub appends: Vec<Append>,
    /// What each subscriber got, over all its connections.
    pub subscribers: BTreeMap<(String, Source), Vec<Id>>,
    /// For each read that began after an append was acknowledged: that append's position, and the newest it found.
    pub fresh_reads: Vec<(u64, u64)>,
    /// Of an `Ordered` group on the index.
    pub group: Vec<GroupStep>,
    /// The head after each jump, by the head before it. Positions may have no other gap.
    pub jumps: BTreeMap<u64, u64>,
}

impl Source {
    pub fn holds(&self, entry: &Entry) -> bool {
        match self {
            Self::Log => true,
            Self::Stream(stream) => entry.stream == *stream,
            Self::Category(category) => entry.stream.split('-').next() == Some(category),
            Self::Index => entry.id.is_multiple_of(2) && entry.stream != OUTPUT,
        }
    }
}

impl History {
    /// Whether every subscriber and the group have had as much as the log holds for them.
    pub fn has_caught_up(&self, log: &[Entry]) -> bool {
        let due = |source: &Source| log.iter().filter(|entry| source.holds(entry)).count();
        self.subscribers.iter().all(|((_, source), seen)| seen.len() >= due(source))
            && self.acked().len() >= due(&Source::Index)
    }

    pub fn check(&self, log: &[Entry]) -> Result<()> {
        let places = check_log(log, &self.jumps)?;
        self.check_appends(log, &places)?;
        if let Some((position, found)) = self.fresh_reads.iter().find(|(position, found)| found < position) {
            bail!("a read ended at position {found}, after the append at {position} was acknowledged");
        }
        for ((name, source), seen) in &self.subscribers {
            check_subscriber(name, source, seen, log, &places)?;
        }
        self.check_group(log)
    }

    fn acked(&self) -> HashSet<Id> {
        let acked = |step: &GroupStep| if let GroupStep::Acked(id) = step { Some(*id) } else { None };
        self.group.iter().filter_map(acked).collect()
    }

    fn check_appends(&self, log: &[Entry], places: &HashMap<Id, usize>) -> Result<()> {
        let mut accounted = log.iter().filter(|entry| entry.stream == OUTPUT).count();
        for append in &self.appends {
            let stored: Vec<&Entry> =
                append.ids.iter().filter_map(|id| Some(&log[*places.get(id)?])).collect();
            accounted += stored.len();
            let (Some(first), Some(last)) = (stored.first(), stored.last()) else {
                ensure!(
                    !matches!(append.outcome, Outcome::Acknowledged(_)),
                    "an acknowledged append is lost: {append:?}"
                );
                continue;
            };
            let is_in_place = |(entry, position): (&&Entry, u64)| {
                entry.position == position && entry.stream == append.stream
            };
            let is_whole =
                stored.len() == append.ids.len() && stored.iter().zip(first.position..).all(is_in_place);
            ensure!(is_whole, "an append is not whole: {append:?} is stored as {stored:?}");
            ensure!(
                append.at.is_none_or(|at| at == first.revision),
                "{append:?} won although its stream had moved on"
            );
            match append.outcome {
                Outcome::Refused => bail!("a refused append is stored: {append:?}"),
                Outcome::Acknowledged(Some(at)) => {
                    ensure!(at == last.position, "{append:?} is stored as {stored:?}")
                }
                Outcome::Acknowledged(None) | Outcome::Unknown => {}
            }
        }
        ensure!(accounted == log.len(), "the log has {} events that nobody appended", log.len() - accounted);
        Ok(())
    }

    fn check_group(&self, log: &[Entry]) -> Result<()> {
        let mut newest: HashMap<&str, Id> = HashMap::new();
        let members = log.iter().filter(|entry| Source::Index.holds(entry));
        let predecessors: HashMap<Id, (&Entry, Option<Id>)> =
            members.map(|entry| (entry.id, (entry, newest.insert(&entry.stream, entry.id)))).collect();
        let mut acked = HashSet::new();
        for step in &self.group {
            match *step {
                GroupStep::Acked(id) => _ = acked.insert(id),
                GroupStep::Delivered(id) => match predecessors.get(&id) {
                    None => bail!("the group delivered {id:x}, which is not in its index"),
                    Some((entry, before)) => ensure!(
                        before.is_none_or(|before| acked.contains(&before)),
                        "the group delivered {entry:?} out of order, before the event ahead of it was acked"
                    ),
                },
            }
        }
        let lost = predecessors.values().map(|(entry, _)| entry).filter(|entry| !acked.contains(&entry.id));
        lost.min_by_key(|entry| entry.position).map_or(Ok(()), |entry| bail!("the group lost {entry:?}"))
    }
}

/// Returns where each event is.
fn check_log(log: &[Entry], jumps: &BTreeMap<u64, u64>) -> Result<HashMap<Id, usize>> {
    let (mut places, mut lengths) = (HashMap::new(), HashMap::new());
    let mut head = 0;
    for (place, entry) in log.iter().enumerate() {
        while let Some(&after_jump) = jumps.get(&head) {
            head = after_jump;
        }
        head += 1;
        ensure!(places.insert(entry.id, place).is_none(), "{entry:?} is stored twice");
        let length = lengths.entry(&entry.stream).or_insert(0);
        ensure!((entry.position, entry.revision) == (head, *length), "there is a gap before {entry:?}");
        *length += 1;
    }
    Ok(places)
}

fn check_subscriber(
    name: &str,
    source: &Source,
    seen: &[Id],
    log: &[Entry],
    places: &HashMap<Id, usize>,
) -> Result<()> {
    let mut due = log.iter().filter(|entry| source.holds(entry));
    for (count, id) in seen.iter().enumerate() {
        let got = places.get(id).map(|&place| &log[place]);
        match due.next() {
            Some(entry) if entry.id == *id => {}
            _ if seen[..count].contains(id) => bail!("{name} of {source:?} got {got:?} twice"),
            Some(entry) if seen.contains(&entry.id) => {
                bail!("{name} of {source:?} got {got:?} out of order, before {entry:?}")
            }
            Some(entry) => bail!("{name} of {source:?} lost {entry:?}, and got {got:?}"),
            None => bail!("{name} of {source:?} got {id:x}, which the log does not hold for it"),
        }
    }
    due.next().map_or(Ok(()), |entry| bail!("{name} of {source:?} lost {entry:?}, and all after it"))
}

#[cfg(test)]
mod tests {
    use GroupStep::{Acked, Delivered};

    use super::*;

    /// Two appends to one stream, of the events 2 and 4 and then of 6, and a rival of the second that lost.
    fn sound() -> (History, Vec<Entry>) {
        let append = |ids: &[Id], at: u64, outcome: Outcome| Append {
            stream: "s".into(),
            ids: ids.into(),
            at: Some(at),
            outcome,
        };
        let history = History {
            appends: vec![
                append(&[2, 4], 0, Outcome::Unknown),
                append(&[6], 2, Outcome::Acknowledged(Some(3))),
                append(&[8], 2, Outcome::Refused),
            ],
            subscribers: [(("reader".into(), Source::Log), vec![2, 4, 6])].into(),
            fresh_reads: vec![(3, 3)],
            group: [2, 2, 4, 2, 6].into_iter().flat_map(|id| [Delivered(id), Acked(id)]).collect(),
            jumps: BTreeMap::new(),
        };
        (history, stored(&[2, 4, 6]))
    }

    fn stored(ids: &[Id]) -> Vec<Entry> {
        (0..)
            .zip(ids)
            .map(|(revision, &id)| Entry { position: revision + 1, stream: "s".into(), revision, id })
            .collect()
    }

    #[track_caller]
    fn assert_caught(cause: &str, damage: impl FnOnce(&mut History, &mut Vec<Entry>)) {
        let (mut history, mut log) = sound();
        history.check(&log).unwrap();
        damage(&mut history, &mut log);
        let verdict = history.check(&log).unwrap_err().to_string();
        assert!(verdict.contains(cause), "{verdict}");
    }

    #[test]
    fn the_checker_catches_a_lost_a_duplicated_and_a_reordered_event_in_the_log() {
        for (cause, ids) in [
            ("append is lost", &[2, 4][..]),
            ("stored twice", &[2, 4, 6, 6]),
            ("not whole", &[4, 2, 6]),
            ("not whole", &[2, 6]),
            ("nobody appended", &[2, 4, 6, 10]),
        ] {
            assert_caught(cause, |_, log| *log = stored(ids));
        }
        assert_caught("a gap", |_, log| log[2].position = 4);
    }

    #[test]
    fn the_checker_allows_a_gap_exactly_where_the_log_jumped() {
        let (mut history, mut log) = sound();
        history.jumps = [(2, 50), (50, 90)].into();
        history.appends[1].outcome = Outcome::Acknowledged(Some(91));
        log[2].position = 91;
        history.check(&log).unwrap();
        assert_caught("a gap", |history, _| history.jumps = [(2, 50)].into());
    }

    #[test]
    fn the_checker_catches_them_in_a_subscription() {
        for (cause, ids) in
            [("lost", &[2, 6][..]), ("lost", &[2, 4]), ("twice", &[2, 4, 4, 6]), ("out of order", &[2, 6, 4])]
        {
            assert_caught(cause, |history, _| *history.subscribers.values_mut().next().unwrap() = ids.into());
        }
    }

    #[test]
    fn the_checker_catches_a_group_that_loses_an_event_or_runs_ahead() {
        assert_caught("group lost", |history, _| history.group.truncate(8));
        assert_caught("out of order", |history, _| history.group.insert(1, Delivered(4)));
    }

    #[test]
    fn the_checker_catches_a_second_winner_a_false_refusal_and_a_stale_read() {
        assert_caught("had moved on", |_, log| *log = stored(&[2, 4, 6, 8]));
        assert_caught("refused append is stored", |history, _| history.appends[1].outcome = Outcome::Refused);
        assert_caught("a read ended", |history, _| history.fresh_reads.push((3, 2)));
    }
}
