//! The names of the framework's methods that every call uses.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyString;

pub struct Names {
    pub export: Py<PyString>,
    pub export_result: Py<PyString>,
    pub export_new: Py<PyString>,
    pub stream: Py<PyString>,
}

/// The interned names, which the first call makes.
pub fn names(py: Python) -> &'static Names {
    static NAMES: PyOnceLock<Names> = PyOnceLock::new();
    let intern = |name| PyString::intern(py, name).unbind();
    NAMES.get_or_init(py, || Names {
        export: intern("export"),
        export_result: intern("export_result"),
        export_new: intern("export_new"),
        stream: intern("stream"),
    })
}
