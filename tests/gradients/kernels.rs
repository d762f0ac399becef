//! The kernels that gradients become: what a forward pass keeps, what is stored, and that chains of them are right.

use super::call::{Call, checked, derived};
use super::source::example;
use crate::support::{TestDevice, Trial, all_devices, in_parallel};
use einsmith_compiler::program::Program;
use einsmith_compiler::target::Target;
use einsmith_compiler::{Cap, CompileRequest, ProgramPlan, facts::Facts, plan};
use einsmith_runtime::{Kind, Problem};
use fastrand::Rng;
use itertools::Itertools;

type Sizes<'a> = &'a [(&'a str, i64)];

const LONG: Sizes = &[("b", 2), ("h", 16), ("g", 4), ("i", 8192), ("j", 8192), ("d", 128), ("e", 128)];
/// Grouped heads, a scale that is a scalar, and weights that are divided before the product.
const OTHER_ATTENTION: &str = "
contraction f(Q: bf16[h, i, d], K: bf16[g, j, d], V: bf16[g, j, e], scale: f32) -> O: bf16[h, i, e] where group = h / g {
    let S[h, i, j] = select(j <= i, scale * sum[d](Q[h, i, d] * K[h / len(group), j, d]), -inf)
    let top[h, i] = max[j](S[h, i, j])
    let E[h, i, j] = exp(S[h, i, j] - top[h, i])
    let total[h, i] = sum[j](E[h, i, j])
    let P: bf16[h, i, j] = E[h, i, j] / total[h, i]
    O[h, i, e] = sum[j](P[h, i, j] * V[h / len(group), j, e])
}";

fn problem(program: &Program, sizes: Sizes) -> Problem {
    let mut builder = program.signature().problem();
    let own = sizes.iter().filter(|(name, _)| program.signature().extent(name).is_some());
    own.for_each(|(name, size)| _ = builder.size(name, *size).unwrap());
    builder.build().unwrap()
}

/// The forward and the backward pass of `program`, as a framework runs them.
fn passes(program: &Program, sizes: Sizes) -> [Program; 2] {
    let wrt =
        program.signature().inputs().iter().positions(|it| it.shape.is_some() && it.element.kind() == Kind::Float);
    let wrt = wrt.collect_vec();
    let kept = derived(program.keeping(&wrt, &problem(program, sizes).extents)).unwrap();
    let forward = kept.map_or(program.clone(), |text| checked(&text).unwrap());
    let backward = checked(&derived(forward.gradient(&wrt, &[0])).unwrap().text).unwrap();
    [forward, backward]
}

fn planned(program: &Program, sizes: Sizes) -> ProgramPlan {
    let (problem, target, schedules) =
        (&problem(program, sizes), Target::named("sm_90a").unwrap(), &Default::default());
    let facts = Facts::of(program.signature(), problem, &[]);
    let request = CompileRequest { program, target, problem, facts, schedules, units: target.speeds.units, cap: None };
    let chosen = plan(&request).unwrap();
    assert_eq!(
        plan(&CompileRequest { schedules: &chosen.schedules(), ..request }).unwrap().tile_ir(),
        chosen.tile_ir()
    );
    chosen
}

#[test]
fn a_forward_pass_keeps_what_is_small_or_dear() {
    let kept = |name: &str, sizes: Sizes| {
        let [forward, _] = passes(&example(name), sizes);
        let results = forward.signature().results()[1..].iter();
        results.map(|it| format!("{} of rank {}", it.element, it.shape.as_ref().unwrap().len())).collect_vec()
    };
    assert_eq!(kept("causal", LONG), ["f32 of rank 3"; 2]);
    assert_eq!(kept("cross_entropy", &[("t", 8192), ("d", 2048), ("v", 128256)]), ["f32 of rank 1"; 2]);
    assert_eq!(kept("swiglu", &[("t", 4096), ("d", 4096), ("h", 14336)]), ["bf16 of rank 2"; 2]);
    assert!(kept("matmul", &[("m", 4096), ("n", 4096), ("k", 4096)]).is_empty());
}

#[test]
fn a_kept_product_is_rounded_only_where_that_stays_a_small_error() {
    for (value, element) in [
        ("gelu(_ + b[j])", "bf16"),
        ("max(_, 0) * b[j] + 1", "bf16"),
        ("(_ - b[j]) ^ 2", "f32"),
        ("sin(30 * _)", "f32"),
        ("(silu(_) - b[j]) ^ 2", "f32"),
    ] {
        let value = value.replace('_', "sum[d](X[i, d] * W[j, d])");
        let text =
            format!("contraction f(X: bf16[i, d], W: bf16[j, d], b: f32[j]) -> Y: bf16[i, j] {{ Y[i, j] = {value} }}");
        let [forward, backward] = passes(&checked(&text).unwrap(), &[("i", 512), ("j", 512), ("d", 512)]);
        let kept = forward.signature().results()[1..].iter().map(|it| it.element.to_string()).collect_vec();
        assert!(kept == [element] && !backward.text().contains("sum[d]"), "{}{}", forward.text(), backward.text());
    }
}

#[test]
fn a_backward_pass_through_lookups_takes_a_few_times_its_forward_pass() {
    let own = |inputs: &str, rest: &str| checked(&format!("contraction f({inputs}) -> {rest}")).unwrap();
    let cases: [(_, Sizes); 7] = [
        (example("expert_layer"), &[("e", 8), ("s", 2), ("t", 8192), ("n", 14336), ("d", 4096)]),
        (example("packed_causal"), &[("t", 32768), ("h", 16), ("d", 128), ("s", 16)]),
        (
            own(
                "X: bf16[t, d], U: bf16[e, n, d], r: i32[t, k], g: f32[t, k]",
                "Y: bf16[t, n] { Y[t, n] = sum[k, d](g[t, k] * X[t, d] * U[r[t, k], n, d]) }",
            ),
            &[("t", 8192), ("d", 2048), ("n", 1024), ("e", 64), ("k", 4)],
        ),
        (
            own(
                "v: f32[p], c: i32[p], ends: i32[i], X: f32[n, d]",
                "Y: f32[i, d] { Y[i, d] = sum[p if segment(ends, p) == i](v[p] * X[c[p], d]) }",
            ),
            &[("p", 10_000_000), ("i", 500_000), ("n", 500_000), ("d", 64)],
        ),
        (
            own("X: f32[n, d], at: i32[b]", "Y: f32[b, w, d] where w = 16 { Y[b, w, d] = X[at[b] + w, d] }"),
            &[("n", 1 << 20), ("d", 64), ("b", 8192)],
        ),
        (
            own("X: f32[c, h]", "Y: f32[c, p] { Y[c, p] = X[c, p * len(h) / len(p)] }"),
            &[("c", 16384), ("h", 300), ("p", 1024)],
        ),
        (own("X: f32[t, d]", "Y: f32[t, d] { Y[t, d] = X[t, d + 1 - 2 * (d % 2)] }"), &[("t", 65536), ("d", 512)]),
    ];
    in_parallel(&cases, |(program, sizes)| {
        let [forward, backward] = passes(program, sizes).map(|pass| planned(&pass, sizes));
        assert!(backward.estimate() < 10.0 * forward.estimate(), "{}", backward.explanation());
    });
}

#[test]
fn rows_past_a_length_reach_no_gradient_of_attention() {
    let text = "contraction f(Q: bf16[b, i, d], K: bf16[b, j, d], V: bf16[b, j, e], n: i32[b]) -> O: bf16[b, i, e] {
        let S[b, i, j] = select(i < n[b] and j < n[b], sum[d](Q[b, i, d] * K[b, j, d]) / sqrt(len(d)), -inf)
        let top[b, i] = max[j](S[b, i, j])
        let P[b, i, j] = exp(S[b, i, j] - top[b, i])
        O[b, i, e] = select(i < n[b], sum[j](bf16(P[b, i, j]) * V[b, j, e]) / sum[j](P[b, i, j]), 0)
    }";
    let (sizes, rng) = ([("b", 1), ("i", 144), ("j", 144), ("d", 32), ("e", 32)], &mut Rng::with_seed(0));
    let mut rows = || (0..144 * 32).map(|at| if at < 70 * 32 { rng.f64() } else { f64::NAN }).collect_vec();
    let (queries, keys) = (rows(), rows());
    let call = Call::new(text, &sizes, rng).unwrap().with("n", &[70.0]).with("Q", &queries).with("K", &keys);
    let case = call.trained(&call.results().unwrap()).unwrap().case().unwrap();
    for device in all_devices().iter().filter(|device| device.target.features.tma) {
        let chained = "instruction(wgmma) for dQ { instruction(wgmma) }";
        assert!(case.clone().schedule(chained).check(device).reals().iter().all(|it| it.is_finite()));
    }
}

#[test]
fn both_results_of_a_chain_stop_at_the_end_of_their_sequence() {
    let (text, sizes) = (example("packed_causal").text_without_sizes(), [("t", 150), ("h", 1), ("d", 32), ("s", 2)]);
    let call = Call::new(&text, &sizes, &mut Rng::with_seed(0)).unwrap().with("ends", &[70.0, 150.0]);
    let case = call.trained(&call.results().unwrap()).unwrap().case().unwrap();
    for device in all_devices().iter().filter(|device| device.target.features.tma) {
        case.clone().schedule("instruction(wgmma) store(tma)").check(device);
    }
}

#[test]
fn no_pass_of_attention_stores_its_scores() {
    let programs = [example("attention"), example("causal"), example("windowed"), checked(OTHER_ATTENTION).unwrap()];
    in_parallel(&programs, |program| {
        let whole = checked(&program.gradient_source(&[]).unwrap()).unwrap();
        for pass in passes(program, LONG).iter().chain([&whole]) {
            let plan = planned(pass, LONG);
            // The scores of one head alone take more.
            assert!(
                plan.workspace_bytes() < 8192 * 8192 * 4 && plan.tile_kernels().len() <= 8,
                "{}",
                plan.explanation()
            );
        }
    });
}

#[test]
fn the_gradient_of_cross_entropy_takes_its_logits_in_slices() {
    let sizes = &[("t", 8192), ("d", 2048), ("v", 128256)];
    let [forward, backward] = passes(&example("cross_entropy"), sizes).map(|pass| planned(&pass, sizes));
    assert!(forward.workspace_bytes() < 64 << 20 && backward.workspace_bytes() < 8192 * 128256 * 2 / 8);
    assert!(backward.tile_ir().contains("added by tma"));

    let text = example("cross_entropy").text_without_sizes();
    let call = Call::new(&text, &[("t", 300), ("d", 256), ("v", 1500)], &mut Rng::with_seed(0)).unwrap();
    let call = call.with("label", &[3.0; 300]);
    let case = call.trained(&call.results().unwrap()).unwrap().case().unwrap();
    // With the many units of a real GPU, so small a problem would need no workspace.
    let device = TestDevice::named("sim:sm_90a");
    let mut trial = Trial::new(&case, &device).unwrap();
    trial.cap = Some(Cap::Given(500_000));
    let plan = trial.plan(&"for dH { instruction(wgmma) store(tma) }".parse().unwrap()).unwrap();
    assert!(plan.tile_ir().contains("added by tma"), "{}", plan.explanation());
    trial.run(plan).unwrap();
}

#[test]
fn the_chains_of_attention_s_gradient_match_the_reference() {
    let texts =
        [example("attention").text_without_sizes(), example("causal").text_without_sizes(), OTHER_ATTENTION.into()];
    let devices = all_devices().into_iter().filter(|device| !device.is_cpu()).collect_vec();
    let jobs = devices.iter().enumerate().cartesian_product(texts.iter().enumerate());
    let jobs = jobs.filter(|((own, device), (number, _))| device.target.features.tma || own % texts.len() == *number);
    in_parallel(&jobs.collect_vec(), |((_, device), (number, text))| {
        let sizes = [("b", 1), ("h", 2), ("g", 1), ("i", [70, 150, 128][*number]), ("j", 140), ("d", 16), ("e", 32)];
        let call = Call::new(text, &sizes, &mut Rng::with_seed(0)).unwrap();
        let given = call.results().unwrap();
        let backward = call.trained(&given).unwrap();
        backward.run_on(device).unwrap();
    });
}

#[test]
fn the_gradient_of_a_norm_reads_its_rows_once() {
    let sizes = &[("r", 32768), ("c", 4096)];
    let [_, backward] = passes(&example("layer_norm"), sizes);
    let large = planned(&backward, sizes);
    assert_eq!(large.tile_kernels().len(), 2, "{}", large.explanation());

    let call = Call::new(&example("layer_norm").text_without_sizes(), &[("r", 37), ("c", 200)], &mut Rng::with_seed(0))
        .unwrap();
    let backward = call.trained(&call.results().unwrap()).unwrap();
    let include = format!("include({})", large.statement_names().join(", "));
    let devices = all_devices().into_iter().filter(|device| !device.is_cpu()).collect_vec();
    let schedules = ["r=1) stages(1)", "r=2) split_k(3) stages(3)", "r=4) split_k(16) stages(2)"];
    in_parallel(&devices.iter().zip(schedules.iter().cycle()).collect_vec(), |(device, items)| {
        backward.case().unwrap().schedule(format!("{include} threads(c=64) tile(c=256, {items}")).check(device);
    });
}

#[test]
fn a_temporary_with_rows_of_an_open_length_is_padded_for_tma() {
    let sizes = &[("t", 1024), ("d", 1024), ("v", 5003)];
    let [_, backward] = passes(&example("cross_entropy"), sizes);
    let explanation = planned(&backward, sizes).explanation().to_string();
    assert!(!explanation.contains("dL=registers") && !explanation.contains("2 bytes at a time"), "{explanation}");

    let call = Call::new(
        &example("cross_entropy").text_without_sizes(),
        &[("t", 70), ("d", 32), ("v", 261)],
        &mut Rng::with_seed(0),
    );
    let call = call.unwrap().with("label", &[3.0; 70]);
    let case = call.trained(&call.results().unwrap()).unwrap().case().unwrap();
    for device in all_devices().iter().filter(|device| device.target.features.tma) {
        case.clone().schedule("for dL { include(L) instruction(wgmma) store(tma) }").check(device);
    }
}
