//! The contractions of one source text, as its calls find them.

use super::{Checked, declare_once};
use einsmith_grammar::{ErrorKind, Source, SourceError, Span, ast, limits};
use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

#[derive(Debug)]
pub struct File {
    pub source: Arc<Source>,
    pub contractions: Vec<ast::Contraction>,
    /// What each computes, on one line.
    pub lines: Vec<String>,
    positions: HashMap<String, usize>,
}

impl File {
    pub fn parse(source: &Source) -> Checked<File> {
        let (contractions, mut names) = (einsmith_grammar::parse(source)?, HashMap::new());
        let named = contractions.iter().try_for_each(|contraction| declare_once(&mut names, &contraction.name));
        named.map_err(|error| error.within(source))?;
        Ok(File::new(source, contractions))
    }

    pub fn new(source: &Source, contractions: Vec<ast::Contraction>) -> File {
        File {
            source: Arc::new(source.clone()),
            lines: contractions.iter().map(|contraction| einsmith_grammar::one_line(source, contraction)).collect(),
            positions: contractions.iter().enumerate().rev().map(|(at, it)| (it.name.text.clone(), at)).collect(),
            contractions,
        }
    }

    /// The position of the contraction called `name`.
    pub fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).copied()
    }
}

/// The bytes of source that have been written out. It bounds the time that a file takes to check.
#[derive(Default)]
pub struct Expansion(Cell<usize>);

impl Expansion {
    /// Counts `line` with `axes` axes for each `...`, which is written out because of what stands at `span`.
    pub fn add(&self, line: &str, axes: usize, span: Span) -> Checked<()> {
        self.0.set(self.0.get() + line.len() + "e0, ".len() * axes * line.matches(ast::ELLIPSIS).count());
        if self.0.get() <= limits::CALLED_BYTES {
            return Ok(());
        }
        let message =
            format!("written out, the calls of this file take more than the limit of {} bytes", limits::CALLED_BYTES);
        Err(SourceError::new(ErrorKind::Limit, message)
            .at(span, "past the limit")
            .advise("divide the work among several files, or among several calls from the host"))
    }
}
