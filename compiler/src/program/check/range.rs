//! The least and the greatest value of a subscript, as formulas of a call's sizes.

use crate::expression::{Index, IndexId, Subscript};
use einsmith_runtime::{HostExpr, HostOp};

/// Distinct parts of a subscript, each with its factor.
type Terms<'a> = Vec<(&'a Subscript, HostExpr)>;

/// They may be too far apart if an index has several divisors, or is in a divided sum and elsewhere too.
pub fn ends(indices: &[Index], subscript: &Subscript) -> [HostExpr; 2] {
    let mut terms = Vec::new();
    let constant = collect_terms(subscript, 1.into(), &mut terms);
    let mut sum = [constant.clone(), constant];
    while let Some((index, divisor)) = terms.iter().find_map(|(part, _)| digit(part)) {
        let is_own = |part: &Subscript| *part == Subscript::Index(index) || digit(part) == Some((index, divisor));
        let own = terms.extract_if(.., |(part, _)| is_own(part)).collect();
        let ([low, high], [least, most]) =
            (sum, ends_of_digits(&own, indices[index].extent.clone() - 1, &positive(divisor)));
        sum = [low + least, high + most];
    }
    terms.into_iter().fold(sum, |[low, high], (part, factor)| {
        let [a, b] = ends_of_part(indices, part).map(|end| end * factor.clone());
        match factor {
            HostExpr::Const(0..) => [low + a, high + b],
            HostExpr::Const(_) => [low + b, high + a],
            _ => [low + a.clone().apply(HostOp::Min, b.clone()), high + a.apply(HostOp::Max, b)],
        }
    })
}

/// A divisor can be 0 only where nothing is read.
fn positive(divisor: &HostExpr) -> HostExpr {
    divisor.clone().apply(HostOp::Max, 1)
}

/// The index and the divisor, if `part` is the quotient or the remainder of a plain index.
fn digit(part: &Subscript) -> Option<(IndexId, &HostExpr)> {
    let (Subscript::Div(dividend, divisor) | Subscript::Mod(dividend, divisor)) = part else { return None };
    if let Subscript::Index(index) = **dividend { Some((index, divisor)) } else { None }
}

/// The ends of a sum of multiples of an index that runs to `last`, of its quotient by `divisor`, and of its remainder.
fn ends_of_digits(terms: &Terms, last: HostExpr, divisor: &HostExpr) -> [HostExpr; 2] {
    // The sum is linear in the quotient and the remainder, so its ends are at corners of the whole laps or the last.
    let divisor = || divisor.clone();
    let lap = last.clone().apply(HostOp::Div, divisor()) * divisor();
    let back = |steps: HostExpr| (lap.clone() - steps).apply(HostOp::Max, 0);
    let corners =
        [last.clone().apply(HostOp::Min, divisor() - 1), back(divisor()), back(1.into()), back(0.into()), last];
    let values = corners.map(|at| {
        let quotient = at.clone().apply(HostOp::Div, divisor());
        terms.iter().fold(HostExpr::from(0), |sum, (part, factor)| {
            let value = match part {
                Subscript::Div(..) => quotient.clone(),
                Subscript::Mod(..) => at.clone() - quotient.clone() * divisor(),
                _ => at.clone(),
            };
            sum + value * factor.clone()
        })
    });
    [HostOp::Min, HostOp::Max]
        .map(|op| values.iter().fold(HostExpr::from(0), |end, value| end.apply(op, value.clone())))
}

fn ends_of_part(indices: &[Index], part: &Subscript) -> [HostExpr; 2] {
    match part {
        Subscript::Index(index) => [0.into(), indices[*index].extent.clone() - 1],
        Subscript::Div(dividend, divisor) => {
            ends(indices, dividend).map(|end| end.apply(HostOp::Div, positive(divisor)))
        }
        // Each level would double the formula.
        Subscript::Mod(dividend, divisor) if divides(dividend) => [0.into(), positive(divisor) - 1],
        Subscript::Mod(dividend, divisor) => {
            let [low, high] = ends(indices, dividend);
            let lap = |end: &HostExpr| end.clone().apply(HostOp::Div, positive(divisor)) * positive(divisor);
            [
                (low.clone() - lap(&high)).apply(HostOp::Max, 0),
                (high - lap(&low)).apply(HostOp::Min, positive(divisor) - 1),
            ]
        }
        _ => ends(indices, part),
    }
}

fn divides(subscript: &Subscript) -> bool {
    subscript.parts().into_iter().any(|part| matches!(part, Subscript::Div(..) | Subscript::Mod(..)))
}

/// Adds `factor` times `subscript` to `terms`, which has a factor for each distinct part, and returns the constant.
fn collect_terms<'a>(subscript: &'a Subscript, factor: HostExpr, terms: &mut Terms<'a>) -> HostExpr {
    match subscript {
        Subscript::Fixed(value) => value.clone() * factor,
        Subscript::Add(a, b) => collect_terms(a, factor.clone(), terms) + collect_terms(b, factor, terms),
        Subscript::Scale(a, by) => collect_terms(a, factor * by.clone(), terms),
        part => {
            match terms.iter_mut().find(|(known, _)| *known == part) {
                Some((_, sum)) => *sum = sum.clone() + factor,
                None => terms.push((part, factor)),
            }
            0.into()
        }
    }
}
