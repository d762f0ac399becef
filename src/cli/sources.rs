//! `check`, `fmt` and `grad`. The first two go through every file, whatever is wrong with the ones before.

use super::arguments::{Grad, ProblemOptions};
use super::output::{self, complain, say};
use crate::api::device::Destination;
use crate::api::job::Job;
use crate::api::{Error, files, source};
use einsmith_compiler::program;
use einsmith_compiler::program::{NamedProblem, Program};
use einsmith_compiler::target::Target;
use itertools::Itertools;
use std::path::{Path, PathBuf};

pub(super) fn check(paths: &[PathBuf]) -> miette::Result<bool> {
    Ok(for_each(paths, |path| {
        let errors = match program::check(&source::read(path)?) {
            Ok(programs) => programs.iter().flat_map(check_schedules).collect_vec(),
            Err(first) => vec![first.into()],
        };
        let count: usize =
            errors.iter().map(|it| if let Error::Source(first) = it { first.all().count() } else { 1 }).sum();
        errors.into_iter().for_each(complain);
        if count > 1 {
            output::note(format!("{} has {count} errors", path.display()));
        }
        Ok(count == 0)
    }))
}

/// An error for each `schedule` block that suits none of the `sizes` blocks. One for `cpu` need suit only one level.
fn check_schedules(program: &Program) -> Vec<Error> {
    let plan = |(target, block): (&Target, &NamedProblem)| {
        Job::new(program, &Destination::of_target(target.name)?, block.problem(program.signature())?).plan()
    };
    let scheduled = Target::all().iter().filter(|target| program.written_schedules(target).is_some());
    let blocks = scheduled.chunk_by(|target| target.level().map_or(target.name, |_| "cpu"));
    let plans = blocks.into_iter().map(|(_, targets)| targets.cartesian_product(program.sizes()).map(plan));
    plans.filter_map(|plans| plans.find_or_first(Result::is_ok)?.err()).collect()
}

pub(super) fn format(paths: &[PathBuf], only_check: bool) -> miette::Result<bool> {
    Ok(for_each(paths, |path| {
        let source = source::read(path)?;
        let formatted = einsmith_grammar::format(&source)?;
        if formatted == source.text {
            Ok(true)
        } else if only_check {
            say(format!("{} is not formatted", path.display())).map(|()| false)
        } else {
            files::write(path, formatted.as_bytes()).map(|()| true)
        }
    }))
}

pub(super) fn gradient(Grad { program, wrt, size }: Grad) -> Result<(), Error> {
    let program = program.program(&ProblemOptions { size, ..ProblemOptions::default() }, &[])?;
    let wrt = wrt.iter().map(|name| name.trim().to_owned()).collect_vec();
    output::write(program.gradient_source(&wrt)?.as_bytes())
}

fn for_each(paths: &[PathBuf], action: impl Fn(&Path) -> Result<bool, Error>) -> bool {
    paths.iter().filter(|path| !action(path).map_err(complain).unwrap_or(false)).count() == 0
}
