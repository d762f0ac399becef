//! The `Assert…` parameters: which sizes a candidate is for.

use super::globals::Globals;
use super::parameters::Parameters;
use super::problem::ProblemType;
use super::sizes::Size;
use itertools::iproduct;
use std::collections::BTreeMap;

/// One thing that a candidate demands of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Condition {
    /// The extent of an index is a multiple of the number.
    Multiple(usize, i64),
    /// The extent of an index is within the bounds, inclusive.
    Extent(usize, i64, i64),
    /// A tensor has this stride at this position.
    Stride {
        tensor: usize,
        position: usize,
        stride: i64,
    },
    /// Alpha (0) or beta (1) has the value.
    Scalar(usize, i64),
    /// Operations per byte of A, B and D are within the bounds, inclusive.
    Intensity(i64, i64),
    InPlace,
}

/// What `parameters` demand.
pub fn of(problem: &ProblemType, parameters: &Parameters) -> Vec<Condition> {
    let [first, second] = problem.tiled();
    let by_index = |name| parameters.map(name).iter().copied().filter(|(index, _)| *index < problem.index_count);
    let named = [
        (first, "AssertFree0ElementMultiple"),
        (second, "AssertFree1ElementMultiple"),
        (problem.unrolled(), "AssertSummationElementMultiple"),
    ];
    let named = named.map(|(index, name)| (index, parameters.number(name, 1)));
    let mut multiples = BTreeMap::new();
    for (index, multiple) in named.into_iter().chain(by_index("AssertSizeMultiple")).filter(|(_, n)| *n > 1) {
        let known = multiples.entry(index).or_insert(1);
        *known = num_integer::lcm(*known, multiple.min(1 << 20)).min(1 << 30);
    }
    let mut conditions: Vec<_> = multiples.into_iter().map(|(index, n)| Condition::Multiple(index, n)).collect();

    conditions.extend(by_index("AssertSizeEqual").map(|(index, n)| Condition::Extent(index, n, n)));
    conditions
        .extend(by_index("AssertSizeGreaterThan").map(|(i, n)| Condition::Extent(i, n.saturating_add(1), i64::MAX)));
    conditions.extend(by_index("AssertSizeLessThan").map(|(index, n)| Condition::Extent(index, 0, n - 1)));
    let ways = parameters.number("GlobalSplitU", 1);
    if ways > 1 && parameters.get("MinKForGSU").is_some() {
        conditions.push(Condition::Extent(problem.unrolled(), ways * parameters.number("MinKForGSU", 0), i64::MAX));
    }
    let names = ["AssertStrideAEqual", "AssertStrideBEqual", "AssertStrideCEqual", "AssertStrideDEqual"];
    for (tensor, strides) in names.map(|name| parameters.map(name)).into_iter().enumerate() {
        conditions.extend(strides.iter().map(|&(position, stride)| Condition::Stride { tensor, position, stride }));
    }
    for (scalar, name) in ["AssertAlphaValue", "AssertBetaValue"].into_iter().enumerate() {
        let value = parameters.number(name, 0);
        conditions.extend((value != 0).then_some(Condition::Scalar(scalar, value)));
    }
    match ["AssertAIGreaterThanEqual", "AssertAILessThanEqual"].map(|name| parameters.number(name, -1)) {
        [-1, -1] => {}
        [least, most] => conditions.push(Condition::Intensity(least, if most < 0 { i64::MAX } else { most })),
    }
    conditions.extend((parameters.number("AssertCEqualsD", 0) != 0).then_some(Condition::InPlace));
    conditions
}

/// Whether a run of `size` meets all the `conditions`, in each of its GEMMs.
pub fn hold(conditions: &[Condition], problem: &ProblemType, size: &Size, globals: &Globals) -> bool {
    iproduct!(conditions, size.gemms()).all(|(condition, size)| match *condition {
        Condition::Multiple(index, multiple) => size.extents[index] % multiple == 0,
        Condition::Extent(index, least, most) => (least..=most).contains(&size.extents[index]),
        Condition::Stride { tensor, position, stride } => {
            size.strides[tensor].get(position).is_none_or(|s| *s == stride)
        }
        Condition::Scalar(scalar, value) => globals.scalar(problem, scalar).real() == value as f64,
        Condition::Intensity(least, most) => (least as f64..=most as f64).contains(&intensity(problem, size)),
        Condition::InPlace => globals.c_equals_d,
    })
}

fn intensity(problem: &ProblemType, size: &Size) -> f64 {
    let count = |indices: Vec<usize>| indices.into_iter().map(|index| size.extents[index] as f64).product::<f64>();
    let [a, b, _, d] = problem.tensor_indices().map(count);
    size.flops(problem) / ((a + b) * problem.data.bytes() as f64 + d * problem.dest.bytes() as f64)
}
