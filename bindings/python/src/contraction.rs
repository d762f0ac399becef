//! A checked contraction, as Python sees it.

use crate::call::Allowance;
use crate::error::{Failure, element_named};
use crate::kernels::Home;
use crate::plan::{Operand, Origin, Request, outline};
use crate::{call, signals};
use einsmith::Error;
use einsmith_compiler::program::{DeriveError, Program, Source};
use einsmith_runtime::{Argument, HostExpr, Library, LibraryError, Number, Order, Parameter, Signature, interrupt};
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyComplex, PyComplexMethods};
use std::sync::Arc;

/// How an extent follows from others, as nested tuples, if it does.
type Formula<'py> = Option<Bound<'py, PyAny>>;

/// A parameter's name, its type, the extent of each axis, and whether it is column-major.
type Described<'a> = (&'a str, String, Option<Vec<usize>>, bool);

/// One contraction of a source text or of a kernel library.
#[pyclass(frozen, module = "einsmith._native")]
pub struct Contraction {
    home: Home,
    signature: Signature,
    /// A library has none.
    program: Option<Program>,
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
        let inputs = self.signature.inputs().iter().enumerate();
        let declared = inputs.filter_map(|(position, input)| Some((input, self.signature.default_of(position)?)));
        declared.map(|(input, value)| Ok((input.name.as_str(), object(py, value)?))).collect()
    }

    /// Each result's name.
    #[getter]
    fn results(&self) -> Vec<&str> {
        self.signature.results().iter().map(|result| result.name.as_str()).collect()
    }

    /// Whether it is from source, and not from a kernel library.
    #[getter]
    fn has_source(&self) -> bool {
        self.program.is_some()
    }

    fn __str__(&self) -> String {
        self.program().map_or_else(|_| self.signature.to_string(), Program::declaration)
    }

    /// Each input, and then each result.
    #[getter]
    fn parameters(&self) -> Vec<Described<'_>> {
        let parameters = self.signature.parameters.iter();
        parameters
            .map(|it| (&*it.name, it.element.to_string(), it.shape.clone(), it.order == Order::ColumnMajor))
            .collect()
    }

    /// Each extent's name, and its formula if it has one.
    #[getter]
    fn extents<'py>(&self, py: Python<'py>) -> PyResult<Vec<(&str, Formula<'py>)>> {
        let extents = self.signature.extents.iter();
        extents.map(|it| Ok((&*it.name, it.formula.as_ref().map(|it| formula(py, it)).transpose()?))).collect()
    }

    /// A source text that ends in this contraction, with the types and the axes of `tensors` as its defaults.
    ///
    /// `tensors` has an element type and a rank, or `None`, for each parameter.
    fn instance(&self, tensors: Vec<Option<(String, usize)>>) -> Result<String, Failure> {
        let program = self.program()?;
        let Some(own) = program.instance() else { return Ok(program.text_without_sizes()) };
        let typed = |it: Option<(String, usize)>| it.map(|(name, rank)| Ok((element_named(&name)?, rank))).transpose();
        let tensors = tensors.into_iter().map(typed).collect::<PyResult<Vec<_>>>()?;
        Ok(program.instantiate(&program.with_tensors(own.clone(), &tensors))?.text_without_sizes())
    }

    /// For each input and then each result, the name of its type parameter.
    #[getter]
    fn type_parameters(&self) -> Vec<Option<&str>> {
        self.program().map_or_else(|_| vec![None; self.signature.parameters.len()], Program::generic_types)
    }

    /// The positions of the inputs that are themselves a factor of a product of a matrix.
    #[getter]
    fn factors(&self) -> Vec<usize> {
        self.program().map(Program::matrix_factors).unwrap_or_default()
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
        let signature = &self.signature;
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
        if out.len() != self.signature.results().len() {
            let (needed, given, declaration) = (self.signature.results().len(), out.len(), self.__str__());
            let message = format!("`out` needs one entry for each result of `{declaration}`: {needed}, not {given}");
            return Err(PyValueError::new_err(message).into());
        }
        if allowance.0.is_some() {
            self.program()?;
        }
        call::run(framework, self.origin(&sizes), &self.operands(framework, &arguments)?, &out, &allowance)
    }

    /// The text of `einsmith explain` for such a call.
    fn explain<'py>(
        &self,
        framework: &Bound<'py, PyAny>,
        arguments: Vec<Bound<'py, PyAny>>,
        sizes: Vec<(String, i64)>,
        allowance: Allowance<'py>,
    ) -> Result<String, Failure> {
        let inputs = self.operands(framework, &arguments)?;
        let out = Vec::from_iter(self.signature.results().iter().map(|_| None));
        let (kernel, problem, _) =
            Request::new(framework, self.origin(&sizes), (&inputs, &out), allowance.0)?.posed()?;
        let explain = move || kernel.stages(&problem).map(|stages| stages.explanation());
        Ok(signals::detach(framework.py(), || interrupt::abandonable(explain))?.map_err(Error::from)??)
    }
}

impl Contraction {
    fn program(&self) -> Result<&Program, Error> {
        self.program.as_ref().ok_or_else(|| Error::NoSource(self.signature.name.clone()))
    }

    fn origin<'a>(&'a self, sizes: &'a [(String, i64)]) -> Origin<'a> {
        Origin::Named { home: &self.home, name: &self.signature.name, sizes }
    }

    fn operands<'py>(
        &self,
        framework: &Bound<'py, PyAny>,
        arguments: &[Bound<'py, PyAny>],
    ) -> PyResult<Vec<Operand<'py>>> {
        let operand = |(input, argument): (&Parameter, _)| match input.shape {
            Some(_) => Operand::array(framework, argument).inspect_err(|error| {
                _ = error.add_note(framework.py(), format!("That was given for `{}`.", input.name));
            }),
            None => number(argument).map(Operand::Scalar),
        };
        self.signature.inputs().iter().zip(arguments).map(operand).collect()
    }

    /// What `derive` makes of the program, on a thread whose stack suits the deepest source.
    fn derive<T: Send + 'static>(
        &self,
        py: Python,
        derive: impl FnOnce(&Program) -> Result<T, DeriveError> + Clone + Send + 'static,
    ) -> Result<T, Failure> {
        let program = self.program()?.clone();
        let derived = signals::detach(py, || interrupt::abandonable(move || derive(&program)))?;
        Ok(derived.map_err(Error::from)?.map_err(Error::from)?)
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
    let programs = checked.map_err(Error::from)??;
    let home = Home::Source(source);
    let contraction =
        |it: Program| Contraction { home: home.clone(), signature: it.signature().clone(), program: Some(it) };
    Ok(programs.into_iter().map(contraction).collect())
}

/// The contractions of a kernel library, whose file errors call `name`.
#[pyfunction]
pub fn open_library(name: &str, bytes: &[u8]) -> Result<Vec<Contraction>, Failure> {
    let in_file = |error| LibraryError::File { action: "read", path: name.into(), source: Box::new(error) };
    let library = Arc::new(Library::from_bytes(bytes).map_err(in_file).map_err(Error::from)?);
    let signatures =
        library.names().into_iter().flat_map(|name| library.manifests().iter().find(|it| it.signature.name == name));
    let home = Home::Library(Arc::clone(&library), blake3::hash(bytes).to_hex().as_str().into());
    Ok(signatures
        .map(|it| Contraction { home: home.clone(), signature: it.signature.clone(), program: None })
        .collect())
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
