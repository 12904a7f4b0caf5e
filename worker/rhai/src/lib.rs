//! `flowgen._rhai`: Rhai scripts and Handlebars templates for the Flowgen worker.

mod compile;
mod engine;
mod exact;
mod failure;
mod helpers;
mod host;
mod json;
mod python;
mod results;
mod run;
mod sandbox;
mod template;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

#[pyfunction]
fn count_json(texts: &Bound<'_, PyList>) -> PyResult<usize> {
    for (index, text) in texts.iter().enumerate() {
        if !json::is_surely_valid(text.cast::<PyBytes>()?.as_bytes()) {
            return Ok(index);
        }
    }
    Ok(texts.len())
}

#[pyfunction]
fn set_clock(seconds: Option<i64>) {
    helpers::timestamps::set_clock(seconds);
}

#[pymodule]
fn _rhai(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(set_clock, module)?)?;
    module.add_function(wrap_pyfunction!(count_json, module)?)?;
    python::script::register(module)?;
    python::template::register(module)
}
