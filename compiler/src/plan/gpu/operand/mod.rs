//! How each operand reaches the instruction: its layout in shared memory, and the best copy that can fill it.

mod transposed;

use super::copies::{LADDER, Ladder, Refusals, swizzle_span, thread_copy};
use super::stored::{StoredRequest, StoredTile};
use super::tensor_map;
use super::tiling::{Feed, Tiling};
use crate::expression::IndexId;
use crate::layout::Dim::{self, Batch, Index, K, Thread};
use crate::layout::OPERAND_DIMS;
use crate::plan::nest::Nest;
use crate::plan::product::{Operand, Product};
use crate::plan::{PlanError, require};
use crate::schedule::Transport;
use crate::target::VECTOR_BYTES;
use crate::tile::{BankAccess, Extents, RegisterLayout, SWIZZLE_ROWS, SharedLayout, TensorCopy, ThreadCopy};
use einsmith_runtime::Element;
use itertools::Itertools;
use num_integer::gcd;

/// A row of fewer bytes takes TMA as long as one of these.
const SHORTEST_FULL_ROW: u32 = 128;
/// Half of the bytes of all banks. More padding would move a row no further from the one before it.
const MOST_PADDING: u32 = 64;

/// The path of one operand. If it is decoded, this is the path of the largest tensor that it reads.
#[derive(Clone, Debug)]
pub struct OperandPlan {
    /// The copy that is used.
    pub transport: Transport,
    /// Why each better one is not.
    pub refusals: Refusals,
    /// Its tile in shared memory, unless it is read directly.
    pub shared: Option<SharedLayout>,
    /// How threads would copy it, in the memory order of the largest tensor that it reads.
    pub copy: ThreadCopy,
    /// The boxes, for TMA.
    pub tma: Option<TensorCopy>,
    /// How it gets from there to the instruction.
    pub feed: Feed,
    /// For an instruction that reads shared memory: whether K is not the contiguous direction there.
    pub transposed: bool,
    /// The bytes of a fragment that a thread reads at once.
    pub fragment_bytes: u32,
    /// The cycles that the banks take for one read of a fragment.
    pub conflicts: u32,
}

/// An operand, and what the schedule asks of it.
#[derive(Clone, Copy)]
pub struct OperandRequest<'a> {
    /// The kernel.
    pub nest: &'a Nest,
    /// A product of the operand's loop.
    pub product: &'a Product,
    /// The tiling of that loop.
    pub tiling: &'a Tiling,
    /// The operand.
    pub operand: &'a Operand,
    /// 0 if it has the rows, and 1 if the columns.
    pub position: usize,
    /// How the instruction is fed with it.
    pub feed: Feed,
    /// The copy, if it is given.
    pub transport: Option<Transport>,
    /// The most elements in one access.
    pub vector: u32,
    /// Whether some threads do nothing but load.
    pub has_producers: bool,
    /// The work-groups that share its loads.
    pub peers: u32,
}

impl OperandRequest<'_> {
    /// The copies that may be used, the best first.
    fn transports(&self) -> &[Transport] {
        self.transport.as_ref().map_or(&LADDER, std::slice::from_ref)
    }
}

