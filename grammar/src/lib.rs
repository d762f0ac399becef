//! The syntax of the einsmith contraction language: text to a tree with spans, and back to tidy text.
//!
//! This crate knows nothing of types or targets.

pub mod ast;
mod error;
mod expected;
mod expression;
mod format;
pub mod limits;
mod parse;
mod rules;
mod token;

pub use error::{ErrorKind, Source, SourceError, Span, nearest};
pub use format::{format, one_line};
pub use parse::{parse, parse_schedules};
