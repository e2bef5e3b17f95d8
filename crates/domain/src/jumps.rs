//! How a restored log avoids giving out a position twice, and which checkpoints it refuses.
//!
//! A database that was restored, promoted or moved may lack the newest events, and nothing in it says how many.
//! So its head *jumps* past every position that they can have had.

use serde::{Deserialize, Serialize};

use crate::{Offset, Position, Source, Timestamp};

/// A jump by the clock leaves at least this many positions for events.
const ROOM_MIN: u64 = 1 << 44;
/// When the clock cannot be used, a jump is one to two times this long: months of writing at full speed.
const BLIND_JUMP_MIN: u64 = 1 << 40;

/// The head moved from `from` to `to` without events. Any position in between may belong to a lost event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Jump {
    pub from: Position,
    pub to: Position,
}

impl Jump {
    /// Where the head jumps to. `highest` is the highest position that is known to have been given out.
    ///
    /// It is the time in microseconds. No log gets a million events a second, so that is above every position of
    /// every earlier copy of the log, whichever backups were restored and in whatever order. If the clock is
    /// plainly wrong, a long jump of `random` length makes it very unlikely that two copies meet.
    pub fn target(highest: Position, now: Timestamp, random: u64) -> Position {
        let by_clock = u64::try_from(now.0).unwrap_or(0);
        if by_clock > highest.next().0 && by_clock <= Position::LIMIT.0 - ROOM_MIN {
            return Position(by_clock);
        }
        let room = Position::LIMIT.0.saturating_sub(highest.0);
        let length_min = BLIND_JUMP_MIN.min(room / 8).max(2);
        Position(highest.0 + length_min + random % length_min)
    }
}

/// A checkpoint that may stand for events which a restore or a failover took away.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum LostCheckpoint {
    #[error(
        "cannot start at position {start}: the log was restored or failed over, and lost what it had after \
         position {kept}. Undo what was built from later events and move the checkpoint back to {kept}, or rebuild \
         from the beginning"
    )]
    Position { start: Position, kept: Position },
    #[error(
        "cannot start at revision {start} of '{stream}', whose next revision is {end}: the log was restored or \
         failed over, and may have lost the events that this checkpoint stands for. Rebuild from the beginning of \
         the stream"
    )]
    Revision { stream: String, start: Offset, end: Offset },
}

/// Every jump of a log, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Jumps(pub Vec<Jump>);

impl Jumps {
    /// Where the newest jump ended, or zero if there was none.
    pub fn last(&self) -> Position {
        self.0.last().map_or(Position::ZERO, |jump| jump.to)
    }

    /// The jump that skipped this position, if any. A jump's end does not count as skipped, since it became the head.
    pub fn over(&self, position: Position) -> Option<Jump> {
        self.0.iter().copied().find(|jump| jump.from < position && position < jump.to)
    }

    /// Checks where a forward read, a subscription or a group starts. `end` is the source's next offset.
    pub fn check_start(&self, source: &Source, start: Offset, end: Offset) -> Result<(), LostCheckpoint> {
        if source.counts_positions() {
            let start = Position(start.0);
            // A reader who starts just after the last event that was kept has seen nothing that is lost.
            if let Some(jump) = self.over(start)
                && start > jump.from.next()
            {
                return Err(LostCheckpoint::Position { start, kept: jump.from });
            }
        } else if start > end && !self.0.is_empty() {
            return Err(LostCheckpoint::Revision { stream: source.to_string(), start, end });
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp(1_800_000_000_000_000);

    fn jumps(ranges: &[(u64, u64)]) -> Jumps {
        Jumps(ranges.iter().map(|&(from, to)| Jump { from: Position(from), to: Position(to) }).collect())
    }

    #[test]
    fn only_a_start_that_follows_a_lost_position_is_refused() {
        let jumps = jumps(&[(3, 8), (8, 12), (14, 18)]);
        let is_refused =
            |&start: &u64| jumps.check_start(&Source::Log(None), Offset(start), Offset(20)).is_err();
        assert_eq!(Vec::from_iter((0..=20).filter(is_refused)), [5, 6, 7, 10, 11, 16, 17]);
        let refusal = jumps.check_start(&Source::named("$idx-ce-a").unwrap(), Offset(17), Offset(20));
        assert_eq!(refusal, Err(LostCheckpoint::Position { start: Position(17), kept: Position(14) }));
    }

    #[test]
    fn a_revision_beyond_the_end_is_refused_only_once_the_log_has_jumped() {
        for name in ["order-1", "$ce-order", "$et-Placed"] {
            let source = Source::named(name).unwrap();
            assert_eq!(jumps(&[]).check_start(&source, Offset(6), Offset(5)), Ok(()));
            assert_eq!(jumps(&[(3, 8)]).check_start(&source, Offset(5), Offset(5)), Ok(()));
            assert!(jumps(&[(3, 8)]).check_start(&source, Offset(6), Offset(5)).is_err());
        }
    }

    #[test]
    fn whichever_backups_are_restored_no_position_repeats() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            // In half of the runs the clock is useless.
            let has_clock = seed % 2 == 0;
            let mut now = NOW;
            let mut head = 0;
            let mut backups = vec![0];
            let mut used: Vec<(u64, u64)> = Vec::new();
            for _ in 0..20 {
                let events = random.u64(1..1_000_000);
                let (first, last) = (head + 1, head + events);
                assert!(used.iter().all(|&(low, high)| last < low || high < first), "seed {seed}");
                assert!(last < Position::LIMIT.0);
                used.push((first, last));
                backups.push(random.u64(first..=last));
                // At 500,000 events a second.
                now.0 += 2 * events as i64 + 1;
                let restored = backups[random.usize(..backups.len())];
                let clock = if has_clock { now } else { Timestamp(0) };
                head = Jump::target(Position(restored), clock, random.u64(..)).0;
            }
        }
    }

    #[test]
    fn a_jump_goes_ahead_and_stays_under_the_limit_whatever_the_clock_says() {
        for highest in [0, 100, NOW.0 as u64, Position::LIMIT.0 - 1_000] {
            for now in [i64::MIN, 0, NOW.0, Position::LIMIT.signed(), i64::MAX] {
                let target = Jump::target(Position(highest), Timestamp(now), u64::MAX);
                assert!(highest + 1 < target.0 && target < Position::LIMIT, "{highest} {now}: {target}");
            }
        }
    }
}
