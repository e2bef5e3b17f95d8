//! This node among the others that share its database: who is there, and who has which role.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use leat_domain::cluster::{Lease, NodeId, Role};
use leat_domain::reach::{Reach, Withdrawal};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use uuid::Uuid;

use super::calls::Handlers;
use super::roles::Generation;
use super::{Memory, RemoteNode, Stage, Tasks};
use crate::Error;
use crate::ports::{Eviction, Member, Peers, RoleStore, StoreError};

/// How long a node that leaves waits for the commit that is under way.
const COMMIT_WAIT_MAX: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Cluster(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub me: Member,
    pub store: Arc<dyn RoleStore>,
    pub peers: Arc<dyn Peers>,
    tasks: Tasks,
    memory: Memory,
    state: Mutex<State>,
    /// Held to enrol, to leave, or to read the list of nodes, so that an older step never undoes a newer one.
    pub membership: tokio::sync::Mutex<()>,
    /// Signalled when a node has come, gone, withdrawn or returned.
    pub member_changes: watch::Sender<()>,
    /// Signalled when a node has come or gone, and when this node has taken a role that it waited for.
    pub owner_changes: watch::Sender<()>,
    /// Why this node has withdrawn, while it has.
    pub withdrawal: watch::Sender<Option<String>>,
}

pub(super) struct State {
    pub lease: Lease,
    /// Why the last heartbeat failed, if it did.
    pub heartbeat_failure: Option<StoreError>,
    pub withdrawal: Withdrawal,
    pub generation: Generation,
    pub others: BTreeMap<NodeId, Listing>,
    /// This node's roles, each with the epoch of its newest claim.
    pub held: HashMap<Role, Uuid>,
    /// Where other nodes' roles were last found. Groups are left out: there can be many, and a call on one is rare.
    pub owners: HashMap<Role, NodeId>,
    /// How to wake the tasks that would take a role if it were free.
    pub candidates: HashMap<Role, Arc<Notify>>,
    pub handlers: Handlers,
}

pub(super) struct Listing {
    pub node: RemoteNode,
    pub is_lapsed: bool,
    pub reach: Reach,
}

impl Cluster {
    pub async fn join(me: Member, store: Arc<dyn RoleStore>, peers: Arc<dyn Peers>) -> Result<Self, Error> {
        let state = State {
            lease: Lease::new(Instant::now().into_std()),
            heartbeat_failure: None,
            withdrawal: Withdrawal::default(),
            generation: Generation::default(),
            others: BTreeMap::new(),
            held: HashMap::new(),
            owners: HashMap::new(),
            candidates: HashMap::new(),
            handlers: HashMap::new(),
        };
        let cluster = Self(Arc::new(Shared {
            me,
            store,
            peers,
            tasks: Tasks::default(),
            memory: Memory::default(),
            state: Mutex::new(state),
            membership: tokio::sync::Mutex::default(),
            member_changes: watch::Sender::default(),
            owner_changes: watch::Sender::default(),
            withdrawal: watch::Sender::default(),
        }));
        cluster.start_heartbeat().await?;
        Ok(cluster)
    }

    /// Stops the tasks of all this node's roles and frees the roles, so that others can take them at once.
    pub async fn leave(&self) {
        self.tasks().stop(Stage::Writing, COMMIT_WAIT_MAX).await;
        // Break a reference cycle: the handlers hold the services, which hold the cluster.
        let _handlers = std::mem::take(&mut self.state().handlers);
        let _membership = self.0.membership.lock().await;
        if let Err(error) = self.0.store.evict(self.id(), Eviction::Now).await {
            tracing::warn!(%error, "this node's roles will be free only once its lease has lapsed");
        }
    }

    pub fn id(&self) -> NodeId {
        self.0.me.id
    }

    pub fn tasks(&self) -> &Tasks {
        &self.0.tasks
    }

    /// This node's memory budget.
    pub fn memory(&self) -> &Memory {
        &self.0.memory
    }

    /// The other nodes that are alive and have not withdrawn, with their addresses.
    pub fn others(&self) -> Vec<(NodeId, String)> {
        self.state().serving().map(|member| (member.id, member.address.clone())).collect()
    }

    /// Whether the database lists that node now. False if the database does not answer.
    pub async fn is_listed(self, node: NodeId) -> bool {
        self.0.store.members().await.is_ok_and(|members| members.iter().any(|(member, _)| member.id == node))
    }

    /// The roles that this node holds, or none while its lease has lapsed.
    pub fn roles(&self) -> Vec<Role> {
        let state = self.state();
        if state.is_current() { state.held.keys().cloned().collect() } else { Vec::new() }
    }

    /// Why this node's lease has lapsed, while it has.
    pub(crate) fn lease_failure(&self) -> Option<StoreError> {
        let state = self.state();
        state.heartbeat_failure.clone().filter(|_| !state.is_current())
    }

    pub(crate) fn holds(&self, role: &Role) -> bool {
        self.state().held.contains_key(role)
    }

    /// Whether the role should be with another node.
    pub(crate) fn is_away_from_home(&self, role: &Role) -> bool {
        self.home(role).is_some_and(|home| home != self.id())
    }

    pub(crate) fn member_changes(&self) -> watch::Receiver<()> {
        self.0.member_changes.subscribe()
    }

    pub(super) fn home(&self, role: &Role) -> Option<NodeId> {
        let state = self.state();
        // A node that has withdrawn is a home only if it knows no other, so that a group always has one.
        let is_candidate = !state.withdrawal.is_withdrawn() || state.serving().next().is_none();
        role.home(state.serving().map(|member| member.id).chain(is_candidate.then(|| self.id())))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("nothing panics while it holds the cluster's state")
    }
}

impl State {
    pub fn alive(&self) -> impl Iterator<Item = &Listing> {
        self.others.values().filter(|listing| !listing.is_lapsed)
    }

    fn serving(&self) -> impl Iterator<Item = &Member> {
        self.alive().filter(|listing| !listing.reach.is_withdrawn).map(|listing| listing.node.member())
    }

    pub fn is_current(&self) -> bool {
        self.lease.is_current(Instant::now().into_std())
    }

    /// Call this when any role may have become free.
    pub fn wake_candidates(&self) {
        self.candidates.values().for_each(|vacancy| vacancy.notify_one());
    }
}
