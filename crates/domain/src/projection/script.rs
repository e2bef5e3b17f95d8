//! What a projection's script is given, and what it gives back. It keeps nothing from one job to the next.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{FailedEvent, Fault};
use crate::{Event, Position, STATE_VALUE_BYTES_MAX};

/// The partition of a projection that has only one.
pub const ROOT: &str = "";
/// Holds the state that all partitions share. A script cannot name a partition so.
pub const SHARED: &str = "\0";
/// For a state and its result together.
pub const PARTITION_BYTES_MAX: usize = STATE_VALUE_BYTES_MAX - 1;
/// What one event may cause.
pub const EMITTED_EVENTS_MAX: usize = 10_000;
pub const EMITTED_BYTES_MAX: usize = 16 << 20;
pub const LOG_LINES_KEPT: usize = 100;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Partitioning {
    #[default]
    None,
    ByStream,
    /// The script names each event's partition.
    ByKey,
}

/// What a script says of itself when it is first run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Declaration {
    /// `$all`, or the names of streams and link streams.
    pub sources: Vec<String>,
    pub partitioning: Partitioning,
    /// The event types that it handles, unless it handles all.
    pub types: Option<Vec<String>>,
    pub handles_deletions: bool,
    pub includes_links: bool,
    pub shares_state: bool,
    pub writes_results: bool,
    /// Without transforms, a result is its state.
    pub transforms: bool,
    pub result_stream: Option<String>,
    /// `{0}` stands for the partition.
    pub partition_result_stream: Option<String>,
}

/// An event for the script.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    pub event: Arc<Event>,
    /// The link through which the event was reached.
    pub link: Option<Arc<Event>>,
    /// The event deletes the partition's stream.
    pub is_deletion: bool,
    /// `None` until the script has named it.
    pub partition: Option<String>,
}

impl Input {
    /// The record that was read from the source.
    pub fn record(&self) -> &Event {
        self.link.as_ref().unwrap_or(&self.event)
    }

    pub fn position(&self) -> Position {
        self.record().position
    }

    pub fn weight(&self) -> usize {
        self.event.weight() + self.link.as_ref().map_or(0, |link| link.weight())
    }

    pub fn failed(&self) -> FailedEvent {
        let record = self.record();
        FailedEvent { position: record.position, stream: record.stream.clone(), revision: record.revision }
    }
}

/// Both are JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub state: String,
    /// Kept only if the script has transforms, and they let the state pass.
    pub result: Option<String>,
}

impl Partition {
    pub fn bytes(&self) -> usize {
        self.state.len() + self.result.as_ref().map_or(0, String::len)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Task {
    Declare,
    /// Names the partition of each input.
    Partition,
    Handle,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Job {
    pub query: String,
    pub task: Task,
    pub inputs: Vec<Input>,
    /// Those of the inputs' partitions that exist.
    pub partitions: BTreeMap<String, Partition>,
}

impl Job {
    pub fn declare(query: &str) -> Self {
        Self { query: query.to_owned(), task: Task::Declare, inputs: Vec::new(), partitions: BTreeMap::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Output {
    /// `data` is JSON, except in a link. `metadata` is a JSON object.
    Event { stream: String, event_type: String, data: String, metadata: Option<String> },
    /// The partition's result has changed to this.
    Result(Option<String>),
}

/// A job may end early. It has then dealt with one input at least, or has a fault.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    pub declaration: Option<Declaration>,
    /// How many inputs it has dealt with. All else but `log` is about those alone.
    pub count: usize,
    /// For [`Task::Partition`], one for each input. `None` skips it.
    pub keys: Vec<Option<String>>,
    /// Those that are new or have changed.
    pub partitions: BTreeMap<String, Partition>,
    /// Each with the index of the input that caused it, in order.
    pub outputs: Vec<(usize, Output)>,
    pub log: Vec<String>,
    /// It concerns the input after the counted ones.
    pub fault: Option<Fault>,
}

impl Outcome {
    /// For the outcome of [`Task::Declare`].
    pub fn declared(self) -> Result<Declaration, Fault> {
        if let Some(fault) = self.fault {
            return Err(fault);
        }
        let declaration = self.declaration.unwrap_or_default();
        super::Selection::of(&declaration).map(|_| declaration)
    }
}
