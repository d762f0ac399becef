//! Every name of one statement that stands for nothing, where the checker proper stops at the first.

use crate::program::check::scope::Scope;
use crate::program::check::statement::{function, reduction, require_rank, unbound, unknown_value};
use crate::program::check::{functions, typing};
use einsmith_grammar::ast::{self, Expr, ExprKind, Name};
use einsmith_grammar::{ErrorKind, SourceError, Span, limits, nearest};
use itertools::Itertools;
use std::collections::{BTreeSet, HashSet};

#[derive(Default)]
pub struct Unresolved {
    pub errors: Vec<SourceError>,
    /// Whether it has an index that may belong on its left side.
    pub has_free_index: bool,
    /// All the places that those errors account for.
    places: HashSet<Span>,
}

impl Unresolved {
    /// Whether `error` is one of them, or follows from one.
    pub fn explains(&self, error: &SourceError) -> bool {
        error.span().is_some_and(|span| self.places.contains(&span))
    }
}

/// The mistakes in the names of `written`. Nothing is said of the `unknown` ones.
pub fn unresolved(scope: &Scope, written: &ast::Statement, unknown: &HashSet<String>) -> Unresolved {
    let bound = written.indices.iter().flat_map(Expr::nodes).filter_map(Expr::as_name).map(|it| &*it.text).collect();
    let mut walk = Walk { scope, unknown, bound, free: Vec::new(), extents: Vec::new(), found: Unresolved::default() };
    walk.visit(&written.value, false);
    let Walk { free, extents, mut found, .. } = walk;
    // The indices that the left side lacks are not meant to be summed.
    let result = scope.frame.tensors.get(&written.name.text).filter(|_| !written.is_let);
    let is_left_short = result.is_some_and(|result| result.extents.len() > written.indices.len());
    let are_free: HashSet<&str> = free.iter().map(|name| &*name.text).collect();
    for name in extents.iter().filter(|name| !are_free.contains(&*name.text)).take(limits::ERRORS) {
        found.errors.push(unknown_value(scope, name, []));
    }
    found.has_free_index = !free.is_empty();
    found.places.extend(free.iter().chain(&extents).map(|name| name.span));
    found.errors.extend((!free.is_empty() && !is_left_short).then(|| missing_sum(scope, written, &free)));
    found
}

fn missing_sum(scope: &Scope, written: &ast::Statement, free: &[&Name]) -> SourceError {
    let free = free.iter().copied().unique_by(|name| &name.text).take(8).collect_vec();
    let list = free.iter().map(|name| &name.text).join(", ");
    let (error, them) = match free[..] {
        [only] => (unbound(only), "it"),
        _ => {
            let message = format!("the indices `{list}` are neither on the left nor reduced");
            let error = SourceError::new(ErrorKind::Index, message);
            (free.iter().fold(error, |error, name| error.at(name.span, "has no value here")), "them")
        }
    };
    let is_product = |rest: &[(ast::Operator, Expr)]| rest.iter().all(|(operator, _)| *operator == ast::Operator::Mul);
    let term = match &written.value.kind {
        ExprKind::Chain(_, rest) if !is_product(rest) => None,
        ExprKind::Chain(..) | ExprKind::Read(..) => Some(scope.quote(written.value.span)).filter(|it| it.len() <= 60),
        _ => None,
    };
    let term = term.as_deref().map_or("…", |it| if written.value.is_bracketed() { &it[1..it.len() - 1] } else { it });
    error.advise(format!("no index is summed unasked: write `sum[{list}]({term})`, or add {them} to the left side"))
}

struct Walk<'a> {
    scope: &'a Scope<'a>,
    unknown: &'a HashSet<String>,
    bound: BTreeSet<&'a str>,
    /// The names in subscripts that are not bound.
    free: Vec<&'a Name>,
    /// The extents whose names are used as numbers.
    extents: Vec<&'a Name>,
    found: Unresolved,
}

impl<'a> Walk<'a> {
    fn note<T>(&mut self, outcome: Result<T, SourceError>) {
        if let Err(error) = outcome {
            self.found.places.extend(error.span());
            self.found.errors.push(error);
        }
    }

    fn visit(&mut self, expr: &'a Expr, is_subscript: bool) {
        match &expr.kind {
            _ if self.found.errors.len() > limits::ERRORS => {}
            ExprKind::Name(name) => self.name(name, is_subscript),
            ExprKind::Read(name, subscripts) => {
                if !self.unknown.contains(&name.text) && !expr.is_slice() {
                    self.note(self.scope.tensor(name).and_then(|it| require_rank(it, subscripts.len(), expr.span)));
                }
                subscripts.iter().filter(|_| !expr.is_slice()).for_each(|subscript| self.visit(subscript, true));
            }
            ExprKind::Call(name, arguments) if ["len", "segment"].contains(&&*name.text) => {
                arguments.iter().skip(1).for_each(|argument| self.visit(argument, true));
            }
            ExprKind::Call(name, arguments) if !is_subscript => self.call(name, arguments),
            ExprKind::Reduce(name, indices, ..) => {
                self.note(reduction(self.scope, name));
                let new = indices.iter().filter(|index| self.bound.insert(&index.text)).collect_vec();
                expr.operands().into_iter().for_each(|operand| self.visit(operand, false));
                new.into_iter().for_each(|index| _ = self.bound.remove(&*index.text));
            }
            ExprKind::Named(..) => {}
            _ => expr.operands().into_iter().for_each(|operand| self.visit(operand, is_subscript)),
        }
    }

    fn name(&mut self, name: &'a Name, is_subscript: bool) {
        let (text, frame) = (&name.text, &self.scope.frame);
        let is_declared = frame.scalars.contains_key(text) || frame.tensors.contains_key(text);
        let is_extent = frame.extents.contains_key(text);
        if self.bound.contains(&**text) || self.unknown.contains(text) || is_declared {
        } else if !is_subscript && is_extent {
            self.extents.push(name);
        } else if !is_subscript {
            let error = || unknown_value(self.scope, name, self.bound.iter().copied());
            self.note(typing::constant(text, name.span).ok_or_else(error));
        } else if ["None", "newaxis"].contains(&&**text) {
            let help = "leave it out: a tensor is broadcast along each index that its subscripts lack";
            self.note::<()>(Err(unbound(name).advise(help)));
        } else if !is_extent && let Some(near) = nearest(text, self.bound.iter().copied()) {
            self.note::<()>(Err(unbound(name).advise(format!("did you mean `{near}`?"))));
        } else {
            self.free.push(name);
        }
    }

    fn call(&mut self, name: &Name, arguments: &'a [Expr]) {
        let before = self.free.len();
        arguments.iter().for_each(|argument| self.visit(argument, false));
        if self.unknown.contains(&name.text) {
            return;
        }
        let mut outcome = function(self.scope, name, arguments).map(drop);
        // What a reduction without its brackets leaves free is what it was meant to take.
        if outcome.is_err() && functions::reduction(name).is_ok() && self.free.len() > before {
            let meant = self.free.split_off(before);
            self.found.places.extend(meant.iter().map(|index| index.span));
            let list = meant.iter().map(|index| &index.text).unique().take(8).join(", ");
            let help = format!("list them in brackets, as in `{}[{list}](…)`", name.text);
            outcome = outcome.map_err(|error| error.advise(help));
        }
        self.note(outcome);
    }
}
