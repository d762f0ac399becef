//! The LLVM IR that is emitted for AMD GPUs, run on the host and compared with the reference.

use crate::support::amd_tables::Tables;
use crate::support::{Case, TestDevice, in_parallel};
use einsmith_compiler::target::{Backend, MmaAtom, Spelling, Target};
use itertools::{Itertools, iproduct};

/// A model of each AMD target; none without AMD's tables.
fn models() -> Vec<TestDevice> {
    let targets = Target::all().iter().filter(|target| target.backend == Backend::Amdgpu);
    let has_tables = Tables::find().is_some();
    targets.filter(|_| has_tables).map(|target| TestDevice::named(&format!("model:{}", target.name))).collect()
}

/// Runs `case`, whose IR must have each of `parts`.
#[track_caller]
fn check(device: &TestDevice, case: &Case, parts: &[&str]) {
    let ir = case.check(device).plan.llvm_ir().unwrap();
    for part in parts {
        assert!(ir.contains(part), "on {}, there is no `{part}` in the IR of\n{case}", device.name);
    }
}

/// Runs each case on a target with 64 threads to a sub-group and on one with 32.
fn check_both_widths(cases: &[(Case, &[&str])]) {
    let models = models().into_iter().unique_by(|model| model.target.wave).collect_vec();
    in_parallel(&iproduct!(&models, cases).collect_vec(), |(model, (case, parts))| check(model, case, parts));
}

fn product(signature: &str, body: &str, [m, n, k]: [i64; 3]) -> Case {
    Case::new(format!("contraction f{signature} {{ {body} }}")).sizes(&[("m", m), ("n", n), ("k", k)])
}

/// Two steps of a product on `atom`, with an edge along each index.
fn on_atom(atom: &MmaAtom) -> Case {
    let (a, b, c, [m, n, k]) = (atom.a.element, atom.b.element, atom.acc.element, atom.shape);
    let body = format!("precision fast{}  C[m, n] = sum[k](A[m, k] * B[n, k])", if atom.tf32 { ", tf32" } else { "" });
    let sizes = [m + 3, n - 1, k + k / 2].map(i64::from);
    product(&format!("(A: {a}[m, k], B: {b}[n, k]) -> C: {c}[m, n]"), &body, sizes).schedule(format!(
        "instruction({}, m{m}n{n}k{k}) tile(m={m}, n={n}, k={k}) load(A=registers, B=registers) stages(2) store(direct) \
         persistent(0)",
        atom.family
    ))
}

#[test]
fn every_matrix_instruction_multiplies_as_amd_says() {
    let models = models();
    let jobs = models.iter().flat_map(|model| model.target.mma.iter().map(move |atom| (model, atom)));
    in_parallel(&jobs.collect_vec(), |&(model, atom)| {
        let Spelling::Intrinsic { name, .. } = &atom.spelling else { panic!("{atom:?}") };
        check(model, &on_atom(atom), &[name]);
    });
}

#[test]
fn pipelines_of_several_waves_cover_ragged_edges() {
    let signature = "(A: bf16[m, k], B: bf16[k, n], bias: f32[n]) -> C: bf16[m, n]";
    let layer = product(signature, "C[m, n] = relu(sum[k](A[m, k] * B[k, n]) + bias[n])", [70, 72, 88]);
    let tile = "tile(m=64, n=32, k=32) waves(m=2, n=2) load(A=registers, B=registers)";
    check_both_widths(&[
        (layer.clone().schedule(format!("{tile} stages(2) store(staged) persistent(1)")), &["s.barrier", "x i32>"]),
        (layer.general().offset("A", 1).strides("B", &[-75, 1]).schedule(format!("{tile} stages(1)")), &["s.barrier"]),
    ]);
}

/// The start of a group's rows is loaded from a table, and must still reach the base of a buffer.
#[test]
fn experts_and_their_gradients_have_interleaved_loops() {
    let forward = "contraction f(X: bf16[t, k], W: bf16[e, k, n], ends: i32[e]) -> Y: f32[t, n] {
        Y[t, n] = sum[k](X[t, k] * W[segment(ends, t), k, n]) }";
    let backward = "contraction f(X: bf16[t, k], D: bf16[t, n], ends: i32[e]) -> W: f32[e, k, n] {
        W[e, k, n] = sum[t if segment(ends, t) == e](X[t, k] * D[t, n]) }";
    let cases = [(forward, 200, "W"), (backward, 48, "D")];
    let models = models().into_iter().filter(|model| model.target.wave == 64).skip(1).collect_vec();
    in_parallel(&iproduct!(&models, cases).collect_vec(), |&(model, (source, k, other))| {
        let by = if model.target.features.wave_copy { "async" } else { "registers" };
        let case = Case::new(source).sizes(&[("e", 3), ("t", 290), ("k", k), ("n", 72)]);
        let case = case.fill("ends", |at| [37, 37, 290][at[0] as usize]).schedule(format!(
            "tile(t=64, n=64, k=64) waves(t=1, n=1, k=1) load(X={by}, {other}={by}) stages(2) split_k(1)"
        ));
        let plan = case.check(model).plan;
        assert!(plan.tile_ir().contains("between products"), "{}", plan.tile_ir());
        let counts = plan.explanation_with_code().kernels[0].machine_code.clone().unwrap().main_loop.unwrap();
        assert_eq!(counts.basic_blocks, 1, "{case}");
    });
}

#[test]
fn shuffles_join_the_sums_of_every_width() {
    let reduce = |element: &str, reduction: &str, threads: u32| {
        let source =
            format!("contraction f(A: {element}[m, k]) -> C: {element}[m] {{ C[m] = {reduction}[k](A[m, k]) }}");
        let schedule = format!("tile(m=2, k={threads}) threads(m=2, k={threads})");
        (Case::new(source).sizes(&[("m", 5), ("k", 131)]).schedule(schedule), &["ds.bpermute"][..])
    };
    check_both_widths(&[
        reduce("f32", "sum", 128),
        reduce("c128", "sum", 32),
        reduce("i8", "sum", 64),
        reduce("f16", "max", 32),
        reduce("i64", "sum", 32),
    ]);
}

#[test]
fn split_reductions_add_up() {
    let split = |element: &str, how: &str| {
        let signature = format!("(A: {element}[m, k], B: {element}[n, k]) -> C: {element}[m, n]");
        product(&signature, "C[m, n] = sum[k](A[m, k] * B[n, k])", [35, 19, 100])
            .schedule(format!("tile(m=16, n=16, k=16) {how}"))
    };
    check_both_widths(&[
        (split("f16", "split_k(3)"), &["_pass1"]),
        (split("f32", "split_k(3, atomic)"), &["atomicrmw fadd"]),
        (split("i32", "split_k(4, atomic, interleaved)"), &["atomicrmw add"]),
        (split("f64", "stream_k(on)"), &["_pass0", "_pass2"]),
    ]);
}

#[test]
fn functions_use_the_hardware_exponential() {
    let source = "contraction f(scale: f32, A: f32[m]) -> C: bf16[m] { C[m] = silu(scale * A[m]) }";
    check_both_widths(&[(Case::new(source).sizes(&[("m", 77)]).scalar("scale", 0.75).approximate(), &["amdgcn.exp2"])]);
}
