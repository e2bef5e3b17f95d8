//! Turns the events of KurrentDB's `$user-` streams into those of Leat's users, at the same positions.

use std::collections::BTreeMap;

use leat_domain::access::{Account, Directory, LoginName, Password, PasswordHash, Profile};
use leat_domain::import::{ForeignEvent, Notes, Topic};
use leat_domain::{Event, Retention, Revision, json};
use serde::Deserialize;

const DEFAULT_PASSWORD: &str = "changeit";

const HAS_DEFAULT_PASSWORD: Topic = Topic::left_behind(
    "users whose password is changeit; create them again, and admin by starting a server with --reset-admin",
);
const UNFIT: Topic = Topic::left_behind(
    "users whose name, groups or record Leat cannot hold; create them again with `leat user`",
);

/// Whether a password is the one that a hash from KurrentDB was made of.
pub type PasswordCheck = fn(&Password, &PasswordHash) -> bool;

/// KurrentDB leaves out what is empty or false.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredUser {
    full_name: Option<String>,
    groups: Option<Vec<String>>,
    disabled: bool,
    salt: String,
    hash: String,
}

pub struct Users {
    matches: PasswordCheck,
    /// Those whose newest state could not be taken over.
    left_behind: BTreeMap<String, Topic>,
}

impl Users {
    pub fn new(matches: PasswordCheck) -> Self {
        Self { matches, left_behind: BTreeMap::new() }
    }

    /// A user who cannot be taken over is removed, so that no earlier state stays in force.
    pub fn translate(&mut self, login: &str, foreign: &ForeignEvent) -> Option<Event> {
        let is_removal = if foreign.stream.starts_with("$$") {
            if Retention::from_metadata(foreign.content_type, &foreign.data).truncate_before != Revision::MAX
            {
                return None;
            }
            true
        } else if foreign.revision == Revision::MAX
            || ["$UserCreated", "$UserUpdated"].contains(&foreign.event_type.as_str())
        {
            foreign.revision == Revision::MAX
        } else {
            return None;
        };
        // Any number that ascends will do, and this one is the same in every run.
        let revision = Revision(foreign.position.0);
        let name = LoginName::new(login).map_err(|_| UNFIT);
        let state = |account| Directory::event(&name.clone()?, account, foreign.id).map_err(|_| UNFIT);
        let outcome = if is_removal {
            state(None)
        } else {
            self.account(foreign, revision).and_then(|account| state(Some(account)))
        };
        match outcome {
            Err(topic) if !is_removal => _ = self.left_behind.insert(login.into(), topic),
            _ => _ = self.left_behind.remove(login),
        }
        let event = outcome.or_else(|_| state(None)).ok()?;
        Some(event.stored(foreign.position, Directory::stream(), revision, foreign.created, None))
    }

    fn account(&self, foreign: &ForeignEvent, epoch: Revision) -> Result<Account, Topic> {
        let StoredUser { full_name, groups, disabled, salt, hash } =
            json::parse(&foreign.data).map_err(|_| UNFIT)?;
        if salt.is_empty() || hash.is_empty() {
            return Err(UNFIT);
        }
        let password = PasswordHash(format!("{}{salt}${hash}", PasswordHash::IMPORTED_PREFIX));
        if Password::new(DEFAULT_PASSWORD).is_ok_and(|default| (self.matches)(&default, &password)) {
            return Err(HAS_DEFAULT_PASSWORD);
        }
        let mut groups = groups.unwrap_or_default();
        groups.retain(|group| !group.is_empty());
        Ok(Account {
            profile: Profile { full_name: full_name.unwrap_or_default(), groups },
            disabled,
            password,
            epoch,
        })
    }

    pub fn report(&self, notes: &mut Notes) {
        self.left_behind.iter().for_each(|(login, &topic)| notes.add(topic, login));
    }
}
