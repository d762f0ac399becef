//! Programs whose temporaries are cut into slices: under a cap on every kind of device, and for a CPU's caches.

use super::{program, source};
use crate::support::{Case, Outcome, TestDevice, Trial, devices, devices_or, in_parallel, least_workspace};
use einsmith_compiler::facts::Facts;
use einsmith_compiler::schedule::Schedules;
use einsmith_compiler::target::Target;
use einsmith_compiler::{Cap, Code, CompileRequest, ProgramPlan, RunExplanation};
use itertools::{Itertools, iproduct};

/// Checks `case` with every statement kept apart, in `1 / share` of the workspace that it would take, or the least.
fn sliced(case: &Case, device: &TestDevice, share: u64) -> (Outcome, Vec<RunExplanation>) {
    let mut trial = Trial::new(case, device).unwrap();
    let names = trial.plan(&Schedules::default()).unwrap().statement_names();
    let apart = format!("keep({})", names.join(", ")).parse().unwrap();
    let mut cap = trial.plan(&apart).unwrap().workspace_bytes() / share;
    trial.cap = Some(Cap::Given(cap));
    let plan = trial.plan(&apart).unwrap_or_else(|refusal| {
        cap = least_workspace(&refusal);
        trial.cap = Some(Cap::Given(cap));
        trial.plan(&apart).unwrap()
    });
    let (runs, variant) = (plan.explanation().sliced, device.compile(&plan).unwrap());
    let bound = trial.load(variant).unwrap().bind(&trial.problem).unwrap().workspace_bytes() as u64;
    assert!(bound <= cap && bound == plan.workspace_bytes(), "{}: {bound} bytes under {cap}\n{case}", device.name);
    (trial.run(plan).unwrap_or_else(|problem| panic!("{}: {problem}\n{runs:?}\n{case}", device.name)), runs)
}

fn two_devices() -> Vec<TestDevice> {
    devices_or(&["cpu", "sim:sm_80"])
}

fn attention(scores: &str, sizes: &str) -> Case {
    let body = format!(
        "let raw[h, i, j] = sum[d](Q[h, i, d] * K[h, j, d]) / 8
         let S[h, i, j] = {scores}
         let top[h, i] = max[j](S[h, i, j])
         let P[h, i, j] = exp(S[h, i, j] - top[h, i])
         O[h, i, e] = sum[j](P[h, i, j] * V[h, j, e]) / sum[j](P[h, i, j])
         sizes {{ {sizes} }}"
    );
    Case::new(source("(Q: f32[h, i, d], K: f32[h, j, d], V: f32[h, j, e]) -> O: f32[h, i, e]", &body)).approximate()
}

#[test]
fn a_reduced_index_adds_its_slices_on_every_device() {
    let body = "let T[i, j] = sum[k](A[i, k] * B[j, k]) + i - j  y[] = sum[i, j](T[i, j] * T[i, j]) / 2 + A[0, 0]
                sizes { i = 21, j = 17, k = 8 }";
    let case = Case::new(source("(A: f16[i, k], B: f16[j, k]) -> y: f32[]", body));
    in_parallel(&devices(), |device| assert!(sliced(&case, device, 3).1[0].cuts.iter().all(|cut| cut.is_reduced)));
}

#[test]
fn each_kind_of_reduction_and_of_read_can_be_sliced() {
    let cases = [
        ("i64", "let T[i, j] = A[i] * A[j]  Y[j] = sum[i](T[i, j] * 1000)"),
        ("f32", "let T[i, j] = A[i] * A[j] + j  Y[j] = max[i](T[i, j])"),
        ("i32", "let T[i, j] = A[i] < A[j] + 5  Y[j] = all[i](T[i, j])"),
        ("c64", "let T[i, j] = A[i] * A[j]  Y[j] = sum[i](T[i, j] * conj(A[i]))"),
        // Computed subscripts move with the slice, and what one reads of a temporary stays whole.
        ("f32", "let T[i, j] = A[i + j - 3] * A[j / 2]  Y[j] = sum[i](T[i - 1, j] * A[i])"),
        ("f32", "let T[i, j] = A[i] - A[j]  let U[i, j] = T[i, j] * 2  Y[j] = sum[i](U[i, j] * A[2*i])"),
    ];
    in_parallel(&iproduct!(cases, two_devices()).collect_vec(), |((element, body), device)| {
        let signature = format!("(A: {element}[n]) -> Y: {element}[n] where i = n, j = n");
        let case = Case::new(source(&signature, &format!("{body}  sizes {{ n = 19 }}")));
        for (case, share) in [(case.clone(), 3), (case.general(), 12)] {
            assert!(!sliced(&case, device, share).1.is_empty(), "{body}");
        }
    });
}

