//! Deletes each barrier, wait and fence of real kernels in turn. The simulator must object, or the reason is given here.
//!
//! The copies and loads that whole sub-groups make are also altered, as are the waits that count them.

use crate::support::{Case, TestDevice, Trial, in_parallel};
use einsmith_compiler::kernel::{Address, Op, Stmt, SyncOp};
use einsmith_compiler::sim;
use itertools::Itertools;

/// Takes the synchronisation numbered `skip` out of `body`.
fn delete(body: &mut Vec<Stmt>, skip: &mut usize) -> Option<SyncOp> {
    for position in 0..body.len() {
        if let Stmt::Sync(op) = body[position].clone() {
            let Some(left) = skip.checked_sub(1) else {
                body.remove(position);
                return Some(op);
            };
            *skip = left;
        } else if let Some(op) = body[position].bodies_mut().into_iter().find_map(|inner| delete(inner, skip)) {
            return Some(op);
        }
    }
    None
}

fn kind(op: &SyncOp) -> String {
    match op {
        SyncOp::WaitGroups { queue, .. } => format!("WaitGroups({queue:?})"),
        _ => format!("{op:?}").split(" {").next().unwrap().to_owned(),
    }
}

/// The deletions that the simulator lets pass, each as the statement's kind and its number among those of that kind.
fn survivors(device: &str, case: &Case) -> Vec<String> {
    let device = TestDevice::named(device);
    let plan = case.check(&device).plan;
    let (kernels, variant) = (plan.kernels().unwrap(), device.compile(&plan).unwrap());
    let mutants = kernels.iter().enumerate().flat_map(|(launch, kernel)| {
        (0..).map_while(move |mut skip| {
            let mut mutant = kernel.clone();
            Some((kind(&delete(&mut mutant.body, &mut skip)?), launch, sim::encode(&mutant)))
        })
    });
    let mutants = mutants.collect_vec();
    assert!(!mutants.is_empty());
    let fates = in_parallel(&Vec::from_iter(0..mutants.len()), |&number| {
        let (kind, launch, code) = &mutants[number];
        let mut variant = variant.clone();
        variant.launches[*launch].code = code.clone();
        let outcome = Trial::new(case, &device).unwrap().execute(variant);
        outcome.as_ref().err().inspect(|report| assert!(report.contains("kernel `"), "{report}"));
        let earlier = mutants[..number].iter().filter(|(other, ..)| other == kind).count();
        outcome.is_ok().then(|| format!("{kind} {earlier}"))
    });
    fates.into_iter().flatten().sorted().collect()
}

/// Requires the survivors to be exactly those that are `excused`, each with why it is not needed.
#[track_caller]
fn check(device: &str, case: Case, excused: &[(&str, &str)]) {
    assert_eq!(survivors(device, &case), excused.iter().map(|(name, _why)| *name).sorted().collect_vec());
}

/// A product with several tiles for each persistent work-group, and more steps than stages.
fn product(element: &str, [m, n, k]: [i64; 3], schedule: &str) -> Case {
    let signature = format!("f(A: {element}[m, k], B: {element}[n, k]) -> C: {element}[m, n]");
    let source = format!("contraction {signature} {{ C[m, n] = sum[k](A[m, k] * B[n, k]) }}");
    Case::new(source).sizes(&[("m", m), ("n", n), ("k", k)]).schedule(schedule)
}

const HINT: (&str, &str) = ("AllowNextLaunch 0", "it only lets the next launch start early");
const ALREADY_MET: &str = "it frees the staging buffer, which the barrier that ends the reduction has just done";
const JUST_FREED: &str = "the last step has just done so for the slot before, which a loop of one step would not do";

/// What producers that copy by themselves can do without.
const THREAD_PRODUCERS: [(&str, &str); 4] = [
    HINT,
    ("FenceBarrierInit 0", "neither TMA nor another work-group uses the barriers"),
    ("Commit(Copies) 0", "it only groups the copies for the last wait"),
    ("WaitGroups(Copies) 0", "the work-group outlives its copies anyway, since the consumers wait for each"),
];

#[test]
fn a_scalar_kernel_needs_its_barriers() {
    let schedule = "instruction(fma) tile(m=16, n=16, k=8) load(A=registers, B=registers) persistent(1)";
    check(
        "sim:simt32",
        product("f32", [48, 32, 40], &format!("{schedule} stages(1) store(staged)")),
        &[
            ("Barrier 3", "it ends the reduction, and the staging buffer has a barrier of its own"),
            ("Barrier 4", ALREADY_MET),
        ],
    );
    check("sim:simt32", product("f32", [48, 32, 40], &format!("{schedule} stages(2) store(direct)")), &[]);
}

