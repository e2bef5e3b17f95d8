//! A QuickJS runtime in which each index's scripts have a context, and so globals and built-ins, of their own.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use leat_app::ports::ScriptError;
use leat_domain::Event;
use leat_domain::index::{Evaluation, IndexDefinition, IndexError, Returned, Script, ScriptFault};
use rquickjs::context::EvalOptions;
use rquickjs::{Coerced, Context, Ctx, Error, Function, Persistent, Runtime, Value};

use crate::budget::{Budget, STEPS_PER_POLL};
use crate::engine_error;
use crate::limits::{LIMITS, STACK_BYTES};
use crate::protocol::Request;
use crate::record::{self, Current};

/// What an index has made of a larger event is freed before the next index runs.
const HELD_EVENT_BYTES_MAX: usize = 16 << 10;

type Saved = Persistent<Function<'static>>;

// In both structs, values come before their context, to be dropped first: QuickJS must not be freed while they are held.
struct Scripts {
    next_record: Saved,
    skip: Persistent<Value<'static>>,
    filter: Option<Saved>,
    selectors: Vec<Saved>,
    context: Context,
    definition: Arc<IndexDefinition>,
    /// Such scripts could hide that they ran out of memory, and so give another result in a smaller heap.
    may_catch: bool,
}

/// The record that parses each event once for all indexes. No script sees it.
struct SharedRecord {
    next_record: Saved,
    current: Option<Persistent<Value<'static>>>,
    context: Context,
}

pub struct Sandbox {
    scripts: HashMap<usize, Scripts>,
    shared: SharedRecord,
    runtime: Runtime,
    current: Current,
    budget: Rc<Budget>,
    full_memory_bytes: usize,
    is_shared: bool,
}

impl Sandbox {
    pub fn new() -> Result<Self, ScriptError> {
        let runtime = Runtime::new().map_err(engine_error)?;
        runtime.set_max_stack_size(STACK_BYTES);
        let budget = Rc::new(Budget::new(LIMITS));
        let polled = Rc::clone(&budget);
        runtime.set_interrupt_handler(Some(Box::new(move || polled.count_poll())));
        let current = Current::default();
        let context = Context::full(&runtime).map_err(engine_error)?;
        let next_record = context.with(|ctx| install_record(&ctx, &current))?;
        Ok(Self {
            scripts: HashMap::new(),
            shared: SharedRecord { next_record, current: None, context },
            runtime,
            current,
            budget,
            full_memory_bytes: LIMITS.memory_bytes,
            is_shared: false,
        })
    }

    pub fn begin_batch(&mut self, request: &Request) {
        self.budget.set_limits(request.limits);
        self.budget.lacked_memory.set(false);
        self.full_memory_bytes = request.full_memory_bytes;
        self.is_shared = request.indexes.len() > 1;
    }

    pub fn lacked_memory(&self) -> bool {
        self.budget.lacked_memory.get()
    }

