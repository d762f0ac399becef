//! Statements whose reductions read each other: that they fuse, what that spares, and that it changes no answer.

use super::{INF, NAN};
use crate::support::{Case, TestDevice, Trial, devices_or, in_parallel};
use einsmith_compiler::facts::Facts;
use einsmith_compiler::program::{Program, Source, check};
use einsmith_compiler::schedule::Schedules;
use einsmith_compiler::target::{Backend, Target};
use einsmith_compiler::{CompileRequest, Explanation, candidates, neighbours, plan};
use einsmith_runtime::Problem;
use itertools::{Itertools, iproduct};

/// Attention on one head, whose scores are `scores` of the product `raw`.
fn attention(scores: &str) -> String {
    format!(
        "contraction f(Q: bf16[i, d], K: bf16[j, d], V: bf16[j, e]) -> (O: f32[i, e], L: f32[i]) {{
            let raw[i, j] = sum[d](Q[i, d] * K[j, d]) / 4
            let S[i, j] = {scores}
            let top[i] = max[j](S[i, j])
            let P[i, j] = exp(S[i, j] - top[i])
            let total[i] = sum[j](P[i, j])
            O[i, e] = sum[j](bf16(P[i, j]) * V[j, e]) / total[i]
            L[i] = top[i] + log(total[i])
        }}"
    )
}

const PLAIN: &str = "raw[i, j]";
const CAUSAL: &str = "select(j <= i, raw[i, j], -inf)";
const FUSED: &str = "include(raw, S, top, P, total, O, L)";
const APART: &str = "keep(raw, S, top, P, total, O)";

fn case(scores: &str, [i, j]: [i64; 2]) -> Case {
    Case::new(attention(scores)).sizes(&[("i", i), ("j", j), ("d", 16), ("e", 16)]).approximate()
}

fn posed(source: &str, name: Option<&str>, sizes: &[(&str, i64)]) -> (Program, Problem) {
    let programs = check(&Source::new("case", source)).unwrap();
    let program =
        programs.into_iter().find(|program| name.is_none_or(|name| program.signature().name == name)).unwrap();
    let mut problem = program.sizes().last().cloned().unwrap_or_default().builder(program.signature()).unwrap();
    sizes.iter().for_each(|(name, size)| _ = problem.size(name, *size).unwrap());
    let problem = problem.build().unwrap();
    (program, problem)
}

fn request<'a>(
    (program, problem): &'a (Program, Problem),
    target: &str,
    schedules: &'a Schedules,
) -> CompileRequest<'a> {
    let (target, facts) = (Target::named(target).unwrap(), Facts::of(program.signature(), problem, &[]));
    CompileRequest { program, target, problem, facts, schedules, units: target.speeds.units, cap: None }
}

/// The plan for a call that is too large to make.
fn explain(source: &str, [i, j]: [i64; 2], items: &str) -> Explanation {
    let posed = posed(source, None, &[("i", i), ("j", j), ("d", 128), ("e", 128)]);
    plan(&request(&posed, "sm_90a", &items.parse().unwrap())).unwrap().explanation()
}

#[test]
fn the_examples_are_one_kernel_on_every_gpu() {
    let examples = [
        ("attention", &["attention", "causal", "windowed", "decode"][..]),
        ("norms", &["softmax", "layer_norm"]),
        ("layers", &["narrow_mlp", "log_partition"]),
        ("distances", &["nearest", "kernel_sum"]),
        ("triples", &["triples"]),
        ("spectral_elements", &["laplacian", "interpolate"]),
    ];
    let programs = examples.into_iter().flat_map(|(file, names)| names.iter().map(move |name| (file, *name)));
    let targets = Target::all().iter().filter(|target| matches!(target.backend, Backend::Nvptx(_) | Backend::Amdgpu));
    let apart = in_parallel(&iproduct!(programs, targets).collect_vec(), |&((file, name), target)| {
        let posed = posed(&std::fs::read_to_string(format!("examples/{file}.contraction")).unwrap(), Some(name), &[]);
        let explanation = plan(&request(&posed, target.name, &Schedules::default())).unwrap().explanation();
        // A norm of an input may be taken first, and a split loop needs a launch that joins its parts.
        let stores_scores = explanation.kernels.iter().any(|kernel| kernel.not_fused.contains_key("S"));
        let is_fused = explanation.workspace_bytes < 32 << 20 && explanation.launches <= 3 && !stores_scores;
        (!is_fused).then(|| format!("{name} on {}:\n{explanation}", target.name))
    });
    assert_eq!(apart.into_iter().flatten().join("\n"), "");
}

