use std::collections::{HashMap, HashSet};

use super::*;
use crate::{Actual, EventRef, Expected, NewEvent, Origin, StreamState};

/// A ledger over a log in memory.
#[derive(Default)]
struct Bench {
    ledger: Ledger,
    log: Vec<Arc<Event>>,
    rules: HashMap<StreamName, RuleChange>,
    receipts: Vec<Receipt>,
    /// Positions in `log` that evidence is no longer found at.
    scavenged: Vec<u64>,
    /// Of every write that is planned.
    earlier: EarlierTries,
    now: i64,
    /// Loads every counter, and assumes none.
    is_cautious: bool,
}

type Outcome = Result<Written, Refusal>;

impl Bench {
    fn plan(&mut self, writes: &[Write], lookup: ReceiptLookup) -> Plan {
        let attempts = Vec::from_iter(writes.iter().map(|write| Attempt { write, earlier: self.earlier }));
        let writes = &Vec::from_iter(writes);
        let (missing, after) = (self.ledger.missing(writes), self.ledger.head());
        let token = Uuid::from_u128(self.log.len() as u128);
        if lookup == ReceiptLookup::WhereNeeded
            && !self.is_cautious
            && let Some(mut plan) = self.ledger.plan_assuming(&attempts, &missing, token, Timestamp(self.now))
        {
            let commit = plan.commit.as_mut().unwrap();
            let counters = self.counters(&commit.assumed.names());
            if self.ledger.correct(commit, &mut plan.outcomes, &counters) {
                return plan;
            }
            self.ledger.discard(after, &attempts);
        }
        let names = self.ledger.missing(writes);
        let counters = self.counters(&names);
        self.ledger.learn(names, counters);
        let keys = self.ledger.receipts_needed(&attempts, lookup);
        let receipts = keys.into_iter().map(|key| (key, self.receipt(key))).collect();
        let needed = self.ledger.evidence_needed(writes, &receipts);
        let named: HashSet<&EventRef> = needed.ids.iter().chain(&needed.metadata).collect();
        let stored = || self.log.iter().filter(|event| !self.scavenged.contains(&event.position.0));
        let mut events = Vec::from_iter(stored().filter(|event| named.contains(&event.reference())).cloned());
        for &(first, count) in &needed.runs {
            events.extend(stored().filter(|event| event.position >= first).take(count as usize).cloned());
        }
        self.ledger.plan(&attempts, Evidence { receipts, events }, token, Timestamp(self.now))
    }

    fn receipt(&self, key: ReceiptKey) -> Option<Position> {
        self.receipts.iter().rfind(|receipt| receipt.key == key).map(|receipt| receipt.position)
    }

    fn batch(&mut self, writes: &[Write]) -> Vec<Outcome> {
        let mut plan = self.plan(writes, ReceiptLookup::WhereNeeded);
        if let Some(commit) = &plan.commit
            && commit.receipts.iter().any(|new| new.is_assumed_new && self.receipt(new.key).is_some())
        {
            self.ledger.retract(commit);
            plan = self.plan(writes, ReceiptLookup::All);
        }
        if let Some(commit) = plan.commit {
            self.ledger.confirm(&commit);
            self.log.extend(commit.events);
            self.receipts.extend(commit.receipts);
            self.rules.extend(commit.rules.into_iter().map(|change| (change.stream.clone(), change)));
        }
        plan.outcomes
    }

