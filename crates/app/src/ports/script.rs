//! Runs the JavaScript of user-defined indexes.

use std::sync::Arc;

use async_trait::async_trait;
use leat_domain::Event;
use leat_domain::index::{Evaluation, IndexDefinition, IndexError};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum ScriptError {
    /// The definition is at fault.
    #[error(transparent)]
    Refused(IndexError),
    /// The engine is at fault, and compiling again may help. The error says nothing about any event.
    #[error("the script engine failed: {0}")]
    Engine(String),
}

/// Scripts can do no I/O, are limited in work, memory and stack, and never run on the caller's thread.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait ScriptEngine: Send + Sync + 'static {
    /// Refuses a filter or selector that is not a function of exactly one parameter.
    async fn compile(&self, definition: Arc<IndexDefinition>) -> Result<Box<dyn IndexScript>, ScriptError>;
}

/// The filter and selectors of one index. Dropping it stops them at once, whatever they are doing.
#[cfg_attr(test, mockall::automock)]
#[async_trait]
pub trait IndexScript: Send + Sync {
    /// Evaluates a prefix of `events`, in order: at least one, and all unless the scripts are slow, so that a slow
    /// build is saved as it goes. A halt is the last evaluation. After a halt, an error or a cancelled call, the
    /// scripts must be compiled again.
    async fn evaluate(&mut self, events: Vec<Arc<Event>>) -> Result<Vec<Evaluation>, ScriptError>;
}
