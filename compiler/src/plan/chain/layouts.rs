//! The tile of a chain, and the layouts in which single threads share it.
//!
//! A *box layout* gives each thread a box of a tile: some threads lie along each index, and each takes vectors in turn.

use super::graph::{Graph, Node};
use super::indices::IndexSet;
use crate::expression::{Access, IndexId, Value};
use crate::layout::Dim::{self, Index, Reg, Thread};
use crate::layout::Layout;
use crate::plan::{PlanError, require};
use crate::tile::{BankAccess, RegisterLayout};
use einsmith_runtime::Element;
use itertools::Itertools;
use num_integer::gcd;

/// A chain with a tile, and the threads that compute it.
#[derive(Clone)]
pub struct Frame<'a> {
    pub graph: &'a Graph,
    /// The tile's extent along each index.
    pub tile: Vec<u32>,
    /// The indices along which that is more than 1.
    pub spread: IndexSet,
    /// Those that need a loop.
    pub looped: IndexSet,
    pub threads: u32,
    /// The threads along each index, unless matrix instructions decide who holds what.
    counts: Option<Vec<u32>>,
}

/// What the tensors of a chain say about each index. It does not depend on the tile.
#[derive(Clone, Debug)]
pub struct Memory {
    /// The indices, with those first along which the larger tensors are contiguous.
    pub order: Vec<IndexId>,
    /// The elements along each that one access can move.
    pub runs: Vec<u32>,
}

impl Memory {
    pub fn of(graph: &Graph) -> Memory {
        let (setting, accesses) = (&graph.setting, graph.accesses());
        let step = |index: IndexId| {
            let users = accesses.iter().filter(|access| access.uses(index)).collect_vec();
            let largest = users.iter().map(|access| setting.bytes(&access.tensor)).fold(0.0, f64::max);
            let large = users.into_iter().filter(|access| setting.bytes(&access.tensor) * 8.0 >= largest);
            large.filter_map(|access| setting.step(access, index)).min().unwrap_or(u64::MAX)
        };
        let run = |index| accesses.iter().map(|access: &&Access| setting.aligned_run(access, index)).max().unwrap_or(1);
        Memory {
            order: (0..graph.indices.len()).rev().sorted_by_cached_key(|&index| step(index)).collect(),
            runs: (0..graph.indices.len()).map(run).collect(),
        }
    }
}