#[test]
fn other_spellings_of_a_softmax_fuse_into_one_pass() {
    let start = "let S[i, j] = sum[d](Q[i, d] * K[j, d])\n let top[i] = max[j](S[i, j])";
    let spellings = [
        "let P[i, j] = exp(S[i, j] - top[i])\n let Z[i] = sum[j](P[i, j])\n let A: bf16[i, j] = P[i, j] / Z[i]
         O[i, e] = sum[j](A[i, j] * V[j, e])",
        "let lse[i] = top[i] + log(sum[j](exp(S[i, j] - top[i])))
         O[i, e] = sum[j](V[j, e] * bf16(exp(S[i, j] - lse[i])))",
        "O[i, e] = sum[k](bf16(exp(scale * (S[i, k] - top[i]))) * V[k, e]) / sum[n](exp(scale * (S[i, n] - top[i])))",
        "let safe[i] = max(top[i], -1e30)\n let P[i, j] = exp(sum[d](Q[i, d] * K[j, d]) - safe[i])
         O[i, e] = sum[j](bf16(P[i, j]) * V[j, e]) * (1 / sum[j](P[i, j]))",
    ];
    for rest in spellings {
        let source = format!(
            "contraction f(Q: bf16[i, d], K: bf16[j, d], V: bf16[j, e], scale: f32) -> O: bf16[i, e] {{\n{start}\n{rest}\n}}"
        );
        let explanation = explain(&source, [1 << 17, 8192], "");
        let loops = explanation.kernels[0].notes.iter().filter(|(topic, _)| topic == "loop").count();
        assert_eq!((explanation.launches, explanation.workspace_bytes, loops), (1, 0, 1), "{explanation}");
        let case = Case::new(source).sizes(&[("i", 70), ("j", 300), ("d", 16), ("e", 16)]).scalar("scale", 0.25);
        assert!(case.approximate().check(&TestDevice::named("sim:sm_90a")).is_sharp);
    }
}

#[test]
fn the_work_under_a_window_grows_with_the_tokens() {
    let source = attention("select(j <= i and i - j < 1024, raw[i, j], -inf)");
    let [short, long] = [1 << 17, 1 << 19].map(|tokens| explain(&source, [tokens; 2], ""));
    for growth in [long.estimate_seconds / short.estimate_seconds, long.operations as f64 / short.operations as f64] {
        assert!((3.5..4.5).contains(&growth), "{short}\n{long}");
    }
}

#[test]
fn a_causal_mask_pairs_long_tiles_with_short_ones() {
    let posed = posed(&attention(CAUSAL), None, &[("i", 1 << 16), ("j", 1 << 16), ("d", 128), ("e", 128)]);
    assert!(plan(&request(&posed, "sm_90a", &Schedules::default())).unwrap().tile_kernels()[0].order.folded);
}

#[test]
fn few_rows_split_their_loop() {
    let explanation = explain(&attention(PLAIN), [4, 1 << 18], "");
    assert!(explanation.launches == 2 && explanation.schedule.contains("split_k"), "{explanation}");
}

#[test]
fn keep_stores_a_statement_and_explain_says_why_others_are_stored() {
    let kept = explain(&attention(PLAIN), [8192; 2], "keep(S)");
    assert!(kept.workspace_bytes >= 4 * 8192 * 8192, "{kept}");
    let wide =
        "contraction f(X: bf16[i, d], U: bf16[j, d], W: bf16[n, j], E: bf16[e]) -> Y: bf16[i, n] where n = 8192 {
        let H: bf16[i, j] = relu(sum[d](X[i, d] * U[j, d]))
        Y[i, n] = sum[j](H[i, j] * W[n, j]) * E[0]
    }";
    let explanation = explain(wide, [8192; 2], "");
    assert!(explanation.kernels[1].not_fused["H"].contains("s together"), "{explanation}");
}

#[test]
fn the_tuner_is_given_other_tiles_and_the_unfused_program() {
    let posed = posed(&attention(CAUSAL), None, &[("i", 4096), ("j", 4096), ("d", 64), ("e", 64)]);
    let nothing = Schedules::default();
    let request = request(&posed, "sm_90a", &nothing);
    let listed = candidates(&request);
    let near = neighbours(&request, &listed[0].schedules);
    for all in [&listed, &near] {
        assert!(all.iter().map(|candidate| &candidate.schedules.0[0].1.tile).unique().count() > 4);
    }
    assert!(listed[1].schedules.0.len() > 1);
    for candidate in listed.iter().chain(&near).step_by(5) {
        let again = plan(&CompileRequest { schedules: &candidate.schedules, ..request.clone() }).unwrap();
        assert_eq!(again.schedules(), candidate.schedules);
    }
}

