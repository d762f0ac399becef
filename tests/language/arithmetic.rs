//! Promotion, rounding and precision.

use super::{INF, Literal, NAN, case, map};
use crate::support::{Case, TestDevice};
use einsmith_runtime::Number::Complex;

/// One more than the last of the integers that `f32` holds without gaps.
const ODD: i32 = (1 << 24) + 1;

#[test]
fn complex_beats_float_and_float_beats_integer() {
    let mixed = |a: &str, b: &str, result: &str| case(&format!("(a: {a}, b: {b}) -> Y: {result}[]"), "Y[] = a + b");
    mixed("i64", "f16", "f32").scalar("a", 3).scalar("b", 0.5).gives(&[3.5]);
    mixed("i32", "f32", "i32").scalar("a", ODD).scalar("b", 0).gives(&[ODD - 1]);
    mixed("i32", "f64", "i32").scalar("a", ODD).scalar("b", 0).gives(&[ODD]);
    mixed("f32", "c64", "c64").scalar("a", 1.5).scalar("b", Complex(1.0, 2.0)).gives(&[Complex(2.5, 2.0)]);
    mixed("u32", "i32", "f32").scalar("a", 1).scalar("b", -3).gives(&[-2]);
    let parts = case("(a: f64, b: c64) -> Y: f32[]", "Y[] = real(a + b - 1)");
    parts.scalar("a", 2f64.powi(-40)).scalar("b", 1).gives(&[2f64.powi(-40)]);
}

#[test]
fn a_literal_follows_the_other_side() {
    map("f64", &[0.1], "X[i] == 0.1", "bool").gives(&[true]);
    map("f32", &[0.1], "X[i] == 0.1", "bool").gives(&[true]);
    map("u32", &[u32::MAX], "X[i] + 1 == 0", "bool").gives(&[true]);
    map("i32", &[3], "X[i] * 0.5", "f32").gives(&[1.5]);
}

#[test]
fn narrow_types_are_computed_in_f32_or_i32() {
    map("f16", &[60000], "X[i] * X[i] / X[i]", "f16").gives(&[60000]);
    map("bf16", &[256], "X[i] + 1 - X[i]", "bf16").gives(&[1]);
    map("i8", &[-128, 100], "X[i] * X[i]", "f32").gives(&[16384, 10000]);
    map("u8", &[1], "X[i] - 2", "f32").gives(&[-1]);
    map("bool", &[true], "X[i] + X[i]", "u8").gives(&[2]);
}

#[test]
fn a_wider_result_of_the_same_kind_widens_the_whole_statement() {
    map("f32", &[ODD - 1], "X[i] + 1", "f64").gives(&[ODD]);
    map("i32", &[1 << 30], "X[i] * 4", "i64").gives(&[1i64 << 32]);
}

#[test]
fn a_scaled_sum_of_bytes_is_exact() {
    // In `f32`, the sum would pass 2^24 on the way and lose its last digits.
    let scaled = case("(scale: f32, A: i8[k], B: i8[k]) -> Y: f32[]", "Y[] = scale * sum[k](A[k] * B[k])");
    let sign = |at: &[i64]| if at[0] <= 100_000 { 127 } else { -127 };
    scaled.sizes(&[("k", 200_001)]).scalar("scale", 0.5).fill("A", |_| 127).fill("B", sign).gives(&[8064.5]);
}

#[test]
fn division_gives_a_float() {
    map("i32", &[7, -7], "X[i] / 2", "f32").gives(&[3.5, -3.5]);
    map("i32", &[1, -1, 0], "X[i] / (X[i] - X[i])", "f32").gives(&[INF, -INF, NAN]);
}

#[test]
fn integers_wrap() {
    map("i32", &[i32::MAX, -1], "X[i] + 1", "i32").gives(&[i32::MIN, 0]);
    map("i32", &[i32::MIN], "abs(X[i])", "i32").gives(&[i32::MIN]);
    map("u64", &[0, u64::MAX], "X[i] * X[i] - 1", "u64").gives(&[u64::MAX, 0]);
    map("i32", &[200, -129], "X[i]", "i8").gives(&[-56, 127]);
    map("i32", &[-1, 65537], "u16(X[i])", "f32").gives(&[65535, 1]);
}

#[test]
fn a_cast_and_the_store_round_to_nearest_even() {
    map("f32", &[2049, 2051, 65520], "X[i]", "f16").gives(&[2048.0, 2052.0, INF]);
    map("f32", &[257, 259], "bf16(X[i]) + 0.5", "f32").gives(&[256.5, 260.5]);
    map("f32", &[17, 19], "f8e4m3(X[i])", "f32").gives(&[16, 20]);
    // Rounding to `f32` first would make a tie of this, and then 2048.
    map("f64", &[2049.0 + 1e-9], "X[i]", "f16").gives(&[2050]);
}

#[test]
fn a_float_becomes_an_integer_by_truncating_and_saturating() {
    let floats = [-1.9, 1.9, 1e30, -INF, NAN];
    map("f32", &floats, "X[i]", "i8").gives(&[-1, 1, 127, -128, 0]);
    map("f32", &floats, "u32(X[i])", "f64").gives(&[0, 1, u32::MAX, 0, 0]);
    map("f64", &floats, "X[i]", "i64").gives(&[-1, 1, i64::MAX, i64::MIN, 0]);
}

#[test]
fn eight_bit_floats_saturate() {
    for (element, largest) in [("f8e4m3", 448.0), ("f8e5m2", 57344.0), ("f8e4m3fnuz", 240.0), ("f8e5m2fnuz", 57344.0)] {
        let least = if element == "f8e5m2" { -INF } else { -largest };
        map("f32", &[1e9, -INF, NAN], "X[i]", element).gives(&[largest, least, NAN]);
    }
}

