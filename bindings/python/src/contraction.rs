//! A checked contraction, as Python sees it.

use crate::call::Allowance;
use crate::error::{Failure, element_named};
use crate::plan::{Operand, Origin, outline};
use crate::{call, signals};
use einsmith_compiler::program::{DeriveError, Program, Source};
use einsmith_runtime::{Argument, HostExpr, Number, Order, interrupt};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyComplexMethods};
use std::sync::Arc;

/// How an extent follows from others, as nested tuples, if it does.
type Formula<'py> = Option<Bound<'py, PyAny>>;

/// A parameter's name, its type, the extent of each axis, and whether it is column-major.
type Described<'a> = (&'a str, String, Option<Vec<usize>>, bool);

/// One contraction of a source text.
#[pyclass(frozen, module = "einsmith._native")]
pub struct Contraction {
    source: Arc<Source>,
    program: Program,
}

#[pymethods]
impl Contraction {
    #[getter]
    fn name(&self) -> &str {
        &self.program.signature().name
    }

    /// Each input's name, and whether it is a tensor.
    #[getter]
    fn inputs(&self) -> Vec<(&str, bool)> {
        self.program.signature().inputs().iter().map(|input| (input.name.as_str(), input.shape.is_some())).collect()
    }

    /// Each scalar that declares a value, with that value.
    #[getter]
    fn defaults<'py>(&self, py: Python<'py>) -> PyResult<Vec<(&str, Bound<'py, PyAny>)>> {
        let inputs = self.program.signature().inputs().iter().enumerate();
        let declared =
            inputs.filter_map(|(position, input)| Some((input, self.program.signature().default_of(position)?)));
        declared.map(|(input, value)| Ok((input.name.as_str(), object(py, value)?))).collect()
    }

    /// Each result's name.
    #[getter]
    fn results(&self) -> Vec<&str> {
        self.program.signature().results().iter().map(|result| result.name.as_str()).collect()
    }

    fn __str__(&self) -> String {
        self.program.declaration()
    }

    /// Each input, and then each result.
    #[getter]
    fn parameters(&self) -> Vec<Described<'_>> {
        let parameters = self.program.signature().parameters.iter();
        parameters
            .map(|it| (&*it.name, it.element.to_string(), it.shape.clone(), it.order == Order::ColumnMajor))
            .collect()
    }

    /// Each extent's name, and its formula if it has one.
    #[getter]
    fn extents<'py>(&self, py: Python<'py>) -> PyResult<Vec<(&str, Formula<'py>)>> {
        let extents = self.program.signature().extents.iter();
        extents.map(|it| Ok((&*it.name, it.formula.as_ref().map(|it| formula(py, it)).transpose()?))).collect()
    }

    /// A source text that ends in this contraction, with the types and the axes of `tensors` as its defaults.
    ///
    /// `tensors` has an element type and a rank, or `None`, for each parameter.
    fn instance(&self, tensors: Vec<Option<(String, usize)>>) -> Result<String, Failure> {
        let Some(own) = self.program.instance() else { return Ok(self.program.text_without_sizes()) };
        let typed = |it: Option<(String, usize)>| it.map(|(name, rank)| Ok((element_named(&name)?, rank))).transpose();
        let tensors = tensors.into_iter().map(typed).collect::<PyResult<Vec<_>>>()?;
        Ok(self.program.instantiate(&self.program.with_tensors(own.clone(), &tensors))?.text_without_sizes())
    }

    /// For each input and then each result, the name of its type parameter.
    #[getter]
    fn type_parameters(&self) -> Vec<Option<&str>> {
        self.program.generic_types()
    }

    /// The positions of the inputs that are themselves a factor of a product of a matrix.
    #[getter]
    fn factors(&self) -> Vec<usize> {
        self.program.matrix_factors()
    }

    // These give source text. `_program.py` says what each is.

    fn keeping(&self, py: Python, wrt: Vec<usize>, extents: Vec<i64>) -> Result<Option<String>, Failure> {
        self.derive(py, move |program| program.keeping(&wrt, &extents))
    }

    fn gradient(
        &self,
        py: Python,
        wrt: Vec<usize>,
        given: Vec<usize>,
    ) -> Result<(String, Vec<usize>, Vec<usize>), Failure> {
        self.derive(py, move |program| program.gradient(&wrt, &given)).map(|it| (it.text, it.inputs, it.results))
    }

    fn tangent(&self, py: Python, wrt: Vec<usize>) -> Result<String, Failure> {
        self.derive(py, move |program| program.tangent(&wrt))
    }

    fn batched(&self, py: Python, positions: Vec<usize>) -> Result<String, Failure> {
        self.derive(py, move |program| program.batched(&positions))
    }

    fn with_tensors(&self, py: Python, positions: Vec<usize>) -> Result<String, Failure> {
        self.derive(py, move |program| program.with_tensors_for(&positions))
    }

    /// Refuses what a call would: each input is a number, or else an element type and a shape.
    ///
    /// The shape of a packed input counts 4-bit elements, whatever its array's type.
    fn check_call(&self, inputs: Vec<Bound<PyAny>>, sizes: Vec<(String, i64)>) -> Result<(), Failure> {
        let signature = self.program.signature();
        let mut builder = signature.problem();
        sizes.iter().try_for_each(|(extent, value)| builder.size(extent, *value).map(drop))?;
        for (parameter, input) in signature.inputs().iter().zip(inputs) {
            let argument = match input.extract::<(String, Vec<i64>)>() {
                Ok((name, mut shape)) => {
                    let element = element_named(&name)?;
                    if let Some(last) = shape.last_mut().filter(|_| parameter.element.is_packed()) {
                        *last /= 2 * i64::from(element.bytes());
                    }
                    outline(element, 256, &shape, &Order::RowMajor.strides(&shape))
                }
                Err(_) => Argument::Scalar(number(&input)?),
            };
            builder.argument(&parameter.name, &argument)?;
        }
        Ok(builder.build().map(drop)?)
    }

    /// Runs it on one argument for each input, a scalar being an `int` or a `complex`.
    ///
    /// `out` has an array or `None` for each result, and the array of each is returned.
    fn call<'py>(
        &self,
        framework: &Bound<'py, PyAny>,
        arguments: Vec<Bound<'py, PyAny>>,
        sizes: Vec<(String, i64)>,
        out: Vec<Option<Bound<'py, PyAny>>>,
        allowance: Allowance<'py>,
    ) -> Result<Vec<Bound<'py, PyAny>>, Failure> {
        if out.len() != self.program.signature().results().len() {
            let (needed, given) = (self.program.signature().results().len(), out.len());
            let declaration = self.program.declaration();
            let message = format!("`out` needs one entry for each result of `{declaration}`: {needed}, not {given}");
            return Err(PyValueError::new_err(message).into());
        }
        let inputs =
            self.program.signature().inputs().iter().zip(&arguments).map(|(input, argument)| match input.shape {
                Some(_) => Operand::array(framework, argument),
                None => number(argument).map(Operand::Scalar),
            });
        let origin = Origin::Source { source: &self.source, name: &self.program.signature().name, sizes: &sizes };
        call::run(framework, origin, &inputs.collect::<PyResult<Vec<_>>>()?, &out, &allowance)
    }
}

