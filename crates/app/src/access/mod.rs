//! Logins, users, and the limits on each client. The rules are in [`leat_domain::access`].
//!
//! Users and ACLs are events in the log. Every node holds them in memory and follows the feed for changes,
//! so a check never waits for the database.

mod clients;
mod follower;
mod logins;
#[cfg(test)]
mod tests;
mod tokens;
mod user_watch;

use std::sync::Arc;
use std::time::Duration;

use leat_domain::access::{
    ADMINS, AccessError, Action, Login, LoginName, Password, Profile, User, UserChange,
};
use leat_domain::{EventId, Source};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

pub use self::clients::{Client, ClientLimits, Clients, NARROW_WINDOW_BYTES, Reservation, Resource};
use self::logins::Logins;
pub use self::tokens::TOKEN_LIFETIME;
use crate::append::ReservedAppender;
use crate::gate::Gate;
use crate::ports::{PasswordHasher, ScavengeStore};
use crate::runtime::Tasks;
use crate::{Caller, Error, Feed, Log};

const FIRST_ADMIN: &str = "admin";
/// How many times a change to a user is planned again after losing a race with another change.
const REPLANS_MAX: usize = 16;
const TURN_WAIT_MAX: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub struct Access {
    gate: Gate,
    users: ReservedAppender,
    /// `None` on a server without logins, where everyone may do everything.
    logins: Option<Arc<Logins>>,
    /// Cancelled when a node without logins finds users.
    users_found: CancellationToken,
}

impl Access {
    /// Lets everyone do everything, whether or not the database has users.
    pub(crate) fn open(gate: Gate, users: ReservedAppender) -> Self {
        Self { gate, users, logins: None, users_found: CancellationToken::new() }
    }

    /// Lets everyone do everything while the database has no users, and nobody anything once it has.
    pub(crate) async fn open_until_users(
        tasks: &Tasks,
        log: Log,
        gate: Gate,
        users: ReservedAppender,
    ) -> Result<Self, Error> {
        let users_found = user_watch::start(tasks, log, gate.clone()).await?;
        Ok(Self { users_found, ..Self::open(gate, users) })
    }

    /// Loads the users and every ACL into the gate, and keeps them current.
    pub(crate) async fn enforce(
        store: Arc<dyn ScavengeStore>,
        hasher: Arc<dyn PasswordHasher>,
        tasks: &Tasks,
        feed: Feed,
        gate: Gate,
        users: ReservedAppender,
    ) -> Result<Self, Error> {
        follower::start(store, tasks, feed, gate.clone()).await?;
        let logins = Logins::new(gate.clone(), hasher).await?;
        Ok(Self { logins: Some(Arc::new(logins)), ..Self::open(gate, users) })
    }

    pub fn needs_logins(&self) -> bool {
        self.logins.is_some()
    }

    pub fn has_users(&self) -> bool {
        self.gate.read(|policy| !policy.users.is_empty()).unwrap_or_else(|_| self.users_found.is_cancelled())
    }

    /// Resolves when a node without logins has stopped serving, because the database has users.
    pub async fn closed_by_users(&self) {
        self.users_found.cancelled().await;
    }

    /// Whether the caller may see the name of this index, or of a group on this source.
    pub fn may_monitor(&self, caller: &Caller, source: &Source) -> bool {
        self.gate.authorize(caller, Action::Monitor(source)).is_ok()
    }

    /// For what a transport itself knows and only operators may see, such as the server's settings.
    pub fn check_operator(&self, caller: &Caller) -> Result<(), Error> {
        self.gate.authorize(caller, Action::Operate)
    }

    /// Makes `admin` an enabled admin with this password. If several nodes start together on a new database, only one
    /// does so: a second change of the password would revoke the logins made since the first.
    pub async fn set_up_admin(&self, password: Password, even_with_users: bool) -> Result<(), Error> {
        let (name, hash) = (LoginName::new(FIRST_ADMIN)?, self.logins()?.hash(password).await?);
        if even_with_users {
            return self.change(&name, UserChange::Reinstate(hash)).await;
        }
        let groups = vec![ADMINS.to_owned()];
        match self.change(&name, UserChange::Create(Profile { groups, ..Profile::default() }, hash)).await {
            Err(Error::Access(AccessError::UserExists(_))) => Ok(()),
            outcome => outcome,
        }
    }

    /// Who is calling, given a login name and a password. A transport asks this before it reads the rest
    /// of a request, on every route that is not public. A server without users ignores credentials.
    pub async fn log_in(&self, client: &Client, credentials: Option<(&str, &str)>) -> Result<Caller, Error> {
        let Some(logins) = &self.logins else { return Ok(Caller::Anonymous) };
        let (name, password) = credentials.ok_or(AccessError::LoginNeeded)?;
        let (Ok(name), Ok(password)) = (LoginName::new(name), Password::new(password)) else {
            return Err(AccessError::BadLogin.into());
        };
        let login = logins.verify(client, name, password.clone()).await?.ok_or(AccessError::BadLogin)?;
        if self.has_imported_hash(&login.name) && !self.gate.is_importing() {
            // The login holds without it, and the next one tries again.
            if let Err(error) = self.replace_hash(client, &login, password).await {
                tracing::warn!(user = login.name.as_str(), %error, "an imported password hash was not replaced");
            }
        }
        Ok(Caller::User(login))
    }

