//! The files that `--out` names, and which results go into each.

use super::output::note;
use crate::api::Error;
use crate::measure::harness::Harness;
use crate::measure::tensor::TensorFile;
use einsmith_runtime::{Element, Order, Parameter, Signature};
use itertools::Itertools;
use miette::Diagnostic;
use std::path::{Path, PathBuf};

/// A file, and the results that are put in it in one step.
pub(super) struct ResultFile<'a> {
    file: TensorFile,
    members: Vec<Member<'a>>,
}

/// A result as its file holds it.
struct Member<'a> {
    position: usize,
    result: &'a Parameter,
    /// None in a file of one tensor.
    key: Option<String>,
    element: Element,
    order: Order,
}

#[derive(Debug, thiserror::Error, Diagnostic)]
enum OutError {
    #[error("`--out {text}` does not say which result to write")]
    #[diagnostic(
        code(output::name),
        help("write `--out {first}={text}`; a .npz or .safetensors file with no name and no key takes them all")
    )]
    Unnamed { text: String, first: String },
    #[error("`--out` names `{name}`, which is not a result")]
    #[diagnostic(code(output::name), help("the results are: {results}"))]
    Unknown { name: String, results: String },
    #[error("`--out` is given twice for `{0}`")]
    #[diagnostic(code(output::name), help("give each result one file"))]
    Twice(String),
    #[error("`--out {0}=` names no file")]
    #[diagnostic(code(output::name), help("write it as in `--out {0}={0}.npy`"))]
    NoFile(String),
    #[error("`{first}` and `{second}` would both be written to {} as `{key}`", path.display())]
    #[diagnostic(code(output::key), help("give each a key of its own, or leave the keys out"))]
    Key { path: PathBuf, key: String, first: String, second: String },
}

impl<'a> ResultFile<'a> {
    /// The files of the `--out` options `given`, for the results of `signature`.
    pub(super) fn all(given: &[String], signature: &'a Signature) -> miette::Result<Vec<ResultFile<'a>>> {
        let wanted: Vec<_> = given.iter().map(|text| resolve(text, signature)).flatten_ok().try_collect()?;
        if let Some(&position) = wanted.iter().map(|(position, _)| position).duplicates().next() {
            return Err(OutError::Twice(signature.parameters[position].name.clone()).into());
        }
        let mut files: Vec<ResultFile> = Vec::new();
        for (position, file) in wanted {
            let result = &signature.parameters[position];
            let (element, order) = file.stored_as(result.element, result.order)?;
            let key = file.key_for(&result.name).map(str::to_owned);
            let member = Member { position, result, key, element, order };
            let absolute = |path: &Path| std::path::absolute(path).ok();
            match files.iter_mut().find(|known| member.key.is_some() && absolute(known.path()) == absolute(&file.path))
            {
                Some(archive) => archive.add(member)?,
                None => files.push(ResultFile { file, members: vec![member] }),
            }
        }
        Ok(files)
    }

    fn add(&mut self, member: Member<'a>) -> Result<(), OutError> {
        if let Some(other) = self.members.iter().find(|other| other.key == member.key) {
            let [first, second] = [other, &member].map(|member| member.result.name.clone());
            return Err(OutError::Key { path: self.path().into(), key: member.key.unwrap_or_default(), first, second });
        }
        self.members.push(member);
        Ok(())
    }

    pub(super) fn path(&self) -> &Path {
        &self.file.path
    }

    /// Whether a tensor that the file has under `key` is still there once the file is written.
    pub(super) fn keeps(&self, key: &str) -> bool {
        self.members.iter().all(|member| member.key.as_ref().is_some_and(|written| written != key))
    }

    /// Writes what the harness's last run gave.
    pub(super) fn write(&self, harness: &Harness) -> Result<(), Error> {
        let mut tensors = Vec::new();
        for Member { position, result, key, element, order } in &self.members {
            if *element != result.element {
                note(format!(
                    "{} holds the {} result `{}` as {element}, since the format has no such type",
                    self.path().display(),
                    result.element,
                    result.name
                ));
            }
            tensors.push((key.as_deref().unwrap_or_default(), harness.result(*position, *element, *order)?));
        }
        self.file.write(&tensors)
    }
}

/// The position and the file of each result that one `--out` writes.
///
/// A file's name may hold `=`, as `lr=0.1.npy` does, so only a result's name before it is taken for one.
fn resolve(text: &str, signature: &Signature) -> Result<Vec<(usize, TensorFile)>, OutError> {
    let is_name = |word: &str| !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let named = text.split_once('=').map(|(name, file)| (name.trim(), file.trim())).filter(|(name, _)| is_name(name));
    let (results, is_alone) = (signature.result_positions(), signature.results().len() == 1);
    if let Some((name, file)) = named {
        match signature.parameter(name).filter(|position| results.contains(position)) {
            Some(_) if file.is_empty() => return Err(OutError::NoFile(name.into())),
            Some(position) => {
                let Ok(file) = file.parse();
                return Ok(vec![(position, file)]);
            }
            None if is_alone => note(format!(
                "the result is `{}`, not `{name}`, so all of `{text}` is taken for the name of its file",
                signature.result().name
            )),
            None => {
                let results = signature.results().iter().map(|result| &result.name).join(", ");
                return Err(OutError::Unknown { name: name.into(), results });
            }
        }
    }
    let Ok(file) = text.parse::<TensorFile>();
    if !is_alone && !file.is_whole_archive() {
        return Err(OutError::Unnamed { text: text.into(), first: signature.result().name.clone() });
    }
    Ok(results.map(|position| (position, file.clone())).collect())
}
