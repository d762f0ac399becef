//! Places a kernel's buffers in shared memory. This alone decides which of them overlap.
//!
//! The planner asks it how much memory a kernel needs, and lowering where each buffer is and whether memory is reused.
//! Memory is reused in two ways. The tiles of a ring's different fills lie over each other in a slot. And what is used
//! only after the last loop lies over what is used only until its end, unless producers are by then filling the rings
//! for the next tile.

use super::{RingId, Store, StorePath, TileId, TileKernel, TileStmt};
use crate::target::VECTOR_BYTES;
use einsmith_runtime::manifest::Storage;
use itertools::Itertools;
use std::cmp::Reverse;

/// The bytes of a barrier in shared memory (`mbarrier`).
pub const BARRIER_BYTES: u32 = 8;

/// What a buffer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Owner {
    /// A tile, in every slot of its ring if it has one.
    Tile(TileId),
    /// For each slot of a ring, the barrier that tells consumers that it is full.
    Full(RingId),
    /// For each slot of a ring, the barrier that tells producers that it is empty.
    Empty(RingId),
    /// The parts that threads exchange in the `Reduce` that writes this tile.
    Exchange(TileId),
    /// The results on their way to this tensor.
    Staging(Storage),
}

/// Where a buffer lies.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// What it is for.
    pub owner: Owner,
    /// Its start.
    pub offset: u64,
    /// The bytes from its start to its end. In a ring, the other tiles of each slot lie between.
    pub bytes: u64,
    /// What its start is a multiple of.
    pub align: u32,
    /// The bytes from one slot to the next.
    pub stride: u64,
}

/// A kernel's shared memory.
#[derive(Clone, Debug)]
pub struct SharedMemory {
    /// Its buffers.
    pub places: Vec<Place>,
    /// Its size.
    pub bytes: u64,
    /// Whether what follows the last loop reuses the memory of what precedes it. Threads must then meet between the two.
    pub is_reused: bool,
}

/// Buffers that are placed together, with offsets from the region's start.
struct Region {
    places: Vec<Place>,
    bytes: u64,
    align: u32,
    /// Whether it is used until the end of the last loop, and whether after that.
    is_live: [bool; 2],
}

/// The shared memory of `kernel`.
pub fn allocate(kernel: &TileKernel) -> SharedMemory {
    let mut regions = regions(kernel);
    // Each size is a multiple of its alignment, so the strictest first leaves no gaps.
    regions.sort_by_key(|region| (region.is_live != [true; 2], Reverse(region.align)));
    let (mut places, mut ends, mut is_own) = (Vec::new(), [0u64; 2], [false; 2]);
    for region in regions {
        let phases = (0..2).filter(|&phase| region.is_live[phase]).collect_vec();
        let start = phases.iter().map(|&phase| ends[phase]).max().unwrap_or(0).next_multiple_of(region.align.into());
        for &phase in &phases {
            ends[phase] = start + region.bytes;
            is_own[phase] |= phases.len() == 1;
        }
        places.extend(region.places.into_iter().map(|place| Place { offset: start + place.offset, ..place }));
    }
    SharedMemory { places, bytes: ends[0].max(ends[1]), is_reused: is_own == [true; 2] }
}

