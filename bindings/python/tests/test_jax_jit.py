"""Calls inside JAX's compiled programs, on the GPU if it has one."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import einsmith

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
jax = pytest.importorskip("jax")
jnp = jax.numpy
# This runs while tests are collected, and so before JAX starts.
jax.config.update("jax_num_cpu_devices", 2)

MODULE = einsmith.compile("""
contraction scaled<T>(s: f32, X: T[..., d]) -> Y: T[...] { Y[...] = T(s * sum[d](X[..., d])) }
contraction embed(E: f32[v, d], ids: i32[t]) -> (Y: f32[t, d] column_major, best: i32[t]) {
    Y[t, d] = E[ids[t], d]
    best[t] = argmax[d](E[ids[t], d])
}
contraction histogram(ids: i32[t]) -> counts: i32[v] { counts[v] = sum[t if ids[t] == v](1) }
contraction every(step: i32, X: f32[n]) -> Y: f32[m] where m = n / step { Y[m] = X[step * m] }
contraction exact(n: i64, x: f64, z: c64, A: f32[i]) -> (N: i32[], R: f32[i], Z: c64[]) {
    N[] = i32(n)
    R[i] = f32(A[i] / x)
    Z[] = z
}
contraction spread(A: f32[i, k], B: f32[j, k]) -> y: f32[i] {
    let T[i, j] = sum[k](A[i, k] * B[j, k])
    y[i] = max[j](T[i, j]) - min[j](T[i, j])
}
contraction wide(A: f32[i]) -> B: f64[i] { B[i] = A[i] }
""")


def integers(*shape, dtype="float32"):
    return jnp.asarray(numpy.random.default_rng(shape).integers(-2, 3, shape), dtype)


def kernels():
    return sum(einsmith.statistics().values())


@pytest.mark.parametrize(
    ("subscripts", "shapes", "dtypes"),
    [
        ("ij,kj", [(5, 7), (3, 7)], ["bfloat16", "bfloat16"]),
        ("...i,ij,j", [(2, 1, 3), (3, 4), (1,)], ["int8", "float32", "complex64"]),
        ("一丁,丁é->é一", [(2, 3), (3, 4)], ["float32", "float32"]),
        ("iij->", [(3, 3, 2)], ["int32"]),
        ("i,i->i", [(9,), (9,)], ["bool", "bool"]),
        ("ij,jk", [(2, 0), (0, 3)], ["float32", "float32"]),
        ("ij,jk", [(0, 2), (2, 3)], ["float32", "float32"]),
    ],
)
def test_an_einsum_is_jaxs(subscripts, shapes, dtypes):
    operands = [integers(*shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True)]
    result, expected = (jax.jit(partial(it.einsum, subscripts))(*operands) for it in (einsmith, jnp))
    assert jax.typeof(result) == jax.typeof(expected)
    assert_array_equal(result, expected)


def test_every_element_type_reaches_the_kernel():
    names = (
        "bool uint8 int8 uint16 int16 uint32 int32 uint64 int64 float16 bfloat16 float32 float64 complex64 complex128"
    )
    with jax.enable_x64(True):
        arrays = [numpy.array([[0, 1, 2]]).astype(name) for name in [*names.split(), "float8_e4m3fn", "float8_e5m2"]]
        for array, result in zip(arrays, jax.jit(lambda x: [*map(einsmith.transpose, x)])(arrays), strict=True):
            assert result.dtype == array.dtype and result.tolist() == array.T.tolist()


def test_weak_types_stay_weak():
    scale = jax.jit(partial(einsmith.einsum, "i,->i"))
    assert jax.typeof(scale(jnp.full(3, 2.0), 2.0)).weak_type
    assert scale(integers(3, dtype="bfloat16"), 2.0).dtype == "bfloat16"


def test_dtype_sets_the_precision():
    total = jax.jit(partial(einsmith.einsum, "i->", dtype=jnp.float32))(jnp.ones(1001, "bfloat16"))
    assert (total.dtype, total) == ("float32", 1001)


def test_concrete_arrays_may_be_used_inside_a_trace():
    x = integers(4, 5)
    total = jax.jit(lambda: einsmith.einsum("ij->i", x) + MODULE.scaled(2, x))()
    assert_array_equal(total, 3 * x.sum(1))


def test_the_program_has_a_custom_call_and_no_callback():
    text = jax.jit(partial(MODULE.scaled, 2)).lower(integers(4, 5)).as_text()
    assert "custom_call @einsmith" in text and "callback" not in text


def test_a_shape_is_compiled_once_and_when_it_is_lowered():
    a, before = integers(11, 13), kernels()
    lowered = jax.jit(lambda a: MODULE.scaled(2, einsmith.einsum("ij,kj->ik", a, a))).lower(a)
    assert kernels() == before + 2
    compiled = lowered.compile()
    with ThreadPoolExecutor(4) as threads:
        for result in threads.map(compiled, [a] * 20):
            assert_array_equal(result, 2 * (a @ a.T).sum(1))
    assert kernels() == before + 2


def test_eval_shape_compiles_nothing():
    before = kernels()
    rows, best = jax.eval_shape(MODULE.embed, *map(jax.ShapeDtypeStruct, [(9, 10**6), (7,)], ["f4", "i4"]))
    assert (rows.shape, rows.dtype, best.shape, best.dtype, kernels()) == ((7, 10**6), "f4", (7,), "i4", before)


def test_lookups_several_results_and_extents_by_name():
    table, ids = integers(4, 5), jnp.array([3, 0, 3])
    rows, best = jax.jit(MODULE.embed)(table, ids)
    assert_array_equal(rows, table[ids])
    assert_array_equal(best, table[ids].argmax(1))
    assert jax.jit(MODULE.embed)(table, ids[:0])[0].shape == (0, 5)
    assert jax.jit(partial(MODULE.histogram, v=5))(ids).tolist() == [1, 0, 0, 2, 0]
    assert jax.jit(partial(MODULE.histogram, v=2))(ids[:0]).tolist() == [0, 0]
    assert jax.jit(partial(MODULE.every, 2.0))(jnp.arange(7.0)).tolist() == [0, 2, 4]


def test_static_scalars_keep_every_bit():
    def both(a):
        return MODULE.exact(2**40 + 5, 0.0, 1e-6 - 2j, a), MODULE.exact(2**40 + 5, -0.0, 1e-6 - 2j, a)

    (n, positive, z), (_, negative, _) = jax.jit(both)(jnp.ones(1))
    assert (n, z, positive[0], negative[0]) == (5, numpy.complex64(1e-6 - 2j), numpy.inf, -numpy.inf)


def test_traced_scalars_need_no_x64_and_no_further_kernel():
    exact, a = jax.jit(MODULE.exact), integers(3)
    exact(1, 1.0, 1j, a)
    before = kernels()
    n, r, z = exact(-7, 4.0, 2 + 1j, a)
    assert (n, r.tolist(), z, kernels()) == (-7, (a / 4).tolist(), 2 + 1j, before)
    assert jax.jit(lambda s: MODULE.scaled(s, numpy.ones(3, "f4")))(2) == 6


@pytest.mark.parametrize(
    ("error", "message", "function"),
    [
        (ValueError, "has extent 3", lambda x: einsmith.einsum("ij,ij", x, x.T)),
        (TypeError, "was given a tensor of type f32", lambda x: MODULE.embed(x, x[0])),
        (TypeError, "(?s)`step`.*static_argnums", lambda x: MODULE.every(x.argmax(), x[0])),
        (TypeError, "(?s)the extent `v`.*static_argnums", lambda x: MODULE.histogram(x.argmax(0), v=x.argmax())),
        (TypeError, r"`s` is a scalar of type f32, but was given float32\[4\]", lambda x: MODULE.scaled(x[0], x)),
        (TypeError, "`n` is a scalar of type i64, but was given float32", lambda x: MODULE.exact(x[0, 0], 1, 1, x[0])),
        (TypeError, "jax_enable_x64", lambda x: MODULE.wide(x[0])),
        (TypeError, "int4 can only be an input", lambda x: MODULE.scaled(1, x.astype("int4"))),
    ],
)
def test_a_mistake_is_found_while_tracing(error, message, function):
    with pytest.raises(error, match=message):
        jax.eval_shape(function, integers(3, 4))


@pytest.mark.parametrize("function", [partial(einsmith.einsum, "i->"), partial(MODULE.scaled, 2)])
def test_symbolic_shapes_are_refused(function):
    with pytest.raises(TypeError, match="symbolic"):
        jax.eval_shape(function, jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), "f4"))


def test_the_workspace_is_xlas_and_keeps_to_the_cap():
    # A GPU would fuse the temporary.
    a, b = jax.device_put((integers(50, 8), integers(40, 8)), jax.devices("cpu")[0])
    for cap, least, most in (None, 8000, 20000), (3000, 1, 4000):
        compiled = jax.jit(partial(MODULE.spread, max_workspace=cap)).lower(a, b).compile()
        assert least <= compiled.memory_analysis().temp_size_in_bytes <= most
        assert_array_equal(compiled(a, b), jnp.ptp(a @ b.T, axis=1))
    with pytest.raises(ValueError, match="the least that would do"):
        jax.jit(partial(MODULE.spread, max_workspace=0))(a, b)


def test_the_precision_reaches_every_product_of_a_gradient():
    def total(a, b):
        return einsmith.einsum("ij,kj->ik", a, b, precision="split").sum()

    a, b = integers(5, 8), integers(4, 8)
    lowered = jax.jit(jax.value_and_grad(total)).lower(a, b)
    assert lowered.as_text().count('precision = "split"') == 2
    assert_array_equal(lowered.compile()(a, b)[0], (a @ b.T).sum())


def test_subnormals_are_kept_though_xlas_threads_flush_them():
    tiny = numpy.full(3, 1e-40, "f4")
    double = jax.jit(partial(einsmith.einsum, "i,->i"))
    assert_array_equal(double(jax.device_put(tiny, jax.devices("cpu")[0]), 2.0), 2 * tiny)


def test_the_handlers_failures_are_xlas_errors():
    x = integers(3)
    jax.jit(partial(einsmith.einsum, "i->"))(x)
    call = jax.ffi.ffi_call("einsmith", [jax.ShapeDtypeStruct((4,), "f4"), jax.ShapeDtypeStruct((256,), "u1")])
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="INVALID_ARGUMENT(?s:.*)`i` is 4"):
        jax.block_until_ready(call(x, subscripts="i->i"))


def test_a_program_from_jaxs_persistent_cache_runs(tmp_path):
    script = """
