//! Plans a program's kernels, whole or in slices, so that its workspace fits a cap.

use super::kernels::Division;
use super::statement::StatementPlan;
use crate::plan::PlanError;
use crate::schedule::{Schedule, SplitK};
use crate::search::Search;
use crate::setting::Setting;
use crate::slices::{self, Role, Sliced, SlicedKernel, Slicer};
use crate::target::Backend;
use einsmith_runtime::manifest::{Condition, Repeat, Temporary};
use einsmith_runtime::{HostExpr, HostOp};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

/// A limit on the workspace, in bytes. A plan that fits is the same whatever the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Cap {
    /// The user's. One that cannot be met is refused.
    Given(u64),
    /// What the device has free. If no plan fits, the smallest is taken, and allocating it may fail.
    Free(u64),
}

impl Cap {
    /// A workspace up to this size is never sliced for want of free memory: frameworks keep more than that in hand.
    pub const ALWAYS_FREE: u64 = 64 << 20;

    /// The most that a plan may need and be left as it is.
    pub fn bytes(self) -> u64 {
        match self {
            Cap::Given(bytes) => bytes,
            Cap::Free(bytes) => bytes.max(Cap::ALWAYS_FREE),
        }
    }

    /// The cap for a plan that needs more. Free memory moves from run to run, so it is rounded down to a power of two
    /// that leaves some over.
    pub fn settled(self) -> Cap {
        match self {
            Cap::Given(_) => self,
            Cap::Free(bytes) => Cap::Free(1 << (bytes / 4 * 3).max(Cap::ALWAYS_FREE).ilog2()),
        }
    }
}

/// Kernels in the order of their launches, each with its plan.
#[derive(Clone, Debug)]
pub struct Launches {
    pub sliced: Sliced,
    pub plans: Vec<StatementPlan>,
}

/// Plans the kernels of one division.
#[derive(Clone, Copy)]
pub struct Planner<'a> {
    pub setting: &'a Setting,
    pub division: &'a Division,
    /// The seconds that a launch must save to serve a lesser kernel.
    pub least_gain: &'a dyn Fn() -> f64,
}

impl Planner<'_> {
    /// The launches under `cap`, and the workspace that they would need without it.
    pub fn plan(self, cap: Option<Cap>) -> Result<(Launches, u64), PlanError> {
        let kernels = self.division.units.iter().map(|unit| unit.fused.contraction.closed()).collect_vec();
        let slicer = Slicer::new(self.setting, &kernels, &self.division.temporaries);
        let fastest = slicer.fastest();
        // Items that were written for whole kernels need not suit slices, which only speed has asked for.
        let is_sliced = !fastest.repeats.is_empty();
        let uncapped = match self.launches(fastest, true) {
            Err(_) if is_sliced => self.launches(slicer.whole(), true),
            planned => planned,
        };
        let needed = uncapped.as_ref().map_or(u64::MAX, |launches| launches.workspace_bytes(self.setting));
        let Some(cap) = cap.filter(|cap| needed > cap.bytes()) else { return Ok((uncapped?, needed)) };
        let bytes = cap.settled().bytes();
        // The temporaries of repacks and split reductions are known only once the kernels are planned.
        let (mut least, mut failure) = (None::<Launches>, None);
        for room in [bytes, bytes / 2, 0] {
            let sliced = slicer.within(room);
            if room > 0 && slices::workspace_bytes(self.setting, &sliced.temporaries, &sliced.repeats) > bytes {
                continue;
            }
            for may_add_launches in [true, false] {
                match self.launches(sliced.clone(), may_add_launches) {
                    Ok(launches) if launches.workspace_bytes(self.setting) <= bytes => return Ok((launches, needed)),
                    Ok(launches) => {
                        let is_bare = launches.plans.iter().all(|plan| plan.workspace().is_empty());
                        least = Some(launches);
                        if is_bare {
                            break;
                        }
                    }
                    Err(error) => failure = failure.or(Some(error)),
                }
            }
        }
        match (least, cap) {
            (Some(least), Cap::Given(_)) => {
                Err(PlanError::too_little_memory(bytes, least.workspace_bytes(self.setting)))
            }
            (Some(least), Cap::Free(_)) => Ok((least, needed)),
            (None, _) => Err(uncapped.err().or(failure).expect("each attempt gave launches or an error")),
        }
    }

    fn launches(self, sliced: Sliced, may_add_launches: bool) -> Result<Launches, PlanError> {
        let (mut plans, mut first_temporary) = (Vec::new(), sliced.temporaries.len());
        for kernel in &sliced.kernels {
            let locate = |error: PlanError| error.in_statement(&kernel.contraction.name);
            let plan = self.kernel(kernel, first_temporary, may_add_launches).map_err(locate)?;
            first_temporary += plan.workspace().len();
            plans.push(plan);
        }
        Ok(Launches { sliced, plans })
    }

    fn kernel(self, kernel: &SlicedKernel, first: usize, may_add_launches: bool) -> Result<StatementPlan, PlanError> {
        let (unit, SlicedKernel { setting, contraction, role, .. }) = (&self.division.units[kernel.origin], kernel);
        let may_add_launches = may_add_launches && !kernel.serves();
        let mut given = match role {
            Role::Whole if may_add_launches => unit.chosen.as_ref().unwrap_or(&unit.given).clone(),
            Role::Whole | Role::Slice(_) => unit.given.clone(),
            Role::Start | Role::Finish => Schedule::default(),
        };
        if !may_add_launches && setting.target.backend == Backend::Host && contraction.reduces() {
            given.split_k.get_or_insert(SplitK { ways: 1, ..SplitK::default() });
        }
        let search = Search { may_add_launches, ..Search::new(setting, contraction, &given, first) };
        let mut chosen = StatementPlan::choose(search)?;
        if may_add_launches && kernel.origin != self.division.main && chosen.on_gpu().is_some() && chosen.launches() > 1
        {
            let alone = StatementPlan::choose(Search { given: &unit.given, may_add_launches: false, ..search });
            let most = chosen.estimate() + (self.least_gain)();
            chosen = alone.ok().filter(|alone| alone.estimate() <= most).unwrap_or(chosen);
        }
        // No guard can check a slice, so all that a plan assumes of one must be known.
        let is_known = |clause: &Condition| match clause {
            Condition::MultipleOf(value, divisor) if is_of_a_slice(value, self.setting) => {
                setting.facts.range(value).multiple.is_multiple_of(divisor.unsigned_abs())
            }
            Condition::Within(value, least, most) if is_of_a_slice(value, self.setting) => {
                let known = setting.facts.range(value);
                *least <= known.min && known.max <= *most
            }
            _ => true,
        };
        match matches!(role, Role::Slice(_)) && !chosen.facts().guard().iter().all(is_known) {
            true => {
                Err(PlanError::refused("multiple_of", "the index is sliced, and not every slice is such a multiple"))
            }
            false => Ok(chosen),
        }
    }
}

