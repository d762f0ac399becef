//! What is fused, what is not, and the items that say so.

use crate::support::{Case, TestDevice, Trial, devices};
use einsmith_compiler::facts::Facts;
use einsmith_compiler::program::problem::NamedProblem;
use einsmith_compiler::program::{Source, check};
use einsmith_compiler::schedule::Schedules;
use einsmith_compiler::target::{Backend, Target};
use einsmith_compiler::{CompileRequest, Explanation, plan};
use itertools::Itertools;

const GATED: &str = "contraction gated(X: bf16[m, k], G: bf16[n, k], U: bf16[n, k]) -> Y: bf16[m, n] {
    Y[m, n] = silu(sum[k](X[m, k] * G[n, k])) * sum[k](X[m, k] * U[n, k])
}";
const NORMED: &str = "contraction normed(X: bf16[m, k], W: bf16[n, k]) -> Y: bf16[m, n] {
    let scale[m] = 1 / sqrt(sum[k](X[m, k] ^ 2) / len(k) + 1e-5)
    Y[m, n] = scale[m] * sum[k](X[m, k] * W[n, k])
}";
const ADAPTED: &str = "contraction adapted(X: bf16[m, k], W: bf16[n, k], Down: bf16[r, k], Up: bf16[n, r]) -> Y: bf16[m, n] where r = 16 {
    let Z: bf16[m, r] = sum[k](X[m, k] * Down[r, k])
    Y[m, n] = sum[k](X[m, k] * W[n, k]) + sum[r](Z[m, r] * Up[n, r])
}";
const CHAIN: &str = "contraction chain(X: f32[m, n], bias: f32[k]) -> Y: f32[m, n] {
    let A[m, n] = X[m, n] * 2 + bias[0]
    let B: bf16[m, n] = tanh(A[m, n])
    let C[m, n] = B[m, n] * A[m, n] + X[m, n]
    let D[m, n] = relu(C[m, n]) - B[m, n]
    Y[m, n] = D[m, n] * D[m, n]
}";

const SMALL: [i64; 3] = [40, 72, 96];
const SIZES: [[i64; 3]; 3] = [SMALL, [16, 6144, 4096], [4096, 4096, 4096]];

fn case(source: &str, sizes: [i64; 3]) -> Case {
    Case::new(source).sizes(&["m", "n", "k"].into_iter().zip(sizes).collect_vec()).approximate()
}

/// The plan for a call that is too large to make.
fn explain(source: &str, target: &'static Target, sizes: [i64; 3]) -> Explanation {
    let program = &check(&Source::new("case", source)).unwrap()[0];
    let mut problem = NamedProblem::default().builder(program.signature()).unwrap();
    for (name, size) in ["m", "n", "k"].into_iter().zip(sizes) {
        problem.size(name, size).unwrap();
    }
    let (problem, schedules) = (&problem.build().unwrap(), &Schedules::default());
    let facts = Facts::of(program.signature(), problem, &[]);
    plan(&CompileRequest { program, target, problem, facts, schedules, units: target.speeds.units, cap: None })
        .unwrap()
        .explanation()
}

fn kernels(case: &Case, device: &TestDevice) -> Vec<String> {
    case.check(device).plan.explanation().kernels.iter().map(|kernel| kernel.statements.join(" ")).collect()
}

#[test]
fn sums_over_the_same_indices_share_a_kernel_on_every_gpu() {
    let mut apart = Vec::new();
    for (target, sizes) in
        Target::all().iter().filter(|target| target.backend != Backend::Host).cartesian_product(SIZES)
    {
        for (source, most) in [(GATED, 1), (NORMED, 1), (ADAPTED, 2)] {
            let Explanation { kernels, .. } = explain(source, target, sizes);
            // With many rows, taking their norms again for each tile of columns can cost more than a launch.
            let may_stay_apart = source == NORMED && sizes[0] > 64;
            if kernels.len() > most && !may_stay_apart {
                apart.push(format!("{} at {sizes:?}: {:?}", target.name, kernels.last().unwrap().not_fused));
            }
            for kernel in kernels {
                let is_split = kernel.schedule.contains("split_k") || kernel.schedule.contains("stream_k(on)");
                assert_eq!(kernel.launches, 1 + usize::from(is_split), "{}: {}", target.name, kernel.schedule);
            }
        }
    }
    assert!(apart.is_empty(), "{}", apart.join("\n"));
}

#[test]
fn fused_layers_match_the_reference() {
    for (device, source) in devices().iter().cartesian_product([GATED, NORMED, ADAPTED, CHAIN]) {
        case(source, SMALL).check(device);
    }
}

#[test]
fn a_chain_of_elementwise_lets_is_one_launch_with_no_workspace() {
    for (target, sizes) in Target::all().iter().cartesian_product(SIZES) {
        let Explanation { launches, workspace_bytes, .. } = explain(CHAIN, target, sizes);
        assert_eq!((launches, workspace_bytes), (1, 0), "{} at {sizes:?}", target.name);
    }
}

