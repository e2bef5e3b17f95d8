//! How far an index is built, and how each evaluation moves that on.

use super::{Evaluation, FAILURES_KEPT, IndexEntry, ScriptFailure};
use crate::{Event, Position};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IndexProgress {
    /// Every event up to here has been evaluated or skipped.
    pub watermark: Position,
    /// How many events were ever included. A scavenge does not lower it.
    pub included: u64,
    /// How often a script has failed. Several can fail on one event.
    pub failures: u64,
    /// The event on which a script exceeded a limit. The watermark stays before it until an operator skips it.
    pub halted_at: Option<Position>,
}

/// What some evaluations add to an index. It is stored together with the progress that covers it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IndexAdditions {
    pub entries: Vec<IndexEntry>,
    /// The latest [`FAILURES_KEPT`], oldest first.
    pub failures: Vec<ScriptFailure>,
}

impl IndexAdditions {
    /// The number of entries and failures.
    pub fn len(&self) -> usize {
        self.entries.len() + self.failures.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds those that follow.
    pub fn extend(&mut self, later: Self) {
        self.entries.extend(later.entries);
        self.failures.extend(later.failures);
        self.failures.drain(..self.failures.len().saturating_sub(FAILURES_KEPT));
    }
}

impl IndexProgress {
    /// Takes the evaluation of the next event, and puts its entry and its failures into `additions`.
    pub fn record(&mut self, event: &Event, evaluation: Evaluation, additions: &mut IndexAdditions) {
        let position = event.position;
        assert!(position > self.watermark, "an event was indexed twice");
        assert!(self.halted_at.is_none(), "a halted index went on");
        self.watermark = position;
        let is_included = matches!(evaluation, Evaluation::Included { .. });
        let causes = match evaluation {
            Evaluation::Included { keys, failures } => {
                self.included += 1;
                additions.entries.push(IndexEntry { position, keys });
                failures
            }
            Evaluation::Excluded { failures } => failures,
            Evaluation::Halt(cause) => {
                self.watermark = Position(position.0 - 1);
                self.halted_at = Some(position);
                vec![cause]
            }
        };
        for cause in causes {
            self.failures += 1;
            if additions.failures.len() == FAILURES_KEPT {
                additions.failures.remove(0);
            }
            additions.failures.push(ScriptFailure {
                number: self.failures,
                position,
                stream: event.stream.clone(),
                revision: event.revision,
                is_included,
                cause,
            });
        }
    }

    /// Failures with a lower number are no longer kept.
    pub fn first_kept_failure(&self) -> u64 {
        self.failures.saturating_sub(FAILURES_KEPT as u64) + 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Revision;
    use crate::index::FailureCause;

    fn cause() -> FailureCause {
        FailureCause::new(Some("total"), "no")
    }

    #[test]
    fn every_failure_is_counted_and_the_latest_are_kept_with_their_events() {
        let mut progress = IndexProgress::default();
        let mut additions = IndexAdditions::default();
        for revision in 0..60 {
            let evaluation = Evaluation::Included { keys: vec![], failures: vec![cause(), cause()] };
            progress.record(&Event::sample("s", revision, 10 * revision + 10), evaluation, &mut additions);
        }
        assert_eq!((progress.included, progress.failures, additions.entries.len()), (60, 120, 60));
        assert!(additions.failures.iter().map(|failure| failure.number).eq(21..=120));
        assert_eq!(progress.first_kept_failure(), 21);
        let last = &additions.failures[99];
        assert_eq!((last.position, last.revision, last.is_included), (Position(600), Revision(59), true));
    }

    #[test]
    fn a_halt_leaves_the_watermark_before_its_event() {
        let mut progress = IndexProgress::default();
        let mut additions = IndexAdditions::default();
        progress.record(&Event::sample("s", 0, 9), Evaluation::Halt(cause()), &mut additions);
        assert_eq!((progress.watermark, progress.halted_at), (Position(8), Some(Position(9))));
        assert_eq!((additions.entries.len(), additions.failures[0].is_included), (0, false));
    }
}
