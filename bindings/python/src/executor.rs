//! A call whose tasks run on an executor. `_executor.py` sends them, and `_worker.py` receives them.

use crate::contraction::{number, object};
use crate::dlpack::Array;
use crate::error::{Failure, element_named};
use crate::plan::{Operand, Request, USEFUL_ALIGNMENT};
use crate::{kernels, signals};
use einsmith::{Error, Kernel};
use einsmith_compiler::program::Total;
use einsmith_runtime::fork::Mutex;
use einsmith_runtime::{Argument, Buffer, Device, Element, Number, Problem, View};
use pyo3::IntoPyObjectExt;
use pyo3::buffer::PyBuffer;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};
use std::sync::Arc;

/// A total's type, the bytes of an element, its shape, the cut along each axis, the cuts that it reduces, and how.
type Described<'a> = (String, u32, &'a [i64], &'a [Option<usize>], &'a [usize], &'a str);

/// The tasks of one call.
#[pyclass(frozen, module = "einsmith._native")]
pub struct Tasks(einsmith::Tasks);

#[pymethods]
impl Tasks {
    /// The first task of each round, the one after its last, and its totals.
    #[getter]
    fn rounds(&self) -> Vec<(u64, u64, Vec<Described<'_>>)> {
        fn described(it: &Total) -> Described<'_> {
            (it.element.to_string(), it.element.bytes(), &it.shape, &it.axes, &it.reduced, &it.reduction)
        }
        let rounds = self.0.rounds().into_iter();
        rounds.map(|(tasks, totals)| (tasks.start, tasks.end, totals.iter().map(described).collect())).collect()
    }

    /// Whether a task reads the input at `position`. The totals count on from the call's inputs.
    fn reads(&self, position: usize) -> bool {
        self.0.reads(position)
    }

    /// The start and the end of the task's slice along each cut.
    fn slices(&self, task: u64) -> Vec<(i64, i64)> {
        self.0.locate(task).1.into_iter().map(|slice| (slice.start, slice.end)).collect()
    }

    fn encode(&self) -> Vec<u8> {
        self.0.encode()
    }
}

/// An argument whose bytes came from Python, in a device's memory.
enum Held {
    Scalar(Number),
    Tensor { element: Element, address: u64, shape: Vec<i64>, strides: Vec<i64>, _memory: Box<dyn Send + Sync> },
}

impl Held {
    /// A tensor as `_executor.py` packs one: its type, shape and strides, where its element 0 is, and its bytes.
    ///
    /// The bytes stay where they are if the device can use them there. Their alignment must not choose the kernels.
    fn tensor(device: &Arc<dyn Device>, packed: &Bound<PyAny>) -> Result<Held, Failure> {
        let (element, shape, strides, offset, bytes): (String, Vec<i64>, Vec<i64>, u64, PyBuffer<u8>) =
            packed.extract()?;
        let (element, start, length) = (element_named(&element)?, bytes.buf_ptr() as u64, bytes.len_bytes());
        if !bytes.is_c_contiguous() || span(element, &shape, &strides) != (offset, length) {
            return Err(PyValueError::new_err(format!("{length} bytes are no tensor of shape {shape:?}")).into());
        }
        if device.uses_host_memory() && start.is_multiple_of(USEFUL_ALIGNMENT) {
            return Ok(Held::Tensor { element, address: start + offset, shape, strides, _memory: Box::new(bytes) });
        }
        // SAFETY: the buffer has these bytes for as long as it lives.
        let copy = Buffer::from_slice(device, unsafe { std::slice::from_raw_parts(start as *const u8, length) });
        let copy = copy.map_err(Error::from)?;
        Ok(Held::Tensor { element, address: copy.address() + offset, shape, strides, _memory: Box::new(copy) })
    }

    fn argument(&self) -> Argument<'_> {
        match self {
            Held::Scalar(value) => Argument::Scalar(*value),
            // SAFETY: it owns the memory, and is only read.
            Held::Tensor { element, address, shape, strides, .. } => unsafe {
                View::from_raw(*element, *address, shape, strides).into()
            },
        }
    }
}

/// The inputs of one call on a worker's device, and the kernels of its tasks.
#[pyclass(frozen, module = "einsmith._native")]
pub struct Worker {
    worker: einsmith::Worker,
    device: Arc<dyn Device>,
    inputs: Mutex<Vec<Arc<Held>>>,
}

#[pymethods]
impl Worker {
    #[new]
    fn new(py: Python, tasks: &[u8], device: &str) -> Result<Worker, Failure> {
        let compiler = signals::detach(py, || kernels::for_tasks(device))??;
        let worker = signals::detach(py, || compiler.worker(tasks))??;
        Ok(Worker { worker, device: Arc::clone(compiler.device()), inputs: Mutex::default() })
    }

