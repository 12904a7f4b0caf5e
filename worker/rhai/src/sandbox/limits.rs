use std::time::Duration;

use pyo3::FromPyObject;

pub const MAX_NESTING: usize = 128;

/// The task's `limits`, read from the attributes of the same names.
#[derive(Clone, Copy, FromPyObject)]
pub struct Limits {
    pub max_operations: u64,
    pub max_call_depth: usize,
    pub max_string_size: usize,
    pub max_array_size: usize,
    pub max_map_size: usize,
    pub max_expr_depth: usize,
    pub max_function_expr_depth: usize,
    pub max_memory: usize,
    #[pyo3(from_py_with = seconds)]
    pub timeout: Duration,
}

fn seconds(value: &pyo3::Bound<'_, pyo3::PyAny>) -> pyo3::PyResult<Duration> {
    Ok(Duration::from_secs_f64(pyo3::types::PyAnyMethods::extract(value)?))
}

impl Limits {
    pub fn check_string(&self, bytes: usize) -> Result<(), String> {
        if bytes > self.max_string_size { Err(self.string_too_long()) } else { Ok(()) }
    }

    pub fn check_array(&self, items: usize) -> Result<(), String> {
        if items > self.max_array_size { Err(self.array_too_long()) } else { Ok(()) }
    }

    pub fn check_map(&self, keys: usize) -> Result<(), String> {
        if keys > self.max_map_size {
            return Err(format!("a map has more keys than limits.max_map_size ({})", self.max_map_size));
        }
        Ok(())
    }

    #[cold]
    pub fn string_too_long(&self) -> String {
        format!("a string is longer than limits.max_string_size ({} bytes)", self.max_string_size)
    }

    #[cold]
    pub fn array_too_long(&self) -> String {
        format!("an array or blob has more items than limits.max_array_size ({})", self.max_array_size)
    }

    #[cold]
    pub fn out_of_memory(&self) -> String {
        format!("the script needs more memory than limits.max_memory ({} bytes)", self.max_memory)
    }
}

pub fn check_nesting(depth: usize) -> Result<(), String> {
    if depth > MAX_NESTING {
        return Err(format!("a value is nested more than {MAX_NESTING} levels deep"));
    }
    Ok(())
}
