//! Shows an event to scripts as KurrentDB's record.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use leat_domain::{ContentType, Event};
use rquickjs::{Ctx, Exception, Function, IntoJs, Object, Result, Value};

/// The event that the record stands for.
pub type Current = Rc<RefCell<Option<Arc<Event>>>>;

type Getter = for<'js> fn(&Ctx<'js>, &Event) -> Result<Value<'js>>;

const GETTERS: [(&str, Getter); 9] = [
    ("id", |ctx, event| event.id.to_string().into_js(ctx)),
    ("millis", |ctx, event| (event.created.0.div_euclid(1000) as f64).into_js(ctx)),
    ("stream", |ctx, event| event.stream.as_str().into_js(ctx)),
    ("revision", |ctx, event| (event.revision.0 as f64).into_js(ctx)),
    ("position", |ctx, event| (event.position.0 as f64).into_js(ctx)),
    ("type", |ctx, event| event.event_type.as_str().into_js(ctx)),
    ("format", |ctx, event| match event.content_type {
        ContentType::Json => "Json".into_js(ctx),
        ContentType::Binary => "Bytes".into_js(ctx),
    }),
    ("data", |ctx, event| match event.content_type {
        ContentType::Json => parse(ctx, &event.data),
        ContentType::Binary => Ok(Value::new_null(ctx.clone())),
    }),
    ("metadata", |ctx, event| parse(ctx, &event.metadata)),
];

/// Returns the function to call after each change of `current`, which gives the record.
pub fn install<'js>(ctx: &Ctx<'js>, current: &Current) -> Result<Function<'js>> {
    let getters = Object::new(ctx.clone())?;
    for (name, getter) in GETTERS {
        let current = Rc::clone(current);
        let get = move |ctx: Ctx<'js>| match current.borrow().as_deref() {
            Some(event) => getter(&ctx, event),
            None => Ok(Value::new_undefined(ctx)),
        };
        getters.set(name, Function::new(ctx.clone(), get)?)?;
    }
    ctx.eval::<Function, _>(include_str!("record.js"))?.call((getters,))
}

fn parse<'js>(ctx: &Ctx<'js>, json: &[u8]) -> Result<Value<'js>> {
    match json {
        [] => Ok(Value::new_null(ctx.clone())),
        _ if json.contains(&0) => Err(Exception::throw_syntax(ctx, "a NUL byte in JSON")),
        _ => ctx.json_parse(json),
    }
}
