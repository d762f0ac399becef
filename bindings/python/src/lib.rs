//! `einsmith._native`: the part of the Python package that turns arrays into launches.
//!
//! What differs between NumPy, PyTorch, CuPy and JAX stays in Python, in the *framework* that each call is given.
#![cfg(feature = "extension")]

mod call;
mod dlpack;
mod error;
mod kernels;
mod names;
mod plan;
mod signals;

use einsmith_compiler::program::{Einsum, EinsumOperand, Program, Source};
use einsmith_runtime::{Element, Number, Signature, interrupt};
use error::Failure;
use plan::{Operand, Origin};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyComplexMethods, PyTuple};
use std::ffi::OsString;
use std::sync::Arc;

/// One contraction of a source text.
#[pyclass(frozen, module = "einsmith._native")]
struct Contraction {
    source: Arc<Source>,
    signature: Signature,
    /// Its name, parameters and results, as the source has them.
    declaration: String,
}

#[pymethods]
impl Contraction {
    #[getter]
    fn name(&self) -> &str {
        &self.signature.name
    }

    /// Each input's name, and whether it is a tensor.
    #[getter]
    fn inputs(&self) -> Vec<(&str, bool)> {
        self.signature.inputs().iter().map(|input| (input.name.as_str(), input.shape.is_some())).collect()
    }

    /// Each scalar that declares a value, with that value.
    #[getter]
    fn defaults<'py>(&self, py: Python<'py>) -> PyResult<Vec<(&str, Bound<'py, PyAny>)>> {
        let object = |value| match value {
            Number::Integer(value) => value.into_bound_py_any(py),
            Number::Float(value) => value.into_bound_py_any(py),
            Number::Complex(re, im) => PyComplex::from_doubles(py, re, im).into_bound_py_any(py),
        };
        let inputs = self.signature.inputs().iter().enumerate();
        let declared = inputs.filter_map(|(position, input)| Some((input, self.signature.default_of(position)?)));
        declared.map(|(input, value)| Ok((input.name.as_str(), object(value)?))).collect()
    }

    /// Each result's name.
    #[getter]
    fn results(&self) -> Vec<&str> {
        self.signature.results().iter().map(|result| result.name.as_str()).collect()
    }

    fn __str__(&self) -> String {
        self.declaration.clone()
    }

    /// Runs it on one argument for each input, a scalar being an `int` or a `complex`.
    ///
    /// `out` has an array or `None` for each result, and the array of each is returned.
    #[pyo3(signature = (framework, arguments, sizes, out, max_workspace=None))]
    fn call<'py>(
        &self,
        framework: &Bound<'py, PyAny>,
        arguments: Vec<Bound<'py, PyAny>>,
        sizes: Vec<(String, i64)>,
        out: Vec<Option<Bound<'py, PyAny>>>,
        max_workspace: Option<u64>,
    ) -> Result<Vec<Bound<'py, PyAny>>, Failure> {
        if out.len() != self.signature.results().len() {
            let (needed, given) = (self.signature.results().len(), out.len());
            let message =
                format!("`out` needs one entry for each result of `{}`: {needed}, not {given}", self.declaration);
            return Err(PyValueError::new_err(message).into());
        }
        let inputs = self.signature.inputs().iter().zip(&arguments).map(|(input, argument)| match input.shape {
            Some(_) => Operand::array(framework, argument),
            None => number(argument).map(Operand::Scalar),
        });
        let origin = Origin::Source { source: &self.source, name: &self.signature.name, sizes: &sizes };
        call::run(framework, origin, &inputs.collect::<PyResult<Vec<_>>>()?, &out, max_workspace)
    }
}

fn number(value: &Bound<PyAny>) -> PyResult<Number> {
    Ok(match value.cast::<PyComplex>() {
        Ok(value) if value.imag().to_bits() == 0 => Number::Float(value.real()),
        Ok(value) => Number::Complex(value.real(), value.imag()),
        Err(_) => value.extract().map(Number::Integer).or_else(|_| value.extract().map(Number::Float))?,
    })
}

