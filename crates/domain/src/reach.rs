//! What nodes do when they cannot reach each other, although all reach the database.
//!
//! Each node reports which others it cannot reach. All read the same reports and apply the same rule, so they agree on
//! which nodes must *withdraw*: give up their roles, and go unready. Safety does not rest on that agreement.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use crate::cluster::NodeId;

/// How often a node checks that it can reach each of the others.
pub const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// It reports a node after this many checks in a row have failed.
pub const FAILED_CHECKS_MIN: u32 = 2;
/// The reports of one partition come at different times, and the first alone may point to the wrong node. So a node
/// withdraws or returns only once the rule has said so for this long.
pub const SETTLE_TIME: Duration = Duration::from_secs(2);

/// What a node says of itself in each heartbeat.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reach {
    pub unreached: BTreeSet<NodeId>,
    pub is_withdrawn: bool,
}

/// The nodes that must withdraw so that all the rest reach each other. At least one node always stays.
///
/// `reports` has the live nodes. The node with the most failed links goes first. Among equals, it is the one that more
/// nodes fail to reach, and then one that has withdrawn already.
pub fn must_withdraw(mut reports: BTreeMap<NodeId, &Reach>) -> BTreeSet<NodeId> {
    let mut withdrawing = BTreeSet::new();
    loop {
        let ranks = reports.iter().map(|(node, report)| {
            let inward = reports.values().filter(|other| other.unreached.contains(node)).count();
            let outward = report.unreached.iter().filter(|other| reports.contains_key(other)).count();
            (inward + outward, inward, report.is_withdrawn, *node)
        });
        let Some((1.., _, _, worst)) = ranks.max() else { return withdrawing };
        reports.remove(&worst);
        withdrawing.insert(worst);
    }
}

/// Whether this node is withdrawn.
#[derive(Debug, Default)]
pub struct Withdrawal {
    is_withdrawn: bool,
    /// Since when the rule has said the opposite.
    contradicted_since: Option<Instant>,
}

impl Withdrawal {
    pub fn is_withdrawn(&self) -> bool {
        self.is_withdrawn
    }

    /// Takes what the rule says now. Returns whether this node has just withdrawn or returned.
    pub fn step(&mut self, must_withdraw: bool, now: Instant) -> bool {
        if must_withdraw == self.is_withdrawn {
            self.contradicted_since = None;
            return false;
        }
        let has_settled = now >= *self.contradicted_since.get_or_insert(now) + SETTLE_TIME;
        if has_settled {
            *self = Self { is_withdrawn: must_withdraw, contradicted_since: None };
        }
        has_settled
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    fn node(number: u128) -> NodeId {
        NodeId(Uuid::from_u128(number))
    }

    /// The nodes are numbered from 0. In each failed link, the first cannot reach the second.
    fn withdrawing(nodes: u128, failed: &[(u128, u128)], withdrawn: &[u128]) -> Vec<u128> {
        let report = |number| Reach {
            unreached: failed.iter().filter(|(from, _)| *from == number).map(|&(_, to)| node(to)).collect(),
            is_withdrawn: withdrawn.contains(&number),
        };
        let reports: Vec<Reach> = (0..nodes).map(report).collect();
        must_withdraw((0..nodes).map(node).zip(&reports).collect()).iter().map(|id| id.0.as_u128()).collect()
    }

    #[test]
    fn the_node_at_fault_withdraws() {
        assert_eq!(withdrawing(2, &[(1, 0)], &[]), [0], "a wrong address");
        assert_eq!(withdrawing(3, &[(0, 1), (0, 2)], &[]), [0], "nothing gets out");
        assert_eq!(withdrawing(3, &[(0, 1), (0, 2), (1, 0), (2, 0)], &[]), [0], "a partition");
        assert_eq!(withdrawing(3, &[(2, 0), (2, 1), (0, 1), (1, 0)], &[]), [0, 1], "two wrong addresses");
        assert!(withdrawing(2, &[(0, 7)], &[]).is_empty(), "a node that is not alive does not count");
    }

    #[test]
    fn in_an_even_split_a_node_that_has_withdrawn_stays_so() {
        assert_eq!(withdrawing(2, &[(0, 1), (1, 0)], &[]), [1]);
        assert_eq!(withdrawing(2, &[(0, 1), (1, 0)], &[0]), [0]);
    }

    #[test]
    fn some_nodes_always_stay_and_they_reach_each_other() {
        for seed in 0..500 {
            let mut random = fastrand::Rng::with_seed(seed);
            let nodes = random.u128(1..=6);
            let links = (0..nodes).flat_map(|from| (0..nodes).map(move |to| (from, to)));
            let failed: Vec<_> = links.filter(|(from, to)| from != to && random.bool()).collect();
            let out = withdrawing(nodes, &failed, &[]);
            assert!((out.len() as u128) < nodes, "seed {seed}");
            assert!(failed.iter().all(|(from, to)| out.contains(from) || out.contains(to)), "seed {seed}");
            assert_eq!(withdrawing(nodes, &failed, &out), out, "seed {seed}: the choice is not stable");
        }
    }

    #[test]
    fn a_node_withdraws_and_returns_only_once_the_rule_has_settled() {
        let (mut withdrawal, start) = (Withdrawal::default(), Instant::now());
        let verdicts = [true, false, true, true, false, false];
        let changes: Vec<bool> = (0..)
            .zip(verdicts)
            .map(|(step, verdict)| withdrawal.step(verdict, start + step * SETTLE_TIME))
            .collect();
        assert_eq!(changes, [false, false, false, true, false, true]);
        assert!(!withdrawal.is_withdrawn());
    }
}
