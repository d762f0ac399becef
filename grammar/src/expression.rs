//! From a flat run of operands and operators to a tree, by precedence.

use crate::ast::{Expr, ExprKind, Name, Operator};
use crate::rules::{Pair, Rule, is, name, span};
use crate::{ErrorKind, SourceError, limits};
use pest::iterators::Pairs;
use std::iter::Peekable;

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Any,
    Or,
    And,
    Not,
    Comparison,
    BitOr,
    BitAnd,
    Shift,
    Sum,
    Product,
}

/// The expression `pair`, which lies inside `depth` others.
pub(crate) fn expression(pair: Pair, depth: usize) -> Result<Expr, SourceError> {
    let expr = Run(pair.into_inner().peekable()).tighter_than(Level::Any, depth)?;
    if depth == 0 {
        limits::enforce(height(&expr), limits::OPERATORS, "operators in a row", expr.span)
            .and_then(|()| limits::enforce(expr.nodes().count(), limits::PARTS, "parts in one expression", expr.span))
            .map_err(|error| error.advise("name a part with `let`"))?;
    }
    Ok(expr)
}

/// The expressions between a pair of brackets.
pub(crate) fn list(pair: Pair, depth: usize) -> Result<Vec<Expr>, SourceError> {
    let (mut items, mut previous) = (Vec::<Expr>::new(), None::<Pair>);
    for part in pair.into_inner() {
        let follows = |rule| previous.clone().filter(is(rule));
        match part.as_rule() {
            Rule::expression => {
                let value = expression(part.clone(), depth)?;
                items.push(match follows(Rule::keyword).and_then(|keyword| keyword.into_inner().next()).map(name) {
                    Some(name) => Expr { span: name.span.to(value.span), kind: ExprKind::Named(name, value.into()) },
                    None => value,
                });
            }
            Rule::range => {
                let start = follows(Rule::expression).and_then(|_| items.pop());
                items.push(range(start, part.clone(), depth)?);
            }
            _ => {}
        }
        previous = Some(part);
    }
    Ok(items)
}

/// `start:end:step`, where `pair` has all from the first colon on.
fn range(start: Option<Expr>, pair: Pair, depth: usize) -> Result<Expr, SourceError> {
    let span = start.as_ref().map_or(span(&pair), |start| start.span.to(span(&pair)));
    let (mut parts, mut colons) = ([start, None, None], 0);
    for part in pair.into_inner() {
        match part.as_rule() {
            Rule::expression => parts[colons] = Some(expression(part, depth)?),
            _ => colons += 1,
        }
    }
    Ok(Expr { kind: ExprKind::Range(parts.into()), span })
}

/// The depth that `expr` has once its chains are trees.
fn height(expr: &Expr) -> usize {
    let own = if let ExprKind::Chain(_, rest) = &expr.kind { rest.len() } else { 0 };
    own + expr.operands().into_iter().map(height).max().unwrap_or(0)
}

struct Run<'a>(Peekable<Pairs<'a, Rule>>);

impl<'a> Run<'a> {
    fn take(&mut self) -> Pair<'a> {
        self.0.next().expect("the grammar requires an operand")
    }

    fn next_operator(&mut self) -> Option<(Operator, Level)> {
        self.0.peek().map(|pair| operator(pair.as_str()))
    }

    fn tighter_than(&mut self, outer: Level, depth: usize) -> Result<Expr, SourceError> {
        let mut first = self.prefixed(depth)?;
        while let Some((_, level)) = self.next_operator().filter(|(_, level)| *level > outer) {
            let (mut rest, mut whole) = (Vec::new(), first.span);
            while let Some((operator, _)) = self.next_operator().filter(|(_, next)| *next == level) {
                let sign = self.take();
                if level == Level::Comparison && !rest.is_empty() {
                    return Err(SourceError::new(ErrorKind::Syntax, "comparisons cannot be chained")
                        .at(span(&sign), "a second comparison")
                        .advise("write `a < b and b < c`"));
                }
                let operand = self.tighter_than(level, depth)?;
                whole = whole.to(operand.span);
                rest.push((operator, operand));
            }
            first = Expr { kind: ExprKind::Chain(Box::new(first), rest), span: whole };
        }
        Ok(first)
    }

    fn prefixed(&mut self, depth: usize) -> Result<Expr, SourceError> {
        let first = self.take();
        let start = span(&first);
        limits::enforce_nesting(depth, start)?;
        if first.as_rule() != Rule::prefix {
            let base = self.padded(first, depth)?;
            if self.0.next_if(|pair| pair.as_str() == "^").is_none() {
                return Ok(base);
            }
            let exponent = self.prefixed(depth + 1)?;
            return Ok(Expr { span: start.to(exponent.span), kind: ExprKind::Power(base.into(), exponent.into()) });
        }
        let inner = match first.as_str() {
            "not" => self.tighter_than(Level::Not, depth + 1)?,
            _ => self.prefixed(depth + 1)?,
        };
        Ok(apply_prefix(&first, inner))
    }

    /// The operand that starts with `first`, and any `else` after it.
    fn padded(&mut self, first: Pair<'a>, depth: usize) -> Result<Expr, SourceError> {
        let read = self.operand(first, depth)?;
        if self.0.next_if(|pair| pair.as_str() == "else").is_none() {
            return Ok(read);
        }
        let outside = self.padding(depth + 1)?;
        Ok(Expr { span: read.span.to(outside.span), kind: ExprKind::Else(read.into(), outside.into()) })
    }

    /// What follows `else`: one operand, with any signs before it.
    fn padding(&mut self, depth: usize) -> Result<Expr, SourceError> {
        let first = self.take();
        limits::enforce_nesting(depth, span(&first))?;
        match first.as_rule() {
            Rule::prefix => Ok(apply_prefix(&first, self.padding(depth + 1)?)),
            _ => self.padded(first, depth),
        }
    }

    fn operand(&mut self, first: Pair<'a>, depth: usize) -> Result<Expr, SourceError> {
        let start = span(&first);
        match first.as_rule() {
            Rule::number => Ok(Expr { kind: number(&first)?, span: start }),
            Rule::ellipsis => Ok(Expr { kind: ExprKind::Name(name(first)), span: start }),
            Rule::open_paren => {
                let inner = expression(self.take(), depth + 1)?;
                Ok(Expr { kind: inner.kind, span: start.to(span(&self.take())) })
            }
            _ => {
                let subscripts = self.0.next_if(is(Rule::brackets));
                let arguments = self.0.next_if(is(Rule::arguments));
                let whole = arguments.as_ref().or(subscripts.as_ref()).map_or(start, |last| start.to(span(last)));
                let condition = subscripts.clone().and_then(|pair| pair.into_inner().find(is(Rule::condition)));
                if let (Some(condition), None) = (&condition, &arguments) {
                    return Err(SourceError::new(ErrorKind::Syntax, "only a reduction takes `if`")
                        .at(span(condition), "no term follows in parentheses")
                        .advise("a reduction is `sum[k if k < n](…)`, and a choice is `select(condition, a, b)`"));
                }
                let read = |pair: Option<Pair>| pair.map(|pair| list(pair, depth + 1)).transpose();
                let kind = match (read(subscripts)?, read(arguments)?) {
                    (None, None) => ExprKind::Name(name(first)),
                    (Some(subscripts), None) => ExprKind::Read(name(first), subscripts),
                    (None, Some(arguments)) => ExprKind::Call(name(first), arguments),
                    (Some(indices), Some(body)) => {
                        reduction(name(first), &indices, body, read(condition)?.and_then(|mut only| only.pop()))?
                    }
                };
                Ok(Expr { kind, span: whole })
            }
        }
    }
}

