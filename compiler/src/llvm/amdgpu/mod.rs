//! AMD GPUs: a code object that HIP loads as it is.

mod link;
mod listing;
mod memory;
mod metadata;

use super::ir::{Ir, Ty, Value};
use super::{Dialect, Entry, LlvmError, Processor, Walker, Windows};
use crate::kernel::{Kernel, Op, Queue, ScalarType, Slot, Stmt, SyncOp};
use crate::target::Target;
use einsmith_runtime::manifest::Arg;
use inkwell::attributes::AttributeLoc;
use inkwell::llvm_sys::{LLVMAtomicOrdering as Ordering, LLVMAtomicRMWBinOp, core};
use inkwell::module::{FlagBehavior, Linkage};
use inkwell::targets::FileType;
use inkwell::values::{AsValueRef, InstructionOpcode as Opcode, InstructionValue};
pub use listing::{LoopCounts, MachineCode};
pub use metadata::{Resources, resources};

const KERNEL_CALLING_CONVENTION: u32 = 91;
const GLOBAL: u16 = 1;
const SHARED: u16 = 3;
/// Version 5, which every ROCm since 5.4 loads.
const CODE_OBJECT_VERSION: u64 = 500;

/// The dialect of one target.
pub struct Amdgpu<'a> {
    pub target: &'a Target,
}

/// The families whose instructions are spelled alike.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Generation {
    Cdna,
    Rdna3,
    Rdna4,
}

impl Amdgpu<'_> {
    fn generation(&self) -> Generation {
        // The last two digits of a name are the model.
        match &self.target.name[..self.target.name.len() - 2] {
            "gfx9" => Generation::Cdna,
            "gfx11" => Generation::Rdna3,
            "gfx12" => Generation::Rdna4,
            other => unreachable!("a row of {other} needs that generation's spellings"),
        }
    }

    /// Waits until the wave's accesses to shared memory are done, and for nothing else.
    ///
    /// A fence implies such a wait, but LLVM 22 can drop that one where the barrier heads a loop. It keeps this one.
    fn await_shared(&self, ir: &Ir) {
        // The older instruction packs three counts, of which one is 0 here.
        let (name, counts) = match self.generation() {
            Generation::Cdna => ("llvm.amdgcn.s.waitcnt", ir.int(0xc07f)),
            Generation::Rdna3 => ("llvm.amdgcn.s.waitcnt", ir.int(0xfc07)),
            Generation::Rdna4 => ("llvm.amdgcn.s.wait.dscnt", ir.constant(ir.ty(ScalarType::I16), 0)),
        };
        ir.call_named(name, None, &[counts]);
    }
}

