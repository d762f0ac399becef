//! The largest input that is accepted. Each bounds the time, the memory or the stack of a later stage.

use crate::token::tokens;
use crate::{ErrorKind, Source, SourceError, Span};

/// Bytes in a source text.
pub const SOURCE_BYTES: usize = 4 << 20;
/// Bytes in a name or a number.
pub const NAME_LENGTH: usize = 255;
/// Brackets, signs and powers inside one another.
pub const NESTING: usize = 64;
/// Operators between a whole expression and any one of its operands.
pub const OPERATORS: usize = 1024;
/// Operands, subscripts and operations in one expression.
pub const PARTS: usize = 100_000;
/// Axes of a tensor.
pub const RANK: usize = 64;
/// Inputs of a contraction.
pub const OPERANDS: usize = 1000;
/// Operands of an einsum. One that is written out as a contraction has that limit.
pub const EINSUM_OPERANDS: usize = 10_000;
/// Results of a contraction.
pub const RESULTS: usize = 1000;
/// Extents of a contraction.
pub const EXTENTS: usize = 4096;
/// `let` statements of a contraction with its calls written out, and its `where` definitions.
pub const DEFINITIONS: usize = 1000;
/// Type parameters of a contraction.
pub const TYPE_PARAMETERS: usize = 16;
/// Calls inside one another.
pub const CALL_DEPTH: usize = 32;
/// Bytes of source that all the calls of one file write out.
pub const CALLED_BYTES: usize = 1 << 20;
/// `sizes` blocks of a contraction.
pub const SIZES: usize = 10_000;
/// `schedule` blocks of a contraction.
pub const SCHEDULES: usize = 4096;
/// Arguments of one schedule item.
pub const ITEM_ARGUMENTS: usize = 10_000;
/// Factors of one product that is differentiated. Each has all the others in its gradient.
pub const GRADIENT_FACTORS: usize = 256;
/// Operations in an extent's formula, with the formulas that it uses written out.
pub const FORMULA: usize = 256;
/// Errors that are reported of one text.
pub const ERRORS: usize = 50;

/// Refuses `count` of `what` if that is more than `limit`.
pub fn enforce(count: usize, limit: usize, what: &str, span: Span) -> Result<(), SourceError> {
    if count <= limit {
        return Ok(());
    }
    Err(SourceError::new(ErrorKind::Limit, format!("{count} {what} are more than the limit of {limit}"))
        .at(span, "past the limit"))
}

/// Refuses a text that is too large or too deep for a recursive parser, without recursion.
pub(crate) fn enforce_before_parsing(source: &Source) -> Result<(), SourceError> {
    let bytes = source.text.len();
    if bytes > SOURCE_BYTES {
        let message = format!("{} has {bytes} bytes, more than the limit of {SOURCE_BYTES}", source.name);
        return Err(SourceError::new(ErrorKind::Limit, message).advise("divide it into several files"));
    }
    let mut depth = 0usize;
    for token in tokens(&source.text).filter(|token| !token.is_comment()) {
        match token.text {
            "(" | "[" | "{" => depth += 1,
            ")" | "]" | "}" => depth = depth.saturating_sub(1),
            text => enforce(text.len(), NAME_LENGTH, "characters in one word", token.span)?,
        }
        enforce_nesting(depth, token.span)?;
    }
    Ok(())
}

pub(crate) fn enforce_nesting(depth: usize, span: Span) -> Result<(), SourceError> {
    enforce(depth, NESTING, "levels of nesting", span).map_err(|error| error.advise("name an inner part with `let`"))
}
