//! Managing users.

use std::time::SystemTime;

use crate::error::required;
use crate::event::time;
use crate::retry::Effect;
use crate::{Client, Result, pb};

/// The fields of a user to set. The others stay as they are, or are empty for a new user.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Profile {
    /// For people to read.
    pub full_name: Option<String>,
    /// Roles in ACLs. `$admins` may do everything, and `$ops` manage groups and indexes.
    pub groups: Option<Vec<String>>,
}

impl Profile {
    /// Sets nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the full name.
    pub fn full_name(self, full_name: impl Into<String>) -> Self {
        Self { full_name: Some(full_name.into()), ..self }
    }

    /// Replaces all of the user's groups.
    pub fn groups(self, groups: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { groups: Some(groups.into_iter().map(Into::into).collect()), ..self }
    }
}

/// A user as it stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UserInfo {
    /// What it logs in with.
    pub name: String,
    /// For people to read.
    pub full_name: String,
    /// Its roles in ACLs, besides its name.
    pub groups: Vec<String>,
    /// Whether its logins are refused.
    pub disabled: bool,
    /// When it was last changed.
    pub updated: SystemTime,
}

impl UserInfo {
    fn from_wire(pb::User { name, full_name, groups, disabled, updated }: pb::User) -> Result<Self> {
        Ok(Self { name, full_name, groups, disabled, updated: time(updated)? })
    }
}

/// Manages one user, which need not exist yet. That takes an admin, except where noted, and a server with TLS.
#[derive(Clone, Debug)]
pub struct User {
    client: Client,
    name: String,
}

impl Client {
    /// The user of this name, which has no colon and does not start with `$`.
    pub fn user(&self, name: impl Into<String>) -> User {
        User { client: self.clone(), name: name.into() }
    }

    /// All users, in the order of their names.
    pub async fn users(&self) -> Result<Vec<UserInfo>> {
        let response: pb::ListUsersResponse =
            self.unary("ListUsers", Effect::None, pb::ListUsersRequest {}).await?;
        response.users.into_iter().map(UserInfo::from_wire).collect()
    }
}

impl User {
    /// Fails if the name is taken.
    pub async fn create(&self, password: &str, profile: Profile) -> Result<()> {
        let request = pb::CreateUserRequest {
            name: self.name.clone(),
            password: password.to_owned(),
            full_name: profile.full_name.unwrap_or_default(),
            groups: profile.groups.unwrap_or_default(),
        };
        self.client.unary("CreateUser", Effect::Once, request).await
    }

    /// Ends those of the user's subscriptions that its new groups do not allow.
    pub async fn update(&self, Profile { full_name, groups }: Profile) -> Result<()> {
        let groups = groups.map(|names| pb::UserGroups { names });
        let request = pb::UpdateUserRequest { name: self.name.clone(), full_name, groups };
        self.client.unary("UpdateUser", Effect::Idempotent, request).await
    }

    /// Ends the user's subscriptions. ACLs that name it stay, and would hold for a new user of that name.
    pub async fn delete(&self) -> Result<()> {
        self.client.unary("DeleteUser", Effect::Once, pb::DeleteUserRequest { name: self.name.clone() }).await
    }

    /// The user's details. Every user may read its own.
    pub async fn info(&self) -> Result<UserInfo> {
        let request = pb::GetUserRequest { name: self.name.clone() };
        let response: pb::GetUserResponse = self.client.unary("GetUser", Effect::None, request).await?;
        UserInfo::from_wire(required(response.user, "user")?)
    }

    /// Ends the user's subscriptions, and refuses its logins.
    pub async fn disable(&self) -> Result<()> {
        let request = pb::DisableUserRequest { name: self.name.clone() };
        self.client.unary("DisableUser", Effect::Idempotent, request).await
    }

    /// Undoes [`User::disable`].
    pub async fn enable(&self) -> Result<()> {
        let request = pb::EnableUserRequest { name: self.name.clone() };
        self.client.unary("EnableUser", Effect::Idempotent, request).await
    }

    /// Sets the password without the current one, and ends the user's subscriptions.
    pub async fn reset_password(&self, new: &str) -> Result<()> {
        self.set_password(None, new).await
    }

    /// Changes the password, which every user may do for itself. That ends the user's subscriptions, and a [`Client`]
    /// that logs in as the user must be replaced.
    pub async fn change_password(&self, current: &str, new: &str) -> Result<()> {
        self.set_password(Some(current.to_owned()), new).await
    }

    async fn set_password(&self, current_password: Option<String>, new: &str) -> Result<()> {
        let request =
            pb::SetPasswordRequest { name: self.name.clone(), password: new.to_owned(), current_password };
        self.client.unary("SetPassword", Effect::Once, request).await
    }
}
