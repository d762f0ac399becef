//! The whole path: a program is split and fused into contractions, each is planned, and the plans become a manifest's variant.

mod advice;
mod chains;
mod explain;
mod floor;
mod items;
mod judge;
mod kernels;
mod launch;
mod networks;
mod ragged;
mod report;
mod scratch;
mod sharing;
mod statement;
mod workspace;

use crate::contraction::{Contraction, Repeated, Sequence, repeat, split};
use crate::facts::Facts;
use crate::kernel::{Kernel, VerifyError};
use crate::llvm::{self, Format, LlvmError};
use crate::plan::PlanError;
use crate::program::Program;
use crate::schedule::{Schedule, Schedules};
use crate::search::Search;
use crate::search::cost::Cost;
use crate::setting::Setting;
use crate::slices::Role;
use crate::target::{Backend, Target};
use crate::tile::TileKernel;
pub use advice::Advice;
use einsmith_runtime::Problem;
use einsmith_runtime::manifest::Variant;
pub use explain::{Bound, Explanation, KernelExplanation, Stored};
pub use floor::{Floor, Work};
use itertools::Itertools;
use kernels::{Division, Unit};
pub use launch::{Code, launch};
use miette::Diagnostic;
use statement::{Estimate, StatementPlan, TileForm};
use std::sync::Arc;
use thiserror::Error;
pub use workspace::Cap;
use workspace::{Launches, Planner};

/// A lesser kernel has launches that serve it only if they save this share of the whole program's floor. The estimate
/// leaves out what a launch costs the host.
const LEAST_GAIN_OF_A_LAUNCH: f64 = 0.025;

/// Computing a large temporary several times spares its memory, and may be estimated at this many times storing it.
const REPEATING_TOLERANCE: f64 = 1.3;

/// A program, and what it is to be compiled for.
#[derive(Clone)]
pub struct CompileRequest<'a> {
    /// The program.
    pub program: &'a Program,
    /// The target.
    pub target: &'static Target,
    /// A typical call. It guides the choice of schedule and the order of products, and limits nothing.
    pub problem: &'a Problem,
    /// What the code may assume.
    pub facts: Facts,
    /// The items to obey; the rest is chosen.
    pub schedules: &'a Schedules,
    /// The device's multiprocessors, compute units or cores.
    pub units: u32,
    /// The limit on the typical call's workspace.
    pub cap: Option<Cap>,
}

/// A schedule for the tuner to try.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// The schedule of every statement.
    pub schedules: Schedules,
    /// Its estimated time in seconds, or why it is refused.
    pub estimate: Result<f64, PlanError>,
}

/// A failure after planning, which is a fault of the compiler or a limit of LLVM.
#[derive(Debug, Error, Diagnostic)]
#[error("cannot compile `{name}` for {target} with the schedule `{schedule}`")]
#[diagnostic(code(compile::failed))]
pub struct CompileError {
    name: String,
    target: &'static str,
    schedule: String,
    #[source]
    cause: Box<Cause>,
}

