//! Runs Python's signal handlers during long work, so that Ctrl-C ends it.

use einsmith_runtime::{interrupt, progress};
use pyo3::prelude::*;
use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

/// Does `work` without the GIL. If a signal's handler raises an exception meanwhile, the work is cut short.
pub fn detach<T: Send>(py: Python, work: impl FnOnce() -> T + Send) -> PyResult<T> {
    watched(py, |_| Ok(()), work)
}

/// As [`detach`], for work that launches so many `slices`. If it takes long, it tells how far it is.
pub fn with_progress<T: Send>(py: Python, slices: u64, work: impl FnOnce() -> T + Send) -> PyResult<T> {
    if slices == 0 {
        return detach(py, work);
    }
    let (first, reporter) = (progress::slices(), OnceLock::<Py<PyAny>>::new());
    let update = |py: Python| {
        if reporter.get().is_none() {
            let new = py.import("einsmith._progress")?.call_method1("Progress", ("slices", slices))?;
            reporter.get_or_init(|| new.unbind());
        }
        reporter
            .get()
            .into_iter()
            .try_for_each(|it| it.call_method1(py, "update", (progress::slices() - first,)).map(drop))
    };
    let outcome = watched(py, update, work);
    if let Some(reporter) = reporter.get() {
        update(py)?;
        reporter.call_method0(py, "close")?;
    }
    outcome
}

/// As [`detach`], and calls `watch` each time that it looks for signals.
fn watched<T: Send>(
    py: Python,
    watch: impl Fn(Python) -> PyResult<()> + Send,
    work: impl FnOnce() -> T + Send,
) -> PyResult<T> {
    let (outcome, raised) = py.detach(move || {
        let raised = Cell::new(None);
        let should_stop = || match Python::try_attach(|py| py.check_signals().and_then(|()| watch(py))) {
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
