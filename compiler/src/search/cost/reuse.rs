//! What the order of the tiles does to the traffic with memory.

use super::Traffic;
use crate::expression::IndexId;
use crate::plan::gpu::Plan;

/// Data that is reused survives in the last cache if what passes meanwhile fills less than the first share of it,
/// and is gone by the second.
const SURVIVAL: [f64; 2] = [0.3, 0.8];

/// How a launch's tiles share their tensors.
pub(super) struct Reuse {
    /// How often each operand is read from memory.
    pub reads: Vec<f64>,
    /// The extent along each index of what the work-groups that run together cover.
    pub together: Vec<u32>,
}

impl Reuse {
    /// Follows the loops over tiles outwards. An operand is read again along an index that it lacks, unless those tiles
    /// run at the same time, or all that the loops inside touch stays in the cache.
    pub fn of(plan: &Plan, traffic: &Traffic) -> Reuse {
        let (nest, order, setting) = (&plan.nest, &plan.order, &plan.nest.setting);
        let extent = |index: IndexId| nest.extent(index) as f64;
        let count = |index: IndexId| (extent(index) / f64::from(order.cluster_tile[index])).ceil();
        let mut loops: Vec<_> = order.indices.iter().map(|&index| (index, count(index))).collect();
        if let (&[(first, tiles), _, ..], band @ 1..) = (&loops[..], order.band)
            && tiles > band.into()
        {
            loops[0].1 = band.into();
            loops.insert(2, (first, tiles / f64::from(band)));
        }
        let moving = |access| (0..nest.indices.len()).filter(|&index| setting.step(access, index).is_some()).collect();
        let moving: Vec<Vec<_>> = traffic.tensors().map(|tensor| moving(tensor.access)).collect();
        let mut together: Vec<f64> = order.cluster_tile.iter().map(|&extent| extent.into()).collect();
        let mut covered = together.clone();
        (0..covered.len()).filter(|&index| nest.is_reduced(index)).for_each(|index| covered[index] = extent(index));
        let mut running = f64::from(setting.units * plan.resources.blocks_per_unit) / f64::from(order.cluster_size());
        let mut reads = vec![1.0; traffic.operands.iter().flatten().count()];
        for (index, count) in loops.into_iter().filter(|(_, count)| *count > 1.0) {
            let touched = traffic.tensors().zip(&moving).map(|(tensor, moving)| {
                tensor.bytes * moving.iter().map(|&index| (covered[index] / extent(index)).min(1.0)).product::<f64>()
            });
            let filled = touched.sum::<f64>() / f64::from(order.split.ways()) / setting.target.speeds.cache as f64;
            let lost = ((filled - SURVIVAL[0]) / (SURVIVAL[1] - SURVIVAL[0])).clamp(0.0, 1.0);
            let at_once = running.clamp(1.0, count);
            for (_, reads) in reads.iter_mut().enumerate().filter(|(operand, _)| !moving[*operand].contains(&index)) {
                *reads *= 1.0 + lost * (count / at_once - 1.0);
            }
            covered[index] *= count;
            together[index] *= at_once;
            running /= count;
        }
        Reuse { reads, together: together.into_iter().map(|extent| extent as u32).collect() }
    }
}
