//! Runs the benchmark configurations of AMD's Tensile and of its fork TensileLite, and imports them as source.
//!
//! A file is read into groups (`config`). A group's problem type becomes source text (`source`) and each combination
//! of its parameters a schedule (`candidate`), so nothing here is lower than the language. A run ranks the candidates
//! (`rank`), has the tuner's worker processes try them (`trials`) in Tensile's way (`client`), and writes Tensile's
//! files and a library (`run`).

mod benchmark;
mod candidate;
mod client;
mod conditions;
mod config;
mod data;
mod data_type;
mod describe;
mod dialect;
mod error;
mod expected;
mod fork;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod globals;
mod import;
mod library;
mod log;
#[cfg(test)]
mod mutants;
mod node;
mod output;
mod packing;
mod parameters;
mod problem;
mod rank;
mod run;
mod sizes;
mod solution;
mod source;
mod sweep;
mod tensors;
mod trials;
mod yaml;

pub(crate) use client::Client;
pub(crate) use import::{import, tunings};
pub(crate) use run::run;

use crate::api::Error;
use crate::api::device::Destination;
use crate::api::tunings::Tunings;
use crate::measure::worker::Launcher;
use config::Config;
use einsmith_runtime::Device;
use error::{MOST_NOTES, Note, Read, ReadError};
use itertools::Itertools;
use miette::{Diagnostic, NamedSource, Report, SourceCode};
use node::Node;
use std::sync::Arc;
use std::time::Duration;

/// The most bytes of a file that an error shows.
const LONGEST_EXCERPT: usize = 4096;

/// A configuration or a logic file that has been read.
pub(crate) struct File {
    config: Config,
    source: NamedSource<Arc<str>>,
    /// What the file says that a run does not do, each with its place.
    pub notes: Vec<String>,
}

impl File {
    pub fn read(name: &str, text: &str) -> miette::Result<File> {
        let source = source(name, text);
        let config = parse(&source, Config::read)?;
        Ok(File { notes: placed(&source, &config.notes), config, source })
    }

    /// Takes the sizes of every group from a bare `ProblemSizes` list.
    pub fn replace_sizes(&mut self, name: &str, text: &str) -> miette::Result<()> {
        parse(&source(name, text), |list| self.config.replace_sizes(list))
    }

    /// Overrides a global parameter with a value in YAML.
    pub fn set_global(&mut self, key: &str, value: &str) -> miette::Result<()> {
        let source = source("--global-parameters", &format!("{key}: {value}"));
        let notes = parse(&source, |map| self.config.update_globals(map))?;
        self.notes.extend(notes.iter().map(|note| format!("{}: {note}", source.name())));
        Ok(())
    }

    /// What each group means, as JSON.
    pub fn describe(&self) -> String {
        describe::describe(&self.config)
    }

    /// The global parameter `Device`.
    pub fn device_number(&self) -> Option<i64> {
        self.config.globals.device
    }

    /// The file's `ArchitectureName`.
    pub fn architecture(&self) -> Option<&str> {
        self.config.logic.as_ref()?.architecture.as_deref()
    }

    fn locate(&self, error: ReadError) -> Report {
        locate(&self.source, error)
    }
}

/// Where and how much to run.
pub(crate) struct Session {
    pub device: Arc<dyn Device>,
    pub launcher: Launcher,
    pub destination: Destination,
    /// What `tune` has found, from which the compiler takes its own choice.
    pub tunings: Tunings,
    pub max_candidates: Option<usize>,
    pub max_sizes: Option<usize>,
    pub budget: Option<Duration>,
    /// Takes each line of the log.
    pub print: fn(String) -> Result<(), Error>,
    /// Takes each failure after which the run goes on.
    pub report: fn(Report),
}

fn source(name: &str, text: &str) -> NamedSource<Arc<str>> {
    // The YAML parser panics where some files end with no line break.
    NamedSource::new(name, format!("{text}\n").into())
}

fn parse<T>(source: &NamedSource<Arc<str>>, read: impl FnOnce(&Node) -> Read<T>) -> miette::Result<T> {
    let value = yaml::parse(source.inner()).and_then(|root| read(&root));
    value.map_err(|error| locate(source, error))
}

/// An error with the lines around it, or if those are too long to show, with the number of its line.
fn locate(source: &NamedSource<Arc<str>>, error: ReadError) -> Report {
    let span = error.labels().and_then(|mut labels| labels.next()).map_or((0, 0).into(), |label| *label.inner());
    match source.read_span(&span, 1, 1) {
        Ok(excerpt) if excerpt.data().len() <= LONGEST_EXCERPT => Report::new(error).with_source_code(source.clone()),
        _ => Report::new(error).wrap_err(place(source, span.offset())),
    }
}

/// The file's name and the line of a byte.
fn place(source: &NamedSource<Arc<str>>, offset: usize) -> String {
    let line = 1 + source.inner().bytes().take(offset).filter(|&byte| byte == b'\n').count();
    format!("{}:{line}", source.name())
}

/// Each distinct note once, after the line where it first applies.
fn placed(source: &NamedSource<Arc<str>>, notes: &[Note]) -> Vec<String> {
    let notes = notes.iter().unique_by(|note| &note.text).take(MOST_NOTES);
    notes.map(|note| format!("{}: {note}", place(source, note.offset))).collect()
}
