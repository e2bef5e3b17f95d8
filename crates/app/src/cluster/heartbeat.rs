//! Renews this node's lease, evicts the nodes that have let theirs lapse, and keeps the list of the rest.

use std::sync::Arc;

use leat_domain::cluster::{HEARTBEAT_INTERVAL, LEASE};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{Cluster, Listing};
use crate::Error;
use crate::ports::{Eviction, Member, StoreError};

impl Cluster {
    pub(super) async fn start_heartbeat(&self) -> Result<(), StoreError> {
        // This process has the address now, so whoever had it is dead, and nobody need wait for its lease.
        for (member, _) in self.0.store.members().await? {
            if member.address == self.0.me.address {
                self.0.store.evict(member.id, Eviction::Now).await?;
            }
        }
        self.0.store.enrol(&self.0.me, LEASE).await?;
        self.beat().await?;
        let shared = Arc::downgrade(&self.0);
        tokio::spawn(async move {
            let mut is_failing = false;
            loop {
                sleep(HEARTBEAT_INTERVAL).await;
                let Some(cluster) = shared.upgrade().map(Cluster) else { return };
                let outcome = cluster.beat().await;
                if let Some(error) = outcome.as_ref().err().filter(|_| !is_failing) {
                    tracing::warn!(%error, "a heartbeat failed; after {LEASE:?}, others may take this node's roles");
                }
                is_failing = outcome.is_err();
            }
        });
        Ok(())
    }

    async fn beat(&self) -> Result<(), StoreError> {
        let (_turn, store) = (self.0.turn.lock().await, &self.0.store);
        if self.0.leaving.is_cancelled() {
            return Ok(());
        }
        let sent = Instant::now();
        if !store.renew(self.id(), LEASE).await? {
            tracing::warn!("this node was taken for dead and has lost its roles; it joins again");
            self.end_term(Error::NoOwner("its node was taken for dead".into()));
            store.enrol(&self.0.me, LEASE).await?;
            // Claims that were made in between are void too.
            self.0.vacancies.notify_waiters();
        }
        self.state().lease.renew(sent.into_std(), Instant::now().into_std());

        let mut members = store.members().await?;
        let may_evict = self.state().lease.may_evict(Instant::now().into_std());
        let is_due =
            |(member, is_lapsed): &&(Member, bool)| may_evict && *is_lapsed && member.id != self.id();
        let due: Vec<&Member> = members.iter().filter(is_due).map(|(member, _)| member).collect();
        for member in &due {
            tracing::warn!(address = member.address, "a node has gone silent; taking its roles from it");
            store.evict(member.id, Eviction::IfLapsed).await?;
        }
        if !due.is_empty() {
            members = store.members().await?;
        }
        self.list(members);
        Ok(())
    }

    /// For a node that has joined since the last heartbeat.
    pub(super) async fn refresh_roster(&self) -> Result<(), StoreError> {
        // A heartbeat that is under way brings the list soon enough.
        if let Ok(_turn) = self.0.turn.try_lock() {
            self.list(self.0.store.members().await?);
        }
        Ok(())
    }

    fn list(&self, members: Vec<(Member, bool)>) {
        let mut state = self.state();
        let mut before = std::mem::take(&mut state.others);
        let mut has_changed = false;
        for (member, is_lapsed) in members.into_iter().filter(|(member, _)| member.id != self.id()) {
            let listing = before.remove(&member.id).unwrap_or_else(|| {
                has_changed = true;
                self.greet(&member);
                Listing {
                    member: Arc::new(member),
                    is_lapsed,
                    gone: CancellationToken::new(),
                    is_unreachable: Arc::default(),
                }
            });
            state.others.insert(listing.member.id, Listing { is_lapsed, ..listing });
        }
        for Listing { member, gone, .. } in before.into_values() {
            has_changed = true;
            tracing::info!(address = member.address, "a node has gone");
            state.owners.retain(|_, owner| *owner != member.id);
            gone.cancel();
        }
        if has_changed {
            self.0.roster_changes.send_replace(());
            self.0.news.send_replace(());
            self.0.vacancies.notify_waiters();
        }
    }

    fn greet(&self, Member { address, .. }: &Member) {
        if *address == self.0.me.address {
            tracing::error!(
                address,
                "another node has this node's address; give each its own with --advertise"
            );
        } else {
            tracing::info!(address, "a node has joined");
        }
    }
}
