//! Runs the JavaScript of user-defined indexes in QuickJS. Internal: nothing here is a stable interface.
//!
//! This crate knows no store and no transport. Each index gets a thread and a heap of its own, and
//! its scripts see the language's built-ins and one record: there is no module loader and no I/O.

mod record;
mod sandbox;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use leat_app::ports::{IndexScript, ScriptEngine, ScriptError};
use leat_domain::Event;
use leat_domain::index::{IndexDefinition, Verdict};
use tokio::sync::{mpsc, oneshot};

use crate::sandbox::{Fault, Sandbox};

/// After this long, a batch is answered with the verdicts reached so far.
const BATCH_TIME: Duration = Duration::from_millis(250);
const SCRIPT_STACK_BYTES: usize = 1 << 20;
/// Well above the script's share, so that QuickJS notices an overflow before the system does.
const THREAD_STACK_BYTES: usize = 8 * SCRIPT_STACK_BYTES;

#[derive(Clone, Copy, Debug)]
pub struct QuickJs {
    /// For all of an index's scripts on one event.
    time_limit: Duration,
    /// For one index's heap, which must hold an event's parsed data.
    memory_bytes: usize,
}

impl Default for QuickJs {
    fn default() -> Self {
        Self { time_limit: Duration::from_secs(2), memory_bytes: 256 << 20 }
    }
}

struct Batch {
    events: Vec<Arc<Event>>,
    answer: oneshot::Sender<Result<Vec<Verdict>, ScriptError>>,
}

/// Dropping it ends the thread.
struct Worker(mpsc::Sender<Batch>);

#[async_trait]
impl ScriptEngine for QuickJs {
    async fn compile(&self, definition: Arc<IndexDefinition>) -> Result<Box<dyn IndexScript>, ScriptError> {
        let (limits, (compiled, outcome)) = (*self, oneshot::channel());
        let (batches, mut inbox) = mpsc::channel::<Batch>(1);
        let work = move || match Sandbox::new(limits, definition) {
            Err(refusal) => drop(compiled.send(Err(refusal))),
            Ok(mut sandbox) => {
                drop(compiled.send(Ok(())));
                while let Some(Batch { events, answer }) = inbox.blocking_recv() {
                    drop(answer.send(judge_batch(&mut sandbox, &events)));
                }
            }
        };
        let thread = thread::Builder::new().name("leat-script".into()).stack_size(THREAD_STACK_BYTES);
        thread.spawn(work).map_err(engine_error)?;
        outcome.await.map_err(engine_error)??;
        Ok(Box::new(Worker(batches)))
    }
}

#[async_trait]
impl IndexScript for Worker {
    async fn judge(&self, events: Vec<Arc<Event>>) -> Result<Vec<Verdict>, ScriptError> {
        let (answer, verdicts) = oneshot::channel();
        self.0.send(Batch { events, answer }).await.map_err(engine_error)?;
        verdicts.await.map_err(engine_error)?
    }
}

fn judge_batch(sandbox: &mut Sandbox, events: &[Arc<Event>]) -> Result<Vec<Verdict>, ScriptError> {
    let began = Instant::now();
    let mut verdicts = Vec::with_capacity(events.len());
    for event in events {
        let mut outcome = sandbox.judge(event);
        // The event may be innocent: the process was paused, or earlier calls filled the heap.
        // Leaving it out is for good, so it gets a second try on a fresh heap.
        if let Err(Fault::Exhausted(_)) = outcome {
            *sandbox = sandbox.fresh()?;
            outcome = sandbox.judge(event);
        }
        verdicts.push(outcome.unwrap_or_else(|fault| Verdict::Failed(fault.into_message())));
        if began.elapsed() > BATCH_TIME {
            break;
        }
    }
    Ok(verdicts)
}

fn engine_error(cause: impl ToString) -> ScriptError {
    ScriptError::Engine(cause.to_string())
}
