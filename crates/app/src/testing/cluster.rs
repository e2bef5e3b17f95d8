//! The mock database's nodes and roles, and the network between the nodes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use leat_domain::cluster::{Fence, NodeId, Role};
use tokio::time::Instant;
use uuid::Uuid;

use super::{Database, outage};
use crate::Cluster;
use crate::ports::{Eviction, Member, MockPeers, MockRoleStore, PeerStream, StoreError, Unreachable};

#[derive(Default)]
pub struct Nodes {
    listed: HashMap<NodeId, (Member, Instant)>,
    claims: HashMap<Role, (Uuid, NodeId)>,
    hosts: HashMap<NodeId, Cluster>,
    /// These reach neither the list of nodes nor are reached by others. Their other calls to the database
    /// still go through, as those of a node that wakes from a freeze do.
    pub cut_off: HashSet<NodeId>,
    /// These reach the database and other nodes, but no node reaches them.
    pub unreachable: HashSet<NodeId>,
    /// How many claims were tried.
    pub claim_count: usize,
    /// This many calls between nodes are served, and their answers lost.
    pub answers_to_lose: usize,
    /// How long a call waits before its node takes it up.
    pub delay: Duration,
}

impl Nodes {
    pub fn stands(&self, fence: &Fence) -> bool {
        self.claims.get(&fence.role).is_some_and(|&(epoch, _)| epoch == fence.epoch)
    }

    pub fn owner(&self, role: &Role) -> Option<NodeId> {
        self.claims.get(role).map(|&(_, owner)| owner)
    }

    fn reach(&self, node: NodeId) -> Result<Cluster, Unreachable> {
        let is_reached = !self.cut_off.contains(&node) && !self.unreachable.contains(&node);
        self.hosts
            .get(&node)
            .filter(|_| is_reached)
            .cloned()
            .ok_or_else(|| Unreachable("it is cut off".into()))
    }

    pub fn evict(&mut self, node: NodeId) {
        self.listed.remove(&node);
        self.claims.retain(|_, (_, owner)| *owner != node);
    }
}

impl Database {
    /// The node is gone for good, and the others need not wait for its lease.
    pub fn kill(&self, node: &Cluster) {
        let nodes = &mut self.disk().nodes;
        nodes.cut_off.insert(node.id());
        nodes.evict(node.id());
    }

    pub(super) async fn cluster(&self) -> Cluster {
        let id = NodeId(Uuid::new_v4());
        let me = Member {
            id,
            address: id.0.to_string(),
            credentials: Default::default(),
            reach: Default::default(),
        };
        let cluster = Cluster::join(me, Arc::new(self.role_store(id)), Arc::new(self.peers())).await.unwrap();
        self.disk().nodes.hosts.insert(id, cluster.clone());
        cluster
    }

    fn on_nodes<T>(&self, caller: NodeId, effect: impl FnOnce(&mut Nodes) -> T) -> Result<T, StoreError> {
        let mut disk = self.disk();
        let is_down = disk.faults.is_down || disk.nodes.cut_off.contains(&caller);
        if is_down { Err(outage()) } else { Ok(effect(&mut disk.nodes)) }
    }

    fn role_store(&self, me: NodeId) -> MockRoleStore {
        let mut store = MockRoleStore::new();
        macro_rules! answer {
            ($expect:ident, |$nodes:ident $(, $argument:pat_param)*| $body:expr) => {
                let database = self.clone();
                store.$expect().returning(move |$($argument),*| database.on_nodes(me, |$nodes| $body));
            };
        }
        answer!(expect_enrol, |nodes, member, lease| _ =
            nodes.listed.insert(me, (member.clone(), Instant::now() + lease)));
        answer!(expect_renew, |nodes, _, lease, reach| {
            nodes.claims.retain(|_, (_, owner)| *owner != me || !reach.is_withdrawn);
            let listing = nodes.listed.get_mut(&me);
            listing
                .map(|(member, until)| (member.reach, *until) = (reach.clone(), Instant::now() + lease))
                .is_some()
        });
        answer!(expect_members, |nodes| {
            nodes.listed.values().map(|(member, until)| (member.clone(), *until < Instant::now())).collect()
        });
        answer!(expect_evict, |nodes, node, when| {
            if when == Eviction::Now
                || nodes.listed.get(&node).is_some_and(|(_, until)| *until < Instant::now())
            {
                nodes.evict(node);
            }
        });
        answer!(expect_claim, |nodes, fence, _| {
            nodes.claim_count += 1;
            if nodes.listed.contains_key(&me) && nodes.owner(&fence.role).is_none_or(|owner| owner == me) {
                nodes.claims.insert(fence.role.clone(), (fence.epoch, me));
            }
            nodes.owner(&fence.role)
        });
        answer!(expect_release, |nodes, fence| nodes.claims.retain(|_, (epoch, _)| *epoch != fence.epoch));
        answer!(expect_owner, |nodes, role| nodes.owner(role));
        answer!(expect_owners, |nodes| {
            nodes.claims.iter().map(|(role, &(_, owner))| (role.to_string(), owner)).collect()
        });
        store
    }

    fn peers(&self) -> MockPeers {
        let (mut peers, database) = (MockPeers::new(), self.clone());
        peers.expect_open().returning(move |node| {
            let host = database.disk().nodes.reach(node.id)?;
            let (calling, served) = PeerStream::pair();
            tokio::spawn(database.clone().serve(host, served));
            Ok(calling)
        });
        let database = self.clone();
        peers.expect_check().returning(move |node| database.disk().nodes.reach(node.id).map(drop));
        peers
    }

    async fn serve(self, host: Cluster, mut stream: PeerStream) {
        let delay = self.disk().nodes.delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let answers_to_lose = self.disk().nodes.answers_to_lose;
        if answers_to_lose == 0 {
            return host.answer_peer(stream, Ok(())).await;
        }
        self.disk().nodes.answers_to_lose -= 1;
        let (nowhere, _lost) = tokio::sync::mpsc::channel(1);
        let _ends_with_the_call = std::mem::replace(&mut stream.outgoing, nowhere);
        host.answer_peer(stream, Ok(())).await;
    }
}
