//! Which statements a body has, and in what order.

use super::Checked;
use einsmith_grammar::ast::{self, Expr, ExprKind, Name};
use einsmith_grammar::{ErrorKind, SourceError, limits, nearest};
use itertools::Itertools;
use std::collections::HashMap;

/// Requires one assignment to each result, and no `let` after the last of them.
pub fn check(contraction: &ast::Contraction) -> Checked<()> {
    faults(contraction, true).into_iter().next().map_or(Ok(()), Err)
}

/// Each way in which `contraction` breaks those rules. Unless it `is_whole`, some of its statements are missing.
pub fn faults(contraction: &ast::Contraction, is_whole: bool) -> Vec<SourceError> {
    let results = contraction.results.iter().map(|result| &result.name).collect_vec();
    let (lets, assignments): (Vec<_>, Vec<_>) = contraction.statements.iter().partition(|statement| statement.is_let);
    if let Some(Err(error)) =
        lets.last().map(|last| limits::enforce(lets.len(), limits::DEFINITIONS, "`let` statements", last.left))
    {
        return vec![error];
    }
    let (mut assigned, mut faults) = (HashMap::new(), Vec::new());
    for (name, statement) in assignments.iter().flat_map(|&statement| statement.names().map(move |it| (it, statement)))
    {
        let left = if statement.others.is_empty() { &statement.left } else { &name.span };
        if faults.len() > limits::ERRORS {
            return faults;
        } else if is_discarded(name, statement) && !results.iter().any(|result| result.text == name.text) {
            continue;
        } else if !results.iter().any(|result| result.text == name.text) {
            let meant = meant_result(contraction, name);
            assigned.extend(meant.map(|meant| (&meant.text, *left)));
            faults.push(not_a_result(name, &results, meant));
        } else if let Some(first) = assigned.insert(&name.text, *left) {
            let error = misplaced(format!("the result `{}` is assigned twice", name.text));
            let error = error.at(*left, "again here").at(first, "first here");
            faults.push(error.advise("a result is assigned once; name earlier steps with `let`"));
        }
    }
    faults.extend(results.iter().filter(|result| is_whole && !assigned.contains_key(&result.text)).map(|result| {
        misplaced(format!("the result `{}` is never assigned", result.text))
            .at(result.span, "declared here")
            .advise(format!("assign it with `{}[…] = …`, without `let`", result.text))
    }));
    let last = assignments.last().filter(|_| is_whole && faults.is_empty());
    faults.extend(last.and_then(|last| {
        let late = lets.iter().find(|late| late.span.start > last.span.start)?;
        let error = misplaced(format!("`let {}` comes after every result is assigned", late.name.text))
            .at(late.left, "too late")
            .at(last.left, format!("the result `{}` is assigned here", last.name.text));
        Some(error.advise("move it before the statement that needs it, or declare it as a result after `->`"))
    }));
    faults
}

/// Gives each statement the `let` or the name that it was meant to have, so that the later ones can be checked.
pub fn mend(contraction: &mut ast::Contraction) {
    for position in 0..contraction.statements.len() {
        let statement = &contraction.statements[position];
        let is_result = |name: &Name| contraction.results.iter().any(|result| result.name.text == name.text);
        let may_be_assigned = statement.names().all(|name| is_result(name) || is_discarded(name, statement));
        let (meant, is_let) = match statement.others[..] {
            [] if may_be_assigned => (None, statement.is_let && is_assigned(contraction, &statement.name)),
            [] if !statement.is_let
                && let Some(meant) = meant_result(contraction, &statement.name) =>
            {
                (Some(meant.text.clone()), false)
            }
            _ => (None, statement.is_let || !may_be_assigned),
        };
        let statement = &mut contraction.statements[position];
        statement.is_let = is_let;
        meant.into_iter().for_each(|meant| statement.name.text = meant);
    }
}

/// Whether `name`, on the left of `statement`, leaves out one of several results.
pub fn is_discarded(name: &Name, statement: &ast::Statement) -> bool {
    name.text == "_" && !statement.others.is_empty()
}

fn is_assigned(contraction: &ast::Contraction, name: &Name) -> bool {
    contraction.statements.iter().filter(|it| !it.is_let).flat_map(|it| it.names()).any(|it| it.text == name.text)
}

/// The result that an assignment to `name` is meant for: a like one that is left over, or the only one if it is last.
fn meant_result<'a>(contraction: &'a ast::Contraction, name: &Name) -> Option<&'a Name> {
    let results = contraction.results.iter().map(|result| &result.name);
    let near = nearest(&name.text, results.clone().map(|result| result.text.as_str()));
    let is_last = contraction.statements.last().is_some_and(|last| last.name == *name && !reads(&last.value, name));
    let meant = results.clone().find(|result| Some(&*result.text) == near);
    meant.or(results.exactly_one().ok().filter(|_| is_last)).filter(|meant| !is_assigned(contraction, meant))
}

fn reads(value: &Expr, name: &Name) -> bool {
    value.nodes().any(|node| matches!(&node.kind, ExprKind::Read(read, _) if read.text == name.text))
}

fn not_a_result(name: &Name, results: &[&Name], meant: Option<&Name>) -> SourceError {
    let error = match results {
        [result] => misplaced(format!("`{}` is assigned, but the result is `{}`", name.text, result.text))
            .at(name.span, "not the result")
            .at(result.span, "the result"),
        _ => misplaced(format!("`{}` is assigned, but is not one of the results", name.text))
            .at(name.span, "not a result")
            .at(results[0].span.to(results[results.len() - 1].span), "the results"),
    };
    error.advise(match meant {
        Some(meant) => format!("did you mean `{}`?", meant.text),
        None => "an intermediate tensor is introduced with `let`, and neither it nor an input ever changes".to_owned(),
    })
}

fn misplaced(message: String) -> SourceError {
    SourceError::new(ErrorKind::Statement, message)
}
