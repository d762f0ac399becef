//! What the targets in fuzz/ do with their input. Each panics on a bug, and on nothing else.

use crate::api::Error;
use crate::api::device::Destination;
use crate::api::tunings::{self, Tunings};
use crate::measure::tensor::TensorFile;
use crate::measure::workload;
use einsmith_compiler::facts::Facts;
use einsmith_compiler::program::NamedProblem;
use einsmith_compiler::program::{Analysis, Einsum, EinsumOperand, ErrorKind, Program, Source, SourceError, check};
use einsmith_compiler::reference::{self, Coverage};
use einsmith_compiler::schedule::Schedules;
use einsmith_compiler::target::Target;
use einsmith_runtime::{Element, Library, Number, Problem, Signature};
use std::hint::black_box;
use std::sync::LazyLock;

pub use crate::tensile::fuzz::read as tensile;

/// The most terms in a contraction that is evaluated.
const MOST_TERMS: f64 = 500.0;

static PROGRAMS: LazyLock<Vec<Program>> = LazyLock::new(|| {
    let text = concat!(
        include_str!("../examples/matmul.contraction"),
        include_str!("../examples/kmeans_distances.contraction")
    );
    check(&Source::new("examples", text)).expect("the examples are valid")
});

fn report(error: SourceError) {
    assert!(error.all().count() <= einsmith_grammar::limits::ERRORS + 1);
    assert!(!Error::from(error).render().contains("Failed to read contents"), "a label is outside the source");
}

/// The problem whose extents are all 2, unless the signature forbids it.
fn small_problem(signature: &Signature) -> Option<Problem> {
    let mut named = NamedProblem::typical(signature);
    named.sizes.values_mut().for_each(|size| *size = 2);
    named.problem(signature).ok()
}

fn split_and_evaluate(program: &Program) {
    let signature = program.signature();
    let Some(problem) = small_problem(signature) else { return };
    let mut terms = 0.0;
    for contraction in einsmith_compiler::contraction::split(program, &problem).contractions {
        black_box(contraction.describe(signature));
        let extents = contraction.indices.iter().map(|index| index.extent.evaluate(&problem, 0).unwrap_or(i64::MAX));
        terms += extents.map(|extent| extent.max(1) as f64).product::<f64>();
    }
    if terms <= MOST_TERMS {
        let input = |input: usize, offset: i64| {
            signature.parameters[input].element.stored().round(Number::Integer(i128::from(offset) - 1))
        };
        black_box(reference::evaluate(program, &problem, &input, Coverage::All)).ok();
    }
}

/// Checks, formats, splits, evaluates and differentiates a source, and asks about it as an editor does. Formatting must
/// keep its meaning and its comments.
pub fn language(text: &str) {
    let source = Source::new("fuzz", text);
    let checked = check(&source).map_err(report);
    assert_eq!(Analysis::of(&source).errors.is_empty(), checked.is_ok(), "an editor and `check` disagree");
    crate::lsp::exercise(text, 8);
    let formatted = match einsmith_grammar::format(&source) {
        Ok(formatted) => Source::new("formatted", formatted),
        Err(error) => return report(error),
    };
    assert_eq!(einsmith_grammar::format(&formatted).expect("formatted source parses"), formatted.text);
    let printed = |text: &str| text.replace(|c: char| c.is_whitespace() || c == '\u{feff}', "");
    assert_eq!(printed(text), printed(&formatted.text));
    let Ok(programs) = checked else { return };
    let again = check(&formatted).expect("formatted source is valid");
    assert!(programs.iter().map(Program::definition).eq(again.iter().map(Program::definition)));
    programs.iter().for_each(split_and_evaluate);
    if let Some(Ok(gradient)) = programs.last().map(|program| program.gradient_source(&[])) {
        let refusal = check(&Source::new("gradient", gradient)).err().filter(|it| it.kind() != ErrorKind::Limit);
        assert!(refusal.is_none(), "the gradient is not valid: {refusal:?}");
    }
}

/// The first line is the subscripts. Each later one is an operand: a letter for its type, and a digit for each extent.
pub fn einsum(text: &str) {
    let mut lines = text.split('\n');
    let written = Einsum::parse(lines.next().unwrap_or_default()).and_then(|einsum| {
        let operand = |line: Option<&str>| {
            let described = line.and_then(|line| line.as_bytes().split_first());
            EinsumOperand {
                element: described
                    .map_or(Element::F32, |(letter, _)| Element::ALL[usize::from(*letter) % Element::ALL.len()]),
                shape: described.map(|(_, digits)| digits.iter().map(|digit| i64::from(digit % 4)).collect()),
            }
        };
        einsum.write(&Vec::from_iter((0..einsum.operand_count()).map(|_| operand(lines.next()))), None)
    });
    match written.map(|source| check(&source)) {
        Ok(Ok(programs)) => split_and_evaluate(&programs[0]),
        Ok(Err(error)) => assert_eq!(error.kind(), ErrorKind::Limit, "the translation is not valid: {error}"),
        Err(error) => report(error),
    }
}

