//! Evaluates one request: each event in turn, for every index that has yet to see it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use leat_app::ports::ScriptError;
use leat_domain::Event;
use leat_domain::index::{Evaluated, Evaluation, FailureCause, IndexDefinition, IndexError};
use leat_domain::projection::{Fault, Outcome};

use crate::engine_error;
use crate::protocol::Request;
use crate::sandbox::Sandbox;

/// After this long, or this many keys and failures, the worker replies with what it has, so that a slow build saves its
/// progress and a reply stays small.
const BATCH_TIME: Duration = Duration::from_millis(250);
const BATCH_RESULTS_MAX: usize = 20_000;
/// An index that takes longer than this of one batch is slow.
const INDEX_TIME: Duration = Duration::from_millis(100);

/// The batch under way. It is shared, so that the results so far can be sent even if a script is stuck.
#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<State>>);

#[derive(Default)]
pub struct State {
    /// Goes up with each compilation and evaluation.
    pub task: u64,
    running: Option<Task>,
    answers: Vec<Evaluated>,
    /// Set during a projection's job, to the processor time that each of its events may take.
    projection_time: Option<Duration>,
    pub projected: Outcome,
}

#[derive(Clone, Copy)]
struct Task {
    index: usize,
    /// `None` for a compilation.
    event: Option<usize>,
    is_alone: bool,
    time_limit: Duration,
}

impl Progress {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a panic ends the process")
    }

    /// Call this before a projection's script is compiled, and before each of its events.
    pub fn begin_projecting(&self, time_limit: Duration) {
        let mut state = self.lock();
        state.task += 1;
        state.projection_time = Some(time_limit);
    }

    fn run<T>(&self, task: Task, work: impl FnOnce() -> T) -> (T, MutexGuard<'_, State>) {
        let mut state = self.lock();
        state.task += 1;
        state.running = Some(task);
        drop(state);
        let result = work();
        let mut state = self.lock();
        state.running = None;
        (result, state)
    }
}

impl State {
    pub fn take_projected(&mut self) -> Outcome {
        self.projection_time = None;
        std::mem::take(&mut self.projected)
    }

    /// The batch's outcome, if `used` is more time than the running task may have.
    pub fn give_up_after(&mut self, used: Duration) -> Option<Result<Vec<Evaluated>, ScriptError>> {
        if let Some(limit) = self.projection_time.filter(|&limit| used > limit) {
            self.projected.fault = Some(Fault::new(format!("it used more than {limit:?} of processor time")));
            return Some(Ok(Vec::new()));
        }
        let task = self.running.filter(|task| used > task.time_limit)?;
        let over_limit = format!("more than {:?} of processor time", task.time_limit);
        let answer = &mut self.answers[task.index];
        answer.is_slow = true;
        if task.is_alone {
            let Some(event) = task.event else {
                let cause = format!("compiling them used {over_limit}");
                return Some(Err(ScriptError::Refused(IndexError::Script {
                    script: "each script".into(),
                    cause,
                })));
            };
            let cause = FailureCause::new(None, &format!("the scripts used {over_limit}"));
            answer.results.push((event, Evaluation::Halt(cause)));
        }
        Some(Ok(std::mem::take(&mut self.answers)))
    }
}

#[derive(Default)]
pub struct Evaluator {
    definitions: HashMap<usize, Arc<IndexDefinition>>,
    sandbox: Option<Sandbox>,
}

