"""`einsum` against NumPy's. EINSMITH_EXAMPLES sets the number of random cases."""

import ctypes
import itertools
import os
from typing import Any

import numpy
import opt_einsum
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import einsmith

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
RANDOM = settings(
    max_examples=int(os.environ.get("EINSMITH_EXAMPLES", 150)),
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)


@st.composite
def arrays(draw: st.DrawFn, shape: list[int], dtype: str) -> Any:
    """Small whole numbers, so that every type holds each sum exactly or wraps it, in a view of any kind."""
    steps = [draw(st.sampled_from([1, 1, 1, 2, -1, 0])) for _ in shape]
    order = draw(st.permutations(range(len(shape))))
    stored = [(shape[axis] * abs(steps[axis]) if steps[axis] else 1) for axis in order]
    rng = numpy.random.default_rng(draw(st.integers(0, 1000)))
    values: Any = rng.integers(0 if dtype[0] == "u" else -2, 3, stored)
    if dtype[0] == "c":
        values = values + 1j * rng.integers(-2, 3, stored)
    whole = numpy.asarray(values).astype(dtype).transpose(numpy.argsort(order))
    return numpy.broadcast_to(whole[(*(slice(None, None, step or 1) for step in steps), ...)], shape)


@st.composite
def einsums(draw: st.DrawFn) -> tuple[str, list[Any]]:
    extents = {label: draw(st.sampled_from([2, 3, 3, 5, 1, 0] if label == "d" else [2, 3, 5])) for label in "abCd"}
    batch = draw(st.lists(st.integers(1, 3), max_size=2))
    common = draw(st.sampled_from(DTYPES))
    terms, operands = [], []
    for _ in range(draw(st.integers(1, 3))):
        labels = draw(st.text("abCd", max_size=3))
        stretched = draw(st.sampled_from(["", "", "", "a", "b"]))
        shape = [1 if label == stretched else extents[label] for label in labels]
        if draw(st.integers(0, 3)) == 0:
            at = draw(st.integers(0, len(labels)))
            hidden = [draw(st.sampled_from([extent, 1])) for extent in batch[draw(st.integers(0, 2)) :]]
            labels, shape = f"{labels[:at]}...{labels[at:]}", shape[:at] + hidden + shape[at:]
        terms.append(labels)
        operands.append(draw(arrays(shape, draw(st.one_of(st.just(common), st.sampled_from(DTYPES))))))
    subscripts = ",".join(terms)
    if draw(st.booleans()):
        used = draw(st.permutations(sorted(set(subscripts) & set("abCd"))))
        subscripts += "->" + "..." * ("." in subscripts) + "".join(used[draw(st.integers(0, len(used))) :])
    return subscripts, operands


def assert_agrees(*arguments: Any) -> None:
    try:
        expected = numpy.einsum(*arguments)
    except (ValueError, TypeError) as error:
        with pytest.raises(type(error)):
            einsmith.einsum(*arguments)
        return
    result = einsmith.einsum(*arguments)
    assert numpy.ndim(result) > 0 or isinstance(result, numpy.generic)
    numpy.testing.assert_array_equal(result, expected, strict=True)
    for operand in arguments:
        if isinstance(operand, numpy.ndarray):
            assert numpy.shares_memory(result, operand) == numpy.shares_memory(expected, operand)
    assert result.flags.writeable == expected.flags.writeable


@pytest.fixture(params=["auto", "always", "never"])
def each_setting(request):
    einsmith.configure(specialize=request.param)
    yield
    einsmith.configure(specialize="auto")


@pytest.mark.usefixtures("each_setting")
@RANDOM
@given(einsums())
def test_values_and_types_are_numpys(case: tuple[str, list[Any]]) -> None:
    assert_agrees(case[0], *case[1])


@RANDOM
@given(einsums(), st.data())
def test_a_mistake_is_an_error_when_it_is_in_numpy(case: tuple[str, list[Any]], data: st.DataObject) -> None:
    subscripts, operands = case
    at = data.draw(st.integers(0, len(subscripts)))
    typed = data.draw(st.sampled_from(["", "a", "d", "z", ",", ".", "...", "->", "1", " "]))
    if typed == " " and subscripts[at - 1 : at + 1] in ("..", "->"):
        typed = ""
    assert_agrees(subscripts[:at] + typed + subscripts[at + data.draw(st.integers(0, 1)) :], *operands)


@pytest.mark.parametrize(
    "sublists",
    [([0, 1], [1, 27]), ([30, 1], [1, 2]), ([..., 1], [1, ...]), ([0, 1], [1, 2], [2, 0]), ([0, 1], [1, 2], [])]
    + [([0, -1], [1, 2]), ([0, "a"], [1, 2]), ([0, 1], [1, 2], [3]), ([0], [1, 2])],
)
def test_the_sublist_form_is_numpys(sublists: tuple[list[Any], ...]) -> None:
    a, b = numpy.arange(6.0).reshape(2, 3), numpy.arange(6.0).reshape(3, 2)
    assert_agrees(a, sublists[0], b, *sublists[1:])


