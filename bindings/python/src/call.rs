//! One call, from arrays to a launch.

use crate::dlpack::{Array, Place};
use crate::error::Failure;
use crate::names::names;
use crate::plan::{Operand, Origin, Request, WORKSPACE_ALIGNMENT, allocate, result_array};
use crate::signals;
use einsmith_runtime::{CallError, Order, Stream, Workspace};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

/// Computes `origin` of `inputs`, and returns the array of each result: its entry of `out`, or a new one for `None`.
pub fn run<'py>(
    framework: &Bound<'py, PyAny>,
    origin: Origin,
    inputs: &[Operand<'py>],
    out: &[Option<Bound<'py, PyAny>>],
    max_workspace: Option<u64>,
) -> Result<Vec<Bound<'py, PyAny>>, Failure> {
    let py = framework.py();
    let given = out.iter().map(|out| out.as_ref().map(|out| result_array(framework, out)).transpose());
    let given = given.collect::<PyResult<Vec<_>>>()?;
    let place = common_place(inputs.iter().filter_map(Operand::as_array).chain(given.iter().flatten()))?;
    let stream = match place.ordinal() {
        Some(ordinal) => framework.call_method1(&names(py).stream, (ordinal,))?.extract::<Option<usize>>()?,
        None => None,
    };
    // SAFETY: the framework names a stream of the arrays' device.
    let (stream, is_ordered) = (unsafe { Stream::from_raw(stream.unwrap_or(0)) }, stream.is_some());
    let request = Request { framework, origin, place, stream, inputs, out: &given, max_workspace };
    let plan = request.plan()?;
    let mut addresses = Vec::with_capacity(inputs.len() + out.len());
    addresses.extend(inputs.iter().map(|input| input.as_array().map_or(0, |array| array.address)));
    let (mut results, mut made) = (Vec::with_capacity(out.len()), Vec::new());
    for ((out, given), new) in out.iter().zip(&given).zip(&plan.new_results) {
        if let Some((out, given)) = out.as_ref().zip(given.as_ref()) {
            results.push(out.clone());
            addresses.push(given.address);
        } else {
            let (object, array) = allocate(framework, new.as_ref().expect("what `out` lacks is allocated").bind(py))?;
            results.push(object);
            addresses.push(array.address);
            made.push(array);
        }
    }
    let scratch = plan.new_workspace.as_ref().map(|new| allocate(framework, new.bind(py))).transpose()?;
    let address = scratch.as_ref().map_or(0, |(_, array)| array.address.next_multiple_of(WORKSPACE_ALIGNMENT as u64));
    let workspace = Workspace { address, bytes: plan.choice.binding.workspace_bytes() };
    let outcome = signals::detach(py, || {
        // SAFETY: the capsules keep the arrays alive until the launch is queued. A framework that names a stream
        // reuses memory only in that stream's order, and with no stream the work ends before this returns.
        let launched = unsafe { plan.choice.binding.launch(&addresses, workspace, stream) };
        let ended = if is_ordered { Ok(()) } else { plan.kernel.device().synchronize(stream) };
        launched.and(ended.map_err(Into::into))
    })?;
    match outcome {
        Ok(()) => Ok(results),
        Err(CallError::Overlap { other, .. })
            if given.iter().any(Option::is_some)
                && plan.kernel.signature().inputs().iter().any(|input| input.name == other) =>
        {
            // Nothing was written. As in NumPy, the inputs are read as they were before the call.
            let like = |array: &Array| request.allocator(array.element, &array.shape, Order::RowMajor)?.call0();
            let apart = given.iter().map(|given| given.as_ref().map(like).transpose()).collect::<PyResult<Vec<_>>>()?;
            let deliver = |(out, computed): (&Option<Bound<'py, PyAny>>, Bound<'py, PyAny>)| match out {
                Some(out) => Ok(out.set_item(py.Ellipsis(), computed).map(|()| out.clone())?),
                None => Ok(computed),
            };
            out.iter().zip(run(framework, origin, inputs, &apart, max_workspace)?).map(deliver).collect()
        }
        Err(error) => Err(error.into()),
    }
}

fn common_place<'a>(mut arrays: impl Iterator<Item = &'a Array<'a>>) -> PyResult<Place> {
    let first = arrays.next().map_or(Place::Cpu, |array| array.place);
    let Some(other) = arrays.find(|array| array.place != first) else { return Ok(first) };
    let (first, other) = (first.name(), other.place.name());
    Err(PyValueError::new_err(format!("the arrays must be on one device, but are on {first} and {other}")))
}
