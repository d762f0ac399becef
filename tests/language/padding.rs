//! `else`, and the reads that need it.

use super::{INF, Literal, case, map, program, refusal, source};
use crate::support::{Case, TestDevice};
use einsmith_compiler::program::ErrorKind;
use itertools::iproduct;

fn pool(element: &str, value: &str) -> Case {
    case(&format!("(X: {element}[n]) -> Y: {element}[n] where w = 3"), &format!("Y[p] = {value}"))
}

#[test]
fn else_gives_the_value_outside_the_tensor() {
    pool("f32", "max[w](X[p + w - 1] else -inf)").vector("X", &[-5, -4, -3]).gives(&[-4, -3, -3]);
    pool("f16", "max[w](X[p + w - 1] else 0)").vector("X", &[-5, -4, -3]).gives(&[0, -3, 0]);
    pool("f64", "min[w](X[p + w - 1] else inf)").vector("X", &[5, 4, 3]).gives(&[4, 3, 3]);
    pool("f32", "sum[w](X[p + w - 1] else X[p])").vector("X", &[1, 2, 4]).gives(&[4, 7, 10]);
    for outside in ["true", "1"] {
        let all = pool("bool", &format!("all[w](X[p + w - 1] else {outside})"));
        all.vector("X", &[true, true, false]).gives(&[true, false, false]);
    }
    map("f32", &[1, 2], "X[i + 2] else -inf", "f32").gives(&[-INF, -INF]);
    map("f32", &[1, 2], "X[i] else 7", "f32").gives(&[1, 2]);
    let grid = case("(X: i32[r, c]) -> Y: i32[r, c]", "let T[r, c] = X[r, c]  Y[r, c] = T[r - 1, c + 1] else 9");
    grid.tensor("X", &[2, 2], &[1, 2, 3, 4]).gives(&[9, 9, 2, 9]);
}

#[test]
fn an_infinity_does_not_round_the_integers_that_it_pads() {
    let odd = -(1i64 << 60) - 1;
    pool("i64", "max[w](X[p + w - 1] else -inf)").vector("X", &[odd, odd]).gives(&[odd, odd]);
    pool("u8", "min[w](X[p + w - 1] else inf)").vector("X", &[255, 255]).gives(&[255, 255]);
    map("i8", &[1], "X[i + 1] else -inf", "f32").gives(&[-INF]);
    map("i64", &[odd, odd], "max(X[i - 1] else -inf, X[i])", "i64").gives(&[odd, odd]);
    map("i8", &[1], "max(X[i - 1] else -inf, X[i + 1] else -inf)", "i32").gives(&[i32::MIN]);
}

#[test]
fn no_other_float_rounds_the_integers_that_it_pads() {
    let odd = (1 << 24) + 1;
    for (element, outside) in iproduct!(["i32", "u32", "i64"], ["-1e9", "0.0", "-1e30"]) {
        pool(element, &format!("max[w](X[p + w - 1] else {outside})")).vector("X", &[odd; 2]).gives(&[odd; 2]);
    }
    pool("i32", "sum[w](X[p + w - 1] else 0.5)").vector("X", &[odd]).gives(&[odd + 1]);
    assert_eq!(refusal("(X: i64[i]) -> Y: i64[i]", "Y[i] = X[i - 1] else -inf + 1"), ErrorKind::Type);
}

#[test]
fn an_infinity_that_pads_integers_stays_one_in_arithmetic() {
    let dilation = "max[w](X[p + w - 1] else -inf + K[w])";
    for (element, values, weights, expected) in
        [("i32", [5, 4, 3], [-1, -1, -1], [4, 4, 3]), ("u8", [1, 1, 1], [9, 0, 0], [1, 10, 10])]
    {
        let bodies = [format!("Y[p] = {dilation}"), format!("let D[p] = {dilation}  Y[p] = D[p]")];
        for (result, body) in iproduct!(["i32", "f32"], &bodies) {
            let signature = format!("(X: {element}[p], K: {element}[w]) -> Y: {result}[p]");
            case(&signature, body).vector("X", &values).vector("K", &weights).gives(&expected);
        }
    }
}

#[test]
fn else_binds_tighter_than_any_operator() {
    for (expression, expected) in [
        ("X[i - 1] else 3 * 2", [6, 10]),
        ("2 * X[i - 1] else 3 + 1", [7, 11]),
        ("-X[i - 1] else -3", [3, -5]),
        ("X[i - 1] else -3 ^ 2", [9, 25]),
        ("X[i - 1] else (i + 4)", [4, 5]),
        ("X[i - 2] else X[i - 1] else 8", [8, 5]),
    ] {
        map("f32", &[5, 6], expression, "f32").gives(&expected);
    }
}

