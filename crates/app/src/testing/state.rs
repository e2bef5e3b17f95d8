//! The mock store's state of roles.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use bytes::Bytes;
use leat_domain::StateChange;
use leat_domain::cluster::Role;

use super::Database;
use crate::ports::{MockLogStore, StoreError};

#[derive(Default)]
pub struct RoleStates(HashMap<Role, BTreeMap<Bytes, Bytes>>);

impl RoleStates {
    fn of(&mut self, role: &Role) -> &mut BTreeMap<Bytes, Bytes> {
        self.0.entry(role.clone()).or_default()
    }

    pub fn apply(&mut self, changes: &[StateChange]) {
        for StateChange { role, key, value } in changes {
            match value {
                Some(value) => self.of(role).insert(key.clone(), value.clone()),
                None => self.of(role).remove(key),
            };
        }
    }

    fn scan(&mut self, role: &Role, keys: Range<Bytes>, rows_max: u32) -> Vec<(Bytes, Bytes)> {
        let entries = self.of(role).range(keys).take(rows_max as usize);
        entries.map(|(key, value)| (key.clone(), value.clone())).collect()
    }

    fn remove(&mut self, role: &Role, keys: Range<Bytes>, rows_max: u32) -> u64 {
        let entries = self.scan(role, keys, rows_max);
        for (key, _) in &entries {
            self.of(role).remove(key);
        }
        entries.len() as u64
    }
}

impl Database {
    pub(super) fn expect_role_state(&self, store: &mut MockLogStore) {
        let [a, b, c, d]: [Self; 4] = std::array::from_fn(|_| self.clone());
        store.expect_role_state().returning(move |role, keys| {
            a.call("role_state", |disk| {
                keys.iter().map(|key| disk.state.of(role).get(key).cloned()).collect()
            })
        });
        store.expect_scan_role_state().returning(move |role, keys, rows_max| {
            b.call("scan_role_state", |disk| disk.state.scan(role, keys, rows_max))
        });
        store.expect_save_role_state().returning(move |fence, changes| {
            c.call("save_role_state", |disk| disk.nodes.stands(fence).then(|| disk.state.apply(changes)))?
                .ok_or(StoreError::Fenced)
        });
        store.expect_remove_role_state().returning(move |fence, keys, rows_max| {
            d.call("remove_role_state", |disk| {
                disk.nodes.stands(fence).then(|| disk.state.remove(&fence.role, keys, rows_max))
            })?
            .ok_or(StoreError::Fenced)
        });
    }
}
