//! Which of the envelopes that another node sends are stored.

use std::collections::BTreeMap;

use super::{ENVELOPE_BYTES_MAX, EnvelopeError, SEAL_BYTES_MAX, Sealed, VectorCursor};

/// The originators that are copied from one node, each with the last sequence taken from it.
#[derive(Debug)]
pub struct FollowedOriginators(BTreeMap<u32, u64>);

impl FollowedOriginators {
    /// `stored` is the newest sequence of each originator on this node.
    pub fn new(originators: &[u32], stored: &VectorCursor) -> Self {
        Self(originators.iter().map(|&originator| (originator, stored.seen(originator))).collect())
    }

    /// Has an entry for every followed originator, even if it is 0.
    pub fn cursor(&self) -> VectorCursor {
        self.0.clone().into_iter().collect()
    }

    /// Returns the envelope if it is to be stored. A repeat is not, and neither is one that comes after a higher
    /// sequence, since subscribers' cursors may be past it already.
    pub fn admit(&mut self, sealed: Sealed) -> Result<Option<Sealed>, EnvelopeError> {
        sealed.topic.kind()?;
        let originator = sealed.origin.originator;
        let Some(last) = self.0.get_mut(&originator) else {
            return Err(EnvelopeError::Malformed(format!("its originator, {originator}, was not asked for")));
        };
        if sealed.bytes.len() > ENVELOPE_BYTES_MAX + SEAL_BYTES_MAX {
            return Err(EnvelopeError::Malformed("it is too large for the log".into()));
        }
        if sealed.origin.sequence <= *last {
            return Ok(None);
        }
        *last = sealed.origin.sequence;
        Ok(Some(sealed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Origin;
    use crate::envelope::EnvelopeTopic;

    fn sealed(originator: u32, sequence: u64) -> Sealed {
        let origin = Origin { originator, sequence, expires: None };
        Sealed { topic: EnvelopeTopic::new(&[0, 1]), origin, bytes: "envelope".into() }
    }

    fn followed() -> FollowedOriginators {
        FollowedOriginators::new(&[0, 200], &VectorCursor::from_iter([(100, 9), (200, 5)]))
    }

    #[test]
    fn only_rising_sequences_are_admitted_and_gaps_are_allowed() {
        let mut followed = followed();
        assert_eq!(Vec::from_iter(followed.cursor().iter()), [(0, 0), (200, 5)]);
        let admitted = [(200, 5), (200, 8), (200, 8), (200, 7), (0, 1), (200, 9)]
            .map(|(originator, sequence)| followed.admit(sealed(originator, sequence)).unwrap().is_some());
        assert_eq!(admitted, [false, true, false, false, true, true]);
        assert_eq!(Vec::from_iter(followed.cursor().iter()), [(0, 1), (200, 9)]);
    }

    #[test]
    fn a_refusal_names_its_cause_and_uses_no_sequence() {
        let mut followed = followed();
        let sized = |bytes: usize| Sealed { bytes: vec![0; bytes].into(), ..sealed(200, 6) };
        let largest = ENVELOPE_BYTES_MAX + SEAL_BYTES_MAX;
        let cases = [
            (sealed(100, 10), "100, was not asked for"),
            (Sealed { topic: EnvelopeTopic::new(&[9, 1]), ..sealed(200, 6) }, "kind 9"),
            (sized(largest + 1), "too large"),
        ];
        for (envelope, cause) in cases {
            let refusal = followed.admit(envelope).err().unwrap().to_string();
            assert!(refusal.contains(cause), "{refusal}, not {cause}");
        }
        assert!(followed.admit(sized(largest)).unwrap().is_some());
    }
}
