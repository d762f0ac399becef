//! How each operand reaches the instruction: its layout in shared memory, and the best copy that can fill it.

use super::copies::{NARROWEST_ASYNC, swizzle_span, thread_copy};
use super::stored::{StoredRequest, StoredTile};
use super::tensor_map;
use super::tiling::{Feed, Tiling};
use crate::layout::Dim::{self, Batch, Index, K, Thread};
use crate::layout::OPERAND_DIMS;
use crate::plan::nest::Nest;
use crate::plan::product::{Operand, Product};
use crate::plan::{PlanError, require};
use crate::schedule::Transport;
use crate::target::VECTOR_BYTES;
use crate::tile::{BankAccess, Extents, RegisterLayout, SWIZZLE_ROWS, SharedLayout, TensorCopy, ThreadCopy};
use einsmith_runtime::Element;
use num_integer::gcd;

/// The copies into shared memory, the best first.
pub const LADDER: [Transport; 3] = [Transport::Tma, Transport::Async, Transport::Registers];

/// The path of one operand. If it is decoded, this is the path of the largest tensor that it reads.
#[derive(Clone, Debug)]
pub struct OperandPlan {
    /// The copy that is used.
    pub transport: Transport,
    /// Why each better one is not.
    pub refusals: Vec<(Transport, String)>,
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
        let boxes = if feed == Feed::Descriptor {
            plan.lay_out_for_descriptors(request)?
        } else {
            plan.lay_out_for_threads(request)
        };
        let stored = plan.shared.as_ref().map_or(operand.value.element(), |layout| layout.element);
        let features = nest.setting.target.features;
        let aligned = (plan.copy.vector * stored.bytes()).min(nest.setting.facts.alignment(&source.tensor));
        let obstacle = |transport: Transport| match transport {
            Transport::Registers | Transport::Direct => None,
            Transport::Tma if !features.tma => Some("the target has no TMA".to_owned()),
            Transport::Async if !features.async_copy => Some("the target has no asynchronous copy".to_owned()),
            _ if operand.plain().is_none() || stored != source.tensor.element => {
                Some(format!("`{}` is computed or converted on its way", operand.name))
            }
            Transport::Tma if !request.has_producers => Some("TMA is driven by producer threads".to_owned()),
            Transport::Tma => tensor_map::obeys(request.vector, stored).err().or(boxes.as_ref().err().cloned()),
            Transport::Async => (aligned < NARROWEST_ASYNC.max(stored.bytes()))
                .then(|| format!("only {aligned} bytes of `{}` are known to be aligned and contiguous", operand.name)),
        };
        let mut refusals = Vec::new();
        for transport in
            LADDER.into_iter().filter(|&transport| request.transport.is_none_or(|given| given == transport))
        {
            let Some(reason) = obstacle(transport) else {
                let tma = boxes.ok().filter(|_| transport == Transport::Tma);
                return Ok(OperandPlan { transport, refusals, tma, ..plan });
            };
            refusals.push((transport, reason));
        }
        let (_, reason) = refusals.swap_remove(0);
        Err(PlanError::refused("load", reason).help(format!("`load({}=registers)` can copy anything", operand.name)))
    }

    fn decoded(request: OperandRequest) -> Result<OperandPlan, PlanError> {
        let OperandRequest { nest, tiling, operand, position, feed, vector, has_producers, peers, .. } = request;
        require!(!operand.value.reads().is_empty(), "decode", "`{}` reads no tensor", operand.name);
        let (read, readers) = (nest.source(operand), &tiling.operand_layout(position));
        let transports = request.transport.as_ref().map_or(&LADDER[..], std::slice::from_ref);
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
        let panels = |(&inner, outer): (&(usize, u32), &[_])| {
            Some(SharedLayout::panels(element, &[inner], outer, swizzle_span(inner.1, element)?))
        };
        let (layout, boxes) = if request.transport == Some(Transport::Tma) {
            // TMA cannot pad.
            let rows = extents.split_first().filter(|(_, outer)| !outer.is_empty());
            let layout = rows.and_then(panels);
            let boxes = layout.as_ref().map(|layout| {
                tensor_map::boxes(
                    nest,
                    nest.source(operand),
                    layout,
                    [&extents[..1], &extents[1..]],
                    &tiling.tile,
                    request.peers,
                    false,
                )
            });
            let refusal = || {
                Err(format!(
                    "the tile of `{}` does not have rows of a multiple of 32 bytes that TMA can fill",
                    operand.name
                ))
            };
            (layout.unwrap_or(padded), boxes.unwrap_or_else(refusal))
        } else {
            let swizzled = extents.split_first().filter(|(inner, outer)| reads_rows(inner.0, outer)).and_then(panels);
            let cost = |layout: &SharedLayout| (layout.conflicts(&access, banks), layout.bytes);
            let refusal = format!("threads read this tile, so TMA fills it only on `load({}=tma)`", operand.name);
            (swizzled.filter(|swizzled| cost(swizzled) < cost(&padded)).unwrap_or(padded), Err(refusal))
        };
        // A fragment takes neighbouring registers, so parts that were read together would be moved for each instruction.
        let has_runs = tiling.atom.is_some_and(|atom| atom.operand(position).layout.size(Dim::Reg) > 1);
        let parts = if has_runs && element == Element::C128 { element.parts() } else { 1 };
        (self.fragment_bytes, self.conflicts) = (access.bytes / parts, layout.conflicts(&access, banks) * parts);
        self.shared = Some(layout);
        boxes
    }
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
