//! One call, from arrays to a launch.

use crate::dlpack::{Array, Place};
use crate::error::Failure;
use crate::names::names;
use crate::plan::{Operand, Origin, Request, WORKSPACE_ALIGNMENT, allocate, result_array};
use crate::{executor, signals};
use einsmith::Error;
use einsmith_runtime::{CallError, Order, Stream, Workspace};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;

/// What a call may use and lose, as `_allowance.py` has it: the cap, the words of `precision`, the path and the executor.
#[derive(FromPyObject)]
pub struct Allowance<'py>(pub Option<u64>, pub PyBackedStr, pub Option<PyBackedStr>, pub Option<Bound<'py, PyAny>>);

/// The arrays of a call's results, and the address of each of its arguments.
struct Arrays<'py> {
    results: Vec<Bound<'py, PyAny>>,
    addresses: Vec<u64>,
    _made: Vec<Array<'py>>,
}

impl<'a, 'py> Request<'a, 'py> {
    pub fn new(
        framework: &'a Bound<'py, PyAny>,
        origin: Origin<'a>,
        (inputs, out): (&'a [Operand<'py>], &'a [Option<Array<'py>>]),
        max_workspace: Option<u64>,
    ) -> PyResult<Request<'a, 'py>> {
        let place = common_place(inputs.iter().filter_map(Operand::as_array).chain(out.iter().flatten()))?;
        let stream = match place.ordinal() {
            Some(ordinal) => {
                framework.call_method1(&names(framework.py()).stream, (ordinal,))?.extract::<Option<usize>>()?
            }
            None => None,
        };
        // SAFETY: the framework names a stream of the arrays' device.
        let (stream, is_ordered) = (unsafe { Stream::from_raw(stream.unwrap_or(0)) }, stream.is_some());
        Ok(Request { framework, origin, place, stream, is_ordered, inputs, out, max_workspace })
    }

    /// Makes each result that `out` lacks with its entry of `new`.
    fn arrays(&self, out: &[Option<Bound<'py, PyAny>>], new: &[Option<Py<PyAny>>]) -> PyResult<Arrays<'py>> {
        let mut addresses = Vec::with_capacity(self.inputs.len() + out.len());
        addresses.extend(self.inputs.iter().map(|input| input.as_array().map_or(0, |array| array.address)));
        let (mut results, mut made) = (Vec::with_capacity(out.len()), Vec::new());
        for ((out, given), new) in out.iter().zip(self.out).zip(new) {
            if let Some((out, given)) = out.as_ref().zip(given.as_ref()) {
                results.push(out.clone());
                addresses.push(given.address);
            } else {
                let new = new.as_ref().expect("what `out` lacks is allocated").bind(self.framework.py());
                let (object, array) = allocate(self.framework, new)?;
                results.push(object);
                addresses.push(array.address);
                made.push(array);
            }
        }
        Ok(Arrays { results, addresses, _made: made })
    }

    fn compute(
        &self,
        out: &[Option<Bound<'py, PyAny>>],
        executor: Option<&Bound<'py, PyAny>>,
    ) -> Result<Vec<Bound<'py, PyAny>>, Failure> {
        let Request { framework, stream, is_ordered, .. } = *self;
        let py = framework.py();
        if let Some(executor) = executor
            && let (kernel, problem, new_results) = self.posed()?
            && !problem.extents.contains(&0)
        {
            let Arrays { results, addresses, _made } = self.arrays(out, &new_results)?;
            return executor::run(self, executor, (&kernel, &problem), &addresses).map(|()| results);
        }
        let plan = self.plan()?;
        let Arrays { results, addresses, _made } = self.arrays(out, &plan.new_results)?;
        let scratch = plan.new_workspace.as_ref().map(|new| allocate(framework, new.bind(py))).transpose()?;
        let address =
            scratch.as_ref().map_or(0, |(_, array)| array.address.next_multiple_of(WORKSPACE_ALIGNMENT as u64));
        let workspace = Workspace { address, bytes: plan.choice.binding.workspace_bytes() };
        let outcome = signals::with_progress(py, plan.choice.binding.slices(), || {
            // SAFETY: the capsules keep the arrays alive until the launch is queued. A framework that names a stream
            // reuses memory only in that stream's order, and with no stream the work ends before this returns.
            let launched = unsafe { plan.choice.binding.launch(&addresses, workspace, stream) };
            let ended = if is_ordered { Ok(()) } else { plan.kernel.device().synchronize(stream) };
            launched.and(ended.map_err(Into::into))
        })?;
        outcome?;
        Ok(results)
    }
}

/// Computes `origin` of `inputs`, and returns the array of each result: its entry of `out`, or a new one for `None`.
pub fn run<'py>(
    framework: &Bound<'py, PyAny>,
    origin: Origin,
    inputs: &[Operand<'py>],
    out: &[Option<Bound<'py, PyAny>>],
    allowance @ Allowance(max_workspace, _, _, executor): &Allowance<'py>,
) -> Result<Vec<Bound<'py, PyAny>>, Failure> {
    let py = framework.py();
    let given = out.iter().map(|out| out.as_ref().map(|out| result_array(framework, out)).transpose());
    let given = given.collect::<PyResult<Vec<_>>>()?;
    let request = Request::new(framework, origin, (inputs, &given), *max_workspace)?;
    let overlaps_an_input = |error: &Error| match error {
        Error::Call(CallError::Overlap { other, .. }) if given.iter().any(Option::is_some) => {
            request.posed().is_ok_and(|(kernel, ..)| kernel.signature().inputs().iter().any(|it| it.name == *other))
        }
        _ => false,
    };
    match request.compute(out, executor.as_ref()) {
        Err(Failure::Own(error)) if overlaps_an_input(&error) => {
            // Nothing was written. As in NumPy, the inputs are read as they were before the call.
            let like = |array: &Array| request.allocator(array.element, &array.shape, Order::RowMajor)?.call0();
            let apart = given.iter().map(|given| given.as_ref().map(like).transpose()).collect::<PyResult<Vec<_>>>()?;
            let deliver = |(out, computed): (&Option<Bound<'py, PyAny>>, Bound<'py, PyAny>)| match out {
                Some(out) => Ok(out.set_item(py.Ellipsis(), computed).map(|()| out.clone())?),
                None => Ok(computed),
            };
            out.iter().zip(run(framework, origin, inputs, &apart, allowance)?).map(deliver).collect()
        }
        computed => computed,
    }
}

fn common_place<'a>(mut arrays: impl Iterator<Item = &'a Array<'a>>) -> PyResult<Place> {
    let first = arrays.next().map_or(Place::Cpu, |array| array.place);
    let Some(other) = arrays.find(|array| array.place != first) else { return Ok(first) };
    let (first, other) = (first.name(), other.place.name());
    Err(PyValueError::new_err(format!("the arrays must be on one device, but are on {first} and {other}")))
}
