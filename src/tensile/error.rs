//! What can be wrong with a Tensile file, and what is worth saying about one that runs.

use miette::{Diagnostic, SourceSpan};
use std::fmt;
use thiserror::Error;

/// A fault at a place in a file. Whoever read the file attaches its text.
#[derive(Clone, Debug, Error, Diagnostic)]
pub enum ReadError {
    #[error("this is not valid YAML: {problem}")]
    #[diagnostic(code(tensile::yaml))]
    Syntax {
        problem: String,
        #[label("here")]
        span: SourceSpan,
        #[help]
        help: Option<String>,
    },

    #[error("{what} is over the limit of {limit}")]
    #[diagnostic(code(tensile::limit), help("split the file into smaller ones"))]
    Limit {
        what: &'static str,
        limit: u64,
        #[label("reached here")]
        span: SourceSpan,
    },

    #[error("expected {expected}, found {found}")]
    #[diagnostic(code(tensile::value))]
    Expected {
        expected: String,
        found: String,
        #[label("here")]
        span: SourceSpan,
    },

    #[error("`{key}` is missing")]
    #[diagnostic(code(tensile::missing))]
    Missing {
        key: &'static str,
        #[label("from this map")]
        span: SourceSpan,
    },

    #[error("`{name}` is not {kind}")]
    #[diagnostic(code(tensile::name), help("the nearest name is `{nearest}`"))]
    Unknown {
        name: String,
        kind: &'static str,
        nearest: &'static str,
        #[label("here")]
        span: SourceSpan,
    },

    #[error("{reason}")]
    #[diagnostic(code(tensile::invalid))]
    Invalid {
        reason: String,
        #[label("here")]
        span: SourceSpan,
    },

    #[error("{feature} is not supported")]
    #[diagnostic(code(tensile::unsupported), help("ignoring it would change the results; remove it to run without it"))]
    Unsupported {
        feature: String,
        #[label("asked for here")]
        span: SourceSpan,
    },

    #[error("in TensileLite, hipBLASLt's dialect of Tensile: {0}")]
    #[diagnostic(forward(0))]
    Lite(Box<ReadError>),
}

/// The result of reading part of a file.
pub type Read<T> = Result<T, ReadError>;

/// The most notes that are given for a file.
pub const MOST_NOTES: usize = 100;

/// Something that a file says and a run does not do.
#[derive(Clone, Debug)]
pub struct Note {
    pub text: String,
    /// An unknown name, and the words that it may stand for. The search is slow, so it waits until a note is shown.
    pub misspelt: Option<(String, &'static str)>,
    /// The byte of the file that it is about.
    pub offset: usize,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.misspelt {
            Some((name, known)) => {
                write!(f, "{}; the nearest name is `{}`", self.text, nearest(name, known.split_whitespace()))
            }
            None => f.write_str(&self.text),
        }
    }
}

/// The one of `names` that is spelt most like `name`.
pub fn nearest(name: &str, names: impl IntoIterator<Item = &'static str>) -> &'static str {
    let name: String = name.to_lowercase().chars().take(100).collect();
    // Edits find a slip of the finger, and shared pairs of letters find words in the wrong order.
    let likeness =
        |other: String| strsim::normalized_damerau_levenshtein(&name, &other) + strsim::sorensen_dice(&name, &other);
    let rated = names.into_iter().map(|other| (likeness(other.to_lowercase()), other));
    rated.max_by(|a, b| a.0.total_cmp(&b.0)).map_or("", |(_, other)| other)
}
