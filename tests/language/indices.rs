//! Parameters, extents, indices, subscripts and reductions.

use super::{INF, Literal, NAN, case, devices, map, refusal};
use crate::support::Case;
use einsmith_compiler::program::{ErrorKind, Source, check};
use einsmith_runtime::Element;
use itertools::Itertools;

/// `[[1, 2, 3], [4, 5, 6]]`.
fn with_matrix(case: Case) -> Case {
    case.tensor("A", &[2, 3], &[1, 2, 3, 4, 5, 6])
}

#[test]
fn a_file_holds_any_number_of_contractions_in_any_layout() {
    let count = |text: &str| check(&Source::new("test", text)).unwrap().len();
    assert_eq!([count(""), count("# only a comment")], [0, 0]);
    let packed = "contraction f(A:f32[m,k])->Y:f32[m]{let T[m]=sum[k](A[m,k])Y[m]=2*T[m]}";
    assert_eq!(count(&format!("{packed}{}", packed.replace(" f(", " g("))), 2);
    let spread =
        "contraction\nf # name\n(A\n:f32\n[m\n,k])\n->Y:f32[m]{let\nT[m]=sum\n[k]\n(A\n[m,k])\nY[m]\n=2\n*T[m]}#";
    [packed, spread].into_iter().for_each(|text| with_matrix(Case::new(text)).gives(&[12, 30]));
}

#[test]
fn a_parameter_is_a_tensor_of_any_rank_or_a_scalar() {
    let case = case("(s: f32, T: f32[], A: f32[m, k]) -> Y: f32[]", "Y[] = s + T[] * sum[m, k](A[m, k])");
    with_matrix(case).scalar("s", 0.5).tensor("T", &[], &[2]).gives(&[42.5]);
    assert_eq!(refusal("(A: f32[m]) -> Y: f32[m], Z: f32[m]", "Y[m] = A[m]"), ErrorKind::Syntax);
}

#[test]
fn every_type_is_read_as_a_tensor_and_as_a_scalar() {
    let numbered = || Element::UNPACKED.into_iter().enumerate();
    let parameters = numbered().map(|(n, element)| format!("T{n}: {element}[i], s{n}: {element}")).join(", ");
    let sum = numbered().map(|(n, _)| format!("T{n}[i] + s{n}")).join(" + ");
    let case = case(&format!("({parameters}) -> Y: c128[i]"), &format!("Y[i] = {sum}"));
    // Of the 20 types, `bool` turns 6 into 1, and `f8e8m0` into 8.
    numbered().fold(case, |case, (n, _)| case.vector(&format!("T{n}"), &[0, 1, 6])).gives(&[
        20,
        40,
        20 + 18 * 6 + 1 + 8,
    ]);
}

#[test]
fn every_type_is_stored() {
    for element in Element::UNPACKED {
        let expected = match element {
            Element::Bool => [0.0, 1.0, 1.0],
            Element::F8E8M0 => [0.5f64.powi(127), 1.0, 8.0],
            _ => [0.0, 1.0, 6.0],
        };
        map("f32", &[0, 1, 6], "X[i]", &element.to_string()).gives(&expected);
    }
}

#[test]
fn where_fixes_derives_and_introduces_extents() {
    let fixed = case("(X: f32[n]) -> Y: f32[n] where n = 3", "Y[n] = X[n]");
    fixed.clone().vector("X", &[1, 2, 3]).gives(&[1, 2, 3]);
    assert!(fixed.vector("X", &[1, 2]).run(&devices()[0]).is_err());
    let windows = case("(X: f32[n]) -> Y: f32[p] where p = n - w + 1, w = 2", "Y[p] = sum[w](X[p + w])");
    windows.vector("X", &[1, 2, 4, 8]).gives(&[3, 6, 12]);
}

#[test]
fn an_index_without_an_extent_of_its_name_ranges_over_the_axis_that_it_subscripts() {
    let case = case("(A: f32[rows, columns]) -> Y: f32[rows]", "Y[a] = sum[b](A[a, b])");
    with_matrix(case).gives(&[6, 15]);
}

