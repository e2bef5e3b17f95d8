//! Shows an event to scripts as KurrentDB's record.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use leat_domain::{ContentType, Event, json};
use rquickjs::{Ctx, Exception, Function, IntoJs, Object, Result, Value};
use serde::Deserialize;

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
    ("format", |ctx, event| format(event).into_js(ctx)),
    ("data", |ctx, event| match event.content_type {
        ContentType::Json => parse(ctx, &event.data),
        ContentType::Binary => Ok(Value::new_null(ctx.clone())),
    }),
    ("metadata", |ctx, event| parse(ctx, &event.metadata)),
];

/// Returns a function that gives the record. Call it after each change of `current`. If it is passed another context's
/// record, this one parses nothing, and shows a view of what the other has parsed.
pub fn install<'js>(ctx: &Ctx<'js>, current: &Current) -> Result<Function<'js>> {
    let getters = Object::new(ctx.clone())?;
    for (name, getter) in GETTERS {
        let current = Rc::clone(current);
        let get = move |ctx: Ctx<'js>| match current.borrow().as_ref() {
            Some(event) => getter(&ctx, event),
            None => Ok(Value::new_undefined(ctx)),
        };
        getters.set(name, Function::new(ctx.clone(), get)?)?;
    }
    let view: Function = ctx.eval(include_str!("view.js"))?;
    ctx.eval::<Function, _>(include_str!("record.js"))?.call((getters, view))
}

/// KurrentDB's v2 API stores every format but JSON as binary, and names the format in the metadata.
fn format(event: &Event) -> &'static str {
    #[derive(Deserialize)]
    struct Properties {
        #[serde(rename = "$schema.format")]
        format: String,
    }

    if event.content_type == ContentType::Json {
        return "Json";
    }
    match json::parse(&event.metadata) {
        Ok(Properties { format }) if format == "Protobuf" => "Protobuf",
        Ok(Properties { format }) if format == "Avro" => "Avro",
        _ => "Bytes",
    }
}

/// Parses `json`. If parsing might round an integer, returns a function that gives the text, for `record.js` to parse.
fn parse<'js>(ctx: &Ctx<'js>, json: &[u8]) -> Result<Value<'js>> {
    match json::without_bom(json) {
        [] => Ok(Value::new_null(ctx.clone())),
        json if json.contains(&0) => Err(Exception::throw_syntax(ctx, "a NUL byte in JSON")),
        json if may_hold_large_integer(json) => {
            let text =
                str::from_utf8(json).map_err(|_| Exception::throw_syntax(ctx, "JSON that is not UTF-8"))?;
            let text = text.to_owned();
            Ok(Function::new(ctx.clone(), move || text.clone())?.into_value())
        }
        json => ctx.json_parse(json),
    }
}

/// Whether 16 digits, as many as 2^53 has, occur where a number could start. Exact parsing is several times slower, and
/// this check lets most events skip it.
fn may_hold_large_integer(json: &[u8]) -> bool {
    let mut digits = 0;
    let mut before_digits = b' ';
    for &byte in json {
        if !byte.is_ascii_digit() {
            digits = 0;
            before_digits = byte;
        } else if digits < 15 {
            digits += 1;
        } else if before_digits.is_ascii_whitespace() || b":,[-".contains(&before_digits) {
            return true;
        }
    }
    false
}
