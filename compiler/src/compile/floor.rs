//! The time below which no schedule can go.

use crate::contraction::Contraction;
use crate::plan::classify;
use crate::search::cost::peak_rate;
use crate::setting::Setting;
use einsmith_runtime::Kind;
use einsmith_runtime::manifest::Storage;
use itertools::Itertools;

/// The least work of a call, and its time on a typical product of the target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Floor {
    /// Each argument and the result, once.
    pub bytes: f64,
    /// Two for each term of a reduction, and eight for a complex one. Tiles that a mask leaves out do not count.
    pub operations: f64,
    /// The longer of the times that memory and arithmetic need.
    pub seconds: f64,
}

impl Floor {
    /// The floor of the unfused `contractions`, given the `share` of the terms of each that no mask leaves out.
    pub(super) fn of(setting: &Setting, contractions: &[Contraction], share: impl Fn(usize) -> f64) -> Floor {
        let speeds = setting.target.speeds;
        let accesses = contractions.iter().flat_map(|contraction| contraction.reads().chain(contraction.writes()));
        let arguments =
            accesses.map(|access| &access.tensor).filter(|tensor| matches!(tensor.storage, Storage::Parameter(_)));
        let bytes = arguments.unique_by(|tensor| tensor.storage).map(|tensor| setting.bytes(tensor)).sum::<f64>();
        let (mut operations, mut cycles) = (0.0, 0.0);
        for (position, contraction) in contractions.iter().enumerate().filter(|(_, contraction)| contraction.reduces())
        {
            let nest = classify(setting, contraction, false).expect("one reduction is one product");
            let terms = share(position)
                * contraction.indices.iter().map(|index| setting.typical(&index.extent) as f64).product::<f64>();
            operations += terms * if nest.product().accumulator().kind() == Kind::Complex { 8.0 } else { 2.0 };
            cycles += terms / peak_rate(&nest) / f64::from(setting.units);
        }
        Floor { bytes, operations, seconds: (bytes / speeds.bandwidth).max(cycles / speeds.clock) }
    }
}
