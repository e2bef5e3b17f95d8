//! When a node may send a write to the writer again, and what the caller may then be told.

use serde::{Deserialize, Serialize};

use crate::cluster::Role;
use crate::{Position, Refusal, Write};

/// One try of a write, as the ledger plans it.
#[derive(Clone, Copy, Debug)]
pub struct Attempt<'a> {
    pub write: &'a Write,
    pub earlier: EarlierTries,
}

impl<'a> From<&'a Write> for Attempt<'a> {
    fn from(write: &'a Write) -> Self {
        Self { write, earlier: EarlierTries::default() }
    }
}

/// The tries of a write that a node sent to the writer, and that got no answer. By default there are none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EarlierTries {
    /// The head of the log before the first of those tries.
    after: Option<Position>,
}

impl EarlierTries {
    /// Adds a try that was sent when the log ended at `head`, and says whether the write may be sent again.
    /// Only the ids of events show that a try was stored, so a write without events may not.
    #[must_use]
    pub fn add(&mut self, write: &Write, head: Position) -> bool {
        self.after.get_or_insert(head);
        // A projection finds out for certain from its stored state, even if retention has removed the events.
        write.event_count() > 0 && !write.state().iter().any(|change| change.role == Role::Projector)
    }

    /// Whether an earlier try may have stored the write, given that the latest try failed. `refusal` is `None` if it
    /// failed for another reason than a refusal.
    pub fn leave_doubt(self, refusal: Option<&Refusal>) -> bool {
        self.exist() && !refusal.is_some_and(Refusal::rules_out_earlier_tries)
    }

    pub(super) fn exist(self) -> bool {
        self.after.is_some()
    }

    pub(super) fn may_have_written(self, position: Position) -> bool {
        self.after.is_some_and(|after| position > after)
    }
}
