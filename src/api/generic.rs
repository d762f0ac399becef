//! How the command and a workloads file choose the types and the axes of a generic contraction.

use super::Error;
use einsmith_compiler::program::Program;
use einsmith_runtime::{Element, Kind};
use itertools::Itertools;
use std::str::FromStr;

/// What `--dtype` says.
#[derive(Clone, Debug, serde::Deserialize)]
#[serde(try_from = "String")]
pub(crate) enum Types {
    /// `bf16`.
    One(Element),
    /// `T=bf16,I=i64`.
    Named(Vec<(String, Element)>),
}

impl FromStr for Types {
    type Err = String;

    fn from_str(text: &str) -> Result<Types, String> {
        let element = |name: &str| {
            Element::from_name(name.trim()).ok_or_else(|| format!("the types are {}", Element::ALL.iter().join(", ")))
        };
        let named = |item: &str| {
            let (name, value) = item.split_once('=').ok_or("name each of several types, as in T=bf16,I=i64")?;
            Ok::<_, String>((name.trim().to_owned(), element(value)?))
        };
        if !text.contains(['=', ',']) {
            return element(text).map(Types::One);
        }
        let all: Vec<_> = text.split(',').map(named).try_collect()?;
        match all.iter().map(|(name, _)| name).duplicates().next() {
            Some(name) => Err(format!("`{name}` is given twice")),
            None => Ok(Types::Named(all)),
        }
    }
}

impl TryFrom<String> for Types {
    type Error = String;

    fn try_from(text: String) -> Result<Types, String> {
        text.parse()
    }
}

impl Types {
    /// The one type of an einsum's tensors.
    pub(crate) fn of_einsum(&self) -> Result<Element, Error> {
        match self {
            Types::One(element) => Ok(*element),
            Types::Named(all) => Err(Error::UnknownTypeParameter { name: all[0].0.clone(), known: "none".into() }),
        }
    }

    /// Refuses types that none of `programs` would take.
    fn check(&self, programs: &[Program]) -> Result<(), Error> {
        let known = programs.iter().flat_map(Program::type_parameters).unique().collect_vec();
        match self {
            _ if known.is_empty() => {
                Err(Error::NoTypeParameter(programs.iter().map(Program::declaration).join("`, `")))
            }
            Types::Named(all) if let Some((name, _)) = all.iter().find(|(name, _)| !known.contains(&name.as_str())) => {
                Err(Error::UnknownTypeParameter { name: name.clone(), known: known.join(", ") })
            }
            _ => Ok(()),
        }
    }

    /// Changes the `types` of `program`. Of parameters for floats and for integers, one type changes only its own kind.
    fn apply(&self, program: &Program, types: &mut [Element]) {
        let defaults = program.instance().map_or(&[][..], |instance| &instance.types);
        let is_alike = |a: Element, b: Element| (a.kind() >= Kind::Float) == (b.kind() >= Kind::Float);
        for ((name, own), &default) in program.type_parameters().zip(types).zip(defaults) {
            match self {
                Types::One(given) if is_alike(default, *given) || !defaults.iter().any(|&it| is_alike(it, *given)) => {
                    *own = *given;
                }
                Types::Named(all) if let Some((_, given)) = all.iter().find(|(known, _)| known == name) => {
                    *own = *given
                }
                _ => {}
            }
        }
    }
}

/// What is known of a call before its program is.
#[derive(Default)]
pub(crate) struct Given<'a> {
    pub(crate) types: Option<&'a Types>,
    /// The extents that have a size.
    pub(crate) sizes: Vec<&'a str>,
    /// The name, the type and the rank of each tensor that has a file.
    pub(crate) tensors: Vec<(&'a str, Element, usize)>,
}

impl Given<'_> {
    /// `programs`, each generic one with the types and the axes that are given.
    pub(crate) fn instantiate(&self, programs: Vec<Program>) -> Result<Vec<Program>, Error> {
        self.types.map_or(Ok(()), |types| types.check(&programs))?;
        programs.into_iter().map(|program| self.instance(program)).collect()
    }

    fn instance(&self, program: Program) -> Result<Program, Error> {
        let Some(own) = program.instance() else { return Ok(program) };
        let tensors = program.signature().parameters.iter().map(|parameter| {
            let given = self.tensors.iter().find(|(name, ..)| *name == parameter.name);
            given.map(|&(_, element, rank)| (element, rank))
        });
        let mut instance = program.with_tensors(program.with_sizes(own.clone(), &self.sizes), &tensors.collect_vec());
        self.types.inspect(|types| types.apply(&program, &mut instance.types));
        Ok(if instance == *own { program } else { program.instantiate(&instance)? })
    }
}
