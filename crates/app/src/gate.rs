//! The *gate* makes the services' access checks, against this node's copy of the policy (the users and ACLs).
//!
//! A task keeps that copy current, so it can be behind the log. Whoever hands out events therefore first waits for
//! it to reach them, with [`Gate::await_policy`], and checks after that.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, RwLock, RwLockWriteGuard};
use std::time::Duration;

use leat_domain::access::{AccessError, Action, Author, Policy};
use leat_domain::{Entry, Position, Resolution, Source, StreamName};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::log::PolicyPositions;
use crate::ports::StoreError;
use crate::{Caller, Error, Log};

/// An idle stream looks at the policy no more often than this, however fast ACLs are written.
const RECHECK_PAUSE: Duration = Duration::from_millis(250);
const CATCH_UP_WAIT_MAX: Duration = Duration::from_secs(5);
/// The progress of a node that follows neither users nor ACLs, and so never waits for them.
const NOTHING_TO_APPLY: PolicyPositions = PolicyPositions::at(Position::MAX);
const UNPOISONED: &str = "nothing panics while it holds the policy";

/// Checks access. Every service that takes a [`Caller`] has one.
#[derive(Clone)]
pub(crate) struct Gate(Arc<Shared>);

struct Shared {
    log: Log,
    /// `None` on a server without logins.
    policy: RwLock<Option<Policy>>,
    changes: watch::Sender<()>,
    progress: watch::Sender<PolicyPositions>,
    is_closed: AtomicBool,
}

impl Gate {
    /// With logins it starts with an empty policy, which admits nobody until the stored one is loaded.
    pub fn new(log: Log, has_logins: bool) -> Self {
        let progress = if has_logins { PolicyPositions::default() } else { NOTHING_TO_APPLY };
        Self(Arc::new(Shared {
            log,
            policy: RwLock::new(has_logins.then(Policy::default)),
            changes: watch::Sender::default(),
            progress: watch::Sender::new(progress),
            is_closed: AtomicBool::new(false),
        }))
    }

    /// To be signalled after each change to the policy.
    pub fn changes(&self) -> &watch::Sender<()> {
        &self.0.changes
    }

    /// The policy holds every change at or below these positions.
    pub fn progress(&self) -> &watch::Sender<PolicyPositions> {
        &self.0.progress
    }

    pub fn read<T>(&self, look: impl FnOnce(&Policy) -> T) -> Result<T, AccessError> {
        self.0.policy.read().expect(UNPOISONED).as_ref().map(look).ok_or(AccessError::NoLogins)
    }

