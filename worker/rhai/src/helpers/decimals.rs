//! `decimal()`, which is exact arithmetic for money, and rounding to a number of digits.

use std::cmp::Ordering;

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, Signed, ToPrimitive, Zero};
use rhai::{Dynamic, FLOAT, INT, Module};

use super::ordering::is_number;
use super::strings::scalar_text;
use super::{Fallible, define, excerpt, kind, named};
use crate::exact::{self, COMPARISONS, Exact};

/// Keeps every operation short, since none can be interrupted.
const MAX_DIGITS: i64 = 1000;
const QUOTIENT_DIGITS: i64 = 28;

/// Has from 0 to `MAX_DIGITS` places, and at most as many digits.
#[derive(Clone, Default)]
pub struct Decimal(BigDecimal);

type Outcome = Result<Decimal, String>;
type Operation = fn(&Decimal, &Decimal) -> Outcome;

fn too_long() -> String {
    format!("a decimal cannot have more than {MAX_DIGITS} digits")
}

fn power_of_ten(exponent: i64) -> BigInt {
    BigInt::from(10).pow(exponent as u32)
}

impl Decimal {
    fn new(value: &BigDecimal, places: i64) -> Outcome {
        if !(-MAX_DIGITS..=MAX_DIGITS).contains(&places) {
            return Err(too_long());
        }
        let value = value.with_scale(places.max(0));
        if value.digits() as i64 > MAX_DIGITS { Err(too_long()) } else { Ok(Self(value)) }
    }

    /// A float counts as the digits that it prints, so `19.99` in data is exactly 19.99.
    pub fn of(value: &Dynamic) -> Outcome {
        if let Some(decimal) = value.read_lock::<Self>() {
            Ok(decimal.clone())
        } else if let Ok(integer) = value.as_int() {
            Ok(Self(integer.into()))
        } else if let Ok(float) = value.as_float() {
            Self::parse(&format!("{float:e}"))
        } else if value.is_string() || is_number(value) {
            Self::parse(scalar_text(value)?.trim())
        } else {
            Err(format!("expected a string or a number, not {}", kind(value)))
        }
    }

    fn parse(text: &str) -> Outcome {
        if text.len() > 2 * MAX_DIGITS as usize {
            return Err(too_long());
        }
        // The library is laxer than a float's grammar: it takes `1_0` and `.-5`.
        let value = text.parse::<FLOAT>().ok().and_then(|_| text.parse::<BigDecimal>().ok());
        let value = value.ok_or_else(|| format!("{} is not a number like 1234.50", excerpt(text)))?;
        Self::new(&value, value.fractional_digit_count())
    }

    /// A valid JSON number.
    pub fn text(&self) -> String {
        self.0.to_plain_string()
    }

    fn places(&self) -> i64 {
        self.0.fractional_digit_count()
    }

    pub fn plus(&self, other: &Self) -> Outcome {
        Self::new(&(&self.0 + &other.0), self.places().max(other.places()))
    }

    fn minus(&self, other: &Self) -> Outcome {
        Self::new(&(&self.0 - &other.0), self.places().max(other.places()))
    }

    fn times(&self, other: &Self) -> Outcome {
        Self::new(&(&self.0 * &other.0), self.places() + other.places())
    }

    fn as_divisor(&self) -> Result<&BigDecimal, String> {
        if self.0.is_zero() { Err("division by zero".to_owned()) } else { Ok(&self.0) }
    }

    fn remainder(&self, other: &Self) -> Outcome {
        Self::new(&(&self.0 % other.as_divisor()?), self.places().max(other.places()))
    }

    /// The library's own division has a precision that is fixed when it is compiled.
    fn over(&self, other: &Self) -> Outcome {
        let (divisor, _) = other.as_divisor()?.as_bigint_and_exponent();
        let (dividend, _) = self.0.as_bigint_and_exponent();
        let places = self.places() - other.places();
        let shift = (QUOTIENT_DIGITS + 1 + other.0.digits() as i64 - self.0.digits() as i64).max(0);
        let long = BigDecimal::new(dividend * power_of_ten(shift) / divisor, places + shift);
        let kept = places + shift - (long.digits() as i64 - QUOTIENT_DIGITS).max(0);
        let quotient = long.with_scale_round(kept, RoundingMode::HalfUp).normalized();
        Self::new(&quotient, quotient.fractional_digit_count().max(places.min(kept)))
    }

    fn raised(&self, exponent: &Self) -> Outcome {
        if !exponent.0.is_integer() {
            return Err(format!("the exponent must be a whole number, not {}", exponent.text()));
        }
        let times = exponent.0.abs().to_i64().filter(|times| *times <= 4 * MAX_DIGITS).ok_or_else(too_long)?;
        if (self.0.digits() as i64 - 1) * times > MAX_DIGITS {
            return Err(too_long());
        }
        let (digits, places) = self.0.as_bigint_and_exponent();
        let power = Self::new(&BigDecimal::new(digits.pow(times as u32), places * times), places * times)?;
        if exponent.0.is_negative() { Self(1.into()).over(&power) } else { Ok(power) }
    }

