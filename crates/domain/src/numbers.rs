//! The numbers that place an event. Each is its own type, so that one cannot pass for another.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The largest number that the stores and the clients can all hold.
const NUMBER_MAX: u64 = i64::MAX as u64;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl $name {
            pub const ZERO: Self = Self(0);
            pub const MAX: Self = Self(NUMBER_MAX);

            pub const fn next(self) -> Self {
                Self(self.0.saturating_add(1))
            }

            pub fn previous(self) -> Option<Self> {
                self.0.checked_sub(1).map(Self)
            }

            /// For SQL and the wire, which use signed integers. Anything above `MAX` becomes `MAX`.
            pub fn signed(self) -> i64 {
                i64::try_from(self.0).unwrap_or(i64::MAX)
            }
        }

        impl TryFrom<i64> for $name {
            type Error = std::num::TryFromIntError;

            fn try_from(number: i64) -> Result<Self, Self::Error> {
                u64::try_from(number).map(Self)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A place in the log. Events start at 1, so `ZERO` is the head of an empty log. Positions can have large
    /// gaps, so the difference between two is no count of events.
    Position
}

impl Position {
    /// Positions stay below this, so that JavaScript, JSON readers and metrics hold them exactly.
    pub const LIMIT: Self = Self(1 << 53);
}

number! {
    /// A place in a stream, from 0. A tombstone has the revision `MAX`.
    Revision
}

number! {
    /// How many events of the same category, or of the same type, were ever written before this one.
    Ordinal
}

number! {
    /// A place in a [`Source`](crate::Source): a revision in a stream, a position in the log or an index.
    Offset
}

impl From<Position> for Offset {
    fn from(position: Position) -> Self {
        Self(position.0)
    }
}

impl From<Revision> for Offset {
    fn from(revision: Revision) -> Self {
        Self(revision.0)
    }
}

impl From<Ordinal> for Offset {
    fn from(ordinal: Ordinal) -> Self {
        Self(ordinal.0)
    }
}

/// Microseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Timestamp(pub i64);

impl Timestamp {
    pub fn plus(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(micros(duration)))
    }

    pub fn minus(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(micros(duration)))
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(u64::try_from(self.0.saturating_sub(earlier.0)).unwrap_or(0))
    }
}

fn micros(duration: Duration) -> i64 {
    i64::try_from(duration.as_micros()).unwrap_or(i64::MAX)
}
