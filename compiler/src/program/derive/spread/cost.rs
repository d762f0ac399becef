//! Chooses the cuts. Any would be right, but some leave most of the work to the caller, or repeat it in each task.

use super::classes::Classes;
use crate::expression::{IndexId, ReduceOp, Subscript, Value};
use crate::order::tasks::{self, Work};
use crate::order::{Cut, Graph};
use crate::program::derive::draft::Draft;
use crate::program::derive::parts::varying_factors;
use einsmith_runtime::manifest::Storage;
use itertools::Itertools;
use std::collections::HashMap;

/// What it costs to start a run of neighbouring elements, in terms.
const RUN_START: f64 = 128.0;

/// Cuts are looked for in each of this many units, the longest.
const LONGEST_UNITS: usize = 4;
/// A round must save this share of the time that is left.
const LEAST_GAIN: f64 = 0.01;

/// A statement or a reduction, without the reductions inside it.
struct Unit {
    /// The classes that it reduces, and those of its value.
    bound: Vec<usize>,
    free: Vec<usize>,
    /// The earlier units whose values it needs.
    sources: Vec<usize>,
    work: Work,
    is_result: bool,
}

struct Units<'a> {
    classes: &'a Classes,
    units: Vec<Unit>,
    statements: HashMap<Storage, usize>,
}

/// The cuts of the `round` that starts on `draft`.
pub fn cuts(draft: &Draft, classes: &Classes, round: usize) -> Vec<Cut> {
    let mut units = Units { classes, units: Vec::new(), statements: HashMap::new() };
    for step in &draft.steps {
        let unit = units.add(&step.value, step.left.clone(), None);
        units.units[unit].is_result = draft.is_result(step.storage());
        units.statements.insert(step.storage(), unit);
    }
    let extents = &classes.extents;
    let length = |unit: &Unit| unit.work.total(extents, extents);
    let wanted = tasks::count(units.units.iter().map(length).sum());
    let longest = units.units.iter().sorted_by(|a, b| length(b).total_cmp(&length(a))).take(LONGEST_UNITS);
    let divisions = longest.flat_map(|unit| {
        let candidates =
            unit.work.candidates(extents).into_iter().filter(|&class| classes.can_cut[class]).collect_vec();
        let (units, cost) = (&units, |[of_tasks, left]: [f64; 2]| of_tasks + left);
        let finer = move |steps: &Vec<i64>| {
            let mut next = steps.clone();
            tasks::cut(extents, &mut next, &candidates, wanted, |steps| cost(units.costs(steps))).then_some(next)
        };
        std::iter::successors(Some(extents.clone()), finer).skip(1)
    });
    let score = |steps: &Vec<i64>| {
        let [of_tasks, left] = units.costs(steps);
        tasks::score(extents, steps, wanted, of_tasks) + left
    };
    // With no cuts, the first round is one task, which sends the results too.
    let mut sent = Work::default();
    units.units.iter().filter(|unit| unit.is_result && round == 0).for_each(|unit| sent.sends(unit.free.clone()));
    let most = (1.0 - LEAST_GAIN) * (score(extents) + sent.total(extents, extents));
    let best = divisions.map(|steps| (score(&steps), steps)).min_by(|a, b| a.0.total_cmp(&b.0));
    best.filter(|(score, _)| *score < most).map_or_else(Vec::new, |(_, steps)| Cut::all(extents, &steps))
}

impl Units<'_> {
    /// Adds the unit that computes `value` along `free`, and reduces it if a `reduction` is given.
    fn add(&mut self, value: &Value, free: Vec<IndexId>, reduction: Option<(ReduceOp, &[IndexId])>) -> usize {
        let (classes, mut sources) = (self.classes, Vec::new());
        let own = value.rewrite(&mut |node| {
            let Value::Reduce(op, bound, term) = node else { return None };
            sources.push(self.add(term, node.free_indices().into_iter().collect(), Some((*op, bound))));
            Some(Value::zero(node.element()))
        });
        let (free, mut work) = (classes.of_each(free), Work::default());
        let bound = classes.of_each(reduction.iter().flat_map(|(_, bound)| *bound).copied());
        for access in own.accesses() {
            sources.extend(self.statements.get(&access.tensor.storage));
            let mut indices = classes.of_each(access.subscripts.iter().flat_map(Subscript::indices).unique());
            work.moves(indices.clone());
            work.loops.extend(indices.pop().map(|_| (indices, RUN_START)));
        }
        let is_sum = matches!(reduction, Some((ReduceOp::Sum | ReduceOp::Any, _)));
        let factors = if is_sum { varying_factors(value) } else { Vec::new() };
        if factors.len() < 2 {
            work.loops.push(([&free[..], &bound].concat(), own.weight().max(1.0)));
        } else {
            let factors = factors.iter().map(|factor| classes.of_each(factor.free_indices()));
            let graph = Graph::new(factors, free.iter().copied(), &classes.extents);
            let steps = graph.search();
            let indices = graph.indices(&steps);
            let looped = |pair: &[usize; 2]| pair.iter().flat_map(|&node| &indices[node]).copied().unique().collect();
            work.loops.extend(steps.iter().map(|pair| (looped(pair), 1.0)));
        }
        self.units.push(Unit { bound, free, sources, work, is_result: false });
        self.units.len() - 1
    }

    /// The terms of all tasks together, and those that they leave.
    fn costs(&self, steps: &[i64]) -> [f64; 2] {
        let is_cut = |own: &[usize]| own.iter().any(|&class| steps[class] < self.classes.extents[class]);
        let (extents, count) = (&self.classes.extents, self.units.len());
        // A unit is late if it needs a total.
        let (mut is_late, mut is_total) = (vec![false; count], vec![false; count]);
        for (number, unit) in self.units.iter().enumerate() {
            is_late[number] = unit.sources.iter().any(|&source| is_late[source] || is_total[source]);
            is_total[number] = !is_late[number] && is_cut(&unit.bound);
        }
        let (mut of_task, mut of_caller) = (Work::default(), Work::default());
        let (mut task_needs, mut caller_needs) = (vec![false; count], vec![false; count]);
        for (number, unit) in self.units.iter().enumerate().rev() {
            if is_total[number] || (unit.is_result && !is_late[number] && is_cut(&unit.free)) {
                task_needs[number] = true;
                of_task.sends(unit.free.clone());
            } else if unit.is_result || caller_needs[number] {
                of_caller.loops.extend(unit.work.loops.iter().cloned());
                unit.sources.iter().for_each(|&source| caller_needs[source] = true);
            }
            if task_needs[number] {
                of_task.loops.extend(unit.work.loops.iter().cloned());
                unit.sources.iter().for_each(|&source| task_needs[source] = true);
            }
        }
        [of_task.total(extents, steps), of_caller.total(extents, extents)]
    }
}
