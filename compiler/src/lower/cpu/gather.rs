//! Rows that are looked up: their places are found once, and they are asked for early.

use super::Task;
use super::region::Region;
use crate::expression::{IndexId, Subscript, Value};
use crate::kernel::{Int, Stmt};
use crate::tile::cpu::CACHE_LINE;

/// How many rows ahead a prefetch is, and the most lines that it asks for. The processor follows a longer row by itself.
const ROWS_AHEAD: u32 = 8;
const MOST_LINES: u32 = 4;

impl<'b> Task<'b> {
    /// Makes the lookups of `value` that are the same all along `index` in `row`.
    pub fn look_up_early(&self, value: &Value, row: &Region<'b>, index: IndexId) {
        let is_lookup = |part: &&Subscript| matches!(part, Subscript::Lookup(_) | Subscript::Segment(..));
        let (lookups, start) = (value.subscripts().flat_map(Subscript::parts).filter(is_lookup), row.start());
        lookups.filter(|lookup| !lookup.uses(index)).for_each(|lookup| _ = self.addressing.subscript(lookup, &start));
        if self.loops.sweep.is_some() {
            self.prefetch_rows(&start, |lanes| self.loops.blocking.tile[lanes]);
        }
    }

    /// Asks for the rows that come a few after those at `at`, given their `length` along the lanes.
    pub fn prefetch_rows(&self, at: &[Int<'b>], length: impl Fn(IndexId) -> u32) {
        for (access, index) in &self.loops.sparsity.ahead {
            let mut later = at.to_vec();
            later[*index] = later[*index] + ROWS_AHEAD;
            let (start, bytes) = (self.addressing.locate(access, &later).0, access.tensor.element.bytes());
            let bytes = self.loops.blocking.lanes.map_or(1, &length).saturating_mul(bytes).min(MOST_LINES * CACHE_LINE);
            // A row need not start at a line.
            for offset in (0..bytes).step_by(CACHE_LINE as usize).chain([bytes - 1]) {
                self.b.push(Stmt::Prefetch {
                    at: (self.b.wrap(start.offset) + offset).into_buffer(start.buffer),
                    cache: 1,
                });
            }
        }
    }
}
