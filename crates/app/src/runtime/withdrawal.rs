//! Checks that this node can reach the others, and withdraws it while they cannot reach each other because of it. The
//! rule is in [`leat_domain::reach`].

use std::collections::BTreeMap;

use futures_util::future::join_all;
use leat_domain::reach::{self, CHECK_INTERVAL, Reach};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::cluster::State;
use super::{Cluster, RemoteNode};
use crate::Error;

impl Cluster {
    /// Why this node has withdrawn, while it has.
    pub fn withdrawal(&self) -> watch::Receiver<Option<String>> {
        self.0.withdrawal.subscribe()
    }

    pub(crate) fn check_not_withdrawn(&self) -> Result<(), Error> {
        self.0.withdrawal.borrow().clone().map_or(Ok(()), |cause| Err(Error::NoOwner(cause)))
    }

    pub(super) async fn keep_checking_others(self) {
        loop {
            sleep(CHECK_INTERVAL).await;
            let others: Vec<RemoteNode> = self.state().alive().map(|listing| listing.node.clone()).collect();
            join_all(others.iter().map(RemoteNode::check)).await;
        }
    }

    /// Applies the rule. `reported` is what this node has just stored, and so what the others go by.
    pub(super) fn review_withdrawal(&self, reported: &Reach) {
        let mut state = self.state();
        let mut reports: BTreeMap<_, _> =
            state.alive().map(|listing| (listing.node.member().id, &listing.reach)).collect();
        reports.insert(self.id(), reported);
        let must_withdraw = reach::must_withdraw(reports).contains(&self.id());
        if !state.withdrawal.step(must_withdraw, Instant::now().into_std()) {
            return;
        }
        if must_withdraw {
            let cause = self.describe_partition(&state, reported);
            drop(state);
            tracing::error!(cause, "this node gives up its roles and is not ready");
            self.0.withdrawal.send_replace(Some(cause));
            // The next heartbeat frees them in the database.
            self.lose_roles(Error::NoOwner("its node is cut off from other nodes".into()));
        } else {
            tracing::info!("this node and the others reach each other again, so it takes roles again");
            self.0.withdrawal.send_replace(None);
            state.wake_candidates();
        }
        self.0.member_changes.send_replace(());
    }

    fn describe_partition(&self, state: &State, reported: &Reach) -> String {
        let (mut inward, mut outward) = (Vec::new(), Vec::new());
        for listing in state.alive() {
            let other = listing.node.member();
            if listing.reach.unreached.contains(&self.id()) {
                inward.push(other.address.as_str());
            }
            if reported.unreached.contains(&other.id) {
                outward.push(other.address.as_str());
            }
        }
        let mut faults = Vec::new();
        if !inward.is_empty() {
            faults.push(format!("{} cannot reach this node at {}", inward.join(", "), self.0.me.address));
        }
        if !outward.is_empty() {
            faults.push(format!("this node cannot reach {}", outward.join(", ")));
        }
        format!("{}; check --advertise, and that UDP passes between the nodes", faults.join(", and "))
    }
}

impl State {
    /// What this node's next heartbeat says.
    pub fn reach(&self) -> Reach {
        let unreached = self.alive().filter(|listing| listing.node.fails_checks());
        Reach {
            unreached: unreached.map(|listing| listing.node.member().id).collect(),
            is_withdrawn: self.withdrawal.is_withdrawn(),
        }
    }
}
