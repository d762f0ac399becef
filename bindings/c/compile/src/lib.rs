//! The C interface to the compiler. cbindgen turns it into `include/einsmith_compile.h`.
//!
//! The library also exports all of `einsmith-launch`, whose rules for pointers hold here too.
#![allow(clippy::missing_safety_doc)]

use einsmith::runtime::{Argument, Order};
use einsmith::{Compiler, Error, Kernel, Occasion};
use einsmith_launch::argument::{self, einsmith_argument};
use einsmith_launch::device::einsmith_device;
use einsmith_launch::kernel::{Launches, einsmith_kernel};
use einsmith_launch::status::{Failure, create, einsmith_status, required, text};
use std::ffi::c_char;

/// Makes a kernel of the contraction `name` of a source text.
///
/// Its code is compiled, or taken from the cache, when a call needs it. Under `einsmith_run` a new shape runs general
/// code until it has earned its own, and `einsmith_prepare` compiles its own at once. A generic contraction takes its
/// types and the axes of `...` from each call's arguments.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn einsmith_compile(
    device: *const einsmith_device,
    source: *const c_char,
    name: *const c_char,
    kernel: *mut *mut einsmith_kernel,
) -> einsmith_status {
    unsafe {
        create(kernel, || {
            let kernels = compiler(device)?.compile("source", text(source, "source")?).map_err(failure)?;
            let name = text(name, "name")?;
            let named = kernels.into_iter().find(|kernel| kernel.signature().name == name);
            named
                .map(wrap)
                .ok_or_else(|| Failure::bad_argument(format!("the source has no contraction called `{name}`")))
        })
    }
}

/// Makes a kernel that computes what `numpy.einsum` does with `subscripts`.
///
/// `arguments` are the operands, then the result. They settle the types, the ranks and which axes are broadcast;
/// their `data` is not read, and calls may have other extents.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn einsmith_compile_einsum(
    device: *const einsmith_device,
    subscripts: *const c_char,
    arguments: *const einsmith_argument,
    count: usize,
    kernel: *mut *mut einsmith_kernel,
) -> einsmith_status {
    unsafe {
        create(kernel, || {
            let arguments = argument::arguments(arguments, count, |_| Order::RowMajor)?;
            let tensors = arguments.iter().map(|argument| match argument {
                Argument::Tensor(view) => Ok((view.element(), view.shape())),
                Argument::Scalar(_) => {
                    Err(Failure::bad_argument("einsum takes tensors of rank 0, not scalars".to_owned()))
                }
            });
            let mut operands = tensors.collect::<Result<Vec<_>, _>>()?;
            let result = operands.pop().map(|(element, _)| element);
            compiler(device)?.einsum(text(subscripts, "subscripts")?, &operands, result).map(wrap).map_err(failure)
        })
    }
}

unsafe fn compiler(device: *const einsmith_device) -> Result<Compiler, Failure> {
    Ok(Compiler::new(unsafe { required(device, "device") }?.device.clone()))
}

fn wrap(kernel: Kernel) -> einsmith_kernel {
    einsmith_kernel::new(kernel.signature().clone(), move |arguments, launches| {
        let kernel = kernel.instance(arguments).map_err(failure)?;
        let problem = kernel.signature().problem_of(arguments)?;
        match launches {
            Launches::Once => kernel.bind_once(&problem).map_err(failure),
            Launches::Many => kernel.bind_for(&problem, Occasion::Prepare).map_err(failure),
        }
    })
}

fn failure(error: Error) -> Failure {
    match error {
        Error::Call(error) => error.into(),
        Error::Device(error) => error.into(),
        Error::Compile(_) | Error::Internal(_) => Failure(einsmith_status::EINSMITH_INTERNAL, error.render()),
        _ => Failure(einsmith_status::EINSMITH_BAD_SOURCE, error.render()),
    }
}
