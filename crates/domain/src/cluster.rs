//! Nodes, and the jobs that one node at a time must do.
//!
//! Safety rests on the [`Fence`], which the database checks with each write. Time only decides how soon
//! a silent node's roles are taken.

use std::fmt;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::group::{GroupId, stable_hash};

pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// A node that has not been heard from for this long can be evicted, which frees its roles.
pub const LEASE: Duration = Duration::from_secs(3);

/// One run of one server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeId(pub Uuid);

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    Writer,
    Scavenger,
    Group(GroupId),
    /// Builds all user-defined indexes.
    Indexer,
    /// Removes the entries of deleted indexes.
    IndexCleaner,
    /// Numbers the envelopes that are published to this originator.
    Sequencer(u32),
    /// Copies this originator, and any others that have the same source.
    Follower(u32),
    /// Moves the events that applications append with SQL into the log.
    Mover,
    /// Runs all projections.
    Projector,
    /// Owns the state of an import. No node claims it, since `leat import` is a process of its own.
    Importer,
}

/// The role's name in the database, which no other role has.
impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.kind();
        match self {
            Self::Writer
            | Self::Scavenger
            | Self::Indexer
            | Self::IndexCleaner
            | Self::Mover
            | Self::Projector
            | Self::Importer => f.write_str(kind),
            // The address may itself contain `::`, so its length is added to keep the name unambiguous.
            Self::Group(id) => write!(f, "{kind} {id} ({})", id.address().len()),
            Self::Sequencer(originator) | Self::Follower(originator) => write!(f, "{kind} {originator}"),
        }
    }
}

impl Role {
    pub const KINDS: [&str; 9] = [
        "writer",
        "scavenger",
        "group",
        "indexer",
        "index-cleaner",
        "sequencer",
        "follower",
        "mover",
        "projector",
    ];

    pub fn kind(&self) -> &'static str {
        let [writer, scavenger, group, indexer, index_cleaner, sequencer, follower, mover, projector] =
            Self::KINDS;
        match self {
            Self::Writer => writer,
            Self::Scavenger => scavenger,
            Self::Group(_) => group,
            Self::Indexer => indexer,
            Self::IndexCleaner => index_cleaner,
            Self::Sequencer(_) => sequencer,
            Self::Follower(_) => follower,
            Self::Mover => mover,
            Self::Projector => projector,
            Self::Importer => "importer",
        }
    }

    /// Splits a role's name in the database into its kind and, if there are several of that kind, which one it is.
    pub fn kind_and_name(stored: &str) -> (&str, &str) {
        match stored.split_once(' ') {
            Some((kind @ "group", id)) => (kind, id.rsplit_once(" (").map_or(id, |(id, _)| id)),
            parts => parts.unwrap_or((stored, "")),
        }
    }

    /// The node that should have this role, or `None` if any will do. Groups are spread by rendezvous
    /// hashing, so a node that comes or goes moves only its own share.
    pub fn home(&self, nodes: impl IntoIterator<Item = NodeId>) -> Option<NodeId> {
        let Self::Group(id) = self else { return None };
        let group = stable_hash(id.to_string().as_bytes()).to_be_bytes();
        nodes.into_iter().max_by_key(|node| stable_hash(&[&group[..], node.0.as_bytes()].concat()))
    }
}

/// A fencing token for one claim of a role. The next claim invalidates it, even a claim by the same node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence {
    pub role: Role,
    /// Random, since a counter would repeat itself in a database that is restored.
    pub epoch: Uuid,
}

/// This node's own view of its lease. A renewal counts from when its heartbeat was sent, so this view expires no later
/// than the lease in the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    until: Instant,
    /// After its own lease has lapsed, this node evicts no other node until this time.
    steady_from: Instant,
}

impl Lease {
    pub fn new(sent: Instant) -> Self {
        Self { until: sent + LEASE, steady_from: sent }
    }

    pub fn renew(&mut self, sent: Instant, answered: Instant) {
        if !self.is_current(answered) {
            self.steady_from = answered + LEASE;
        }
        self.until = sent + LEASE;
    }

    /// While this holds, no other node has taken a role from this one.
    pub fn is_current(&self, now: Instant) -> bool {
        now < self.until
    }

    /// If this node's lease lapsed, the database may have been down for every node. The others then get one lease
    /// period to renew theirs, so that an outage moves no role.
    pub fn may_evict(&self, now: Instant) -> bool {
        self.is_current(now) && now >= self.steady_from
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_runs_from_when_its_heartbeat_was_sent() {
        let start = Instant::now();
        let mut lease = Lease::new(start);
        lease.renew(start + LEASE / 3, start + LEASE * 2 / 3);
        assert!(lease.may_evict(start + LEASE));
        assert!(!lease.is_current(start + LEASE / 3 + LEASE));
        assert!(!lease.may_evict(start + LEASE / 3 + LEASE));
    }

    #[test]
    fn after_a_lapse_a_node_evicts_nobody_for_a_whole_lease() {
        let start = Instant::now();
        let (mut lease, back) = (Lease::new(start), start + 10 * LEASE);
        for beat in 0..10 {
            let now = back + beat * HEARTBEAT_INTERVAL;
            lease.renew(now, now);
            assert_eq!((lease.is_current(now), lease.may_evict(now)), (true, now >= back + LEASE), "{beat}");
        }
    }

    #[test]
    fn groups_spread_evenly_and_a_new_node_takes_only_its_share() {
        for seed in 0..20 {
            let mut random = fastrand::Rng::with_seed(seed);
            let nodes: Vec<_> = (0..4).map(|_| NodeId(Uuid::from_u128(random.u128(..)))).collect();
            let mut shares = [0; 4];
            for n in 0..1_000 {
                let role = Role::Group(GroupId::new("orders", &format!("group-{n}")).unwrap());
                let home = role.home(nodes.clone()).unwrap();
                assert!(home == nodes[3] || Some(home) == role.home(nodes[..3].to_vec()), "seed {seed}");
                shares[nodes.iter().position(|&node| node == home).unwrap()] += 1;
            }
            assert!(shares.iter().all(|share| (190..310).contains(share)), "seed {seed}: {shares:?}");
        }
    }

    #[test]
    fn groups_that_spell_alike_have_different_roles() {
        let name = |address, name| Role::Group(GroupId::new(address, name).unwrap()).to_string();
        assert_ne!(name("a::b", "c"), name("a", "b::c"));
        assert_eq!(Role::kind_and_name(&name("a (1)", "b c")), ("group", "a (1)::b c"));
        assert_eq!(Role::kind_and_name(&Role::Writer.to_string()), ("writer", ""));
    }
}
