//! String functions that give a new value. Rhai's `trim`, `replace` and `pad` change theirs and give `()`.

use rhai::{Dynamic, INT, ImmutableString, Module};

use super::{define, kind, named, room};
use crate::exact;

pub fn register(module: &mut Module) {
    define!(module, "trimmed", |text: &str| text.trim().to_owned());
    define!(module, "replaced", |text: &str, wanted: Dynamic, with: Dynamic| named("replaced", || {
        replaced(text, &scalar_text(&wanted)?, &scalar_text(&with)?)
    }));
    for (name, on_left) in [("pad_left", true), ("pad_right", false)] {
        define!(module, name, move |value: Dynamic, width: INT| named(name, || {
            padded(&scalar_text(&value)?, width, " ", on_left)
        }));
        define!(module, name, move |value: Dynamic, width: INT, fill: Dynamic| named(name, || {
            padded(&scalar_text(&value)?, width, &scalar_text(&fill)?, on_left)
        }));
    }
}

pub fn scalar_text(value: &Dynamic) -> Result<ImmutableString, String> {
    if let Ok(text) = value.as_immutable_string_ref() {
        Ok(text.clone())
    } else if value.is_int() || value.is_float() || value.is_char() || value.is_bool() {
        Ok(value.flatten_clone().to_string().into())
    } else {
        exact::digits(value).ok_or_else(|| format!("expected a string, a number or a boolean, not {}", kind(value)))
    }
}

fn replaced(text: &str, wanted: &str, with: &str) -> Result<String, String> {
    let matches = text.matches(wanted).count();
    room::string((text.len() - matches * wanted.len()).saturating_add(matches.saturating_mul(with.len())))?;
    Ok(text.replace(wanted, with))
}

fn padded(text: &str, width: INT, fill: &str, on_left: bool) -> Result<String, String> {
    if fill.is_empty() {
        return Err("cannot pad with an empty string".to_owned());
    }
    let missing = usize::try_from(width).unwrap_or(0).saturating_sub(text.chars().count());
    let fill_width = fill.chars().count();
    let repeats = missing / fill_width;
    let rest: String = fill.chars().take(missing % fill_width).collect();
    room::string(repeats.saturating_mul(fill.len()).saturating_add(rest.len() + text.len()))?;
    let whole = fill.repeat(repeats);
    Ok(if on_left { [&whole, &rest, text].concat() } else { [text, &whole, &rest].concat() })
}
