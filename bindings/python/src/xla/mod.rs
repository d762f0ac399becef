//! The custom call through which XLA runs kernels for JAX.
//!
//! Lowering compiles the kernels, to learn their workspace, which becomes the call's last result. The handler then
//! finds them loaded. It runs on XLA's threads, and never touches Python.

mod abi;
mod float_mode;
mod site;

use crate::dlpack::Place;
use crate::error::{Failure, element_named, message};
use crate::plan::{USEFUL_ALIGNMENT, WORKSPACE_ALIGNMENT, useful_alignment};
use crate::{kernels, signals};
use abi::{Buffer, Code, Frame, Status};
use einsmith::{Error, Occasion, Recent};
use einsmith_compiler::program::{Einsum, EinsumOperand};
use einsmith_runtime::{Element, Stream, Workspace, fork};
use pyo3::exceptions::PyValueError;
use pyo3::{ffi, prelude::*};
use site::{Site, Tensor, malformed};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;
use std::sync::{Arc, LazyLock};

/// Past this many sites, those that ran longest ago are forgotten.
const MOST_SITES: usize = 4096;

/// By the site, and the room that it has for a workspace.
type Sites = Recent<(Site, u64), Arc<site::Bound>, MOST_SITES>;

/// One table for each device.
pub fn sites() -> &'static [Sites; Place::TABLES] {
    static SITES: LazyLock<[Sites; Place::TABLES]> = LazyLock::new(Default::default);
    fork::force(&SITES)
}

type Handler = extern "C" fn(&Frame) -> Status;
type AtOrdinal = fn(i32) -> Place;

/// The handler, and the kind of device, of a platform as JAX names it.
fn platform_named(name: &str) -> PyResult<(Handler, AtOrdinal)> {
    extern "C" fn on_cpu(frame: &Frame) -> Status {
        handle(frame, None)
    }
    extern "C" fn on_cuda(frame: &Frame) -> Status {
        handle(frame, Some(Place::Cuda))
    }
    extern "C" fn on_rocm(frame: &Frame) -> Status {
        handle(frame, Some(Place::Hip))
    }
    match name {
        "cpu" => Ok((on_cpu, |_| Place::Cpu)),
        "cuda" => Ok((on_cuda, Place::Cuda)),
        "rocm" => Ok((on_rocm, Place::Hip)),
        _ => Err(PyValueError::new_err(format!("einsmith cannot run on JAX's platform `{name}`"))),
    }
}

/// A capsule with the handler for `platform`. It serves the stages `initialize` and `execute`.
#[pyfunction]
pub fn xla_handler<'py>(py: Python<'py>, platform: &str) -> PyResult<Bound<'py, PyAny>> {
    let (handler, _) = platform_named(platform)?;
    // SAFETY: the function lives for good, and the capsule is new.
    unsafe { Bound::from_owned_ptr_or_err(py, ffi::PyCapsule_New(handler as *mut _, ptr::null(), None)) }
}

/// Compiles a custom call, and gives the bytes that its last result must have.
///
/// `tensors` has the element type and the shape of each operand, and then of each other result.
#[pyfunction]
pub fn xla_compile(
    py: Python,
    platform: &str,
    ordinal: i32,
    attributes: Vec<(String, String)>,
    tensors: Vec<(String, Vec<i64>)>,
) -> Result<usize, Failure> {
    let place = platform_named(platform)?.1(ordinal);
    let tensor = |(name, shape): (String, _)| {
        element_named(&name).map(|element| Tensor { element, shape, alignment: USEFUL_ALIGNMENT })
    };
    let site = Site { place, attributes, tensors: tensors.into_iter().map(tensor).collect::<PyResult<_>>()? };
    let bound = signals::detach(py, || {
        // The handler forgets nothing: unloading a kernel waits for the device, and so would ruin a capture.
        sites()[place.table()].trim();
        site.bind(None, Occasion::Hot)
    })??;
    kernels::kernels(place).trim();
    Ok(bound.binding.workspace_bytes() + WORKSPACE_ALIGNMENT)
}

