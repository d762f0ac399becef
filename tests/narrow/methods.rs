//! `precision split` and `precision three`.

use super::{check_some_candidates, devices, on_matrices};
use crate::support::{Case, TestDevice, devices_or, in_parallel};
use einsmith_runtime::Number;
use fastrand::Rng;
use itertools::{Itertools, iproduct};

fn product(element: &str, word: &str, term: &str) -> Case {
    let source = format!(
        "contraction f(A: {element}[m, k], B: {element}[k, n], C: {element}[m, n]) -> D: {element}[m, n] {{
            precision {word}
            D[m, n] = 2 * sum[k]({term}) + C[m, n]
        }}"
    );
    Case::new(source).sizes(&[("m", 70), ("n", 40), ("k", 72)])
}

/// Each method with a type and a term, on each device that has an instruction for it.
fn uses() -> Vec<(TestDevice, String, Case, bool)> {
    let split = [("f32", "A[m, k] * B[k, n]"), ("c64", "conj(A[m, k]) * B[k, n]")];
    let split = iproduct!(devices(), split).map(|(device, (element, term))| {
        let items = format!("{} method(split)", on_matrices(&device));
        (device, items, product(element, "split", term), element == "c64")
    });
    let three = [("c128", "A[m, k] * conj(B[k, n])"), ("c64", "A[m, k] * B[k, n]")];
    let three = iproduct!(devices_or(&["sim:sm_90a", "sim:gfx1100"]), three)
        .map(|(device, (element, term))| (device, "method(three)".to_owned(), product(element, "three", term), true));
    split.chain(three).collect()
}

fn any(rng: &mut Rng, is_complex: bool) -> Number {
    let mut part = || f64::from((rng.f32() - 0.5) * 2f32.powi(rng.i32(-3..4)));
    if is_complex { Number::Complex(part(), part()) } else { Number::Float(part()) }
}

#[test]
fn a_product_in_parts_is_within_the_bound_of_its_type() {
    in_parallel(&uses(), |(device, items, case, is_complex)| {
        let is_complex = *is_complex;
        let case =
            ["A", "B"].into_iter().fold(case.clone(), |case, name| case.draw(name, move |rng| any(rng, is_complex)));
        check_some_candidates(&case.schedule(items).approximate(), device, 0);
    });
}

#[test]
fn infinities_and_nan_come_out_as_they_do_without_the_word() {
    let specials = [f64::INFINITY, f64::NEG_INFINITY, f64::NAN, f32::MAX.into()];
    in_parallel(&uses(), |(device, items, case, is_complex)| {
        let is_complex = *is_complex;
        let number = move |real| if is_complex { Number::Complex(real, 0.25) } else { Number::Float(real) };
        // Rows 8 to 11 have one special value each, which the last would be no more if it were rounded to `bf16`.
        let first =
            move |at: &[i64]| number(if at[0] / 4 == 2 && at[1] == 33 { specials[at[0] as usize % 4] } else { 1.0 });
        let case =
            case.clone().fill("A", first).fill("B", move |at| number((at[1] % 3 - 1) as f64 / 8.0)).approximate();
        let [plain, in_parts] =
            ["instruction(fma)", items].map(|items| case.clone().schedule(items).check(device).values);
        let kinds = |values: &[Number]| {
            let parts = values.iter().flat_map(|value| [value.real(), value.imaginary()]);
            parts.map(|part| if part.is_finite() { "finite".to_owned() } else { part.to_string() }).collect_vec()
        };
        assert_eq!(kinds(&in_parts), kinds(&plain), "on {}: {case}", device.name);
        assert!(is_complex || kinds(&plain).iter().unique().count() == 4);
    });
}

#[test]
fn a_method_needs_its_word() {
    let device = TestDevice::named("sim:sm_90a");
    for (element, word, method) in [("f32", "tf32", "split"), ("c128", "split", "three")] {
        let case = product(element, word, "A[m, k] * B[k, n]").schedule(format!("method({method})"));
        let refusal = case.run(&device).err().unwrap();
        assert!(refusal.contains(&format!("the source does not say `precision {method}`")), "{refusal}");
    }
}
