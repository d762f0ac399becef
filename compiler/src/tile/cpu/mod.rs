//! The tile form for CPUs: all that their lowering reads.
//!
//! Cache blocking puts the blocks of the reduction outside the rows, so a CPU has one fixed nest of loops, and this
//! gives its sizes and orders. The module `lower::cpu` shows the nest.

mod blocking;
mod lookahead;
mod print;

use crate::expression::ragged::Ragged;
use crate::expression::{Access, BinaryOp, Index, IndexId, LocalId, ReduceOp, Value, tile_count};
use crate::facts::Facts;
use crate::layout::Dim;
use crate::target::Target;
pub use blocking::{Blocking, Dot, PanelStride, Panels, Sweep};
use einsmith_runtime::{HostExpr, HostOp, Signature};
pub use lookahead::{Horizon, Lookahead, Source, Stream};
use std::sync::Arc;

/// The bytes of a cache line.
pub const CACHE_LINE: u32 = 64;
/// One launch on a CPU: `result = epilogue(reduce(term(pair(a, b))))`, with a task for each tile.
#[derive(Clone, Debug)]
pub struct TaskKernel {
    /// Its symbol.
    pub name: String,
    /// What it runs on.
    pub target: &'static Target,
    /// The program's parameters and extents.
    pub signature: Arc<Signature>,
    /// What holds of every call.
    pub facts: Arc<Facts>,
    /// Its indices.
    pub indices: Vec<Index>,
    /// Those of them whose range depends on the task.
    pub ragged: Arc<Ragged>,
    /// `M`, `N`, `K` or `Batch`, for each index.
    pub groups: Vec<Dim>,
    /// How terms combine. With `None`, the only operand is the result.
    pub reduce: Option<ReduceOp>,
    /// What joins two operands.
    pub pair: BinaryOp,
    /// One term.
    pub term: Value,
    /// The most terms that one accumulator takes before it is carried into a total, if there is a limit.
    pub run: Option<u32>,
    /// The local that stands for the pair in `term`, and for the whole reduction in `epilogue`.
    pub local: LocalId,
    /// The value stored.
    pub epilogue: Value,
    /// Where it goes.
    pub result: Access,
    /// How all that is computed.
    pub loops: TaskLoops,
}

/// The loops of a task. Orders list the innermost or fastest index first.
#[derive(Clone, Debug)]
pub struct TaskLoops {
    /// The tiles.
    pub blocking: Blocking,
    /// How each operand reaches the micro-kernel.
    pub operands: Vec<Feed>,
    /// For a statement with no reduction, how a tile is computed.
    pub sweep: Option<Sweep>,
    /// For a reduction, the accumulators in scratch memory.
    pub sums: Option<Panels>,
    /// Whether those are a whole tile's, kept between blocks, or one register tile's.
    pub keeps_sums: bool,
    /// Whether a compensated sum keeps what its totals have rounded away between blocks, laid out as they are.
    pub keeps_remainders: bool,
    /// Where the rows are [flipped](Dot::flips), the value from which the sums of each packed column start.
    pub starts: Option<Panels>,
    /// Where tile registers hold runs of a wider sum, the place through which they reach their totals.
    pub staging: Option<Panels>,
    /// The rows that are fetched together.
    pub strip: Vec<u32>,
    /// The free indices, as tasks advance along them.
    pub task_order: Vec<IndexId>,
    /// The row and batch indices, as a task walks them.
    pub row_order: Vec<IndexId>,
    /// The column indices, which it walks inside those.
    pub column_order: Vec<IndexId>,
    /// The reduced indices, as the micro-kernel walks them.
    pub reduced_order: Vec<IndexId>,
    /// The free indices, as the epilogue walks them.
    pub result_order: Vec<IndexId>,
    /// The steps of the micro-kernel in one iteration of its loop.
    pub unroll: u32,
    /// Whether whole register tiles go to the result without passing through scratch memory.
    pub stores_registers: bool,
    /// Whether whole vectors of the result pass the caches, where it starts at a line.
    pub streams_result: bool,
    /// What the micro-kernels prefetch for later ones.
    pub lookahead: Option<Lookahead>,
    /// What serves gathers and ragged rows.
    pub sparsity: Sparsity,
    /// Where the reduction is split, the index over its parts.
    pub part: Option<IndexId>,
}

/// What serves gathers and ragged rows.
#[derive(Clone, Debug)]
pub struct Sparsity {
    /// The tiles that a task computes one after another.
    pub tiles_of_a_task: u32,
    /// The reads whose rows are prefetched, each with the index along which they are looked up.
    pub ahead: Vec<(Access, IndexId)>,
    /// A ragged index that often has only one run, whose sum then needs no totals.
    pub short: Option<IndexId>,
}

/// How one operand reaches the micro-kernel.
#[derive(Clone, Debug)]
pub struct Feed {
    /// The name of its first tensor.
    pub name: String,
    /// Its value, as the pair takes it.
    pub value: Value,
    /// How it is packed, unless it is read where it lies.
    pub packing: Option<(Sweep, Panels)>,
}

impl TaskKernel {
    /// The indices that are not reduced.
    pub fn free(&self) -> impl Iterator<Item = IndexId> {
        (0..self.indices.len()).filter(|&index| self.groups[index] != Dim::K)
    }

    /// Its indices as the tasks cover them. Of groups there may be fewer tiles than that.
    pub fn covered(&self) -> Vec<Index> {
        let Some(groups) = &self.ragged.groups else { return self.indices.clone() };
        groups.laid_end_to_end(&self.indices, groups.most_padded(self.loops.blocking.tile[groups.rows]))
    }

    /// Whether it sums products and nothing else.
    pub fn is_sum_of_products(&self) -> bool {
        let is_product = self.pair == BinaryOp::Mul && self.loops.operands.len() == 2;
        self.reduce == Some(ReduceOp::Sum) && is_product && matches!(self.term, Value::Local(..))
    }
}

impl TaskLoops {
    /// The tiles along one of `indices`. An empty reduction has one block, so that its identity is stored.
    pub fn tiles(&self, indices: &[Index], index: IndexId) -> HostExpr {
        tile_count(indices, [index], &self.blocking.tile).apply(HostOp::Max, 1)
    }

    /// The blocks of the reduction.
    pub fn blocks(&self, indices: &[Index]) -> HostExpr {
        self.reduced_order.iter().fold(HostExpr::Const(1), |product, &index| product * self.tiles(indices, index))
    }

    /// The most blocks that one task takes.
    pub fn share(&self, indices: &[Index]) -> HostExpr {
        self.blocks(indices).div_ceil(self.blocking.ways.into())
    }

    /// The layout of the remainders, if they are kept.
    pub fn remainders(&self) -> Option<&Panels> {
        self.sums.as_ref().filter(|_| self.keeps_remainders)
    }

    /// The scratch memory of a task.
    pub fn scratch_bytes(&self) -> u64 {
        let packed = self.operands.iter().filter_map(|feed| Some(&feed.packing.as_ref()?.1));
        let of_sums = self.sums.iter().chain(self.remainders()).chain(&self.starts).chain(&self.staging);
        packed.chain(of_sums).map(Panels::bytes).fold(0, u64::saturating_add)
    }
}
