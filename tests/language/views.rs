//! Slices of tensors.

use super::{Literal, case, devices, planned, refusal, source};
use crate::sandbox::assert_mentions;
use crate::support::{Case, Trial};
use einsmith_compiler::Cap;
use einsmith_compiler::program::ErrorKind;
use itertools::iproduct;

/// `body` on a matrix of 3 by 4 whose element is ten times its row plus its column: as an input, and as a `let`.
fn of_matrix(result: &str, body: &str) -> [Case; 2] {
    let given = |input: &str, body: &str| {
        let case = case(&format!("({input}: i32[r, c], s: i32) -> Y: i32[{result}]"), body).scalar("s", 1);
        case.shape(input, &[3, 4]).fill(input, |at| 10 * at[0] + at[1])
    };
    [given("X", body), given("Z", &format!("let X[r, c] = sum[k](select(k == c, Z[r, k], 0))  {body}"))]
}

#[test]
fn a_slice_takes_what_numpy_takes() {
    for (result, body, values) in [
        ("2, 2", "Y = X[s:, :2]", &[10, 11, 20, 21][..]),
        ("r, 2", "Y = X[..., s::2]", &[1, 3, 11, 13, 21, 23]),
        ("2", "Y = X[::2, c - 1]", &[3, 23]),
        ("2", "let A = X[1:, 1:]  let B = A[s, 1:]  Y[i] = B[i]", &[22, 23]),
        ("2", "let A = X[:2, 2:]  Y[i] = A[i, i]", &[2, 13]),
        ("", "let A = X[r:, :]  Y = sum[i, j](A[i, j] + 1)", &[0]),
        ("", "let A = X[:, s:len(c) - 1]  Y = max[i, j](A[i, j] + 100 * len(j))", &[222]),
    ] {
        of_matrix(result, body).iter().for_each(|case| case.gives(values));
    }
}

#[test]
fn outside_a_slice_there_is_nothing_even_where_its_tensor_goes_on() {
    let body = "let A = X[1, 1:3]  Y[i] = A[i - 1] + 100 * A[i + 1] else 5";
    of_matrix("3", body).iter().for_each(|case| case.gives(&[1200, 511, 512]));
}

#[test]
fn bounds_are_checked_at_each_call() {
    let sliced = case("(X: f32[n], a: i32, b: i32) -> Y: f32[]", "let A = X[a:b]  Y = sum[i](A[i])").sizes(&[("n", 5)]);
    for [a, b] in [[0, 6], [-1, 2], [3, 2], [6, 6]] {
        let refusal = sliced.clone().scalar("a", a).scalar("b", b).run(&devices()[0]).err().unwrap();
        assert_mentions(&refusal, &[&format!("`X[a:b]` takes {a}:{b} of axis 0, whose extent is 5")]);
    }
    let row = case("(X: f32[n, n], a: i32) -> Y: f32[n]", "Y = X[a, :]").sizes(&[("n", 5)]).scalar("a", 5);
    assert_mentions(&row.run(&devices()[0]).err().unwrap(), &["takes position 5 of axis 0"]);
}

#[test]
fn a_slice_that_no_call_could_take_is_refused() {
    for (slice, kind) in [
        ("X[:9, :]", ErrorKind::Extent),
        ("X[:, :n + 1]", ErrorKind::Extent),
        ("X[3:2, :]", ErrorKind::Extent),
        ("X[:-1, :]", ErrorKind::Index),
        ("X[::0, :]", ErrorKind::Index),
        ("X[:2]", ErrorKind::Rank),
        ("X[:2, :] + 1", ErrorKind::Index),
    ] {
        assert_eq!(refusal("(X: f32[8, n]) -> Y: f32[]", &format!("let A = {slice}  Y = 1")), kind, "{slice}");
    }
}

const BLOCKS: &str = "let A = G[:o, o:]  let B = G[o:, :o]  Y[i, j] = sum[k](A[i, k] * B[k, j])";

#[test]
fn a_product_of_slices_is_right_wherever_they_start() {
    for (element, o, device) in iproduct!(["bf16", "f64"], [64, 13], devices()) {
        let product = case(&format!("(G: {element}[n, n]) -> Y: f32[o, o]"), BLOCKS).sizes(&[("n", 136), ("o", o)]);
        for case in [product.clone().general(), product.clone().strides("G", &[-1, 137]), product] {
            case.check(&device);
        }
    }
}

#[test]
fn a_product_of_slices_gets_the_plan_of_whole_tensors() {
    let whole = source("(A: bf16[o, k], B: bf16[k, o]) -> Y: f32[o, o]", "Y[i, j] = sum[k](A[i, k] * B[k, j])");
    let sliced = source("(G: bf16[n, n]) -> Y: f32[o, o]", BLOCKS);
    for target in ["sm_90a", "sm_80", "gfx942"] {
        let sliced = planned(&sliced, target, &[("n", 6144), ("o", 2048)]);
        let whole = planned(&whole, target, &[("k", 4096), ("o", 2048)]);
        assert_eq!((sliced.schedules().to_string(), sliced.workspace_bytes()), (whole.schedules().to_string(), 0));
    }
}

#[test]
fn a_slice_is_cut_further_under_a_cap_on_the_workspace() {
    let body = "let A = G[3:, 5:]  let S[i, j] = sum[k](A[i, k] * A[j, k])  Y[i] = max[j](S[i, j])";
    let apart =
        case("(G: f32[n, m]) -> Y: f32[p] where p = n - 3", body).sizes(&[("n", 203), ("m", 21)]).schedule("keep(S)");
    for device in devices() {
        let mut trial = Trial::new(&apart, &device).unwrap();
        trial.cap = Some(Cap::Given(40_000));
        let plan = trial.plan(&trial.given_schedules().unwrap()).unwrap();
        assert!(!plan.explanation().sliced.is_empty());
        trial.run(plan).unwrap();
    }
}

#[test]
fn an_input_that_is_sliced_cannot_be_the_result() {
    let shifted = case("(X: f32[n]) -> Y: f32[n]", "let A = X[1:]  Y[n] = X[n] + A[n + 0]").sizes(&[("n", 9)]);
    assert_mentions(&shifted.in_place("X").run(&devices()[0]).err().unwrap(), &["overlaps"]);
}