#[test]
fn what_is_read_across_its_slices_is_not_cut_there() {
    let signature = "(X: f32[h, n, n]) -> Y: f32[h, n, n]";
    let transposed = "let T[h, i, j] = 2 * X[h, i, j]  Y[h, i, j] = T[h, i, j] + T[h, j, i]";
    // The result overwrites the input, of which a slice of rows needs columns.
    let overwritten = "let T[h, i, j] = 2 * X[h, i, j]  Y[h, i, j] = T[h, j, i] + X[h, i, j]";
    for (body, device) in iproduct!([transposed, overwritten], two_devices()) {
        let case = Case::new(source(signature, &format!("{body}  sizes {{ h = 3, n = 12 }}"))).in_place("X");
        let cuts = sliced(&case, &device, u64::MAX).1.remove(0).cuts;
        assert_eq!(cuts.iter().map(|cut| (&*cut.index, cut.step)).collect_vec(), [("h", 1)], "{body}");
    }
}

#[test]
fn a_slice_takes_only_what_a_mask_leaves() {
    // The second and the third leave some rows nothing, and those are NaN.
    let masks = [
        ("select(j <= i, raw[h, i, j], -inf)", true),
        ("select(j < i - 30 and i - j < 70, raw[h, i, j], -inf)", true),
        ("select(2 * j < 3 * i + 40 or j > 1000, -inf, raw[h, i, j]) * 2", true),
        ("select(j <= i or j > 80, raw[h, i, j], -inf)", false),
        ("select(j <= i, raw[h, i, j], -3)", false),
    ];
    in_parallel(&iproduct!(masks, two_devices()).collect_vec(), |((scores, is_trimmed), device)| {
        let runs = sliced(&attention(scores, "h = 1, i = 110, j = 101, d = 4, e = 3"), device, 6).1;
        assert_eq!(runs[0].trimmed.as_deref(), is_trimmed.then_some("j"), "{scores}");
    });
}

#[test]
fn a_cpu_gives_each_thread_its_own_slices_and_repeats_bit_for_bit() {
    let body = "let T[i, j] = sum[k](A[i, k] * A[j, k])  y[] = sum[i, j](exp(T[i, j] / 16))  sizes { n = 1100, k = 4 }";
    let total = Case::new(source("(A: f32[n, k]) -> y: f32[]", body)).approximate();
    let causal = attention("select(j <= i, raw[h, i, j], -inf)", "h = 3, i = 610, j = 610, d = 4, e = 2");
    for case in [total, causal] {
        let device = TestDevice::named("cpu");
        let (mut trial, schedules) = (Trial::new(&case, &device).unwrap(), Schedules::default());
        let plan = einsmith_compiler::plan(&CompileRequest { units: 2, ..trial.request(&schedules) }).unwrap();
        assert_eq!(plan.explanation().sliced.iter().map(|run| run.workers).collect_vec(), [2], "{case}");
        // The exponentials are stored in each slice, and not computed by both of the sums that read them.
        let statements = plan.explanation().kernels.into_iter().flat_map(|kernel| kernel.statements);
        assert!(statements.filter(|name| name == "P").count() < 2, "{case}");
        let again = einsmith_compiler::plan(&CompileRequest { units: 2, ..trial.request(&plan.schedules()) }).unwrap();
        assert_eq!(again.tile_ir(), plan.tile_ir());
        let variant = device.compile(&plan).unwrap();
        trial.check(variant.clone()).unwrap();
        assert!((0..4).map(|_| trial.execute(variant.clone()).unwrap()).all_equal(), "{case}");
    }
}

#[test]
fn one_sliced_variant_serves_other_sizes_and_empty_ones() {
    let body = "let T[i, j] = A[i] * B[j]  Y[j] = min[i](T[i, j] * T[i, j] - i)";
    let case = |i, j| Case::new(source("(A: f32[i], B: f32[j]) -> Y: f32[j]", body)).sizes(&[("i", i), ("j", j)]);
    for device in two_devices() {
        let (outcome, runs) = sliced(&case(130, 2).general(), &device, u64::MAX);
        assert!(runs[0].cuts.iter().any(|cut| cut.is_reduced));
        let variant = device.compile(&outcome.plan).unwrap();
        for (i, j) in [(0, 3), (1, 1), (7, 9), (5, 0)] {
            Trial::new(&case(i, j), &device).unwrap().check(variant.clone()).unwrap();
        }
    }
}

/// The plan of the first `sizes` block of `text`.
fn plan(text: &str, target: &str, cap: Option<Cap>) -> ProgramPlan {
    let (program, target) = (&program(text), Target::named(target).unwrap());
    let problem = &program.sizes()[0].problem(program.signature()).unwrap();
    let (facts, schedules) = (Facts::of(program.signature(), problem, &[]), &program.schedules(target));
    let units = target.speeds.units;
    einsmith_compiler::plan(&CompileRequest { program, target, problem, facts, schedules, units, cap }).unwrap()
}

