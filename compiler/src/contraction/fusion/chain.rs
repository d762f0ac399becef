//! The rule Chain: statements that read each other's reductions share a kernel, and what passes between them stays on
//! the chip.
//!
//! Their indices become one set: a temporary that is read at `[i, j]` has its own statement's indices renamed to `i`
//! and `j`, and a reduction takes the name of the index at which another statement reads the same input. Each statement
//! then stands once, as a tensor over its indices. Which of those get loops is left to the planner, which knows the tile.

use super::Member;
use crate::contraction::{Contraction, Item, Store};
use crate::expression::{Access, BinaryOp, IndexId, LocalId, Value};
use crate::facts::Facts;
use itertools::Itertools;

/// The longest index that is the sum of one product and the columns of another, so that they share a tile of an input.
const WIDEST_SHARED: i64 = 256;

/// For each index of each statement, the lowest-numbered one that it has been equated with.
#[derive(Clone)]
struct Classes {
    /// The number of each statement's first index, and last the number of all indices.
    starts: Vec<usize>,
    roots: Vec<usize>,
}

impl Classes {
    fn of(&self, statement: usize, index: IndexId) -> usize {
        self.roots[self.starts[statement] + index]
    }

    /// Whether one of `statements` reduces an index of `class`.
    fn is_reduced(&self, statements: &[&Contraction], class: usize) -> bool {
        statements
            .iter()
            .enumerate()
            .any(|(number, it)| (it.parallel..it.indices.len()).any(|index| self.of(number, index) == class))
    }

    /// Equates two classes, unless some statement has both.
    fn equate(&mut self, a: usize, b: usize) -> bool {
        let has_both = |(&start, &end)| [a, b].iter().all(|class| self.roots[start..end].contains(class));
        if a != b && self.starts.iter().tuple_windows().any(has_both) {
            return false;
        }
        self.roots.iter_mut().filter(|root| **root == a.max(b)).for_each(|root| *root = a.min(b));
        true
    }
}

fn stored(statement: &Contraction) -> &Access {
    statement.writes().next().expect("a statement stores its tensor")
}

