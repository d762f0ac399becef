//! The numbers by which the [correction](super::Correction) tells kernels apart.
//!
//! Its trees only compare a feature with a threshold, so a feature needs no scaling. Most are shares or ratios, which mean
//! the same for a problem of another size.

use super::model::Bounds;
use super::profile::{Multiplier, Profile};
use super::reuse::Reuse;
use super::step::Step;
use super::traffic::Footprint;
use super::{LINE, SECTOR, Traffic};
use crate::contraction::Store;
use crate::expression::IndexId;
use crate::layout::Dim::{self, Batch, K, M, N};
use crate::plan::gpu::Plan;
use crate::plan::gpu::loops::PlannedOperand;
use crate::plan::nest::Loop;
use crate::plan::product::Operand;
use crate::tile::TensorCopy;
use itertools::Itertools;

/// The bytes of a page of the device's memory.
const PAGE: f64 = 2.0 * 1024.0 * 1024.0;

/// A planned kernel of one loop, and what the model has found out about it.
pub(super) struct Kernel<'a> {
    pub plan: &'a Plan,
    pub traffic: &'a Traffic<'a>,
    pub reuse: &'a Reuse,
    pub profile: &'a Profile,
    pub bounds: &'a Bounds,
}

type OfKernel = (&'static str, fn(&Kernel) -> f64);
type Of<Part> = (&'static str, fn(&Kernel, Part) -> f64);
type OfTensor = (&'static str, fn(&Kernel, &Footprint) -> f64);
type OfOperand = (&'static str, fn(PlannedOperand) -> f64);

const KERNEL: &[OfKernel] = &[
    // What bounds the time.
    ("cycles", |it| it.cycles()),
    ("kernel", |it| it.bounds.cycles / it.cycles()),
    ("memory", |it| it.bounds.memory / it.cycles()),
    ("cache", |it| it.bounds.cache / it.cycles()),
    ("busy", |it| it.bounds.busy / it.cycles()),
    ("waiting", |it| it.bounds.waiting / it.cycles()),
    ("epilogues", |it| it.bounds.epilogues / it.cycles()),
    ("shared", |it| it.profile.shared / it.bytes()),
    ("shared_apart", |it| it.profile.shared_apart / it.bytes()),
    ("before", |it| it.profile.before / it.bytes()),
    ("after", |it| it.profile.after / it.bytes()),
    // The launch.
    ("tiles", |it| it.profile.tiles),
    ("filled", |it| it.profile.tiles / it.profile.tiles.ceil()),
    ("last_round", |it| it.profile.tiles / it.together() / (it.profile.tiles / it.together()).ceil()),
    ("resident", |it| it.profile.resident),
    ("together", |it| it.together()),
    ("waves", |it| it.profile.waves),
    ("unit_waves", |it| it.profile.waves * it.together()),
    ("producers", |it| it.profile.producer_waves),
    ("persistent", |it| it.profile.is_persistent.into()),
    ("cluster", |it| it.plan.order.cluster_size().into()),
    ("band", |it| it.plan.order.band.into()),
    ("ways", |it| it.plan.order.split.ways().into()),
    ("interleaved", |it| it.plan.schedule.split_k.is_some_and(|split| split.interleaved).into()),
    ("adjacent", |it| it.plan.schedule.split_k.is_some_and(|split| split.adjacent).into()),
    ("registers", |it| f64::from(it.plan.resources.registers) / f64::from(it.plan.resources.register_limit)),
    ("accumulators", |it| it.plan.tiling().accumulators().into()),
    ("shared_bytes", |it| f64::from(it.plan.resources.shared_bytes) * it.profile.resident),
    // The loop.
    ("async", |it| (it.profile.multiplier == Multiplier::Async).into()),
    ("atom_n", |it| it.plan.tiling().shape(N).into()),
    ("atom_k", |it| it.plan.tiling().shape(K).into()),
    ("steps", |it| it.profile.loops[0].steps),
    ("step", |it| it.bounds.step),
    ("stages", |it| it.profile.loops[0].stages.unwrap_or(0.0)),
    ("reads_ahead", |it| it.profile.loops[0].pipeline.reads_ahead().into()),
    ("in_flight", |it| it.step().received.sectors * it.profile.loops[0].stages.unwrap_or(1.0) * it.together()),
    ("copy_load", |it| it.step().copy_load),
    ("math", |it| it.in_steps(it.step().math)),
    ("math_instructions", |it| it.in_steps(it.step().math_instructions)),
    ("promoting", |it| it.in_steps(it.step().promotion_instructions)),
    ("decoding", |it| it.in_steps(it.step().decode_instructions)),
    ("conversions", |it| it.in_steps(it.step().conversions)),
    ("descriptors", |it| it.in_steps(it.step().descriptor_wavefronts)),
    ("read_wavefronts", |it| it.in_steps(it.step().read_wavefronts)),
    ("reads", |it| it.in_steps(it.step().read_instructions)),
    ("copy_wavefronts", |it| it.in_steps(it.step().copy_wavefronts)),
    ("async_copies", |it| it.in_steps(it.step().async_copies)),
    ("narrow_copies", |it| it.in_steps(it.step().narrow_copies)),
    ("register_copies", |it| it.in_steps(it.step().register_copies)),
    ("direct_wavefronts", |it| it.in_steps(it.step().direct_wavefronts)),
    ("direct_loads", |it| it.in_steps(it.step().direct_loads)),
    ("boxes", |it| it.in_steps(it.step().tma_boxes)),
    ("box_rows", |it| it.in_steps(it.step().tma_rows)),
    ("box_fills", |it| it.in_steps(it.step().tma_fills)),
    ("box_crossings", |it| it.in_steps(it.step().tma_crossings)),
    ("box_edges", |it| it.in_steps(it.step().tma_edges)),
    ("received", |it| it.in_steps(it.step().received.sectors)),
    ("received_lines", |it| it.in_steps(it.step().received.lines)),
    ("requested", |it| it.in_steps(it.step().requested.sectors)),
    ("distinct", |it| it.in_steps(it.step().distinct.sectors)),
    // The epilogue.
    ("joins", |it| it.in_tiles(it.profile.epilogue.joins)),
    ("operations", |it| it.in_tiles(it.profile.epilogue.operations)),
    ("direct_stores", |it| it.in_tiles(it.profile.epilogue.direct_stores)),
    ("staged_stores", |it| it.in_tiles(it.profile.epilogue.staged_stores)),
    ("subtiles", |it| it.in_tiles(it.profile.epilogue.subtiles)),
    ("shared_subtiles", |it| it.in_tiles(it.profile.epilogue.shared_subtiles)),
    ("stored", |it| it.in_tiles(it.profile.epilogue.touched.sectors)),
    ("stored_lines", |it| it.in_tiles(it.profile.epilogue.touched.lines)),
    ("store_sectors", |it| it.profile.epilogue.touched.sectors * SECTOR / it.profile.epilogue.bytes.max(1.0)),
    ("store_lines", |it| it.profile.epilogue.touched.lines * LINE / it.profile.epilogue.bytes.max(1.0)),
];

const DIMS: [(&str, Dim); 4] = [("m", M), ("n", N), ("k", K), ("batch", Batch)];
const DIM: &[Of<Dim>] = &[
    ("tile", |it, dim| it.plan.tiling().size(dim).into()),
    ("even", |it, dim| it.plan.tiling().size(dim).trailing_zeros().into()),
    ("waves", |it, dim| it.plan.tiling().atoms[dim].into()),
    ("repeats", |it, dim| it.plan.tiling().repeats[dim].into()),
    ("tiles", |it, dim| it.tiles(dim)),
    ("used", |it, dim| it.plan.nest.volume(dim) / it.tiles(dim) / f64::from(it.plan.tiling().size(dim))),
];

/// The larger operand, the smaller one, and the result.
const TENSORS: [&str; 3] = ["a", "b", "c"];
const TENSOR: &[OfTensor] = &[
    ("share", |it, tensor| tensor.bytes / it.bytes()),
    ("of_cache", |it, tensor| tensor.bytes / it.profile.speeds.cache as f64),
    ("element", |_, tensor| tensor.access.tensor.element.bytes().into()),
    ("tile", |it, tensor| tensor.tile_bytes(it.tile())),
    ("run", |it, tensor| it.run(tensor)),
    ("joint_run", |it, tensor| tensor.run(|index| it.reuse.together[index])),
    ("run_to_next", |it, tensor| {
        let goes_on = |index| Some(index) == it.first_walked() || it.plan.nest.is_reduced(index);
        tensor.run(|index| if goes_on(index) { u32::MAX } else { it.tile()[index] })
    }),
    ("moves", |it, tensor| it.first_walked().is_some_and(|index| tensor.stride(index) > 0.0).into()),
    ("along_k", |it, tensor| tensor.order.first().is_some_and(|&index| it.plan.nest.is_reduced(index)).into()),
    ("sectors", |it, tensor| tensor.touched(it.tile(), SECTOR, it.run(tensor)).sectors),
    ("lines", |it, tensor| tensor.touched(it.tile(), LINE, it.run(tensor)).lines),
    ("pages", |it, tensor| it.pages(tensor, it.tile())),
    ("joint_pages", |it, tensor| it.pages(tensor, &it.reuse.together)),
    ("even_stride", |it, tensor| {
        let strides = tensor.order.iter().filter(|&&index| it.tile()[index] > 1).map(|&index| tensor.stride(index));
        strides.into_iter().find(|&stride| stride > it.run(tensor)).map_or(0, |it| (it as u64).trailing_zeros()).into()
    }),
];
const OPERAND: &[OfOperand] = &[
    ("position", |it| it.position as f64),
    ("pitch", |it| it.plan.tma.as_ref().map_or(0, TensorCopy::pitch).into()),
    ("multicast", |it| it.plan.tma.as_ref().is_some_and(|copy| copy.slice.is_some()).into()),
    ("direct", |it| it.plan.shared.is_none().into()),
    ("vector", |it| it.plan.copy.vector.into()),
    ("conflicts", |it| it.plan.conflicts.into()),
];

/// The name of each feature, in the order of their values.
pub fn feature_names() -> Vec<String> {
    fn each<'a, T>(parts: &'a [&str], table: &'a [(&str, T)]) -> impl Iterator<Item = String> {
        parts.iter().flat_map(move |part| table.iter().map(move |(name, _)| format!("{part}.{name}")))
    }
    let (kernel, dims) = (KERNEL.iter().map(|(name, _)| (*name).to_owned()), DIMS.map(|(name, _)| name));
    kernel.chain(each(&dims, DIM)).chain(each(&TENSORS, TENSOR)).chain(each(&TENSORS[..2], OPERAND)).collect()
}

impl Kernel<'_> {
    /// Whether it is one product, sum or copy of whole tensors, with a light epilogue. Trees only guess about any other.
    pub fn is_like_those_timed(&self) -> bool {
        let nest = &self.plan.nest;
        let is_stored = |operand: &&Operand| operand.is_decoded || operand.value.reads().len() == 1;
        let is_light =
            |store: &Store| store.value.reads().iter().all(|read| !nest.free().all(|index| read.uses(index)));
        nest.loops.iter().flat_map(Loop::reductions).count() == 1
            && nest.setting.ragged.is_empty()
            && nest.operands().iter().all(|operand| is_stored(operand) && operand.value.lookups().is_empty())
            && matches!(&nest.stores[..], [store] if is_light(store))
    }

    pub fn features(&self) -> Vec<f32> {
        let operands = self.plan.loops().flat_map(|each| each.operands()).zip(&self.traffic.operands[0]);
        let size = |(_, tensor): &(_, &Footprint)| (tensor.bytes.to_bits(), tensor.tile_bytes(self.tile()).to_bits());
        let (b, a) = operands.minmax_by_key(size).into_option().expect("a product has an operand");
        let kernel = KERNEL.iter().map(|(_, feature)| feature(self));
        let dims = DIMS.into_iter().cartesian_product(DIM).map(|((_, dim), (_, feature))| feature(self, dim));
        let tensors = [a.1, b.1, &self.traffic.results[0]].into_iter().cartesian_product(TENSOR);
        let tensors = tensors.map(|(tensor, (_, feature))| feature(self, tensor));
        let paths = [a.0, b.0].into_iter().cartesian_product(OPERAND).map(|(operand, (_, feature))| feature(operand));
        kernel.chain(dims).chain(tensors).chain(paths).map(|value| value as f32).collect()
    }

    fn cycles(&self) -> f64 {
        self.bounds.seconds * self.profile.speeds.clock
    }

    fn bytes(&self) -> f64 {
        (self.profile.read.bytes + self.profile.written.bytes).max(1.0)
    }

    fn together(&self) -> f64 {
        self.profile.resident.min(self.profile.tiles.ceil())
    }

    fn step(&self) -> &Step {
        &self.profile.loops[0].step
    }

    /// A `count` for each tile, as one for each cycle of the busiest unit.
    fn in_tiles(&self, count: f64) -> f64 {
        count * self.profile.tiles.ceil() / self.cycles()
    }

    fn in_steps(&self, count: f64) -> f64 {
        self.in_tiles(count * self.profile.loops[0].steps)
    }

    fn tile(&self) -> &[u32] {
        &self.plan.tiling().tile
    }

    fn tiles(&self, dim: Dim) -> f64 {
        self.traffic.count(self.tile(), self.plan.nest.product().group(dim))
    }

    fn run(&self, tensor: &Footprint) -> f64 {
        tensor.run(|index| self.tile()[index])
    }

    /// The index along which neighbouring work-groups differ.
    fn first_walked(&self) -> Option<IndexId> {
        let has_tiles = |&index: &IndexId| self.plan.nest.extent(index) > self.tile()[index].into();
        self.plan.order.indices.iter().copied().find(has_tiles)
    }

    /// About how many pages a box of `extents` touches.
    fn pages(&self, tensor: &Footprint, extents: &[u32]) -> f64 {
        let along = |&index: &IndexId| {
            let count = self.plan.nest.extent(index).min(extents[index].into()) as f64;
            (count * tensor.stride(index).min(PAGE) / PAGE).max(1.0)
        };
        tensor.order.iter().map(along).product()
    }
}
