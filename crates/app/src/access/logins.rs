//! Checks passwords. Hashing is slow on purpose, so it gets few cores, clients take turns at it, and each
//! verdict is remembered.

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
use super::registry::Registry;
use crate::Error;
use crate::gate::Gate;
use crate::ports::PasswordHasher;

const WAIT_MAX: Duration = Duration::from_secs(10);
/// Apart from the right passwords, so that wrong ones cannot push those out.
const WRONG_REMEMBERED_MAX: usize = 4_096;
const CORES_PER_HASH: usize = 4;

/// Stands for a password tried against one hash. It is salted by that hash, and stays in this process.
type Fingerprint = [u8; 32];

pub(super) struct Logins {
    gate: Gate,
    hasher: Arc<dyn PasswordHasher>,
    /// Stands in for the hash of an unknown user, so that the time taken does not tell who exists.
    decoy: PasswordHash,
    cores: Arc<Semaphore>,
    turns: Registry<(Option<IpAddr>, LoginName), tokio::sync::Mutex<()>>,
    verdicts: Mutex<Verdicts>,
    /// Changes to users take turns, since each would make the others plan again.
    pub changing: tokio::sync::Mutex<()>,
}

struct Verdicts {
    right: LruCache<Fingerprint, ()>,
    wrong: LruCache<Fingerprint, ()>,
}

/// A password, and what it is to be checked against.
struct Attempt {
    hash: PasswordHash,
    fingerprint: Fingerprint,
    /// What it gives if it is right.
    login: Option<Login>,
}

impl Logins {
    pub async fn new(gate: Gate, hasher: Arc<dyn PasswordHasher>) -> Result<Self, Error> {
        let cores = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        let verdicts =
            Verdicts { right: LruCache::new(USERS_MAX), wrong: LruCache::new(WRONG_REMEMBERED_MAX) };
        let mut logins = Self {
            gate,
            hasher,
            decoy: PasswordHash(String::new()),
            cores: Arc::new(Semaphore::new(cores.div_ceil(CORES_PER_HASH))),
            turns: Registry::default(),
            verdicts: Mutex::new(verdicts),
            changing: tokio::sync::Mutex::default(),
        };
        logins.decoy = logins.hash(Password::new(&Uuid::new_v4().to_string())?).await?;
        Ok(logins)
    }

    pub async fn hash(&self, password: Password) -> Result<PasswordHash, Error> {
        let hasher = self.hasher.clone();
        self.on_a_core(move || hasher.hash(&password)).await
    }

    /// For a password that any user can ask to have hashed.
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
        if let Some(verdict) = self.recall(&self.attempt(&name, &password)?) {
            return Ok(verdict);
        }
        // Guesses at one name wait for each other, then a client's names do, and only then do clients.
        let same_name = self.turns.get((client.address(), name.clone()), Default::default);
        let turns = async { (same_name.lock().await, client.login_turn().lock().await) };
        let _turns = timeout(WAIT_MAX, turns).await.map_err(|_| AccessError::Busy)?;
        if let Some(verdict) = self.recall(&self.attempt(&name, &password)?) {
            return Ok(verdict);
        }
        // Another node may have made this user a moment ago.
        self.gate.catch_up().await?;
        let (attempt, logins, address) = (self.attempt(&name, &password)?, self.clone(), client.address());
        self.on_a_core(move || {
            let login = logins.hasher.verify(&password, &attempt.hash).then_some(attempt.login).flatten();
            if login.is_some() {
                logins.verdicts().right.insert(attempt.fingerprint, ());
            } else {
                logins.verdicts().wrong.insert(attempt.fingerprint, ());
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
        // Neither a hash nor a name holds a colon.
        let parts = [hash.0.as_bytes(), b":", name.as_str().as_bytes(), b":", password.expose()];
        let fingerprint = parts.into_iter().fold(Sha256::new(), Digest::chain_update).finalize().into();
        Ok(Attempt { hash, fingerprint, login })
    }

    fn recall(&self, attempt: &Attempt) -> Option<Option<Login>> {
        let mut verdicts = self.verdicts();
        match verdicts.right.get(&attempt.fingerprint) {
            Some(()) => Some(attempt.login.clone()),
            None => verdicts.wrong.get(&attempt.fingerprint).map(|()| None),
        }
    }

    /// The work keeps its core until it is done, even if its caller has gone.
    async fn on_a_core<T: Send + 'static>(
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

    fn verdicts(&self) -> MutexGuard<'_, Verdicts> {
        self.verdicts.lock().expect("nothing panics under this lock")
    }
}
