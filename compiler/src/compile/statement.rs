//! The plan of one contraction on either kind of target, with the launches that it needs around its own.

use super::Cause;
use super::ragged;
use crate::expression::ragged::Groups;
use crate::kernel::{Kernel, VerifyError};
use crate::llvm::MachineCode;
use crate::lower;
use crate::plan::PlanError;
use crate::plan::chain::ChainPlan;
use crate::plan::chain::graph::Graph;
use crate::plan::cpu::{self, CpuPlan};
use crate::plan::gpu::Plan;
use crate::ragged::Rewritten;
use crate::schedule::Schedule;
use crate::search::{ChainSearch, Search};
use crate::target::{Backend, Family, Target};
use crate::tile::TileKernel;
use crate::tile::cpu::TaskKernel;
use crate::tile::table::{TableJob, TableKernel};
use einsmith_runtime::HostExpr;
use einsmith_runtime::manifest::Condition;
use itertools::Itertools;

/// How one contraction runs.
#[derive(Clone, Debug)]
pub enum StatementPlan {
    Gpu {
        /// Its launches in order.
        launches: Vec<Plan>,
        /// The one that the schedule describes.
        main: usize,
        estimate: f64,
    },
    Chain {
        /// Its own launch, and after a split the one that joins the parts.
        launches: Vec<ChainPlan>,
        estimate: f64,
    },
    Cpu(Box<CpuPlan>),
    /// The plan of the contraction after it was rewritten, which follows the launches that make its tables.
    Ragged(Box<Rewritten>, Box<StatementPlan>),
}

/// One launch in tile form.
pub enum TileForm {
    Gpu(Box<TileKernel>),
    Cpu(Box<TaskKernel>),
    Table(Box<TableKernel>),
}

/// A schedule, and its estimated seconds or the reason why it is refused.
pub type Estimate = (Schedule, Result<f64, PlanError>);

fn is_cpu(search: Search) -> bool {
    search.setting.target.backend == Backend::Host
}

fn choose_for_cpu(search: Search) -> Result<CpuPlan, PlanError> {
    cpu::choose(search.setting, search.contraction, search.given, search.first_temporary)
}

