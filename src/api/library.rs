//! Compiling kernel libraries, which run with `einsmith-runtime` alone.

use super::cache::Cache;
use super::device::Destination;
use super::job::Job;
use super::tunings::{Tuning, Tunings};
use super::{Error, source};
use einsmith_compiler::Cap;
use einsmith_compiler::facts::Facts;
use einsmith_compiler::program::NamedProblem;
use einsmith_compiler::program::check;
use einsmith_compiler::program::{Program, Source};
use einsmith_runtime::manifest::{Condition, Manifest, Variant};
use einsmith_runtime::{ArgumentLayout, HostExpr, HostOp, Library, Problem};
use itertools::Itertools;
use rayon::prelude::*;
use std::path::Path;

/// A variant that was made for one size takes calls up to this many times larger or smaller.
const REACH: i64 = 4;

/// Compiles contractions for targets that need not be present, as a build script would.
///
/// Each gets a variant for each of its `sizes` blocks and tuned problems, then some for any size in the declared
/// layout, and last one that takes every call. Neither the user's cache nor their tuning file is read.
///
/// ```
/// let source = "contraction dot(x: f32[n], y: f32[n]) -> z: f32[] { z[] = sum[n](x[n] * y[n]) }";
/// let library = einsmith::LibraryBuilder::new().source("dot.contraction", source)?.target("sm_90a")?.build()?;
/// assert_eq!(library.names(), ["dot"]);
/// # Ok::<(), einsmith::Error>(())
/// ```
#[derive(Default)]
pub struct LibraryBuilder {
    programs: Vec<Program>,
    destinations: Vec<Destination>,
    tunings: Tunings,
    max_workspace: Option<u64>,
}

impl LibraryBuilder {
    /// A library of nothing yet.
    pub fn new() -> LibraryBuilder {
        LibraryBuilder::default()
    }

    /// Adds the contractions of `text`, which errors call `name`.
    pub fn source(mut self, name: &str, text: &str) -> Result<LibraryBuilder, Error> {
        self.programs.extend(check(&Source::new(name, text))?);
        Ok(self)
    }

    /// Adds the contractions of `FILE`, or the one of `FILE:NAME`.
    pub fn file(mut self, path: impl AsRef<Path>) -> Result<LibraryBuilder, Error> {
        self.programs.extend(source::programs_at(path.as_ref())?);
        Ok(self)
    }

    /// Adds a target, such as `sm_90a`, `gfx942` or `x86-64-v3`. `cpu` is the best level of this machine.
    pub fn target(mut self, name: &str) -> Result<LibraryBuilder, Error> {
        self.destinations.push(Destination::of_target(name)?);
        Ok(self)
    }

    /// Adds the problems and schedules of a tuning file.
    pub fn tunings(mut self, path: impl AsRef<Path>) -> Result<LibraryBuilder, Error> {
        self.tunings.merge(Tunings::read(path.as_ref())?);
        Ok(self)
    }

    /// Slices each variant so that its sizes need at most `bytes` of workspace. A call that needs more is refused.
    pub fn max_workspace(self, bytes: u64) -> LibraryBuilder {
        LibraryBuilder { max_workspace: Some(bytes), ..self }
    }

    /// Compiles every variant, on all cores.
    pub fn build(&self) -> Result<Library, Error> {
        let problems = |program: &Program| {
            let blocks = program.sizes().iter().map(|block| block.problem(program.signature()));
            Ok::<_, Error>((program.clone(), blocks.try_collect()?))
        };
        let contents: Vec<_> = self.programs.iter().map(problems).try_collect()?;
        let adjust = |job: Job| job.capped(self.max_workspace.map(Cap::Given));
        let compile = || build(&contents, &self.destinations, &self.tunings, &Cache::default(), &adjust);
        // A forked process would inherit rayon's global pool without its threads.
        let built = rayon::ThreadPoolBuilder::new().build_scoped(|thread| thread.run(), |pool| pool.install(compile));
        built.map_err(|error| Error::Internal(format!("no thread could be started: {error}")))?
    }
}

/// A library of each program, with variants for its problems, for each destination. `adjust` sees every job.
pub(crate) fn build(
    contents: &[(Program, Vec<Problem>)],
    destinations: &[Destination],
    tunings: &Tunings,
    cache: &Cache,
    adjust: &(dyn Fn(Job) -> Job + Sync),
) -> Result<Library, Error> {
    if let Some(name) = contents.iter().map(|(program, _)| &program.signature().name).duplicates().next() {
        return Err(Error::DuplicateContraction(name.clone()));
    }
    let pairs = contents
        .iter()
        .cartesian_product(destinations.iter().unique_by(|it| it.target.name).collect_vec())
        .collect_vec();
    let manifests = pairs.into_par_iter().map(|((program, problems), destination)| {
        let tunings = tunings.of(program, destination);
        let job = |problem: Problem| adjust(Job::new(program, destination, problem)).tuned(&tunings);
        manifest(program, problems, &tunings, cache, &job)
    });
    Ok(Library::new(manifests.collect::<Result<_, _>>()?))
}

