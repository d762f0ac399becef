//! Sees any contraction as a batched matrix product.
//!
//! The body is factored into two sides, and where an index occurs makes it a row, a column, a batch or a reduced
//! index. A body that does not factor is one side, and a statement with no reduction is one side with no K.

use super::runs::Runs;
use crate::contraction::Contraction;
use crate::expression::{Access, BinaryOp, IndexId, ReduceOp, UnaryOp, Value};
use crate::layout::Dim;
use einsmith_runtime::Element;
use std::collections::BTreeSet;

/// One operand of the product: what is computed once per element of a tile, not once per term.
#[derive(Clone, Debug)]
pub struct Side {
    /// Its first tensor, by which schedules name it.
    pub name: String,
    /// Its value, in the narrowest type that holds it exactly.
    pub value: Value,
    /// Whether the term takes its conjugate.
    pub conjugated: bool,
}

/// `result = epilogue(reduce[K](term(pair(a[Batch, M, K], b[Batch, N, K]))))`.
#[derive(Clone, Debug)]
pub struct Product {
    /// The side that has the rows and, if the body factors, the side that has the columns.
    pub sides: Vec<Side>,
    /// What joins two sides, once each is cast to `pair_type`.
    pub pair: BinaryOp,
    /// The type of the pair, or of the only side.
    pub pair_type: Element,
    /// One term, in which [`Value::Reduced`] stands for the pair.
    pub term: Value,
    /// How terms combine; `None` where there is exactly one.
    pub reduce: Option<ReduceOp>,
    /// How a long sum is cut up, if it is.
    pub runs: Option<Runs>,
    /// The value stored, in which [`Value::Reduced`] stands for the whole reduction.
    pub epilogue: Value,
    /// `M`, `N`, `K` or `Batch`, for each index.
    pub groups: Vec<Dim>,
}

impl Side {
    fn new(value: &Value, unnamed: &str) -> Side {
        let (mut value, mut conjugated) = (narrowest(&value.without_brackets()), false);
        while let Value::Unary(UnaryOp::Conj, inner) = &value {
            (value, conjugated) = (narrowest(inner), !conjugated);
        }
        let name = value.reads().first().map_or(unnamed, |access| &access.tensor.name).to_owned();
        Side { name, value, conjugated }
    }

    /// The element that it reads, if it does nothing else.
    pub fn plain(&self) -> Option<&Access> {
        if let Value::Read(access) = &self.value { Some(access) } else { None }
    }
}

impl Product {
    /// Factors `contraction`. With `swapped`, the body's second factor has the rows.
    pub fn of(contraction: &Contraction, swapped: bool) -> Product {
        let (body, epilogue) = match &contraction.reduction {
            Some(reduction) => (&reduction.body, contraction.epilogue.without_brackets()),
            None => (&contraction.epilogue, Value::Reduced(contraction.result.tensor.element)),
        };
        let factored = contraction.reduction.as_ref().and_then(|_| factor(body));
        let (pair, term, mut sides, pair_type) = match factored {
            Some((pair, term, [a, b])) => {
                (pair, term, vec![Side::new(&a, "left"), Side::new(&b, "right")], a.element())
            }
            None => (BinaryOp::Mul, Value::Reduced(body.element()), vec![Side::new(body, "left")], body.element()),
        };
        if let [a, b] = &mut sides[..] {
            if a.name == b.name {
                b.name.push_str("_2");
            }
            if swapped && commutes(pair) {
                std::mem::swap(a, b);
            }
        }
        let occurs: Vec<_> = sides.iter().map(|side| side.value.indices()).collect();
        let group =
            |index: IndexId| match (occurs[0].contains(&index), occurs.get(1).is_some_and(|b| b.contains(&index))) {
                _ if index >= contraction.result.subscripts.len() => Dim::K,
                (true, true) => Dim::Batch,
                (true, false) => Dim::M,
                (false, _) => Dim::N,
            };
        let groups = (0..contraction.indices.len()).map(group).collect();
        let reduce = contraction.reduction.as_ref().map(|reduction| reduction.op);
        Product { sides, pair, pair_type, term: term.without_brackets(), reduce, runs: None, epilogue, groups }
    }

    /// The indices of one group.
    pub fn group(&self, dim: Dim) -> impl Iterator<Item = IndexId> {
        (0..self.groups.len()).filter(move |&index| self.groups[index] == dim)
    }

    /// The type in which terms are combined.
    pub fn accumulator(&self) -> Element {
        self.term.element()
    }

    /// The type of the whole reduction, which is wider than that where narrow runs are added up.
    pub fn total(&self) -> Element {
        if let Some(Runs::Widened { total, .. }) = self.runs { total } else { self.accumulator() }
    }

    /// Whether sides that are zero add nothing, so that zeros can pad K.
    pub fn zeros_change_nothing(&self) -> bool {
        self.reduce == Some(ReduceOp::Sum) && self.pair == BinaryOp::Mul && matches!(self.term, Value::Reduced(_))
    }

    /// Whether it sums products and nothing else, so that a matrix instruction can run it.
    pub fn is_sum_of_products(&self) -> bool {
        self.zeros_change_nothing() && self.sides.len() == 2
    }
}

fn commutes(op: BinaryOp) -> bool {
    !matches!(op, BinaryOp::Sub | BinaryOp::Div | BinaryOp::Less | BinaryOp::LessEqual)
}

/// The operation that joins the two parts of `body` that vary, what surrounds it, and those parts.
fn factor(body: &Value) -> Option<(BinaryOp, Value, [Value; 2])> {
    let mut joint = body;
    let (op, a, b) = loop {
        let varying: Vec<_> = joint.operands().into_iter().filter(|operand| !operand.indices().is_empty()).collect();
        match (joint, &varying[..]) {
            (_, [only]) => joint = only,
            (Value::Binary(op, ..), [a, b]) => break (*op, *a, *b),
            _ => return None,
        }
    };
    let term = body.rewrite(&mut |node| std::ptr::eq(node, joint).then(|| Value::Reduced(joint.element())));
    let parts = if op == BinaryOp::Mul { regroup(joint) } else { None };
    Some((op, term, parts.unwrap_or_else(|| [a.clone(), b.clone()])))
}

/// A product of several factors as two, each factor joining the larger one whose indices include its own.
fn regroup(product: &Value) -> Option<[Value; 2]> {
    let (mut factors, mut pending) = (Vec::new(), vec![product]);
    while let Some(node) = pending.pop() {
        match node {
            Value::Binary(BinaryOp::Mul, a, b) => pending.extend([&**b, &**a]),
            _ => factors.push((node, node.indices())),
        }
    }
    let covered =
        |inner: &BTreeSet<IndexId>| factors.iter().any(|(_, outer)| outer != inner && outer.is_superset(inner));
    let first = &factors.iter().find(|(_, indices)| !covered(indices))?.1;
    let (left, right): (Vec<_>, Vec<_>) = factors.iter().partition(|(_, indices)| indices.is_subset(first));
    let multiply = |part: Vec<&(&Value, _)>| {
        part.into_iter()
            .map(|(value, _)| (*value).clone())
            .reduce(|a, b| Value::Binary(BinaryOp::Mul, Box::new(a), Box::new(b)))
    };
    Some([multiply(left)?, multiply(right)?])
}

/// `value` without the casts around it that change no number.
fn narrowest(value: &Value) -> Value {
    let Value::Cast(to, inner) = value else { return value.clone() };
    let inner = narrowest(inner);
    // A cast that stays keeps its operand's type, which decides whether it wraps or saturates.
    if to.holds(inner.element()) { inner } else { value.clone() }
}
