//! Numbers that neither an `i64` nor an `f64` can hold. They keep their digits until arithmetic touches them.

use std::any::TypeId;
use std::cmp::Ordering;

use rhai::{Dynamic, Engine, FLOAT, INT, ImmutableString};

use crate::helpers::decimals::Decimal;

#[derive(Clone)]
pub struct Exact(ImmutableString);

impl Exact {
    /// A valid JSON number.
    pub fn text(&self) -> &str {
        &self.0
    }
}

/// The script's value for a JSON number.
pub fn number(text: &str) -> Dynamic {
    if let Ok(integer) = text.parse::<INT>() {
        return integer.into();
    }
    if text.contains(['.', 'e', 'E'])
        && let Ok(float) = text.parse::<FLOAT>()
        && survives_as(float, text)
    {
        return float.into();
    }
    Dynamic::from(Exact(text.into()))
}

/// Whether printing `float` gives back the value of `text`.
fn survives_as(float: FLOAT, text: &str) -> bool {
    let short = text.len() <= FLOAT::DIGITS as usize && float.is_normal();
    short || (float.is_finite() && compare(text, &format!("{float:e}")).is_eq())
}

/// Compares two decimal numbers, given as text, without rounding either.
pub fn compare(left: &str, right: &str) -> Ordering {
    let (left_sign, left_size) = normalise(left);
    let (right_sign, right_size) = normalise(right);
    left_sign.cmp(&right_sign).then_with(|| match left_sign {
        0 => Ordering::Equal,
        1 => left_size.cmp(&right_size),
        _ => right_size.cmp(&left_size),
    })
}

/// The sign, the power of ten of the first significant digit, and the significant digits.
fn normalise(text: &str) -> (i8, (i64, String)) {
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let beyond_range = if exponent.starts_with('-') { i64::MIN } else { i64::MAX };
    let exponent = exponent.parse().unwrap_or(beyond_range);
    let unsigned = mantissa.trim_start_matches(['-', '+']);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = [whole, fraction].concat();
    let significant = digits.trim_start_matches('0');
    let sign = match (significant.is_empty(), text.starts_with('-')) {
        (true, _) => 0,
        (false, true) => -1,
        (false, false) => 1,
    };
    let power = exponent.saturating_add(significant.len() as i64 - fraction.len() as i64);
    (sign, (power, significant.trim_end_matches('0').to_owned()))
}

/// The JSON number for a long number, or for a value of `decimal()`.
pub fn digits(value: &Dynamic) -> Option<ImmutableString> {
    let long = value.read_lock::<Exact>().map(|exact| exact.0.clone());
    long.or_else(|| value.read_lock::<Decimal>().map(|decimal| decimal.text().into()))
}

pub fn rounded(value: &Dynamic) -> Dynamic {
    match value.read_lock::<Exact>() {
        Some(exact) => exact.0.parse::<FLOAT>().unwrap_or(FLOAT::NAN).into(),
        None => value.clone(),
    }
}

pub fn order(left: &Dynamic, right: &Dynamic) -> Option<Ordering> {
    let text = |value: &Dynamic| match (digits(value), value.as_float()) {
        (Some(digits), _) => Some(digits.to_string()),
        (_, Ok(float)) if float.is_nan() => None,
        (_, Ok(float)) if float.is_infinite() => Some(format!("{}e{}", float.signum(), i64::MAX)),
        (_, Ok(float)) => Some(format!("{float:e}")),
        _ => Some(value.to_string()),
    };
    Some(compare(&text(left)?, &text(right)?))
}

const UNARY_THROUGH_FLOAT: [&str; 20] = [
    "-",
    "+",
    "abs",
    "sign",
    "is_zero",
    "round",
    "floor",
    "ceiling",
    "int",
    "fraction",
    "to_int",
    "to_float",
    "sqrt",
    "exp",
    "ln",
    "log",
    "sin",
    "cos",
    "tan",
    "is_finite",
];
const BINARY_THROUGH_FLOAT: [&str; 6] = ["+", "-", "*", "/", "%", "**"];

type Test = fn(Option<Ordering>) -> bool;
pub const COMPARISONS: [(&str, Test); 6] = [
    ("==", |order| order.is_some_and(Ordering::is_eq)),
    ("!=", |order| !order.is_some_and(Ordering::is_eq)),
    ("<", |order| order.is_some_and(Ordering::is_lt)),
    ("<=", |order| order.is_some_and(Ordering::is_le)),
    (">", |order| order.is_some_and(Ordering::is_gt)),
    (">=", |order| order.is_some_and(Ordering::is_ge)),
];

pub fn register(engine: &mut Engine) {
    engine.register_type_with_name::<Exact>("decimal");
    for name in ["to_string", "to_debug"] {
        engine.register_fn(name, |exact: Exact| exact.0);
    }
    let (exact, int, float) = (TypeId::of::<Exact>(), TypeId::of::<INT>(), TypeId::of::<FLOAT>());
    for name in UNARY_THROUGH_FLOAT {
        engine.register_raw_fn(name, [exact], move |call, args| {
            call.call_native_fn_raw(name, false, &mut [&mut rounded(args[0])])
        });
    }
    for pair in [[exact, exact], [exact, int], [exact, float], [int, exact], [float, exact]] {
        for name in BINARY_THROUGH_FLOAT {
            engine.register_raw_fn(name, pair, move |call, args| {
                call.call_native_fn_raw(name, false, &mut [&mut rounded(args[0]), &mut rounded(args[1])])
            });
        }
        for (name, test) in COMPARISONS {
            engine.register_raw_fn(name, pair, move |_, args| Ok(test(order(args[0], args[1]))));
        }
        for (name, loses) in [("max", Ordering::Less), ("min", Ordering::Greater)] {
            engine.register_raw_fn(name, pair, move |_, args| {
                Ok(args[usize::from(order(args[0], args[1]) == Some(loses))].clone())
            });
        }
    }
    // Rhai has no default comparison between a custom type and anything else, but `x != ()` is everywhere.
    let any = TypeId::of::<Dynamic>();
    for pair in [[exact, any], [any, exact]] {
        engine.register_raw_fn("==", pair, |_, _| Ok(false));
        engine.register_raw_fn("!=", pair, |_, _| Ok(true));
    }
}