#[test]
fn else_is_a_name_wherever_one_could_stand() {
    let named =
        case("(X: f32[i], fast: f32) -> else: f32[i]", "precision fast  let T[i] = X[i]  else[i] = T[i - 1] else fast");
    named.vector("X", &[5, 6]).scalar("fast", 2).gives(&[2, 5]);
    case("(else: f32, X: f32[i]) -> Y: f32[i]", "Y[i] = X[i - 1] else else").vector("X", &[5, 6]).gives(&[1, 5]);
}

#[test]
fn else_follows_only_a_read() {
    for value in ["2 else 3", "abs(X[i - 1]) else 3", "(X[i - 1] + 1) else 3", "X[i - 1] else"] {
        assert_eq!(refusal("(X: f32[i]) -> Y: f32[i]", &format!("Y[i] = {value}")), ErrorKind::Syntax, "{value}");
    }
}

#[test]
fn else_0_keeps_a_matrix_instruction() {
    let signature = "(X: bf16[h, c], F: bf16[r, c, o]) -> Y: f32[h, o]";
    let convolution = case(signature, "Y[h, o] = sum[r, c](X[h + r - 1, c] else 0 * F[r, c, o])");
    let sizes = [("h", 64), ("c", 32), ("r", 3), ("o", 32)];
    assert!(convolution.sizes(&sizes).check(&TestDevice::named("sim:sm_80")).plan.uses_matrix_instruction());
}

/// What a call of `Y[p] = value` is refused with, if it is.
fn refused(element: &str, value: &str, [n, p, w, step]: [i64; 4]) -> Option<String> {
    let signature = format!("(X: {element}[n], W: f32[w], step: i32) -> Y: {element}[p]");
    let program = program(&source(&signature, &format!("Y[p] = {value}")));
    let mut problem = program.signature().problem();
    problem.size("n", n).unwrap().size("p", p).unwrap().size("w", w).unwrap().scalar("step", step).unwrap();
    problem.build().err().map(|error| einsmith::Error::from(error).render())
}

#[test]
fn a_read_that_leaves_its_tensor_under_max_min_or_all_needs_else() {
    for (element, value, neutral) in [
        ("f32", "max[w](X[p + w - 1])", "else -inf"),
        ("i8", "min[w](X[p + w - 1])", "else inf"),
        ("bool", "all[w](X[p + w - 1])", "else true"),
        ("f16", "1 + max[w](f32(X[p + w - 1]))", "else -inf"),
        ("f32", "max(X[p], X[p - 1])", "else -inf"),
    ] {
        let message = refused(element, value, [3, 3, 3, 1]).expect(value);
        let words = message.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(["- 1]", "position -1", neutral, "else 0"].iter().all(|part| words.contains(part)), "{message}");
    }
    for value in
        ["sum[w](X[p + w - 1])", "max[w](abs(X[p + w - 1]))", "max(X[p - 1], 0)", "max[w](X[p + w - 1] else 0)"]
    {
        assert_eq!(refused("f32", value, [3, 3, 3, 1]), None, "{value}");
    }
}

#[test]
fn only_the_calls_in_which_it_leaves_are_refused() {
    type Position = fn(i64, i64, i64) -> i64;
    let subscripts: [(&str, Position); 10] = [
        ("step*p + w", |p, w, step| step * p + w),
        ("2*p - p + 1 - w", |p, w, _| p + 1 - w),
        ("(3*p + w) / 2", |p, w, _| (3 * p + w).div_euclid(2)),
        ("(p + w) % 4", |p, w, _| (p + w).rem_euclid(4)),
        ("(w - 2) % 8 - 3", |_, w, _| (w - 2).rem_euclid(8) - 3),
        ("p - p % 2 + w", |p, w, _| p - p % 2 + w),
        ("p - p / 2", |p, _, _| p - p / 2),
        ("p + 1 - 2 * (p % 2)", |p, _, _| p + 1 - 2 * (p % 2)),
        ("2 + step * (p % 3) - p / 3 + w", |p, w, step| 2 + step * (p % 3) - p / 3 + w),
        ("4 + step*(p - w)", |p, w, step| 4 + step * (p - w)),
    ];
    for ((text, position), n, p, w, step) in iproduct!(subscripts, [0, 3, 5], 0..8, 0..3, [-1, 2]) {
        let leaves = iproduct!(0..p, 0..w).any(|(p, w)| !(0..n).contains(&position(p, w, step)));
        let sizes = [n, p, w, step];
        assert_eq!(refused("f32", &format!("max[w](X[{text}])"), sizes).is_some(), leaves, "{text} at {sizes:?}");
    }
}