impl<'a> Frame<'a> {
    /// For `threads` that issue matrix instructions.
    pub fn new(graph: &'a Graph, tile: Vec<u32>, threads: u32) -> Frame<'a> {
        let spread = tile.iter().positions(|&extent| extent > 1).collect();
        Frame { graph, spread, looped: graph.looped(&tile), tile, threads, counts: None }
    }

    /// For scalar arithmetic, with `counts` of threads along each index. Two indices that no tile has both of can use
    /// the same threads, so a work-group has as many as its most divided tile.
    pub fn scalar(graph: &'a Graph, tile: Vec<u32>, counts: Vec<u32>) -> Result<Frame<'a>, PlanError> {
        for (index, (&extent, &count)) in tile.iter().zip(&counts).enumerate() {
            let name = graph.name(index);
            require!(extent.is_multiple_of(count), "threads", "`{name}` has {count} threads for a tile of {extent}");
        }
        let divided = graph.live().into_iter().map(|id| divided(graph, graph.node(id)));
        let divided = divided.chain(graph.stores.iter().map(|store| super::graph::span_of(&store.to)));
        let needed = divided.map(|indices| volume(&counts, indices)).collect_vec();
        let (threads, most) =
            (needed.iter().copied().max().unwrap_or(1), graph.setting.target.limits.threads_per_block);
        require!(threads <= most.into(), "threads", "a work-group would have {threads} threads, and may have {most}");
        if let Some(other) = needed.iter().find(|&&other| !threads.is_multiple_of(other)) {
            return Err(PlanError::refused("threads", format!("one tile has {threads} threads, and another {other}")));
        }
        Ok(Frame { counts: Some(counts), ..Frame::new(graph, tile, threads as u32) })
    }

    /// The indices along which the tile of `value` spreads.
    pub fn spread_of(&self, value: &Value) -> IndexSet {
        self.graph.span(value) & self.spread
    }

    /// The positions of a tile along `indices`.
    pub fn volume(&self, indices: IndexSet) -> u64 {
        volume(&self.tile, indices)
    }

    /// The box layout of a tile along `indices`. Those that are `summed` get only threads that are left over, and
    /// count last among the registers, so that the tile can be taken in slices along them.
    pub fn boxed(&self, memory: &Memory, indices: IndexSet, summed: IndexSet) -> RegisterLayout {
        let (indices, mut counts) = (indices & self.spread, vec![1; self.tile.len()]);
        let own = || memory.order.iter().copied().filter(|&index| indices.contains(index));
        let mut spare = self.threads;
        for index in own().filter(|&index| !summed.contains(index)) {
            let vectors = self.tile[index] / gcd(self.tile[index], memory.runs[index]);
            counts[index] = gcd(spare, self.counts.as_ref().map_or(vectors, |given| given[index]));
            spare /= counts[index];
        }
        let run = |index: IndexId, count: u32| gcd(self.tile[index] / count, memory.runs[index]);
        let mut layout = Layout::default();
        for &index in &memory.order {
            // Threads keep their place in the order, so that tiles along fewer indices agree with this one.
            let given = self.counts.as_ref().map_or(1, |given| given[index]);
            if !(indices - summed).contains(index) && spare.is_multiple_of(given) {
                (counts[index], spare) = (given, spare / given);
            }
            layout = match indices.contains(index) {
                true => layout.with(Thread, [(counts[index], Index(index), run(index, counts[index]))]),
                false => layout.replicated(Thread, counts[index]),
            };
        }
        let vectors = own().map(|index| (run(index, counts[index]), Index(index), 1));
        let turns = own().sorted_by_key(|&index| summed.contains(index)).map(|index| {
            let covered = run(index, counts[index]) * counts[index];
            (self.tile[index] / covered, Index(index), covered)
        });
        RegisterLayout::new(layout.replicated(Thread, spare).with(Reg, vectors.chain(turns)), &Layout::default())
    }

    /// What a sub-group touches when each thread moves its first vector of `layout`, in a tile contiguous along `inner`.
    pub fn bank_access(&self, layout: &RegisterLayout, inner: Option<IndexId>, element: Element) -> BankAccess {
        layout.bank_access(inner, element, self.tile.len(), self.graph.setting.target.wave)
    }
}

/// The indices along which threads must divide the work of `node`. A product's sum may be left to each thread.
fn divided(graph: &Graph, node: &Node) -> IndexSet {
    if graph.factors(node).is_some() { node.indices } else { node.indices | node.over }
}

fn volume(extents: &[u32], indices: IndexSet) -> u64 {
    indices.iter().fold(1, |volume: u64, index| volume.saturating_mul(extents[index].into()))
}

/// The indices along which `layout` spreads.
pub fn spanned(layout: &RegisterLayout) -> IndexSet {
    layout.indices_along(&layout.dims()).into_iter().collect()
}

/// The dims of `layout` that have none of `indices`.
pub fn dims_without(layout: &RegisterLayout, indices: IndexSet) -> Vec<Dim> {
    let lacks = |&dim: &Dim| !layout.indices_along(&[dim]).into_iter().any(|index| indices.contains(index));
    layout.dims().into_iter().filter(lacks).collect()
}

/// The smallest part of `layout` that has `indices`: each thread holds what it needs to broadcast to the whole.
pub fn projected(layout: &RegisterLayout, indices: IndexSet) -> RegisterLayout {
    layout.reduced(&dims_without(layout, indices), None)
}
