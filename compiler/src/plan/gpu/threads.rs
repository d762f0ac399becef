//! How the threads of a scalar kernel share a tile, where the schedule does not say.

use crate::expression::{Access, IndexId};
use crate::layout::Dim::{Batch, K, M, N};
use crate::layout::PerDim;
use crate::plan::nest::Nest;
use crate::target::VECTOR_BYTES;

const USUAL_THREADS: u32 = 256;

/// Threads per index for operands that are read straight from memory: neighbours read neighbouring vectors of `largest`.
pub fn streaming(nest: &Nest, tile: &[u32], given: &[Option<u32>], largest: &Access) -> Vec<u32> {
    let mut threads: Vec<u32> = given.iter().map(|count| count.unwrap_or(1)).collect();
    let moving = (0..tile.len()).filter(|&index| nest.setting.step(largest, index).is_some());
    for (position, index) in nest.setting.memory_order(largest, moving).into_iter().enumerate() {
        if given[index].is_some() {
            continue;
        }
        let run =
            if position == 0 { num_integer::gcd(nest.setting.aligned_run(largest, index), tile[index]) } else { 1 };
        let room = (USUAL_THREADS / product(&threads)).max(1);
        let units = tile[index] / run;
        // One sub-group along a reduction keeps its sum in shuffles, while other indices can use the threads.
        let others: u32 = nest.free().filter(|&free| free != index).fold(1, |all, free| all.saturating_mul(tile[free]));
        let is_reduced = nest.product().groups[index] == K;
        let room =
            if is_reduced && position == 0 { room.min((room / others).max(nest.setting.target.wave)) } else { room };
        let (count, wave) = (units.div_ceil(units.div_ceil(room)), nest.setting.target.wave);
        // Only whole sub-groups join their sums by shuffles. Otherwise one thread adds them all.
        threads[index] = if is_reduced && count > wave { count / wave * wave } else { count };
    }
    threads
}

/// Threads per index for operands in shared memory: each thread's part of the tile is as square as it can be.
pub fn blocked(nest: &Nest, tile: &[u32], given: &[Option<u32>], orders: &PerDim<Vec<IndexId>>) -> Vec<u32> {
    let mut threads: Vec<u32> = given.iter().map(|count| count.unwrap_or(1)).collect();
    let run = VECTOR_BYTES / nest.product().accumulator().bytes();
    loop {
        let share = |index: IndexId| tile[index].div_ceil(threads[index]);
        let open = |dim| orders[dim].iter().copied().filter(|&index| given[index].is_none() && share(index) > 1);
        let extent = |dim| product(&orders[dim].iter().map(|&index| share(index)).collect::<Vec<_>>());
        // Batch elements share nothing, so threads take those first.
        let dims = [M, N, Batch].into_iter().filter(|&dim| open(dim).next().is_some());
        let Some(dim) = dims.max_by_key(|&dim| if dim == Batch { u32::MAX } else { extent(dim) }) else { break };
        let keeps_vector = |&index: &IndexId| index != orders[dim][0] || share(index) > run;
        let index = open(dim).find(keeps_vector).or_else(|| open(dim).next()).expect("the group has an open index");
        let factor = [2, 3, 5, 7].into_iter().find(|factor| share(index).is_multiple_of(*factor)).unwrap_or(2);
        let (total, held) = (product(&threads), extent(M).saturating_mul(extent(N)).saturating_mul(extent(Batch)));
        let most =
            if held * VECTOR_BYTES / run > 512 { nest.setting.target.limits.threads_per_block } else { USUAL_THREADS };
        if total.saturating_mul(factor) > most || (held <= 4 && total >= USUAL_THREADS / 2) {
            break;
        }
        threads[index] *= factor;
    }
    threads
}

/// The product, which saturates far below overflow.
pub fn product(counts: &[u32]) -> u32 {
    counts.iter().fold(1, |product, &count| product.saturating_mul(count).min(1 << 26))
}
