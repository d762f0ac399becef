//! `einsmith._native`: the part of the Python package that turns arrays into launches.
//!
//! What differs between NumPy, PyTorch, CuPy and JAX stays in Python, in the *framework* that each call is given.
#![cfg(feature = "extension")]

mod call;
mod contraction;
mod dlpack;
mod error;
mod executor;
mod kernels;
mod names;
mod order;
mod plan;
mod signals;
mod xla;

use call::Allowance;
use einsmith_compiler::order::Path;
use einsmith_compiler::program::{Einsum, EinsumOperand};
use error::{Failure, element_named};
use kernels::Formula;
use plan::{Operand, Origin, Request};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::ffi::OsString;

/// Computes what `numpy.einsum` does, but with a result of type `element` if one is given.
#[pyfunction]
#[pyo3(signature = (framework, subscripts, operands, out, allowance, element=None))]
fn einsum<'py>(
    framework: &Bound<'py, PyAny>,
    subscripts: &str,
    operands: &Bound<'py, PyTuple>,
    out: Option<Bound<'py, PyAny>>,
    allowance: Allowance<'py>,
    element: Option<&str>,
) -> Result<Bound<'py, PyAny>, Failure> {
    let out = [out];
    let run = |origin: Origin, inputs: &[Operand<'py>]| call::run(framework, origin, inputs, &out, &allowance);
    Ok(with_einsum(framework, (subscripts, operands, out[0].as_ref()), &allowance, element, run)?.remove(0))
}

/// The path that `einsum` would take with these arguments, and a report of it.
#[pyfunction]
#[pyo3(signature = (framework, subscripts, operands, allowance, element=None))]
fn einsum_path<'py>(
    framework: &Bound<'py, PyAny>,
    subscripts: &str,
    operands: &Bound<'py, PyTuple>,
    allowance: Allowance<'py>,
    element: Option<&str>,
) -> Result<(Vec<(usize, usize)>, String), Failure> {
    with_einsum(framework, (subscripts, operands, None), &allowance, element, |origin, inputs| {
        let (kernel, problem, _) = Request::new(framework, origin, (inputs, &[None]), allowance.0)?.posed()?;
        let order = signals::detach(framework.py(), || kernel.order(&problem))??.expect("it is an einsum");
        Ok((order.path.iter().map(|&pair| pair.into()).collect(), order.to_string()))
    })
}

/// Does `work` on an einsum's subscripts, operands and `out`, and words its errors for a caller who knows only those.
fn with_einsum<'py, T>(
    framework: &Bound<'py, PyAny>,
    (subscripts, operands, out): (&str, &Bound<'py, PyTuple>, Option<&Bound<'py, PyAny>>),
    Allowance(_, precision, path, _): &Allowance,
    element: Option<&str>,
    work: impl FnOnce(Origin, &[Operand<'py>]) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let (precision, element) =
        (precision.parse().map_err(PyValueError::new_err)?, element.map(element_named).transpose()?);
    let inputs = operands.iter().map(|operand| Operand::array(framework, &operand)).collect::<PyResult<Vec<_>>>()?;
    let formula = Formula { subscripts, precision, path: path.as_deref() };
    work(Origin::Einsum { formula, element }, &inputs).map_err(|failure| {
        let arrays = inputs.iter().filter_map(Operand::as_array).map(|it| (it.element, &it.shape[..]));
        failure.of_einsum(subscripts, &Vec::from_iter(arrays), out)
    })
}

/// Refuses a path that is not one for so many operands.
#[pyfunction]
fn check_path(path: &str, operands: usize) -> Result<(), Failure> {
    Ok(Path::new(&kernels::steps(path), operands).map(drop).map_err(einsmith::Error::from)?)
}

/// The element type that `einsum` gives for operands of these element types and ranks.
#[pyfunction]
fn einsum_element(subscripts: &str, operands: Vec<(String, usize)>) -> Result<String, Failure> {
    let operand = |(name, rank): &(String, usize)| {
        PyResult::Ok(EinsumOperand { element: element_named(name)?, shape: Some(vec![1; *rank]) })
    };
    let operands = operands.iter().map(operand).collect::<PyResult<Vec<_>>>()?;
    Ok(Einsum::parse(subscripts)?.positional().signature(&operands, None)?.result().element.to_string())
}

/// Changes the settings that are given.
#[pyfunction]
fn configure(py: Python, specialize: Option<&str>, threads: Option<usize>) -> Result<(), Failure> {
    let refused = |reason| PyValueError::new_err(format!("`specialize` cannot be set: {reason}"));
    let specialize = specialize.map(str::parse).transpose().map_err(refused)?;
    signals::detach(py, || kernels::configure(specialize, threads))??;
    plan::plans().iter().for_each(|plans| plans.keep(0));
    if threads.is_some() {
        xla::sites()[dlpack::Place::Cpu.table()].keep(0);
    }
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
    use super::kernels::safe_casts;

    #[pymodule_export]
    use super::contraction::{Contraction, check, open_library};

    #[pymodule_export]
    use super::{check_path, configure, einsum, einsum_element, einsum_path, run_command_line, statistics};

    #[pymodule_export]
    use super::executor::{Tasks, Worker};

    #[pymodule_export]
    const BUILD: &str = einsmith::Tasks::BUILD;

    #[pymodule_export]
    use super::xla::{einsum_outline, xla_compile, xla_handler};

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
