//! Integer tensors in subscripts, and `segment`.

use super::{Literal, NAN, case, planned, refusal};
use crate::support::Case;
use einsmith_compiler::program::ErrorKind;
use itertools::Itertools;

/// `Y[t] = value`, where `E` holds 10, 20 and 30.
fn gather(element: &str, ids: &[i64], value: &str) -> Case {
    let signature = format!("(E: {element}[v], ids: i64[t]) -> Y: f32[t]");
    case(&signature, &format!("Y[t] = {value}")).vector("E", &[10, 20, 30]).vector("ids", ids)
}

#[test]
fn a_lookup_outside_its_axis_reads_nan_and_does_not_wrap() {
    let ids = [2, 0, 2, -1, 3, 1 << 32, i64::MAX, i64::MIN];
    gather("bf16", &ids, "E[ids[t]]").gives(&[30.0, 10.0, 30.0, NAN, NAN, NAN, NAN, NAN]);
    gather("i16", &ids, "E[ids[t]]").gives(&[30, 10, 30, 0, 0, 0, 0, 0]);
    gather("f32", &ids, "E[ids[t]] else -1").gives(&[30, 10, 30, -1, -1, -1, -1, -1]);
    gather("f32", &ids, "E[4 * ids[t]] else -1").gives(&[-1, 10, -1, -1, -1, -1, -1, -1]);
    gather("f32", &[1 << 62, 1], "E[4 * ids[t] - 3] else -1").gives(&[-1, 20]);
}

#[test]
fn a_lookup_stands_wherever_an_integer_may() {
    gather("f32", &[1, 0, 5], "E[ids[t] + t]").gives(&[20.0, 20.0, NAN]);
    gather("f32", &[7, -1, 3], "E[ids[t] % len(v)]").gives(&[20, 30, 10]);
    gather("f32", &[5, 3, 0], "E[ids[t] / 2]").gives(&[30, 20, 10]);
    // The inner lookup reads 0 outside, since it is of an integer tensor.
    gather("f32", &[2, 9, 1], "E[ids[ids[t]]]").gives(&[20.0, 10.0, NAN]);
    gather("f32", &[1, 2], "E[ids[t + 1]]").gives(&[30, 10]);
    gather("f32", &[2, 1], "E[ids[t + 1] else 2]").gives(&[20, 30]);
    gather("f32", &[2, 1], "E[ids[t - 1] else -1]").gives(&[NAN, 30.0]);
    let computed = case("(E: f32[v]) -> Y: f32[v]", "let back[v] = i32(len(v) - 1 - v)  Y[v] = E[back[v]]");
    computed.vector("E", &[1, 2, 3]).gives(&[3, 2, 1]);
}

#[test]
fn only_the_subscript_with_the_lookup_reads_nan() {
    let rows = case("(E: f32[v, d], ids: u8[t]) -> Y: f32[t, d]", "Y[t, d] = E[ids[t], d + 1]");
    rows.tensor("E", &[2, 2], &[1, 2, 3, 4]).vector("ids", &[1, 255]).gives(&[4.0, 0.0, NAN, NAN]);
}

#[test]
fn a_segment_counts_the_ends_that_are_not_past_its_place() {
    let numbered = |ends: &[i64]| {
        case("(ends: i64[e]) -> Y: i32[t]", "Y[t] = segment(ends, t)").vector("ends", ends).sizes(&[("t", 6)])
    };
    numbered(&[2, 2, 5]).gives(&[0, 0, 2, 2, 2, 3]);
    numbered(&[0, 6]).gives(&[1; 6]);
    numbered(&[i64::MIN, 3, i64::MAX]).gives(&[1, 1, 1, 2, 2, 2]);
    numbered(&[]).gives(&[0; 6]);
}

#[test]
fn a_segment_of_timestamps_is_exact() {
    let late = |by: i64| 1_700_000_000_000_000_000 + by;
    let buckets = case("(edges: i64[e], time: i64[t]) -> Y: i32[t]", "Y[t] = segment(edges, time[t])");
    let buckets = buckets.vector("edges", &[-late(0), late(100), late(1 << 33)]);
    buckets.vector("time", &[-late(1), 0, late(99), late(100), late(1 << 32), i64::MAX]).gives(&[0, 1, 1, 2, 2, 3]);
}

#[test]
fn an_element_that_is_looked_up_equals_itself() {
    let body = "let L[t, v] = sum[d](H[t, d] * W[v, d])  let own[t] = L[t, label[t]]  Y[t] = any[v](L[t, v] == own[t])";
    let rank = case("(H: f32[t, d], W: f32[v, d], label: i32[t]) -> Y: bool[t]", body);
    let rank = rank.sizes(&[("t", 32), ("d", 300), ("v", 100)]).fill("label", |at| at[0]);
    rank.draw("H", |rng| rng.f64()).draw("W", |rng| rng.f64()).gives(&[true; 32]);
}

