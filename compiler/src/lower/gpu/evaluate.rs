//! Computes an expression of the language at many points of a tile: first all of its loads, then its arithmetic.
//!
//! No thread has the registers for that if the expression [`is_long`]. Its loads then come a few at a time.

use super::memory::{Cell, Memory};
use crate::expression::{Access, Value};
use crate::kernel::Int;
use crate::lower::address::Addressing;
use crate::lower::arithmetic::{Arithmetic, Val};
use crate::lower::expression::{Evaluation, Locals, is_long};
use crate::range::Range;
use itertools::Itertools;
use std::cell::RefCell;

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

/// Writes the loads and arithmetic of a kernel's expressions.
#[derive(Clone, Copy)]
pub struct Evaluator<'b> {
    /// The kernel and its call.
    pub addressing: Addressing<'b>,
    /// Operations on scalars.
    pub arithmetic: Arithmetic<'b>,
    /// The most elements of a tensor that one instruction may move.
    pub vector_limits: &'b [(String, u32)],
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
        let alignment = self.addressing.facts.alignment(tensor);
        let limit =
            self.vector_limits.iter().find(|(name, _)| *name == tensor.name).map_or(u32::MAX, |(_, most)| *most);
        Memory::new(self.addressing.b, tensor.element, alignment, limit)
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
                let scalar = self.walk(scalar, &mut std::iter::empty(), &self.nowhere(), &[]);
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
    pub fn compute(self, value: &Value, fetched: &Fetched, which: usize, point: &Point<'b>, locals: &Locals) -> Val {
        if let Fetched::Loaded(reads) = fetched {
            return self.walk(value, &mut reads.iter().map(|values| values[which]), point, locals);
        }
        let reads = self.reads(value, self.addressing.b.int(1));
        let load = |read| self.load(read, std::slice::from_ref(point))[0];
        let mut loaded = reads.chunks(READS_AT_ONCE).flat_map(|reads| reads.iter().map(load).collect_vec());
        self.walk(value, &mut loaded, point, locals)
    }

    /// The point for an expression that uses no index.
    pub fn nowhere(self) -> Point<'b> {
        Point { at: Vec::new(), inside: Vec::new(), live: self.addressing.b.int(1) }
    }

    fn walk(self, value: &Value, reads: &mut dyn Iterator<Item = Val>, point: &Point<'b>, locals: &Locals) -> Val {
        let reads = RefCell::new(reads);
        let leaf = |node: &Value, _: &Locals| match node {
            Value::Read(_) => Some(reads.borrow_mut().next().expect("every read was fetched")),
            Value::Integer(element, subscript) => {
                Some(self.arithmetic.integer(*element, self.addressing.subscript(subscript, &point.at)))
            }
            _ => None,
        };
        Evaluation { math: self.arithmetic, signature: self.addressing.signature, leaf: &leaf }.of(value, locals)
    }
}
