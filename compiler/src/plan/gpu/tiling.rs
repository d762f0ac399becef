//! Who holds what: from threads and registers to positions in a tile, and from those to the indices.
//!
//! A position along a group has three parts: the place inside one instruction, the issuer, and the repeat, which
//! counts one issuer's instructions. Scalar arithmetic is the instruction of one element and one thread.

use super::instruction;
use super::threads::{self, product};
use crate::expression::{Access, IndexId};
use crate::layout::Dim::{self, Axis, Batch, K, M, N, Reg, Thread};
use crate::layout::Layout;
use crate::plan::nest::{DIMS, Nest, PerDim, SIDE_DIMS};
use crate::plan::{PlanError, require};
use crate::schedule::{Instruction, Schedule};
use crate::setting::VECTOR_BYTES;
use crate::target::{Family, MmaAtom};
use einsmith_runtime::{Element, Kind};
use num_integer::gcd;

/// The most positions along one group of a tile.
const LARGEST_TILE: u32 = 1 << 16;
/// The most bytes of operands that a thread holds for scalar products.
const SCALAR_OPERAND_BYTES: u32 = 256;

/// How an operand gets from memory to the instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feed {
    /// Each thread loads its elements.
    Loads,
    /// Sub-groups load 8 x 8 matrices from shared memory.
    #[allow(missing_docs)]
    Matrices { transposed: bool },
    /// The instruction reads shared memory itself.
    Descriptor,
}

/// A tile, and its division among the threads that multiply.
#[derive(Clone, Debug)]
pub struct Tiling {
    /// The tile's extent along each index.
    pub tile: Vec<u32>,
    /// The matrix instruction; `None` for scalar arithmetic.
    pub atom: Option<&'static MmaAtom>,
    /// The indices that make up each group's positions, least significant first.
    pub orders: PerDim<Vec<IndexId>>,
    /// From positions to indices. Where the issuers do not divide the tile, coordinates run past its extent.
    pub groups: Layout,
    /// For scalar arithmetic, the threads along each index.
    pub threads: Vec<u32>,
    /// The issuers along each group.
    pub issuers: PerDim<u32>,
    /// Each issuer's instructions along each group.
    pub repeats: PerDim<u32>,
    /// How many repeats are neighbours in the tile, so that one vector serves them all.
    pub interleave: PerDim<u32>,
    /// The groups in the order that consecutive issuers advance along them.
    issuer_order: Vec<Dim>,
    /// How each side is fed.
    pub feeds: Vec<Feed>,
}

impl Tiling {
    /// Divides `tile` as `schedule` says. A `direct` side is read from global memory.
    pub fn new(nest: &Nest, schedule: &Schedule, tile: Vec<u32>, direct: &[bool]) -> Result<Tiling, PlanError> {
        let instruction = schedule.instruction.unwrap_or(Instruction { family: Family::Fma, shape: None });
        let sizes =
            PerDim(DIMS.map(|dim| product(&nest.product.group(dim).map(|index| tile[index]).collect::<Vec<_>>())));
        let largest = sizes.0.into_iter().max().unwrap_or(1);
        require!(
            largest <= LARGEST_TILE,
            "tile",
            "one side of the tile has {largest} or more elements, and the limit is {LARGEST_TILE}"
        );
        let tiling = if instruction.family == Family::Fma {
            require!(instruction.shape.is_none_or(|shape| shape == [1; 3]), "instruction", "fma has no shape");
            require!(schedule.waves.is_empty(), "waves", "fma is issued by single threads, which `threads` arranges");
            Tiling::scalar(nest, schedule, tile, direct)?
        } else {
            let family = instruction.family;
            require!(
                schedule.threads.is_empty(),
                "threads",
                "{family} is issued by groups of threads, which `waves` arranges"
            );
            Tiling::matrix(nest, schedule, instruction, tile, sizes, direct)?
        };
        Ok(tiling)
    }

