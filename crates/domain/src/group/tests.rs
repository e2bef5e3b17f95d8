use std::time::Duration;

use uuid::Uuid;

use super::intake::{BLOCKED_KEYS_MAX, BUFFER_BYTES_MAX, EVENT_COST_MIN};
use super::world::{PAGE, World, id, span};
use super::*;
use crate::{Event, FilterField, Pattern, Resolution, Source, Start, Timestamp, Write};

const ITEMS_MAX: usize = BUFFER_BYTES_MAX / EVENT_COST_MIN + PAGE;

fn world(strategy: Strategy, streams: &str) -> World {
    world_with(Settings { strategy, ..Settings::default() }, streams)
}

fn world_with(settings: Settings, streams: &str) -> World {
    let mut world = World::new(settings);
    world.write(streams);
    world
}

fn holding(streams: &str) -> World {
    world_with(Settings { strategy: Strategy::Ordered, hold_on_park: true, ..Settings::default() }, streams)
}

#[test]
fn the_next_read_may_begin_before_a_span_is_taken_only_if_there_is_room_for_both() {
    let mut world = world(Strategy::RoundRobin, &"a".repeat(PAGE));
    let first = |events| span(&world.source, Offset::ZERO..Offset(events));
    let (short, full) = (first(2), first(PAGE as u64));
    assert!(!world.group.wants_more_than(&short), "it has no consumer");
    world.join(1);
    assert!(world.group.wants_more_than(&short));
    assert!(!world.group.wants_more_than(&full));
}

#[test]
fn extra_statistics_time_each_delivery_until_its_verdict() {
    for (extra_statistics, expected) in [(true, vec![2_000, 5_000, 3_000]), (false, vec![])] {
        let tuning = Tuning { extra_statistics, ..Tuning::default() };
        let mut world = world_with(Settings { tuning, ..Settings::default() }, "aa");
        let consumer = world.join(2);
        world.run();
        world.wait(2);
        world.say([0], retry());
        world.say([1], Verdict::Extend(Duration::from_secs(60)));
        assert_eq!(world.offsets(), [0]);
        world.wait(3);
        world.say([1, 0, 0], Verdict::Ack);
        assert_eq!(world.group.handling_millis(consumer), expected);
    }
}

fn retry() -> Verdict {
    Verdict::Retry { reason: "failed".into() }
}

fn park() -> Verdict {
    Verdict::Park { reason: "poison".into() }
}

/// Acks whatever `handles` says until nothing more comes, and returns that in order.
fn drain(world: &mut World, handles: impl Fn(u64) -> bool) -> Vec<u64> {
    let mut all = Vec::new();
    loop {
        let got: Vec<u64> = world.offsets().into_iter().filter(|&offset| handles(offset)).collect();
        assert!(world.group.items.len() <= ITEMS_MAX);
        if got.is_empty() {
            return all;
        }
        world.say(got.iter().copied(), Verdict::Ack);
        all.extend(got);
    }
}

#[test]
fn round_robin_takes_turns_and_dispatch_to_single_fills_one() {
    for (strategy, first, second) in
        [(Strategy::RoundRobin, [0, 2], [1, 3]), (Strategy::DispatchToSingle, [0, 1], [2, 3])]
    {
        let mut world = world(strategy, "aaaaa");
        world.join(2);
        world.join(2);
        assert_eq!(world.run(), [(1, first[0], 0), (1, first[1], 0), (2, second[0], 0), (2, second[1], 0)]);
    }
}

#[test]
fn nothing_is_read_or_kept_without_a_consumer() {
    let mut world = world(Strategy::RoundRobin, "aaa");
    world.run();
    assert_eq!(world.reads, Reads::default());
    let consumer = world.join(1);
    assert_eq!(world.offsets(), [0]);
    world.leave(consumer);
    world.source.remove(1);
    world.join(5);
    assert_eq!(world.run(), [(2, 0, 1), (2, 2, 0)]);
    world.say([0, 2], Verdict::Ack);
    assert_eq!(world.group.progress().checkpoint(), Some(Offset(2)));
}

#[test]
fn a_restart_redelivers_only_the_unacked_with_their_retry_counts() {
    let mut world = world(Strategy::RoundRobin, "aaaa");
    world.join(4);
    world.run();
    world.say([1, 3], Verdict::Ack);
    world.say([2], retry());
    assert_eq!(world.group.progress().checkpoint(), None);
    world.restart();
    world.join(4);
    assert_eq!(world.run(), [(2, 0, 0), (2, 2, 1)]);
}

