//! Errors as Python's own exceptions. The message is the rendered diagnostic, in terms of Python's arguments.

use einsmith::Error;
use einsmith_compiler::program::{Einsum, EinsumOperand};
use einsmith_runtime::{CallError, DeviceError, Element, LARGEST_EXTENT};
use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::prelude::*;

pyo3::import_exception!(einsmith._path, PathError);

/// Why a call failed. An error of einsmith keeps its type until Python is given it, so that a caller can reword it.
pub enum Failure {
    Python(PyErr),
    Own(Box<Error>),
}

pub fn type_error(message: String) -> PyErr {
    PyTypeError::new_err(message)
}

pub fn element_named(name: &str) -> PyResult<Element> {
    Element::from_name(name).ok_or_else(|| type_error(format!("einsmith has no element type {name}")))
}

impl Failure {
    /// This failure of an einsum, whose caller knows the tensors as `operands` and `out`, and not as `A`, `B` and `C`.
    pub fn of_einsum(self, subscripts: &str, operands: &[(Element, &[i64])], out: Option<&Bound<PyAny>>) -> Failure {
        let Failure::Own(mut error) = self else { return self };
        let count = operands.len();
        let argument = |name: &str| match (0..count).find(|&position| Einsum::parameter_name(position) == name) {
            Some(position) => format!("operands[{position}]"),
            None => "out".to_owned(),
        };
        match &mut *error {
            Error::Call(CallError::TooLarge { name, .. } | CallError::SelfOverlap { name, .. }) => {
                *name = argument(name);
            }
            Error::Call(CallError::Address { name, .. }) if name.starts_with('`') => {
                *name = format!("`{}`", argument(name.trim_matches('`')));
            }
            Error::Source(_)
            | Error::Call(CallError::ExtentRange(_) | CallError::ExtentMismatch { .. } | CallError::Argument { .. }) => {
                return check_shapes(subscripts, operands, out).err().unwrap_or(Failure::Own(error));
            }
            _ => {}
        }
        Failure::Own(error)
    }
}

/// Refuses shapes that do not fit the subscripts or each other.
fn check_shapes(subscripts: &str, operands: &[(Element, &[i64])], out: Option<&Bound<PyAny>>) -> Result<(), Failure> {
    let outline = |&(element, shape): &(Element, &[i64])| EinsumOperand { element, shape: Some(shape.to_vec()) };
    let outlines = Vec::from_iter(operands.iter().map(outline));
    let signature = Einsum::parse(subscripts)?.positional().signature(&outlines, None)?;
    let mut extents = vec![0; signature.extents.len()];
    for (position, (input, (_, shape))) in signature.inputs().iter().zip(operands).enumerate() {
        if shape.iter().any(|&extent| extent > LARGEST_EXTENT) {
            return Err(CallError::ExtentRange(format!("operand {position} has shape {shape:?}")).into());
        }
        input.shape.iter().flatten().zip(*shape).for_each(|(&extent, &value)| extents[extent] = value);
    }
    let needed = Vec::from_iter(signature.result().shape.iter().flatten().map(|&extent| extents[extent]));
    match out.map(|out| out.getattr("shape")?.extract::<Vec<i64>>()).transpose()? {
        Some(given) if given != needed => {
            Err(PyValueError::new_err(format!("`out` has shape {given:?}, but the result has shape {needed:?}")).into())
        }
        _ => Ok(()),
    }
}

/// The text of `error`. Where its own way out is an option of the command, it gets Python's.
pub fn message(error: &Error) -> String {
    // Python prints the exception's class in the place of our code, and tools show only the first line.
    let text = rendered(error);
    text.split_once("  × ").map_or(&*text, |(_, message)| message).trim_end().to_owned()
}

fn rendered(error: &Error) -> String {
    let device_error = match error {
        Error::Device(error) | Error::Call(CallError::Device(error)) => Some(error),
        _ => None,
    };
    let help = match (error, device_error) {
        (Error::Call(CallError::MissingSize { example, .. }), _) => {
            &format!("pass each as a keyword argument, as in `{example}`, or pass an `out` that has it")
        }
        (Error::Call(CallError::MaxWorkspace { .. }), _) => "pass a larger `max_workspace`",
        (Error::Call(CallError::Argument { given, .. }), _) if given.contains("of type") => {
            "no array is converted for a call: give it the type and the rank that are shown, with `astype` or `to`. \
             In source, a type parameter follows the first array that has it; a library holds only one choice"
        }
        (_, Some(DeviceError::Unavailable { device, .. })) if device == "cpu" => return error.render_with_help(None),
        (_, Some(DeviceError::Unavailable { .. })) => "a call runs where its arrays are: move them to another device",
        (_, Some(DeviceError::Broken { .. })) => "mend the driver, or move the arrays to the CPU",
        _ => return error.render(),
    };
    error.render_with_help(Some(help))
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> PyErr {
        let error = match failure {
            Failure::Python(error) => return error,
            Failure::Own(error) => *error,
        };
        let device_error = match &error {
            Error::Device(error) => Some(error),
            Error::Call(error) => error.device_error(),
            _ => None,
        };
        let exception = match (&error, device_error) {
            (_, Some(DeviceError::OutOfMemory { .. })) => PyMemoryError::new_err::<String>,
            (_, Some(_)) | (Error::Compile(_) | Error::Internal(_), _) => PyRuntimeError::new_err,
            (Error::Call(CallError::Argument { .. } | CallError::UnknownName { .. }) | Error::NoSource(_), _) => {
                PyTypeError::new_err
            }
            (Error::Path(_), _) => PathError::new_err,
            (Error::File { .. }, _) => PyOSError::new_err,
            _ => PyValueError::new_err,
        };
        exception(message(&error))
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Failure {
        Failure::Python(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        Failure::Own(Box::new(error))
    }
}

impl From<CallError> for Failure {
    fn from(error: CallError) -> Failure {
        Error::from(error).into()
    }
}

impl From<einsmith_compiler::program::SourceError> for Failure {
    fn from(error: einsmith_compiler::program::SourceError) -> Failure {
        Error::from(error).into()
    }
}