/// The contractions of a source text, which errors call `name`.
#[pyfunction]
fn check(py: Python, name: &str, text: &str) -> Result<Vec<Contraction>, Failure> {
    let source = Arc::new(Source::new(name, text));
    let shared = Arc::clone(&source);
    let checked = signals::detach(py, || interrupt::abandonable(move || einsmith_compiler::program::check(&shared)))?;
    let programs = checked.map_err(einsmith::Error::from)??;
    let contraction = |program: &Program| {
        let (signature, declaration) = (program.signature().clone(), program.declaration());
        Contraction { source: Arc::clone(&source), signature, declaration }
    };
    Ok(programs.iter().map(contraction).collect())
}

/// Computes what `numpy.einsum` does, but with a result of type `element` if one is given.
#[pyfunction]
#[pyo3(signature = (framework, subscripts, operands, out, max_workspace=None, element=None))]
fn einsum<'py>(
    framework: &Bound<'py, PyAny>,
    subscripts: &str,
    operands: &Bound<'py, PyTuple>,
    out: Option<Bound<'py, PyAny>>,
    max_workspace: Option<u64>,
    element: Option<&str>,
) -> Result<Bound<'py, PyAny>, Failure> {
    let element = element.map(element_named).transpose()?;
    let inputs = operands.iter().map(|operand| Operand::array(framework, &operand)).collect::<PyResult<Vec<_>>>()?;
    Ok(call::run(framework, Origin::Einsum { subscripts, element }, &inputs, &[out], max_workspace)?.remove(0))
}

/// The element type that `einsum` gives for operands of these element types and ranks.
#[pyfunction]
fn einsum_element(subscripts: &str, operands: Vec<(String, usize)>) -> Result<String, Failure> {
    let operand = |(name, rank): &(String, usize)| {
        PyResult::Ok(EinsumOperand { element: element_named(name)?, shape: Some(vec![1; *rank]) })
    };
    let operands = operands.iter().map(operand).collect::<PyResult<Vec<_>>>()?;
    Ok(Einsum::parse(subscripts)?.signature(&operands, None)?.result().element.to_string())
}

fn element_named(name: &str) -> PyResult<Element> {
    Element::from_name(name).ok_or_else(|| error::type_error(format!("einsmith has no element type {name}")))
}

/// Changes the settings that are given.
#[pyfunction]
fn configure(py: Python, specialize: Option<&str>, threads: Option<usize>) -> Result<(), Failure> {
    let refused = |reason| PyValueError::new_err(format!("`specialize` cannot be set: {reason}"));
    let specialize = specialize.map(str::parse).transpose().map_err(refused)?;
    signals::detach(py, || kernels::configure(specialize, threads))??;
    plan::plans().iter().for_each(|plans| plans.keep(0));
    Ok(())
}

/// The kernels that this process has compiled, and those that it has read from the cache.
#[pyfunction]
fn statistics() -> (u64, u64) {
    let counts = einsmith::statistics();
    (counts.compiled, counts.cached)
}

/// Runs the `einsmith` command, and gives its exit status. `launcher` is the words that start it again.
#[pyfunction]
fn run_command_line(py: Python, launcher: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| einsmith::run_command_line(launcher, arguments))
}

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{Contraction, check, configure, einsum, einsum_element, run_command_line, statistics};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// PyO3 lets go of the GIL while it holds the lock of a lazy value, and a fork just then would leave the child
    /// waiting for good. So all that calls need is made here.
    #[pymodule_init]
    fn initialize(module: &Bound<PyModule>) -> PyResult<()> {
        super::names::names(module.py());
        super::plan::plans();
        module.py().get_type::<pyo3::panic::PanicException>();
        Ok(())
    }
}
