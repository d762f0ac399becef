//! `run`.

use super::Invocation;
use super::arguments::Run;
use super::claims::Claims;
use super::options::complete;
use super::output::{note, say};
use super::result_files::ResultFile;
use crate::api::Error;
use crate::api::cache::Cache;
use crate::api::device::{self, Destination};
use crate::api::job::{self, Job};
use crate::measure::bench::table::duration;
use crate::measure::harness::{Data, Harness};
use crate::measure::tensor::Dense;
use einsmith_compiler::program::Program;
use einsmith_compiler::program::problem::describe;
use einsmith_compiler::reference::Coverage;
use einsmith_runtime::{CallError, Device, Element, Executable, Kind, Library, Number, Problem};
use itertools::Itertools;
use miette::Diagnostic;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// A tensor that `--in` gives.
struct Input<'a> {
    name: &'a str,
    path: &'a Path,
    tensor: Dense,
    /// Its key, in a file of several.
    key: Option<String>,
}

#[derive(Debug, thiserror::Error, Diagnostic)]
enum RunError {
    #[error("{}, with shape {shape:?}, does not fit `{name}`", path.display())]
    #[diagnostic(code(input::shape))]
    Shape {
        path: PathBuf,
        name: String,
        shape: Vec<i64>,
        #[diagnostic_source]
        cause: Box<dyn Diagnostic + Send + Sync>,
    },
    #[error("{} holds {found} values, but `{name}` has type {expected}", path.display())]
    #[diagnostic(
        code(input::element),
        help("floats convert to any float or complex type, and integers to one that holds them all")
    )]
    Element { path: PathBuf, name: String, found: Element, expected: Element },
    #[error("{} holds {found} values, but `{name}` has type {expected}", path.display())]
    #[diagnostic(
        code(input::packed),
        help("nothing converts to or from a 4-bit type: give its codes as integers, packed along the last axis")
    )]
    Packed { path: PathBuf, name: String, found: Element, expected: Element },
    #[error("{} holds {value}, which is outside the range of {expected}, the type of `{name}`", path.display())]
    #[diagnostic(code(input::range), help("scale the data, or declare a wider type"))]
    Range { path: PathBuf, name: String, value: Number, expected: Element },
    #[error("the strides of `{name}` overlap where {} has different values", path.display())]
    #[diagnostic(code(input::overlap), help("leave out `--stride {name}=…`, or give a file that repeats in that way"))]
    Overlap { path: PathBuf, name: String },
    #[error("`--in` cannot give `{0}`, which is a result or is given twice")]
    #[diagnostic(code(input::name), help("give each input once; `--out` writes a result"))]
    Name(String),
    #[error("{} has `{found}`, but the program is `{expected}`", path.display())]
    #[diagnostic(code(library::signature), help("compile the library again from this program"))]
    Signature { path: PathBuf, found: String, expected: String },
}

