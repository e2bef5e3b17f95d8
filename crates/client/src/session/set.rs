//! A session's subscriptions and their cursors, and the requests that bring the server in line with them.
//!
//! Each add gets a new number on the wire, so nothing from an earlier add can be taken for the present one.
//! The adds of one Mutate are a *wave*: the server sends their history, and then one `CaughtUp` for all of them.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem;

use bytes::Bytes;
use prost::Message;

use super::SubscriptionId;
use crate::pb::add::Kind;
use crate::pb::settle::Verdict;
use crate::pb::subscribe_request::Request;
use crate::{Start, pb};

/// The most waves under way at once, which is half of the server's limit.
const WAVES_MAX: usize = 32;
/// These keep a request under the server's limits of 10,000 adds and 1 MiB.
const ITEMS_PER_REQUEST_MAX: usize = 10_000;
pub(super) const ADD_BYTES_MAX: usize = 256 << 10;

struct Tracked {
    /// A follower's start is its cursor.
    kind: Kind,
    /// Its number on the wire, while the server has the subscription.
    number: Option<u64>,
    has_caught_up: bool,
}

#[derive(Default)]
pub(super) struct SubscriptionSet {
    subscriptions: BTreeMap<SubscriptionId, Tracked>,
    numbered: HashMap<u64, SubscriptionId>,
    last_number: u64,
    verdicts: VecDeque<pb::Settle>,
    removes: Vec<u64>,
    /// Subscriptions still to be sent, batched as they were added. Each batch becomes a wave.
    adds: VecDeque<VecDeque<SubscriptionId>>,
    /// The subscription numbers in each wave under way, by the id of its Mutate.
    waves: HashMap<u64, Vec<u64>>,
    /// Subscriptions that the server ended with a retryable error.
    suspended: VecDeque<SubscriptionId>,
}

impl SubscriptionSet {
    pub fn add(&mut self, wave: Vec<(SubscriptionId, Kind)>) {
        self.queue(wave.iter().map(|(id, _)| *id).collect());
        self.subscriptions.extend(
            wave.into_iter().map(|(id, kind)| (id, Tracked { kind, number: None, has_caught_up: false })),
        );
    }

    fn queue(&mut self, wave: VecDeque<SubscriptionId>) {
        if !wave.is_empty() {
            self.adds.push_back(wave);
        }
    }

    pub fn remove(&mut self, id: SubscriptionId) {
        self.remove_from_server(id);
        self.subscriptions.remove(&id);
    }

    /// Removes the subscription from the server until the next [`SubscriptionSet::resume`].
    pub fn suspend(&mut self, id: SubscriptionId) {
        self.remove_from_server(id);
        self.suspended.push_back(id);
    }

    pub fn resume(&mut self) {
        let suspended = mem::take(&mut self.suspended);
        self.queue(suspended);
    }

    fn remove_from_server(&mut self, id: SubscriptionId) {
        if let Some(number) = self.subscriptions.get_mut(&id).and_then(|tracked| tracked.number.take()) {
            self.numbered.remove(&number);
            self.removes.push(number);
        }
    }

    /// Removes the followers, and the consumers too if they are to `resign`.
    pub fn remove_for_close(&mut self, resign: bool) {
        let leaving = self
            .subscriptions
            .iter()
            .filter(|(_, tracked)| resign || matches!(tracked.kind, Kind::Follow(_)));
        for id in Vec::from_iter(leaving.map(|(&id, _)| id)) {
            self.remove(id);
        }
        self.adds.clear();
    }

    /// Prepares for a new call, on which every subscription must be added again. Those that were live get a wave of
    /// their own, so that they do not wait for the history of the others.
    pub fn reset(&mut self) {
        let mut subscriptions = mem::take(&mut self.subscriptions);
        subscriptions.values_mut().for_each(|tracked| tracked.number = None);
        let (live, behind) = subscriptions.keys().partition(|id| subscriptions[id].has_caught_up);
        *self = Self { subscriptions, ..Self::default() };
        self.queue(live);
        self.queue(behind);
    }

