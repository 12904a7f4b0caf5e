//! Checks that end the run, whatever it catches, before a helper makes a value that is past a limit.

use rhai::{Dynamic, Map};

use crate::sandbox::{budget, guards};

pub fn string(bytes: usize) -> Result<(), String> {
    or_stop(guards::sized_string(&budget::limits(), bytes))
}

pub fn array(items: usize) -> Result<(), String> {
    or_stop(budget::limits().check_array(items)).and_then(|()| budget::check_memory())
}

pub fn map(keys: usize) -> Result<(), String> {
    or_stop(budget::limits().check_map(keys)).and_then(|()| budget::check_memory())
}

pub fn copy(value: &Dynamic) -> Result<Dynamic, String> {
    budget::reserve(guards::copy_size(value, 0)?)?;
    Ok(value.flatten_clone())
}

/// Sets `key`, or makes an array of its values when it repeats.
pub fn gather(fields: &mut Map, key: &str, value: Dynamic, always_array: bool) -> Result<(), String> {
    let Some(earlier) = fields.get_mut(key) else {
        fields.insert(key.into(), if always_array { Dynamic::from_array(vec![value]) } else { value });
        return map(fields.len());
    };
    if !earlier.is_array() {
        *earlier = Dynamic::from_array(vec![earlier.take()]);
    }
    let mut values = earlier.as_array_mut()?;
    values.push(value);
    array(values.len())
}

pub fn or_stop<T>(checked: Result<T, String>) -> Result<T, String> {
    checked.inspect_err(|message| drop(budget::exceeded(message.clone())))
}
