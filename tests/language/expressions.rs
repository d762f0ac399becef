//! Operators, functions, literals and names.

use super::{INF, Literal, NAN, case, devices, map, refusal};
use einsmith_compiler::program::ErrorKind;
use einsmith_runtime::Number::Complex;
use itertools::Itertools;

/// One element for each of `expressions`, in which `x` is a scalar, so that one kernel tries them all.
fn each(element: &str, expressions: &[&str], result: &str) -> crate::support::Case {
    let choices = expressions.iter().enumerate().map(|(n, expression)| format!("select(n == {n}, {expression}, 0)"));
    let signature = format!("(x: {element}) -> Y: {result}[n] where n = {}", expressions.len());
    case(&signature, &format!("Y[n] = {}", choices.format(" + ")))
}

#[test]
fn operators_bind_as_in_mathematics() {
    let (expressions, answers): (Vec<_>, Vec<_>) = [
        ("1 + x * 2", 9.0),
        ("(1 + x) * 2", 10.0),
        ("10 - x - 1", 5.0),
        ("32 / x / 2", 4.0),
        ("-x^2", -16.0),
        ("(-x)^2", 16.0),
        ("2 * x^3", 128.0),
        ("x^-1", 0.25),
        ("x^0", 1.0),
        ("x - -x", 8.0),
        ("-2^2 + x", 0.0),
        ("x + 1 > 2 * 2", 1.0),
        ("not x < 1 and x < 1", 0.0),
        ("x > 1 or x > 1 and x < 1", 1.0),
    ]
    .into_iter()
    .unzip();
    each("f32", &expressions, "f32").scalar("x", 4).gives(&answers);
    assert_eq!(refusal("(x: f32) -> Y: f32[]", "Y[] = x ^ 0.5"), ErrorKind::Type);
}

#[test]
fn comparisons_give_bool_and_only_inequality_holds_of_nan() {
    let bits = ["<", "<=", "==", "!=", ">=", ">"]
        .iter()
        .fold("0".to_owned(), |bits, sign| format!("2 * ({bits}) + (X[i] {sign} 2)"));
    map("f32", &[1.0, 2.0, 3.0, NAN], &bits, "i32").gives(&[0b110100, 0b011010, 0b000111, 0b000100]);
    map("i32", &[-1, 0, 2], "X[i]", "bool").gives(&[true, false, true]);
    assert_eq!(refusal("(x: f32) -> Y: f32[]", "Y[] = select(x, 1, 2)"), ErrorKind::Type);
}

#[test]
fn the_branch_that_select_does_not_take_has_no_effect() {
    map("f32", &[0, 4], "select(X[i] == 0, 7, 1 / X[i] + log(X[i]) * 0)", "f32").gives(&[7.0, 0.25]);
}

#[test]
fn functions_have_their_textbook_values() {
    let (expressions, answers): (Vec<_>, Vec<f64>) = [
        ("exp(x)", 1.648_721_270_700_128_2),
        ("log(x)", -std::f64::consts::LN_2),
        ("sqrt(x)", std::f64::consts::FRAC_1_SQRT_2),
        ("erf(x)", 0.520_499_877_813_046_5),
        ("tanh(x)", 0.462_117_157_260_009_74),
        ("sigmoid(x)", 0.622_459_331_201_854_6),
        ("silu(x)", 0.311_229_665_600_927_3),
        // The form with tanh gives 0.345714.
        ("gelu(x)", 0.345_731_230_637_006_56),
    ]
    .into_iter()
    .unzip();
    for ((element, tolerance), device) in [("f32", 3e-7), ("f64", 6e-16)].into_iter().cartesian_product(devices()) {
        let found = each(element, &expressions, element).scalar("x", 0.5).approximate().check(&device).reals();
        assert!(found.iter().zip(&answers).all(|(a, b)| (a - b).abs() <= tolerance * b.abs()), "{found:?}");
    }
}

#[test]
fn the_exact_functions_are_exact() {
    let halves = [-2.5, -1.5, -0.25, 0.5, 1.5, 2.5];
    map("f32", &halves, "round(X[i])", "f32").gives(&[-2, -2, 0, 0, 2, 2]);
    map("f32", &halves, "floor(X[i])", "f32").gives(&[-3, -2, -1, 0, 1, 2]);
    let expressions = ["abs(x)", "relu(x)", "relu(-x)", "min(x, 1)", "max(x, 1)", "conj(x)", "real(x)", "imag(x)"];
    for element in ["f32", "i32"] {
        each(element, &expressions, element).scalar("x", -3).gives(&[3, 0, 3, -3, 1, -3, -3, 0]);
    }
}

#[test]
fn complex_values_have_parts_a_conjugate_and_no_order() {
    let expressions = ["conj(x)", "real(x)", "imag(x)", "abs(x)", "x * 1j", "x ^ 2", "(x + 1 - 2j) / 2"];
    let answers = [(3, -4), (3, 0), (4, 0), (5, 0), (-4, 3), (-7, 24), (2, 1)];
    let answers = answers.map(|(re, im)| Complex(re.into(), im.into()));
    each("c64", &expressions, "c64").scalar("x", Complex(3.0, 4.0)).gives(&answers);
    for body in ["Y[] = x", "Y[] = select(x < 1, 1, 2)", "Y[] = abs(relu(x))"] {
        assert_eq!(refusal("(x: c64) -> Y: f32[]", body), ErrorKind::Type);
    }
}

#[test]
fn literals_are_written_as_in_python() {
    let expressions = ["4_096", ".5", "2.", "25e-2", "1E+2", "inf", "-inf", "nan", "true", "1 / 4"];
    each("f32", &expressions, "f32").gives(&[4096.0, 0.5, 2.0, 0.25, 100.0, INF, -INF, NAN, 1.0, 0.25]);
}

#[test]
fn an_index_and_an_extent_are_integers() {
    let masked = case("(x: f32) -> Y: f32[i, j]", "Y[i, j] = select(j <= i, 10 * len(j) + i, -inf)");
    masked.sizes(&[("i", 2), ("j", 3)]).gives(&[30.0, -INF, -INF, 31.0, 31.0, -INF]);
    map("f32", &[0; 4], "i / 2 + 10 * (i % 3)", "f32").gives(&[0.0, 10.5, 21.0, 1.5]);
}

#[test]
fn a_declared_name_hides_a_built_in_one() {
    let hiding = case(
        "(inf: f32, exp: f32[nan], sum: f32[nan], sizes: f32[]) -> max: f32[nan]",
        "let len[nan] = exp[nan] + sum[nan]  max[nan] = len[nan] * inf + nan + sizes",
    );
    hiding
        .scalar("inf", 10)
        .vector("exp", &[1, 2])
        .vector("sum", &[3, 4])
        .tensor("sizes", &[], &[100])
        .gives(&[140, 161]);
}