    fn scalar(nest: &Nest, schedule: &Schedule, tile: Vec<u32>, direct: &[bool]) -> Result<Tiling, PlanError> {
        let streamed = Some(nest.larger_side()).filter(|&side| direct[side]).map(|side| nest.lead(side));
        let lead = streamed.unwrap_or(&nest.result);
        let orders = PerDim(DIMS.map(|dim| match streamed {
            Some(lead) if nest.product.group(dim).any(|index| nest.setting.step(lead, index).is_some()) => {
                tiled(nest.setting.memory_order(lead, nest.product.group(dim)), &tile)
            }
            _ => group_order(nest, dim, &tile, false),
        }));
        let given = nest.per_index("threads", &schedule.threads)?;
        let threads = match streamed {
            Some(lead) => threads::streaming(nest, &tile, &given, lead),
            None => threads::blocked(nest, &tile, &given, &orders),
        };
        for index in 0..tile.len() {
            let (name, count, extent) = (nest.name(index), threads[index], tile[index]);
            require!(count <= extent, "threads", "`{name}` has {count} threads for a tile of {extent}");
        }
        let share = |index: IndexId| tile[index].div_ceil(threads[index]);
        let along = |dim: Dim, count: &dyn Fn(IndexId) -> u32| orders[dim].iter().map(|&index| count(index)).product();
        let issuers = PerDim(DIMS.map(|dim| along(dim, &|index| threads[index])));
        let repeats: PerDim<u32> = PerDim(DIMS.map(|dim| along(dim, &share)));

        let sides = 0..nest.product.sides.len();
        let accesses: Vec<_> = sides.map(|side| nest.lead(side)).chain([&nest.result]).collect();
        let mut interleave = PerDim(DIMS.map(|dim| {
            let first = orders[dim].first().copied();
            let walkers = accesses.iter().filter(|access| nest.innermost(access) == first);
            let widest = walkers.map(|access| VECTOR_BYTES / access.tensor.element.bytes()).max();
            first.zip(widest).map_or(1, |(first, widest)| gcd(share(first), widest))
        }));
        let held = (repeats[M] + repeats[N]).saturating_mul(repeats[Batch] * nest.product.pair_type.bytes().max(4));
        while interleave[K] > 1 && streamed.is_none() && held.saturating_mul(interleave[K]) > SCALAR_OPERAND_BYTES {
            interleave[K] /= 2;
        }

        let mut groups = Layout::default();
        for dim in DIMS {
            let run = |index| if index == orders[dim][0] { interleave[dim] } else { 1 };
            let indices = || orders[dim].iter().copied();
            groups = groups
                .with(dim, indices().map(|index| (run(index), Axis(index), 1)))
                .with(dim, indices().map(|index| (threads[index], Axis(index), run(index))))
                .with(
                    dim,
                    indices().map(|index| (share(index) / run(index), Axis(index), run(index) * threads[index])),
                );
        }
        let mut issuer_order = DIMS.to_vec();
        issuer_order.sort_by_key(|&dim| {
            let spread = orders[dim].iter().filter(|&&index| threads[index] > 1);
            spread.filter_map(|&index| nest.setting.step(lead, index)).min().unwrap_or(u64::MAX)
        });
        let feeds = vec![Feed::Loads; direct.len()];
        Ok(Tiling { tile, atom: None, orders, groups, threads, issuers, repeats, interleave, issuer_order, feeds })
    }

    fn matrix(
        nest: &Nest,
        schedule: &Schedule,
        instruction: Instruction,
        tile: Vec<u32>,
        sizes: PerDim<u32>,
        direct: &[bool],
    ) -> Result<Tiling, PlanError> {
        let waves = nest.per_index("waves", &schedule.waves)?;
        let given = PerDim(
            DIMS.map(|dim| nest.product.group(dim).filter_map(|index| waves[index]).reduce(u32::saturating_mul)),
        );
        let asked = product(&given.0.map(|count| count.unwrap_or(1)));
        require!(
            asked <= nest.setting.target.limits.threads_per_block,
            "waves",
            "a work-group cannot have {asked} waves"
        );
        let (atom, issuers) = instruction::arrange(nest, instruction, sizes, given)?;
        require!(!(atom.reads_shared && direct.contains(&true)), "load", "{} reads only shared memory", atom.family);
        let shape = PerDim([atom.shape[0], atom.shape[1], atom.shape[2], 1]);
        let repeats = PerDim(DIMS.map(|dim| sizes[dim].div_ceil(shape[dim] * issuers[dim])));
        let is_packed = atom.reads_shared || atom.a.element.bytes() < 4;
        let orders = PerDim(DIMS.map(|dim| {
            let is_direct = SIDE_DIMS.iter().zip(direct).any(|(side_dim, direct)| *side_dim == dim && *direct);
            group_order(nest, dim, &tile, is_packed || is_direct)
        }));
        let mut groups = Layout::default();
        for dim in DIMS {
            let mut left = shape[dim] * issuers[dim] * repeats[dim];
            for (place, &index) in orders[dim].iter().enumerate() {
                let size = if place + 1 == orders[dim].len() { left } else { tile[index] };
                groups = groups.with(dim, [(size, Axis(index), 1)]);
                left = left.div_ceil(size);
            }
        }
        let threads = vec![1; tile.len()];
        let (interleave, issuer_order) = (PerDim([1; 4]), vec![M, N, Batch, K]);
        let mut tiling = Tiling {
            tile,
            atom: Some(atom),
            orders,
            groups,
            threads,
            issuers,
            repeats,
            interleave,
            issuer_order,
            feeds: vec![],
        };
        tiling.feeds = (0..2).map(|side| tiling.feed(nest, atom, side, direct[side])).collect();
        tiling.interleave = tiling.matrix_interleave(nest, atom, direct);
        Ok(tiling)
    }

