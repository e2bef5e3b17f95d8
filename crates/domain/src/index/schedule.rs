//! Which indexes are evaluated together, and on which part of the log.
//!
//! Three *passes* read the log side by side, and each index is in one of them. So the indexes that are up to date
//! share one read and one parse of each event, and wait neither for a build nor for a slow script.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Evaluation, IndexAdditions, IndexDefinition, IndexProgress};
use crate::{Event, Position};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pass {
    /// The indexes that have reached the head, all together.
    Live,
    /// Those that are behind. They take turns, and those that need the same page share a turn.
    Build,
    /// Those whose scripts held others up. They take turns, one at a time.
    Slow,
}

/// One stay of an index in the schedule. An index that is added again gets another, so late results are ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MemberId(u64);

/// One index's part in a turn.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub definition: Arc<IndexDefinition>,
    /// The index has seen the events up to here.
    pub after: Position,
}

/// What one index's scripts made of a list of events.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Evaluated {
    /// How many events, from the first on, need no further evaluation.
    pub count: usize,
    /// Those evaluations that are not [`Evaluation::EXCLUDED`], each with its event's place in the list.
    pub results: Vec<(usize, Evaluation)>,
    /// The scripts needed more than their share of time or memory.
    pub is_slow: bool,
}

/// The events at some positions of the log, without those that no index can hold.
#[derive(Clone, Debug)]
pub struct LogRange {
    pub positions: Range<Position>,
    pub events: Vec<Arc<Event>>,
}

#[derive(Debug)]
struct Member {
    definition: Arc<IndexDefinition>,
    progress: IndexProgress,
    pass: Pass,
    /// The lowest number has waited longest for a turn.
    queued: u64,
}

#[derive(Debug, Default)]
pub struct Schedule {
    members: BTreeMap<MemberId, Member>,
    counter: u64,
}

impl Schedule {
    /// The index must not be halted.
    pub fn add(&mut self, definition: Arc<IndexDefinition>, progress: IndexProgress) -> MemberId {
        self.counter += 1;
        let id = MemberId(self.counter);
        self.members.insert(id, Member { definition, progress, pass: Pass::Build, queued: self.counter });
        id
    }

    pub fn remove(&mut self, id: MemberId) {
        self.members.remove(&id);
    }

    pub fn contains(&self, id: MemberId) -> bool {
        self.members.contains_key(&id)
    }

    /// Where the next turn of `pass` starts, or `None` if the pass has no index.
    pub fn start(&self, pass: Pass) -> Option<Position> {
        let members = self.members.values().filter(|member| member.pass == pass);
        let first = match pass {
            Pass::Live => members.min_by_key(|member| member.progress.watermark),
            Pass::Build | Pass::Slow => members.min_by_key(|member| member.queued),
        };
        first.map(|member| member.progress.watermark.next())
    }

    /// The indexes of `pass` that evaluate the events at `positions`.
    pub fn turn(&self, pass: Pass, positions: &Range<Position>) -> Vec<(MemberId, Assignment)> {
        let mut members: Vec<_> = self
            .members
            .iter()
            .filter(|(_, member)| {
                member.pass == pass && positions.contains(&member.progress.watermark.next())
            })
            .collect();
        if pass == Pass::Slow {
            members.sort_by_key(|(_, member)| member.queued);
            members.truncate(1);
        }
        let assign = |member: &Member| Assignment {
            definition: member.definition.clone(),
            after: member.progress.watermark,
        };
        members.into_iter().map(|(&id, member)| (id, assign(member))).collect()
    }

    /// Ends an index's turn, and returns what must be stored for it. An index that halts leaves the schedule.
    pub fn record(
        &mut self,
        id: MemberId,
        range: &LogRange,
        evaluated: Evaluated,
    ) -> Option<(IndexProgress, IndexAdditions)> {
        let member = self.members.get_mut(&id)?;
        let mut additions = IndexAdditions::default();
        for (place, evaluation) in evaluated.results {
            member.progress.record(&range.events[place], evaluation, &mut additions);
        }
        if member.progress.halted_at.is_some() {
            return self.members.remove(&id).map(|member| (member.progress, additions));
        }
        let next = range.events.get(evaluated.count).map_or(range.positions.end, |event| event.position);
        member.progress.watermark = member.progress.watermark.max(Position(next.0.saturating_sub(1)));
        member.pass = match member.pass {
            _ if evaluated.is_slow => Pass::Slow,
            Pass::Slow => Pass::Build,
            pass => pass,
        };
        self.counter += 1;
        member.queued = self.counter;
        Some((member.progress.clone(), additions))
    }