#[derive(Debug, Error)]
enum Cause {
    #[error(transparent)]
    Verify(#[from] VerifyError),
    #[error(transparent)]
    Llvm(#[from] LlvmError),
}

/// A program with every choice made.
#[derive(Clone, Debug)]
pub struct ProgramPlan {
    setting: Setting,
    /// Its statements, each with one reduction at most.
    unfused: Vec<Contraction>,
    division: Division,
    launches: Launches,
    /// The workspace that the typical call would need with no cap.
    uncapped_bytes: u64,
}

impl CompileRequest<'_> {
    fn setting(&self) -> Setting {
        Setting {
            target: self.target,
            units: self.units.max(1),
            signature: Arc::new(self.program.signature().clone()),
            facts: Arc::new(self.facts.clone().with_windows(self.program.signature())),
            problem: Arc::new(self.problem.clone()),
            ragged: Arc::default(),
        }
    }
}

/// Chooses all that the request leaves open. This builds no kernel, but to see whether one for an AMD GPU spills.
pub fn plan(request: &CompileRequest) -> Result<ProgramPlan, PlanError> {
    networks::plan(request, plan_in_order)
}

/// The plan that takes products in the order that would be cheapest with no cap.
fn plan_in_order(request: &CompileRequest) -> Result<ProgramPlan, PlanError> {
    let needs = |planned: &Result<ProgramPlan, PlanError>| match planned {
        Ok(plan) => Some(plan.workspace_bytes()),
        Err(error) => error.least_workspace(),
    };
    let (fused, cap) = (plan_fused(request), request.cap.map_or(u64::MAX, Cap::bytes));
    let Some(least) = needs(&fused).filter(|&least| least > cap.max(Cap::ALWAYS_FREE)) else { return fused };
    // Reductions that share a kernel may leave no index along which all that they store can be sliced.
    let sequence = split(request.program, request.problem);
    let keep = sequence.contractions.iter().filter(|it| it.reduces()).map(|it| it.name.clone()).collect();
    let mut schedules = request.schedules.clone();
    schedules.0.push((None, Schedule { keep, ..Schedule::default() }));
    let division = kernels::divide(&request.setting(), &sequence, &schedules);
    let apart = division.and_then(|division| plan_sequence(request, &sequence, division));
    if needs(&apart).is_none_or(|apart| apart >= least) {
        return fused;
    }
    let uncapped = fused.or_else(|_| plan_fused(&CompileRequest { cap: None, ..request.clone() }));
    apart.map(|plan| ProgramPlan { uncapped_bytes: uncapped.map_or(least, |it| it.uncapped_bytes), ..plan })
}

/// The same, with all the fusion that saves time.
fn plan_fused(request: &CompileRequest) -> Result<ProgramPlan, PlanError> {
    let (setting, sequence) = (request.setting(), split(request.program, request.problem));
    let plain = || plan_sequence(request, &sequence, kernels::divide(&setting, &sequence, request.schedules)?);
    let repeated = (request.target.backend != Backend::Host).then(|| repeat(&setting, &sequence)).flatten();
    let Some(Repeated { sequence: longer, copies, large }) = repeated else { return plain() };
    let named = request.schedules.0.iter().flat_map(|(name, it)| name.iter().chain(&it.include).chain(&it.keep));
    let (are_named, is_steered) = (named.clone().any(|name| copies.contains(name)), named.count() > 0);
    let division = || kernels::divide(&setting, &longer, request.schedules);
    if are_named || is_steered {
        return if are_named { plan_sequence(request, &longer, division()?) } else { plain() };
    }
    // A copy that is stored has gained nothing.
    let division = division().ok().filter(|it| it.temporaries.iter().all(|stored| !large.contains(&stored.name)));
    let Some(Ok(fused)) = division.map(|division| plan_sequence(request, &longer, division)) else { return plain() };
    let is_sure = request.target.backend == Backend::Simulated
        || fused.estimate() <= REPEATING_TOLERANCE * Floor::of(&setting, &sequence.contractions, |_| None).seconds;
    let plain = (!is_sure).then(plain).and_then(Result::ok);
    Ok(plain.filter(|plain| REPEATING_TOLERANCE * plain.estimate() < fused.estimate()).unwrap_or(fused))
}

/// The plan for the kernels into which `sequence` has been divided.
fn plan_sequence(request: &CompileRequest, sequence: &Sequence, division: Division) -> Result<ProgramPlan, PlanError> {
    let setting = request.setting();
    let division = sharing::store_once(&setting, sequence, request.schedules, division);
    let unfused = sequence.contractions.clone();
    let least_gain = &|| LEAST_GAIN_OF_A_LAUNCH * Floor::of(&setting, &unfused, |_| None).seconds;
    let locate =
        |error: PlanError| if unfused.len() > 1 && error.statement().is_some() { error.among_others() } else { error };
    let planned = Planner { setting: &setting, division: &division, least_gain }.plan(request.cap);
    let (launches, uncapped_bytes) = planned.map_err(locate)?;
    Ok(ProgramPlan { setting, unfused, division, launches, uncapped_bytes })
}

/// The result of the statement that items without `for` address.
pub fn costliest(request: &CompileRequest) -> String {
    let mut statements = split(request.program, request.problem).contractions;
    statements.swap_remove(kernels::costliest(&request.setting(), &statements)).name
}

/// Schedules for the costliest statement's kernel that obey the request: the compiler's choice first, and the refused
/// last. If that kernel is a fused one by choice, the second keeps its statements apart.
pub fn candidates(request: &CompileRequest) -> Vec<Candidate> {
    let list = || {
        let plan = plan(request)?;
        let mut candidates = plan.vary(&plan.main().given, |search, _| statement::candidates(search));
        let keep = plan.main().fused.statements[1..].iter().map(|&statement| plan.unfused[statement].name.clone());
        let apart = Schedules(
            request
                .schedules
                .0
                .iter()
                .cloned()
                .chain([(None, Schedule { keep: keep.collect(), ..Schedule::default() })])
                .collect(),
        );
        let apart = (plan.main().fused.statements.len() > 1)
            .then(|| self::plan(&CompileRequest { schedules: &apart, ..request.clone() }).ok());
        let apart =
            apart.flatten().map(|plan| Candidate { schedules: plan.schedules(), estimate: Ok(plan.estimate()) });
        candidates.splice(1..1, apart);
        Ok(candidates)
    };
    list().unwrap_or_else(|error| vec![Candidate { schedules: request.schedules.clone(), estimate: Err(error) }])
}

/// The legal schedules that obey the request and differ from `from` by one step in the costliest statement's kernel.
pub fn neighbours(request: &CompileRequest, from: &Schedules) -> Vec<Candidate> {
    let Ok(plan) = plan(&CompileRequest { schedules: from, ..request.clone() }) else { return Vec::new() };
    let addressed =
        |name: &Option<String>| name.as_ref().is_none_or(|name| *name == plan.main().fused.contraction.name);
    let given = request.schedules.0.iter().filter(|(name, _)| addressed(name)).map(|(_, given)| given.without_fusion());
    plan.vary(&given.into_iter().find(|given| *given != Schedule::default()).unwrap_or_default(), statement::neighbours)
}

impl ProgramPlan {
    fn main(&self) -> &Unit {
        &self.division.units[self.division.main]
    }

