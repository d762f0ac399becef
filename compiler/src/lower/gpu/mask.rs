//! Conditions on indices, decided for a tile at a time: the steps that a loop can leave out, and `Mask`.

use super::{At, Lowering};
use crate::expression::{Condition, IndexId, Linear};
use crate::kernel::{Int, ScalarType};
use crate::tile::Mask;
use itertools::Itertools;

impl<'b> Lowering<'b> {
    /// The greatest value of `linear` in the box of `extents` at `origin`, without the term of the index `left_out`.
    fn greatest(&self, linear: &Linear, origin: &[Int<'b>], extents: &[u32], left_out: Option<IndexId>) -> Int<'b> {
        let terms = linear.terms.iter().filter(|(index, _)| Some(*index) != left_out);
        let far = |index: IndexId, factor: i64| origin[index] + if factor > 0 { extents[index] - 1 } else { 0 };
        let terms = terms.map(|&(index, factor)| (far(index, factor), factor));
        self.b.sum(terms) + self.evaluator.addressing.host(&linear.fixed)
    }

    /// Whether each inequality that `condition` needs holds somewhere in the box of `extents` at `origin`.
    fn may_hold_in(&self, condition: &Condition, origin: &[Int<'b>], extents: &[u32]) -> Int<'b> {
        let any = |parts: Vec<Int<'b>>| self.b.all(parts.into_iter().map(|part| part ^ 1)) ^ 1;
        condition.fold(&|linear| self.greatest(linear, origin, extents, None).ge(0), &|parts| self.b.all(parts), &any)
    }

    /// Whether `condition` may hold somewhere in the tile `at` a place.
    pub(super) fn may_hold(&self, condition: &Condition, at: &At<'b>) -> Int<'b> {
        self.may_hold_in(condition, &at.origin, &self.form.tile)
    }

    /// The first step along `index` in which `condition` may hold, and the number of steps from there to the last.
    pub(super) fn steps_within(&self, condition: &Condition, index: IndexId, at: &At<'b>) -> [Int<'b>; 2] {
        let (b, extent) = (self.b, self.evaluator.addressing.host(&self.form.indices[index].extent));
        let solve = |linear: &Linear| {
            let rest = self.greatest(linear, &at.origin, &self.form.tile, Some(index));
            match linear.factor(index) {
                0 => [b.int(0), rest.ge(0).select(extent, 0)],
                factor @ 1.. => [(b.int(factor - 1) - rest) / factor, extent],
                factor => [b.int(0), rest / -factor + 1],
            }
        };
        let common = |parts: Vec<[Int<'b>; 2]>| {
            parts.into_iter().fold([b.int(0), extent], |all, [start, end]| [all[0].max(start), all[1].min(end)])
        };
        let hull = |parts: Vec<[Int<'b>; 2]>| {
            parts.into_iter().fold([extent, b.int(0)], |any, [start, end]| [any[0].min(start), any[1].max(end)])
        };
        let [start, end] = condition.fold(&solve, &common, &hull).map(|bound| bound.max(0).min(extent));
        let tile = self.form.tile[index];
        let first = b.bind("first", start / tile);
        [first, b.bind("count", ((end + (tile - 1)) / tile - first).max(0))]
    }

    pub(super) fn mask(&self, &Mask { tile, ref keep, fill }: &Mask, at: &At<'b>) {
        self.b.when(self.may_hold(&keep.negated(), at), || {
            let (layout, single) = (self.layout(tile), vec![1; at.origin.len()]);
            let masked = |reg| {
                let point = self.point(&at.origin, &self.coordinates(layout, self.own(reg, at)), self.b.int(1));
                let holds = self.may_hold_in(keep, &point.at, &single).operand(ScalarType::Bool);
                self.math.select(
                    holds,
                    self.registers.get(tile, reg),
                    self.math.constant(self.tile(tile).element, fill),
                )
            };
            self.registers.define(tile, &(0..layout.registers()).map(masked).collect_vec());
        });
    }
}