/// Reads schedule items, which must print as they read, and plans with them. The length picks a program and a target.
pub fn schedule(text: &str) {
    let schedules: Schedules = match text.parse() {
        Ok(schedules) => schedules,
        Err(error) => return report(error),
    };
    let printed = schedules.to_string();
    assert_eq!(printed.parse::<Schedules>().expect("a printed schedule reads").to_string(), printed);
    let targets = Target::all();
    let (program, target) =
        (&PROGRAMS[text.len() / targets.len() % PROGRAMS.len()], &targets[text.len() % targets.len()]);
    let problem = program.sizes()[0].problem(program.signature()).expect("the examples are valid");
    let facts = Facts::of(program.signature(), &problem, &[]);
    let request = einsmith_compiler::CompileRequest {
        program,
        target,
        problem: &problem,
        facts,
        schedules: &schedules,
        units: 8,
        cap: None,
    };
    black_box(einsmith_compiler::plan(&request).map(|plan| plan.explain())).ok();
}

/// Reads `bytes` as a library, and also as the body of one of each version whose checksum is right. No code is loaded.
pub fn library(bytes: &[u8]) {
    black_box(Library::from_bytes(bytes)).ok();
    let libraries = Vec::from_iter((1..=4).flat_map(|version| Library::from_bytes(&sealed(version, bytes))));
    for manifest in libraries.iter().flat_map(Library::manifests) {
        black_box(manifest.signature.to_string());
        let Some(problem) = small_problem(&manifest.signature) else { continue };
        for variant in &manifest.variants {
            black_box(variant.accepts(&problem, 8));
            variant.launches.iter().for_each(|launch| _ = black_box(launch.grid.evaluate(&problem, 8)));
        }
    }
}

/// A file with `body` in one uncompressed Deflate block.
fn sealed(version: u32, body: &[u8]) -> Vec<u8> {
    let length = u16::try_from(body.len()).unwrap_or(u16::MAX);
    let packed = [&[1][..], &length.to_le_bytes(), &(!length).to_le_bytes(), &body[..length.into()]].concat();
    [&b"EINSMITH"[..], &version.to_le_bytes(), blake3::hash(&packed).as_bytes(), &packed].concat()
}

/// Reads a tuning file, and looks a problem up in it.
pub fn tunings(text: &str) {
    let Ok(file) = Tunings::parse(text) else { return };
    let found = file.of(&PROGRAMS[0], &Destination::of_target("sm_90a").expect("it is a target"));
    let problem = &PROGRAMS[0].sizes()[0];
    for tuning in tunings::by_distance(&found, problem, "") {
        black_box((tuning.is_for(problem), tuning.problem.problem(PROGRAMS[0].signature()).is_ok()));
    }
}

/// Reads `bytes` as each kind of tensor file, and as a file of workloads.
pub fn files(bytes: &[u8]) {
    let folder = tempfile::tempdir().expect("there is a folder for temporary files");
    for name in ["tensor.npy", "tensors.npz", "tensors.safetensors"] {
        let path = folder.path().join(name);
        std::fs::write(&path, bytes).expect("the folder is writable");
        let Ok(file) = path.to_string_lossy().parse::<TensorFile>();
        black_box(file.read("A")).ok();
    }
    // A workload's `program` would open any file of the machine.
    if str::from_utf8(bytes).is_ok_and(|text| !text.contains("program") && !text.contains('\\')) {
        black_box(workload::read(&folder.path().join("tensor.npy"), |_| true, &NamedProblem::default())).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    fn seeds(folder: &str) -> impl Iterator<Item = Vec<u8>> {
        fs::read_dir(folder).unwrap().map(|entry| fs::read(entry.unwrap().path()).unwrap())
    }

    #[test]
    fn every_seed_passes_its_target() {
        for (folder, target) in [
            ("examples", language as fn(&str)),
            ("fuzz/seeds/language", language),
            ("fuzz/seeds/einsum", einsum),
            ("fuzz/seeds/schedule", schedule),
            ("fuzz/seeds/tensile", tensile),
            ("fuzz/seeds/tunings", tunings),
        ] {
            seeds(folder).for_each(|bytes| target(str::from_utf8(&bytes).unwrap()));
        }
        seeds("fuzz/seeds/library").for_each(|bytes| library(&bytes));
        seeds("fuzz/seeds/files").for_each(|bytes| files(&bytes));
        assert!(seeds("fuzz/seeds/library").any(|bytes| Library::from_bytes(&sealed(1, &bytes)).is_ok()));
    }

    #[test]
    fn a_file_that_is_cut_or_loses_a_word_gives_no_panic() {
        let mut random = fastrand::Rng::with_seed(24);
        for text in seeds("examples").chain(seeds("fuzz/seeds/language")).map(|it| String::from_utf8(it).unwrap()) {
            let tokens = Vec::from_iter(einsmith_grammar::tokens(&text).filter(|token| !token.is_comment()));
            for _ in 0..3 {
                let span = random.choice(&tokens).unwrap().span;
                language(&text[..span.end]);
                language(&[&text[..span.start], &text[span.end..]].concat());
            }
        }
    }
}
