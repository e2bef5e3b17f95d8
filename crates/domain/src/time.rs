//! The time of day, which comes from the database's clock. That clock can be wrong and then be set right, so
//! `created` can go back along the log.

use std::time::{Duration, Instant};

use crate::{Commit, Position, Timestamp};

/// Two nodes' estimates of the database's time differ by less than this.
const JITTER_MAX: Duration = Duration::from_secs(1);
/// A scavenge treats a smaller difference between two clocks as drift, and not as a jump.
const DRIFT_MAX: Duration = Duration::from_secs(60);
/// How long an operator has to correct a clock that jumped ahead, before a scavenge trusts it and deletes events.
pub const JUMP_TRUSTED_AFTER: Duration = Duration::from_secs(24 * 3_600);

impl Timestamp {
    /// The `created` of a commit made now, after one created at `previous`. It goes back only if the clock has
    /// really been set back.
    pub fn smoothed_after(self, previous: Self) -> Self {
        if previous.since(self) > JITTER_MAX { self } else { self.max(previous) }
    }
}

/// A place in the log where `created` goes back. Between two of them, a time can be found by bisection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StepBack {
    /// The first position with the earlier time.
    pub position: Position,
    pub from: Timestamp,
    pub to: Timestamp,
}

impl StepBack {
    /// Whether the step goes from `time` or later back to before `time`.
    pub fn crosses(&self, time: Timestamp) -> bool {
        self.to < time && time <= self.from
    }
}

impl Commit {
    /// The places in this commit where `created` goes back. A store saves them with the commit. The head's time must be
    /// that of the last event.
    pub fn steps_back(&self) -> Vec<StepBack> {
        let mut steps = Vec::new();
        let mut previous = self.after.created;
        for event in &self.events {
            if event.created < previous {
                steps.push(StepBack { position: event.position, from: previous, to: event.created });
            }
            previous = event.created;
        }
        steps
    }
}

/// A time of day that advances with this host's monotonic clock, which nobody can set.
#[derive(Clone, Copy, Debug)]
pub struct RunningClock {
    time: Timestamp,
    at: Instant,
}

impl RunningClock {
    pub fn new(time: Timestamp, at: Instant) -> Self {
        Self { time, at }
    }

    pub fn read(&self, now: Instant) -> Timestamp {
        self.time.plus(now.saturating_duration_since(self.at))
    }

    /// Follows another clock, which showed `reading` at some moment between `asked` and `answered`. It moves no
    /// further than the reading demands, so a slow answer does not set it back.
    pub fn follow(&mut self, reading: Timestamp, asked: Instant, answered: Instant) {
        let latest = reading.plus(answered.saturating_duration_since(asked));
        *self = Self::new(self.read(answered).clamp(reading, latest), answered);
    }
}

/// The time by which a scavenge deletes expired events.
///
/// Reads follow the database's clock at once, since what they hide comes back when the clock does. A deletion
/// does not come back, so a scavenge goes by the earliest time for which there is evidence.
#[derive(Clone, Copy, Debug)]
pub struct ScavengeClock {
    trusted: RunningClock,
    /// The database's clock after it jumped ahead of `trusted`, and when that was first seen.
    jump: Option<(RunningClock, Instant)>,
}

impl ScavengeClock {
    /// For a node that starts now. It cannot tell a long pause since the log's last commit from a clock that was
    /// set ahead meanwhile, so the pause counts as a jump.
    pub fn start(last_commit: Option<Timestamp>, database: Timestamp, now: Instant) -> Self {
        let trusted = RunningClock::new(last_commit.unwrap_or(database), now);
        let mut clock = Self { trusted, jump: None };
        clock.observe(database, now);
        clock
    }

    /// Never later than `database`, the time by which reads hide events. `host` is the node's own time of day.
    pub fn read(&mut self, database: Timestamp, host: Timestamp, now: Instant) -> Timestamp {
        self.observe(database, now);
        let trusted = self.trusted.read(now);
        if trusted.since(host) > DRIFT_MAX { host } else { trusted }
    }

    fn observe(&mut self, database: Timestamp, now: Instant) {
        let is_ahead_of = |clock: RunningClock| database.since(clock.read(now)) > DRIFT_MAX;
        let current = RunningClock::new(database, now);
        if is_ahead_of(self.trusted) {
            let first_seen = match self.jump {
                Some((jumped, first_seen)) if !is_ahead_of(jumped) => first_seen,
                _ => now,
            };
            if now.saturating_duration_since(first_seen) < JUMP_TRUSTED_AFTER {
                self.jump = Some((current, first_seen));
                return;
            }
        }
        *self = Self { trusted: current, jump: None };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);
    const HOUR: Duration = Duration::from_secs(3_600);
    const DAY: Duration = Duration::from_secs(86_400);
    const START: Timestamp = Timestamp(1 << 50);

