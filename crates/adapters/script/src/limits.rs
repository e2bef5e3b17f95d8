//! What scripts may use.

use std::time::Duration;

use leat_app::ports::ScriptBatch;
use leat_domain::projection::{Input, Job, Partition};
use serde::{Deserialize, Serialize};

/// What an index's scripts may use together on one event. No limit depends on how busy the machine is.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// A step is a jump or a call, in a script or in a regular expression.
    pub steps: u64,
    /// Catches the work inside built-in functions, which QuickJS does not count in steps.
    pub processor_time: Duration,
    /// The size of the heap, which must hold an event's parsed data.
    pub memory_bytes: usize,
}

/// An index that passes one of these halts.
pub const LIMITS: Limits =
    Limits { steps: 500_000_000, processor_time: Duration::from_secs(20), memory_bytes: 256 << 20 };
pub const STACK_BYTES: usize = 1 << 20;

/// A projection's handler gets less than an index's scripts, since other projections wait for its worker.
const PROJECTION_STEPS: u64 = 50_000_000;
/// An index's globals and built-ins.
const CONTEXT_BYTES: usize = 128 << 10;
/// How much larger JSON can be once it is parsed. A list of empty objects comes close.
const PARSED_FACTOR: usize = 40;

impl Limits {
    pub fn of_projections(self) -> Self {
        Self { steps: self.steps.min(PROJECTION_STEPS), ..self }
    }

    /// With a heap that is enough for most jobs.
    pub fn first_try(self, job: &Job) -> Self {
        let event_bytes = job.inputs.iter().map(Input::weight).max().unwrap_or_default();
        let state_bytes = job.partitions.values().map(Partition::bytes).max().unwrap_or_default();
        let memory_bytes = (4 << 20) + PARSED_FACTOR * (job.query.len() + event_bytes + state_bytes);
        Self { memory_bytes: memory_bytes.min(self.memory_bytes), ..self }
    }

    /// The lower limits for a batch that indexes share. They grow with its largest event, which one of them must parse.
    pub fn share(self, batch: &ScriptBatch) -> Self {
        let event_bytes = batch.events.iter().map(|event| event.weight()).max().unwrap_or_default();
        let steps = 1_000_000 + 4 * event_bytes as u64;
        let processor_time = Duration::from_millis(250) + Duration::from_micros(event_bytes as u64);
        let memory_bytes = (4 << 20) + CONTEXT_BYTES * batch.indexes.len() + PARSED_FACTOR * event_bytes;
        Self {
            steps: steps.min(self.steps),
            processor_time: processor_time.min(self.processor_time),
            memory_bytes: memory_bytes.min(self.memory_bytes),
        }
    }
}
