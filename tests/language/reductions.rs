//! `mean`, `prod`, `logsumexp`, `argmax` and `argmin`.

use super::{INF, Literal, NAN, case, devices, planned, program, refusal, source};
use crate::support::Case;
use einsmith_compiler::program::ErrorKind;
use einsmith_compiler::reference::{Coverage, evaluate};
use einsmith_runtime::Number;
use itertools::iproduct;

/// `Y[r] = value` of a matrix `X` that has these rows.
fn of_rows<N: Into<Number> + Copy, const C: usize>(from: &str, rows: &[[N; C]], value: &str, to: &str) -> Case {
    let shape = [rows.len() as i64, C as i64];
    case(&format!("(X: {from}[r, c]) -> Y: {to}[r]"), &format!("Y[r] = {value}")).tensor(
        "X",
        &shape,
        rows.as_flattened(),
    )
}

#[test]
fn a_mean_divides_by_the_terms_that_it_takes() {
    of_rows("f32", &[[1, 2, 3, 6], [0, 0, 0, -1]], "mean[c](X[r, c])", "f32").gives(&[3.0, -0.25]);
    of_rows("i32", &[[i32::MAX; 2], [1, 2]], "mean[c](X[r, c])", "f64").gives(&[f64::from(i32::MAX), 1.5]);
    of_rows("bool", &[[1, 0, 0, 0]], "mean[c](X[r, c])", "f32").gives(&[0.25]);
    of_rows("f32", &[[1.0, 2.0, NAN]; 3], "mean[c if c < r](X[r, c])", "f32").gives(&[NAN, 1.0, 1.5]);
    of_rows("f32", &[[1, -2, 4]], "mean[c if X[r, c] > 0](X[r, c])", "f32").gives(&[2.5]);
    case("(X: f32[r, c]) -> Y: f32[]", "Y[] = mean[r, c](X[r, c])").tensor("X", &[2, 2], &[1, 2, 3, 4]).gives(&[2.5]);
}

#[test]
fn a_product_of_nothing_is_1_and_one_of_integers_wraps_only_in_an_integer() {
    of_rows("f32", &[[1.5, -2.0, 4.0], [INF, 0.0, 1.0]], "prod[c](X[r, c])", "f32").gives(&[-12.0, NAN]);
    of_rows("f32", &[[3, 5, 7]; 3], "prod[c if c < r](X[r, c])", "f32").gives(&[1, 3, 15]);
    of_rows("i32", &[[1 << 20, 1 << 20, 3]], "prod[c](X[r, c])", "i32").gives(&[0]);
    of_rows("i32", &[[1 << 20, 1 << 20, 3]], "prod[c](X[r, c])", "f32").gives(&[3i64 << 40]);
    of_rows("c64", &[[Number::Complex(1.0, 1.0); 3]], "prod[c](X[r, c])", "c64").gives(&[Number::Complex(-2.0, 2.0)]);
}

#[test]
fn logsumexp_does_not_overflow() {
    let rows =
        [[1e30, 0.0, -1e30], [-INF; 3], [0.0, INF, -INF], [INF, NAN, 0.0], [-INF, -INF, -1e30], [-INF, 7.0, -INF]];
    let far = f64::from(1e30f32);
    of_rows("f32", &rows, "logsumexp[c](X[r, c])", "f32").gives(&[far, -INF, INF, NAN, -far, 7.0]);
    of_rows("f32", &[[5.0, NAN]; 2], "logsumexp[c if c < r](X[r, c])", "f32").gives(&[-INF, 5.0]);
    for device in devices() {
        let found =
            of_rows("f64", &[[1000; 4]], "logsumexp[c](X[r, c])", "f64").approximate().check(&device).reals()[0];
        assert!((found - 1000.0 - 4f64.ln()).abs() < 1e-12, "{found}");
    }
}

#[test]
fn a_position_is_the_first_and_a_nan_wins() {
    let rows = [[1.0, 3.0, 3.0, 1.0], [-INF; 4], [INF, 0.0, NAN, NAN], [0.0, -0.0, 0.0, -1.0]];
    of_rows("f32", &rows, "argmax[c](X[r, c])", "i64").gives(&[1, 0, 2, 0]);
    of_rows("bf16", &rows, "argmin[c](X[r, c])", "i32").gives(&[0, 0, 2, 3]);
    of_rows("u64", &[[1, u64::MAX, u64::MAX - 1]], "argmax[c](X[r, c])", "f32").gives(&[1]);
    of_rows("bool", &[[0, 1, 1], [0, 0, 0]], "argmax[c](X[r, c])", "i32").gives(&[1, 0]);
    of_rows("i32", &[[1, 5, 9]; 3], "argmax[c if c < r](X[r, c])", "i32").gives(&[3, 0, 1]);
    assert_eq!(refusal("(X: f32[r, c]) -> Y: i64[]", "Y[] = argmax[r, c](X[r, c])"), ErrorKind::Index);
}

#[test]
fn they_nest_and_hold_on_awkward_sizes() {
    let product = "sum[d](A[t, d] * B[v, d])";
    let values = [
        format!("logsumexp[v]({product} / 4)"),
        format!("argmin[v]({product})"),
        format!("mean[v if v % 3 != t % 3]({product})"),
        "logsumexp[v](mean[d](A[t, d] - B[v, d]) + argmax[d](B[v, d]))".to_owned(),
        "max[v](prod[d](1 + A[t, d] * B[v, d] / 64))".to_owned(),
        "sum[d](select(d == argmax[e](A[t, e]), prod[v](sign(B[v, d] + 0.5)), 0))".to_owned(),
    ];
    for (value, [t, v, d], device) in iproduct!(values, [[37, 301, 19], [2, 0, 3]], devices()) {
        let all = case("(A: bf16[t, d], B: bf16[v, d]) -> Y: f32[t]", &format!("Y[t] = {value}"));
        let outcome = all.sizes(&[("t", t), ("v", v), ("d", d)]).approximate().check(&device);
        assert!(outcome.is_sharp || v == 0, "{value}");
    }
}

#[test]
fn logsumexp_of_a_product_computes_that_once_and_never_stores_it() {
    let text = source("(H: bf16[t, d], W: bf16[v, d]) -> Z: f32[t]", "Z[t] = logsumexp[v](sum[d](H[t, d] * W[v, d]))");
    let plan = planned(&text, "sm_90a", &[("t", 8192), ("d", 2048), ("v", 128_256)]);
    assert!(plan.workspace_bytes() < 1 << 20, "{}", plan.explanation());
    assert_eq!(plan.tile_ir().matches("+= wgmma").count(), 1, "{}", plan.tile_ir());
}

#[test]
fn the_check_allows_only_the_positions_that_rounding_could_make_the_greatest() {
    let program = program(&source("(X: f32[c]) -> Y: i64[]", "Y[] = argmax[c](exp(X[c]))  sizes { c = 9 }"));
    let problem = program.sizes()[0].problem(program.signature()).unwrap();
    for (values, allowed) in [([0, 1, 5, 1, 0, 0, 0, 0, 0], vec![2]), ([0, 1, 5, 5, 0, 0, 0, 0, 0], vec![1, 2, 3])] {
        let expected =
            evaluate(&program, &problem, &|_, at| f64::from(values[at as usize]).into(), Coverage::All).unwrap();
        let admits = |position: &i64| expected[0].compare(|_| (*position).into()).is_ok();
        assert_eq!(Vec::from_iter((0..10).filter(admits)), allowed);
    }
}
