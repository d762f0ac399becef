//! How each operand reaches the instruction: its layout in shared memory, and the best copy that can fill it.

use super::shared::{SWIZZLE_ROWS, SWIZZLE_SPANS, SharedTile, Sides, Touch};
use super::tensor_map::TensorCopy;
use super::tiling::{Feed, Tiling};
use crate::layout::Dim::{self, Axis, Batch, K};
use crate::plan::PlanError;
use crate::plan::nest::{Nest, SIDE_DIMS};
use crate::schedule::Transport;
use crate::setting::VECTOR_BYTES;
use einsmith_runtime::Element;
use num_integer::gcd;

/// The narrowest asynchronous copy, in bytes.
const NARROWEST_ASYNC: u32 = 4;

/// The path of one side.
#[derive(Clone, Debug)]
pub struct OperandPlan {
    /// The copy that is used.
    pub transport: Transport,
    /// Why each better one is not.
    pub refusals: Vec<(Transport, String)>,
    /// Its tile in shared memory, unless it is read directly.
    pub shared: Option<SharedTile>,
    /// The tile's extents, in the memory order of the largest tensor that it reads.
    pub sides: Sides,
    /// The elements along the first of those that a thread copies at once.
    pub run: u32,
    /// The boxes, for the copy engine.
    pub tensor_copy: Option<TensorCopy>,
    /// For an instruction that reads shared memory: whether K is not the contiguous direction there.
    pub transposed: bool,
    /// The bytes of a fragment that a thread reads at once.
    pub fragment_bytes: u32,
    /// The turns that the banks take for one read of a fragment.
    pub conflicts: u32,
}

/// What the schedule asks of one side.
#[derive(Clone, Copy)]
pub struct Wish {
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
    /// Takes the wished copy, or else the best that works.
    pub fn new(nest: &Nest, tiling: &Tiling, side: usize, wish: Wish) -> Result<OperandPlan, PlanError> {
        let (operand, lead) = (&nest.product.sides[side], nest.lead(side));
        let order = nest.setting.memory_order(lead, nest.spanned(side));
        let sides: Sides =
            order.into_iter().map(|index| (index, tiling.tile[index])).filter(|(_, side)| *side > 1).collect();
        let allowed = 1 << wish.vector.ilog2();
        let run =
            sides.first().map_or(1, |&(index, extent)| gcd(nest.setting.aligned_run(lead, index), extent).min(allowed));
        let mut plan = OperandPlan {
            transport: Transport::Direct,
            refusals: Vec::new(),
            shared: None,
            sides,
            run,
            tensor_copy: None,
            transposed: false,
            fragment_bytes: VECTOR_BYTES,
            conflicts: 1,
        };
        if wish.transport == Some(Transport::Direct) {
            return Ok(plan);
        }
        let boxes = match tiling.feeds[side] {
            Feed::Descriptor => plan.lay_out_panels(nest, tiling, side, wish.peers)?,
            _ => plan.lay_out_padded(nest, tiling, side),
        };
        let stored = plan.shared.as_ref().map_or(operand.value.element(), |tile| tile.element);
        let features = nest.setting.target.features;
        let obstacle = |transport: Transport| match transport {
            Transport::Registers | Transport::Direct => None,
            Transport::Tma if !features.tensor_copy => Some("the target has no tensor copy engine".to_owned()),
            Transport::Async if !features.async_copy => Some("the target has no asynchronous copy".to_owned()),
            _ if operand.plain().is_none() || stored != lead.tensor.element => {
                Some(format!("`{}` is computed or converted on its way", operand.name))
            }
            Transport::Tma if !wish.has_producers => Some("the copy engine is driven by producer threads".to_owned()),
            Transport::Tma => TensorCopy::obeys(wish.vector, stored).err().or(boxes.as_ref().err().cloned()),
            Transport::Async => plan.async_obstacle(nest, side, stored),
        };
        let mut refusals = Vec::new();
        let ladder = [Transport::Tma, Transport::Async, Transport::Registers];
        for transport in ladder.into_iter().filter(|&transport| wish.transport.is_none_or(|wished| wished == transport))
        {
            let Some(reason) = obstacle(transport) else {
                let tensor_copy = boxes.ok().filter(|_| transport == Transport::Tma);
                return Ok(OperandPlan { transport, refusals, tensor_copy, ..plan });
            };
            refusals.push((transport, reason));
        }
        let (_, reason) = refusals.swap_remove(0);
        Err(PlanError::refused("load", reason).help(format!("`load({}=registers)` can copy anything", operand.name)))
    }

    fn async_obstacle(&self, nest: &Nest, side: usize, element: Element) -> Option<String> {
        let aligned = (self.run * element.bytes()).min(nest.setting.facts.alignment(&nest.lead(side).tensor));
        let name = &nest.product.sides[side].name;
        (aligned < NARROWEST_ASYNC.max(element.bytes()))
            .then(|| format!("only {aligned} bytes of `{name}` are known to be aligned and contiguous"))
    }

