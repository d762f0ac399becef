//! Each [`Op`] in LLVM's own instructions, on scalars or vectors.

use super::ir::{Ir, Ty, Value, lane_bits, lane_of, lanes, shaped_like};
use crate::kernel::{Comparison, Half, Op, PairOp, ScalarType};
use inkwell::values::InstructionOpcode as Opcode;
use inkwell::{FloatPredicate, IntPredicate};

/// `op(args)` as a `result`.
pub fn general<'c>(ir: &Ir<'c>, op: Op, result: Ty<'c>, args: &[Value<'c>]) -> Value<'c> {
    let float = is_float(result);
    let binary = |opcode| ir.binary(opcode, args[0], args[1]);
    let intrinsic = |name| ir.intrinsic(name, &[result], args);
    match op {
        Op::Move | Op::Pin => args[0],
        Op::Add => binary(if float { Opcode::FAdd } else { Opcode::Add }),
        Op::Sub => binary(if float { Opcode::FSub } else { Opcode::Sub }),
        Op::Mul => binary(if float { Opcode::FMul } else { Opcode::Mul }),
        Op::MulAdd if float => intrinsic("llvm.fma"),
        Op::MulAdd => ir.binary(Opcode::Add, binary(Opcode::Mul), args[2]),
        Op::Div => binary(Opcode::FDiv),
        Op::DivUnsigned => binary(Opcode::UDiv),
        Op::Neg if float => ir.negate(args[0]),
        Op::Neg => ir.binary(Opcode::Sub, result.const_zero(), args[0]),
        Op::Abs if float => intrinsic("llvm.fabs"),
        Op::Abs => ir.intrinsic("llvm.abs", &[result], &[args[0], ir.ty(ScalarType::Bool).const_zero()]),
        Op::Min => intrinsic(if float { "llvm.minimum" } else { "llvm.smin" }),
        Op::Max => intrinsic(if float { "llvm.maximum" } else { "llvm.smax" }),
        Op::MinUnsigned => intrinsic("llvm.umin"),
        Op::MaxUnsigned => intrinsic("llvm.umax"),
        Op::And => binary(Opcode::And),
        Op::Or => binary(Opcode::Or),
        Op::Xor => binary(Opcode::Xor),
        Op::Shl => binary(Opcode::Shl),
        Op::Shr => binary(Opcode::AShr),
        Op::ShrUnsigned => binary(Opcode::LShr),
        Op::Compare(comparison) => compare(ir, comparison, args[0], args[1]),
        Op::Select => ir.select(args[0], args[1], args[2]),
        Op::Sqrt => intrinsic("llvm.sqrt"),
        Op::Floor => intrinsic("llvm.floor"),
        Op::RoundEven => intrinsic("llvm.roundeven"),
        Op::Exp2 | Op::Reciprocal | Op::AndXor | Op::PickBytes | Op::WidenE4m3 | Op::Dot(_) => {
            unreachable!("a target that has {op:?} spells it itself")
        }
        Op::Pair(op, half) => {
            let [a, b] = [0, 1].map(|position| ir.bitcast(args[position], lanes(half_type(ir, half), 2)));
            let opcode = match op {
                PairOp::Add => Opcode::FAdd,
                PairOp::Sub => Opcode::FSub,
                PairOp::Mul => Opcode::FMul,
            };
            ir.bitcast(ir.binary(opcode, a, b), result)
        }
        Op::Convert => convert(ir, args[0], result, true),
        Op::ConvertUnsigned => convert(ir, args[0], result, false),
        Op::Bitcast => ir.bitcast(args[0], result),
        Op::Widen(half) => widen(ir, half, args[0], result),
        Op::Narrow(half) => narrow(ir, half, args, result),
        Op::Pack => pack(ir, args, result),
        Op::Extract(part) => extract(ir, args[0], part, result),
        Op::Splat => ir.splat(args[0], result),
        Op::Join => ir.vector(args),
        Op::Lane(lane) => ir.lane(args[0], lane),
        Op::Permute(permutation) => {
            let count = result.into_vector_type().get_size();
            ir.shuffle(args[0], args[1], (0..count).map(|lane| permutation.source(lane, count)))
        }
    }
}

