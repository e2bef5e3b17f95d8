//! The mock database's nodes and roles, and the network between the nodes.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use leat_domain::cluster::{Fence, NodeId, Role};
use tokio::time::Instant;
use uuid::Uuid;

use super::{Database, outage};
use crate::cluster::respond;
use crate::ports::{Eviction, Link, Member, MockPeers, MockRoleStore, StoreError, Unreachable};
use crate::{Answer, Cluster, Groups, Log, Request};

#[derive(Default)]
pub struct Nodes {
    listed: HashMap<NodeId, (Member, Instant)>,
    claims: HashMap<Role, (Uuid, NodeId)>,
    hosts: HashMap<NodeId, (Log, Option<Groups>)>,
    /// These reach neither the list of nodes nor are reached by others. Their other calls to the database
    /// still go through, as those of a node that wakes from a freeze do.
    pub cut_off: HashSet<NodeId>,
    /// This many forwarded batches are committed, and their answers lost.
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

    pub fn evict(&mut self, node: NodeId) {
        self.listed.remove(&node);
        self.claims.retain(|_, (_, owner)| *owner != node);
    }

    /// Lets other nodes call these services.
    pub fn host(&mut self, log: &Log, groups: Option<&Groups>) {
        self.hosts.insert(log.cluster().id(), (log.clone(), groups.cloned()));
    }
}

impl Database {
    /// The node is gone for good, and the others need not wait for its lease.
    pub fn kill(&self, log: &Log) {
        let nodes = &mut self.disk().nodes;
        nodes.cut_off.insert(log.cluster().id());
        nodes.evict(log.cluster().id());
    }

    pub(super) async fn cluster(&self) -> Cluster {
        let id = NodeId(Uuid::new_v4());
        let me = Member { id, address: id.0.to_string(), credentials: Default::default() };
        Cluster::join(me, Arc::new(self.role_store(id)), Arc::new(self.peers())).await.unwrap()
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
        answer!(expect_renew, |nodes, _, lease| {
            nodes.listed.get_mut(&me).map(|(_, until)| *until = Instant::now() + lease).is_some()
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
            if nodes.listed.contains_key(&me) && nodes.owner(&fence.role).is_none_or(|owner| owner == me) {
                nodes.claims.insert(fence.role.clone(), (fence.epoch, me));
            }
            nodes.owner(&fence.role)
        });
        answer!(expect_release, |nodes, fence| nodes.claims.retain(|_, (epoch, _)| *epoch != fence.epoch));
        answer!(expect_owner, |nodes, role| nodes.owner(role));
        store
    }

    fn peers(&self) -> MockPeers {
        let (mut peers, database) = (MockPeers::new(), self.clone());
        peers.expect_call().returning(move |node| {
            let nodes = &database.disk().nodes;
            let host = nodes.hosts.get(&node.id).filter(|_| !nodes.cut_off.contains(&node.id));
            let (log, groups) = host.cloned().ok_or_else(|| Unreachable("it is cut off".into()))?;
            let (calling, served) = Link::pair();
            tokio::spawn(database.clone().serve(log, groups, served));
            Ok(calling)
        });
        peers
    }

    async fn serve(self, log: Log, groups: Option<Groups>, mut link: Link<Answer, Request>) {
        let Some(request) = link.incoming.recv().await else { return };
        let delay = self.disk().nodes.delay;
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        match request {
            Request::Write(orders) if self.disk().nodes.answers_to_lose > 0 => {
                self.disk().nodes.answers_to_lose -= 1;
                log.commit_for_peer(orders).await.unwrap();
            }
            Request::Write(orders) => respond(link, log.commit_for_peer(orders)).await,
            Request::Commits { after } => respond(link, log.await_commit(after)).await,
            Request::Entries { index, after } => {
                respond(link, log.indexes().await_entries(&log, index, after)).await
            }
            Request::Group(id, call) => respond(link, groups.unwrap().call_here(&id, *call)).await,
            Request::Join(application) => groups.unwrap().host(application, link).await,
            request => panic!("no mock node serves {request:?}"),
        }
    }
}
