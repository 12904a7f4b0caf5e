//! The functions that Flowgen adds to Rhai.

mod documents;
mod identifiers;
mod memo;
mod patterns;
pub mod timestamps;
mod yaml;

use rhai::{Engine, EvalAltResult};

use crate::sandbox::limits::Limits;

type Fallible<T> = Result<T, Box<EvalAltResult>>;

pub fn register(engine: &mut Engine, limits: Limits) {
    identifiers::register(engine);
    timestamps::register(engine);
    patterns::register(engine, limits);
    documents::register(engine, limits);
}

/// The start of a text that an error quotes.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
