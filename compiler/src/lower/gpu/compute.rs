//! Arithmetic that each thread does on its own registers: `Map`, `Fold` and `Carry`.

use super::evaluate::{Fetched, Point};
use super::{At, Lowering};
use crate::expression::{BinaryOp, IndexId, ReduceOp, UnaryOp, Value};
use crate::kernel::{Int, ScalarType};
use crate::lower::arithmetic::Val;
use crate::lower::expression::Locals;
use crate::tile::{RegisterLayout, TileId};
use einsmith_runtime::{Kind, Number};
use itertools::Itertools;

/// The tiles of an expression, each with its register for every register of the expression's own layout.
pub struct Broadcast(Vec<(TileId, Vec<u32>)>);

impl<'b> Lowering<'b> {
    pub(super) fn layout(&self, tile: TileId) -> &'b RegisterLayout {
        self.tile(tile).registers().expect("the verifier has seen that the tile is in registers")
    }

    pub(super) fn broadcast(&self, value: &Value, layout: &RegisterLayout) -> Broadcast {
        let registers =
            |tile| (tile, layout.broadcast_from(self.layout(tile)).expect("each thread holds what it needs"));
        Broadcast(value.locals().into_iter().unique().map(registers).collect())
    }

    /// The element of each tile for register `reg`.
    pub(super) fn locals(&self, broadcast: &Broadcast, reg: usize) -> Vec<(TileId, Val)> {
        broadcast.0.iter().map(|(tile, registers)| (*tile, self.registers.read(*tile, registers[reg]))).collect()
    }

    /// A point of a tile that holds zeros past `zero_past`. Nothing is read there, even of a tensor that lacks those.
    pub(super) fn padded_point(
        &self,
        at: &At<'b>,
        local: &[Int<'b>],
        zero_past: &[IndexId],
        live: Int<'b>,
    ) -> Point<'b> {
        let point = self.point(&at.origin, local, live);
        Point { live: self.inside(&point, zero_past) & live, ..point }
    }

    /// `value` at the fetched point numbered `which`, and zero past the extents of `zero_past`.
    pub(super) fn padded_value(
        &self,
        value: &Value,
        fetched: &Fetched,
        (which, point): (usize, &Point<'b>),
        zero_past: &[IndexId],
        locals: &Locals,
    ) -> Val {
        let (computed, inside) =
            (self.evaluator.compute(value, fetched, which, point, locals), self.inside(point, zero_past));
        if matches!(value, Value::Read(_)) || inside.value() == Some(1) {
            return computed;
        }
        let zero = self.math.constant(computed.element, Number::Integer(0));
        self.math.select(inside.operand(ScalarType::Bool), computed, zero)
    }

    pub(super) fn map(&self, to: TileId, value: &Value, at: &At<'b>) {
        let (layout, zero_past) = (self.layout(to), &self.tile(to).zero_past[..]);
        let zero_past = if self.is_zero_past(value, zero_past) { &[] } else { zero_past };
        let needs_places = !value.indices().is_empty() || !zero_past.is_empty();
        let point = |reg| match needs_places {
            true => self.padded_point(at, &self.coordinates(layout, self.own(reg, at)), zero_past, self.b.int(1)),
            false => self.evaluator.nowhere(),
        };
        let points = (0..layout.registers()).map(point).collect_vec();
        let (fetched, broadcast) = (self.evaluator.fetch(value, &points), self.broadcast(value, layout));
        if self.is_paired(to, value) {
            let pair = |reg: usize| {
                let locals = [reg, reg + 1].map(|reg| self.locals(&broadcast, reg));
                self.pair(value, [0, 1].map(|half| (&points[reg + half], &locals[half][..])), zero_past)
            };
            return self
                .registers
                .define_words(to, self.b.sharing(|| (0..points.len()).step_by(2).map(pair).collect()));
        }
        let element =
            |(reg, point)| self.padded_value(value, &fetched, (reg, point), zero_past, &self.locals(&broadcast, reg));
        self.registers.define(to, &self.b.sharing(|| points.iter().enumerate().map(element).collect_vec()));
    }

    /// Whether `value` is zero past the extents of `indices` because its tiles are.
    fn is_zero_past(&self, value: &Value, indices: &[IndexId]) -> bool {
        match value {
            Value::Local(_, tile) => {
                self.form.tiles.get(tile).is_some_and(|tile| indices.iter().all(|index| tile.zero_past.contains(index)))
            }
            Value::Cast(to, _) if !to.has_zero() => false,
            Value::Cast(_, a) | Value::Unary(UnaryOp::Conj | UnaryOp::Abs | UnaryOp::Power(1..), a) => {
                self.is_zero_past(a, indices)
            }
            Value::Binary(BinaryOp::Mul, a, b) => self.is_zero_past(a, indices) && self.is_zero_past(b, indices),
            _ => false,
        }
    }

    pub(super) fn fold(&self, into: TileId, op: ReduceOp, term: &Value, at: &At<'b>) {
        let (layout, tiles) = (self.layout(into), term.locals().into_iter().unique().collect_vec());
        let (spanning, kept) = (self.layout(tiles[0]), &self.tile(into).indices);
        let dims = spanning.dims_beyond(layout);
        let reduced = self.tile(tiles[0]).indices.iter().copied().filter(|index| !kept.contains(index)).collect_vec();
        let overhangs = reduced.iter().any(|&index| spanning.span(index) > self.form.tile[index]);
        let is_neutral = tiles.iter().all(|&tile| self.tile(tile).is_neutral_past(&reduced));
        let needs_no_mask = (is_neutral || (op == ReduceOp::Sum && self.is_zero_past(term, &reduced))) && !overhangs;
        let operands =
            tiles.iter().map(|&tile| (tile, self.layout(tile).dims(), self.layout(tile).registers_by_offsets()));
        let (operands, invariants) = (operands.collect_vec(), self.evaluator.fetch(term, &[self.evaluator.nowhere()]));
        for first in (0..spanning.registers()).unique_by(|&reg| spanning.offsets(reg, &dims)) {
            let counts = if needs_no_mask {
                self.b.int(1)
            } else {
                let local = self.coordinates(spanning, self.own(first, at));
                self.inside(&self.point(&at.origin, &local, self.b.int(1)), &reduced)
            };
            let offset = |reg, dim| if dims.contains(&dim) { spanning.offsets(first, &[dim]) } else { layout.offsets(reg, &[dim]) }[0];
            self.b.when(counts, || {
                for reg in 0..layout.registers() {
                    let locals = operands.iter().map(|(tile, dims, registers)| {
                        (
                            *tile,
                            self.registers
                                .get(*tile, registers[&dims.iter().map(|&dim| offset(reg, dim)).collect_vec()]),
                        )
                    });
                    let sum =
                        self.accumulate(self.registers.get(into, reg), op, term, &invariants, &locals.collect_vec());
                    self.registers.set(into, reg, sum);
                }
            });
        }
    }

    /// `sum` with one more term. `invariants` is what the term itself reads.
    fn accumulate(&self, sum: Val, op: ReduceOp, term: &Value, invariants: &Fetched, locals: &Locals) -> Val {
        let compute = |value| self.evaluator.compute(value, invariants, 0, &self.evaluator.nowhere(), locals);
        match term {
            _ if op != ReduceOp::Sum || !term.reads().is_empty() => self.math.binary(op.combine(), sum, compute(term)),
            Value::Binary(BinaryOp::Mul, a, b) => self.math.multiply_add(compute(a), compute(b), sum),
            Value::Unary(UnaryOp::Power(2), a) if sum.element.kind() == Kind::Float => {
                let root = compute(a);
                self.math.multiply_add(root, root, sum)
            }
            _ => self.math.binary(BinaryOp::Add, sum, compute(term)),
        }
    }

    pub(super) fn carry(&self, run: TileId, total: TileId) {
        for reg in 0..self.registers.len(run) {
            let [sum, next] = self.math.carry(self.registers.get(total, reg), self.registers.get(run, reg));
            self.registers.set(total, reg, sum);
            self.registers.set(run, reg, next);
        }
    }
}
