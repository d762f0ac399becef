//! Runs whose cuts were chosen with the order of a product of many tensors.

use super::cost::Choice;
use super::group::{Flow, Group};
use super::{Sliced, Slicer};
use crate::contraction::LinearRun;
use itertools::Itertools;

impl Slicer<'_> {
    /// The kernels with these `runs`, if they are still those that the runs were chosen for.
    pub fn along(&self, runs: &[LinearRun]) -> Option<Sliced> {
        let flow = Flow::new(self.setting, self.kernels);
        let groups: Vec<_> = runs.iter().map(|run| group(&flow, run)).collect::<Option<_>>()?;
        let members = || groups.iter().flat_map(|(group, _)| &group.members);
        members().all_unique().then_some(())?;
        let mut writer = self.writer();
        for kernel in 0..self.kernels.len() {
            match groups.iter().find(|(group, _)| group.members.last() == Some(&kernel)) {
                Some((group, choice)) => writer.run(group, None, choice),
                None if members().contains(&kernel) => {}
                None => writer.whole(kernel),
            }
        }
        Some(writer.finish())
    }
}

fn group<'a>(flow: &'a Flow<'a>, run: &LinearRun) -> Option<(Group<'a>, Choice)> {
    let locals = flow.writers.iter().filter(|(_, (_, to))| run.locals.contains(&to.tensor.name));
    let users =
        locals.flat_map(|(storage, (writer, _))| flow.readers.get(storage).into_iter().flatten().chain([writer]));
    let group = Group { is_linear: true, ..Group::new(flow, users.copied().sorted().dedup().collect()) };
    let is_as_chosen = |(member, kernel): (usize, &crate::contraction::Contraction)| {
        let is_local = kernel.writes().all(|to| run.locals.contains(&to.tensor.name));
        kernel.reduction_count() <= 1 && is_local != (member + 1 == group.members.len())
    };
    (group.locals.len() == run.locals.len() && group.kernels().all(is_as_chosen)).then_some(())?;
    let mut steps = vec![None; group.classes.len()];
    for (name, step) in &run.cuts {
        let class = group.classes.iter().positions(|class| class.index.name == *name).exactly_one().ok()?;
        steps[class] = Some(*step).filter(|_| group.can_cut(&group.classes[class]));
        steps[class]?;
    }
    Some((group, Choice { steps, workers: 1, bytes: 0.0, cycles: 0.0 }))
}
