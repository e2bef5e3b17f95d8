//! Plans an append whose numbers are given: checks all of them against the log, and only then adds its events.

use foldhash::HashMap;

use super::batch::CommitBuilder;
use crate::{
    Append, EventType, Given, GivenNumbers, GivenOrdinal, Misfit, NewEvent, Ordinal, Ordinals, Position,
    Refusal, Retention, Revision, StreamName, Written,
};

impl CommitBuilder<'_> {
    pub fn append_given(&mut self, append: &Append, given: &Given) -> Result<Written, Refusal> {
        self.check_positions(given)?;
        self.check_revisions(append, given)?;
        let ordinals = self.check_ordinals(append, given)?;
        self.claim_sequences(append)?;

        for ((stream, event, numbers), ordinals) in given.events(append).zip(ordinals) {
            self.add_given(stream, event.clone(), numbers, ordinals);
        }
        self.head.position = given.through;
        let revisions = append
            .parts
            .iter()
            .map(|part| (part.stream.clone(), self.ledger.cache.stream(&part.stream).last));
        Ok(Written { position: given.through, revisions: revisions.collect() })
    }

    fn check_positions(&self, given: &Given) -> Result<(), Misfit> {
        let mut last = self.head.position;
        for &GivenNumbers { position, .. } in &given.numbers {
            if position <= last {
                return Err(Misfit::Position { position, last });
            }
            last = position;
        }
        let least = last.max(self.head.position.next());
        if !(least..Position::LIMIT).contains(&given.through) {
            return Err(Misfit::End { through: given.through, least });
        }
        Ok(())
    }

    fn check_revisions(&self, append: &Append, given: &Given) -> Result<(), Misfit> {
        let mut lasts: HashMap<StreamName, Revision> = HashMap::default();
        for (stream, event, GivenNumbers { position, revision, .. }) in given.events(append) {
            let last_of =
                |stream: &StreamName| lasts.get(stream).copied().or(self.ledger.cache.stream(stream).last);
            let subject = stream.subject();
            if last_of(&subject) == Some(Revision::MAX) {
                return Err(Misfit::Tombstoned(subject));
            }
            let next = last_of(stream).map_or(Revision::ZERO, Revision::next);
            if !(next..=Revision::MAX).contains(&revision) {
                return Err(Misfit::Revision { stream: stream.clone(), revision, next });
            }
            let is_tombstone = event.event_type == EventType::tombstone() && !stream.is_metadata();
            if revision == Revision::MAX && !is_tombstone {
                return Err(Misfit::NoTombstone(position));
            }
            lasts.insert(stream.clone(), revision);
        }
        Ok(())
    }

    /// Returns each event's ordinals, with the next free ones where none are given.
    fn check_ordinals(&mut self, append: &Append, given: &Given) -> Result<Vec<Option<Ordinals>>, Misfit> {
        let mut categories: HashMap<&str, Option<Ordinal>> = HashMap::default();
        let mut types: HashMap<&EventType, Option<Ordinal>> = HashMap::default();
        let mut all = Vec::with_capacity(given.numbers.len());
        for (stream, event, GivenNumbers { position, ordinals, .. }) in given.events(append) {
            if !event.is_indexed_in(stream) {
                if ordinals.is_some() {
                    return Err(Misfit::NeedlessOrdinals(position));
                }
                all.push(None);
                continue;
            }
            let cache = &mut self.ledger.cache;
            let in_category =
                categories.entry(stream.category()).or_insert(*cache.last_in_category(stream.category()));
            let in_type = types.entry(&event.event_type).or_insert(*cache.last_in_type(&event.event_type));
            all.push(Some(Ordinals {
                in_category: advance(in_category, ordinals.map(|given| given.in_category), position)?,
                in_type: advance(in_type, ordinals.map(|given| given.in_type), position)?,
            }));
        }
        Ok(all)
    }

    fn add_given(
        &mut self,
        stream: &StreamName,
        new: NewEvent,
        numbers: GivenNumbers,
        ordinals: Option<Ordinals>,
    ) {
        let GivenNumbers { position, revision, created, .. } = numbers;
        let subject = stream.subject();
        let state = self.ledger.cache.stream_mut(&subject);
        if stream.is_metadata() {
            state.last_metadata = Some(revision);
            state.retention = Retention::from_metadata(new.content_type, &new.data);
            self.ruled.extend([subject, stream.clone()]);
        } else {
            state.last = Some(revision);
            if revision == Revision::MAX {
                state.retention = Retention::DELETED;
                self.ruled.insert(subject);
            }
        }
        if let Some(Ordinals { in_category, in_type }) = ordinals {
            *self.ledger.cache.last_in_category(stream.category()) = Some(in_category);
            *self.ledger.cache.last_in_type(&new.event_type) = Some(in_type);
        }
        self.add(new.stored(position, stream.clone(), revision, created, ordinals));
    }
}

