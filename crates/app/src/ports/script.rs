//! Runs the JavaScript of user-defined indexes and of projections.

use std::sync::Arc;

use async_trait::async_trait;
use leat_domain::index::{Assignment, Evaluated, IndexDefinition, IndexError};
use leat_domain::projection::{Job, Outcome};
use leat_domain::{Event, Position};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum ScriptError {
    /// The definition is at fault.
    #[error(transparent)]
    Refused(IndexError),
    /// The engine is at fault, and trying again may help. The error says nothing about any event.
    #[error("the script engine failed: {0}")]
    Engine(String),
}

/// Some events, and the indexes that are to evaluate them.
#[derive(Clone, Debug)]
pub struct ScriptBatch {
    pub indexes: Vec<Assignment>,
    /// In the order of the log.
    pub events: Vec<Arc<Event>>,
    /// If so, there is one index. It gets the full limits, and halts if it passes one. A filter or selector that is
    /// not a function of exactly one parameter is refused.
    ///
    /// Otherwise each index gets a small share. One that needs more is reported as slow, and never halts.
    pub is_alone: bool,
}

impl ScriptBatch {
    pub fn alone(definition: Arc<IndexDefinition>, events: Vec<Arc<Event>>) -> Self {
        Self { indexes: vec![Assignment { definition, after: Position::ZERO }], events, is_alone: true }
    }
}

/// Scripts can do no I/O, are limited in work, memory and stack, and never run on the caller's thread.
#[cfg_attr(test, mockall::automock)]
pub trait ScriptEngine: Send + Sync + 'static {
    fn runner(&self) -> Box<dyn ScriptRunner>;
}

/// Keeps the scripts of its last batch compiled. Dropping it, or a call to it, stops them whatever they are doing.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait ScriptRunner: Send + Sync {
    /// One answer for each index. Each may cover only the first events, so that a slow build is saved as it goes; an
    /// index that is alone gets at least one. A halt is its last evaluation. No index affects another's results.
    async fn evaluate(&mut self, batch: &ScriptBatch) -> Result<Vec<Evaluated>, ScriptError>;

    /// The script begins anew for each job. An error of the script, or a limit that it passes, is the outcome's fault.
    async fn project(&mut self, job: &Job) -> Result<Outcome, ScriptError>;
}
