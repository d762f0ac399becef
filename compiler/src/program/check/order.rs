//! Which statements a body has, and in what order.

use super::Checked;
use einsmith_grammar::ast::{self, Name};
use einsmith_grammar::{ErrorKind, SourceError, limits};
use itertools::Itertools;
use std::collections::HashMap;

/// Requires one assignment to each result, and no `let` after the last of them.
pub fn check(contraction: &ast::Contraction) -> Checked<()> {
    let results = contraction.results.iter().map(|result| &result.name).collect_vec();
    let (lets, assignments): (Vec<_>, Vec<_>) = contraction.statements.iter().partition(|statement| statement.is_let);
    if let Some(last) = lets.last() {
        limits::enforce(lets.len(), limits::DEFINITIONS, "`let` statements", last.left)?;
    }
    let mut assigned = HashMap::new();
    for (name, statement) in assignments.iter().flat_map(|&statement| statement.names().map(move |it| (it, statement)))
    {
        let left = if statement.others.is_empty() { &statement.left } else { &name.span };
        if !results.iter().any(|result| result.text == name.text) {
            if is_discarded(name, statement) {
                continue;
            }
            return Err(not_a_result(name, &results));
        }
        if let Some(first) = assigned.insert(&name.text, *left) {
            return Err(misplaced(format!("the result `{}` is assigned twice", name.text))
                .at(*left, "again here")
                .at(first, "first here")
                .advise("a result is assigned once; name earlier steps with `let`"));
        }
    }
    if let Some(result) = results.iter().find(|result| !assigned.contains_key(&result.text)) {
        return Err(misplaced(format!("the result `{}` is never assigned", result.text))
            .at(result.span, "declared here")
            .advise(format!("assign it with `{}[…] = …`, without `let`", result.text)));
    }
    let last = assignments.last().expect("there is a result, and it is assigned");
    match lets.iter().find(|late| late.span.start > last.span.start) {
        None => Ok(()),
        Some(late) => Err(misplaced(format!("`let {}` comes after every result is assigned", late.name.text))
            .at(late.left, "too late")
            .at(last.left, format!("the result `{}` is assigned here", last.name.text))
            .advise("move it before the statement that needs it, or declare it as a result after `->`")),
    }
}

/// Whether `name`, on the left of `statement`, leaves out one of several results.
pub fn is_discarded(name: &Name, statement: &ast::Statement) -> bool {
    name.text == "_" && !statement.others.is_empty()
}

fn not_a_result(name: &Name, results: &[&Name]) -> SourceError {
    let error = match results {
        [result] => misplaced(format!("`{}` is assigned, but the result is `{}`", name.text, result.text))
            .at(name.span, "not the result")
            .at(result.span, "the result"),
        _ => misplaced(format!("`{}` is assigned, but is not one of the results", name.text))
            .at(name.span, "not a result")
            .at(results[0].span.to(results[results.len() - 1].span), "the results"),
    };
    error.advise("an intermediate tensor is introduced with `let`, and inputs never change")
}

fn misplaced(message: String) -> SourceError {
    SourceError::new(ErrorKind::Statement, message)
}
