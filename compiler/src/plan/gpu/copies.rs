//! What every copy between a tensor and shared memory can do, whatever its tile is for.

use crate::expression::{Access, Subscript};
use crate::plan::nest::Nest;
use crate::schedule::Transport;
use crate::setting::Setting;
use crate::target::{VECTOR_BYTES, WINDOW_BYTES};
use crate::tile::{Extents, MOST_UNROLLED_VECTORS, SWIZZLE_SPANS, SharedLayout, ThreadCopy};
use einsmith_runtime::{Element, HostExpr};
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
        if run < VECTOR_BYTES {
            Some(format!("only {run} bytes of `{}` are known to be aligned and contiguous", tensor.name))
        } else if rounds.is_none_or(|rounds| rounds > MOST_UNROLLED_VECTORS) {
            Some(format!(
                "the tile of `{}` is not 1 to {MOST_UNROLLED_VECTORS} vectors for each thread, unpadded",
                tensor.name
            ))
        } else if !fits_a_window(setting, self.source, &self.copy.extents) {
            Some(format!("a tile of `{}` is not known to be a plain box within 1 GiB", tensor.name))
        } else {
            None
        }
    }
}

/// Whether a box of `extents` of `access` is known to lie in a window that starts at its first element, so that its masked
/// loads need no branch.
pub fn fits_a_window(setting: &Setting, access: &Access, extents: &Extents) -> bool {
    fn scaled(setting: &Setting, reach: f64, factor: &HostExpr) -> Option<f64> {
        let factor = setting.facts.range(factor);
        (reach == 0.0 || factor.min >= 0).then_some(reach * factor.max as f64)
    }
    fn reach(setting: &Setting, subscript: &Subscript, extents: &Extents) -> Option<f64> {
        match subscript {
            Subscript::Index(index) => {
                Some(extents.iter().find(|it| it.0 == *index).map_or(0.0, |it| f64::from(it.1 - 1)))
            }
            Subscript::Fixed(_) | Subscript::Start(..) => Some(0.0),
            Subscript::Add(a, b) => Some(reach(setting, a, extents)? + reach(setting, b, extents)?),
            Subscript::Scale(a, factor) => scaled(setting, reach(setting, a, extents)?, factor),
            _ => None,
        }
    }
    let axes = access.subscripts.iter().zip(&access.tensor.strides);
    let elements: Option<f64> = axes.map(|(it, stride)| scaled(setting, reach(setting, it, extents)?, stride)).sum();
    let bytes = elements.map(|elements| elements * f64::from(access.tensor.element.bytes()));
    bytes.is_some_and(|bytes| bytes < WINDOW_BYTES as f64 / 2.0)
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