    #[test]
    fn created_ignores_jitter_and_follows_a_clock_that_is_set_back() {
        assert_eq!(START.plus(HOUR).smoothed_after(START), START.plus(HOUR));
        assert_eq!(START.minus(JITTER_MAX).smoothed_after(START), START);
        assert_eq!(START.smoothed_after(START.plus(365 * DAY)), START);
    }

    #[test]
    fn a_running_clock_stays_within_a_round_trip_and_goes_back_only_with_the_clock_it_follows() {
        for seed in 0..100 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut now = Instant::now();
            let mut database = RunningClock::new(START, now);
            let mut follower = database;
            for _ in 0..100 {
                let is_stepped = random.u8(..20) == 0;
                if is_stepped {
                    database = RunningClock::new(Timestamp(START.0 + random.i64(-1 << 45..1 << 45)), now);
                }
                let asked = now;
                let reading = database.read(asked + MILLISECOND * random.u32(..=1_000));
                now += MILLISECOND * 1_000 + MILLISECOND * random.u32(..1_000);
                let before = follower.read(now);
                let error_before = before.0.abs_diff(database.read(now).0);
                follower.follow(reading, asked, now);

                let error = follower.read(now).0.abs_diff(database.read(now).0);
                assert!(Duration::from_micros(error) <= now - asked, "seed {seed}");
                assert!(error <= error_before, "seed {seed}");
                assert!(follower.read(now) >= before.min(database.read(now)), "seed {seed}");
            }
        }
    }

    /// What a scavenge's clock shows after `elapsed`, as a lead over true time, if the database's and the host's
    /// clocks both lead by `error`.
    fn lead(clock: &mut ScavengeClock, start: Instant, elapsed: Duration, error: Duration) -> Duration {
        let true_time = START.plus(elapsed);
        let shown = clock.read(true_time.plus(error), true_time.plus(error), start + elapsed);
        assert!(shown >= true_time);
        shown.since(true_time)
    }

    #[test]
    fn a_scavenge_never_follows_a_jump_that_is_undone_within_a_day() {
        let start = Instant::now();
        let mut clock = ScavengeClock::start(Some(START), START, start);
        for (hours, error) in [(1, 40 * DAY), (24, 40 * DAY), (25, Duration::ZERO), (26, 40 * DAY)] {
            assert_eq!(lead(&mut clock, start, hours * HOUR, error), Duration::ZERO, "after {hours} h");
        }
    }

    #[test]
    fn a_scavenge_follows_drift_at_once_and_a_jump_that_has_lasted_a_day() {
        let start = Instant::now();
        let mut clock = ScavengeClock::start(None, START, start);
        assert_eq!(lead(&mut clock, start, HOUR, DRIFT_MAX), DRIFT_MAX);
        assert_eq!(lead(&mut clock, start, 2 * HOUR, DAY), DRIFT_MAX);
        // A second jump has its own day to wait.
        assert_eq!(lead(&mut clock, start, 26 * HOUR, 40 * DAY), DRIFT_MAX);
        assert_eq!(lead(&mut clock, start, 50 * HOUR, 40 * DAY), 40 * DAY);
        assert_eq!(lead(&mut clock, start, 51 * HOUR, Duration::ZERO), Duration::ZERO);
    }

    #[test]
    fn a_node_that_starts_long_after_the_last_commit_scavenges_from_that_commit_on() {
        let start = Instant::now();
        let mut clock = ScavengeClock::start(Some(START), START.plus(40 * DAY), start);
        assert_eq!(lead(&mut clock, start, HOUR, 40 * DAY), Duration::ZERO);
        assert_eq!(lead(&mut clock, start, DAY, 40 * DAY), 40 * DAY);
    }

    #[test]
    fn a_scavenge_is_never_ahead_of_the_database_nor_far_ahead_of_its_host() {
        let start = Instant::now();
        let fast = START.plus(40 * DAY);
        let mut clock = ScavengeClock::start(Some(fast), fast, start);
        assert_eq!(clock.read(fast, START, start), START);
        assert_eq!(clock.read(START, fast, start), START);
    }
}