fn apply_prefix(prefix: &Pair, inner: Expr) -> Expr {
    let span = span(prefix).to(inner.span);
    let kind = match prefix.as_str() {
        "not" => ExprKind::Not(inner.into()),
        "-" => ExprKind::Negate(inner.into()),
        _ => inner.kind,
    };
    Expr { kind, span }
}

fn operator(text: &str) -> (Operator, Level) {
    match text {
        "or" => (Operator::Or, Level::Or),
        "and" => (Operator::And, Level::And),
        "==" => (Operator::Equal, Level::Comparison),
        "!=" => (Operator::NotEqual, Level::Comparison),
        "<" => (Operator::Less, Level::Comparison),
        "<=" => (Operator::LessEqual, Level::Comparison),
        ">" => (Operator::Greater, Level::Comparison),
        ">=" => (Operator::GreaterEqual, Level::Comparison),
        "+" => (Operator::Add, Level::Sum),
        "-" => (Operator::Sub, Level::Sum),
        "*" => (Operator::Mul, Level::Product),
        "/" => (Operator::Div, Level::Product),
        "%" => (Operator::Mod, Level::Product),
        "//" => (Operator::FloorDiv, Level::Product),
        "|" => (Operator::BitOr, Level::BitOr),
        "&" => (Operator::BitAnd, Level::BitAnd),
        "<<" => (Operator::Shl, Level::Shift),
        ">>" => (Operator::Shr, Level::Shift),
        other => unreachable!("`{other}` is taken with its operand"),
    }
}

fn reduction(op: Name, indices: &[Expr], body: Vec<Expr>, condition: Option<Expr>) -> Result<ExprKind, SourceError> {
    let malformed = |message: &str, span, label: &str| {
        SourceError::new(ErrorKind::Syntax, message)
            .at(span, label)
            .advise("a reduction is written `sum[j, k](…)`, and a product needs its `*`")
    };
    let index = |index: &Expr| {
        let name = index.as_name().cloned();
        name.ok_or_else(|| malformed("a reduction lists indices by name", index.span, "not a name"))
    };
    let indices = indices.iter().map(index).collect::<Result<_, _>>()?;
    match <[Expr; 1]>::try_from(body) {
        Ok([body]) => Ok(ExprKind::Reduce(op, indices, body.into(), condition.map(Box::new))),
        Err(body) => Err(malformed("a reduction takes one expression", op.span, &format!("given {}", body.len()))),
    }
}

pub(crate) fn number(pair: &Pair) -> Result<ExprKind, SourceError> {
    let text = pair.as_str().replace('_', "");
    let float = |text: &str| text.parse().ok().filter(|value: &f64| value.is_finite());
    let (kind, help) = match text.strip_suffix('j') {
        None if text.bytes().all(|byte| byte.is_ascii_digit()) => {
            (text.parse().ok().map(ExprKind::Integer), "an integer has at most 64 bits; add `.0` for a float")
        }
        None => (float(&text).map(ExprKind::Float), "infinity is written `inf`"),
        Some(imaginary) => (float(imaginary).map(ExprKind::Imaginary), "the parts of a number are at most `f64`"),
    };
    kind.ok_or_else(|| {
        SourceError::new(ErrorKind::Syntax, format!("{text} is too large")).at(span(pair), "too large").advise(help)
    })
}
