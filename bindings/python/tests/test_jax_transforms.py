"""JAX's transformations, against those of the same function in `jax.numpy`. They run on the GPU if it has one."""

import os
import runpy
from functools import partial
from pathlib import Path

import numpy
import pytest

import einsmith

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")
jnp = jax.numpy

MODULE = einsmith.compile("""
contraction layer<T>(s: f32, X: T[..., k], W: T[n, k]) -> Y: T[..., n] {
    Y[..., n] = T(tanh(s * sum[k](X[..., k] * W[n, k])))
}
contraction attend(Q: f32[i, d], K: f32[j, d], V: f32[j, e]) -> O: f32[i, e] {
    let S[i, j] = select(j <= i, sum[d](Q[i, d] * K[j, d]), -inf)
    let top[i] = max[j](S[i, j])
    let P[i, j] = exp(S[i, j] - top[i])
    O[i, e] = sum[j](P[i, j] * V[j, e]) / sum[j](P[i, j])
}
contraction moments(X: f32[r, c]) -> (centre: f32[r], best: i32[r], spread: f32[r]) {
    centre[r] = mean[c](X[r, c])
    best[r] = argmax[c](X[r, c])
    spread[r] = mean[c]((X[r, c] - centre[r]) ^ 2)
}
contraction scatter(X: f32[t, d], ids: i32[t]) -> Y: f32[v, d] column_major {
    Y[v, d] = sum[t if ids[t] == v](X[t, d])
}
contraction every(step: i32, X: f32[n]) -> Y: f32[m] where m = n / step { Y[m] = X[step * m] ^ 2 }
contraction mix(Z: c64[i], x: f32[i]) -> (U: c64[i], r: f32[]) {
    U[i] = Z[i] * Z[i] * x[i] + conj(Z[i])
    r[] = sum[i](real(Z[i] * conj(Z[i])))
}
contraction weigh(s: f64, X: f32[i]) -> Y: f32[i] { Y[i] = f32(s * s * X[i]) }
""")


@pytest.fixture(autouse=True)
def exact_products():
    with jax.default_matmul_precision("highest"):
        yield


def normal(*shape, dtype="float32", seed=0):
    real, imaginary = numpy.random.default_rng([seed, *shape]).normal(size=(2, *shape))
    return numpy.asarray(real + 1j * imaginary if "complex" in str(dtype) else real).astype(dtype)


def assert_same(transform, ours, theirs, *arguments, tolerance=1e-4, wrap=jax.jit):
    def compare(result, expected):
        assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
        if result.dtype != jax.dtypes.float0:
            pair = (numpy.asarray(it).astype("c16") for it in (result, expected))
            numpy.testing.assert_allclose(*pair, rtol=tolerance, atol=tolerance)

    arguments = jax.device_put(arguments)
    jax.tree.map(compare, wrap(transform(ours))(*arguments), jax.jit(transform(theirs))(*arguments))


def like(arrays):
    def one(array):
        is_float = jnp.issubdtype(array.dtype, jnp.inexact)
        return normal(*array.shape, dtype=array.dtype, seed=1) if is_float else numpy.zeros(array.shape, jax.float0)

    return jax.tree.map(one, arrays)


def reverse(function):
    def run(*arguments):
        results, pull_back = jax.vjp(function, *arguments)
        return results, pull_back(like(results))

    return run


def forward(function):
    return lambda *arguments: jax.jvp(function, arguments, like(arguments))


def both(function):
    return lambda *arguments: (reverse(function)(*arguments), forward(function)(*arguments))


def squared(function):
    return lambda *arguments: (function(*arguments) ** 2).sum()


def plain_layer(s, x, w):
    return jnp.tanh(s * (x.astype("f4") @ w.astype("f4").T)).astype(x.dtype)


def plain_attend(q, k, v):
    return jax.nn.softmax(jnp.where(jnp.tri(len(q), len(k), dtype=bool), q @ k.T, -jnp.inf)) @ v


def plain_scatter(x, ids):
    return jax.ops.segment_sum(x, ids, 4)


LAYERS = partial(MODULE.layer, 0.5), partial(plain_layer, 0.5)
PRODUCTS = partial(einsmith.einsum, "...k,nk->...n"), partial(jnp.einsum, "...k,nk->...n")
X, W, IDS = normal(3, 5), normal(5, 5), numpy.array([3, 0, 3], "i4")


@pytest.mark.parametrize(
    ("subscripts", "operands"),
    [
        ("ij,jk,k", [normal(2, 3), normal(3, 4, dtype="complex64"), normal(4, dtype="complex64")]),
        ("...i,...i->...", [normal(2, 1, 3), normal(4, 1)]),
        ("iji,k->k", [normal(3, 2, 3), normal(4)]),
        ("ij,j->i", [normal(2, 3), numpy.arange(3, dtype="i4")]),
        ("ij,jk", [normal(2, 0), normal(0, 3)]),
    ],
)
def test_einsum_has_both_derivatives(subscripts, operands):
    assert_same(both, partial(einsmith.einsum, subscripts), partial(jnp.einsum, subscripts), *operands)


