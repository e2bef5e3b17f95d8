//! KurrentDB's explicit transactions, whose events share one commit position and differ in their prepare positions.
//!
//! In Leat an event has one position. A transaction's events take those that end at its commit position, which no
//! other record of the source can have. Their prepare positions are kept, to translate checkpoints that hold both.

use bytes::Bytes;

use crate::cluster::Role;
use crate::{Position, StateChange};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub commit: Position,
    /// One for each event, ascending.
    pub prepares: Vec<u64>,
}

impl Transaction {
    /// Its key in the importer's state.
    pub fn key(commit: Position) -> Bytes {
        Bytes::from([b"t".as_slice(), &commit.0.to_be_bytes()].concat())
    }

    pub fn decode(commit: Position, value: &[u8]) -> Self {
        Self {
            commit,
            prepares: value.as_chunks().0.iter().map(|&prepare| u64::from_be_bytes(prepare)).collect(),
        }
    }

    pub fn to_state(&self) -> StateChange {
        let value = self.prepares.iter().flat_map(|prepare| prepare.to_be_bytes()).collect();
        StateChange { role: Role::Importer, key: Self::key(self.commit), value: Some(value) }
    }

    /// Whether its events fit above `previous`. One more position stays free, for the checkpoint of an event that
    /// was scavenged from its start.
    pub fn fits_after(&self, previous: Position) -> bool {
        self.position_of(0) > previous
    }

    /// The position of the event with this prepare position or, if it is gone, the last position before the next.
    pub fn position_of(&self, prepare: u64) -> Position {
        let later = self.prepares.len() - self.prepares.partition_point(|&known| known <= prepare);
        Position(self.commit.0.saturating_sub(later as u64))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_within_a_transaction_lies_just_before_its_next_event() {
        let written = Transaction { commit: Position(900), prepares: vec![200, 300, 400] };
        let transaction = Transaction::decode(written.commit, &written.to_state().value.unwrap());
        let positions = [100, 200, 250, 300, 400, 900].map(|prepare| transaction.position_of(prepare).0);
        assert_eq!(positions, [897, 898, 898, 899, 900, 900]);
        assert!(transaction.fits_after(Position(896)) && !transaction.fits_after(Position(897)));
    }
}
