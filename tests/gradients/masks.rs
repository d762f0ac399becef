//! Gradients where finite differences say nothing: ties, kinks, zeros, and NaN that the forward pass never took.

use super::call::Call;
use crate::support::devices;
use fastrand::Rng;
use itertools::Itertools;

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

/// Requires `expected` of the gradients of the sum of the results, one after another, by both ways of deriving them.
#[track_caller]
fn gives(signature: &str, body: &str, sizes: &[(&str, i64)], inputs: &[(&str, &[f64])], expected: &[f64]) {
    let call = Call::new(&format!("contraction f{signature} {{\n{body}\n}}"), sizes, &mut Rng::with_seed(0)).unwrap();
    let call = inputs.iter().fold(call, |call, (name, values)| call.with(name, values));
    let ones = call.results().unwrap().iter().map(|result| vec![1.0.into(); result.len()]).collect_vec();
    for gradient in [call.gradient(&ones).unwrap(), call.trained(&ones).unwrap()] {
        let by_reference = gradient.results().unwrap().into_iter().flatten().map(|it| it.re).collect_vec();
        let on_devices = devices().into_iter().take(2).map(|device| gradient.run_on(&device).unwrap());
        for found in [by_reference].into_iter().chain(on_devices) {
            let is_right =
                found.len() == expected.len() && found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6);
            assert!(is_right, "{found:?} should be {expected:?}\n{}", gradient.program.text());
        }
    }
}

#[track_caller]
fn of_vector(body: &str, x: &[f64], expected: &[f64]) {
    gives("(X: f64[i]) -> Y: f64[]", body, &[("i", x.len() as i64)], &[("X", x)], expected);
}

#[test]
fn ties_share_a_gradient_equally() {
    of_vector("Y[] = max[i](X[i])", &[3.0, 1.0, 3.0, 3.0, -INF], &[1.0 / 3.0, 0.0, 1.0 / 3.0, 1.0 / 3.0, 0.0]);
    of_vector("Y[] = min[i if i > 0](2 * X[i])", &[1.0, 1.0, 5.0, 1.0], &[0.0, 1.0, 0.0, 1.0]);
    of_vector("Y[] = sum[i](max(X[i], 2))", &[1.0, 2.0, 3.0], &[0.0, 0.5, 1.0]);
    of_vector("Y[] = sum[i](relu(X[i]) + abs(X[i]))", &[-1.0, 0.0, 1.0], &[-1.0, 0.0, 2.0]);
}

#[test]
fn a_maximum_of_narrower_terms_is_found_again_in_their_type() {
    let body = "let top[] = max[i](f32(X[i]) * 0.1)\nY[] = top[]";
    of_vector(body, &[0.7, 1.3, 0.2], &[0.0, 0.1, 0.0]);
}

#[test]
fn the_gradient_of_a_learned_scale_is_what_the_rounding_left() {
    let body = "let A[i] = f8e4m3(X[i] / s[]) * s[]\nY[] = sum[i](A[i] * 3)";
    gives("(X: f32[i], s: f32[]) -> Y: f32[]", body, &[("i", 1)], &[("X", &[2.0625]), ("s", &[2.0])], &[3.0, -0.09375]);
}

#[test]
fn a_product_with_zeros_has_the_gradient_of_the_other_terms() {
    of_vector("Y[] = prod[i](X[i])", &[2.0, 0.0, 3.0], &[0.0, 6.0, 0.0]);
    of_vector("Y[] = prod[i](X[i])", &[2.0, 0.0, 0.0], &[0.0; 3]);
    let text = "contraction f(X: f64[i]) -> Y: f64[] { Y[] = prod[i](X[i]) }";
    for x in [[2.0, 0.0, 3.0, 0.5], [2.0, 0.0, 0.0, 0.5], [0.0, 0.0, 0.0, 0.5]] {
        let rng = &mut Rng::with_seed(1);
        let call = Call::new(text, &[("i", 4)], rng).unwrap().with("X", &x);
        call.check_derivatives(rng).unwrap().check_derivatives(rng).unwrap();
    }
}

