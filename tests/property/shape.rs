//! The indices of a random contraction.

use super::{one_in, pick};
use fastrand::Rng;
use itertools::Itertools;

const LARGEST_RANK: usize = 6;
const SMALL: [i64; 12] = [1, 2, 2, 3, 3, 4, 5, 5, 7, 8, 11, 16];
const LARGE: [i64; 20] = [13, 17, 23, 24, 31, 32, 37, 40, 48, 61, 64, 67, 72, 97, 128, 131, 136, 192, 257, 264];

/// Where an index occurs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Group {
    /// In the first operand and the result.
    Rows,
    /// In the second operand and the result.
    Columns,
    /// In both operands.
    Reduced,
    /// Everywhere.
    Batch,
    /// In the first operand alone.
    Folded,
    /// In the result alone.
    Broadcast,
}

#[derive(Clone)]
pub struct Index {
    pub name: String,
    pub group: Group,
    pub extent: i64,
    /// Whether it is its group's first, which is usually the longest.
    pub leads: bool,
}

impl Index {
    pub fn is_reduced(&self) -> bool {
        matches!(self.group, Group::Reduced | Group::Folded)
    }
}

/// Indices whose extents multiply to at most `volume`. A `matrix` product has rows, columns and a reduction.
pub fn draw(rng: &mut Rng, matrix: bool, volume: i64) -> Vec<Index> {
    let is_simple = one_in(rng, 3);
    let counts: &[usize] = match (matrix, is_simple) {
        (true, true) => &[1],
        (true, false) => &[1, 1, 2, 2, 3],
        (false, true) => &[0, 1, 1, 1],
        (false, false) => &[0, 1, 1, 2, 2, 3],
    };
    let [rows, columns, reduced] = [(); 3].map(|()| pick(rng, counts));
    let room = LARGEST_RANK - (rows.max(columns) + reduced).max(rows + columns);
    let batch = pick(rng, &[0, 0, 0, 1, 1, 2]).min(room);
    let [folded, broadcast] = [10, 12].map(|times| usize::from(!matrix && batch < room && one_in(rng, times)));
    let groups = [
        (Group::Rows, "mpq", rows),
        (Group::Columns, "nrs", columns),
        (Group::Reduced, "klt", reduced),
        (Group::Batch, "bc", batch),
        (Group::Folded, "f", folded),
        (Group::Broadcast, "z", broadcast),
    ];
    let named = groups
        .into_iter()
        .flat_map(|(group, names, count)| names.chars().take(count).enumerate().map(move |name| (group, name)));
    let mut indices = Vec::from_iter(named.map(|(group, (position, name))| {
        let is_long = position == 0 && (matrix && group != Group::Batch || rng.bool());
        Index {
            name: name.into(),
            group,
            extent: pick(rng, if is_long { &LARGE } else { &SMALL }),
            leads: position == 0,
        }
    }));
    if !matrix && one_in(rng, 12) {
        let extent = pick(rng, &[0, 0, 1031, 4099]);
        rng.choice(&mut indices).into_iter().for_each(|index| index.extent = extent);
    }
    while indices.iter().map(|index| index.extent.max(1)).product::<i64>() > volume {
        let chosen = rng.usize(..indices.len());
        let least = if indices[chosen].leads { 2 } else { 1 };
        let smaller = SMALL.iter().chain(&LARGE).filter(|extent| (least..indices[chosen].extent).contains(extent));
        indices[chosen].extent = smaller.max().copied().unwrap_or(indices[chosen].extent);
    }
    indices
}

/// Makes the first reduced index long, if there is one, and the others short enough to pay for it.
pub fn lengthen(rng: &mut Rng, indices: &mut [Index], matrix: bool) {
    for index in indices {
        index.extent = match (index.leads, index.group) {
            (true, Group::Reduced) => pick(rng, if matrix { &[4096, 8200, 36_864] } else { &[5000, 40_001, 140_000] }),
            (true, Group::Rows | Group::Columns) if matrix => pick(rng, &[3, 8]),
            (true, Group::Rows | Group::Columns) => pick(rng, &[1, 2]),
            _ => 1,
        };
    }
}

/// The indices of `groups` in a random order. In an `orderly` one, a leading index is last, and so contiguous.
pub fn axes<'i>(rng: &mut Rng, indices: &'i [Index], groups: &[Group], orderly: bool) -> Vec<&'i Index> {
    let mut axes = indices.iter().filter(|index| groups.contains(&index.group)).collect_vec();
    rng.shuffle(&mut axes);
    if let Some(inner) = axes.iter().position(|index| orderly && index.leads && index.group != Group::Batch) {
        axes[inner..].rotate_left(1);
    }
    axes
}
