//! The syntax of the einsmith contraction language: text to a tree with spans, and back to tidy text.
//!
//! This crate knows nothing of types or targets.

pub mod ast;
mod error;
mod expected;
mod expression;
mod format;
mod habits;
pub mod limits;
mod parse;
mod pieces;
mod recover;
mod rules;
mod token;

pub use error::{ErrorKind, Source, SourceError, Span, nearest};
pub use format::{format, one_line};
pub use parse::{parse, parse_schedules};
pub use recover::{Gap, Recovered, recover};
pub use token::{Token, tokens};
