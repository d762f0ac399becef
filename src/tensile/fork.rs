//! The product of a group's parameter lists, which is counted and indexed but never built.

use super::error::{Read, ReadError};
use super::node::{Node, Value};
use super::parameters::{self, Effect, Parameters, Setting};
use itertools::Itertools;
use std::collections::BTreeSet;

/// The most candidates in a group, once those that differ only in ignored parameters are merged.
const MAX_CANDIDATES: u64 = 10_000_000;

/// The mapped parameters that one step along an axis sets.
pub type Choice = Vec<(&'static str, Setting)>;

#[derive(Clone, Debug)]
pub struct Fork {
    /// The distinct choices along each axis.
    axes: Vec<Vec<Choice>>,
    /// Tensile's count, which includes repeated values and ignored parameters.
    pub permutations: u128,
    /// The parameters given that have no effect.
    pub ignored: BTreeSet<&'static str>,
    /// Why the group cannot run: it asks for a feature that einsmith lacks, or has too many candidates.
    pub refusal: Option<ReadError>,
}

impl Fork {
    fn new() -> Fork {
        Fork { axes: Vec::new(), permutations: 1, ignored: BTreeSet::new(), refusal: None }
    }

    /// Merges the sections of `group`; a later list for a name replaces an earlier one.
    pub fn read(group: &Node) -> Read<Fork> {
        let mut lists: Vec<(&str, &Node)> = Vec::new();
        let known = parameters::names().chain(["Groups", "ProblemSizes"]).collect_vec();
        for section in ["BenchmarkCommonParameters", "ForkParameters"].into_iter().filter_map(|key| group.get(key)) {
            for (key, values) in section.listed_entries()? {
                let name = key.one_of("a solution parameter", &known)?;
                if values.is_null() && name != "ProblemSizes" {
                    return Err(key.invalid(format!("`{name}` needs a list of values")));
                }
                lists.retain(|(earlier, _)| *earlier != name);
                lists.push((name, values));
            }
        }
        let mut fork = Fork::new();
        // What `Groups` sets beats a list of the same name, so its axes come last.
        for (name, values) in lists.into_iter().sorted_by_key(|(name, _)| *name == "Groups") {
            match (name, &values.value) {
                ("ProblemSizes", _) => {}
                ("Groups", _) => values.list()?.iter().try_for_each(|axis| fork.add_group_axis(axis))?,
                (_, Value::List(values)) => fork.add_axis(values.iter().map(|value| vec![(name, value)]).collect())?,
                _ => fork.add_axis(vec![vec![(name, values)]])?,
            }
        }
        if let Some(kernels) = group.get("CustomKernels").filter(|kernels| kernels.is_on()) {
            fork.refusal.get_or_insert(kernels.unsupported("`CustomKernels` (hand-written kernels)"));
        }
        if fork.count() > MAX_CANDIDATES {
            let what = "the number of distinct candidates in a group";
            fork.refusal.get_or_insert(ReadError::Limit { what, limit: MAX_CANDIDATES, span: group.span });
        }
        Ok(fork)
    }

    /// The solutions of a logic file, in order. They also hold derived values, which are passed over.
    ///
    /// hipBLASLt's have hand-written kernels among them, which are described by their parameters like any other.
    pub fn of_solutions(solutions: &[Node], is_lite: bool) -> Read<Fork> {
        let mut fork = Fork { permutations: solutions.len() as u128, ..Fork::new() };
        let known: BTreeSet<_> = parameters::names().filter(|name| !is_lite || *name != "CustomKernelName").collect();
        let mut choices = Vec::new();
        for solution in solutions {
            let named = solution.map()?.iter().filter_map(|(key, value)| Some((*known.get(key.text().ok()?)?, value)));
            let mut choice = fork.choice(named.collect())?;
            // A logic file records the nine-number form of a matrix instruction as derived values.
            let derived =
                ["MIBlock", "MIWaveTile", "MIWaveGroup"].map(|key| solution.get(key)?.integers_in(1..=1024).ok());
            if let [Some(block), Some(repeats), Some(waves)] = derived
                && [block.len(), repeats.len(), waves.len()] == [6, 2, 2]
            {
                choice.push(("MatrixInstruction", Setting::List([&block[..5], &repeats, &waves].concat())));
            }
            choices.push(choice);
        }
        fork.axes.push(choices);
        Ok(fork)
    }

    fn add_group_axis(&mut self, axis: &Node) -> Read<()> {
        let known = parameters::names().collect_vec();
        let mut steps = Vec::new();
        for step in axis.list()? {
            let named = step.map()?.iter().map(|(key, value)| Ok((key.one_of("a solution parameter", &known)?, value)));
            steps.push(named.collect::<Read<_>>()?);
        }
        self.add_axis(steps)
    }

    fn add_axis(&mut self, steps: Vec<Vec<(&'static str, &Node)>>) -> Read<()> {
        if !steps.is_empty() {
            self.permutations = self.permutations.saturating_mul(steps.len() as u128);
            let choices: Vec<_> = steps.into_iter().map(|step| self.choice(step)).try_collect()?;
            self.axes.push(choices.into_iter().unique().collect());
        }
        Ok(())
    }

    fn choice(&mut self, step: Vec<(&'static str, &Node)>) -> Read<Choice> {
        let mut choice = Vec::new();
        for (name, value) in step {
            match parameters::effect(name, value)? {
                Effect::Mapped(setting) => choice.push((name, setting)),
                Effect::Ignored => _ = self.ignored.insert(name),
                Effect::Refused => _ = self.refusal.get_or_insert(value.unsupported(format!("`{name}`"))),
            }
        }
        Ok(choice)
    }

    /// How many candidates differ in a mapped parameter.
    pub fn count(&self) -> u64 {
        self.axes.iter().map(|axis| axis.len() as u64).fold(1, u64::saturating_mul)
    }

    /// The parameters of the candidate numbered `ordinal`, which is below [`Fork::count`].
    pub fn candidate(&self, mut ordinal: u64) -> Parameters<'_> {
        let choices = self.axes.iter().flat_map(|axis| {
            let choice = &axis[(ordinal % axis.len() as u64) as usize];
            ordinal /= axis.len() as u64;
            choice
        });
        Parameters(choices.collect())
    }

    /// The names of the mapped parameters that take more than one value.
    pub fn varying(&self) -> BTreeSet<&'static str> {
        let settings = self.axes.iter().filter(|axis| axis.len() > 1).flatten().flatten().unique();
        settings.map(|(name, _)| *name).duplicates().collect()
    }

    /// The names of the mapped parameters that are given.
    pub fn mapped(&self) -> BTreeSet<&'static str> {
        self.axes.iter().flatten().flatten().map(|(name, _)| *name).collect()
    }
}
