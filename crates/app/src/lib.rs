//! Leat's services, and the ports through which they reach the world. Internal: nothing here is a
//! stable interface.
//!
//! This crate knows no SQL and no client's protocol. It decides little: the rules are in `leat-domain`.
//! A module uses only those below it, in the order that `xtask/src/modules.rs` lists and checks.

mod access;
mod append;
mod browser;
mod caller;
mod catalog;
mod envelopes;
mod eraser;
mod error;
mod feed;
mod gate;
mod groups;
mod import;
mod indexes;
mod log;
mod metrics;
pub mod ports;
mod projections;
mod runtime;
mod scavenger;
mod services;
mod session;
mod staging;
mod telemetry;
#[cfg(test)]
mod testing;

pub use access::{
    Access, Client, ClientLimits, Clients, NARROW_WINDOW_BYTES, Reservation, Resource, TOKEN_LIFETIME,
};
pub use append::{Appender, PendingWrite};
pub use browser::{Browser, Listed, LogInfo, NameQuery, NodeInfo, StreamInfo};
pub use caller::Caller;
pub use envelopes::{
    EnvelopeFrame, EnvelopeList, EnvelopeQuery, EnvelopeSettings, Envelopes, Gateway, GatewayAccess,
    GatewayToken, Notice, Notices,
};
pub use eraser::Eraser;
pub use error::{Error, ErrorKind, MemoryError};
pub use feed::{Backlog, Feed, Found, Page, Read, Reading, Subscription, Update};
pub use groups::{Consumer, ConsumerOptions, GroupStatus, Groups, NewGroup, Seek, Selection, Settler};
pub use import::{Hashes, ImportPhase, ImportProgress, ImportReport, Importer};
pub use indexes::{IndexDependents, Indexes};
pub use log::{Health, Listener, Log, Payload, Taken};
pub use metrics::{Identity, IndexMetrics, MetricsCollector, MetricsSnapshot, ProjectionMetrics};
pub use projections::{NewProjection, ProjectionInfo, Projections, Trial};
pub use runtime::{
    Cluster, DEFAULT_MEMORY_BYTES, EncodedAnswer, Holder, LargeAnswer, Lease, Memory, Stage, TAKEOVER_TRIES,
    Tasks, is_large_answer,
};
pub use scavenger::{ScavengeStart, Scavenger};
pub use services::{Services, Settings};
pub use session::{Frames, HistorySource, Input, Replay, Replayed, SessionSettings, Sessions, Watchable, v1};
pub use telemetry::{TraceContext, report_refused_write};
