//! One run of a compiled script on one event.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use pyo3::{FromPyObject, PyErr};
use rhai::{Dynamic, Map, Scope};

use crate::compile::Program;
use crate::failure::Failure;
use crate::host::{self, Line};
use crate::json::{self, Document};
use crate::results::{Emitted, Original, Results};
use crate::sandbox::budget::{self, Stop};

pub const EVENT_KEYS: [&str; 8] = ["task_type", "task_id", "timestamp", "subject", "id", "error", "meta", "data"];

/// The fields of `event` other than `data` and `meta`, read from the attributes of the same names.
#[derive(FromPyObject)]
pub struct Envelope {
    pub subject: String,
    pub id: Option<String>,
    timestamp: i64,
    task_id: i64,
    task_type: String,
    error: Option<String>,
}

/// Each part is given only if the script can see it.
pub struct Input<'a> {
    pub data: Option<&'a [u8]>,
    pub meta: Option<&'a [u8]>,
    pub envelope: Option<Envelope>,
}

#[derive(Default)]
pub struct Output {
    pub events: Vec<Emitted>,
    /// `ctx.meta` as JSON, if the script changed it.
    pub meta: Option<Vec<u8>>,
}

pub enum Ending {
    Finished(Result<Output, Failure>, Vec<Line>),
    NeedsThread,
    HostFailed(PyErr),
}

pub fn run(program: &Program, input: &Input, inline: bool, cancelled: &Arc<AtomicBool>) -> Ending {
    let (result, stop) = budget::enforce(&program.limits, inline, cancelled, || evaluate(program, input, inline));
    program.lookups.forget_event();
    let lines = host::take_lines();
    let result = match (stop, result) {
        (Some(Stop::NeedsThread), _) => return Ending::NeedsThread,
        (Some(Stop::Host(error)), _) => return Ending::HostFailed(error),
        (Some(Stop::Limit(message)), Some(Err(place))) => Err(Failure { message, ..place }),
        (Some(Stop::Limit(message)), _) => Err(message.into()),
        (None, Some(result)) => result,
        (None, None) => Err("the Rhai interpreter panicked on this script".to_owned().into()),
    };
    Ending::Finished(result, lines)
}

fn evaluate(program: &Program, input: &Input, inline: bool) -> Result<Output, Failure> {
    let (limits, prepared) = (&program.limits, program.prepared.as_ref());
    let mut scope = Scope::new();
    let (ast, comparable) = budget::admit_input(|| -> Result<_, String> {
        // A run on a thread may fail for memory, and its allowance goes by the whole input.
        let data = input.data.map(|json| match prepared {
            Some(prepared) if inline => json::read_parts(json, &prepared.parts, limits),
            _ => json::read(json, limits),
        });
        let mut data = data.transpose().map_err(|cause| format!("event.data: {cause}"))?;
        let meta = input.meta.map(|json| json::read(json, limits));
        let meta = meta.transpose().map_err(|cause| format!("event.meta: {cause}"))?;
        let comparable = input.data.zip(data.as_ref().filter(|data| !data.repeats_keys));
        let comparable =
            comparable.map(|(json, data)| Original { json, top_keys: data.top_keys, was_read_whole: !data.is_partial });
        let moved = prepared.and_then(|prepared| Some((prepared.data_variable.as_ref()?, data.take())));
        let meta = meta.map(|meta| meta.value);
        if prepared.is_none_or(|prepared| prepared.sees_event) {
            let meta = meta.as_ref().filter(|_| program.usage.event_meta).cloned();
            let event = event_variable(data, meta, input.envelope.as_ref());
            program.lookups.remember_event(&event, limits)?;
            declare(&mut scope, "event", event);
        }
        if prepared.is_none_or(|prepared| prepared.sees_ctx) {
            declare(&mut scope, "ctx", ctx_variable(program, meta));
        }
        if let Some((name, data)) = moved {
            declare(&mut scope, name, data.map_or(Dynamic::UNIT, |data| data.value));
        }
        Ok((program.choose_variant()?, comparable))
    })?;
    let value = match prepared {
        Some(prepared) => prepared.evaluate(&program.engine, &mut scope),
        None => program.engine.eval_ast_with_scope::<Dynamic>(&mut scope, ast),
    };
    let output = match value {
        Ok(value) => collect(program, input, comparable, &value.flatten(), &scope).map_err(Failure::from),
        Err(error) => Err(Failure::of_running(*error, limits)),
    };
    release_captured(&scope);
    output
}

