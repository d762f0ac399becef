//! Reductions with an `if`.

use super::{INF, Literal, NAN, case, planned, refusal, source};
use crate::support::Case;
use einsmith_compiler::program::ErrorKind;
use itertools::{Itertools, iproduct};

/// `Y[b] = value` for five lengths, where `X` ends in a NaN.
fn ragged(value: &str) -> Case {
    let ragged = case("(X: f32[j], length: i64[b]) -> Y: f32[b]", &format!("Y[b] = {value}"));
    ragged.vector("X", &[1.0, 4.0, 7.0, NAN]).vector("length", &[2, 3, 0, i64::MIN, i64::MAX])
}

#[test]
fn a_term_that_is_not_taken_has_no_effect() {
    ragged("sum[j if j < length[b]](X[j])").gives(&[5.0, 12.0, 0.0, 0.0, NAN]);
    ragged("max[j if j < length[b]](X[j])").gives(&[4.0, 7.0, -INF, -INF, NAN]);
    ragged("min[j if length[b] > j and j > 0](X[j])").gives(&[4.0, 4.0, INF, INF, NAN]);
    ragged("prod[j if j < length[b]](X[j])").gives(&[4.0, 28.0, 1.0, 1.0, NAN]);
    ragged("mean[j if j < length[b]](X[j])").gives(&[2.5, 4.0, NAN, NAN, NAN]);
    ragged("sum[j if 2 * j <= length[b] - 1](X[j])").gives(&[1.0, 5.0, 0.0, 0.0, NAN]);
    ragged("sum[j if X[j] > b](X[j])").gives(&[12, 11, 11, 11, 7]);
    ragged("sum[j if j == 0 or j == b - 2](X[j])").gives(&[1, 1, 1, 5, 8]);
}

#[test]
fn a_matrix_product_reads_no_element_that_no_term_takes() {
    for condition in ["k < length[b]", "segment(length, k) == 0", "keep[k]", "ids[k] == b"] {
        let signature = "(A: f16[m, k], B: f16[k, n], length: i32[b], keep: bool[k], ids: i32[k]) -> C: f32[b, m, n]";
        let product = case(signature, &format!("C[b, m, n] = sum[k if {condition}](A[m, k] * B[k, n])"));
        let product = product.sizes(&[("m", 64), ("n", 64), ("k", 96)]).vector("length", &[37]);
        let product = product.fill("keep", |at| at[0] < 37).fill("ids", |at| if at[0] < 37 { 0 } else { -1 });
        let operand = |axis: usize| move |at: &[i64]| if at[axis] < 37 { 2.0 } else { NAN };
        product.fill("A", operand(1)).fill("B", operand(0)).gives(&[148; 64 * 64]);
    }
}

/// Each is a matrix product only once its rows are in groups, or are the heads that share a matrix.
#[test]
fn a_product_of_groups_reads_no_element_that_no_term_takes() {
    let signature = "(A: f16[m, k], B: f16[e, k, n], length: i32[m], depth: i32[e, n], ends: i32[e]) -> C: f32[m, n]";
    let picks = ["segment(ends, m)", "m / 35"];
    for (pick, bound) in iproduct!(picks, ["length[m]", "depth[PICK, n]"]) {
        let body = format!("C[m, n] = sum[k if k < {bound}](A[m, k] * B[PICK, k, n])").replace("PICK", pick);
        let product = case(signature, &body).sizes(&[("m", 70), ("n", 72), ("k", 40)]).vector("ends", &[10, 70]);
        let operand = |at: &[i64]| if at[1] < 5 { 2.0 } else { NAN };
        let product = product.fill("length", |_| 5).fill("depth", |_| 5);
        product.fill("A", operand).fill("B", operand).gives(&[20; 70 * 72]);
    }
}

#[test]
fn two_bounds_that_meet_leave_the_rest_unread() {
    let body = "C[m, n] = sum[k if k <= m and k + m < 99](A[m, k] * B[k, n])";
    let product = case("(A: f16[m, k], B: f16[k, n]) -> C: f32[m, n]", body).sizes(&[("m", 70), ("n", 8), ("k", 70)]);
    let product = product.fill("A", |_| 1).fill("B", |at| if at[0] < 50 { 1.0 } else { NAN });
    product.gives(&(0..70).flat_map(|row| [(row + 1).min(99 - row); 8]).collect_vec());
}

