//! Sums that are too long for one accumulator. Their terms are added in runs, and each run is carried into a total.

use super::product::{Product, Runs};
use crate::contraction::Reduction;
use crate::expression::integers::{self, Interval};
use crate::expression::{Index, ReduceOp, Value};
use crate::facts::Facts;
use crate::layout::Dim::{K, M, N};
use crate::setting::Setting;
use einsmith_runtime::{Element, Kind};

/// A run of `i32` terms that is shorter than this could end inside one step of a kernel.
const SHORTEST_WIDENED: i128 = 1 << 15;
/// A float sum is compensated if it can have more terms than this.
pub const LONG_SUM: f64 = 1024.0;
/// A product of a matrix and a vector has less time to spare: it is compensated if it typically has more terms than
/// the first of these, or can have more than the second.
pub const LONG_PRODUCT: [f64; 2] = [32_768.0, 1_048_576.0];

/// The product of `reduction`, over `indices`. A 64-bit integer sum is taken in `i32` as far as its terms and `facts`
/// allow: in runs, or whole, and then its total is an `i32` too.
pub fn narrowed(reduction: &Reduction, indices: &[Index], facts: &Facts) -> Product {
    let total = reduction.term.element();
    if reduction.op != ReduceOp::Sum || !matches!(total, Element::I64 | Element::U64) {
        return Product::of(reduction);
    }
    let term = integers::extremes(&reduction.term, &|read| Interval::of(read.element()), &|_| 0);
    let terms = i128::from(i32::MAX) / term.value.magnitude().max(1);
    let extents = reduction.over.iter().map(|&index| facts.range(&indices[index].extent).max.into());
    let length = extents.fold(1, i128::saturating_mul);
    let is_same = term.steps.fits(Element::I32) && term.steps.fits(total) && !term.wraps_early;
    if !is_same || (terms < length && terms < SHORTEST_WIDENED) {
        return Product::of(reduction);
    }
    let term = integers::retype(&reduction.term, Element::I32, &mut |part, is_start| is_start.then(|| part.clone()));
    let runs = (terms < length).then_some(Runs::Widened { total, terms: terms as u32 });
    Product { runs, ..Product::of(&Reduction { term, ..reduction.clone() }) }
}

/// Whether `product` is a long float sum that reads each term from memory, which leaves it time to compensate.
pub fn is_long_float_sum(product: &Product, indices: &[Index], setting: &Setting) -> bool {
    let longest = longest(product.group(K).map(|index| &indices[index]), setting);
    let volume = |dim| setting.volume(product.group(dim).map(|index| &indices[index]));
    let is_long = match product.operands.len() == 1 || matches!(product.term, Value::Stored(_)) {
        true => longest > LONG_SUM,
        false => {
            volume(M).min(volume(N)) <= 1.0 && is_long_product(product.group(K).map(|index| &indices[index]), setting)
        }
    };
    product.reduce == Some(ReduceOp::Sum) && product.accumulator().kind() >= Kind::Float && is_long
}

/// Whether a sum over `indices` is too long to go uncompensated even beside a product.
pub fn is_long_product<'a>(indices: impl Iterator<Item = &'a Index>, setting: &Setting) -> bool {
    let indices = Vec::from_iter(indices);
    setting.volume(indices.iter().copied()) > LONG_PRODUCT[0] || longest(indices.into_iter(), setting) > LONG_PRODUCT[1]
}

/// The most terms that a call can give a sum over `indices`.
fn longest<'a>(indices: impl Iterator<Item = &'a Index>, setting: &Setting) -> f64 {
    indices.map(|index| setting.facts.range(&index.extent).max as f64).product()
}
