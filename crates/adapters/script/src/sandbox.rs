//! One index's scripts in a QuickJS runtime of their own.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use leat_app::ports::ScriptError;
use leat_domain::Event;
use leat_domain::index::{FieldType, FieldValue, IndexDefinition, IndexError, IndexField, IndexKey, Verdict};
use rquickjs::context::EvalOptions;
use rquickjs::{Coerced, Context, Ctx, Error, Function, Persistent, Runtime, Type, Value};

use crate::record::{self, Current};
use crate::{QuickJs, SCRIPT_STACK_BYTES, engine_error};

const FILTER: &str = "the filter";

/// Why a script gave no answer.
pub enum Fault {
    /// It threw, or returned what it must not.
    Wrong(String),
    /// It ran out of time or memory.
    Exhausted(String),
}

impl Fault {
    pub fn into_message(self) -> String {
        let (Self::Wrong(message) | Self::Exhausted(message)) = self;
        message
    }

    fn in_script(self, script: &str) -> Self {
        match self {
            Self::Wrong(cause) => Self::Wrong(format!("{script} failed: {cause}")),
            Self::Exhausted(cause) => Self::Exhausted(format!("{script} failed: {cause}")),
        }
    }
}

type Kept = Persistent<Function<'static>>;

struct Functions {
    next_record: Kept,
    skip: Persistent<Value<'static>>,
    filter: Option<Kept>,
    selectors: Vec<Kept>,
}

/// What a selector chose.
enum Selection {
    Key(IndexKey),
    Nothing,
    Skip,
}

pub struct Sandbox {
    // Before `context`, to be dropped first: QuickJS must not be freed while its values are held.
    functions: Functions,
    context: Context,
    definition: Arc<IndexDefinition>,
    current: Current,
    watch: Rc<Watch>,
}

impl Sandbox {
    pub fn new(limits: QuickJs, definition: Arc<IndexDefinition>) -> Result<Self, ScriptError> {
        let runtime = Runtime::new().map_err(engine_error)?;
        runtime.set_memory_limit(limits.memory_bytes);
        runtime.set_max_stack_size(SCRIPT_STACK_BYTES);
        let context = Context::full(&runtime).map_err(engine_error)?;
        let watch = Rc::new(Watch { limits, began: Cell::new(None), interrupted: Cell::new(false) });
        let polled = Rc::clone(&watch);
        runtime.set_interrupt_handler(Some(Box::new(move || polled.is_overdue())));

        let current = Current::default();
        let functions = context.with(|ctx| {
            let next_record = Persistent::save(&ctx, record::install(&ctx, &current).map_err(engine_error)?);
            let skip = Persistent::save(&ctx, ctx.globals().get::<_, Value>("skip").map_err(engine_error)?);
            let compile = |script: String, source: &str| match compile(&ctx, &watch, source) {
                Ok(function) => Ok(Persistent::save(&ctx, function)),
                Err(fault) => {
                    Err(ScriptError::Refused(IndexError::Script { script, cause: fault.into_message() }))
                }
            };
            let filter = definition.filter().map(|source| compile(FILTER.into(), source)).transpose()?;
            let selectors =
                definition.fields().iter().map(|field| compile(selector_of(field), &field.selector));
            Ok(Functions { next_record, skip, filter, selectors: selectors.collect::<Result<_, _>>()? })
        })?;
        Ok(Self { functions, context, definition, current, watch })
    }

    pub fn fresh(&self) -> Result<Self, ScriptError> {
        Self::new(self.watch.limits, Arc::clone(&self.definition))
    }

    pub fn judge(&self, event: &Arc<Event>) -> Result<Verdict, Fault> {
        self.current.replace(Some(Arc::clone(event)));
        self.watch.reset();
        let verdict = self.context.with(|ctx| self.run_scripts(&ctx));
        self.current.take();
        verdict
    }

    fn run_scripts<'js>(&self, ctx: &Ctx<'js>) -> Result<Verdict, Fault> {
        let fault = |error: Error| self.watch.explain(ctx, error);
        let call = |function: &Kept, argument: &Value<'js>| -> Result<Value<'js>, Fault> {
            function
                .clone()
                .restore(ctx)
                .and_then(|function| function.call((argument.clone(),)))
                .map_err(fault)
        };
        let skip = self.functions.skip.clone().restore(ctx).map_err(fault)?;
        let record = call(&self.functions.next_record, &skip)?;

        if let Some(filter) = &self.functions.filter {
            let passes = call(filter, &record).and_then(|answer| match answer.as_bool() {
                Some(passes) => Ok(passes),
                None if answer.type_of().is_void() || answer == skip => Ok(false),
                None => Err(wrong_type(&answer, "a boolean")),
            });
            if !passes.map_err(|fault| fault.in_script(FILTER))? {
                return Ok(Verdict::Excluded);
            }
        }

        let fields = self.definition.fields();
        let mut keys = Vec::with_capacity(fields.len());
        for (number, (field, selector)) in fields.iter().zip(&self.functions.selectors).enumerate() {
            let selection = call(selector, &record).and_then(|answer| match answer {
                _ if answer == skip => Ok(Selection::Skip),
                _ if answer.type_of().is_void() => Ok(Selection::Nothing),
                _ => match key(number, field.field_type, &answer).map_err(fault)? {
                    Some(key) => Ok(Selection::Key(key)),
                    None => Err(wrong_type(&answer, field.field_type)),
                },
            });
            match selection.map_err(|fault| fault.in_script(&selector_of(field)))? {
                Selection::Key(key) => keys.push(key),
                Selection::Nothing => {}
                Selection::Skip => return Ok(Verdict::Excluded),
            }
        }
        Ok(if keys.is_empty() && !fields.is_empty() { Verdict::Excluded } else { Verdict::Included(keys) })
    }
}

