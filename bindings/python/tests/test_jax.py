"""JAX's arrays, on the GPU if it has one."""

import itertools
import os

import numpy
import pytest

import einsmith

# JAX would take most of a GPU's memory at once.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")
A = numpy.arange(600, dtype="f4").reshape(20, 30) % 3


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int32"])
def test_each_result_is_a_new_array_on_the_operands_device(dtype):
    a = jax.numpy.asarray(A, dtype)
    results = [einsmith.einsum("ij,kj->ik", a * scale, a) for scale in (1, 2)]
    assert isinstance(results[0], jax.Array) and (results[0].dtype, results[0].devices()) == (a.dtype, a.devices())
    numpy.testing.assert_array_equal([result.astype("f4") for result in results], [A @ A.T, 2 * A @ A.T])
    print(f"JAX {jax.__version__} on {a.device}: {dtype} is right")


def test_a_result_of_rank_0_is_none_of_jaxs_constants():
    sums = [einsmith.einsum("ij->", jax.numpy.asarray(A * scale)) for scale in (1, 2)]
    assert [float(value) for value in (*sums, jax.numpy.zeros(()))] == [A.sum(), 2 * A.sum(), 0]


def test_out_is_refused():
    a = jax.numpy.asarray(A)
    with pytest.raises(TypeError, match="`out` must be None"):
        einsmith.einsum("ij->ij", a, out=a)


def test_new_shapes_share_their_kernels():
    before = sum(einsmith.statistics().values())
    for side in range(20, 32):
        a = jax.device_put(numpy.ones((side, side), "f4"))
        assert einsmith.einsum("ij,jk->ik", a, a)[0, 0] == side
    assert sum(einsmith.statistics().values()) - before <= 3


def assert_agrees(subscripts, *operands):
    result, expected = einsmith.einsum(subscripts, *operands), jax.numpy.einsum(subscripts, *operands)
    assert (result.dtype, result.weak_type) == (expected.dtype, expected.weak_type), operands
    numpy.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("x64", [False, True])
def test_types_are_jaxs(x64):
    names = "bool uint8 int8 uint32 int32 float16 bfloat16 float32 complex64" + " uint64 int64 float64" * x64
    with jax.enable_x64(x64):
        arrays = [jax.numpy.asarray([7, 6, 0], name) for name in names.split()]
        for a, b in itertools.combinations_with_replacement(arrays, 2):
            assert_agrees("i,i->", a, b)
        for a in arrays:
            assert_agrees("i->", jax.numpy.tile(a, 15))
            for scalar in 2.0, 2j:
                result, expected = einsmith.einsum("i,->i", a, scalar), a * scalar
                assert (result.dtype, result.weak_type) == (expected.dtype, expected.weak_type)
                numpy.testing.assert_array_equal(result, expected)
        weak = [einsmith.einsum("i->", jax.numpy.full(3, value)) for value in (1.0, 2.0)]
        assert [(float(total), total.weak_type) for total in (*weak, jax.numpy.full((), 0.0))] == [
            (3, True),
            (6, True),
            (0, True),
        ]


def test_an_ellipsis_that_the_result_lacks_is_summed():
    assert_agrees("...i->i", jax.numpy.asarray(A))


def test_8_bit_floats_mix_with_others_though_jax_has_no_rule():
    a = jax.numpy.asarray([1, 2], "float8_e4m3fn")
    result = einsmith.einsum("i,i", a, a.astype("float32"))
    assert (result.dtype, result) == ("float32", 5)