fn for_chain(search: Search<'_>) -> Result<ChainSearch<'_>, PlanError> {
    let graph = Graph::new(search.setting, search.contraction)?;
    Ok(ChainSearch::new(graph, search.given, search.first_temporary, search.may_add_launches))
}

fn of_chain((plan, seconds): (ChainPlan, f64)) -> Estimate {
    (plan.schedule, Ok(seconds))
}

/// The best schedule and its seconds. Unlike [`StatementPlan::choose`], this plans no other launch.
pub fn best_schedule(search: Search) -> Result<(Schedule, f64), PlanError> {
    let ((schedule, seconds), rewritten) = ragged::searched(search, best_of_own_launch)?;
    Ok((schedule, seconds + ragged::seconds(rewritten.as_ref())))
}

fn best_of_own_launch(search: Search) -> Result<(Schedule, f64), PlanError> {
    if is_cpu(search) {
        return choose_for_cpu(search).map(|plan| (plan.schedule(), plan.estimate()));
    }
    if search.contraction.is_chain() {
        return for_chain(search)?.choose().map(|(plan, seconds)| (plan.schedule, seconds));
    }
    search.choose().map(|(plan, seconds)| (plan.schedule, seconds))
}

/// The schedules for the tuner to try.
pub fn candidates(search: Search) -> Vec<Estimate> {
    with_tables(search, candidates_for_own_launch)
}

/// The legal schedules that are one step from that of `from`.
pub fn neighbours(search: Search, from: &StatementPlan) -> Vec<Estimate> {
    match from {
        StatementPlan::Ragged(_, own) => with_tables(search, |search| neighbours_of_own_launch(search, own)),
        _ => neighbours_of_own_launch(search, from),
    }
}

/// What `list` gives after rewriting, with the time that the tables take.
fn with_tables(search: Search, list: impl Fn(Search) -> Vec<Estimate>) -> Vec<Estimate> {
    match ragged::searched(search, |search| Ok(list(search))) {
        Ok((found, rewritten)) => {
            let tables = ragged::seconds(rewritten.as_ref());
            found.into_iter().map(|(schedule, estimate)| (schedule, estimate.map(|own| own + tables))).collect()
        }
        Err(error) => vec![(search.given.clone(), Err(error))],
    }
}

fn candidates_for_own_launch(search: Search) -> Vec<Estimate> {
    if search.contraction.is_chain() {
        let found = for_chain(search).and_then(ChainSearch::candidates);
        return found.map_or_else(
            |error| vec![(search.given.clone(), Err(error))],
            |all| all.into_iter().map(of_chain).collect(),
        );
    }
    if !is_cpu(search) {
        return search.candidates().into_iter().map(without_plan).collect();
    }
    match cpu::candidates(search.setting, search.contraction, search.given, search.first_temporary) {
        Ok(plans) => plans.iter().map(|plan| (plan.schedule(), Ok(plan.estimate()))).collect(),
        Err(error) => vec![(search.given.clone(), Err(error))],
    }
}

fn neighbours_of_own_launch(search: Search, from: &StatementPlan) -> Vec<Estimate> {
    if let StatementPlan::Chain { launches, .. } = from {
        return for_chain(search).into_iter().flat_map(|chain| chain.neighbours(&launches[0])).map(of_chain).collect();
    }
    from.on_gpu().map_or_else(Vec::new, |plan| search.neighbours(plan).into_iter().map(without_plan).collect())
}

fn without_plan((schedule, outcome): crate::search::Outcome) -> Estimate {
    (schedule, outcome.map(|it| it.seconds))
}

impl StatementPlan {
    pub fn choose(search: Search) -> Result<StatementPlan, PlanError> {
        Ok(match ragged::searched(search, StatementPlan::choose_as_it_is)? {
            (own, Some(rewritten)) => StatementPlan::Ragged(rewritten.into(), own.into()),
            (own, None) => own,
        })
    }

    /// This plan without the launches that make its tables.
    pub fn own(&self) -> &StatementPlan {
        if let StatementPlan::Ragged(_, own) = self { own } else { self }
    }

    /// The rows of `groups` that a tile covers.
    fn covered(&self, groups: &Groups) -> u32 {
        match self {
            StatementPlan::Gpu { launches, main, .. } => launches[*main].order.covered(groups.rows),
            StatementPlan::Chain { launches, .. } => launches[0].form.order.covered(groups.rows),
            StatementPlan::Cpu(plan) => plan.loops.blocking.tile[groups.rows],
            StatementPlan::Ragged(_, own) => own.covered(groups),
        }
    }

    fn table_jobs(&self, rewritten: &Rewritten) -> Vec<TableJob> {
        ragged::jobs(rewritten, |groups| self.covered(groups))
    }

    fn choose_as_it_is(search: Search) -> Result<StatementPlan, PlanError> {
        if is_cpu(search) {
            return Ok(StatementPlan::Cpu(Box::new(choose_for_cpu(search)?)));
        }
        let mut vector = search.given.vector.clone();
        vector.retain(|(name, _)| search.setting.signature.parameter(name).is_some());
        let given = &Schedule { vector, ..Schedule::default() };
        if search.contraction.is_chain() {
            let (plan, estimate) = for_chain(search)?.choose()?;
            let join =
                plan.join().map(|graph| ChainSearch::new(graph.clone(), given, 0, false).choose()).transpose()?;
            return Ok(StatementPlan::Chain {
                launches: [plan].into_iter().chain(join.map(|(join, _)| join)).collect(),
                estimate,
            });
        }
        let (plan, estimate) = search.choose()?;
        let setting = &plan.nest.setting.for_helpers();
        let helper = |contraction| {
            Ok(Search { setting, contraction, given, may_add_launches: false, is_quick: true, ..search }.choose()?.0)
        };
        let mut launches: Vec<_> = plan.helpers.before.iter().chain(&plan.helpers.after).map(helper).try_collect()?;
        let main = plan.helpers.before.len();
        launches.insert(main, plan);
        Ok(StatementPlan::Gpu { launches, main, estimate })
    }

    /// The launch that the schedule describes, on a GPU, unless it is a chain.
    pub fn on_gpu(&self) -> Option<&Plan> {
        if let StatementPlan::Gpu { launches, main, .. } = self.own() { Some(&launches[*main]) } else { None }
    }

    /// Whether its own launch runs a matrix instruction.
    pub fn uses_matrix_instruction(&self) -> bool {
        match self.own() {
            StatementPlan::Chain { launches, .. } => {
                launches[0].schedule.instruction.is_some_and(|it| it.family != Family::Fma)
            }
            _ => self.on_gpu().is_some_and(|plan| plan.tiling().atom.is_some()),
        }
    }

    /// Its own launch and those that serve it.
    pub fn launches(&self) -> usize {
        match self {
            StatementPlan::Gpu { launches, .. } => launches.len(),
            StatementPlan::Chain { launches, .. } => launches.len(),
            StatementPlan::Cpu(plan) => plan.tile_forms("").len(),
            StatementPlan::Ragged(rewritten, own) => self.table_jobs(rewritten).len() + own.launches(),
        }
    }

    pub fn schedule(&self) -> Schedule {
        match self {
            StatementPlan::Gpu { launches, main, .. } => launches[*main].schedule.clone(),
            StatementPlan::Chain { launches, .. } => launches[0].schedule.clone(),
            StatementPlan::Cpu(plan) => plan.schedule(),
            StatementPlan::Ragged(_, own) => own.schedule(),
        }
    }

    pub fn estimate(&self) -> f64 {
        match self {
            StatementPlan::Gpu { estimate, .. } | StatementPlan::Chain { estimate, .. } => *estimate,
            StatementPlan::Cpu(plan) => plan.estimate(),
            StatementPlan::Ragged(rewritten, own) => ragged::seconds(Some(rewritten)) + own.estimate(),
        }
    }

    /// All that it assumes of a call or of a slice, which have so many `extents`. A kernel finds any others for itself.
    pub fn guard(&self, extents: usize) -> Vec<Condition> {
        let facts = match self {
            StatementPlan::Gpu { launches, main, .. } => &launches[*main].nest.setting.facts,
            StatementPlan::Chain { launches, .. } => &launches[0].form.facts,
            StatementPlan::Cpu(plan) => &plan.nest.setting.facts,
            StatementPlan::Ragged(_, own) => return own.guard(extents),
        };
        let is_given = |clause: &Condition| {
            let (Condition::Within(value, ..) | Condition::MultipleOf(value, _)) = clause;
            !matches!(value, HostExpr::Extent(extent) if *extent >= extents)
        };
        facts.guard().into_iter().filter(is_given).collect()
    }

    pub fn workspace(&self) -> Vec<HostExpr> {
        match self {
            StatementPlan::Gpu { launches, main, .. } => launches[*main].helpers.temporaries.clone(),
            StatementPlan::Chain { launches, .. } => launches[0].temporaries(),
            StatementPlan::Cpu(plan) => plan.workspace(),
            StatementPlan::Ragged(rewritten, own) => {
                rewritten.tables.iter().map(|table| table.dense_bytes()).chain(own.workspace()).collect()
            }
        }
    }

    /// What was chosen and why, by topic.
    pub fn explain(&self) -> Vec<(String, String)> {
        let plan = match self {
            StatementPlan::Ragged(rewritten, own) => return [rewritten.notes.clone(), own.explain()].concat(),
            StatementPlan::Cpu(plan) => return plan.explain(),
            StatementPlan::Chain { launches, .. } => return launches[0].explain(),
            StatementPlan::Gpu { launches, main, .. } => &launches[*main],
        };
        let helpers = [("first", &plan.helpers.before), ("then", &plan.helpers.after)].into_iter();
        let helpers = helpers.flat_map(|(topic, helpers)| {
            helpers.iter().map(move |helper| (topic.to_owned(), helper.describe(&plan.nest.setting.signature)))
        });
        plan.explain().into_iter().chain(helpers).collect()
    }

    /// What the launch that the schedule describes compiles to, for an AMD GPU.
    pub(super) fn machine_code(&self, target: &Target) -> Result<MachineCode, Cause> {
        let is_own = |form: &TileForm| matches!(form, TileForm::Gpu(kernel) if kernel.name == "own");
        let form = self.tile_forms("own").into_iter().find(is_own).expect("one launch has the name itself");
        Ok(MachineCode::of(&form.lower()?, target)?)
    }

    /// Its launches in order. The one that the schedule describes is called `name`.
    pub fn tile_forms(&self, name: &str) -> Vec<TileForm> {
        match self {
            StatementPlan::Ragged(rewritten, own) => {
                let tables = ragged::kernels(rewritten, self.table_jobs(rewritten), name).into_iter();
                tables.map(|form| TileForm::Table(form.into())).chain(own.tile_forms(name)).collect()
            }
            StatementPlan::Cpu(plan) => {
                plan.tile_forms(name).into_iter().map(|form| TileForm::Cpu(form.into())).collect()
            }
            StatementPlan::Chain { launches, .. } => {
                let named =
                    |(plan, name): (&ChainPlan, String)| TileForm::Gpu(TileKernel { name, ..plan.form.clone() }.into());
                launches.iter().zip([name.to_owned(), format!("{name}_pass1")]).map(named).collect()
            }
            StatementPlan::Gpu { launches, main, .. } => {
                let symbol =
                    |launch: usize| if launch == *main { name.to_owned() } else { format!("{name}_pass{launch}") };
                launches
                    .iter()
                    .enumerate()
                    .map(|(launch, plan)| TileForm::Gpu(plan.tile_form(&symbol(launch)).into()))
                    .collect()
            }
        }
    }
}

impl TileForm {
    pub fn lower(&self) -> Result<Kernel, VerifyError> {
        match self {
            TileForm::Gpu(form) => lower::gpu::lower(form),
            TileForm::Cpu(form) => lower::cpu::lower(form),
            TileForm::Table(form) => lower::table::lower(form),
        }
    }
}

impl std::fmt::Display for TileForm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            TileForm::Gpu(form) => form.fmt(f),
            TileForm::Cpu(form) => form.fmt(f),
            TileForm::Table(form) => form.fmt(f),
        }
    }
}
