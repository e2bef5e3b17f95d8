//! Access control lists, as they are written in stream metadata and in `$settings`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{ADMINS, AccessError, invalid};
use crate::ContentType;
use crate::retention::document;

pub(crate) const ACL_KEY: &str = "$acl";
const USER_DEFAULT_KEY: &str = "$userStreamAcl";
const SYSTEM_DEFAULT_KEY: &str = "$systemStreamAcl";

/// Roughly what an ACL and each of its roles cost in memory besides their text.
const ACL_OVERHEAD_BYTES: usize = 256;
const ROLE_OVERHEAD_BYTES: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Permission {
    Read,
    Write,
    Delete,
    ReadMetadata,
    WriteMetadata,
}

/// In the order of [`Permission`].
const PERMISSION_KEYS: [&str; 5] = ["$r", "$w", "$d", "$mr", "$mw"];

impl Permission {
    pub fn verb(self) -> &'static str {
        ["read", "write to", "delete", "read the metadata of", "write the metadata of"][self as usize]
    }
}

/// The roles that have each permission. A permission that is not set comes from the defaults.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Acl {
    roles: [Option<Box<[String]>>; 5],
    /// Whether the defaults are those of system streams, whatever the stream's name.
    is_system: bool,
}

impl Acl {
    /// Replaces an ACL that cannot be parsed. It fails closed, since the ACL's author meant to keep someone out.
    pub fn admins_only() -> Self {
        Self { roles: std::array::from_fn(|_| Some([ADMINS.to_owned()].into())), is_system: false }
    }

    /// The ACL that is in force once this metadata is stored.
    pub fn stored(data: &[u8]) -> Option<Self> {
        Self::from_metadata(data).unwrap_or_else(|_| Some(Self::admins_only()))
    }

    pub fn from_metadata(data: &[u8]) -> Result<Option<Self>, AccessError> {
        match document(ContentType::Json, data).as_ref().and_then(|document| document.get(ACL_KEY)) {
            None | Some(Value::Null) => Ok(None),
            // The official clients can name one of the defaults.
            Some(Value::String(name)) if name == USER_DEFAULT_KEY => Ok(None),
            Some(Value::String(name)) if name == SYSTEM_DEFAULT_KEY => {
                Ok(Some(Self { is_system: true, ..Self::default() }))
            }
            Some(value) => Self::parse(ACL_KEY, value).map(Some),
        }
    }

    /// An unknown key is refused, since a misspelt one would leave its permission open.
    fn parse(name: &str, value: &Value) -> Result<Self, AccessError> {
        let Value::Object(entries) = value else { return invalid(format!("{name} must be a JSON object")) };
        let mut acl = Self::default();
        for (key, value) in entries {
            let Some(index) = PERMISSION_KEYS.iter().position(|known| known == key) else {
                return invalid(format!(
                    "{name} has the key {key:?}, and takes only $r, $w, $d, $mr and $mw"
                ));
            };
            let roles = match value {
                Value::Null => continue,
                Value::Array(roles) => roles.as_slice(),
                role => std::slice::from_ref(role),
            };
            acl.roles[index] = roles.iter().map(|role| role.as_str().map(str::to_owned)).collect();
            if acl.roles[index].is_none() {
                return invalid(format!("{key} in {name} must be a string or a list of strings"));
            }
        }
        Ok(acl)
    }

    fn roles(&self, permission: Permission) -> Option<&[String]> {
        self.roles[permission as usize].as_deref()
    }

    pub fn weight(&self) -> usize {
        let roles = self.roles.iter().flatten().flatten();
        ACL_OVERHEAD_BYTES + roles.map(|role| ROLE_OVERHEAD_BYTES + role.len()).sum::<usize>()
    }
}

/// The default ACLs in `$settings`, for streams that have none of their own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Defaults {
    user: Acl,
    system: Acl,
}

impl Defaults {
    pub fn admins_only() -> Self {
        Self { user: Acl::admins_only(), system: Acl::admins_only() }
    }

    /// Who besides admins has a permission on a stream with the ACL `own`. `None` if nothing restricts it.
    pub fn roles<'a>(
        &'a self,
        stream: &str,
        own: Option<&'a Acl>,
        permission: Permission,
    ) -> Option<&'a [String]> {
        let listed = own.and_then(|acl| acl.roles(permission));
        if stream.starts_with('$') || own.is_some_and(|acl| acl.is_system) {
            Some(listed.or(self.system.roles(permission)).unwrap_or_default())
        } else {
            listed.or(self.user.roles(permission))
        }
    }

    pub fn parse(data: &[u8]) -> Result<Self, AccessError> {
        let Some(settings) = document(ContentType::Json, data) else {
            return invalid("an event in $settings must be a JSON object");
        };
        if let Some(key) =
            settings.keys().find(|key| ![USER_DEFAULT_KEY, SYSTEM_DEFAULT_KEY].contains(&key.as_str()))
        {
            return invalid(format!(
                "$settings has the key {key:?}, and takes only {USER_DEFAULT_KEY} and {SYSTEM_DEFAULT_KEY}"
            ));
        }
        Ok(Self { user: part(&settings, USER_DEFAULT_KEY)?, system: part(&settings, SYSTEM_DEFAULT_KEY)? })
    }
}

fn part(settings: &Map<String, Value>, key: &str) -> Result<Acl, AccessError> {
    let value = settings.get(key).filter(|value| !value.is_null());
    value.map_or_else(|| Ok(Acl::default()), |value| Acl::parse(key, value))
}
