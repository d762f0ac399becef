//! Who holds what: from threads and registers to positions in a tile, and from those to the indices.
//!
//! A position along a group has three parts: the place inside one instruction, the warp or warpgroup that issues it,
//! and the repeat, which counts that one's instructions. Scalar arithmetic is the instruction of one element and one thread.

use super::atoms::arrange;
use super::threads::{self, product};
use crate::expression::{Access, IndexId};
use crate::layout::Dim::{self, Batch, Index, K, M, N, Partial, Reg, Thread};
use crate::layout::{DIMS, Layout, OPERAND_DIMS, PerDim};
use crate::plan::nest::{Loop, Nest};
use crate::plan::product::{Operand, Product};
use crate::plan::{PlanError, require};
use crate::schedule::Schedule;
use crate::target::{Family, Features, MmaAtom, TRANSPOSED_BYTES, VECTOR_BYTES};
use crate::tile::RegisterLayout;
use einsmith_runtime::Element;
use itertools::Itertools;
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
    /// Each thread loads its elements, which the copy into shared memory has made neighbours along K.
    TransposedByCopy,
    /// Sub-groups transpose as they load from shared memory.
    TransposedByLoads,
    /// The instruction reads shared memory itself.
    Descriptor,
    /// Each thread loads what its elements are computed from.
    Decoded,
}

impl Feed {
    /// Whether each thread loads its own elements, whichever those are.
    pub fn is_plain(self) -> bool {
        matches!(self, Feed::Loads | Feed::TransposedByCopy)
    }
}

/// A tile, and its division among the consumers in one loop.
#[derive(Clone, Debug)]
pub struct Tiling {
    /// The tile's extent along each index.
    pub tile: Vec<u32>,
    /// The matrix instruction; `None` for scalar arithmetic.
    pub atom: Option<&'static MmaAtom>,
    /// The indices that make up each group's positions, least significant first.
    pub orders: PerDim<Vec<IndexId>>,
    /// From positions to indices. Where the atoms do not divide the tile, coordinates run past its extent.
    pub groups: Layout,
    /// For scalar arithmetic, the threads along each index.
    pub threads: Vec<u32>,
    /// The atoms side by side along each group: the warps, warpgroups or single threads that each issue instructions.
    pub atoms: PerDim<u32>,
    /// Each atom's instructions along each group.
    pub repeats: PerDim<u32>,
    /// How many repeats are neighbours in the tile, so that one vector serves them all.
    pub interleave: PerDim<u32>,
    /// The groups in the order that consecutive atoms advance along them.
    atom_order: Vec<Dim>,
    /// How each distinct operand of the loop is fed.
    pub feeds: Vec<Feed>,
}

/// Whether an operand is read straight from global memory.
pub type IsDirect<'a> = &'a dyn Fn(&Operand) -> bool;

/// The division of `tile` that `schedule` asks for, in each loop of `nest`. The loops differ only along K.
pub fn tilings(nest: &Nest, schedule: &Schedule, tile: &[u32], is_direct: IsDirect) -> Result<Vec<Tiling>, PlanError> {
    let instruction = schedule.instruction.unwrap_or(super::FMA);
    let size = |of: &Product, dim| product(&of.group(dim).map(|index| tile[index]).collect_vec());
    let largest = nest.products().flat_map(|of| DIMS.map(|dim| size(of, dim))).max().unwrap_or(1);
    require!(
        largest <= LARGEST_TILE,
        "tile",
        "one side of the tile has {largest} or more elements, and the limit is {LARGEST_TILE}"
    );
    let mut tilings: Vec<Tiling> = Vec::new();
    if instruction.family == Family::Fma {
        require!(instruction.shape.is_none_or(|shape| shape == [1; 3]), "instruction", "fma has no shape");
        require!(
            schedule.decode.is_empty(),
            "decode",
            "only a matrix instruction takes a decoded operand, and this kernel has `fma`"
        );
        require!(nest.pairs().is_none(), "method", "the pieces of a split are for a matrix instruction");
        require!(schedule.waves.is_empty(), "waves", "fma is issued by single threads, which `threads` arranges");
        let given = counts(nest, "threads", schedule)?;
        for each in &nest.loops {
            tilings.push(Tiling::scalar(nest, each, &given, tile, is_direct, tilings.first())?);
        }
        return Ok(tilings);
    }
    let family = instruction.family;
    if let Some(pairs) = nest.pairs() {
        require!(tile[pairs] == 1, "tile", "`{}` walks the pairs of pieces, one at a time", nest.name(pairs));
    }
    require!(schedule.threads.is_empty(), "threads", "{family} is issued by groups of threads, which `waves` arranges");
    let waves = counts(nest, "waves", schedule)?;
    let given =
        PerDim(DIMS.map(|dim| nest.product().group(dim).filter_map(|index| waves[index]).reduce(u32::saturating_mul)));
    let asked = product(&given.0.map(|count| count.unwrap_or(1)));
    require!(asked <= nest.setting.target.limits.threads_per_block, "waves", "a work-group cannot have {asked} waves");
    let (atom, atoms) = arrange(nest, instruction, PerDim(DIMS.map(|dim| size(nest.product(), dim))), given)?;
    for each in &nest.loops {
        let sizes = PerDim(DIMS.map(|dim| size(each.product(), dim)));
        let (depth, unit) = (sizes[K], atom.shape[2] * atoms[K]);
        require!(
            depth.is_multiple_of(unit),
            "tile",
            "{family} needs a multiple of {unit} along each reduction, not {depth}"
        );
        tilings.push(Tiling::matrix(nest, each, (atom, atoms), (tile, sizes), is_direct, tilings.first())?);
    }
    interleave_repeats(nest, &mut tilings, is_direct);
    Ok(tilings)
}