    fn feed(&self, nest: &Nest, atom: &MmaAtom, side: usize, direct: bool) -> Feed {
        let element = nest.product.sides[side].value.element();
        let is_ready = element == [&atom.a, &atom.b][side].element && element.bytes() <= 4;
        match self.leading_dim(nest, nest.lead(side), element) {
            _ if atom.reads_shared => Feed::Descriptor,
            _ if direct || !is_ready || !nest.setting.target.features.matrix_load => Feed::Loads,
            Some(K) => Feed::Matrices { transposed: false },
            Some(M | N) if element.bytes() == 2 => Feed::Matrices { transposed: true },
            _ => Feed::Loads,
        }
    }

    /// The group whose consecutive positions are whole 16-byte rows of `element` in the memory order of `access`.
    pub fn leading_dim(&self, nest: &Nest, access: &Access, element: Element) -> Option<Dim> {
        let index = nest.innermost(access)?;
        let dim = nest.product.groups[index];
        let is_whole = (self.tile[index] * element.bytes()).is_multiple_of(VECTOR_BYTES) && !self.overhangs(index);
        (self.orders[dim].first() == Some(&index) && is_whole).then_some(dim)
    }

    fn matrix_interleave(&self, nest: &Nest, atom: &MmaAtom, direct: &[bool]) -> PerDim<u32> {
        let mut interleave = PerDim([1; 4]);
        for side in
            (0..2).filter(|&side| self.feeds[side] == Feed::Loads && (direct[side] || atom.a.element.bytes() < 8))
        {
            let element = nest.product.sides[side].value.element();
            let Some(dim) = self.leading_dim(nest, nest.lead(side), element) else { continue };
            if dim != Batch && (dim != K || self.feeds[1 - side] == Feed::Loads) {
                let wanted = (VECTOR_BYTES / element.bytes() / self.run(dim)).max(1);
                interleave[dim] = interleave[dim].max(gcd(wanted, self.repeats[dim]));
            }
        }
        interleave
    }

    /// The consecutive positions along `dim` that one thread gives one instruction.
    fn run(&self, dim: Dim) -> u32 {
        let digits = self.atom.filter(|_| dim == K).into_iter().flat_map(|atom| atom.a.layout.digits());
        digits
            .filter(|(digit, _)| (digit.from, digit.to, digit.stride) == (Reg, Some(K), 1))
            .map(|(digit, _)| digit.size)
            .product()
    }

    /// The positions along `dim` that one instruction covers.
    pub fn shape(&self, dim: Dim) -> u32 {
        self.atom.map_or(1, |atom| PerDim([atom.shape[0], atom.shape[1], atom.shape[2], 1])[dim])
    }

    /// The positions along `dim`, padding included.
    pub fn size(&self, dim: Dim) -> u32 {
        self.shape(dim) * self.issuers[dim] * self.repeats[dim]
    }

    /// Whether some position's coordinate along `index` is outside the tile.
    pub fn overhangs(&self, index: IndexId) -> bool {
        self.groups.span(Axis(index)) > self.tile[index]
    }

    /// The terms that one step adds to each accumulator.
    pub fn terms_per_step(&self) -> u32 {
        self.shape(K) * self.repeats[K]
    }

    /// The threads that issue one instruction.
    pub fn issuer_threads(&self) -> u32 {
        self.atom.map_or(1, |atom| atom.threads)
    }

    /// The threads that multiply.
    pub fn consumers(&self) -> u32 {
        product(&self.issuers.0).saturating_mul(self.issuer_threads())
    }

