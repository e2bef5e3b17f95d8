//! A role's own state: keys and values that are stored in the same commit as the role's events.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::cluster::Role;
use crate::{APPEND_BYTES_MAX, Append, EVENT_BYTES_MAX, EVENT_OVERHEAD_BYTES, InvalidWrite, Write};

/// A key and its role's name must fit in one entry of a PostgreSQL index.
pub const STATE_KEY_BYTES_MAX: usize = 2_000;
pub const STATE_VALUE_BYTES_MAX: usize = EVENT_BYTES_MAX;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StateChange {
    pub role: Role,
    pub key: Bytes,
    /// `None` removes the key.
    pub value: Option<Bytes>,
}

impl StateChange {
    /// What holding this change costs, for queues that are bounded in bytes.
    pub fn weight(&self) -> usize {
        EVENT_OVERHEAD_BYTES + self.key.len() + self.value.as_ref().map_or(0, Bytes::len)
    }
}

impl Write {
    /// Makes these changes in the commit that stores the append, and only then: not if the append is refused, and
    /// not again if it is recognised as a retry. So the append must move the head.
    pub fn with_state(self, changes: Vec<StateChange>) -> Result<Self, InvalidWrite> {
        let has_events = self.event_count() > 0;
        let Self::Append(mut append) = self else { return Err(InvalidWrite::NoEvents) };
        if !has_events && append.given.is_none() {
            return Err(InvalidWrite::NoEvents);
        }
        append.state.extend(changes);
        for StateChange { role, key, value } in &append.state {
            let key_bytes = role.to_string().len() + key.len();
            if key_bytes > STATE_KEY_BYTES_MAX || value.as_ref().map_or(0, Bytes::len) > STATE_VALUE_BYTES_MAX
            {
                return Err(InvalidWrite::StateTooLarge);
            }
        }
        let write = Self::Append(append);
        let bytes = write.state().iter().map(StateChange::weight).sum();
        if bytes > APPEND_BYTES_MAX {
            return Err(InvalidWrite::AppendTooLarge { bytes });
        }
        Ok(write)
    }

    pub(crate) fn state(&self) -> &[StateChange] {
        match self {
            Self::Append(append) => &append.state,
            Self::Delete { .. } | Self::Tombstone { .. } => &[],
        }
    }

    /// Only a role may supply its events' numbers ([`Self::append_given`]) or change state, and only its own
    /// state. `role` is the one whose fence the write will carry.
    pub fn check_role(&self, role: Option<&Role>) -> Result<(), InvalidWrite> {
        let gives_numbers = matches!(self, Self::Append(Append { given: Some(_), .. }));
        let is_foreign = |change: &StateChange| Some(&change.role) != role;
        if (gives_numbers && role.is_none()) || self.state().iter().any(is_foreign) {
            return Err(InvalidWrite::NeedsRole);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Expected, NewEvent, Position, StreamName};

    fn change(key_bytes: usize, value_bytes: usize) -> Vec<StateChange> {
        let value = Some(vec![0; value_bytes].into());
        vec![StateChange { role: Role::Scavenger, key: vec![0; key_bytes].into(), value }]
    }

    fn append(events: Vec<NewEvent>) -> Write {
        Write::append(StreamName::new("s").unwrap(), Expected::Any, events)
    }

    #[test]
    fn only_a_role_gives_numbers_or_changes_state_and_only_its_own() {
        let given = Write::append_given(Vec::new(), Position(9)).unwrap();
        assert_eq!(given.check_role(None), Err(InvalidWrite::NeedsRole));
        assert_eq!(given.check_role(Some(&Role::Writer)), Ok(()));
        let stateful = append(vec![NewEvent::sample(1)]).with_state(change(1, 1)).unwrap();
        assert_eq!(stateful.check_role(None), Err(InvalidWrite::NeedsRole));
        assert_eq!(stateful.check_role(Some(&Role::Writer)), Err(InvalidWrite::NeedsRole));
        assert_eq!(stateful.check_role(Some(&Role::Scavenger)), Ok(()));
    }

    #[test]
    fn state_needs_a_commit_and_is_bounded() {
        assert_eq!(append(Vec::new()).with_state(change(1, 1)), Err(InvalidWrite::NoEvents));
        let write = append(vec![NewEvent::sample(1)]);
        for too_large in [change(STATE_KEY_BYTES_MAX, 1), change(1, STATE_VALUE_BYTES_MAX + 1)] {
            assert_eq!(write.clone().with_state(too_large), Err(InvalidWrite::StateTooLarge));
        }
        assert!(write.clone().with_state(change(1, 5_000)).unwrap().weight() > write.weight() + 5_000);
    }
}
