//! Counts the steps of the current event, and tells a limit from an ordinary exception.

use std::cell::Cell;

use leat_domain::index::ScriptFault;
use rquickjs::{Coerced, Ctx, Error, Value};

use crate::limits::{Limits, STACK_BYTES};

/// QuickJS calls the interrupt handler once in this many steps.
pub const STEPS_PER_POLL: u64 = 10_000;

pub struct Budget {
    limits: Cell<Limits>,
    steps: Cell<u64>,
    pub lacked_memory: Cell<bool>,
}

impl Budget {
    pub fn new(limits: Limits) -> Self {
        Self { limits: Cell::new(limits), steps: Cell::new(0), lacked_memory: Cell::new(false) }
    }

    pub fn limits(&self) -> Limits {
        self.limits.get()
    }

    pub fn set_limits(&self, limits: Limits) {
        self.limits.set(limits);
    }

    pub fn restart(&self, steps_charged: u64) {
        self.steps.set(steps_charged);
    }

    /// Returns true to interrupt the script.
    pub fn count_poll(&self) -> bool {
        self.steps.set(self.steps.get() + STEPS_PER_POLL);
        self.check_steps().is_err()
    }

    pub fn check_steps(&self) -> Result<(), ScriptFault> {
        if self.steps.get() > self.limits().steps {
            return Err(ScriptFault::OverLimit(format!("it took more than {} steps", self.limits().steps)));
        }
        Ok(())
    }

    /// Classifies `error`, and takes the pending exception if there is one.
    pub fn fault(&self, ctx: &Ctx<'_>, error: Error) -> ScriptFault {
        let thrown = ctx.catch();
        let message = if error.is_exception() { text_of(ctx, &thrown) } else { error.to_string() };
        if let Err(fault) = self.check_steps() {
            return fault;
        }
        // QuickJS reports the memory and stack limits as plain errors. With no memory left for an error, it throws
        // null.
        let is_reported = |prefix: &str| thrown.is_error() && message.starts_with(prefix);
        let threw_null = error.is_exception() && thrown.is_null();
        if matches!(error, Error::Allocation) || threw_null || is_reported("InternalError: out of memory") {
            self.lacked_memory.set(true);
            ScriptFault::OverLimit(format!(
                "it needed more than {} MiB of memory",
                self.limits().memory_bytes >> 20
            ))
        } else if is_reported("RangeError: Maximum call stack size exceeded") {
            ScriptFault::OverLimit(format!("it needed more than {} MiB of stack", STACK_BYTES >> 20))
        } else {
            ScriptFault::Threw(message)
        }
    }
}

/// The first 500 characters of what was thrown. Converting it to text can run script, and so can fail too.
fn text_of(ctx: &Ctx<'_>, thrown: &Value<'_>) -> String {
    match thrown.get::<Coerced<String>>() {
        Ok(Coerced(text)) => text.chars().take(500).collect(),
        // Converting an error to text fails when the heap is full.
        Err(_) => match ctx.catch() {
            second if second.is_null() => "InternalError: out of memory".to_owned(),
            _ => format!("it threw a value of type {}", thrown.type_name()),
        },
    }
}