/// Requires the fused program to give what the unfused one does, and returns that.
fn same_fused_and_apart(device: &TestDevice, case: &Case, items: &str) -> Vec<f64> {
    let [fused, apart] =
        [format!("{FUSED} {items}"), APART.to_owned()].map(|items| case.clone().schedule(items).check(device).reals());
    for (place, (a, b)) in fused.iter().zip_eq(&apart).enumerate() {
        let is_same = a == b || (a.is_nan() && b.is_nan()) || (a - b).abs() <= 0.02 * b.abs().max(1.0);
        assert!(is_same, "on {} with `{items}`, element {place} is {a}, and unfused {b}\n{case}", device.name);
    }
    fused
}

#[test]
fn extreme_scores_give_what_the_unfused_program_gives() {
    let with_key = |scores, value: f64| {
        case(scores, [40, 150]).fill("K", move |at| if at[..] == [20, 3] { value } else { (at[0] % 3) as f64 })
    };
    let cases = [
        (case(PLAIN, [40, 150]).draw("Q", |rng| rng.i64(-40..40) * 64), false),
        (case(PLAIN, [40, 150]).draw("Q", |rng| rng.f64() * 1e30), false),
        (case(PLAIN, [40, 150]).draw("Q", |rng| rng.i64(-40..40) << 20), false),
        (case("select(j <= i - 9, raw[i, j], -1e30)", [40, 150]), false),
        (case("raw[i, j] + select(j > i + 120, 0.0, -3.4028234e38)", [40, 150]), false),
        (case("select(j <= i - 70, raw[i, j], -inf)", [150, 150]), true),
        (case("select(j > i + 60, raw[i, j], -inf)", [150, 150]), true),
        (with_key(PLAIN, NAN), true),
        (with_key(CAUSAL, NAN), true),
        (with_key(CAUSAL, INF), true),
        (case(PLAIN, [40, 150]).fill("V", |at| if at[..] == [149, 3] { NAN } else { 1.0 }), true),
        (case(CAUSAL, [3, 0]), true),
        (case(CAUSAL, [0, 5]), false),
        (case(CAUSAL, [1, 1]), false),
    ];
    let devices = devices_or(&["sim:sm_90a", "sim:gfx942"]).into_iter().filter(|device| !device.is_cpu()).collect_vec();
    let jobs = iproduct!(&devices, &cases, ["tile(j=32) split_k(1)", "tile(j=32) split_k(3)"]).collect_vec();
    in_parallel(&jobs, |&(device, (case, has_nan), items)| {
        let can_be_planned = Trial::new(case, device).unwrap().plan(&format!("{FUSED} {items}").parse().unwrap());
        // A loop of one step cannot be split.
        if !can_be_planned.is_err_and(|error| error.item() == "split_k") {
            assert_eq!(
                same_fused_and_apart(device, case, items).iter().any(|value| value.is_nan()),
                *has_nan,
                "{case}"
            );
        }
    });
}

#[test]
fn a_running_maximum_changes_no_answer_of_other_formulas() {
    let tops = "let hi[r] = max[c](X[r, c])\n let lo[r] = min[c](X[r, c])";
    let bodies = [
        "Y[r] = log(sum[c](exp(X[r, c] - hi[r]))) + log(sum[c](exp(lo[r] - X[r, c])))",
        "Y[r] = sum[c](exp(a * X[r, c] - max(a * hi[r], a * lo[r])))",
        "Y[r] = sum[c](exp((X[r, c] - lo[r]) * 0.0))",
        "Y[r] = sum[c](f16(exp(X[r, c] - hi[r]) / sum[n](exp(X[r, n] - hi[r])) * 100000.0))",
        "let Z[r, e] = sum[c](exp((X[r, c] - hi[r]) * abs(T[e])))\n Y[r] = max[e](Z[r, e])",
        "let top[r, e] = max[c](X[r, c] * T[e])\n Y[r] = sum[e, c](exp(X[r, c] * T[e] - top[r, e]))",
        "let top[r] = max[c](select(c > r, X[r, c], -inf))\n Y[r] = sum[c](select(c > r, exp(X[r, c] - top[r]), 0))",
    ];
    let jobs = iproduct!(devices_or(&["sim:sm_80"]), bodies).collect_vec();
    in_parallel(&jobs, |(device, body)| {
        let source = format!("contraction f(X: f32[r, c], T: f32[e], a: f32) -> Y: f32[r] {{\n{tops}\n{body}\n}}");
        let case = Case::new(source).sizes(&[("r", 2), ("c", 40003), ("e", 3)]).scalar("a", -60.0).approximate();
        let outcome = case.draw("X", |rng| rng.f64() * 6.0 - 3.0).check(device);
        assert!(outcome.reals().iter().all(|value| value.is_finite()), "{body}");
    });
}