#[test]
fn a_reduction_through_shared_memory_needs_its_barriers() {
    let schedule =
        "instruction(fma) tile(m=2, n=2, k=128) threads(m=1, n=1, k=128) load(A=direct, B=direct) persistent(1)";
    check("sim:simt32", product("f32", [6, 4, 300], schedule), &[]);
}

#[test]
fn a_kernel_with_asynchronous_copies_needs_its_commits_and_waits() {
    let schedule =
        "instruction(mma) tile(m=32, n=32, k=16) load(A=async, B=async) stages(3) persistent(1) store(staged)";
    check("sim:sm_80", product("f16", [96, 64, 80], schedule), &[("WaveBarrier 0", ALREADY_MET)]);
}

#[test]
fn a_kernel_with_tensor_copies_needs_its_whole_protocol() {
    let schedule = "instruction(wgmma) tile(m=64, n=128, k=32) load(A=tma, B=tma) stages(2) persistent(1) store(tma)";
    check("sim:sm_90a", product("bf16", [384, 256, 96], schedule), &[HINT]);
    check("sim:sm_90a", product("bf16", [384, 256, 96], &format!("{schedule} cluster(m=2)")), &[HINT]);
}

#[test]
fn a_kernel_whose_threads_feed_wgmma_needs_its_fence() {
    let schedule =
        "instruction(wgmma) tile(m=64, n=32, k=16) load(A=async, B=registers) stages(2) persistent(1) store(staged)";
    check("sim:sm_90a", product("bf16", [192, 64, 48], schedule), &THREAD_PRODUCERS);
}

#[test]
fn a_scalar_kernel_with_producers_needs_its_whole_protocol() {
    let schedule = "instruction(fma) tile(m=16, n=32, k=8) load(A=async, B=async) producers(32) stages(2) persistent(1) store(direct)";
    check("sim:sm_90a", product("f32", [48, 64, 32], schedule), &THREAD_PRODUCERS);
}

#[test]
fn a_kernel_whose_threads_read_what_tma_loads_needs_its_whole_protocol() {
    let schedule = "instruction(mma) tile(m=32, n=32, k=32) load(A=tma, B=tma) producers(32) stages(2) persistent(1) store(direct)";
    check("sim:sm_90a", product("bf16", [96, 64, 128], schedule), &[HINT]);
}

#[test]
fn a_kernel_that_reads_ahead_or_decodes_needs_its_whole_protocol() {
    let by_tma = "load(A=tma, B=tma) producers(32) stages(2) persistent(1) store(direct)";
    let schedule = format!("instruction(mma, m16n8k4) tile(m=32, n=32, k=8) waves(m=1, n=1, k=1) {by_tma}");
    check("sim:sm_90a", product("f64", [96, 64, 40], &schedule), &[HINT]);
    let source = "contraction f(A: u4[m, k], S: f16[m, g], B: f16[n, k]) -> C: f32[m, n] {
        C[m, n] = sum[k](f16(A[m, k] * S[m, k / 32]) * B[n, k])
    }";
    let case = Case::new(source).sizes(&[("m", 320), ("n", 8), ("k", 256), ("g", 8)]);
    let schedule =
        "instruction(wgmma) tile(m=64, n=8, k=64) decode(A) stages(2) persistent(1) split_k(1) store(direct)";
    let [_, _, commit, wait] = THREAD_PRODUCERS;
    let excused = [HINT, commit, wait, ("ProxyFence 1", JUST_FREED), ("WaveBarrier 1", JUST_FREED)];
    check("sim:sm_90a", case.schedule(schedule), &excused);
}

/// A product in an interleaved loop, of which `A` is not contiguous along the sum.
fn interleaved(items: &str) -> Case {
    let source = "contraction f(A: f16[k, m], B: f16[n, k]) -> C: f32[m, n] { C[m, n] = sum[k](A[k, m] * B[n, k]) }";
    let case = Case::new(source).sizes(&[("m", 640), ("n", 64), ("k", 384)]);
    case.schedule(format!(
        "tile(m=128, n=64, k=64) waves(m=2, n=1, k=1) split_k(1) persistent(1) store(direct) {items}"
    ))
}

#[test]
fn an_interleaved_loop_needs_its_barriers_and_waits() {
    check("sim:gfx942", interleaved("instruction(mfma, m16n16k16) stages(1)"), &[]);
    check("sim:gfx942", interleaved("instruction(mfma, m16n16k16) stages(2)"), &[]);
    for stages in [2, 3] {
        check("sim:gfx950", interleaved(&format!("instruction(mfma) load(A=async, B=async) stages({stages})")), &[]);
    }
}