    /// Does nothing if `key` is compiled already.
    pub fn compile(&mut self, key: usize, definition: &Arc<IndexDefinition>) -> Result<(), ScriptError> {
        if self.scripts.contains_key(&key) {
            return Ok(());
        }
        self.lift_limits();
        let context = Context::full(&self.runtime).map_err(engine_error)?;
        let next_record = context.with(|ctx| install_record(&ctx, &self.current))?;
        let mut sources =
            definition.filter().into_iter().chain(definition.fields().iter().map(|field| &*field.selector));
        let may_catch = sources.any(|source| source.contains("catch") || source.contains("finally"));
        self.apply_limits(may_catch, 0);
        let (skip, filter, selectors) = context.with(|ctx| {
            let skip = Persistent::save(&ctx, ctx.globals().get::<_, Value>("skip").map_err(engine_error)?);
            let compile = |script: Script, source: &str| match compile(&ctx, &self.budget, source) {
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
            Ok::<_, ScriptError>((skip, filter, selectors))
        })?;
        let definition = definition.clone();
        self.scripts
            .insert(key, Scripts { next_record, skip, filter, selectors, context, definition, may_catch });
        Ok(())
    }

    /// Frees the scripts of the other indexes.
    pub fn retain(&mut self, mut is_kept: impl FnMut(usize) -> bool) {
        let before = self.scripts.len();
        self.scripts.retain(|&key, _| is_kept(key));
        if self.scripts.len() < before {
            self.runtime.run_gc();
        }
    }

    pub fn definition(&self, key: usize) -> Result<Arc<IndexDefinition>, ScriptError> {
        Ok(self.scripts(key)?.definition.clone())
    }

    pub fn begin_event(&mut self, event: &Arc<Event>) -> Result<(), ScriptError> {
        self.current.replace(Some(event.clone()));
        self.shared.current = None;
        if self.is_shared {
            self.lift_limits();
            let record = self.shared.context.with(|ctx| {
                let record: Value = self.shared.next_record.clone().restore(&ctx)?.call(())?;
                Ok::<_, Error>(Persistent::save(&ctx, record))
            });
            self.shared.current = Some(record.map_err(engine_error)?);
        }
        Ok(())
    }

    pub fn evaluate(&self, key: usize) -> Result<Evaluation, ScriptError> {
        // A used countdown can save an event one poll. Charging for that poll up front means that an event within the
        // limit here is within it in any runtime.
        Ok(self.evaluate_scripts(self.scripts(key)?, STEPS_PER_POLL))
    }

    /// For the first event of a new sandbox.
    pub fn evaluate_first(&self, key: usize) -> Result<Evaluation, ScriptError> {
        Ok(self.evaluate_scripts(self.scripts(key)?, 0))
    }

    fn scripts(&self, key: usize) -> Result<&Scripts, ScriptError> {
        self.scripts.get(&key).ok_or_else(|| engine_error("an index is not compiled"))
    }

    fn apply_limits(&self, may_catch: bool, steps_charged: u64) {
        self.budget.restart(steps_charged);
        let memory_bytes = if may_catch { self.full_memory_bytes } else { self.budget.limits().memory_bytes };
        self.runtime.set_memory_limit(memory_bytes);
    }

    /// For Leat's own code, which must not fail for what the last script has used.
    fn lift_limits(&self) {
        self.budget.restart(0);
        self.runtime.set_memory_limit(0);
    }

    fn evaluate_scripts(&self, scripts: &Scripts, steps_charged: u64) -> Evaluation {
        self.apply_limits(scripts.may_catch, steps_charged);
        let is_large =
            self.current.borrow().as_ref().is_some_and(|event| event.weight() > HELD_EVENT_BYTES_MAX);
        scripts.context.with(|ctx| {
            let mut record = None;
            let evaluation = scripts.definition.evaluate(|script| {
                let returned = self.run(&ctx, scripts, script, &mut record);
                let returned = returned.map_err(|error| self.budget.fault(&ctx, error))?;
                // Some built-ins, such as the constructor of a promise, can swallow the interruption.
                self.budget.check_steps()?;
                Ok(returned)
            });
            if is_large && self.next_record(&ctx, scripts).is_err() {
                ctx.catch();
            }
            evaluation
        })
    }

    /// Makes the index's record forget what it has parsed, and returns it.
    fn next_record<'js>(&self, ctx: &Ctx<'js>, scripts: &Scripts) -> Result<Value<'js>, Error> {
        let shared = self.shared.current.clone().map(|record| record.restore(ctx)).transpose()?;
        scripts.next_record.clone().restore(ctx)?.call((shared,))
    }

    /// `record` is made for an event's first script, and shared by the others.
    fn run<'js>(
        &self,
        ctx: &Ctx<'js>,
        scripts: &Scripts,
        script: Script,
        record: &mut Option<Value<'js>>,
    ) -> Result<Returned, Error> {
        let record = match record {
            Some(record) => record,
            None => record.insert(self.next_record(ctx, scripts)?),
        };
        let function = match script {
            Script::Filter => scripts.filter.as_ref().expect("only a filter that exists is run"),
            Script::Selector(number) => &scripts.selectors[number],
        };
        let value: Value = function.clone().restore(ctx)?.call((record.clone(),))?;
        if value == scripts.skip.clone().restore(ctx)? { Ok(Returned::Skip) } else { returned(&value) }
    }
}

fn install_record(ctx: &Ctx<'_>, current: &Current) -> Result<Saved, ScriptError> {
    Ok(Persistent::save(ctx, record::install(ctx, current).map_err(engine_error)?))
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
    } else if let Some(view) = value.as_proxy() {
        Returned::Other(view.target()?.type_name())
    } else {
        Returned::Other(value.type_name())
    })
}
