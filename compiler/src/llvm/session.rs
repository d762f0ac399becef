//! One run of LLVM, arranged so that its failures are errors and not the end of the process.

use super::{Dialect, Format, Ir, LlvmError, Walker};
use crate::kernel::{Kernel, Stmt};
use inkwell::OptimizationLevel;
use inkwell::context::Context;
use inkwell::llvm_sys::{LLVMDiagnosticSeverity, core, error_handling, prelude::LLVMDiagnosticInfoRef, support};
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{CodeModel, FileType, InitializationConfig, RelocMode, Target, TargetMachine, TargetTriple};
use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_void};
use std::mem::{ManuallyDrop, transmute};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Once;

/// LLVM recurses through all the loops that follow each other in a kernel, at about 20 KB for each.
const STACK_BYTES: usize = 64 << 20;

/// A code generator, in LLVM's names.
pub struct Processor {
    pub triple: &'static str,
    pub cpu: String,
    pub features: String,
    /// What it writes for [`Format::Object`].
    pub object: FileType,
}

/// Compiles `kernel` in a context of its own.
pub fn compile(kernel: &Kernel, dialect: &dyn Dialect, format: Format) -> Result<Vec<u8>, LlvmError> {
    let _llvm_has_locks = einsmith_runtime::fork::postpone();
    initialize();
    let processor = dialect.processor();
    let errors = RefCell::new(Vec::<String>::new());
    // A fatal error leaves LLVM's objects half changed, so they are dropped only if there was none.
    let machine = ManuallyDrop::new(target_machine(&processor)?);
    machine.set_asm_verbosity(dialect.comments());
    let context = ManuallyDrop::new(Context::create());
    // SAFETY: `errors` outlives every use of the context, and only this thread uses either.
    unsafe {
        core::LLVMContextSetDiagnosticHandler(context.raw(), Some(record), (&raw const errors).cast_mut().cast())
    };
    let ir = ManuallyDrop::new(Ir::new(&context, &kernel.name, &machine));
    let run = || {
        Walker::write(&ir, kernel, dialect)?;
        ir.module.verify().map_err(failed)?;
        ir.module.run_passes(&pipeline(kernel, dialect), &machine, PassBuilderOptions::create()).map_err(failed)?;
        let file_type = match format {
            Format::Ir => return Ok(ir.module.to_string().into_bytes()),
            Format::Assembly => FileType::Assembly,
            Format::Object => processor.object,
        };
        let buffer = machine.write_to_memory_buffer(&ir.module, file_type).map_err(failed)?;
        Ok(dialect.amend(buffer.as_slice()))
    };
    let code = stacker::grow(STACK_BYTES, || catch_unwind(AssertUnwindSafe(run)))
        .map_err(|payload| failed(message_of(payload.as_ref())))?;
    drop(ManuallyDrop::into_inner(ir));
    drop(ManuallyDrop::into_inner(context));
    drop(ManuallyDrop::into_inner(machine));
    match errors.into_inner() {
        errors if !errors.is_empty() => Err(failed(errors.join("; "))),
        _ if format == Format::Object => dialect.package(code?),
        _ => code,
    }
}

fn pipeline(kernel: &Kernel, dialect: &dyn Dialect) -> String {
    let mut unrolls = false;
    Stmt::walk(&kernel.body, &mut |stmt| unrolls |= matches!(stmt, Stmt::For { unroll: 2.., .. }));
    format!("function(mem2reg{}),{}", if unrolls { ",loop-unroll" } else { "" }, dialect.passes())
}

fn target_machine(processor: &Processor) -> Result<TargetMachine, LlvmError> {
    let Processor { cpu, features, .. } = processor;
    let triple = TargetTriple::create(processor.triple);
    let target = Target::from_triple(&triple).map_err(failed)?;
    target
        .create_target_machine(&triple, cpu, features, OptimizationLevel::Default, RelocMode::PIC, CodeModel::Default)
        .ok_or_else(|| failed(format!("it has no code generator for {cpu}")))
}

fn initialize() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let config = InitializationConfig::default();
        Target::initialize_nvptx(&config);
        Target::initialize_amd_gpu(&config);
        Target::initialize_x86(&config);
        Target::initialize_aarch64(&config);
        // The C interface has no other way to ask for 32-bit pointers to shared memory.
        let options = [c"einsmith".as_ptr(), c"-nvptx-short-ptr".as_ptr()];
        type Handler = extern "C" fn(*const c_char);
        // SAFETY: the options are static strings. The handler's two types differ only in that one may unwind, and
        // every call into LLVM that can reach it is inside `catch_unwind`.
        unsafe {
            support::LLVMParseCommandLineOptions(options.len() as i32, options.as_ptr(), c"".as_ptr());
            let handler = transmute::<extern "C-unwind" fn(*const c_char), Handler>(unwind);
            error_handling::LLVMInstallFatalErrorHandler(Some(handler));
        }
    });
}

/// LLVM aborts if its fatal-error handler returns.
extern "C-unwind" fn unwind(message: *const c_char) {
    // SAFETY: LLVM passes a string that lives through the call.
    resume_unwind(Box::new(unsafe { CStr::from_ptr(message) }.to_string_lossy().into_owned()))
}

/// After an error that it reports here, LLVM goes on and returns bad code as a success.
extern "C" fn record(info: LLVMDiagnosticInfoRef, errors: *mut c_void) {
    // SAFETY: `errors` is the list that `compile` registered, and the description is ours to free.
    unsafe {
        if core::LLVMGetDiagInfoSeverity(info) == LLVMDiagnosticSeverity::LLVMDSError {
            let description = core::LLVMGetDiagInfoDescription(info);
            let errors = &*errors.cast::<RefCell<Vec<String>>>();
            errors.borrow_mut().push(CStr::from_ptr(description).to_string_lossy().into_owned());
            core::LLVMDisposeMessage(description);
        }
    }
}

fn message_of(payload: &(dyn Any + Send)) -> &str {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no reason given")
}

fn failed(message: impl ToString) -> LlvmError {
    LlvmError::Failed(message.to_string().trim().to_owned())
}
