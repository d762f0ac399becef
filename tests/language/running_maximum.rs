//! What the reference evaluator allows a kernel that keeps a running maximum or skips masked terms, and what it refuses.
//!
//! The rival is a plain loop in `f32`, which is right or has a planted fault.

use super::reference::{Data, admits, expected, noise, round};
use super::{INF, NAN};
use einsmith_compiler::reference::{Coverage, Expected};
use einsmith_runtime::Element;
use itertools::iproduct;
use std::f32::consts::LOG2_E;

const ROWS: i64 = 5;
const KEYS: i64 = 300;
const DEPTH: i64 = 3;

/// The reference's result for `body`, which follows the scores `S` and their maximum `top`.
fn attention(scores: &str, body: &str, data: &Data) -> Expected {
    let body = format!(
        "let raw[i, j] = sum[d](Q[i, d] * K[j, d]) / sqrt(len(d))
         let S[i, j] = {scores}
         let top[i] = max[j](S[i, j])
         {body}
         sizes {{ i = {ROWS}, j = {KEYS}, d = {DEPTH} }}"
    );
    expected("(Q: f32[i, d], K: f32[j, d], V: f32[j]) -> O: f32[i]", &body, data, Coverage::All)
}

/// Row `i` over `keys`, in steps of 16 with a running maximum. Each weight is rounded to `narrow`.
fn online(data: &Data, i: i64, keys: std::ops::Range<i64>, narrow: Element, rescales: bool) -> f64 {
    let c = LOG2_E * (1.0 / (DEPTH as f32).sqrt());
    let power = |x: f32| Some((x * c).exp2()).filter(|power| !power.is_subnormal()).unwrap_or(0.0);
    let score = |j: i64| (0..DEPTH).map(|d| data(0, i * DEPTH + d) as f32 * data(1, j * DEPTH + d) as f32).sum::<f32>();
    let (mut top, mut total, mut sum) = (f32::NEG_INFINITY, 0.0, 0.0);
    for step in Vec::from_iter(keys).chunks(16) {
        let higher = step.iter().map(|&j| score(j)).fold(top, f32::max);
        total *= power(top - higher);
        sum *= if rescales { power(top - higher) } else { 1.0 };
        top = higher;
        for &j in step {
            total += power(score(j) - top);
            sum += round(narrow, power(score(j) - top).into()) as f32 * data(2, j) as f32;
        }
    }
    (sum * (1.0 / total)).into()
}

const PLAIN: &str = "let P[i, j] = exp(S[i, j] - top[i])  O[i] = sum[j](P[i, j] * V[j]) / sum[j](P[i, j])";

#[test]
fn a_running_maximum_passes_in_every_spelling_and_its_faults_fail() {
    use Element::{BF16, F16, F32};
    let spellings = [
        (F32, PLAIN),
        (BF16, "let P[i, j] = exp(S[i, j] - top[i])  O[i] = sum[j](bf16(P[i, j]) * V[j]) / sum[j](P[i, j])"),
        (
            F16,
            "let P: f16[i, j] = exp(-top[i] + S[i, j])  O[i] = sum[j](V[j] * P[i, j]) / sum[j](exp(S[i, j] - top[i]))",
        ),
        (
            BF16,
            "let E[i, j] = exp(S[i, j] - top[i])  let total[i] = sum[j](E[i, j])
             let P: bf16[i, j] = E[i, j] / total[i]  O[i] = sum[j](P[i, j] * V[j])",
        ),
    ];
    let rising = |input, offset| [1.0, offset as f64 / 300.0, noise(2, offset)][input];
    let data: [&Data; 3] = [&noise, &|input, offset| 5.0 * noise(input, offset), &rising];
    for ((narrow, body), data) in iproduct!(spellings, data) {
        let expected = attention("raw[i, j]", body, data);
        assert!(admits(&expected, |i| online(data, i, 0..KEYS, narrow, true)), "{body}");
        assert!(!admits(&expected, |i| online(data, i, 0..KEYS, narrow, false)), "not rescaled: {body}");
        assert!(!admits(&expected, |i| online(data, i, 0..KEYS - 64, narrow, true)), "a step short: {body}");
    }
    for (narrow, body) in spellings {
        let expected = attention("raw[i, j]", body, &noise);
        let coarser = if narrow == F32 { BF16 } else { Element::F8E5M2 };
        assert!(!admits(&expected, |i| online(&noise, i, 0..KEYS, coarser, true)), "{coarser}: {body}");
    }
}

#[test]
fn only_a_factor_of_a_sum_is_rounded_at_another_scale_and_only_a_shifted_exponential_is_flushed() {
    let data = |_, offset| [0.0, -1.0, -90.0][offset as usize];
    let of = |body: &str| {
        let body = format!("let top[] = max[j](X[j])  {body}  sizes {{ j = 3 }}");
        expected("(X: f32[j]) -> Y: f32[j]", &body, &data, Coverage::All)
    };
    let passes = |body, element, flushes: bool| {
        admits(&of(body), |j| if flushes && j == 2 { 0.0 } else { round(element, data(0, j).exp()) })
    };
    assert!(passes("Y[j] = exp(X[j] - top[])", Element::F32, true) && !passes("Y[j] = exp(X[j])", Element::F32, true));
    let stored = "Y[j] = bf16(exp(X[j] - top[]))";
    assert!(passes(stored, Element::BF16, false) && !passes(stored, Element::F32, false));
}

#[test]
fn only_a_masked_term_may_keep_its_nan_to_itself() {
    // Row 0 is wholly masked, and only rows 3 and 4 take the last value.
    let spellings = [
        ("select(j < 100 * i, raw[i, j], -inf)", PLAIN),
        ("raw[i, j] - select(j >= 100 * i, inf, 0)", PLAIN),
        (
            "raw[i, j]",
            "let P[i, j] = (j < 100 * i) * exp(S[i, j] - top[i])  O[i] = sum[j](P[i, j] * V[j]) / sum[j](P[i, j])",
        ),
    ];
    for (scores, body) in spellings {
        let data = |input, offset| if (input, offset) == (2, KEYS - 1) { NAN } else { noise(input, offset) };
        let expected = attention(scores, body, &data);
        let skipping = |i: i64| online(&data, i, 0..KEYS.min(100 * i), Element::F32, true);
        assert!(admits(&expected, skipping) && admits(&expected, |_| NAN), "{scores}");
        assert!(!admits(&expected, |i| if i == 3 { 0.0 } else { skipping(i) }), "{scores}");
        let of_numbers = attention(scores, body, &noise);
        let right = |i: i64| online(&noise, i, 0..KEYS.min(100 * i), Element::F32, true);
        assert!(admits(&of_numbers, right), "{scores}");
        // The last spelling divides by a total of 0, of which the bound says nothing.
        assert!(body != PLAIN || !admits(&of_numbers, |i| if i == 0 { 0.0 } else { right(i) }), "{scores}");
    }
    // A weight that has merely underflowed is no mask.
    let data = |input: usize, offset: i64| [1e3, -offset as f64, if offset == KEYS - 1 { INF } else { 1.0 }][input];
    assert!(!admits(&attention("select(j > 0, raw[i, j], -inf)", PLAIN, &data), |_| 1.0));
}
