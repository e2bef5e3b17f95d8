use std::collections::HashMap;

use super::*;
use crate::{Actual, Expected, NewEvent, Origin, StreamState};

/// A ledger over a log in memory.
#[derive(Default)]
struct Bench {
    ledger: Ledger,
    log: Vec<Arc<Event>>,
    rules: HashMap<StreamName, RuleChange>,
    now: i64,
}

type Outcome = Result<Written, Refusal>;

impl Bench {
    fn plan(&mut self, writes: &[Write]) -> Plan {
        let writes = &Vec::from_iter(writes);
        let names = self.ledger.missing(writes);
        let counters = self.counters(&names);
        self.ledger.learn(names, counters);
        let needed = self.ledger.evidence_needed(writes);
        let is_needed =
            |event: &&Arc<Event>| needed.ids.iter().chain(&needed.metadata).any(|r| *r == event.reference());
        let evidence = self.log.iter().filter(is_needed).cloned().collect();
        self.ledger.plan(writes, evidence, Uuid::from_u128(self.log.len() as u128), Timestamp(self.now))
    }

    fn batch(&mut self, writes: &[Write]) -> Vec<Outcome> {
        let plan = self.plan(writes);
        if let Some(commit) = plan.commit {
            self.log.extend(commit.events);
            self.rules.extend(commit.rules.into_iter().map(|change| (change.stream.clone(), change)));
        }
        plan.outcomes
    }

    fn write(&mut self, write: Write) -> Outcome {
        self.batch(&[write]).remove(0)
    }

    fn restart(&mut self) {
        let head = std::mem::take(&mut self.ledger).head();
        self.ledger.resume(head, self.log.iter().map(Arc::as_ref));
    }

    fn counters(&self, names: &CounterNames) -> Counters {
        let newest =
            |is_member: &dyn Fn(&Event) -> bool| self.log.iter().rev().find(|event| is_member(event));
        let ordinals =
            |is_member: &dyn Fn(&Event) -> bool| newest(&|e| e.ordinals.is_some() && is_member(e))?.ordinals;
        let state = |stream: &StreamName| StreamState {
            last: newest(&|event| event.stream == *stream).map(|event| event.revision),
            last_metadata: self.rules.get(stream).and_then(|change| change.last_metadata),
            retention: self.rules.get(stream).map(|change| change.retention).unwrap_or_default(),
        };
        let category =
            |name: &crate::Category| Some(ordinals(&|e| e.stream.category() == name.as_str())?.in_category);
        let sequence =
            |&id| Some(newest(&|e| e.origin.is_some_and(|o| o.originator == id))?.origin?.sequence);
        Counters {
            streams: names.streams.iter().map(state).collect(),
            categories: names.categories.iter().map(category).collect(),
            types: names
                .types
                .iter()
                .map(|name| Some(ordinals(&|e| e.event_type == *name)?.in_type))
                .collect(),
            originators: names.originators.iter().map(sequence).collect(),
        }
    }

    fn rows(&self) -> Vec<String> {
        let row = |e: &Arc<Event>| format!("{} {}", e.reference(), String::from_utf8_lossy(&e.data));
        self.log.iter().map(row).collect()
    }
}

fn stream(name: &str) -> StreamName {
    StreamName::new(name).unwrap()
}

fn at(revision: u64) -> Expected {
    Expected::Revision(Revision(revision))
}

fn append(name: &str, expected: Expected, ids: &[u128]) -> Write {
    Write::append(stream(name), expected, ids.iter().map(|&id| NewEvent::sample(id)).collect())
}

fn metadata(name: &str, id: u128, json: &'static str) -> Write {
    let event = NewEvent { data: json.into(), ..NewEvent::sample(id) };
    Write::append(stream(name).metadata_stream().unwrap(), Expected::Any, vec![event])
}

fn across(checks: &[(&str, Expected)], events: &[(&str, u128)]) -> Write {
    Write::append_across(
        checks.iter().map(|&(name, expected)| (stream(name), expected)).collect(),
        events.iter().map(|&(name, id)| (stream(name), NewEvent::sample(id))).collect(),
    )
    .unwrap()
}

fn delete(name: &str, expected: Expected) -> Write {
    Write::Delete { stream: stream(name), expected }
}

fn tombstone(name: &str) -> Write {
    Write::Tombstone { stream: stream(name), expected: Expected::Any }
}

/// Revision and position, or the states in conflict.
fn brief(outcome: Outcome) -> Result<(u64, u64), Vec<Actual>> {
    match outcome {
        Ok(written) => Ok((written.revisions[0].1.unwrap().0, written.position.0)),
        Err(Refusal::Conflict(conflicts)) => Err(conflicts.iter().map(|conflict| conflict.actual).collect()),
        Err(other) => panic!("{other}"),
    }
}

fn after(history: &[Write], write: Write) -> Outcome {
    let mut bench = Bench::default();
    assert!(bench.batch(history).iter().all(Result::is_ok));
    bench.write(write)
}