    /// Moves the indexes of `pass` that have reached `head` to the live pass. False if there were none.
    pub fn promote(&mut self, pass: Pass, head: Position) -> bool {
        let mut has_moved = false;
        for member in self.members.values_mut() {
            if member.pass == pass && member.progress.watermark >= head {
                member.pass = Pass::Live;
                has_moved = true;
            }
        }
        has_moved
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::index::FailureCause;

    fn add(schedule: &mut Schedule, watermark: u64) -> MemberId {
        let definition = IndexDefinition::new("script", vec![]).unwrap().into();
        schedule.add(definition, IndexProgress { watermark: Position(watermark), ..IndexProgress::default() })
    }

    /// Only even positions have an event.
    fn range(positions: Range<u64>) -> LogRange {
        let events = positions.clone().filter(|at| at % 2 == 0).map(|at| Event::sample("s", at, at).into());
        LogRange { positions: Position(positions.start)..Position(positions.end), events: events.collect() }
    }

    fn members(schedule: &Schedule, pass: Pass, range: &LogRange) -> Vec<MemberId> {
        schedule.turn(pass, &range.positions).into_iter().map(|(id, _)| id).collect()
    }

    fn done(count: usize, is_slow: bool) -> Evaluated {
        Evaluated { count, results: vec![], is_slow }
    }

    #[test]
    fn builds_take_turns_and_share_a_page_that_both_need() {
        let mut schedule = Schedule::default();
        let [far, near, close_behind] = [0, 100, 105].map(|watermark| add(&mut schedule, watermark));
        assert_eq!(schedule.start(Pass::Build), Some(Position(1)));
        assert_eq!(members(&schedule, Pass::Build, &range(1..11)), [far]);
        schedule.record(far, &range(1..11), done(5, false));
        assert_eq!(schedule.start(Pass::Build), Some(Position(101)));
        assert_eq!(members(&schedule, Pass::Build, &range(101..111)), [near, close_behind]);
        assert_eq!(schedule.start(Pass::Live), None);
    }

    #[test]
    fn a_slow_index_goes_on_alone_until_it_is_quick_again() {
        let mut schedule = Schedule::default();
        let [quick, slow, slower] = [0; 3].map(|watermark| add(&mut schedule, watermark));
        assert!(schedule.promote(Pass::Build, Position::ZERO));
        for (id, evaluated) in [(quick, done(5, false)), (slow, done(1, true)), (slower, done(1, true))] {
            schedule.record(id, &range(1..11), evaluated);
        }
        assert_eq!(schedule.start(Pass::Live), Some(Position(11)));
        assert_eq!(schedule.start(Pass::Slow), Some(Position(4)));
        assert_eq!(members(&schedule, Pass::Slow, &range(4..11)), [slow]);
        schedule.record(slow, &range(4..11), done(1, false));
        assert_eq!(members(&schedule, Pass::Slow, &range(4..11)), [slower]);
        assert_eq!(schedule.start(Pass::Build), Some(Position(6)));
    }

    #[test]
    fn a_halted_index_leaves_and_so_do_the_results_of_a_removed_one() {
        let mut schedule = Schedule::default();
        let [halting, removed] = [0; 2].map(|watermark| add(&mut schedule, watermark));
        schedule.remove(removed);
        assert_eq!(schedule.record(removed, &range(1..11), done(5, false)), None);
        let results = vec![(1, Evaluation::Halt(FailureCause::new(None, "limit")))];
        let (progress, _) =
            schedule.record(halting, &range(1..11), Evaluated { results, ..done(2, true) }).unwrap();
        assert_eq!((progress.watermark, progress.halted_at), (Position(3), Some(Position(4))));
        assert!(!schedule.contains(halting));
    }

    #[test]
    fn every_index_gets_each_event_once_and_ends_up_live() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut schedule, mut head) = (Schedule::default(), 0);
            let mut entries: BTreeMap<MemberId, Vec<u64>> = BTreeMap::new();
            for step in 0..1_500 {
                let is_busy = step < 150;
                if is_busy {
                    head += random.u64(0..3);
                    if random.u8(..30) == 0 {
                        entries.insert(add(&mut schedule, 0), Vec::new());
                    }
                }
                let pass = [Pass::Live, Pass::Build, Pass::Slow][random.usize(..3)];
                schedule.promote(pass, Position(head));
                let Some(start) = schedule.start(pass).filter(|start| start.0 <= head) else { continue };
                let page = range(start.0..(start.0 + random.u64(1..20)).min(head + 1));
                let turn = schedule.turn(pass, &page.positions);
                assert!(!turn.is_empty(), "seed {seed}");
                for (id, Assignment { after, .. }) in turn {
                    let count = if is_busy { random.usize(..=page.events.len()) } else { page.events.len() };
                    let new = (0..count).filter(|&place| page.events[place].position > after);
                    let results = new.map(|place| (place, Evaluation::included(vec![]))).collect();
                    let evaluated = Evaluated { count, results, is_slow: is_busy && random.u8(..5) == 0 };
                    let (_, additions) = schedule.record(id, &page, evaluated).unwrap();
                    entries
                        .get_mut(&id)
                        .unwrap()
                        .extend(additions.entries.iter().map(|entry| entry.position.0));
                }
            }
            let all: Vec<u64> = (2..=head).step_by(2).collect();
            assert!(entries.values().all(|positions| *positions == all), "seed {seed}");
            assert_eq!([Pass::Build, Pass::Slow].map(|pass| schedule.start(pass)), [None; 2], "seed {seed}");
        }
    }
}
