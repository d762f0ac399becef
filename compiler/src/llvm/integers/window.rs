//! A masked address as a range that a sub-group shares, and each thread's offset into it.
//!
//! A thread is masked off by an offset past the end, and the whole sub-group by an empty range. A mask on the rows of a
//! tile ends the range at the last row. So in a loop whose steps only move the range, no thread works out an address or a mask.

use super::{ANY, Integers, Known, Pure, Term, leaf};
use crate::kernel::{Address, Buffer, Expr, ExprOp, Node, ScalarType};
use crate::llvm::ir::Value;
use crate::range::Range;
use crate::target::{VECTOR_BYTES, WINDOW_BYTES};
use inkwell::values::InstructionOpcode as Opcode;
use itertools::Itertools;

/// A load adds a constant below this for nothing.
const IMMEDIATES: i64 = 1 << 12;

/// A range of global memory, and a thread's place in it or past its end.
#[derive(Clone, Copy)]
pub struct Window<'c> {
    /// A pointer to its start.
    pub base: Value<'c>,
    /// Its length, as an `i64`.
    pub bytes: Value<'c>,
    /// The thread's place, as an unsigned `i32`.
    pub offset: Value<'c>,
}

/// An access of `bytes` under `mask`.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct MaskedAccess {
    pub address: Address,
    pub bytes: u32,
    pub mask: Expr,
}