#[test]
fn an_unacked_event_is_retried_with_backoff_and_then_parked() {
    let backoff = Some(Backoff { first: Duration::from_secs(2), longest: Duration::from_secs(3) });
    let mut world = world_with(Settings { max_retries: 2, backoff, ..Settings::default() }, "a");
    world.join(1);
    assert_eq!(world.run(), [(1, 0, 0)]);
    assert_eq!([world.wait(30), world.wait(1), world.wait(1)], [vec![], vec![], vec![(1, 0, 1)]]);
    world.say([0], retry());
    assert_eq!([world.wait(2), world.wait(1)], [vec![], vec![(1, 0, 2)]]);
    assert_eq!(world.wait(30), []);
    assert_eq!((world.parked_offsets(), world.group.progress().floor()), (vec![0], Offset(1)));
}

#[test]
fn a_timeout_below_its_floor_acts_as_the_floor() {
    for (timeout, floor) in [(0, 500), (100, 500), (500, 0)] {
        let [ack_timeout, ack_timeout_floor] = [timeout, floor].map(Duration::from_millis);
        let mut world = world_with(Settings { ack_timeout, ack_timeout_floor, ..Settings::default() }, "a");
        world.join(1);
        world.run();
        world.now += Duration::from_millis(499);
        assert_eq!(world.run(), []);
        world.now += Duration::from_millis(1);
        assert_eq!(world.run(), [(1, 0, 1)]);
    }
}

#[test]
fn a_deadline_can_be_extended() {
    let mut world = world(Strategy::RoundRobin, "a");
    world.join(1);
    world.run();
    world.say([0], Verdict::Extend(Duration::from_secs(100)));
    assert_eq!([world.wait(99), world.wait(1)], [vec![], vec![(1, 0, 1)]]);
}

#[test]
fn a_late_ack_frees_the_slot_of_whoever_has_the_event_now() {
    let mut world = world(Strategy::RoundRobin, "a");
    world.join(1);
    world.join(1);
    assert_eq!([world.run(), world.wait(30)], [[(1, 0, 0)], [(2, 0, 1)]]);
    world.say([0], Verdict::Ack);
    world.write("aa");
    assert_eq!(world.run(), [(1, 1, 0), (2, 2, 0)]);
}

#[test]
fn two_events_with_one_id_are_never_in_flight_together() {
    let mut world = world(Strategy::RoundRobin, "a");
    world.append("b").id = id(0);
    world.write("c");
    world.join(5);
    assert_eq!(world.offsets(), [0, 2]);
    world.say([0, 0], Verdict::Ack);
    assert_eq!(world.offsets(), [1], "a repeated ack must not finish an event that was never sent");
}

#[test]
fn a_consumer_that_stopped_reading_gets_nothing_more() {
    let mut world = world(Strategy::RoundRobin, "aa");
    world.join(2);
    world.group.read_ahead(world::span(&world.source, Offset(0)..Offset(2)));
    let unsent = world.poll().remove(0);
    assert_eq!(world.wait(30), []);
    world.group.taken(unsent.consumer, unsent.cost);
    assert_eq!(world.offsets(), [0, 1]);
}

#[test]
fn a_paused_group_takes_acks_and_delivers_nothing() {
    let mut world = world(Strategy::RoundRobin, "aa");
    world.join(1);
    world.run();
    world.group.set_paused(true);
    world.say([0], Verdict::Ack);
    assert_eq!(world.run(), []);
    let status = world.status();
    assert_eq!(status.stall, None, "nobody asked for this pause");
    let paused = Definition { paused: true, ..status.definition };
    assert_eq!(GroupStatus::new(paused, &world.group).stall, Some(Stall::Paused));
    world.group.set_paused(false);
    assert_eq!(world.offsets(), [1]);
}

#[test]
fn an_event_that_crashes_its_consumer_is_parked_and_those_sent_with_it_are_not() {
    let mut world = world_with(Settings { max_retries: 0, ..Settings::default() }, &"a".repeat(30));
    let mut crashes = 0;
    let mut consumer = world.join(30);
    while world.group.progress().floor() < world.end() {
        let got = world.offsets();
        if got.contains(&13) {
            crashes += 1;
            world.leave(consumer);
            consumer = world.join(30);
        } else {
            world.say(got, Verdict::Ack);
        }
    }
    world.run();
    assert_eq!((world.parked_offsets(), crashes), (vec![13], 8));
}