    /// Stands for enough other appends to push every id out of the ledger's memory.
    fn forget_ids(&mut self) {
        self.ledger.recent = RecentIds::default();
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
fn staged_events_never_pass_for_a_retry_and_their_commit_names_their_rows() {
    let staged = |number, name| {
        let event = crate::StagedEvent { number, stream: stream(name), event: NewEvent::sample(1) };
        Write::move_staged(&[event], &Default::default())
    };
    for is_cautious in [false, true] {
        let mut bench = Bench { is_cautious, ..Bench::default() };
        assert_eq!(brief(bench.write(staged(1, "s"))), Ok((0, 1)));
        assert!(bench.receipts.is_empty());
        bench.batch(&[append("other", Expected::Any, &[1]), tombstone("gone")]);
        assert!(bench.earlier.add(&staged(2, "s"), Position::ZERO));

        let writes = [staged(2, "s"), staged(3, "gone"), staged(4, "other"), staged(5, "s")];
        let plan = bench.plan(&writes, ReceiptLookup::All);
        let outcomes = Vec::from_iter(plan.outcomes.into_iter().map(brief));
        assert_eq!(outcomes, [Ok((1, 4)), Err(vec![Actual::Tombstoned]), Ok((1, 5)), Ok((2, 6))]);
        assert_eq!(plan.commit.unwrap().staged, [2, 4, 5]);
    }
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
    let lost = bench.plan(&[append("s", Expected::Any, &[1, 2])], ReceiptLookup::All).commit.unwrap();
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
    let lost = bench.plan(&[many(RECENT_IDS_MAX)], ReceiptLookup::All).commit.unwrap();
    bench.ledger.retract(&lost);
    assert_eq!(brief(bench.write(first)), Ok((0, 1)));
}

#[test]
fn a_retracted_plan_that_repeats_an_id_leaves_the_earlier_one_known() {
    let mut bench = Bench::default();
    bench.write(append("s", Expected::NoStream, &[1])).unwrap();
    let lost = bench.plan(&[append("s", at(0), &[1])], ReceiptLookup::All).commit.unwrap();
    bench.ledger.retract(&lost);
    assert_eq!(brief(bench.write(append("s", Expected::Any, &[1]))), Ok((0, 1)));
}

#[test]
fn a_retry_is_recognised_whatever_its_size_and_whatever_came_between() {
    let (small, large) = (append("s", Expected::Any, &[1]), many(RECENT_IDS_MAX + 10));
    let mut bench = Bench::default();
    let first_answers = bench.batch(&[small.clone(), large.clone()]);
    assert_eq!([bench.write(small.clone()), bench.write(large.clone())], first_answers[..]);
    bench.restart();
    assert_eq!(bench.batch(&[small, large]), first_answers);
    assert_eq!(bench.log.len(), RECENT_IDS_MAX + 11);
}

#[test]
fn an_append_leaves_one_receipt_and_only_if_it_needs_one_and_a_new_one_costs_no_lookup() {
    let writes =
        [append("a", Expected::NoStream, &[1]), across(&[], &[("a", 2), ("b", 3)]), append("a", at(1), &[4])];
    let mut bench = Bench::default();
    let attempts = writes.each_ref().map(Attempt::from);
    assert_eq!(bench.ledger.receipts_needed(&attempts, ReceiptLookup::WhereNeeded), []);
    bench.batch(&writes);
    assert_eq!(Vec::from_iter(bench.receipts.iter().map(|receipt| receipt.position.0)), [2]);
}

#[test]
fn an_old_retry_across_streams_passes_checks_that_now_fail() {
    let first = across(&[("c", Expected::NoStream), ("b", Expected::NoStream)], &[("a", 1), ("b", 2)]);
    let mut bench = Bench::default();
    let answers = bench.batch(&[first.clone(), append("c", Expected::Any, &[3])]);
    bench.forget_ids();
    assert_eq!(bench.write(first), answers[0]);
}

/// A stream at revision 0, the append of id 2 with this expectation, and then `later` and ten seconds.
fn hidden_by(later: &[Write], expected: Expected) -> Bench {
    let mut bench = Bench::default();
    bench.batch(&[append("s", Expected::Any, &[1])]);
    if matches!(expected, Expected::NoStream | Expected::SoftDeleted) {
        bench.write(delete("s", Expected::Any)).unwrap();
    }
    bench.write(append("s", expected, &[2])).unwrap();
    assert!(bench.batch(later).iter().all(Result::is_ok));
    bench.now = 10_000_000;
    bench
}

#[test]
fn a_hidden_original_makes_no_retry() {
    let deleted = vec![delete("s", Expected::Any)];
    let ways_to_hide = [
        vec![metadata("s", 8, r#"{"$tb":2}"#)],
        vec![metadata("s", 8, r#"{"$maxCount":1}"#), append("s", Expected::Any, &[3])],
        vec![metadata("s", 8, r#"{"$maxAge":9}"#)],
        vec![delete("s", Expected::Any), append("s", Expected::Any, &[3])],
        deleted.clone(),
    ];
    for later in &ways_to_hide {
        for expected in [Expected::Any, Expected::Exists, Expected::NoStream, Expected::SoftDeleted, at(0)] {
            for (is_scavenged, is_old) in [(false, false), (false, true), (true, false), (true, true)] {
                let mut bench = hidden_by(later, expected);
                if is_scavenged {
                    let hidden = bench.log.iter().filter(|event| event.stream == stream("s")).take(2);
                    bench.scavenged = hidden.map(|event| event.position.0).collect();
                }
                if is_old {
                    bench.forget_ids();
                }
                let case = format!("{expected:?} after {later:?}, scavenged {is_scavenged}, old {is_old}");
                let is_allowed = match expected {
                    Expected::Any => true,
                    Expected::Exists => *later != deleted,
                    Expected::NoStream | Expected::SoftDeleted => *later == deleted,
                    _ => false,
                };
                let head = bench.ledger.head().position;
                match bench.write(append("s", expected, &[2])) {
                    Ok(written) => assert!(is_allowed && written.position > head, "{case}"),
                    Err(refusal) => assert!(!is_allowed && !refusal.rules_out_earlier_tries(), "{case}"),
                }
            }
        }
    }
}

#[test]
fn a_scavenged_original_makes_no_retry_even_if_the_rules_would_show_it_again() {
    let mut bench = hidden_by(&[metadata("s", 8, r#"{"$tb":2}"#), metadata("s", 9, "{}")], Expected::Any);
    bench.scavenged = vec![1, 2];
    assert_eq!(brief(bench.write(append("s", Expected::Any, &[2]))), Ok((2, 5)));
}

#[test]
fn an_append_across_streams_is_no_retry_once_one_of_them_is_deleted() {
    let write = across(&[], &[("a", 1), ("b", 2)]);
    let mut bench = Bench::default();
    bench.batch(&[write.clone(), delete("a", Expected::Any)]);
    assert!(!bench.write(write.clone()).unwrap_err().rules_out_earlier_tries());
    bench.write(delete("b", Expected::Any)).unwrap();
    assert_eq!(brief(bench.write(write)), Ok((1, 6)));
}

#[test]
fn a_retry_whose_start_was_hidden_at_once_is_stored_once() {
    for rules in [r#"{"$maxCount":1}"#, r#"{"$tb":2}"#, r#"{"$tb":100}"#] {
        for expected in [Expected::Any, Expected::Exists, Expected::NoStream] {
            let write = append("s", expected, &[1, 2, 3]);
            let mut bench = Bench::default();
            bench.batch(&[metadata("s", 9, rules), write.clone()]);
            assert_eq!(brief(bench.write(write.clone())), Ok((2, 4)), "{rules} {expected:?}");
            bench.scavenged = vec![2, 3];
            assert_eq!(brief(bench.write(write.clone())), Ok((2, 4)), "{rules} {expected:?}");
            bench.forget_ids();
            assert_eq!(brief(bench.write(write)), Ok((2, 4)), "{rules} {expected:?}");
        }
    }
}

#[test]
fn a_new_event_is_not_taken_for_a_scavenged_one() {
    let history = [metadata("s", 9, r#"{"$maxCount":1}"#), append("s", Expected::Any, &[1, 2])];
    assert_eq!(brief(after(&history, append("s", Expected::Any, &[7, 2]))), Ok((3, 5)));
}

#[test]
fn a_retry_of_metadata_that_recreated_its_stream_brings_no_deleted_event_back() {
    let write = metadata("s", 2, r#"{"$maxCount":2}"#);
    let mut bench = Bench::default();
    let answers = bench.batch(&[append("s", Expected::Any, &[1]), delete("s", at(0)), write.clone()]);
    assert_eq!(bench.write(write.clone()), answers[2]);
    bench.forget_ids();
    assert_eq!(bench.write(write), answers[2]);
}

#[test]
fn a_nodes_own_second_try_is_recognised_even_if_its_original_is_hidden() {
    let write = append("s", Expected::Any, &[2]);
    for (head_before_first_try, outcome) in [(1, (1, 2)), (3, (2, 4))] {
        let mut bench = hidden_by(&[delete("s", Expected::Any)], Expected::Any);
        assert!(bench.earlier.add(&write, Position(head_before_first_try)));
        assert_eq!(brief(bench.write(write.clone())), Ok(outcome));
    }
}

#[test]
fn only_a_conflict_that_rules_out_an_unanswered_try_ends_the_doubt() {
    let write = append("s", at(0), &[7]);
    let mut earlier = EarlierTries::default();
    assert!(!earlier.leave_doubt(None));
    assert!(earlier.add(&write, Position(0)) && earlier.leave_doubt(None));
    let rival = append("s", Expected::Any, &[1, 2]);
    for (history, leaves_doubt) in [
        (vec![rival.clone()], false),
        (vec![rival.clone(), metadata("s", 9, r#"{"$maxCount":5}"#)], false),
        (vec![append("s", Expected::Any, &[1, 7]), delete("s", Expected::Any)], true),
        (vec![rival, tombstone("s")], true),
    ] {
        let refusal = after(&history, write.clone()).unwrap_err();
        assert_eq!(earlier.leave_doubt(Some(&refusal)), leaves_doubt, "{history:?}");
    }
    assert!(!earlier.add(&delete("s", Expected::Any), Position(0)));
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
        // Whether a conflict rules out earlier tries depends on what happened to be looked up.
        let told = |outcomes: Vec<Outcome>| {
            Vec::from_iter(outcomes.into_iter().map(|outcome| outcome.map_err(|refusal| refusal.to_string())))
        };
        assert_eq!(told(outcomes), told(expected), "seed {seed}");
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

#[test]
fn assuming_counters_changes_no_outcome_and_no_event() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut assuming, mut cautious) =
            (Bench::default(), Bench { is_cautious: true, ..Bench::default() });
        let mut earlier: Vec<Write> = Vec::new();
        for _ in 0..40 {
            if random.bool() {
                assuming.restart();
            }
            let writes = Vec::from_iter((0..random.usize(1..4)).map(|_| mixed_write(&mut random, &earlier)));
            assert_eq!(assuming.batch(&writes), cautious.batch(&writes), "seed {seed}");
            earlier.extend(writes);
        }
        assert_eq!(assuming.log, cautious.log, "seed {seed}");
    }
}

/// Mostly appends, to few streams of several categories and types. Some repeat an `earlier` write.
fn mixed_write(random: &mut fastrand::Rng, earlier: &[Write]) -> Write {
    let name = |random: &mut fastrand::Rng| {
        stream(&format!("{}-{}", random.choice(["a", "b", "$c"]).unwrap(), random.u8(..4)))
    };
    let expected = |random: &mut fastrand::Rng| {
        let revision = Expected::Revision(Revision(random.u64(..3)));
        random.choice([Expected::Any, Expected::Any, Expected::NoStream, Expected::Exists, revision]).unwrap()
    };
    let event = |random: &mut fastrand::Rng, data: &'static str| NewEvent {
        id: crate::EventId(Uuid::from_u128(random.u128(1..))),
        event_type: crate::EventType::new(random.choice(["A", "B", "$C"]).unwrap()).unwrap(),
        content_type: crate::ContentType::Json,
        data: data.into(),
        metadata: bytes::Bytes::new(),
        origin: None,
    };
    let first = name(random);
    match random.u8(..24) {
        0 => Write::Delete { stream: first, expected: Expected::Any },
        1 => Write::Tombstone { stream: first, expected: expected(random) },
        2 => {
            let rules = random.choice([r#"{"$maxCount": 1}"#, r#"{"$tb": 3}"#]).unwrap();
            Write::append(first.metadata_stream().unwrap(), Expected::Any, vec![event(random, rules)])
        }
        3..6 if !earlier.is_empty() => earlier[random.usize(..earlier.len())].clone(),
        6..10 => {
            let events = vec![(first.clone(), event(random, "{}")), (name(random), event(random, "{}"))];
            Write::append_across(vec![(first, expected(random))], events).unwrap()
        }
        _ => Write::append(
            first,
            expected(random),
            (0..random.u8(1..3)).map(|_| event(random, "{}")).collect(),
        ),
    }
}