@pytest.mark.parametrize(
    ("ours", "theirs", "arguments"),
    [
        (MODULE.layer, plain_layer, [0.5, X, W]),
        (MODULE.attend, plain_attend, [normal(5, 3), normal(7, 3), normal(7, 2)]),
        (MODULE.moments, lambda x: (x.mean(1), x.argmax(1), x.var(1)), [X]),
        (lambda x: MODULE.moments(x)[2], lambda x: x.var(1), [X]),
        (partial(MODULE.scatter, v=4), plain_scatter, [X, IDS]),
        (partial(MODULE.every, 2), lambda x: x[:6:2] ** 2, [normal(7)]),
        (MODULE.mix, lambda z, x: (z * z * x + z.conj(), jnp.vdot(z, z).real), [normal(3, dtype="complex64"), X[:, 0]]),
        (MODULE.weigh, lambda s, x: s * s * x, [numpy.float32(3), X[0]]),
        (*LAYERS, [X[:0], W]),
    ],
    ids="scalar attention results one-result lookup formula complex wide-scalar empty".split(),
)
def test_a_contraction_has_both_derivatives(ours, theirs, arguments):
    assert_same(both, ours, theirs, *arguments)


@pytest.mark.parametrize("pair", [PRODUCTS, LAYERS], ids=["einsum", "contraction"])
class TestEither:
    def test_gradients_have_their_inputs_types(self, pair):
        assert_same(reverse, *pair, X.astype("bfloat16"), W.astype("bfloat16"), tolerance=0.05)
        with jax.enable_x64(True):
            assert_same(reverse, *pair, X.astype("f8"), W.astype("f8"))

    def test_transformations_need_no_jit(self, pair):
        def transform(function):
            return lambda x, w: (both(function)(x, w), jax.vmap(function, (0, None))(x, w))

        assert_same(transform, *pair, X, W, wrap=lambda function: function)

    @pytest.mark.parametrize(
        "transform",
        [
            lambda f: reverse(reverse(f)),
            lambda f: reverse(forward(f)),
            lambda f: forward(forward(f)),
            lambda f: jax.hessian(squared(f)),
            lambda f: lambda x, w: jax.grad(jax.grad(jax.grad(lambda s: f(s * x, w).sum() ** 3)))(0.1),
        ],
        ids=["reverse-reverse", "reverse-forward", "forward-forward", "hessian", "third"],
    )
    def test_higher_orders(self, pair, transform):
        assert_same(transform, *pair, X[0], W, tolerance=1e-3)

    def test_vmap_takes_any_axes_and_nests(self, pair):
        def transform(function):
            return reverse(jax.vmap(jax.vmap(function, (None, 2), 1), (1, None)))

        assert_same(transform, *pair, normal(3, 2, 5), normal(4, 5, 6))

    def test_vmap_of_grad_gives_each_examples_gradient(self, pair):
        assert_same(lambda function: jax.vmap(jax.grad(squared(function), 1), (0, None)), *pair, X, W)

    def test_a_batched_linearization_can_be_transposed(self, pair):
        def transform(function):
            def run(x, w):
                linear = jax.vmap(jax.linearize(lambda x: function(x, w), x[0])[1])
                return jax.linear_transpose(linear, x)(x)

            return run

        assert_same(transform, *pair, X, W)

    def test_scan_cond_and_remat(self, pair):
        def transform(function):
            def step(x, w):
                return jax.lax.cond(w[0, 0] > 0, jax.checkpoint(function), lambda x, w: x, x, w), None

            return reverse(lambda x, ws: jax.lax.scan(step, x, ws)[0])

        assert_same(transform, *pair, X, numpy.stack([abs(W), -abs(W), abs(W.T)]) / 4)

    def test_a_batch_is_one_call(self, pair):
        text = jax.jit(jax.vmap(pair[0], (None, 0))).lower(X, normal(7, 4, 5)).as_text()
        assert text.count("custom_call @einsmith") == 1 and "while" not in text

    def test_an_input_that_needs_no_gradient_costs_none(self, pair):
        jaxpr = jax.make_jaxpr(jax.grad(squared(pair[0])))(X, normal(7, 5))
        ours = [equation for equation in jaxpr.eqns if equation.primitive.name.startswith("einsmith")]
        assert len(ours) == 2 and [result.aval.shape for result in ours[1].outvars] == [X.shape]


def test_scalars_lookups_and_empty_batches_are_batched():
    assert_same(lambda f: reverse(jax.vmap(f, (0, None, None))), MODULE.layer, plain_layer, normal(2), X, W)
    scatter = partial(MODULE.scatter, v=4)
    assert_same(lambda f: reverse(jax.vmap(f, (None, 1))), scatter, plain_scatter, X, numpy.stack([IDS, 3 - IDS], 1))
    assert_same(lambda f: jax.vmap(f, (0, None)), *LAYERS, X[:0], W)


def test_the_example_learns():
    runpy.run_path(str(Path(__file__).parents[1] / "examples/jax_training.py"))
