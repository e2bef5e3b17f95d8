//! Jobs that one node at a time must do: claiming a role, running its task, and giving it up.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use leat_domain::cluster::{Fence, Role};
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::{Backoff, Cluster, Stage};
use crate::Error;

/// How often a node asks the database whether a role has become free, in case nothing has told it so.
const VACANCY_POLL: Duration = Duration::from_secs(1);
/// The pause after a failure that is unlikely to pass by itself.
const FAULT_PAUSE: Duration = Duration::from_secs(2);

/// The work of one role. [`Cluster::spawn_role`] calls `acquire` and `run` in turn until the node stops.
pub(crate) trait RoleTask: Send + 'static {
    /// Gets the role, or ends the task with `None`. It is dropped when the node stops.
    fn acquire(&mut self, candidate: &Candidate) -> impl Future<Output = Option<RoleGuard>> + Send {
        async { Some(candidate.wait(std::future::pending()).await) }
    }

    /// Does the job, and returns soon after [`RoleGuard::ended`] at the latest. The role is then freed.
    fn run(&mut self, guard: &RoleGuard) -> impl Future<Output = Result<(), RoleError>> + Send;
}

/// Why a role's task must start again.
#[derive(Debug)]
pub(crate) enum RoleError {
    /// Such as an outage, or the loss of the role.
    Transient(String),
    /// An operator should hear of it.
    Fault(String),
}

impl From<Error> for RoleError {
    fn from(error: Error) -> Self {
        if error.is_transient() || matches!(error, Error::Rewound | Error::ShuttingDown | Error::Importing) {
            Self::Transient(error.to_string())
        } else {
            Self::Fault(error.to_string())
        }
    }
}

impl Cluster {
    pub(crate) fn spawn_role(&self, stage: Stage, role: Role, mut task: impl RoleTask) {
        let candidate = Candidate::new(self, stage, role);
        self.tasks().spawn_graceful(stage, candidate.role.kind(), async move {
            let Candidate { cluster, role, .. } = &candidate;
            let mut backoff = Backoff::default();
            let mut pause = None;
            loop {
                let acquire = async {
                    if let Some(pause) = pause {
                        sleep(pause).await;
                    }
                    task.acquire(&candidate).await
                };
                let guard = tokio::select! {
                    biased;
                    () = cluster.tasks().stopping(stage) => None,
                    guard = acquire => guard,
                };
                let Some(guard) = guard else { return };
                pause = match task.run(&guard).await {
                    Ok(()) => {
                        backoff.reset();
                        None
                    }
                    Err(RoleError::Transient(cause)) => {
                        tracing::debug!(%role, cause, "a role's work starts again");
                        Some(backoff.fail())
                    }
                    Err(RoleError::Fault(cause)) => {
                        tracing::error!(%role, cause, "a role's work failed, and will be tried again");
                        Some(FAULT_PAUSE)
                    }
                };
            }
        });
    }

    /// For work that is done once. It fails with [`Error::NoOwner`] if another node has the role.
    pub(crate) async fn try_claim(&self, stage: Stage, role: &Role) -> Result<RoleGuard, Error> {
        if self.tasks().is_stopping(stage) {
            return Err(Error::ShuttingDown);
        }
        self.check_not_withdrawn()?;
        let taken = || Error::NoOwner("another node was first".into());
        // Even a claim that fails is a write, so look first. For a role with a home, the caller has just looked.
        if self.home(role).is_none()
            && self.0.store.owner(role).await?.is_some_and(|owner| owner != self.id())
        {
            return Err(taken());
        }
        let fence = Fence { role: role.clone(), epoch: Uuid::new_v4() };
        let generation = self.generation();
        if self.0.store.claim(&fence, self.id()).await? != Some(self.id()) {
            return Err(taken());
        }
        self.state().held.insert(role.clone(), fence.epoch);
        self.forget_owner(role);
        let guard = RoleGuard(Arc::new(Claim { cluster: self.clone(), stage, fence, generation }));
        guard.check()?;
        Ok(guard)
    }

    /// Resolves once this node has `role`, which its task must claim with [`Candidate::wait`].
    pub(crate) async fn until_held(&self, role: &Role) {
        let mut changes = self.0.owner_changes.subscribe();
        while !self.holds(role) && changes.changed().await.is_ok() {}
    }

    pub(crate) fn generation(&self) -> Generation {
        self.state().generation.clone()
    }

    /// Makes every role's task drop what it has in memory, and claim its role again.
    pub(crate) fn lose_roles(&self, cause: Error) {
        let mut state = self.state();
        state.held.clear();
        state.owners.clear();
        std::mem::take(&mut state.generation).0.send_replace(Some(cause));
    }
}

