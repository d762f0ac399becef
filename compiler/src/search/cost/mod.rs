//! Estimates a GPU kernel's time, to rank schedules.
//!
//! A quick formula in `rough` picks the tiles that are worth planning. For a plan, a [`Profile`] counts what its kernel
//! asks of the device, and the model turns those counts into a time under [`Weights`] that are fitted to measurements.
//! A [`Correction`] then decides between kernels whose times are close.

mod correction;
mod edges;
mod features;
mod model;
mod profile;
mod reuse;
mod rough;
mod step;
mod traffic;
mod weights;

use crate::plan::gpu::Plan;
use crate::plan::instruction;
use crate::plan::nest::Nest;
use crate::plan::product::Product;
use crate::target::{Backend, MmaAtom, Target};
pub use correction::{Correction, LEAF_UNIT, Node, Tree};
use einsmith_runtime::Kind;
pub use features::feature_names;
pub use profile::Profile;
use reuse::Reuse;
pub(crate) use rough::{helper_seconds, rough_seconds, run_quality};
pub(crate) use traffic::Traffic;
pub use weights::Weights;

/// The bytes in which caches and memory move data.
pub(super) const SECTOR: f64 = 32.0;
/// The bytes of a cache line, and those that shared memory moves in a cycle.
pub(super) const LINE: f64 = 128.0;
/// The threads of the instructions that are counted.
const LANES: f64 = 32.0;
/// A unit's schedulers, each of which starts one instruction of 32 threads in a cycle.
pub(super) const SCHEDULERS: f64 = 4.0;

/// What the model makes of a planned kernel.
#[derive(Clone, Debug)]
pub struct Cost {
    /// Its counts.
    pub profile: Profile,
    /// Their time under the weights in use.
    pub seconds: f64,
    /// Its [features](feature_names), if they are wanted and it is of a kind that the correction has seen.
    pub features: Option<Vec<f32>>,
}

impl Cost {
    pub(crate) fn of(plan: &Plan, wants_features: bool) -> Cost {
        let traffic = &Traffic::of(&plan.nest);
        let reuse = &Reuse::of(plan, traffic);
        let profile = Profile::of(plan, traffic, reuse);
        let bounds = &profile.bounds(&Weights::FITTED);
        let kernel = features::Kernel { plan, traffic, reuse, profile: &profile, bounds };
        let features = (wants_features && kernel.is_like_those_timed()).then(|| kernel.features());
        Cost { profile, seconds: bounds.seconds, features }
    }
}

/// The time of activities that overlap: the higher the `power`, the more perfectly.
pub(super) fn blend<const COUNT: usize>(power: f64, times: [f64; COUNT]) -> f64 {
    times.iter().map(|time| time.powf(power)).sum::<f64>().powf(power.recip())
}

/// Multiply-adds a cycle in one unit, counting a complex one as one.
fn rate(nest: &Nest, product: &Product, atom: Option<&MmaAtom>) -> f64 {
    let speeds = nest.setting.target.speeds;
    let scalar = if product.accumulator().real().bytes() == 8 { speeds.f64_rate } else { speeds.f32_rate };
    let operations = if product.accumulator().kind() == Kind::Complex { 4.0 } else { 1.0 };
    let unfused = if product.zeros_change_nothing() { 1.0 } else { 1.0 + product.term.nodes().len() as f64 };
    f64::from(atom.map_or(scalar, |atom| atom.rate)) / operations / unfused
}

/// The terms a cycle that one unit gets through on its fastest instruction.
pub(crate) fn peak_rate(nest: &Nest) -> f64 {
    let atoms = instruction::eligible(nest).unwrap_or_default().into_iter();
    atoms.map(|atom| rate(nest, nest.product(), Some(atom))).fold(rate(nest, nest.product(), None), f64::max)
}

/// From one launch on `target` to the next, when they do nothing.
pub(crate) fn launch_seconds(target: &Target) -> f64 {
    if target.backend == Backend::Host { 0.0 } else { Weights::FITTED.launch / target.speeds.clock }
}
