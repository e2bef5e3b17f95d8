//! An event's key. Strategies that keep an order keep it among the events of one key.

use serde::{Deserialize, Serialize};

use super::{Settings, Strategy};
use crate::{Entry, EventRef};

/// The hash of a stream name or a correlation id. Two that collide merely wait for one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(super) struct Key(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Keying {
    None,
    Stream,
    /// A link and its target have different metadata.
    Correlation {
        resolve_links: bool,
    },
}

impl Keying {
    pub fn of(settings: &Settings) -> Self {
        match settings.strategy {
            Strategy::RoundRobin | Strategy::DispatchToSingle => Self::None,
            Strategy::Pinned | Strategy::Ordered => Self::Stream,
            Strategy::PinnedByCorrelation => Self::Correlation { resolve_links: settings.resolve_links },
        }
    }

    pub fn key(self, entry: &Entry) -> Option<Key> {
        let key = |text: &str| Key(stable_hash(text.as_bytes()));
        let by_stream = || key(subject(entry).stream.as_str());
        match self {
            Self::None => None,
            Self::Stream => Some(by_stream()),
            Self::Correlation { .. } => {
                Some(entry.resolved().correlation_id().map_or_else(by_stream, |id| key(&id)))
            }
        }
    }
}

/// The event that an entry is about: for a link its target, resolved or not.
pub(super) fn subject(entry: &Entry) -> EventRef {
    entry.event.link_target().unwrap_or_else(|| entry.event.reference())
}

/// FNV-1a, then SplitMix64's finaliser to spread similar names. Its results are stored, so it can never change.
pub(crate) fn stable_hash(bytes: &[u8]) -> u64 {
    let fold = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    let hash = bytes.iter().fold(0xcbf2_9ce4_8422_2325, fold);
    let hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ (hash >> 31)
}