    pub fn write(&self) -> RwLockWriteGuard<'_, Option<Policy>> {
        self.0.policy.write().expect(UNPOISONED)
    }

    pub fn is_importing(&self) -> bool {
        self.0.log.is_importing()
    }

    pub fn is_enforced(&self) -> bool {
        self.read(|_| ()).is_ok()
    }

    /// Refuses every client from now on, with an error that sends it to another node.
    pub fn close(&self) {
        self.0.is_closed.store(true, Ordering::Relaxed);
    }

    fn checks(&self, caller: &Caller) -> bool {
        *caller != Caller::Internal && self.is_enforced()
    }

    pub fn authorize(&self, caller: &Caller, action: Action<'_>) -> Result<(), Error> {
        match (caller, action) {
            (Caller::Internal, _) => Ok(()),
            _ if self.0.is_closed.load(Ordering::Relaxed) => Err(Error::ShuttingDown),
            (_, Action::Read(Source::Stream(stream))) if stream.holds_users() => {
                Err(Error::StreamNotFound(stream.clone()))
            }
            _ => Ok(self.read(|policy| policy.check(caller.login(), action)).unwrap_or(Ok(()))?),
        }
    }

    pub fn may_read(&self, caller: &Caller, stream: &StreamName) -> bool {
        self.authorize(caller, Action::Read(&Source::Stream(stream.clone()))).is_ok()
    }

    /// The [`Author`] that the caller's write to metadata must carry. `None` if the caller may change anything.
    pub async fn author(&self, caller: &Caller) -> Result<Option<Author>, Error> {
        let author = || self.read(|policy| policy.author(caller.login()))?;
        if !self.checks(caller) || author()?.is_none() {
            return Ok(None);
        }
        // Catch up first: an ACL change that was allowed by outdated defaults or groups would stay in force for good.
        self.catch_up().await?;
        Ok(author()?)
    }

    /// The last step before entries go to a caller. Once the policy has reached them, it checks the right to
    /// `source` again, and takes out the targets of links that the caller may not read. Cancel-safe.
    pub async fn screen(&self, caller: &Caller, source: &Source, entries: &mut [Entry]) -> Result<(), Error> {
        if *caller != Caller::Internal {
            self.await_policy(newest_position(&*entries)).await?;
        }
        self.authorize(caller, Action::Read(source))?;
        self.withhold_targets(caller, entries);
        Ok(())
    }

    fn withhold_targets<'a>(&self, caller: &Caller, entries: impl IntoIterator<Item = &'a mut Entry>) {
        if !self.checks(caller) {
            return;
        }
        for entry in entries {
            if let Resolution::Target(target) = &entry.resolution
                && !self.may_read(caller, &target.stream)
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
        let mut changes = self.0.changes.subscribe();
        let mut is_first_check = true;
        loop {
            if let Err(error) = self.authorize(caller, action) {
                return error;
            }
            if !is_first_check {
                sleep(RECHECK_PAUSE).await;
            }
            is_first_check = false;
            _ = changes.changed().await;
        }
    }

    /// Waits until this node applies every change to users and ACLs that was committed before this call.
    pub async fn catch_up(&self) -> Result<(), Error> {
        self.await_policy(self.0.log.head().await?).await
    }

    /// Waits until this node applies every change to users and ACLs up to the end of the commit that holds
    /// `position`. The tail knows where those are, so while they are rare this returns at once.
    pub async fn await_policy(&self, position: Position) -> Result<(), Error> {
        let Shared { log, progress, .. } = &*self.0;
        if position == Position::ZERO || *progress.borrow() == NOTHING_TO_APPLY {
            return Ok(());
        }
        // Asking for the head brings in another node's commits at once.
        if position > log.tail().commit().position && log.head().await? < position {
            return Err(Error::Rewound);
        }
        let applied = async {
            let changes = log.tail().policy_changes_through(position).await;
            let covers =
                |applied: &PolicyPositions| applied.users >= changes.users && applied.acls >= changes.acls;
            _ = progress.subscribe().wait_for(covers).await;
        };
        tokio::select! {
            biased;
            outcome = timeout(CATCH_UP_WAIT_MAX, applied) => {
                outcome.map_err(|_| StoreError::Unavailable("this node is behind on users and ACLs".into()).into())
            }
            // A node that is closing no longer updates its policy.
            () = log.closing() => Err(Error::ShuttingDown),
        }
    }
}

/// The highest position among the entries' events and their links' targets.
pub(crate) fn newest_position<'a>(entries: impl IntoIterator<Item = &'a Entry>) -> Position {
    let positions = entries.into_iter().map(|entry| entry.event.position.max(entry.resolved().position));
    positions.max().unwrap_or_default()
}

/// A caller's right to read one source, for readers that do not get their events straight from the feed.
#[derive(Clone)]
pub(crate) struct ReadPermit {
    gate: Gate,
    caller: Caller,
    source: Source,
}

impl ReadPermit {
    pub fn new(gate: &Gate, caller: &Caller, source: Source) -> Result<Self, Error> {
        let permit = Self { gate: gate.clone(), caller: caller.clone(), source };
        permit.check()?;
        Ok(permit)
    }

    pub fn check(&self) -> Result<(), Error> {
        self.gate.authorize(&self.caller, Action::Read(&self.source))
    }

    pub async fn revocation(&self) -> Error {
        self.gate.revocation(&self.caller, Action::Read(&self.source)).await
    }

    /// As [`Gate::screen`], for entries that the policy has reached.
    pub fn screen<'a>(&self, entries: impl IntoIterator<Item = &'a mut Entry>) -> Result<(), Error> {
        self.check()?;
        self.gate.withhold_targets(&self.caller, entries);
        Ok(())
    }
}

impl std::fmt::Debug for ReadPermit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("ReadPermit").field(&self.caller).field(&self.source).finish()
    }
}