#[test]
fn a_bad_route_spoils_its_own_row_alone() {
    for key in ["route[t]", "segment(route, t)"] {
        let is_sorted = key.starts_with("segment");
        let signature = format!(
            "(X: f16[t, k], W: f16[e, n, k], route: i32[{}]) -> Y: f32[t, n]",
            if is_sorted { "e" } else { "t" }
        );
        let layer = case(&signature, &format!("Y[t, n] = sum[k](X[t, k] * W[{key}, n, k])"));
        let layer = layer.sizes(&[("t", 4), ("e", 3), ("n", 32), ("k", 32)]).fill("X", |at| at[0] + 1);
        // No row goes to the expert in the middle.
        let layer = layer.fill("W", |at| [1.0, NAN, 2.0][at[0] as usize]);
        let layer = layer.vector("route", if is_sorted { &[1, 1, 3] } else { &[0, 2, 2, -1] });
        layer.gives(&[32.0, 128.0, 192.0, NAN].iter().flat_map(|&row| [row; 32]).collect_vec());
    }
}

#[test]
fn a_page_that_is_not_listed_may_hold_anything() {
    let signature =
        "(Q: f16[b, g, d], K: f16[p, 16, d], table: i32[b, m], length: i32[b]) -> O: f32[b, g, d] where j = 16 * m";
    let body = "let S[b, g, j] = sum[d](Q[b, g, d] * K[table[b, j / 16], j % 16, d])
        let P[b, g, j] = exp(S[b, g, j] - max[i if i < length[b]](S[b, g, i]))
        O[b, g, d] = sum[j if j < length[b]](f16(P[b, g, j]) * K[table[b, j / 16], j % 16, d])
            / sum[j if j < length[b]](P[b, g, j])";
    let cache = |at: &[i64]| match (at[0], at[1]) {
        (0, _) => 1.0,
        (2, ..4) => 6.0,
        _ => NAN,
    };
    let decode = case(signature, body).sizes(&[("g", 4), ("d", 64), ("p", 3)]).fill("Q", |_| 0).fill("K", cache);
    let decode = decode.tensor("table", &[3, 3], &[0, 2, -1, 2, 1, 99, 0, 3, 0]).vector("length", &[20, 3, 17]);
    decode.gives(&[2.0, 6.0, NAN].iter().flat_map(|&row| [row; 256]).collect_vec());
}

#[test]
fn a_lookup_needs_integers_and_a_segment_a_vector() {
    let signature = "(E: f32[v], F: f32[t], B: bool[t], I: i32[t, t]) -> Y: f32[t]";
    for (value, kind) in [
        ("E[F[t]]", ErrorKind::Type),
        ("E[B[t]]", ErrorKind::Type),
        ("E[I[t]]", ErrorKind::Rank),
        ("E[segment(I, t)]", ErrorKind::Rank),
        ("E[segment(F, t)]", ErrorKind::Type),
    ] {
        assert_eq!(refusal(signature, &format!("Y[t] = {value}")), kind, "{value}");
    }
}

#[test]
fn experts_run_on_matrix_instructions_with_no_copy_of_an_operand() {
    let source = std::fs::read_to_string("examples/experts.contraction").unwrap();
    for text in source.split_inclusive("\n}\n").take(3) {
        for target in ["sm_90a", "sm_80", "gfx942"] {
            let plan = planned(text, target, &[("e", 8), ("t", 16384), ("n", 4096), ("k", 4096)]);
            assert!(plan.uses_matrix_instruction() && plan.workspace_bytes() < 1 << 20, "{target}: {text}");
        }
    }
}

#[test]
fn cross_entropy_never_stores_the_logits() {
    let signature = "(H: bf16[t, d], W: bf16[v, d], label: i64[t]) -> loss: f32[t]";
    let body = "let L[t, v] = sum[d](H[t, d] * W[v, d])  loss[t] = logsumexp[v](L[t, v]) - L[t, label[t]]";
    for (target, tokens) in itertools::iproduct!(["sm_90a", "sm_80", "gfx942"], [1024, 4096, 32768]) {
        let plan = planned(&super::source(signature, body), target, &[("t", tokens), ("v", 128256), ("d", 4096)]);
        assert!(plan.workspace_bytes() < 2048 * tokens as u64, "{target} {tokens}: {}", plan.schedules());
        assert!(plan.uses_matrix_instruction());
    }
}
