//! Finding the node that has a role.

use std::collections::BTreeMap;
use std::time::Duration;

use leat_domain::cluster::{NodeId, Role};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::{Backoff, Cluster, RemoteNode, Stage};
use crate::Error;
use crate::ports::StoreError;

/// Long enough for a dead owner's lease to lapse and a successor to take over, twice.
const SEARCH_MAX: Duration = Duration::from_secs(10);
const PAUSE_MIN: Duration = Duration::from_millis(5);
const PAUSE_MAX: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) enum Owner {
    ThisNode,
    Other(RemoteNode),
}

/// When a call is made again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Repeat {
    /// Only if it went to the wrong node, which did nothing.
    IfNotDone,
    /// Also if it got no answer, since making it twice does no harm.
    IfUnanswered,
}

/// The tries of one call that have not reached the owner.
struct Misses {
    since: Instant,
    backoff: Backoff,
}

impl Cluster {
    /// Runs `attempt` on the role's owner, and again while the role moves. Only the node at which a client's
    /// call arrives does this, so no call can go round in a loop.
    pub(crate) async fn with_owner<T, F: Future<Output = Result<T, Error>>>(
        &self,
        role: &Role,
        repeat: Repeat,
        mut attempt: impl FnMut(Owner) -> F,
    ) -> Result<T, Error> {
        let mut owner_changes = self.0.owner_changes.subscribe();
        let mut misses: Option<Misses> = None;
        loop {
            let cause = match self.find_owner(role, misses.is_none()).await? {
                None => "no node has taken it on".to_owned(),
                Some(owner) => match attempt(owner).await {
                    Err(Error::NoOwner(cause)) => cause,
                    Err(Error::Unanswered(cause)) if repeat == Repeat::IfUnanswered => cause,
                    Err(error) if error.is_fenced() => error.to_string(),
                    outcome => return outcome,
                },
            };
            self.forget_owner(role);
            if !misses.get_or_insert_with(Misses::new).pause(&mut owner_changes).await {
                return Err(Error::NoOwner(format!("the {role}: {cause}")));
            }
        }
    }

    /// Where the role is now, as far as this node knows.
    pub(super) async fn find_owner(&self, role: &Role, is_first_try: bool) -> Result<Option<Owner>, Error> {
        if self.tasks().is_stopping(Stage::Writing) {
            return Err(Error::ShuttingDown);
        }
        if self.holds(role) {
            return Ok(Some(Owner::ThisNode));
        }
        let cached = self.state().owners.get(role).copied();
        let stored = match cached {
            Some(owner) => Some(owner),
            None => self.0.store.owner(role).await?,
        };
        let is_withdrawn = self.state().withdrawal.is_withdrawn();
        let node = match (stored.filter(|&owner| owner != self.id()), self.home(role)) {
            (Some(owner), Some(_)) => owner,
            (Some(owner), None) => {
                self.state().owners.insert(role.clone(), owner);
                owner
            }
            // A role with a home node is claimed there on its first call. If that has failed, this node claims it, unless
            // it has withdrawn.
            (None, Some(home)) if stored.is_none() && home != self.id() && (is_first_try || is_withdrawn) => {
                home
            }
            (None, Some(_)) => return Ok(Some(Owner::ThisNode)),
            (None, None) => {
                if let Some(vacancy) = self.state().candidates.get(role) {
                    vacancy.notify_one();
                }
                return Ok(None);
            }
        };
        Ok(self.remote_node(node).await?.map(Owner::Other))
    }

    /// Each node that has roles, with their names. The node is `None` if this one has not heard of it yet.
    pub(crate) async fn owners(&self) -> Result<Vec<(Option<Owner>, Vec<String>)>, Error> {
        let mut by_node: BTreeMap<NodeId, Vec<String>> = BTreeMap::new();
        for (role, node) in self.0.store.owners().await? {
            by_node.entry(node).or_default().push(role);
        }
        let mut owners = Vec::new();
        for (node, roles) in by_node {
            let owner = match node == self.id() {
                true => Some(Owner::ThisNode),
                false => self.remote_node(node).await?.map(Owner::Other),
            };
            owners.push((owner, roles));
        }
        Ok(owners)
    }

    pub(super) fn forget_owner(&self, role: &Role) {
        self.state().owners.remove(role);
    }

    async fn remote_node(&self, node: NodeId) -> Result<Option<RemoteNode>, StoreError> {
        if !self.state().others.contains_key(&node) {
            self.refresh_members().await?;
        }
        Ok(self.state().others.get(&node).map(|listing| listing.node.clone()))
    }
}

impl Misses {
    fn new() -> Self {
        Self { since: Instant::now(), backoff: Backoff::between(PAUSE_MIN, PAUSE_MAX) }
    }

    /// Waits until the next try is due. False if it is time to give up.
    async fn pause(&mut self, owner_changes: &mut watch::Receiver<()>) -> bool {
        if self.since.elapsed() > SEARCH_MAX {
            return false;
        }
        _ = timeout(self.backoff.fail(), owner_changes.changed()).await;
        true
    }
}