    fn plan_of(&self, unit: usize) -> &StatementPlan {
        &self.launches.plans[self.launches.position(unit)]
    }

    /// This plan with each schedule that `list` gives for its main kernel under `given`.
    fn vary(&self, given: &Schedule, list: impl Fn(Search, &StatementPlan) -> Vec<Estimate>) -> Vec<Candidate> {
        let (launches, position) = (&self.launches, self.launches.position(self.division.main));
        let (kernel, main) = (&launches.sliced.kernels[position], &launches.plans[position]);
        let others = self.estimate() - launches.seconds(position, main.estimate());
        let candidate = |(schedule, estimate): Estimate| {
            let mut schedules = self.schedules();
            schedules.0[0].1 = Schedule { include: schedules.0[0].1.include.clone(), ..schedule };
            Candidate { schedules, estimate: estimate.map(|seconds| launches.seconds(position, seconds) + others) }
        };
        let search = Search::new(&kernel.setting, &kernel.contraction, given, launches.memory(&self.setting).0.len());
        list(search, main).into_iter().map(candidate).collect()
    }

    /// The complete schedule of the kernel numbered `unit`, and the statement that it is to address if not the costliest.
    fn schedule(&self, unit: usize) -> (Option<String>, Schedule) {
        let (statements, costliest) =
            (&self.division.units[unit].fused.statements, kernels::costliest(&self.setting, &self.unfused));
        let is_unnamed = unit == self.division.main && statements.contains(&costliest);
        let addressed = if is_unnamed { costliest } else { statements[0] };
        let others = statements.iter().filter(|&&statement| statement != addressed).sorted();
        let include = others.map(|&statement| self.unfused[statement].name.clone()).collect();
        (
            (!is_unnamed).then(|| self.unfused[addressed].name.clone()),
            Schedule { include, ..self.plan_of(unit).schedule() },
        )
    }

    /// The schedules with nothing left out, the costliest statement's first. Planning with them gives the same code.
    pub fn schedules(&self) -> Schedules {
        let others = (0..self.division.units.len()).filter(|&unit| unit != self.division.main);
        Schedules(std::iter::once(self.division.main).chain(others).map(|unit| self.schedule(unit)).collect())
    }

    /// The name of each statement before fusion, by which schedules address it.
    pub fn statement_names(&self) -> Vec<String> {
        self.unfused.iter().map(|statement| statement.name.clone()).collect()
    }

    /// The estimated time of the typical call, in seconds.
    pub fn estimate(&self) -> f64 {
        self.launches.estimate()
    }

    /// The temporary memory of the typical call.
    pub fn workspace_bytes(&self) -> u64 {
        self.launches.workspace_bytes(&self.setting)
    }

    /// What that would be with no cap.
    pub fn uncapped_bytes(&self) -> u64 {
        self.uncapped_bytes
    }

    /// A text that differs between two plans of one program and one schedule if they order their products or are
    /// sliced differently.
    pub fn arrangement(&self) -> String {
        let sliced = &self.launches.sliced;
        let order = sliced.kernels.iter().map(|kernel| (kernel.origin, kernel.role)).collect_vec();
        format!("{:?} {order:?} {:?} {:?} {:?}", self.unfused, sliced.repeats, sliced.windows, sliced.temporaries)
    }

