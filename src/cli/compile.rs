//! `compile` and `explain`.

use super::Invocation;
use super::arguments::{Compile, Emit, Explain, ProblemOptions, ScheduleOption};
use super::claims::Claims;
use super::options::OptionError;
use super::output::{self, note, say};
use crate::api::cache::Cache;
use crate::api::device::Destination;
use crate::api::job::Job;
use crate::api::{Stages, files, library, source};
use einsmith_compiler::Cap;
use einsmith_compiler::program::Program;
use einsmith_runtime::CallError;
use itertools::Itertools;
use std::io::{self, IsTerminal};
use std::path::Path;
use std::slice;

pub(super) fn compile(options: &Compile) -> miette::Result<()> {
    let destinations: Vec<_> = options.target.iter().map(|name| Destination::of_target(name)).try_collect()?;
    let mut claims = Claims::of_programs(&options.file);
    claims.read_tunings(options.problem.tunings.as_deref());
    claims.replace("`-o`", &options.output)?;
    claims.replace("`--header`", &options.header)?;
    let stages = || -> miette::Result<Stages> {
        let program = match (&options.file[..], destinations.len()) {
            _ if options.header.is_some() => Err(OptionError::HeaderWithoutLibrary)?,
            ([], 1) => options.einsum.program(&[])?,
            ([file], 1) => {
                options.einsum.given(&options.problem, &[]).instantiate(vec![source::program_at(file)?])?.remove(0)
            }
            _ => Err(OptionError::SeveralOutputs)?,
        };
        Ok(Stages::of(&job(&program, &destinations[0], &options.problem, &options.schedule)?)?)
    };
    let text = match options.emit {
        Emit::Library => return write_library(options, &destinations),
        Emit::Object => return write_objects(stages()?.objects()?, options.output.as_deref(), claims),
        Emit::Ir => stages()?.tile_ir()?,
        Emit::ThreadIr => stages()?.thread_ir()?,
        Emit::Llvm => stages()?.llvm_ir()?,
        Emit::Asm => stages()?.assembly()?,
    };
    Ok(options
        .output
        .as_ref()
        .map_or_else(|| output::write(text.as_bytes()), |path| files::write(path, text.as_bytes()))?)
}

pub(super) fn explain(options: &Explain, invocation: &Invocation) -> miette::Result<()> {
    let program = options.program.program(&options.problem, &[])?;
    let (destination, device) = match (&options.device, &options.target) {
        (None, Some(target)) => (Destination::of_target(target)?, None),
        (device, target) => {
            let device = invocation.open_device(device.as_deref())?;
            (Destination::of_device(device.info(), target.as_deref())?, Some(device))
        }
    };
    let job = job(&program, &destination, &options.problem, &options.schedule)?;
    let job = device.into_iter().fold(job, |job, device| job.capped_for(options.problem.max_workspace, &*device));
    let stages = Stages::of(&job)?;
    if options.json {
        return Ok(say(stages.explanation_json())?);
    }
    Ok(say(stages.explanation().trim_end())?)
}

/// The job for the problem of the options or of the first `sizes` block; with neither, for any large aligned one.
fn job(
    program: &Program,
    destination: &Destination,
    options: &ProblemOptions,
    schedule: &ScheduleOption,
) -> miette::Result<Job> {
    let (signature, given) = (program.signature(), options.one()?);
    let job = match options.problems(program, slice::from_ref(program))?.into_iter().next() {
        Some(problem) => Job::new(program, destination, problem),
        None => library::aligned(Job::new(program, destination, given.guide(signature)?)),
    };
    let tunings = options.read_tunings(&Cache::of_user())?.of(program, destination);
    Ok(job.scheduled(schedule.parse()?.as_ref()).tuned(&tunings).capped(options.max_workspace.map(Cap::Given)))
}

/// Each launch has an object of its own. The largest goes to `path`, and any others beside it.
fn write_objects(mut objects: Vec<Vec<u8>>, path: Option<&Path>, mut claims: Claims) -> miette::Result<()> {
    objects.iter_mut().filter(|object| object.is_ascii()).for_each(|text| text.retain(|&byte| byte != 0));
    let Some(path) = path else {
        let are_text = objects.iter().all(|object| str::from_utf8(object).is_ok());
        return match objects.len() {
            2.. if !are_text => Err(OptionError::NeedsOutput("there is an object for each of several launches").into()),
            _ if !are_text && io::stdout().is_terminal() => {
                Err(OptionError::NeedsOutput("the object is not text").into())
            }
            _ => Ok(output::write(&objects.concat())?),
        };
    };
    let main = objects.iter().position_max_by_key(|object| object.len());
    let extension = path.extension().unwrap_or_default().to_string_lossy();
    let beside = |launch| path.with_extension(format!("launch{launch}.{extension}").trim_end_matches('.'));
    let others = (0..objects.len()).map(|launch| (Some(launch) != main).then(|| beside(launch))).collect_vec();
    claims.replace("the object of another launch", others.iter().flatten())?;
    for (launch, (object, other)) in objects.iter().zip(&others).enumerate() {
        let path = other.as_deref().unwrap_or(path);
        files::write(path, object)?;
        if objects.len() > 1 {
            note(format!("launch {launch} is in {}", path.display()));
        }
    }
    Ok(())
}

fn write_library(options: &Compile, destinations: &[Destination]) -> miette::Result<()> {
    let programs: Vec<_> = match &options.file[..] {
        [] => vec![options.einsum.program(&[])?],
        files => {
            let programs = files.iter().map(|file| source::programs_at(file)).flatten_ok().try_collect()?;
            options.einsum.given(&options.problem, &[]).instantiate(programs)?
        }
    };
    let called = source::called(&programs);
    let with_problems = |program: &Program| match options.problem.problems(program, &programs) {
        // The sizes are meant for its caller.
        Err(CallError::MissingSize { .. }) if called.contains(&program.signature().name) => {
            Ok((program.clone(), vec![]))
        }
        problems => problems.map(|problems| (program.clone(), problems)),
    };
    let contents: Vec<_> = programs.iter().map(with_problems).try_collect()?;
    let (cache, schedule) = (Cache::of_user(), options.schedule.parse()?);
    let tunings = options.problem.read_tunings(&cache)?;
    let adjust = |job: Job| job.scheduled(schedule.as_ref()).capped(options.problem.max_workspace.map(Cap::Given));
    let library = library::build(&contents, destinations, &tunings, &cache, &adjust)?;
    files::write(
        options.output.as_ref().ok_or(OptionError::NeedsOutput("a library is not text"))?,
        &library.to_bytes(),
    )?;
    if let Some(path) = &options.header {
        files::write(path, einsmith_runtime::c_header(&library).as_bytes())?;
    }
    for manifest in library.manifests() {
        say(format!("{} for {}: {} variants", manifest.signature.name, manifest.target, manifest.variants.len()))?;
    }
    Ok(())
}
