//! Sees any reduction as a batched matrix product.
//!
//! The term is factored into two operands, and where an index occurs makes it a row, a column, a batch or a reduced
//! index. A term that does not factor is one operand, and a statement with no reduction is one operand with no K.

use crate::contraction::Reduction;
use crate::expression::{Access, BinaryOp, IndexId, LocalId, ReduceOp, UnaryOp, Value};
use crate::layout::{Dim, OPERAND_DIMS};
use einsmith_runtime::Element;
use itertools::Itertools;
use std::collections::BTreeSet;

/// The terms in a run of floats. Even if all their roundings lean one way, they come to a few units in the last place.
const COMPENSATED_TERMS: u32 = 32;

/// Why a sum has runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runs {
    /// The whole needs 64 bits, and no sum of this many terms overflows `i32`.
    #[allow(missing_docs)]
    Widened { total: Element, terms: u32 },
    /// What the total rounds away of one run starts the next, so the error does not grow with the length.
    Compensated,
}

impl Runs {
    /// The most terms that one accumulator takes in a run.
    pub fn terms(self) -> u32 {
        if let Runs::Widened { terms, .. } = self { terms } else { COMPENSATED_TERMS }
    }
}

impl std::fmt::Display for Runs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Runs::Widened { total, terms } => write!(f, "runs of up to {terms} terms are added into {total}"),
            Runs::Compensated => write!(f, "the sum is compensated, so its error does not grow with its length"),
        }
    }
}

/// What is computed once per element of a tile, and not once per term.
#[derive(Clone, Debug)]
pub struct Operand {
    /// Its first tensor, by which schedules name it. Operands of one kernel that have the same name are one tile.
    pub name: String,
    /// Its value, in the narrowest type that holds it exactly.
    pub value: Value,
    /// Whether the term takes its conjugate.
    pub conjugated: bool,
    /// Whether the threads that multiply compute it, from tiles of its tensors as they are stored.
    pub is_decoded: bool,
}

/// `into = reduce[K](term(pair(a[Batch, M, K], b[Batch, N, K])))`.
#[derive(Clone, Debug)]
pub struct Product {
    /// Its accumulator. Products whose results are only added may have the same one.
    pub into: LocalId,
    /// The operand that has the rows and, if the term factors, the one that has the columns.
    pub operands: Vec<Operand>,
    /// What joins two operands, once each is cast to `pair_type`.
    pub pair: BinaryOp,
    /// The type of the pair, or of the only operand.
    pub pair_type: Element,
    /// One term, in which the local `into` stands for the pair.
    pub term: Value,
    /// How terms combine; `None` where there is exactly one.
    pub reduce: Option<ReduceOp>,
    /// How a long sum is cut up, if it is.
    pub runs: Option<Runs>,
    /// Further `f32` factors of the term, which are constant over runs of K and multiply the sum of each run.
    pub scales: Vec<Value>,
    /// `M`, `N`, `K` or `Batch` for each index, or `Unused` for one of another loop.
    pub groups: Vec<Dim>,
}

impl Operand {
    /// `value`, which is called `unnamed` if it reads no tensor.
    pub fn new(value: &Value, unnamed: &str) -> Operand {
        let (mut value, mut conjugated) = (narrowest(value), false);
        while let Value::Unary(UnaryOp::Conj, inner) = &value {
            (value, conjugated) = (narrowest(inner), !conjugated);
        }
        let name = value.reads().first().map_or(unnamed, |access| &access.tensor.name).to_owned();
        Operand { conjugated, ..Operand::named(name, value.without_brackets()) }
    }

    /// `value` as it is.
    pub fn named(name: String, value: Value) -> Operand {
        Operand { name, value, conjugated: false, is_decoded: false }
    }

    /// The factor of type `element` that it gives the term, where `value` is its own.
    pub fn factor(&self, value: Value, element: Element) -> Value {
        if self.conjugated { value.cast(element).unary(UnaryOp::Conj) } else { value.cast(element) }
    }

    /// The element that it reads, if it does nothing else.
    pub fn plain(&self) -> Option<&Access> {
        if let Value::Read(access) = &self.value { Some(access) } else { None }
    }
}

impl Product {
    /// Factors `reduction`. Its groups are left for [`Nest`](super::nest::Nest) to fill in.
    pub fn of(reduction: &Reduction) -> Product {
        let whole = Product::unfactored(reduction.into, Some(reduction.op), &reduction.term);
        let Some((pair, term, [a, b])) = factor(&reduction.term, reduction.into) else { return whole };
        let operands = vec![Operand::new(&a, "left"), Operand::new(&b, "right")];
        let product = Product { operands, pair, pair_type: a.element(), term, ..whole.clone() };
        if matches!(product.term, Value::Stored(_)) && !product.is_outer() { whole } else { product }
    }