    /// How far apart in number the threads are whose issuers are neighbours along `dim`.
    pub fn thread_weight(&self, dim: Dim) -> u32 {
        let faster = self.issuer_order.iter().take_while(|&&faster| faster != dim);
        faster.map(|&faster| self.issuers[faster]).product::<u32>() * self.issuer_threads()
    }

    /// The type of the accumulators that hold the whole reduction.
    pub fn accumulator(&self, nest: &Nest) -> Element {
        let wanted = nest.product.total();
        match self.atom.map(|atom| atom.acc.element) {
            Some(Element::F64) if wanted.kind() == Kind::Complex => Element::C128,
            Some(Element::F64) => Element::F64,
            _ => wanted,
        }
    }

    /// A side's elements. Its registers count the instruction's, then repeats along its own group, the batch and K.
    pub fn operand_layout(&self, side: usize) -> Layout {
        self.spread(self.atom.map(|atom| &[&atom.a, &atom.b][side].layout), [SIDE_DIMS[side], Batch, K])
    }

    /// The accumulators. Their registers count the instruction's, then repeats along N, M and the batch.
    pub fn accumulator_layout(&self) -> Layout {
        self.spread(self.atom.map(|atom| &atom.acc.layout), [N, M, Batch])
    }

    fn spread(&self, fragment: Option<&Layout>, dims: [Dim; 3]) -> Layout {
        let mut layout = Layout::default();
        for (digit, _) in fragment.into_iter().flat_map(Layout::digits) {
            layout = match digit.to {
                Some(to) if digit.stride < self.run(to) => layout.with(digit.from, [(digit.size, to, digit.stride)]),
                Some(to) => layout.with(digit.from, [(digit.size, to, digit.stride * self.interleave[to])]),
                None => layout.replicated(digit.from, digit.size),
            };
        }
        layout = layout.clone().replicated(Thread, self.issuer_threads() / layout.size(Thread));
        // Scalar threads take turns, so that neighbours touch neighbouring memory. Larger issuers take one block each.
        let strides = |dim: Dim| match (self.shape(dim) * self.interleave[dim], self.atom.is_none() || dim == K) {
            (unit, true) => (unit, unit * self.issuers[dim]),
            (unit, false) => (self.shape(dim) * self.repeats[dim], unit),
        };
        for &dim in &self.issuer_order {
            layout = match dims.contains(&dim) {
                true => layout.with(Thread, [(self.issuers[dim], dim, strides(dim).0)]),
                false => layout.replicated(Thread, self.issuers[dim]),
            };
        }
        dims.into_iter().fold(layout, |layout, dim| {
            let together = self.interleave[dim];
            layout.with(Reg, [(together, dim, self.run(dim)), (self.repeats[dim] / together, dim, strides(dim).1)])
        })
    }

    /// The coordinate along each index of the element that `layout` puts in register `reg` of `thread`.
    pub fn coordinates(&self, layout: &Layout, thread: u32, reg: u32) -> Vec<u32> {
        let positions = DIMS.map(|dim| (dim, layout.apply(&[(Thread, thread), (Reg, reg)], dim)));
        (0..self.tile.len()).map(|index| self.groups.apply(&positions, Axis(index))).collect()
    }
}

/// The indices of a group that a tile spreads over, least significant first.
///
/// Rows and columns follow the result, so that stores are wide, unless `for_operand` lets the operand's contiguous
/// index lead. The reduction follows the larger operand that is contiguous along it.
fn group_order(nest: &Nest, dim: Dim, tile: &[u32], for_operand: bool) -> Vec<IndexId> {
    let contiguous = |side: usize| nest.innermost(nest.lead(side)).filter(|&index| nest.product.groups[index] == dim);
    let mut sides = (0..nest.product.sides.len()).collect::<Vec<_>>();
    sides.sort_by_key(|&side| (contiguous(side).is_none(), side != nest.larger_side()));
    let mut order =
        nest.setting.memory_order(if dim == K { nest.lead(sides[0]) } else { &nest.result }, nest.product.group(dim));
    if for_operand {
        order.sort_by_key(|&index| Some(index) != contiguous(sides[0]));
    }
    tiled(order, tile)
}

/// Those of `order` that the tile spreads over; if there is none, the first, which any padding then extends.
fn tiled(order: Vec<IndexId>, tile: &[u32]) -> Vec<IndexId> {
    let spread: Vec<_> = order.iter().copied().filter(|&index| tile[index] > 1).collect();
    if spread.is_empty() { order.into_iter().take(1).collect() } else { spread }
}
