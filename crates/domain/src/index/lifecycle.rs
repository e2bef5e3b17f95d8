//! How an index is created, built, stopped and deleted.
//!
//! ```text
//! Stopped <-> Running (building, live or halted)
//!    \          /
//!     Deleting -> Clearing -> Deleted
//! ```

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{IndexDefinition, IndexError, IndexProgress, UserIndexName};
use crate::Position;

/// Never reused, so that nothing of a deleted index can pass for a new one of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct IndexId(pub i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexState {
    Running,
    Stopped,
    /// Readers no longer see the index. Its groups are being removed, and its name stays taken until they are gone.
    Deleting,
    /// The name is free. The entries are being removed.
    Clearing,
    /// Only the row is left, so that deleting it again succeeds.
    Deleted,
}

/// The state as users see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexPhase {
    Building,
    Live,
    Halted,
    Stopped,
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IndexInput {
    Start,
    Stop,
    Delete,
    GroupsRemoved,
    EntriesRemoved,
}

impl IndexState {
    const NAMES: [(Self, &'static str); 5] = [
        (Self::Running, "running"),
        (Self::Stopped, "stopped"),
        (Self::Deleting, "deleting"),
        (Self::Clearing, "clearing"),
        (Self::Deleted, "deleted"),
    ];

    /// The stored form.
    pub fn as_str(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    pub fn parse(stored: &str) -> Option<Self> {
        Self::NAMES.into_iter().find(|&(_, name)| name == stored).map(|(state, _)| state)
    }

    pub fn exists(self) -> bool {
        matches!(self, Self::Running | Self::Stopped)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UserIndex {
    pub id: IndexId,
    pub name: UserIndexName,
    pub definition: Arc<IndexDefinition>,
    pub state: IndexState,
    /// The head of the log at the last change of state. The build is over when the watermark gets there.
    pub target: Position,
    pub progress: IndexProgress,
}

/// What a request to create an index must do when an earlier index has, or had, its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recreation {
    /// The request is a repeat of the one that created this index.
    Repeat,
    /// This index's groups must go first, or the new index would inherit them.
    AfterDeletion,
    NameIsFree,
}

impl UserIndex {
    pub fn phase(&self) -> IndexPhase {
        match self.state {
            IndexState::Running if self.progress.halted_at.is_some() => IndexPhase::Halted,
            IndexState::Running if self.progress.watermark < self.target => IndexPhase::Building,
            IndexState::Running => IndexPhase::Live,
            IndexState::Stopped => IndexPhase::Stopped,
            IndexState::Deleting | IndexState::Clearing | IndexState::Deleted => IndexPhase::Deleted,
        }
    }

    /// The state after `input`. An input that is repeated, or that comes late, changes nothing.
    pub fn step(&self, input: IndexInput) -> Result<IndexState, IndexError> {
        use {IndexInput as Input, IndexState as State};
        match (self.state, input) {
            (State::Running | State::Stopped, Input::Start) => Ok(State::Running),
            (State::Running | State::Stopped, Input::Stop) => Ok(State::Stopped),
            (State::Running | State::Stopped, Input::Delete) => Ok(State::Deleting),
            (State::Deleting, Input::GroupsRemoved) => Ok(State::Clearing),
            (State::Clearing, Input::EntriesRemoved) => Ok(State::Deleted),
            (_, Input::Start | Input::Stop) => Err(IndexError::NotFound(self.name.clone())),
            (state, Input::Delete | Input::GroupsRemoved | Input::EntriesRemoved) => Ok(state),
        }
    }

    pub fn recreate(
        &self,
        definition: &IndexDefinition,
        state: IndexState,
    ) -> Result<Recreation, IndexError> {
        match self.state {
            IndexState::Deleting => Ok(Recreation::AfterDeletion),
            IndexState::Clearing | IndexState::Deleted => Ok(Recreation::NameIsFree),
            _ if self.state == state && *self.definition == *definition => Ok(Recreation::Repeat),
            _ => Err(IndexError::Exists(self.name.clone())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::IndexInput::*;
    use super::IndexState::*;
    use super::*;

    fn definition(filter: &str) -> IndexDefinition {
        IndexDefinition::new(filter, vec![]).unwrap()
    }

    fn index(state: IndexState) -> UserIndex {
        UserIndex {
            id: IndexId(1),
            name: UserIndexName::new("foo").unwrap(),
            definition: definition("r => true").into(),
            state,
            target: Position(2),
            progress: IndexProgress::default(),
        }
    }

    #[test]
    fn an_index_builds_until_its_watermark_reaches_the_target() {
        let mut index = index(Running);
        index.progress.watermark = Position(1);
        assert_eq!(index.phase(), IndexPhase::Building);
        index.progress.watermark = Position(2);
        assert_eq!(index.phase(), IndexPhase::Live);
    }

    #[test]
    fn a_halt_shows_unless_the_index_is_stopped() {
        let progress = IndexProgress { halted_at: Some(Position(1)), ..IndexProgress::default() };
        assert_eq!(UserIndex { progress: progress.clone(), ..index(Running) }.phase(), IndexPhase::Halted);
        assert_eq!(UserIndex { progress, ..index(Stopped) }.phase(), IndexPhase::Stopped);
    }

    #[test]
    fn creation_repeats_only_with_the_same_definition_and_state() {
        let exists = Err(IndexError::Exists(index(Running).name));
        assert_eq!(index(Running).recreate(&definition("r => true"), Running), Ok(Recreation::Repeat));
        assert_eq!(index(Running).recreate(&definition("r => true"), Stopped), exists);
        assert_eq!(index(Running).recreate(&definition("r => false"), Running), exists);
        assert_eq!(
            index(Deleting).recreate(&definition("r => true"), Running),
            Ok(Recreation::AfterDeletion)
        );
        assert_eq!(index(Clearing).recreate(&definition("r => true"), Running), Ok(Recreation::NameIsFree));
    }

    #[test]
    fn every_input_can_be_repeated_and_deletion_goes_one_way_through_each_step() {
        for (state, name) in IndexState::NAMES {
            assert_eq!((state.as_str(), IndexState::parse(name)), (name, Some(state)));
            for input in [Start, Stop, Delete, GroupsRemoved, EntriesRemoved] {
                let Ok(next) = index(state).step(input) else {
                    assert!(!state.exists() && matches!(input, Start | Stop));
                    continue;
                };
                assert_eq!(index(next).step(input), Ok(next));
                match next {
                    _ if next == state => {}
                    Running | Stopped | Deleting => assert!(state.exists()),
                    Clearing => assert_eq!((state, input), (Deleting, GroupsRemoved)),
                    Deleted => assert_eq!((state, input), (Clearing, EntriesRemoved)),
                }
            }
        }
    }
}
