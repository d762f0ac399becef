//! Runs a plan's steps in bounded memory.
//!
//! A large table is never held whole. A step that reads one takes its own indices in chunks, and for each chunk works
//! out only the parts of the large tables that it needs. A reduction carries its partial results from chunk to chunk.

use super::bounded::Bounded;
use super::node::{Memory, Position, Table};
use super::sample::Coordinates;
use super::step::{Space, Step, runs};
use super::{Inputs, TooLargeToCheck};
use einsmith_runtime::Number;
use itertools::Itertools;
use std::collections::BTreeMap;

/// A table of more entries than this is large.
const LARGE: usize = 1 << 21;
/// The entries that the parts of large tables aim at, together.
const CHUNK: f64 = (1 << 20) as f64;

/// Steps in order, each of which reads only the tables of those before it. The last gives the result.
pub struct Chunks<'a>(pub &'a [Step]);

/// `space` in boxes with these sides.
fn boxes(space: &Space, sides: &[usize]) -> impl Iterator<Item = Space> + Clone + use<> {
    let pieces = |(index, axis): &(usize, Coordinates)| {
        runs(0..axis.len(), sides[*index].max(1)).into_iter().map(|places| (*index, axis.part(places))).collect_vec()
    };
    space.0.iter().map(pieces).collect_vec().into_iter().multi_cartesian_product().map(Space)
}

/// The first of the boxes that `sides` cut `step` into.
fn first_box(step: &Step, sides: &[usize]) -> Step {
    let cut = |space: &Space| {
        Space(space.0.iter().map(|(index, axis)| (*index, axis.part(0..sides[*index].min(axis.len())))).collect())
    };
    Step { kept: cut(&step.kept), reduced: cut(&step.reduced), ..step.clone() }
}

impl Chunks<'_> {
    fn is_large(&self, step: usize) -> bool {
        step + 1 < self.0.len() && self.0[step].kept.len() > LARGE
    }

    fn held(&self) -> impl Iterator<Item = (usize, &Step)> {
        self.0.iter().enumerate().filter(|(position, _)| !self.is_large(*position))
    }

    /// The parts of the large steps that `step` needs, by their positions.
    fn parts(&self, step: &Step) -> BTreeMap<usize, Step> {
        let (mut parts, mut pending) = (BTreeMap::new(), BTreeMap::<usize, Step>::new());
        let mut reader = step.clone();
        loop {
            for (table, subscripts) in reader.tables().into_iter().filter(|(table, _)| self.is_large(*table)) {
                let mut part = self.0[table].clone();
                for (axis, ((_, needed), subscript)) in part.kept.0.iter_mut().zip(subscripts).enumerate() {
                    let mut own = reader.kept.0.iter().chain(&reader.reduced.0);
                    if let Position::Index(index) = subscript.0
                        && let Some((_, read)) = own.find(|(own, _)| *own == index)
                    {
                        *needed = read.clone();
                    }
                    if let Some(known) = pending.get(&table) {
                        *needed = needed.union(&known.kept.0[axis].1);
                    }
                }
                pending.insert(table, part);
            }
            let Some((position, latest)) = pending.pop_last() else { return parts };
            parts.insert(position, latest.clone());
            reader = latest;
        }
    }

    fn entries(&self, step: &Step) -> f64 {
        self.parts(step).values().map(|part| part.kept.len() as f64).sum()
    }

    /// The side of a chunk along each index of `step`. Each is halved where that frees most, the longest first.
    fn sides(&self, step: &Step) -> Vec<usize> {
        let mut sides = vec![1; step.indices];
        step.kept.0.iter().chain(&step.reduced.0).for_each(|(index, axis)| sides[*index] = axis.len());
        let mut entries = self.entries(step);
        while entries > CHUNK {
            let halved = |index: usize| {
                let mut sides = sides.clone();
                sides[index] = sides[index].div_ceil(2);
                (self.entries(&first_box(step, &sides)), sides)
            };
            let longest_first = (0..sides.len()).sorted_by_key(|&index| usize::MAX - sides[index]);
            match longest_first.map(halved).min_by_key(|(left, _)| (8.0 * left / entries).round() as u32) {
                Some((left, shorter)) if left < 0.9 * entries => (entries, sides) = (left, shorter),
                _ => break,
            }
        }
        sides
    }

    /// The work of running them, in multiply-adds.
    pub fn cost(&self) -> f64 {
        let cost = |(_, step): (usize, &Step)| {
            let sides = self.sides(step);
            let counts =
                step.kept.0.iter().chain(&step.reduced.0).map(|(at, axis)| axis.len().div_ceil(sides[*at].max(1)));
            let parts: f64 = self.parts(&first_box(step, &sides)).values().map(Step::cost).sum();
            step.cost() + parts * counts.map(|count| count as f64).product::<f64>()
        };
        self.held().map(cost).sum()
    }

    /// The table of the last step.
    pub fn run(&self, inputs: Inputs) -> Result<Vec<Bounded>, TooLargeToCheck> {
        let in_parts =
            self.held().map(|(_, step)| self.entries(&first_box(step, &self.sides(step)))).fold(0.0, f64::max);
        let entries = in_parts + self.held().map(|(_, step)| step.kept.len() as f64).sum::<f64>();
        let bytes = entries * size_of::<Bounded>() as f64;
        // An allocation that fails later would abort the process.
        std::hint::black_box(&mut Vec::<u8>::new())
            .try_reserve(bytes as usize)
            .map_err(|_| TooLargeToCheck::Memory { bytes })?;
        let mut tables = self.0.iter().map(|_| Table::default()).collect_vec();
        for (position, step) in self.held() {
            tables[position] = match self.parts(step).is_empty() {
                true => step.run(Memory { inputs, tables: &tables }),
                false => self.run_in_chunks(step, inputs, &mut tables),
            };
        }
        Ok(tables.pop().map(|result| result.values).unwrap_or_default())
    }

    fn run_in_chunks(&self, step: &Step, inputs: Inputs, tables: &mut [Table]) -> Table {
        let (sides, mut point) = (self.sides(step), vec![0; step.indices]);
        let mut values = vec![Bounded::exact(Number::Integer(0)); step.kept.len()];
        for kept in boxes(&step.kept, &sides) {
            let mut progress = None;
            for reduced in boxes(&step.reduced, &sides) {
                let chunk = Step { kept: kept.clone(), reduced, ..step.clone() };
                let parts = self.parts(&chunk);
                for (&position, part) in &parts {
                    tables[position] = part.run(Memory { inputs, tables });
                }
                progress = Some(chunk.advance(progress, Memory { inputs, tables }));
                parts.keys().for_each(|&position| tables[position] = Table::default());
            }
            for (place, value) in progress.into_iter().flat_map(|progress| step.finish(progress)).enumerate() {
                kept.locate(place, &mut point);
                let axes = step.kept.0.iter();
                values[axes.fold(0, |outer, (index, axis)| outer * axis.len() + axis.place(point[*index]))] = value;
            }
        }
        step.table(values)
    }
}