    pub fn consumers(&self) -> impl Iterator<Item = SubscriptionId> {
        self.subscriptions
            .iter()
            .filter(|(_, tracked)| matches!(tracked.kind, Kind::Consume(_)))
            .map(|(&id, _)| id)
    }

    /// Queues a verdict. Returns false if it cannot be sent, because the consumer is not in its group at present.
    pub fn settle(&mut self, id: SubscriptionId, event: Bytes, verdict: Verdict) -> bool {
        let Some(subscription) = self.subscriptions.get(&id).and_then(|tracked| tracked.number) else {
            return false;
        };
        let verdict = Some(verdict);
        match self.verdicts.back_mut() {
            Some(last)
                if (last.subscription, &last.verdict) == (subscription, &verdict)
                    && last.ids.len() < ITEMS_PER_REQUEST_MAX =>
            {
                last.ids.push(event);
            }
            _ => self.verdicts.push_back(pb::Settle { subscription, ids: vec![event], verdict }),
        }
        true
    }

    pub fn has_request(&self) -> bool {
        !self.verdicts.is_empty() || !self.removes.is_empty() || self.can_add()
    }

    fn can_add(&self) -> bool {
        !self.adds.is_empty() && self.waves.len() < WAVES_MAX
    }

    /// Verdicts go first, since a consumer's removal would void them.
    pub fn take_request(&mut self) -> Option<Request> {
        if let Some(verdict) = self.verdicts.pop_front() {
            return Some(Request::Settle(verdict));
        }
        let removes = self.removes.split_off(self.removes.len().saturating_sub(ITEMS_PER_REQUEST_MAX));
        let adds = if self.can_add() && self.removes.is_empty() { self.take_adds() } else { Vec::new() };
        let id = adds.first().map_or(0, |first| first.subscription);
        if !adds.is_empty() {
            self.waves.insert(id, adds.iter().map(|add| add.subscription).collect());
        }
        (id != 0 || !removes.is_empty()).then_some(Request::Mutate(pb::Mutate { id, adds, removes }))
    }

    /// Waves are merged only while there are too many to start each on its own.
    fn take_adds(&mut self) -> Vec<pb::Add> {
        let merges = self.adds.len() + self.waves.len() > WAVES_MAX;
        let (mut adds, mut bytes) = (Vec::new(), 0);
        while adds.len() < ITEMS_PER_REQUEST_MAX
            && bytes < ADD_BYTES_MAX
            && let Some(wave) = self.adds.front_mut()
        {
            if let Some(id) = wave.pop_front()
                && let Some(tracked) = self.subscriptions.get_mut(&id)
            {
                self.last_number += 1;
                tracked.number = Some(self.last_number);
                self.numbered.insert(self.last_number, id);
                let add = pb::Add { subscription: self.last_number, kind: Some(tracked.kind.clone()) };
                bytes += add.encoded_len();
                adds.push(add);
            }
            if self.adds.pop_front_if(|wave| wave.is_empty()).is_some() && !merges {
                break;
            }
        }
        adds
    }

    pub fn id_of(&self, number: u64) -> Option<SubscriptionId> {
        self.numbered.get(&number).copied()
    }

    /// Moves a follower's cursor. Returns false if the subscription is a consumer.
    pub fn advance(&mut self, id: SubscriptionId, next: u64) -> bool {
        let Some(Tracked { kind: Kind::Follow(follow), .. }) = self.subscriptions.get_mut(&id) else {
            return false;
        };
        follow.start = Some(Start::At(next).into_wire());
        true
    }

