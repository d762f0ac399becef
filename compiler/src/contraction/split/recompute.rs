//! A few elements of a large `let` are computed again where they are looked up, so that it need not be stored.
//!
//! In `logsumexp[v](L[t, v]) - L[t, label[t]]`, the logits `L` can then stay on the chip.

use crate::expression::{Access, Index, Subscript, UnaryOp, Value};
use crate::program::Statement;
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Kind, Problem};
use std::borrow::Cow;

/// A `let` is computed again for a read that takes at most this share of its elements.
const FEW: f64 = 1.0 / 8.0;
/// No statement grows past this many nodes.
const MOST_NODES: usize = 512;

/// `statements`, with each such read written out.
pub fn at_lookups<'a>(statements: &'a [Statement], problem: &Problem) -> Cow<'a, [Statement]> {
    if statements.iter().all(|statement| statement.value.lookups().is_empty()) {
        return statements.into();
    }
    let rewritten = |statement: &Statement| {
        let room = MOST_NODES.saturating_sub(statement.value.nodes().len());
        let mut writer = Writer { statements, problem, indices: statement.indices.clone(), room };
        Statement { value: writer.value(&statement.value), indices: writer.indices, ..statement.clone() }
    };
    statements.iter().map(rewritten).collect()
}

/// Whether an element that is looked up in the `let` at `storage` reaches a comparison or a rounding. Computed again, it
/// could differ in its last bit, and `L[t, v] > L[t, label[t]]` would hold of the label itself.
fn last_bits_matter(statements: &[Statement], storage: Storage) -> bool {
    let is_step = |node: &Value| match node {
        Value::Unary(UnaryOp::Round | UnaryOp::Floor | UnaryOp::Sign, _) => true,
        _ => node.element().kind() < Kind::Float && node.operands().iter().any(|it| it.element().kind() >= Kind::Float),
    };
    let mut reached = Vec::new();
    statements.iter().any(|Statement { value, tensor, .. }| {
        let is_source = |read: &&Access| {
            let is_own = read.tensor.storage == storage && read.subscripts.iter().any(Subscript::looks_up);
            is_own || reached.contains(&read.tensor.storage)
        };
        let is_reached = |node: &Value| node.reads().iter().any(is_source);
        if !is_reached(value) {
            return false;
        }
        let matters =
            value.nodes().into_iter().any(|node| is_step(node) && (is_reached(node) || !node.locals().is_empty()));
        reached.push(tensor.storage);
        matters
    })
}

struct Writer<'a> {
    statements: &'a [Statement],
    problem: &'a Problem,
    /// The indices of the statement that is being written.
    indices: Vec<Index>,
    /// The nodes that it may still take.
    room: usize,
}

impl Writer<'_> {
    fn value(&mut self, value: &Value) -> Value {
        value.rewrite(&mut |node| match node.as_or_nan() {
            // The check that is there already keeps the lookups inside.
            Some((inside, Value::Read(read))) => Some(self.element(read, true)?.or_nan(inside.clone())),
            _ if let Value::Read(read) = node => self.element(read, false),
            _ => None,
        })
    }

    /// The element that `read` would find, if it is worth computing.
    fn element(&mut self, read: &Access, is_checked: bool) -> Option<Value> {
        let is_let =
            matches!(read.tensor.storage, Storage::Workspace(_)) && read.subscripts.iter().any(Subscript::looks_up);
        let statement = self.statements.iter().find(|it| is_let && it.tensor.storage == read.tensor.storage);
        let statement = statement.filter(|it| !last_bits_matter(self.statements, it.tensor.storage))?;
        let size = |extent: &einsmith_runtime::HostExpr| extent.evaluate(self.problem, 0).unwrap_or(1).max(1) as f64;
        let taken = self.indices.iter().enumerate().filter(|(index, _)| read.uses(*index));
        let (rank, nodes) = (read.subscripts.len(), statement.value.nodes().len());
        // Arithmetic on a lookup saturates, which the statement's own does not.
        let is_plain = |subscript: &Subscript| {
            matches!(subscript, Subscript::Index(_))
                || subscript
                    .indices()
                    .iter()
                    .all(|&it| it >= rank || matches!(read.subscripts[it], Subscript::Index(_)))
                || matches!(subscript, Subscript::Lookup(access) if access.plain_indices().is_some())
        };
        let is_few = taken.map(|(_, index)| size(&index.extent)).product::<f64>()
            <= FEW * read.tensor.shape.iter().map(size).product::<f64>();
        self.room = self.room.checked_sub(nodes).filter(|_| is_few && statement.value.subscripts().all(is_plain))?;

        let first = self.indices.len();
        for Index { name, extent } in &statement.indices[rank..] {
            let mut names = (0..).map(|count| name.clone() + &"_".repeat(count));
            let name = names.find(|name| self.indices.iter().all(|known| known.name != *name)).unwrap_or_default();
            self.indices.push(Index { name, extent: extent.clone() });
        }
        fn renumbered(value: &Value, shift: &dyn Fn(usize) -> usize) -> Value {
            match value.map_operands(|operand| renumbered(operand, shift)) {
                Value::Reduce(op, indices, term) => Value::Reduce(op, indices.into_iter().map(shift).collect(), term),
                other => other,
            }
        }
        let own = |index: usize| first + index - rank;
        let place = |index: usize| read.subscripts.get(index).cloned().unwrap_or_else(|| Subscript::Index(own(index)));
        let element = self.value(&renumbered(&statement.value, &own).substitute(&place)).bracketed();
        let axes = read.subscripts.iter().zip(&read.tensor.shape);
        let loose = axes.filter(|(it, _)| !(matches!(it, Subscript::Index(_)) || is_checked && it.looks_up()));
        Some(match Value::all_of(loose.map(|(subscript, extent)| Value::is_within(subscript, extent))) {
            Some(inside) => Value::Select(inside.into(), element.into(), Value::zero(read.tensor.element).into()),
            None => element,
        })
    }
}
