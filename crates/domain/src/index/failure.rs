//! The failures of an index's scripts: what is kept of them, and who may see them.

use serde::{Deserialize, Serialize};

use super::UserIndexName;
use crate::access::Action;
use crate::{IndexName, Position, Revision, Source, StreamName, UserIndexRef};

/// An index keeps this many of its latest failures. It counts them all.
pub const FAILURES_KEPT: usize = 100;
const MESSAGE_CHARS_MAX: usize = 500;

/// Which script failed, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailureCause {
    /// `None` unless it was a selector.
    pub field: Option<String>,
    /// It can quote the event, so it must stay out of logs and errors.
    pub message: String,
}

impl FailureCause {
    /// A script chooses the message, so it is cut to one short line.
    pub fn new(field: Option<&str>, message: &str) -> Self {
        let printable = message.chars().map(|c| if c.is_control() { ' ' } else { c });
        Self { field: field.map(str::to_owned), message: printable.take(MESSAGE_CHARS_MAX).collect() }
    }
}

/// One script's failure on one event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScriptFailure {
    /// Counts the index's failures from 1.
    pub number: u64,
    pub position: Position,
    pub stream: StreamName,
    pub revision: Revision,
    /// Whether the event is in the index despite the failure.
    pub is_included: bool,
    pub cause: FailureCause,
}

impl ScriptFailure {
    /// Whether a user may see this failure of `index`, where `may` checks the user's rights. Scripts run on every
    /// event, so the right to read the index is not enough to see a failure on an event that was left out.
    pub fn is_visible(&self, index: &UserIndexName, may: impl Fn(Action<'_>) -> bool) -> bool {
        if may(Action::Operate) || may(Action::Read(&Source::Log(None))) {
            return true;
        }
        let index = UserIndexRef { index: index.as_str().into(), constraints: None };
        may(Action::Read(&Source::Index(IndexName::User(index))))
            && (self.is_included || may(Action::Read(&Source::Stream(self.stream.clone()))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_is_kept_as_one_short_line() {
        let message = FailureCause::new(None, &"a\0\n".repeat(1000)).message;
        assert_eq!((&message[..4], message.len()), ("a  a", MESSAGE_CHARS_MAX));
    }

    #[test]
    fn a_failure_is_shown_to_operators_and_to_readers_who_can_see_its_event() {
        for (rights, sees_included, sees_left_out) in [
            (&[][..], false, false),
            (&["order-1"], false, false),
            (&["$idx-user-orders"], true, false),
            (&["$idx-user-orders", "order-1"], true, true),
            (&["$all"], true, true),
            (&["operate"], true, true),
        ] {
            let may = |action: Action<'_>| match action {
                Action::Read(source) => rights.contains(&source.to_string().as_str()),
                Action::Operate => rights.contains(&"operate"),
                _ => false,
            };
            for (is_included, expected) in [(true, sees_included), (false, sees_left_out)] {
                let failure = ScriptFailure {
                    number: 1,
                    position: Position(1),
                    stream: StreamName::new("order-1").unwrap(),
                    revision: Revision(0),
                    is_included,
                    cause: FailureCause::new(None, "secret"),
                };
                let index = UserIndexName::new("orders").unwrap();
                assert_eq!(failure.is_visible(&index, may), expected, "{rights:?}, included: {is_included}");
            }
        }
    }
}
