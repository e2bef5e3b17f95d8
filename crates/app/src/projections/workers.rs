//! A few script workers, which all projections share. A job carries all that it needs, so any worker can do it.

use std::sync::{Arc, Mutex, MutexGuard};

use leat_domain::projection::{Job, Outcome};
use tokio::sync::Semaphore;

use crate::Error;
use crate::ports::{ScriptEngine, ScriptRunner};

const WORKERS_MAX: usize = 4;

pub(super) struct Workers {
    engine: Arc<dyn ScriptEngine>,
    turns: Semaphore,
    idle: Mutex<Vec<Box<dyn ScriptRunner>>>,
}

impl Workers {
    pub fn new(engine: Arc<dyn ScriptEngine>) -> Self {
        Self { engine, turns: Semaphore::new(WORKERS_MAX), idle: Mutex::default() }
    }

    /// Keeps the worker for the next job.
    pub async fn run(&self, job: &Job) -> Result<Outcome, Error> {
        let _turn = self.turns.acquire().await;
        let kept = self.idle().pop();
        let mut runner = kept.unwrap_or_else(|| self.engine.runner());
        let outcome = runner.project(job).await.map_err(|error| {
            tracing::warn!(%error, "a projection's script could not be run");
            Error::Overloaded
        })?;
        self.idle().push(runner);
        Ok(outcome)
    }

    /// Ends the workers that have no job, which frees their heaps.
    pub fn release(&self) {
        self.idle().clear();
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Box<dyn ScriptRunner>>> {
        self.idle.lock().expect("nothing panics while it holds the workers")
    }
}