/// Narrow integers side by side, the first in the low bits.
pub fn pack<'c>(ir: &Ir<'c>, parts: &[Value<'c>], result: Ty<'c>) -> Value<'c> {
    if parts.len() == 1 || !result.is_vector_type() {
        return ir.bitcast(ir.vector(parts), result);
    }
    let bits = u64::from(lane_bits(parts[0].get_type()));
    let shifted =
        (0..).zip(parts).map(|(at, &part)| ir.by_constant(Opcode::Shl, ir.resize(part, result, false), at * bits));
    shifted.reduce(|low, high| ir.binary(Opcode::Or, low, high)).expect("there are parts")
}

/// The reverse of [`pack`], for one part.
pub fn extract<'c>(ir: &Ir<'c>, whole: Value<'c>, part: u32, result: Ty<'c>) -> Value<'c> {
    let shifted =
        if part == 0 { whole } else { ir.by_constant(Opcode::LShr, whole, (part * lane_bits(result)).into()) };
    ir.resize(shifted, result, false)
}

fn is_float(ty: Ty) -> bool {
    lane_of(ty).is_float_type()
}

fn compare<'c>(ir: &Ir<'c>, comparison: Comparison, a: Value<'c>, b: Value<'c>) -> Value<'c> {
    let (integers, floats) = match comparison {
        Comparison::Equal => (IntPredicate::EQ, FloatPredicate::OEQ),
        Comparison::NotEqual => (IntPredicate::NE, FloatPredicate::UNE),
        Comparison::Less => (IntPredicate::SLT, FloatPredicate::OLT),
        Comparison::LessEqual => (IntPredicate::SLE, FloatPredicate::OLE),
        Comparison::LessUnsigned => (IntPredicate::ULT, FloatPredicate::OLT),
        Comparison::LessEqualUnsigned => (IntPredicate::ULE, FloatPredicate::OLE),
    };
    if is_float(a.get_type()) { ir.compare_floats(floats, a, b) } else { ir.compare(integers, a, b) }
}

fn convert<'c>(ir: &Ir<'c>, value: Value<'c>, to: Ty<'c>, signed: bool) -> Value<'c> {
    let from = value.get_type();
    let signed = signed && lane_bits(from) > 1;
    match (is_float(from), is_float(to)) {
        (false, false) => ir.resize(value, to, signed),
        (false, true) => ir.cast(if signed { Opcode::SIToFP } else { Opcode::UIToFP }, value, to),
        (true, false) => {
            ir.intrinsic(if signed { "llvm.fptosi.sat" } else { "llvm.fptoui.sat" }, &[to, from], &[value])
        }
        (true, true) => {
            ir.cast(if lane_bits(to) < lane_bits(from) { Opcode::FPTrunc } else { Opcode::FPExt }, value, to)
        }
    }
}

fn widen<'c>(ir: &Ir<'c>, half: Half, bits: Value<'c>, result: Ty<'c>) -> Value<'c> {
    match half {
        Half::F16 => ir.cast(Opcode::FPExt, ir.bitcast(bits, shaped_like(result, ir.context.f16_type())), result),
        Half::BF16 => {
            let wide = ir.resize(bits, shaped_like(result, ir.context.i32_type()), false);
            ir.bitcast(ir.by_constant(Opcode::Shl, wide, 16), result)
        }
    }
}

fn half_type<'c>(ir: &Ir<'c>, half: Half) -> Ty<'c> {
    Ty::from(if half == Half::F16 { ir.context.f16_type() } else { ir.context.bf16_type() })
}

fn narrow<'c>(ir: &Ir<'c>, half: Half, values: &[Value<'c>], result: Ty<'c>) -> Value<'c> {
    let lane = half_type(ir, half);
    if !result.is_vector_type() {
        // As one vector, a pair is rounded and packed by one instruction.
        return ir.bitcast(ir.cast(Opcode::FPTrunc, ir.vector(values), lanes(lane, values.len() as u32)), result);
    }
    let bits = shaped_like(result, ir.context.i16_type());
    let parts =
        values.iter().map(|&value| ir.bitcast(ir.cast(Opcode::FPTrunc, value, shaped_like(result, lane)), bits));
    pack(ir, &parts.collect::<Vec<_>>(), result)
}
