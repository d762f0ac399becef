//! Rows of a statement with no reduction whose reads are all contiguous, so that no vector needs a test or a mask.

use super::Task;
use super::access::{Place, Run};
use super::copy::Put;
use super::region::{Region, Span};
use super::stretch::Stretch;
use crate::expression::{IndexId, Value};
use crate::kernel::{Int, Operand};
use crate::tile::cpu::CACHE_LINE;
use itertools::Itertools;

/// The fewest vectors in a row that are worth one more, so that the others are stored at aligned addresses.
const WORTH_ALIGNING: u32 = 8;

impl<'b> Task<'b> {
    /// If all reads of `value` are contiguous along `row`, computes it in whole vectors. Gives what is left to do.
    pub fn whole_row(
        &self,
        value: &Value,
        row: &Region<'b>,
        (index, width): (IndexId, u32),
        compute: &dyn Fn(&Place<'b>) -> Vec<Operand>,
        put: Put<'_, 'b>,
    ) -> Region<'b> {
        let (b, at, Span { start, size }) = (self.b, row.start(), row.spans[index]);
        // The vectors at the ends overlap their neighbours, unless all stores must be aligned.
        let aligns = !self.loops.streams_result && size.range().max >= (WORTH_ALIGNING * width).into();
        let overlaps = aligns || !(self.loops.streams_result || size.range().is_multiple_of(width));
        let covered = if overlaps { size } else { size / width * width };
        let stretch = Stretch { first: &at, index, last: (covered - 1).max(0) };
        let moving = value.reads().into_iter().filter(|access| access.subscripts.iter().any(|it| it.uses(index)));
        let is_contiguous = b.all(moving.map(|access| self.has_step(access, stretch, 1)));
        let is_whole = b.bind("is_whole", is_contiguous & size.ge(width));
        let run = Some(Run { index, width, left: b.int(width), is_checked: true });
        let place = |steps| Place { at: stretch.moved(steps), run };
        b.when(is_whole, || {
            // They are computed first and stored last, since the result may be an input.
            let ends = [aligns.then(|| b.int(0)), overlaps.then(|| (size - width).max(0))].into_iter().flatten();
            let ends = ends.map(|steps| (place(steps), compute(&place(steps)))).collect_vec();
            let head = if aligns { self.steps_to_alignment(&at, width) } else { b.int(0) };
            let count = (size - head - i64::from(overlaps)).max(0) / width;
            row.count(&self.form.indices[index].name, count, 1, |number| {
                let place = place(head + number * width);
                put(&place, &compute(&place));
            });
            ends.iter().for_each(|(place, parts)| put(place, parts));
        });
        let done = is_whole.select(covered, 0);
        row.with(index, Span { start: start + done, size: b.bind_within("rest", size - done, 0, size.range().max) })
    }

    /// The elements of the result from `at` to the first at which a vector of `width` splits no cache line.
    fn steps_to_alignment(&self, at: &[Int<'b>], width: u32) -> Int<'b> {
        let (b, result) = (self.b, &self.form.result);
        let (offset, bytes) = (b.wrap(self.addressing.locate(result, at).0.offset), result.tensor.element.bytes());
        let unit = (width * bytes).min(CACHE_LINE);
        b.bind("head", (b.int(unit) - (self.misalignment() + offset) % unit) % unit / bytes)
    }
}
