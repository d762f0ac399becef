//! A call whose tasks run on an executor. `_executor.py` sends them, and `_worker.py` receives them.

use crate::contraction::{number, object};
use crate::dlpack::Array;
use crate::error::{Failure, element_named};
use crate::plan::{Operand, Request, USEFUL_ALIGNMENT};
use crate::{kernels, signals};
use einsmith::{Error, Kernel};
use einsmith_runtime::{Argument, Buffer, Device, Element, Number, Order, Problem, View};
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
    #[getter]
    fn count(&self) -> u64 {
        self.0.count()
    }

    #[getter]
    fn totals(&self) -> Vec<Described<'_>> {
        let totals = self.0.totals().iter();
        totals
            .map(|it| (it.element.to_string(), it.element.bytes(), &*it.shape, &*it.axes, &*it.reduced, &*it.reduction))
            .collect()
    }

    /// The start and the end of the task's slice along each cut.
    fn slices(&self, task: u64) -> Vec<(i64, i64)> {
        self.0.slices(task).into_iter().map(|slice| (slice.start, slice.end)).collect()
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
    /// The bytes stay where they are if the device can use them there. Their alignment must not choose the kernels.
    fn tensor(
        device: &Arc<dyn Device>,
        (element, shape, strides): (Element, Vec<i64>, Vec<i64>),
        bytes: PyBuffer<u8>,
    ) -> Result<Held, Failure> {
        let last: i64 = shape.iter().zip(&strides).map(|(extent, stride)| (extent - 1) * stride).sum();
        let (start, length) = (bytes.buf_ptr() as u64, bytes.len_bytes());
        if !bytes.is_c_contiguous() || length as i64 != (last + 1) * i64::from(element.bytes()) {
            return Err(PyValueError::new_err(format!("{length} bytes are no dense tensor of shape {shape:?}")).into());
        }
        if device.uses_host_memory() && start.is_multiple_of(USEFUL_ALIGNMENT) {
            return Ok(Held::Tensor { element, address: start, shape, strides, _memory: Box::new(bytes) });
        }
        // SAFETY: the buffer has these bytes for as long as it lives.
        let copy = Buffer::from_slice(device, unsafe { std::slice::from_raw_parts(start as *const u8, length) });
        let copy = copy.map_err(Error::from)?;
        Ok(Held::Tensor { element, address: copy.address(), shape, strides, _memory: Box::new(copy) })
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
    inputs: Vec<Held>,
}

#[pymethods]
impl Worker {
    #[new]
    fn new(py: Python, tasks: &[u8], device: &str, inputs: Vec<Option<Bound<PyAny>>>) -> Result<Worker, Failure> {
        let compiler = signals::detach(py, || kernels::for_tasks(device))??;
        let hold = |input: Option<Bound<PyAny>>| match input {
            Some(tensor) if tensor.is_instance_of::<pyo3::types::PyTuple>() => {
                let (element, shape, strides, bytes): (String, _, _, _) = tensor.extract()?;
                Held::tensor(compiler.device(), (element_named(&element)?, shape, strides), bytes)
            }
            Some(scalar) => Ok(Held::Scalar(number(&scalar)?)),
            None => Ok(Held::Scalar(Number::Integer(0))),
        };
        let inputs = inputs.into_iter().map(hold).collect::<Result<_, _>>()?;
        Ok(Worker { worker: signals::detach(py, || compiler.worker(tasks))??, inputs })
    }

    /// The task's part of each total.
    fn run<'py>(&self, py: Python<'py>, task: u64) -> Result<Vec<Bound<'py, PyBytes>>, Failure> {
        // SAFETY: the inputs came with the tasks.
        let run = || unsafe { self.worker.run(task, &Vec::from_iter(self.inputs.iter().map(Held::argument))) };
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
    let totals = own.totals().iter().zip(totals.extract::<Vec<PyBuffer<u8>>>()?).map(|(total, bytes)| {
        Held::tensor(device, (total.element, total.shape.clone(), Order::RowMajor.strides(&total.shape)), bytes)
    });
    let totals = totals.collect::<Result<Vec<_>, _>>()?;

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

/// The type, the size of an element, the shape, the strides and the host's address of `array`, and what owns that.
fn on_host(py: Python, device: &dyn Device, array: &Array) -> Result<Py<PyAny>, Failure> {
    let (size, mut address, mut owner) = (array.element.bytes(), array.address, array.capsule.clone().unbind());
    if !device.uses_host_memory() {
        let reaches =
            array.shape.iter().zip(&array.strides).map(|(extent, stride)| (extent - 1) * stride * i64::from(size));
        let (before, after) =
            reaches.fold((0, 0), |(before, after), reach| (before - reach.min(0), after + reach.max(0)));
        let mut outcome = Ok(());
        let copy = PyByteArray::new_with(py, (before + after) as usize + size as usize, |bytes| {
            // SAFETY: the array spans these bytes, and its capsule keeps it alive.
            outcome = unsafe { device.download(array.address - before as u64, bytes) };
            Ok(())
        })?;
        outcome.map_err(Error::from)?;
        (address, owner) = (copy.data() as u64 + before as u64, copy.into_any().unbind());
    }
    Ok((array.element.to_string(), size, array.shape.to_vec(), array.strides.to_vec(), address, owner)
        .into_py_any(py)?)
}
