//! Operands that are computed in registers, from tiles of their tensors as those are stored.

use super::{check_some_candidates, devices, on_matrices};
use crate::support::{Case, TestDevice, in_parallel};
use crate::targets::example::Example;
use einsmith_runtime::{Element, Number};
use itertools::{Itertools, iproduct};

/// The type of the activations, the other parameters, and a weight.
const WEIGHTS: [(&str, &str, &str); 16] = [
    ("bf16", "W: u4[n, k], S: bf16[n, g]", "bf16((W[n, k] - 8) * S[n, k / 64])"),
    ("f16", "W: i4[n, k], S: f16[g, n]", "f16(W[n, k] * S[k / 64, n])"),
    ("bf16", "W: u4[n, k], Z: u4[n, h], S: f32[n, g]", "bf16((W[n, k] - Z[n, k / 64]) * S[n, k / 64])"),
    ("f16", "W: u4[n, k], Z: f16[n, g], S: f16[n, g]", "f16(W[n, k] * S[n, k / 64] + Z[n, k / 64])"),
    ("bf16", "W: i8[n, k]", "bf16(W[n, k])"),
    ("bf16", "W: u8[k, n], Z: u8[n]", "(W[k, n] - f32(Z[n]))"),
    ("f16", "W: i8[n, k], S: f16[n, g]", "f16(W[n, k] * S[n, k / 64])"),
    ("bf16", "W: f8e4m3[n, k]", "W[n, k]"),
    ("bf16", "W: f4e2m1[n, b, 32], S: f8e8m0[n, b]", "W[n, k / 32, k % 32] * S[n, k / 32]"),
    ("f16", "W: f4e2m1[n, k], S: f8e4m3[n, c]", "f16(W[n, k] * S[n, k / 16])"),
    ("bf16", "W: i32[w, n], Z: u4[g, n]", "(((W[k / 8, n] >> 4 * (k % 8)) & 15) - (Z[k / 64, n] + 1))"),
    ("f16", "W: u4[k, n], S: f16[g, n]", "f16(W[k, n / 8 * 8 + n % 2 * 4 + n % 8 / 2] * S[k / 64, n])"),
    ("bf16", "W: u8[n, q]", "(((W[n, k / 4] >> 2 * (k % 4)) & 3) - 1)"),
    ("bf16", "W: u4[k, n]", "(8 - W[k, n])"),
    ("bf16", "W: u4[n, k], S: bf16[n, g]", "(W[n, k] - 8) * S[n, k / 64]"),
    ("i8", "W: u4[n, k]", "(W[n, k] - 8)"),
];

/// A layer with these weights, whose tensors have every code.
fn layer((input, parameters, weight): (&str, &str, &str), [t, n, k]: [i64; 3]) -> Case {
    let result = if input == "i8" { "i32" } else { "f32" };
    let source = format!(
        "contraction f(X: {input}[t, k], {parameters}) -> Y: {result}[t, n] {{ Y[t, n] = sum[k](X[t, k] * {weight}) }}"
    );
    let runs = [("g", 64), ("b", 32), ("c", 16), ("w", 8), ("q", 4)].map(|(name, run)| (name, (k + run - 1) / run));
    let is_used = |(name, _): &(&str, i64)| [",", "]"].iter().any(|end| parameters.contains(&format!("{name}{end}")));
    let sizes =
        runs.into_iter().chain([("h", (k + 127) / 128 * 2)]).filter(is_used).chain([("t", t), ("n", n), ("k", k)]);
    let case = Case::new(source).sizes(&sizes.collect_vec());
    match Element::from_name(parameters[3..].split('[').next().unwrap()).unwrap() {
        whole @ (Element::I8 | Element::U8 | Element::I32) => {
            case.draw("W", move |rng| whole.decode(rng.u32(..).into()))
        }
        _ => case,
    }
}

fn decoding(device: &TestDevice) -> String {
    format!("{} rows(W) decode(W)", on_matrices(device))
}

#[test]
fn an_addend_that_16_bits_cannot_hold_is_not_rounded_first() {
    let weights =
        ("bf16", "W: u4[n, k], Z: u8[n, g], V: u4[n, h]", "bf16(W[n, k] - 128 + (Z[n, k / 64] + V[n, k / 64]))");
    in_parallel(&devices(), |device| {
        // There is no 257 in `bf16`.
        layer(weights, [16, 64, 128]).fill("Z", |_| 255).fill("V", |_| 2).schedule(decoding(device)).check(device);
    });
}

#[test]
fn every_kind_of_weight_is_decoded_exactly() {
    let sizes = [[5, 136, 256], [40, 72, 200], [1, 64, 576]];
    let jobs = iproduct!(devices().into_iter().enumerate(), WEIGHTS.into_iter().enumerate()).collect_vec();
    in_parallel(&jobs, |((turn, device), (number, weights))| {
        let case = layer(*weights, sizes[(turn + number) % sizes.len()]).schedule(decoding(device));
        for plan in check_some_candidates(&case, device, *number as u64) {
            assert!(plan.uses_matrix_instruction() && plan.workspace_bytes() < 1 << 20, "{case}");
        }
    });
}