impl Dialect for Amdgpu<'_> {
    fn processor(&self) -> Processor {
        let cpu = self.target.name.to_owned();
        Processor { triple: "amdgcn-amd-amdhsa", cpu, features: String::new(), object: FileType::Object }
    }

    /// The attributor finds that the kernel needs none of the runtime's hidden arguments.
    fn passes(&self) -> &'static str {
        "function(early-cse,simplifycfg,adce),amdgpu-attributor"
    }

    fn enter<'c>(&self, ir: &Ir<'c>, kernel: &Kernel) -> Entry<'c> {
        let version = ir.context.i32_type().const_int(CODE_OBJECT_VERSION, false);
        ir.module.add_basic_value_flag("amdhsa_code_object_version", FlagBehavior::Error, version);
        let ty = |arg: &Arg| if matches!(arg, Arg::Pointer(_)) { ir.pointer(GLOBAL) } else { ir.ty(ScalarType::I64) };
        let types: Vec<_> = kernel.params.iter().map(|param| ty(&param.arg)).collect();
        // No least number of resident waves is asked for, since LLVM would spill registers to reach it.
        let attributes = [
            ("amdgpu-flat-work-group-size", format!("{0},{0}", kernel.threads)),
            ("uniform-work-group-size", "true".to_owned()),
        ];
        let function = ir.start_function(&kernel.name, &types, &attributes);
        function.set_call_conventions(KERNEL_CALLING_CONVENTION);
        function.add_attribute(AttributeLoc::Function, ir.flag("convergent"));
        for (param, value) in kernel.params.iter().zip(function.get_params()) {
            value.set_name(&param.name);
        }
        let bytes = ir.context.i8_type().array_type(kernel.shared_bytes());
        let shared = ir.module.add_global(bytes, Some(SHARED.into()), "shared.memory");
        shared.set_linkage(Linkage::Internal);
        shared.set_initializer(&bytes.get_poison());
        shared.set_alignment(1024);
        let id = |name, end| ir.below(ir.call(name, ir.ty(ScalarType::I32), &[]), end);
        Entry {
            params: function.get_params(),
            shared: shared.as_pointer_value().into(),
            thread: id("llvm.amdgcn.workitem.id.x", kernel.threads),
            block: id("llvm.amdgcn.workgroup.id.x", i32::MAX as u32),
        }
    }

    fn statement(&self, walker: &mut Walker, stmt: &Stmt) -> Result<(), LlvmError> {
        let ir = walker.ir;
        match *stmt {
            Stmt::Shuffle { to, value, lane } => {
                let source = ir.by_constant(Opcode::Shl, walker.integers.value(lane, ScalarType::I32), 2);
                let value = walker.operand(value);
                walker.assign(&[to], [ir.call("llvm.amdgcn.ds.bpermute", value.get_type(), &[source, value])]);
            }
            Stmt::AtomicAdd { value, to, .. } => {
                atomic_add(ir, walker.integers.place(to).pointer(ir), walker.operand(value));
            }
            Stmt::CopyWave { from, to, mask } => self.copy_wave(walker, from, to, mask),
            Stmt::LoadTransposed { ref to, piece, element } => memory::load_transposed(walker, to, piece, element),
            Stmt::Sync(SyncOp::WaitGroups { queue: Queue::Copies, pending, .. }) => memory::await_copies(ir, pending),
            Stmt::Sync(SyncOp::Barrier) => {
                // A work-group's fence would wait for all copies. For LDS it adds nothing else to our own wait.
                let scope = if walker.copies_by_waves && walker.reread.is_empty() { "wavefront" } else { "workgroup" };
                between_fences(walker, scope, || {
                    self.await_shared(ir);
                    ir.call_named("llvm.amdgcn.s.barrier", None, &[]);
                });
            }
            // A wave's own accesses to shared memory happen in order, so it has nothing to wait for.
            Stmt::Sync(SyncOp::WaveBarrier) => {
                between_fences(walker, "wavefront", || _ = ir.call_named("llvm.amdgcn.wave.barrier", None, &[]));
            }
            _ => return Err(LlvmError::unsupported(stmt)),
        }
        Ok(())
    }

    fn operation<'c>(&self, ir: &Ir<'c>, op: Op, result: Ty<'c>, args: &[Value<'c>]) -> Option<Value<'c>> {
        match op {
            Op::Exp2 => Some(ir.intrinsic("llvm.amdgcn.exp2", &[result], args)),
            Op::Reciprocal => Some(ir.intrinsic("llvm.amdgcn.rcp", &[result], args)),
            Op::PickBytes => {
                // The instruction takes a byte for each choice, and its first operand has the higher numbers.
                let choice = |place: u64| {
                    ir.by_constant(Opcode::Shl, ir.by_constant(Opcode::And, args[2], 7 << (4 * place)), 4 * place)
                };
                let choices = (0..4).map(choice).reduce(|low, high| ir.binary(Opcode::Or, low, high))?;
                Some(ir.call("llvm.amdgcn.perm", result, &[args[1], args[0], choices]))
            }
            _ => None,
        }
    }

    fn uniform<'c>(&self, ir: &Ir<'c>, value: Value<'c>) -> Value<'c> {
        ir.intrinsic("llvm.amdgcn.readfirstlane", &[value.get_type()], &[value])
    }

    fn keep_order(&self, walker: &Walker, due: &[Slot]) {
        let ir = walker.ir;
        for &slot in due {
            ir.call_intrinsic("llvm.fake.use", &[], &[walker.held(slot)]);
        }
        ir.call_named("llvm.amdgcn.sched.barrier", None, &[ir.int(0)]);
    }

    fn comments(&self) -> bool {
        true
    }

    fn windows(&self) -> Option<&dyn Windows> {
        Some(self)
    }

    fn leave(&self, walker: &Walker) {
        walker.copies_by_waves.then(|| memory::set_copies_apart(walker.ir));
    }

    fn has_scalar_base(&self) -> bool {
        true
    }

    fn package(&self, object: Vec<u8>) -> Result<Vec<u8>, LlvmError> {
        link::link(&object)
    }
}

/// A barrier alone orders no memory, so it stands between two fences.
///
/// Unless threads could pass each other data through global memory, the fences are for shared memory only, which leaves
/// the loads of the next step in flight and the caches valid.
fn between_fences(walker: &Walker, scope: &str, barrier: impl FnOnce()) {
    let ir = walker.ir;
    let fence = |ordering| {
        // SAFETY: the builder is inside a block, and the scope belongs to its context.
        let fence = unsafe {
            let fence =
                core::LLVMBuildFenceSyncScope(ir.builder.as_mut_ptr(), ordering, scope_id(ir, scope), c"".as_ptr());
            InstructionValue::new(fence)
        };
        if walker.reread.is_empty() {
            let tag = ["amdgpu-synchronize-as", "local"].map(|text| ir.context.metadata_string(text).into());
            ir.annotate(fence, "mmra", &tag);
        }
    };
    fence(Ordering::LLVMAtomicOrderingRelease);
    barrier();
    fence(Ordering::LLVMAtomicOrderingAcquire);
}

/// LLVM is promised nothing of the memory or the values. So it writes a loop of compare-and-swap wherever the hardware's
/// addition would flush a subnormal, or be lost in host or managed memory.
fn atomic_add<'c>(ir: &Ir<'c>, pointer: Value<'c>, value: Value<'c>) {
    let op = match value.is_float_value() {
        true => LLVMAtomicRMWBinOp::LLVMAtomicRMWBinOpFAdd,
        false => LLVMAtomicRMWBinOp::LLVMAtomicRMWBinOpAdd,
    };
    let (pointer, value, ordering) =
        (pointer.as_value_ref(), value.as_value_ref(), Ordering::LLVMAtomicOrderingMonotonic);
    // SAFETY: the builder is inside a block, the values belong to its function, and the operation suits their type.
    unsafe {
        core::LLVMBuildAtomicRMWSyncScope(ir.builder.as_mut_ptr(), op, pointer, value, ordering, scope_id(ir, "agent"))
    };
}

fn scope_id(ir: &Ir, name: &str) -> u32 {
    // SAFETY: the name has that length.
    unsafe { core::LLVMGetSyncScopeID(ir.context.raw(), name.as_ptr().cast(), name.len()) }
}
