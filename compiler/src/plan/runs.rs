//! Sums that are too long for one accumulator. Their terms are added in runs, and each run is carried into a total.

use super::nest::Nest;
use super::product::Product;
use crate::contraction::{Contraction, Reduction};
use crate::expression::integers::{self, Interval};
use crate::expression::{ReduceOp, Value};
use crate::facts::Facts;
use crate::layout::Dim::{K, M, N};
use einsmith_runtime::{Element, Kind};

/// A run of `i32` terms that is shorter than this could end inside one step of a kernel.
const SHORTEST_WIDENED: i128 = 1 << 15;
/// The terms in a run of floats. Even if all their roundings lean one way, they come to a few units in the last place.
const COMPENSATED_TERMS: u32 = 32;
/// A float sum is compensated if it can have more terms than this.
const LONG_SUM: f64 = 1024.0;
/// A product of a matrix and a vector has less time to spare: it is compensated if it typically has more terms than
/// the first of these, or can have more than the second.
const LONG_PRODUCT: [f64; 2] = [32_768.0, 1_048_576.0];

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

/// The product of `contraction`. A 64-bit integer sum is taken in `i32` as far as its terms and `facts` allow.
pub fn product(contraction: &Contraction, facts: &Facts, swapped: bool) -> Product {
    let as_it_is = || Product::of(contraction, swapped);
    let Some(Reduction { op: ReduceOp::Sum, body }) = &contraction.reduction else { return as_it_is() };
    let total = body.element();
    if !matches!(total, Element::I64 | Element::U64) {
        return as_it_is();
    }
    let term = integers::extremes(body, &|read| Interval::of(read.element()), &|_| 0);
    let terms = i128::from(i32::MAX) / term.value.magnitude().max(1);
    let reduced = &contraction.indices[contraction.result.subscripts.len()..];
    let length = reduced.iter().map(|index| facts.range(&index.extent).max.into()).fold(1, i128::saturating_mul);
    let is_same = term.steps.fits(Element::I32) && term.steps.fits(total) && !term.wraps_early;
    if !is_same || (terms < length && terms < SHORTEST_WIDENED) {
        return as_it_is();
    }
    let body = integers::retype(body, Element::I32, &mut |part, is_start| is_start.then(|| part.clone()));
    let mut product = Product::of(
        &Contraction { reduction: Some(Reduction { op: ReduceOp::Sum, body }), ..contraction.clone() },
        swapped,
    );
    if terms < length {
        product.runs = Some(Runs::Widened { total, terms: terms as u32 });
    } else {
        let sum = || Value::Reduced(Element::I32);
        product.epilogue = product.epilogue.rewrite(&mut |node| match node {
            Value::Cast(to, inner) if matches!(**inner, Value::Reduced(_)) => Some(sum().cast(*to)),
            Value::Reduced(_) => Some(sum().cast(total)),
            _ => None,
        });
    }
    product
}

/// Whether `nest` is a long float sum that reads each term from memory, which leaves it time to compensate.
pub fn is_long_float_sum(nest: &Nest) -> bool {
    let product = &nest.product;
    let most = |index: usize| nest.setting.facts.range(&nest.indices[index].extent).max as f64;
    let longest: f64 = product.group(K).map(most).product();
    let is_long = match product.sides.len() {
        1 => longest > LONG_SUM,
        _ => {
            nest.volume(M).min(nest.volume(N)) <= 1.0 && (nest.volume(K) > LONG_PRODUCT[0] || longest > LONG_PRODUCT[1])
        }
    };
    product.reduce == Some(ReduceOp::Sum) && product.accumulator().kind() >= Kind::Float && is_long
}
