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
fn a_let_on_its_way_to_a_float_does_not_wrap_unless_it_has_a_narrow_type() {
    let through =
        |result: &str, body: &str| case(&format!("(X: i32[k]) -> y: {result}[]"), body).vector("X", &[1 << 30; 4]);
    through("f64", "let s[] = sum[k](X[k])  y[] = s / len(k)").gives(&[1 << 30]);
    through("f64", "let d[k] = 2 * X[k]  let s[] = max[k](d[k])  let big[] = s > 0  y[] = select(big, s, 0)")
        .gives(&[1i64 << 31]);
    through("f64", "let s[] = sum[k](X[k])  let t: i64[] = s  y[] = t / len(k)").gives(&[1 << 30]);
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

#[test]
fn a_choice_between_an_integer_and_a_float_does_not_round_an_integer_result() {
    let odd = (1 << 24) + 1;
    for value in ["max(X[i], f32(5))", "min(X[i], inf)", "select(i == 0, X[i], 0.5)"] {
        map("i32", &[odd], value, "i32").gives(&[odd]);
    }
    map("i32", &[odd], "max(X[i], 0.5) == X[i]", "bool").gives(&[true]);
}

#[test]
fn a_signed_integer_beside_a_u64_keeps_its_sign_on_the_way_to_a_float() {
    let mixed = |signed: &str, value: &str, result: &str, unsigned: u64| {
        let signature = format!("(A: {signed}[i], B: u64[i]) -> Y: {result}[i]");
        case(&signature, &format!("Y[i] = {value}")).vector("A", &[-7, -7]).vector("B", &[unsigned; 2])
    };
    for signed in ["i8", "i32", "i64"] {
        mixed(signed, "A[i] + B[i]", "f64", 5).gives(&[-2, -2]);
        mixed(signed, "sum[k](A[k] * B[k])", "f32", 5).gives(&[-70, -70]);
        mixed(signed, "select(i > 0, A[i], B[i])", "f64", 1 << 63).gives(&[2f64.powi(63), -7.0]);
        mixed(signed, "A[i + 1] else B[i]", "f64", 5).gives(&[-7, 5]);
        mixed(signed, "A[i] + B[i]", "u64", 5).gives(&[u64::MAX - 1; 2]);
        mixed(signed, "u8(A[i] + B[i])", "f32", 5).gives(&[254, 254]);
    }
}

/// An `i64` result widens its statement whatever the ranges of the values, so it judges what the compiler infers from them.
#[test]
fn random_arithmetic_gives_a_float_the_value_that_it_gives_an_i64() {
    fn expression(random: &mut fastrand::Rng, depth: u32) -> String {
        if depth == 0 {
            return ["A[i]", "B[i]", "A[i]", "B[i]", "sum[k](A[k])", "max[k](B[k])", "3", "40000"][random.usize(..8)]
                .into();
        }
        let [a, b] = [depth - 1, random.u32(..depth)].map(|depth| expression(random, depth));
        match random.u32(..7) {
            choice @ 0..4 => format!("({a} {} {b})", ["+", "-", "*", "*"][choice as usize]),
            4 => format!("max({a}, {b})"),
            5 => format!("abs({a} - B[i])"),
            _ => format!("select({a} < {b}, {a}, A[i])"),
        }
    }
    let types =
        [("i8", -128, 127), ("u8", 0, 255), ("i16", -32768, 32767), ("u16", 0, 65535), ("i32", i32::MIN, i32::MAX)];
    let cpu = TestDevice::named("cpu");
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let [(a, a_low, a_high), (b, b_low, b_high)] = [(); 2].map(|()| types[random.usize(..types.len())]);
        let value = format!("{} * A[i]", expression(&mut random, 2));
        let [float, integer] = ["f64", "i64"].map(|result| {
            let program = case(&format!("(A: {a}[i], B: {b}[i]) -> Y: {result}[i]"), &format!("Y[i] = {value}"));
            let program = program.vector("A", &[a_low, a_low, a_high, a_high, a_high]);
            program.vector("B", &[b_low, b_high, b_low, b_high, 1]).approximate().check(&cpu).reals()
        });
        assert_eq!(float, integer, "{value} of {a} and {b}");
    }
}