impl OperandPlan {
    /// Takes the copy that is asked for, or else the best that works.
    pub fn new(request: OperandRequest) -> Result<OperandPlan, PlanError> {
        let OperandRequest { nest, product, tiling, operand, position, feed, .. } = request;
        if feed == Feed::Decoded {
            return OperandPlan::decoded(request);
        }
        let source = nest.source(operand);
        let mut plan = OperandPlan {
            transport: Transport::Direct,
            refusals: Vec::new(),
            shared: None,
            copy: thread_copy(nest, source, product.spanned(position), &tiling.tile, request.vector),
            tma: None,
            feed,
            transposed: false,
            fragment_bytes: VECTOR_BYTES,
            conflicts: 1,
        };
        if request.transport == Some(Transport::Direct) {
            return Ok(plan);
        }
        let boxes = match feed {
            Feed::Descriptor => plan.lay_out_for_descriptors(request)?,
            Feed::TransposedByCopy | Feed::TransposedByLoads => plan.lay_out_for_transposing(request),
            _ => plan.lay_out_for_threads(request),
        };
        let stored = plan.shared.as_ref().map_or(operand.value.element(), |layout| layout.element);
        let filled = plan.shared.as_ref().map(|layout| (layout, tiling.consumers()));
        let ladder = Ladder { nest, source, copy: &plan.copy, filled, has_producers: request.has_producers };
        let chosen = ladder.first(request.transports(), |transport| match transport {
            Transport::Registers | Transport::Direct => Ok(None),
            _ if operand.plain().is_none() || stored != source.tensor.element => {
                Err(format!("`{}` is computed or converted on its way", operand.name))
            }
            Transport::Tma => tensor_map::obeys(request.vector, stored).and(boxes.clone()).map(Some),
            Transport::Async => Ok(None),
        });
        let help = || format!("`load({}=registers)` can copy anything", operand.name);
        let (transport, tma, refusals) = chosen.map_err(|reason| PlanError::refused("load", reason).help(help()))?;
        Ok(OperandPlan { transport, refusals, tma, ..plan })
    }

    fn decoded(request: OperandRequest) -> Result<OperandPlan, PlanError> {
        let OperandRequest { nest, tiling, operand, position, feed, vector, has_producers, peers, .. } = request;
        require!(!operand.value.reads().is_empty(), "decode", "`{}` reads no tensor", operand.name);
        let (read, readers) = (nest.source(operand), &tiling.operand_layout(position));
        let transports = request.transports();
        let request =
            StoredRequest { nest, read, tile: &tiling.tile, readers, transports, vector, has_producers, peers };
        let StoredTile { shared, transport, refusals, copy, tma, conflicts, .. } =
            StoredTile::new(request).map_err(|reason| PlanError::refused("load", reason))?;
        let (shared, fragment_bytes) = (Some(shared), read.tensor.element.bytes());
        Ok(OperandPlan { transport, refusals, shared, copy, tma, feed, transposed: false, fragment_bytes, conflicts })
    }

    /// Lays the tile out as the instruction's descriptors need it, and returns the boxes that would fill it.
    fn lay_out_for_descriptors(&mut self, request: OperandRequest) -> Result<Result<TensorCopy, String>, PlanError> {
        let OperandRequest { nest, tiling, operand, position, .. } = request;
        let atom = tiling.atom.expect("only a matrix instruction has descriptors");
        let (element, own, source) = (atom.operand(position).element, OPERAND_DIMS[position], nest.source(operand));
        let extents =
            |dim: Dim| -> Extents { tiling.orders[dim].iter().map(|&index| (index, tiling.tile[index])).collect() };
        let across = swizzle_span(gcd(extents(own)[0].1, tiling.shape(own)), element);
        let across = across.filter(|_| element.bytes() == 2 && tiling.leading_dim(nest, source, element) == Some(own));
        let (inner, outer) = if across.is_some() { (extents(own), extents(K)) } else { (extents(K), extents(own)) };
        let Some(span) = across.or_else(|| swizzle_span(inner[0].1, element)) else {
            let (name, unit) = (nest.name(inner[0].0), 32 / element.bytes());
            let reason = format!("{} needs a multiple of {unit} along `{name}`, not {}", atom.family, inner[0].1);
            return Err(PlanError::refused("tile", reason));
        };
        if self.copy.extents.first().map(|(index, _)| *index) != Some(inner[0].0) {
            self.copy.vector = 1;
        }
        let layout = SharedLayout::panels(element, &inner, &outer, span);
        let boxes = tensor_map::boxes(nest, source, &layout, [&inner, &outer], &tiling.tile, request.peers, false);
        (self.shared, self.transposed) = (Some(layout), across.is_some());
        Ok(boxes)
    }

