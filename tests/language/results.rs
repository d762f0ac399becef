//! Contractions with several results.

use super::{Literal, case, devices, program, source};
use crate::support::{self, Case};
use einsmith_compiler::reference::{Coverage, evaluate};
use einsmith_runtime::Number;
use itertools::{Itertools, iproduct};

const MOMENTS: &str = include_str!("../../examples/moments.contraction");

#[test]
fn a_later_statement_reads_a_result() {
    Case::new(MOMENTS).sizes(&[("r", 2)]).tensor("X", &[2, 2], &[1, 3, 2, 10]).gives(&[2, 6, 1, 16]);
    for device in support::devices() {
        let awkward = Case::new(MOMENTS).sizes(&[("r", 67), ("c", 131)]).approximate();
        assert!(awkward.check(&device).is_sharp);
        awkward.strides("centre", &[-3]).strides("spread", &[2]).offset("centre", 1).general().check(&device);
    }
}

#[test]
fn results_are_assigned_in_any_order_with_lets_between_them() {
    let body = "let T[n] = 2 * X[n]
                last[n] = T[n] + 1
                let U[n] = last[n + 1] - T[n]
                first = sum[n](U[n]) + sum[n](last[n])
                middle[n] = U[n] > first / 8";
    let shuffled = case("(X: i32[n]) -> (first: i64, middle: bool[n], last: f16[n],)", body);
    shuffled.vector("X", &[1, 2, 4]).gives(&[17, 1, 1, 0, 3, 5, 9]);
}

#[test]
fn a_result_is_an_operand_of_a_later_product() {
    let signature = "(X: f16[m, k], W: f16[h, k], V: f16[n, h]) -> (Y: f32[m, n], H: f16[m, h] column_major)";
    let layers = case(signature, "H[m, h] = sum[k](X[m, k] * W[h, k])  Y[m, n] = sum[h](H[m, h] * V[n, h])");
    for (device, [m, h]) in iproduct!(support::devices(), [[19, 35], [32, 64]]) {
        layers.clone().sizes(&[("m", m), ("h", h), ("n", 21), ("k", 13)]).check(&device);
    }
}

#[test]
fn what_is_read_of_a_result_is_its_stored_value() {
    let rest = |from: &str, to: &str| {
        let signature = format!("(X: {from}[i]) -> (kept: {to}[i], lost: f32[i])");
        case(&signature, "kept[i] = X[i]  lost[i] = X[i] - kept[i]")
    };
    rest("f32", "bf16").vector("X", &[257, 3]).gives(&[256, 3, 1, 0]);
    rest("f32", "i8").vector("X", &[2.5, 300.0]).gives(&[2.0, 127.0, 0.5, 173.0]);
    rest("i32", "u8").vector("X", &[258]).gives(&[2, 256]);
}

#[test]
fn a_result_wraps_as_it_would_alone_though_a_float_is_made_of_it() {
    let body = "square[i] = X[i] * X[i]  positive[i] = X[i] * X[i] > 0  Y[i] = square[i] + positive[i]";
    let wrapped = case("(X: i32[i]) -> (square: i32[i], positive: bool[i], Y: f64[i])", body);
    wrapped.vector("X", &[1 << 16, 3]).gives(&[0, 9, 0, 1, 0, 10]);
}

#[test]
fn each_result_sets_the_width_of_its_own_statement_and_a_let_takes_the_widest() {
    let signature = "(X: f32[n]) -> (single: f32[], double: f64[], through: f64[])";
    let body = "let T = 1 / len(n)  single = 1 / len(n) - f32(T)  double = 1 / len(n)  through = T";
    case(signature, body).vector("X", &[0; 3]).gives(&[0.0, 1.0 / 3.0, 1.0 / 3.0]);
}

#[test]
fn an_empty_result_does_not_keep_the_others_from_being_computed() {
    let signature = "(A: f16[m, k], B: f16[k, n]) -> (C: f32[m, n], rows: f32[m], columns: f32[n])";
    let body = "C[m, n] = sum[k](A[m, k] * B[k, n])
                rows[m] = sum[n](C[m, n]) + 1
                columns[n] = sum[m](C[m, n]) + sum[k](B[k, n])";
    for (device, [m, n, k]) in iproduct!(support::devices(), [[0, 5, 16], [7, 0, 16], [0, 0, 3], [0, 8, 0]]) {
        let sized = case(signature, body).sizes(&[("m", m), ("n", n), ("k", k)]);
        for case in [sized.clone(), sized.general()] {
            assert_eq!(case.check(&device).values.len() as i64, m + n);
        }
    }
}

#[test]
fn an_extent_may_belong_to_results_alone() {
    let ramps =
        case("(start: i32) -> (up: i32[n], down: i32[p]) where p = n - 1", "up[n] = start + n  down[p] = -up[p + 1]");
    ramps.sizes(&[("n", 3)]).scalar("start", 5).gives(&[5, 6, 7, -6, -7]);
}

#[test]
fn none_of_several_results_may_be_an_input() {
    let both = case("(X: f32[n]) -> (Y: f32[n], Z: f32[n])", "Y[n] = X[n] + 1  Z[n] = X[n] * 2").sizes(&[("n", 5)]);
    for device in devices() {
        let refusal = both.clone().in_place("X").run(&device).err().unwrap();
        assert!(refusal.starts_with("the result `Y` overlaps `X`"), "{refusal}");
    }
}

#[test]
fn parentheses_around_one_result_change_nothing() {
    let signature = |results| program(&source(&format!("(X: f32[n]) -> {results}"), "Y[n] = X[n]")).signature().clone();
    assert_eq!([signature("(Y: f32[n])"), signature("(Y: f32[n],)")], [(); 2].map(|()| signature("Y: f32[n]")));
    assert_eq!(program(MOMENTS).signature().to_string(), "moments(X: f32[r, c]) -> (centre: f32[r], spread: f32[r])");
}

#[test]
fn a_sample_covers_each_result_and_reads_earlier_ones_where_it_needs_them() {
    let body = "A[n] = 3 * n  B[p] = A[2*p + 1] - p  sizes { n = 5000, p = 700 }";
    let program = program(&source("() -> (B: i32[p], A: i32[n])", body));
    let problem = program.sizes()[0].problem(program.signature()).unwrap();
    let sampled = evaluate(&program, &problem, &|_, _| unreachable!(), Coverage::AtMost(50)).unwrap();
    for (expected, (name, slope, start)) in sampled.iter().zip_eq([("B", 5, 3), ("A", 3, 0)]) {
        assert!((25..=50).contains(&expected.len()));
        expected.compare(|at| Number::Integer((slope * at + start).into())).unwrap();
        assert_eq!(expected.compare(|_| Number::Integer(0)).unwrap_err().tensor, name);
    }
}
