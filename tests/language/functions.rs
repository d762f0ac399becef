//! The functions far from the middle of their ranges, and how closely `--check` holds a kernel to them there.

use super::{INF, Literal, NAN, devices, map, program, source};
use einsmith_compiler::reference::{Coverage, evaluate};
use einsmith_runtime::{Element, Number};
use itertools::iproduct;

/// A type, an expression, an argument, and the value as mpmath gives it.
const FAR_OUT: [(Element, &str, f64, f64); 14] = [
    (Element::F64, "sin(X[i])", 1e22, -0.8522008497671888),
    (Element::F32, "cos(X[i])", 1.5707963705062866, -4.371139000186241e-8),
    (Element::F32, "log1p(X[i])", 0.0009765625, 0.0009760859730554589),
    (Element::F64, "expm1(X[i])", -1e-10, -9.999999999500001e-11),
    (Element::F64, "pow(X[i], 1000.5)", 2.0, 1.5153420044823246e301),
    (Element::F32, "gelu(X[i])", -6.0, -5.9195258702261885e-09),
    (Element::F32, "gelu(X[i])", -8.0, -4.976768459417427e-15),
    (Element::F32, "gelu(X[i])", -13.5, -1.0555389862638154e-40),
    (Element::F64, "gelu(X[i])", -30.0, -1.472014178144456e-196),
    (Element::F32, "silu(X[i])", -50.0, -9.643749239819589e-21),
    (Element::F64, "sigmoid(X[i])", -720.0, 2.0322308024e-313),
    (Element::F32, "exp(X[i])", -95.0, 5.5210822770285325e-42),
    (Element::F32, "X[i] ^ -2", 3.0 * (1u128 << 64) as f64, 3.265262085617465e-40),
    (Element::F64, "X[i] ^ 5000", 1.001, 148.0428361625591),
];

/// `value` rounded to `element`, then moved this many floats away from 0.
fn moved(element: Element, value: f64, steps: u128) -> Number {
    element.decode(element.encode(value.into()) + steps)
}

#[test]
fn functions_are_within_a_few_ulp_far_out() {
    for ((element, expression, x, wanted), device) in iproduct!(FAR_OUT, devices()) {
        let case = map(&element.to_string(), &[x], expression, &element.to_string()).approximate();
        let found = case.check(&device).values[0];
        let distance = element.encode(found).abs_diff(element.encode(wanted.into()));
        assert!(distance <= 4, "{expression} at {x} is {found} on {}, {distance} ulp from {wanted:e}", device.name);
    }
}

#[test]
fn the_check_refuses_a_function_that_is_50_ulp_off() {
    for (element, expression, x, wanted) in FAR_OUT {
        let body = format!("Y[i] = {expression}  sizes {{ i = 1 }}");
        let program = program(&source(&format!("(X: {element}[i]) -> Y: {element}[i]"), &body));
        let problem = program.sizes()[0].problem(program.signature()).unwrap();
        let expected = evaluate(&program, &problem, &|_, _| x.into(), Coverage::All).unwrap().remove(0);
        let admits = |steps| expected.compare(|_| moved(element, wanted, steps)).is_ok();
        assert_eq!([admits(2), admits(50)], [true, false], "{expression} at {x}");
    }
}

#[test]
fn the_check_does_not_take_a_subnormal_result_for_an_exact_one() {
    let cases = [("X[i] ^ -2", 3.367e154, false), ("X[i] * X[i]", 3e-155, false), ("X[i] * 0.5", 1e-323, true)];
    for (expression, x, is_exact) in cases {
        let program = program(&source("(X: f64[i]) -> Y: f64[i]", &format!("Y[i] = {expression}  sizes {{ i = 1 }}")));
        let problem = program.sizes()[0].problem(program.signature()).unwrap();
        let expected = evaluate(&program, &problem, &|_, _| x.into(), Coverage::All).unwrap().remove(0);
        assert_eq!(expected.tolerance() == 0.0, is_exact, "{expression}");
    }
}

#[test]
fn kernels_stay_inside_the_bounds_of_the_check_over_the_whole_range() {
    let functions =
        ["exp", "expm1", "log", "log1p", "sqrt", "rsqrt", "sin", "cos", "erf", "tanh", "sigmoid", "silu", "gelu"]
            .map(|name| format!("{name}(X[i])"));
    let powers = [-9, -2, 3, 70].map(|exponent| format!("X[i] ^ {exponent}"));
    let others = ["pow(X[i], X[i - 1])", "sin(X[i] / 3)", "sign(X[i])", "ceil(X[i])"].map(str::to_owned);
    let all = Vec::from_iter(functions.iter().chain(&powers).chain(&others));
    let chosen = all.iter().enumerate().fold("0".to_owned(), |rest, (j, it)| format!("select(j == {j}, {it}, {rest})"));
    let types = [(Element::F64, "f64"), (Element::F32, "f32"), (Element::F32, "f16"), (Element::F32, "bf16")];
    for ((from, to), device) in iproduct!(types, devices()) {
        let case = super::case(&format!("(X: {from}[i]) -> Y: {to}[j, i]"), &format!("Y[j, i] = {chosen}"));
        let case = case.sizes(&[("i", 4096), ("j", all.len() as i64)]).approximate();
        case.draw("X", move |random| match [0.0, 2.0, 16.0, 40.0, 110.0, 760.0][random.usize(..6)] {
            0.0 if random.u8(..50) == 0 => [INF, -INF, NAN, 0.0][random.usize(..4)].into(),
            0.0 => from.decode(random.u128(..)),
            limit => (limit * (2.0 * random.f64() - 1.0)).into(),
        })
        .check(&device);
    }
}

#[test]
fn sign_ceil_pow_rsqrt_and_pi_are_exact_where_they_can_be() {
    map("f32", &[-2.5, -0.0, 0.25, INF, NAN], "sign(X[i])", "f32").gives(&[-1.0, 0.0, 1.0, 1.0, NAN]);
    map("f32", &[-2.5, 3.0, 0.25, -INF, NAN], "ceil(X[i])", "f32").gives(&[-2.0, 3.0, 1.0, -INF, NAN]);
    map("i64", &[i64::MIN, 0, 7], "sign(X[i]) * 10 + ceil(X[i]) % 8", "i32").gives(&[-10, 0, 17]);
    map("i32", &[0, 5, 19, 30], "pow(3, X[i])", "i64").gives(&[1, 243, 3i64.pow(19), 3i64.pow(30)]);
    map("f32", &[4.0, 0.0, -1.0], "pow(X[i], -0.5)", "f32").gives(&[0.5, INF, NAN]);
    map("f32", &[4.0, -0.0, INF], "rsqrt(X[i])", "f32").gives(&[0.5, -INF, 0.0]);
    map("f64", &[2.0], "X[i] * pi", "f64").gives(&[std::f64::consts::TAU]);
    super::case("(pi: f32) -> Y: f32[]", "let mean = pi + 1  Y = mean").scalar("pi", 3).gives(&[4]);
}

#[test]
fn gelu_is_short_only_as_a_factor_of_what_is_rounded_to_16_bits() {
    let device = crate::support::TestDevice::named("sim:sm_90a");
    let divides = |expression, to| {
        let plan = map("f32", &[-8.0], expression, to).approximate().check(&device).plan;
        plan.llvm_ir().unwrap().contains("fdiv")
    };
    assert!(!divides("gelu(X[i])", "bf16") && !divides("f16(-gelu(X[i]) * 3)", "f32"));
    assert!(divides("gelu(X[i])", "f32") && divides("gelu(X[i]) + 5e-15", "bf16"));
}
