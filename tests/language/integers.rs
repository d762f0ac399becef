//! Where integer arithmetic wraps and where it does not, and comparisons across types.

use super::{Literal, case, map};
use crate::support::{TestDevice, all_devices};

#[test]
fn the_mean_of_twelve_million_bytes_does_not_wrap() {
    let mean = case("(A: u8[k]) -> y: f64[]", "y[] = sum[k](A[k]) / len(k)");
    let mean = mean.sizes(&[("k", 12_000_000)]).strides("A", &[0]).fill("A", |_| 200);
    assert_eq!(mean.check(&TestDevice::named("cpu")).reals(), [200.0]);
}

#[test]
fn arithmetic_on_its_way_to_a_float_does_not_wrap() {
    let large = 1 << 30;
    map("i32", &[large], "X[i] * 4", "f64").gives(&[1i64 << 32]);
    map("i32", &[i32::MIN], "abs(X[i])", "f32").gives(&[1i64 << 31]);
    map("i32", &[large], "X[i] * 4 + i", "c64").gives(&[1i64 << 32]);
    map("u16", &[1 << 15], "X[i] ^ 4", "f32").gives(&[1i64 << 60]);
    map("u32", &[1], "X[i] - 2", "f32").gives(&[-1]);
    map("u32", &[1], "abs(X[i] - 3)", "f32").gives(&[2]);
    map("u32", &[3u32 << 30], "X[i] * X[i]", "f64").gives(&[9u64 << 60]);
    map("i32", &[large], "max(X[i] * 2, 0)", "f64").gives(&[1i64 << 31]);
    map("i32", &[large], "select(X[i] * 2 > 0, 1, 2)", "f32").gives(&[1]);
    // The quotient is a float, whatever it is stored in.
    map("i32", &[large], "X[i] * 4 / 8", "i32").gives(&[1 << 29]);
    case("(X: i32[k]) -> y: f32[]", "y[] = sum[k](X[k])").vector("X", &[large; 8]).gives(&[1i64 << 33]);
    case("(X: i32[k]) -> y: f64[]", "y[] = max[k](X[k]) - min[k](X[k])")
        .vector("X", &[large, -large])
        .gives(&[1i64 << 31]);
}

#[test]
fn a_let_on_its_way_to_a_float_does_not_wrap_unless_it_has_a_type() {
    let through =
        |result: &str, body: &str| case(&format!("(X: i32[k]) -> y: {result}[]"), body).vector("X", &[1 << 30; 4]);
    through("f64", "let s[] = sum[k](X[k])  y[] = s / len(k)").gives(&[1 << 30]);
    through("f64", "let d[k] = 2 * X[k]  let s[] = max[k](d[k])  let big[] = s > 0  y[] = select(big, s, 0)")
        .gives(&[1i64 << 31]);
    through("f64", "let s: i32[] = sum[k](X[k])  y[] = s").gives(&[0]);
    through("i32", "let s[] = sum[k](X[k])  let mean[] = s / 4  y[] = s + i32(mean)").gives(&[1 << 30]);
}

#[test]
fn arithmetic_that_ends_in_an_integer_wraps() {
    map("i32", &[1 << 30], "i32(X[i] * 4)", "f64").gives(&[0]);
    map("i32", &[1 << 30], "i32(X[i] * 2) * 2", "f64").gives(&[-1i64 << 32]);
    map("u32", &[1], "u32(X[i] - 2)", "f64").gives(&[u32::MAX]);
    map("i32", &[1 << 30], "max(X[i] * 2, 0)", "i32").gives(&[0]);
    case("(X: i32[k]) -> y: i32[]", "y[] = sum[k](X[k])").vector("X", &[1 << 30; 5]).gives(&[1 << 30]);
}

#[test]
fn long_products_of_bytes_keep_their_matrix_instruction() {
    for (element, value, length) in [("i8", -128, 140_032), ("u8", 255, 40_000)] {
        let signature = format!("(A: {element}[m, k], B: {element}[n, k]) -> C: f64[m, n]");
        let product = case(&signature, "C[m, n] = sum[k](A[m, k] * B[n, k])");
        let product =
            product.sizes(&[("m", 2), ("n", 2), ("k", length)]).fill("A", move |_| value).fill("B", move |_| value);
        for device in all_devices() {
            let atom = device.target.mma.iter().find(|atom| atom.a.element.to_string() == element);
            let schedule = atom.map_or(String::new(), |atom| format!("instruction({}) split_k(1)", atom.family));
            let found = product.clone().schedule(schedule).check(&device).reals();
            assert_eq!(found, [(value * value * length) as f64; 4], "on {}", device.name);
        }
    }
}

#[test]
fn a_product_of_bytes_that_cannot_overflow_is_summed_in_i32_alone() {
    let product = case("(A: i8[m, k], B: i8[n, k]) -> C: f32[m, n]", "C[m, n] = sum[k](A[m, k] * B[n, k])");
    let product = product.sizes(&[("m", 64), ("n", 64), ("k", 64)]);
    for (case, has_runs) in [(product.clone(), false), (product.general(), true)] {
        let plan = case.check(&TestDevice::named("sim:sm_80")).plan;
        assert!(plan.uses_matrix_instruction());
        assert_eq!(plan.explain().contains("runs of"), has_runs, "{}", plan.explain());
    }
}

#[test]
fn signed_and_unsigned_integers_compare_by_value() {
    let (signed, unsigned) = ([-1, 1, 5, i64::MIN, -1, i64::MAX], [5, 1 << 63, 5, 1 << 63, u64::MAX, 3]);
    let pairs = || signed.iter().zip(unsigned).map(|(&a, b)| (i128::from(a), i128::from(b)));
    let both = |expression: &str, result: &str| {
        let signature = format!("(S: i64[i], U: u64[i]) -> Y: {result}[i]");
        case(&signature, &format!("Y[i] = {expression}")).vector("S", &signed).vector("U", &unsigned)
    };
    type Test = fn(&i128, &i128) -> bool;
    let tests: [(&str, Test); 6] =
        [("<", i128::lt), ("<=", i128::le), (">", i128::gt), (">=", i128::ge), ("==", i128::eq), ("!=", i128::ne)];
    for (sign, holds) in tests {
        let expected = Vec::from_iter(pairs().map(|(a, b)| holds(&a, &b)));
        both(&format!("S[i] {sign} U[i]"), "bool").gives(&expected);
        both(&format!("S[i] + 0 {sign} U[i]"), "bool").gives(&expected);
    }
    both("max(S[i], U[i])", "u64").gives(&Vec::from_iter(pairs().map(|(a, b)| a.max(b) as u64)));
    both("min(U[i], S[i])", "i64").gives(&Vec::from_iter(pairs().map(|(a, b)| a.min(b) as i64)));
    map("i32", &[-1], "X[i] < u64(5)", "bool").gives(&[true]);
    map("i8", &[-1], "X[i] < 9_223_372_036_854_775_808", "bool").gives(&[true]);
    map("u64", &[1u64 << 63], "X[i] > -1 and X[i] > i", "bool").gives(&[true]);
}

#[test]
fn an_integer_is_not_rounded_to_be_compared_with_a_float() {
    map("i32", &[(1 << 24) + 1], "X[i] > f32(16_777_216)", "bool").gives(&[true]);
    map("u32", &[(1 << 24) + 1], "X[i] == 16_777_216.0", "bool").gives(&[false]);
}