#[test]
fn temporaries_share_memory_and_a_plan_that_fits_ignores_the_cap() {
    let steps = (1..8).map(|step| format!("let T{step}[i, j] = sum[k](T{}[i, k] * T0[k, j])", step - 1)).join("\n");
    let text = source("(T0: f32[n, n]) -> Y: f32[n]", &format!("{steps}  Y[i] = max[j](T7[i, j])  sizes {{ n = 32 }}"));
    let (free, two) = (plan(&text, "x86-64-v3", None), 2 * 32 * 32 * 4);
    assert_eq!(free.workspace_bytes(), two);
    for cap in [Cap::Given(two), Cap::Free(0)] {
        let capped = plan(&text, "x86-64-v3", Some(cap));
        assert!(capped.variant(Code::Simulated).unwrap() == free.variant(Code::Simulated).unwrap(), "{cap:?}");
    }
}

#[test]
fn the_triples_of_a_real_molecule_fit_in_a_gigabyte() {
    let text = include_str!("../../examples/triples.contraction");
    let sizes = "sizes { i = 21, j = 21, k = 21, l = 21, a = 93, b = 93, c = 93, d = 93 }";
    let text = format!("{} {sizes} }}", &text[..text.find("sizes {").or(text.rfind('}')).unwrap()]);
    assert!(plan(&text, "x86-64-v3", None).workspace_bytes() < 1_000_000_000);
    assert!(plan(&text, "sm_80", Some(Cap::Given(1_000_000_000))).workspace_bytes() <= 1_000_000_000);
    // Free memory is rounded, so that its small changes leave the plan alone.
    let [less, more] = [30, 40].map(|free| plan(&text, "sm_80", Some(Cap::Free(free << 30))));
    assert!(less.workspace_bytes() < 30 << 30 && less.arrangement() == more.arrangement());
}

#[test]
fn a_repack_or_a_split_gives_way_to_the_cap_unless_the_schedule_asks_for_it() {
    let text = |items: &str| {
        source("(A: f32[k]) -> y: f32[]", &format!("y[] = sum[k](A[k])  sizes {{ k = 10_000_000 }} {items}"))
    };
    for target in ["sm_80", "x86-64-v3"] {
        assert!(plan(&text(""), target, None).workspace_bytes() > 0, "{target}");
        assert_eq!(plan(&text(""), target, Some(Cap::Given(0))).workspace_bytes(), 0, "{target}");
    }
    let case = Case::new(text("schedule cpu { split_k(4) tile(k=1024) }")).sizes(&[("k", 4096)]);
    let device = TestDevice::named("cpu");
    let mut trial = Trial::new(&case, &device).unwrap();
    trial.cap = Some(Cap::Given(0));
    assert_eq!(least_workspace(&trial.plan(&trial.given_schedules().unwrap()).unwrap_err()), 16);
}

#[test]
fn a_call_that_needs_more_than_the_device_has_free_is_sliced() {
    let body = "let T[i, j] = sum[k](A[i, k] * A[j, k])  y[i] = max[j](T[i, j]) - min[j](T[i, j])";
    let device = einsmith::open_device(Some("sim:sm_80")).unwrap();
    let compiler = einsmith::Compiler::new(device.clone()).with_cache(None).with_schedule("keep(T)").unwrap();
    let kernel = compiler.compile("f", &source("(A: f32[n, k]) -> y: f32[n]", body)).unwrap().remove(0);
    let bytes = |kernel: &einsmith::Kernel, n: i64| {
        let problem = kernel.signature().problem().shape("A", &[n, 8]).unwrap().build().unwrap();
        kernel.bind(&problem).unwrap().workspace_bytes() as u64
    };
    // The code that the first call leaves would be right for the second too, which needs 40 GB.
    assert!(bytes(&kernel, 10_000) >= 400_000_000 && bytes(&kernel, 100_000) <= device.free_bytes());
    assert!(bytes(&kernel.with_max_workspace(1 << 20), 10_000) <= 1 << 20);
    let variants = kernel.variant_count();
    assert!(bytes(&kernel, 10_000) >= 400_000_000 && bytes(&kernel, 100_000) <= device.free_bytes());
    assert_eq!(kernel.variant_count(), variants);
}

#[test]
fn a_cap_that_fused_products_cannot_meet_is_met_without_fusing_them() {
    let text = "contraction f(A: f64[o, v, v, v], t: f64[o, o, v, v]) -> E: f64[] {
        let W[i, j, k, a, b, c] = sum[d](A[i, a, b, d] * t[k, j, c, d]) + sum[d](A[j, b, c, d] * t[i, k, a, d])
            + sum[d](A[k, c, a, d] * t[j, i, b, d])
        E[] = sum[i, j, k, a, b, c](W[i, j, k, a, b, c] * W[i, j, k, c, b, a])
    }";
    let sandbox = crate::sandbox::Sandbox::new();
    sandbox.write("f.contraction", text);
    let report = sandbox.succeeds("explain f.contraction --target sm_90a --size o=20,v=100 --max-workspace 1GB --json");
    let report: serde_json::Value = serde_json::from_str(&report).unwrap();
    assert!(report["workspace_bytes"].as_u64().is_some_and(|bytes| bytes <= 1_000_000_000), "{report}");
}
