//! Taking a role, holding it, and giving it up.

use std::sync::Arc;
use std::time::Duration;

use leat_domain::cluster::{Fence, Role};
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::task::task_tracker::TaskTrackerToken;
use uuid::Uuid;

use super::Cluster;
use crate::Error;

/// How often a node looks for a role that was freed while its owner stayed.
const VACANCY_POLL: Duration = Duration::from_secs(1);

/// A time in which this node was not evicted and the log was not rewound. It holds the cause of its end.
#[derive(Clone, Default)]
pub(crate) struct Term(watch::Sender<Option<Error>>);

impl Term {
    pub async fn ended(&self) -> Error {
        let mut causes = self.0.subscribe();
        let cause = causes.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        cause.expect("the sender lives in self")
    }
}

/// One claim of a role, which is freed when the last clone is dropped.
///
/// It may have been lost without this node's knowing, so every write under it must carry its fence.
#[derive(Clone)]
pub(crate) struct Tenure(Arc<Claim>);

struct Claim {
    cluster: Cluster,
    fence: Fence,
    term: Term,
    _awaited_on_leaving: TaskTrackerToken,
}

impl Tenure {
    pub fn fence(&self) -> &Fence {
        &self.0.fence
    }

    /// Fails if the role is known to be lost.
    pub fn check(&self) -> Result<(), Error> {
        self.0.term.0.borrow().clone().map_or(Ok(()), Err)
    }

    pub async fn lost(&self) -> Error {
        self.0.term.ended().await
    }

    /// While this is false, another node may have taken the role.
    pub fn is_current(&self) -> bool {
        self.0.cluster.state().is_current()
    }

    /// Frees the role before it returns, as dropping does not.
    pub async fn release(&self) -> Result<(), Error> {
        self.0.cluster.0.store.release(self.fence()).await?;
        self.0.forget();
        Ok(())
    }
}

impl Claim {
    /// False if it was forgotten already, or a later claim has taken its place.
    fn forget(&self) -> bool {
        let held = &mut self.cluster.state().held;
        held.get(&self.fence.role) == Some(&self.fence.epoch) && held.remove(&self.fence.role).is_some()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // Leaving frees all roles in one step.
        if self.forget()
            && !self.cluster.0.leaving.is_cancelled()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            // If this fails, calls for the role still come to this node, which then claims it again.
            let (store, fence) = (self.cluster.0.store.clone(), self.fence.clone());
            runtime.spawn(async move { store.release(&fence).await });
        }
    }
}

impl Cluster {
    /// Takes the role if it is free, or this node's. Writes under any earlier claim can no longer go in.
    pub(crate) async fn claim(&self, role: Role) -> Result<Tenure, Error> {
        if self.0.leaving.is_cancelled() {
            return Err(Error::ShuttingDown);
        }
        let (fence, term) = (Fence { role, epoch: Uuid::new_v4() }, self.term());
        if self.0.store.claim(&fence, self.id()).await? != Some(self.id()) {
            return Err(Error::NoOwner("another node was first".into()));
        }
        self.state().held.insert(fence.role.clone(), fence.epoch);
        let cluster = self.clone();
        let tenure =
            Tenure(Arc::new(Claim { cluster, fence, term, _awaited_on_leaving: self.0.tenures.token() }));
        tenure.check().map(|()| tenure)
    }

    /// Looks first, since even a claim that fails is a write.
    pub(crate) async fn claim_if_free(&self, role: &Role) -> Result<Option<Tenure>, Error> {
        if self.0.store.owner(role).await?.is_some_and(|owner| owner != self.id()) {
            return Ok(None);
        }
        match self.claim(role.clone()).await {
            Err(Error::NoOwner(_)) => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    /// Stands by for a role that some node should always have.
    pub(crate) async fn await_role(&self, role: &Role) -> Tenure {
        loop {
            let vacancy = self.0.vacancies.notified();
            match self.claim_if_free(role).await {
                Ok(Some(tenure)) => {
                    tracing::debug!(%role, "this node has taken a role");
                    self.0.news.send_replace(());
                    return tenure;
                }
                Err(error) if !error.is_transient() && error != Error::ShuttingDown => {
                    tracing::error!(%role, %error, "could not take a role");
                }
                Ok(None) | Err(_) => {}
            }
            _ = timeout(VACANCY_POLL, vacancy).await;
        }
    }

    /// As [`Self::await_role`], while it sends away the work that comes for the role. `None` once no more can come.
    pub(crate) async fn stand_by<T>(
        &self,
        role: &Role,
        inbox: &mut mpsc::UnboundedReceiver<T>,
        refuse: impl Fn(T, Error),
    ) -> Option<Tenure> {
        let mut tenure = std::pin::pin!(self.await_role(role));
        loop {
            tokio::select! {
                biased;
                tenure = &mut tenure => return Some(tenure),
                work = inbox.recv() => refuse(work?, Error::moved()),
            }
        }
    }

    pub(crate) fn term(&self) -> Term {
        self.state().term.clone()
    }

    /// Every role's task gives up what it has in memory, and must claim its role anew.
    pub(crate) fn end_term(&self, cause: Error) {
        let mut state = self.state();
        state.held.clear();
        state.owners.clear();
        std::mem::take(&mut state.term).0.send_replace(Some(cause));
    }
}
