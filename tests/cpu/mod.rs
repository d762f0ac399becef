//! What only a CPU brings out. For large problems, kernels are planned for a large call and checked on a small one.

mod dots;
mod elementwise;

use crate::support::{Case, Outcome, TestDevice, Trial, all_devices, in_parallel};
use einsmith_compiler::{Code, CompileRequest};
use itertools::Itertools;

fn levels() -> Vec<TestDevice> {
    all_devices().into_iter().filter(TestDevice::is_cpu).collect()
}

/// The product of `subscripts`, such as `mk,kn->mn`.
fn product(subscripts: &str, element: &str) -> Case {
    let (a, b, c) = subscripts.split([',', '-']).map(|labels| labels.trim_start_matches('>')).collect_tuple().unwrap();
    let reduced = a.chars().filter(|label| !c.contains(*label)).join(", ");
    let [a, b, c] = [a, b, c].map(|labels| labels.chars().join(", "));
    Case::new(format!(
        "contraction f(A: {element}[{a}], B: {element}[{b}]) -> C: {element}[{c}] {{
            C[{c}] = sum[{reduced}](A[{a}] * B[{b}])
        }}"
    ))
}

/// Runs `case` with the code for calls whose outermost extents are `factor` times as large.
fn run_as_if_larger(case: &Case, device: &TestDevice, factor: i64) -> Outcome {
    let mut trial = Trial::new(case, device).unwrap();
    trial.expect_larger(factor);
    let plan = trial.plan(&trial.given_schedules().unwrap()).unwrap();
    trial.run(plan).unwrap_or_else(|problem| panic!("on {}: {problem}\n{case}", device.name))
}

#[test]
fn kernels_that_fetch_ahead_are_right() {
    let sizes = [("m", 29), ("n", 75), ("k", 203)];
    let cases = [
        product("mk,kn->mn", "f32").sizes(&sizes).schedule("tile(m=2048, k=90)"),
        product("mk,kn->mn", "c64").sizes(&sizes).schedule("tile(m=2048, k=64) split_k(2)"),
        product("mk,nk->mn", "f64").sizes(&[("m", 11), ("n", 9), ("k", 1001)]).schedule("lanes(k)"),
        product("mjak,kjn->mna", "f64").sizes(&[("m", 3), ("j", 19), ("a", 21), ("k", 5), ("n", 27)]),
    ];
    in_parallel(&cases.iter().cartesian_product(levels()).collect_vec(), |(case, device)| {
        let explanation = run_as_if_larger(case, device, 4000).plan.explain();
        assert!(explanation.contains("fetched ahead"), "{explanation}");
    });
}

#[test]
fn a_huge_result_passes_the_caches_and_may_still_start_anywhere() {
    let cases = [
        product("mk,kn->mn", "f32").sizes(&[("m", 37), ("n", 112), ("k", 7)]).schedule("micro(m=2, n=32)"),
        Case::new("contraction f(A: c64[m], B: c64[n]) -> C: c64[m, n] { C[m, n] = A[m] * B[n] }")
            .sizes(&[("m", 3), ("n", 272)]),
    ];
    let mut jobs = cases.into_iter().cartesian_product(levels()).collect_vec();
    // Only vectors of a whole line can be transposed past the caches.
    let transposed = Case::new("contraction f(A: f64[m, k, n]) -> C: f64[m, n, k] { C[m, n, k] = A[m, k, n] }")
        .sizes(&[("m", 3), ("n", 21), ("k", 40)])
        .schedule("lanes(k)");
    let widest = levels().into_iter().filter(|device| device.target.lineage().contains(&"x86-64-v4"));
    jobs.extend(widest.map(|device| (transposed.clone(), device)));
    in_parallel(&jobs.iter().cartesian_product([0, 2]).collect_vec(), |((case, device), offset)| {
        let explanation = run_as_if_larger(&case.clone().offset("C", *offset), device, 100_000).plan.explain();
        assert!(explanation.contains("past the caches"), "{explanation}");
    });
}

#[test]
fn extra_memory_does_not_grow_with_the_problem() {
    const MOST_BYTES_OF_A_THREAD: u32 = 6 << 20;
    let device = TestDevice::named("cpu");
    let case = product("mk,kn->mn", "f64").sizes(&[("m", 2), ("n", 2), ("k", 2)]).general();
    let (trial, schedules) = (Trial::new(&case, &device).unwrap(), Default::default());
    let signature = trial.program.signature();
    for sizes in [[4000, 4000, 4000], [40_000, 4000, 4000], [4000, 40_000, 4000], [4000, 4000, 40_000], [40_000; 3]] {
        let mut problem = signature.problem();
        for (name, size) in ["m", "n", "k"].iter().zip(sizes) {
            problem.size(name, size).unwrap();
        }
        let problem = problem.build().unwrap();
        let facts = einsmith_compiler::facts::Facts::of(signature, &problem, &[]);
        let request = CompileRequest { problem: &problem, facts, units: 16, ..trial.request(&schedules) };
        let variant = einsmith_compiler::plan(&request).unwrap().variant(Code::Native).unwrap();
        assert_eq!(variant.workspace, [], "{sizes:?}: {}", variant.schedule);
        let scratch = variant.launches.iter().map(|launch| launch.shared_bytes).max().unwrap();
        assert!(scratch <= MOST_BYTES_OF_A_THREAD, "{sizes:?} takes {scratch} bytes: {}", variant.schedule);
    }
}

#[test]
fn the_parts_of_a_split_sum_are_not_stored_as_the_huge_result_would_be() {
    let case = product("mk,kn->mn", "f32").sizes(&[("m", 40), ("n", 20), ("k", 2)]).strides("C", &[32, 1]);
    let case = case.schedule("tile(m=1000, n=16, k=1) micro(m=4, n=16) lanes(n) split_k(2)");
    in_parallel(&levels(), |device| {
        assert!(!run_as_if_larger(&case, device, 100_000).plan.explain().contains("past the caches"));
    });
}

#[test]
fn a_single_lane_is_stored_no_wider_than_its_type() {
    let narrowings = ["i32", "i64"].into_iter().cartesian_product(["bool", "i8", "u8", "i16", "u16", "i32"]);
    let narrowings = narrowings.chain([("f32", "f16"), ("f32", "bf16"), ("f64", "f32")]);
    let cases = narrowings.map(|(wide, narrow)| {
        Case::new(format!(
            "contraction f(A: {wide}[k, m], B: {wide}[k, n]) -> C: {narrow}[m, n] {{
                C[m, n] = {narrow}(sum[k](A[k, m] * B[k, n]))
            }}"
        ))
        .sizes(&[("m", 3), ("n", 17), ("k", 2)])
        .strides("C", &[24, 1])
        .schedule("tile(n=1) micro(m=1, n=32) lanes(n)")
    });
    in_parallel(&cases.cartesian_product(levels()).collect_vec(), |(case, device)| drop(case.check(device)));
}