/// This node's candidacy for one role, through which the role's task claims it.
pub(crate) struct Candidate {
    cluster: Cluster,
    stage: Stage,
    role: Role,
    /// Notified when the role may have become free.
    vacancy: Arc<Notify>,
}

impl Candidate {
    fn new(cluster: &Cluster, stage: Stage, role: Role) -> Self {
        let vacancy = Arc::new(Notify::new());
        cluster.state().candidates.insert(role.clone(), vacancy.clone());
        Self { cluster: cluster.clone(), stage, role, vacancy }
    }

    /// Takes the role if it is free or this node's. No write under an earlier claim can go in afterwards.
    pub async fn try_claim(&self) -> Result<RoleGuard, Error> {
        self.cluster.try_claim(self.stage, &self.role).await
    }

    /// Waits until this node has the role. If that takes more than one try, `standby` runs meanwhile.
    pub async fn wait(&self, standby: impl Future<Output = Infallible>) -> RoleGuard {
        let mut standby = pin!(standby);
        let mut claimed = self.try_claim().await;
        loop {
            match claimed {
                Ok(guard) => {
                    tracing::debug!(role = %self.role, "this node has taken a role");
                    self.cluster.0.owner_changes.send_replace(());
                    return guard;
                }
                Err(error) => {
                    if let RoleError::Fault(cause) = error.into() {
                        tracing::error!(role = %self.role, cause, "could not take a role");
                    }
                }
            }
            let next_try = async {
                self.await_vacancy().await;
                self.try_claim().await
            };
            claimed = tokio::select! {
                biased;
                claimed = next_try => claimed,
                never = &mut standby => match never {},
            };
        }
    }

    /// Waits until the role may be free. It does not poll while an owner is cached, since this node's calls to that
    /// owner will fail when it is gone.
    async fn await_vacancy(&self) {
        while timeout(VACANCY_POLL, self.vacancy.notified()).await.is_err()
            && self.cluster.state().owners.contains_key(&self.role)
        {}
    }
}

impl Drop for Candidate {
    fn drop(&mut self) {
        let candidates = &mut self.cluster.state().candidates;
        if candidates.get(&self.role).is_some_and(|vacancy| Arc::ptr_eq(vacancy, &self.vacancy)) {
            candidates.remove(&self.role);
        }
    }
}

/// A period that ends when this node is evicted or the log is rewound. Either ends all the node's claims at once.
#[derive(Clone, Default)]
pub(crate) struct Generation(watch::Sender<Option<Error>>);

impl Generation {
    /// Resolves to the cause.
    pub async fn ended(&self) -> Error {
        let mut causes = self.0.subscribe();
        let cause = causes.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone());
        cause.expect("the sender lives in self")
    }
}

/// One claim of a role, which is freed when the last clone is dropped.
///
/// The role may have been lost without this node's knowing, so every write under it must carry its fence.
#[derive(Clone)]
pub(crate) struct RoleGuard(Arc<Claim>);

struct Claim {
    cluster: Cluster,
    stage: Stage,
    fence: Fence,
    generation: Generation,
}

impl RoleGuard {
    pub fn fence(&self) -> &Fence {
        &self.0.fence
    }

    /// Fails if the role is known to be lost.
    pub fn check(&self) -> Result<(), Error> {
        self.0.generation.0.borrow().clone().map_or(Ok(()), Err)
    }

    /// Resolves, to the cause, once the role is known to be lost or the node stops.
    pub async fn ended(&self) -> Error {
        tokio::select! {
            biased;
            cause = self.0.generation.ended() => cause,
            () = self.0.cluster.tasks().stopping(self.0.stage) => Error::ShuttingDown,
        }
    }

    /// False while this node's lease has lapsed, when another node may have taken the role.
    pub fn is_current(&self) -> bool {
        self.0.cluster.state().is_current()
    }

    /// Frees the role before it returns. Dropping the guard frees it only a moment later.
    pub async fn release(&self) -> Result<(), Error> {
        self.0.cluster.0.store.release(self.fence()).await?;
        self.0.forget();
        Ok(())
    }
}

impl Claim {
    /// Removes the claim from the roles that this node holds. False if it was removed already, or
    /// replaced by a later one.
    fn forget(&self) -> bool {
        let held = &mut self.cluster.state().held;
        held.get(&self.fence.role) == Some(&self.fence.epoch) && held.remove(&self.fence.role).is_some()
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let tasks = self.cluster.tasks();
        // A node that leaves frees all its roles in one step.
        if self.forget()
            && !tasks.is_stopping(Stage::Writing)
            && tokio::runtime::Handle::try_current().is_ok()
        {
            let store = self.cluster.0.store.clone();
            let fence = self.fence.clone();
            // If this fails, calls for the role still come to this node, which then claims it again.
            tasks.spawn(Stage::Process, "release", async move { _ = store.release(&fence).await });
        }
    }
}
