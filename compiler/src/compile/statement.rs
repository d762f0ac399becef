//! The plan of one contraction, with the launches that it needs around its own.

use crate::contraction::Contraction;
use crate::facts::Facts;
use crate::kernel::{Form, Kernel, VerifyError, verify};
use crate::lower;
use crate::plan::PlanError;
use crate::plan::cpu::{self, CpuPlan};
use crate::plan::gpu::Plan;
use crate::schedule::Schedule;
use crate::search::space::{Outcome, Space};
use crate::setting::Setting;
use crate::target::Backend;
use einsmith_runtime::{HostExpr, Signature};
use itertools::Itertools;

/// A contraction that is to be planned.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub setting: &'a Setting,
    pub contraction: &'a Contraction,
    pub given: &'a Schedule,
    pub first_temporary: usize,
}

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
    Cpu(Box<CpuPlan>),
}

impl<'a> Job<'a> {
    fn space(self) -> Space<'a> {
        let Job { setting, contraction, given, first_temporary } = self;
        Space { setting, contraction, given, first_temporary, may_add_launches: true }
    }

    pub fn choose(self) -> Result<StatementPlan, PlanError> {
        if self.setting.target.backend == Backend::Host {
            let plan = cpu::choose(self.setting, self.contraction, self.given, self.first_temporary)?;
            return Ok(StatementPlan::Cpu(Box::new(plan)));
        }
        let (plan, estimate) = self.space().choose()?;
        let mut vector = self.given.vector.clone();
        vector.retain(|(name, _)| self.setting.signature.parameter(name).is_some());
        let (setting, given) = (&plan.nest.setting, &Schedule { vector, ..Schedule::default() });
        let helper = |contraction| {
            Ok(Space { setting, contraction, given, may_add_launches: false, ..self.space() }.choose()?.0)
        };
        let mut launches: Vec<_> = plan.helpers.before.iter().chain(&plan.helpers.after).map(helper).try_collect()?;
        let main = plan.helpers.before.len();
        launches.insert(main, plan);
        Ok(StatementPlan::Gpu { launches, main, estimate })
    }

    pub fn candidates(self) -> Vec<(Schedule, Result<f64, PlanError>)> {
        if self.setting.target.backend == Backend::Host {
            return match cpu::candidates(self.setting, self.contraction, self.given, self.first_temporary) {
                Ok(plans) => plans.iter().map(|plan| (plan.schedule(), Ok(plan.estimate()))).collect(),
                Err(error) => vec![(self.given.clone(), Err(error))],
            };
        }
        let outcomes = self.space().candidates().into_iter();
        outcomes.map(without_plan).collect()
    }

    /// The legal schedules that are one step from that of `from`.
    pub fn neighbours(self, from: &StatementPlan) -> Vec<(Schedule, Result<f64, PlanError>)> {
        let StatementPlan::Gpu { launches, main, .. } = from else { return Vec::new() };
        self.space().neighbours(&launches[*main]).into_iter().map(without_plan).collect()
    }
}

fn without_plan((schedule, outcome): Outcome) -> (Schedule, Result<f64, PlanError>) {
    (schedule, outcome.map(|(_, estimate)| estimate))
}

impl StatementPlan {
    pub fn schedule(&self) -> Schedule {
        match self {
            StatementPlan::Gpu { launches, main, .. } => launches[*main].schedule.clone(),
            StatementPlan::Cpu(plan) => plan.schedule(),
        }
    }

    pub fn estimate(&self) -> f64 {
        match self {
            StatementPlan::Gpu { estimate, .. } => *estimate,
            StatementPlan::Cpu(plan) => plan.estimate(),
        }
    }

    pub fn facts(&self) -> &Facts {
        match self {
            StatementPlan::Gpu { launches, main, .. } => &launches[*main].nest.setting.facts,
            StatementPlan::Cpu(plan) => &plan.nest.setting.facts,
        }
    }

    pub fn workspace(&self) -> Vec<HostExpr> {
        match self {
            StatementPlan::Gpu { launches, main, .. } => launches[*main].helpers.temporaries.clone(),
            StatementPlan::Cpu(plan) => plan.workspace(),
        }
    }

    pub fn uses_matrix_instruction(&self) -> bool {
        matches!(self, StatementPlan::Gpu { launches, main, .. } if launches[*main].tiling.atom.is_some())
    }

    pub fn explain(&self, signature: &Signature) -> String {
        match self {
            StatementPlan::Cpu(plan) => table(plan.explain()),
            StatementPlan::Gpu { launches, main, .. } => {
                let plan = &launches[*main];
                let helper =
                    |topic: &'static str| move |helper: &Contraction| (topic.to_owned(), helper.describe(signature));
                let helpers = plan
                    .helpers
                    .before
                    .iter()
                    .map(helper("first"))
                    .chain(plan.helpers.after.iter().map(helper("then")));
                table(
                    [("schedule".to_owned(), plan.schedule.to_string())]
                        .into_iter()
                        .chain(plan.explain())
                        .chain(helpers),
                )
            }
        }
    }

    pub fn tile_form(&self, name: &str) -> Result<Vec<Kernel>, VerifyError> {
        self.lower(name, lower::tile_form)
    }

    pub fn thread_form(&self, name: &str) -> Result<Vec<Kernel>, VerifyError> {
        self.lower(name, lower::thread_form)
    }

    fn lower(
        &self,
        name: &str,
        form: fn(&Plan, &str) -> Result<Kernel, VerifyError>,
    ) -> Result<Vec<Kernel>, VerifyError> {
        match self {
            StatementPlan::Cpu(plan) => {
                let verified = |kernel| verify(&kernel, plan.nest.setting.target, Form::Thread).map(|()| kernel);
                lower::cpu::lower(plan, name).into_iter().map(verified).collect()
            }
            StatementPlan::Gpu { launches, main, .. } => {
                let symbol =
                    |launch: usize| if launch == *main { name.to_owned() } else { format!("{name}_pass{launch}") };
                launches.iter().enumerate().map(|(launch, plan)| form(plan, &symbol(launch))).collect()
            }
        }
    }
}

/// Topics in one column, and what is said of them in a second.
pub fn table(rows: impl IntoIterator<Item = (String, String)>) -> String {
    const COLUMN: usize = 15;
    let row = |(topic, text): (String, String)| {
        format!("{:COLUMN$}{}", topic + " ", text.lines().join(&format!("\n{:COLUMN$}", "")))
    };
    rows.into_iter().map(row).join("\n")
}
