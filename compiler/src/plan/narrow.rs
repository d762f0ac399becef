//! Brings a product of computed factors to a narrow matrix instruction, where that rounds none of them.
//!
//! In `X[t, k] * (W[n, k] - 8) * S[n, k / 128]` the second factor is an `f32`, but `bf16` holds all its values. The third
//! is constant over 128 terms, so it is a *scale*: it multiplies the sum of each such run.

use super::grain::grain;
use super::product::{Operand, Product};
use crate::contraction::Reduction;
use crate::expression::integers::whole_numbers;
use crate::expression::{BinaryOp, Value};
use crate::facts::Facts;
use einsmith_runtime::{Element, Kind};
use itertools::Itertools;

/// No matrix instruction on narrow inputs sums fewer terms.
const SHORTEST_RUN: u64 = 16;

/// `written`, the product of `reduction`, with narrow operands if it can have them.
pub fn narrowed(written: Product, reduction: &Reduction, facts: &Facts) -> Product {
    let is_bytes = |product: &Product| product.operands.iter().all(|operand| operand.value.element().bytes() == 1);
    match (with_narrow_operands(&written), with_scales(reduction, facts)) {
        (Some(whole), Some(scaled)) if is_bytes(&scaled) && !is_bytes(&whole) => scaled,
        (whole, scaled) => whole.or(scaled).unwrap_or(written),
    }
}

fn with_scales(reduction: &Reduction, facts: &Facts) -> Option<Product> {
    let factors = factors(&reduction.term);
    let product_of = |factors: Vec<Value>| factors.into_iter().reduce(|a, b| a.binary(BinaryOp::Mul, b));
    let along = |&index| {
        let is_scale = |factor: &Value| grain(facts, factor, index).is_multiple_of(SHORTEST_RUN);
        let (scales, others): (Vec<_>, Vec<_>) = factors.iter().cloned().partition(is_scale);
        let term = product_of(others).filter(|_| !scales.is_empty())?;
        let scales = scales.iter().map(Value::without_brackets).collect();
        with_narrow_operands(&Product { scales, ..Product::of(&Reduction { term, ..reduction.clone() }) })
    };
    (reduction.term.element() == Element::F32 && factors.len() > 2)
        .then(|| reduction.over.iter().rev().find_map(along))?
}

/// The factors of an `f32` term. An integer product that loses nothing as a float is taken apart too.
fn factors(term: &Value) -> Vec<Value> {
    match term {
        Value::Binary(BinaryOp::Mul, a, b) => [factors(a), factors(b)].concat(),
        Value::Cast(Element::F32, whole)
            if let Value::Binary(BinaryOp::Mul, a, b) = &**whole
                && whole.element().kind() == Kind::Integer
                && let Some((x, y)) = whole_numbers(a).zip(whole_numbers(b))
                && x.magnitude().saturating_mul(y.magnitude()) < 1 << f32::MANTISSA_DIGITS
                && (!whole.element().is_unsigned() || x.min.min(y.min) >= 0) =>
        {
            [a, b].into_iter().flat_map(|factor| factors(&(**factor).clone().cast(Element::F32))).collect()
        }
        _ => vec![term.clone()],
    }
}

fn with_narrow_operands(product: &Product) -> Option<Product> {
    let sum = product.accumulator();
    let is_possible = product.is_sum_of_products() && product.is_outer() && sum.bytes() == 4;
    let [a, b] = [0, 1].map(|position| product.operands.get(position).filter(|_| is_possible));
    let values = [&a?.value, &b?.value];
    // A scale turns each run's sum into a float, so the run itself may be summed in integers.
    let as_bytes = values.map(as_byte).into_iter().filter(|_| sum != Element::F32 || product.is_scaled());
    let as_halves = |half: Element| {
        let narrow = |value: &Value| match value.element() {
            own if is_input(own) => half.holds(own).then(|| value.clone()),
            _ => value.is_exact_in(half).then(|| value.clone().cast(Element::F32).cast(half)),
        };
        values.map(narrow).into_iter().flatten().collect_array().filter(|_| sum == Element::F32)
    };
    let narrow: [Value; 2] =
        as_bytes.flatten().collect_array().or_else(|| as_halves(Element::BF16)).or_else(|| as_halves(Element::F16))?;
    let operands = product.operands.iter().zip(narrow).map(|(operand, value)| Operand { value, ..operand.clone() });
    Some(Product { operands: operands.collect(), ..product.clone() })
}

/// Whether some matrix instruction may take `element` as it is, or after a plain conversion.
fn is_input(element: Element) -> bool {
    element.bytes() <= 2 && !element.is_packed() && element.has_zero()
}

/// `value` as an `i8` or a `u8`, if one of those holds it.
fn as_byte(value: &Value) -> Option<Value> {
    let whole = match value {
        Value::Cast(to, inner) if to.kind() == Kind::Float && whole_numbers(value).is_some() => inner,
        _ => value,
    };
    let numbers = whole_numbers(whole).filter(|_| whole.element().kind() <= Kind::Integer)?;
    let byte = [Element::I8, Element::U8].into_iter().find(|&byte| numbers.fits(byte))?;
    Some(if is_input(whole.element()) && whole.element().bytes() == 1 {
        whole.clone()
    } else {
        whole.clone().cast(byte)
    })
}