/// `Scope::push` would go through the whole value to mark it as writable, which it already is.
fn declare(scope: &mut Scope, name: &str, value: Dynamic) {
    *scope.push_dynamic(name, Dynamic::UNIT).get_mut(name).expect("it was just pushed") = value;
}

fn event_variable(data: Option<Document>, meta: Option<Dynamic>, envelope: Option<&Envelope>) -> Dynamic {
    let mut event = Map::new();
    if let Some(data) = data {
        event.insert("data".into(), data.value);
    }
    if let Some(meta) = meta {
        event.insert("meta".into(), meta);
    }
    if let Some(envelope) = envelope {
        let optional = |text: &Option<String>| text.as_deref().map_or(Dynamic::UNIT, Into::into);
        event.insert("subject".into(), envelope.subject.as_str().into());
        event.insert("id".into(), optional(&envelope.id));
        event.insert("timestamp".into(), envelope.timestamp.into());
        event.insert("task_id".into(), envelope.task_id.into());
        event.insert("task_type".into(), envelope.task_type.as_str().into());
        event.insert("error".into(), optional(&envelope.error));
    }
    Dynamic::from_map(event)
}

fn ctx_variable(program: &Program, meta: Option<Dynamic>) -> Dynamic {
    let mut ctx = Map::new();
    if let Some(meta) = meta {
        ctx.insert("meta".into(), meta);
    }
    if program.usage.cache {
        ctx.insert("cache".into(), Dynamic::from(host::Cache));
    }
    if program.usage.resource {
        ctx.insert("resource".into(), Dynamic::from(host::Resources));
    }
    Dynamic::from_map(ctx)
}

fn collect(
    program: &Program,
    input: &Input,
    data: Option<Original>,
    value: &Dynamic,
    scope: &Scope,
) -> Result<Output, String> {
    let results = Results { data, envelope: input.envelope.as_ref(), limits: &program.limits };
    let events = if program.returns_events { results.as_events(value) } else { results.as_data(value) };
    let events = events.map_err(|cause| format!("the script's result: {cause}"))?;
    let meta = match input.meta {
        Some(original) if program.usage.ctx_meta && !events.is_empty() => {
            changed_meta(program, original, scope).map_err(|cause| format!("ctx.meta: {cause}"))?
        }
        _ => None,
    };
    Ok(Output { events, meta })
}

fn changed_meta(program: &Program, original: &[u8], scope: &Scope) -> Result<Option<Vec<u8>>, String> {
    // The script may have declared a `ctx` of its own; ours is the first.
    let ctx = scope.iter_raw().filter(|(name, ..)| *name == "ctx").last();
    let Some(ctx) = ctx.and_then(|(.., ctx)| ctx.as_map_ref().ok()) else {
        return Ok(None);
    };
    match ctx.get("meta") {
        Some(meta) if meta.is_map() && !json::describes(original, meta) => json::write(meta, &program.limits).map(Some),
        _ => Ok(None),
    }
}

/// A closure stored in a variable that it captures is a reference cycle, which would outlive the run.
fn release_captured(scope: &Scope) {
    for (.., value) in scope.iter_raw().filter(|(.., value)| value.is_shared()) {
        let content = value.clone().write_lock::<Dynamic>().map(|mut content| content.take());
        drop(content);
    }
}
