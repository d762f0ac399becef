//! Subscripts that depend on a tensor's data. No value of that data leads outside a tensor, or to a loop without end.

use super::address::{Addressing, unmirror};
use super::arithmetic::memory_type;
use super::variable::Variable;
use crate::expression::{Access, LARGEST_LOOKUP, Subscript, Tensor};
use crate::kernel::{Address, Buffer, Int, Op, Operand, ScalarType, Stmt};
use crate::range::Range;
use einsmith_runtime::{Element, HostExpr};
use std::sync::Arc;

/// An element's address, and the condition that it is inside its tensor.
type Cell<'b> = (Address, Int<'b>);

impl<'b> Addressing<'b> {
    /// Unlike a read, a lookup checks its plain indices too. So it needs no mask of its caller's, and callers share it.
    fn cell(&self, access: &Access, at: &[Int<'b>]) -> Cell<'b> {
        let (address, inside) = self.locate(access, at);
        let plain = access.subscripts.iter().zip(&access.tensor.shape).filter_map(|(subscript, extent)| {
            let Subscript::Index(index) = subscript else { return None };
            Some(at[*index].ge(0) & at[*index].lt(self.host(extent)))
        });
        (address, self.b.all(plain) & inside)
    }

    /// The element in `cell`, or 0, in the register type `to`.
    fn load(&self, element: Element, (from, mask): Cell<'b>, to: ScalarType) -> Operand {
        let (b, scalar) = (self.b, memory_type(element));
        let slots = b.reg("", scalar, 1);
        b.push(Stmt::Load { to: slots.clone(), from, align: scalar.bytes(), mask: mask.expr, apart: false });
        let convert = if element.is_unsigned() { Op::ConvertUnsigned } else { Op::Convert };
        if scalar == to { slots[0].into() } else { b.compute(convert, to, &[slots[0].into()]) }
    }

    /// What `make` gives for `cell`, made once for each `kind`.
    fn once(&self, kind: &'static str, (address, mask): Cell<'b>, make: impl FnOnce() -> Int<'b>) -> Int<'b> {
        let Buffer::Global(tensor) = address.buffer else { unreachable!("a tensor is in global memory") };
        self.b.once((kind, tensor, vec![address.offset, mask.expr]), make)
    }

    /// The value of [`Subscript::Lookup`].
    pub fn lookup(&self, access: &Access, at: &[Int<'b>]) -> Int<'b> {
        let (b, cell, Tensor { name, element, .. }) = (self.b, self.cell(access, at), &*access.tensor);
        self.once("lookup", cell, || {
            let bits = (8 * element.bytes() - u32::from(!element.is_unsigned())).min(LARGEST_LOOKUP.ilog2());
            let least = if element.is_unsigned() { 0 } else { -1 << bits };
            if element.bytes() < 8 {
                let scalar = if *element == Element::U32 { ScalarType::I64 } else { ScalarType::I32 };
                return b.bind_operand(name, self.load(*element, cell, scalar), Range::between(least, (1 << bits) - 1));
            }
            let hold =
                |value, op, limit: i64| b.compute(op, ScalarType::I64, &[value, b.int(limit).operand(ScalarType::I64)]);
            let value = self.load(*element, cell, ScalarType::I64);
            let value = match element.is_unsigned() {
                true => hold(value, Op::MinUnsigned, LARGEST_LOOKUP),
                false => hold(hold(value, Op::Min, LARGEST_LOOKUP), Op::Max, least),
            };
            b.bind_operand(name, value, Range::between(least, LARGEST_LOOKUP))
        })
    }

    /// `value * factor`, where `value` comes of a lookup.
    pub fn multiple_of_lookup(&self, value: Int<'b>, factor: &HostExpr) -> Int<'b> {
        let limit = self.host(&Subscript::limit_under(factor));
        let (held, size) = (value.min(limit).max(limit * -1), self.facts.range(factor));
        let (product, most) = (held * self.host(factor), LARGEST_LOOKUP.max(size.max).max(-size.min));
        // The ranges of the two factors do not show that one is small where the other is large.
        if product.range().max <= most && product.range().min >= -most {
            return product;
        }
        self.b.once(("multiple", 0, vec![product.expr]), || self.b.bind_within("multiple", product, -most, most))
    }

    /// The quotient and the remainder of all 64 bits of an element.
    pub fn divide_lookup(&self, access: &Access, at: &[Int<'b>], divisor: Int<'b>) -> [Int<'b>; 2] {
        let (b, cell, element) = (self.b, self.cell(access, at), access.tensor.element);
        let part = |kind, most, pick: &dyn Fn(Operand) -> Operand| {
            let load = || self.load(element, cell, ScalarType::I64);
            self.once(kind, cell, || b.bind_operand(kind, pick(load()), Range::between(0, most)))
        };
        let with =
            |op, value, number: i64| b.compute(op, ScalarType::I64, &[value, b.int(number).operand(ScalarType::I64)]);
        if element.is_unsigned() {
            let half = part("half", i64::MAX, &|value| with(Op::ShrUnsigned, value, 1));
            let rest = half % divisor * 2 + part("odd", 1, &|value| with(Op::And, value, 1));
            return [((half / divisor).min(LARGEST_LOOKUP) * 2 + rest / divisor).min(LARGEST_LOOKUP), rest % divisor];
        }
        let mirrored = part("mirrored", i64::MAX, &|value| {
            b.compute(Op::Xor, ScalarType::I64, &[value, with(Op::Shr, value, 63)])
        });
        let is_negative = part("negative", 1, &|value| with(Op::ShrUnsigned, value, 63));
        let [quotient, remainder] =
            unmirror(is_negative, [(mirrored / divisor).min(LARGEST_LOOKUP), mirrored % divisor], divisor);
        [quotient.max(-LARGEST_LOOKUP), remainder]
    }

    /// The value of [`Subscript::Segment`]. A place that is one element counts with all its bits, as a timestamp must.
    pub fn segment_of(&self, ends: &Arc<Tensor>, place: &Subscript, at: &[Int<'b>]) -> Int<'b> {
        let held = self.subscript(place, at);
        let Subscript::Lookup(access) = place else { return self.segment(ends, held) };
        if access.tensor.element.bytes() < 8 || ends.element.bytes() < 8 {
            return self.segment(ends, held);
        }
        let [high, low] = self.divide_lookup(access, at, self.b.int(1i64 << 32));
        self.count_reached(ends, held, &|element, end| {
            let [its_high, its_low] = self.divide_lookup(element, &[end], self.b.int(1i64 << 32));
            high.ge(its_high + low.lt(its_low).select(1, 0))
        })
    }

    /// The number of elements of the sorted vector `ends` that are at most `place`.
    pub fn segment(&self, ends: &Arc<Tensor>, place: Int<'b>) -> Int<'b> {
        self.count_reached(ends, place, &|element, end| place.ge(self.lookup(element, &[end])))
    }

    /// The number of `ends` that `place` `reaches`, by a binary search whose length depends on the vector's alone.
    fn count_reached(
        &self,
        ends: &Arc<Tensor>,
        place: Int<'b>,
        reaches: &dyn Fn(&Access, Int<'b>) -> Int<'b>,
    ) -> Int<'b> {
        let (b, length, element) = (self.b, self.host(&ends.shape[0]), Access::plain(ends.clone(), [0]));
        self.once("segment", (self.locate(&element, &[b.int(1)]).0, place), || {
            let most = length.range().max;
            let (below, left) = (Variable::new(b, "below", b.int(0), most), Variable::new(b, "left", length, most));
            b.repeat("halving", [b.int(0), self.host(&halvings(&ends.shape[0], most)), b.int(1)], |_| {
                let (first, count) = (below.get(), left.get());
                let is_past = count.ge(1) & reaches(&element, first + count / 2);
                below.set(is_past.select(first + count / 2 + 1, first));
                left.set(is_past.select((count - 1).max(0) / 2, count / 2));
            });
            below.get()
        })
    }

    /// The element at `place` of a table that an earlier launch has made, whose entries are from 0 to `most`.
    pub fn entry(&self, table: &Arc<Tensor>, place: Int<'b>, most: i64) -> Int<'b> {
        self.b.bind_within(&table.name, self.lookup(&Access::plain(table.clone(), [0]), &[place]), 0, most)
    }
}

/// Enough halvings to bring `length`, which is at most `most`, to 0. It grows in steps, to keep the formula short.
fn halvings(length: &HostExpr, most: i64) -> HostExpr {
    use einsmith_runtime::HostOp::{Div, Min};
    let powers = (0..i64::BITS - most.leading_zeros()).step_by(2);
    powers.fold(0.into(), |sum: HostExpr, power| sum + length.clone().apply(Div, 1 << power).apply(Min, 1) * 2)
}
