//! A call as tasks, each of which takes one slice of some indices, and a last part that needs the outcome of them all.
//!
//! ```text
//! let S[i, j] = sum[d](Q[i, d] * K[j, d])           task:    S, and  Y_part[i] = sum[j](exp(S[i, j]))
//! Y[i] = log(sum[j](exp(S[i, j])))           ->     caller:  adds up the parts along j, and joins them along i
//!                                                   finish:  Y[i] = log(Y_total[i])
//! ```
//!
//! What is left for the finish is divided again, in a further *round* of tasks, for as long as that gains.
//! All parts are source, so each machine compiles them for its own device, and fuses them as usual.

mod classes;
mod cost;
mod rewrite;

use super::draft::{Draft, StepKind};
use super::{DeriveError, Program};
use crate::order::Cut;
use classes::Classes;
use einsmith_runtime::{Element, Problem};
use serde::{Deserialize, Serialize};

/// A longer series of sums that need each other leaves the rest to the caller.
const MOST_ROUNDS: usize = 64;

/// A call in tasks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spread {
    /// Each may need the totals of those before it.
    pub rounds: Vec<Round>,
    /// What computes the call's results from the totals.
    pub finish: Procedure,
}

/// Tasks that need nothing of each other. There is one for each combination of slices, and the last cut varies fastest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Round {
    /// The indices that are cut. Other fields name them by their position here.
    pub cuts: Vec<Cut>,
    /// What each task runs. Its results are its parts of the totals.
    pub task: Procedure,
    /// What the tasks come to.
    pub totals: Vec<Total>,
}

/// A contraction, and what it is given.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Procedure {
    /// Its source.
    pub text: String,
    /// One for each of its inputs.
    pub feeds: Vec<Feed>,
}

/// An argument of a [`Procedure`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Feed {
    /// The task's slice of an input of the call, with the cut along each axis. The totals so far count on from the inputs.
    Input(usize, Vec<Option<usize>>),
    /// The first position of the task's slice along a cut.
    Start(usize),
    /// A vector of bytes that is never read, and gives an extent.
    Length(i64),
    /// Such a vector, as long as the task's slice along a cut.
    SliceLength(usize),
}

/// A tensor that is put together from a part of each task.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Total {
    /// The type of it and of its parts.
    pub element: Element,
    /// Its extents.
    pub shape: Vec<i64>,
    /// The cut along each axis.
    pub axes: Vec<Option<usize>>,
    /// The cuts along which parts are combined. Along any other that it lacks, all tasks give the same part.
    pub reduced: Vec<usize>,
    /// The name of the reduction that combines them.
    pub reduction: String,
}

impl Program {
    /// The tasks of `problem`, which has no empty extent.
    pub fn spread(&self, problem: &Problem) -> Result<Spread, DeriveError> {
        self.spread_along(problem, cost::cuts)
    }

    /// As [`Program::spread`], where `step` gives the values in a slice for the extent of each index that can be cut.
    /// It is also given the number of the round.
    pub fn spread_by(&self, problem: &Problem, mut step: impl FnMut(usize, i64) -> i64) -> Result<Spread, DeriveError> {
        self.spread_along(problem, |_, Classes { of, can_cut, extents }, round| {
            let own = |index: usize| {
                if of[index] == index && can_cut[index] { step(round, extents[index]) } else { extents[index] }
            };
            Cut::all(extents, &Vec::from_iter((0..extents.len()).map(own)))
        })
    }

    fn spread_along(
        &self,
        problem: &Problem,
        mut cuts: impl FnMut(&Draft, &Classes, usize) -> Vec<Cut>,
    ) -> Result<Spread, DeriveError> {
        let (mut left, mut rounds) = (Draft::of(self, &self.signature), Vec::new());
        // As a copy, which fusion removes again, a slice of an input is cut like any other `let`.
        left.steps.iter_mut().for_each(|step| step.kind = StepKind::Whole);
        while rounds.len() < MOST_ROUNDS {
            left.prune();
            let classes = Classes::of(&left, problem);
            let cuts = cuts(&left, &classes, rounds.len());
            if cuts.is_empty() && !rounds.is_empty() {
                break;
            }
            rounds.push(rewrite::round(&mut left, &classes, cuts, problem)?);
        }
        Ok(Spread { rounds, finish: rewrite::procedure(left, Vec::new(), problem)? })
    }
}