#[test]
fn a_maximum_is_one_of_its_terms_to_the_last_bit() {
    for (device, divisor) in iproduct!(devices_or(&["sim:sm_80"]), ["3", "t"]) {
        let source = format!(
            "contraction f(X: f32[r, c], t: f32) -> Y: f32[r] {{
                let S[r, c] = X[r, c] / {divisor}
                let top[r] = max[c](S[r, c])
                Y[r] = select(sum[c](exp(S[r, c] - top[r])) > 0, sum[c](f32(S[r, c] == top[r])), 0)
            }}"
        );
        let case = Case::new(source).sizes(&[("r", 16), ("c", 100)]).scalar("t", 3.0).approximate();
        let items = if device.is_cpu() { "" } else { "include(S, top, Y_1, Y) tile(c=32)" };
        assert_eq!(case.draw("X", |rng| rng.f64() * 9.0).schedule(items).check(&device).reals(), [1.0; 16]);
    }
}

#[test]
fn tiles_that_take_no_step_keep_the_rings_in_order() {
    let masked = case("select(j <= i - 900, raw[i, j], -inf)", [1100, 333]);
    for items in ["tile(i=64) waves(i=1) split_k(4)", "tile(i=128, j=32) waves(i=2) split_k(1)"] {
        masked.clone().schedule(format!("{FUSED} instruction(wgmma) {items}")).check(&TestDevice::named("sim:sm_90a"));
    }
}

#[test]
fn several_passes_share_an_operand_that_none_of_them_walks() {
    let source = "contraction f(A: f16[i, d], B: f16[j, d]) -> Y: f32[i, j] {
        let S[i, j] = sum[d](A[i, d] * B[j, d])
        let mean[i] = sum[j](S[i, j]) / len(j)
        let spread[i] = sum[j]((S[i, j] - mean[i]) ^ 2) + 1
        Y[i, j] = (S[i, j] - mean[i]) / sqrt(spread[i])
    }";
    let case = Case::new(source).sizes(&[("i", 70), ("j", 100), ("d", 16)]).approximate();
    let items = "include(S, mean, spread, Y) instruction(wgmma) tile(i=64, j=32) waves(i=1)";
    assert!(case.schedule(items).check(&TestDevice::named("sim:sm_90a")).is_sharp);
}

#[test]
fn a_schedule_for_long_rows_serves_short_ones() {
    let schedule = explain(&attention(CAUSAL), [8192; 2], "split_k(1)").schedule;
    assert_eq!(explain(&attention(CAUSAL), [37, 83], &schedule).launches, 1);
}

#[test]
fn pairs_of_long_and_short_tiles_cover_a_triangle() {
    let source = "contraction f(X: f32[h, i], Z: f32[h, j]) -> Y: f32[h, i] {
        let S[h, i, j] = select(j <= i, X[h, i] - Z[h, j], -inf)
        let top[h, i] = max[j](S[h, i, j])
        Y[h, i] = sum[j](exp(S[h, i, j] - top[h, i]))
    }";
    let device = TestDevice::named("sim:sm_80");
    for (tokens, persistent) in iproduct!([56, 61], [0, 1]) {
        let case = Case::new(source).sizes(&[("h", 24), ("i", tokens), ("j", tokens)]).approximate();
        let items =
            format!("include(S, top, Y) tile(h=1, i=8, j=8) threads(i=8, j=4) order(i) persistent({persistent})");
        assert!(case.schedule(items).check(&device).plan.tile_kernels()[0].order.folded);
    }
}

#[test]
fn two_loops_may_each_need_a_sum_of_the_other() {
    let source = "contraction f(X: f32[i, j], Z: f32[i, k]) -> Y: f32[i] {
        let A[i] = sum[j](X[i, j])
        let B[i] = sum[k](Z[i, k])
        Y[i] = sum[j](tanh(X[i, j] * B[i])) + sum[k](tanh(Z[i, k] * A[i]))
    }";
    let case = Case::new(source).sizes(&[("i", 3), ("j", 3000), ("k", 3000)]).approximate();
    case.check(&TestDevice::named("sim:sm_80"));
}