    /// Whether it has factors that are applied once for each run of terms.
    pub fn is_scaled(&self) -> bool {
        !self.scales.is_empty()
    }

    /// Whether each of two operands has an index that the other lacks, so that factoring saves loads.
    pub fn is_outer(&self) -> bool {
        let [a, b] = &self.operands[..] else { return false };
        let (a, b) = (a.value.indices(), b.value.indices());
        !a.is_subset(&b) && !b.is_subset(&a)
    }

    /// The product whose only operand is the whole `term`.
    pub fn unfactored(into: LocalId, reduce: Option<ReduceOp>, term: &Value) -> Product {
        let (operands, pair_type) = (vec![Operand::new(term, "left")], term.element());
        let term = Value::Local(pair_type, into);
        let (scales, groups) = Default::default();
        Product { into, operands, pair: BinaryOp::Mul, pair_type, term, reduce, runs: None, scales, groups }
    }

    /// The product whose only operand is `part`, if nothing else in the term of `reduction` varies.
    pub fn of_part(reduction: &Reduction, part: &Value) -> Option<Product> {
        let local = Value::Local(part.element(), reduction.into);
        let term = reduction.term.without_brackets().rewrite(&mut |node| (node == part).then(|| local.clone()));
        let mut product = Product::unfactored(reduction.into, Some(reduction.op), part);
        product.operands[0].value = part.clone();
        (term.indices().is_empty() && !term.locals().is_empty()).then_some(Product { term, ..product })
    }

    /// Lets the operands change places, and says whether they can.
    pub fn swap(&mut self) -> bool {
        let can_swap = self.operands.len() == 2 && self.pair.commutes();
        if can_swap {
            self.operands.reverse();
        }
        can_swap
    }

    /// The indices of one group.
    pub fn group(&self, dim: Dim) -> impl Iterator<Item = IndexId> {
        self.groups.iter().positions(move |&group| group == dim)
    }

    /// The indices that the tile of the operand at `position` spans, whether or not it depends on them.
    pub fn spanned(&self, position: usize) -> impl Iterator<Item = IndexId> {
        self.groups.iter().positions(move |group| [OPERAND_DIMS[position], Dim::K, Dim::Batch].contains(group))
    }

    /// The type in which terms are combined.
    pub fn accumulator(&self) -> Element {
        self.term.element()
    }

    /// The type of the whole reduction, which is wider than that where narrow runs are added up.
    pub fn total(&self) -> Element {
        if let Some(Runs::Widened { total, .. }) = self.runs { total } else { self.accumulator() }
    }

    /// Whether operands that are zero add nothing, so that zeros can pad K.
    pub fn zeros_change_nothing(&self) -> bool {
        self.reduce == Some(ReduceOp::Sum) && self.pair == BinaryOp::Mul && matches!(self.term, Value::Local(..))
    }

    /// Whether it sums products and nothing else, so that a matrix instruction can run it.
    pub fn is_sum_of_products(&self) -> bool {
        self.zeros_change_nothing() && self.operands.len() == 2
    }
}

/// The operation that joins the two parts of `body` that vary, what surrounds it with `local` in its place, and those parts.
fn factor(body: &Value, local: LocalId) -> Option<(BinaryOp, Value, [Value; 2])> {
    let (mut joint, mut is_stored) = (body, false);
    let (op, a, b) = loop {
        is_stored |= matches!(joint, Value::Stored(_));
        let varying: Vec<_> = joint.operands().into_iter().filter(|operand| !operand.indices().is_empty()).collect();
        match (joint, &varying[..]) {
            // The parts of a `Let`'s body may use what it names.
            (Value::Let(_, _, body), [only]) if std::ptr::eq(*only, &**body) => return None,
            (_, [only]) => joint = only,
            (Value::Binary(op, ..), [a, b]) => break (*op, *a, *b),
            _ => return None,
        }
    };
    let term = body.rewrite(&mut |node| std::ptr::eq(node, joint).then(|| Value::Local(joint.element(), local)));
    // The pair of a `let` is computed as it is written, so a matrix instruction cannot take it.
    let term = if is_stored { Value::Stored(term.without_brackets().into()) } else { term.without_brackets() };
    let parts = if op == BinaryOp::Mul && !is_stored { regroup(joint) } else { None };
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
pub fn narrowest(value: &Value) -> Value {
    let Value::Cast(to, inner) = value else { return value.clone() };
    let inner = narrowest(inner);
    // A cast that stays keeps its operand's type, which decides whether it wraps or saturates.
    if to.holds(inner.element()) && inner.element().has_zero() { inner } else { value.clone() }
}
