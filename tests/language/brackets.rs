//! The order of float factors, and the types of partial products.

use super::{Literal, case, devices};
use crate::support::{Case, TestDevice, all_devices};
use einsmith_compiler::program::{Einsum, EinsumOperand};
use einsmith_runtime::Element;

/// Requires every element to be `expected` but for a few roundings, and the reference to insist on that.
#[track_caller]
fn is_near(case: Case, expected: f64) {
    for device in devices() {
        let outcome = case.clone().approximate().check(&device);
        let is_right = outcome.reals().iter().all(|found| (found / expected - 1.0).abs() < 1e-6);
        assert!(is_right && outcome.is_sharp, "on {}: {:?} should be {expected}\n{case}", device.name, outcome.values);
    }
}

#[test]
fn a_scaled_norm_neither_overflows_nor_underflows() {
    let terms = ["(A[k] / m) * (A[k] / m)", "A[k] / m * A[k] / m", "(A[k] / m) ^ 2", "(A[k] * (1 / m)) * (A[k] / m)"];
    for (element, sizes) in [("f32", [1e-25, 1e20]), ("f64", [1e-200, 1e200])] {
        for (term, size) in itertools::iproduct!(terms, sizes) {
            let body = format!("let m[] = max[k](abs(A[k]))  y[] = m * sqrt(sum[k]({term}))");
            is_near(case(&format!("(A: {element}[k]) -> y: {element}[]"), &body).vector("A", &[size; 4]), 2.0 * size);
        }
    }
}

#[test]
fn a_mean_of_large_values_divides_where_it_was_told_to() {
    is_near(case("(A: f32[k]) -> y: f32[]", "y[] = sum[k](A[k] / len(k))").vector("A", &[3e38; 4]), 3e38);
}

#[test]
fn the_factors_in_brackets_are_combined_first() {
    for (element, large) in [("f32", 1e20), ("c64", 1e20), ("f64", 1e200)] {
        let signature = format!("(A: {element}[i, k], B: {element}[k, j], C: {element}[i, k]) -> Y: {element}[i, j]");
        let first = ["", element, "conj", "sum[]"].map(|user| format!("{user}(A[i, k] * B[k, j]) * C[i, k]"));
        for term in first.iter().map(String::as_str).chain(["A[i, k] * (B[k, j] * C[i, k])"]) {
            let product = case(&signature, &format!("Y[i, j] = sum[k]({term})")).sizes(&[("i", 3), ("j", 5), ("k", 4)]);
            is_near(
                product.fill("A", move |_| large).fill("B", move |_| 1.0 / large).fill("C", move |_| large),
                4.0 * large,
            );
        }
    }
    let signature = "(A: f32[i, k], B: f32[k, j], C: f32[i, k]) -> Y: f32[i, j]";
    let greatest = case(signature, "Y[i, j] = max[k]((A[i, k] * B[k, j]) * C[i, k])");
    is_near(
        greatest.sizes(&[("i", 3), ("j", 5), ("k", 4)]).fill("A", |_| 1e20).fill("B", |_| 1e-20).fill("C", |_| 1e20),
        1e20,
    );
}

#[test]
fn no_scale_leaves_its_brackets_in_a_matrix_product() {
    let signature = "(s: f32, A: f32[m, k], B: f32[k, n]) -> C: f32[m, n]";
    for term in ["(A[m, k] / s) * (B[k, n] / s)", "(A[m, k] / s * B[k, n] / s)"] {
        let product = case(signature, &format!("C[m, n] = sum[k]({term})")).sizes(&[("m", 3), ("n", 5), ("k", 4)]);
        is_near(product.scalar("s", 1e25).fill("A", |_| 1e25).fill("B", |_| 1e25), 4.0);
    }
}

