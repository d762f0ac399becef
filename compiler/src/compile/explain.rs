//! What `explain` says of a plan, as data.

use super::advice::{self, Advice};
use super::{CompileRequest, Floor, ProgramPlan};
use crate::expression::Tensor;
use crate::llvm::MachineCode;
use crate::search::cost::launch_seconds;
use crate::slices::RunExplanation;
use crate::target::Backend;
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// An estimate within this factor of the floor leaves little for tuning.
const NEAR_THE_FLOOR: f64 = 1.15;

/// What was chosen for a program, and what it comes to in the typical call.
#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    /// The launches of one call, with those that repack an operand or join a split reduction, over all slices.
    pub launches: usize,
    /// The temporary memory of one call.
    pub workspace_bytes: u64,
    /// Two for each term of a reduction, and eight for a complex one. What slices compute again counts again.
    pub operations: u128,
    /// The bytes of each argument and result, once.
    pub bytes: u128,
    /// The longer of the times that memory and arithmetic need.
    pub floor_seconds: f64,
    /// The cost model's time.
    pub estimate_seconds: f64,
    /// Which of the next three times is the longest.
    pub bound: Bound,
    /// The time of `operations` at the peak rate.
    pub arithmetic_seconds: f64,
    /// The time of `traffic_bytes` at the full bandwidth.
    pub memory_seconds: f64,
    /// The time of as many empty launches, on a GPU.
    pub launch_seconds: f64,
    /// `bytes`, and a write and a read of each stored tensor that is too large for the last cache.
    pub traffic_bytes: u128,
    /// The intermediate tensors that never reach memory.
    pub fused: Vec<String>,
    /// The others.
    pub stored: Vec<Stored>,
    /// What would be faster, if that was asked for.
    pub advice: Vec<Advice>,
    /// The complete schedule, as `--schedule` takes it.
    pub schedule: String,
    /// Each kernel that has a schedule.
    pub kernels: Vec<KernelExplanation>,
    /// Each run of kernels that repeats over slices.
    pub sliced: Vec<RunExplanation>,
}

/// What keeps a call from being faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[allow(missing_docs)]
pub enum Bound {
    Arithmetic,
    Memory,
    Launches,
}

/// A tensor that one kernel writes for others to read.
#[derive(Clone, Debug, Serialize)]
pub struct Stored {
    /// Its name.
    pub name: String,
    /// The type of its elements.
    pub element: String,
    /// Its extents, of which slices hold only a part at a time.
    pub shape: Vec<i64>,
    /// The bytes of all of it.
    pub bytes: u128,
    /// Why it is not fused into a kernel that reads it.
    pub reason: Option<String>,
}

/// What was chosen for one kernel.
#[derive(Clone, Debug, Serialize)]
pub struct KernelExplanation {
    /// The statements that it computes, in the order of the source. It is named after the last.
    pub statements: Vec<String>,
    /// What it computes, as source.
    pub formula: String,
    /// Its launch and those that serve it, over all slices.
    pub launches: usize,
    /// Its complete schedule.
    pub schedule: String,
    /// The cost model's time.
    pub estimate_seconds: f64,
    /// Why it does not compute other statements that it reads, by their names.
    pub not_fused: IndexMap<String, String>,
    /// The other choices in words, each under a topic.
    pub notes: Vec<(String, String)>,
    /// What its own launch compiles to, on an AMD GPU and if that was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_code: Option<MachineCode>,
}