/// What `threads` or `waves` gives each index. The costliest loop decides how many share a reduction.
fn counts(nest: &Nest, item: &'static str, schedule: &Schedule) -> Result<Vec<Option<u32>>, PlanError> {
    let counts = nest.per_index(item, if item == "waves" { &schedule.waves } else { &schedule.threads })?;
    match nest.product().group(Dim::Unused).find(|&index| counts[index].is_some()) {
        Some(index) => {
            Err(PlanError::refused(item, format!("`{}` is divided as the costliest loop is", nest.name(index))))
        }
        None => Ok(counts),
    }
}

/// Makes repeats neighbours where that lets threads load wider vectors, and no other operand needs them apart.
pub fn interleave_repeats(nest: &Nest, tilings: &mut [Tiling], is_direct: IsDirect) {
    let feeds =
        nest.loops.iter().zip(&*tilings).flat_map(|(each, tiling)| each.operands().into_iter().zip(&tiling.feeds));
    let fixed =
        feeds.filter(|(_, feed)| !feed.is_plain()).map(|((position, _), _)| OPERAND_DIMS[position]).collect_vec();
    let mut first = None;
    for (each, tiling) in nest.loops.iter().zip(tilings) {
        let is_wide = tiling.atom.is_some_and(|atom| atom.a.element.bytes() >= 8);
        let is_any_depth = tiling.feeds.iter().all(|&feed| feed.is_plain() || feed == Feed::TransposedByLoads);
        let operands = each.operands().into_iter().zip(tiling.feeds.clone());
        for ((_, operand), feed) in operands.filter(|((_, operand), _)| is_direct(operand) || !is_wide) {
            let element = operand.value.element();
            let is_open = |&dim: &Dim| if dim == K { is_any_depth } else { dim != Batch && !fixed.contains(&dim) };
            // A copy that transposes stores a vector's elements in the rows of as many repeats, which spreads it over the banks.
            let leading = tiling.leading_dim(nest, nest.source(operand), element);
            for dim in leading.into_iter().chain((feed == Feed::TransposedByCopy).then_some(K)).filter(is_open) {
                let wanted = (VECTOR_BYTES / element.bytes() / tiling.run(dim)).max(1);
                tiling.interleave[dim] = tiling.interleave[dim].max(gcd(wanted, tiling.repeats[dim]));
            }
        }
        let first = *first.get_or_insert(tiling.interleave);
        (tiling.interleave[M], tiling.interleave[N]) = (first[M], first[N]);
    }
}