#[test]
fn a_fused_let_is_rounded_to_its_type_and_is_zero_outside() {
    let source = "contraction f(X: f32[n]) -> Y: f64[n] {
        let low: bf16[n] = X[n] + 1
        Y[n] = low[n] - X[n] + low[n + 1] * (n == 1)
    }";
    for device in devices() {
        let case =
            Case::new(source).sizes(&[("n", 2)]).fill("X", |at| [256.0, 0.5][at[0] as usize]).schedule("include(low)");
        assert_eq!(case.check(&device).reals(), [0.0, 1.0]);
        assert_eq!(kernels(&case, &device), ["low Y"]);
    }
}

#[test]
fn a_let_that_reads_what_the_result_overwrites_keeps_its_own_launch() {
    let source = "contraction f(X: f32[n]) -> Y: f32[n] {
        let twice[n] = 2 * X[n]
        Y[n] = twice[len(n) - 1 - n] + X[n]
    }";
    for device in devices() {
        let case = Case::new(source).sizes(&[("n", 5000)]).in_place("X");
        assert_eq!(kernels(&case, &device), ["twice", "Y"]);
    }
}

#[test]
fn results_that_share_a_sum_share_a_launch() {
    let source = "contraction f(X: f16[m, k], W: f16[n, k]) -> (before: f32[m, n], after: f16[m, n]) {
        before[m, n] = sum[k](X[m, k] * W[n, k])
        after[m, n] = relu(before[m, n])
    }";
    for device in devices().iter().filter(|device| !device.is_cpu()) {
        assert_eq!(kernels(&case(source, SMALL), device), ["before after"]);
    }
}

#[test]
fn keep_and_include_decide_what_is_fused() {
    for device in devices() {
        assert_eq!(kernels(&case(CHAIN, SMALL).schedule("keep(C)"), &device).len(), 2);
        assert_eq!(kernels(&case(CHAIN, SMALL).schedule("keep(A, B, C, D)"), &device), ["A", "B", "C", "D", "Y"]);
        assert_eq!(kernels(&case(CHAIN, SMALL).schedule("for Y { include(D) }"), &device).last().unwrap(), "D Y");
    }
}

#[test]
fn a_fusion_that_cannot_be_is_refused_with_the_reason() {
    let (case, device) = (case(ADAPTED, SMALL), TestDevice::named("sim:sm_80"));
    let trial = Trial::new(&case, &device).unwrap();
    for (items, words) in [
        ("for Y { include(Z) }", "`Z` cannot join the kernel of `Y`"),
        ("include(Zed)", "Zed"),
        ("keep(Zed)", "Zed"),
        ("for Y { include(Y_1) keep(Y_1) }", "`Y_1` is included in another kernel"),
    ] {
        let refusal = trial.plan(&items.parse().unwrap()).unwrap_err().to_string();
        assert!(refusal.contains(words), "{items}: {refusal}");
    }
}

#[test]
fn a_let_that_is_the_whole_term_of_a_sum_is_computed_as_it_is_written() {
    let sum = |signature: &str, term: &str| {
        let body = format!("let T: f32[m, n, k] = {term}\nY[m, n] = sum[k](T[m, n, k])");
        case(&format!("contraction f({signature}) -> Y: f32[m, n] {{ precision tf32\n{body} }}"), [64, 32, 64])
    };
    let tiny = sum("A: f32[m, k], B: f32[n, k], s: f32[k]", "A[m, k] * B[n, k] * s[k]")
        .fill("A", |_| 1e30)
        .fill("s", |_| 1e30);
    for device in devices() {
        for element in ["f32", "f8e4m3"] {
            let product = sum(&format!("A: {element}[m, k], B: {element}[n, k]"), "A[m, k] * B[n, k]");
            let plan = product
                .draw("A", |rng| rng.f64())
                .draw("B", |rng| rng.f64())
                .schedule("include(T)")
                .check(&device)
                .plan;
            assert!(!plan.uses_matrix_instruction());
        }
        let values = tiny.clone().fill("B", |_| 1e-30).schedule("include(T)").check(&device).reals();
        assert!(values.iter().all(|value| (value / 64e30 - 1.0).abs() < 1e-5));
    }
}

#[test]
fn a_let_that_widens_an_operand_keeps_it_wide() {
    let source = "contraction f(A: f8e4m3[m, k], B: f8e4m3[n, k]) -> Y: f32[m, n] {
        let wide: f32[m, k] = A[m, k]
        Y[m, n] = sum[k](wide[m, k] * B[n, k])
    }";
    let random = case(source, [64, 32, 128]).draw("A", |rng| rng.f64()).draw("B", |rng| rng.f64());
    let plan = random.schedule("include(wide)").check(&TestDevice::named("sim:sm_90a")).plan;
    assert!(!plan.explain().contains("f8e4m3 x"), "{}", plan.explain());
}

