//! Finding contractions in texts and files.

use super::{Error, files};
use einsmith_compiler::expression::Precision;
use einsmith_compiler::program::check;
use einsmith_compiler::program::{Einsum, Program, Source};
use einsmith_runtime::Signature;
use itertools::Itertools;
use std::collections::HashSet;
use std::path::Path;

pub(crate) fn read(path: &Path) -> Result<Source, Error> {
    Ok(Source::new(path.display().to_string(), files::read_text(path)?))
}

/// The file of `FILE` or `FILE:NAME`, and the name.
pub(crate) fn split(place: &Path) -> (&Path, Option<&str>) {
    let parts = place.to_str().filter(|_| !place.exists()).and_then(|text| text.rsplit_once(':'));
    parts.map_or((place, None), |(file, name)| (Path::new(file), Some(name)))
}

/// The contractions of `FILE`, or the one of `FILE:NAME`. There is at least one.
pub(crate) fn programs_at(place: &Path) -> Result<Vec<Program>, Error> {
    let (file, name) = split(place);
    let source = read(file)?;
    let programs = check(&source)?;
    match name {
        None if !programs.is_empty() => Ok(programs),
        _ => Ok(vec![choose(&source.name, programs, name)?]),
    }
}

/// The contraction of `FILE:NAME`, or the only one of `FILE` that no other calls.
pub(crate) fn program_at(place: &Path) -> Result<Program, Error> {
    choose(&place.display().to_string(), programs_at(place)?, None)
}

/// The names of those of `programs` that others call.
pub(crate) fn called(programs: &[Program]) -> HashSet<String> {
    programs.iter().flat_map(Program::callees).cloned().collect()
}

/// The contraction called `name`, or with no name the only one that no other calls.
pub(crate) fn choose(file: &str, programs: Vec<Program>, name: Option<&str>) -> Result<Program, Error> {
    let count = programs.len();
    let known =
        if count == 0 { "none".into() } else { programs.iter().map(|program| &program.signature().name).join(", ") };
    let called = called(&programs);
    let is_meant = |own: &String| name.map_or(!called.contains(own), |name| own == name);
    let mut named = programs.into_iter().filter(|program| is_meant(&program.signature().name));
    match (named.next(), name) {
        (Some(program), _) if name.is_some() || named.next().is_none() => Ok(program),
        (_, Some(name)) => Err(Error::UnknownContraction { file: file.into(), name: name.into(), known }),
        (_, None) => Err(Error::WhichContraction { file: file.into(), count, known }),
    }
}

/// The contraction of an einsum that has this signature.
pub(crate) fn einsum(signature: &Signature, precision: Precision) -> Result<Program, Error> {
    written(&Einsum::source_with(signature, precision))
}

/// The contraction of a `source` that einsmith has written.
pub(crate) fn written(source: &Source) -> Result<Program, Error> {
    choose(&source.name, check(source)?, None)
}

pub(super) fn unspaced(text: &str) -> String {
    text.split_whitespace().collect()
}