import sys, einsmith, jax
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
jax.config.update("jax_compilation_cache_dir", sys.argv[1])
jax.monitoring.register_event_listener(lambda event, **_: event.endswith("cache_hits") and print("hit"))
for subscripts in sys.argv[2:]:
    print(jax.jit(lambda x: einsmith.einsum(subscripts, x))(sys.modules["numpy"].tri(2, dtype="f4")))
"""

    def run(*subscripts):
        return subprocess.check_output([sys.executable, "-c", script, tmp_path, *subscripts], text=True).splitlines()

    assert run("ij->i") == ["[1. 2.]"]
    assert run("ij->j", "ij->i") == ["[2. 1.]", "hit", "[1. 2.]"]


def loss(x, w):
    return (MODULE.scaled(0.5, einsmith.einsum("ij,jk->ik", x, w)) ** 2).sum()


def plain_loss(x, w):
    return ((0.5 * (x @ w).sum(1)) ** 2).sum()


def mesh_of(kind):
    return jax.make_mesh((2,), ("a",), (getattr(jax.sharding.AxisType, kind),), devices=jax.devices("cpu"))


def test_a_result_stays_on_the_operands_device():
    second = jax.devices("cpu")[1]
    x = jax.device_put(integers(4, 6), second)
    assert einsmith.einsum("ij->i", x).devices() == jax.grad(loss)(x, integers(6, 3)).devices() == {second}
    assert MODULE.scaled(2, x).committed and not MODULE.scaled(2, integers(4, 6)).committed


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_sharded_operands_are_gathered(kind):
    x, w, mesh = integers(4, 6), integers(6, 3), mesh_of(kind)
    expected = jax.value_and_grad(plain_loss, (0, 1))(x, w)
    x, w = (jax.device_put(it, jax.NamedSharding(mesh, jax.P("a"))) for it in (x, w))
    assert loss(x, w) == float(expected[0])
    small = integers(3)
    with jax.set_mesh(mesh):
        assert einsmith.einsum("i->", small) == small.sum()
        jax.tree.map(assert_allclose, jax.jit(jax.value_and_grad(loss, (0, 1)))(x, w), expected)
        each = jax.jit(jax.vmap(jax.grad(loss), (0, None)))(x[:, None], numpy.asarray(w))
    assert_allclose(numpy.asarray(each)[:, 0], expected[1][0])


@pytest.mark.parametrize("check_vma", [True, False])
def test_shard_map_runs_each_shard_where_it_is(check_vma):
    x, w = numpy.asarray(integers(4, 6)), numpy.asarray(integers(6, 3))

    @partial(
        jax.shard_map, mesh=mesh_of("Auto"), in_specs=(jax.P("a"), jax.P()), out_specs=jax.P(), check_vma=check_vma
    )
    def total(x, w):
        return jax.lax.psum(loss(x, w), "a")

    result, expected = (jax.jit(jax.value_and_grad(function, (0, 1)))(x, w) for function in (total, plain_loss))
    jax.tree.map(assert_allclose, result, expected)
