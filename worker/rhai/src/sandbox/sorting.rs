//! Rhai's sorts without a closure count no operations, and one comparison of strings can read megabytes.

use std::panic;

use rhai::{Array, Dynamic, Engine, EvalAltResult, FuncRegistration};

use super::budget::{self, Stop};
use super::clock::{Pace, STEPS_PER_VALUE};
use super::guards::{MAX_INLINE_ITEMS, call_unguarded};

type Fallible<T> = Result<T, Box<EvalAltResult>>;

pub fn register(engine: &mut Engine) {
    for (in_place, copying, descending) in [("sort", "order", false), ("sort_desc", "order_desc", true)] {
        FuncRegistration::new(in_place)
            .with_purity(false)
            .register_into_engine(engine, move |items: &mut Array| sort(items, in_place, descending));
        FuncRegistration::new(copying).with_purity(false).register_into_engine(
            engine,
            move |items: &mut Array| -> Fallible<Array> {
                let mut copy = items.clone();
                sort(&mut copy, in_place, descending)?;
                Ok(copy)
            },
        );
    }
}

fn sort(items: &mut Array, name: &str, descending: bool) -> Fallible<()> {
    if items.len() > MAX_INLINE_ITEMS && budget::is_inline() {
        return Err(budget::stop(Stop::NeedsThread));
    }
    if items.iter().all(Dynamic::is_int) {
        items.sort_by_key(|item| item.as_int().map(|number| if descending { !number } else { number }));
        return Ok(());
    }
    if !items.iter().all(Dynamic::is_string) {
        let mut array = Dynamic::from_array(std::mem::take(items));
        let result = call_unguarded(name, &mut [&mut array]);
        *items = array.cast();
        return result.map(drop);
    }
    let mut pace = Pace::default();
    items.sort_by(|left, right| {
        let [left, right] = [left, right].map(|item| item.as_immutable_string_ref().expect("all are strings"));
        if pace.advance(STEPS_PER_VALUE + left.len().min(right.len()) / 16).is_err() {
            // There is no other way out of a sort. The run has its reason to stop.
            panic::resume_unwind(Box::new(()));
        }
        if descending { right.cmp(&left) } else { left.cmp(&right) }
    });
    Ok(())
}
