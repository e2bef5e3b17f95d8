//! A client for Leat, over QUIC or gRPC. It needs a Tokio runtime.
//!
//! | To | Start at |
//! |---|---|
//! | Connect | [`Client::connect`], [`Client::builder`] |
//! | Append | [`Client::append`], [`Client::append_batches`] |
//! | Read | [`Client::read`], [`Client::search`] |
//! | See what there is | [`Client::streams`], [`Client::categories`], [`Client::event_types`], [`Client::nodes`] |
//! | Remove events | [`Client::delete_stream`], [`Client::erase_stream`], [`Client::start_scavenge`] |
//! | Subscribe to one source or group | [`Client::follow`], [`Client::consume`] |
//! | Subscribe to a set that changes | [`Client::session`] |
//! | Manage groups, indexes, projections and users | [`Client::group`], [`Client::index`], [`Client::projection`], [`Client::user`] |
//!
//! A call is repeated, with backoff and at the next address, for as long as that is safe and its timeout
//! allows. A subscription outlasts any outage, and goes on from its cursor with no gap and no repeat.

#![warn(missing_docs)]

mod append;
mod append_calls;
mod browse;
mod builder;
mod client;
mod connection;
mod erasure;
mod error;
mod event;
mod groups;
mod indexes;
mod operations;
mod projections;
mod read;
mod retry;
mod search;
mod session;
mod source;
mod streams;
mod users;

pub use append::{Appended, Batch, NewEvent};
pub use browse::{EventMark, NameCount, Names, StreamInfo, StreamStatus};
pub use builder::ClientBuilder;
pub use bytes::Bytes;
pub use client::Client;
pub use erasure::Deletion;
pub use error::{Conflict, Error, ErrorKind, Result};
pub use event::{ContentType, Entry, Event};
pub use groups::{
    ConsumerInfo, Group, GroupInfo, GroupOptions, GroupSettings, Lag, NewGroup, ParkedEvent, Selection,
    Strategy, UnfinishedEvent, UnfinishedState,
};
pub use indexes::{
    Field, FieldType, Index, IndexDefinition, IndexInfo, IndexState, ScriptFailure, TriedEvent,
};
pub use operations::{LogInfo, NodeInfo, NodeRole, ScavengeInfo, ScavengeStart, ScavengeState};
pub use projections::{
    Projection, ProjectionFault, ProjectionInfo, ProjectionOptions, ProjectionState, ProjectionStatus,
    ProjectionTrial, TriedOutput,
};
pub use read::Read;
pub use search::{Found, Search};
pub use session::{
    Consume, Consumer, Delivery, Follow, Session, Subscription, SubscriptionId, Subscriptions, Update,
    Verdict, Verdicts,
};
pub use source::{Filter, FilterField, Pattern, Source, Start};
pub use streams::{Expected, StreamMetadata, StreamState};
pub use users::{Profile, User, UserInfo};
pub use uuid::Uuid;

use leat_wire::leat::v1 as pb;

/// What a call with many results returns. An error is its last item, and dropping it ends the call.
pub type Results<T> = futures_util::stream::BoxStream<'static, Result<T>>;