impl Evaluator {
    pub fn evaluate(
        &mut self,
        request: &Request,
        progress: &Progress,
    ) -> Result<Vec<Evaluated>, ScriptError> {
        progress.lock().answers = vec![Evaluated::default(); request.indexes.len()];
        let task = |index: usize, event: Option<usize>| Task {
            index,
            event,
            is_alone: request.is_alone,
            time_limit: request.limits.processor_time,
        };
        self.load(request)?;
        let sandbox = match &mut self.sandbox {
            Some(sandbox) => sandbox,
            none => none.insert(Sandbox::new()?),
        };
        sandbox.begin_batch(request);

        // How long each index has taken, or `None` once it has no further part in this batch.
        let mut spent = vec![Some(Duration::ZERO); request.indexes.len()];
        for (number, index) in request.indexes.iter().enumerate() {
            let definition =
                self.definitions.get(&index.key).ok_or_else(|| engine_error("an unknown index"))?;
            let (compiled, mut state) =
                progress.run(task(number, None), || sandbox.compile(index.key, definition));
            match compiled {
                Ok(()) => {}
                Err(error) if request.is_alone => return Err(error),
                Err(_) => {
                    state.answers[number].is_slow = true;
                    spent[number] = None;
                }
            }
        }

        let (began, mut result_count) = (Instant::now(), 0);
        for (place, event) in request.events.iter().enumerate() {
            sandbox.begin_event(event)?;
            for (number, index) in request.indexes.iter().enumerate() {
                let Some(before) = spent[number] else { continue };
                let started = Instant::now();
                let (evaluation, mut state) = progress.run(task(number, Some(place)), || {
                    if event.position <= index.after {
                        return Ok(Evaluation::EXCLUDED);
                    }
                    evaluate_within_limits(sandbox, request, index.key, event)
                });
                let (evaluation, total) = (evaluation?, before + started.elapsed());
                let is_halt = matches!(evaluation, Evaluation::Halt(_));
                let answer = &mut state.answers[number];
                answer.is_slow = is_halt || total > INDEX_TIME;
                let is_done = is_halt || (answer.is_slow && !request.is_alone);
                spent[number] = (!is_done).then_some(total);
                // Only the full limits can halt an index.
                if is_halt && !request.is_alone {
                    continue;
                }
                answer.count = place + 1;
                if evaluation != Evaluation::EXCLUDED {
                    result_count += weight(&evaluation);
                    answer.results.push((place, evaluation));
                }
            }
            if began.elapsed() > BATCH_TIME
                || result_count > BATCH_RESULTS_MAX
                || spent.iter().all(Option::is_none)
            {
                break;
            }
        }
        Ok(std::mem::take(&mut progress.lock().answers))
    }

    /// Whether the last batch has met the heap's limit.
    pub fn lacked_memory(&self) -> bool {
        self.sandbox.as_ref().is_some_and(Sandbox::lacked_memory)
    }

    /// Keeps the definitions that `request` names, and no others.
    fn load(&mut self, request: &Request) -> Result<(), ScriptError> {
        let before = std::mem::take(&mut self.definitions);
        for index in &request.indexes {
            let definition = match &index.definition {
                Some(json) => Some(Arc::new(IndexDefinition::from_json(json).map_err(engine_error)?)),
                None => before.get(&index.key).cloned(),
            };
            self.definitions.extend(definition.map(|definition| (index.key, definition)));
        }
        if let Some(sandbox) = &mut self.sandbox {
            sandbox.retain(|key| self.definitions.contains_key(&key));
        }
        Ok(())
    }
}

/// An index that is alone and passes a limit is evaluated again in a new runtime, and only that result counts. In a
/// used runtime, earlier events may have filled the heap and advanced QuickJS's countdown to the next poll.
fn evaluate_within_limits(
    sandbox: &mut Sandbox,
    request: &Request,
    key: usize,
    event: &Arc<Event>,
) -> Result<Evaluation, ScriptError> {
    let evaluation = sandbox.evaluate(key)?;
    if !matches!(evaluation, Evaluation::Halt(_)) {
        return Ok(evaluation);
    }
    let definition = sandbox.definition(key)?;
    if !request.is_alone {
        // Its globals may be what fills the heap.
        sandbox.retain(|other| other != key);
        return Ok(evaluation);
    }
    *sandbox = Sandbox::new()?;
    sandbox.begin_batch(request);
    sandbox.compile(key, &definition)?;
    sandbox.begin_event(event)?;
    sandbox.evaluate_first(key)
}

fn weight(evaluation: &Evaluation) -> usize {
    match evaluation {
        Evaluation::Included { keys, failures } => 1 + keys.len() + failures.len(),
        Evaluation::Excluded { failures } => failures.len(),
        Evaluation::Halt(_) => 1,
    }
}