#[test]
fn two_segments_of_a_row_compile_on_a_small_stack() {
    let body = "Y[b, i, n] = sum[j if segment(E, j) == segment(E, i) and segment(F, j) <= segment(F, i)](C[i, j] * B[b, j, n])";
    let blocks = case("(C: f32[i, j], B: f32[b, j, n], E: i32[e], F: i32[f]) -> Y: f32[b, i, n]", body);
    let blocks =
        blocks.sizes(&[("b", 2), ("i", 66), ("j", 66), ("n", 24)]).vector("E", &[20, 66]).vector("F", &[9, 30, 50]);
    let check = move || super::devices().iter().for_each(|device| _ = blocks.check(device));
    std::thread::Builder::new().stack_size(1 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn each_row_of_a_product_keeps_its_own_length() {
    for value in [
        "sum[k if k < length[m]](A[m, k] * B[k, n])",
        "sum[k if k != 69](select(k < length[m], A[m, k] * B[k, n], 0))",
        "sum[k](select(k < length[m], A[m, k] * B[k, n], 0))",
    ] {
        let product =
            case("(A: f16[m, k], B: f16[k, n], length: i32[m]) -> C: f32[m, n]", &format!("C[m, n] = {value}"));
        let product = product.sizes(&[("m", 70), ("n", 40), ("k", 70)]).fill("length", |at| at[0]);
        product.fill("A", |_| 1).fill("B", |_| 1).gives(&(0..70).flat_map(|row| [row; 40]).collect_vec());
    }
}

#[test]
fn a_nan_in_one_packed_sequence_stays_out_of_the_others() {
    let taken = "j if j <= i and segment(ends, j) == segment(ends, i)";
    let body = format!(
        "let S[i, j] = sum[d](X[i, d] * X[j, d])
        let top[i] = max[{taken}](S[i, j])
        let P[i, j] = exp(S[i, j] - top[i])
        O[i, e] = sum[{taken}](f16(P[i, j]) * X[j, e]) / sum[{taken}](P[i, j])"
    );
    let value = |row: i64| [0.25, NAN, 0.5][usize::from(row >= 50) + usize::from(row >= 71)];
    let packed = case("(X: f16[t, d], ends: i32[s]) -> O: f32[t, d]", &body).sizes(&[("t", 130), ("d", 64)]);
    let packed = packed.vector("ends", &[50, 71, 130]).fill("X", move |at| value(at[0]));
    for device in super::devices() {
        let rows = packed.clone().approximate().check(&device).reals();
        let is_right =
            |(place, found): (usize, &f64)| found.is_nan() || (found - value(place as i64 / 64)).abs() < 1e-3;
        assert!(rows.iter().enumerate().all(is_right), "on {}", device.name);
        assert_eq!(rows.iter().positions(|it| it.is_nan()).collect_vec(), (50 * 64..71 * 64).collect_vec());
    }
}

#[test]
fn a_scatter_drops_the_terms_that_have_no_place() {
    let scatter = case("(X: f32[t], ids: i64[t]) -> Y: f32[v]", "Y[v] = sum[t if ids[t] == v](X[t])");
    let scatter = scatter.sizes(&[("v", 4)]).vector("X", &[1.0, 2.0, NAN, 8.0, NAN, 32.0, NAN]);
    scatter.vector("ids", &[3, 0, -1, 3, 4, 3, 1i64 << 32]).gives(&[2, 0, 0, 41]);
    let grid = case("(r: u8[t], c: i8[t]) -> Y: i32[2, 2]", "Y[i, j] = sum[t if r[t] == i and j == c[t]](1)");
    grid.vector("r", &[0, 1, 1, 0, 1, 2]).vector("c", &[1, 1, 1, 2, -1, 0]).gives(&[0, 1, 0, 2]);
}

#[test]
fn a_sparse_row_sums_its_own_segment() {
    let signature = "(values: f32[p], column: i32[p], ends: i32[i], x: f32[c]) -> y: f32[i]";
    let sparse = case(signature, "y[i] = sum[p if segment(ends, p) == i](values[p] * x[column[p]])");
    let sparse = sparse.vector("values", &[1.0, 2.0, 3.0, 4.0, NAN]).vector("x", &[1, 10]);
    sparse.vector("column", &[0, 1, 1, 2, 0]).vector("ends", &[2, 2, 3, 4]).gives(&[21.0, 0.0, 30.0, NAN]);
}

/// The `explain` lines on conditions of `Y[v] = sum[t if condition](X[t])`, and its estimated seconds.
fn explained(condition: &str, target: &str, size: i64) -> (Vec<String>, f64) {
    let signature = "(X: f32[t], ids: i32[t], ends: i32[v]) -> Y: f32[v]";
    let text = source(signature, &format!("Y[v] = sum[t if {condition}](X[t])"));
    let plan = planned(&text, target, &[("t", size), ("v", size)]);
    let notes = plan.explanation().kernels.into_iter().flat_map(|kernel| kernel.notes);
    (notes.map(|(topic, _)| topic).filter(|it| it == "condition" || it == "mask").collect(), plan.estimate())
}

#[test]
fn the_work_is_that_of_the_terms_taken_and_explain_says_where_it_is_not() {
    for target in ["sm_90a", "gfx90a", "x86-64-v3"] {
        for (condition, topics) in [
            ("ids[t] == v", &["condition"][..]),
            ("segment(ends, t) == v", &["condition"]),
            ("ends[v - 1] <= t and t < ends[v]", &["condition", "condition"]),
            ("i32(X[t] * 10) == v", &["condition"]),
            ("ids[t] // 16 == v", &["condition"]),
            ("ids[t] == v and X[t] > 0", &["condition", "mask"]),
        ] {
            let [(found, small), (_, large)] = [1 << 16, 1 << 20].map(|size| explained(condition, target, size));
            assert_eq!(found, topics, "{condition}");
            assert!(large < 32.0 * small, "{condition} on {target}: {small} and {large}");
        }
        assert_eq!(explained("ids[t] != v", target, 1000).0, ["mask"]);
    }
}

#[test]
fn a_sparse_product_takes_a_wide_matrix_in_panels_that_stay_in_the_cache() {
    let text = std::fs::read_to_string("examples/sparse.contraction").unwrap();
    let first = text.split_inclusive("\n}\n").next().unwrap();
    let schedule =
        planned(first, "sm_90a", &[("i", 65536), ("c", 65536), ("p", 1 << 21), ("n", 512)]).schedules().to_string();
    assert!(schedule.contains("n=128") && schedule.contains("order(i, n)"), "{schedule}");
}

#[test]
fn a_histogram_sorts_the_bins_that_it_computes() {
    for body in ["Y[b] = sum[t if i32(X[t] * 8) == b](1)", "let k: i32[t] = X[t] * 8  Y[b] = sum[t if b == k[t]](1)"] {
        let signature = "(X: f32[t]) -> Y: i32[b]";
        let histogram = case(signature, body).vector("X", &[0.3, 0.9, 0.26, -2.0, 1.0]).sizes(&[("b", 8)]);
        histogram.gives(&[0, 0, 2, 0, 0, 0, 0, 1]);
        let plan = planned(&source(signature, body), "x86-64-v3", &[("t", 1 << 20), ("b", 1 << 16)]);
        assert!(plan.estimate() < 1.0, "{body}: {}", plan.estimate());
    }
}

#[test]
fn a_condition_does_not_cost_a_graph_or_dropped_tokens_their_products() {
    let signature =
        "(X: bf16[n, d], W: bf16[r, o, d], from: i32[e], to: i32[e], kind: i32[e], route: i32[n]) -> Y: f32[n, o]";
    for value in [
        "sum[e, d if to[e] == n](X[from[e], d] * W[kind[e], o, d])",
        "sum[e, d if to[e] == n](X[from[e], d] * W[0, o, d])",
        "sum[d if route[n] >= 0](X[n, d] * W[route[n], o, d])",
    ] {
        let text = source(signature, &format!("Y[n, o] = {value}"));
        let plan = planned(&text, "sm_90a", &[("n", 1 << 17), ("e", 1 << 20), ("d", 256), ("o", 256), ("r", 8)]);
        assert!(plan.estimate() < 4e-3 && plan.workspace_bytes() < 2 << 30, "{value}: {}", plan.estimate());
        let small = Case::new(text).sizes(&[("n", 20), ("e", 30), ("d", 32), ("o", 32), ("r", 2)]);
        let small = small.draw("from", |rng| rng.i32(0..20)).draw("to", |rng| rng.i32(-1..21));
        let small = small.draw("kind", |rng| rng.i32(0..2)).draw("route", |rng| rng.i32(-1..2));
        super::devices().iter().for_each(|device| _ = small.check(device));
    }
}

#[test]
fn a_condition_is_true_or_false_and_if_is_still_a_name() {
    assert_eq!(refusal("(X: f32[i]) -> Y: f32[]", "Y[] = sum[i if X[i]](1)"), ErrorKind::Type);
    assert_eq!(refusal("(X: f32[i]) -> Y: f32[i]", "Y[i] = sum[j if j / 2 == i](X[j])"), ErrorKind::Type);
    case("(X: f32[i]) -> Y: f32[i]", "Y[i] = sum[j if j // 2 == i](X[j])").vector("X", &[1, 2, 4]).gives(&[3, 4, 0]);
    case("(X: f32[if]) -> Y: f32[]", "Y[] = sum[if if if > 0](X[if])").vector("X", &[1, 2, 4]).gives(&[6]);
}
