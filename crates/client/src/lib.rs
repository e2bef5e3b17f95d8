//! A client for Leat, over QUIC or gRPC. It needs a Tokio runtime.
//!
//! | To | Start at |
//! |---|---|
//! | Connect | [`Client::connect`], [`Client::builder`] |
//! | Append | [`Client::append`], [`Client::append_batches`] |
//! | Read | [`Client::read`] |
//! | Subscribe to one source or group | [`Client::follow`], [`Client::consume`] |
//! | Subscribe to a set that changes | [`Client::session`] |
//! | Manage groups, indexes and users | [`Client::group`], [`Client::index`], [`Client::user`] |
//!
//! A call is repeated, with backoff and at the next address, for as long as that is safe and its timeout
//! allows. A subscription outlasts any outage, and goes on from its cursor with no gap and no repeat.

#![warn(missing_docs)]

mod append;
mod append_calls;
mod builder;
mod client;
mod connection;
mod error;
mod event;
mod groups;
mod indexes;
mod read;
mod retry;
mod session;
mod source;
mod streams;
mod users;

pub use append::{Appended, Batch, NewEvent};
pub use builder::ClientBuilder;
pub use bytes::Bytes;
pub use client::Client;
pub use error::{Conflict, Error, ErrorKind, Result};
pub use event::{ContentType, Entry, Event};
pub use groups::{
    ConsumerInfo, Group, GroupInfo, GroupOptions, GroupSettings, Lag, NewGroup, ParkedEvent, Selection,
    Strategy,
};
pub use indexes::{Field, FieldType, Index, IndexDefinition, IndexInfo, IndexState, ScriptFailure};
pub use read::Read;
pub use session::{
    Consume, Consumer, Delivery, Follow, Session, Subscription, SubscriptionId, Subscriptions, Update,
};
pub use source::{Filter, FilterField, Pattern, Source, Start};
pub use streams::{Expected, StreamMetadata, StreamState};
pub use users::{Profile, User, UserInfo};
pub use uuid::Uuid;

use leat_wire::leat::v1 as pb;

/// What a call with many results returns. An error is its last item, and dropping it ends the call.
pub type Results<T> = futures_util::stream::BoxStream<'static, Result<T>>;
