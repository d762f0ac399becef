//! Packs the operands of a dot product, whose 32-bit words each hold neighbouring terms of one sum.

use super::Task;
use super::access::{Place, Run};
use super::copy::Scratch;
use super::region::Region;
use crate::expression::Value;
use crate::kernel::{Op, Operand, ScalarType, Type};
use crate::tile::cpu::{CACHE_LINE, Dot, Sweep};
use einsmith_runtime::Number;
use itertools::Itertools;

/// The top bit of each byte of a word.
pub const TOP_BITS: u64 = 0x8080_8080;

impl<'b> Task<'b> {
    /// Packs `region` of the operand at `position`, with zeros up to a whole number of the instruction's steps.
    pub fn pack_words(&self, dot: Dot, position: usize, sweep: &Sweep, region: &Region<'b>, scratch: &Scratch<'b>) {
        let (b, value) = (self.b, &self.loops.operands[position].value);
        // The sweep ends with a whole word, or along the depth with a whole vector of them.
        if dot.instruction.takes_tiles() && sweep.along != Some(dot.depth) {
            b.when((region.spans[dot.depth].size % dot.instruction.terms()).ge(1), || self.clear(scratch));
        }
        let compute = |place: &Place<'b>, piece: &Region<'b>| {
            let words = self.words(dot, value, place, piece);
            let (ty, is_flipped) = (b.type_of(words), dot.flips && position == 0);
            vec![if is_flipped { b.compute(Op::Xor, ty, &[words, Operand::Const(ty, TOP_BITS)]) } else { words }]
        };
        self.sweep(sweep, region, value, &compute, &|to, words| self.stash(scratch, &to.at, words));
    }

    /// A word of `value` for each lane of `place`, with zeros for the terms past the end of `piece`.
    fn words(&self, dot: Dot, value: &Value, place: &Place<'b>, piece: &Region<'b>) -> Operand {
        let (b, terms, span) = (self.b, dot.instruction.terms_of_a_word(), piece.spans[dot.depth]);
        let ty = Type { scalar: ScalarType::I32, lanes: place.width() };
        let within = |place: &Place<'b>, is_inside: Option<Operand>| {
            let (arithmetic, value) = (self.arithmetic(place.width()), self.evaluate(value, place, &[]));
            let zero = || Operand::Const(b.type_of(value.re), 0);
            is_inside.map_or(value, |is_inside| arithmetic.select(is_inside, value, value.map(|_| zero()))).re
        };
        if let Some(run) = place.run.filter(|run| run.index == dot.depth) {
            let run = Run { width: run.width * terms, ..run };
            let all = within(&Place { at: place.at.clone(), run: Some(run) }, self.first_lanes(run.left, run.width));
            return b.compute(Op::Bitcast, ty, &[all]);
        }
        let term = |term: u32| {
            let (mut place, offset) = (place.clone(), place.at[dot.depth] - span.start + term);
            place.at[dot.depth] = span.start + offset.min(span.size - 1);
            within(&place, self.first_lanes(span.size - offset, 1))
        };
        b.compute(Op::Pack, ty, &(0..terms).map(term).collect_vec())
    }

    fn clear(&self, scratch: &Scratch<'b>) {
        let b = self.b;
        let zero = self.arithmetic(CACHE_LINE / 4).constant(scratch.panels.element, Number::Integer(0));
        b.repeat("byte", [b.int(0), b.int(scratch.panels.bytes() as i64), b.int(CACHE_LINE)], |byte| {
            b.push(self.store(zero.parts(), byte.into_buffer(scratch.buffer), b.int(1)));
        });
    }
}