impl ProgramPlan {
    /// What was chosen for each kernel and why, with the workspace and the floor.
    pub fn explanation(&self) -> Explanation {
        let name = |statement: usize| self.unfused[statement].name.clone();
        let kernel = |(number, unit): (usize, &super::Unit)| {
            let (launches, position) = (&self.launches, self.launches.position(number));
            let (plan, contraction) = (&launches.plans[position], &unit.fused.contraction);
            let signature = &launches.sliced.kernels[position].setting.signature;
            let own = || launches.sliced.kernels.iter().positions(|kernel| kernel.origin == number);
            let count = |at: usize| launches.plans[at].launches().saturating_mul(launches.repetitions(at).0 as usize);
            let is_read = |statement: usize| contraction.reads().any(|read| read.tensor.name == name(statement));
            let refusals = self
                .division
                .refusals
                .iter()
                .filter(|((statement, last), _)| *last == unit.fused.statements[0] && is_read(*statement));
            KernelExplanation {
                statements: unit.fused.statements.iter().sorted().map(|&statement| name(statement)).collect(),
                formula: contraction.describe(signature),
                launches: own().map(count).fold(0, usize::saturating_add),
                schedule: self.schedule(number).1.to_string(),
                estimate_seconds: own()
                    .map(|at| launches.seconds(at, launches.plans[at].estimate()))
                    .sum::<f64>()
                    .max(0.0),
                not_fused: refusals.map(|((statement, _), why)| (name(*statement), why.clone())).collect(),
                notes: plan.explain(),
                machine_code: None,
            }
        };
        let (kernels, floor) = (self.division.units.iter().enumerate().map(kernel).collect_vec(), self.floor());
        let again = self.launches.sliced.kernels.iter().filter(|kernel| kernel.times > 1.0).map(|kernel| {
            let statements = &self.division.units[kernel.origin].fused.statements;
            let own = statements.iter().map(|&statement| self.unfused[statement].clone()).collect_vec();
            (kernel.times - 1.0) * Floor::of(&self.setting, &own, |_| None).operations
        });
        let (operations, speeds) = (floor.operations + again.sum::<f64>(), self.setting.target.speeds);
        let launches = kernels.iter().map(|kernel| kernel.launches).fold(0, usize::saturating_add);
        let (fused, stored) = self.intermediates(&kernels);
        // Only what is held at once competes for the cache.
        let leaves_cache = |it: &&Stored| it.bytes.min(self.workspace_bytes().into()) > speeds.cache.into();
        let traffic = floor.bytes + stored.iter().filter(leaves_cache).map(|it| 2.0 * it.bytes as f64).sum::<f64>();
        let limits = [
            (Bound::Arithmetic, floor.arithmetic_seconds * operations / floor.operations.max(1.0)),
            (Bound::Memory, traffic / speeds.bandwidth),
            (Bound::Launches, launches as f64 * launch_seconds(self.setting.target)),
        ];
        Explanation {
            launches,
            workspace_bytes: self.workspace_bytes(),
            operations: operations as u128,
            bound: limits
                .into_iter()
                .filter(|(_, seconds)| *seconds > 0.0)
                .max_by(|a, b| a.1.total_cmp(&b.1))
                .map_or(Bound::Memory, |(bound, _)| bound),
            arithmetic_seconds: limits[0].1,
            memory_seconds: limits[1].1,
            launch_seconds: limits[2].1,
            traffic_bytes: traffic as u128,
            fused,
            stored,
            advice: Vec::new(),
            bytes: floor.bytes as u128,
            floor_seconds: floor.seconds,
            // An empty call has no tile to estimate.
            estimate_seconds: self.estimate().max(0.0),
            schedule: self.schedules().to_string(),
            kernels,
            sliced: self.launches.sliced.runs.clone(),
        }
    }

