//! Checks passwords. Hashing is slow on purpose, so it gets few cores, clients take turns at it, and each
//! result is remembered.

use std::net::IpAddr;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use hashlink::LruCache;
use leat_domain::access::{AccessError, Login, LoginName, Password, PasswordHash, USERS_MAX};
use sha2::{Digest, Sha256};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use uuid::Uuid;

use super::Client;
use crate::Error;
use crate::gate::Gate;
use crate::ports::PasswordHasher;
use crate::runtime::Registry;

pub(super) const WAIT_MAX: Duration = Duration::from_secs(10);
/// Wrong passwords have a cache of their own, so that guesses cannot evict the right ones.
const WRONG_REMEMBERED_MAX: usize = 4_096;
const CORES_PER_HASH: usize = 4;

/// The cache key of a password tried against one stored hash. That hash salts it, and it never leaves this process.
type Fingerprint = [u8; 32];

pub(super) struct Logins {
    gate: Gate,
    hasher: Arc<dyn PasswordHasher>,
    /// Stands in for the hash of an unknown user, so that the time taken does not tell who exists.
    decoy: PasswordHash,
    cores: Arc<Semaphore>,
    turns: Registry<(Option<IpAddr>, LoginName), tokio::sync::Mutex<()>>,
    checked: Mutex<CheckedPasswords>,
    /// Changes to users run one at a time, since concurrent ones would conflict and be planned again.
    pub changing: tokio::sync::Mutex<()>,
    /// Held while an imported hash is replaced.
    pub rehashing: tokio::sync::Mutex<()>,
}

struct CheckedPasswords {
    right: LruCache<Fingerprint, ()>,
    wrong: LruCache<Fingerprint, ()>,
}

/// A password, and what it is to be checked against.
struct Attempt {
    hash: PasswordHash,
    fingerprint: Fingerprint,
    /// The login that results if the password is right.
    login: Option<Login>,
}

impl Logins {
    pub async fn new(gate: Gate, hasher: Arc<dyn PasswordHasher>) -> Result<Self, Error> {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let checked =
            CheckedPasswords { right: LruCache::new(USERS_MAX), wrong: LruCache::new(WRONG_REMEMBERED_MAX) };
        let mut logins = Self {
            gate,
            hasher,
            decoy: PasswordHash(String::new()),
            cores: Arc::new(Semaphore::new(cores.div_ceil(CORES_PER_HASH))),
            turns: Registry::default(),
            checked: Mutex::new(checked),
            changing: tokio::sync::Mutex::default(),
            rehashing: tokio::sync::Mutex::default(),
        };
        logins.decoy = logins.hash(Password::new(&Uuid::new_v4().to_string())?).await?;
        Ok(logins)
    }

    pub async fn hash(&self, password: Password) -> Result<PasswordHash, Error> {
        let hasher = self.hasher.clone();
        self.run_limited(move || hasher.hash(&password)).await
    }

    /// As `hash`, but one at a time for each client. For calls that any user can make.
    pub async fn hash_in_turn(&self, client: &Client, password: Password) -> Result<PasswordHash, Error> {
        let _turn = timeout(WAIT_MAX, client.login_turn().lock()).await.map_err(|_| AccessError::Busy)?;
        self.hash(password).await
    }

    /// `None` if the password is wrong, or the user unknown or disabled.
    pub async fn verify(
        self: &Arc<Self>,
        client: &Client,
        name: LoginName,
        password: Password,
    ) -> Result<Option<Login>, Error> {
        if let Some(result) = self.cached_result(&self.attempt(&name, &password)?) {
            return Ok(result);
        }
        // Attempts queue by client and name, then by client, then for a core. So a flood of guesses takes only one
        // place in the queue for a core.
        let same_name = self.turns.get((client.address(), name.clone()), Default::default);
        let turns = async { (same_name.lock().await, client.login_turn().lock().await) };
        let _turns = timeout(WAIT_MAX, turns).await.map_err(|_| AccessError::Busy)?;
        if let Some(result) = self.cached_result(&self.attempt(&name, &password)?) {
            return Ok(result);
        }
        // Another node may have made this user a moment ago.
        self.gate.catch_up().await?;
        let (attempt, logins, address) = (self.attempt(&name, &password)?, self.clone(), client.address());
        self.run_limited(move || {
            let login = logins.hasher.verify(&password, &attempt.hash).then_some(attempt.login).flatten();
            if login.is_some() {
                logins.checked().right.insert(attempt.fingerprint, ());
            } else {
                logins.checked().wrong.insert(attempt.fingerprint, ());
                // An unknown name may be a password that was typed in the wrong place.
                let user = (attempt.hash != logins.decoy).then_some(name.as_str());
                tracing::warn!(user, client = address.map(tracing::field::display), "a login was refused");
            }
            login
        })
        .await
    }

    fn attempt(&self, name: &LoginName, password: &Password) -> Result<Attempt, AccessError> {
        let known = self.gate.read(|policy| {
            let account = policy.users.account(name).filter(|account| !account.disabled)?;
            Some((account.password.clone(), Login { name: name.clone(), epoch: account.epoch }))
        })?;
        let (hash, login) =
            known.map_or_else(|| (self.decoy.clone(), None), |(hash, login)| (hash, Some(login)));
        // Neither a hash nor a name contains a colon, so the concatenation is unambiguous.
        let parts = [hash.0.as_bytes(), b":", name.as_str().as_bytes(), b":", password.expose()];
        let fingerprint = parts.into_iter().fold(Sha256::new(), Digest::chain_update).finalize().into();
        Ok(Attempt { hash, fingerprint, login })
    }

    fn cached_result(&self, attempt: &Attempt) -> Option<Option<Login>> {
        let mut checked = self.checked();
        match checked.right.get(&attempt.fingerprint) {
            Some(()) => Some(attempt.login.clone()),
            None => checked.wrong.get(&attempt.fingerprint).map(|()| None),
        }
    }

    /// The work keeps its core until it is done, even if its caller has gone.
    async fn run_limited<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        let core =
            timeout(WAIT_MAX, self.cores.clone().acquire_owned()).await.map_err(|_| AccessError::Busy)?;
        let done = tokio::task::spawn_blocking(move || {
            let _core = core;
            work()
        });
        done.await.map_err(|_| Error::ShuttingDown)
    }

    fn checked(&self) -> MutexGuard<'_, CheckedPasswords> {
        self.checked.lock().expect("nothing panics under this lock")
    }
}
