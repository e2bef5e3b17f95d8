//! What is stored of a projection, and what each command makes of it.

use serde::{Deserialize, Serialize};

use super::{Declaration, ProjectionError, SystemProjection};
use crate::access::LoginName;
use crate::{Position, Revision, Source, StreamName};

pub const PROJECTION_NAME_BYTES_MAX: usize = 200;
pub const QUERY_BYTES_MAX: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    Continuous,
    /// It ends where the log ended when it was created or reset.
    OneTime,
    /// KurrentDB's name for a one-time projection whose name is chosen by its author.
    Transient,
}

/// What an operator has last asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Switch {
    Enabled,
    Disabled,
    /// The same as disabled, except in its status.
    Aborted,
}

/// Work that comes before any event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Clearing {
    /// Its output is being hidden, and its states removed.
    Reset,
    Delete {
        emitted_streams: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Running,
    Stopped,
    Aborted,
    Faulted,
    Completed,
    Deleting,
}

/// Why a projection has stopped by itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub message: String,
    /// In the script, from 1.
    pub line: Option<u32>,
    /// Nothing of this event is stored, and all before it is.
    pub event: Option<FailedEvent>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedEvent {
    pub position: Position,
    pub stream: StreamName,
    pub revision: Revision,
}

impl Fault {
    pub fn new(message: impl ToString) -> Self {
        Self { message: message.to_string(), line: None, event: None }
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)?;
        if let Some(line) = self.line {
            write!(f, " (line {line})")?;
        }
        match &self.event {
            Some(FailedEvent { position, stream, revision }) => {
                write!(f, ", on event {revision}@{stream} at position {position}")
            }
            None => Ok(()),
        }
    }
}

/// A query, and what it declared when it was run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Query {
    pub text: String,
    pub declared: Result<Declaration, Fault>,
    /// Whose rights it has. `None` if it was written while the server had no logins.
    pub author: Option<LoginName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Projection {
    pub name: String,
    /// It differs from that of any earlier projection of this name.
    pub id: u64,
    pub mode: Mode,
    pub query: Query,
    pub may_emit: bool,
    pub tracks_streams: bool,
    /// How many commands have changed it.
    pub version: u64,
    /// The version of its last reset.
    pub epoch: Option<u64>,
    pub switch: Switch,
    pub fault: Option<Fault>,
    pub clearing: Option<Clearing>,
    /// Stored under a key of its own, since every commit changes it.
    #[serde(skip)]
    pub progress: Progress,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// Every event up to here is in its states and its output.
    pub position: Position,
    /// Where it ends, unless it is continuous.
    pub end: Option<Position>,
    /// The events handled since it was last created, enabled, updated or reset.
    pub handled: u64,
    pub emitted: u64,
    pub partitions: u64,
    /// The largest state that it has had, with its result.
    pub state_bytes_max: usize,
    /// It was imported, and the other server has written the output for the events up to here.
    pub imported_through: Position,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// The new query goes on from the old position and states.
    Update {
        query: Query,
        may_emit: Option<bool>,
    },
    Enable,
    Disable,
    Abort,
    Reset,
    Delete {
        emitted_streams: bool,
    },
}

impl Query {
    /// For an import, which runs no script. The projector finds out what it declares.
    pub fn undeclared(text: String, author: Option<LoginName>) -> Self {
        Self { text, declared: Ok(Declaration::default()), author }
    }

    pub fn is_undeclared(&self) -> bool {
        self.declared.as_ref().is_ok_and(|declared| declared.sources.is_empty())
    }
}

pub fn check_query(text: &str) -> Result<(), ProjectionError> {
    if text.len() > QUERY_BYTES_MAX {
        let cause = format!("the query is {} bytes long, and the limit is {QUERY_BYTES_MAX}", text.len());
        return Err(ProjectionError::Invalid(cause));
    }
    Ok(())
}

