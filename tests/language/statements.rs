//! `let`, products of many tensors, and `sizes`.

use super::{Literal, case, program, refusal, source};
use einsmith_compiler::program::ErrorKind;
use einsmith_runtime::Number;
use itertools::Itertools;

#[test]
fn a_let_names_an_intermediate_tensor() {
    let centred = case(
        "(A: f32[m, k]) -> Y: f32[m, k]",
        "let mean[m] = sum[k](A[m, k]) / len(k)
         let D[k, m] = A[m, k] - mean[m]
         let widest = max[m, k](D[k, m])
         Y[m, k] = D[k, m] / widest",
    );
    centred.tensor("A", &[2, 2], &[1, 3, 2, 10]).gives(&[-0.25, 0.25, -1.0, 1.0]);
    assert_eq!(refusal("(A: f32[m]) -> Y: f32[m]", "let T[m] = T[m]  Y[m] = T[m]"), ErrorKind::Name);
}

#[test]
fn a_statement_may_have_several_reductions() {
    let distances = case(
        "(X: f32[p, d], M: f32[c, d]) -> D: f32[p, c]",
        "D[p, c] = sum[d](X[p, d] ^ 2) - 2 * sum[d](X[p, d] * M[c, d]) + sum[d](M[c, d] ^ 2)",
    );
    distances.tensor("X", &[2, 2], &[0, 0, 1, 2]).tensor("M", &[2, 2], &[3, 4, 1, 2]).gives(&[25, 5, 8, 0]);
}

#[test]
fn a_product_of_many_tensors_is_right() {
    // The powers of this matrix hold Fibonacci's numbers.
    let factors = (0..12).map(|n| format!("F[i{n}, i{}]", n + 1)).join(" * ");
    let inner = (1..12).map(|n| format!("i{n}")).join(", ");
    let power = case("(F: i32[n, n]) -> Y: i32[n, n]", &format!("Y[i0, i12] = sum[{inner}]({factors})"));
    power.tensor("F", &[2, 2], &[1, 1, 1, 0]).gives(&[233, 144, 144, 89]);
}

#[test]
fn a_product_of_many_tensors_takes_the_order_that_suits_the_sizes() {
    let first_product = |sizes: &str| {
        let body = format!("Y[i, l] = sum[j, k](A[i, j] * B[j, k] * C[k, l])  sizes {{ {sizes} }}");
        let program = program(&source("(A: f32[i, j], B: f32[j, k], C: f32[k, l]) -> Y: f32[i, l]", &body));
        let sequence =
            einsmith_compiler::contraction::split(&program, &program.sizes()[0].problem(program.signature()).unwrap());
        assert_eq!(sequence.contractions.len(), 2);
        let reads = sequence.contractions[0].reductions()[0].term.reads().into_iter().cloned().collect::<Vec<_>>();
        reads.iter().map(|read| &read.tensor.name).sorted().join("")
    };
    assert_eq!(first_product("i = 2, j = 1000, k = 1000, l = 1000"), "AB");
    assert_eq!(first_product("i = 1000, j = 1000, k = 1000, l = 2"), "BC");
}

#[test]
fn a_sizes_block_gives_extents_scalars_and_strides() {
    let body = "Y[m] = alpha * sum[k](A[m, k])
                sizes { m = 2, k = 3, alpha = -0.5, strides A = [-1, 16] }
                sizes { m = 4_096, k = 2^10 }";
    let signature = "(alpha: f32, A: f32[m, k]) -> Y: f32[m]";
    case(signature, body).fill("A", |at| 2 * at[0] + 2).gives(&[-3, -6]);
    let program = program(&source(signature, body));
    let [first, second] = [0, 1].map(|block| program.sizes()[block].problem(program.signature()).unwrap());
    assert_eq!(first.strides(1), [-1, 16]);
    assert_eq!((&second.extents[..], second.scalar(0)), (&[4096, 1024][..], Some(Number::Float(1.0))));
}

#[test]
fn a_product_of_several_tensors_over_an_empty_index_is_zero() {
    let signature = "(A: f32[i, j], B: f32[j, k], C: f32[k, l]) -> Y: f32[i, l]";
    let chain = case(signature, "Y[i, l] = sum[j, k](A[i, j] * B[j, k] * C[k, l])");
    chain.sizes(&[("i", 1), ("j", 0), ("k", 1), ("l", 9)]).fill("C", |_| f64::NAN).gives(&[0; 9]);
}

#[test]
fn an_operand_that_is_summed_alone_stays_wide() {
    let outer = case("(A: f16[i], B: f16[j]) -> Y: f16[]", "temporaries f16  Y[] = sum[i, j](A[i] * B[j])");
    outer.sizes(&[("i", 1024), ("j", 1024)]).fill("A", |_| 128).fill("B", |_| 2f64.powi(-14)).gives(&[8192]);
}

#[test]
fn a_sum_with_a_zero_scalar_in_its_term_is_a_zero_factor() {
    let nested = case("(a: f32, X: f32[j], W: f32[k]) -> Y: f32[]", "Y[] = sum[j](X[j] * sum[k](a * W[k]))");
    nested.scalar("a", 0).vector("X", &[f64::NAN]).vector("W", &[1]).gives(&[0]);
}