#[test]
fn f8e5m2_keeps_an_infinity_from_every_type() {
    for from in ["f8e5m2", "f16", "bf16", "f32", "f64"] {
        map(from, &[INF, -INF, 57344.0], "X[i] * 2", "f8e5m2").gives(&[INF, -INF, 57344.0]);
    }
    map("f64", &[1e300, 0.0], "select(X[i] > 0, X[i], -inf)", "f8e5m2").gives(&[57344.0, -INF]);
}

#[test]
fn a_let_keeps_its_wide_type_unless_it_declares_one() {
    let through = |declaration: &str| {
        case("(X: bf16[i]) -> Y: f32[i]", &format!("let T{declaration}[i] = X[i] + 1  Y[i] = T[i]")).vector("X", &[256])
    };
    through("").gives(&[257]);
    through(": bf16").gives(&[256]);
}

fn product(element: &str, body: &str) -> Case {
    let signature = format!("(A: {element}[m, k], B: {element}[n, k]) -> C: f32[m, n]");
    case(&signature, body).sizes(&[("m", 64), ("n", 64), ("k", 64)])
}

#[test]
fn a_computed_factor_reaches_a_narrow_instruction_only_when_asked() {
    // This target has no wide matrix instruction, which could take the factor as it is.
    let device = TestDevice::named("sim:sm_89");
    let unasked = product("bf16", "C[m, n] = sum[k]((A[m, k] + 256) * B[n, k])").check(&device).plan;
    assert!(!unasked.uses_matrix_instruction());
    assert!(unasked.explain().contains("cast"), "{}", unasked.explain());
    for body in [
        "C[m, n] = sum[k](bf16(A[m, k] + 256) * B[n, k])",
        "let T: bf16[m, k] = A[m, k] + 256  C[m, n] = sum[k](T[m, k] * B[n, k])",
    ] {
        assert!(product("bf16", body).check(&device).plan.uses_matrix_instruction(), "{body}");
    }
}

#[test]
fn only_precision_tf32_lets_f32_products_use_less() {
    let statement = "C[m, n] = sum[k](A[m, k] * B[n, k])";
    let fine = |case: Case| case.fill("A", |_| 1.0 + 2f64.powi(-14)).fill("B", |_| 1);
    fine(product("f32", statement)).gives(&[64.0 + 2f64.powi(-8); 64 * 64]);
    let allowed = fine(product("f32", &format!("precision tf32  {statement}"))).approximate();
    assert_eq!(allowed.check(&TestDevice::named("sim:sm_80")).reals(), [64.0; 64 * 64]);
}

#[test]
fn a_scalar_of_zero_makes_its_product_zero() {
    let scaled = |body: &str, beta: f64| {
        let case = case("(beta: f32, C: f32[i]) -> Y: f32[i]", &format!("Y[i] = 1 + {body}"));
        case.scalar("beta", beta).vector("C", &[NAN, INF, 3.0])
    };
    for body in ["beta * C[i]", "2 * C[i] * -beta / C[i]", "sum[k](C[k] * beta)", "beta * max[k](C[k])"] {
        scaled(body, 0.0).general().gives(&[1, 1, 1]);
    }
    scaled("beta * C[i]", 2.0).gives(&[NAN, INF, 7.0]);
    scaled("0 * C[i]", 0.0).gives(&[NAN, NAN, 1.0]);
}

#[test]
fn a_cast_saturates_if_its_operand_is_a_float_however_it_became_one() {
    map("i16", &[300, -300, 5], "i8(f32(X[i]))", "i8").gives(&[127, -128, 5]);
    map("i16", &[300, -300, 5], "i8(i32(X[i]))", "i8").gives(&[44, -44, 5]);
    map("i8", &[-2, 2], "f32(X[i])", "u8").gives(&[0, 2]);
    case("(X: i8[k]) -> Y: i32[]", "Y[] = sum[k](u8(f32(X[k])))").vector("X", &[-2, 3]).gives(&[3]);
}

#[test]
fn a_float_that_no_operand_gives_a_width_is_as_wide_as_the_contractions() {
    let through_let = |value: &str| case("(X: f64[i]) -> Y: f64[i]", &format!("let T[i] = {value}  Y[i] = T[i]"));
    through_let("0.1").vector("X", &[1]).gives(&[0.1]);
    through_let("X[i] * (1 / len(i))").vector("X", &[1, 1, 1]).gives(&[1.0 / 3.0; 3]);
    map("f64", &[0.1], "X[i] == select(i == 0, 0.1, 0.2)", "bool").gives(&[true]);
    map("f32", &[0.1], "X[i] == select(i == 0, 0.1, 0.2)", "bool").gives(&[true]);
}

#[test]
fn a_narrow_signed_value_keeps_its_sign_beside_an_unsigned_one() {
    case("(a: u32, b: i16) -> Y: f32[]", "Y[] = a * b").scalar("a", 3).scalar("b", -1).gives(&[-3]);
    case("(a: u32, b: i8) -> Y: bool[]", "Y[] = a > b").scalar("a", 3).scalar("b", -1).gives(&[true]);
}

#[test]
fn a_power_of_a_zero_scalar_is_a_zero_factor() {
    case("(b: f32, X: f32[i]) -> Y: f32[i]", "Y[i] = b ^ 2 * X[i]").scalar("b", 0).vector("X", &[NAN]).gives(&[0]);
}
