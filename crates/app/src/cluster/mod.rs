//! This node among the others that share its database: who is there, and who has which role.
//!
//! A single server is a cluster of one, and runs the same code.

mod heartbeat;
mod messages;
mod search;
mod tenure;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use leat_domain::cluster::{Lease, NodeId, Role};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

pub use self::messages::{Answer, Reply, Request};
pub(crate) use self::messages::{for_peer, respond};
pub(crate) use self::search::{Peer, Place};
pub(crate) use self::tenure::Tenure;
use self::tenure::Term;
use crate::Error;
use crate::ports::{Eviction, Member, Peers, RoleStore};

/// For the writes under way when the node leaves.
const TENURE_WAIT_MAX: Duration = Duration::from_secs(1);

/// The heartbeat ends when the last clone is dropped.
#[derive(Clone)]
pub struct Cluster(Arc<Shared>);

struct Shared {
    me: Member,
    store: Arc<dyn RoleStore>,
    peers: Arc<dyn Peers>,
    state: Mutex<State>,
    /// Held to enrol, to leave, or to read the list of nodes, so that an older step never undoes a newer.
    turn: tokio::sync::Mutex<()>,
    /// Told when a node has come or gone.
    roster_changes: watch::Sender<()>,
    /// Told of that too, and when this node has taken a role that it waited for.
    news: watch::Sender<()>,
    /// Told when a role that should always have an owner was found to have none.
    vacancies: Notify,
    leaving: CancellationToken,
    tenures: TaskTracker,
}

struct State {
    lease: Lease,
    term: Term,
    others: BTreeMap<NodeId, Listing>,
    /// With the epoch of the newest claim.
    held: HashMap<Role, Uuid>,
    /// Where other nodes' roles were last found. Groups are left out: there can be many, and a call on one is rare.
    owners: HashMap<Role, NodeId>,
}

struct Listing {
    member: Arc<Member>,
    is_lapsed: bool,
    gone: CancellationToken,
    /// So that the log has one line for each outage.
    is_unreachable: Arc<AtomicBool>,
}

impl Cluster {
    pub async fn join(me: Member, store: Arc<dyn RoleStore>, peers: Arc<dyn Peers>) -> Result<Self, Error> {
        let state = State {
            lease: Lease::new(Instant::now().into_std()),
            term: Term::default(),
            others: BTreeMap::new(),
            held: HashMap::new(),
            owners: HashMap::new(),
        };
        let cluster = Self(Arc::new(Shared {
            me,
            store,
            peers,
            state: Mutex::new(state),
            turn: tokio::sync::Mutex::default(),
            roster_changes: watch::Sender::default(),
            news: watch::Sender::default(),
            vacancies: Notify::new(),
            leaving: CancellationToken::new(),
            tenures: TaskTracker::new(),
        }));
        cluster.start_heartbeat().await?;
        Ok(cluster)
    }

    /// Frees all this node's roles, so that others can take them at once.
    pub async fn leave(&self) {
        self.0.leaving.cancel();
        self.0.tenures.close();
        _ = timeout(TENURE_WAIT_MAX, self.0.tenures.wait()).await;
        let _turn = self.0.turn.lock().await;
        if let Err(error) = self.0.store.evict(self.id(), Eviction::Now).await {
            tracing::warn!(%error, "this node's roles will be free only once its lease has lapsed");
        }
    }

    pub fn id(&self) -> NodeId {
        self.0.me.id
    }

    /// The other nodes that are alive, with their addresses.
    pub fn others(&self) -> Vec<(NodeId, String)> {
        self.state().alive().map(|member| (member.id, member.address.clone())).collect()
    }

    /// Whether the database has that node now. False if it does not answer.
    pub async fn is_listed(self, node: NodeId) -> bool {
        self.0.store.members().await.is_ok_and(|members| members.iter().any(|(member, _)| member.id == node))
    }

    /// The roles that this node can be sure of.
    pub fn roles(&self) -> Vec<Role> {
        let state = self.state();
        state.held.keys().filter(|_| state.is_current()).cloned().collect()
    }

    pub(crate) fn holds(&self, role: &Role) -> bool {
        self.state().held.contains_key(role)
    }

    /// Whether the role should be with another node.
    pub(crate) fn is_away_from_home(&self, role: &Role) -> bool {
        self.home(role).is_some_and(|home| home != self.id())
    }

    pub(crate) fn roster_changes(&self) -> watch::Receiver<()> {
        self.0.roster_changes.subscribe()
    }

    pub(crate) async fn leaving(&self) {
        self.0.leaving.cancelled().await;
    }

    fn home(&self, role: &Role) -> Option<NodeId> {
        role.home(self.state().alive().map(|member| member.id).chain([self.id()]))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock().expect("nothing panics while it holds the cluster's state")
    }
}

impl State {
    fn alive(&self) -> impl Iterator<Item = &Member> {
        self.others.values().filter(|listing| !listing.is_lapsed).map(|listing| &*listing.member)
    }

    fn is_current(&self) -> bool {
        self.lease.is_current(Instant::now().into_std())
    }
}
