//! The whole path: a program is split into contractions, each is planned, and the plans become a manifest's variant.

mod floor;
mod statement;

use crate::contraction::Contraction;
use crate::facts::Facts;
use crate::kernel::{Kernel, Stmt, SyncOp, VerifyError};
use crate::llvm::{self, Format, LlvmError};
use crate::plan::PlanError;
use crate::program::Program;
use crate::schedule::{Schedule, Schedules};
use crate::search::cost::Profile;
use crate::setting::Setting;
use crate::sim;
use crate::target::Target;
use einsmith_runtime::manifest::{Launch, Variant};
use einsmith_runtime::{HostExpr, Problem};
pub use floor::Floor;
use itertools::Itertools;
use miette::Diagnostic;
use statement::{Job, StatementPlan};
use std::sync::Arc;
use thiserror::Error;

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
}

/// A schedule for the tuner to try.
#[derive(Clone, Debug)]
pub struct Candidate {
    /// The schedule of every statement.
    pub schedules: Schedules,
    /// Its estimated time in seconds, or why it is refused.
    pub estimate: Result<f64, PlanError>,
}

/// Who is to run the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Code {
    /// The target itself.
    Native,
    /// The simulator.
    Simulated,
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
    contractions: Vec<Contraction>,
    statements: Vec<StatementPlan>,
    /// The bytes of the temporaries that join the statements.
    temporaries: Vec<HostExpr>,
}

/// Chooses all that the request leaves open. This builds no IR.
pub fn plan(request: &CompileRequest) -> Result<ProgramPlan, PlanError> {
    let (mut plan, given) = ProgramPlan::start(request)?;
    for (contraction, given) in plan.contractions.iter().zip(&given) {
        let job = Job { setting: &plan.setting, contraction, given, first_temporary: plan.workspace().len() };
        let name = &contraction.result.tensor.name;
        let locate = |error: PlanError| match plan.contractions.len() {
            1 => error.in_statement(name),
            _ => error.in_statement(name).among_others(),
        };
        plan.statements.push(job.choose().map_err(locate)?);
    }
    Ok(plan)
}

/// The result of the statement that items without `for` address.
pub fn costliest(request: &CompileRequest) -> String {
    let plan = ProgramPlan::unplanned(request);
    plan.contractions[plan.costliest()].result.tensor.name.clone()
}

/// Schedules for the costliest statement that obey the request: the best estimate first, and the refused last.
pub fn candidates(request: &CompileRequest) -> Vec<Candidate> {
    search(request, request.schedules, |job, _| job.candidates())
        .unwrap_or_else(|error| vec![Candidate { schedules: request.schedules.clone(), estimate: Err(error) }])
}

/// The legal schedules that obey the request and differ from `from` by one step in the costliest statement.
pub fn neighbours(request: &CompileRequest, from: &Schedules) -> Vec<Candidate> {
    search(request, from, |job, statement| job.neighbours(statement)).unwrap_or_default()
}

/// The plan under `start`, with each schedule that `list` gives for its costliest statement.
fn search(
    request: &CompileRequest,
    start: &Schedules,
    list: impl Fn(Job, &StatementPlan) -> Vec<(Schedule, Result<f64, PlanError>)>,
) -> Result<Vec<Candidate>, PlanError> {
    let plan = plan(&CompileRequest { schedules: start, ..request.clone() })?;
    let (main, (_, given)) = (plan.costliest(), ProgramPlan::start(request)?);
    let others = plan.estimate() - plan.statements[main].estimate();
    let job =
        Job { setting: &plan.setting, contraction: &plan.contractions[main], given: &given[main], first_temporary: 0 };
    let candidate = |(schedule, estimate): (Schedule, Result<f64, PlanError>)| {
        let mut schedules = plan.schedules();
        schedules.0[0].1 = schedule;
        Candidate { schedules, estimate: estimate.map(|seconds| seconds + others) }
    };
    Ok(list(job, &plan.statements[main]).into_iter().map(candidate).collect())
}

impl ProgramPlan {
    fn unplanned(request: &CompileRequest) -> ProgramPlan {
        let sequence = crate::contraction::split(request.program, request.problem);
        let setting = Setting {
            target: request.target,
            units: request.units.max(1),
            signature: Arc::new(request.program.signature().clone()),
            facts: Arc::new(request.facts.clone()),
            problem: Arc::new(request.problem.clone()),
        };
        let temporaries = sequence.temporaries.iter().map(|tensor| tensor.dense_bytes()).collect();
        ProgramPlan { setting, contractions: sequence.contractions, statements: Vec::new(), temporaries }
    }

    /// A plan with no statement planned yet, and the items given for each.
    fn start(request: &CompileRequest) -> Result<(ProgramPlan, Vec<Schedule>), PlanError> {
        let plan = ProgramPlan::unplanned(request);
        let mut given = vec![Schedule::default(); plan.contractions.len()];
        for (name, schedule) in &request.schedules.0 {
            let names = plan.contractions.iter().map(|contraction| contraction.result.tensor.name.as_str());
            let find =
                |name| crate::plan::nest::find("for", "result", name, names).map_err(|error| error.in_statement(name));
            let statement = name.as_deref().map_or(Ok(plan.costliest()), find)?;
            if *schedule == Schedule::default() {
                continue;
            }
            if std::mem::replace(&mut given[statement], schedule.clone()) != Schedule::default() {
                let name = &plan.contractions[statement].result.tensor.name;
                let reason = format!("`{name}` is the costliest statement, so the items without `for` address it too");
                return Err(PlanError::refused("for", reason).help("give each item in one place").in_statement(name));
            }
        }
        Ok((plan, given))
    }

