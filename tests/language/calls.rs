//! Calls of one contraction by another.

use super::{Literal, devices, planned, source};
use crate::sandbox::{PRODUCT, Sandbox, assert_mentions};
use crate::support::Case;
use einsmith_compiler::program::{ErrorKind, Source, check};
use itertools::iproduct;

const CALLEES: &str = "
contraction scale<T>(X: T[...], by: T = 2, plus: f32 = 0) -> Y: T[...] { Y[...] = X[...] * by + plus }
contraction ends(X: f32[n]) -> (low: f32[], high: f32[]) { low = min[n](X[n])  high = max[n](X[n]) }
contraction pool(X: f32[n], step: i32 = 2) -> Y: f32[p] where p = n / step {
    let T[p] = X[step*p]
    Y[p] = T[p] + X[step*p + 1]
}
contraction ramp(start: i32) -> Y: i32[n] { Y[n] = start + n }
contraction round_to<T, U>(X: T[n]) -> Y: U[n] { Y[n] = X[n] }
contraction dot(a: f32[n], b: f32[n]) -> c: f32[] { c = sum[n](a[n] * b[n]) }
contraction cross(a: f32[3]) -> c: f32[3] { c[i] = a[(i + 1) % 3] }
";

fn calling(signature: &str, body: &str) -> Case {
    Case::new(CALLEES.to_owned() + &source(signature, body)).contraction("f")
}

fn of_vector(result: &str, body: &str) -> Case {
    calling(&format!("(X: f32[n]) -> {result}"), body).vector("X", &[1, 2, 3, 4, 5, 6])
}

#[test]
fn a_call_defines_a_let_or_assigns_a_result() {
    of_vector("Y: f32[n]", "let A = scale(X)  Y[i] = A[i] + 1").gives(&[3, 5, 7, 9, 11, 13]);
    of_vector("Y: f32[n]", "Y = scale(X)").gives(&[2, 4, 6, 8, 10, 12]);
    of_vector("Y: i8[n]", "Y[n] = scale(X, 0.5)").gives(&[0, 1, 1, 2, 2, 3]);
    of_vector("Y: f32[n]", "let A: i32 = scale(X, 0.5)  Y = A").gives(&[0, 1, 1, 2, 2, 3]);
    of_vector("Y: f32[]", "let t = X[0]  let (a, b) = ends(X)  Y = 10 * b + a + t").gives(&[62]);
    of_vector("(a: f32[], b: f64[])", "let T[n] = -X[n]  (b, a) = ends(T)").gives(&[-1, -6]);
    of_vector("Y: f32[]", "(_, Y) = ends(X)").gives(&[6]);
    of_vector("Y: f32[]", "(Y, _) = ends(X)").gives(&[1]);
    of_vector("(a: f32[n], b: f32[])", "a = scale(X)  b = dot(a, X)").gives(&[2, 4, 6, 8, 10, 12, 182]);
}

#[test]
fn arguments_may_be_calls_slices_and_scalar_expressions() {
    of_vector("Y: f32[]", "Y = dot(pool(scale(X)), X[:3])").gives(&[100]);
    of_vector("Y: f32[n]", "Y = scale(X, plus = len(n) / 4)").gives(&[3.5, 5.5, 7.5, 9.5, 11.5, 13.5]);
    of_vector("Y: f32[n]", "Y = scale(X, max[i](X[i]), X[1])").gives(&[8, 14, 20, 26, 32, 38]);
    of_vector("Y: f32[2]", "Y = pool(X, n / 2)").gives(&[3, 9]);
    let passed_on = calling("(X: f32[n], s: i32) -> Y: f32[p]", "Y = pool(X, s + 1)").vector("X", &[1, 2, 3, 4, 5, 6]);
    passed_on.scalar("s", 2).sizes(&[("p", 2)]).gives(&[3, 9]);
}