    fn has_imported_hash(&self, name: &LoginName) -> bool {
        let is_imported = self.gate.read(|policy| Some(policy.users.account(name)?.password.is_imported()));
        is_imported == Ok(Some(true))
    }

    async fn replace_hash(&self, client: &Client, login: &Login, password: Password) -> Result<(), Error> {
        let logins = self.logins()?;
        // Calls that arrive together need only one replacement, and none waits for another's.
        let Ok(_only_one) = logins.rehashing.try_lock() else { return Ok(()) };
        let hash = logins.hash_in_turn(client, password).await?;
        self.change(&login.name, UserChange::Rehash(hash, login.epoch)).await
    }

    pub async fn create_user(
        &self,
        caller: &Caller,
        name: &str,
        profile: Profile,
        password: &str,
    ) -> Result<(), Error> {
        let name = self.managed(caller, name)?;
        let hash = self.logins()?.hash(Password::new(password)?).await?;
        self.audited(caller, "created", &name, UserChange::Create(profile, hash)).await
    }

    /// An argument that is `None` leaves its field unchanged.
    pub async fn update_user(
        &self,
        caller: &Caller,
        name: &str,
        full_name: Option<String>,
        groups: Option<Vec<String>>,
    ) -> Result<(), Error> {
        self.audited(
            caller,
            "updated",
            &self.managed(caller, name)?,
            UserChange::Update { full_name, groups },
        )
        .await
    }

    pub async fn set_disabled(&self, caller: &Caller, name: &str, disabled: bool) -> Result<(), Error> {
        let what = if disabled { "disabled" } else { "enabled" };
        self.audited(caller, what, &self.managed(caller, name)?, UserChange::SetDisabled(disabled)).await
    }

    pub async fn delete_user(&self, caller: &Caller, name: &str) -> Result<(), Error> {
        self.audited(caller, "deleted", &self.managed(caller, name)?, UserChange::Delete).await
    }

    pub async fn reset_password(&self, caller: &Caller, name: &str, password: &str) -> Result<(), Error> {
        let name = self.managed(caller, name)?;
        let hash = self.logins()?.hash(Password::new(password)?).await?;
        self.audited(caller, "password reset", &name, UserChange::SetPassword(hash, None)).await
    }

    pub async fn change_password(
        &self,
        caller: &Caller,
        client: &Client,
        name: &str,
        current: &str,
        new: &str,
    ) -> Result<(), Error> {
        let (name, new) = (self.user(caller, name).await?.name, Password::new(new)?);
        let current = Password::new(current).map_err(|_| AccessError::WrongPassword)?;
        let logins = self.logins()?;
        let proof = logins.verify(client, name.clone(), current).await?.ok_or(AccessError::WrongPassword)?;
        let change = UserChange::SetPassword(logins.hash_in_turn(client, new).await?, Some(proof.epoch));
        self.audited(caller, "password changed", &name, change).await
    }

    pub async fn user(&self, caller: &Caller, name: &str) -> Result<User, Error> {
        let name = LoginName::new(name)?;
        self.gate.authorize(caller, Action::UseAccount(&name))?;
        self.gate.catch_up().await?;
        Ok(self.gate.read(|policy| policy.users.user(&name))??)
    }

    /// The caller's own user, as this node knows it. `None` on a server without logins.
    pub fn own_user(&self, caller: &Caller) -> Result<Option<User>, Error> {
        self.gate.authorize(caller, Action::Inspect)?;
        let Some(login) = caller.login() else { return Ok(None) };
        Ok(Some(self.gate.read(|policy| policy.users.user(&login.name))??))
    }

    /// All users, sorted by name.
    pub async fn users(&self, caller: &Caller) -> Result<Vec<User>, Error> {
        self.gate.authorize(caller, Action::ManageUsers)?;
        self.gate.catch_up().await?;
        Ok(self.gate.read(|policy| policy.users.users())?)
    }

    fn logins(&self) -> Result<&Arc<Logins>, AccessError> {
        self.logins.as_ref().ok_or(AccessError::NoLogins)
    }

    fn managed(&self, caller: &Caller, name: &str) -> Result<LoginName, Error> {
        self.logins()?;
        self.gate.authorize(caller, Action::ManageUsers)?;
        Ok(LoginName::new(name)?)
    }

    async fn audited(
        &self,
        caller: &Caller,
        what: &str,
        name: &LoginName,
        change: UserChange,
    ) -> Result<(), Error> {
        self.change(name, change).await?;
        let by = caller.login().map(|login| login.name.as_str());
        tracing::info!(user = name.as_str(), by, change = what, "a user was changed");
        Ok(())
    }

    /// Returns once the change is in force on this node.
    async fn change(&self, name: &LoginName, change: UserChange) -> Result<(), Error> {
        let _turn =
            timeout(TURN_WAIT_MAX, self.logins()?.changing.lock()).await.map_err(|_| Error::Overloaded)?;
        for _ in 0..=REPLANS_MAX {
            self.gate.catch_up().await?;
            let id = EventId(Uuid::new_v4());
            let write = self.gate.read(|policy| policy.users.plan(name, change.clone(), id))??;
            match self.users.write(None, write).await {
                Err(Error::Refused(_)) => {}
                Err(error) => return Err(error),
                Ok(_) => {
                    // The change is stored, so a failure here must not look like a refusal.
                    _ = self.gate.catch_up().await;
                    return Ok(());
                }
            }
        }
        Err(Error::Overloaded)
    }
}
