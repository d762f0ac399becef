//! Factors that are constant over a run of the reduced index, and multiply the sum of each run.

use super::{check_some_candidates, devices, on_matrices};
use crate::support::{Case, in_parallel};
use itertools::{Itertools, iproduct};

/// The type of both matrices, the scales, the term, and the length of a run.
const TERMS: [(&str, &str, &str, i64); 7] = [
    ("f8e4m3", "P: f32[t, g], Q: f32[u, g]", "X[t, k] * P[t, k / 128] * W[n, k] * Q[n / 128, k / 128]", 128),
    ("f8e4m3", "P: f32[t, g] column_major, Q: f32[n, g]", "X[t, k] * W[n, k] * P[t, k / 128] * Q[n, k / 128]", 128),
    ("f8e5m2", "P: f8e8m0[t, g], Q: f8e8m0[n, g]", "X[t, k] * P[t, k / 32] * W[n, k] * Q[n, k / 32]", 32),
    ("i8", "P: f32[t, g], Q: bf16[g, n]", "X[t, k] * W[n, k] * P[t, k / 64] * Q[k / 64, n]", 64),
    ("bf16", "P: f32[g]", "P[k / 48] * X[t, k] * W[n, k]", 48),
    ("f16", "Q: f32[n, g]", "X[t, k] * W[n, k] * Q[n, k / (len(k) / len(g))]", 0),
    // Past the end of its axis, this scale is infinite.
    ("bf16", "Q: f32[n, g]", "X[t, k] * W[n, k] * (1 / Q[n, k / 32])", 32),
];

fn product((element, scales, term, run): (&str, &str, &str, i64), [t, n, k]: [i64; 3]) -> Case {
    let source = format!(
        "contraction f(X: {element}[t, k], W: {element}[n, k], {scales}) -> Y: f32[t, n] {{ Y[t, n] = sum[k]({term}) }}"
    );
    let (k, groups) = if run == 0 { (k / 32 * 32, k / 32) } else { (k, (k + run - 1) / run) };
    let case = Case::new(source).sizes(&[("t", t), ("n", n), ("k", k), ("g", groups)]);
    let case = if scales.contains("[u,") { case.sizes(&[("u", (n + 127) / 128)]) } else { case };
    case.draw("Q", |rng| 2f64.powi(rng.i32(-2..3)))
}

#[test]
fn scales_multiply_the_sum_of_each_run() {
    let sizes = [[70, 200, 384], [9, 136, 336], [130, 40, 160]];
    let jobs = iproduct!(devices().into_iter().enumerate(), TERMS.into_iter().enumerate());
    // Listing the candidates is slow, so the devices after the first share the terms.
    let jobs = jobs.filter(|((turn, _), (number, _))| *turn == 0 || (turn + number) % 3 == 0).collect_vec();
    in_parallel(&jobs, |((turn, device), (number, term))| {
        let case = product(*term, sizes[(turn + number) % sizes.len()]).schedule(on_matrices(device)).approximate();
        for plan in check_some_candidates(&case, device, *number as u64) {
            assert!(plan.tile_ir().contains("times Y_sum_scale") || term.0 == "f8e5m2", "{case}\n{}", plan.tile_ir());
        }
    });
}

#[test]
fn a_scale_may_lack_the_inner_of_two_reduced_indices() {
    let source = "contraction f(X: bf16[t, b, j], W: bf16[n, b, j], S: f32[n, b]) -> Y: f32[t, n] {
        Y[t, n] = sum[b, j](X[t, b, j] * W[n, b, j] * S[n, b])
    }";
    in_parallel(&devices(), |device| {
        let case = Case::new(source).sizes(&[("t", 20), ("n", 70), ("b", 5), ("j", 32)]).schedule(on_matrices(device));
        assert!(check_some_candidates(&case, device, 0)[0].tile_ir().contains("times Y_sum_scale"));
    });
}

#[test]
fn experts_have_scales() {
    let source = "contraction f(X: f8e4m3[t, k], P: f32[t, g], W: f8e4m3[e, n, k], Q: f32[e, u, g], ends: i32[e])
        -> Y: f32[t, n]
    {
        Y[t, n] = sum[k](X[t, k] * P[t, k / 128] * W[segment(ends, t), n, k] * Q[segment(ends, t), n / 128, k / 128])
    }";
    in_parallel(&devices(), |device| {
        let case = Case::new(source)
            .sizes(&[("e", 3), ("t", 90), ("n", 160), ("k", 256), ("g", 2), ("u", 2)])
            .fill("ends", |at| [19, 19, 90][at[0] as usize])
            .schedule(on_matrices(device));
        assert!(check_some_candidates(&case, device, 0)[0].tile_ir().contains("times Y_sum_scale"));
    });
}

#[test]
fn a_scale_in_brackets_stays_with_its_factor() {
    let source = "contraction f(X: bf16[t, k], W: bf16[n, k], S: f32[n, g]) -> Y: f32[t, n] {
        Y[t, n] = sum[k](X[t, k] * (W[n, k] * S[n, k / 32]))
    }";
    for device in devices() {
        // Taken first, the product of `X` and `W` would overflow.
        let case = Case::new(source).sizes(&[("t", 64), ("n", 64), ("k", 64), ("g", 2)]);
        let case = ["X", "W"].into_iter().fold(case, |case, name| case.fill(name, |_| 2f64.powi(70)));
        assert_eq!(case.fill("S", |_| 2f64.powi(-60)).check(&device).reals()[0], 2f64.powi(86));
    }
}

/// Term by term the sum would be NaN, since the run has products of both signs.
#[test]
fn an_infinite_scale_may_give_an_infinity() {
    let scaled = |term| product(("bf16", "P: f32[g]", term, 32), [16, 64, 64]);
    let in_blocks = Case::new(
        "contraction f(X: bf16[t, g, j], W: bf16[n, g, j], P: f32[g]) -> Y: f32[t, n] {
            Y[t, n] = sum[g, j](P[g] * X[t, g, j] * W[n, g, j]) }",
    );
    let in_blocks = in_blocks.sizes(&[("t", 16), ("n", 64), ("g", 2), ("j", 32)]);
    for (device, case) in iproduct!(devices(), [scaled("P[k / 32] * X[t, k] * W[n, k]"), in_blocks]) {
        let case = case.fill("P", |at| if at[0] == 1 { f64::INFINITY } else { 1.0 });
        let results = case.schedule(on_matrices(&device)).approximate().check(&device).reals();
        assert!(results.iter().all(|result| !result.is_finite()), "{results:?}");
    }
}