impl Contraction {
    /// What `derive` makes of the program, on a thread whose stack suits the deepest source.
    fn derive<T: Send + 'static>(
        &self,
        py: Python,
        derive: impl FnOnce(&Program) -> Result<T, DeriveError> + Clone + Send + 'static,
    ) -> Result<T, Failure> {
        let program = self.program.clone();
        let derived = signals::detach(py, || interrupt::abandonable(move || derive(&program)))?;
        Ok(derived.map_err(einsmith::Error::from)?.map_err(einsmith::Error::from)?)
    }
}

pub fn object(py: Python<'_>, value: Number) -> PyResult<Bound<'_, PyAny>> {
    match value {
        Number::Integer(value) => value.into_bound_py_any(py),
        Number::Float(value) => value.into_bound_py_any(py),
        Number::Complex(re, im) => PyComplex::from_doubles(py, re, im).into_bound_py_any(py),
    }
}

pub fn number(value: &Bound<PyAny>) -> PyResult<Number> {
    Ok(match value.cast::<PyComplex>() {
        Ok(value) if value.imag().to_bits() == 0 => Number::Float(value.real()),
        Ok(value) => Number::Complex(value.real(), value.imag()),
        Err(_) => value.extract().map(Number::Integer).or_else(|_| value.extract().map(Number::Float))?,
    })
}

/// The contractions of a source text, which errors call `name`.
#[pyfunction]
pub fn check(py: Python, name: &str, text: &str) -> Result<Vec<Contraction>, Failure> {
    let source = Arc::new(Source::new(name, text));
    let shared = Arc::clone(&source);
    let checked = signals::detach(py, || interrupt::abandonable(move || einsmith_compiler::program::check(&shared)))?;
    let programs = checked.map_err(einsmith::Error::from)??;
    Ok(programs.into_iter().map(|program| Contraction { source: Arc::clone(&source), program }).collect())
}

/// An extent's formula as nested tuples, which Python can evaluate on symbolic sizes.
fn formula<'py>(py: Python<'py>, expr: &HostExpr) -> PyResult<Bound<'py, PyAny>> {
    match expr {
        HostExpr::Const(value) => ("Const", value).into_bound_py_any(py),
        HostExpr::Extent(extent) => ("Extent", extent).into_bound_py_any(py),
        HostExpr::Scalar(position) => ("Scalar", position).into_bound_py_any(py),
        HostExpr::Binary(op, a, b) => (format!("{op:?}"), formula(py, a)?, formula(py, b)?).into_bound_py_any(py),
        HostExpr::Stride(..) | HostExpr::Alignment(_) | HostExpr::Units => unreachable!("no source can name these"),
    }
}
