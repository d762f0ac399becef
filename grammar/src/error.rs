//! Source text, places in it, and errors that point at them.

use miette::{Diagnostic, LabeledSpan, NamedSource, SourceCode, SourceSpan};
use std::fmt::Display;

/// No likeness is looked for to a longer name, since comparing two takes the product of their lengths.
const LONGEST_COMPARED: usize = 255;

/// A text with the name that errors call it by.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Source {
    /// Usually a path.
    pub name: String,
    /// The text.
    pub text: String,
}

impl Source {
    /// The `text` called `name`.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Source {
        Source { name: name.into(), text: text.into() }
    }
}

/// A range of bytes in a [`Source`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Span {
    /// The first byte.
    pub start: usize,
    /// The byte after the last.
    pub end: usize,
}

impl Span {
    /// From the start of this span to the end of `last`.
    pub fn to(self, last: Span) -> Span {
        Span { start: self.start, end: last.end }
    }

    /// What this span covers of `text`.
    pub fn of(self, text: &str) -> &str {
        &text[self.start..self.end]
    }
}

impl From<Span> for SourceSpan {
    fn from(span: Span) -> SourceSpan {
        (span.start..span.end).into()
    }
}

/// The class of a [`SourceError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The text does not follow the grammar.
    Syntax,
    /// The text is past one of the [`limits`](crate::limits).
    Limit,
    /// A name is unknown, or declared twice.
    Name,
    /// An operation does not take a value of this type.
    Type,
    /// An index is not bound, or is bound twice.
    Index,
    /// A tensor has the wrong number of subscripts.
    Rank,
    /// Extents are unequal, unknown or out of range.
    Extent,
    /// A statement is missing or misplaced.
    Statement,
    /// A schedule item is unknown, repeated or malformed.
    Schedule,
    /// An einsum string is malformed, or does not fit its operands.
    Einsum,
}

/// A mistake in a source text, with its place and, where there is one, a way out. It may carry the text's other mistakes.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.message)]
pub struct SourceError(Box<Details>);

#[derive(Clone, Debug)]
struct Details {
    kind: ErrorKind,
    message: String,
    labels: Vec<(Span, String)>,
    help: Option<String>,
    source: Option<NamedSource<String>>,
    others: Vec<SourceError>,
}

/// A longer line is not quoted: it would bury the message, and cannot be underlined.
const LONGEST_QUOTED_LINE: usize = 2000;

impl SourceError {
    /// An error with no place yet.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> SourceError {
        let (labels, others) = (Vec::new(), Vec::new());
        SourceError(Box::new(Details { kind, message: message.into(), labels, help: None, source: None, others }))
    }

    /// Adds a place, with what to say there. The first is the place of the mistake.
    pub fn at(mut self, span: Span, label: impl Into<String>) -> SourceError {
        self.0.labels.push((span, label.into()));
        self
    }

    /// Sets the way out.
    pub fn advise(mut self, help: impl Into<String>) -> SourceError {
        self.0.help = Some(help.into());
        self
    }

    /// Offers the one of `known` that is nearest to `name`, or else lists them as `what`.
    pub fn suggest<T: AsRef<str>>(self, name: &str, what: &str, known: impl IntoIterator<Item = T>) -> SourceError {
        let known: Vec<T> = known.into_iter().collect();
        let known: Vec<&str> = known.iter().map(T::as_ref).collect();
        match nearest(name, known.iter().copied()) {
            Some(near) => self.advise(format!("did you mean `{near}`?")),
            None if (1..=40).contains(&known.len()) => self.advise(format!("the {what} are: {}", known.join(", "))),
            None => self,
        }
    }

    /// Attaches the text that the places refer to.
    pub fn within(mut self, source: &Source) -> SourceError {
        let Some(place) = self.span() else { return self };
        if source.text.split('\n').all(|line| line.len() <= LONGEST_QUOTED_LINE) {
            self.0.source = Some(NamedSource::new(&source.name, source.text.clone()));
        } else {
            let mut lines = source.text[..place.start].split('\n');
            let (line, column) = (lines.clone().count(), lines.next_back().map_or(0, |line| line.chars().count()) + 1);
            self.0.message = format!("{}:{line}:{column}: {}", source.name, self.0.message);
        }
        self
    }

    /// Adds the later mistakes of the same text, which are reported after this one.
    pub fn followed_by(mut self, others: impl IntoIterator<Item = SourceError>) -> SourceError {
        self.0.others.extend(others);
        self
    }

    /// The same mistake in a text that has `bytes` more before it.
    pub(crate) fn shifted(mut self, bytes: usize) -> SourceError {
        self.0
            .labels
            .iter_mut()
            .for_each(|(span, _)| *span = Span { start: span.start + bytes, end: span.end + bytes });
        self
    }

    /// This mistake, and those that follow it.
    pub fn all(&self) -> impl Iterator<Item = &SourceError> {
        std::iter::once(self).chain(&self.0.others)
    }

    /// Its places, each with what is said there.
    pub fn places(&self) -> &[(Span, String)] {
        &self.0.labels
    }

    /// The class of the mistake.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The place of the mistake.
    pub fn span(&self) -> Option<Span> {
        self.0.labels.first().map(|(span, _)| *span)
    }
}

impl Diagnostic for SourceError {
    fn code(&self) -> Option<Box<dyn Display + '_>> {
        Some(Box::new(format!("source::{:?}", self.0.kind).to_lowercase()))
    }

    fn help(&self) -> Option<Box<dyn Display + '_>> {
        Some(Box::new(self.0.help.as_ref()?))
    }

    fn source_code(&self) -> Option<&dyn SourceCode> {
        Some(self.0.source.as_ref()?)
    }

    fn labels(&self) -> Option<Box<dyn Iterator<Item = LabeledSpan> + '_>> {
        self.0.source.as_ref()?;
        let labels = self.0.labels.iter().enumerate().map(|(position, (span, text))| match position {
            0 => LabeledSpan::new_primary_with_span(Some(text.clone()), *span),
            _ => LabeledSpan::new_with_span(Some(text.clone()), *span),
        });
        Some(Box::new(labels))
    }

    fn related(&self) -> Option<Box<dyn Iterator<Item = &dyn Diagnostic> + '_>> {
        (!self.0.others.is_empty()).then(|| Box::new(self.0.others.iter().map(|other| other as &dyn Diagnostic)) as _)
    }
}

/// The one of `known` that `name` most looks like a misspelling of. Of equals, one that it begins is preferred.
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let name = name.to_lowercase();
    let allowed = if name.len() == 2 { 1 } else { (name.len() / 3).min(4) };
    let near: Vec<(usize, &str)> = (known.into_iter())
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= allowed && name.len() <= LONGEST_COMPARED)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= allowed)
        .collect();
    let &(distance, best) =
        near.iter().min_by_key(|(distance, candidate)| (*distance, !candidate.starts_with(&name)))?;
    // Half of a name of two letters is a likeness only if no other name has as much.
    (name.len() != 2 || distance == 0 || near.len() == 1).then_some(best)
}
