//! A *session* is one call on which a client adds and removes subscriptions, with requests called Mutates.
//! The subscriptions that one Mutate adds are a *wave*: they get their history, then one `CatchupComplete`,
//! and are live from then on.
//!
//! [`Control`] is the part that all sessions share: the set of subscriptions, the waves, the limits and the
//! keepalive. It reads no events. That is the job of a *delivery*, such as [`TopicDelivery`].

mod control;
mod dense_map;
mod limits;
mod liveness;
mod mutate;
mod outbox;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod topics;

pub use self::control::{Control, Request, Subscription, SubscriptionKey, Wave, WaveKey};
pub use self::limits::{Ending, Limits, Load, Rate};
pub use self::liveness::Keepalive;
pub use self::mutate::Mutate;
pub use self::outbox::{FRAME_BYTES_MAX, Frame};
pub use self::topics::{
    Add, Adds, Cursor, NewWave, QueuedEvent, Read, Reader, Span, Topic, TopicData, TopicDelivery,
};
