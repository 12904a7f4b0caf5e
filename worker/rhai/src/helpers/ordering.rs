//! The order that `min`, `max` and `sorted` use, in which all kinds of number compare by value.

use std::cmp::Ordering;

use rhai::{Dynamic, FLOAT, INT, ImmutableString};

use super::kind;
use super::strings::scalar_text;
use crate::exact;
use crate::sandbox::clock::{Pace, STEPS_PER_VALUE};

pub fn compare(left: &Dynamic, right: &Dynamic, pace: &mut Pace) -> Result<Ordering, String> {
    pace.advance(STEPS_PER_VALUE)?;
    if let (Ok(left), Ok(right)) = (left.as_int(), right.as_int()) {
        return Ok(left.cmp(&right));
    }
    if let (Ok(left), Ok(right)) = (left.as_bool(), right.as_bool()) {
        return Ok(left.cmp(&right));
    }
    if is_text(left) && is_text(right) {
        let (left, right) = (scalar_text(left)?, scalar_text(right)?);
        pace.advance(left.len().min(right.len()) / 16)?;
        return Ok(left.cmp(&right));
    }
    if !is_number(left) || !is_number(right) {
        return Err(format!("cannot compare {} with {}", kind(left), kind(right)));
    }
    let order = match (lossless_float(left), lossless_float(right)) {
        (Some(left), Some(right)) => left.partial_cmp(&right),
        _ => {
            let length = |value| exact::digits(value).as_ref().map_or(0, |text: &ImmutableString| text.len());
            pace.advance(8 * STEPS_PER_VALUE + length(left) + length(right))?;
            exact::order(left, right)
        }
    };
    order.ok_or_else(|| "cannot compare NaN".to_owned())
}

fn is_text(value: &Dynamic) -> bool {
    value.is_string() || value.is_char()
}

pub fn is_number(value: &Dynamic) -> bool {
    value.is_int() || value.is_float() || value.is::<exact::Exact>() || value.is::<super::decimals::Decimal>()
}

fn lossless_float(value: &Dynamic) -> Option<FLOAT> {
    let fits = |integer: &INT| integer.unsigned_abs() < 1 << FLOAT::MANTISSA_DIGITS;
    value.as_float().ok().or_else(|| value.as_int().ok().filter(fits).map(|integer| integer as FLOAT))
}

/// A stable merge sort. The standard one cannot stop at an error, and panics if a script's order is inconsistent.
pub fn sort<'a, E>(
    items: &mut [&'a Dynamic],
    precedes: &mut impl FnMut(&Dynamic, &Dynamic) -> Result<bool, E>,
) -> Result<(), E> {
    if items.len() < 2 {
        return Ok(());
    }
    let middle = items.len() / 2;
    sort(&mut items[..middle], precedes)?;
    sort(&mut items[middle..], precedes)?;
    let (mut next, mut right) = (0, middle);
    let first_half: Vec<&'a Dynamic> = items[..middle].to_vec();
    for left in first_half {
        while right < items.len() && precedes(items[right], left)? {
            items[next] = items[right];
            (next, right) = (next + 1, right + 1);
        }
        items[next] = left;
        next += 1;
    }
    Ok(())
}
