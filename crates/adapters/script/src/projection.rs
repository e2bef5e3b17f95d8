//! Does one job of a projection, in a runtime of its own.

use std::borrow::Cow;
use std::rc::Rc;
use std::time::{Duration, Instant};

use leat_app::ports::ScriptError;
use leat_domain::index::ScriptFault;
use leat_domain::projection::{
    Declaration, EMITTED_BYTES_MAX, EMITTED_EVENTS_MAX, Fault, Input, Job, LOG_LINES_KEPT, Output,
    PARTITION_BYTES_MAX, Partition, ROOT, SHARED, Task,
};
use leat_domain::{ContentType, EVENT_OVERHEAD_BYTES, Timestamp, json};
use rquickjs::context::EvalOptions;
use rquickjs::convert::List;
use rquickjs::{Context, Ctx, Error, Exception, Function, Object, Runtime, Value};

use crate::batch::Progress;
use crate::budget::Budget;
use crate::engine_error;
use crate::limits::STACK_BYTES;
use crate::protocol::ProjectionRequest;

/// After this long, or this much output, the worker replies with what it has.
const JOB_TIME: Duration = Duration::from_millis(250);
const JOB_BYTES_MAX: usize = 4 << 20;
/// What the script is called in the stack of an error.
const FILE_NAME: &str = "query.js";

type Emit = List<(String, String, String, Option<String>)>;
type Changed = Vec<(String, Partition)>;
type Handled = List<(String, Option<String>, Vec<Emit>)>;

/// Leaves the outcome in `progress`. Returns whether it might be another with a larger heap.
pub fn project(request: &ProjectionRequest, progress: &Progress) -> Result<bool, ScriptError> {
    let ProjectionRequest { job, limits, full_memory_bytes } = request;
    let runtime = Runtime::new().map_err(engine_error)?;
    runtime.set_max_stack_size(STACK_BYTES);
    let budget = Rc::new(Budget::new(*limits));
    let polled = Rc::clone(&budget);
    runtime.set_interrupt_handler(Some(Box::new(move || polled.count_poll())));
    let context = Context::full(&runtime).map_err(engine_error)?;
    // Such a script could hide that it ran out of memory, and so give another result in a smaller heap.
    let may_catch = ["catch", "finally", "async", "Promise"].iter().any(|word| job.query.contains(word));
    runtime.set_memory_limit(if may_catch { *full_memory_bytes } else { limits.memory_bytes });
    context.with(|ctx| {
        let fault = |error: Error| {
            let thrown = ctx.catch();
            let line = thrown.as_exception().and_then(Exception::stack).and_then(|stack| line_in(&stack));
            if error.is_exception() {
                _ = ctx.throw(thrown);
            }
            match budget.fault(&ctx, error) {
                ScriptFault::Threw(message) => (Fault { line, ..Fault::new(message) }, false),
                ScriptFault::OverLimit(message) => (Fault { line, ..Fault::new(message) }, true),
            }
        };
        let over_steps = || budget.check_steps().map_err(|_| Error::Unknown);
        progress.begin_projecting(limits.processor_time);
        let mut script = match Script::declare(&ctx, job, progress) {
            Ok(script) => script,
            Err(error) => {
                let (fault, _) = fault(error);
                progress.lock().projected.fault = Some(fault);
                return;
            }
        };
        let began = Instant::now();
        for (index, input) in job.inputs.iter().enumerate() {
            budget.restart(0);
            progress.begin_projecting(limits.processor_time);
            if let Err(error) = script.take(index, input, &over_steps) {
                // A limit counts only in a new runtime, whose heap holds nothing of earlier events.
                let (fault, is_limit) = fault(error);
                progress.lock().projected.fault = (index == 0 || !is_limit).then_some(fault);
                break;
            }
            if began.elapsed() > JOB_TIME || script.bytes > JOB_BYTES_MAX {
                break;
            }
        }
    });
    Ok(budget.lacked_memory.get())
}