impl Tiling {
    fn scalar(
        nest: &Nest,
        each: &Loop,
        given: &[Option<u32>],
        tile: &[u32],
        is_direct: IsDirect,
        first: Option<&Tiling>,
    ) -> Result<Tiling, PlanError> {
        let of = each.product();
        let streamed = Some(&of.operands[nest.larger_operand(of)]).filter(|operand| is_direct(operand));
        let streamed = streamed.map(|operand| nest.source(operand));
        let like_first = |dim: Dim| first.filter(|_| dim != K);
        let orders = PerDim(DIMS.map(|dim| match (like_first(dim), streamed) {
            (Some(first), _) => first.orders[dim].clone(),
            (_, Some(source)) if of.group(dim).any(|index| nest.setting.step(source, index).is_some()) => {
                tiled(nest.setting.memory_order(source, of.group(dim)), tile)
            }
            _ => group_order(nest, of, dim, tile, false),
        }));
        let threads = match (first, streamed) {
            (Some(first), _) => {
                let mut threads = (0..tile.len())
                    .map(|index| if nest.is_reduced(index) { 1 } else { first.threads[index] })
                    .collect_vec();
                threads[orders[K][0]] = first.atoms[K];
                threads
            }
            (_, Some(source)) => threads::streaming(nest, tile, given, source),
            _ => threads::blocked(nest, tile, given, &orders),
        };
        for index in (0..tile.len()).filter(|_| first.is_none()) {
            let (name, count, extent) = (nest.name(index), threads[index], tile[index]);
            require!(count <= extent, "threads", "`{name}` has {count} threads for a tile of {extent}");
        }
        let share = |index: IndexId| tile[index].div_ceil(threads[index]);
        let along = |dim: Dim, count: &dyn Fn(IndexId) -> u32| orders[dim].iter().map(|&index| count(index)).product();
        let atoms = PerDim(DIMS.map(|dim| along(dim, &|index| threads[index])));
        let repeats: PerDim<u32> = PerDim(DIMS.map(|dim| along(dim, &share)));

        let accesses =
            each.operands().into_iter().map(|(_, operand)| nest.source(operand)).chain([nest.result()]).collect_vec();
        let mut interleave = PerDim(DIMS.map(|dim| {
            let inner = orders[dim].first().copied();
            let walkers = accesses.iter().filter(|access| nest.innermost(access) == inner);
            let widest = walkers.map(|access| VECTOR_BYTES / access.tensor.element.bytes()).max();
            let own = inner.zip(widest).map_or(1, |(inner, widest)| gcd(share(inner), widest));
            like_first(dim).map_or(own, |first| first.interleave[dim])
        }));
        let held = (repeats[M] + repeats[N]).saturating_mul(repeats[Batch] * of.pair_type.bytes().max(4));
        while interleave[K] > 1 && streamed.is_none() && held.saturating_mul(interleave[K]) > SCALAR_OPERAND_BYTES {
            interleave[K] /= 2;
        }

        let mut groups = Layout::default();
        for dim in DIMS {
            let run = |index| if index == orders[dim][0] { interleave[dim] } else { 1 };
            let indices = || orders[dim].iter().copied();
            groups = groups
                .with(dim, indices().map(|index| (run(index), Index(index), 1)))
                .with(dim, indices().map(|index| (threads[index], Index(index), run(index))))
                .with(
                    dim,
                    indices().map(|index| (share(index) / run(index), Index(index), run(index) * threads[index])),
                );
        }
        let mut atom_order = DIMS.to_vec();
        atom_order.sort_by_key(|&dim| {
            let spread = orders[dim].iter().filter(|&&index| threads[index] > 1);
            spread
                .filter_map(|&index| nest.setting.step(streamed.unwrap_or(nest.result()), index))
                .min()
                .unwrap_or(u64::MAX)
        });
        let atom_order = first.map_or(atom_order, |first| first.atom_order.clone());
        let (tile, feeds) = (tile.to_vec(), vec![Feed::Loads; each.operands().len()]);
        Ok(Tiling { tile, atom: None, orders, groups, threads, atoms, repeats, interleave, atom_order, feeds })
    }

