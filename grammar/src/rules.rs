//! The parser that pest generates, and what is read off any of its pairs.

use crate::Span;
use crate::ast::Name;

#[derive(pest_derive::Parser)]
#[grammar = "einsmith.pest"]
pub(crate) struct Grammar;

pub(crate) type Pair<'a> = pest::iterators::Pair<'a, Rule>;

/// A pair's place. Pest's own can run on over the spaces and comments before an optional part that is absent.
pub(crate) fn span(pair: &Pair) -> Span {
    let mut last = pair.clone();
    while let Some(inner) = last.clone().into_inner().next_back() {
        last = inner;
    }
    Span { start: pair.as_span().start(), end: last.as_span().end() }
}

pub(crate) fn name(pair: Pair) -> Name {
    Name { text: pair.as_str().to_owned(), span: span(&pair) }
}

pub(crate) fn is(rule: Rule) -> impl Fn(&Pair) -> bool {
    move |pair| pair.as_rule() == rule
}