    /// Ends a wave, and returns its subscriptions that have not been removed.
    pub fn caught_up(&mut self, mutate_id: u64) -> Vec<SubscriptionId> {
        let numbers = self.waves.remove(&mutate_id).unwrap_or_default();
        let ids: Vec<_> = numbers.into_iter().filter_map(|number| self.id_of(number)).collect();
        for id in &ids {
            self.subscriptions.entry(*id).and_modify(|tracked| tracked.has_caught_up = true);
        }
        ids
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn follow(name: String) -> Kind {
        Kind::Follow(pb::Follow { source: Some(pb::Source { name, filter: None }), ..pb::Follow::default() })
    }

    /// What a server would hold, and the rules that it would end the session for.
    #[derive(Default)]
    struct Server {
        subscriptions: HashMap<u64, Kind>,
        ever: HashSet<u64>,
        waves: Vec<u64>,
    }

    impl Server {
        fn take(&mut self, set: &mut SubscriptionSet) {
            let Some(Request::Mutate(mutate)) = set.take_request() else { return };
            assert!(mutate.encoded_len() < 1 << 20 && mutate.adds.len() <= 10_000);
            mutate.removes.iter().for_each(|number| assert!(self.subscriptions.remove(number).is_some()));
            self.waves.extend((!mutate.adds.is_empty()).then_some(mutate.id));
            assert!(self.waves.len() <= WAVES_MAX && !self.waves.contains(&0));
            for add in mutate.adds {
                assert!(self.ever.insert(add.subscription), "a number was used twice");
                self.subscriptions.insert(add.subscription, add.kind.unwrap());
            }
        }
    }

    #[test]
    fn whatever_happens_the_server_ends_up_with_the_wanted_set_at_its_cursors() {
        for seed in 0..60 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut set, mut server, mut wanted) =
                (SubscriptionSet::default(), Server::default(), BTreeMap::new());
            let mut ids = (0..).map(SubscriptionId);
            for _ in 0..400 {
                let any = rng.choice(wanted.keys().copied());
                match (rng.u8(..40), any) {
                    (0..12, _) => {
                        let (count, name_bytes) =
                            if rng.u8(..100) == 0 { (600, 2_000) } else { (rng.usize(..3), 1) };
                        let wave = Vec::from_iter(
                            ids.by_ref().take(count).map(|id| (id, follow("a".repeat(name_bytes)))),
                        );
                        wanted.extend(wave.iter().map(|(id, _)| (*id, None)));
                        set.add(wave);
                    }
                    (12..16, Some(id)) => {
                        wanted.remove(&id);
                        set.remove(id);
                    }
                    (16..20, Some(id)) if set.subscriptions[&id].number.is_some() => {
                        let next = rng.u64(..);
                        wanted.insert(id, Some(Start::At(next).into_wire()));
                        set.advance(id, next);
                        set.suspend(id);
                    }
                    (20, _) if rng.u8(..4) == 0 => {
                        server = Server::default();
                        set.reset();
                    }
                    (21, _) => set.resume(),
                    (22, _) => _ = server.waves.pop().map(|wave| set.caught_up(wave)),
                    _ => server.take(&mut set),
                }
            }
            set.resume();
            while server.waves.pop().map(|wave| set.caught_up(wave)).is_some() || set.has_request() {
                server.take(&mut set);
            }
            let held = server.subscriptions.iter().map(|(&number, kind)| match kind {
                Kind::Follow(follow) => (set.id_of(number).unwrap(), follow.start),
                Kind::Consume(_) => unreachable!(),
            });
            assert_eq!(BTreeMap::from_iter(held), wanted, "seed {seed}");
        }
    }

    #[test]
    fn verdicts_share_a_request_keep_their_order_and_precede_the_removal() {
        let (mut set, id) = (SubscriptionSet::default(), SubscriptionId(0));
        set.add(vec![(id, Kind::Consume(pb::Consume::default()))]);
        assert!(!set.settle(id, "early".into(), Verdict::Ack(())));
        set.take_request();
        for (event, verdict) in
            [("a", Verdict::Ack(())), ("b", Verdict::Ack(())), ("c", Verdict::Park("no".into()))]
        {
            assert!(set.settle(id, event.into(), verdict));
        }
        set.remove_for_close(true);
        let requests = std::iter::from_fn(|| set.take_request()).map(|request| match request {
            Request::Settle(settle) => format!("{:?}", settle.ids),
            Request::Mutate(mutate) => format!("remove {:?}", mutate.removes),
            other => panic!("{other:?}"),
        });
        assert_eq!(Vec::from_iter(requests), [r#"[b"a", b"b"]"#, r#"[b"c"]"#, "remove [1]"]);
    }
}
