//! The tiles of a GPU's sums over sparse rows. The search sees neither how their lengths vary, nor what a gather reuses.

use super::draft::Draft;
use crate::expression::ragged::RaggedRange;
use crate::expression::{Access, IndexId};
use crate::target::Backend;

/// A step takes at least so many terms, and the search is left to choose for rows that are typically longer.
const SHORTEST_STEP: u32 = 4;
const LONGEST_ROW: i64 = 128;
/// The bytes of each gathered row that all tiles take before the next, if each row is taken at least so often.
const PANEL_BYTES: u32 = 512;
const REUSE: f64 = 4.0;

impl Draft {
    pub fn shape_sparse_rows(&mut self, range: &RaggedRange) {
        let is_scalar = !self.is_chain && self.reductions.iter().all(|it| self.sides(it).is_none());
        if range.lower.is_empty()
            || range.followed.is_empty()
            || !is_scalar
            || self.setting.target.backend == Backend::Host
        {
            return;
        }
        // Most rows are shorter than the mean, and a few are far longer and would be waited for.
        let (typical, name) = (self.setting.typical(&range.count), |index: IndexId| self.indices[index].name.clone());
        let step = (typical <= LONGEST_ROW)
            .then(|| (range.index, (typical as u32 / 3).next_power_of_two().max(SHORTEST_STEP)));
        let panel = self.reductions.iter().flat_map(|it| it.term.reads()).find_map(|read| self.panel(range, read));
        let tiles: Vec<_> = step.into_iter().chain(panel).map(|(index, size)| (name(index), size)).collect();
        self.order = range.followed.iter().filter(|_| panel.is_some()).map(|&index| name(index)).collect();
        self.tile.extend(tiles);
    }

    /// The columns of the rows that `read` gathers, and as many of them as stay in the cache, if not all do.
    fn panel(&self, range: &RaggedRange, read: &Access) -> Option<(IndexId, u32)> {
        let (setting, bytes) = (&self.setting, read.tensor.element.bytes());
        let columns = (0..self.parallel).find(|&index| setting.contiguous_axis(read, index).is_some())?;
        let (whole, cache) = (setting.bytes(&read.tensor), setting.target.speeds.cache as f64);
        let rows = whole / self.volume([&columns]) / f64::from(bytes);
        let is_reused =
            read.uses(range.index) && !read.walks(range.index) && setting.typical(&range.whole) as f64 >= REUSE * rows;
        let fits = whole > cache && rows * f64::from(PANEL_BYTES) <= cache;
        (is_reused && fits && !range.followed.contains(&columns)).then_some((columns, PANEL_BYTES / bytes))
    }
}
