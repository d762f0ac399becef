//! The general kernels of a GPU. A tile has one value of all but the innermost indices of each group.

use super::form::Group::{Batch, Column, Reduced, Row};
use super::form::Kind::{Across, Dot, Map, Matrix};
use super::form::Name::{Large, Line, Long, Square, Usual};
use super::form::{Axis, Class, Contiguity, Form, Group, RESULT};
use super::table::{self, Table, Types, pieces};
use crate::schedule::{Schedule, SplitK};
use crate::target::{Target, VECTOR_BYTES};
use einsmith_grammar::limits::RANK;
use einsmith_runtime::{Element, fork};
use std::sync::LazyLock;

static CLASSES: LazyLock<Vec<Class>> = LazyLock::new(|| {
    let none = &[][..];
    let map = |rank| Class::new(Map, Usual, [&[(8, 64), (8, 64), (4, 16), (2, 16)], none, none, none], [rank, 0, 0, 0]);
    vec![
        Class::new(Matrix, Usual, [none, &[(32, 384)], &[(32, 256)], &[(32, 384)]], [4, 1, 3, 1]),
        // The compiler chooses its tile. It has so few indices that the tensor memory accelerator can load it.
        Class::new(Matrix, Large, [none, &[(128, 4096)], &[(32, 2048)], &[(128, 4096)]], [1, 1, 1, 1]),
        Class::new(Matrix, Long, [none, &[(32, 64)], &[(32, 16384)], &[(32, 64)]], [2, 1, 2, 1]).split(32),
        Class::new(Across, Usual, [&[(32, 1024), (4, 64)], none, &[(8, 16)], none], [5, 0, 3, 0]),
        Class::new(Across, Long, [&[(128, 4096)], none, &[(32, 4096)], none], [4, 0, 2, 0]).split(32),
        Class::new(Dot, Usual, [&[(4, 4096)], none, &[(256, 2048)], none], [4, 0, 3, 0]),
        Class::new(Dot, Long, [&[(1, 2)], none, &[(2048, 1 << 21)], none], [4, 0, 2, 0]).split(256),
        Class::new(Map, Line, [&[(1024, 1 << 20)], none, none, none], [4, 0, 0, 0]),
        Class::new(Map, Square, [&[(32, 1024), (32, 1024)], none, none, none], [5, 0, 0, 0]),
        map(10),
        map(24),
        map(RANK),
    ]
});

const LAUNCH_SECONDS: f64 = 2.5e-6;
/// The work-groups of one launch that every device starts, whatever their size.
const MOST_GROUPS: f64 = (1 << 22) as f64;
/// The bytes that one access to memory fetches at least, and those that a unit gets in a cycle.
const SECTOR: f64 = 32.0;
const BYTES_PER_CYCLE: f64 = 40.0;
/// The cycles that a work-group waits at its start and end, and in each step, and how many on a unit wait together.
const WAITS: [f64; 2] = [1500.0, 400.0];
const RESIDENT: u32 = 6;

pub struct Gpu {
    pub target: &'static Target,
    pub units: u32,
}

impl Gpu {
    /// The terms of a matrix product that a unit sums in a cycle at best.
    fn peak(&self, types: Types, is_aligned: bool) -> f64 {
        let speeds = self.target.speeds;
        let rate = match types {
            Types { is_narrow: true, .. } => speeds.f32_rate * if is_aligned { 24 } else { 6 },
            Types { widest: 8, .. } => speeds.f64_rate * 2,
            _ => speeds.f32_rate,
        };
        f64::from(rate) / f64::from(types.parts.pow(2))
    }
}