/// The line of the innermost frame that is the script's.
fn line_in(stack: &str) -> Option<u32> {
    let (_, place) = stack.split_once(&format!("{FILE_NAME}:"))?;
    place.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

struct Script<'js, 'a> {
    ctx: Ctx<'js>,
    job: &'a Job,
    progress: &'a Progress,
    declaration: Declaration,
    event: Function<'js>,
    partition: Function<'js>,
    handle: Function<'js>,
    result: Function<'js>,
    /// Of the states and the outputs so far.
    bytes: usize,
}

impl<'js, 'a> Script<'js, 'a> {
    fn declare(ctx: &Ctx<'js>, job: &'a Job, progress: &'a Progress) -> Result<Self, Error> {
        let shared = progress.clone();
        let log = Function::new(ctx.clone(), move |line: String| {
            let lines = &mut shared.lock().projected.log;
            lines.drain(..lines.len().saturating_sub(LOG_LINES_KEPT - 1));
            lines.push(line);
        })?;
        let install: Function = ctx.eval(include_str!("projection.js"))?;
        let api: Object = install.call((log, EMITTED_EVENTS_MAX, EMITTED_BYTES_MAX))?;
        let mut options = EvalOptions::default();
        (options.strict, options.filename) = (false, Some(FILE_NAME.to_owned()));
        ctx.eval_with_options::<Value, _>(job.query.trim_start_matches('\u{feff}'), options)?;
        let declared: String = api.get::<_, Function>("declare")?.call(())?;
        let declaration: Declaration = json::parse(declared.as_bytes()).map_err(|_| {
            Exception::throw_type(ctx, "the script has changed the built-ins that describe it")
        })?;
        let mut state = progress.lock();
        state.projected.declaration = (job.task == Task::Declare).then(|| declaration.clone());
        // Every job declares the script again.
        state.projected.log.clear();
        drop(state);
        Ok(Self {
            ctx: ctx.clone(),
            job,
            progress,
            declaration,
            event: api.get("event")?,
            partition: api.get("partition")?,
            handle: api.get("handle")?,
            result: api.get("result")?,
            bytes: 0,
        })
    }

    /// Adds the input to the outcome, or changes nothing in it.
    fn take(
        &mut self,
        index: usize,
        input: &Input,
        check_steps: &dyn Fn() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let event = if input.is_deletion { Value::new_null(self.ctx.clone()) } else { self.event(input)? };
        let is_skipped = event.is_null() && !input.is_deletion;
        let (mut key, mut changed, mut outputs) = (None, Vec::new(), Vec::new());
        if !is_skipped && self.job.task == Task::Partition {
            key = self.partition.call::<_, Option<String>>((event,))?;
            self.bytes += key.as_ref().map_or(0, String::len);
        } else if !is_skipped {
            (changed, outputs) = self.handle(event, input.partition.as_deref().unwrap_or(ROOT))?;
        }
        // Some built-ins, such as the constructor of a promise, can swallow the interruption.
        check_steps()?;
        let outcome = &mut self.progress.lock().projected;
        if self.job.task == Task::Partition {
            outcome.keys.push(key);
        }
        for (name, partition) in changed {
            self.bytes += partition.bytes();
            self.bytes -= outcome.partitions.insert(name, partition).map_or(0, |old| old.bytes());
        }
        outcome.outputs.extend(outputs.into_iter().map(|output| (index, output)));
        outcome.count = index + 1;
        Ok(())
    }

    fn event(&self, input: &Input) -> Result<Value<'js>, Error> {
        let event = &input.event;
        let link_metadata = input.link.as_ref().map_or(&[][..], |link| &link.metadata[..]);
        let texts = (text(&event.data), text(&event.metadata), text(link_metadata));
        self.event.call((
            event.stream.as_str(),
            event.revision.0 as f64,
            event.event_type.as_str(),
            event.id.to_string(),
            iso_8601(input.record().created),
            event.content_type == ContentType::Json,
            List((&*texts.0, &*texts.1, &*texts.2, input.partition.as_deref().unwrap_or(ROOT))),
        ))
    }

    fn stored(&self, name: &str) -> Option<Partition> {
        self.progress.lock().projected.partitions.get(name).or(self.job.partitions.get(name)).cloned()
    }

    /// Returns the partitions that have changed, and the outputs.
    fn handle(&mut self, event: Value<'js>, name: &str) -> Result<(Changed, Vec<Output>), Error> {
        let Declaration { shares_state, transforms, writes_results, .. } = self.declaration;
        let (old, old_shared) = (self.stored(name), shares_state.then(|| self.stored(SHARED)).flatten());
        let old_state = old.as_ref().map(|old| old.state.as_str());
        let old_shared = old_shared.as_ref().map(|old| old.state.as_str());
        let List((state, shared, emitted)): Handled =
            self.handle.call((event, name, old_state, old_shared))?;
        let (mut changed, mut outputs) = (Vec::new(), Vec::new());
        for List((stream, event_type, data, metadata)) in emitted {
            self.bytes +=
                EVENT_OVERHEAD_BYTES + stream.len() + data.len() + metadata.as_ref().map_or(0, String::len);
            outputs.push(Output::Event { stream, event_type, data, metadata });
        }
        if old_state != Some(state.as_str()) {
            let new =
                Partition { result: if transforms { self.result.call((&*state,))? } else { None }, state };
            let shown = |partition: &Partition| match transforms {
                true => partition.result.clone(),
                false => Some(partition.state.clone()).filter(|state| state != "null"),
            };
            if writes_results && shown(&new) != old.as_ref().and_then(shown) {
                self.bytes += EVENT_OVERHEAD_BYTES + new.bytes();
                outputs.push(Output::Result(shown(&new)));
            }
            changed.push((name.to_owned(), new));
        }
        if let Some(state) = shared.filter(|shared| old_shared != Some(shared.as_str())) {
            changed.push((SHARED.to_owned(), Partition { state, result: None }));
        }
        if changed.iter().any(|(_, partition)| partition.bytes() > PARTITION_BYTES_MAX) {
            return Err(Exception::throw_range(
                &self.ctx,
                "a state and its result must be under 16 MiB together",
            ));
        }
        Ok((changed, outputs))
    }
}

fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(json::without_bom(bytes))
}

/// With seven decimals, as in KurrentDB.
fn iso_8601(time: Timestamp) -> String {
    let since_1970 = Duration::from_micros(time.0.try_into().unwrap_or_default());
    humantime::format_rfc3339_micros(std::time::UNIX_EPOCH + since_1970).to_string().replace('Z', "0Z")
}