#[test]
fn a_pair_is_rounded_as_its_scalars_would_be() {
    for (device, half) in iproduct!(devices().iter().take(1), [Element::F16, Element::BF16]) {
        for codes in ["u4", "i4", "f4e2m1", "i8", "u8"] {
            let source = format!(
                "contraction f(X: {half}[t, k], W: {codes}[n, k], S: {half}[n, g]) -> Y: f32[t, n] {{
                    Y[t, n] = sum[k](X[t, k] * {half}(W[n, k] * S[n, k / 32]))
                }}"
            );
            let element = Element::from_name(codes).unwrap().stored();
            // With the identity for activations, each result is one weight.
            Case::new(source)
                .sizes(&[("t", 64), ("n", 64), ("k", 64), ("g", 2)])
                .fill("X", |at| f64::from(at[0] == at[1]))
                .fill("W", move |at| element.decode((at[0] * 37 + at[1]) as u128 % 256))
                .draw("S", move |rng| half.round(Number::Float((rng.f64() - 0.5) * 2f64.powi(rng.i32(-16..8)))))
                .schedule(decoding(device))
                .check(device);
        }
    }
}

#[test]
fn a_large_layer_decodes_its_weights_unasked_and_stores_nothing() {
    for (device, tokens) in iproduct!(devices().iter().filter(|device| device.is_simulated()), [1, 16]) {
        let first = Example::named("quantized");
        let is_plain = |example: &Example| !["order", "experts"].iter().any(|end| example.name.ends_with(end));
        for example in first.others().into_iter().chain([first]).filter(is_plain) {
            let (name, mut sizes) = (&example.name, example.program.sizes().last().unwrap().clone());
            sizes.sizes.insert("t".to_owned(), tokens);
            let schedule = example.plan(device.target, &sizes, &Default::default()).schedules().to_string();
            assert!(!schedule.contains("repack"), "{name} on {}: {schedule}", device.name);
            assert!(schedule.contains("decode(") || !device.target.features.tma, "{name}: {schedule}");
        }
    }
}

#[test]
fn blocks_may_have_an_index_of_their_own_and_the_activations_may_be_a_vector() {
    let forms = [
        (
            "X: bf16[t, k], W: f4e2m1[n, b, j], S: f8e8m0[n, b]) -> Y: f32[t, n] where k = b * j",
            "Y[t, n] = sum[b, j](X[t, 32 * b + j] * W[n, b, j] * S[n, b])",
        ),
        (
            "X: bf16[t, b, j], W: u4[n, b, j], S: f32[n, b]) -> Y: f32[t, n]",
            "Y[t, n] = sum[b, j](X[t, b, j] * (W[n, b, j] - 8) * S[n, b])",
        ),
        (
            "X: f16[b, j], W: i4[n, b, j], S: f16[n, b], R: f32[t]) -> Y: f32[n]",
            "Y[n] = R[0] + sum[b, j](X[b, j] * f16(W[n, b, j] * S[n, b]))",
        ),
    ];
    in_parallel(&iproduct!(devices(), forms).collect_vec(), |(device, (signature, body))| {
        let case = Case::new(format!("contraction f({signature} {{ {body} }}")).schedule(decoding(device));
        let plans = check_some_candidates(&case.sizes(&[("t", 3), ("n", 72), ("b", 6), ("j", 32)]), device, 0);
        assert!(plans[0].schedules().to_string().contains("fuse(b, j)"), "{}", plans[0].schedules());
    });
}

#[test]
fn experts_and_gated_layers_decode_their_weights() {
    let experts = "contraction f(X: bf16[t, k], W: u4[e, n, k], S: bf16[e, n, g], ends: i32[e]) -> Y: f32[t, n] {
        Y[t, n] = sum[k](X[t, k] * bf16((W[segment(ends, t), n, k] - 8) * S[segment(ends, t), n, k / 64]))
    }";
    let routed = "contraction f(X: bf16[t, k], W: f4e2m1[e, n, k], S: f8e8m0[e, n, g], route: i32[t]) -> Y: f32[t, n] {
        Y[t, n] = sum[k](X[t, k] * W[route[t], n, k] * S[route[t], n, k / 64])
    }";
    let gated = "contraction f(X: bf16[t, k], W: i4[n, k], U: i4[n, k], S: bf16[n, g]) -> Y: f32[t, n] {
        Y[t, n] = relu(sum[k](X[t, k] * bf16(W[n, k] * S[n, k / 64]))) * sum[k](X[t, k] * U[n, k])
    }";
    let sizes = [("t", 50), ("n", 72), ("k", 128), ("g", 2)];
    in_parallel(&devices(), |device| {
        let cases = [
            Case::new(experts)
                .sizes(&[("e", 3)])
                .fill("ends", |at| [7, 7, 50][at[0] as usize])
                .schedule(decoding(device)),
            Case::new(routed).sizes(&[("e", 3)]).draw("route", |rng| rng.i32(0..3)).schedule(decoding(device)),
            Case::new(gated).schedule(format!("{} rows(W) decode(W, U) include(Y_1)", on_matrices(device))),
        ];
        for case in cases {
            check_some_candidates(&case.sizes(&sizes), device, 0);
        }
    });
}
