//! The general kernels of a GPU. A tile has one value of all but the innermost indices of each group.

use super::form::Group::{Batch, Column, Reduced, Row};
use super::form::Kind::{Across, Dot, Map, Matrix};
use super::form::Name::{Large, Line, Long, Medium, Square, Usual};
use super::form::{Axis, Class, Contiguity, Form, Group, LARGEST_REPACKED, RESULT};
use super::table::{self, Table, Types, pieces};
use crate::expression::{Index, tile_count};
use crate::facts::Facts;
use crate::range::Range;
use crate::schedule::Transport::Direct;
use crate::schedule::{Instruction, Schedule, SplitK};
use crate::target::{Family, Target, VECTOR_BYTES};
use einsmith_grammar::limits::RANK;
use einsmith_runtime::{Element, HostExpr, fork};
use itertools::Itertools;
use std::sync::LazyLock;

static CLASSES: LazyLock<Vec<Class>> = LazyLock::new(|| {
    let none = &[][..];
    let map = |rank| {
        let sides = &[(8, 64), (8, 64), (4, 16), (2, 16)];
        Class::new(Map, Usual, [sides, none, none, none], [rank, 0, 0, 0]).threads(&[("b0", 8), ("b1", 8), ("b2", 4)])
    };
    vec![
        Class::new(Matrix, Usual, [none, &[(32, 384)], &[(64, 256)], &[(32, 384)]], [3, 1, 2, 1]),
        // These two have so few indices that the tensor memory accelerator can load them.
        Class::new(Matrix, Medium, [none, &[(64, 1024)], &[(64, 1024)], &[(64, 1024)]], [1, 1, 1, 1]),
        Class::new(Matrix, Large, [none, &[(128, 4096)], &[(32, 2048)], &[(128, 4096)]], [1, 1, 1, 1]),
        Class::new(Matrix, Long, [none, &[(32, 64)], &[(64, 16384)], &[(32, 64)]], [1, 1, 2, 1]).split(16),
        // Tensors with many short axes need a tile that spans several.
        Class::new(Across, Usual, [&[(8, 64), (4, 64)], none, &[(12, 16), (8, 16)], none], [4, 0, 3, 0]).threads(&[
            ("b0", 8),
            ("b1", 4),
            ("k0", 4),
            ("k1", 2),
        ]),
        Class::new(Dot, Usual, [&[(1, 64)], none, &[(16, 64), (16, 16), (4, 16)], none], [4, 0, 4, 0])
            .threads(&[("k0", 16), ("k1", 16)]),
        Class::new(Across, Line, [&[(32, 4096)], none, &[(128, 4096)], none], [2, 0, 1, 0])
            .threads(&[("b0", 32), ("k0", 8)]),
        Class::new(Across, Long, [&[(128, 4096)], none, &[(64, 4096)], none], [2, 0, 1, 0])
            .threads(&[("b0", 32), ("k0", 8)])
            .split(16),
        Class::new(Dot, Line, [&[(4, 4096)], none, &[(512, 2048)], none], [2, 0, 1, 0])
            .threads(&[("b0", 4), ("k0", 32)]),
        Class::new(Dot, Long, [&[(1, 2)], none, &[(2048, 1 << 21)], none], [2, 0, 2, 0])
            .threads(&[("k0", 256)])
            .split(256),
        Class::new(Map, Line, [&[(1024, 1 << 20)], none, none, none], [2, 0, 0, 0]),
        Class::new(Map, Square, [&[(32, 1024), (32, 1024)], none, none, none], [4, 0, 0, 0]),
        map(8),
        map(24),
        map(RANK),
    ]
});

