//! The functions that Flowgen adds to Rhai.

mod arrays;
pub mod decimals;
mod documents;
mod encodings;
mod identifiers;
mod memo;
mod ordering;
mod patterns;
mod room;
mod strings;
mod tables;
pub mod timestamps;
mod urls;
mod xml;
mod yaml;
mod zones;

use std::sync::{Arc, LazyLock};

use rhai::{Dynamic, Engine, EvalAltResult, Module};

use crate::sandbox::limits::Limits;

type Fallible<T> = Result<T, Box<EvalAltResult>>;

macro_rules! define {
    ($module:expr, $name:expr, $function:expr) => {
        rhai::FuncRegistration::new($name).set_into_module($module, $function)
    };
}
use define;

/// Made once for all scripts. These functions take their limits from the run.
static SHARED: LazyLock<Arc<Module>> = LazyLock::new(|| {
    let mut module = Module::new();
    arrays::register(&mut module);
    decimals::register(&mut module);
    encodings::register(&mut module);
    strings::register(&mut module);
    tables::register(&mut module);
    urls::register(&mut module);
    xml::register(&mut module);
    zones::register(&mut module);
    module.into()
});

pub fn register(engine: &mut Engine, limits: Limits) {
    engine.register_global_module(SHARED.clone());
    identifiers::register(engine);
    timestamps::register(engine);
    patterns::register(engine, limits);
    documents::register(engine, limits);
}

/// Puts the helper's name before its error.
fn named<T>(name: &str, work: impl FnOnce() -> Result<T, String>) -> Fallible<T> {
    work().map_err(|cause| format!("{name}: {cause}").into())
}

/// A value's type, as an error names it.
fn kind(value: &Dynamic) -> &'static str {
    match value.flatten_clone().type_name() {
        "()" => "() (null, or a missing field)",
        "string" | "char" => "a string",
        "bool" => "a boolean",
        "array" => "an array",
        "map" => "a map",
        "blob" => "a blob",
        _ if ordering::is_number(value) => "a number",
        other => other,
    }
}

/// The start of a text that an error quotes.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
