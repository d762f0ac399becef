"""General kernels, and when a shape leaves them. What depends on earlier calls runs in a process of its own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy
import pytest

import einsmith

BENCH = Path(__file__).parents[3] / "bench"
PRELUDE = f"""
import hashlib, itertools, os, sys, einsmith, numpy
sys.path.append({str(BENCH)!r})
import shape_cases
rng = numpy.random.default_rng(0)
compiled = lambda: einsmith.statistics()["compiled"]
"""


def printed(script, cache, **variables):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    variables = os.environ | {"EINSMITH_CACHE": str(cache), "EINSMITH_SPECIALIZE": ""} | variables
    return subprocess.run(command, check=True, timeout=200, env=variables, stdout=subprocess.PIPE).stdout.split()


@pytest.mark.parametrize(("series", "most"), [("products", 6), ("contractions", 12)])
def test_hundreds_of_shapes_compile_a_few_kernels(series, most, tmp_path):
    script = f"""
        for subscripts, shapes in shape_cases.{series}():
            operands = [rng.random(shape) for shape in shapes]
            expected = numpy.einsum(subscripts, *operands, optimize=True)
            numpy.testing.assert_allclose(einsmith.einsum(subscripts, *operands), expected, rtol=1e-12)
        print(compiled())
    """
    assert 0 < int(*printed(script, tmp_path)) <= most


def test_a_hot_shape_specialises_at_the_same_call_with_a_cold_cache_and_a_warm_one(tmp_path):
    script = """
        a, b = rng.random((90, 700), "f4"), rng.random((700, 7), "f4")
        bits, loaded = hashlib.sha256(), []
        for call in range(5000):
            bits.update(late := einsmith.einsum("ij,jk", a, b).tobytes())
            loaded.append(sum(einsmith.statistics().values()))
        einsmith.configure(specialize="always")
        assert einsmith.einsum("ij,jk", a, b).tobytes() == late and sum(einsmith.statistics().values()) == 2
        print(bits.hexdigest(), loaded.index(2), compiled())
    """
    cold, warm = printed(script, tmp_path), printed(script, tmp_path)
    assert cold[:2] == warm[:2] and int(cold[1]) > 100 and (cold[2], warm[2]) == (b"2", b"0")


@pytest.mark.parametrize(("setting", "kernels"), [("always", 5), ("never", 1), ("auto", 1)])
@pytest.mark.parametrize("is_variable", [False, True])
def test_the_setting_decides_what_is_compiled(setting, kernels, is_variable, tmp_path):
    script = f"""
        einsmith.configure(specialize={None if is_variable else setting!r})
        for side in range(128, 257, 32):
            einsmith.einsum("ij,jk", *[numpy.ones((side, side))] * 2)
        print(compiled())
    """
    assert int(*printed(script, tmp_path, EINSMITH_SPECIALIZE=setting if is_variable else "")) == kernels


def test_the_example_is_right(tmp_path):
    printed((Path(__file__).parents[1] / "examples/shapes.py").read_text(), tmp_path)


def test_memory_and_the_cache_stop_growing(tmp_path):
    script = """
        a = numpy.ones((64, 64), "f4")
        shapes = itertools.product(range(1, 65), repeat=3)
        for count in 50_000, 50_000:
            for m, n, k in itertools.islice(shapes, count):
                einsmith.einsum("mk,kn->mn", a[:m, :k], a[:k, :n])
            print(int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE"), compiled())
    """
    half_memory, _, memory, kernels = map(int, printed(script, tmp_path))
    assert memory - half_memory < 5e6 and kernels <= 12


def test_the_number_of_threads_can_be_set_at_any_time(tmp_path):
    script = """
        a, before = numpy.ones((600, 600)), len(os.listdir("/proc/self/task"))
        for threads in 1, 5:
            einsmith.configure(threads=threads)
            assert (einsmith.einsum("ij,jk", a, a) == 600).all()
            print(len(os.listdir("/proc/self/task")) - before)
    """
    assert printed(script, tmp_path) == [b"0", b"4"]


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"specialize": "sometimes"}, ValueError, "`sometimes` is not `auto`"),
        ({"specialize": True}, TypeError, "not True"),
        ({"threads": 0}, ValueError, "from 1 to 1024, not 0"),
        ({"threads": 1.5}, TypeError, "float"),
    ],
)
def test_a_bad_setting_is_refused(settings, error, words):
    with pytest.raises(error, match=words):
        einsmith.configure(**settings)


def test_unequal_extents_are_shown_in_the_subscripts_whatever_came_before():
    einsmith.einsum("ij,jk", numpy.ones((2, 3)), numpy.ones((3, 4)))
    with pytest.raises(ValueError, match="label 'j' has extent 3 in operand 0, but 5 in operand 1"):
        einsmith.einsum("ij,jk", numpy.ones((2, 3)), numpy.ones((5, 4)))


def test_a_tensor_of_many_short_axes_is_permuted_and_contracted():
    rng = numpy.random.default_rng(0)
    state, gate, order = rng.integers(-2, 3, [2] * 18).astype("f8"), rng.random([2] * 4), rng.permutation(18)
    numpy.testing.assert_array_equal(einsmith.transpose(state, order), state.transpose(order))
    arguments = state, list(order), gate, [3, 11, 20, 21], [{3: 20, 11: 21}.get(axis, axis) for axis in range(18)]
    numpy.testing.assert_allclose(einsmith.einsum(*arguments), numpy.einsum(*arguments), atol=1e-12)


@pytest.mark.parametrize("subscripts", ["ij->i", "ji->i", "ij,j->i", "ji,j->i", "ij,ij->", "ji,k->ik"])
def test_a_long_sum_is_compensated(subscripts, tmp_path):
    script = f"""
        terms = {subscripts!r}.split("->")[0].split(",")
        shapes = [[2_000_000 if label == "j" else 3 for label in term] for term in terms]
        operands = [numpy.full(shape, 0.1, "f4") for shape in shapes]
        exact = numpy.einsum({subscripts!r}, *[operand.astype("f8") for operand in operands])
        print(abs(einsmith.einsum({subscripts!r}, *operands) / exact - 1).max())
    """
    assert float(*printed(script, tmp_path, EINSMITH_SPECIALIZE="never")) < 1e-6


@pytest.mark.parametrize(
    ("subscripts", "operands"),
    [
        ("ij,i,i->i", [((2, 100), 1e19), ((2,), 1e19), ((2,), 1e-30)]),
        ("i,i,->", [((100,), 1e19), ((100,), 1e19), ((), 1e-30)]),
        ("ij,i->i", [((9, 100_000), 1e37), ((9,), 1e-10)]),
        ("i,j->i", [((4,), 1e37), ((100,), 1e-10)]),
    ],
)
def test_a_factor_leaves_a_sum_only_where_the_language_allows(subscripts, operands):
    arrays = [numpy.full(shape, value, "f4") for shape, value in operands]
    exact = numpy.einsum(subscripts, *[array.astype("f8") for array in arrays])
    for setting in "never", "always", "auto":
        einsmith.configure(specialize=setting)
        numpy.testing.assert_allclose(einsmith.einsum(subscripts, *arrays), exact, rtol=1e-5)


@pytest.mark.parametrize("subscripts", ["ij,ij,ij->ij", "ij,ij,ij->i", "ik,kn,n->in", "ik,i,kn->in", "ik,n,n,ik->in"])
def test_a_bf16_result_is_rounded_once_unless_its_sum_has_partial_products(subscripts):
    bf16, rng = pytest.importorskip("ml_dtypes").bfloat16, numpy.random.default_rng(0)
    arrays = [rng.integers(-25, 26, [40] * len(term)) for term in subscripts.split("->")[0].split(",")]
    exact = numpy.einsum(subscripts, *arrays).astype("f4").astype(bf16)
    for setting in "never", "always", "auto":
        einsmith.configure(specialize=setting)
        numpy.testing.assert_array_equal(einsmith.einsum(subscripts, *[array.astype(bf16) for array in arrays]), exact)