    fn costliest(&self) -> usize {
        let terms = |contraction: &Contraction| {
            contraction.indices.iter().map(|index| self.setting.typical(&index.extent).max(1) as f64).product::<f64>()
                * if contraction.reduction.is_some() { 2.0 } else { 1.0 }
        };
        self.contractions.iter().map(terms).position_max_by(f64::total_cmp).unwrap_or(0)
    }

    fn workspace(&self) -> Vec<HostExpr> {
        self.temporaries.iter().cloned().chain(self.statements.iter().flat_map(StatementPlan::workspace)).collect()
    }

    /// The schedules with nothing left out, the costliest statement's first. Planning with them gives the same code.
    pub fn schedules(&self) -> Schedules {
        let main = self.costliest();
        let others = (0..self.statements.len()).filter(|&statement| statement != main);
        let name =
            |statement: usize| (statement != main).then(|| self.contractions[statement].result.tensor.name.clone());
        Schedules(
            [main]
                .into_iter()
                .chain(others)
                .map(|statement| (name(statement), self.statements[statement].schedule()))
                .collect(),
        )
    }

    /// The estimated time of the typical call, in seconds.
    pub fn estimate(&self) -> f64 {
        self.statements.iter().map(StatementPlan::estimate).sum()
    }

    /// What the costliest statement's kernel asks of a GPU.
    pub fn profile(&self) -> Option<Profile> {
        let StatementPlan::Gpu { launches, main, .. } = &self.statements[self.costliest()] else { return None };
        Some(Profile::of(&launches[*main]))
    }

    /// The least work that the typical call needs.
    pub fn floor(&self) -> Floor {
        Floor::of(&self.setting, &self.contractions)
    }

    /// Whether some statement runs on a matrix instruction.
    pub fn uses_matrix_instruction(&self) -> bool {
        self.statements.iter().any(StatementPlan::uses_matrix_instruction)
    }

    /// What was chosen for each statement and why, with the workspace and the floor.
    pub fn explain(&self) -> String {
        let statements = self.contractions.iter().zip(&self.statements).map(|(contraction, statement)| {
            let lines = statement.explain(&self.setting.signature);
            format!(
                "{}\n{}\n",
                contraction.describe(&self.setting.signature),
                lines.lines().map(|line| format!("  {line}")).join("\n")
            )
        });
        let workspace: i64 =
            self.workspace().iter().map(|bytes| self.setting.typical(bytes)).fold(0, i64::saturating_add);
        let totals = [
            ("workspace", format!("{workspace} bytes")),
            ("floor", self.floor().to_string()),
            ("estimate", format!("{:.1} us", self.estimate() * 1e6)),
        ];
        statements.chain([statement::table(totals.map(|(topic, text)| (topic.to_owned(), text)))]).join("\n") + "\n"
    }

    /// Each kernel in tile form. A CPU's kernels have only the thread form.
    pub fn tile_ir(&self) -> String {
        match self.lower(StatementPlan::tile_form) {
            Ok(kernels) => kernels.iter().join("\n"),
            Err(error) => format!("{error}: {}\n", error.cause),
        }
    }

    /// Each kernel in thread form, verified.
    pub fn kernels(&self) -> Result<Vec<Kernel>, CompileError> {
        self.lower(StatementPlan::thread_form)
    }

    fn lower(
        &self,
        form: fn(&StatementPlan, &str) -> Result<Vec<Kernel>, VerifyError>,
    ) -> Result<Vec<Kernel>, CompileError> {
        let symbol = |name: &str| name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let lower = |(contraction, statement): (&Contraction, &StatementPlan)| {
            form(
                statement,
                &format!("{}_{}", symbol(&self.setting.signature.name), symbol(&contraction.result.tensor.name)),
            )
        };
        self.contractions
            .iter()
            .zip(&self.statements)
            .map(lower)
            .flatten_ok()
            .try_collect()
            .map_err(|error| self.failed(error))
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
        let launch = |kernel: Kernel| {
            let mut overlaps_previous = false;
            Stmt::walk(&kernel.body, &mut |stmt| {
                overlaps_previous |= matches!(stmt, Stmt::Sync(SyncOp::AwaitPreviousLaunch))
            });
            Ok(Launch {
                code: match code {
                    Code::Native => {
                        llvm::emit(&kernel, self.setting.target, Format::Object).map_err(|error| self.failed(error))?
                    }
                    Code::Simulated => sim::encode(&kernel),
                },
                block: kernel.threads,
                cluster: kernel.cluster,
                shared_bytes: kernel.shared_bytes(),
                overlaps_previous,
                args: kernel.params.into_iter().map(|param| param.arg).collect(),
                entry: kernel.name,
                grid: kernel.grid,
            })
        };
        Ok(Variant {
            guard: self.statements.iter().flat_map(|statement| statement.facts().guard()).unique().collect(),
            schedule: self.schedules().to_string(),
            workspace: self.workspace(),
            launches: self.kernels()?.into_iter().map(launch).try_collect()?,
        })
    }
}