    fn rounded(&self, places: INT, mode: RoundingMode) -> Result<BigDecimal, String> {
        if !(-MAX_DIGITS..=MAX_DIGITS).contains(&places) {
            return Err(format!("the digits must be from -{MAX_DIGITS} to {MAX_DIGITS}, not {places}"));
        }
        Ok(self.0.with_scale_round(places, mode))
    }
}

fn to_int(value: &BigDecimal) -> Result<INT, String> {
    value.to_i64().ok_or_else(|| format!("{} overflows a 64-bit integer", excerpt(&value.to_plain_string())))
}

fn to_float(value: &BigDecimal) -> Result<FLOAT, String> {
    value.to_plain_string().parse::<FLOAT>().map_err(|error| error.to_string())
}

/// Gives a number of the kind that it was given.
fn round(value: &Dynamic, places: INT) -> Result<Dynamic, String> {
    if !is_number(value) {
        return Err(format!("expected a number, not {}", kind(value)));
    }
    let value = exact::rounded(value);
    if value.as_float().is_ok_and(|float| !float.is_finite()) {
        return Ok(value);
    }
    let rounded = Decimal::of(&value)?.rounded(places, RoundingMode::HalfUp)?;
    if value.is_int() {
        to_int(&rounded).map(Into::into)
    } else if value.is_float() {
        to_float(&rounded).map(Into::into)
    } else {
        Decimal::new(&rounded, places).map(Dynamic::from)
    }
}

pub fn register(module: &mut Module) {
    module.set_custom_type::<Decimal>("decimal");
    define!(module, "decimal", |value: Dynamic| named("decimal", || Decimal::of(&value)));
    define!(module, "round", |value: Dynamic, places: INT| named("round", || round(&value, places)));
    for name in ["to_string", "to_debug"] {
        define!(module, name, |value: Decimal| value.text());
    }
    for (name, mode) in [
        ("round", RoundingMode::HalfUp),
        ("floor", RoundingMode::Floor),
        ("ceiling", RoundingMode::Ceiling),
        ("int", RoundingMode::Down),
    ] {
        define!(module, name, move |value: Decimal| named(name, || Decimal::new(&value.rounded(0, mode)?, 0)));
    }
    define!(module, "to_int", |value: Decimal| named("to_int", || to_int(&value.0)));
    define!(module, "to_float", |value: Decimal| named("to_float", || to_float(&value.0)));
    define!(module, "-", |value: Decimal| Decimal(-value.0));
    define!(module, "+", |value: Decimal| value);
    define!(module, "abs", |value: Decimal| Decimal(value.0.abs()));
    define!(module, "sign", |value: Decimal| value.0.cmp(&BigDecimal::zero()) as INT);
    define!(module, "is_zero", |value: Decimal| value.0.is_zero());
    register_operators::<Decimal, Decimal>(module);
    register_operators::<Decimal, INT>(module);
    register_operators::<INT, Decimal>(module);
    register_operators::<Decimal, FLOAT>(module);
    register_operators::<FLOAT, Decimal>(module);
    register_operators::<Decimal, Exact>(module);
    register_operators::<Exact, Decimal>(module);
    // Rhai has no default comparison between a custom type and anything else.
    for (name, answer) in [("==", false), ("!=", true)] {
        define!(module, name, move |_: Decimal, _: Dynamic| answer);
        define!(module, name, move |_: Dynamic, _: Decimal| answer);
    }
}

const ARITHMETIC: [(&str, Operation); 6] = [
    ("+", Decimal::plus),
    ("-", Decimal::minus),
    ("*", Decimal::times),
    ("/", Decimal::over),
    ("%", Decimal::remainder),
    ("**", Decimal::raised),
];

fn calculate(name: &str, operation: Operation, left: Dynamic, right: Dynamic) -> Fallible<Decimal> {
    let result = Decimal::of(&left).and_then(|left| operation(&left, &Decimal::of(&right)?));
    Ok(result.map_err(|cause| format!("`{name}` on a decimal: {cause}"))?)
}

fn register_operators<L: Clone + Send + Sync + 'static, R: Clone + Send + Sync + 'static>(module: &mut Module) {
    for (name, operation) in ARITHMETIC {
        define!(module, name, move |left: L, right: R| {
            calculate(name, operation, Dynamic::from(left), Dynamic::from(right))
        });
    }
    for (name, test) in COMPARISONS {
        define!(module, name, move |left: L, right: R| test(exact::order(&Dynamic::from(left), &Dynamic::from(right))));
    }
    for (name, loses) in [("max", Ordering::Less), ("min", Ordering::Greater)] {
        define!(module, name, move |left: L, right: R| {
            let (left, right) = (Dynamic::from(left), Dynamic::from(right));
            named(name, || Decimal::of(if exact::order(&left, &right) == Some(loses) { &right } else { &left }))
        });
    }
}
