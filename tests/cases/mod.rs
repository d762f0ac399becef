//! Inputs that contraction libraries are known to get wrong, on every device.

mod shuffle;

use crate::support::{Case, Lack, TestDevice, Trial, devices_at_each_level, skip};
use einsmith_compiler::program::{Einsum, EinsumOperand};
use einsmith_runtime::{Argument, CallError, Element, Number};
use itertools::Itertools;

/// The contraction of `subscripts`, such as `mk,kn->mn`, over `A`, `B` and `C`, all of one type and `layout`.
fn product(subscripts: &str, element: &str, layout: &str) -> Case {
    let (a, b, c) = subscripts.split([',', '-']).map(|labels| labels.trim_start_matches('>')).collect_tuple().unwrap();
    let reduced = a.chars().chain(b.chars()).unique().filter(|label| !c.contains(*label)).join(", ");
    let [a, b, c] = [a, b, c].map(|labels| labels.chars().join(", "));
    let [ta, tb, tc] = [&a, &b, &c].map(|labels| format!("{element}[{labels}] {layout}"));
    Case::new(format!("contraction f(A: {ta}, B: {tb}) -> C: {tc} {{ C[{c}] = sum[{reduced}](A[{a}] * B[{b}]) }}"))
}

fn ones(case: Case) -> Case {
    case.fill("A", |_| 1).fill("B", |_| 1)
}

/// The results of a case on each device, by its specialised and its general code. Each has matched the reference.
#[track_caller]
fn results(case: &Case) -> Vec<Vec<f64>> {
    let variants = [case.clone(), case.clone().general()];
    devices_at_each_level()
        .iter()
        .cartesian_product(&variants)
        .map(|(device, case)| case.check(device).reals())
        .collect()
}

#[track_caller]
fn gives(case: &Case, expected: &[f64]) {
    results(case).iter().for_each(|result| assert_eq!(result, expected));
}

#[test]
fn the_results_first_index_may_belong_to_the_second_operand() {
    for (i, j) in [(16, 16), (16, 32), (32, 16)] {
        let case = product("ljk,lik->ijk", "f32", "column_major").sizes(&[("i", i), ("j", j), ("k", 1), ("l", 8)]);
        results(&case.clone().schedule("tile(i=16, j=16)"));
        results(&case.draw("A", |rng| rng.f64() - 0.5).draw("B", |rng| rng.f64() - 0.5).approximate());
    }
}

#[test]
fn a_reduction_may_be_shorter_than_one_tile() {
    gives(&ones(product("mk,nk->mn", "f16", "").sizes(&[("m", 128), ("n", 128), ("k", 8)])), &[8.0; 128 * 128]);
}

#[test]
fn the_odd_tail_of_a_packed_type_counts() {
    let case = ones(product("mk,kn->mn", "f16", "").sizes(&[("m", 3), ("n", 1), ("k", 5)]));
    gives(&case.fill("A", |at| at[0] + at[1]), &[10.0, 15.0, 20.0]);
}

#[test]
fn an_empty_reduction_still_writes_the_result() {
    let sizes = [("j", 2), ("n", 0), ("b", 3), ("f", 4), ("m", 5), ("e", 2)];
    gives(&product("jnbf,menf->jbme", "f32", "").sizes(&sizes), &[0.0; 60]);
    let scaled = Case::new(
        "contraction f(A: f32[j, n, b, f], B: f32[m, e, n, f], beta: f32, C: f32[j, b, m, e]) -> D: f32[j, b, m, e] {
            D[j, b, m, e] = sum[n, f](A[j, n, b, f] * B[m, e, n, f]) + beta * C[j, b, m, e]
        }",
    );
    gives(&scaled.sizes(&sizes).scalar("beta", 10.0).fill("C", |_| 1).in_place("C"), &[10.0; 60]);
}

#[test]
fn a_beta_of_zero_keeps_nan_out() {
    let case = Case::new(
        "contraction f(A: f16[m, k], B: f16[k, n], beta: f16, C: f16[m, n]) -> D: f16[m, n] {
            D[m, n] = sum[k](A[m, k] * B[k, n]) + beta * C[m, n]
        }",
    );
    let case = ones(case).sizes(&[("m", 129), ("n", 130), ("k", 16)]).scalar("beta", 0.0).fill("C", |_| f64::NAN);
    gives(&case, &[16.0; 129 * 130]);
    gives(&case.schedule("split_k(2)").in_place("C"), &[16.0; 129 * 130]);
}

#[test]
fn a_diagonal_and_an_index_of_one_operand_alone_are_summed() {
    gives(&ones(product("iijk,kl->jl", "f32", "").sizes(&[("i", 2), ("j", 3), ("k", 100), ("l", 5)])), &[200.0; 15]);
    gives(&ones(product("ij,jk->k", "f32", "").sizes(&[("i", 100), ("j", 100), ("k", 100)])), &[10000.0; 100]);
}

#[test]
fn the_stride_of_an_axis_of_one_element_means_nothing() {
    let case = product("mn,ln->ml", "f32", "").sizes(&[("m", 1), ("n", 100), ("l", 7)]);
    assert_eq!(results(&case.clone().strides("A", &[0, 1])), results(&case.strides("A", &[100, 1])));
}

#[test]
fn an_address_need_only_be_aligned_to_one_element() {
    results(
        &product("ik,jk->ji", "f32", "")
            .sizes(&[("i", 24), ("j", 40), ("k", 32)])
            .offset("A", 3)
            .offset("B", 2)
            .offset("C", 1),
    );
}

