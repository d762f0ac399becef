//! The operations on registers. A `Bool` is a byte that is 0 or 1.

use super::Translator;
use crate::kernel::{Comparison, Half, Op, Operand, PairOp, ScalarType, Slot};
use crate::sim::effect::fixed;
use cranelift_codegen::ir::condcodes::{FloatCC, IntCC};
use cranelift_codegen::ir::immediates::{Ieee32, Ieee64};
use cranelift_codegen::ir::{self, AbiParam, InstBuilder, MemFlagsData, Signature, Value, types};
use einsmith_runtime::Element;
use half::{bf16, f16};

/// A function of 32 bits that Cranelift has no instruction for.
type Helper = extern "C" fn(u32) -> u32;

extern "C" fn widen_f16(bits: u32) -> u32 {
    f16::from_bits(bits as u16).to_f32().to_bits()
}

extern "C" fn narrow_f16(bits: u32) -> u32 {
    f16::from_f32(f32::from_bits(bits)).to_bits().into()
}

extern "C" fn narrow_bf16(bits: u32) -> u32 {
    bf16::from_f32(f32::from_bits(bits)).to_bits().into()
}

extern "C" fn widen_e4m3(bits: u32) -> u32 {
    let half = |code: u32| u32::from(f16::from_f64(Element::F8E4M3.decode((code & 0xff).into()).real()).to_bits());
    half(bits) | half(bits >> 8) << 16
}

/// Takes the freedom that [`Op::Exp2`] has with subnormal results, as the hardware does.
extern "C" fn exp2(bits: u32) -> u32 {
    let power = f32::from_bits(bits).exp2();
    if power.is_subnormal() { 0 } else { power.to_bits() }
}

/// Takes the freedom that [`Op::Reciprocal`] has, by rounding towards 0.
extern "C" fn reciprocal(bits: u32) -> u32 {
    let (x, nearest) = (f32::from_bits(bits), f32::from_bits(bits).recip());
    nearest.to_bits() - u32::from(nearest.is_normal() && x.mul_add(nearest, -1.0) > 0.0)
}

fn native(scalar: ScalarType) -> ir::Type {
    match scalar {
        ScalarType::Bool | ScalarType::I8 => types::I8,
        ScalarType::I16 => types::I16,
        ScalarType::I32 => types::I32,
        ScalarType::I64 => types::I64,
        ScalarType::F32 => types::F32,
        ScalarType::F64 => types::F64,
    }
}

