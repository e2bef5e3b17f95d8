//! One index's scripts in a QuickJS runtime of their own.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;

use leat_app::ports::ScriptError;
use leat_domain::Event;
use leat_domain::index::{Evaluation, IndexDefinition, IndexError, Returned, Script, ScriptFault};
use rquickjs::context::EvalOptions;
use rquickjs::{Coerced, Context, Ctx, Error, Function, Persistent, Runtime, Value};

use crate::record::{self, Current};
use crate::{Limits, STACK_BYTES, engine_error};

/// QuickJS calls the interrupt handler once in this many steps.
const STEPS_PER_POLL: u64 = 10_000;

type Saved = Persistent<Function<'static>>;

struct Functions {
    next_record: Saved,
    skip: Persistent<Value<'static>>,
    filter: Option<Saved>,
    selectors: Vec<Saved>,
}

pub struct Sandbox {
    // Before `context`, to be dropped first: QuickJS must not be freed while its values are held.
    functions: Functions,
    context: Context,
    definition: Arc<IndexDefinition>,
    current: Current,
    budget: Rc<Budget>,
}

impl Sandbox {
    pub fn new(limits: Limits, definition: Arc<IndexDefinition>) -> Result<Self, ScriptError> {
        let runtime = Runtime::new().map_err(engine_error)?;
        runtime.set_memory_limit(limits.memory_bytes);
        runtime.set_max_stack_size(STACK_BYTES);
        let context = Context::full(&runtime).map_err(engine_error)?;
        let budget = Rc::new(Budget { limits, steps: Cell::new(0) });
        let polled = Rc::clone(&budget);
        runtime.set_interrupt_handler(Some(Box::new(move || polled.count_poll())));

        let current = Current::default();
        let functions = context.with(|ctx| {
            let next_record = Persistent::save(&ctx, record::install(&ctx, &current).map_err(engine_error)?);
            let skip = Persistent::save(&ctx, ctx.globals().get::<_, Value>("skip").map_err(engine_error)?);
            let compile = |script: Script, source: &str| match compile(&ctx, &budget, source) {
                Ok(function) => Ok(Persistent::save(&ctx, function)),
                Err(cause) => Err(ScriptError::Refused(IndexError::Script {
                    script: definition.describe(script),
                    cause,
                })),
            };
            let filter = definition.filter().map(|source| compile(Script::Filter, source)).transpose()?;
            let mut selectors = Vec::new();
            for (number, field) in definition.fields().iter().enumerate() {
                selectors.push(compile(Script::Selector(number), &field.selector)?);
            }
            Ok::<_, ScriptError>(Functions { next_record, skip, filter, selectors })
        })?;
        Ok(Self { functions, context, definition, current, budget })
    }

    /// An event that exceeds a limit is evaluated again in a new runtime, and only that result counts. In a used
    /// runtime, earlier events may have filled the heap and advanced QuickJS's countdown to the next poll.
    pub fn evaluate(&mut self, event: Event) -> Result<Evaluation, ScriptError> {
        self.current.replace(Some(event));
        // A used countdown can save an event one poll. Charging for that poll up front means that an event within the
        // limit here is within it in any runtime.
        let evaluation = self.evaluate_current(STEPS_PER_POLL);
        if !matches!(evaluation, Evaluation::Halt(_)) {
            return Ok(evaluation);
        }
        let event = self.current.take();
        *self = Self::new(self.budget.limits, Arc::clone(&self.definition))?;
        self.current.replace(event);
        Ok(self.evaluate_current(0))
    }

    fn evaluate_current(&self, steps_charged: u64) -> Evaluation {
        self.budget.steps.set(steps_charged);
        self.context.with(|ctx| {
            let mut record = None;
            self.definition.evaluate(|script| {
                let returned =
                    self.run(&ctx, script, &mut record).map_err(|error| self.budget.fault(&ctx, error))?;
                // Some built-ins, such as the constructor of a promise, can swallow the interruption.
                self.budget.check_steps()?;
                Ok(returned)
            })
        })
    }

    /// `record` is made for an event's first script, and shared by the others.
    fn run<'js>(
        &self,
        ctx: &Ctx<'js>,
        script: Script,
        record: &mut Option<Value<'js>>,
    ) -> Result<Returned, Error> {
        let record = match record {
            Some(record) => record,
            None => record.insert(self.functions.next_record.clone().restore(ctx)?.call(())?),
        };
        let function = match script {
            Script::Filter => self.functions.filter.as_ref().expect("only a filter that exists is run"),
            Script::Selector(number) => &self.functions.selectors[number],
        };
        let value: Value = function.clone().restore(ctx)?.call((record.clone(),))?;
        if value == self.functions.skip.clone().restore(ctx)? { Ok(Returned::Skip) } else { returned(&value) }
    }
}

/// Compiles `source` to a function of one parameter, or says why it is not one.
fn compile<'js>(ctx: &Ctx<'js>, budget: &Budget, source: &str) -> Result<Function<'js>, String> {
    let explain = |error: Error| {
        let (ScriptFault::Threw(cause) | ScriptFault::OverLimit(cause)) = budget.fault(ctx, error);
        cause
    };
    let mut options = EvalOptions::default();
    options.strict = false;
    // The line break keeps a comment at the end from swallowing the bracket.
    let expression = format!("({}\n)", source.trim_end().trim_end_matches(';'));
    let value: Value = ctx.eval_with_options(expression, options).map_err(explain)?;
    let Some(function) = value.as_function() else {
        return Err(format!("it is {}", returned(&value).map_err(explain)?));
    };
    match function.get::<_, i32>("length").map_err(explain)? {
        1 => Ok(function.clone()),
        parameters => Err(format!("it has {parameters} parameters")),
    }
}

fn returned(value: &Value<'_>) -> Result<Returned, Error> {
    Ok(if value.type_of().is_void() {
        Returned::Null
    } else if let Some(flag) = value.as_bool() {
        Returned::Boolean(flag)
    } else if let Some(number) = value.as_number() {
        Returned::Number(number)
    } else if let Some(text) = value.as_string() {
        Returned::Text(text.to_string_lossy()?)
    } else if value.is_big_int() {
        Returned::BigInt(value.get::<Coerced<String>>()?.0)
    } else {
        Returned::Other(value.type_name())
    })
}

/// Counts the steps of the current event, and tells a limit from an ordinary exception.
struct Budget {
    limits: Limits,
    steps: Cell<u64>,
}

impl Budget {
    /// Returns true to interrupt the script.
    fn count_poll(&self) -> bool {
        self.steps.set(self.steps.get() + STEPS_PER_POLL);
        self.check_steps().is_err()
    }

    fn check_steps(&self) -> Result<(), ScriptFault> {
        if self.steps.get() > self.limits.steps {
            return Err(ScriptFault::OverLimit(format!("it took more than {} steps", self.limits.steps)));
        }
        Ok(())
    }

    /// Classifies `error`, and takes the pending exception if there is one.
    fn fault(&self, ctx: &Ctx<'_>, error: Error) -> ScriptFault {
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
            ScriptFault::OverLimit(format!(
                "it needed more than {} MiB of memory",
                self.limits.memory_bytes >> 20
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
