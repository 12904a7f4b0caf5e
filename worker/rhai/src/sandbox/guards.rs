//! Checks the size of what a built-in is about to allocate, then lets Rhai's own version do the work.

use std::any::TypeId;
use std::sync::LazyLock;

use rhai::{Array, Blob, Dynamic, Engine, EvalAltResult, FnPtr, INT, ImmutableString};

use super::budget::{self, Stop};
use super::limits::{Limits, check_nesting};

/// What a string costs as an item of an array, before its text.
const STRING_ITEM_BYTES: usize = 72;
/// A map allocates room for several entries at a time.
const MAP_BYTES: usize = 480;
const MAP_ENTRY_BYTES: usize = 64;

/// What one built-in may make or sort on the event loop.
pub const MAX_INLINE_ITEMS: usize = 32 << 10;
const MAX_INLINE_BYTES: usize = 256 << 10;

static UNGUARDED: LazyLock<Engine> = LazyLock::new(crate::engine::standard);

type Check = fn(&Limits, &[&mut Dynamic]) -> Result<(), String>;

pub fn register(engine: &mut Engine, limits: Limits) {
    let (string, character, int) = (TypeId::of::<ImmutableString>(), TypeId::of::<char>(), TypeId::of::<INT>());
    let (array, blob, any) = (TypeId::of::<Array>(), TypeId::of::<Blob>(), TypeId::of::<Dynamic>());
    let mut guard = |name: &'static str, parameters: &[TypeId], check: Check| {
        engine.register_raw_fn(name, parameters, move |_, args| {
            check(&limits, args).map_err(budget::exceeded)?;
            call_unguarded(name, args)
        });
    };
    guard("blob", &[int], |limits, args| sized_blob(limits, count(args[0])));
    guard("blob", &[int, int], |limits, args| sized_blob(limits, count(args[0])));
    guard("pad", &[blob, int, int], |limits, args| sized_blob(limits, count(args[1])));
    guard("pad", &[array, int, any], pad_array);
    guard("to_array", &[blob], |limits, args| sized_array(limits, args[0].as_blob_ref()?.len(), size_of::<Dynamic>()));
    guard("to_chars", &[string], |limits, args| {
        sized_array(limits, text(args[0]).chars().count(), size_of::<Dynamic>())
    });
    guard("split", &[string], |limits, args| {
        sized_array(limits, text(args[0]).split_whitespace().count(), STRING_ITEM_BYTES)
    });
    for piece in [string, character] {
        guard("pad", &[string, int, piece], pad_string);
        guard("replace", &[string, piece, string], replace);
        for name in ["split", "split_rev"] {
            guard(name, &[string, piece], split);
            guard(name, &[string, piece, int], split);
        }
    }
    engine.register_fn("sleep", |_: INT| refuse_sleep());
    engine.register_fn("sleep", |_: rhai::FLOAT| refuse_sleep());
    engine.disable_symbol("eval");
}

pub const NO_SLEEP: &str = "`sleep` is not available in scripts";

fn refuse_sleep() -> Result<(), Box<EvalAltResult>> {
    Err(NO_SLEEP.into())
}

pub fn call_unguarded(name: &str, args: &mut [&mut Dynamic]) -> Result<Dynamic, Box<EvalAltResult>> {
    let (receiver, rest) = args.split_first_mut().expect("every guarded function has a parameter");
    let rest: Vec<Dynamic> = rest.iter_mut().map(|argument| argument.take()).collect();
    UNGUARDED.eval_fn_call(name, Some(receiver), rest)
}

fn count(value: &Dynamic) -> usize {
    usize::try_from(value.as_int().unwrap_or(0)).unwrap_or(0)
}

fn text(value: &Dynamic) -> ImmutableString {
    match value.as_immutable_string_ref() {
        Ok(text) => text.clone(),
        Err(_) => value.to_string().into(),
    }
}

fn sized_blob(limits: &Limits, bytes: usize) -> Result<(), String> {
    limits.check_array(bytes)?;
    budget::reserve(bytes)
}

fn sized_array(limits: &Limits, items: usize, bytes_each: usize) -> Result<(), String> {
    limits.check_array(items)?;
    keep_off_the_loop(items > MAX_INLINE_ITEMS)?;
    budget::reserve(items.saturating_mul(bytes_each))
}

pub fn sized_string(limits: &Limits, bytes: usize) -> Result<(), String> {
    limits.check_string(bytes)?;
    keep_off_the_loop(bytes > MAX_INLINE_BYTES)?;
    budget::reserve(bytes)
}

fn keep_off_the_loop(is_large: bool) -> Result<(), String> {
    if is_large && budget::is_inline() { Err(budget::stop(Stop::NeedsThread).to_string()) } else { Ok(()) }
}

fn pad_array(limits: &Limits, args: &[&mut Dynamic]) -> Result<(), String> {
    limits.check_array(count(args[1]))?;
    let added = count(args[1]).saturating_sub(args[0].as_array_ref()?.len());
    sized_array(limits, added, copy_size(args[2], 0)?)
}

fn pad_string(limits: &Limits, args: &[&mut Dynamic]) -> Result<(), String> {
    let (original, padding) = (text(args[0]), text(args[2]));
    let added = count(args[1]).saturating_sub(original.chars().count());
    if added == 0 {
        return Ok(());
    }
    // Rhai would loop for ever, counting no operation.
    if padding.is_empty() {
        return Err("`pad` cannot pad with an empty string".to_owned());
    }
    let added_bytes = added.saturating_mul(padding.len()) / padding.chars().count();
    sized_string(limits, original.len().saturating_add(added_bytes))
}

fn replace(limits: &Limits, args: &[&mut Dynamic]) -> Result<(), String> {
    let (original, wanted) = (text(args[0]), text(args[1]));
    let growth = text(args[2]).len().saturating_sub(wanted.len());
    if growth == 0 {
        return Ok(());
    }
    let matches = original.matches(wanted.as_str()).count();
    sized_string(limits, original.len().saturating_add(matches.saturating_mul(growth)))
}

fn split(limits: &Limits, args: &[&mut Dynamic]) -> Result<(), String> {
    let most = args.get(2).map_or(usize::MAX, |segments| count(segments));
    let segments = text(args[0]).split(text(args[1]).as_str()).take(most).count();
    sized_array(limits, segments, STRING_ITEM_BYTES)
}

/// Roughly the memory that one more copy of `value` takes. Copies of a string share its text.
pub fn copy_size(value: &Dynamic, depth: usize) -> Result<usize, String> {
    check_nesting(depth)?;
    let inside = if let Ok(items) = value.as_array_ref() {
        total_size(items.iter(), depth)?
    } else if let Ok(fields) = value.as_map_ref() {
        let keys: usize = fields.keys().map(|key| key.len() + MAP_ENTRY_BYTES).sum();
        MAP_BYTES + keys + total_size(fields.values(), depth)?
    } else if let Some(function) = value.read_lock::<FnPtr>() {
        size_of::<FnPtr>() + total_size(function.iter_curry().filter(|value| !value.is_shared()), depth)?
    } else {
        value.as_blob_ref().map_or(0, |bytes| bytes.len())
    };
    Ok(size_of::<Dynamic>() + inside)
}

fn total_size<'a>(values: impl Iterator<Item = &'a Dynamic>, depth: usize) -> Result<usize, String> {
    values.map(|value| copy_size(value, depth + 1)).sum()
}