#[test]
fn a_scalar_of_0_that_is_passed_on_still_keeps_its_factor_from_being_read() {
    let scaled = calling("(X: f32[n], beta: f32) -> Y: f32[n]", "Y = scale(X, beta, 1)");
    scaled.vector("X", &[f64::NAN, 2.0]).scalar("beta", 0).gives(&[1, 1]);
}

#[test]
fn what_no_tensor_gives_comes_from_a_name_or_from_the_left_side() {
    of_vector("Y: i32[n]", "Y = ramp(10)").gives(&[10, 11, 12, 13, 14, 15]);
    of_vector("Y: i32[]", "let R = ramp(1, n = n - 2)  Y = prod[i](R[i])").gives(&[24]);
    of_vector("Y: f32[n]", "let H: u8 = round_to(scale(X, 50))  Y = H").gives(&[50, 100, 150, 200, 250, 255]);
}

#[test]
fn the_names_of_a_callee_are_its_own() {
    let body = "let T[n] = X[n] + 1  let Y_T = pool(T)  let p = pool(Y_T[:2])  Y = dot(p, p)";
    of_vector("Y: f32[]", body).gives(&[196]);
}

#[test]
fn a_contraction_hides_a_function_only_where_it_is_given_a_whole_tensor() {
    let text = "contraction relu(X: f32[n]) -> Y: f32[n] { Y[n] = relu(X[n]) + 1 }
        contraction f(X: f32[n], s: f32) -> Y: f32[n] { let t = relu(s)  let A = relu(X)  Y[n] = A[n] + t }";
    Case::new(text).contraction("f").vector("X", &[-1, 2]).scalar("s", 10).gives(&[11, 13]);
}

#[test]
fn extents_that_a_callee_needs_equal_are_checked_at_each_call() {
    for (body, place) in [("Y = dot(X, Z)", "`dot(X, Z)`"), ("let C = cross(X)  Y = C[0]", "`cross(X)`")] {
        let text = CALLEES.to_owned() + &source("(X: f32[n], Z: f32[m]) -> Y: f32[]", body);
        let program = check(&Source::new("test", text)).unwrap().pop().unwrap();
        let refusal = program.signature().problem().size("n", 4).unwrap().size("m", 5).unwrap().build().unwrap_err();
        assert_mentions(&einsmith::Error::from(refusal).render(), &["`n` is given as 4", place]);
    }
}

#[test]
fn a_call_that_does_not_fit_is_refused() {
    for (body, kind) in [
        ("Y = dot(X)", ErrorKind::Type),
        ("Y = dot(X, X, X)", ErrorKind::Type),
        ("Y = dot(X, H)", ErrorKind::Type),
        ("Y = dot(X, 1)", ErrorKind::Type),
        ("Y = dot(X, M)", ErrorKind::Rank),
        ("Y = dot(b = X, X)", ErrorKind::Syntax),
        ("Y = dot(X, a = X)", ErrorKind::Name),
        ("Y = scale(X)", ErrorKind::Rank),
        ("Y = ends(X)", ErrorKind::Statement),
        ("Y = 1 + dot(X, X)", ErrorKind::Statement),
        ("Y = f(X, H, M)", ErrorKind::Name),
        ("let A = pool(X, 1.5)  Y = 1", ErrorKind::Type),
        ("let A = pool(X, i32(X[0]))  Y = 1", ErrorKind::Extent),
        ("let A = pool(X, 0)  Y = 1", ErrorKind::Index),
        ("let A = cross(X[:4])  Y = 1", ErrorKind::Extent),
        ("let A = ramp(1)  Y = 1", ErrorKind::Extent),
        ("let A = round_to(X)  Y = 1", ErrorKind::Type),
        ("let (a, a) = ends(X)  Y = 1", ErrorKind::Name),
        ("let (a, b) = X  Y = 1", ErrorKind::Statement),
    ] {
        let text = CALLEES.to_owned() + &source("(X: f32[n], H: f16[n], M: f32[n, n]) -> Y: f32[]", body);
        assert_eq!(check(&Source::new("test", text)).map(drop).expect_err(body).kind(), kind, "{body}");
    }
}