impl Table for Gpu {
    fn classes(&self) -> &'static [Class] {
        fork::force(&CLASSES).as_slice()
    }

    fn grain(&self, class: &Class, _: Types, group: Group) -> i64 {
        class.slots[class.inner(group)].tile.into()
    }

    fn scatter(&self, _: &Class, _: Group) -> f64 {
        0.7
    }

    fn contiguity(&self, form: &Form, types: Types, axes: &[Axis], alignments: [u32; 3]) -> Option<Contiguity> {
        let class = form.class;
        let [rows, reduced, columns] = [Row, Reduced, Column].map(|group| class.inner(group));
        // The indices along which each tensor may be contiguous. The results of sums are too few to matter.
        let choices: [&[usize]; 3] = match (class.kind, class.name) {
            (Matrix, _) => [&[rows, reduced], &[columns, reduced], &[columns]],
            (Across | Dot, _) => [&[0, reduced], &[0, reduced], &[]],
            (Map, Line) => [&[0]; 3],
            (Map, Square) => [&[0, 1], &[0, 1], &[0]],
            (Map, _) => [&[]; 3],
        };
        let mut unit = [None; 3];
        for (tensor, _) in form.tensors().filter(|(tensor, _)| !choices[*tensor].is_empty()) {
            unit[tensor] = choices[tensor].iter().copied().find(|&index| axes[index].strides[tensor] == 1);
            // One kernel serves all the other layouts, or there would be too many.
            if unit[tensor].is_none() {
                return (class.name != Large).then(Contiguity::default);
            }
        }
        let is_whole = |(tensor, element): (usize, Element)| {
            let (Some(along), vector) = (unit[tensor], i64::from(VECTOR_BYTES / element.bytes())) else { return true };
            let is_whole = |index: usize| {
                let Axis { extent, strides } = axes[index];
                let step = if index == along { extent } else { strides[tensor] };
                extent == 1 || !class.slots[index].group.moves(tensor) || (step > 0 && step % vector == 0)
            };
            alignments[tensor] >= VECTOR_BYTES && (0..axes.len()).all(is_whole)
        };
        // Wide elements gain little from vectors, and one kernel then serves odd and even extents.
        let gains = unit[0].is_some() && (class.name == Large || types.widest * types.parts < 8);
        Some(Contiguity { unit, is_aligned: gains && form.tensors().all(is_whole) })
    }

    fn seconds(&self, form: &Form, types: Types, axes: &[Axis], bytes: f64) -> f64 {
        let (class, speeds, [tiles, _]) = (form.class, self.target.speeds, table::tiles(form.class, axes));
        let groups = tiles[Batch as usize] * tiles[Row as usize] * tiles[Column as usize] * f64::from(class.ways);
        if groups > MOST_GROUPS {
            return f64::INFINITY;
        }
        let steps = pieces(tiles[Reduced as usize].min(1e9) as i64, class.ways);
        let (mut volume, mut elements, mut runs) = (1.0, [1.0; 3], [1.0; 3]);
        for (index, (slot, axis)) in class.slots.iter().zip(axes).enumerate().filter(|(_, (slot, _))| slot.tile > 1) {
            let side = axis.extent.clamp(1, slot.tile.into()) as f64;
            volume *= f64::from(slot.tile);
            for tensor in (0..3).filter(|&tensor| axis.strides[tensor] != 0) {
                let followed = form.contiguity.unit[tensor].unwrap_or(class.inner(class.kind.lanes()));
                elements[tensor] *= side;
                runs[tensor] *= if index == followed && axis.strides[tensor] == 1 { side } else { 1.0 };
            }
        }
        let least = if form.contiguity.is_aligned { 1 } else { 4 };
        let moving = |tensor: usize| {
            let each =
                form.elements[tensor].map_or(0.0, |it| (SECTOR / runs[tensor]).max(it.bytes().max(least).into()));
            elements[tensor] * each / BYTES_PER_CYCLE
        };
        let rate = match (class.kind, class.name) {
            (Matrix, Large) => 0.8 * self.peak(types, form.contiguity.is_aligned),
            (Matrix, _) => 0.4 * self.peak(types, form.contiguity.is_aligned),
            _ => f64::from(speeds.f32_rate) / 16.0,
        };
        let group = steps * (moving(0) + moving(1)).max(volume / rate) + moving(RESULT) + 30.0 * axes.len() as f64;
        let busy = pieces(groups as i64, self.units) * group;
        let waiting = pieces(groups as i64, self.units * RESIDENT) * (WAITS[0] + steps * WAITS[1]);
        let launches = if class.ways > 1 { 2.0 } else { 1.0 };
        launches * LAUNCH_SECONDS + (busy.hypot(waiting) / speeds.clock).max(bytes / speeds.bandwidth)
    }

    fn floor(&self, types: Types, terms: f64, bytes: f64) -> f64 {
        let (speeds, cycles) = (self.target.speeds, terms / self.peak(types, true) / f64::from(self.units));
        LAUNCH_SECONDS + (cycles.max(WAITS[0]) / speeds.clock).max(bytes / speeds.bandwidth)
    }

    fn schedule(&self, form: &Form) -> Schedule {
        let (class, mut tile) = (form.class, table::tile(form.class));
        tile.retain(|(_, side)| class.name != Large || *side == 1);
        let split_k = (class.kind != Map).then_some(SplitK { ways: class.ways, ..SplitK::default() });
        Schedule { tile, split_k, stream_k: split_k.map(|_| false), ..Schedule::default() }
    }
}
