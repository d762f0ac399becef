//! The reference evaluator, on which every other check rests: its values, its bounds and its samples.
//!
//! The rival here is never a kernel, but a plain loop that is right or that has a planted fault.

use super::{INF, NAN, program, same, source};
use einsmith_compiler::program::{Einsum, EinsumOperand};
use einsmith_compiler::reference::{Coverage, Expected, evaluate};
use einsmith_runtime::{Element, Number};
use itertools::{Itertools, iproduct};
use std::collections::HashSet;

pub type Data = dyn Fn(usize, i64) -> f64 + Sync;

/// The reference's result for the first `sizes` block, where `data` gives each input's elements by their offsets.
pub fn expected(signature: &str, body: &str, data: &Data, coverage: Coverage) -> Expected {
    let program = program(&source(signature, body));
    let problem = program.sizes()[0].problem(program.signature()).unwrap();
    let element = |input: usize| program.signature().parameters[input].element;
    evaluate(&program, &problem, &|input, offset| element(input).round(data(input, offset).into()), coverage)
        .unwrap()
        .remove(0)
}

/// Between -1 and 1.
pub fn noise(input: usize, offset: i64) -> f64 {
    let mut rng = fastrand::Rng::with_seed(((input as u64) << 40 | offset as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    2.0 * rng.f64() - 1.0
}

pub fn round(element: Element, value: f64) -> f64 {
    element.round(value.into()).real()
}

pub fn admits(expected: &Expected, result: impl Fn(i64) -> f64) -> bool {
    expected.compare(|offset| Number::Float(result(offset))).is_ok()
}

/// Ways to sum in `f32` that a right kernel might take.
const ORDERS: [fn(&[f32]) -> f32; 4] = [
    |terms| terms.iter().sum(),
    |terms| terms.iter().rev().sum(),
    |terms| (0..32).map(|lane| terms.iter().skip(lane).step_by(32).sum::<f32>()).sum(),
    // As a matrix instruction does: 16 terms at a time, and rounding towards zero.
    |terms| {
        terms.chunks(16).fold(0.0, |sum, terms| {
            let exact = terms.iter().fold(f64::from(sum), |sum, &term| sum + f64::from(term));
            f64::from_bits(exact.to_bits() >> 29 << 29) as f32
        })
    },
];

/// Matrices of `SIDE` rows, whose product has rows of `length` terms.
struct Product {
    expected: Expected,
    terms: Vec<Vec<f32>>,
    result: Element,
}

const SIDE: i64 = 6;

impl Product {
    /// A kernel passes each input through `lower` before it multiplies.
    fn new([input, result]: [Element; 2], setting: &str, length: i64, data: &Data, lower: fn(f32) -> f32) -> Product {
        let signature = format!("(A: {input}[m, k], B: {input}[n, k]) -> C: {result}[m, n]");
        let body =
            format!("{setting} C[m, n] = sum[k](A[m, k] * B[n, k])  sizes {{ m = {SIDE}, n = {SIDE}, k = {length} }}");
        let row = |tensor, row: i64| {
            Vec::from_iter((0..length).map(|k| lower(round(input, data(tensor, row * length + k)) as f32)))
        };
        let [a, b] = [0, 1].map(|tensor| Vec::from_iter((0..SIDE).map(|at| row(tensor, at))));
        let terms = iproduct!(&a, &b).map(|(a, b)| a.iter().zip(b).map(|(a, b)| a * b).collect()).collect();
        Product { expected: expected(&signature, &body, data, Coverage::All), terms, result }
    }

    fn admits(&self, sum: impl Fn(&[f32]) -> f32) -> bool {
        admits(&self.expected, |offset| round(self.result, sum(&self.terms[offset as usize]).into()))
    }
}

fn truncate_to_tf32(value: f32) -> f32 {
    f32::from_bits(value.to_bits() >> 13 << 13)
}

#[test]
fn it_gives_what_a_pencil_does() {
    // A is [[1, 2, 3], [4, 5, 6]] and B is [[1, 2], [3, 4], [5, 6]].
    for (value, answer) in [
        ("sum[k](A[m, k] * B[k, n])", [22.0, 28.0, 49.0, 64.0]),
        ("sum[k](-A[m, k] * 3 * B[k, n] / 2)", [-33.0, -42.0, -73.5, -96.0]),
        ("sum[k, j](A[m, k] * B[j, n])", [54.0, 72.0, 135.0, 180.0]),
        ("sum[k, j, l](A[m, k] * B[k, j] * A[j, l] * B[l, n])", [1856.0, 2408.0, 4214.0, 5468.0]),
        ("sum[k](A[m, k - 1] * B[2*k, n])", [5.0, 6.0, 20.0, 24.0]),
        ("sum[k](A[m, 0]) + n", [3.0, 4.0, 12.0, 13.0]),
        ("min[k](A[m, k] - B[k, n])", [-2.0, -3.0, 1.0, 0.0]),
        ("max[k](sum[j](A[m, j] * (j <= k)) - B[k, n])", [1.0, 0.0, 10.0, 9.0]),
        ("any[k](A[m, k] == B[k, n] and k > 0)", [0.0, 0.0, 0.0, 1.0]),
        ("select(m == n, (m - 0.5) / 0, sqrt(-A[m, 0]))", [-INF, NAN, NAN, INF]),
    ] {
        let body = format!("Y[m, n] = {value}  sizes {{ m = 2, n = 2, k = 3 }}");
        let counting = |_, offset| offset as f64 + 1.0;
        let found = expected("(A: f32[m, k], B: f32[k, n]) -> Y: f32[m, n]", &body, &counting, Coverage::All);
        let found = found.elements().map(|(_, number, _)| number).collect_vec();
        assert!(found.iter().zip_eq(answer).all(|(a, b)| same(*a, b.into())), "{value}: {found:?}");
    }
}

#[test]
fn every_order_of_summing_passes() {
    let data: [&Data; 4] = [&noise, &|input, offset| noise(input, offset).abs(), &|_, _| 0.1, &|input, offset| {
        [0.1, -0.1, 0.3][(input * 2).max(offset as usize % 2)]
    }];
    for (element, length, data) in iproduct!([Element::F32, Element::BF16], [1, 3, 100, 20_000], data) {
        let product = Product::new([element; 2], "", length, data, |exact| exact);
        assert!(ORDERS.iter().all(|order| product.admits(order)), "{element} over {length} terms");
    }
}

#[test]
fn a_missing_or_repeated_term_fails() {
    use Element::{BF16, F16, F32};
    for (types, length) in iproduct!([[F32, F32], [F16, F16], [BF16, BF16]], [2, 100, 4096, 16384]) {
        let product = Product::new(types, "", length, &noise, |exact| exact);
        assert!(!product.admits(|terms| terms[1..].iter().sum()), "{types:?} over {length} terms");
        assert!(
            !product.admits(|terms| terms.iter().sum::<f32>() + terms[terms.len() - 1]),
            "{types:?} over {length} terms"
        );
    }
}

#[test]
fn precision_that_was_not_allowed_fails() {
    let lowered = |setting: &str, length| Product::new([Element::F32; 2], setting, length, &noise, truncate_to_tf32);
    for length in [4, 256, 4096] {
        assert!(!lowered("", length).admits(ORDERS[0]), "{length} terms");
        let allowed = lowered("precision tf32", length);
        assert!(allowed.admits(ORDERS[3]) && !allowed.admits(|terms| terms[1..].iter().sum()), "{length} terms");
    }
    let in_f16 = |terms: &[f32]| terms.iter().fold(0.0, |sum, term| round(Element::F16, (sum + term).into()) as f32);
    assert!(!Product::new([Element::F16; 2], "", 256, &noise, |exact| exact).admits(in_f16));
}

#[test]
fn a_short_sum_of_eight_bit_floats_passes_only_in_runs_or_with_precision_fast() {
    // Each term is cut to the 13 bits below the leading bit of the sum so far.
    let short = |terms: &[f32]| {
        let add = |sum: f32, term: &f32| f32::from_bits((sum + term).to_bits() >> 10 << 10);
        terms.iter().fold(0.0, add)
    };
    let positive = |input, offset| noise(input, offset).abs();
    for length in [1024, 4096, 65536] {
        let product =
            |setting| Product::new([Element::F8E4M3, Element::F32], setting, length, &positive, |exact| exact);
        assert!(!product("").admits(short), "{length} terms");
        assert!(product("").admits(|terms| terms.chunks(128).map(short).sum()), "{length} terms");
        assert!(product("precision fast").admits(short), "{length} terms");
    }
}

#[test]
fn it_evaluates_what_was_written_and_not_what_a_rewrite_would_give() {
    let norm = |term| format!("let m[] = max[k](abs(A[k]))  y[] = m * sqrt(sum[k]({term}))  sizes {{ k = 4 }}");
    let (vector, matrices) = ("(A: f32[k]) -> y: f32[]", "(A: f32[i, k], B: f32[k, j], C: f32[i, k]) -> Y: f32[i, j]");
    let product = |term| format!("Y[i, j] = sum[k]({term})  sizes {{ i = 2, j = 2, k = 4 }}");
    let mean = "y[] = sum[k](A[k]) / len(k)  sizes { k = 40_000 }".to_owned();
    for (signature, body, values, right, wrong) in [
        ("(A: u16[k]) -> y: f64[]", mean, [60_000.0; 3], 60_000.0, -47_374.182_4),
        (vector, norm("(A[k] / m) * (A[k] / m)"), [1e-25; 3], 2e-25f32.into(), 0.0),
        (vector, norm("A[k] / m * A[k] / m"), [1e20; 3], 2e20f32.into(), INF),
        (matrices, product("(A[i, k] * B[k, j]) * C[i, k]"), [1e20, 1e-20, 1e20], 4e20, INF),
        (matrices, product("A[i, k] * B[k, j] * C[i, k]"), [1e20, 1e-20, 1e20], 4e20, INF),
    ] {
        let expected = expected(signature, &body, &move |input, _| values[input], Coverage::All);
        assert!(admits(&expected, |_| right) && !admits(&expected, |_| wrong), "{body}");
    }
}

#[test]
fn a_partial_product_of_an_einsum_that_overflows_fails() {
    for (element, values, right, wrong) in
        [(Element::F16, [40.0, 40.0, 1.0 / 128.0], 1600.0, INF), (Element::F8E4M3, [4.0, 4.0, 1.0 / 64.0], 32.0, 14.0)]
    {
        let operands = [[3, 64], [64, 2], [2, 3]].map(|shape| EinsumOperand { element, shape: Some(shape.into()) });
        let program = program(&Einsum::parse("ij,jk,kl").unwrap().write(&operands, None).unwrap().text);
        let mut problem = program.signature().problem();
        problem.shape("A", &[3, 64]).unwrap().shape("C", &[2, 3]).unwrap();
        let data = |input: usize, _| Number::Float(values[input]);
        let expected = evaluate(&program, &problem.build().unwrap(), &data, Coverage::All).unwrap().remove(0);
        assert!(admits(&expected, |_| right) && !admits(&expected, |_| wrong), "{element}");
    }
}

#[test]
fn allowed_precision_passes_on_constant_and_periodic_data() {
    let tone =
        |input: usize, offset: i64| (offset as f64 * [1.0, 3.0][input] * std::f64::consts::TAU / 16.0).cos() * 0.9;
    for data in [&tone as &Data, &|_, _| 0.9999] {
        assert!(Product::new([Element::F32; 2], "precision tf32", 4096, data, truncate_to_tf32).admits(ORDERS[0]));
    }
}

#[test]
fn narrow_partial_products_pass_in_either_order_and_a_missing_block_fails() {
    const N: i64 = 128;
    let body = format!("temporaries bf16  Y[i, l] = sum[j, k](A[i, j] * B[j, k] * C[k, l])  sizes {{ n = {N} }}");
    let expected =
        expected("(A: bf16[n, n], B: bf16[n, n], C: bf16[n, n]) -> Y: bf16[n, n]", &body, &noise, Coverage::All);
    let [a, b, c] =
        [0, 1, 2].map(|input| Vec::from_iter((0..N * N).map(|offset| round(Element::BF16, noise(input, offset)))));
    let times = |a: &[f64], b: &[f64], terms: i64| {
        let element = |(i, j): (i64, i64)| (0..terms).map(|k| a[(i * N + k) as usize] * b[(k * N + j) as usize]).sum();
        Vec::from_iter(iproduct!(0..N, 0..N).map(|at| round(Element::BF16, element(at))))
    };
    let passes = |result: Vec<f64>| admits(&expected, |offset| result[offset as usize]);
    assert!(passes(times(&times(&a, &b, N), &c, N)) && passes(times(&a, &times(&b, &c, N), N)));
    assert!(!passes(times(&times(&a, &b, N - 1), &c, N)));
    assert!(expected.tolerance() < 0.15, "{}", expected.tolerance());
}

#[test]
fn integers_and_sums_of_small_whole_numbers_have_no_tolerance() {
    for element in ["i32", "f32", "c64"] {
        let signature = format!("(A: {element}[k], B: {element}[k]) -> Y: {element}[]");
        let whole = |input, offset| (4.0 * noise(input, offset)).round();
        let expected = expected(&signature, "Y[] = sum[k](A[k] * B[k])  sizes { k = 100_000 }", &whole, Coverage::All);
        let sum: f64 = (0..100_000).map(|k| whole(0, k) * whole(1, k)).sum();
        assert!(admits(&expected, |_| sum) && !admits(&expected, |_| sum + 0.01), "{element}");
    }
}

#[test]
fn a_term_that_does_not_vary_may_be_added_up_or_multiplied() {
    let expected =
        expected("(A: f32[]) -> Y: f32[] where k = 5000", "Y[] = sum[k](A[])  sizes {}", &|_, _| 0.1, Coverage::All);
    assert!([ORDERS[0](&[0.1; 5000]), 500.0].iter().all(|&sum| admits(&expected, |_| sum.into())));
    assert!(!admits(&expected, |_| 499.9));
}

#[test]
fn both_outcomes_pass_only_where_rounding_can_tip_a_choice() {
    let body = "Y[i] = select(A[i] * 3 / 7 * 7 / 3 < 0.1, 5, 9)  sizes { i = 2 }";
    let expected =
        expected("(A: f32[i]) -> Y: f32[i]", body, &|_, offset| [0.1, 0.1001][offset as usize], Coverage::All);
    let passes = |result: [f64; 2]| admits(&expected, |offset| result[offset as usize]);
    assert!(passes([5.0, 9.0]) && passes([9.0, 9.0]) && !passes([9.0, 5.0]) && !passes([NAN, 9.0]));
}

#[test]
fn nan_and_infinity_pass_only_in_their_own_places() {
    let right = [NAN, INF, 1.0];
    let expected = expected(
        "(A: f32[i]) -> Y: f16[i]",
        "Y[i] = A[i]  sizes { i = 3 }",
        &move |_, at| right[at as usize],
        Coverage::All,
    );
    for (place, value) in iproduct!(0..3, [NAN, INF, -INF, 1.0]) {
        let is_right = same(value.into(), right[place].into());
        assert_eq!(admits(&expected, |at| if at as usize == place { value } else { right[at as usize] }), is_right);
    }
}

#[test]
fn a_sample_has_every_edge_and_every_tile() {
    const N: i64 = 5000;
    let body = format!("let T[n] = 2 * B[n]  Y[m, n] = A[m] + T[n]  sizes {{ m = {N}, n = {N} }}");
    let counting = |_, offset| offset as f64;
    let expected = expected("(A: i32[m], B: i32[n]) -> Y: i32[m, n]", &body, &counting, Coverage::Sample);
    assert!(!expected.is_complete());
    let offsets = expected.offsets().collect_vec();
    let mut edges = iproduct!([0, N - 1], 0..N).flat_map(|(end, along)| [end * N + along, along * N + end]);
    assert!(edges.all(|offset| offsets.binary_search(&offset).is_ok()));
    let tiles: HashSet<_> = offsets.iter().map(|offset| (offset / N / 20, offset % N / 20)).collect();
    assert_eq!(tiles.len(), 250 * 250);

    let wrong = (N - 1) * N + 1234;
    let mismatch = expected.compare(|at| (at / N + 2 * (at % N) + i64::from(at == wrong)).into()).unwrap_err();
    assert_eq!((mismatch.coordinates, mismatch.wrong), (vec![N - 1, 1234], 1));
}

#[test]
fn a_small_sample_of_a_high_rank_still_has_the_first_and_last_element() {
    let axes = (0..30).map(|axis| format!("i{axis}")).join(", ");
    let body = format!("Y[{axes}] = i0 + i29  sizes {{ n = 2 }}");
    let signature = format!("() -> Y: i32[{}]", ["n"; 30].join(", "));
    let offsets = expected(&signature, &body, &noise, Coverage::AtMost(1000)).offsets().collect_vec();
    assert!((100..=1000).contains(&offsets.len()), "{}", offsets.len());
    assert_eq!([offsets[0], offsets[offsets.len() - 1]], [0, (1 << 30) - 1]);
}

#[test]
fn large_tables_are_taken_in_chunks() {
    const N: i64 = 1500;
    let body = format!(
        "let T[m, n] = A[m] * A[n] + m
         let top[m] = max[n](T[m, n] - T[n, m])
         Y[] = sum[m, n](T[m, n] - top[m])  sizes {{ m = {N} }}"
    );
    let expected = expected("(A: i64[m]) -> Y: i64[] where n = m", &body, &|_, at| (at % 7) as f64, Coverage::Sample);
    let right: i64 = iproduct!(0..N, 0..N).map(|(m, n)| m % 7 * (n % 7)).sum();
    assert_eq!(expected.elements().map(|(_, value, _)| value).collect_vec(), [right.into()]);
}

#[test]
fn a_check_that_would_take_hours_is_refused() {
    let body = "let T[m, n] = m + n  Y[] = max[m, n](T[m, n])";
    let program = program(&source("() -> Y: f32[] where m = 10_000_000, n = m", body));
    let problem = program.signature().problem().build().unwrap();
    let refusal = evaluate(&program, &problem, &|_, _| unreachable!(), Coverage::Sample).unwrap_err();
    assert!(refusal.to_string().contains("minutes on"), "{refusal}");
}
