//! Details of the pipelines that decide their speed on a target with TMA, and must not change a result.

use crate::support::{Case, Outcome, TestDevice, Trial, devices_or};
use einsmith_compiler::kernel::{Stmt, SyncOp};

fn product(element: &str, b: &str, [m, n, k]: [i64; 3]) -> Case {
    let signature = format!("f(A: {element}[m, k], B: {element}[{b}]) -> C: {element}[m, n]");
    let source = format!("contraction {signature} {{ C[m, n] = sum[k](A[m, k] * B[{b}]) }}");
    Case::new(source).sizes(&[("m", m), ("n", n), ("k", k)])
}

/// The statements of the first kernel, on each device, after its result has been checked.
fn statements(case: Case) -> impl Iterator<Item = (Vec<Stmt>, Outcome)> {
    let devices = devices_or(&["sim:sm_90a"]).into_iter().filter(|device| device.target.features.tma);
    devices.map(move |device| {
        let (outcome, mut statements) = (case.check(&device), Vec::new());
        Stmt::walk(&outcome.plan.kernels().unwrap()[0].body, &mut |stmt| statements.push(stmt.clone()));
        (statements, outcome)
    })
}

fn boxes(statements: &[Stmt]) -> usize {
    statements.iter().filter(|stmt| matches!(stmt, Stmt::TensorLoad { .. })).count()
}

#[test]
fn boxes_are_cut_to_fit_a_ragged_edge_and_only_then() {
    let items = "instruction(wgmma) tile(m=128, n=64, k=64) load(A=tma, B=tma) split_k(1)";
    for (rows, expected) in [(256, 2), (254, 2), (192, 3), (160, 5)] {
        for (found, _) in statements(product("bf16", "n, k", [rows, 64, 136]).schedule(items)) {
            assert_eq!(boxes(&found), expected, "for {rows} rows");
        }
    }
}

/// Three of the four panels of `B` and one work-group of each cluster lie past the edge, while the extents vary.
#[test]
fn a_box_past_the_edge_leaves_no_trace_in_the_result() {
    let case = product("bf16", "k, n", [50, 280, 72]).varying("m");
    let items = "instruction(wgmma) tile(m=64, n=256, k=32) load(A=tma, B=tma) cluster(m=2) split_k(1)";
    for (found, _) in statements(case.schedule(items)) {
        assert!(boxes(&found) >= 5);
    }
}

#[test]
fn a_clusters_slices_may_start_partway_down_a_swizzle() {
    let items = "instruction(wgmma) tile(m=72, n=64, k=64) rows(B) cluster(n=4) persistent(1) split_k(1)";
    for (found, _) in statements(product("f16", "n, k", [144, 512, 200]).schedule(items)) {
        assert!(found.iter().any(|stmt| matches!(stmt, Stmt::TensorLoad { multicast: 0b1111, .. })));
    }
}

#[test]
fn tma_pads_the_rows_that_no_swizzle_would_spread_over_the_banks() {
    let tma = "instruction(mma) rows(A) load(A=tma, B=tma) producers(128) store(direct) split_k(1)";
    let cases = [
        ("f64", "k, n", "tile(m=64, n=64, k=16) cluster(m=1)", ["20 x 64", "68 x 16"]),
        ("f64", "n, k", "tile(m=48, n=72, k=12) cluster(m=1)", ["12 x 48", "12 x 72"]),
        ("f64", "k, n", "tile(m=64, n=64, k=16) cluster(m=2)", ["20 x 64", "68 x 8"]),
        ("bf16", "n, k", "tile(m=64, n=64, k=64) cluster(m=1)", ["64 x 64", "64 x 64"]),
    ];
    for (element, b, tile, boxes) in cases {
        for (_, outcome) in statements(product(element, b, [192, 576, 104]).schedule(format!("{tile} {tma}"))) {
            let explained = outcome.plan.explain();
            assert!(boxes.iter().all(|sides| explained.contains(&format!("boxes of {sides}"))), "{explained}");
        }
    }
}

#[test]
fn tiles_go_along_a_short_side_first_and_else_in_bands() {
    // On `sm_90a` the cost model's correction may overrule the usual order.
    let device = TestDevice::named("sim:sm_80");
    for (m, n, walk) in [(384, 1280, "order(m, n)"), (1280, 384, "order(n, m)"), (1280, 1152, "order(m, n) band(8)")] {
        let items = "instruction(mma) tile(m=128, n=128, k=64) rows(A) split_k(1)";
        let case = product("bf16", "n, k", [m, n, 4352]).schedule(items);
        let trial = Trial::new(&case, &device).unwrap();
        let schedule = trial.plan(&trial.given_schedules().unwrap()).unwrap().schedules().to_string();
        assert!(schedule.ends_with(walk), "at {m} x {n}: {schedule}");
    }
}

#[test]
fn the_next_launch_is_allowed_only_after_the_previous_one_has_ended() {
    for items in ["producers(0)", "producers(128)"] {
        for (found, _) in statements(product("f32", "k, n", [40, 24, 50]).schedule(items)) {
            let awaited = found.iter().position(|stmt| matches!(stmt, Stmt::Sync(SyncOp::AwaitPreviousLaunch)));
            let allowed = found.iter().position(|stmt| matches!(stmt, Stmt::Sync(SyncOp::AllowNextLaunch)));
            assert!(awaited.unwrap() < allowed.unwrap());
        }
    }
}

#[test]
fn the_parts_of_a_wide_complex_fragment_are_loaded_into_their_own_registers() {
    let items = "instruction(mma, m16n8k4) tile(m=16, n=8, k=4) rows(A) load(A=async, B=async) stages(1) split_k(1)";
    for (_, outcome) in statements(product("c128", "k, n", [20, 9, 11]).schedule(items)) {
        // Two elements of `A` in two parts each. The one element of `B` needs no neighbour.
        assert_eq!(outcome.plan.assembly().unwrap().matches("ld.volatile.shared").count(), 4);
    }
}
