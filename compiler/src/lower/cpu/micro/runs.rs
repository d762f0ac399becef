//! A sum in runs: the accumulators in registers take one run, and are then carried into totals in scratch memory.

use super::Cell;
use crate::kernel::Int;
use crate::lower::arithmetic::Val;
use crate::lower::cpu::Task;
use crate::lower::cpu::copy::Scratch;
use crate::lower::cpu::region::{Cut, Region};
use einsmith_runtime::Number;

/// The totals of one register tile.
pub struct Totals<'a, 'b> {
    task: &'a Task<'b>,
    /// The most terms in a run.
    terms: u32,
    sums: &'a Scratch<'b>,
    /// What the totals have rounded away, from one block of the reduction to the next.
    remainders: Option<Scratch<'b>>,
    /// Each accumulator, and its place in scratch memory.
    cells: Vec<(Val, Vec<Int<'b>>)>,
}

impl<'a, 'b> Totals<'a, 'b> {
    /// Clears the totals in the first block, and in a later one gives the accumulators their remainders.
    pub fn start(
        task: &'a Task<'b>,
        terms: u32,
        sums: &'a Scratch<'b>,
        cells: &[Cell],
        home: &dyn Fn(&Cell) -> Vec<Int<'b>>,
        is_first: Int<'b>,
    ) -> Totals<'a, 'b> {
        let remainders = task.remainders.map(|buffer| Scratch { buffer, origin: sums.origin.clone(), ..*sums });
        let cells: Vec<_> = cells.iter().map(|cell| (cell.sum, home(cell))).collect();
        let zero = task.arithmetic(task.width()).constant(sums.panels.element, Number::Integer(0));
        let resume = |remainders: &Scratch<'b>| {
            cells.iter().for_each(|(sum, at)| task.set(*sum, task.fetch(remainders, at, task.width())));
        };
        task.b.branch(
            is_first,
            || cells.iter().for_each(|(_, at)| task.stash(sums, at, &zero.parts())),
            || remainders.iter().for_each(resume),
        );
        Totals { task, terms, sums, remainders, cells }
    }

    /// Appends `reduce` for each run of `region`, and carries after it.
    pub fn in_runs(&self, region: &Region<'b>, reduce: &dyn Fn(&Region<'b>)) {
        let (task, mut room) = (self.task, self.terms);
        let cut = |&index: &usize| {
            let (micro, most) = (task.loops.blocking.micro[index], region.spans[index].size.range().max);
            let steps = (most as u64).div_ceil(micro.into()).clamp(1, room.min(u32::MAX / 2 / micro).into()) as u32;
            room /= steps;
            (i64::from(micro * steps) < most).then(|| Cut::new(index, micro * steps))
        };
        let cuts: Vec<_> = task.loops.reduced_order.iter().filter_map(cut).collect();
        region.walk(&cuts, &|run| {
            reduce(run);
            for (sum, at) in &self.cells {
                let [total, next] = task.arithmetic(task.width()).carry(task.fetch(self.sums, at, task.width()), *sum);
                task.stash(self.sums, at, &total.parts());
                task.set(*sum, next);
            }
        });
    }

    /// Stores the accumulators, which have just been carried, for the next block.
    pub fn keep_remainders(&self) {
        if let Some(remainders) = &self.remainders {
            self.cells.iter().for_each(|(sum, at)| self.task.stash(remainders, at, &sum.parts()));
        }
    }
}