#[test]
fn expectations_follow_kurrentdbs_table() {
    let written = append("s", Expected::Any, &[1, 2]);
    let histories = [
        vec![],
        vec![metadata("s", 1, "{}")],
        vec![written.clone()],
        vec![written.clone(), delete("s", at(1))],
        vec![written, tombstone("s")],
    ];
    for (expected, accepted) in [
        (Expected::Any, [true, true, true, true, false]),
        (Expected::NoStream, [true, true, false, true, false]),
        (Expected::Exists, [false, true, true, false, false]),
        (at(1), [false, false, true, true, false]),
        (at(0), [false; 5]),
        (at(u64::MAX), [false; 5]),
        (Expected::Revision(Revision::MAX), [false; 5]),
        (Expected::SoftDeleted, [false, false, false, true, false]),
        (Expected::Tombstoned, [false; 5]),
    ] {
        let outcomes =
            histories.each_ref().map(|history| after(history, append("s", expected, &[9])).is_ok());
        assert_eq!(outcomes, accepted, "{expected:?}");
    }
}

#[test]
fn a_retry_is_answered_with_its_own_last_event() {
    let history = [append("s", Expected::NoStream, &[1, 2, 3])];
    let conflict = Err(vec![Actual::Revision(Revision(2))]);
    for (expected, ids, outcome) in [
        (Expected::NoStream, &[1, 2][..], Ok((1, 2))),
        (at(0), &[2, 3], Ok((2, 3))),
        (at(0), &[2, 9], conflict.clone()),
        (at(0), &[2, 3, 4], conflict.clone()),
        (at(0), &[9], conflict.clone()),
        (at(2), &[1], Ok((3, 4))),
        (Expected::Any, &[3, 1], Ok((0, 1))),
        (Expected::Exists, &[1, 9], conflict),
        (Expected::Any, &[9, 1], Ok((4, 5))),
    ] {
        assert_eq!(brief(after(&history, append("s", expected, ids))), outcome, "{expected:?} {ids:?}");
    }
}

#[test]
fn an_id_is_a_retry_only_in_its_own_stream() {
    assert_eq!(
        brief(after(&[append("a", Expected::Any, &[1])], append("b", Expected::Any, &[1]))),
        Ok((0, 2))
    );
}

#[test]
fn a_retry_of_the_append_that_recreated_a_stream_is_recognised() {
    let again = append("s", Expected::NoStream, &[2]);
    let history = [append("s", Expected::Any, &[1]), delete("s", Expected::Any), again.clone()];
    assert_eq!(brief(after(&history, again)), Ok((1, 3)));
}