#[test]
fn a_fused_sum_is_compensated_where_an_unfused_one_is() {
    let dot = "contraction f(A: f32[m, k], B: f32[n, k]) -> Y: f32[] where m = 1, n = 1 {
        let T[k] = A[0, k] * B[0, k]
        Y[] = sum[k](T[k])
    }";
    for target in ["sm_80", "x86-64-v3"].map(|name| Target::named(name).unwrap()) {
        let explanation = explain(dot, target, [1, 1, 30_000]);
        assert!(explanation.kernels.len() == 1 && explanation.to_string().contains("compensated"), "{explanation}");
    }
    let device = TestDevice::named("sim:sm_80");
    assert_eq!(kernels(&case(NORMED, SMALL).general(), &device), ["scale", "Y"]);
}

#[test]
fn subscripts_do_not_overflow_or_multiply_when_they_are_inlined() {
    let chain = |count: usize, subscript: &str| {
        let lets = (0..count).map(|number| format!("let T{}[m] = T{number}[{subscript}]", number + 1)).join("\n");
        let source = format!("contraction f(T0: f32[m]) -> Y: f64[m] {{ {lets}\nY[m] = T{count}[{subscript}] }}");
        Case::new(source).sizes(&[("m", 70)])
    };
    for device in devices() {
        chain(2, "4000000000 * m").check(&device);
        assert_eq!(kernels(&chain(2, "2 * m - 1"), &device).len(), 1);
    }
    let doubling = chain(20, "m / 2 + m % 2 * 4").check(&TestDevice::named("cpu")).plan.explanation();
    assert!(doubling.kernels.iter().all(|kernel| kernel.formula.len() < 20_000));
}

#[test]
fn items_without_for_are_never_dropped() {
    let source = "contraction f(A: f32[m, k], B: f32[n, k]) -> Y: f32[m, n] {
        let Z[m, n] = sum[k](A[m, k] * B[n, k])
        Y[m, n] = relu(Z[m, n])
    }";
    let (device, unread) = (TestDevice::named("sim:sm_80"), source.replace("relu(Z[m, n])", "A[m, 0] + B[n, 0]"));
    let run = |source: &str, items: &str| {
        case(source, SMALL).schedule(items).run(&device).map(|run| run.plan.schedules().to_string())
    };
    assert!(run(source, "stages(3) for Y { include(Z) }").unwrap().contains("stages(3)"));
    assert!(run(source, "stages(3) for Y { include(Z) stages(2) }").unwrap_err().contains("two groups of items"));
    assert!(run(&unread, "tile(nowhere=3)").unwrap_err().contains("nowhere"));
}

#[test]
fn a_kernel_with_nothing_to_choose_is_kept_by_its_printed_schedule() {
    let source = "contraction f(c: f32[], X: f32[m]) -> Y: f32[m] { let T[] = c[] + 1\nY[m] = X[m] * T[] }";
    let (case, device) = (Case::new(source).sizes(&[("m", 100)]), TestDevice::named("cpu"));
    let printed = case.clone().schedule("keep(T)").check(&device).plan.schedules().to_string();
    assert_eq!(kernels(&case.schedule(printed), &device), ["T", "Y"]);
}

/// Programs whose results share their work, each of which is one kernel on a GPU.
const SHARING: [&str; 4] = [
    "(P: f32[m, n, k], G: f32[m, n, k], M: f32[m, n, k]) -> (mean: f32[m, n, k], next: f32[m, n, k]) {
        mean[m, n, k] = 0.9 * M[m, n, k] + 0.1 * G[m, n, k]
        next[m, n, k] = P[m, n, k] - 0.01 * mean[m, n, k]
    }",
    "(D: bf16[m, k], W: bf16[k, n], G: bf16[m, n], U: bf16[m, n]) -> (left: bf16[m, n], right: bf16[m, n]) {
        let both[m, n] = sum[k](D[m, k] * W[k, n])
        left[m, n] = both[m, n] * U[m, n]
        right[m, n] = both[m, n] * sigmoid(G[m, n])
    }",
    "(A: f32[m, n, k], B: f32[m, n, k]) -> S: f32[m, n] {
        S[m, n] = sum[k](A[m, n, k] * B[m, n, k]) / sqrt(1 + sum[k](A[m, n, k] ^ 2) * sum[k](B[m, n, k] ^ 2))
    }",
    "(D: bf16[k, m], X: bf16[k, n]) -> (weights: f32[m, n], bias: f32[m]) {
        weights[m, n] = sum[k](D[k, m] * X[k, n])
        bias[m] = sum[k](D[k, m])
    }",
];

#[test]
fn results_that_share_their_work_share_a_kernel() {
    for (source, target) in
        SHARING.map(|rest| format!("contraction f{rest}")).iter().cartesian_product(["sm_90a", "gfx942"])
    {
        let explanation = explain(source, Target::named(target).unwrap(), [256, 256, 256]);
        assert_eq!(explanation.kernels.len(), 1, "{explanation}");
        assert!(explanation.estimate_seconds >= 0.9 * explanation.floor_seconds, "{explanation}");
        case(source, [24, 20, 33]).check(&TestDevice::named(&format!("sim:{target}")));
    }
}