fn regions(kernel: &TileKernel) -> Vec<Region> {
    let last_loop = kernel.body.iter().rposition(|stmt| matches!(stmt, TileStmt::Loop(_)));
    let (early, late) = kernel.body.split_at(last_loop.map_or(0, |position| position + 1));
    let phases = [early, late].map(|phase| {
        let mut all = Vec::with_capacity(16);
        phase.iter().for_each(|stmt| stmt.append_to(&mut all));
        all
    });
    let live = |is_user: &dyn Fn(&TileStmt) -> bool| {
        phases.each_ref().map(|phase| kernel.threads.producers > 0 || phase.iter().any(|stmt| is_user(stmt)))
    };
    let alone = |owner, bytes: u32, align, is_live| {
        let place = Place { owner, offset: 0, bytes: bytes.into(), align, stride: 0 };
        Region { places: vec![place], bytes: bytes.into(), align, is_live }
    };
    let statements = phases.concat();
    let rings = || (0..kernel.rings.len() as u32).map(RingId);
    let mut regions = Vec::new();
    for ring in rings() {
        let is_user = |stmt: &TileStmt| matches!(stmt, TileStmt::Fill { ring: used, .. } | TileStmt::Release(used) if *used == ring);
        regions.extend(ring_regions(kernel, &statements, ring, live(&is_user)));
    }
    for (&id, tile) in kernel.tiles.iter().filter(|(_, tile)| tile.ring().is_none()) {
        let is_user = |stmt: &TileStmt| stmt.inputs().contains(&id) || stmt.outputs().contains(&id);
        regions
            .extend(tile.shared().map(|layout| alone(Owner::Tile(id), layout.bytes, layout.align(), live(&is_user))));
    }
    for &stmt in &statements {
        let is_live = || live(&|other| std::ptr::eq(other, stmt));
        match stmt {
            TileStmt::Store(Store { to, path: StorePath::Staged(staging), .. }) => {
                let owner = Owner::Staging(to.tensor.storage);
                regions.push(alone(owner, staging.bytes(), staging.layout.align(), is_live()));
            }
            TileStmt::Reduce { to, from, .. } if let bytes @ 1.. = exchange_bytes(kernel, *to, *from) => {
                regions.push(alone(Owner::Exchange(*to), bytes, VECTOR_BYTES, is_live()));
            }
            _ => {}
        }
    }
    for ring in rings().filter(|_| kernel.threads.producers > 0) {
        let barriers = |owner| alone(owner, BARRIER_BYTES * kernel.slots(ring), BARRIER_BYTES, [true; 2]);
        regions.extend([Owner::Full(ring), Owner::Empty(ring)].map(barriers));
    }
    regions
}

/// The smaller of two ways to lay out `ring`. With a region for each alignment, no slot has padding. With one region,
/// the tiles of all fills lie over each other, whatever their alignments.
fn ring_regions(kernel: &TileKernel, statements: &[&TileStmt], ring: RingId, is_live: [bool; 2]) -> Vec<Region> {
    let fills = statements.iter().filter(|stmt| matches!(stmt, TileStmt::Fill { ring: filled, .. } if *filled == ring));
    let place = |id: TileId| {
        let layout = kernel.tiles[&id].shared()?;
        Some(Place { owner: Owner::Tile(id), offset: 0, bytes: layout.bytes.into(), align: layout.align(), stride: 0 })
    };
    let sorted = |fill: &&TileStmt| {
        fill.outputs().into_iter().filter_map(place).sorted_by_key(|place| Reverse(place.align)).collect_vec()
    };
    let fills = fills.map(sorted).collect_vec();
    let region = |holds: &dyn Fn(&Place) -> bool| {
        let mut places = Vec::new();
        for fill in &fills {
            let mut end = 0;
            for &place in fill.iter().filter(|place| holds(place)) {
                places.push(Place { offset: end, ..place });
                end += place.bytes;
            }
        }
        let align = places.iter().map(|place| place.align).max().unwrap_or(1);
        let stride =
            places.iter().map(|place| place.offset + place.bytes).max().unwrap_or(0).next_multiple_of(align.into());
        let later_slots = u64::from(kernel.slots(ring) - 1) * stride;
        places.iter_mut().for_each(|place| (place.stride, place.bytes) = (stride, place.bytes + later_slots));
        Region { places, bytes: stride + later_slots, align, is_live }
    };
    let aligns = fills.iter().flatten().map(|place| place.align).unique();
    let apart = aligns.map(|align| region(&|place| place.align == align)).collect_vec();
    let is_smaller = |one: &Region| one.bytes < apart.iter().map(|region| region.bytes).sum();
    (apart.len() > 1).then(|| region(&|_| true)).filter(is_smaller).map_or(apart, |one| vec![one])
}

fn exchange_bytes(kernel: &TileKernel, to: TileId, from: TileId) -> u32 {
    let (to, from) = (&kernel.tiles[&to], &kernel.tiles[&from]);
    let Some((layout, source)) = to.registers().zip(from.registers()) else { return 0 };
    let joining = source.joining(layout, kernel.threads.consumers, kernel.target.wave);
    let elements = layout.registers().saturating_mul(super::ThreadDigit::count(&joining.others));
    (joining.exchanged_parts() * to.element.bytes())
        .saturating_mul(elements)
        .min(1 << 30)
        .next_multiple_of(VECTOR_BYTES)
}

impl SharedMemory {
    /// The position in [`SharedMemory::places`] of the buffer of `owner`, if it has one.
    pub fn position(&self, owner: Owner) -> Option<usize> {
        self.places.iter().position(|place| place.owner == owner)
    }
}