#[test]
fn padding_after_an_odd_extent_is_not_read_into_the_result() {
    let case = product("mk,kn->mn", "f32", "").sizes(&[("m", 20), ("n", 33), ("k", 24)]).strides("B", &[48, 1]);
    assert!(results(&case).concat().iter().all(|value| !value.is_nan()));
}

#[test]
fn strides_may_be_negative() {
    let case = product("a,bca->bc", "f32", "").sizes(&[("a", 1), ("b", 3), ("c", 2)]);
    let case = case.fill("A", |_| 2).fill("B", |at| at[0] + 3 * at[1]).strides("B", &[1, 3, 6]).strides("C", &[-1, -3]);
    gives(&case, &[0.0, 6.0, 2.0, 8.0, 4.0, 10.0]);
}

#[test]
fn a_batch_of_one_is_broadcast() {
    for shapes in [[[1, 3, 4], [2, 4, 5]], [[2, 3, 4], [1, 4, 5]]] {
        let operands = shapes.map(|shape| EinsumOperand { element: Element::F32, shape: Some(shape.into()) });
        let source = Einsum::parse("...ij,...jk->...ik").unwrap().write(&operands, None).unwrap();
        let case = ones(Case::new(source.text)).shape("A", &shapes[0]).shape("B", &shapes[1]);
        gives(&case, &[4.0; 2 * 3 * 5]);
    }
}

#[test]
fn a_result_that_overlaps_an_input_is_refused_with_nothing_written() {
    let source = "contraction f(A: f32[j], B: f32[i, j, k]) -> C: f32[i, j, k] { C[i, j, k] = A[j] * B[i, j, k] }";
    // The padding after each row of `B` leaves room for a view that is shifted by one element.
    let case = Case::new(source).sizes(&[("i", 3), ("j", 4), ("k", 5)]).strides("B", &[32, 8, 1]).offset("B", 0);
    for device in devices_at_each_level() {
        let general = case.clone().general();
        let mut trial = Trial::new(&general, &device).unwrap();
        let executable = trial.load(device.compile(&trial.plan(&Default::default()).unwrap()).unwrap()).unwrap();
        let mut arguments = trial.arguments();
        let Argument::Tensor(input) = &arguments[1] else { unreachable!() };
        arguments[2] = input.restride(1, input.shape(), input.strides()).unwrap().into();
        assert!(matches!(executable.run(&arguments), Err(CallError::Overlap { .. })));
        trial.download(false).unwrap();
        case.clone().in_place("B").check(&device);
    }
}

#[test]
fn a_conjugate_is_taken_when_extents_are_one() {
    let case = Case::new(
        "contraction f(A: c128[b, m, k], B: c128[b, k, n]) -> C: c128[b, m, n] {
            C[b, m, n] = sum[k](A[b, m, k] * conj(B[b, k, n]))
        }",
    );
    let case =
        case.sizes(&[("b", 1), ("m", 3), ("k", 1), ("n", 4)]).fill("A", |_| 1).fill("B", |_| Number::Complex(0.0, 1.0));
    for device in devices_at_each_level() {
        assert_eq!(case.check(&device).values, [Number::Complex(0.0, -1.0); 12]);
    }
}

#[test]
fn the_zeros_that_fill_a_tile_do_not_win_a_minimum() {
    let case =
        Case::new("contraction f(A: f32[m, k], B: f32[k, n]) -> C: f32[m, n] { C[m, n] = min[k](A[m, k] + B[k, n]) }");
    let case = case.sizes(&[("m", 20), ("n", 9), ("k", 5)]).schedule("tile(k=16)");
    let positive = case.draw("A", |rng| rng.i64(1..100)).draw("B", |rng| rng.i64(1..100));
    assert!(results(&positive).concat().iter().all(|value| *value >= 2.0));
}

/// The devices that are real GPUs. The simulator would take hours over the largest case.
fn real_gpus() -> Vec<TestDevice> {
    let gpus =
        Vec::from_iter(devices_at_each_level().into_iter().filter(|device| !device.is_simulated() && !device.is_cpu()));
    if gpus.is_empty() {
        skip(Lack::Machine, "EINSMITH_TEST_DEVICE names no GPU");
    }
    gpus
}

#[test]
fn a_result_may_have_more_than_2_to_the_31_elements() {
    let case = ones(product("mk,kn->mn", "bf16", "").sizes(&[("m", 46341), ("n", 46341), ("k", 64)]));
    for device in real_gpus() {
        let mut trial = Trial::new(&case, &device).unwrap();
        let variant = device.compile(&trial.plan(&Default::default()).unwrap()).unwrap();
        let memory = trial.execute(variant).unwrap().remove(0);
        let sixty_four = half::bf16::from_f32(64.0).to_le_bytes();
        assert_eq!(memory.as_chunks().0.iter().filter(|bytes| **bytes == sixty_four).count(), 46341 * 46341);
    }
}

#[test]
fn a_launch_may_have_more_than_65535_tiles_one_way() {
    let case = product("mk,kn->mn", "f64", "").sizes(&[("m", 2_000_000), ("n", 3), ("k", 15)]).schedule("tile(m=16)");
    for device in devices_at_each_level().into_iter().filter(|device| !device.is_simulated()) {
        case.check(&device);
    }
}
