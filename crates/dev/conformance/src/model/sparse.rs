//! The two ways in which a log gets gaps. Both go straight to the store, as another node's work would.

use fastrand::Rng;
use leat_app::ports::{Store, Swap};
use leat_domain::*;
use uuid::Uuid;

use super::reference::Reference;
use super::{STREAMS, pick};
use crate::fixtures::{SPARSE, event};

pub async fn make_gap(store: &impl Store, random: &mut Rng, model: &mut Reference) {
    let end = store.head(None).await.unwrap();
    let length = pick(random, &[2, 3, 100, SPARSE]);
    let name = pick(random, &STREAMS);
    if random.u8(..8) == 0 {
        model.jump(model.head + length);
        store.jump(end.last_jump, Position(model.head), Uuid::new_v4()).await.unwrap();
    } else if !model.is_tombstoned(name) {
        let second = model.second + pick(random, &[0, 0, -5, 3]);
        let (position, revision) = model.push_given(name, length, random.u64(..3), second);
        model.head += pick(random, &[0, 1, SPARSE]);
        let event = Event {
            event_type: EventType::new("X").unwrap(),
            created: Timestamp(second * 1_000_000),
            ordinals: None,
            ..event(name, revision, position)
        };
        commit(store, end.head, Write::append_given(vec![event], Position(model.head)).unwrap()).await;
    }
}

async fn commit(store: &impl Store, head: Head, write: Write) {
    let mut ledger = Ledger::default();
    ledger.resume(head, []);
    let names = ledger.missing(&[&write]);
    let counters = store.counters(&names).await.unwrap();
    ledger.learn(names, counters);
    let plan = ledger.plan(&[(&write).into()], Default::default(), Uuid::new_v4(), head.created);
    assert_eq!(store.swap(&plan.commit.unwrap(), &[]).await, Ok(Swap::Committed));
}