    /// The division of a tile of `sizes` positions among `atoms` of `atom`. Its rows and columns are those of `first`, if given.
    pub fn matrix(
        nest: &Nest,
        each: &Loop,
        (atom, atoms): (&'static MmaAtom, PerDim<u32>),
        (tile, sizes): (&[u32], PerDim<u32>),
        is_direct: IsDirect,
        first: Option<&Tiling>,
    ) -> Result<Tiling, PlanError> {
        let operands = each.operands();
        let direct =
            operands.iter().filter(|(_, operand)| is_direct(operand)).map(|(position, _)| *position).collect_vec();
        require!(
            !direct.iter().any(|&position| atom.operand(position).is_shared()),
            "load",
            "{} reads only shared memory",
            atom.family
        );
        let shape = PerDim([atom.shape[0], atom.shape[1], atom.shape[2], 1]);
        let repeats = PerDim(DIMS.map(|dim| sizes[dim].div_ceil(shape[dim] * atoms[dim])));
        let is_packed = atom.has_shared_operand() || atom.a.element.bytes() < 4;
        let orders = PerDim(DIMS.map(|dim| match first.filter(|_| dim != K) {
            Some(first) => first.orders[dim].clone(),
            None => group_order(
                nest,
                each.product(),
                dim,
                tile,
                is_packed || direct.iter().any(|&position| OPERAND_DIMS[position] == dim),
            ),
        }));
        let mut groups = Layout::default();
        for dim in DIMS {
            let mut left = shape[dim] * atoms[dim] * repeats[dim];
            for (place, &index) in orders[dim].iter().enumerate() {
                let size = if place + 1 == orders[dim].len() { left } else { tile[index] };
                groups = groups.with(dim, [(size, Index(index), 1)]);
                left = left.div_ceil(size);
            }
        }
        let (threads, interleave, atom_order) = (vec![1; tile.len()], PerDim([1; 4]), vec![M, N, Batch, K]);
        let (tile, feeds) = (tile.to_vec(), Vec::new());
        let tiling =
            Tiling { tile, atom: Some(atom), orders, groups, threads, atoms, repeats, interleave, atom_order, feeds };
        let feed = |&(position, operand): &(usize, &Operand)| {
            let (element, wanted) = (operand.value.element(), atom.operand(position));
            let is_ready = element == wanted.element && element.bytes() <= 4;
            let features = nest.setting.target.features;
            match tiling.leading_dim(nest, nest.source(operand), element) {
                _ if wanted.is_shared() => Feed::Descriptor,
                _ if operand.is_decoded => Feed::Decoded,
                _ if is_direct(operand) || !is_ready => Feed::Loads,
                Some(M | N) if !features.matrix_load && element.bytes() < 4 => {
                    tiling.transposing_feed(features, element)
                }
                _ if !features.matrix_load => Feed::Loads,
                Some(K) => Feed::Matrices { transposed: false },
                Some(M | N) if element.bytes() == 2 => Feed::Matrices { transposed: true },
                _ => Feed::Loads,
            }
        };
        Ok(Tiling { feeds: operands.iter().map(feed).collect(), ..tiling })
    }

    /// The best feed for an operand of narrow `element`s that is not contiguous along K.
    fn transposing_feed(&self, features: Features, element: Element) -> Feed {
        let is_whole = |elements: u32| (elements * element.bytes()).is_multiple_of(TRANSPOSED_BYTES);
        if features.transposing_load && is_whole(self.run(K)) {
            Feed::TransposedByLoads
        } else if features.picks_bytes && is_whole(self.tile[self.orders[K][0]]) {
            Feed::TransposedByCopy
        } else {
            Feed::Loads
        }
    }

    /// The group whose consecutive positions are whole 16-byte rows of `element` in the memory order of `access`.
    pub fn leading_dim(&self, nest: &Nest, access: &Access, element: Element) -> Option<Dim> {
        let index = nest.innermost(access)?;
        let is_whole = (self.tile[index] * element.bytes()).is_multiple_of(VECTOR_BYTES) && !self.overhangs(index);
        DIMS.into_iter().find(|&dim| self.orders[dim].first() == Some(&index) && is_whole)
    }

    /// The consecutive positions along `dim` that one thread gives one instruction.
    pub fn run(&self, dim: Dim) -> u32 {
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
        self.shape(dim) * self.atoms[dim] * self.repeats[dim]
    }

    /// Whether some position's coordinate along `index` is outside the tile.
    pub fn overhangs(&self, index: IndexId) -> bool {
        self.groups.span(Index(index)) > self.tile[index]
    }

    /// The terms that one step adds to each accumulator.
    pub fn terms_per_step(&self) -> u32 {
        self.shape(K) * self.repeats[K]
    }

    /// The threads that issue one instruction.
    pub fn atom_threads(&self) -> u32 {
        self.atom.map_or(1, |atom| atom.threads)
    }

    /// The threads that multiply.
    pub fn consumers(&self) -> u32 {
        product(&self.atoms.0).saturating_mul(self.atom_threads())
    }

    /// An operand's elements. Its registers count the instruction's, then repeats along its own group, the batch and K.
    pub fn operand_layout(&self, position: usize) -> RegisterLayout {
        self.spread(self.atom.map(|atom| &atom.operand(position).layout), [OPERAND_DIMS[position], Batch, K])
    }

    /// The accumulators. Their registers count the instruction's, then repeats along N, M and the batch.
    pub fn accumulator_layout(&self) -> RegisterLayout {
        self.spread(self.atom.map(|atom| &atom.acc.layout), [N, M, Batch])
    }

    /// The accumulators that a thread holds for one product.
    pub fn accumulators(&self) -> u32 {
        self.atom.map_or(1, |atom| atom.acc.layout.size(Reg)) * self.repeats[M] * self.repeats[N] * self.repeats[Batch]
    }

    /// The elements that a thread holds of one step of the operand at `position`.
    pub fn operand_elements(&self, position: usize) -> u32 {
        let repeats = [OPERAND_DIMS[position], Batch, K].map(|dim| self.repeats[dim]);
        product(&repeats).saturating_mul(self.atom.map_or(1, |atom| atom.operand(position).layout.size(Reg)))
    }

    fn spread(&self, fragment: Option<&Layout>, dims: [Dim; 3]) -> RegisterLayout {
        let mut layout = Layout::default();
        for (digit, _) in fragment.into_iter().flat_map(Layout::digits) {
            layout = match digit.to {
                Some(to) if digit.stride < self.run(to) => layout.with(digit.from, [(digit.size, to, digit.stride)]),
                Some(to) => layout.with(digit.from, [(digit.size, to, digit.stride * self.interleave[to])]),
                None => layout.replicated(digit.from, digit.size),
            };
        }
        layout = layout.clone().replicated(Thread, self.atom_threads() / layout.size(Thread));
        // Scalar threads take turns, so that neighbours touch neighbouring memory. Larger atoms take one block each.
        let strides = |dim: Dim| match (self.shape(dim) * self.interleave[dim], self.atom.is_none() || dim == K) {
            (unit, true) => (unit, unit * self.atoms[dim]),
            (unit, false) => (self.shape(dim) * self.repeats[dim], unit),
        };
        for &dim in &self.atom_order {
            layout = match dims.contains(&dim) {
                true => layout.with(Thread, [(self.atoms[dim], dim, strides(dim).0)]),
                false if dim == K => layout.with(Thread, [(self.atoms[K], Partial, 1)]),
                false => layout.replicated(Thread, self.atoms[dim]),
            };
        }
        let fragment = dims.into_iter().fold(layout, |layout, dim| {
            let together = self.interleave[dim];
            layout.with(Reg, [(together, dim, self.run(dim)), (self.repeats[dim] / together, dim, strides(dim).1)])
        });
        RegisterLayout::new(fragment, &self.groups)
    }
}

/// The indices of a group that a tile spreads over, least significant first.
///
/// Rows and columns follow the result, so that stores are wide, unless `for_operand` lets the operand's contiguous
/// index lead. The reduction follows the larger operand that is contiguous along it.
fn group_order(nest: &Nest, of: &Product, dim: Dim, tile: &[u32], for_operand: bool) -> Vec<IndexId> {
    let source = |position: usize| nest.source(&of.operands[position]);
    let contiguous = |position: usize| nest.innermost(source(position)).filter(|&index| of.groups[index] == dim);
    let larger = nest.larger_operand(of);
    let guide = (0..of.operands.len())
        .min_by_key(|&position| (contiguous(position).is_none(), position != larger))
        .unwrap_or(0);
    let mut order = nest.setting.memory_order(if dim == K { source(guide) } else { nest.result() }, of.group(dim));
    if for_operand {
        order.sort_by_key(|&index| Some(index) != contiguous(guide));
    }
    tiled(order, tile)
}

/// Those of `order` that the tile spreads over; if there is none, the first, which any padding then extends.
fn tiled(order: Vec<IndexId>, tile: &[u32]) -> Vec<IndexId> {
    let spread: Vec<_> = order.iter().copied().filter(|&index| tile[index] > 1).collect();
    if spread.is_empty() { order.into_iter().take(1).collect() } else { spread }
}