impl Translator<'_> {
    pub(super) fn assign(&mut self, to: Slot, op: Op, args: &[Operand]) {
        self.make_ready(args);
        self.make_ready(&[to.into()]);
        let values: Vec<_> = args.iter().map(|arg| self.operand(*arg)).collect();
        let result = self.operate(op, &values, self.kernel.type_of(args[0]).scalar, self.kernel.regs[to.reg].ty.scalar);
        self.store(self.word(to), result);
    }

    pub(super) fn operand(&mut self, operand: Operand) -> Value {
        let scalar = self.kernel.type_of(operand).scalar;
        match operand {
            Operand::Slot(slot) => self.load(native(scalar), self.word(slot)),
            Operand::Const(_, bits) => self.constant(scalar, bits),
            Operand::Expr(_, expr) => {
                let value = self.integer(expr);
                match scalar {
                    ScalarType::Bool => self.code.ins().icmp_imm_s(IntCC::NotEqual, value, 0),
                    _ => self.resize(value, native(scalar), true),
                }
            }
            Operand::Param(_, param) => {
                let word = self.load(types::I64, fixed::PARAMS + param);
                let word = if scalar == ScalarType::Bool { self.code.ins().band_imm_s(word, 1) } else { word };
                let bits = self.resize(word, native(scalar).as_int(), false);
                self.bitcast(bits, native(scalar))
            }
        }
    }

    fn constant(&mut self, scalar: ScalarType, bits: u64) -> Value {
        match scalar {
            ScalarType::F32 => self.code.ins().f32const(Ieee32::with_bits(bits as u32)),
            ScalarType::F64 => self.code.ins().f64const(Ieee64::with_bits(bits)),
            ScalarType::Bool => self.code.ins().iconst(types::I8, bits as i64 & 1),
            _ => self.code.ins().iconst(native(scalar), (bits & (u64::MAX >> (64 - 8 * scalar.bytes()))) as i64),
        }
    }

    /// `op(args)`, where the first argument is a `from` and the result a `to`.
    fn operate(&mut self, op: Op, args: &[Value], from: ScalarType, to: ScalarType) -> Value {
        let [a, b, c] = [0, 1, 2].map(|position| args[position.min(args.len() - 1)]);
        let (float, ty) = (to.is_float(), native(to));
        let code = &mut self.code;
        match op {
            Op::Move | Op::Pin | Op::Splat | Op::Join | Op::Lane(_) => a,
            Op::Dot(_) => unreachable!("the verifier keeps {op:?} out of a GPU's thread form"),
            Op::Permute(permutation) => args[permutation.source(0, 1) as usize],
            Op::Add if float => code.ins().fadd(a, b),
            Op::Add => code.ins().iadd(a, b),
            Op::Sub if float => code.ins().fsub(a, b),
            Op::Sub => code.ins().isub(a, b),
            Op::Mul if float => code.ins().fmul(a, b),
            Op::Mul => code.ins().imul(a, b),
            Op::MulAdd if float => code.ins().fma(a, b, c),
            Op::MulAdd => {
                let product = code.ins().imul(a, b);
                code.ins().iadd(product, c)
            }
            Op::Div => code.ins().fdiv(a, b),
            Op::DivUnsigned => code.ins().udiv(a, b),
            Op::Neg if float => code.ins().fneg(a),
            Op::Neg => code.ins().ineg(a),
            Op::Abs if float => code.ins().fabs(a),
            Op::Abs => code.ins().iabs(a),
            Op::Min if float => code.ins().fmin(a, b),
            Op::Min => code.ins().smin(a, b),
            Op::Max if float => code.ins().fmax(a, b),
            Op::Max => code.ins().smax(a, b),
            Op::MinUnsigned => code.ins().umin(a, b),
            Op::MaxUnsigned => code.ins().umax(a, b),
            Op::And => code.ins().band(a, b),
            Op::Or => code.ins().bor(a, b),
            Op::Xor => code.ins().bxor(a, b),
            Op::Shl => code.ins().ishl(a, b),
            Op::Shr => code.ins().sshr(a, b),
            Op::ShrUnsigned => code.ins().ushr(a, b),
            Op::Compare(comparison) if from.is_float() => code.ins().fcmp(conditions(comparison).0, a, b),
            Op::Compare(comparison) => code.ins().icmp(conditions(comparison).1, a, b),
            Op::Select => code.ins().select(a, b, c),
            Op::Sqrt => code.ins().sqrt(a),
            Op::Floor => code.ins().floor(a),
            Op::RoundEven => code.ins().nearest(a),
            Op::Reciprocal => self.call(reciprocal, a, ty),
            Op::Exp2 => self.call(exp2, a, ty),
            Op::Convert => self.convert(a, from, to, true),
            Op::ConvertUnsigned => self.convert(a, from, to, false),
            Op::Bitcast => self.bitcast(a, ty),
            Op::Widen(Half::F16) => self.call(widen_f16, a, ty),
            Op::Widen(Half::BF16) => {
                let low = code.ins().uextend(types::I32, a);
                let bits = code.ins().ishl_imm_u(low, 16);
                self.bitcast(bits, ty)
            }
            Op::Narrow(half) => {
                let narrow = if half == Half::F16 { narrow_f16 as Helper } else { narrow_bf16 };
                let halves: Vec<_> = args.iter().map(|arg| self.call(narrow, *arg, types::I16)).collect();
                self.pack(&halves, ty)
            }
            Op::Pair(op, half) => {
                // An `f32` has over twice their digits, so rounding to it first changes nothing.
                let op = match op {
                    PairOp::Add => Op::Add,
                    PairOp::Sub => Op::Sub,
                    PairOp::Mul => Op::Mul,
                };
                let singles = [0, 1].map(|part| {
                    let wide = [a, b].map(|word| {
                        let bits = self.operate(Op::Extract(part), &[word], from, ScalarType::I16);
                        self.operate(Op::Widen(half), &[bits], ScalarType::I16, ScalarType::F32)
                    });
                    self.operate(op, &wide, ScalarType::F32, ScalarType::F32)
                });
                self.operate(Op::Narrow(half), &singles, ScalarType::F32, to)
            }
            Op::WidenE4m3 => self.call(widen_e4m3, a, ty),
            Op::PickBytes => {
                let both = self.pack(&[a, b], types::I64);
                let bytes = [0, 4, 8, 12].map(|digit| {
                    let number = self.code.ins().ushr_imm_u(c, digit);
                    // A shift takes its count modulo the width.
                    let count = self.code.ins().ishl_imm_u(number, 3);
                    let shifted = self.code.ins().ushr(both, count);
                    self.resize(shifted, types::I8, false)
                });
                self.pack(&bytes, ty)
            }
            Op::AndXor => {
                let masked = code.ins().band(a, b);
                code.ins().bxor(masked, c)
            }
            Op::Pack => self.pack(args, ty),
            Op::Extract(part) => {
                let shifted = code.ins().ushr_imm_u(a, i64::from(part * ty.bits()));
                self.resize(shifted, ty, false)
            }
        }
    }

    fn type_of(&self, value: Value) -> ir::Type {
        self.code.func.dfg.value_type(value)
    }

    fn bitcast(&mut self, value: Value, to: ir::Type) -> Value {
        if self.type_of(value) == to { value } else { self.code.ins().bitcast(to, MemFlagsData::new(), value) }
    }

    fn resize(&mut self, value: Value, to: ir::Type, signed: bool) -> Value {
        match self.type_of(value).bits().cmp(&to.bits()) {
            std::cmp::Ordering::Equal => value,
            std::cmp::Ordering::Greater => self.code.ins().ireduce(to, value),
            std::cmp::Ordering::Less if signed => self.code.ins().sextend(to, value),
            std::cmp::Ordering::Less => self.code.ins().uextend(to, value),
        }
    }

    fn pack(&mut self, parts: &[Value], to: ir::Type) -> Value {
        let (mut packed, mut filled) = (self.resize(parts[0], to, false), self.type_of(parts[0]).bits());
        for part in &parts[1..] {
            let wide = self.resize(*part, to, false);
            let placed = self.code.ins().ishl_imm_u(wide, i64::from(filled));
            packed = self.code.ins().bor(packed, placed);
            filled += self.type_of(*part).bits();
        }
        packed
    }

    fn call(&mut self, helper: Helper, argument: Value, result: ir::Type) -> Value {
        let word = vec![AbiParam::new(types::I32)];
        let signature = Signature { params: word.clone(), returns: word, ..self.code.func.signature.clone() };
        let signature = self.code.import_signature(signature);
        let bits = self.bitcast(argument, self.type_of(argument).as_int());
        let argument = self.resize(bits, types::I32, false);
        let callee = self.code.ins().iconst(types::I64, helper as usize as i64);
        let call = self.code.ins().call_indirect(signature, callee, &[argument]);
        let bits = self.resize(self.code.inst_results(call)[0], result.as_int(), false);
        self.bitcast(bits, result)
    }

    pub(super) fn convert(&mut self, value: Value, from: ScalarType, to: ScalarType, signed: bool) -> Value {
        let ty = native(to);
        match (from.is_float(), to.is_float()) {
            (false, false) => self.resize(value, ty, signed),
            (false, true) => {
                let wide = self.resize(value, types::I64, signed);
                if signed { self.code.ins().fcvt_from_sint(ty, wide) } else { self.code.ins().fcvt_from_uint(ty, wide) }
            }
            (true, false) => self.saturate(value, ty, signed),
            (true, true) if from == to => value,
            (true, true) if to == ScalarType::F64 => self.code.ins().fpromote(ty, value),
            (true, true) => self.code.ins().fdemote(ty, value),
        }
    }

    /// Goes through 64 bits, since Cranelift does not saturate to narrow integers.
    fn saturate(&mut self, float: Value, to: ir::Type, signed: bool) -> Value {
        let (code, spare) = (&mut self.code, 64 - to.bits());
        let clamped = if signed {
            let wide = code.ins().fcvt_to_sint_sat(types::I64, float);
            let [least, most] = [i64::MIN, i64::MAX].map(|bound| code.ins().iconst(types::I64, bound >> spare));
            let raised = code.ins().smax(wide, least);
            code.ins().smin(raised, most)
        } else {
            let wide = code.ins().fcvt_to_uint_sat(types::I64, float);
            let most = code.ins().iconst(types::I64, (u64::MAX >> spare) as i64);
            code.ins().umin(wide, most)
        };
        self.resize(clamped, to, signed)
    }
}

fn conditions(comparison: Comparison) -> (FloatCC, IntCC) {
    match comparison {
        Comparison::Equal => (FloatCC::Equal, IntCC::Equal),
        Comparison::NotEqual => (FloatCC::NotEqual, IntCC::NotEqual),
        Comparison::Less => (FloatCC::LessThan, IntCC::SignedLessThan),
        Comparison::LessEqual => (FloatCC::LessThanOrEqual, IntCC::SignedLessThanOrEqual),
        Comparison::LessUnsigned => (FloatCC::LessThan, IntCC::UnsignedLessThan),
        Comparison::LessEqualUnsigned => (FloatCC::LessThanOrEqual, IntCC::UnsignedLessThanOrEqual),
    }
}
