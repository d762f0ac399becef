//! From statements to contractions of one reduction each.
//!
//! Each reduction is first made flat: its body holds no other, and is a product of at most two operands. What that takes
//! out becomes an earlier contraction. Then the costliest reduction of the statement stays with the expression around
//! it, and the rest become earlier contractions too.
//!
//! Reductions that were not one inside the other never share a contraction, so no index needs a new name.

mod conditions;
mod factors;
mod lookups;
mod product;
mod recompute;

use super::{Contraction, Reduction, Sequence, Store};
use crate::expression::{Access, IndexId, LocalId, ReduceOp, Subscript, Tensor, Value};
use crate::program::{Program, Statement};
use einsmith_runtime::manifest::Storage;
use einsmith_runtime::{Element, Problem};
use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

type Indices = BTreeSet<IndexId>;

/// The only local of a contraction that has one reduction.
const ACCUMULATOR: LocalId = LocalId(0);

/// Splits `program` into contractions of one reduction each. The outcome is right for every problem, and cheap for this.
pub fn split(program: &Program, problem: &Problem) -> Sequence {
    split_for(program, problem, &mut Fitting::default())
}

/// As [`split`], with each product of many tensors in an order and in slices that keep its temporaries within `bytes`.
///
/// It gives no runs if all fit as they are, and nothing if one cannot.
pub fn split_within(program: &Program, problem: &Problem, bytes: u64) -> Option<(Sequence, Option<LinearRuns>)> {
    let mut fitting = Fitting { bytes: Some(bytes), ..Fitting::default() };
    let sequence = split_for(program, problem, &mut fitting);
    (!fitting.has_failed).then_some((sequence, fitting.runs))
}

/// How products of many tensors have been made to fit a cap.
#[derive(Default)]
pub struct LinearRuns {
    /// What repeats for each slice.
    pub runs: Vec<LinearRun>,
    /// The names of the partial products, each of which must be stored.
    pub kept: Vec<String>,
}

/// The statements that write or read some partial products. The last is linear in each, so it can add up their slices.
pub struct LinearRun {
    /// The names of those partial products.
    pub locals: Vec<String>,
    /// The name and the step of each index that is cut.
    pub cuts: Vec<(String, i64)>,
}

#[derive(Default)]
struct Fitting {
    bytes: Option<u64>,
    runs: Option<LinearRuns>,
    has_failed: bool,
}

fn split_for(program: &Program, problem: &Problem, fitting: &mut Fitting) -> Sequence {
    let tensors = program.statements.iter().map(|statement| &statement.tensor);
    let temporaries =
        tensors.clone().filter(|tensor| matches!(tensor.storage, Storage::Workspace(_))).cloned().collect();
    let parameters = program.signature.parameters.iter().map(|parameter| parameter.name.as_str());
    let slices = program.statements.iter().flat_map(|statement| statement.value.accesses()).map(|read| &read.tensor);
    let names = parameters.chain(tensors.chain(slices).map(|tensor| tensor.name.as_str())).collect();
    let mut sequence = Sequence { contractions: Vec::new(), temporaries };
    for statement in recompute::at_lookups(&program.statements, problem).iter() {
        let extents = statement.indices.iter().map(|index| index.extent.evaluate(problem, 0).unwrap_or(1).max(1));
        let (extents, sequence) = (extents.collect(), &mut sequence);
        let mut splitter =
            Splitter { program, problem, statement, extents, names: &names, named: 0, sequence, fitting };
        let value = splitter.flatten(&statement.value);
        splitter.emit(statement.tensor.clone(), &Vec::from_iter(0..statement.tensor.shape.len()), &value);
    }
    sequence
}

struct Splitter<'a> {
    program: &'a Program,
    problem: &'a Problem,
    statement: &'a Statement,
    /// The extent of each of the statement's indices in the problem that guides the split.
    extents: Vec<i64>,
    /// The names that the source gives to tensors.
    names: &'a HashSet<&'a str>,
    /// The number in the name of the statement's latest temporary.
    named: usize,
    sequence: &'a mut Sequence,
    fitting: &'a mut Fitting,
}