pub(super) fn run(options: &Run, invocation: &Invocation) -> miette::Result<()> {
    let inputs = options
        .inputs
        .iter()
        .map(|(name, file)| file.read(name).map(|(tensor, key)| Input { name, path: &file.path, tensor, key }));
    let inputs: Vec<_> = inputs.try_collect()?;
    let tensors = inputs.iter().map(|input| (input.name, &input.tensor)).collect_vec();
    let program = options.program.program(&options.problem, &tensors)?;
    let problem = problem(options, &program, &inputs)?;
    let files = ResultFile::all(&options.out, program.signature())?;
    claim(options, &inputs, &files)?;

    let device = invocation.open_device(options.device.device.as_deref())?;
    let mut data = Data::random(&program, &problem, options.seed);
    Harness::check_room(device.info(), &data, 1)?;
    for input in inputs {
        let position = program.signature().parameter(input.name).expect("its shape was accepted");
        let declared = program.signature().parameters[position].element;
        input.check_type(declared)?;
        let is_as_stored = declared.is_passed_as(input.tensor.element);
        if !data.set(position, if is_as_stored { input.tensor.into_stored(declared) } else { input.tensor }) {
            return Err(RunError::Overlap { path: input.path.to_owned(), name: input.name.to_owned() }.into());
        }
    }
    let (executable, origin) = match &options.library {
        Some(path) => (from_library(path, &device, &program)?, "the library".to_owned()),
        None => compile(options, &device, &program, &problem)?,
    };
    let kernel = executable.bind(&problem)?;
    let needed = kernel.workspace_bytes() as u64;
    // A library's slices are already chosen.
    if let Some(cap) = options.problem.max_workspace.filter(|&cap| needed > cap) {
        let (contraction, sizes) = (program.signature().name.clone(), problem.sizes(program.signature()));
        return Err(CallError::MaxWorkspace { contraction, sizes, needed, cap }.into());
    }
    let info = device.info();
    say(format!("device:   {} ({}), target {}", info.id, info.model, executable.manifest().target))?;
    say(format!("problem:  {}", describe(program.signature(), &problem)))?;
    say(format!("schedule: {}", kernel.schedule()))?;
    say(format!("from:     {origin}"))?;

    let data = Arc::new(data);
    let harness = Harness::new(&device, &data, 0)?;
    let seconds = harness.rough_time(&kernel, harness.run(&kernel)?)?;
    say(format!("time:     {}{}", duration(seconds), if device::is_simulator(info) { " to simulate" } else { "" }))?;
    if options.check {
        check(&harness, &data)?;
    }
    Ok(files.iter().try_for_each(|file| file.write(&harness))?)
}

/// Compares every result with the reference, and says how much that shows of each.
fn check(harness: &Harness, data: &Data) -> miette::Result<()> {
    let (all, results) = (data.expected(Coverage::Sample)?, data.signature().results());
    harness.check(&all)?.map_err(|mismatch| *mismatch)?;
    for (expected, result) in all.iter().zip(results) {
        let name = if results.len() > 1 { format!(" `{}`", result.name) } else { String::new() };
        let sample = if expected.is_complete() { "all" } else { "a sample of" };
        let tolerance = expected.tolerance();
        let within = if tolerance == 0.0 { "exactly".into() } else { format!("within {tolerance:.1e} of their size") };
        say(format!("check:   {name} passed, on {sample} {} elements, {within}", expected.len()))?;
        let overflows = !expected.is_empty() && expected.elements().all(|(_, value, _)| !value.real().is_finite());
        if overflows || tolerance >= 0.5 {
            note(format!(
                "this check shows little, since rounding or overflow swamps the result{name}: try smaller sizes"
            ));
        }
    }
    Ok(())
}

/// Refuses to write a result over an input or another result. A file of several tensors loses only the keys written.
fn claim(options: &Run, inputs: &[Input], files: &[ResultFile]) -> miette::Result<()> {
    for file in files {
        let mut claims = Claims::of_programs(&options.program.file);
        claims.read_tunings(options.problem.tunings.as_deref());
        claims.read("the library", &options.library);
        for input in inputs {
            let role = match &input.key {
                Some(key) if file.keeps(key) => continue,
                Some(key) => format!("where `{}` is read from, as `{key}`", input.name),
                None => format!("where `{}` is read from", input.name),
            };
            claims.read(&role, [input.path]);
        }
        claims.check("`--out`", [file.path()])?;
    }
    Claims::default().replace("`--out`", files.iter().map(ResultFile::path))
}

/// With files or `--size`, the `sizes` block lends only the extents that they leave open.
fn problem(options: &Run, program: &Program, inputs: &[Input]) -> miette::Result<Problem> {
    let (signature, mut given) = (program.signature(), options.problem.one()?);
    if let Some(block) = program.sizes().first().filter(|_| given.sizes.is_empty() && inputs.is_empty()) {
        given = given.over(block.clone());
    }
    let results = signature.results().iter().map(|result| &*result.name);
    if let Some(name) = inputs.iter().map(|input| input.name).chain(results).duplicates().next() {
        return Err(RunError::Name(name.to_owned()).into());
    }
    let mut builder = given.builder(signature)?;
    for input @ Input { name, path, tensor, .. } in inputs {
        let declared = signature.parameter(name).map_or(tensor.element, |it| signature.parameters[it].element);
        // What a packed shape means depends on the type.
        if declared.is_packed() || tensor.element.is_packed() {
            input.check_type(declared)?;
        }
        let misfit = |cause: CallError| RunError::Shape {
            path: path.into(),
            name: (*name).into(),
            shape: tensor.shape.clone(),
            cause: cause.into(),
        };
        builder.shape(name, &tensor.extents_as(declared)).map_err(misfit)?;
    }
    Ok(complete(program, builder)?)
}

