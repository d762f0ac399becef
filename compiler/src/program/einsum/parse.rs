//! The syntax of an einsum string.

use super::Term;
use einsmith_grammar::{ErrorKind, SourceError, Span, limits};
use itertools::Itertools;

/// After the 52 letters, opt_einsum takes every character from this one on as a label, `×` and `÷` among them.
const FIRST_SYMBOL: char = 'À';

/// The terms of the operands, and that of the output, which is worked out if it is not written.
pub fn terms(text: &str) -> Result<(Vec<Term>, Term), SourceError> {
    let whole = Span { start: 0, end: text.len() };
    if text.len() > limits::SOURCE_BYTES {
        let message = format!("the subscripts are longer than the limit of {} bytes", limits::SOURCE_BYTES);
        return Err(SourceError::new(ErrorKind::Limit, message));
    }
    let inputs = text.split("->").next().unwrap_or(text);
    limits::enforce(inputs.split(',').count(), limits::EINSUM_OPERANDS, "operands", whole)?;
    let mut operands = Vec::new();
    let mut start = 0;
    for part in inputs.split(',') {
        operands.push(term(text, Span { start, end: start + part.len() })?);
        start += part.len() + 1;
    }
    let used = operands.iter().flat_map(|term| &term.labels).map(|(label, _)| *label).sorted_unstable().collect_vec();
    let uses = |label: char| used.partition_point(|&it| it <= label) - used.partition_point(|&it| it < label);
    if inputs.len() == text.len() {
        let once = operands.iter().flat_map(|term| &term.labels).filter(|(label, _)| uses(*label) == 1);
        let labels = once.copied().sorted_by_key(|(label, _)| *label).collect();
        return Ok((operands, Term { labels, ellipsis: Some(0), span: whole }));
    }
    let output = term(text, Span { start: inputs.len() + 2, end: text.len() })?;
    if let Some((label, span)) = output.labels.iter().find(|(label, _)| uses(*label) == 0) {
        return Err(mistake(format!("the output's label `{label}` is in no operand"), *span)
            .advise("an einsum cannot add an axis; a `.contraction` file can"));
    }
    let is_repeated =
        |&(at, (label, _)): &(usize, &(char, Span))| output.labels[..at].iter().any(|(it, _)| it == label);
    if let Some((_, (label, span))) = output.labels.iter().enumerate().find(is_repeated) {
        return Err(mistake(format!("the output has the label `{label}` twice"), *span)
            .advise("only an operand may repeat a label, to take its diagonal"));
    }
    Ok((operands, output))
}

fn term(text: &str, span: Span) -> Result<Term, SourceError> {
    let mut term = Term { labels: Vec::new(), ellipsis: None, span };
    let mut start = span.start;
    while let Some(first) = text[start..span.end].chars().next() {
        let is_ellipsis = text[start..span.end].starts_with("...");
        let place = Span { start, end: start + if is_ellipsis { 3 } else { first.len_utf8() } };
        match first {
            ' ' => {}
            '.' if is_ellipsis && term.ellipsis.is_none() => term.ellipsis = Some(term.labels.len()),
            '.' if is_ellipsis => return Err(mistake("a term has `...` twice".to_owned(), place)),
            _ if first.is_alphabetic() || first >= FIRST_SYMBOL => term.labels.push((first, place)),
            _ => {
                return Err(mistake(format!("`{}` is not a label", first.escape_debug()), place)
                    .advise("subscripts are letters and `...`, with `,` between operands and `->` before the output"));
            }
        }
        limits::enforce(term.labels.len(), limits::RANK, "axes", place)?;
        start = place.end;
    }
    Ok(term)
}

fn mistake(message: String, span: Span) -> SourceError {
    SourceError::new(ErrorKind::Einsum, message).at(span, "here")
}
