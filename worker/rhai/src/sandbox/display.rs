//! Arrays and maps as text, in Rhai's notation. Rhai's own formatting has no bound on length or depth.

use std::any::TypeId;
use std::fmt::Write;

use rhai::{Array, Dynamic, Engine, Map};

use super::budget;
use super::clock::{Pace, STEPS_PER_VALUE};
use super::limits::{Limits, check_nesting};
use crate::exact;

pub fn register(engine: &mut Engine, limits: Limits) {
    for name in ["print", "debug", "to_string", "to_debug"] {
        for kind in [TypeId::of::<Array>(), TypeId::of::<Map>()] {
            // Given an error, Rhai would fall back to its own formatting. The next operation stops the run.
            engine.register_raw_fn(name, [kind], move |_, args| {
                Ok(describe(args[0], &limits).map_err(budget::exceeded).unwrap_or_default())
            });
        }
    }
}

pub fn describe(value: &Dynamic, limits: &Limits) -> Result<String, String> {
    let mut text = String::new();
    budget::scratch(|| append(&mut text, value, limits, 0, &mut Pace::default()))?;
    Ok(text)
}

fn append(text: &mut String, value: &Dynamic, limits: &Limits, depth: usize, pace: &mut Pace) -> Result<(), String> {
    let before = text.len();
    if let Ok(items) = value.as_array_ref() {
        check_nesting(depth + 1)?;
        text.push('[');
        for (index, item) in items.iter().enumerate() {
            text.push_str(if index > 0 { ", " } else { "" });
            append(text, item, limits, depth + 1, pace)?;
        }
        text.push(']');
    } else if let Ok(fields) = value.as_map_ref() {
        check_nesting(depth + 1)?;
        text.push_str("#{");
        for (index, (key, field)) in fields.iter().enumerate() {
            let separator = if index > 0 { ", " } else { "" };
            write!(text, "{separator}{key:?}: ").map_err(|error| error.to_string())?;
            append(text, field, limits, depth + 1, pace)?;
        }
        text.push('}');
    } else if let Some(digits) = exact::digits(value) {
        text.push_str(&digits);
    } else if value.is_fnptr() {
        write!(text, "{value}").map_err(|error| error.to_string())?;
    } else {
        write!(text, "{value:?}").map_err(|error| error.to_string())?;
    }
    limits.check_string(text.len())?;
    pace.advance(STEPS_PER_VALUE + text.len() - before)?;
    budget::check_memory()
}
