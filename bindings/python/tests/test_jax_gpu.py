"""XLA's streams, graphs and memory."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import einsmith

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")
jnp = jax.numpy

ATTENTION = einsmith.load(Path(__file__).parents[3] / "examples/attention.contraction")
PRODUCT = partial(einsmith.einsum, "ij,jk->ik")
# XLA otherwise makes a graph only of five launches or more.
GRAPHS = {"xla_gpu_graph_min_graph_size": 1}
NO_GRAPHS = {"xla_gpu_enable_command_buffer": ""}
SPREAD = """
contraction spread(A: f32[i, k], B: f32[j, k]) -> y: f32[i] {
    let T[i, j] = sum[k](A[i, k] * B[j, k])
    y[i] = max[j](T[i, j]) - min[j](T[i, j])
    schedule sm_90a { keep(T) }
}
"""


@pytest.fixture(autouse=True)
def gpu():
    # Asking starts JAX, which must wait until other files have configured it.
    if jax.default_backend() != "gpu":
        pytest.skip("JAX sees no GPU")


def integers(*shape, dtype="float32", seed=0):
    return jnp.asarray(numpy.random.default_rng([seed, *shape]).integers(-1, 2, shape), dtype)


def kernels():
    return sum(einsmith.statistics().values())


@pytest.mark.parametrize("options", [NO_GRAPHS, GRAPHS], ids=["stream", "graph"])
def test_calls_keep_their_place_among_xlas_kernels(options):
    def chain(product, a, b):
        for _ in range(4):
            a = jnp.sign(product(a, b)) + a[::-1] % 2
        return a

    b = integers(256, 256, dtype="bfloat16")
    ours = jax.jit(partial(chain, PRODUCT), compiler_options=options).lower(jnp.zeros((4096, 256), b.dtype), b)
    before, ours, theirs = kernels(), ours.compile(), jax.jit(partial(chain, jnp.matmul))
    # Each call has new addresses, for which a graph must be updated.
    inputs = [integers(4096, 256, dtype="bfloat16", seed=seed) for seed in range(6)]
    for a, result in zip(inputs, [ours(a, b) for a in inputs], strict=True):
        assert jnp.array_equal(result, theirs(a, b))
    assert kernels() == before


@pytest.mark.parametrize("options", [NO_GRAPHS, GRAPHS], ids=["stream", "graph"])
def test_slices_run_in_loops_and_branches(options):
    def loop(spread, a, b):
        def step(a, is_taken):
            y = jax.lax.cond(is_taken, spread, lambda a, b: a[:, 0], a, b)
            return (a + y[:, None]) % 3, y

        return jax.lax.scan(step, a, jnp.array([True, False, True, True]))

    ours = partial(einsmith.compile(SPREAD).spread, max_workspace=300_000)
    a, b = integers(500, 32), integers(400, 32)
    expected = loop(lambda a, b: jnp.ptp(a @ b.T, axis=1), a, b)
    compiled = jax.jit(partial(loop, ours), compiler_options=options)
    for _ in range(3):
        jax.tree.map(assert_array_equal, compiled(a, b), expected)


def test_operands_and_results_may_be_parts_of_larger_arrays():
    def layers(product, a, stack):
        return jax.lax.scan(lambda a, b: (a, product(a, b)), a, stack)[1], product(stack[1], stack[2])

    a, stack = integers(128, 128), integers(4, 128, 128)
    jax.tree.map(assert_array_equal, jax.jit(partial(layers, PRODUCT))(a, stack), layers(jnp.matmul, a, stack))


@pytest.mark.parametrize("options", [NO_GRAPHS, GRAPHS], ids=["stream", "graph"])
def test_attention_trains_and_repeats_bit_for_bit(options):
    def plain(q, k, v):
        q, k, v = (it.astype("f4") for it in (q, k, v))
        scores = jnp.where(jnp.tri(512, dtype=bool), q @ k.mT / 8, -jnp.inf)
        return (jax.nn.softmax(scores) @ v).astype("bfloat16")

    def step(attention, q, k, v, cotangent):
        result, pull_back = jax.vjp(attention, q, k, v)
        return [it.astype("f4") for it in (result, *pull_back(cotangent))]

    arrays = [jax.random.normal(jax.random.key(seed), (2, 4, 512, 64), "bfloat16") for seed in range(4)]
    ours = jax.jit(partial(step, ATTENTION.causal), compiler_options=options)
    first = ours(*arrays)
    jax.tree.map(partial(assert_allclose, rtol=0.03, atol=0.06), first, step(plain, *arrays))
    for _ in range(3):
        jax.tree.map(assert_array_equal, ours(*arrays), first)


def test_a_workspace_is_sliced_to_fit_xlas_pool():
    script = """
import sys, einsmith, jax
a = jax.numpy.ones((40_000, 8))
print(float(jax.jit(einsmith.compile(sys.argv[1]).spread)(a, a.at[7].set(2)).mean()))
"""
    # The whole temporary takes 6.4 GB, which the driver has free and the pool has not.
    small_pool = {"XLA_PYTHON_CLIENT_PREALLOCATE": "true", "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.03"}
    mean = subprocess.check_output([sys.executable, "-c", script, SPREAD], env=os.environ | small_pool)
    assert float(mean) == pytest.approx(8)


def test_each_device_runs_its_own_calls():
    a, product = numpy.asarray(integers(40, 40)), jax.jit(PRODUCT)
    for device in *jax.local_devices(), jax.devices("cpu")[0]:
        own = jax.device_put(a, device)
        for result in product(own, own), PRODUCT(own, own), PRODUCT(own, a):
            assert result.devices() == {device}
            assert_array_equal(result, a @ a)


def test_a_call_on_concrete_arrays_waits_for_a_compiled_one():
    a = integers(2048, 2048)
    result = PRODUCT(jax.jit(PRODUCT)(a, a), a[:, :8])
    assert_array_equal(result, numpy.asarray(a) @ (numpy.asarray(a) @ numpy.asarray(a)[:, :8]))