#[test]
fn a_plain_index_and_its_axis_need_equal_extents() {
    let square = case("(A: f32[i, j]) -> Y: f32[i, j]", "Y[i, j] = A[j, i]");
    square.clone().tensor("A", &[2, 2], &[1, 2, 3, 4]).gives(&[1, 3, 2, 4]);
    let Err(message) = with_matrix(square).run(&devices()[0]) else { panic!("a 2 by 3 matrix was accepted") };
    assert!(message.contains("`i` is 2") && message.contains("`j` is 3"), "{message}");
}

#[test]
fn a_subscript_is_affine_and_reads_zero_outside_the_tensor() {
    let digits = [1, 2, 3, 4, 5];
    map("f32", &digits, "X[2*i - 1]", "f32").gives(&[0, 2, 4, 0, 0]);
    map("f32", &digits, "X[len(i) - 1 - i] + 10 * X[0] + 100 * X[-1]", "f32").gives(&[15, 14, 13, 12, 11]);
    map("i32", &digits, "10 * X[(i - 1) / 2] + X[(i - 2) % 3]", "i32").gives(&[2, 13, 11, 22, 23]);
    assert_eq!(refusal("(X: f32[i]) -> Y: f32[i]", "Y[i] = X[i * i]"), ErrorKind::Index);
    assert_eq!(refusal("(X: f32[i]) -> Y: f32[i]", "Y[i] = X[i / -2]"), ErrorKind::Index);
}

#[test]
fn a_read_outside_a_tensor_gives_zero() {
    let pooled = case("(X: f32[n]) -> Y: f32[n] where w = 3", "Y[n] = sum[w](X[n + w - 1])");
    pooled.vector("X", &[-4, -3, -2, -1]).gives(&[-7, -9, -6, -3]);
    let shifted = case("(X: f32[n]) -> Y: f32[n]", "let T[n] = X[n] + 1  Y[n] = T[n + 1] + 10");
    shifted.vector("X", &[1, 2, 3]).gives(&[13, 14, 10]);
}

#[test]
fn subscripts_and_where_use_integer_scalars() {
    let strided = case(
        "(X: f32[n], step: i32, pad: u8) -> Y: f32[p] where p = (n + 2*pad - 1) / step + 1",
        "Y[p] = X[step*p - pad]",
    );
    let strided = strided.vector("X", &[1, 2, 3, 4, 5]).scalar("step", 2).scalar("pad", 1);
    strided.gives(&[0, 2, 4, 0]);
    strided.general().gives(&[0, 2, 4, 0]);
}

#[test]
fn a_scale_may_serve_a_block_of_a_reduction() {
    let scaled = case("(A: f32[m, k], S: f32[m, g]) -> Y: f32[m]", "Y[m] = sum[k](A[m, k] * S[m, k / 2])");
    with_matrix(scaled).tensor("S", &[2, 2], &[1, 10, 100, 1000]).gives(&[33, 6900]);
}

#[test]
fn a_repeated_index_is_a_diagonal() {
    let matrix = |case: Case| case.tensor("A", &[2, 2], &[1, 2, 3, 4]);
    matrix(case("(A: f32[i, i]) -> Y: f32[i]", "Y[i] = A[i, i]")).gives(&[1, 4]);
    matrix(case("(A: f32[i, j]) -> Y: f32[]", "Y[] = sum[i](A[i, i])")).gives(&[5]);
}

#[test]
fn there_are_five_reductions() {
    let reduce = |body: &str| with_matrix(case("(A: i32[m, k]) -> Y: i32[m]", &format!("Y[m] = {body}")));
    reduce("sum[k](A[m, k])").gives(&[6, 15]);
    reduce("10 * max[k](-A[m, k]) - min[k](A[m, k])").gives(&[-11, -44]);
    reduce("any[k](A[m, k] > 4)").gives(&[0, 1]);
    reduce("all[k](A[m, k] < 6)").gives(&[1, 0]);
    reduce("sum[k](A[m, 0])").gives(&[3, 12]);
}

#[test]
fn a_reduction_is_never_implied_and_never_hides_an_index() {
    let signature = "(A: f32[m, k]) -> Y: f32[m]";
    for body in ["Y[m] = A[m, k]", "Y[m] = sum[m, k](A[m, k])", "Y[m] = sum[k](max[k](A[m, k]))"] {
        assert_eq!(refusal(signature, body), ErrorKind::Index);
    }
}

