//! The problems that `bench` and `tune` go through, and the JSON files that list them.

use crate::api::generic::{Given, Types};
use crate::api::{Error, files, job, source};
use einsmith_compiler::program::NamedProblem;
use einsmith_compiler::program::{Einsum, EinsumOperand, Program};
use einsmith_compiler::schedule::syntax::WrittenSchedules;
use einsmith_runtime::{Element, Problem};
use itertools::Itertools;
use miette::Diagnostic;
use serde::Deserialize;
use serde::de::IgnoredAny;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

/// A named problem of a contraction.
pub(crate) struct Workload {
    pub(crate) name: String,
    /// The group that it is averaged with, if any.
    pub(crate) suite: String,
    pub(crate) program: Program,
    pub(crate) problem: Problem,
    pub(crate) schedule: Option<WrittenSchedules>,
    pub(crate) target: Option<String>,
}

/// A workload as its file has it. Other fields, such as a peer's times, are for other readers.
#[derive(Deserialize)]
struct Entry {
    name: String,
    #[serde(default)]
    suite: String,
    einsum: Option<String>,
    dtype: Option<Types>,
    /// `FILE` or `FILE:NAME`, from the folder of the workloads file.
    program: Option<PathBuf>,
    #[serde(flatten)]
    problem: NamedProblem,
    schedule: Option<String>,
    target: Option<String>,
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

/// The fields of an [`Entry`] that decide what is timed.
const FIELDS: [&str; 8] = ["einsum", "dtype", "program", "sizes", "strides", "scalars", "schedule", "target"];

/// What a workloads file holds.
pub(crate) struct Listed {
    pub(crate) workloads: Vec<Workload>,
    /// The source files that it names, for workloads that are not wanted too.
    pub(crate) sources: Vec<PathBuf>,
}

#[derive(Debug, thiserror::Error, Diagnostic)]
pub(crate) enum WorkloadError {
    #[error(transparent)]
    #[diagnostic(transparent)]
    File(#[from] Error),
    #[error("{} is not a list of workloads: {reason}", path.display())]
    #[diagnostic(
        code(workloads::invalid),
        help(r#"it should look like [{{"name": "a", "einsum": "i,i->", "sizes": {{"i": 8}}, "dtype": "f32"}}]"#)
    )]
    Invalid { path: PathBuf, reason: String },
    #[error("the workload `{name}` of {} is not valid", path.display())]
    #[diagnostic(code(workloads::entry))]
    Entry {
        path: PathBuf,
        name: String,
        #[diagnostic_source]
        cause: Box<dyn Diagnostic + Send + Sync>,
    },
}

/// The workloads of a file whose name is `wanted`, with `changes` to those of their values that it names.
pub(crate) fn read(
    path: &Path,
    wanted: impl Fn(&str) -> bool,
    changes: &NamedProblem,
) -> Result<Listed, WorkloadError> {
    let invalid = |reason| WorkloadError::Invalid { path: path.to_owned(), reason };
    let entries: Vec<Entry> =
        serde_json::from_str(&files::read_text(path)?).map_err(|error| invalid(error.to_string()))?;
    if let Some(name) = entries.iter().map(|entry| &entry.name).duplicates().next() {
        return Err(invalid(format!("two are called `{name}`")));
    }
    for entry in &entries {
        entry.check_fields().map_err(|fault| invalid(format!("`{}` {fault}", entry.name)))?;
    }
    let places = entries.iter().filter_map(|entry| Some(files::folder_of(path).join(entry.program.as_ref()?)));
    let sources = places.map(|place| source::split(&place).0.to_owned()).collect();
    let resolve = |entry: Entry| {
        let (path, name) = (path.to_owned(), entry.name.clone());
        entry.resolve(files::folder_of(&path), changes).map_err(|cause| WorkloadError::Entry {
            path,
            name,
            cause: cause.into(),
        })
    };
    Ok(Listed {
        workloads: entries.into_iter().filter(|entry| wanted(&entry.name)).map(resolve).try_collect()?,
        sources,
    })
}

impl Entry {
    /// Refuses what would time another problem than the one that was meant.
    fn check_fields(&self) -> Result<(), String> {
        if self.einsum.is_some() == self.program.is_some() {
            return Err(r#"needs either an "einsum" or a "program""#.into());
        }
        let is_near = |(other, field): &(&String, &str)| strsim::osa_distance(&other.to_lowercase(), field) <= 1;
        match self.others.keys().cartesian_product(FIELDS).find(is_near) {
            Some((other, field)) => Err(format!(r#"has the field "{other}", which looks like a slip for "{field}""#)),
            None => Ok(()),
        }
    }

    fn resolve(self, folder: &Path, changes: &NamedProblem) -> Result<Workload, Error> {
        let program = match &self.program {
            Some(place) => {
                let sizes = self.problem.sizes.keys().map(String::as_str).collect();
                let given = Given { types: self.dtype.as_ref(), sizes, tensors: Vec::new() };
                given.instantiate(vec![source::program_at(&folder.join(place))?])?.remove(0)
            }
            None => {
                let (einsum, element) = (
                    Einsum::parse(&self.einsum.unwrap_or_default())?,
                    self.dtype.as_ref().map_or(Ok(Element::F32), Types::of_einsum)?,
                );
                let operands = vec![EinsumOperand { element, shape: None }; einsum.operand_count()];
                source::written(&einsum.write(&operands, Some(element))?)?
            }
        };
        let signature = program.signature();
        let problem = changes.known_to(signature).over(self.problem).problem(signature)?;
        let schedule = self.schedule.map(|items| job::parse_schedule(&self.name, &items)).transpose()?;
        Ok(Workload { name: self.name, suite: self.suite, program, problem, schedule, target: self.target })
    }
}
