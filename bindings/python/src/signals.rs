//! Runs Python's signal handlers during long work, so that Ctrl-C ends it.

use einsmith_runtime::interrupt;
use pyo3::prelude::*;
use std::cell::Cell;
use std::ffi::{c_int, c_void};

/// Does `work` without the GIL. If a signal's handler raises an exception meanwhile, the work is cut short.
pub fn detach<T: Send>(py: Python, work: impl FnOnce() -> T + Send) -> PyResult<T> {
    let (outcome, raised) = py.detach(|| {
        let raised = Cell::new(None);
        let should_stop = || match Python::try_attach(|py| py.check_signals()) {
            Some(Err(error)) => {
                raised.set(Some(error));
                true
            }
            _ => false,
        };
        (interrupt::interruptible(should_stop, work), raised.take())
    });
    raised.map_or(Ok(outcome), Err)
}

/// Forgets a static destructor of LLVM's. Python may exit while an interrupted compilation, or that of a daemon
/// thread, still uses what it would destroy. Nothing leaks, since Python never unloads a module.
#[unsafe(no_mangle)]
extern "C" fn __wrap___cxa_atexit(_destructor: *mut c_void, _object: *mut c_void, _library: *mut c_void) -> c_int {
    0
}
