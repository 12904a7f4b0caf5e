//! Sets up the Rhai interpreter for one task.

use std::sync::{Arc, LazyLock};

use rhai::packages::{Package, StandardPackage};
use rhai::{Dynamic, Engine, Module, OptimizationLevel, Token};

use crate::compile::placeholders::Lookups;
use crate::sandbox::limits::Limits;
use crate::sandbox::{budget, display, guards, sorting};
use crate::{exact, helpers, host};

static STANDARD_LIBRARY: LazyLock<Arc<Module>> = LazyLock::new(|| StandardPackage::new().as_shared_module());

/// The language and its standard library, with no access to files and no string interner
/// (threads that meet at its lock sleep for 10 ms).
pub fn standard() -> Engine {
    let mut engine = Engine::new_raw();
    engine.register_global_module(STANDARD_LIBRARY.clone());
    engine
}

pub fn sandboxed(limits: Limits, lookups: Arc<Lookups>) -> Engine {
    let mut engine = standard();
    engine
        // The optimiser runs parts of the script, outside any budget.
        .set_optimization_level(OptimizationLevel::None)
        .set_max_call_levels(limits.max_call_depth)
        .set_max_expr_depths(limits.max_expr_depth, limits.max_function_expr_depth)
        .on_progress(budget::on_progress);
    guards::register(&mut engine, limits);
    sorting::register(&mut engine);
    display::register(&mut engine, limits);
    exact::register(&mut engine);
    helpers::register(&mut engine, limits);
    host::register(&mut engine, limits);
    replace_special_tokens(&mut engine, lookups);
    engine
}

/// Placeholders and long number literals become variables whose names no script can spell.
#[allow(deprecated, reason = "Rhai marks this hook as volatile, not as going away")]
fn replace_special_tokens(engine: &mut Engine, lookups: Arc<Lookups>) {
    engine.on_parse_token(move |token, _, _| match &token {
        Token::Reserved(word) if word.as_str() == "null" => Token::Unit,
        Token::FloatConstant(literal) if is_too_precise(&literal.1) => variable(format!("#{}", literal.1)),
        _ => lookups.replace(token),
    });
}

pub fn is_special(variable: &str) -> bool {
    variable.starts_with(['#', '$'])
}

/// Only for a script that has such variables, since Rhai then asks about every variable.
#[allow(deprecated, reason = "Rhai marks this hook as volatile, not as going away")]
pub fn resolve_special_variables(engine: &mut Engine, limits: Limits, lookups: Arc<Lookups>) {
    engine.on_var(move |name, _, _| match name.as_bytes().first() {
        Some(b'#') => Ok(Some(exact::number(&name[1..]))),
        Some(b'$') => lookups.value(&name[1..], &limits).map(Some::<Dynamic>),
        _ => Ok(None),
    });
}

fn is_too_precise(literal: &str) -> bool {
    literal.parse::<serde_json::Number>().is_ok() && exact::number(literal).is_variant()
}

pub fn variable(name: String) -> Token {
    Token::Identifier(Box::new(name.into()))
}