fn manifest(
    program: &Program,
    problems: &[Problem],
    tunings: &[Tuning],
    cache: &Cache,
    job: &(dyn Fn(Problem) -> Job + Sync),
) -> Result<Manifest, Error> {
    let signature = program.signature();
    let tuned = tunings.iter().flat_map(|tuning| tuning.problem.problem(signature)).collect_vec();
    let sized = tuned
        .iter()
        .chain(problems)
        .cloned()
        .map(job)
        .unique_by(|job| (job.facts.clone(), job.problem.extents.clone()))
        .sorted_by_cached_key(|job| open_extents(job).count())
        .collect_vec();

    let work = |job: &&Job| job.problem.extents.iter().map(|&extent| extent as f64).product::<f64>() as u128;
    let largest = sized.iter().max_by_key(work).map(|job| &job.problem);
    let guide = large_like(program, largest)?;
    let general = [aligned(job(guide.clone())), unaligned(job(guide.clone())), job(guide).assuming(Facts::default())];

    let compile_sized = |this: &Job| {
        let mut variant = this.compile(cache)?.variant;
        variant.guard.extend(neighbourhood(this, &sized));
        Ok(variant)
    };
    // The items given were written for some sizes and layouts, and need not suit these.
    let compile_general = |(position, this): (usize, &Job)| match this.compile(cache) {
        Err(error) if position == 0 && sized.is_empty() && !error.is_of_the_cap() => Err(error),
        Ok(compiled) if compiled.variant.guard.iter().all(|clause| this.facts.guard().contains(clause)) => {
            Ok(compiled.variant)
        }
        _ => match this.clone().unscheduled().tuned(&[]).compile(cache) {
            // The guide's sizes are nobody's, and smaller ones may fit.
            Err(error) if error.is_of_the_cap() => {
                Ok(this.clone().unscheduled().tuned(&[]).capped(None).compile(cache)?.variant)
            }
            compiled => Ok(compiled?.variant),
        },
    };
    let variants = sized.par_iter().map(compile_sized).chain(general.par_iter().enumerate().map(compile_general));
    let variants: Vec<Variant> = variants.collect::<Result<_, Error>>()?;
    // The last of those with one guard is kept, so that the general one always is.
    let mut variants = variants.into_iter().rev().unique_by(|variant| variant.guard.clone()).collect_vec();
    variants.reverse();
    if let Some(cap) = general[0].cap {
        variants.iter_mut().for_each(|variant| hold_to(variant, cap.bytes(), general[0].destination.units));
    }
    Ok(general[0].manifest(variants))
}

/// Makes `variant` refuse the calls that need more than `bytes`, and use no more threads for slices than it counted on.
fn hold_to(variant: &mut Variant, bytes: u64, units: u32) {
    variant.max_workspace = Some(bytes);
    for repeat in &mut variant.repeats {
        repeat.workers = repeat.workers.clone().apply(HostOp::Min, i64::from(units));
    }
}

/// A dense problem that stands for any size: `example` with its extents rounded up as far as vectors could use.
pub(crate) fn large_like(program: &Program, example: Option<&Problem>) -> Result<Problem, Error> {
    let signature = program.signature();
    let Some(example) = example else { return Ok(NamedProblem::default().guide(signature)?) };
    let dense = NamedProblem { strides: Default::default(), ..NamedProblem::of(signature, example) };
    let mut rounded = dense.clone();
    rounded.sizes.values_mut().filter(|extent| **extent > 8).for_each(|extent| *extent = (*extent + 15) / 16 * 16);
    Ok(rounded.problem(signature).or_else(|_| dense.problem(signature))?)
}

/// For any size in the declared layout that is as aligned as the job's problem.
pub(crate) fn aligned(job: Job) -> Job {
    let facts = any_size(&job, &job.problem);
    job.assuming(facts)
}

/// For any size and address in the declared layout.
fn unaligned(job: Job) -> Job {
    let (signature, mut odd) = (job.program.signature(), job.problem.clone());
    odd.extents.iter_mut().for_each(|extent| *extent |= 3);
    // A packed axis has an odd number of bytes instead.
    let packed = signature.parameters.iter().filter(|parameter| parameter.element.is_packed());
    for &extent in packed.filter_map(|parameter| parameter.shape.as_ref()?.last()) {
        odd.extents[extent] = (odd.extents[extent] | 7) - 1;
    }
    for (position, parameter) in signature.parameters.iter().enumerate().filter(|(_, it)| it.shape.is_some()) {
        let strides = parameter.order.strides(&odd.stored_shape(signature, position));
        odd.arguments[position] = ArgumentLayout::Tensor { strides, alignment: parameter.element.real().bytes() };
    }
    let facts = any_size(&job, &odd);
    job.assuming(facts)
}

fn any_size(job: &Job, problem: &Problem) -> Facts {
    Facts::of(job.program.signature(), problem, &(0..problem.extents.len()).collect_vec())
}

/// Bounds that leave each call to the nearest of the sized variants that assume the same facts.
fn neighbourhood(job: &Job, all: &[Job]) -> Vec<Condition> {
    let bounds = |extent: usize| {
        let own = job.problem.extents[extent];
        let rivals = all.iter().filter(|rival| rival.facts == job.facts).map(|rival| rival.problem.extents[extent]);
        let between = |rival: i64| (i128::from(own) * i128::from(rival)).isqrt() as i64;
        let low =
            rivals.clone().filter(|&rival| rival < own).map(|rival| between(rival) + 1).fold(own / REACH, i64::max);
        let high = rivals.filter(|&rival| rival > own).map(between).fold(own * REACH, i64::min);
        Condition::Within(HostExpr::Extent(extent), low, high)
    };
    open_extents(job).map(bounds).collect()
}

/// The extents whose values the job's code does not assume. A variant with more of them would hide one with fewer.
fn open_extents(job: &Job) -> impl Iterator<Item = usize> {
    (0..job.problem.extents.len()).filter(|&extent| job.facts.value(&HostExpr::Extent(extent)).is_none())
}
