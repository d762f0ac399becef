//! Expressions with very many reads, such as a long filter that is written out.
//!
//! A read usually has a branch of its own, with code for each lane on its slow side, and LLVM's time grows with the
//! square of the branches. Here one branch serves all the reads, and its slow side is a loop over the lanes.

use super::Task;
use super::access::{Place, Run};
use crate::expression::{Subscript, Value};
use crate::kernel::{Comparison, Int, Op, ScalarType, Type};
use crate::lower::arithmetic::Val;
use crate::lower::expression::Locals;
use einsmith_runtime::Number;
use indexmap::{IndexMap, IndexSet};
use itertools::{Itertools, iproduct};

impl<'b> Task<'b> {
    /// As [`Task::evaluate`], for the `run` of `place`.
    pub fn evaluate_long(&self, value: &Value, place: &Place<'b>, run: Run<'b>, locals: &Locals) -> Val {
        let (b, arithmetic) = (self.b, self.arithmetic(run.width));
        let result = self.variable("", arithmetic.constant(value.element(), Number::Integer(0)));
        let together = || {
            let run = Some(Run { left: b.int(run.width), is_checked: true, ..run });
            self.set(result, self.walk(value, &Place { at: place.at.clone(), run }, locals));
        };
        let lanes = |scalar| Type { scalar, lanes: run.width };
        let one = |lane: Int<'b>| {
            let own = locals.iter().map(|&(local, vector)| (local, self.lane_of(vector, run, lane))).collect_vec();
            let scalar = self.walk(value, &Place { at: place.moved(run.index, lane), run: None }, &own);
            let numbers = (0..run.width).map(|number| b.int(number).operand(ScalarType::I32)).collect_vec();
            let both = [
                b.compute(Op::Join, lanes(ScalarType::I32), &numbers),
                arithmetic.splat(lane.operand(ScalarType::I32)),
            ];
            let is_own = b.compute(Op::Compare(Comparison::Equal), lanes(ScalarType::Bool), &both);
            self.set(result, arithmetic.select(is_own, scalar.map(|part| arithmetic.splat(part)), result));
        };
        let one_by_one = || b.repeat("lane", [b.int(0), run.count(), b.int(1)], one);
        b.branch(self.reads_whole_vectors(value, place, run), together, one_by_one);
        result
    }

    /// The lane of `vector` whose number is known only at run time.
    fn lane_of(&self, vector: Val, run: Run<'b>, lane: Int<'b>) -> Val {
        let at = |number| vector.map(|part| self.b.compute(Op::Lane(number), self.b.type_of(part).scalar, &[part]));
        (1..run.width).fold(at(0), |earlier, number| {
            self.arithmetic(1).select(lane.equals(number).operand(ScalarType::Bool), at(number), earlier)
        })
    }

    /// The condition that the run is full, and that each read along it finds neighbours inside its tensor.
    ///
    /// Of the coordinates that differ only by a constant, the least and the greatest stand for all.
    fn reads_whole_vectors(&self, value: &Value, place: &Place<'b>, run: Run<'b>) -> Int<'b> {
        let (b, mut conditions, mut ranges) = (self.b, IndexSet::new(), IndexMap::new());
        let ends = [0, run.width - 1].map(|by| place.moved(run.index, b.int(by)));
        for access in value.reads() {
            if !access.subscripts.iter().any(|subscript| subscript.uses(run.index)) {
                continue;
            }
            conditions.insert(self.are_neighbours(access, place, run).expr);
            let axes = access.subscripts.iter().zip(&access.tensor.shape);
            for ((subscript, extent), at) in
                iproduct!(axes.filter(|axis| !matches!(axis.0, Subscript::Index(_))), &ends)
            {
                let (varying, constant) = self.addressing.subscript(subscript, at).split_constant();
                let (least, greatest) = ranges.entry((varying, extent)).or_insert((constant, constant));
                (*least, *greatest) = (constant.min(*least), constant.max(*greatest));
            }
        }
        let inside = ranges.into_iter().map(|((varying, extent), (least, greatest))| {
            let varying = varying.map_or(b.int(0), |varying| b.wrap(varying));
            (varying + least).ge(0) & (varying + greatest).lt(self.addressing.host(extent))
        });
        b.all(conditions.into_iter().map(|condition| b.wrap(condition)).chain(inside)) & run.left.ge(run.width)
    }
}