#[test]
fn what_is_not_chosen_leaks_no_nan() {
    let (x, expected) = ([4.0, 0.0, -1.0, NAN], [0.25, 0.0, 0.0, 0.0]);
    for body in [
        "Y[] = sum[i](select(X[i] > 0, sqrt(X[i]), 0))",
        "Y[] = sum[i if X[i] > 0](sqrt(X[i]))",
        "let R[i] = sqrt(X[i])\nlet S[i] = R[i] + 1\nY[] = sum[i](select(X[i] > 0, S[i], 7))",
        "let R[i] = sqrt(X[i])\nY[] = R[0]",
        "let R[i] = sqrt(X[i])\nlet first = R[:1]\nY[] = sum[j](first[j])",
        "let R[i] = sqrt(X[i])\nY[] = max[i if i < 2](R[i])",
        "let R[i] = sqrt(X[i])\nlet at[] = argmax[i if i < 2](X[i])\nY[] = R[at[]]",
        "let R[i] = sqrt(X[i])\nY[] = sum[i, j if j < 1 and i <= j](R[i] + 0 * X[j])",
        "let R[i] = sqrt(X[i])\nY[] = sum[i if i == 0](R[i]) / 2 + sum[i if X[i] > 1](R[i]) / 2",
    ] {
        of_vector(body, &x, &expected);
    }
    of_vector("Y[] = sum[i](sqrt(relu(X[i])))", &[4.0, -1.0], &[0.25, 0.0]);
    of_vector("let L[i] = log(X[i])\nY[] = sum[i](relu(L[i]))", &[4.0, 0.0], &[0.25, 0.0]);
    of_vector("Y[] = logsumexp[i](X[i])", &[0.0, -INF, 0.0], &[0.5, 0.0, 0.5]);
    of_vector("let Z[] = logsumexp[i](X[i])\nY[] = exp(Z[])", &[-INF, -INF], &[0.0, 0.0]);
    for scaled in ["S[i] / X[0]", "S[i] * X[0]"] {
        let body = format!("let S[i] = select(i == 1, X[i], -inf)\nY[] = sum[i](exp({scaled}))");
        of_vector(&body, &[1.0, 0.0], &[0.0, 1.0]);
    }
    of_vector("Y[] = sum[i](pow(X[i], 2.5) + pow(2 - X[i], 0))", &[0.0, 1.0], &[0.0, 2.5]);
}

#[test]
fn rows_that_no_term_takes_leak_no_nan_through_a_product() {
    // The second row of X is NaN, and so are the elements of H that it gives.
    let (sizes, x) =
        ([("t", 16), ("k", 16), ("n", 16)], (0..256).map(|at| if at / 16 == 1 { NAN } else { 1.0 }).collect_vec());
    let expected = (0..256).map(|at| if at / 16 == 1 { 0.0 } else { 16.0 }).chain([15.0; 256]).collect_vec();
    for last in ["sum[t, n if t != 1](H[t, n])", "sum[t, n](select(H[t, n] > 0, H[t, n], 0))"] {
        for element in ["f64", "bf16"] {
            let signature = format!("(X: {element}[t, k], W: {element}[n, k]) -> Y: f64[]");
            let body = format!("let H[t, n] = sum[k](X[t, k] * W[n, k])\nY[] = {last}");
            gives(&signature, &body, &sizes, &[("X", &x), ("W", &[1.0; 256])], &expected);
        }
    }
}

#[test]
fn the_unused_part_of_a_cache_leaks_no_nan_into_attention() {
    let signature = "(Q: f64[i, d], K: f64[j, d], V: f64[j], length: i32[]) -> O: f64[i]";
    let body = "let S[i, j] = sum[d](Q[i, d] * K[j, d])
        let top[i] = max[j if j < length](S[i, j])
        let P[i, j] = exp(S[i, j] - top[i])
        O[i] = sum[j if j < length](P[i, j] * V[j]) / sum[j if j < length](P[i, j])";
    let inputs: [(_, &[f64]); 4] =
        [("Q", &[0.0]), ("K", &[1.0, 3.0, NAN]), ("V", &[0.0, 4.0, INF]), ("length", &[2.0])];
    gives(signature, body, &[("i", 1), ("j", 3), ("d", 1)], &inputs, &[2.0, 0.0, 0.0, 0.0, 0.5, 0.5, 0.0]);
}

#[test]
fn a_scalar_of_zero_hides_a_nan_from_the_gradient() {
    let (signature, body) = ("(beta: f64, A: f64[i], C: f64[i]) -> Y: f64[i]", "Y[i] = A[i] + beta * A[i] * exp(C[i])");
    gives(signature, body, &[("i", 1), ("beta", 0)], &[("A", &[1.0]), ("C", &[NAN])], &[1.0, 0.0]);
}