fn compile<'js>(ctx: &Ctx<'js>, watch: &Watch, source: &str) -> Result<Function<'js>, Fault> {
    let fault = |error: Error| watch.explain(ctx, error);
    let mut options = EvalOptions::default();
    options.strict = false;
    // The line break keeps a comment at the end from swallowing the bracket.
    let expression = format!("({}\n)", source.trim_end().trim_end_matches(';'));
    let value: Value = ctx.eval_with_options(expression, options).map_err(fault)?;
    let function = value.as_function().ok_or_else(|| Fault::Wrong(format!("it is {}", describe(&value))))?;
    match function.get::<_, i32>("length").map_err(fault)? {
        1 => Ok(function.clone()),
        parameters => Err(Fault::Wrong(format!("it has {parameters} parameters"))),
    }
}

/// `None` if the field's type cannot hold `value`.
fn key(field: usize, field_type: FieldType, value: &Value<'_>) -> Result<Option<IndexKey>, Error> {
    let key = |value: FieldValue<'_>| IndexKey::new(field, value);
    Ok(match (field_type, value.as_string()) {
        (FieldType::String, Some(text)) => Some(key(FieldValue::Text(&text.to_string_lossy()?))),
        (FieldType::String, None) => None,
        _ if value.is_big_int() => field_type.parse(&value.get::<Coerced<String>>()?.0).map(key),
        _ => value.as_number().and_then(|number| field_type.number(number)).map(key),
    })
}

fn selector_of(field: &IndexField) -> String {
    format!("the selector of field '{}'", field.name)
}

fn wrong_type(value: &Value<'_>, wanted: impl std::fmt::Display) -> Fault {
    Fault::Wrong(format!("it returned {}, which is not {wanted}", describe(value)))
}

fn describe(value: &Value<'_>) -> String {
    match (value.as_number(), value.type_of()) {
        (Some(number), _) => format!("the number {number:?}"),
        (None, Type::BigInt) => "a BigInt".to_owned(),
        (None, other) => format!("a value of type {other}"),
    }
}

/// Keeps the time limit. QuickJS asks it every 10,000 steps or so.
struct Watch {
    limits: QuickJs,
    /// From the first time it was asked, so that a quick script never reads the clock.
    began: Cell<Option<Instant>>,
    interrupted: Cell<bool>,
}

impl Watch {
    fn reset(&self) {
        self.began.set(None);
        self.interrupted.set(false);
    }

    fn is_overdue(&self) -> bool {
        let began = self.began.get().unwrap_or_else(Instant::now);
        self.began.set(Some(began));
        self.interrupted.set(began.elapsed() > self.limits.time_limit);
        self.interrupted.get()
    }

    /// Takes the pending exception, if `error` stands for one.
    fn explain(&self, ctx: &Ctx<'_>, error: Error) -> Fault {
        let thrown = ctx.catch();
        let message = match error {
            // With no memory left even for an error object, QuickJS throws null.
            Error::Exception if thrown.is_null() => None,
            Error::Exception => Some(text_of(ctx, &thrown)),
            Error::Allocation => None,
            other => Some(other.to_string()),
        };
        match message.filter(|message| !message.starts_with("InternalError: out of memory")) {
            _ if self.interrupted.get() => {
                Fault::Exhausted(format!("it ran for more than {:?}", self.limits.time_limit))
            }
            Some(message) => Fault::Wrong(message),
            None => Fault::Exhausted(format!("it needed more than {} MiB", self.limits.memory_bytes >> 20)),
        }
    }
}

/// The start of what was thrown. Turning it into text can run script, and so can fail in turn.
fn text_of(ctx: &Ctx<'_>, thrown: &Value<'_>) -> String {
    match thrown.get::<Coerced<String>>() {
        Ok(Coerced(text)) => text.chars().take(500).collect(),
        Err(_) => {
            ctx.catch();
            format!("it threw {}", describe(thrown))
        }
    }
}