#[test]
fn brackets_around_matrices_choose_the_order_and_keep_the_matrix_instruction() {
    let signature = "(A: bf16[i, j], B: bf16[j, k], C: bf16[k, l], D: bf16[l, p]) -> Y: f32[i, p]";
    let body = "Y[i, p] = sum[j, k, l](((A[i, j] * B[j, k]) * C[k, l]) * D[l, p])";
    let sizes = [("i", 32), ("j", 32), ("k", 32), ("l", 32), ("p", 2)];
    let plan =
        case(signature, body).sizes(&sizes).schedule("keep(Y_1, Y_2)").check(&TestDevice::named("sim:sm_80")).plan;
    assert!(plan.explain().contains("Y_1[i, k] = sum[j]("), "{}", plan.explain());
    assert!(plan.explain().contains("bf16 x bf16 into f32"), "{}", plan.explain());
}

/// An einsum whose operands have one type, and each one value.
fn einsum(subscripts: &str, element: Element, values: [f64; 3], sizes: &[(&str, i64)]) -> Case {
    let operands = vec![EinsumOperand { element, shape: None }; 3];
    let source = Einsum::parse(subscripts).unwrap().write(&operands, None).unwrap();
    let filled = |case: Case, (name, value): (&str, f64)| case.fill(name, move |_| value);
    ["A", "B", "C"].into_iter().zip(values).fold(Case::new(source.text).sizes(sizes), filled)
}

#[test]
fn no_partial_product_of_an_einsum_overflows_or_underflows_its_narrow_type() {
    let attention = [("q", 2), ("d", 64), ("k", 8), ("v", 64)];
    einsum("qd,kd,kv->qv", Element::F16, [40.0, 40.0, 1.0 / 512.0], &attention).gives(&[1600; 128]);
    let tiny = 2f64.powi(-16);
    einsum("qd,kd,kv->qv", Element::F16, [tiny, tiny, 32768.0], &attention).gives(&[2f64.powi(-8); 128]);
    let chain = [("i", 1), ("j", 64), ("k", 2), ("l", 64)];
    for element in [Element::F8E4M3, Element::F8E4M3Fnuz] {
        einsum("ij,jk,kl", element, [4.0, 4.0, 1.0 / 64.0], &chain).gives(&[32; 64]);
    }
    einsum("ij,jk,kl", Element::F8E5M2, [64.0, 64.0, 1.0 / 1024.0], &chain).gives(&[512; 64]);
}

#[test]
fn the_partial_products_of_an_f16_einsum_stay_on_a_matrix_instruction() {
    let sizes = [("i", 64), ("j", 64), ("k", 64), ("l", 64)];
    let chain = einsum("ij,jk,kl", Element::F16, [1.0, 0.5, 0.25], &sizes);
    let explanation = chain.schedule("keep(D_1)").check(&TestDevice::named("sim:sm_80")).plan.explain();
    assert!(explanation.contains("f16 x f16") && explanation.contains("as tf32"), "{explanation}");
}

#[test]
fn only_precision_fast_lets_a_product_flush_subnormals() {
    let product = |element: &str, setting: &str| {
        let signature = format!("(A: {element}[m, k], B: {element}[n, k]) -> C: f32[m, n]");
        let product = case(&signature, &format!("{setting}  C[m, n] = sum[k](A[m, k] * B[n, k])"));
        product.sizes(&[("m", 32), ("n", 32), ("k", 64)]).fill("A", |_| 2f64.powi(-16)).fill("B", |_| 4)
    };
    for (device, element) in itertools::iproduct!(&all_devices(), ["f16", "f8e5m2"]) {
        assert_eq!(product(element, "").check(device).reals(), [2f64.powi(-8); 1024], "{}", device.name);
    }
    let gfx90a = TestDevice::named("sim:gfx90a");
    let careful = product("f16", "").schedule("instruction(mfma)").check(&gfx90a).plan.explain();
    assert!(careful.contains("f32 x f32") && careful.contains("precision fast"), "{careful}");
    let fast = product("f16", "precision fast").schedule("instruction(mfma)").approximate().check(&gfx90a);
    assert_eq!(fast.reals(), [0.0; 1024]);
}
