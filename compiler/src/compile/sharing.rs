//! Undoes the inlining that slices make needless.
//!
//! Fusion computes a `let` again in each kernel that reads it where that is cheaper than a trip through memory. A CPU's
//! slice makes that trip through its cache, and then a function such as `exp` costs more than the trip.

use super::kernels::{self, Division};
use crate::contraction::Sequence;
use crate::schedule::{Schedule, Schedules};
use crate::setting::Setting;
use crate::slices::{Role, Slicer};
use itertools::Itertools;

/// The [weight](crate::expression::Value::weight) from which a value is dearer to compute again than to store.
const DEAR: f64 = 24.0;

/// `division`, or another in which the dear statements that several kernels of a run compute are stored once.
pub fn store_once(setting: &Setting, sequence: &Sequence, schedules: &Schedules, division: Division) -> Division {
    let is_dear = |statement: &usize| {
        let own = &sequence.contractions[*statement];
        !own.reduces() && own.values().map(|value| value.weight()).sum::<f64>() >= DEAR
    };
    let mut repeated = division.units.iter().flat_map(|unit| &unit.fused.statements).copied().duplicates();
    if setting.target.level().is_none() || !repeated.any(|statement| is_dear(&statement)) {
        return division;
    }
    let kept = in_runs(setting, &division).into_iter().duplicates().map(|(statement, _)| statement).filter(is_dear);
    let kept = kept.unique().collect_vec();
    if kept.is_empty() {
        return division;
    }
    let keep = kept.iter().map(|&statement| sequence.contractions[statement].name.clone()).collect();
    let schedules = schedules.0.iter().cloned().chain([(None, Schedule { keep, ..Schedule::default() })]);
    // An `include` that was given refuses this.
    let Ok(other) = kernels::divide(setting, sequence, &Schedules(schedules.collect())) else { return division };
    let sliced = in_runs(setting, &other);
    if kept.iter().all(|kept| sliced.iter().any(|(statement, _)| statement == kept)) { other } else { division }
}

/// Each statement of each kernel that is sliced for speed, with the number of its run.
fn in_runs(setting: &Setting, division: &Division) -> Vec<(usize, usize)> {
    let kernels = division.units.iter().map(|unit| unit.fused.contraction.closed()).collect_vec();
    let sliced = Slicer::new(setting, &kernels, &division.temporaries).fastest();
    let runs = sliced
        .kernels
        .iter()
        .filter_map(|it| if let Role::Slice(run) = it.role { Some((it.origin, run)) } else { None });
    runs.flat_map(|(unit, run)| division.units[unit].fused.statements.iter().map(move |&it| (it, run))).collect()
}