    /// The names of the intermediate tensors that `kernels` fuse, and those that they store.
    fn intermediates(&self, kernels: &[KernelExplanation]) -> (Vec<String>, Vec<Stored>) {
        let refusals = self.division.refusals.iter().map(|((statement, _), why)| (&self.unfused[*statement].name, why));
        // The last is that of the first kernel that reads it.
        let reasons: HashMap<_, _> = refusals.chain(kernels.iter().rev().flat_map(|it| &it.not_fused)).collect();
        let reads = self
            .division
            .units
            .iter()
            .flat_map(|unit| unit.fused.contraction.reads().map(|it| &it.tensor.name).unique());
        let readers = reads.counts();
        let stored = |tensor: &Arc<Tensor>| {
            let shape = tensor.shape.iter().map(|extent| self.setting.typical(extent)).collect_vec();
            let elements: f64 = shape.iter().map(|&extent| extent as f64).product();
            Stored {
                name: tensor.name.clone(),
                element: tensor.element.to_string(),
                bytes: (elements * f64::from(tensor.element.bytes())) as u128,
                reason: reasons.get(&tensor.name).map(|&reason| reason.clone()).or_else(|| {
                    readers
                        .get(&tensor.name)
                        .filter(|&&count| count > 1)
                        .map(|count| format!("{count} kernels read it"))
                }),
                shape,
            }
        };
        let temporaries = self.division.temporaries.iter().map(|tensor| &tensor.name);
        let in_memory: HashSet<_> =
            temporaries.chain(self.setting.signature.results().iter().map(|it| &it.name)).collect();
        let fused = self.unfused.iter().map(|statement| &statement.name).filter(|name| !in_memory.contains(name));
        (fused.cloned().collect(), self.division.temporaries.iter().map(stored).collect())
    }

    /// As [`ProgramPlan::explanation_with_code`], with what would be faster. This plans variations of the `request`
    /// that it was made for.
    pub fn explanation_with_advice(&self, request: &CompileRequest, is_tuned: bool) -> Explanation {
        let mut explanation = self.explanation_with_code();
        let hints = explanation.kernels.iter().flat_map(|kernel| {
            let notes = |wanted| kernel.notes.iter().filter(move |(topic, _)| topic == wanted).map(|(_, text)| text);
            // Beside a condition that is solved, a mask only trims the edges of what is taken.
            let mask = notes("mask").find(|text| !text.contains("left out")).filter(|_| notes("condition").count() == 0);
            let mask = mask.map(|text| {
                format!("`{text}` only masks terms: write it as a bound on an index, or as `ids[t] == v`, and they are skipped")
            });
            notes("cast").cloned().chain(mask)
        });
        let is_near = explanation.estimate_seconds <= NEAR_THE_FLOOR * explanation.floor_seconds;
        let last = match explanation.bound {
            Bound::Launches => "give each call more work, or capture the calls in a CUDA or HIP graph",
            Bound::Memory if explanation.traffic_bytes > 2 * explanation.bytes => {
                "the stored tensors are most of the traffic: remove the reason why they are, or narrow them with a typed `let`"
            }
            _ if !is_near && !is_tuned => "run `einsmith tune`, which times other schedules on the device",
            Bound::Memory => "use narrower types, so that fewer bytes move: another schedule can gain little",
            Bound::Arithmetic => "use narrower types or fewer operations: another schedule can gain little",
        };
        let unmeasured =
            hints.unique().chain([last.to_owned()]).map(|change| Advice { change, estimate_seconds: None });
        let kept = request.schedules.0.iter().flat_map(|(_, schedule)| &schedule.keep).collect_vec();
        for stored in explanation.stored.iter_mut().filter(|stored| kept.contains(&&stored.name)) {
            stored.reason = Some("the schedule keeps it".to_owned());
        }
        explanation.advice = advice::advise(request, self).into_iter().chain(unmeasured).collect();
        explanation
    }

    /// As [`ProgramPlan::explanation`], with what the machine code shows where that is final. This runs LLVM.
    pub fn explanation_with_code(&self) -> Explanation {
        let mut explanation = self.explanation();
        let kernels = explanation.kernels.iter_mut().enumerate();
        for (unit, kernel) in kernels.filter(|_| self.setting.target.backend == Backend::Amdgpu) {
            match self.plan_of(unit).machine_code(self.setting.target) {
                Ok(code) => {
                    // They take the place of the planner's estimates.
                    kernel.notes.retain(|(topic, _)| !matches!(&**topic, "registers" | "occupancy"));
                    kernel.notes.extend(code.explain());
                    kernel.machine_code = Some(code);
                }
                Err(error) => kernel.notes.push(("no code".to_owned(), error.to_string())),
            }
        }
        explanation
    }

    /// The [`ProgramPlan::explanation`] as text.
    pub fn explain(&self) -> String {
        self.explanation().to_string()
    }
}