    /// What the costliest statement's kernel asks of a GPU, unless it may spill registers, which nothing counts.
    pub fn cost(&self) -> Option<Cost> {
        self.plan_of(self.division.main)
            .on_gpu()
            .filter(|plan| !plan.resources.may_spill())
            .map(|plan| Cost::of(plan, true))
    }

    /// The least work that the typical call needs.
    pub fn floor(&self) -> Floor {
        let share = |statement: usize| {
            let unit = self.division.units.iter().position(|unit| unit.fused.statements.contains(&statement));
            match unit.map(|unit| self.plan_of(unit).own()) {
                Some(StatementPlan::Chain { launches, .. }) => {
                    Some(launches[0].share_of_terms() * launches[0].graph().setting.share_in_ranges())
                }
                _ => self.trimmed_share(unit?),
            }
        };
        Floor::of(&self.setting, &self.unfused, share)
    }

    /// The share of its terms that the kernel numbered `unit` takes, if its slices leave out what a mask hides.
    fn trimmed_share(&self, unit: usize) -> Option<f64> {
        let kernel = &self.launches.sliced.kernels[self.launches.position(unit)];
        let Role::Slice(run) = kernel.role else { return None };
        let run = Some(&self.launches.sliced.runs[run]).filter(|run| run.trimmed.is_some())?;
        let taken = kernel.setting.volume(&kernel.contraction.indices) * run.slices as f64 / kernel.times;
        Some((taken / self.setting.volume(&self.division.units[unit].fused.contraction.indices)).min(1.0))
    }

    /// Whether some statement runs on a matrix instruction.
    pub fn uses_matrix_instruction(&self) -> bool {
        self.launches.plans.iter().any(StatementPlan::uses_matrix_instruction)
    }

    fn tile_forms(&self) -> Vec<TileForm> {
        let symbol = |name: &str| name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let forms = self.launches.sliced.kernels.iter().zip(&self.launches.plans).flat_map(|(kernel, plan)| {
            let part = match kernel.role {
                Role::Start => "_start",
                Role::Finish => "_finish",
                Role::Whole | Role::Slice(_) => "",
            };
            let own = &self.division.units[kernel.origin].fused.contraction.name;
            plan.tile_forms(&format!("{}_{}{part}", symbol(&self.setting.signature.name), symbol(own)))
        });
        forms.collect()
    }

    /// Each launch on a GPU, in tile form.
    pub fn tile_kernels(&self) -> Vec<TileKernel> {
        let on_gpu = |form| if let TileForm::Gpu(kernel) = form { Some(*kernel) } else { None };
        self.tile_forms().into_iter().filter_map(on_gpu).collect()
    }

    /// Each launch in tile form, as text.
    pub fn tile_ir(&self) -> String {
        self.tile_forms().iter().join("\n")
    }

    /// Each kernel in thread form, verified.
    pub fn kernels(&self) -> Result<Vec<Kernel>, CompileError> {
        self.tile_forms().iter().map(TileForm::lower).try_collect().map_err(|error| self.failed(error))
    }

    fn failed(&self, cause: impl Into<Cause>) -> CompileError {
        let (name, target) = (self.setting.signature.name.clone(), self.setting.target.name);
        CompileError { name, target, schedule: self.schedules().to_string(), cause: Box::new(cause.into()) }
    }

    fn text(&self, format: Format) -> Result<String, CompileError> {
        let emit =
            |kernel: &Kernel| llvm::emit(kernel, self.setting.target, format).map_err(|error| self.failed(error));
        let texts: Vec<_> = self.kernels()?.iter().map(emit).try_collect()?;
        Ok(texts.iter().map(|bytes| String::from_utf8_lossy(bytes)).join("\n"))
    }

    /// Each kernel's LLVM IR.
    pub fn llvm_ir(&self) -> Result<String, CompileError> {
        self.text(Format::Ir)
    }

    /// Each kernel's assembly.
    pub fn assembly(&self) -> Result<String, CompileError> {
        self.text(Format::Assembly)
    }

    /// The code and the launches, with the guard that admits the calls for which they are right.
    pub fn variant(&self, code: Code) -> Result<Variant, CompileError> {
        let launch = |kernel| launch(kernel, self.setting.target, code).map_err(|error| self.failed(error));
        let (workspace, repeats) = self.launches.memory(&self.setting);
        Ok(Variant {
            guard: self.launches.guard(&self.setting),
            schedule: self.schedules().to_string(),
            workspace,
            repeats,
            windows: self.launches.sliced.windows.clone(),
            max_workspace: None,
            launches: self.kernels()?.into_iter().map(launch).try_collect()?,
        })
    }
}
