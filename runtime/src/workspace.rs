//! Where each temporary lies. Those that are never live together share memory.

use crate::manifest::{Repeat, Temporary, Variant};
use crate::{HostExpr, Problem};
use std::cmp::Reverse;
use std::ops::Range;

/// Each temporary starts at a multiple of this, and so must the workspace.
pub const ALIGNMENT: u64 = 256;

/// The workspace of one call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// Its size.
    pub bytes: u64,
    /// The place of each temporary.
    pub places: Vec<Place>,
}

/// The memory of one temporary.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// Its bytes in the workspace, for the first worker.
    pub bytes: Range<u64>,
    /// How far each further worker's copy lies from the one before. It is 0 if they all use the same.
    pub pitch: u64,
}

impl Variant {
    /// The workspace of `problem` on a device of `units`, or `None` if its size overflows.
    pub fn layout(&self, problem: &Problem, units: u32) -> Option<Layout> {
        Layout::of(&self.workspace, &self.repeats, |value| value.evaluate(problem, units))
    }

    /// The size of that, or `u64::MAX`.
    pub fn workspace_bytes(&self, problem: &Problem, units: u32) -> u64 {
        self.layout(problem, units).map_or(u64::MAX, |layout| layout.bytes)
    }
}

impl Layout {
    /// `None` if a size overflows, or if `evaluate` has no answer.
    pub fn of(
        temporaries: &[Temporary],
        repeats: &[Repeat],
        evaluate: impl Fn(&HostExpr) -> Option<i64>,
    ) -> Option<Layout> {
        let natural = |value: &HostExpr| u64::try_from(evaluate(value)?).ok();
        let sizes: Vec<u64> = temporaries.iter().map(|it| natural(&it.bytes)).collect::<Option<_>>()?;
        let owner = |temporary: &Temporary| {
            let around = repeats.iter().position(|repeat| repeat.launches.contains(&temporary.live.start));
            around.filter(|_| temporary.is_local)
        };
        let members = |repeat| (0..sizes.len()).filter(move |&at| owner(&temporaries[at]) == repeat);
        let block = |at: usize| (sizes[at], temporaries[at].live.clone());
        // A repeat's own temporaries are packed first, and its workers' copies of those are one block of the whole.
        let (mut blocks, mut places) = (Vec::new(), vec![Place::default(); sizes.len()]);
        for (number, repeat) in repeats.iter().enumerate() {
            let (starts, bytes) = pack(&Vec::from_iter(members(Some(number)).map(block)))?;
            let pitch = bytes.next_multiple_of(ALIGNMENT);
            for (at, start) in members(Some(number)).zip(starts) {
                places[at] = Place { bytes: start..start + sizes[at], pitch };
            }
            blocks.push((pitch.checked_mul(natural(&repeat.workers)?.max(1))?, repeat.launches.clone()));
        }
        blocks.extend(members(None).map(block));
        let (starts, bytes) = pack(&blocks)?;
        for (number, start) in starts[..repeats.len()].iter().enumerate() {
            for at in members(Some(number)) {
                places[at].bytes = start + places[at].bytes.start..start + places[at].bytes.end;
            }
        }
        for (at, &start) in members(None).zip(&starts[repeats.len()..]) {
            places[at].bytes = start..start + sizes[at];
        }
        Some(Layout { bytes, places })
    }
}

/// The start of each block, given by its size and its lifetime, and the end of them all.
///
/// The largest goes first, each to the lowest place that is free for all of its life.
fn pack(blocks: &[(u64, Range<usize>)]) -> Option<(Vec<u64>, u64)> {
    let mut order = Vec::from_iter((0..blocks.len()).filter(|&block| blocks[block].0 > 0));
    order.sort_by_key(|&block| Reverse(blocks[block].0));
    let (mut starts, mut end, mut by_start) = (vec![0u64; blocks.len()], 0, Vec::<usize>::new());
    for block in order {
        let ((bytes, live), mut start) = (&blocks[block], 0u64);
        for &other in &by_start {
            let (size, life) = &blocks[other];
            if life.start < live.end && live.start < life.end && starts[other] < start.checked_add(*bytes)? {
                start = start.max((starts[other] + size).next_multiple_of(ALIGNMENT));
            }
        }
        end = end.max(start.checked_add(*bytes).filter(|&end| end < 1 << 62)?);
        starts[block] = start;
        by_start.insert(by_start.partition_point(|&other| starts[other] < start), block);
    }
    Some((starts, end))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_share_memory_only_where_their_lives_are_apart() {
        let chain = [(1000, 0..2), (1000, 1..3), (900, 2..4), (10, 0..4)];
        assert_eq!(pack(&chain), Some((vec![0, 1024, 0, 2048], 2058)));
    }

    #[test]
    fn each_worker_has_its_own_copy_of_a_local_temporary() {
        let temporary = |bytes: i64, live, is_local| Temporary { bytes: bytes.into(), live, is_local };
        let temporaries = [temporary(8, 0..4, false), temporary(300, 1..2, true), temporary(100, 2..3, true)];
        let repeat = Repeat { launches: 1..3, counts: vec![], values: vec![], ways: 5.into(), workers: 3.into() };
        let evaluate = |value: &HostExpr| if let HostExpr::Const(value) = value { Some(*value) } else { None };
        let layout = Layout::of(&temporaries, &[repeat], evaluate).unwrap();
        let places = [(1536..1544, 0), (0..300, 512), (0..100, 512)].map(|(bytes, pitch)| Place { bytes, pitch });
        assert_eq!(layout, Layout { bytes: 1544, places: places.to_vec() });
    }
}