#[test]
fn events_given_back_by_a_resignation_count_no_failure() {
    for strategy in Strategy::ALL {
        let mut world = world_with(Settings { strategy, max_retries: 0, ..Settings::default() }, "a");
        for turn in 1..=20 {
            let consumer = world.join(5);
            assert_eq!(world.run(), [(turn, 0, 0)], "{strategy:?}");
            world.group.resign(consumer);
        }
    }
}

#[test]
fn a_rolling_deploy_parks_nothing() {
    let mut world = world_with(Settings { max_retries: 0, ..Settings::default() }, &"a".repeat(40));
    let old: Vec<ConsumerId> = (0..20).map(|_| world.join(2)).collect();
    for consumer in old {
        world.run();
        world.leave(consumer);
        world.run();
        world.join(2);
    }
    world.run();
    assert!(world.parked.is_empty());
}

#[test]
fn a_pinned_stream_moves_only_when_nothing_of_it_is_in_flight() {
    let mut world = world(Strategy::Pinned, "abcdefgh");
    world.join(20);
    world.run();
    world.join(20);
    world.write("abcdefgh");
    let stayed = world.run();
    assert!(stayed.iter().all(|&(consumer, ..)| consumer == 1));
    world.say(0..8, Verdict::Ack);
    let moved = world.run();
    assert!(!moved.is_empty() && moved.iter().all(|&(consumer, ..)| consumer == 2));
    assert_eq!(stayed.len() + moved.len(), 8);
}

