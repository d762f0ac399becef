//! Conversions of a CPU's vectors for which LLVM would take one lane at a time.

use super::ir::{Ir, Ty, Value, lane_bits, lane_of, shaped_like};
use crate::target::Level;
use inkwell::values::InstructionOpcode as Opcode;
use inkwell::{FloatPredicate, IntPredicate};

/// The conversion of the vector `value`, if it is one of those.
pub fn convert<'c>(ir: &Ir<'c>, level: &Level, value: Value<'c>, to: Ty<'c>, signed: bool) -> Option<Value<'c>> {
    match [value.get_type(), to].map(|ty| lane_of(ty).is_float_type()) {
        [true, false] => Some(saturate(ir, level, value, to, signed)),
        // One instruction for each lane is as quick for these.
        [false, true] if signed && lane_bits(to) == 32 => None,
        [false, true] if lane_bits(value.get_type()) == 64 && !level.wide_conversions => {
            Some(from_wide_integer(ir, value, to, signed))
        }
        _ => None,
    }
}

fn float<'c>(ir: &Ir<'c>, ty: Ty<'c>, value: f64) -> Value<'c> {
    ir.constant(ty, if lane_bits(ty) == 32 { (value as f32).to_bits().into() } else { value.to_bits() })
}

/// Truncates `x` into the range of the integers `to`. NaN gives 0.
fn saturate<'c>(ir: &Ir<'c>, level: &Level, x: Value<'c>, to: Ty<'c>, signed: bool) -> Value<'c> {
    let (from, size) = (x.get_type(), lane_bits(to) - u32::from(signed));
    let (largest, end) = (u64::MAX >> (64 - size), f64::from(size).exp2());
    let is_exact = size <= if lane_bits(from) == 32 { f32::MANTISSA_DIGITS } else { f64::MANTISSA_DIGITS };
    let below_end = if lane_bits(from) == 32 { (end as f32).next_down().into() } else { end.next_down() };
    let [least, most] = [if signed { -end } else { 0.0 }, below_end].map(|bound| float(ir, from, bound));

    // In this form each bound is one instruction, and the first turns NaN into `least`.
    let x = if signed { ir.select(ir.compare_floats(FloatPredicate::ORD, x, x), x, from.const_zero()) } else { x };
    let raised = ir.select(ir.compare_floats(FloatPredicate::OGT, x, least), x, least);
    let inside = ir.select(ir.compare_floats(FloatPredicate::OLT, raised, most), raised, most);
    let whole = match lane_bits(to) {
        64 if !level.wide_conversions => to_wide_integer(ir, inside, to),
        ..32 => ir.resize(ir.cast(Opcode::FPToSI, inside, shaped_like(to, ir.context.i32_type())), to, true),
        _ => ir.cast(if signed { Opcode::FPToSI } else { Opcode::FPToUI }, inside, to),
    };
    if is_exact {
        return whole;
    }
    ir.select(ir.compare_floats(FloatPredicate::OGT, x, most), ir.constant(to, largest), whole)
}

/// Truncates a float whose size is below 2^64, by shifting its significand.
fn to_wide_integer<'c>(ir: &Ir<'c>, x: Value<'c>, to: Ty<'c>) -> Value<'c> {
    let bits = ir.bitcast(ir.cast(Opcode::FPExt, x, shaped_like(to, ir.context.f64_type())), to);
    let significand = ir.by_constant(Opcode::Or, ir.by_constant(Opcode::Shl, bits, 11), 1 << 63);
    let exponent = ir.by_constant(Opcode::And, ir.by_constant(Opcode::LShr, bits, 52), 0x7ff);
    let count = ir.binary(Opcode::Sub, ir.constant(to, 1023 + 63), exponent);
    let is_whole = ir.compare(IntPredicate::ULT, count, ir.constant(to, 64));
    let size = ir.select(is_whole, ir.binary(Opcode::LShr, significand, count), to.const_zero());
    let sign = ir.by_constant(Opcode::AShr, bits, 63);
    ir.binary(Opcode::Sub, ir.binary(Opcode::Xor, size, sign), sign)
}

/// Rounds 64-bit integers once. Each half becomes the fraction of an `f64`, and only the sum of the two is inexact.
fn from_wide_integer<'c>(ir: &Ir<'c>, mut x: Value<'c>, to: Ty<'c>, signed: bool) -> Value<'c> {
    let (ty, double, bias) = (x.get_type(), shaped_like(to, ir.context.f64_type()), u64::from(signed) << 31);
    if lane_bits(to) == 32 {
        // Where `f64` would round, the low bits become one that tells whether any was set.
        let sticky = ir.by_constant(Opcode::Add, ir.by_constant(Opcode::And, x, 0x7ff), 0x7ff);
        let odd = ir.by_constant(Opcode::And, ir.binary(Opcode::Or, x, sticky), !0x7ff);
        let high = ir.by_constant(Opcode::LShr, x, 53);
        x = ir.select(ir.compare(IntPredicate::EQ, high, ty.const_zero()), x, odd);
    }
    let [low_unit, high_unit] = [52f64.exp2(), 84f64.exp2()];
    let low = ir.by_constant(Opcode::Or, ir.by_constant(Opcode::And, x, u32::MAX.into()), low_unit.to_bits());
    let high = ir.by_constant(Opcode::Xor, ir.by_constant(Opcode::LShr, x, 32), high_unit.to_bits() | bias);
    let added = float(ir, double, high_unit + (bias << 32) as f64 + low_unit);
    let sum =
        ir.binary(Opcode::FAdd, ir.binary(Opcode::FSub, ir.bitcast(high, double), added), ir.bitcast(low, double));
    ir.cast(Opcode::FPTrunc, sum, to)
}