impl Splitter<'_> {
    /// The number of points that `indices` span.
    fn volume<'i>(&self, indices: impl IntoIterator<Item = &'i IndexId>) -> f64 {
        indices.into_iter().map(|&index| self.extents[index] as f64).product()
    }

    /// `value` with every reduction flat.
    fn flatten(&mut self, value: &Value) -> Value {
        value.rewrite(&mut |node| {
            let Value::Reduce(op, indices, body) = node else { return None };
            let (mut reduced, mut body): (Indices, &Value) = (indices.iter().copied().collect(), body);
            while let Value::Reduce(inner_op, indices, inner) = body
                && inner_op == op
            {
                reduced.extend(indices);
                body = inner;
            }
            if let Some(regrouped) = self.regrouped(*op, &reduced, body) {
                return Some(regrouped);
            }
            let body = self.flatten(body);
            Some(match op {
                ReduceOp::Sum | ReduceOp::Any => self.sum_of_products(*op, reduced, &body),
                _ => reduce(*op, reduced, self.store_reductions(&body)),
            })
        })
    }

    /// `value` with its reductions, which are flat, read from temporaries.
    ///
    /// A temporary takes with it as much of the expression around the reduction as needs no further index.
    fn store_reductions(&mut self, value: &Value) -> Value {
        if reductions(value).is_empty() {
            return value.clone();
        }
        value.rewrite(&mut |node| {
            let is_widening = matches!(node, Value::Cast(to, inner) if to.holds(inner.element()));
            let free = node.free_indices();
            let is_whole = reductions(node).iter().any(|reduction| reduction.free_indices() == free);
            (is_whole && !is_widening).then(|| self.store(node.clone(), node.element()))
        })
    }

    /// Computes `value`, whose reductions are flat, into a new temporary of type `element`, and reads it from there.
    fn store(&mut self, value: Value, element: Element) -> Value {
        // Rows that several indices pick together, as `route[t, s]` does, are stored one by one.
        let (free, lookups) = (value.free_indices(), value.lookups());
        let keys = lookups.iter().filter_map(|it| it.plain_indices()).filter(|key| key.len() > 1);
        let rows: Indices = keys.filter(|key| key.iter().all(|index| free.contains(index))).flatten().collect();
        let axes = rows.iter().chain(free.difference(&rows)).copied().collect();
        self.store_along(axes, value, element)
    }

    /// As [`Splitter::store`], with the `free` indices of `value` as its axes in that order.
    fn store_along(&mut self, free: Vec<IndexId>, value: Value, element: Element) -> Value {
        let shape = free.iter().map(|&index| self.statement.indices[index].extent.clone()).collect();
        let tensor = Arc::new(Tensor::temporary(self.new_name(), element, self.sequence.temporaries.len(), shape));
        self.sequence.temporaries.push(tensor.clone());
        let wide = value.element();
        self.emit(tensor.clone(), &free, &value.cast(element));
        Value::Read(Access::plain(tensor, free)).cast(wide)
    }

    fn new_name(&mut self) -> String {
        loop {
            self.named += 1;
            let name = format!("{}_{}", self.statement.tensor.name, self.named);
            if !self.names.contains(name.as_str()) {
                return name;
            }
        }
    }

    /// Adds the contraction `tensor[free] = value`, after any that it needs.
    fn emit(&mut self, tensor: Arc<Tensor>, free: &[IndexId], value: &Value) {
        // A reduction that lacks one of the result's indices would be repeated all along it.
        let fused = (reductions(value).into_iter())
            .filter(|reduction| reduction.free_indices() == free.iter().copied().collect())
            .max_by(|a, b| self.volume(reduced(a)).total_cmp(&self.volume(reduced(b))));
        let epilogue = value.rewrite(&mut |node| match node {
            _ if fused.is_some_and(|fused| std::ptr::eq(fused, node)) => {
                Some(Value::Local(node.element(), ACCUMULATOR))
            }
            Value::Reduce(..) => Some(self.store(node.clone(), node.element())),
            _ => None,
        });
        let order: Vec<IndexId> = free.iter().chain(fused.map_or(&[][..], reduced)).copied().collect();
        let position: HashMap<IndexId, IndexId> = order.iter().enumerate().map(|(new, &old)| (old, new)).collect();
        let renumber = |value: &Value| value.substitute(&|index| Subscript::Index(position[&index]));
        let (mut locals, mut reductions) = (Vec::new(), Vec::new());
        if let Some(Value::Reduce(op, _, term)) = fused {
            let over = (free.len()..order.len()).collect();
            locals.push(format!("{}_{op}", tensor.name));
            reductions.push(Reduction { into: ACCUMULATOR, op: *op, over, term: renumber(term) });
        }
        let indices = order.iter().map(|&index| self.statement.indices[index].clone()).collect();
        let store = Store { to: Access::plain(tensor, 0..free.len()), value: renumber(&epilogue) };
        let precision = self.program.precision;
        self.sequence.contractions.push(Contraction::new(
            indices,
            free.len(),
            locals,
            &reductions,
            vec![store],
            precision,
        ));
    }
}

fn reduce(op: ReduceOp, indices: Indices, body: Value) -> Value {
    if indices.is_empty() { body } else { Value::Reduce(op, indices.into_iter().collect(), Box::new(body)) }
}

fn reductions(value: &Value) -> Vec<&Value> {
    value.nodes().into_iter().filter(|node| matches!(node, Value::Reduce(..))).collect()
}

fn reduced(reduction: &Value) -> &[IndexId] {
    if let Value::Reduce(_, indices, _) = reduction { indices } else { &[] }
}
