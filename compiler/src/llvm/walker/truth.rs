//! Scalar `Bool` registers, which are words of 0 or 1.
//!
//! As `i1`, a tile of them would spill from a GPU's few mask registers. So logic stays in words, and so does the way
//! from and to the bytes in memory: a code generator that sees a comparison there turns the words back into masks.

use crate::kernel::{Comparison, Op, Operand, ScalarType, Slot, Type};
use crate::llvm::ir::Value;
use crate::llvm::{Walker, operations};

/// What holds a scalar `Bool`.
pub const WORD: ScalarType = ScalarType::I32;

/// Whether a register of type `ty` is held in a [`WORD`].
pub fn is_truth(ty: Type) -> bool {
    ty == ScalarType::Bool.into()
}

/// The value of `to = op(args)`, if it is had from or as a word with no `i1` between.
pub fn compute<'c>(walker: &mut Walker<'_, 'c>, to: Slot, op: Op, args: &[Operand]) -> Option<Value<'c>> {
    let (ir, result, word) = (walker.ir, walker.kernel.regs[to.reg].ty, walker.ir.ty(WORD));
    let widen = |walker: &mut Walker<'_, 'c>, operand: Operand| match operand {
        Operand::Slot(slot) => ir.resize(walker.held(slot), word, false),
        other => ir.resize(walker.operand(other), word, false),
    };
    match (op, args) {
        (Op::Move | Op::And | Op::Or | Op::Xor, _) if is_truth(result) => {
            Some(operations::general(ir, op, word, &args.iter().map(|&arg| widen(walker, arg)).collect::<Vec<_>>()))
        }
        (Op::Compare(Comparison::NotEqual), &[byte, Operand::Const(ty, 0)]) if ty == ScalarType::I8.into() => {
            Some(operations::general(ir, Op::MinUnsigned, word, &[widen(walker, byte), ir.int(1)]))
        }
        (Op::Convert | Op::ConvertUnsigned, &[Operand::Slot(from)])
            if is_truth(walker.kernel.regs[from.reg].ty) && !result.scalar.is_float() =>
        {
            Some(ir.resize(walker.held(from), ir.ty(result), false))
        }
        _ => None,
    }
}
