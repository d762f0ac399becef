//! Float sums whose error must not grow with their length.

use super::{INF, Literal, NAN, case};
use crate::support::{Case, TestDevice, all_devices};
use einsmith_runtime::Element;

/// The largest relative difference of an element from `expected`.
fn error(case: &Case, device: &TestDevice, expected: f64) -> f64 {
    let found = case.clone().approximate().check(device).reals();
    found.iter().map(|found| (found / expected - 1.0).abs()).fold(0.0, f64::max)
}

#[test]
fn a_long_sum_of_tenths_is_right_to_a_few_units_in_the_last_place() {
    let sums = [
        ("(A: T[k]) -> y: T[]", "y[] = sum[k](A[k])", [("k", 3_000_000), ("m", 1)]),
        ("(A: T[k, m]) -> y: T[m]", "y[m] = sum[k](A[k, m])", [("k", 100_000), ("m", 17)]),
        ("(A: T[k, m]) -> y: T[]", "y[] = sum[k, m](A[k, m] * 1)", [("k", 300_000), ("m", 3)]),
        ("(A: T[k], B: T[k]) -> y: T[]", "y[] = sum[k](A[k] * B[k])", [("k", 1_000_000), ("m", 1)]),
    ];
    let types =
        [(Element::F32, f32::EPSILON.into()), (Element::F64, f64::EPSILON), (Element::C64, f32::EPSILON.into())];
    for ((signature, body, sizes), (element, epsilon)) in itertools::iproduct!(sums, types) {
        let sizes = &sizes[..if signature.contains("m]") { 2 } else { 1 }];
        let sum =
            case(&signature.replace('T', &element.to_string()), body).sizes(sizes).fill("A", |_| 0.1).fill("B", |_| 1);
        let terms = sizes[0].1 * if body.contains("[k, m](") { sizes[1].1 } else { 1 };
        let expected = element.round(0.1.into()).real() * terms as f64;
        // One work-group takes it all, as each does its share of a far longer sum. Its runs are whole steps.
        let simulated = (element == Element::F32).then_some(("sim:sm_80", "split_k(1)", 16.0));
        for (device, schedule, units) in
            [("cpu", "split_k(1)", 4.0), ("cpu", "split_k(16)", 4.0)].into_iter().chain(simulated)
        {
            let error = error(&sum.clone().schedule(schedule), &TestDevice::named(device), expected);
            assert!(error <= units * epsilon, "on {device}, off by {error:e}\n{sum}");
        }
    }
}

#[test]
fn a_long_sum_passes_on_infinities_and_nan() {
    for (first, last, expected) in [(INF, 1.0, INF), (1.0, -INF, -INF), (INF, -INF, NAN), (NAN, 1.0, NAN)] {
        let sum = case("(A: f32[k]) -> y: f32[]", "y[] = sum[k](A[k])").sizes(&[("k", 50_000)]);
        let element =
            move |at: &[i64]| [(0, first), (49_999, last)].iter().find(|end| end.0 == at[0]).map_or(0.5, |end| end.1);
        sum.fill("A", element).gives(&[expected]);
    }
}

/// The mean relative error of a product of 8-bit floats that are uniform from 0 to 1.
fn float8_error(device: &TestDevice, element: Element, setting: &str, schedule: &str, length: i64) -> f64 {
    const SIDE: i64 = 8;
    let at = move |row: i64, k: i64| {
        let seed = ((row << 32 | k) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        element.round(fastrand::Rng::with_seed(seed).f64().into()).real()
    };
    let signature = format!("(A: {element}[m, k], B: {element}[n, k]) -> C: f32[m, n]");
    let product = case(&signature, &format!("{setting}  C[m, n] = sum[k](A[m, k] * B[n, k])"));
    let product =
        product.fill("A", move |place| at(place[0], place[1])).fill("B", move |place| at(SIDE + place[0], place[1]));
    let found =
        product.sizes(&[("m", SIDE), ("n", SIDE), ("k", length)]).schedule(schedule).approximate().check(device);
    let rows = Vec::from_iter((0..2 * SIDE).map(|row| Vec::from_iter((0..length).map(|k| at(row, k)))));
    let (a, b) = rows.split_at(SIDE as usize);
    let exact = itertools::iproduct!(a, b).map(|(a, b)| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>());
    found.reals().iter().zip(exact).map(|(found, exact)| (found / exact - 1.0).abs()).sum::<f64>()
        / (SIDE * SIDE) as f64
}

#[test]
fn a_long_product_of_eight_bit_floats_is_within_a_thousandth_on_every_instruction() {
    use itertools::Itertools;
    for device in all_devices() {
        let atoms = device.target.mma.iter().filter(|atom| atom.a.element.to_string().starts_with("f8"));
        for (family, element) in atoms.map(|atom| (atom.family, atom.a.element)).unique() {
            let error = float8_error(&device, element, "", &format!("instruction({family}) split_k(1)"), 4096);
            assert!(error < 1e-3, "{family} on {element} is off by {error:e} on {}", device.name);
        }
    }
}

#[test]
fn precision_fast_keeps_the_short_sum() {
    let device = TestDevice::named("sim:sm_90a");
    let error = float8_error(&device, Element::F8E4M3, "precision fast", "instruction(wgmma) split_k(1)", 4096);
    // An H100 is off by 6.6%.
    assert!((0.04..0.09).contains(&error), "{error}");
}

#[test]
fn short_sums_are_promoted_in_tiles_of_several_instructions() {
    let product = case("(A: f8e4m3[m, k], B: f8e5m2[n, k]) -> C: f32[m, n]", "C[m, n] = sum[k](A[m, k] * B[n, k])");
    for tile in ["m=256, n=16, k=128", "m=64, n=256, k=32", "m=64, n=8, k=256"] {
        let product = product.clone().sizes(&[("m", 260), ("n", 24), ("k", 304)]);
        product.schedule(format!("instruction(wgmma) tile({tile})")).check(&TestDevice::named("sim:sm_90a"));
    }
}