#[test]
fn events_of_one_correlation_go_to_one_consumer() {
    let mut world = world(Strategy::PinnedByCorrelation, "");
    for (n, byte_order_mark) in (0..16).zip(["", "\u{feff}"].into_iter().cycle()) {
        world.append(&format!("s{n}")).metadata =
            format!(r#"{byte_order_mark}{{"$correlationId":"c"}}"#).into();
    }
    (0..4).for_each(|_| _ = world.join(20));
    let got = world.run();
    assert_eq!(got.iter().filter(|(consumer, ..)| *consumer == got[0].0).count(), 16);
}

#[test]
fn a_stuck_stream_with_a_large_backlog_lets_others_flow_and_later_drains_in_order() {
    let mut world = world(Strategy::Ordered, &format!("{}b", "a".repeat(99)).repeat(20));
    world.join(5);
    assert_eq!(drain(&mut world, |offset| offset != 0), Vec::from_iter((99..2_000).step_by(100)));
    assert_eq!((world.group.progress().floor(), world.group.progress().outstanding()), (Offset(0), 1_980));
    world.restart();
    world.join(5);
    assert_eq!(drain(&mut world, |_| true), Vec::from_iter((0..2_000).filter(|offset| offset % 100 != 99)));
}

#[test]
fn progress_stays_small_behind_an_event_that_is_never_acked() {
    let mut world = world(Strategy::RoundRobin, &"a".repeat(2_000));
    world.join(10);
    assert_eq!(drain(&mut world, |offset| offset != 0).len(), 1_999);
    assert!(world.group.progress().encode().len() < 250);
}

#[test]
fn the_reading_that_a_burst_takes_grows_with_the_burst_and_no_faster() {
    for strategy in Strategy::ALL {
        let [small, large] = [100, 800].map(|rounds| {
            let mut world = world(strategy, &"aaabacad".repeat(rounds));
            world.join(3);
            world.join(5);
            assert_eq!(drain(&mut world, |_| true).len(), world.source.len());
            world.events_read
        });
        assert!(large <= 10 * small, "{strategy:?} read {small} events, and {large} for 8 times as many");
    }
}

#[test]
fn a_huge_replay_takes_bounded_memory_and_a_crash_midway_loses_nothing() {
    let total = 10 * ITEMS_MAX as u64;
    let mut world = world(Strategy::RoundRobin, &"a".repeat(total as usize));
    world.join(10);
    while (world.parked.len() as u64) < total {
        let got = world.offsets();
        world.say(got, park());
    }
    world.group.replay(world.group.parked().before(None));

    let mut replayed = Vec::new();
    for round in 0.. {
        let got = world.offsets();
        assert!(world.group.items.len() <= ITEMS_MAX && world.group.progress().encode().len() < 500);
        if got.is_empty() {
            break;
        } else if round == 30 {
            world.restart();
            world.join(10);
        } else {
            let links = Vec::from_iter(got.iter().map(|&offset| world.parked[offset as usize].event.id));
            world.group.settle(&links, &Verdict::Ack, world.now);
            replayed.extend(got);
        }
    }
    assert_eq!(replayed, Vec::from_iter(0..total));
    assert_eq!(world.group.parked().floor(), Offset(total));
}

#[test]
fn parking_releases_an_ordered_stream_unless_it_is_to_be_held() {
    for (mut world, expected) in [(world(Strategy::Ordered, "aab"), vec![1]), (holding("aab"), vec![])] {
        world.join(5);
        assert_eq!(world.offsets(), [0, 2]);
        world.say([0], park());
        assert_eq!(world.offsets(), expected);
    }
}

#[test]
fn a_held_stream_resumes_after_its_event_is_replayed_or_discarded() {
    let mut world = holding("abab");
    world.join(5);
    world.run();
    world.say([0, 1], park());
    world.run();
    world.restart();
    world.join(5);
    assert_eq!(world.run(), []);
    world.group.discard(world.group.parked().only(Offset(1)).unwrap());
    assert_eq!(world.offsets(), [3]);
    assert_eq!(world.group.parked().only(Offset(1)), Err(GroupError::NotParked(Offset(1))));
    world.group.replay(world.group.parked().before(None));
    assert_eq!(world.offsets(), [0]);
    assert_eq!(world.group.parked().truncation_due(), None);
    world.group.settle(&[world.parked[0].event.id], &Verdict::Ack, world.now);
    assert_eq!((world.offsets(), world.group.parked().truncation_due()), (vec![2], Some(Offset(2))));
}

#[test]
fn too_many_held_streams_stop_the_reading_and_say_so() {
    let mut world = holding("");
    (0..1_000).for_each(|n| _ = world.append(&format!("s{n}")));
    world.join(1);
    while let [offset] = world.offsets()[..] {
        world.say([offset], park());
    }
    assert!((BLOCKED_KEYS_MAX..BLOCKED_KEYS_MAX + ITEMS_MAX).contains(&world.parked.len()));
    assert_eq!(world.status().stall, Some(Stall::TooManyBlocked));
}

#[test]
fn a_change_of_keys_loses_no_deferred_event() {
    let mut world = world(Strategy::Ordered, &"a".repeat(200));
    world.join(5);
    world.run();
    let mut progress = world.group.progress();
    progress.adapt(&world.group.settings, &Settings::default());
    world.group = Group::new(Settings::default(), false, progress);
    world.join(5);
    assert_eq!(drain(&mut world, |_| true), Vec::from_iter(0..200));
}

#[test]
fn consumers_past_the_limit_and_bad_settings_are_refused() {
    let mut world = world_with(Settings { max_consumers: 1, ..Settings::default() }, "");
    world.join(1);
    assert_eq!(world.group.join(ConsumerId(2), 1, None), Err(GroupError::Full { limit: 1 }));
    assert!(Settings { hold_on_park: true, ..Settings::default() }.check().is_err());
    assert!(Settings { ack_timeout: Duration::MAX, ..Settings::default() }.check().is_err());
    assert!(Settings { ack_timeout: Duration::from_millis(499), ..Settings::default() }.check().is_err());
    assert_eq!(GroupId::new("s", "").unwrap_err().to_string(), "the group name is empty");
    assert_eq!(GroupId::new(&"s".repeat(1_000), &"g".repeat(1_000)), Err(GroupError::NamesTooLong));
}

#[test]
fn a_group_that_becomes_ordered_holds_unless_told_otherwise_and_others_keep_their_setting() {
    let naming = |strategy| Patch { strategy: Some(strategy), ..Patch::default() };
    let ordered = naming(Strategy::Ordered);
    let holding = ordered.applied_to(&Settings::default());
    let releasing = Patch { hold_on_park: Some(false), ..ordered }.applied_to(&Settings::default());
    assert!(holding.hold_on_park && !releasing.hold_on_park);
    for old in [holding, releasing] {
        assert_eq!([ordered.applied_to(&old), Patch::default().applied_to(&old)], [old; 2]);
    }
    assert_eq!(naming(Strategy::Pinned).applied_to(&holding).check(), Ok(()));
}

#[test]
fn a_new_start_applies_or_is_refused_and_the_end_skips_nothing_that_was_read() {
    let change = |progress: &Progress, start| {
        let mut progress = progress.clone();
        let applied = progress.change_start(Start::BEGINNING, start, Offset(2));
        applied.map(|start| (start, progress.floor().0))
    };
    let second = Start::At(Offset(2));
    let mut world = world(Strategy::RoundRobin, "aa");
    let mut progress = world.group.progress();
    assert_eq!(change(&progress, Start::End), Ok((Start::End, 2)));
    progress.seek(Offset(1));
    assert_eq!(change(&progress, Start::End), Ok((Start::BEGINNING, 1)));

    world.join(1);
    world.run();
    assert_eq!(change(&world.group.progress(), Start::End), Ok((Start::BEGINNING, 0)));
    assert_eq!(change(&world.group.progress(), second), Ok((second, 2)));
    world.say([0], Verdict::Ack);
    assert_eq!(change(&world.group.progress(), Start::End), Ok((Start::BEGINNING, 1)));
    assert_eq!(change(&world.group.progress(), second), Err(GroupError::HasCheckpoint));
}

#[test]
fn checkpoint_settings_can_make_saves_sooner() {
    let saves = |tuning| {
        let mut world = world_with(Settings { tuning, ..Settings::default() }, "aaaa");
        world.join(4);
        world.run();
        [0, 1, 2, 3].map(|offset| {
            world.say([offset], Verdict::Ack);
            world.group.poll(world.now).save_within.unwrap().as_millis()
        })
    };
    assert_eq!(saves(Tuning::default()), [250; 4]);
    assert_eq!(saves(Tuning { checkpoint_after: Duration::from_millis(20), ..Tuning::default() }), [20; 4]);
    assert_eq!(saves(Tuning { max_checkpoint_count: 2, ..Tuning::default() }), [250, 0, 250, 0]);
}

#[test]
fn links_whose_targets_are_gone_are_finished_whether_new_unfinished_or_deferred() {
    for strategy in Strategy::ALL {
        let mut world = world(strategy, "");
        (0..200).for_each(|_| world.link_to("deleted"));
        let consumer = world.join(5);
        assert_eq!(world.offsets()[0], 0);
        world.leave(consumer);
        (0..200).for_each(|_| world.link_to("deleted"));
        world.link_to("kept");
        world.delete("deleted");
        world.join(5);
        assert_eq!(drain(&mut world, |_| true), [400], "{strategy:?}");
        assert_eq!((world.group.progress().floor(), world.parked.len()), (world.end(), 0));
    }
}

#[test]
fn a_malformed_link_is_delivered_as_an_ordinary_event() {
    let mut world = world(Strategy::RoundRobin, "a");
    world.source[0].resolution = Resolution::Dangling;
    world.join(1);
    world.group.read_ahead(span(&world.source, Offset(0)..Offset(1)));
    assert_eq!(world.poll()[0].deliveries[0].entry.resolution, Resolution::Plain);
}

#[test]
fn a_withheld_link_goes_to_another_user_in_order_and_is_parked_if_there_is_none() {
    for strategy in Strategy::ALL {
        let mut world = world_with(Settings { strategy, max_retries: 0, ..Settings::default() }, "");
        (0..3).for_each(|_| _ = world.join_as("ann", 2));
        let bob = world.join_as("bob", 2);
        let run = |world: &mut World| {
            (0..10).for_each(|_| world.link_to("closed"));
            let mut handled = Vec::new();
            while let got @ [_, ..] = &world.run()[..] {
                for &(consumer, offset, retries) in got {
                    assert_eq!(retries, 0);
                    if consumer == bob.0 {
                        handled.push(offset);
                        world.say([offset], Verdict::Ack);
                    } else {
                        world.group.withheld(ConsumerId(consumer), &[id(offset)]);
                    }
                }
            }
            handled
        };
        let mut handled = run(&mut world);
        if matches!(strategy, Strategy::RoundRobin | Strategy::DispatchToSingle) {
            handled.sort_unstable();
        }
        assert_eq!((handled, world.parked.len()), (Vec::from_iter(0..10), 0), "{strategy:?}");

        world.leave(bob);
        assert!(run(&mut world).is_empty());
        assert_eq!((world.parked.len(), world.group.progress().floor()), (10, world.end()));
        assert!(ParkingNote::of(&world.parked[0].event).reason.contains("may read"));
    }
}

#[test]
fn a_parked_event_that_is_gone_stays_parked_and_holds_its_stream_until_it_is_discarded() {
    let mut world = holding("b");
    world.link_to("a");
    world.join(5);
    world.run();
    world.say([1, 0], park());
    world.run();
    world.delete("a");
    world.write("a");
    world.group.replay(world.group.parked().before(None));
    assert_eq!(world.offsets(), [0]);
    world.group.settle(&[world.parked[1].event.id], &Verdict::Ack, world.now);
    world.group.replay(world.group.parked().before(None));
    assert_eq!(world.run(), []);

    let parked = world.group.parked();
    assert_eq!((parked.floor(), parked.end(), parked.is_replaying()), (Offset(3), Offset(4), false));
    let link = &world.parked[3].event;
    let reason = "not replayed, as the event is deleted or expired; parked for: poison".into();
    assert_eq!(ParkingNote::of(link), ParkingNote { reason, offset: Offset(1) });
    assert_eq!(link.link_target().unwrap().to_string(), "1@a");
    world.group.discard(Offset(3)..Offset(4));
    assert_eq!(world.offsets(), [2]);
}

#[test]
fn an_event_that_is_parked_again_keeps_its_offset_in_the_source() {
    let mut world = world(Strategy::RoundRobin, "aa");
    world.join(2);
    world.run();
    world.say([1], park());
    world.run();
    world.group.replay(world.group.parked().before(None));
    world.run();
    world.group.settle(&[world.parked[0].event.id], &park(), world.now);
    world.run();
    assert_eq!(ParkingNote::of(&world.parked[1].event).offset, Offset(1));
}

#[test]
fn held_streams_leave_memory_to_the_others_and_later_drain_in_order() {
    let mut world = holding("");
    world.join(5);
    for (n, stream) in (0..).zip(["a", "b", "c", "d", "e", "f"]) {
        world.write(&stream.repeat(50));
        assert_eq!(world.offsets(), [50 * n]);
        world.say([50 * n], park());
        assert_eq!((world.run(), world.group.items.len()), (vec![], 0));
    }
    assert_eq!((world.group.progress().outstanding(), world.status().held_streams), (6 * 49, 6));
    world.group.discard(Offset(1)..Offset(2));
    assert_eq!(drain(&mut world, |_| true), Vec::from_iter(51..100));
}

#[test]
fn stopping_consumers_from_either_end_or_all_at_once_parks_nothing() {
    for (strategy, seed) in Strategy::ALL.into_iter().flat_map(|s| (0..12).map(move |seed| (s, seed))) {
        let mut world = world_with(Settings { strategy, max_retries: 0, ..Settings::default() }, "");
        let mut consumers: Vec<ConsumerId> = (0..40).map(|_| world.join(1)).collect();
        (0..40).for_each(|n| _ = world.append(&format!("s{n}")));
        match seed {
            0 => {}
            1 => consumers.reverse(),
            _ => fastrand::Rng::with_seed(seed).shuffle(&mut consumers),
        }
        // No event times out, so only the disconnects could park one.
        world.group.settings.ack_timeout = Settings::DURATION_MAX;
        for consumer in consumers {
            world.wait(if seed < 2 { 5 } else { 0 });
            world.leave(consumer);
        }
        world.run();
        assert!(world.parked.is_empty(), "{strategy:?}, seed {seed}");
    }
}

#[test]
fn an_event_that_crashes_one_consumer_after_another_is_parked_although_none_returns() {
    for strategy in Strategy::ALL {
        let mut world = world_with(Settings { strategy, max_retries: 0, ..Settings::default() }, "a");
        (0..20).for_each(|_| _ = world.join(5));
        while let [(consumer, ..)] = world.wait(1)[..] {
            world.leave(ConsumerId(consumer));
        }
        assert_eq!((world.parked_offsets(), world.group.consumers.members.len()), (vec![0], 13));
    }
}

#[test]
fn truncating_never_goes_backwards() {
    let current = Event { data: r#"{"$tb":3}"#.into(), ..Event::sample("$$p", 0, 1) };
    let write = |before| truncation(current.stream.clone(), Some(&current), Offset(before), id(9));
    assert!(write(3).is_none());
    let Some(write @ Write::Append { .. }) = write(4) else { panic!("nothing is appended") };
    assert!(format!("{write:?}").contains(r#"{\"$tb\":4}"#), "{write:?}");
}

#[test]
fn the_status_counts_unfinished_events_as_lag_and_parked_ones_apart() {
    let mut world = world(Strategy::RoundRobin, "aaaaaaa");
    world.join(4);
    world.run();
    world.say([0, 1, 2], park());
    world.run();
    world.say([3], retry());
    world.group.discard(Offset(1)..Offset(2));
    let mut status = GroupStatus { checkpoint: Some(Offset(9)), ..world.status() };
    status.set_last_offset(Some(Offset(6)));
    status.set_lag(10, Some(Timestamp(0)), Timestamp(0).plus(Duration::from_secs(3)));
    assert_eq!((status.in_flight, status.retrying, status.buffered), (3, 1, 0));
    assert_eq!((status.lag_events, status.lag_age), (Some(14), Some(Duration::from_secs(3))));
    assert_eq!((status.checkpoint, status.is_live), (Some(Offset(6)), true));
    // A user may have truncated the parked stream, also past the discarded entry.
    assert_eq!([3, 2, 1, 0].map(|shown| status.progress.parked.count(shown)), [2, 1, 1, 0]);
}

/// Rows in this format exist, so these texts must always decode.
const PROGRESS: &str = r#"1:7a3e97d4b46099af:{"origin":0,"next":4,"unfinished":[1],"deferred":{"198367012849983736":{"from":3,"last":3,"count":1}},"attempts":[[{"source":1},{"failures":1,"disconnects":0,"crashes":0,"company":null}]],"parked":{"total":2,"outbox":[{"number":1,"stream":"c","revision":2,"offset":2,"reason":"poison","holds":8901458281155583490}],"end":1,"replaying":[[0,1]],"done":[],"holds":{"0":198367012849983736},"truncated_before":0}}"#;
const DEFINITION: &str = r#"1:38b79f26814d8b87:{"incarnation":"ffffffff-ffff-ffff-ffff-ffffffffffff","source":{"filtered":["event_type",{"regex":"^A"}]},"start":null,"settings":{"strategy":"Ordered","resolve_links":false,"ack_timeout":{"secs":30,"nanos":0},"max_retries":10,"max_consumers":0,"backoff":null,"hold_on_park":true,"tuning":{"extra_statistics":false,"checkpoint_after":{"secs":2,"nanos":0},"min_checkpoint_count":10,"max_checkpoint_count":1000,"live_buffer_size":500,"history_buffer_size":500,"read_batch_size":20}},"paused":false}"#;

#[test]
fn the_stored_formats_do_not_change() {
    let mut world = holding("abc");
    world.join(5);
    world.run();
    world.say([0], park());
    world.write("a");
    world.run();
    world.say([1], retry());
    world.say([2], park());
    world.group.replay(Offset(0)..Offset(1));
    assert_eq!(world.group.progress().encode(), PROGRESS);
    assert_eq!(Progress::decode(PROGRESS), Ok(world.group.progress()));

    let source = Source::filtered(FilterField::EventType, Pattern::Regex("^A".into())).unwrap();
    let settings = Settings { ack_timeout_floor: Duration::from_millis(500), ..world.group.settings };
    let definition =
        Definition { incarnation: Uuid::max(), source, start: Start::End, settings, paused: false };
    let json = |text: &str| text.splitn(3, ':').last().unwrap().to_owned();
    let added_since = r#""ack_timeout_floor":{"secs":0,"nanos":500000000},"#;
    assert_eq!(json(&definition.encode()).replace(added_since, ""), json(DEFINITION));
    assert_eq!(Definition::decode(DEFINITION), Ok(definition));
}

#[test]
fn any_damage_to_stored_progress_is_detected() {
    for at in 0..PROGRESS.len() {
        let mut flipped = PROGRESS.as_bytes().to_vec();
        flipped[at] ^= 1;
        for damaged in [&PROGRESS[..at], str::from_utf8(&flipped).unwrap()] {
            assert!(matches!(Progress::decode(damaged), Err(GroupError::Damaged { .. })), "{damaged}");
        }
    }
}