/// The element type and the shape of an einsum's result. It refuses what a call would.
#[pyfunction]
pub fn einsum_outline(
    subscripts: &str,
    operands: Vec<(String, Vec<i64>)>,
    element: Option<&str>,
) -> Result<(String, Vec<i64>), Failure> {
    let operand = |(name, shape): &(String, Vec<i64>)| {
        element_named(name).map(|element| EinsumOperand { element, shape: Some(shape.clone()) })
    };
    let described = operands.iter().map(operand).collect::<PyResult<Vec<_>>>()?;
    let signature =
        Einsum::parse(subscripts)?.positional().signature(&described, element.map(element_named).transpose()?)?;
    let mut builder = signature.problem();
    for (parameter, (_, shape)) in signature.inputs().iter().zip(&operands) {
        builder.shape(&parameter.name, shape)?;
    }
    Ok((signature.result().element.to_string(), builder.build()?.shape(&signature, signature.result_position())))
}

fn handle(frame: &Frame, gpu: Option<AtOrdinal>) -> Status {
    if frame.answer_metadata() {
        return ptr::null_mut();
    }
    let work = || {
        let (place, stream) = match gpu {
            // SAFETY: XLA names a stream of the call's device.
            Some(at) => (at(frame.device_ordinal()?), unsafe { Stream::from_raw(frame.stream()?) }),
            None => (Place::Cpu, Stream::default()),
        };
        float_mode::with_subnormals(|| run(frame, place, stream)).map_err(|error| {
            let is_refusal = matches!(&error, Error::Call(error) if error.device_error().is_none());
            frame.error(if is_refusal { Code::InvalidArgument } else { Code::Internal }, &message(&error))
        })
    };
    let outcome = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        let message = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        Err(frame.error(Code::Internal, &format!("einsmith panicked: {}", message.unwrap_or("no reason was given"))))
    });
    outcome.err().unwrap_or(ptr::null_mut())
}

/// Loads the call's kernels if this device lacks them, and launches them when that is due.
///
/// A GPU's handler is first called in the stage `initialize`, so nothing is compiled while XLA captures a graph.
fn run(frame: &Frame, place: Place, stream: Stream) -> Result<(), Error> {
    let mut buffers = Vec::from_iter(frame.buffers());
    let workspace = buffers.pop().and_then(workspace_in).ok_or_else(|| malformed("no workspace"))?;
    let tensor = |buffer: &&Buffer| -> Result<Tensor, Error> {
        let element = buffer.element().ok_or_else(|| malformed("an unknown element type"))?;
        Ok(Tensor { element, shape: buffer.shape().to_vec(), alignment: useful_alignment(buffer.address()) })
    };
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let attributes = frame.strings().map(|(name, value)| (text(name), text(value))).collect();
    let site = Site { place, attributes, tensors: buffers.iter().map(tensor).collect::<Result<_, _>>()? };
    let (sites, key) = (&sites()[place.table()], (site, workspace.bytes as u64));
    let bound = match sites.get(&key) {
        Some(known) => known,
        None => {
            let new = Arc::new(key.0.bind(Some(key.1), Occasion::Prepare)?);
            sites.get_or_put(key, new)
        }
    };
    if !frame.is_executing() {
        return Ok(());
    }
    let mut tensors = buffers.iter().map(|buffer| buffer.address());
    let parameters = bound.kernel.signature().parameters.iter();
    let addresses = Vec::from_iter(parameters.map(|it| it.shape.as_ref().and_then(|_| tensors.next()).unwrap_or(0)));
    // SAFETY: the binding is for these buffers' types and shapes, and XLA reuses memory only in the stream's order.
    Ok(unsafe { bound.binding.launch(&addresses, workspace, stream) }?)
}

/// The aligned part of a call's last result.
fn workspace_in(buffer: &Buffer) -> Option<Workspace> {
    let (Some(Element::U8), &[bytes]) = (buffer.element(), buffer.shape()) else { return None };
    let address = buffer.address().next_multiple_of(WORKSPACE_ALIGNMENT as u64);
    Some(Workspace { address, bytes: (bytes as usize).checked_sub(WORKSPACE_ALIGNMENT)? })
}
