//! What all sessions of the server hold together, and the limits on it.

use std::sync::{Arc, Mutex, MutexGuard};

use leat_domain::session::{Ending, Load};

pub(super) struct SessionQuota {
    sessions_max: usize,
    load_max: Load,
    totals: Mutex<Totals>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Totals {
    pub sessions: usize,
    pub load: Load,
}

/// One session's part of the totals, given back when it is dropped.
pub(super) struct QuotaShare {
    quota: Arc<SessionQuota>,
    load: Load,
}

impl SessionQuota {
    pub fn new(sessions_max: usize, load_max: Load) -> Self {
        Self { sessions_max, load_max, totals: Mutex::default() }
    }

    pub fn enter(self: &Arc<Self>) -> Result<QuotaShare, Ending> {
        let mut totals = self.totals();
        if totals.sessions >= self.sessions_max {
            return Err(Ending::TooMany { what: "streams on this server", limit: self.sessions_max });
        }
        totals.sessions += 1;
        Ok(QuotaShare { quota: self.clone(), load: Load::default() })
    }

    pub fn totals(&self) -> MutexGuard<'_, Totals> {
        self.totals.lock().expect("nothing panics while it holds the totals")
    }
}

impl QuotaShare {
    /// Shrinking cannot fail.
    pub fn resize(&mut self, load: Load) -> Result<(), Ending> {
        if load == self.load {
            return Ok(());
        }
        let mut totals = self.quota.totals();
        let total = |what: &'static str, part: fn(&Load) -> usize| {
            let total = part(&totals.load) - part(&self.load) + part(&load);
            let limit = part(&self.quota.load_max);
            if total > limit { Err(Ending::TooMany { what, limit }) } else { Ok(total) }
        };
        totals.load = Load {
            subscriptions: total("topics on this server", |load| load.subscriptions)?,
            cursor_entries: total("cursor entries on this server", |load| load.cursor_entries)?,
            waves: total("waves at once on this server", |load| load.waves)?,
        };
        self.load = load;
        Ok(())
    }
}

impl Drop for QuotaShare {
    fn drop(&mut self) {
        _ = self.resize(Load::default());
        self.quota.totals().sessions -= 1;
    }
}
