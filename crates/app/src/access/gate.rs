//! The checks that services make, on this node's copy of the policy.

use std::sync::{RwLock, RwLockWriteGuard};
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

#[derive(Default)]
pub(crate) struct Gate {
    /// `None` on a server without logins.
    policy: RwLock<Option<Policy>>,
    pub(super) changes: watch::Sender<()>,
    pub(super) progress: watch::Sender<Progress>,
}

/// The policy holds everything below these offsets.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub log: Offset,
    pub users: Offset,
}

impl Gate {
    pub(super) fn read<T>(&self, look: impl FnOnce(&Policy) -> T) -> Result<T, AccessError> {
        self.policy.read().expect(UNPOISONED).as_ref().map(look).ok_or(AccessError::NoLogins)
    }

    pub(super) fn write(&self) -> RwLockWriteGuard<'_, Option<Policy>> {
        self.policy.write().expect(UNPOISONED)
    }

    pub fn is_enforced(&self) -> bool {
        self.read(|_| ()).is_ok()
    }

    fn checks(&self, caller: &Caller) -> bool {
        *caller != Caller::Internal && self.is_enforced()
    }

    async fn reached(&self, condition: impl FnMut(&Progress) -> bool) -> Result<(), Error> {
        let late = |_| StoreError::Unavailable("this node is behind on users and ACLs".into()).into();
        timeout(CATCH_UP_WAIT_MAX, self.progress.subscribe().wait_for(condition))
            .await
            .map(drop)
            .map_err(late)
    }
}

impl Log {
    pub(crate) fn authorize(&self, caller: &Caller, action: Action<'_>) -> Result<(), Error> {
        match (caller, action) {
            (Caller::Internal, _) => Ok(()),
            (_, Action::Read(Source::Stream(stream))) if stream.holds_users() => {
                Err(Error::StreamNotFound(stream.clone()))
            }
            _ => Ok(self.gate().read(|policy| policy.check(caller.login(), action)).unwrap_or(Ok(()))?),
        }
    }

    pub(crate) fn may_read(&self, caller: &Caller, stream: &StreamName) -> bool {
        self.authorize(caller, Action::Read(&Source::Stream(stream.clone()))).is_ok()
    }

    /// Leaves a link without its target if the caller may not read that.
    pub(crate) fn withhold_targets<'a>(
        &self,
        caller: &Caller,
        entries: impl IntoIterator<Item = &'a mut Entry>,
    ) {
        if !self.gate().checks(caller) {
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
    pub(crate) async fn revocation(&self, caller: &Caller, action: Action<'_>) -> Error {
        if !self.gate().checks(caller) {
            return std::future::pending().await;
        }
        let (mut changes, mut pause) = (self.gate().changes.subscribe(), None);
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
    pub(crate) async fn await_acls(&self, position: Position) -> Result<(), Error> {
        let is_reached = |progress: &Progress| progress.log > position.into();
        if !is_reached(&self.gate().progress.borrow().clone()) {
            // Asking for the head brings in another node's commits at once.
            self.head().await?;
        }
        self.gate().reached(is_reached).await
    }

    /// Waits until this node knows of every change to a user that was made before this call.
    pub(super) async fn await_users(&self) -> Result<(), Error> {
        self.gate().read(|_| ())?;
        let end = self.end(&Caller::Internal, &Source::Stream(Directory::stream())).await?;
        if self.gate().progress.borrow().users < end {
            self.head().await?;
        }
        self.gate().reached(|progress| progress.users >= end).await
    }
}

/// A caller's leave to read one source, for readers that do not get their events straight from the feed.
#[derive(Clone)]
pub(crate) struct Pass {
    log: Log,
    caller: Caller,
    source: Source,
}

impl Pass {
    pub fn new(log: &Log, caller: &Caller, source: Source) -> Result<Self, Error> {
        let pass = Self { log: log.clone(), caller: caller.clone(), source };
        pass.check().map(|()| pass)
    }

    pub fn check(&self) -> Result<(), Error> {
        self.log.authorize(&self.caller, Action::Read(&self.source))
    }

    pub async fn revocation(&self) -> Error {
        self.log.revocation(&self.caller, Action::Read(&self.source)).await
    }

    /// Checks once more, and takes out the targets of links that the caller may not read.
    pub fn screen<'a>(&self, entries: impl IntoIterator<Item = &'a mut Entry>) -> Result<(), Error> {
        self.check().map(|()| self.log.withhold_targets(&self.caller, entries))
    }
}

impl std::fmt::Debug for Pass {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Pass").field(&self.caller).field(&self.source).finish()
    }
}