impl<'c> Integers<'_, 'c> {
    /// The window for `access`, if the threads' offsets are known to fit one. If the instruction `adds_constants`,
    /// neighbouring addresses differ only by a last addition.
    pub fn window(&mut self, access: MaskedAccess, adds_constants: bool) -> Option<Window<'c>> {
        let Buffer::Global(param) = access.address.buffer else { return None };
        let (varying, constant) = self.kernel.exprs.split_constant(access.address.offset);
        let (mut shared, own): (Vec<_>, Vec<_>) = self.terms(varying).into_iter().partition(|term| term.known.uniform);
        let reach = Some(range_of(&own)).filter(|reach| !own.is_empty() && reach.min >= 0)?;
        let room = (WINDOW_BYTES - i64::from(VECTOR_BYTES)).checked_sub(reach.max).filter(|&room| room >= 0)?;
        let kept = if (0..=room).contains(&constant) { constant } else { 0 };
        let immediate = if adds_constants { kept % IMMEDIATES } else { 0 };

        let mut base = leaf(self.entry.params[param], ANY, true);
        shared.extend((kept != constant).then(|| Term { known: self.constant(constant), factor: 1, rank: 2 }));
        for (_, terms) in &shared.into_iter().chunk_by(|term| term.rank) {
            let bytes = self.sum(&terms.collect_vec(), ScalarType::I64);
            let bytes = self.convert(bytes, ScalarType::I64);
            base = self.pure(Pure::Advance, &[base, bytes], ANY);
        }
        let mut offset = self.sum(&own, ScalarType::I32);
        if kept > immediate {
            let operands = [offset, self.constant(kept - immediate)];
            offset = self.wrapping(Opcode::Add, operands, reach.plus(operands[1].range), ScalarType::I32);
        }
        let mut conditions = self.conjuncts(access.mask);
        let mut ends = conditions.iter().enumerate();
        let end = ends.find_map(|(place, &it)| Some((place, self.end_of_rows(it, &own, kept, access.bytes)?)));
        let bytes = end.map_or(self.constant(WINDOW_BYTES), |(place, bytes)| {
            conditions.remove(place);
            bytes
        });
        let window = self.masked(base.value, bytes, offset, &conditions);
        let offset = if immediate > 0 {
            self.ir.by_constant(Opcode::Add, window.offset, immediate as u64)
        } else {
            window.offset
        };
        Some(Window { offset, ..window })
    }

    /// A window for any `access`. Each thread has its own, so the code generator serves them one after another.
    pub fn own_window(&mut self, access: MaskedAccess) -> Window<'c> {
        let base = self.place(access.address).pointer(self.ir);
        self.masked(base, self.constant(WINDOW_BYTES), self.constant(0), &self.conjuncts(access.mask))
    }

    /// The length of a window that holds an access of `bytes` at `own + constant` exactly where `condition` does. There is
    /// one if the condition bounds the thread's row, and the rest of the offset stays within a row.
    fn end_of_rows(&mut self, condition: Expr, own: &[Term<'c>], constant: i64, bytes: u32) -> Option<Known<'c>> {
        let Node::Binary(ExprOp::Less, varying, bound) = *self.kernel.exprs.node(condition) else { return None };
        let bound = self.kernel.exprs.value(bound)?;
        let (shared, row): (Vec<_>, Vec<_>) =
            self.terms(Some(varying)).into_iter().partition(|term| term.known.uniform);
        let is_same = |a: &Term, b: &Term| a.known.value == b.known.value;
        let (rows, rest): (Vec<_>, Vec<_>) = own.iter().copied().partition(|it| row.iter().any(|of| is_same(it, of)));
        let ratio = |term: &Term| {
            let factor = rows.iter().filter(|it| is_same(it, term)).exactly_one().ok()?.factor;
            (factor % term.factor == 0).then_some(factor / term.factor)
        };
        let pitch =
            row.iter().map(ratio).all_equal_value().ok()?.filter(|&pitch| pitch > 0 && rows.len() == row.len())?;
        let (within, last) = (range_of(&rest), range_of(&row).max + constant / pitch);
        let is_inside = within.min >= 0 && within.max + constant % pitch + i64::from(bytes) <= pitch;
        if !is_inside || range_of(&row).min < 0 || (last + 1).saturating_mul(pitch) > WINDOW_BYTES {
            return None;
        }
        let first = Term { known: self.constant(bound + constant / pitch), factor: 1, rank: 0 };
        let negated = shared.into_iter().map(|term| Term { factor: -term.factor, ..term });
        let count = self.sum(&negated.chain([first]).collect_vec(), ScalarType::I64);
        // One limit for all the vectors of a tile lets them share the window.
        let (none, most) = (self.constant(0), self.constant(WINDOW_BYTES / pitch));
        let count = self.binary(ExprOp::Max, [count, none], count.range.either(none.range, i64::max, i64::max));
        let fits = self.binary(ExprOp::Less, [count, most], Range::between(0, 1));
        let [count, most, pitch] = [count, most, self.constant(pitch)].map(|it| self.convert(it, ScalarType::I64));
        let count = self.pure(Pure::Select, &[fits, count, most], ANY);
        Some(self.pure(Pure::Arithmetic { opcode: Opcode::Mul, no_signed_wrap: true }, &[count, pitch], ANY))
    }

    /// The conditions that a loop does not change come first, so that they are applied before it.
    fn masked(&mut self, base: Value<'c>, bytes: Known<'c>, offset: Known<'c>, conditions: &[Expr]) -> Window<'c> {
        let conditions = conditions.iter().map(|&condition| {
            let known = self.known(condition);
            self.convert(known, ScalarType::Bool)
        });
        let (shared, own): (Vec<_>, Vec<_>) = conditions.sorted_by_key(|it| it.level).partition(|it| it.uniform);
        let past_the_end = self.constant(i32::MIN.into());
        let offset =
            own.into_iter().fold(offset, |offset, holds| self.pure(Pure::Select, &[holds, offset, past_the_end], ANY));
        let none = self.convert(self.constant(0), ScalarType::I64);
        let bytes = shared.into_iter().fold(bytes, |bytes, holds| self.pure(Pure::Select, &[holds, bytes, none], ANY));
        Window { base, bytes: bytes.value, offset: offset.value }
    }

    fn conjuncts(&self, condition: Expr) -> Vec<Expr> {
        match *self.kernel.exprs.node(condition) {
            Node::Binary(ExprOp::And, a, b) => {
                [self.conjuncts(a), self.conjuncts(b)].concat().into_iter().unique().collect()
            }
            _ => vec![condition],
        }
    }
}

fn range_of(terms: &[Term]) -> Range {
    let scaled = terms.iter().map(|term| term.known.range.times(Range::between(term.factor, term.factor)));
    scaled.fold(Range::between(0, 0), Range::plus)
}
