//! What every copy between a tensor and shared memory can do, whatever its tile is for.

use crate::expression::{Access, Subscript};
use crate::plan::nest::Nest;
use crate::schedule::Transport;
use crate::target::{VECTOR_BYTES, WINDOW_BYTES};
use crate::tile::{Extents, MOST_UNROLLED_VECTORS, SWIZZLE_SPANS, SharedLayout, ThreadCopy};
use einsmith_runtime::Element;
use num_integer::gcd;

/// The copies into shared memory, the best first.
pub const LADDER: [Transport; 3] = [Transport::Tma, Transport::Async, Transport::Registers];
/// The narrowest asynchronous copy, in bytes.
pub const NARROWEST_ASYNC: u32 = 4;

/// Why each of some copies is not used.
pub type Refusals = Vec<(Transport, String)>;

/// What decides which copies can take a tile of a tensor as it is stored.
pub struct Ladder<'a> {
    /// The kernel.
    pub nest: &'a Nest,
    /// The tensor.
    pub source: &'a Access,
    /// How threads would copy it.
    pub copy: &'a ThreadCopy,
    /// The tile and the number of threads that fill it, if sub-groups may do so from start to end.
    pub filled: Option<(&'a SharedLayout, u32)>,
    /// Whether some threads do nothing but load.
    pub has_producers: bool,
}

impl Ladder<'_> {
    /// The first of `transports` that works, what `attempt` makes of it, and why those before it do not work.
    /// If none does, the first one's reason.
    pub fn first<T>(
        &self,
        transports: &[Transport],
        attempt: impl Fn(Transport) -> Result<T, String>,
    ) -> Result<(Transport, T, Refusals), String> {
        let mut refusals = Vec::new();
        for &transport in transports {
            match self.obstacle(transport).map_or_else(|| attempt(transport), Err) {
                Ok(made) => return Ok((transport, made, refusals)),
                Err(reason) => refusals.push((transport, reason)),
            }
        }
        Err(refusals.swap_remove(0).1)
    }

    /// The bytes that a thread can copy at once.
    pub fn run(&self) -> u32 {
        let tensor = &self.source.tensor;
        (self.copy.vector * tensor.element.bytes()).min(self.nest.setting.facts.alignment(tensor))
    }

    fn obstacle(&self, transport: Transport) -> Option<String> {
        let (features, tensor, run) = (self.nest.setting.target.features, &self.source.tensor, self.run());
        match transport {
            Transport::Tma if !features.tma => Some("the target has no TMA".to_owned()),
            Transport::Tma if !self.has_producers => Some("TMA is driven by producer threads".to_owned()),
            Transport::Async if features.wave_copy => self.obstacle_for_waves(),
            Transport::Async if !features.async_copy => Some("the target has no asynchronous copy".to_owned()),
            Transport::Async if run < NARROWEST_ASYNC.max(tensor.element.bytes()) => {
                Some(format!("only {run} bytes of `{}` are known to be aligned and contiguous", tensor.name))
            }
            _ => None,
        }
    }

    /// Why sub-groups cannot copy the tile, each to consecutive addresses from within one window.
    fn obstacle_for_waves(&self) -> Option<String> {
        let (setting, tensor, run) = (&self.nest.setting, &self.source.tensor, self.run());
        let rounds = self.filled.and_then(|(layout, threads)| layout.rounds(threads, setting.target.wave));
        let reach = |(subscript, stride): (&Subscript, _)| {
            let Subscript::Index(index) = subscript else { return None };
            let extent = self.copy.extents.iter().find(|(own, _)| own == index).map_or(1, |(_, extent)| *extent);
            let stride = setting.facts.range(stride);
            (extent == 1 || stride.min >= 0).then_some(f64::from(extent - 1) * stride.max as f64)
        };
        let reach: Option<f64> = self.source.subscripts.iter().zip(&tensor.strides).map(reach).sum();
        let is_near = reach.is_some_and(|reach| reach * f64::from(tensor.element.bytes()) < WINDOW_BYTES as f64 / 2.0);
        if run < VECTOR_BYTES {
            Some(format!("only {run} bytes of `{}` are known to be aligned and contiguous", tensor.name))
        } else if rounds.is_none_or(|rounds| rounds > MOST_UNROLLED_VECTORS) {
            Some(format!(
                "the tile of `{}` is not 1 to {MOST_UNROLLED_VECTORS} vectors for each thread, unpadded",
                tensor.name
            ))
        } else if !is_near || !setting.ragged.is_empty() {
            Some(format!("a tile of `{}` is not known to be a plain box within 1 GiB", tensor.name))
        } else {
            None
        }
    }
}

/// How threads copy the tile of `source` that spans `indices`, at most `vector` elements at a time.
pub fn thread_copy(
    nest: &Nest,
    source: &Access,
    indices: impl Iterator<Item = usize>,
    tile: &[u32],
    vector: u32,
) -> ThreadCopy {
    let order = nest.setting.memory_order(source, indices).into_iter();
    let extents: Extents = order.map(|index| (index, tile[index])).filter(|(_, extent)| *extent > 1).collect();
    let widest = extents.first().map_or(1, |&(index, extent)| gcd(nest.setting.aligned_run(source, index), extent));
    ThreadCopy::new(extents, widest.min(1 << vector.ilog2()))
}

/// The widest swizzle whose rows divide so many `elements`.
pub fn swizzle_span(elements: u32, element: Element) -> Option<u32> {
    SWIZZLE_SPANS.into_iter().find(|span| (elements * element.bytes()).is_multiple_of(*span))
}