#[test]
fn recreating_a_stream_continues_its_revisions_and_keeps_its_metadata() {
    let mut bench = Bench::default();
    bench
        .batch(&[append("s", Expected::Any, &[1]), metadata("s", 2, r#"{"$tb":9223372036854775807,"a":1}"#)]);
    assert_eq!(brief(bench.write(append("s", Expected::NoStream, &[3]))), Ok((1, 3)));
    assert_eq!(bench.rows()[2..], ["1@s {}", r#"1@$$s {"$tb":1,"a":1}"#]);
}

#[test]
fn metadata_after_a_delete_recreates_the_stream_empty() {
    let mut bench = Bench::default();
    bench.batch(&[
        append("s", Expected::Any, &[1]),
        delete("s", at(0)),
        metadata("s", 2, r#"{"$maxCount":2}"#),
    ]);
    assert_eq!(
        bench.rows()[1..],
        [
            r#"0@$$s {"$tb":9223372036854775807}"#,
            r#"1@$$s {"$maxCount":2}"#,
            r#"2@$$s {"$maxCount":2,"$tb":1}"#
        ]
    );
}

#[test]
fn only_a_tombstone_works_on_a_stream_never_written_and_it_ends_the_metadata_too() {
    assert_eq!(brief(after(&[], delete("s", Expected::Any))), Err(vec![Actual::NoStream]));
    assert_eq!(brief(after(&[tombstone("s")], metadata("s", 1, "{}"))), Err(vec![Actual::Tombstoned]));
}

#[test]
fn an_append_across_streams_is_whole_or_absent_and_lists_every_conflict() {
    let mut bench = Bench::default();
    bench.batch(&[append("a", Expected::Any, &[1]), tombstone("t")]);
    let refused =
        bench.write(across(&[("a", at(5)), ("t", Expected::NoStream), ("c", at(0))], &[("a", 2), ("b", 3)]));
    assert_eq!(brief(refused), Err(vec![Actual::Revision(Revision(0)), Actual::NoStream]));
    bench.write(across(&[("t", Expected::Tombstoned)], &[("a", 2), ("b", 3), ("a", 4)])).unwrap();
    assert_eq!(bench.rows()[2..], ["1@a {}", "0@b {}", "2@a {}"]);
}

#[test]
fn a_whole_replay_passes_failed_checks_and_a_partial_one_conflicts() {
    let first = across(&[("c", Expected::NoStream)], &[("a", 1), ("b", 2)]);
    let history = [first.clone(), append("c", Expected::Any, &[3])];
    assert_eq!(brief(after(&history, first)), Ok((0, 2)));
    assert!(after(&history, across(&[], &[("a", 1), ("b", 9)])).is_err());
}

#[test]
fn sequences_must_ascend_and_a_refusal_claims_none() {
    let envelopes = |sequences: &[u64]| {
        let origin = |sequence| Some(Origin { originator: 100, sequence, expires: None });
        let events = sequences.iter().map(|&n| NewEvent { origin: origin(n), ..NewEvent::sample(n.into()) });
        Write::append(stream(&format!("xmtp.{}", sequences.len())), Expected::Any, events.collect())
    };
    let outcomes =
        Bench::default().batch(&[envelopes(&[5]), envelopes(&[7, 6]), envelopes(&[6]), envelopes(&[3, 9])]);
    let stale = |sequence, last| Some(Refusal::StaleSequence { originator: 100, sequence, last });
    assert_eq!(
        outcomes.into_iter().map(Result::err).collect::<Vec<_>>(),
        [None, stale(6, 7), None, stale(3, 6)]
    );
}

#[test]
fn creation_times_hold_when_the_clock_goes_back() {
    let mut bench = Bench { now: 9, ..Bench::default() };
    bench.write(append("s", Expected::Any, &[1])).unwrap();
    bench.now = 4;
    bench.write(append("s", Expected::Any, &[2])).unwrap();
    assert_eq!(bench.log[1].created, Timestamp(9));
}

#[test]
fn a_retracted_plan_leaves_no_trace() {
    let mut bench = Bench::default();
    let lost = bench.plan(&[append("s", Expected::Any, &[1, 2])]).commit.unwrap();
    bench.ledger.retract(&lost);
    assert_eq!(brief(bench.write(append("s", Expected::Any, &[2]))), Ok((0, 1)));
    assert_eq!(bench.log.len(), 1);
}

fn many(count: usize) -> Write {
    append("many", Expected::Any, &Vec::from_iter(1..=count as u128))
}

#[test]
fn a_retracted_plan_pushes_no_id_out_of_memory() {
    let (mut bench, first) = (Bench::default(), append("s", Expected::Any, &[1]));
    bench.write(first.clone()).unwrap();
    let lost = bench.plan(&[many(RECENT_IDS_MAX)]).commit.unwrap();
    bench.ledger.retract(&lost);
    assert_eq!(brief(bench.write(first)), Ok((0, 1)));
}

#[test]
fn a_retry_is_recognised_only_among_the_newest_ids() {
    for (between, outcome) in [(RECENT_IDS_MAX - 1, (0, 1)), (RECENT_IDS_MAX, (1, RECENT_IDS_MAX as u64 + 2))]
    {
        let first = append("s", Expected::Any, &[1]);
        assert_eq!(brief(after(&[first.clone(), many(between)], first)), Ok(outcome));
    }
}

#[test]
fn batching_and_restarts_change_no_outcome() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let writes: Vec<Write> = (0..40).map(|_| random_write(&mut random)).collect();
        let mut alone = Bench::default();
        let expected: Vec<Outcome> = writes.iter().map(|write| alone.write(write.clone())).collect();
        let (mut batched, mut outcomes) = (Bench::default(), Vec::new());
        for batch in writes.chunks(random.usize(1..12)) {
            outcomes.extend(batched.batch(batch));
            if random.bool() {
                batched.restart();
            }
        }
        assert_eq!(outcomes, expected, "seed {seed}");
        assert_eq!(batched.rows(), alone.rows(), "seed {seed}");
        let ordinals = batched.log.iter().filter_map(|event| event.ordinals);
        assert!((0..).zip(ordinals).all(|(count, ordinals)| ordinals.in_type.0 == count), "seed {seed}");
    }
}

fn random_write(random: &mut fastrand::Rng) -> Write {
    let name = ["a-1", "a-2", "b"][random.usize(..3)];
    let expected =
        [Expected::Any, Expected::NoStream, Expected::Exists, at(random.u64(..4))][random.usize(..4)];
    let ids: Vec<u128> = (0..random.usize(..3)).map(|_| random.u128(1..8)).collect();
    match random.u8(..40) {
        0 => tombstone(name),
        1..6 => delete(name, expected),
        6..10 => metadata(name, random.u128(1..8), r#"{"$tb":2,"$acl":{"$r":"x"}}"#),
        10..14 => across(&[(name, expected)], &[("b", random.u128(1..8)), ("a-1", random.u128(1..8))]),
        14..18 => {
            let origin = Origin { originator: random.u32(..2), sequence: random.u64(..9), expires: None };
            let event = NewEvent { origin: Some(origin), ..NewEvent::sample(random.u128(1..8)) };
            Write::append(stream(name), expected, vec![event])
        }
        _ => append(name, expected, &ids),
    }
}