/// Moves `last` to the given ordinal, or to the next one.
fn advance(
    last: &mut Option<Ordinal>,
    given: Option<GivenOrdinal>,
    position: Position,
) -> Result<Ordinal, Misfit> {
    let next = last.map_or(Ordinal::ZERO, Ordinal::next);
    let ordinal = match given.unwrap_or(GivenOrdinal::NEXT) {
        GivenOrdinal::Exactly(ordinal) => ordinal,
        GivenOrdinal::AtLeast(least) => least.max(next),
    };
    if !(next..Ordinal::MAX).contains(&ordinal) {
        return Err(Misfit::Ordinal { position, ordinal, next });
    }
    Ok(*last.insert(ordinal))
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use crate::cluster::Role;
    use crate::*;

    /// Every counter that the ledger lacks is new.
    fn plan(ledger: &mut Ledger, writes: &[&Write]) -> Plan {
        let names = ledger.missing(writes);
        let counters = Counters {
            streams: vec![StreamState::default(); names.streams.len()],
            categories: vec![None; names.categories.len()],
            types: vec![None; names.types.len()],
            originators: vec![None; names.originators.len()],
        };
        ledger.learn(names, counters);
        let attempts: Vec<_> = writes.iter().map(|&write| write.into()).collect();
        ledger.plan(&attempts, Default::default(), Uuid::from_u128(1), Timestamp(50))
    }

    fn given(events: Vec<Event>, through: u64) -> Write {
        Write::append_given(events, Position(through)).unwrap()
    }

    fn system(stream: &str, revision: u64, position: u64, event_type: EventType) -> Event {
        Event { event_type, ordinals: None, ..Event::sample(stream, revision, position) }
    }

    fn plain_append(stream: &str, id: u128) -> Write {
        Write::append(StreamName::new(stream).unwrap(), Expected::Any, vec![NewEvent::sample(id)])
    }

    #[test]
    fn given_numbers_are_kept_and_later_appends_count_on_from_them() {
        let events = vec![
            Event { created: Timestamp(7), ..Event::sample("a-1", 3, 100) },
            Event { created: Timestamp(9), ..Event::sample("a-1", 8, 250) },
        ];
        let without_ordinals =
            Event { ordinals: None, created: Timestamp(9), ..Event::sample("a-2", 0, 300) };
        let write = given([events.clone(), vec![without_ordinals]].concat(), 400);
        let commit = plan(&mut Ledger::default(), &[&write, &plain_append("a-1", 1)]).commit.unwrap();
        assert!(commit.events[..2].iter().map(AsRef::as_ref).eq(&events));
        let numbers =
            |event: &Event| (event.position.0, event.revision.0, event.ordinals.unwrap().in_category.0);
        assert_eq!(numbers(&commit.events[2]), (300, 0, 9));
        assert_eq!(numbers(&commit.events[3]), (401, 9, 10));
        assert_eq!(commit.events[3].created, Timestamp(50));
    }

    #[test]
    fn given_metadata_and_tombstones_set_rules_and_nothing_is_added() {
        let deletion = format!(r#"{{"$tb":{}}}"#, Revision::MAX).into();
        let events = vec![
            Event { data: deletion, ..system("$$a", 4, 10, EventType::metadata()) },
            Event::sample("a", 6, 20),
            system("b", Revision::MAX.0, 30, EventType::tombstone()),
        ];
        let commit = plan(&mut Ledger::default(), &[&given(events, 30)]).commit.unwrap();
        assert_eq!(commit.events.len(), 3);
        let rules =
            commit.rules.iter().map(|rule| (rule.stream.as_str(), rule.last_metadata, rule.retention));
        let expected = [
            ("$$a", None, Retention::NEWEST_ONLY),
            ("a", Some(Revision(4)), Retention::DELETED),
            ("b", None, Retention::DELETED),
        ];
        assert_eq!(Vec::from_iter(rules), expected);
    }

    #[test]
    fn an_append_that_does_not_fit_changes_nothing() {
        let mut ledger = Ledger::default();
        let tombstone = system("gone", Revision::MAX.0, 10, EventType::tombstone());
        plan(&mut ledger, &[&given(vec![Event::sample("a", 5, 9), tombstone], 10)]);
        let fitting = Event::sample("a", 6, 20);
        let next = Event::sample("a", 7, 21);
        let stale_ordinal = Some(Ordinals { in_category: Ordinal(7), in_type: Ordinal(6) });
        for (cause, second, through) in [
            ("position 20 is not above 20", Event::sample("a", 7, 20), 30),
            ("must end from 21", next.clone(), 20),
            ("below 2^53", next.clone(), Position::LIMIT.0),
            ("revision 6 of stream 'a'", Event { revision: Revision(6), ..next.clone() }, 30),
            ("is no tombstone", Event { revision: Revision::MAX, ..next.clone() }, 30),
            ("'gone' is deleted", Event::sample("gone", 7, 21), 30),
            ("'gone' is deleted", system("$$gone", 0, 21, EventType::metadata()), 30),
            ("the ordinal 6", Event { ordinals: stale_ordinal, ..next.clone() }, 30),
            ("in no category", Event::sample("$system", 0, 21), 30),
        ] {
            let Plan { commit, outcomes } =
                plan(&mut ledger, &[&given(vec![fitting.clone(), second], through)]);
            let refusal = outcomes[0].clone().unwrap_err().to_string();
            assert!(commit.is_none() && refusal.contains(cause), "{refusal}");
        }
        assert!(plan(&mut ledger, &[&given(Vec::new(), 10)]).outcomes[0].is_err());
        assert!(plan(&mut ledger, &[&given(vec![fitting, next], 21)]).outcomes[0].is_ok());
    }

    #[test]
    fn state_goes_in_only_with_a_write_that_moves_the_head() {
        let change = |key: &'static str, value: &'static str| StateChange {
            role: Role::Scavenger,
            key: key.into(),
            value: Some(value.into()),
        };
        let with = |write: Write, key, value| write.with_state(vec![change(key, value)]).unwrap();
        let first = with(plain_append("a", 1), "key", "old");
        let head_only = with(given(Vec::new(), 9), "key", "new");
        let refused = with(given(Vec::new(), 9), "refused", "");
        let retry = with(plain_append("a", 1), "key", "old");
        let commit = plan(&mut Ledger::default(), &[&first, &head_only, &refused, &retry]).commit.unwrap();
        assert_eq!((commit.head.position, commit.events.len()), (Position(9), 1));
        assert_eq!(commit.state, [change("key", "new")]);
    }
}
