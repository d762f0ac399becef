//! Turns a kernel in thread form into LLVM IR, and that into code.
//!
//! One [`Walker`] writes the control flow, the addresses, the arithmetic and the plain memory accesses of every
//! target. A [`Dialect`] adds the entry point, the statements that only its hardware has, and the packaging.

mod amdgpu;
mod conversions;
mod dots;
mod host;
mod integers;
mod ir;
mod nvptx;
mod operations;
mod polling;
mod session;
#[cfg(test)]
mod tests;
mod walker;

use crate::kernel::{Kernel, Op, Slot, Stmt};
use crate::target::{Backend, Target};
pub use amdgpu::{LoopCounts, MachineCode, Resources, resources};
use integers::{Place, Window};
use ir::{Ir, Ty, Value};
use miette::Diagnostic;
use session::Processor;
use thiserror::Error;
use walker::Walker;

/// What [`emit`] gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// LLVM IR as text, as the code generator receives it.
    Ir,
    /// Assembly text.
    Assembly,
    /// What a device loads: PTX with no final NUL, an AMD code object, or a host object.
    Object,
}

/// A kernel that did not become code.
#[derive(Debug, Error, Diagnostic)]
#[non_exhaustive]
pub enum LlvmError {
    /// The target exists only in the simulator.
    #[error("`{0}` exists only in the simulator, so it has no LLVM IR, assembly or object code")]
    #[diagnostic(code(llvm::simulated), help("use `--emit ir`, or run it with `--device sim:{0}`"))]
    Simulated(&'static str),
    /// The kernel has a statement that the target lacks.
    #[error("the target has no instruction for {0}")]
    #[diagnostic(code(llvm::unsupported))]
    Unsupported(String),
    /// LLVM refused the kernel, with this message.
    #[error("LLVM failed: {0}")]
    #[diagnostic(code(llvm::failed))]
    Failed(String),
    /// An object could not be read or made loadable.
    #[error("bad code object: {0}")]
    #[diagnostic(code(llvm::object))]
    Object(String),
}

impl LlvmError {
    fn unsupported(stmt: &Stmt) -> LlvmError {
        LlvmError::Unsupported(format!("{stmt:?}"))
    }
}

/// The code of `kernel`, which is in thread form and verified. Any number of threads may call this at once.
pub fn emit(kernel: &Kernel, target: &Target, format: Format) -> Result<Vec<u8>, LlvmError> {
    match target.backend {
        Backend::Nvptx(least) => session::compile(kernel, &nvptx::Nvptx::new(kernel, target, least), format),
        Backend::Amdgpu => session::compile(kernel, &amdgpu::Amdgpu { target }, format),
        Backend::Host if let Some(level) = target.level() => {
            session::compile(kernel, &host::Host { target, level }, format)
        }
        Backend::Host | Backend::Simulated => Err(LlvmError::Simulated(target.name)),
    }
}

/// What a kernel's function starts with.
struct Entry<'c> {
    /// One for each of [`Kernel::params`]: a pointer, or an `i64`.
    params: Vec<Value<'c>>,
    /// The start of shared memory.
    shared: Value<'c>,
    /// The thread's number, of any integer type.
    thread: Value<'c>,
    /// The work-group's number, of any integer type.
    block: Value<'c>,
}

/// What one family of targets adds to the [`Walker`].
trait Dialect {
    /// The code generator to use.
    fn processor(&self) -> Processor;

    /// The passes that run before it, in the syntax of `opt -passes`, once registers are SSA values.
    fn passes(&self) -> &'static str;

    /// Whether its assembly has LLVM's comments on loops and registers.
    fn comments(&self) -> bool {
        false
    }

    /// What the code generator has written, as it is to be used.
    fn amend(&self, code: &[u8]) -> Vec<u8> {
        code.to_vec()
    }

    /// Starts the kernel's function with [`Ir::start_function`], and reads its arguments.
    fn enter<'c>(&self, ir: &Ir<'c>, kernel: &Kernel) -> Entry<'c>;

    /// Writes a statement that the walker has no general form for: all but control flow, `Assign`, `Load`, `Store`
    /// and the `Mma` of an intrinsic. The walker has already applied the mask of an `AtomicAdd`.
    fn statement(&self, _walker: &mut Walker, stmt: &Stmt) -> Result<(), LlvmError> {
        Err(LlvmError::unsupported(stmt))
    }

    /// `op(args)` as a `result`, where the target has a better form than the general one.
    fn operation<'c>(&self, _ir: &Ir<'c>, _op: Op, _result: Ty<'c>, _args: &[Value<'c>]) -> Option<Value<'c>> {
        None
    }

    /// An integer that is the same across the sub-group, in a form that tells the code generator so.
    fn uniform<'c>(&self, _ir: &Ir<'c>, value: Value<'c>) -> Value<'c> {
        value
    }

    /// The condition that holds in the first thread of a sub-group, where there is an instruction for it.
    fn elect<'c>(&self, _ir: &Ir<'c>) -> Option<Value<'c>> {
        None
    }

    /// Changes the number of registers that the running sub-groups own, where the target can.
    fn set_registers(&self, _ir: &Ir, _kernel: &Kernel, _count: u32) {}

    /// Keeps the code generator from moving instructions across this place, where it is the one that schedules them.
    /// The registers `due` are computed before it, even if only a later block uses them.
    fn keep_order(&self, _walker: &Walker, _due: &[Slot]) {}

    /// Whether long loops ask the host if they should stop.
    fn polls(&self) -> bool {
        false
    }

    /// Restores what the host may have changed while it was asked.
    fn resume(&self, _ir: &Ir, _kernel: &Kernel) {}

    /// Masked accesses that need no branch, if the target has them.
    fn predication(&self) -> Option<&dyn Predication> {
        None
    }

    /// Loads through windows, if the target has them.
    fn windows(&self) -> Option<&dyn Windows> {
        None
    }

    /// Amends the function once all of it is written.
    fn leave(&self, _walker: &Walker) {}

    /// Whether a global access takes a base that the sub-group shares and a 32-bit offset for each thread.
    fn has_scalar_base(&self) -> bool {
        false
    }

    /// What a device loads, from what the code generator wrote.
    fn package(&self, object: Vec<u8>) -> Result<Vec<u8>, LlvmError> {
        Ok(object)
    }
}

/// Loads and stores of one, two or four words that take their mask as an operand.
trait Predication {
    /// `count` words of type `word`; zeros where `mask` does not hold.
    fn load<'c>(&self, ir: &Ir<'c>, from: Place<'c>, word: Ty<'c>, count: usize, mask: Value<'c>) -> Vec<Value<'c>>;

    /// Stores `words` where `mask` holds.
    fn store<'c>(&self, ir: &Ir<'c>, to: Place<'c>, words: &[Value<'c>], mask: Value<'c>);
}

/// Loads from global memory that give zeros outside a range of addresses, and so need no branch for a mask.
trait Windows {
    /// A value of type `ty`, which has up to 16 bytes.
    fn load<'c>(&self, ir: &Ir<'c>, from: Window<'c>, ty: Ty<'c>) -> Value<'c>;
}
