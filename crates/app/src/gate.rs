//! The checks that services make, on this node's copy of the policy.

use std::sync::{Arc, RwLock, RwLockWriteGuard};
use std::time::Duration;

use leat_domain::access::{AccessError, Action, Directory, Policy};
use leat_domain::{Entry, Offset, Position, Resolution, Source, StreamName};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::ports::StoreError;
use crate::{Caller, Error, Log};

/// An idle stream looks at the policy no more often than this, however fast ACLs are written.
const RECHECK_PAUSE: Duration = Duration::from_millis(250);
const CATCH_UP_WAIT_MAX: Duration = Duration::from_secs(5);
const UNPOISONED: &str = "nothing panics while it holds the policy";

/// It is handed to each service that takes a [`Caller`].
#[derive(Clone)]
pub(crate) struct Gate(Arc<Shared>);

struct Shared {
    log: Log,
    /// `None` on a server without logins.
    policy: RwLock<Option<Policy>>,
    changes: watch::Sender<()>,
    progress: watch::Sender<Progress>,
}

/// The policy holds everything below these offsets.
#[derive(Clone, Copy, Default)]
pub(crate) struct Progress {
    pub log: Offset,
    pub users: Offset,
}

impl Gate {
    /// With logins it starts with an empty policy, which admits nobody until the stored one is loaded.
    pub fn new(log: Log, has_logins: bool) -> Self {
        Self(Arc::new(Shared {
            log,
            policy: RwLock::new(has_logins.then(Policy::default)),
            changes: watch::Sender::default(),
            progress: watch::Sender::default(),
        }))
    }

    /// To be signalled after each change to the policy.
    pub fn changes(&self) -> &watch::Sender<()> {
        &self.0.changes
    }

    pub fn progress(&self) -> &watch::Sender<Progress> {
        &self.0.progress
    }

    pub fn read<T>(&self, look: impl FnOnce(&Policy) -> T) -> Result<T, AccessError> {
        self.0.policy.read().expect(UNPOISONED).as_ref().map(look).ok_or(AccessError::NoLogins)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Option<Policy>> {
        self.0.policy.write().expect(UNPOISONED)
    }

    pub fn is_enforced(&self) -> bool {
        self.read(|_| ()).is_ok()
    }

    fn checks(&self, caller: &Caller) -> bool {
        *caller != Caller::Internal && self.is_enforced()
    }

    async fn reached(&self, condition: impl FnMut(&Progress) -> bool) -> Result<(), Error> {
        let late = |_| StoreError::Unavailable("this node is behind on users and ACLs".into()).into();
        timeout(CATCH_UP_WAIT_MAX, self.0.progress.subscribe().wait_for(condition))
            .await
            .map(drop)
            .map_err(late)
    }

    pub fn authorize(&self, caller: &Caller, action: Action<'_>) -> Result<(), Error> {
        match (caller, action) {
            (Caller::Internal, _) => Ok(()),
            (_, Action::Read(Source::Stream(stream))) if stream.holds_users() => {
                Err(Error::StreamNotFound(stream.clone()))
            }
            _ => Ok(self.read(|policy| policy.check(caller.login(), action)).unwrap_or(Ok(()))?),
        }
    }

    pub fn may_read(&self, caller: &Caller, stream: &StreamName) -> bool {
        self.authorize(caller, Action::Read(&Source::Stream(stream.clone()))).is_ok()
    }

    /// Leaves a link without its target if the caller may not read that.
    pub fn withhold_targets<'a>(&self, caller: &Caller, entries: impl IntoIterator<Item = &'a mut Entry>) {
        if !self.checks(caller) {
            return;
        }
        for entry in entries {
            if matches!(&entry.resolution, Resolution::Target(target) if !self.may_read(caller, &target.stream))
            {
                entry.resolution = Resolution::Dangling;
            }
        }
    }

    /// Resolves, with the cause, once the caller may no longer do this. It can be a moment late, so whoever
    /// hands out events checks again then.
    pub async fn revocation(&self, caller: &Caller, action: Action<'_>) -> Error {
        if !self.checks(caller) {
            return std::future::pending().await;
        }
        let (mut changes, mut pause) = (self.0.changes.subscribe(), None);
        loop {
            if let Err(error) = self.authorize(caller, action) {
                return error;
            }
            if let Some(pause) = pause.replace(RECHECK_PAUSE) {
                sleep(pause).await;
            }
            _ = changes.changed().await;
        }
    }

    /// Waits until this node acts on the ACLs that were written up to `position`.
    pub async fn await_acls(&self, position: Position) -> Result<(), Error> {
        let is_reached = |progress: &Progress| progress.log > position.into();
        if !is_reached(&self.0.progress.borrow().clone()) {
            // Asking for the head brings in another node's commits at once.
            self.0.log.head().await?;
        }
        self.reached(is_reached).await
    }

    /// Waits until this node knows of every change to a user that was made before this call.
    pub async fn await_users(&self) -> Result<(), Error> {
        self.read(|_| ())?;
        let end = Offset::from(self.0.log.stream_state(&Directory::stream()).await?.next_revision());
        if self.0.progress.borrow().users < end {
            self.0.log.head().await?;
        }
        self.reached(|progress| progress.users >= end).await
    }
}

/// A caller's leave to read one source, for readers that do not get their events straight from the feed.
#[derive(Clone)]
pub(crate) struct Pass {
    gate: Gate,
    caller: Caller,
    source: Source,
}

impl Pass {
    pub fn new(gate: &Gate, caller: &Caller, source: Source) -> Result<Self, Error> {
        let pass = Self { gate: gate.clone(), caller: caller.clone(), source };
        pass.check().map(|()| pass)
    }

    pub fn check(&self) -> Result<(), Error> {
        self.gate.authorize(&self.caller, Action::Read(&self.source))
    }

    pub async fn revocation(&self) -> Error {
        self.gate.revocation(&self.caller, Action::Read(&self.source)).await
    }

    /// Checks once more, and takes out the targets of links that the caller may not read.
    pub fn screen<'a>(&self, entries: impl IntoIterator<Item = &'a mut Entry>) -> Result<(), Error> {
        self.check().map(|()| self.gate.withhold_targets(&self.caller, entries))
    }
}

impl std::fmt::Debug for Pass {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Pass").field(&self.caller).field(&self.source).finish()
    }
}
