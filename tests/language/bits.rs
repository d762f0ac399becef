//! `//`, `%`, `&`, `|`, `<<` and `>>`. The answers are Python's, and NumPy's where Python has none.

use super::{Literal, case, devices, map, refusal};
use einsmith_compiler::program::ErrorKind;
use einsmith_runtime::{Element, Number};
use itertools::iproduct;

fn pairs<N: Into<Number> + Copy>(of: &str, a: &[N], operator: &str, b: &[N]) -> crate::support::Case {
    let signature = format!("(A: {of}[i], B: {of}[i]) -> Y: {of}[i]");
    case(&signature, &format!("Y[i] = A[i] {operator} B[i]")).vector("A", a).vector("B", b)
}

#[test]
fn a_quotient_rounds_down_and_a_remainder_has_the_sign_of_the_divisor() {
    let (a, b) = ([7, -7, 7, -7, -6, 0, 5, i32::MIN, i32::MIN], [2, 2, -2, -2, 3, -4, 0, -1, i32::MAX]);
    pairs("i32", &a, "//", &b).gives(&[3, -4, -4, 3, -2, 0, 0, i32::MIN, -2]);
    pairs("i32", &a, "%", &b).gives(&[1, 1, -1, -1, 0, 0, 0, 0, i32::MAX - 1]);
    pairs("u64", &[u64::MAX, 9], "//", &[10, 0]).gives(&[u64::MAX / 10, 0]);
    map("u64", &[u64::MAX, 1 << 63, 4], "X[i] % len(i)", "i32").gives(&[0, 2, 1]);
    map("i32", &[0; 3], "-7 // 2 * 100 + 7 % -2 * 10 + 1 // 0 + i", "i32").gives(&[-410, -409, -408]);
}

#[test]
fn a_shift_past_the_width_or_by_a_negative_count_leaves_only_the_sign() {
    let (a, counts) = ([3, -8, 1, 5, -5, 5, -5], [4, 1, 31, 32, 32, -1, -1]);
    pairs("i32", &a, "<<", &counts).gives(&[48, -16, i32::MIN, 0, 0, 0, 0]);
    pairs("i32", &a, ">>", &counts).gives(&[0, -4, 0, 0, -1, 0, -1]);
    pairs("u32", &[u32::MAX; 3], ">>", &[1, 31, 32]).gives(&[u32::MAX / 2, 1, 0]);
    map("u64", &[u64::MAX; 2], "X[i] >> 60 + i", "i32").gives(&[15, 7]);
}

#[test]
fn the_operators_bind_as_in_python() {
    map("i32", &[5, 6], "X[i] | 8 & 12 << 1 - 1", "i32").gives(&[13, 14]);
    map("i32", &[5, 6], "X[i] & 1 == 1", "bool").gives(&[1, 0]);
    map("i32", &[5, 6], "-X[i] // 4 * 3 % 4", "i32").gives(&[2, 2]);
    map("i32", &[1, 2, 3], "select((X[i] > 1) & (X[i] < 3) | (i == 0), 7, 0)", "i32").gives(&[7, 7, 0]);
}

#[test]
fn arithmetic_on_indices_keeps_its_meaning() {
    map("i32", &[0; 6], "i / 2 % 2 * 10 + i // 4", "i32").gives(&[0, 0, 10, 10, 1, 1]);
    map("i32", &[1, 2, 3, 4], "X[i // 2] + 10 * X[i >> 1] + 100 * X[i & 1]", "i32").gives(&[111, 211, 122, 222]);
    let by_scalar = case("(s: i32) -> Y: i32[i] where i = 4", "Y[i] = i % s");
    by_scalar.clone().scalar("s", -3).gives(&[0, -2, -1, 0]);
    by_scalar.scalar("s", 0).gives(&[0; 4]);
}

#[test]
fn packed_weights_are_unpacked_inside_a_product() {
    let body = "Y[n] = sum[k](X[k] * ((W[n, k / 8] >> (4 * (k % 8))) & 15))";
    let product = case("(X: f32[k], W: i32[n, w]) -> Y: f32[n]", body).tensor("W", &[2, 2], &[0x7654_3210, 9, -1, -2]);
    product.vector("X", &[1, 1, 1, 1, 1, 1, 1, 10, 100]).gives(&[991, 1655]);
}

#[test]
fn a_shift_wraps_only_where_it_ends_in_an_integer() {
    map("i32", &[15, 7], "(X[i] << 28) >> 28", "i32").gives(&[-1, 7]);
    map("i32", &[15, 7], "(X[i] << 28) >> 28", "f32").gives(&[15, 7]);
    map("i32", &[15, 7], "i32(X[i] << 28) >> 28", "f32").gives(&[-1, 7]);
}

#[test]
fn kernels_agree_with_the_reference_on_any_bits() {
    let chosen = ["//", "%", "&", "|", "<<", ">>"]
        .iter()
        .enumerate()
        .fold("0".to_owned(), |rest, (j, operator)| format!("select(j == {j}, A[i] {operator} B[i], {rest})"));
    for (of, device) in iproduct!([Element::I8, Element::I32, Element::U32, Element::I64, Element::U64], devices()) {
        let any = move |rng: &mut fastrand::Rng| of.decode((rng.i64(..) >> rng.u32(..64)) as u128);
        let all = case(&format!("(A: {of}[i], B: {of}[i]) -> Y: {of}[j, i]"), &format!("Y[j, i] = {chosen}"));
        all.sizes(&[("i", 1003), ("j", 6)]).draw("A", any).draw("B", any).check(&device);
    }
}

#[test]
fn floats_are_refused() {
    for value in ["X[i] % 2", "2 // X[i]", "X[i] & 1", "i / 2 // 3", "i << 0.5"] {
        assert_eq!(refusal("(X: f32[i]) -> Y: f32[i]", &format!("Y[i] = {value}")), ErrorKind::Type);
    }
}
