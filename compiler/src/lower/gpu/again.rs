//! Sums again, term by term, the results that came out infinite or NaN.

use super::evaluate::Point;
use super::layouts::Holder;
use super::{At, Lowering};
use crate::expression::{BinaryOp, IndexId, ReduceOp, Value};
use crate::kernel::{Comparison, Int, Op, Operand, ScalarType};
use crate::lower::arithmetic::Val;
use crate::range::Range;
use crate::tile::TileId;
use einsmith_runtime::Number;

impl<'b> Lowering<'b> {
    pub(super) fn sum_again(&self, tile: TileId, over: &[IndexId], term: &Value, at: &At<'b>) {
        let (b, math, count) = (self.b, self.math, self.registers.len(tile));
        let is = |reg: Int, other: u32| reg.equals(other).operand(ScalarType::Bool);
        // One loop serves all registers, since it hardly ever runs and a copy for each would be long.
        b.when(self.any_is_not_finite(&self.registers.all(tile)), || {
            b.repeat("result", [0, count, 1].map(|bound| b.int(bound)), |reg| {
                let pick = |picked, other| math.select(is(reg, other), self.registers.get(tile, other), picked);
                let own = (1..count).fold(self.registers.get(tile, 0), pick);
                let local = self.coordinates(self.layout(tile), Holder { reg, ..self.own(0, at) });
                let point = self.point(&at.origin, &local, b.int(1));
                b.when(self.any_is_not_finite(&[own]) & self.inside(&point, &self.tile(tile).indices), || {
                    let zero = math.constant(term.element(), Number::Integer(0));
                    let sum = zero.map(|part| {
                        let slot = b.reg("again", b.type_of(part), 1)[0];
                        b.assign(slot, Op::Move, &[part]);
                        slot.into()
                    });
                    self.add_terms(sum, over, term, &Point { inside: vec![b.int(1); point.at.len()], ..point.clone() });
                    let sum = math.cast(sum, own.element);
                    for other in 0..count {
                        self.registers.set(
                            tile,
                            other,
                            math.select(is(reg, other), sum, self.registers.get(tile, other)),
                        );
                    }
                });
            });
        });
    }

    /// Zero times any other number is zero.
    fn any_is_not_finite(&self, values: &[Val]) -> Int<'b> {
        let (b, parts) = (self.b, values.iter().flat_map(|value| value.parts()));
        let ty = b.type_of(values[0].re);
        let zero = Operand::Const(ty, 0);
        let sum = parts.fold(zero, |sum, part| b.compute(Op::MulAdd, ty, &[part, zero, sum]));
        let is_nan = b.compute(Op::Compare(Comparison::NotEqual), ScalarType::Bool, &[sum, sum]);
        b.bind_operand("is_not_finite", is_nan, Range::between(0, 1))
    }

    /// Adds to the registers of `sum` the terms at `point` and at every place along `over`.
    fn add_terms(&self, sum: Val, over: &[IndexId], term: &Value, point: &Point<'b>) {
        let (b, evaluator) = (self.b, self.evaluator);
        if let Some((&index, inner)) = over.split_last() {
            let extent = evaluator.addressing.host(&self.form.indices[index].extent);
            return b.repeat(&self.form.indices[index].name, [b.int(0), extent, b.int(1)], |place| {
                let mut point = point.clone();
                point.at[index] = place;
                self.add_terms(sum, inner, term, &point);
            });
        }
        let compute =
            |value| evaluator.compute(value, &evaluator.fetch(value, std::slice::from_ref(point)), 0, point, &[]);
        let next = match term {
            Value::Binary(BinaryOp::Mul, a, b) => self.math.multiply_add(compute(a), compute(b), sum),
            _ => self.math.binary(ReduceOp::Sum.combine(), sum, compute(term)),
        };
        for (to, from) in sum.parts().into_iter().zip(next.parts()) {
            b.assign(super::registers::slot(to), Op::Move, &[from]);
        }
    }
}
