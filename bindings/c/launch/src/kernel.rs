//! Kernel libraries, kernels and calls.

use crate::argument::{self, einsmith_argument};
use crate::device::einsmith_device;
use crate::status::{Failure, array, create, destroy, einsmith_status, guard, not_null, output, required, text};
use einsmith_runtime::{Argument, Binding, Call, Library, Order, Signature, Stream, Workspace};
use std::ffi::{CStr, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;

/// The contents of a file that `einsmith compile --emit library` wrote.
pub struct einsmith_library(Library);

/// One contraction on one device.
pub struct einsmith_kernel {
    signature: Signature,
    bind: Box<Binder>,
}

/// How often a binding will be launched.
#[derive(Clone, Copy)]
pub enum Launches {
    /// By `einsmith_run`.
    Once,
    /// As a prepared call.
    Many,
}

type Binder = dyn Fn(&[Argument], Launches) -> Result<Binding, Failure> + Send + Sync;

/// A kernel with its arguments, ready to be launched any number of times.
pub struct einsmith_call(Call);

impl einsmith_kernel {
    /// A kernel whose code for each call's arguments comes from `bind`.
    pub fn new(
        signature: Signature,
        bind: impl Fn(&[Argument], Launches) -> Result<Binding, Failure> + Send + Sync + 'static,
    ) -> einsmith_kernel {
        einsmith_kernel { signature, bind: Box::new(bind) }
    }
}

/// The code for a call's arguments, and their addresses.
unsafe fn bind(
    kernel: *const einsmith_kernel,
    arguments: *const einsmith_argument,
    count: usize,
    launches: Launches,
) -> Result<(Binding, Vec<u64>), Failure> {
    let einsmith_kernel { signature, bind } = unsafe { required(kernel, "kernel") }?;
    let order = |position: usize| signature.parameters.get(position).map_or(Order::RowMajor, |one| one.order);
    let arguments = unsafe { argument::arguments(arguments, count, order) }?;
    Ok((bind(&arguments, launches)?, arguments.iter().map(Argument::address).collect()))
}

/// Reads a library file. Its code will be run, so trust it as you would a shared library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn einsmith_library_read(
    path: *const c_char,
    library: *mut *mut einsmith_library,
) -> einsmith_status {
    unsafe {
        create(library, || {
            not_null(path, "path")?;
            Ok(einsmith_library(Library::read(OsStr::from_bytes(CStr::from_ptr(path).to_bytes()))?))
        })
    }
}

/// As `einsmith_library_read`, from a file's contents, which it copies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn einsmith_library_from_bytes(
    contents: *const c_void,
    bytes: usize,
    library: *mut *mut einsmith_library,
) -> einsmith_status {
    unsafe {
        create(library, || Ok(einsmith_library(Library::from_bytes(array(contents.cast(), bytes, "contents")?)?)))
    }
}

/// Frees a library. The kernels loaded from it keep working.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn einsmith_library_free(library: *mut einsmith_library) {
    unsafe { destroy(library) }
}

/// Loads the contraction `name`, for the best of the library's targets that `device` runs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn einsmith_kernel_load(
    library: *const einsmith_library,
    device: *const einsmith_device,
    name: *const c_char,
    kernel: *mut *mut einsmith_kernel,
) -> einsmith_status {
    unsafe {
        create(kernel, || {
            let (library, device) = (&required(library, "library")?.0, &required(device, "device")?.device);
            let executable = library.load(device, text(name, "name")?)?;
            Ok(einsmith_kernel::new(executable.signature().clone(), move |arguments, _| {
                Ok(executable.bind(&executable.signature().problem_of(arguments)?)?)
            }))
        })
    }
}

/// Frees a kernel. The calls prepared from it keep working.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn einsmith_kernel_free(kernel: *mut einsmith_kernel) {
    unsafe { destroy(kernel) }
}

/// Computes the results, which are the last of `count` arguments, on the default stream, and waits for them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn einsmith_run(
    kernel: *const einsmith_kernel,
    arguments: *const einsmith_argument,
    count: usize,
) -> einsmith_status {
    guard(|| unsafe {
        let (binding, addresses) = bind(kernel, arguments, count, Launches::Once)?;
        let call = binding.prepare(&addresses, None)?;
        Ok(call.launch(Stream::default()).and(call.synchronize(Stream::default()))?)
    })
}

/// Gives the scratch memory that a call with these arguments needs.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn einsmith_workspace_bytes(
    kernel: *const einsmith_kernel,
    arguments: *const einsmith_argument,
    count: usize,
    bytes: *mut usize,
) -> einsmith_status {
    guard(|| unsafe {
        *output(bytes)? = bind(kernel, arguments, count, Launches::Many)?.0.workspace_bytes();
        Ok(())
    })
}

/// Checks the arguments and encodes their launches. It copies the scalars, shapes and strides.
///
/// `workspace` is device memory at a multiple of 256, or null for the call to allocate its own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn einsmith_prepare(
    kernel: *const einsmith_kernel,
    arguments: *const einsmith_argument,
    count: usize,
    workspace: *mut c_void,
    workspace_bytes: usize,
    call: *mut *mut einsmith_call,
) -> einsmith_status {
    let workspace = (!workspace.is_null()).then_some(Workspace { address: workspace as u64, bytes: workspace_bytes });
    unsafe {
        create(call, || {
            let (binding, addresses) = bind(kernel, arguments, count, Launches::Many)?;
            Ok(einsmith_call(binding.prepare(&addresses, workspace)?))
        })
    }
}

/// Queues a call on `stream`; the CPU runs it at once. It allocates nothing, and a CUDA graph can capture it.
///
/// The call's tensors and workspace must stay valid, and be left alone, until it ends.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn einsmith_launch(call: *const einsmith_call, stream: *mut c_void) -> einsmith_status {
    guard(|| unsafe { Ok(required(call, "call")?.0.launch(Stream::from_raw(stream as usize))?) })
}

/// Frees a call that no graph refers to any more.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn einsmith_call_free(call: *mut einsmith_call) {
    unsafe { destroy(call) }
}
