//! The source that is derived from the examples: that it checks, what it says, and what is refused.

use super::call::{Call, checked, derived};
use einsmith_compiler::program::{DeriveError, Program, Source, check};
use einsmith_runtime::Kind;
use fastrand::Rng;
use itertools::Itertools;
use std::fs;

pub fn examples() -> Vec<Program> {
    let paths = fs::read_dir("examples").unwrap().map(|entry| entry.unwrap().path()).sorted();
    let texts = paths.filter(|path| path.extension().is_some_and(|it| it == "contraction")).map(fs::read_to_string);
    texts.flat_map(|text| check(&Source::new("example", text.unwrap())).unwrap()).collect()
}

pub fn example(name: &str) -> Program {
    examples().into_iter().find(|program| program.signature().name == name).unwrap()
}

#[test]
fn every_example_has_a_gradient_that_has_one_too() {
    for program in examples() {
        let has_float = |list: &[einsmith_runtime::Parameter]| {
            list.iter().any(|it| it.shape.is_some() && it.element.kind() >= Kind::Float)
        };
        match program.gradient_source(&[]) {
            Err(DeriveError::Nothing { .. }) => {
                assert!(!has_float(program.signature().inputs()) || !has_float(program.signature().results()))
            }
            outcome => {
                let text = derived(outcome).unwrap();
                assert_eq!(einsmith_grammar::format(&Source::new("grad", &text)).unwrap(), text);
                let gradient = checked(&text).unwrap();
                assert_eq!(gradient.sizes().len(), program.sizes().len(), "{text}");
                derived(gradient.gradient_source(&[])).unwrap();
            }
        }
    }
}

#[test]
fn gradients_read_as_they_would_be_written() {
    let names =
        ["linear", "causal", "layer_norm", "cross_entropy", "embedding", "sorted_experts", "conv", "shortest_two_hops"];
    let without_sizes =
        |text: String| text.lines().filter(|it| !it.is_empty() && !it.starts_with("    sizes")).join("\n");
    let texts = examples()
        .into_iter()
        .filter(|it| names.contains(&&*it.signature().name))
        .unique_by(|it| it.signature().name.clone());
    let texts = texts.map(|program| without_sizes(program.gradient_source(&[]).unwrap())).collect_vec();
    assert_eq!(texts.len(), names.len());
    insta::with_settings!({snapshot_path => "../../snapshots", prepend_module_to_snapshot => false, omit_expression => true}, {
        insta::assert_snapshot!("gradients", texts.join("\n\n"));
    });
}

#[test]
fn names_that_are_taken_are_not_used_again() {
    let text = "contraction f(t: f64[inf], dt: f64[inf], nan: f64, dY: f64[]) -> Y: f64[] {
        let dS[inf] = t[inf] * dt[inf] * nan
        let S[i] = dS[i] * dY
        Y[] = logsumexp[i](S[i])
    }";
    let rng = &mut Rng::with_seed(0);
    let gradient = Call::new(text, &[("inf", 4)], rng).unwrap().check_derivatives(rng).unwrap();
    let names = gradient.program.signature().parameters.iter().map(|it| &*it.name).collect_vec();
    assert_eq!(names, ["t", "dt", "nan", "dY", "dY2", "dt2", "ddt", "ddY"]);
    gradient.check_derivatives(rng).unwrap();
}

#[test]
fn a_scalar_has_a_gradient_if_it_is_asked_for() {
    let text = "contraction f(alpha: f64, X: f64[i]) -> Y: f64[i] { Y[i] = alpha * X[i] ^ 2 }";
    let gradient = checked(text).unwrap().gradient_source(&["alpha".into()]).unwrap();
    let call = Call::new(&gradient, &[("i", 2), ("alpha", 0)], &mut Rng::with_seed(0)).unwrap();
    assert_eq!(call.with("X", &[2.0, 3.0]).with("dY", &[1.0, 10.0]).results().unwrap(), [[94.0.into()]]);
}