/// Applies `change` to the first statement after `skip` others that it changes.
fn alter(body: &mut [Stmt], skip: &mut usize, change: fn(&Stmt) -> Option<Stmt>) -> bool {
    body.iter_mut().any(|stmt| match change(stmt) {
        Some(changed) if *skip == 0 => {
            *stmt = changed;
            true
        }
        Some(_) => {
            *skip -= 1;
            false
        }
        None => stmt.bodies_mut().into_iter().any(|inner| alter(inner, skip, change)),
    })
}

/// How many of the first `most` kernels that `change` makes of `case` fault or give a wrong result, and how many there are.
fn caught(device: &str, case: &Case, most: usize, change: fn(&Stmt) -> Option<Stmt>) -> (usize, usize) {
    let device = TestDevice::named(device);
    let plan = case.check(&device).plan;
    let (kernel, variant) = (plan.kernels().unwrap().remove(0), device.compile(&plan).unwrap());
    let is_caught = |mut skip: usize| {
        let (mut mutant, mut variant) = (kernel.clone(), variant.clone());
        alter(&mut mutant.body, &mut skip, change).then(|| {
            variant.launches[0].code = sim::encode(&mutant);
            Trial::new(case, &device).unwrap().check(variant).is_err()
        })
    };
    let fates = (0..most).map_while(is_caught).collect_vec();
    (fates.iter().filter(|&&is_caught| is_caught).count(), fates.len())
}

#[test]
fn a_wait_that_leaves_one_copy_more_is_a_race() {
    let longer = |stmt: &Stmt| match stmt.clone() {
        Stmt::Sync(SyncOp::WaitGroups { queue, pending, regs }) => {
            Some(Stmt::Sync(SyncOp::WaitGroups { queue, pending: pending + 1, regs }))
        }
        _ => None,
    };
    for stages in [2, 3] {
        let case = interleaved(&format!("instruction(mfma) load(A=async, B=async) stages({stages})"));
        assert_eq!(caught("sim:gfx950", &case, usize::MAX, longer), (3, 3));
    }
}

#[test]
fn a_copy_by_a_sub_group_needs_one_destination_and_its_place_in_the_count() {
    let case = interleaved("instruction(mfma) load(A=async, B=async) stages(2)");
    let scattered = |stmt: &Stmt| match *stmt {
        Stmt::CopyWave { from, to, mask } => {
            Some(Stmt::CopyWave { from, to: Address { offset: from.offset, ..to }, mask })
        }
        _ => None,
    };
    assert_eq!(caught("sim:gfx950", &case, 2, scattered), (2, 2));
    let dropped = |stmt: &Stmt| matches!(stmt, Stmt::CopyWave { .. }).then_some(Stmt::KeepOrder);
    assert_eq!(caught("sim:gfx950", &case, 2, dropped), (2, 2));
}

#[test]
fn a_transposition_of_the_wrong_elements_gives_a_wrong_result() {
    let wrong = |stmt: &Stmt| match stmt.clone() {
        Stmt::LoadTransposed { to, piece, .. } => Some(Stmt::LoadTransposed { to, piece, element: 1 }),
        Stmt::Assign { to, op: Op::PickBytes, args } => {
            Some(Stmt::Assign { to, op: Op::PickBytes, args: vec![args[1], args[0], args[2]] })
        }
        _ => None,
    };
    for device in ["sim:gfx942", "sim:gfx950"] {
        assert_eq!(caught(device, &interleaved("instruction(mfma) stages(2)"), 2, wrong), (2, 2));
    }
}

/// Two loops, of which the first also takes the norm of its rows.
fn fused([m, n, k]: [i64; 3], schedule: &str) -> Case {
    let source = "contraction f(A: f16[m, k], B: f16[n, k], C: f16[m, r], D: f16[n, r]) -> Y: f32[m, n] {
        let norm[m] = sum[k](A[m, k] ^ 2)
        let first[m, n] = sum[k](A[m, k] * B[n, k])
        Y[m, n] = max(first[m, n], sum[r](C[m, r] * D[n, r])) - norm[m]
    }";
    let case = Case::new(source).sizes(&[("m", m), ("n", n), ("k", k), ("r", 64)]);
    case.schedule(format!("for Y {{ include(norm, first) {schedule} persistent(1) store(direct) }}"))
}

