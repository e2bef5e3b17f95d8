//! A session's subscriptions and their cursors, and the requests that bring the server in line with them.
//!
//! Each add gets a new number on the wire, so nothing from an earlier add can pass for the present one.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::mem;

use bytes::Bytes;
use prost::Message;

use super::SubscriptionId;
use crate::pb::add::Kind;
use crate::pb::settle::Verdict;
use crate::pb::subscribe_request::Request;
use crate::{Start, pb};

/// Half of the server's limit.
const WAVES_MAX: usize = 32;
/// These keep a request under the server's limits of 10,000 adds and 1 MiB.
const ITEMS_PER_REQUEST_MAX: usize = 10_000;
pub(super) const ADD_BYTES_MAX: usize = 256 << 10;

struct Member {
    /// A follower's start is its cursor.
    kind: Kind,
    /// Present while the server has it.
    number: Option<u64>,
    has_caught_up: bool,
}

#[derive(Default)]
pub(super) struct Roster {
    members: BTreeMap<SubscriptionId, Member>,
    numbered: HashMap<u64, SubscriptionId>,
    last_number: u64,
    verdicts: VecDeque<pb::Settle>,
    removes: Vec<u64>,
    /// Each would be a wave of its own.
    adds: VecDeque<VecDeque<SubscriptionId>>,
    /// The numbers in each wave under way.
    waves: HashMap<u64, Vec<u64>>,
    /// Those that the server ended for a passing reason.
    resting: VecDeque<SubscriptionId>,
}

impl Roster {
    pub fn add(&mut self, wave: Vec<(SubscriptionId, Kind)>) {
        self.queue(wave.iter().map(|(id, _)| *id).collect());
        self.members.extend(
            wave.into_iter().map(|(id, kind)| (id, Member { kind, number: None, has_caught_up: false })),
        );
    }

    fn queue(&mut self, wave: VecDeque<SubscriptionId>) {
        self.adds.extend((!wave.is_empty()).then_some(wave));
    }

    pub fn remove(&mut self, id: SubscriptionId) {
        self.withdraw(id);
        self.members.remove(&id);
    }

    /// Has it added again at the next [`Roster::wake`].
    pub fn rest(&mut self, id: SubscriptionId) {
        self.withdraw(id);
        self.resting.push_back(id);
    }

    pub fn wake(&mut self) {
        let resting = mem::take(&mut self.resting);
        self.queue(resting);
    }

    fn withdraw(&mut self, id: SubscriptionId) {
        if let Some(number) = self.members.get_mut(&id).and_then(|member| member.number.take()) {
            self.numbered.remove(&number);
            self.removes.push(number);
        }
    }

    /// Removes the followers, and the consumers too if they are to `resign`.
    pub fn wind_up(&mut self, resign: bool) {
        let leaving =
            self.members.iter().filter(|(_, member)| resign || matches!(member.kind, Kind::Follow(_)));
        Vec::from_iter(leaving.map(|(&id, _)| id)).into_iter().for_each(|id| self.remove(id));
        self.adds.clear();
    }

    /// The server has forgotten everything. Those that were live come back apart, so as to wait for no replay.
    pub fn start_over(&mut self) {
        let mut members = mem::take(&mut self.members);
        members.values_mut().for_each(|member| member.number = None);
        let (live, behind) = members.keys().partition(|id| members[id].has_caught_up);
        *self = Self { members, ..Self::default() };
        self.queue(live);
        self.queue(behind);
    }

    pub fn consumers(&self) -> impl Iterator<Item = SubscriptionId> {
        self.members.iter().filter(|(_, member)| matches!(member.kind, Kind::Consume(_))).map(|(&id, _)| id)
    }

    /// False if it cannot be sent, since the consumer is not in its group at present.
    pub fn settle(&mut self, id: SubscriptionId, event: Bytes, verdict: Verdict) -> bool {
        let Some(subscription) = self.members.get(&id).and_then(|member| member.number) else { return false };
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
        self.waves.extend((id != 0).then(|| (id, adds.iter().map(|add| add.subscription).collect())));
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
                && let Some(member) = self.members.get_mut(&id)
            {
                self.last_number += 1;
                member.number = Some(self.last_number);
                self.numbered.insert(self.last_number, id);
                let add = pb::Add { subscription: self.last_number, kind: Some(member.kind.clone()) };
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

    /// Moves a follower's cursor. False for a consumer.
    pub fn advance(&mut self, id: SubscriptionId, next: u64) -> bool {
        let Some(Member { kind: Kind::Follow(follow), .. }) = self.members.get_mut(&id) else { return false };
        follow.start = Some(Start::At(next).into_wire());
        true
    }

    /// Those of the wave that are still there.
    pub fn caught_up(&mut self, mutate_id: u64) -> Vec<SubscriptionId> {
        let numbers = self.waves.remove(&mutate_id).unwrap_or_default();
        let ids: Vec<_> = numbers.into_iter().filter_map(|number| self.id_of(number)).collect();
        for id in &ids {
            self.members.entry(*id).and_modify(|member| member.has_caught_up = true);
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
        fn take(&mut self, roster: &mut Roster) {
            let Some(Request::Mutate(mutate)) = roster.take_request() else { return };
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
            let (mut roster, mut server, mut wanted) =
                (Roster::default(), Server::default(), BTreeMap::new());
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
                        roster.add(wave);
                    }
                    (12..16, Some(id)) => {
                        wanted.remove(&id);
                        roster.remove(id);
                    }
                    (16..20, Some(id)) if roster.members[&id].number.is_some() => {
                        let next = rng.u64(..);
                        wanted.insert(id, Some(Start::At(next).into_wire()));
                        roster.advance(id, next);
                        roster.rest(id);
                    }
                    (20, _) if rng.u8(..4) == 0 => {
                        server = Server::default();
                        roster.start_over();
                    }
                    (21, _) => roster.wake(),
                    (22, _) => _ = server.waves.pop().map(|wave| roster.caught_up(wave)),
                    _ => server.take(&mut roster),
                }
            }
            roster.wake();
            while server.waves.pop().map(|wave| roster.caught_up(wave)).is_some() || roster.has_request() {
                server.take(&mut roster);
            }
            let held = server.subscriptions.iter().map(|(&number, kind)| match kind {
                Kind::Follow(follow) => (roster.id_of(number).unwrap(), follow.start),
                Kind::Consume(_) => unreachable!(),
            });
            assert_eq!(BTreeMap::from_iter(held), wanted, "seed {seed}");
        }
    }

    #[test]
    fn verdicts_share_a_request_keep_their_order_and_precede_the_removal() {
        let (mut roster, id) = (Roster::default(), SubscriptionId(0));
        roster.add(vec![(id, Kind::Consume(pb::Consume::default()))]);
        assert!(!roster.settle(id, "early".into(), Verdict::Ack(())));
        roster.take_request();
        for (event, verdict) in
            [("a", Verdict::Ack(())), ("b", Verdict::Ack(())), ("c", Verdict::Park("no".into()))]
        {
            assert!(roster.settle(id, event.into(), verdict));
        }
        roster.wind_up(true);
        let requests = std::iter::from_fn(|| roster.take_request()).map(|request| match request {
            Request::Settle(settle) => format!("{:?}", settle.ids),
            Request::Mutate(mutate) => format!("remove {:?}", mutate.removes),
            other => panic!("{other:?}"),
        });
        assert_eq!(Vec::from_iter(requests), [r#"[b"a", b"b"]"#, r#"[b"c"]"#, "remove [1]"]);
    }
}