/// What a kernel other than the usual ones must save. Less would not show beside the host's time for a call, and each
/// kernel that a program uses must be compiled.
const LEAST_SAVING: f64 = 0.3e-6;
const LAUNCH_SECONDS: f64 = 2e-6;
/// The work-groups of one launch that every device starts, whatever their size.
const MOST_GROUPS: i64 = 1 << 21;
/// The bytes that one access to memory fetches at least, and those that a unit gets in a cycle.
const SECTOR: f64 = 32.0;
const BYTES_PER_CYCLE: f64 = 40.0;
/// The cycles that a work-group waits at its start and end, and in each step, and how many on a unit wait together.
const WAITS: [f64; 2] = [1000.0, 500.0];
const RESIDENT: u32 = 6;
/// The cycles that each index adds to finding a tile.
const INDEX: f64 = 80.0;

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
            (Matrix, Medium) if !types.is_narrow => return None,
            (Matrix, _) => [&[rows, reduced], &[columns, reduced], &[columns]],
            (Across | Dot, Usual) => [&[]; 3],
            (Across, _) => [&[0], &[], &[]],
            (Dot, _) => [&[reduced], &[reduced], &[]],
            (Map, Line) => [&[0]; 3],
            (Map, Square) => [&[0, 1], &[0, 1], &[0]],
            (Map, _) => [&[]; 3],
        };
        let mut unit = [None; 3];
        for (tensor, _) in form.tensors().filter(|(tensor, _)| !choices[*tensor].is_empty()) {
            unit[tensor] = choices[tensor].iter().copied().find(|&index| axes[index].strides[tensor] == 1);
            // One kernel serves all the other layouts, or there would be too many.
            if unit[tensor].is_none() {
                return (!matches!(class.name, Medium | Large)).then(Contiguity::default);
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
        let is_aligned = gains && form.tensors().all(is_whole);
        // Narrow operands reach the quick ways of loading only from aligned rows.
        let repacks = matches!(class.name, Medium | Large) && types.is_narrow && !is_aligned;
        if repacks && axes.iter().any(|axis| axis.extent > LARGEST_REPACKED) {
            return None;
        }
        // A kernel that goes straight to memory gains from a known stride only by vectors.
        let is_direct = class.kind != Matrix && class.name != Square;
        Some(if is_direct && !is_aligned { Contiguity::default() } else { Contiguity { unit, is_aligned, repacks } })
    }

    fn seconds(&self, form: &Form, types: Types, axes: &[Axis], bytes: f64) -> f64 {
        let (class, speeds, [tiles, _]) = (form.class, self.target.speeds, table::tiles(form.class, axes));
        let groups = tiles[Batch as usize] * tiles[Row as usize] * tiles[Column as usize] * f64::from(class.ways);
        if groups > MOST_GROUPS as f64 {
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
        let (is_repacked, is_whole) = (form.contiguity.repacks, form.contiguity.is_aligned);
        let least = if is_whole || is_repacked {
            1
        } else if types.is_narrow {
            16
        } else {
            8
        };
        let moving = |tensor: usize| {
            let each =
                form.elements[tensor].map_or(0.0, |it| (SECTOR / runs[tensor]).max(it.bytes().max(least).into()));
            elements[tensor] * each / BYTES_PER_CYCLE
        };
        let rate = match (class.kind, class.name) {
            (Matrix, Medium | Large) => 0.8 * self.peak(types, true),
            (Matrix, _) => 0.4 * self.peak(types, is_whole),
            _ => f64::from(speeds.f32_rate) / 16.0,
        };
        let group =
            steps * (moving(0) + moving(1)).max(volume / rate) + moving(RESULT) + INDEX / 2.0 * axes.len() as f64;
        let busy = pieces(groups as i64, self.units) * group;
        let waiting =
            pieces(groups as i64, self.units * RESIDENT) * (WAITS[0] + steps * WAITS[1] + INDEX * axes.len() as f64);
        // A join costs the host a launch, and a workspace.
        let joining = if class.ways > 1 {
            2.0 * LAUNCH_SECONDS + groups * elements[RESULT] * 8.0 / speeds.bandwidth
        } else {
            0.0
        };
        let repacking = if is_repacked { 2.0 * LAUNCH_SECONDS + 2.0 * bytes / speeds.bandwidth } else { 0.0 };
        let rarity = if class.name == Usual { 0.0 } else { LEAST_SAVING };
        LAUNCH_SECONDS
            + joining
            + repacking
            + rarity
            + (busy.hypot(waiting) / speeds.clock).max(bytes / speeds.bandwidth)
    }

    fn floor(&self, types: Types, terms: f64, bytes: f64) -> f64 {
        let (speeds, cycles) = (self.target.speeds, terms / self.peak(types, true) / f64::from(self.units));
        LAUNCH_SECONDS + (cycles.max(WAITS[0]) / speeds.clock).max(bytes / speeds.bandwidth)
    }

    /// With a bound on the tiles, a work-group has just one, and finds it in 32 bits.
    fn facts(&self, form: &Form) -> Facts {
        let (class, mut facts) = (form.class, form.facts());
        let index = |(position, name)| Index { name, extent: HostExpr::Extent(position) };
        let (indices, tile) =
            (class.names().into_iter().enumerate().map(index).collect_vec(), class.slots.iter().map(|slot| slot.tile));
        let groups = tile_count(&indices, order(class), &tile.collect_vec()) * i64::from(class.ways);
        facts.assume(groups, Range::between(1, MOST_GROUPS));
        facts
    }

    fn schedule(&self, form: &Form) -> Schedule {
        let (class, mut tile, names) = (form.class, table::tile(form.class), form.class.names());
        // The compiler knows best how long a step the instruction wants, and how large a tile the registers hold.
        match class.name {
            Medium => tile.retain(|(name, _)| name != "k0"),
            Large => tile.retain(|(_, side)| *side == 1),
            _ => {}
        }
        let operands = || ["A", "B"].map(str::to_owned).into_iter().take(form.tensors().count() - 1);
        let repack =
            operands().zip(form.contiguity.unit).filter_map(|(name, index)| Some((name, names[index?].clone())));
        let split_k = (class.kind != Map).then_some(SplitK { ways: class.ways, ..SplitK::default() });
        let (is_direct, fma) = (!class.threads.is_empty(), Instruction { family: Family::Fma, shape: None });
        let is_flat = matches!(class.name, Medium | Large);
        Schedule {
            tile,
            threads: class.threads.iter().map(|&(name, count)| (name.to_owned(), count)).collect(),
            instruction: is_direct.then_some(fma),
            load: operands().filter(|_| is_direct && class.kind != Map).map(|name| (name, Direct)).collect(),
            repack: repack.filter(|_| form.contiguity.repacks).collect(),
            order: order(class).filter(|_| !is_flat).map(|index| names[index].clone()).collect(),
            persistent: (!is_flat).then_some(0),
            // Producers pay only where operands pass through registers.
            producers: (!is_flat && !Types::of(form.elements).is_narrow).then_some(0),
            stream_k: split_k.map(|_| false),
            split_k,
            ..Schedule::default()
        }
    }
}

/// The indices along which work-groups advance, the fastest first.
fn order(class: &Class) -> impl Iterator<Item = usize> {
    [Column, Row, Batch].into_iter().flat_map(|group| class.indices(group))
}