@pytest.mark.parametrize(
    ("subscripts", "shape"),
    [("ii->i", (3, 3)), ("ij->ji", (2, 3)), ("ba", (2, 3)), ("...", (2,)), ("i...i->i...", (3, 2, 4, 3))]
    + [("ijiji->ji", (2, 3, 2, 3, 2)), (" i j -> ...j i", (2, 3))],
)
def test_writing_to_a_rearranged_operand_changes_it(subscripts: str, shape: tuple[int, ...]) -> None:
    ours, theirs = numpy.zeros((2, *shape))
    view = numpy.einsum(subscripts, theirs)
    view[...] = values = numpy.arange(view.size).reshape(view.shape) + 1
    einsmith.einsum(subscripts, ours)[...] += values
    numpy.testing.assert_array_equal(ours, theirs)
    ours.flags.writeable = False
    assert not einsmith.einsum(subscripts, ours).flags.writeable


@pytest.mark.parametrize(
    "subscripts", ["ii->i", "ij->jii", "ij->j.i", "i->i", "...i->i", "i1->1i", "ij->ji->", "ij,->ij"]
)
def test_what_only_looks_like_a_view_is_refused(subscripts: str) -> None:
    with pytest.raises(ValueError):
        einsmith.einsum(subscripts, numpy.zeros((2, 3)))


def test_transpose_is_a_dense_copy() -> None:
    a = numpy.arange(6).reshape(2, 3)
    for axes in None, (0, 1):
        result = einsmith.transpose(a, axes)
        assert result.flags.c_contiguous and not numpy.shares_memory(result, a)
        numpy.testing.assert_array_equal(result, a.transpose(axes))


def test_every_pair_of_types_gives_numpys_type() -> None:
    for first, second in itertools.combinations_with_replacement(DTYPES, 2):
        assert_agrees("i,->", numpy.array([100, 100, 1]).astype(first), numpy.array(3).astype(second))
    for scalar in True, 2, 2.0, 2j:
        assert_agrees("i,->i", numpy.ones(2, "f4"), scalar)


def test_every_label_of_opt_einsum_is_one() -> None:
    # Two signs, a combining mark, a space, a surrogate and an emoji.
    numbers = [0xD7 - 140, 0xF7 - 140, 0x301 - 140, 0x2003 - 140, 0xD800 - 140, 0x1F600 - 2048]
    a, b = numpy.arange(6).reshape(2, 3), numpy.arange(12).reshape(3, 4)
    for i, j, k in itertools.combinations(map(opt_einsum.get_symbol, numbers), 3):
        numpy.testing.assert_array_equal(einsmith.einsum(f"{k}{j},{j}{i}", a, b), (a @ b).T)
        assert numpy.shares_memory(einsmith.einsum(f"{i}{j}->{j}{i}", a), a)


def test_other_spellings_of_a_product() -> None:
    a, b = numpy.arange(6).reshape(2, 3), numpy.arange(12).reshape(3, 4)
    spellings: list[tuple[Any, ...]] = [
        (b"ij,jk->ik", a, b),
        ("ij,jk->ik", [a, b]),
        (a, [51, 52], b, [52, 10**12]),
        (a, [900, 3], b, [3, numpy.int64(60)], [900, 60]),
    ]
    for arguments in spellings:
        numpy.testing.assert_array_equal(einsmith.einsum(*arguments), a @ b)
    assert_agrees("ijk->k", [a, a])