#[test]
fn reductions_nest() {
    let nested = |body: &str| with_matrix(case("(A: f32[m, k]) -> Y: f32[]", &format!("Y[] = {body}")));
    nested("min[m](sum[k](A[m, k])) + 100 * sum[k](max[m](A[m, k]))").gives(&[1506]);
    nested("sum[m](sum[k](A[m, k] - min[j](A[m, j])) ^ 2)").gives(&[18]);
}

#[test]
fn an_empty_reduction_gives_its_identity() {
    let empty = |element: &str, body: &str| {
        case(&format!("(A: {element}[k]) -> Y: {element}[]"), &format!("Y[] = {body}")).sizes(&[("k", 0)])
    };
    empty("f32", "sum[k](A[k] * inf)").gives(&[0]);
    empty("f32", "max[k](A[k])").gives(&[-INF]);
    empty("f16", "min[k](A[k])").gives(&[INF]);
    empty("i32", "max[k](A[k])").gives(&[i32::MIN]);
    empty("u64", "min[k](A[k])").gives(&[u64::MAX]);
    empty("bool", "any[k](A[k])").gives(&[false]);
    empty("bool", "all[k](A[k])").gives(&[true]);
}

#[test]
fn max_and_min_pass_nan_on() {
    for reduction in ["max", "min"] {
        let case = case("(A: f32[m, k]) -> Y: f32[m]", &format!("Y[m] = {reduction}[k](A[m, k])"));
        let case = case.sizes(&[("m", 4), ("k", 100)]);
        let case = case.fill("A", |at| if at[1] == [0, 50, 99, 100][at[0] as usize] { NAN } else { 1.0 });
        case.gives(&[NAN, NAN, NAN, 1.0]);
        map("f32", &[NAN, 1.0, 1.0], &format!("{reduction}(X[i], X[(i + 1) % 3])"), "f32").gives(&[NAN, 1.0, NAN]);
    }
}

#[test]
fn a_large_scalar_times_an_index_is_divided_exactly() {
    let values = Vec::from_iter(1..=9);
    let read = |subscript: &str, scale: i64| {
        let case = case("(X: i32[n], s: i32) -> Y: i32[n]", &format!("Y[n] = X[{subscript}]"));
        case.vector("X", &values).scalar("s", scale)
    };
    read("s * n / 65536", 40_000).gives(&[1, 1, 2, 2, 3, 4, 4, 5, 5]);
    read("s * n % 7", 40_000).gives(&[1, 3, 5, 7, 2, 4, 6, 1, 3]);
    read("(s * n + 1) / 40000 + 8", -40_000).gives(&[9, 8, 7, 6, 5, 4, 3, 2, 1]);
}

#[test]
fn a_term_may_read_an_element_that_no_index_chooses() {
    let signature = "(A: f32[m, k], B: f32[n, k], S: f32[], W: f32[q]) -> C: f32[m, n]";
    let body = "C[m, n] = sum[k](((A[m, k] - B[n, k]) / S[]) ^ 2 * W[1] + W[2])";
    let case = case(signature, body).tensor("A", &[2, 2], &[4, 2, 0, 6]).tensor("B", &[1, 2], &[0, 2]);
    case.tensor("S", &[], &[2]).vector("W", &[7, 3]).gives(&[12, 12]);
}

#[test]
fn arithmetic_on_indices_is_exact_up_to_its_limit_and_refused_past_it() {
    let of_time = |value: &str, time: i64| {
        case("(s: i64) -> Y: i64[p] where p = 3", &format!("Y[p] = {value}")).scalar("s", time)
    };
    of_time("(s / 1000000 + p) % 1000", 1_100_000_000_998_000_000).gives(&[998, 999, 0]);
    of_time("(s * p - 1) % 10", -300_000_000_000_000_003).gives(&[9, 6, 3]);
    for (value, time) in [("max(s, 0) % 7", i64::MAX), ("s * s * p % 7", 1 << 31), ("s * p % 7", -1 << 59)] {
        let refusal = of_time(value, time).run(&super::devices()[0]).err().unwrap_or_default();
        assert!(refusal.contains("limit of 2^60"), "{value}: {refusal}");
    }
}
