//! The one way by which a projection changes anything.
//!
//! A projection has one commit under way at most. If that fails in any way but a refusal, it might still go in later,
//! so nothing more is saved under this claim of the role. The next claim fences it off, and loads what is stored.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use leat_domain::projection::Save;
use leat_domain::{ReservedStreams, StateChange};
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::rights::Rights;
use crate::append::ReservedAppender;
use crate::runtime::RoleGuard;
use crate::{Appender, Error, Log};

const KEYS_REMOVED_IN_STEP: u32 = 5_000;

#[derive(Clone)]
pub(super) struct Saver {
    log: Log,
    appender: Appender,
    guard: RoleGuard,
    /// Locked during a commit.
    is_in_doubt: Arc<Mutex<bool>>,
}

impl Saver {
    pub fn new(log: &Log, appender: &Appender, guard: &RoleGuard) -> Self {
        Self {
            log: log.clone(),
            appender: appender.clone(),
            guard: guard.clone(),
            is_in_doubt: Arc::default(),
        }
    }

    /// Waits for the commit that is under way, and lets no other begin until the answer is dropped.
    pub async fn pause(&self) -> Result<OwnedMutexGuard<bool>, Error> {
        let is_in_doubt = self.is_in_doubt.clone().lock_owned().await;
        if *is_in_doubt { Err(Error::moved()) } else { Ok(is_in_doubt) }
    }

    pub async fn save_state(&self, changes: &[StateChange]) -> Result<(), Error> {
        let store = self.log.store()?;
        self.commit(async { Ok(store.save_role_state(self.guard.fence(), changes).await?) }).await
    }

    /// Says how many keys it has removed.
    pub async fn remove_some(&self, keys: Range<Bytes>) -> Result<u64, Error> {
        let store = self.log.store()?;
        self.commit(async {
            Ok(store.remove_role_state(self.guard.fence(), keys, KEYS_REMOVED_IN_STEP).await?)
        })
        .await
    }

    pub async fn save(&self, save: Save, rights: &Rights) -> Result<(), Error> {
        let mut write = match save {
            Save::State(changes) => return self.save_state(&changes).await,
            Save::Write(write) => write,
        };
        rights.authorize(&mut write).await?;
        let written = async {
            if rights.is_system {
                let appender = ReservedAppender::new(&self.appender, ReservedStreams::SystemLinks);
                appender.write(Some(&self.guard), write).await
            } else {
                self.appender.write_under(&self.guard, write).await
            }
        };
        self.commit(written).await.map(drop)
    }

    async fn commit<T>(&self, commit: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let mut is_in_doubt = self.pause().await?;
        // It stays set if this is cancelled.
        *is_in_doubt = true;
        let outcome = commit.await;
        *is_in_doubt =
            !matches!(outcome, Ok(_) | Err(Error::Refused(_) | Error::InvalidWrite(_) | Error::Access(_)));
        outcome
    }
}