#[test]
fn a_fused_kernel_needs_its_whole_protocol() {
    let schedule = "instruction(wgmma) tile(m=64, n=32, k=32, r=32) load(A=tma, B=tma, C=tma, D=tma) stages(2)";
    let in_place = "only `wgmma` reads the second loop's tiles";
    let excused = [
        HINT,
        (
            "NamedBarrier 0",
            "the ring has turned since the last tile's norms were read, which a short loop would not do",
        ),
        ("ProxyFence 1", JUST_FREED),
        ("WaveBarrier 1", JUST_FREED),
        ("ProxyFence 2", in_place),
        ("WaveBarrier 2", in_place),
        ("ProxyFence 3", in_place),
        ("WaveBarrier 3", in_place),
    ];
    check("sim:sm_90a", fused([192, 64, 96], schedule), &excused);
    let schedule = "instruction(mma) tile(m=32, n=32, k=16, r=16) waves(m=2, n=2) load(A=async, B=async, C=async, D=async) stages(2) split_k(1)";
    let twice = "one barrier frees the ring's memory for the norms, and the next frees the last tile's norms";
    check("sim:sm_80", fused([96, 64, 80], schedule), &[("Barrier 4", twice), ("Barrier 5", twice)]);
}

const IMPLIED: &str = "the wait for a slot of the other ring comes later";
const EMPTY: (&str, &str) = ("WaveBarrier 0", "only a tile that takes no step needs it, and each of these takes one");

/// Two products with a running maximum between them, under a mask.
fn chained([i, j]: [i64; 2], schedule: &str) -> Case {
    let source = "contraction f(Q: f16[i, d], K: f16[j, d], V: f16[j, e]) -> O: f16[i, e] {
        let S[i, j] = select(j <= i + 64, sum[d](Q[i, d] * K[j, d]), -inf)
        let top[i] = max[j](S[i, j])
        O[i, e] = sum[j](f16(exp(S[i, j] - top[i])) * V[j, e])
    }";
    let case = Case::new(source).sizes(&[("i", i), ("j", j), ("d", 16), ("e", 16)]).approximate();
    case.schedule(format!("include(S, top, O) {schedule} split_k(1) persistent(1)"))
}

#[test]
fn a_chain_with_producers_needs_its_whole_protocol() {
    let schedule = "instruction(wgmma) tile(i=64, j=32, d=16, e=16) waves(i=1) store(tma)";
    check("sim:sm_90a", chained([640, 96], &format!("{schedule} stages(3)")), &[HINT, EMPTY, ("Wait 3", IMPLIED)]);
    check(
        "sim:sm_90a",
        chained([1024, 48], &format!("{schedule} stages(12)")),
        &[HINT, EMPTY, ("Wait 4", IMPLIED), ("Wait 5", IMPLIED)],
    );
}

#[test]
fn a_chain_in_turns_needs_its_whole_protocol() {
    let schedule = "instruction(wgmma) tile(i=128, j=16, d=16, e=16) waves(i=2) store(direct) stages(2)";
    check("sim:sm_90a", chained([1280, 48], schedule), &[HINT, EMPTY, ("Wait 3", IMPLIED)]);
}

#[test]
fn a_chain_without_producers_needs_its_barriers() {
    let covered = "the loop's first wait and barrier also cover the tile that is loaded before it";
    let excused = ["Barrier 0", "Barrier 1", "Commit(Copies) 0", "WaitGroups(Copies) 0"].map(|name| (name, covered));
    check(
        "sim:sm_80",
        chained([160, 96], "instruction(mma) tile(i=32, j=16) waves(i=2) stages(2) store(direct)"),
        &excused,
    );
    // Its weights pass through shared memory.
    let (first, last) = ("a step's first barrier does the same", "a step's last barrier does the same");
    check(
        "sim:gfx1100",
        chained([160, 96], "instruction(wmma) tile(i=32, j=16) waves(i=2) stages(1) store(direct)"),
        &[("Barrier 0", first), ("Barrier 1", first), ("Barrier 3", first), ("Barrier 6", last)],
    );
}

#[test]
fn a_chain_that_exchanges_between_threads_needs_its_barriers() {
    let source = "contraction f(A: f32[b, p, l], B: f32[q, l], C: f32[r, p]) -> Y: f32[b, r, q] {
        let H[b, p, q] = sum[l](A[b, p, l] * B[q, l])
        let top[b] = max[p, q](H[b, p, q])
        Y[b, r, q] = sum[p](C[r, p] * H[b, p, q]) - top[b]
    }";
    let case = Case::new(source).sizes(&[("b", 6), ("p", 8), ("q", 8), ("r", 8), ("l", 4)]);
    let schedule = "tile(b=1, p=8, q=8, r=8, l=4) threads(p=8, q=8, r=8) persistent(1)";
    let implied = "it frees a buffer for the next tile, and the other exchange's barriers lie in between";
    check(
        "sim:simt32",
        case.schedule(format!("include(H, top, Y) {schedule}")),
        &[("Barrier 0", implied), ("Barrier 2", implied)],
    );
}
