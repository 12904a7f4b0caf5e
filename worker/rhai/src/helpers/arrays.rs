//! Functions over a whole array. None of them changes it.

use std::cmp::Ordering;

use rhai::{Array, Dynamic, FLOAT, FnPtr, INT, Map, Module, NativeCallContext};

use super::decimals::Decimal;
use super::ordering::{self, compare, is_number};
use super::strings::scalar_text;
use super::{Fallible, define, kind, named, room};
use crate::exact;
use crate::sandbox::budget;
use crate::sandbox::clock::{Pace, STEPS_PER_VALUE};

pub fn register(module: &mut Module) {
    define!(module, "join", |items: &mut Array, separator: Dynamic| named("join", || {
        join(items, &scalar_text(&separator)?)
    }));
    define!(module, "sum", |items: &mut Array| named("sum", || sum(items)));
    for (name, wins) in [("min", Ordering::Less), ("max", Ordering::Greater)] {
        define!(module, name, move |items: &mut Array| named(name, || extreme(items, wins)));
    }
    define!(module, "sorted", |items: &mut Array| {
        let mut pace = Pace::default();
        sorted(items, |left, right| named("sorted", || Ok(compare(left, right, &mut pace)?.is_lt())))
    });
    define!(module, "sorted", |call: NativeCallContext, items: &mut Array, comparer: FnPtr| {
        sorted(items, |left, right| precedes(&comparer.call_raw(&call, None, [left.clone(), right.clone()])?))
    });
    define!(module, "group_by", group_by);
}

fn join(items: &Array, separator: &str) -> Result<String, String> {
    let (mut joined, mut pace) = (String::new(), Pace::default());
    let limits = budget::limits();
    for (index, item) in items.iter().enumerate() {
        let text = if item.is_unit() { Ok("".into()) } else { scalar_text(item) };
        let text = text.map_err(|cause| format!("item {index}: {cause}"))?;
        let separator = if index > 0 { separator } else { "" };
        let added = separator.len() + text.len();
        room::or_stop(limits.check_string(joined.len() + added))?;
        budget::reserve(added)?;
        pace.advance(STEPS_PER_VALUE + added)?;
        joined.extend([separator, text.as_str()]);
    }
    Ok(joined)
}

fn sum(items: &Array) -> Result<Dynamic, String> {
    if let Some(index) = items.iter().position(|item| !is_number(item)) {
        return Err(format!("item {index} is {}, not a number", kind(&items[index])));
    }
    if items.iter().all(Dynamic::is_int) {
        let total: i128 = items.iter().flat_map(Dynamic::as_int).map(i128::from).sum();
        return INT::try_from(total).map(Into::into).map_err(|_| format!("{total} overflows a 64-bit integer"));
    }
    let mut pace = Pace::default();
    if items.iter().any(Dynamic::is::<Decimal>) {
        let total = items.iter().try_fold(Decimal::default(), |total, item| {
            pace.advance(32 * STEPS_PER_VALUE)?;
            total.plus(&Decimal::of(item)?)
        });
        return total.map(Dynamic::from);
    }
    let total = items.iter().try_fold(0.0, |total: FLOAT, item| -> Result<FLOAT, String> {
        pace.advance(STEPS_PER_VALUE + exact::digits(item).map_or(0, |digits| digits.len()))?;
        Ok(total + item.as_int().map(|integer| integer as FLOAT).or_else(|_| exact::rounded(item).as_float())?)
    });
    total.map(Into::into)
}

fn extreme(items: &Array, wins: Ordering) -> Result<Dynamic, String> {
    let Some(mut best) = items.first() else {
        return Ok(Dynamic::UNIT);
    };
    let mut pace = Pace::default();
    for (index, item) in items.iter().enumerate() {
        if compare(item, best, &mut pace).map_err(|cause| format!("item {index}: {cause}"))? == wins {
            best = item;
        }
    }
    Ok(best.flatten_clone())
}

fn sorted(items: &Array, mut precedes: impl FnMut(&Dynamic, &Dynamic) -> Fallible<bool>) -> Fallible<Array> {
    budget::reserve(size_of_val(&items[..]))?;
    let mut order: Vec<&Dynamic> = items.iter().collect();
    ordering::sort(&mut order, &mut precedes)?;
    named("sorted", || order.into_iter().map(room::copy).collect())
}

fn precedes(answer: &Dynamic) -> Fallible<bool> {
    named("sorted", || match answer.as_bool() {
        Ok(truth) => Ok(truth),
        _ if is_number(answer) => Ok(compare(answer, &Dynamic::ZERO, &mut Pace::default())?.is_lt()),
        _ => Err(format!("the closure must give a number or a boolean, not {}", kind(answer))),
    })
}

fn group_by(call: NativeCallContext, items: &mut Array, key_of: FnPtr) -> Fallible<Map> {
    let mut groups = Map::new();
    for (index, item) in items.iter().enumerate() {
        let key = key_of.call_raw(&call, None, [item.clone()])?;
        named("group_by", || {
            let key = scalar_text(&key).map_err(|cause| format!("the key of item {index}: {cause}"))?;
            room::gather(&mut groups, &key, room::copy(item)?, true)
        })?;
    }
    Ok(groups)
}