impl Input<'_> {
    fn check_type(&self, expected: Element) -> Result<(), RunError> {
        let (found, path) = (self.tensor.element, self.path.display());
        let values = || self.tensor.bytes.chunks(found.bytes() as usize).map(|bytes| found.read(bytes));
        match (found.kind(), expected.kind()) {
            _ if expected.is_passed_as(found) => {}
            _ if expected.is_packed() || found.is_packed() => {
                return Err(RunError::Packed { path: self.path.into(), name: self.name.into(), found, expected });
            }
            (Kind::Float, Kind::Float | Kind::Complex) | (Kind::Complex, Kind::Complex) => {
                if !expected.holds(found) {
                    let is_below = |value: Number| !expected.has_zero() && value.real() <= 0.0;
                    if let Some(value) = values().find(|&value| overflows(value, expected) || is_below(value)) {
                        return Err(RunError::Range {
                            path: self.path.into(),
                            name: self.name.into(),
                            value,
                            expected,
                        });
                    }
                    note(format!(
                        "the {found} values of {path} are narrowed to {expected}, the type of `{}`",
                        self.name
                    ));
                }
            }
            (Kind::Integer, Kind::Integer) if values().all(|value| expected.round(value) == value) => {}
            _ => return Err(RunError::Element { path: self.path.into(), name: self.name.into(), found, expected }),
        }
        Ok(())
    }
}

/// Whether a part of `value` is past the range of `element`, so that it would saturate or stop being finite.
fn overflows(value: Number, element: Element) -> bool {
    let round = |part: f64| element.real().round(Number::Float(part)).real();
    [value.real(), value.imaginary()].into_iter().filter(|part| part.abs() > 1.0).any(|part| {
        // Within the range, rounding commutes with doubling.
        let kept = round(part);
        kept != part && (kept.is_infinite() || kept != 2.0 * round(part / 2.0))
    })
}

/// The kernel, and what chose its schedule.
fn compile(
    options: &Run,
    device: &Arc<dyn Device>,
    program: &Program,
    problem: &Problem,
) -> Result<(Executable, String), Error> {
    let (cache, destination) =
        (Cache::of_user(), Destination::of_device(device.info(), options.device.target.as_deref())?);
    let tunings = options.problem.read_tunings(&cache)?.of(program, &destination);
    let job =
        Job::new(program, &destination, problem.clone()).scheduled(options.schedule.parse()?.as_ref()).tuned(&tunings);
    let job = job.capped_for(options.problem.max_workspace, &**device);
    let compiled = job.compile(&cache)?;
    Ok((job.load(device, compiled.variant)?, compiled.summary.origin.to_string()))
}

fn from_library(path: &Path, device: &Arc<dyn Device>, program: &Program) -> miette::Result<Executable> {
    let expected = program.signature();
    // SAFETY: naming a library to run is trusting it, as with any program.
    let executable = unsafe { Library::read(path)?.load(device, &expected.name) }?;
    let found = executable.signature();
    if (found.inputs(), found.results(), &found.extents) != (expected.inputs(), expected.results(), &expected.extents) {
        return Err(RunError::Signature {
            path: path.into(),
            found: found.to_string(),
            expected: expected.to_string(),
        }
        .into());
    }
    if executable.manifest().definition != job::digest(program) {
        note(format!(
            "{} was compiled from another definition of `{}`, and computes that one: compile it again if that is old",
            path.display(),
            expected.name
        ));
    }
    Ok(executable)
}