#[test]
fn a_gradient_takes_and_computes_only_what_it_needs() {
    let gradient = example("matmul").gradient(&[0], &[0]).unwrap();
    assert_eq!((gradient.inputs, gradient.results), (vec![1], vec![]));
    assert_eq!(gradient.text.matches("sum[").count(), 1, "{}", gradient.text);
}

#[test]
fn what_has_no_gradient_is_refused_by_name() {
    let refusal = |name: &str, wrt: &[&str]| {
        example(name).gradient_source(&wrt.iter().map(|it| it.to_string()).collect_vec()).unwrap_err().to_string()
    };
    assert_eq!(refusal("embedding", &["ids"]), "`ids` is `i64`, and only floats and complex values have a gradient");
    assert_eq!(refusal("embedding", &["Y"]), "`embedding` has no input called `Y`");
    assert_eq!(refusal("embedding", &["E", "E"]), "`E` is named twice");
    let pool = checked("contraction f(X: f32[n], step: i32) -> Y: f32[p] where p = n / step { Y[p] = X[step * p] }");
    assert!(matches!(pool.unwrap().with_tensors_for(&[1]), Err(DeriveError::Scalar(name)) if name == "step"));
}

#[test]
fn forms_that_random_programs_seldom_take_have_the_right_gradients() {
    let signature = "(X: f64[i, k], U: f64[m, k, k], z: f64[k], ids: i32[i], ends: i32[m], at: i32[i, m])";
    for (result, body) in [
        ("[m, k]", "let P[i, k] = X[i, k] / z[k]\nY[m, k] = sum[i if segment(ends, i) == m](P[i, k])"),
        ("[m, k]", "let P[i, k] = exp(X[i, k] - z[k])\nY[m, k] = sum[i if ids[i] == m](P[i, k])"),
        ("[m, k]", "Y[m, k] = sum[i if segment(ends, i) == m](X[i, 0] * (X[ids[i], k] else 0))"),
        ("[m, k]", "Y[m, k] = sum[i, l if ids[i] == m](U[m, k, l] * (X[at[i, 0], l] else 0))"),
        ("[m, k]", "Y[m, k] = X[m * len(i) / len(m), k] ^ 2"),
        ("[i, k]", "Y[i, k] = U[i * len(m) / len(i), k, 0] ^ 2"),
        ("[i, k]", "Y[i, k] = sum[m, l](U[m, 0, 0] * X[i, l] * (U[at[i, m], k, l] else 0))"),
        (
            "[]",
            "let L[i, l] = sum[k](X[i, k] * U[0, l, k])\nY[] = sum[i if ids[i] != 2](logsumexp[l](L[i, l]) - L[i, 0])",
        ),
    ] {
        let (text, rng) =
            (format!("contraction f{signature} -> Y: f64{result} {{\n{body}\n}}"), &mut Rng::with_seed(0));
        let call = Call::new(&text, &[("i", 7), ("k", 4), ("m", 3)], rng).unwrap();
        call.check_derivatives(rng).unwrap().check_derivatives(rng).unwrap();
    }
}

#[test]
fn a_small_scale_does_not_take_a_gradient_below_the_range_of_f16() {
    let text = "contraction f(X: f16[t, d], W: i8[n, d], s: f32[n]) -> Y: f16[t, n] {
        Y[t, n] = s[n] * sum[d](X[t, d] * f16(W[n, d]))
    }";
    let (scale, given) = (2f64.powi(-16), 2f64.powi(-10));
    let call = Call::new(text, &[("t", 2), ("d", 2), ("n", 64)], &mut Rng::with_seed(0)).unwrap();
    let call = call.with("W", &[64.0; 128]).with("s", &[scale; 64]);
    let gradients = call.gradient(&[vec![given.into(); 128]]).unwrap().results().unwrap();
    assert_eq!(gradients[0], [(64.0 * 64.0 * scale * given).into(); 4]);
}
