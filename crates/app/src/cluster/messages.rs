//! What nodes say to each other. A request was authorised, for its caller, by the node that sends it.
//!
//! These types are encoded by their names, so a change to any of them, however deep, is a change of protocol.

use bytes::Bytes;
use leat_domain::group::{Delivery, GroupId};
use leat_domain::index::{IndexEntry, IndexId};
use leat_domain::{Position, Written};
use serde::{Deserialize, Serialize};
use tracing::Span;
use uuid::Uuid;

use crate::groups::{Application, Call, Signal};
use crate::log::Order;
use crate::ports::Link;
use crate::{Error, GroupState, ScavengeCommand, ScavengeStart, TraceContext};

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Write(Vec<Order>),
    /// Answered once the writer's log goes beyond this position, or after a while.
    Commits {
        after: Position,
    },
    /// Answered once the index is built beyond this position, or after a while.
    Entries {
        index: IndexId,
        after: Position,
    },
    Group(GroupId, Box<Call>),
    /// The consumer stays as long as the call. `Signals` go up it, and batches come down.
    Join(Application),
    Signals(Vec<Signal>),
    Scavenge(ScavengeCommand),
    Publish {
        originator: u32,
        envelopes: Vec<Bytes>,
    },
    Traced(TraceContext, Box<Request>),
}

impl Request {
    pub(super) fn within(self, span: &Span) -> Self {
        match TraceContext::of(span) {
            trace if trace.is_empty() => self,
            trace => Self::Traced(trace, Box::new(self)),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// One for each order.
    Written(Vec<Result<Written, Error>>),
    /// Without entries, the asker is too far behind for them, and its readers must go to storage.
    Built {
        watermark: Position,
        entries: Option<Vec<IndexEntry>>,
    },
    Group(Box<GroupState>),
    Joined {
        incarnation: Uuid,
    },
    Batch {
        deliveries: Vec<Delivery>,
        cost: usize,
    },
    ScavengeBegun(ScavengeStart),
    ScavengeStopped(Option<Uuid>),
    Sealed(Vec<Bytes>),
}

pub type Answer = Result<Reply, Error>;

/// Sends the answer, unless the caller gives up first.
pub(crate) async fn respond(mut link: Link<Answer, Request>, answer: impl Future<Output = Answer>) {
    tokio::select! {
        biased;
        _ = link.incoming.recv() => {}
        answer = answer => drop(link.outgoing.send(answer.map_err(for_peer)).await),
    }
}

/// The asker's server is not the one that is stopping, and it should look for the successor.
pub(crate) fn for_peer(error: Error) -> Error {
    match error {
        Error::ShuttingDown => Error::NoOwner("its node is shutting down".into()),
        error => error,
    }
}
