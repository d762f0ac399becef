//! From the options that commands share to programs, problems and jobs.

use super::arguments::{EinsumOptions, ProblemOptions, ProgramOptions, ScheduleOption, WorkloadOptions};
use super::claims::Claims;
use super::output::note;
use crate::api::cache::Cache;
use crate::api::device::Destination;
use crate::api::generic::{Given, Types};
use crate::api::job::{self, Job};
use crate::api::tunings::Tunings;
use crate::api::{Error, source};
use crate::measure::tensor::Dense;
use crate::measure::workload::{self, Workload};
use einsmith_compiler::program::problem::{self, NamedProblem};
use einsmith_compiler::program::{Einsum, EinsumOperand, Program};
use einsmith_compiler::schedule::syntax::WrittenSchedules;
use einsmith_runtime::{CallError, DeviceInfo, Element, Problem, ProblemBuilder};
use itertools::Itertools;
use miette::Diagnostic;
use std::path::{Path, PathBuf};

/// Options that each make sense, but not with the others or with the files that they name.
#[derive(Debug, thiserror::Error, Diagnostic)]
pub(super) enum OptionError {
    #[error("`--size` gives {0} problems, but this command takes one")]
    #[diagnostic(code(options::sizes), help("name each extent once"))]
    SeveralProblems(usize),
    #[error("no workload is left to run")]
    #[diagnostic(code(options::filter), help("`--filter` is a regular expression that a workload's name must contain"))]
    NoWorkloads,
    #[error("`--emit` writes text or an object for one program and one target")]
    #[diagnostic(code(options::emit), help("run it once for each, or use `--emit library`"))]
    SeveralOutputs,
    #[error("`--header` describes a library")]
    #[diagnostic(code(options::header), help("use it with `--emit library`"))]
    HeaderWithoutLibrary,
    #[error("{0}, so it needs a file")]
    #[diagnostic(code(options::output), help("name one with `-o`"))]
    NeedsOutput(&'static str),
    #[error("there is no cache folder for the tuning file")]
    #[diagnostic(code(options::tunings), help("name a file with `--tunings`, or set EINSMITH_CACHE"))]
    NoTuningFile,
    #[error("there is no cache folder")]
    #[diagnostic(code(options::cache), help("set EINSMITH_CACHE"))]
    NoCache,
}

impl Claims {
    /// The claims of a command that reads the programs at `places`.
    pub(super) fn of_programs<'a>(places: impl IntoIterator<Item = &'a PathBuf>) -> Claims {
        let mut claims = Claims::default();
        claims.read("the program", places.into_iter().map(|place| source::split(place).0));
        claims
    }

    /// Adds the tuning file that is `named`, and the default one, which other commands rely on even if this one does not.
    pub(super) fn read_tunings(&mut self, named: Option<&Path>) {
        self.read("the tuning file", named);
        self.read("the default tuning file", Cache::of_user().tunings());
    }
}

impl ProgramOptions {
    pub(super) fn programs(&self, problem: &ProblemOptions) -> Result<Vec<Program>, Error> {
        let Some(file) = &self.file else { return Ok(vec![self.einsum.program(&[])?]) };
        self.einsum.given(problem, &[]).instantiate(source::programs_at(file)?)
    }

    /// The one program. An einsum string or a generic contraction takes its types and ranks from `inputs`.
    pub(super) fn program(&self, problem: &ProblemOptions, inputs: &[(&str, &Dense)]) -> Result<Program, Error> {
        let Some(file) = &self.file else { return self.einsum.program(inputs) };
        Ok(self.einsum.given(problem, inputs).instantiate(vec![source::program_at(file)?])?.remove(0))
    }
}

impl EinsumOptions {
    /// What decides the types and the axes of a generic contraction.
    pub(super) fn given<'a>(&'a self, problem: &'a ProblemOptions, inputs: &[(&'a str, &Dense)]) -> Given<'a> {
        Given {
            types: self.dtype.as_ref(),
            sizes: problem.size.iter().flatten().map(|(name, _)| name.as_str()).collect(),
            tensors: inputs.iter().map(|(name, tensor)| (*name, tensor.element, tensor.shape.len())).collect(),
        }
    }

    pub(super) fn program(&self, inputs: &[(&str, &Dense)]) -> Result<Program, Error> {
        let einsum = Einsum::parse(self.einsum.as_deref().unwrap_or_default())?;
        let dtype = self.dtype.as_ref().map(Types::of_einsum).transpose()?;
        let usual = inputs.first().map_or(Element::F32, |(_, tensor)| tensor.element);
        let operand = |position| {
            let given =
                inputs.iter().find(|(name, _)| *name == Einsum::parameter_name(position)).map(|(_, tensor)| tensor);
            let element = dtype.unwrap_or(given.map_or(usual, |tensor| tensor.element));
            EinsumOperand { element, shape: given.map(|tensor| tensor.shape.clone()) }
        };
        source::written(&einsum.write(&(0..einsum.operand_count()).map(operand).collect_vec(), dtype)?)
    }
}

impl ScheduleOption {
    pub(super) fn parse(&self) -> Result<Option<WrittenSchedules>, Error> {
        self.schedule.as_deref().map(|items| job::parse_schedule("--schedule", items)).transpose()
    }
}