    /// Takes the arguments of the next parcel.
    fn receive(&self, arguments: Vec<Option<Bound<PyAny>>>) -> Result<(), Failure> {
        let hold = |argument: Option<Bound<PyAny>>| match argument {
            Some(tensor) if tensor.is_instance_of::<pyo3::types::PyTuple>() => Held::tensor(&self.device, &tensor),
            Some(scalar) => Ok(Held::Scalar(number(&scalar)?)),
            None => Ok(Held::Scalar(Number::Integer(0))),
        };
        let held = arguments.into_iter().map(hold).collect::<Result<Vec<_>, _>>()?;
        self.inputs.lock().extend(held.into_iter().map(Arc::new));
        Ok(())
    }

    /// The task's part of each total of its round.
    fn run<'py>(&self, py: Python<'py>, task: u64) -> Result<Vec<Bound<'py, PyBytes>>, Failure> {
        let inputs = self.inputs.lock().clone();
        // SAFETY: the inputs came with the tasks.
        let run = || unsafe { self.worker.run(task, &Vec::from_iter(inputs.iter().map(|held| held.argument()))) };
        Ok(signals::detach(py, run)??.iter().map(|part| PyBytes::new(py, part)).collect())
    }
}

/// Computes `problem`, whose results are at `addresses` after its inputs, and waits for them.
pub fn run(
    request: &Request,
    executor: &Bound<PyAny>,
    (kernel, problem): (&Kernel, &Problem),
    addresses: &[u64],
) -> Result<(), Failure> {
    let (py, device, signature) = (executor.py(), kernel.device(), kernel.signature());
    let tasks = Bound::new(py, Tasks(signals::detach(py, || kernel.tasks(problem))??))?;
    let own = &tasks.get().0;
    let (stream, place) = (request.stream, request.place);
    signals::detach(py, || device.synchronize(stream))?.map_err(Error::from)?;
    let on_host = |(position, input): (usize, &Operand)| match input {
        _ if !own.reads(position) => Ok(py.None()),
        Operand::Scalar(value) => Ok(object(py, *value)?.unbind()),
        Operand::Array(array) => on_host(py, &**device, array),
    };
    let inputs = request.inputs.iter().enumerate().map(on_host).collect::<Result<Vec<_>, Failure>>()?;
    let kind = request.place.name().split(':').next().map(str::to_owned);
    let totals = py.import("einsmith._executor")?.call_method1("compute", (executor, &tasks, kind, inputs))?;
    let totals = totals.try_iter()?.map(|total| Held::tensor(device, &total?)).collect::<Result<Vec<_>, _>>()?;

    let given = |(position, &address): (usize, &u64)| match request.inputs.get(position) {
        Some(Operand::Scalar(value)) => Held::Scalar(*value),
        Some(Operand::Array(Array { element, shape, strides, .. })) => Held::Tensor {
            element: *element,
            address,
            shape: shape.to_vec(),
            strides: strides.to_vec(),
            _memory: Box::new(()),
        },
        None => {
            let (shape, strides) = (problem.shape(signature, position), problem.strides(position).to_vec());
            Held::Tensor {
                element: signature.parameters[position].element,
                address,
                shape,
                strides,
                _memory: Box::new(()),
            }
        }
    };
    let all = Vec::from_iter(addresses.iter().enumerate().map(given));
    let finish = || {
        let [all, totals] = [&all, &totals].map(|held| Vec::from_iter(held.iter().map(Held::argument)));
        kernels::compiler(place)?.finish(own, &all, &totals)
    };
    Ok(signals::detach(py, finish)??)
}

/// The bytes of a tensor that lie before its element 0, and all from its first to its last.
fn span(element: Element, shape: &[i64], strides: &[i64]) -> (u64, usize) {
    let reaches = shape.iter().zip(strides).map(|(extent, stride)| (extent - 1) * stride);
    let (before, all) = reaches.fold((0, 1), |(before, all), reach| (before - reach.min(0), all + reach.abs()));
    (before as u64 * u64::from(element.bytes()), all as usize * element.bytes() as usize)
}

/// What `_executor.py` takes of `array`: its type, the size of an element, its shape and strides, where its element 0 is
/// in its span, and that span on the host, as an address, a length and what owns it.
fn on_host(py: Python, device: &dyn Device, array: &Array) -> Result<Py<PyAny>, Failure> {
    let Array { element, shape, strides, .. } = array;
    let (offset, length) = span(*element, shape, strides);
    let mut memory = (array.address - offset, length, array.capsule.clone());
    if !device.uses_host_memory() {
        let mut outcome = Ok(());
        let copy = PyByteArray::new_with(py, length, |bytes| {
            // SAFETY: the array spans these bytes, and its capsule keeps it alive.
            outcome = unsafe { device.download(memory.0, bytes) };
            Ok(())
        })?;
        outcome.map_err(Error::from)?;
        memory = (copy.data() as u64, length, copy.into_any());
    }
    Ok((element.to_string(), element.bytes(), shape.to_vec(), strides.to_vec(), offset, memory).into_py_any(py)?)
}
