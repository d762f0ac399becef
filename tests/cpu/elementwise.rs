//! The ways in which a CPU fills its vectors from shifted, reshaped and narrow tensors.

use super::levels;
use crate::support::{Case, TestDevice, in_parallel, setting};
use einsmith_runtime::{Element, Number};
use fastrand::Rng;
use itertools::{Itertools, iproduct};

/// A read of `X[p]`, or of `M[q, r]`, with `@` for a number that is drawn.
const READS: [&str; 14] = [
    "X[i + @]",
    "X[i - @] + X[i + 1]",
    "X[@ - i]",
    "X[len(i) - 1 - i]",
    "X[2 * i - @]",
    "X[i / @]",
    "X[(i - 40) % @]",
    "X[(i + @) % len(i)]",
    "X[i / 64 + i % 64]",
    "X[(300 - i) % 70 / 2]",
    "M[i / 50, i % 50]",
    "M[(i - @) / 50, (i - @) % 50]",
    "M[i / @, i % @]",
    "M[i / 50 % 3, i % 50]",
];

#[test]
fn shifted_and_reshaped_reads_are_right_at_every_edge() {
    let mut rng = Rng::with_seed(setting("EINSMITH_TEST_SEED").unwrap_or(0));
    let draw = |(read, device): (&str, TestDevice)| {
        let element = rng.choice(["u8", "u8", "i16", "bf16", "f32", "c64"]).unwrap();
        let read = read.replace('@', &rng.choice([3, 32, 37, 64, 200]).unwrap().to_string());
        let (tensor, axes, shape) = match read.starts_with('X') {
            true => ("X", "p", vec![rng.i64(60..400)]),
            false => ("M", "q, r", vec![rng.i64(2..8), rng.choice([50, 50, 50, 41]).unwrap()]),
        };
        let source = format!("contraction f({tensor}: {element}[{axes}]) -> Y: {element}[i] {{ Y[i] = {read} }}");
        let case = Case::new(source).shape(tensor, &shape).sizes(&[("i", rng.i64(130..900))]);
        let case = case.fill(tensor, |at| Number::Integer(at.iter().fold(1, |sum, at| (7 * sum + at) % 101).into()));
        let case = if shape.len() == 2 && rng.bool() { case.strides(tensor, &[50 + rng.i64(0..2), 1]) } else { case };
        (case.schedule(rng.choice(["", "tile(i=80)", "tile(i=135)"]).unwrap()), device)
    };
    let jobs = iproduct!(READS, levels()).map(draw).collect_vec();
    in_parallel(&jobs, |(case, device)| drop(case.check(device)));
}

#[test]
fn a_dense_reshape_of_bytes_is_copied_in_whole_registers() {
    let case = Case::new("contraction f(M: u8[q, r]) -> Y: u8[i] { Y[i] = M[i / 50, i % 50] }");
    let plan = case.sizes(&[("q", 40), ("r", 50), ("i", 2000)]).check(&TestDevice::named("model:x86-64-v3")).plan;
    let assembly = plan.assembly().unwrap();
    assert!(assembly.contains("%ymm"), "{assembly}");
}

#[test]
fn vectors_that_overlap_update_each_element_once() {
    let case = Case::new("contraction f(X: u8[r, c]) -> Y: u8[r, c] { Y[r, c] = X[r, c] + 1 }").in_place("X");
    in_parallel(&iproduct!([101, 1001], levels()).collect_vec(), |(columns, device)| {
        case.clone().sizes(&[("r", 3), ("c", *columns)]).strides("X", &[columns + 9, 1]).check(device);
    });
}

#[test]
fn indices_that_continue_each_other_in_a_subscript_are_one_row() {
    let case = Case::new("contraction f(X: i16[p]) -> Y: i16[a, b] { Y[a, b] = X[24 * a + b - 5] }");
    let case = case.fill("X", |at| Number::Integer((at[0] + 1).into()));
    for (columns, is_fused) in [(24, true), (23, false)] {
        let plan = case.clone().sizes(&[("p", 700), ("a", 30), ("b", columns)]).check(&TestDevice::named("cpu")).plan;
        assert_eq!(plan.schedules().to_string().contains("fuse(a, b)"), is_fused);
    }
}

#[test]
fn division_by_a_constant_rounds_down_over_the_whole_range() {
    let divisions = [("i8", 3), ("u8", 200), ("i16", 7), ("u16", 32767), ("i32", 10), ("i64", 7), ("u64", 3)];
    let divisions = divisions.into_iter().chain([("i64", 64), ("u64", i64::MAX), ("i64", 1_000_000_007)]);
    in_parallel(&divisions.collect_vec(), |&(element, divisor)| {
        let case = Case::new(format!(
            "contraction f(X: {element}[i]) -> (Q: {element}[i], R: {element}[i]) {{
                Q[i] = X[i] // {divisor}
                R[i] = X[i] % {divisor}
            }}"
        ));
        let element = Element::from_name(element).unwrap();
        let top = 1u128 << (8 * element.bytes() - 1);
        let bits = move |rng: &mut Rng| [0, top - 1, top, 2 * top - 1, rng.u128(..), rng.u128(..)][rng.usize(..6)];
        case.sizes(&[("i", 999)]).draw("X", move |rng| element.decode(bits(rng))).check(&TestDevice::named("cpu"));
    });
}

#[test]
fn near_and_far_angles_in_one_vector_keep_their_digits() {
    let case = Case::new("contraction f(X: f32[i]) -> (S: f32[i], C: f32[i]) { S[i] = sin(X[i]) C[i] = cos(X[i]) }");
    // Next to each quarter turn, where most digits cancel, up to and past the end of the quick way.
    let angle = |at: &[i64]| at[0] as f64 * std::f64::consts::FRAC_PI_2 * if at[0] % 37 == 36 { -1e9 } else { 1.0 };
    let case = case.sizes(&[("i", 6001)]).fill("X", angle).approximate();
    in_parallel(&levels(), |device| assert!(case.check(device).is_sharp));
}

#[test]
fn any_and_all_see_each_element() {
    let shapes = [("any[r]", "c", 0), ("all[c]", "r", 1), ("any[r, c]", "", 0)];
    in_parallel(&iproduct!(shapes, levels()).collect_vec(), |((reduction, kept, usual), device)| {
        let source = format!("contraction f(X: bool[r, c]) -> Y: bool[{kept}] {{ Y[{kept}] = {reduction}(X[r, c]) }}");
        let usual = *usual;
        let case = Case::new(source).sizes(&[("r", 150), ("c", 203)]);
        let case = case.fill("X", move |at| Number::Integer(usual ^ i128::from(at[1] == 202 - 2 * at[0])));
        let plan = case.check(device).plan;
        assert_eq!(case.schedule(plan.schedules().to_string()).check(device).plan.explain(), plan.explain());
    });
}
