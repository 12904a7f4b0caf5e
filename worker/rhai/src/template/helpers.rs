//! The helpers behind every template.

use std::sync::LazyLock;

use handlebars::{
    Context, Handlebars, Helper, HelperDef, HelperResult, Output, PathAndJson, RenderContext, RenderError,
    RenderErrorReason, Renderable, ScopedJson,
};
use serde_json::Value;

use super::boundary;
use crate::exact;
use crate::sandbox::{budget, clock};

pub const BUILT_IN: [&str; 17] = [
    "if", "unless", "each", "with", "lookup", "raw", "log", "eq", "ne", "gt", "gte", "lt", "lte", "and", "or", "not",
    "len",
];

// No template can spell these names.
pub const VALUE: &str = " value";
pub const RAW: &str = " raw";
pub const REQUIRE: &str = " require";

pub static REGISTRY: LazyLock<Handlebars<'static>> = LazyLock::new(|| {
    let mut registry = Handlebars::new();
    registry.register_escape_fn(handlebars::no_escape);
    registry.register_helper(VALUE, Box::new(write_value));
    registry.register_helper(RAW, Box::new(write_raw));
    registry.register_helper(REQUIRE, Box::new(require));
    registry.register_helper("lookup", Box::new(Lookup));
    registry.register_helper("eq", Box::new(Equality { wanted: true }));
    registry.register_helper("ne", Box::new(Equality { wanted: false }));
    registry
});

fn present<'a>(argument: &'a PathAndJson) -> Result<&'a Value, RenderError> {
    if !argument.is_value_missing() {
        return Ok(argument.value());
    }
    let message = match argument.relative_path() {
        Some(path) => format!("`{path}` is missing"),
        None => "the key given to `lookup` is missing".to_owned(),
    };
    Err(RenderErrorReason::Other(message).into())
}

/// One block can hold many tags, and one tag can copy or compare a large value.
fn keep_to_deadline() -> HelperResult {
    Ok(clock::check().map_err(RenderErrorReason::Other)?)
}

fn argument<'a>(call: &'a Helper, index: usize) -> Result<&'a Value, RenderError> {
    keep_to_deadline()?;
    let too_few = || RenderErrorReason::Other(format!("`{}` needs two arguments", call.name()));
    Ok(call.param(index).ok_or_else(too_few)?.value())
}

/// Runs before each block, which also makes it the place where a script's `render` keeps to its limits.
fn require(call: &Helper, _: &Handlebars, _: &Context, _: &mut RenderContext, _: &mut dyn Output) -> HelperResult {
    if budget::spend_operation() {
        return Err(RenderErrorReason::Other("stopped".to_owned()).into());
    }
    call.params().iter().try_for_each(|argument| present(argument).map(drop))
}

fn write_raw(call: &Helper, _: &Handlebars, _: &Context, _: &mut RenderContext, out: &mut dyn Output) -> HelperResult {
    keep_to_deadline()?;
    match present(&call.params()[0])? {
        Value::Null => {}
        Value::String(text) => out.write(text)?,
        other => out.write(&other.to_string())?,
    }
    Ok(())
}

fn write_value(
    call: &Helper,
    registry: &Handlebars,
    context: &Context,
    state: &mut RenderContext,
    out: &mut dyn Output,
) -> HelperResult {
    out.write(boundary())?;
    write_raw(call, registry, context, state, out)?;
    Ok(out.write(boundary())?)
}

/// Unlike the crate's own, tells a missing key from a null.
struct Lookup;

impl HelperDef for Lookup {
    fn call_inner<'reg: 'rc, 'rc>(
        &self,
        call: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        _: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
    ) -> Result<ScopedJson<'rc>, RenderError> {
        let found = match (argument(call, 0)?, argument(call, 1)?) {
            (Value::Array(items), index) => index.as_u64().and_then(|index| items.get(index as usize)),
            (Value::Object(fields), Value::String(key)) => fields.get(key),
            (Value::Object(fields), Value::Number(key)) => fields.get(key.as_str()),
            _ => None,
        };
        Ok(found.map_or(ScopedJson::Missing, |value| ScopedJson::Derived(value.clone())))
    }
}

/// Numbers are kept as text, so the crate's own `eq` would take 1.50 and 1.5 as different.
struct Equality {
    wanted: bool,
}

impl Equality {
    fn holds(&self, call: &Helper) -> Result<bool, RenderError> {
        let equal = match (argument(call, 0)?, argument(call, 1)?) {
            (Value::Number(left), Value::Number(right)) => exact::compare(left.as_str(), right.as_str()).is_eq(),
            (left, right) => left == right,
        };
        Ok(equal == self.wanted)
    }
}

impl HelperDef for Equality {
    fn call_inner<'reg: 'rc, 'rc>(
        &self,
        call: &Helper<'rc>,
        _: &'reg Handlebars<'reg>,
        _: &'rc Context,
        _: &mut RenderContext<'reg, 'rc>,
    ) -> Result<ScopedJson<'rc>, RenderError> {
        Ok(ScopedJson::Derived(self.holds(call)?.into()))
    }

    fn call<'reg: 'rc, 'rc>(
        &self,
        call: &Helper<'rc>,
        registry: &'reg Handlebars<'reg>,
        context: &'rc Context,
        state: &mut RenderContext<'reg, 'rc>,
        out: &mut dyn Output,
    ) -> HelperResult {
        let branch = if self.holds(call)? { call.template() } else { call.inverse() };
        branch.map_or(Ok(()), |branch| branch.render(registry, context, state, out))
    }
}
