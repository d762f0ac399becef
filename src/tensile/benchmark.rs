//! The results of one group: each solution's times on each size, and the winners.

use super::candidate::Numbered;
use super::client::{Outcome, Validation};
use super::solution;
use super::sweep::Sweep;
use crate::api::job::CompiledCandidate;
use std::collections::BTreeMap;
use std::sync::Arc;

/// The name of the compiler's own choice among the solutions.
const OWN_CHOICE: &str = "einsmith";

/// A column of the results: one of the file's candidates, or the compiler's choice for each size.
pub struct Solution {
    pub name: String,
    pub candidate: Option<Numbered>,
    /// For each size, the time in each pass; empty where it failed or was skipped.
    pub seconds: Vec<Vec<f64>>,
}

/// The fastest valid kernel on one size.
#[derive(Clone)]
pub struct Winner {
    pub solution: usize,
    pub seconds: f64,
    pub kernel: Arc<CompiledCandidate>,
}

pub struct Benchmark<'a> {
    pub sweep: Sweep<'a>,
    /// The compiler's choice comes first.
    pub solutions: Vec<Solution>,
    /// By size.
    pub winners: Vec<Option<Winner>>,
    /// By size, the least time that the device could take.
    pub floors: Vec<f64>,
    /// How many runs came to each end.
    pub tally: BTreeMap<Validation, usize>,
}

impl<'a> Benchmark<'a> {
    /// One whose only solution is the compiler's choice, and in which nothing has run.
    pub fn new(sweep: Sweep<'a>, floors: Vec<f64>) -> Benchmark<'a> {
        let winners = vec![None; sweep.cases.len()];
        let mut benchmark = Benchmark { sweep, solutions: Vec::new(), winners, floors, tally: BTreeMap::new() };
        benchmark.add(None);
        benchmark
    }

    pub fn failures(&self) -> usize {
        self.tally.get(&Validation::Failed).copied().unwrap_or(0)
    }

    pub fn must_stop(&self) -> bool {
        self.failures() > 0 && self.sweep.globals.exit_on_fails == 2
    }

    pub fn add(&mut self, candidate: Option<Numbered>) {
        let name = candidate.as_ref().map_or(OWN_CHOICE.into(), |it| solution::name(self.sweep.group, it.ordinal));
        self.solutions.push(Solution { name, candidate, seconds: vec![Vec::new(); self.sweep.cases.len()] });
    }

    /// Notes an outcome, and says whether it is the best so far on its size.
    pub fn record(
        &mut self,
        solution: usize,
        case: usize,
        kernel: Option<&Arc<CompiledCandidate>>,
        outcome: &Outcome,
    ) -> bool {
        *self.tally.entry(outcome.validation).or_default() += 1;
        self.solutions[solution].seconds[case].clone_from(&outcome.seconds);
        let Some((kernel, seconds)) = kernel.zip(outcome.seconds.iter().copied().reduce(f64::min)) else {
            return false;
        };
        let is_best = self.winners[case].as_ref().is_none_or(|winner| seconds < winner.seconds);
        if is_best {
            self.winners[case] = Some(Winner { solution, seconds, kernel: Arc::clone(kernel) });
        }
        is_best
    }
}