    /// Lays the tile out as the instruction's descriptors need it, and returns the boxes that would fill it.
    fn lay_out_panels(
        &mut self,
        nest: &Nest,
        tiling: &Tiling,
        side: usize,
        peers: u32,
    ) -> Result<Result<TensorCopy, String>, PlanError> {
        let atom = tiling.atom.expect("only a matrix instruction has descriptors");
        let (element, own, lead) = ([&atom.a, &atom.b][side].element, SIDE_DIMS[side], nest.lead(side));
        let sides =
            |dim: Dim| -> Sides { tiling.orders[dim].iter().map(|&index| (index, tiling.tile[index])).collect() };
        let span =
            |elements: u32| SWIZZLE_SPANS.into_iter().find(|span| (elements * element.bytes()).is_multiple_of(*span));
        let across = span(gcd(sides(own)[0].1, tiling.shape(own)));
        let across = across.filter(|_| element.bytes() == 2 && tiling.leading_dim(nest, lead, element) == Some(own));
        let (inner, outer) = if across.is_some() { (sides(own), sides(K)) } else { (sides(K), sides(own)) };
        let Some(span) = across.or_else(|| span(inner[0].1)) else {
            let (name, unit) = (nest.name(inner[0].0), 32 / element.bytes());
            return Err(PlanError::refused(
                "tile",
                format!("{} needs a multiple of {unit} along `{name}`, not {}", atom.family, inner[0].1),
            ));
        };
        if self.sides.first().map(|(index, _)| *index) != Some(inner[0].0) {
            self.run = 1;
        }
        let tile = SharedTile::panels(element, &inner, &outer, span);
        let boxes = TensorCopy::new(nest, lead, &tile, [&inner, &outer], &tiling.tile, peers);
        (self.shared, self.transposed) = (Some(tile), across.is_some());
        Ok(boxes)
    }

    /// Lays the tile out in its tensor's own order, padded or swizzled for the threads that read it.
    fn lay_out_padded(&mut self, nest: &Nest, tiling: &Tiling, side: usize) -> Result<TensorCopy, String> {
        let (element, target) = (nest.product.sides[side].value.element(), nest.setting.target);
        let touch = match tiling.feeds[side] {
            Feed::Matrices { transposed } => rows_of_matrix(tiling, if transposed { K } else { SIDE_DIMS[side] }),
            _ => fragment_touch(
                tiling,
                &tiling.operand_layout(side),
                self.sides.first().map(|(index, _)| *index),
                element,
                target.wave,
            )
            .read_first(&target.limits),
        };
        let (run, banks) = ((self.run * element.bytes()).min(VECTOR_BYTES), target.limits.banks);
        let padded = SharedTile::padded(element, &self.sides, run, &touch, banks);
        let reads_rows = |inner: usize, outer: &[(usize, u32)]| match tiling.feeds[side] {
            Feed::Matrices { .. } => outer.first().is_some_and(|(_, rows)| rows.is_multiple_of(SWIZZLE_ROWS)),
            _ => tiling.atom.is_some() && touch.bytes == VECTOR_BYTES && nest.product.groups[inner] == K,
        };
        let swizzled = self.sides.split_first().filter(|(inner, outer)| reads_rows(inner.0, outer));
        let swizzled = swizzled.and_then(|(&inner, outer)| {
            let span = SWIZZLE_SPANS.into_iter().find(|span| (inner.1 * element.bytes()).is_multiple_of(*span))?;
            Some(SharedTile::panels(element, &[inner], outer, span))
        });
        let cost = |tile: &SharedTile| (tile.conflicts(&touch, banks), tile.bytes);
        let tile = swizzled.filter(|swizzled| cost(swizzled) < cost(&padded)).unwrap_or(padded);
        // A fragment takes neighbouring registers, so parts that were read together would be moved for each instruction.
        let has_runs = tiling.atom.is_some_and(|atom| [&atom.a, &atom.b][side].layout.size(Dim::Reg) > 1);
        let parts = if has_runs && element == Element::C128 { element.parts() } else { 1 };
        (self.fragment_bytes, self.conflicts) = (touch.bytes / parts, tile.conflicts(&touch, banks) * parts);
        self.shared = Some(tile);
        Err("the copy engine fills only the swizzled tiles of an instruction that reads shared memory".to_owned())
    }
}

/// What a load or store of an 8 x 8 matrix touches, when its rows lie along `dim`.
pub fn rows_of_matrix(tiling: &Tiling, dim: Dim) -> Touch {
    let row = |row| (0..tiling.tile.len()).map(|index| tiling.groups.apply(&[(dim, row)], Axis(index))).collect();
    Touch { coordinates: (0..8).map(row).collect(), bytes: VECTOR_BYTES }
}

/// What a sub-group touches when each thread moves its first vector of `layout`, in a tile contiguous along `inner`.
pub fn fragment_touch(
    tiling: &Tiling,
    layout: &crate::layout::Layout,
    inner: Option<usize>,
    element: Element,
    wave: u32,
) -> Touch {
    let coordinates = (0..wave.min(tiling.consumers())).map(|thread| tiling.coordinates(layout, thread, 0)).collect();
    let leads = |dim: &Dim| inner.is_some() && tiling.orders[*dim].first().copied() == inner;
    let mut run = 1;
    if let Some(dim) = [Dim::M, Dim::N, K, Batch].into_iter().find(leads) {
        let digits =
            || layout.digits().map(|(digit, _)| digit).filter(|digit| digit.from == Dim::Reg && digit.to == Some(dim));
        while let Some(digit) = digits().find(|digit| digit.stride == run) {
            run *= digit.size;
        }
    }
    let whole = inner.map_or(1, |index| gcd(run, tiling.tile[index]));
    Touch { coordinates, bytes: gcd(whole * element.bytes(), VECTOR_BYTES) }
}
