//! The accesses that only AMD GPUs have: buffer loads, copies straight into LDS, and transposing reads.

use super::{Amdgpu, Generation, SHARED};
use crate::kernel::{Address, Expr, ScalarType, Slot};
use crate::llvm::integers::{MaskedAccess, Window};
use crate::llvm::ir::{Ir, Ty, Value, lanes};
use crate::llvm::{Walker, Windows};
use crate::target::VECTOR_BYTES;
use inkwell::values::{BasicValue, CallSiteValue, InstructionOpcode as Opcode, InstructionValue};

/// The address space of a buffer resource.
const RESOURCE: u16 = 8;
const COPY: &str = "llvm.amdgcn.raw.ptr.buffer.load.lds";
const TRANSPOSING_READ: &str = "llvm.amdgcn.ds.read.tr";
/// The most loads in flight that a wait can name.
const MOST_PENDING: u32 = 63;

impl Windows for Amdgpu<'_> {
    fn load<'c>(&self, ir: &Ir<'c>, from: Window<'c>, ty: Ty<'c>) -> Value<'c> {
        // The second offset stays 0, since generations differ in whether they check it.
        let args = [self.resource(ir, from), from.offset, ir.int(0), ir.int(0)];
        ir.intrinsic("llvm.amdgcn.raw.ptr.buffer.load", &[ty], &args)
    }
}

impl Amdgpu<'_> {
    /// A buffer of plain bytes, past whose end a load gives zeros.
    fn resource<'c>(&self, ir: &Ir<'c>, Window { base, bytes, .. }: Window<'c>) -> Value<'c> {
        let flags = if self.generation() == Generation::Cdna { 0x0002_0000 } else { 0x3100_4000 };
        let args = [base, ir.constant(ir.ty(ScalarType::I16), 0), bytes, ir.int(flags)];
        ir.intrinsic("llvm.amdgcn.make.buffer.rsrc", &[ir.pointer(RESOURCE), base.get_type()], &args)
    }

    pub(super) fn copy_wave(&self, walker: &mut Walker, from: Address, to: Address, mask: Expr) {
        let (ir, integers) = (walker.ir, &mut walker.integers);
        let access = MaskedAccess { address: from, bytes: VECTOR_BYTES, mask };
        // The instruction's constant would move both addresses.
        let window = integers.window(access, false).unwrap_or_else(|| integers.own_window(access));
        let (resource, to, zero) = (self.resource(ir, window), integers.place(to).pointer(ir), ir.int(0));
        ir.call_named(COPY, None, &[resource, to, ir.int(VECTOR_BYTES), window.offset, zero, zero, zero]);
    }
}

/// Waits until at most `pending` of the wave's loads are in flight. They finish in order, and any that is no copy only
/// makes the wait longer.
pub fn await_copies(ir: &Ir, pending: u32) {
    // The count is split around those of exports and of LDS, which are left at their most.
    let count = pending.min(MOST_PENDING);
    ir.call_named("llvm.amdgcn.s.waitcnt", None, &[ir.int(count >> 4 << 14 | 0x0f70 | count & 15)]);
}

pub fn load_transposed(walker: &mut Walker, to: &[Slot], piece: Address, element: u32) {
    let (ir, words) = (walker.ir, lanes(walker.ir.ty(ScalarType::I32), 2));
    let ty = if element == 2 { lanes(ir.ty(ScalarType::I16), 4) } else { words };
    let pointer = walker.integers.place(piece).pointer(ir);
    let column = ir.intrinsic(&format!("{TRANSPOSING_READ}{}.b64", 8 * element), &[ty], &[pointer]);
    walker.assign(to, ir.parts(ir.bitcast(column, words)));
}

/// Tells LLVM that no other access to LDS touches what a copy writes. It would else wait for every copy before each read.
///
/// Those that do touch it lie beyond one of our own waits and a barrier, across which LLVM moves no access.
pub fn set_copies_apart(ir: &Ir) {
    let name = |text| ir.context.metadata_string(text).into();
    let domain = ir.context.metadata_node(&[name("lds")]);
    let scope = ir.context.metadata_node(&[name("copies"), domain.into()]);
    let is_shared = |instruction: InstructionValue, position| {
        let pointer = instruction.get_operand(position).and_then(|operand| operand.value());
        pointer.is_some_and(|pointer| pointer.as_basic_value_enum().get_type() == ir.pointer(SHARED))
    };
    let calls = |instruction: InstructionValue, prefix: &str| {
        let callee = CallSiteValue::try_from(instruction).ok().and_then(CallSiteValue::get_called_fn_value);
        callee.is_some_and(|callee| callee.get_name().to_bytes().starts_with(prefix.as_bytes()))
    };
    let function = ir.current_block().get_parent().expect("a block is in a function");
    for instruction in function.get_basic_block_iter().flat_map(|block| block.get_instructions()) {
        let kind = match instruction.get_opcode() {
            Opcode::Load if is_shared(instruction, 0) => "noalias",
            Opcode::Store if is_shared(instruction, 1) => "noalias",
            Opcode::Call if calls(instruction, TRANSPOSING_READ) => "noalias",
            Opcode::Call if calls(instruction, COPY) => "alias.scope",
            _ => continue,
        };
        ir.annotate(instruction, kind, &[scope.into()]);
    }
}
