//! Plans a program's kernels, whole or in slices, so that its workspace fits a cap.

use super::kernels::Division;
use super::scratch;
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
    /// What the device has free. If no plan fits, one near the smallest is taken, and allocating it may fail.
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
        let (between, is_sliced) = (self.bytes_between(&fastest), !fastest.repeats.is_empty());
        // Items that were written for whole kernels need not suit slices, which the user has not asked for.
        let uncapped = match self.launches(fastest, None) {
            Err(_) if is_sliced => self.launches(slicer.whole(), None),
            planned => planned,
        };
        // Nor need those that were written for slices suit whole kernels, where the cap will not leave them whole.
        let needed = uncapped.as_ref().map_or(between.saturating_mul(2), |it| it.workspace_bytes(self.setting));
        let Some(cap) = cap.filter(|cap| needed > cap.bytes()) else { return Ok((uncapped?, needed)) };
        let bytes = cap.settled().bytes();
        let launches = self.within(&slicer, bytes)?;
        match (launches.workspace_bytes(self.setting), cap) {
            (least, _) if least <= bytes => Ok((launches, needed)),
            (least, Cap::Given(_)) => Err(PlanError::too_little_memory(bytes, least)),
            // The very smallest plan cuts even what is small, and can be many times slower than one just above it.
            (least, Cap::Free(_)) => Ok((self.within(&slicer, least.saturating_add(Cap::ALWAYS_FREE))?, needed)),
        }
    }

    /// The workspace of `sliced`, without what its kernels add.
    pub fn bytes_between(self, sliced: &Sliced) -> u64 {
        slices::workspace_bytes(self.setting, &sliced.temporaries, &sliced.repeats)
    }

    /// The first attempt that fits in `bytes`, or else the smallest launches.
    ///
    /// What repacks and split reductions add is known only once the kernels are planned. So each attempt has a room for
    /// the tensors between kernels, and a limit on what one kernel may add.
    fn within(self, slicer: &Slicer, bytes: u64) -> Result<Launches, PlanError> {
        let (coarse, mut failure) = (slicer.within(bytes), None);
        if self.bytes_between(&coarse) <= bytes {
            for (room, most_added) in [(bytes, None), (bytes / 2, Some(bytes / 2)), (bytes, Some(0))] {
                let sliced = if room == bytes { coarse.clone() } else { slicer.within(room) };
                match (self.bytes_between(&sliced) <= room).then(|| self.launches(sliced, most_added)) {
                    Some(Ok(launches)) if launches.workspace_bytes(self.setting) <= bytes => return Ok(launches),
                    Some(Err(error)) => failure = failure.or(Some(error)),
                    _ => {}
                }
            }
        }
        failure.map_or_else(|| self.launches(slicer.within(0), Some(0)), Err)
    }

    /// A plan for each kernel of `sliced`. One whose own temporaries would pass `most_added` bytes does without them.
    pub fn launches(self, sliced: Sliced, most_added: Option<u64>) -> Result<Launches, PlanError> {
        let (mut plans, mut first_temporary) = (Vec::new(), sliced.temporaries.len());
        for kernel in &sliced.kernels {
            let plan = |may_add_launches| {
                let plan = self.kernel(kernel, first_temporary, may_add_launches);
                plan.map_err(|error| error.in_statement(&kernel.contraction.name))
            };
            let mut chosen = plan(most_added != Some(0))?;
            let added =
                chosen.workspace().iter().map(|it| kernel.setting.typical(it) as u64).fold(0, u64::saturating_add);
            if most_added.is_some_and(|most| most > 0 && added > most) {
                chosen = plan(false)?;
            }
            first_temporary += chosen.workspace().len();
            plans.push(chosen);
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
        let open = if matches!(role, Role::Whole) { &unit.given } else { &given };
        let choose = |search| Ok(scratch::avoid(StatementPlan::choose(search)?, Search { given: open, ..search }));
        let mut chosen = choose(search)?;
        if may_add_launches && kernel.origin != self.division.main && chosen.on_gpu().is_some() && chosen.launches() > 1
        {
            let alone: Result<_, PlanError> = choose(Search { given: &unit.given, may_add_launches: false, ..search });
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
        match matches!(role, Role::Slice(_)) && !chosen.guard(setting.signature.extents.len()).iter().all(is_known) {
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

    /// The estimated time of the typical call, in seconds.
    pub fn estimate(&self) -> f64 {
        self.plans.iter().enumerate().map(|(position, plan)| self.seconds(position, plan.estimate())).sum()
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
        self.plans
            .iter()
            .flat_map(|plan| plan.guard(setting.signature.extents.len()))
            .filter(is_of_the_call)
            .unique()
            .collect()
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