/// The kernel of `members`, which are in order, or why there is none.
pub fn join(facts: &Facts, members: &[Member]) -> Result<Contraction, &'static str> {
    // The last statement's indices come first, so that they keep their names.
    let statements = members.iter().rev().map(|member| member.statement).collect_vec();
    let starts =
        (0..=statements.len()).map(|count| statements[..count].iter().map(|it| it.indices.len()).sum()).collect_vec();
    let mut classes = Classes { roots: (0..starts[statements.len()]).collect(), starts };
    let writer =
        |read: &Access| statements.iter().position(|statement| stored(statement).tensor.storage == read.tensor.storage);
    let reads = || {
        statements.iter().enumerate().flat_map(|(reader, statement)| statement.reads().map(move |read| (reader, read)))
    };
    if statements.iter().flat_map(|statement| statement.lookups()).any(|lookup| writer(lookup).is_some()) {
        return Err("a subscript looks it up");
    }
    let mut linked = (0..statements.len()).collect_vec();
    for (reader, read) in reads() {
        let Some(writer) = writer(read) else { continue };
        let (old, new) = (linked[writer], linked[reader]);
        linked.iter_mut().filter(|link| **link == old).for_each(|link| *link = new);
        let indices = read.plain_indices().ok_or("it is read at a computed place")?;
        for (own, index) in indices.into_iter().enumerate() {
            if !classes.equate(classes.of(writer, own), classes.of(reader, index)) {
                return Err("it is read at several places");
            }
        }
    }
    let inputs = reads().filter(|(_, read)| writer(read).is_none());
    let inputs =
        inputs.filter_map(|(reader, read)| Some((reader, &read.tensor, read.plain_indices()?))).unique().collect_vec();
    // A statement that reads none of the others can still take its terms from a tile that one of them loads.
    let spanning = inputs.iter().filter(|(reader, _, indices)| {
        indices.len() == statements[*reader].indices.len() && indices.iter().all_unique()
    });
    for (a, b) in spanning.tuple_combinations().filter(|(a, b)| a.1 == b.1) {
        let (old, new, mut joined) = (linked[a.0], linked[b.0], classes.clone());
        if old != new
            && a.2.iter().zip(&b.2).all(|(&own, &other)| joined.equate(joined.of(a.0, own), joined.of(b.0, other)))
        {
            linked.iter_mut().filter(|link| **link == old).for_each(|link| *link = new);
            classes = joined;
        }
    }
    if !linked.iter().all_equal() {
        return Err("the statements do not read each other");
    }
    while inputs
        .iter()
        .tuple_combinations()
        .any(|(a, b)| a.1 == b.1 && share_a_read(facts, &mut classes, &statements, (a.0, &a.2), (b.0, &b.2)))
    {}

    let all = || {
        statements
            .iter()
            .enumerate()
            .flat_map(|(statement, it)| (0..it.indices.len()).map(move |index| (statement, index)))
    };
    let is_reduced = |class: usize| classes.is_reduced(&statements, class);
    let firsts = all().unique_by(|&(statement, index)| classes.of(statement, index));
    let firsts = firsts.sorted_by_key(|&(statement, index)| is_reduced(classes.of(statement, index))).collect_vec();
    let order = firsts.iter().map(|&(statement, index)| classes.of(statement, index)).collect_vec();
    let mut chain = Contraction {
        indices: Vec::new(),
        parallel: order.iter().filter(|&&class| !is_reduced(class)).count(),
        locals: Vec::new(),
        body: Vec::new(),
        chained: true,
        ..statements[0].clone()
    };
    for (statement, index) in firsts {
        chain.add_index(&statements[statement].indices[index]);
    }
    let mut outcomes: Vec<(&Access, Value)> = Vec::new();
    for (number, &Member { statement, is_stored }) in members.iter().rev().enumerate().rev() {
        let (first_local, index) = (chain.locals.len() as u32, |own| {
            order.iter().position(|&class| class == classes.of(number, own)).unwrap_or(0)
        });
        chain.locals.extend(statement.locals.iter().cloned());
        let on_chip = |node: &Value| {
            let Value::Read(read) = node else { return None };
            outcomes.iter().find(|(to, _)| to.tensor.storage == read.tensor.storage).map(|(_, local)| local.clone())
        };
        let (local, outcome) = chain.add_local(&statement.name, stored(statement).tensor.element);
        for item in &statement.body {
            let item = item
                .renumber(&index, &|own| LocalId(first_local + own.0))
                .map_values(&|value| value.rewrite(&mut &on_chip));
            let Item::Store(Store { to, value }) = item else {
                chain.body.push(item);
                continue;
            };
            let mut lacking = (0..chain.parallel).filter(|&index| !to.uses(index));
            if is_stored && lacking.any(|index| facts.range(&chain.indices[index].extent).min < 1) {
                return Err("it must be stored even where another result is empty");
            }
            chain.body.extend(match (number, is_stored) {
                (0, _) => vec![Item::Store(Store { to, value })],
                (_, true) => vec![Item::Let(local, value), Item::Store(Store { to, value: outcome.clone() })],
                (_, false) => vec![Item::Let(local, value)],
            });
        }
        outcomes.push((stored(statement), outcome));
    }
    Ok(chain)
}

/// Equates the one index in which two reads of a tensor differ, if a reduction can then share its loop or its tile.
fn share_a_read(
    facts: &Facts,
    classes: &mut Classes,
    statements: &[&Contraction],
    a: (usize, &[IndexId]),
    b: (usize, &[IndexId]),
) -> bool {
    let differing = a.1.iter().zip(b.1).filter(|&(&own, &other)| classes.of(a.0, own) != classes.of(b.0, other));
    let Ok((&own, &other)) = differing.exactly_one() else { return false };
    let sides = [(statements[a.0], own), (statements[b.0], other)];
    // The sum of a matrix product has a tile of its own kind, which suits an index of the rows or the columns of
    // another only if both take all of it.
    let is_whole = |(statement, index): &(&Contraction, IndexId)| {
        facts.value(&statement.indices[*index].extent).is_some_and(|extent| (1..=WIDEST_SHARED).contains(&extent))
    };
    let is_product = |statement: &Contraction| {
        statement.reductions().iter().any(|reduction| {
            match reduction.term.as_taken().map_or(&reduction.term, |it| it.1) {
                Value::Binary(BinaryOp::Mul, a, b) => {
                    !a.indices().is_subset(&b.indices()) && !b.indices().is_subset(&a.indices())
                }
                _ => false,
            }
        })
    };
    let reducers = sides.iter().filter(|(statement, index)| *index >= statement.parallel).collect_vec();
    let gains = match reducers[..] {
        [] => {
            classes.is_reduced(statements, classes.of(a.0, own))
                && classes.is_reduced(statements, classes.of(b.0, other))
        }
        [(statement, _)] => !is_product(statement) || sides.iter().all(|side| is_product(side.0) && is_whole(side)),
        _ => true,
    };
    gains && classes.equate(classes.of(a.0, own), classes.of(b.0, other))
}
