//! Renews this node's lease, evicts the nodes that have let theirs lapse, and keeps the list of the rest.

use leat_domain::cluster::{HEARTBEAT_INTERVAL, LEASE};
use tokio::time::{Instant, timeout};

use super::cluster::Listing;
use super::{Cluster, RemoteNode, Stage};
use crate::Error;
use crate::ports::{Eviction, Member, StoreError};

impl Cluster {
    pub(super) async fn start_heartbeat(&self) -> Result<(), StoreError> {
        // This process has the address now, so an earlier node with that address is dead. Evict it
        // without waiting for its lease.
        for (member, _) in self.0.store.members().await? {
            if member.address == self.0.me.address {
                self.0.store.evict(member.id, Eviction::Now).await?;
            }
        }
        self.0.store.enrol(&self.0.me, LEASE).await?;
        self.beat().await?;
        self.tasks().spawn_graceful(Stage::Writing, "heartbeat", self.clone().keep_beating());
        self.tasks().spawn(Stage::Serving, "peer checks", self.clone().keep_checking_others());
        Ok(())
    }

    /// A heartbeat is never cancelled: its statement could still run, and list this node again after it has left.
    async fn keep_beating(self) {
        while timeout(HEARTBEAT_INTERVAL, self.tasks().stopping(Stage::Writing)).await.is_err() {
            let outcome = self.beat().await;
            let earlier_failure =
                std::mem::replace(&mut self.state().heartbeat_failure, outcome.clone().err());
            if let (None, Err(error)) = (earlier_failure, outcome) {
                tracing::warn!(%error, "a heartbeat failed; after {LEASE:?}, others may take this node's roles");
            }
        }
    }

    async fn beat(&self) -> Result<(), StoreError> {
        let _membership = self.0.membership.lock().await;
        if self.tasks().is_stopping(Stage::Writing) {
            return Ok(());
        }
        let store = &self.0.store;
        let sent = Instant::now();
        let reach = self.state().reach();
        if !store.renew(self.id(), LEASE, &reach).await? {
            self.lose_roles(Error::NoOwner("its node was taken for dead".into()));
            store.enrol(&self.0.me, LEASE).await?;
            tracing::warn!("this node was taken for dead and lost its roles; it has joined again");
            // Claims that were tried while the node was not listed have failed.
            self.state().wake_candidates();
        }
        self.state().lease.renew(sent.into_std(), Instant::now().into_std());

        let mut members = store.members().await?;
        let may_evict = self.state().lease.may_evict(Instant::now().into_std());
        let mut has_evicted = false;
        for (member, is_lapsed) in &members {
            if may_evict && *is_lapsed && member.id != self.id() {
                tracing::warn!(address = member.address, "a node has gone silent; taking its roles from it");
                store.evict(member.id, Eviction::IfLapsed).await?;
                has_evicted = true;
            }
        }
        if has_evicted {
            members = store.members().await?;
        }
        self.update_members(members);
        self.review_withdrawal(&reach);
        Ok(())
    }

    /// Reads the list of nodes now, to find one that has joined since the last heartbeat.
    pub(super) async fn refresh_members(&self) -> Result<(), StoreError> {
        // If the lock is taken, a heartbeat is under way, which brings the list soon enough.
        if let Ok(_membership) = self.0.membership.try_lock() {
            self.update_members(self.0.store.members().await?);
        }
        Ok(())
    }

    fn update_members(&self, members: Vec<(Member, bool)>) {
        let mut state = self.state();
        let mut before = std::mem::take(&mut state.others);
        let mut has_changed = false;
        for (member, is_lapsed) in members.into_iter().filter(|(member, _)| member.id != self.id()) {
            let (id, reach) = (member.id, member.reach.clone());
            let node = match before.remove(&id) {
                Some(listing) => {
                    if listing.reach.is_withdrawn != reach.is_withdrawn {
                        has_changed = true;
                        state.owners.retain(|_, owner| *owner != id);
                    }
                    listing.node
                }
                None => {
                    has_changed = true;
                    self.log_arrival(&member);
                    RemoteNode::new(member, self.0.peers.clone())
                }
            };
            if is_lapsed {
                node.forget_checks();
            }
            state.others.insert(id, Listing { node, is_lapsed, reach });
        }
        for (id, Listing { node, .. }) in before {
            has_changed = true;
            tracing::info!(address = node.member().address, "a node has gone");
            state.owners.retain(|_, owner| *owner != id);
            node.mark_gone();
        }
        if has_changed {
            self.0.member_changes.send_replace(());
            self.0.owner_changes.send_replace(());
            state.wake_candidates();
        }
    }

    fn log_arrival(&self, Member { address, .. }: &Member) {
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