/// Whether `value` changes from slice to slice of a call under the program's `setting`.
fn is_of_a_slice(value: &HostExpr, setting: &Setting) -> bool {
    match value {
        HostExpr::Extent(extent) => *extent >= setting.signature.extents.len(),
        HostExpr::Binary(_, a, b) => is_of_a_slice(a, setting) || is_of_a_slice(b, setting),
        _ => false,
    }
}

impl SlicedKernel {
    /// Whether it only serves a kernel whose reduction is cut.
    pub(super) fn serves(&self) -> bool {
        matches!(self.role, Role::Start | Role::Finish)
    }
}

impl Launches {
    /// The position of the kernel that does the work of the unsliced one at `origin`.
    pub fn position(&self, origin: usize) -> usize {
        let is_own = |kernel: &SlicedKernel| kernel.origin == origin && !kernel.serves();
        self.sliced.kernels.iter().position(is_own).expect("each kernel is launched")
    }

    /// How often the kernel at `position` runs in the typical call, and how many of those at once.
    pub fn repetitions(&self, position: usize) -> (u64, u32) {
        let Role::Slice(run) = self.sliced.kernels[position].role else { return (1, 1) };
        (self.sliced.runs[run].slices, self.sliced.runs[run].workers)
    }

    /// The share of the call's time that `seconds` of the kernel at `position` come to.
    pub fn seconds(&self, position: usize, seconds: f64) -> f64 {
        let (slices, workers) = self.repetitions(position);
        seconds * slices.div_ceil(workers.into()) as f64
    }

    /// The workspace and the repeats, counted in launches.
    pub fn memory(&self, setting: &Setting) -> (Vec<Temporary>, Vec<Repeat>) {
        let mut starts = vec![0];
        self.plans.iter().for_each(|plan| starts.push(starts[starts.len() - 1] + plan.launches()));
        let launches = |kernels: &std::ops::Range<usize>| starts[kernels.start]..starts[kernels.end];
        let between = self.sliced.temporaries.iter().map(|it| Temporary { live: launches(&it.live), ..it.clone() });
        let own = self.sliced.kernels.iter().zip(&self.plans).enumerate().flat_map(|(position, (kernel, plan))| {
            let (live, is_local) = (launches(&(position..position + 1)), matches!(kernel.role, Role::Slice(_)));
            let temporary =
                move |bytes| Temporary { bytes: largest(&bytes, kernel, setting), live: live.clone(), is_local };
            plan.workspace().into_iter().map(temporary)
        });
        let repeats = self.sliced.repeats.iter().map(|it| Repeat { launches: launches(&it.launches), ..it.clone() });
        (between.chain(own).collect(), repeats.collect())
    }

    pub fn workspace_bytes(&self, setting: &Setting) -> u64 {
        let (temporaries, repeats) = self.memory(setting);
        slices::workspace_bytes(setting, &temporaries, &repeats)
    }

    /// All that the code assumes of a call.
    pub fn guard(&self, setting: &Setting) -> Vec<Condition> {
        let is_of_the_call = |clause: &Condition| {
            let (Condition::Within(value, ..) | Condition::MultipleOf(value, _)) = clause;
            !is_of_a_slice(value, setting)
        };
        self.plans.iter().flat_map(|plan| plan.facts().guard()).filter(is_of_the_call).unique().collect()
    }
}

/// A bound on `value` in any slice of `kernel`, which depends on the call alone.
fn largest(value: &HostExpr, kernel: &SlicedKernel, setting: &Setting) -> HostExpr {
    let (facts, inner) = (&kernel.setting.facts, |part| largest(part, kernel, setting));
    match value {
        _ if !is_of_a_slice(value, setting) => value.clone(),
        HostExpr::Extent(_) if let Some((_, room)) = kernel.rooms.iter().find(|(size, _)| size == value) => {
            room.clone()
        }
        HostExpr::Binary(op @ (HostOp::Add | HostOp::Min | HostOp::Max), a, b) => inner(a).apply(*op, inner(b)),
        HostExpr::Binary(HostOp::Mul, a, b) if facts.range(a).min >= 0 && facts.range(b).min >= 0 => {
            inner(a) * inner(b)
        }
        HostExpr::Binary(op @ (HostOp::Sub | HostOp::Div), a, b) if !is_of_a_slice(b, setting) => {
            inner(a).apply(*op, (**b).clone())
        }
        _ => facts.range(value).max.into(),
    }
}
