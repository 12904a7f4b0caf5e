//! JSON, YAML and templates.

use std::any::TypeId;
use std::time::Duration;

use handlebars::Context;
use rhai::{Array, Dynamic, Engine, Map};

use super::memo::Memo;
use super::{Fallible, yaml};
use crate::json;
use crate::sandbox::budget::{self, Stop};
use crate::sandbox::limits::Limits;
use crate::sandbox::stack;
use crate::template::Template;

const MAX_TEMPLATE_BYTES: usize = 1 << 20;
const PARSER_STACK: usize = 8 << 20;

static COMPILED: Memo<Template> = Memo::new();

pub fn register(engine: &mut Engine, limits: Limits) {
    engine.register_fn("parse_json", move |text: &str| -> Fallible<Dynamic> {
        let document = json::read(without_bom(text).as_bytes(), &limits);
        Ok(document.map_err(|cause| format!("parse_json: {cause}"))?.value)
    });
    engine.register_fn("parse_yaml", move |text: &str| -> Fallible<Dynamic> {
        let value = budget::scratch(|| yaml::read(without_bom(text), &limits));
        Ok(value.map_err(|cause| format!("parse_yaml: {cause}"))?)
    });
    engine.register_fn("render", move |template: &str, data: Dynamic| -> Fallible<String> {
        let text = budget::scratch(|| render(template, &data, &limits));
        Ok(text.map_err(|cause| format!("render: {cause}"))?)
    });
    // Rhai's own `to_json` writes Rust's escapes, which are not all JSON, and knows no exact numbers.
    for kind in [TypeId::of::<Map>(), TypeId::of::<Array>()] {
        engine.register_raw_fn("to_json", [kind], move |_, args| {
            let json = json::write(args[0], &limits).map_err(|cause| format!("to_json: {cause}"))?;
            limits.check_string(json.len()).map_err(budget::exceeded)?;
            Ok(String::from_utf8(json).expect("JSON is UTF-8"))
        });
    }
}

pub fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

fn render(source: &str, data: &Dynamic, limits: &Limits) -> Result<String, String> {
    let context = Context::from(json::to_tree(data, limits)?);
    COMPILED.get_or_make(source, || compile(source))?.text(&context, limits.max_string_size)
}

fn compile(source: &str) -> Result<Template, String> {
    if source.len() > MAX_TEMPLATE_BYTES {
        return Err(format!("the template is longer than {MAX_TEMPLATE_BYTES} bytes"));
    }
    budget::require_time(least_parsing_time(source))?;
    stack::fixed(PARSER_STACK, || Template::compile(source))
        .map_err(|shortage| budget::stop(Stop::Host(shortage.into())).to_string())?
}

/// Parsing cannot be interrupted, and it finds the line of each tag by reading the text from its start.
fn least_parsing_time(source: &str) -> Duration {
    let reread: usize = source.match_indices("{{").map(|(offset, _)| offset).sum();
    Duration::from_nanos((30 * source.len() + reread) as u64)
}
