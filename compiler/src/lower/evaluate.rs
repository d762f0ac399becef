//! Computes an expression of the language at many points of a tile: first all of its loads, then its arithmetic.
//!
//! No thread has the registers for that if the expression [`is_long`]. Its loads then come a few at a time.

use super::address::Addressing;
use super::arithmetic::{Arithmetic, Val};
use super::is_long;
use super::memory::{Cell, Memory};
use crate::expression::{Access, Value};
use crate::kernel::Int;
use crate::plan::gpu::Plan;
use crate::range::Range;
use einsmith_runtime::Number;
use itertools::Itertools;

/// How many reads of a long expression are loaded together.
const READS_AT_ONCE: usize = 32;

/// One value of every index.
#[derive(Clone)]
pub struct Point<'b> {
    /// The coordinates.
    pub at: Vec<Int<'b>>,
    /// For each, the condition that it is inside the tile and the index's extent.
    pub inside: Vec<Int<'b>>,
    /// The condition that memory is touched for this point at all.
    pub live: Int<'b>,
}

/// What an expression reads.
pub enum Fetched {
    /// For each [`Value::Read`], from left to right, its value at each point.
    Loaded(Vec<Vec<Val>>),
    /// Nothing yet, since there is too much.
    Deferred,
}

/// Writes the loads and arithmetic of a plan's expressions.
#[derive(Clone, Copy)]
pub struct Evaluator<'b> {
    /// The kernel and its call.
    pub addressing: Addressing<'b>,
    /// Operations on scalars.
    pub arithmetic: Arithmetic<'b>,
    /// The plan.
    pub plan: &'b Plan,
}

impl<'b> Evaluator<'b> {
    /// The place of `access` at `point`. Its mask has only the indices that it uses, so points can share a load.
    pub fn cell(self, access: &Access, point: &Point<'b>) -> Cell<'b> {
        let (address, inside) = self.addressing.locate(access, &point.at);
        let indices = access.subscripts.iter().flat_map(|subscript| subscript.indices());
        Cell { address, mask: self.addressing.b.all(indices.map(|index| point.inside[index])) & inside & point.live }
    }

    /// The memory of the tensor of `access`.
    pub fn memory(self, access: &Access) -> Memory<'b> {
        let tensor = &access.tensor;
        let alignment = self.addressing.setting.facts.alignment(tensor);
        Memory::new(self.addressing.b, tensor.element, alignment, self.plan.vector_limit(&tensor.name))
    }

    /// Appends the loads of `value` at `points`.
    pub fn fetch(self, value: &Value, points: &[Point<'b>]) -> Fetched {
        if is_long(value) {
            return Fetched::Deferred;
        }
        Fetched::Loaded(
            self.reads(value, self.addressing.b.int(1)).iter().map(|read| self.load(read, points)).collect(),
        )
    }

    /// The reads of `value` from left to right, each with the condition that it is needed.
    fn reads<'v>(self, value: &'v Value, needed: Int<'b>) -> Vec<(&'v Access, Int<'b>)> {
        match value {
            Value::Read(access) => vec![(access, needed)],
            Value::UnlessZero(scalar, rest) if !rest.reads().is_empty() => {
                let scalar = self.walk(scalar, &mut std::iter::empty(), &self.nowhere(), None);
                let is_zero =
                    self.addressing.b.bind_operand("is_zero", self.arithmetic.is_zero(scalar), Range::between(0, 1));
                self.reads(rest, needed & is_zero.lt(1))
            }
            _ => value.operands().into_iter().map(|operand| self.reads(operand, needed)).concat(),
        }
    }

    fn load(self, &(access, needed): &(&Access, Int<'b>), points: &[Point<'b>]) -> Vec<Val> {
        let cells = points.iter().map(|point| self.cell(access, point));
        let cells: Vec<_> = cells.map(|cell| Cell { mask: cell.mask & needed, ..cell }).collect();
        let loaded = self.memory(access).load(&cells);
        loaded.iter().map(|parts| self.arithmetic.from_memory(access.tensor.element, parts)).collect()
    }

    /// Appends the arithmetic of `value` at `point`, which is number `which` of those that were fetched.
    pub fn compute(
        self,
        value: &Value,
        fetched: &Fetched,
        which: usize,
        point: &Point<'b>,
        reduced: Option<Val>,
    ) -> Val {
        if let Fetched::Loaded(reads) = fetched {
            return self.walk(value, &mut reads.iter().map(|values| values[which]), point, reduced);
        }
        let reads = self.reads(value, self.addressing.b.int(1));
        let load = |read| self.load(read, std::slice::from_ref(point))[0];
        let mut loaded = reads.chunks(READS_AT_ONCE).flat_map(|reads| reads.iter().map(load).collect_vec());
        self.walk(value, &mut loaded, point, reduced)
    }

    /// The point for an expression that uses no index.
    pub fn nowhere(self) -> Point<'b> {
        Point { at: Vec::new(), inside: Vec::new(), live: self.addressing.b.int(1) }
    }

    fn walk(self, value: &Value, reads: &mut dyn Iterator<Item = Val>, point: &Point<'b>, reduced: Option<Val>) -> Val {
        let math = self.arithmetic;
        let operands: Vec<_> =
            value.operands().into_iter().map(|operand| self.walk(operand, reads, point, reduced)).collect();
        match value {
            Value::Const(element, number) => math.constant(*element, *number),
            Value::Scalar(element, position) => {
                math.scalar(&self.addressing.setting.signature.parameters[*position].name, *element, *position)
            }
            Value::Integer(element, subscript) => {
                math.integer(*element, self.addressing.subscript(subscript, &point.at))
            }
            Value::Read(_) => reads.next().expect("every read was fetched"),
            Value::Cast(element, _) => math.cast(operands[0], *element),
            Value::Bracket(_) => operands[0],
            Value::Unary(op, _) => math.unary(*op, operands[0]),
            Value::Binary(op, ..) => math.binary(*op, operands[0], operands[1]),
            Value::Select(..) => math.select(operands[0].re, operands[1], operands[2]),
            Value::UnlessZero(..) => {
                math.select(math.is_zero(operands[0]), math.constant(value.element(), Number::Integer(0)), operands[1])
            }
            Value::Reduced(element) => math.cast(reduced.expect("an epilogue is given the accumulator"), *element),
            Value::Reduce(..) => unreachable!("a contraction's expressions hold no reduction"),
        }
    }
}