    /// Lays the tile out for a feed that transposes, and says why no boxes fill it.
    fn lay_out_for_transposing(&mut self, request: OperandRequest) -> Result<TensorCopy, String> {
        let OperandRequest { nest, tiling, operand, position, feed, .. } = request;
        let (element, target) = (operand.value.element(), nest.setting.target);
        let (layout, access);
        if feed == Feed::TransposedByLoads {
            access = transposed::first_load(request);
            layout = transposed::by_loads(request, &self.copy, &access);
        } else {
            let (fragments, inner) = (tiling.operand_layout(position), tiling.orders[K].first().copied());
            access = fragment_access(tiling, &fragments, inner, element, target.wave).read_first(&target.limits);
            (layout, self.copy) = transposed::by_copy(request, &self.copy);
        }
        (self.fragment_bytes, self.conflicts) = (access.bytes, layout.conflicts(&access, target.limits.banks));
        self.shared = Some(layout);
        Err(format!("the rows of `{}` are in another order than in memory", operand.name))
    }

    /// Lays the tile out in its tensor's own order, padded or swizzled for the threads that read it, and returns the
    /// boxes that would fill it.
    fn lay_out_for_threads(&mut self, request: OperandRequest) -> Result<TensorCopy, String> {
        let OperandRequest { nest, product, tiling, operand, position, feed, .. } = request;
        let (element, target, extents) = (operand.value.element(), nest.setting.target, &self.copy.extents);
        let access = match feed {
            Feed::Matrices { transposed } => {
                rows_of_matrix(tiling, if transposed { K } else { OPERAND_DIMS[position] })
            }
            _ => {
                let inner = extents.first().map(|(index, _)| *index);
                fragment_access(tiling, &tiling.operand_layout(position), inner, element, target.wave)
                    .read_first(&target.limits)
            }
        };
        let (run, banks) = ((self.copy.vector * element.bytes()).min(VECTOR_BYTES), target.limits.banks);
        let padded = SharedLayout::padded(element, extents, run, &[&access], banks);
        let reads_rows = |inner: usize, outer: &[(usize, u32)]| match feed {
            Feed::Matrices { .. } => outer.first().is_some_and(|(_, rows)| rows.is_multiple_of(SWIZZLE_ROWS)),
            _ => tiling.atom.is_some() && access.bytes == VECTOR_BYTES && product.groups[inner] == K,
        };
        let (layout, boxes) = if request.transport == Some(Transport::Tma) {
            match filled_by_tma(request, extents, &access) {
                Ok((layout, boxes)) => (layout, Ok(boxes)),
                Err(reason) => (padded, Err(reason)),
            }
        } else {
            let rows = extents.split_first().filter(|(inner, outer)| reads_rows(inner.0, outer));
            let swizzled = rows.and_then(|(&inner, outer)| panels(element, inner, outer));
            let cost = |layout: &SharedLayout| (layout.conflicts(&access, banks), layout.bytes);
            let refusal = format!("threads read this tile, so TMA fills it only on `load({}=tma)`", operand.name);
            let swizzled = swizzled.into_iter().flat_map(|layout| layout.with_each_line(banks));
            (swizzled.min_by_key(cost).filter(|it| cost(it) < cost(&padded)).unwrap_or(padded), Err(refusal))
        };
        // A fragment takes neighbouring registers, so parts that were read together would be moved for each instruction.
        let has_runs = tiling.atom.is_some_and(|atom| atom.operand(position).layout.size(Dim::Reg) > 1);
        let parts = if has_runs && element == Element::C128 { element.parts() } else { 1 };
        (self.fragment_bytes, self.conflicts) = (access.bytes / parts, layout.conflicts(&access, banks) * parts);
        self.shared = Some(layout);
        boxes
    }
}

/// Panels with the widest swizzle that divides `inner`.
fn panels(element: Element, inner: (IndexId, u32), outer: &[(IndexId, u32)]) -> Option<SharedLayout> {
    Some(SharedLayout::panels(element, &[inner], outer, swizzle_span(inner.1, element)?))
}

