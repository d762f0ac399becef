//! Keeps constants from the operands of `mma` on 8-bit floats.
//!
//! Hopper has no such instruction, so NVIDIA's assembler widens each operand to `f16`. Where it knows a register's value, as
//! for the zeros past the end of a sum, that of CUDA 13.0 and of driver 580 can widen another number. A driver may compile
//! any target's PTX for a newer card, so all targets hide such values.

use crate::kernel::{Address, Buffer, Kernel, Op, Operand, ScalarType, Slot, Stmt};
use crate::llvm::ir::{Ir, Value};
use inkwell::values::InstructionOpcode as Opcode;
use std::collections::HashSet;

/// The registers that only ever hold what was read from shared memory, which no assembler can know.
pub fn always_read(kernel: &Kernel) -> HashSet<Slot> {
    let (mut read, mut other) = (HashSet::new(), HashSet::new());
    Stmt::walk(&kernel.body, &mut |stmt| match stmt {
        Stmt::LoadMatrices { to, .. } | Stmt::Load { to, from: Address { buffer: Buffer::Shared(_), .. }, .. } => {
            read.extend(to)
        }
        Stmt::Assign { to, op: Op::Move, args } if matches!(args[0], Operand::Slot(from) if read.contains(&from) && !other.contains(&from)) =>
        {
            read.insert(*to);
        }
        Stmt::Assign { to, .. } => _ = other.insert(*to),
        _ => {}
    });
    &read - &other
}

/// `word`, in a form whose value the assembler cannot work out. Every grid has one dimension, but it does not know that.
pub fn hidden<'c>(ir: &Ir<'c>, word: Value<'c>) -> Value<'c> {
    ir.binary(Opcode::Xor, word, ir.call("llvm.nvvm.read.ptx.sreg.ctaid.z", ir.ty(ScalarType::I32), &[]))
}