def test_an_array_over_managed_memory_runs_on_the_cpu() -> None:
    class Managed:
        """Host memory that DLPack says is CUDA's managed memory, as NumPy then repeats."""

        def __dlpack__(self, **_: Any) -> Any:
            capsule = numpy.arange(4.0).__dlpack__()
            contents = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
            tensor = contents(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            ctypes.c_int32.from_address(tensor + 8).value = 13
            return capsule

    managed = numpy.from_dlpack(Managed())  # type: ignore[arg-type,unused-ignore]
    assert managed.__dlpack_device__()[0] == 13
    assert einsmith.einsum("i,i", managed, managed) == einsmith.einsum("i,i", managed, numpy.arange(4.0)) == 14


def test_arrays_that_dlpack_cannot_describe_are_copied() -> None:
    records = numpy.zeros(5, "u1,f8")
    records["f1"] = numpy.arange(5)
    unaligned = numpy.frombuffer(b"\0" + numpy.arange(5.0).tobytes(), offset=1)
    for vector in records["f1"], numpy.arange(5.0).astype(">f8"), unaligned, [0.0, 1.0, 2.0, 3.0, 4.0]:
        assert einsmith.einsum("i,i,", vector, vector, 2) == 60
    with pytest.raises(TypeError):
        einsmith.einsum("i->", ["a"])


def test_narrow_floats_keep_their_type() -> None:
    ml_dtypes = pytest.importorskip("ml_dtypes")
    for dtype in ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2fnuz:
        result = einsmith.einsum("ij,j", numpy.array([[1, 2], [3, -1]], dtype), numpy.array([2, 2], dtype))
        assert result.dtype == dtype and result.astype(float).tolist() == [6, 4]


def test_a_large_result_starts_on_a_cache_line() -> None:
    a = numpy.arange(300.0)
    result = einsmith.einsum("i,j", a, a)
    assert result.ctypes.data % 64 == 0 and result.flags.c_contiguous and result.flags.writeable
    numpy.testing.assert_array_equal(result, numpy.outer(a, a), strict=True)


def test_out_is_written_in_place_and_nowhere_else() -> None:
    a, wide = numpy.arange(6, dtype="f4").reshape(2, 3), numpy.full((2, 4), -1.0)
    out = wide[:, ::-2]
    assert einsmith.einsum("ij,kj->ik", a, a, out=out) is out
    assert wide.tolist() == [[-1, 14, -1, 5], [-1, 50, -1, 14]]
    einsmith.einsum("ij,ij->ij", a, a, out=a)
    assert a.tolist() == [[0, 1, 4], [9, 16, 25]]


def test_an_out_that_overlaps_an_input_gets_the_result_of_the_old_values() -> None:
    a = numpy.arange(16.0).reshape(4, 4)
    cases: list[tuple[str, Any, Any]] = [
        ("ij,jk->ik", lambda x: (x, x), lambda x: x),
        ("ij->ji", lambda x: (x,), lambda x: x),
        ("ij,j->i", lambda x: (x, x[0]), lambda x: x[:, 1]),
        ("ij,ij->ij", lambda x: (x[:3], x[:3]), lambda x: x[1:]),
        ("ij->", lambda x: (x,), lambda x: x[1, 1, ...]),
    ]
    for subscripts, operands, result in cases:
        ours, expected = a.copy(), a.copy()
        result(expected)[...] = numpy.einsum(subscripts, *operands(a))
        out = result(ours)
        assert einsmith.einsum(subscripts, *operands(ours), out=out) is out
        numpy.testing.assert_array_equal(ours, expected)


def test_a_bad_out_is_refused_unchanged() -> None:
    a = numpy.arange(4.0).reshape(2, 2)
    cases: list[tuple[Any, type[Exception], str]] = [
        (as_strided(numpy.zeros(3), (2, 2), (8, 8)), ValueError, "overlaps itself"),
        (numpy.zeros((2, 3)), ValueError, "`out` has shape"),
        (numpy.zeros((2, 2), "f4"), TypeError, "cannot hold"),
        (numpy.broadcast_to(0.0, (2, 2)), ValueError, "read-only"),
        ([[0, 0], [0, 0]], TypeError, "NumPy array"),
    ]
    for out, error, message in cases:
        before = numpy.array(out)
        with pytest.raises(error, match=message):
            einsmith.einsum("ij,jk->ik", a, a, out=out)
        numpy.testing.assert_array_equal(out, before)


@pytest.mark.parametrize("axes", [0, 1, 2, ([0, 2], [2, 0]), (-1, 0), ([0], [0]), ([1, 1], [0, 1])])
def test_tensordot_is_numpys(axes: Any) -> None:
    a, b = numpy.arange(18).reshape(2, 3, 3), numpy.arange(18).reshape(3, 3, 2)
    try:
        expected = numpy.tensordot(a, b, axes)
    except ValueError:
        with pytest.raises(ValueError):
            einsmith.tensordot(a, b, axes)
    else:
        numpy.testing.assert_array_equal(einsmith.tensordot(a, b, axes), expected, strict=True)


def test_opt_einsum_contracts_a_network_of_twenty_tensors() -> None:
    rng = numpy.random.default_rng(0)
    # A ladder of ten rungs, closed into a ring, with two legs left open.
    terms = [[rung, 10 * side + 10 + rung, 10 * side + 10 + (rung + 1) % 10] for side in (0, 1) for rung in range(10)]
    terms[0].append(30)
    terms[15].append(31)
    subscripts = ",".join("".join(map(opt_einsum.get_symbol, term)) for term in terms) + "->FE"
    tensors = [rng.standard_normal([3] * len(term)) for term in terms]
    result = opt_einsum.contract(subscripts, *tensors, backend="einsmith")  # type: ignore[call-overload]
    expected = opt_einsum.contract(subscripts, *tensors)
    numpy.testing.assert_allclose(result, expected, rtol=1e-9)
    numpy.testing.assert_allclose(einsmith.einsum(subscripts, *tensors), expected, rtol=1e-9)