/// The layout of a tile of `extents` that TMA can fill and that suits `access` best, and its boxes.
///
/// No swizzle spreads the fragments of an 8-byte type over the banks. Padding does, and TMA pads by loading longer rows.
fn filled_by_tma(
    request: OperandRequest,
    extents: &[(IndexId, u32)],
    access: &BankAccess,
) -> Result<(SharedLayout, TensorCopy), String> {
    let OperandRequest { nest, tiling, operand, peers, .. } = request;
    let (element, banks) = (operand.value.element(), nest.setting.target.limits.banks);
    let Some((&inner, outer)) = extents.split_first().filter(|(_, outer)| !outer.is_empty()) else {
        return Err(format!("the tile of `{}` has only one row", operand.name));
    };
    // Only the rows of one index are a pitch apart, so that is the one along which the threads differ.
    let differs = |index: IndexId| !access.coordinates.iter().map(|at| at[index]).all_equal();
    let spread = outer.iter().copied().sorted_by_key(|&(index, _)| !differs(index)).collect_vec();
    // TMA counts each part of a `c128` as an element.
    let (row, longest) = (inner.1 * element.bytes(), tensor_map::LONGEST_SIDE * element.bytes().min(8));
    let pitches = (row..=longest.min(row + MOST_PADDING)).step_by(VECTOR_BYTES as usize);
    let pitches = pitches.take_while(|pitch| pitch.is_multiple_of(VECTOR_BYTES));
    let rows = pitches.map(|pitch| (SharedLayout::rows(element, inner, &spread, pitch), &spread[..]));
    let cost = |(layout, _): &(SharedLayout, _)| {
        (layout.conflicts(access, banks), row.div_ceil(layout.pitch) * layout.pitch.max(SHORTEST_FULL_ROW))
    };
    let layouts = panels(element, inner, outer).map(|layout| (layout, outer)).into_iter().chain(rows);
    let mut refusal = format!(
        "the tile of `{}` has rows of {row} bytes, which is no multiple of 32, nor one of 16 up to {longest}",
        operand.name
    );
    for (layout, outer) in layouts.sorted_by_cached_key(cost) {
        let source = nest.source(operand);
        match tensor_map::boxes(nest, source, &layout, [&[inner], outer], &tiling.tile, peers, false) {
            Ok(boxes) => return Ok((layout, boxes)),
            Err(reason) => refusal = reason,
        }
    }
    Err(refusal)
}

/// What a load or store of an 8 x 8 matrix touches, when its rows lie along `dim`.
pub fn rows_of_matrix(tiling: &Tiling, dim: Dim) -> BankAccess {
    let row = |row| (0..tiling.tile.len()).map(|index| tiling.groups.apply(&[(dim, row)], Index(index))).collect();
    BankAccess { coordinates: (0..8).map(row).collect(), bytes: VECTOR_BYTES }
}

/// What a sub-group touches when each thread moves its first vector of `layout`, in a tile contiguous along `inner`.
pub fn fragment_access(
    tiling: &Tiling,
    layout: &RegisterLayout,
    inner: Option<usize>,
    element: Element,
    wave: u32,
) -> BankAccess {
    let coordinates = (0..wave.min(tiling.consumers()))
        .map(|thread| layout.coordinates(&[(Thread, thread)], 0..tiling.tile.len()))
        .collect();
    let leads = |dim: &Dim| inner.is_some() && tiling.orders[*dim].first().copied() == inner;
    let mut run = 1;
    if let Some(dim) = [Dim::M, Dim::N, K, Batch].into_iter().find(leads) {
        let digits = || {
            layout
                .fragment
                .digits()
                .map(|(digit, _)| digit)
                .filter(|digit| digit.from == Dim::Reg && digit.to == Some(dim))
        };
        while let Some(digit) = digits().find(|digit| digit.stride == run) {
            run *= digit.size;
        }
    }
    let whole = inner.map_or(1, |index| gcd(run, tiling.tile[index]));
    BankAccess { coordinates, bytes: gcd(whole * element.bytes(), VECTOR_BYTES) }
}
