//! Errors as Python's own exceptions, with the rendered diagnostic as their message.

use einsmith::Error;
use einsmith_runtime::{CallError, DeviceError, Element};
use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError, PyTypeError, PyValueError};
use pyo3::{PyErr, PyResult};

/// An exception, from Python or from einsmith.
pub struct Failure(PyErr);

pub fn type_error(message: String) -> PyErr {
    PyTypeError::new_err(message)
}

pub fn element_named(name: &str) -> PyResult<Element> {
    Element::from_name(name).ok_or_else(|| type_error(format!("einsmith has no element type {name}")))
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Failure {
        Failure(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> PyErr {
        failure.0
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Failure {
        let device_error = match &error {
            Error::Device(error) => Some(error),
            Error::Call(error) => error.device_error(),
            _ => None,
        };
        let exception = match (&error, device_error) {
            (_, Some(DeviceError::OutOfMemory { .. })) => PyMemoryError::new_err::<String>,
            (_, Some(_)) | (Error::Compile(_) | Error::Internal(_), _) => PyRuntimeError::new_err,
            (Error::Call(CallError::Argument { .. } | CallError::UnknownName { .. }), _) => PyTypeError::new_err,
            (Error::File { .. }, _) => PyOSError::new_err,
            _ => PyValueError::new_err,
        };
        Failure(exception(error.render()))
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
