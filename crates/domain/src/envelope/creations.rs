//! An inbox is created once. Clients cannot read one that has two creations, and two honest installations that start
//! together each send one.

use std::collections::HashMap;

use super::{Draft, EnvelopeHash, EnvelopeTopic};

/// The inboxes that exist, by their topics. One that is not stored yet has the hash of the envelope that creates it.
pub struct Creations(HashMap<EnvelopeTopic, Option<EnvelopeHash>>);

impl Creations {
    pub fn new(stored: impl IntoIterator<Item = EnvelopeTopic>) -> Self {
        Self(stored.into_iter().map(|topic| (topic, None)).collect())
    }

    /// Notes the inboxes that one publish creates. If one of them exists, it notes none and gives that draft's index.
    /// A repeat of the envelope that created an inbox is no second creation.
    pub fn admit(&mut self, drafts: &[Draft], is_stored: impl Fn(&Draft) -> bool) -> Result<(), usize> {
        let mut own = HashMap::new();
        for (index, draft) in drafts.iter().enumerate() {
            if draft.creates_inbox() && !is_stored(draft) {
                let first_here = own.entry(draft.topic.clone()).or_insert(Some(draft.hash));
                if *self.0.get(&draft.topic).unwrap_or(first_here) != Some(draft.hash) {
                    return Err(index);
                }
            }
        }
        self.0.extend(own);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::super::{Address, AddressChange, Contents, IdentityUpdate, TopicKind, VectorCursor};
    use super::*;

    fn topic(inbox: u8) -> EnvelopeTopic {
        EnvelopeTopic::new(&[2, inbox])
    }

    fn draft(inbox: u8, change: fn(Address) -> AddressChange, variant: u8) -> Draft {
        let update = IdentityUpdate::new(&hex::encode([inbox; 32]), vec![change(Address::new("a").unwrap())]);
        let contents = Contents {
            topic: topic(inbox),
            payload_kind: TopicKind::Identity,
            group_message: Bytes::new(),
            identity_update: Some(update.unwrap()),
            depends_on: VectorCursor::default(),
        };
        Draft::new(vec![inbox, variant].into(), contents, 0)
    }

    #[test]
    fn only_the_first_creation_of_an_inbox_and_its_repeats_are_admitted() {
        let create = |inbox, variant| draft(inbox, AddressChange::Create, variant);
        let mut creations = Creations::new([topic(1)]);
        for (drafts, outcome) in [
            (vec![create(1, 0), draft(1, AddressChange::Add, 1)], Ok(())),
            (vec![create(2, 0), create(1, 2)], Err(1)),
            (vec![create(2, 1), create(2, 2)], Err(1)),
            (vec![create(2, 3), create(2, 3)], Ok(())),
            (vec![create(2, 3)], Ok(())),
            (vec![create(2, 0)], Err(0)),
        ] {
            assert_eq!(creations.admit(&drafts, |draft| *draft == create(1, 0)), outcome, "{drafts:?}");
        }
    }
}