impl ProblemOptions {
    /// What the options say of each problem; there is at least one.
    fn given(&self) -> Vec<NamedProblem> {
        let common = NamedProblem {
            sizes: Default::default(),
            strides: self.stride.iter().cloned().collect(),
            scalars: self.set.iter().flatten().cloned().collect(),
        };
        let mut problems = vec![common.clone()];
        for sizes in &self.size {
            if problems.last().is_some_and(|last| sizes.iter().any(|(name, _)| last.sizes.contains_key(name))) {
                problems.push(common.clone());
            }
            problems.last_mut().expect("there is one").sizes.extend(sizes.iter().cloned());
        }
        problems
    }

    /// What the options say of the one problem.
    pub(super) fn one(&self) -> Result<NamedProblem, OptionError> {
        self.given().into_iter().exactly_one().map_err(|all| OptionError::SeveralProblems(all.count()))
    }

    /// The problems of `--size`, or else those of the `sizes` blocks; none if there are neither.
    ///
    /// A name need not be known to `program` if it is to another of `all`.
    pub(super) fn problems(&self, program: &Program, all: &[Program]) -> Result<Vec<Problem>, CallError> {
        let signature = program.signature();
        let mut problems = vec![];
        for given in self.given() {
            given.check_names([program].into_iter().chain(all).map(Program::signature))?;
            let given = given.known_to(signature);
            if given.sizes.is_empty() {
                for block in program.sizes() {
                    problems.push(given.over(block.clone()).problem(signature)?);
                }
            } else {
                problems.push(complete(program, given.builder(signature)?)?);
            }
        }
        Ok(problems)
    }

    /// The tuning file, which need not exist.
    pub(super) fn tunings_path(&self, cache: &Cache) -> Option<PathBuf> {
        self.tunings.clone().or_else(|| cache.tunings())
    }

    pub(super) fn read_tunings(&self, cache: &Cache) -> Result<Tunings, Error> {
        read_tunings(self.tunings.as_deref(), cache)
    }
}

/// The tuning file that `--tunings` names, or else the one in the cache folder.
pub(super) fn read_tunings(named: Option<&Path>, cache: &Cache) -> Result<Tunings, Error> {
    match named {
        Some(path) if path.exists() => Tunings::read(path),
        Some(path) => {
            note(format!("there is no tuning file {}, so the compiler chooses each schedule", path.display()));
            Ok(Tunings::default())
        }
        None => Ok(Tunings::clone(&Tunings::of_cache(cache))),
    }
}

/// The problem, with the extents that `builder` still lacks taken from the first `sizes` block.
pub(super) fn complete(program: &Program, mut builder: ProblemBuilder) -> Result<Problem, CallError> {
    let signature = program.signature();
    for (name, value) in program.sizes().first().iter().flat_map(|block| &block.sizes) {
        let is_free = signature.extent(name).is_some_and(|extent| signature.extents[extent].formula.is_none());
        if is_free && !builder.has_size(name) {
            builder.size(name, *value)?;
        }
    }
    builder.build()
}

impl WorkloadOptions {
    /// The workloads of the file, or else each problem of each program; and the files that they came from.
    pub(super) fn workloads(
        &self,
        programs: &ProgramOptions,
        problems: &ProblemOptions,
    ) -> miette::Result<(Vec<Workload>, Claims)> {
        let wanted = |name: &str| self.filter.as_ref().is_none_or(|filter| filter.is_match(name));
        let (mut workloads, mut claims) = (vec![], Claims::of_programs(&programs.file));
        if let Some(path) = &self.workloads {
            let given = problems.one()?;
            let listed = workload::read(path, wanted, &given)?;
            claims.read("the workloads file", [path]);
            claims.read("the program of a workload", listed.sources);
            workloads = listed.workloads;
            given.check_names(workloads.iter().map(|workload| workload.program.signature()))?;
        } else {
            let programs = programs.programs(problems)?;
            let called = source::called(&programs);
            for program in programs.iter().filter(|it| !called.contains(&it.signature().name) || !it.sizes().is_empty())
            {
                let mut own = problems.problems(program, &programs)?;
                if own.is_empty() {
                    own.push(problems.one()?.known_to(program.signature()).problem(program.signature())?);
                }
                let named = own.into_iter().map(|problem| (problem::describe(program.signature(), &problem), problem));
                for (name, problem) in named.unique_by(|(name, _)| name.clone()).filter(|(name, _)| wanted(name)) {
                    workloads.push(Workload {
                        name,
                        suite: String::new(),
                        program: program.clone(),
                        problem,
                        schedule: None,
                        target: None,
                    });
                }
            }
        }
        if workloads.is_empty() { Err(OptionError::NoWorkloads.into()) } else { Ok((workloads, claims)) }
    }
}

impl Workload {
    /// Its job on `device`. The command's `target` and `schedule` beat its own.
    pub(super) fn job(
        &self,
        device: &DeviceInfo,
        target: Option<&str>,
        schedule: Option<&WrittenSchedules>,
    ) -> Result<Job, Error> {
        let destination = Destination::of_device(device, target.or(self.target.as_deref()))?;
        Ok(Job::new(&self.program, &destination, self.problem.clone())
            .scheduled(self.schedule.as_ref())
            .scheduled(schedule))
    }
}
