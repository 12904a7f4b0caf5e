use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use crate::compile::names::UnknownName;
use crate::compile::outline::Outline;
use crate::compile::placeholders::Environment;
use crate::compile::{self, Source};
use crate::failure::Failure;
use crate::host::{self, Line};
use crate::results::Emitted;
use crate::run::{Ending, Envelope, Input, Output, run};
use crate::sandbox::limits::Limits;

pyo3::create_exception!(flowgen._rhai, CompileError, PyValueError);

/// Longer data is read on a thread.
const MAX_INLINE_INPUT: usize = 64 << 10;

/// A record's data after the script. `None` if it was filtered.
type Plain<'py> = Option<Bound<'py, PyBytes>>;
/// The events, the changed meta, the printed lines and the error.
type Outcome = (Vec<Emitted>, Option<Vec<u8>>, Vec<Line>, Option<String>);

#[pyclass(frozen, module = "flowgen._rhai")]
struct Program {
    program: compile::Program,
    cancelled: Arc<AtomicBool>,
}

#[pymethods]
impl Program {
    #[new]
    #[pyo3(signature = (code, limits, *, modules = HashMap::new(), env = None, env_is_complete = true, returns_events = false))]
    fn new(
        py: Python<'_>,
        code: &str,
        limits: Limits,
        modules: HashMap<String, String>,
        env: Option<HashMap<String, String>>,
        env_is_complete: bool,
        returns_events: bool,
    ) -> PyResult<Self> {
        let source = Source {
            code,
            modules: &modules,
            environment: env.map(|variables| Environment { variables, is_complete: env_is_complete }),
        };
        match py.detach(|| compile::Program::compile(&source, limits, returns_events))? {
            Ok(program) => Ok(Self { program, cancelled: Arc::default() }),
            Err(failure) => Err(compile_error(py, failure)?),
        }
    }

    #[getter]
    fn needs_data(&self) -> bool {
        self.program.usage.data
    }

    #[getter]
    fn needs_meta(&self) -> bool {
        self.program.usage.event_meta || self.program.usage.ctx_meta
    }

    #[getter]
    fn needs_envelope(&self) -> bool {
        self.program.usage.envelope
    }

    #[getter]
    fn reads_error(&self) -> bool {
        self.program.usage.reads_error
    }

    #[getter]
    fn writes_cache(&self) -> bool {
        self.program.usage.writes_cache()
    }

    #[getter]
    fn uses_resources(&self) -> bool {
        self.program.usage.resource
    }

    fn unknown_names(&self) -> Vec<UnknownName> {
        self.program.names.unknown(&self.program.engine)
    }

    fn outline(&self) -> PyResult<Vec<Outline>> {
        Ok(self.program.outline()?)
    }

    fn run_inline(
        &self,
        data: Option<&[u8]>,
        meta: Option<&[u8]>,
        envelope: Option<Envelope>,
    ) -> PyResult<Option<Outcome>> {
        outcome(run(&self.program, &Input { data, meta, envelope }, true, &self.cancelled))
    }

    fn run_each<'py>(
        &self,
        data: &Bound<'py, PyList>,
        meta: Option<&Bound<'py, PyList>>,
        envelopes: Option<&Bound<'py, PyList>>,
        seconds: f64,
    ) -> PyResult<(Vec<Plain<'py>>, Option<Outcome>)> {
        if [meta, envelopes].into_iter().flatten().any(|list| list.len() != data.len()) {
            return Err(PyValueError::new_err("meta and envelopes must have one item for each record"));
        }
        let began = Instant::now();
        let mut results = Vec::with_capacity(data.len());
        for (index, record) in data.iter().enumerate() {
            let record = record.cast_into::<PyBytes>()?;
            let text = self.needs_data().then(|| record.as_bytes());
            if text.is_some_and(|text| text.len() > MAX_INLINE_INPUT) {
                break;
            }
            let meta = meta.map(|list| list.get_item(index)).transpose()?;
            let input = Input {
                data: text,
                meta: meta.as_ref().map(|meta| meta.extract()).transpose()?,
                envelope: envelopes.map(|list| list.get_item(index)?.extract()).transpose()?,
            };
            let attempt = || run(&self.program, &input, true, &self.cancelled);
            // Twice, because a short run also passes its time budget when the machine happens to suspend the process.
            let ending = match attempt() {
                Ending::NeedsThread => attempt(),
                ending => ending,
            };
            results.push(match ending {
                Ending::Finished(Ok(output), lines) if lines.is_empty() && is_plain(&output, &input) => {
                    output.events.first().map(|(text, _)| match text {
                        Some(text) => PyBytes::new(data.py(), text),
                        None => record.clone(),
                    })
                }
                ending => return Ok((results, outcome(ending)?)),
            });
            if began.elapsed().as_secs_f64() >= seconds {
                break;
            }
        }
        Ok((results, None))
    }

    fn run(
        &self,
        py: Python<'_>,
        data: Option<&[u8]>,
        meta: Option<&[u8]>,
        envelope: Option<Envelope>,
        host: Py<PyAny>,
    ) -> PyResult<Option<Outcome>> {
        host::serve_with(Some(host));
        let ending = py.detach(|| run(&self.program, &Input { data, meta, envelope }, false, &self.cancelled));
        host::serve_with(None);
        outcome(ending)
    }

    fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }
}

/// Whether the script did no more than filter the record or replace its data.
fn is_plain(output: &Output, input: &Input) -> bool {
    output.meta.is_none()
        && match &output.events[..] {
            [] | [(_, None)] => true,
            [(_, Some((subject, id)))] => {
                input.envelope.as_ref().is_some_and(|envelope| envelope.subject == *subject && envelope.id == *id)
            }
            _ => false,
        }
}

fn outcome(ending: Ending) -> PyResult<Option<Outcome>> {
    match ending {
        Ending::Finished(Ok(output), lines) => Ok(Some((output.events, output.meta, lines, None))),
        Ending::Finished(Err(failure), lines) => Ok(Some((Vec::new(), None, lines, Some(failure.to_string())))),
        Ending::NeedsThread => Ok(None),
        Ending::HostFailed(error) => Err(error),
    }
}

fn compile_error(py: Python<'_>, failure: Failure) -> PyResult<PyErr> {
    let error = CompileError::new_err(failure.to_string());
    let details = error.value(py);
    details.setattr("line", failure.position.line())?;
    details.setattr("column", failure.position.position())?;
    details.setattr("resource", failure.resource)?;
    Ok(error)
}

#[pyfunction]
fn imported_resources(code: &str) -> Vec<String> {
    compile::imports::named_in(code)
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Program>()?;
    module.add_function(wrap_pyfunction!(imported_resources, module)?)?;
    module.add("CompileError", module.py().get_type::<CompileError>())
}
