//! Computes an operand of a matrix instruction two 16-bit floats at a time, from fields of bits.
//!
//! A conversion instruction is too slow to keep up with memory. So a field is put into the fraction of a float whose
//! last bit is worth 1: in `bf16`, `0x4300 | q` is 128 + q. The subtraction that takes the 128 off also takes off a zero
//! point, and a multiplication applies the scale. Each step is exact or is the one rounding that the source asks for, so
//! the bits are those that scalar arithmetic gives.

use super::Lowering;
use super::evaluate::Point;
use crate::expression::integers::{Interval, whole_numbers};
use crate::expression::{BinaryOp, IndexId, UnaryOp, Value};
use crate::kernel::{Builder, Half, Int, Op, Operand, PairOp, ScalarType};
use crate::lower::arithmetic::Val;
use crate::lower::expression::{Evaluation, Locals};
use crate::tile::TileId;
use einsmith_runtime::{Element, Kind, Number};

/// The low `width` bits of an integer.
#[derive(Clone, Copy)]
struct Field<'v> {
    of: &'v Value,
    width: u32,
    is_signed: bool,
}

/// Two whole numbers, each held as a float that is greater by `bias`.
#[derive(Clone, Copy)]
struct Biased {
    word: Operand,
    bias: i128,
}

/// Computes values at the two places of one register.
#[derive(Clone, Copy)]
struct Pairs<'a, 'b> {
    lowering: &'a Lowering<'b>,
    b: &'b Builder,
    element: Element,
    places: [(&'a Point<'b>, &'a Locals); 2],
}

impl<'v> Field<'v> {
    /// The field that `value` takes as a whole number.
    fn of(value: &'v Value) -> Option<Field<'v>> {
        let is_signed = !value.element().is_unsigned();
        match value {
            Value::Unary(UnaryOp::Nibble(Element::I4 | Element::U4), of) => Some(Field { of, width: 4, is_signed }),
            Value::Local(Element::I8 | Element::U8, _) => Some(Field { of: value, width: 8, is_signed }),
            Value::Binary(BinaryOp::BitAnd, a, b) => [(a, b), (b, a)].into_iter().find_map(|(of, mask)| {
                let mask = constant(mask).filter(|mask| (1..256).contains(mask) && mask & (mask + 1) == 0)?;
                Some(Field { of, width: mask.count_ones(), is_signed: false })
            }),
            _ => None,
        }
    }
}

fn constant(value: &Value) -> Option<i128> {
    whole_numbers(value).filter(|it| it.min == it.max).map(|it| it.min)
}

/// Whether `value` reads a narrow field other than to find a shift.
fn has_field(value: &Value) -> bool {
    let is_e2m1 = matches!(value, Value::Unary(UnaryOp::Nibble(Element::F4E2M1), _));
    !value.locals().is_empty() && (is_e2m1 || Field::of(value).is_some() || value.operands().into_iter().any(has_field))
}

/// `value` without the casts around it that change none of its numbers.
fn uncast(value: &Value) -> &Value {
    let Value::Cast(to, inner) = value else { return value };
    let is_same =
        || whole_numbers(inner).is_some_and(|own| Some(own) == whole_numbers(value) && own.magnitude() < 1 << 24);
    if to.holds(inner.element()) || is_same() { uncast(inner) } else { value }
}

impl<'b> Lowering<'b> {
    /// Whether the tile `to` is better computed from `value` in pairs.
    pub(super) fn is_paired(&self, to: TileId, value: &Value) -> bool {
        let is_flat = !value.nodes().iter().any(|node| matches!(node, Value::Read(_) | Value::Let(..)));
        self.form.target.features.half_pairs
            && matches!(value.element(), Element::F16 | Element::BF16)
            && self.registers.per_word(to) == 2
            && is_flat
            && has_field(value)
    }

    /// The register that holds `value` at two places, and zero past the extents of `zero_past`.
    pub(super) fn pair(&self, value: &Value, places: [(&Point<'b>, &Locals); 2], zero_past: &[IndexId]) -> Operand {
        let pairs = Pairs { lowering: self, b: self.b, element: value.element(), places };
        let (word, [low, high]) = (pairs.rounded(value), places.map(|(point, _)| self.inside(point, zero_past)));
        let keep = |inside: Int, bits| pairs.word(Op::Select, &[inside.operand(ScalarType::Bool), bits, word_of(0)]);
        match low.expr == high.expr {
            true if low.value() == Some(1) => word,
            true => keep(low, word),
            false => {
                let mask = pairs.word(Op::Or, &[keep(low, word_of(0xffff)), keep(high, word_of(0xffff_0000))]);
                pairs.word(Op::And, &[word, mask])
            }
        }
    }
}

fn word_of(bits: u32) -> Operand {
    Operand::Const(ScalarType::I32.into(), bits.into())
}

/// `bits` in both halves.
fn twice(bits: u32) -> Operand {
    word_of(bits * 0x1_0001)
}

impl<'b> Pairs<'_, 'b> {
    fn word(self, op: Op, args: &[Operand]) -> Operand {
        self.b.compute(op, ScalarType::I32, args)
    }

    fn half(self) -> Half {
        if self.element == Element::F16 { Half::F16 } else { Half::BF16 }
    }

    fn fraction_bits(self) -> u32 {
        if self.element == Element::F16 { 10 } else { 7 }
    }

    fn apply(self, op: PairOp, a: Operand, b: Operand) -> Operand {
        self.word(Op::Pair(op, self.half()), &[a, b])
    }

    fn bits(self, number: f64) -> u32 {
        self.element.encode(Number::Float(number)) as u32
    }

    /// Whether the type holds every whole number up to the size of `number`.
    fn reaches(self, number: i128) -> bool {
        number.abs() <= 2 << self.fraction_bits()
    }

    /// `value`, rounded once.
    fn rounded(self, value: &Value) -> Operand {
        let exact = |a: &Value| a.is_exact_in(self.element);
        match uncast(value) {
            Value::Cast(to, inner) if *to == self.element => self.rounded(inner),
            whole if let Some(word) = self.biased(whole).and_then(|whole| self.rebiased(whole, 0)) => word,
            Value::Unary(UnaryOp::Nibble(Element::F4E2M1), codes) => self.e2m1(codes),
            Value::Binary(op, a, b) if a.element() == Element::F32 && exact(a) && exact(b) && has_field(value) => {
                let op = match op {
                    BinaryOp::Add => PairOp::Add,
                    BinaryOp::Sub => PairOp::Sub,
                    BinaryOp::Mul => PairOp::Mul,
                    _ => return self.of_scalars(value),
                };
                self.apply(op, self.rounded(a), self.rounded(b))
            }
            own => self.of_scalars(own),
        }
    }

    /// `value` by scalar arithmetic. Its parts that are whole fields still come in pairs.
    fn of_scalars(self, value: &Value) -> Operand {
        let (math, halves) = (self.lowering.math, [0, 1].map(|half| self.scalar(value, half)));
        let is_through_single = value.element() != self.element && Element::F32.holds(value.element());
        if value.element() == Element::F32
            || is_through_single
            || value.is_exact_in(Element::F16) && value.element().kind() == Kind::Integer
        {
            return self.word(Op::Narrow(self.half()), &halves.map(|half| math.cast(half, Element::F32).re));
        }
        self.word(Op::Pack, &halves.map(|half| math.cast(half, self.element).re))
    }

    fn scalar(self, value: &Value, half: usize) -> Val {
        let (lowering, (point, locals)) = (self.lowering, self.places[half]);
        let leaf = |node: &Value, _: &Locals| match node {
            Value::Integer(element, subscript) => {
                Some(lowering.math.integer(*element, lowering.evaluator.addressing.subscript(subscript, &point.at)))
            }
            Value::Cast(Element::F32, inner) if !std::ptr::eq(node, value) && node.is_exact_in(self.element) => {
                let word = match uncast(inner) {
                    Value::Unary(UnaryOp::Nibble(Element::F4E2M1), codes) => self.e2m1(codes),
                    whole => self.rebiased(self.biased(whole)?, 0)?,
                };
                let bits = self.b.compute(Op::Extract(half as u32), ScalarType::I16, &[word]);
                Some(lowering.math.cast(Val::from_parts(self.element, &[bits]), Element::F32))
            }
            _ => None,
        };
        Evaluation { math: lowering.math, signature: &lowering.form.signature, leaf: &leaf }.of(value, locals)
    }

    /// `value`, if it is a field, or one with whole numbers added or taken off.
    fn biased(self, value: &Value) -> Option<Biased> {
        let value = uncast(value);
        let is_small = |it: Interval| self.reaches(it.magnitude());
        whole_numbers(value).filter(|&it| is_small(it))?;
        if let Some(field) = Field::of(value).filter(|field| !field.of.locals().is_empty()) {
            return Some(self.field(field));
        }
        let Value::Binary(op @ (BinaryOp::Add | BinaryOp::Sub), a, b) = value else { return None };
        // An unsigned difference that wraps is not small.
        let (first, sign) = (self.biased(a)?, if *op == BinaryOp::Add { 1 } else { -1 });
        if let Some(added) = constant(b) {
            return Some(Biased { bias: first.bias - sign * added, ..first });
        }
        // The second is usually a zero point, which many pairs share. So it is the one that changes its bias.
        let (Interval { min, max }, bias) = (whole_numbers(b)?, -sign * first.bias);
        (is_small(Interval { min, max }) && is_small(Interval { min: min + bias, max: max + bias })).then_some(())?;
        let second = self.biased(b).unwrap_or_else(|| Biased { word: self.of_scalars(b), bias: 0 });
        let op = if sign > 0 { PairOp::Add } else { PairOp::Sub };
        Some(Biased { word: self.apply(op, first.word, self.rebiased(second, bias)?), bias: 0 })
    }

    fn rebiased(self, Biased { word, bias }: Biased, wanted: i128) -> Option<Operand> {
        match bias - wanted {
            0 => Some(word),
            excess => self.reaches(excess).then(|| self.apply(PairOp::Sub, word, twice(self.bits(excess as f64)))),
        }
    }

    fn field(self, Field { of, width, is_signed }: Field) -> Biased {
        let (bits, unit, top) = (self.low_bits(of, width), 1 << self.fraction_bits(), 1 << (width - 1));
        let float =
            |mask: u32, flip: u32| self.word(Op::AndXor, &[bits, twice(mask), twice(self.bits(unit.into()) | flip)]);
        if width <= self.fraction_bits() {
            let flip = if is_signed { top } else { 0 };
            return Biased { word: float(2 * top - 1, flip), bias: (unit + flip).into() };
        }
        // The top bit falls on the exponent, and so doubles the unit.
        let flip = if is_signed { 0 } else { top };
        Biased { word: self.apply(PairOp::Sub, float(top - 1, 0), float(top, flip)), bias: -i128::from(flip) }
    }

    /// Moves each code's sign and its three other bits to where the type has them, and mends the exponent's bias.
    fn e2m1(self, codes: &Value) -> Operand {
        let (codes, shift) = (self.low_bits(codes, 4), self.fraction_bits() - 1);
        let codes = self.word(Op::And, &[codes, twice(0xf)]);
        let placed = if shift + 4 <= 12 {
            self.word(
                Op::And,
                &[self.word(Op::Mul, &[codes, word_of(1 << 12 | 1 << shift)]), twice(0x8000 | 7 << shift)],
            )
        } else {
            let [size, sign] = [shift, 12].map(|shift| self.word(Op::Shl, &[codes, word_of(shift)]));
            self.word(Op::AndXor, &[size, twice(7 << shift), self.word(Op::And, &[sign, twice(0x8000)])])
        };
        let bias = (1 << (14 - self.fraction_bits())) - 1;
        self.apply(PairOp::Mul, placed, twice(self.bits(2f64.powi(bias - 1))))
    }

    /// A word whose halves start with the low `width` bits of `value`.
    fn low_bits(self, value: &Value, width: u32) -> Operand {
        let (math, value) = (self.lowering.math, uncast(value));
        let as_word = |value: &Value, half| math.cast(self.scalar(value, half), Element::I32).re;
        let low_half = |word| self.b.compute(Op::Extract(0), ScalarType::I16, &[word]);
        let shifts = |count: &Value| {
            let fits = |shift: &Int| shift.range().min >= 0 && shift.range().max + i64::from(width) <= 32;
            Some([self.number(count, 0).filter(fits)?, self.number(count, 1).filter(fits)?])
        };
        let Some((source, shifts)) = (match value {
            Value::Binary(BinaryOp::Shr, source, count) => shifts(count).map(|shifts| (uncast(source), shifts)),
            _ => None,
        }) else {
            return self.word(Op::Pack, &[0, 1].map(|half| low_half(as_word(value, half))));
        };
        let words = [0, 1].map(|half| as_word(source, half));
        let right = |word, count: Int| match count.value() {
            Some(0) => word,
            _ => self.word(Op::ShrUnsigned, &[word, count.operand(ScalarType::I32)]),
        };
        let shifted = |half: usize| right(words[half], shifts[half]);
        let pick = |other, digits: Int| self.word(Op::PickBytes, &[words[0], other, digits.operand(ScalarType::I32)]);
        let (byte, bit) = (shifts[0] / 8, shifts[0] % 8);
        let is_in_byte = |length: u32| bit.range().max + i64::from(length) <= 8;
        let apart = (shifts[1] - shifts[0]).value().and_then(|apart| u32::try_from(apart).ok());
        match apart.filter(|&apart| words[0] == words[1] && apart < 8 && 2 * apart + width <= 16) {
            // Both lie in one byte or so, and a multiplication copies that to where the second starts the high half.
            Some(apart) => {
                let is_clean = whole_numbers(source).is_some_and(|it| it.min >= 0 && it.max < 1 << (16 - apart));
                let mask = word_of((1 << (apart + width)) - 1);
                let both = match bit.value() {
                    _ if is_clean => shifted(0),
                    Some(0) if is_in_byte(apart + width) => pick(word_of(0), byte + 0x4440),
                    _ => self.word(Op::And, &[shifted(0), mask]),
                };
                self.word(Op::Mul, &[both, word_of(1 + (1 << (16 - apart)))])
            }
            None if apart == Some(0) && is_in_byte(width) => right(pick(words[1], byte * 0x1111 + 0x4400), bit),
            None => self.word(Op::Pack, &[0, 1].map(|half| low_half(shifted(half)))),
        }
    }

    /// `value` as an integer expression, if it is arithmetic on indices that stays small and is never negative.
    fn number(self, value: &Value, half: usize) -> Option<Int<'b>> {
        let number = match value {
            Value::Const(..) => self.b.int(i64::try_from(constant(value)?).ok()?),
            Value::Integer(_, subscript) => {
                self.lowering.evaluator.addressing.subscript(subscript, &self.places[half].0.at)
            }
            Value::Cast(to, inner) if to.kind() == Kind::Integer && to.bytes() >= 4 => self.number(inner, half)?,
            Value::Binary(op, a, b) if value.element().kind() == Kind::Integer => {
                let (a, b) = (self.number(a, half)?, self.number(b, half)?);
                match (op, b.value()) {
                    (BinaryOp::Add, _) => a + b,
                    (BinaryOp::Sub, _) => a - b,
                    (BinaryOp::Mul, _) => a * b,
                    (BinaryOp::FloorDiv, Some(1..)) => a / b,
                    (BinaryOp::Mod, Some(1..)) => a % b,
                    (BinaryOp::Shl, Some(count @ 0..31)) => a * (1i64 << count),
                    (BinaryOp::Shr, Some(count @ 0..31)) => a / (1i64 << count),
                    (BinaryOp::BitAnd, Some(mask)) if mask & (mask + 1) == 0 => a % (mask + 1),
                    _ => return None,
                }
            }
            _ => return None,
        };
        (number.range().min >= 0 && number.range().max <= i32::MAX.into()).then_some(number)
    }
}