impl Projection {
    /// An enabled projection that may not emit. A query that declares nothing valid makes a faulted one.
    pub fn new(
        name: &str,
        id: u64,
        mode: Mode,
        query: Query,
        head: Position,
    ) -> Result<Self, ProjectionError> {
        let invalid = |cause: &str| Err(ProjectionError::Invalid(format!("a projection's name {cause}")));
        if SystemProjection::named(name).is_some() {
            return Err(ProjectionError::Exists(name.to_owned()));
        } else if name.trim().is_empty() {
            return invalid("cannot be blank");
        } else if name.len() > PROJECTION_NAME_BYTES_MAX {
            return invalid(&format!("can have {PROJECTION_NAME_BYTES_MAX} bytes at most"));
        } else if name.starts_with('$') || name.contains(char::is_control) {
            return invalid("cannot start with $, or contain a control character");
        }
        let end = (mode != Mode::Continuous).then_some(head);
        Ok(Self {
            mode,
            progress: Progress { end, ..Progress::default() },
            ..Self::continuous(name, id, query)
        })
    }

    pub(super) fn continuous(name: &str, id: u64, query: Query) -> Self {
        Self {
            name: name.to_owned(),
            id,
            mode: Mode::Continuous,
            fault: query.declared.clone().err(),
            query,
            may_emit: false,
            tracks_streams: false,
            version: 0,
            epoch: None,
            switch: Switch::Enabled,
            clearing: None,
            progress: Progress::default(),
        }
    }

    pub fn system(&self) -> Option<SystemProjection> {
        SystemProjection::named(&self.name)
    }

    pub fn status(&self) -> Status {
        let is_complete = self.progress.end.is_some_and(|end| self.progress.position >= end);
        match self.switch {
            _ if matches!(self.clearing, Some(Clearing::Delete { .. })) => Status::Deleting,
            _ if self.fault.is_some() => Status::Faulted,
            Switch::Enabled if is_complete => Status::Completed,
            Switch::Enabled => Status::Running,
            Switch::Disabled => Status::Stopped,
            Switch::Aborted => Status::Aborted,
        }
    }

    /// Its streams are computed when they are read, so it is never behind.
    pub fn is_computed(&self) -> bool {
        self.system().is_some_and(SystemProjection::is_computed)
    }

    pub fn has_work(&self) -> bool {
        self.clearing.is_some()
            || self.query.is_undeclared()
            || (self.status() == Status::Running && !self.is_computed())
    }

    /// Whoever may read this may see its states, its query and its log, as its author may.
    pub fn guard(name: &str) -> Source {
        StreamName::new(&format!("$projections-{name}-result")).map_or(Source::Log(None), Source::Stream)
    }

    /// The projection after `command`, when the log ends at `head`.
    pub fn obey(&self, command: Command, head: Position) -> Result<Self, ProjectionError> {
        let name = || self.name.clone();
        let mut next = self.clone();
        match command {
            Command::Delete { .. } if self.status() == Status::Deleting => {}
            _ if self.status() == Status::Deleting => return Err(ProjectionError::Deleting(name())),
            Command::Delete { .. } if self.system().is_some() => return Err(ProjectionError::System(name())),
            Command::Delete { .. } if self.status() == Status::Running => {
                return Err(ProjectionError::Running(name()));
            }
            Command::Delete { emitted_streams } => next.clearing = Some(Clearing::Delete { emitted_streams }),
            Command::Update { may_emit: Some(true), .. } if self.mode != Mode::Continuous => {
                return Err(ProjectionError::Invalid("only a continuous projection may emit".into()));
            }
            Command::Update { query, may_emit } => {
                next.query = query;
                next.may_emit = may_emit.unwrap_or(self.may_emit) || self.system().is_some();
                next.restart();
                // An update is a change even if the text is the same.
                next.version += 1;
                return Ok(next);
            }
            Command::Enable if self.switch == Switch::Enabled && self.fault.is_none() => {}
            Command::Enable => {
                next.switch = Switch::Enabled;
                next.restart();
            }
            Command::Disable => next.switch = Switch::Disabled,
            Command::Abort => next.switch = Switch::Aborted,
            Command::Reset => {
                next.epoch = Some(self.version + 1);
                next.clearing = Some(Clearing::Reset);
                next.progress = Progress { end: self.progress.end.map(|_| head), ..Progress::default() };
                next.restart();
            }
        }
        next.version += u64::from(next != *self);
        Ok(next)
    }

    /// For a query that was [undeclared](Query::undeclared).
    pub fn with_declaration(mut self, declared: Result<Declaration, Fault>) -> Self {
        self.query.declared = declared;
        self.restart();
        self
    }

    fn restart(&mut self) {
        self.fault = self.query.declared.clone().err();
        self.progress.handled = 0;
    }
}