const NORM: &str = "contraction norm<T>(X: T[..., d], gain: T[d], eps: f32 = 1e-6) -> Y: T[..., d] {
    Y[..., d] = X[..., d] * rsqrt(mean[e](X[..., e] ^ 2) + eps) * gain[d]
}
contraction linear<T>(X: T[t, d], W: T[n, d]) -> Y: T[t, n] { Y[t, n] = sum[d](X[t, d] * W[n, d]) }
contraction softmax(S: f32[i, j]) -> P: bf16[i, j] {
    let top[i] = max[j](S[i, j])
    P[i, j] = exp(S[i, j] - top[i]) / sum[k](exp(S[i, k] - top[i]))
}
";

#[test]
fn a_call_fuses_as_its_body_written_out_does() {
    let signature = "(X: bf16[t, d], gain: bf16[d], W: bf16[n, d]) -> Y: bf16[t, n]";
    let pairs = [
        (
            "Y = linear(norm(X, gain), W)",
            "let N: bf16[t, d] = X[t, d] * rsqrt(mean[e](X[t, e] ^ 2) + 1e-6) * gain[d]
             Y[t, n] = sum[d](N[t, d] * W[n, d])",
        ),
        (
            "let Z = linear(X, W)  Y[t, n] = gelu(Z[t, n])",
            "let Z: bf16[t, n] = sum[d](X[t, d] * W[n, d])  Y[t, n] = gelu(Z[t, n])",
        ),
        (
            "let S[t, n] = sum[d](X[t, d] * W[n, d])  Y = softmax(S)",
            "let S[t, n] = sum[d](X[t, d] * W[n, d])  let top[t] = max[n](S[t, n])
             Y[t, n] = exp(S[t, n] - top[t]) / sum[k](exp(S[t, k] - top[t]))",
        ),
    ];
    for ((called, written), target, t) in iproduct!(pairs, ["sm_90a", "gfx942", "x86-64-v3"], [16, 4096]) {
        let [called, written] = [called, written].map(|body| {
            let plan =
                planned(&(NORM.to_owned() + &source(signature, body)), target, &[("t", t), ("d", 128), ("n", 512)]);
            (plan.explanation().launches, plan.workspace_bytes(), plan.estimate())
        });
        assert_eq!(called, written, "on {target} with {t} rows");
    }
    for ((called, _), device) in iproduct!(pairs, devices()) {
        let case = Case::new(NORM.to_owned() + &source(signature, called)).contraction("f");
        case.sizes(&[("t", 19), ("d", 40), ("n", 33)]).approximate().check(&device);
    }
}

#[test]
fn a_file_stands_for_the_contraction_that_no_other_calls() {
    let sandbox = Sandbox::new();
    let caller = "contraction square(Z: f32[m, m]) -> Y: f32[m, m] { Y = product(Z, Z) }";
    sandbox.write("square.contraction", PRODUCT.replace("sizes", "# sizes") + caller);
    for command in ["run --check --device cpu", "bench --device cpu", "compile --target cpu --emit library -o out"] {
        assert_mentions(&sandbox.succeeds(&format!("{command} --size m=5 square.contraction")), &["square"]);
    }
}

#[test]
fn a_definition_has_its_callees_and_nothing_else_of_the_file() {
    let caller = source("(X: f32[n]) -> Y: f32[]", "Y = dot(X, X)  sizes { n = 3 }");
    let last = |text: &str| check(&Source::new("test", text)).unwrap().pop().unwrap();
    let program = last(&(CALLEES.to_owned() + &caller));
    assert_ne!(last(&(CALLEES.replace("a[n] * b[n]", "a[n] + b[n]") + &caller)).definition(), program.definition());
    assert_eq!(last(&(CALLEES.replace("start + n", "start - n") + &caller)).definition(), program.definition());
    assert_eq!(last(&program.definition()).definition(), program.definition());
    assert_eq!(
        (last(program.text()).signature(), last(program.text()).sizes()),
        (program.signature(), program.sizes())
    );
}
