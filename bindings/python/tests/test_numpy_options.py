"""`dtype`, `order`, `casting` and `out` against NumPy's, and the arrays that only NumPy or their own type computes.

EINSMITH_EXAMPLES sets the number of random cases, in tens.
"""

import os
import warnings
from fractions import Fraction
from typing import Any

import numpy
import pytest

import einsmith
from einsmith import _casting, _numpy_einsum
from einsmith._framework import ELEMENTS

DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
CASES = 10 * int(os.environ.get("EINSMITH_EXAMPLES", 150))


def pick(rng: numpy.random.Generator, choices: Any) -> Any:
    return choices[rng.integers(len(choices))]


def array_in_any_layout(rng: numpy.random.Generator, shape: list[int], dtype: str, steps: list[int]) -> Any:
    """Zeros and ones, so that every type holds each sum exactly. A step of 0 broadcasts."""
    axes = pick(rng, [range(len(shape)), range(len(shape))[::-1], rng.permutation(len(shape))])
    steps = [pick(rng, steps) for _ in shape] if rng.random() < 0.4 else [1] * len(shape)
    stored = [shape[axis] * abs(steps[axis]) if steps[axis] else 1 for axis in axes]
    whole = numpy.array(rng.integers(0, 2, stored), dtype).transpose(numpy.argsort(axes))
    view = whole[(*(slice(None, None, step or 1) for step in steps), ...)]
    return numpy.broadcast_to(view, shape) if 0 in steps else view


def random_call(seed: int, dtypes: list[str]) -> tuple[str, list[Any], dict[str, Any]]:
    rng = numpy.random.default_rng(seed)
    extents = {label: pick(rng, [2, 2, 3, 3, 1]) for label in "abCd"}
    terms = ["".join(rng.choice(list(extents), rng.integers(4))) for _ in range(rng.integers(1, 4))]
    output = "".join(rng.permutation(sorted(set("".join(terms))))[rng.integers(3) :])
    common = pick(rng, dtypes)

    def some_type() -> str:
        return pick(rng, ["=", "=", "=", "=", ">"]) + pick(rng, [common, pick(rng, dtypes)])

    operands = []
    for term in terms:
        stretched = pick(rng, "a....")
        shape = [1 if label == stretched else extents[label] for label in term]
        operands.append(array_in_any_layout(rng, shape, some_type(), [1, 2, -1, 0]))
    options: dict[str, Any] = {}
    if rng.random() < 0.4:
        # With a `dtype` of the other byte order, NumPy's values are wrong.
        options["dtype"] = some_type()[1:]
    if rng.random() < 0.6:
        options["casting"] = pick(rng, [*_casting.RULES, "same_kind", "unsafe"])
    if rng.random() < 0.5:
        # To NumPy, an operand with a diagonal is seldom "F", whatever its own flags say.
        options["order"] = pick(rng, "CFKf" if any(len(set(term)) < len(term) for term in terms) else "CFKAa")
    if rng.random() < 0.4:
        shape = [extents[label] if rng.random() < 0.9 else pick(rng, [1, 4]) for label in output]
        options["out"] = array_in_any_layout(rng, shape, some_type(), [1, 2, -1])
        # One mistake at a time, since either may be found first.
        if shape != [extents[label] for label in output]:
            options["casting"] = "unsafe"
    return f"{','.join(terms)}->{output}", operands, options


def outcome(einsum: Any, seed: int, dtypes: list[str]) -> tuple[Any, ...]:
    """All that a caller can see of a random call."""
    subscripts, operands, options = random_call(seed, dtypes)
    try:
        with warnings.catch_warnings(action="ignore", category=numpy.exceptions.ComplexWarning):
            result = einsum(subscripts, *operands, **options)
    except (TypeError, ValueError) as error:
        return (type(error), options["out"].tolist() if "out" in options else None)
    if not isinstance(result, numpy.ndarray):
        return type(result), result
    strides = [stride for stride, extent in zip(result.strides, result.shape, strict=True) if extent > 1]
    is_view = [numpy.shares_memory(result, operand) for operand in operands]
    return type(result), result.tolist(), result.dtype, strides, is_view, result is options.get("out")


@pytest.mark.parametrize("dtypes", [["f8"], DTYPES, ["i4", "f8", "g", "O"]], ids=["one", "all", "without kernels"])
def test_options_are_numpys(dtypes: list[str]) -> None:
    for seed in range(CASES):
        ours, theirs = outcome(einsmith.einsum, seed, dtypes), outcome(numpy.einsum, seed, dtypes)
        assert ours == theirs, (seed, random_call(seed, dtypes))


def test_the_casts_of_other_frameworks_are_numpys() -> None:
    for source in map(numpy.dtype, DTYPES):
        for target in map(numpy.dtype, DTYPES):
            for rule in _casting.RULES:
                allowed = _casting.can_cast(ELEMENTS[source.name], ELEMENTS[target.name], rule)
                assert allowed == numpy.can_cast(source, target, rule), (source, target, rule)  # type: ignore[arg-type]


def test_dtype_is_the_type_of_the_arithmetic() -> None:
    a = numpy.array([100, 100], "i1")
    assert einsmith.einsum("i,i", a, a, dtype="i4") == 20_000
    assert einsmith.einsum("i,i", [2.9, -1.9], [1.5, 1.5], dtype=int, casting="unsafe") == 1
    assert einsmith.einsum("i,i", a, a, dtype="i1", out=numpy.zeros(()), casting="unsafe") == 20_000 % 256
    assert einsmith.einsum("i,j", a, a, dtype=">i2").tobytes() == 4 * (10_000).to_bytes(2, "big")
    with pytest.warns(numpy.exceptions.ComplexWarning):
        assert einsmith.einsum("i,i", [1 + 1j], [2 + 1j], dtype=float, casting="unsafe") == 2


def test_narrow_floats_take_the_options() -> None:
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    a = numpy.array([[1, 2], [3, 4]], bfloat16)
    assert einsmith.einsum("ij,jk", a, a, order="F").flags.f_contiguous
    assert einsmith.einsum("ij,jk", a, a, dtype="f4").tolist() == [[7, 10], [15, 22]]
    assert einsmith.einsum("ij,jk", a, a.astype("f2"), order="C").dtype == "f4"
    assert einsmith.einsum("ij->i", a.astype("f8"), dtype=bfloat16, casting="same_kind").dtype == bfloat16


def test_a_large_result_keeps_the_order_and_starts_on_a_cache_line() -> None:
    a = numpy.arange(40.0**3).reshape(40, 40, 40)
    result, expected = (einsum("ijk,k->jki", a, a[0, 0]) for einsum in (einsmith.einsum, numpy.einsum))
    assert result.strides == expected.strides and result.ctypes.data % 64 == 0
    numpy.testing.assert_array_equal(result, expected)


def test_tensordot_is_row_major() -> None:
    a = numpy.ones((2, 3, 4), order="F")
    assert einsmith.tensordot(a, a.T, 1).flags.c_contiguous


def test_a_broadcast_operand_is_converted_without_being_filled_in() -> None:
    huge = numpy.broadcast_to(1.5, (10**6, 10**6))
    assert einsmith.einsum("ii->", huge, dtype="i8", casting="unsafe") == 10**6


@pytest.mark.parametrize(
    "options",
    [{"order": 1}, {"order": "CF"}, {"order": None}, {"order": b"f"}, {"casting": None}, {"casting": b"no"}]
    + [{"casting": "Safe"}, {"dtype": "U3"}, {"dtype": "m8[s]"}, {"out": (numpy.ones(2),)}, {"out": numpy.ones((1, 2))}]
    + [{"optimize": ["einsum_path", (0, 1), (0, 1)]}, {"optimize": ["einsum_path"]}, {"optimize": ("greedy", 100)}],
    ids=str,
)
def test_an_odd_option_is_taken_or_refused_as_in_numpy(options: dict[str, Any]) -> None:
    def attempt(einsum: Any) -> Any:
        return einsum("ij,j", numpy.ones((2, 3)), numpy.ones(3), **options).tolist()

    try:
        expected = attempt(numpy.einsum)
    except Exception as error:
        with pytest.raises(next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")):
            attempt(einsmith.einsum)
    else:
        assert attempt(einsmith.einsum) == expected


def test_a_named_path_assigns_to_any_out() -> None:
    a, out = numpy.full((2, 2), 1.5), numpy.zeros((2, 2), "f4")
    with pytest.raises(TypeError):
        einsmith.einsum("ij,jk", a, a, out=out)
    assert einsmith.einsum("ij,jk", a, a, out=out, optimize="greedy") is out and (out == 4.5).all()


def test_only_types_without_kernels_go_to_numpy(monkeypatch: pytest.MonkeyPatch) -> None:
    halves = numpy.array([Fraction(1, 2), Fraction(3, 2)])
    monkeypatch.setattr(numpy, "einsum", einsmith.einsum)
    assert numpy.einsum("i,i", halves, halves) == Fraction(5, 2)
    assert numpy.einsum("i,i", [2**70], [2]) == 2**71
    assert numpy.einsum("i,i", [1.0], [2.0], dtype="g").dtype == "g"
    assert numpy.einsum("i,i,i", numpy.int8([100]), numpy.int8([100]), halves[:1]) == 5000
    monkeypatch.setattr(_numpy_einsum, "einsum_of_numpy", None)
    assert numpy.einsum("i,i", halves, halves, dtype="f8", casting="unsafe") == 2.5
    for seed in range(50):
        outcome(numpy.einsum, seed, ["f8"])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_subclass_is_a_plain_array_as_in_numpy() -> None:
    a = numpy.arange(4.0).reshape(2, 2)
    for subclass in numpy.matrix(a), numpy.ma.masked_array(a, [[0, 1], [0, 0]]):
        for arguments in ("ij,jk", subclass, subclass), ("ij->i", subclass), ("ii->i", subclass):
            result = einsmith.einsum(*arguments)
            assert type(result) is numpy.ndarray and result.tolist() == numpy.einsum(*arguments).tolist()
    out = numpy.ma.masked_array(a.copy(), [[0, 1], [0, 0]])
    assert einsmith.einsum("ij,jk", out, a, out=out) is out
    assert out.data.tolist() == (a @ a).tolist() and out.mask.sum() == 1


class Lazy:
    """Reports what it is asked, if it knows the function."""

    def __init__(self, *known: Any) -> None:
        self.known = known

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise AssertionError("the meaning of this array was lost")

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        return (function, arguments, options) if function in self.known else NotImplemented


def test_a_type_that_overrides_numpys_functions_computes_them() -> None:
    lazy, a = Lazy(numpy.einsum, numpy.tensordot, numpy.transpose), numpy.ones(2)
    assert einsmith.einsum("i,i", a, lazy) == (numpy.einsum, ("i,i", a, lazy), {})
    assert einsmith.einsum("i->i", lazy, dtype="f4") == (numpy.einsum, ("i->i", lazy), {"dtype": "f4"})
    assert einsmith.einsum("i,i", a, a, out=lazy)[2] == {"out": lazy}
    assert einsmith.einsum("i,i,i", a, a, lazy)[2] == {"optimize": True}
    assert einsmith.tensordot(a, lazy, 1)[0] is numpy.tensordot
    assert einsmith.transpose(lazy)[0] is numpy.transpose
    with pytest.raises(TypeError, match="no implementation found"):
        einsmith.einsum("i,i", a, Lazy())


def test_an_override_is_found_whenever_numpys_einsum_was_swapped(monkeypatch: pytest.MonkeyPatch) -> None:
    class Tagged(numpy.ndarray):
        def __array_function__(self, *arguments: Any) -> Any:
            return "tagged", super().__array_function__(*arguments)

    before, a = Lazy(numpy.einsum), numpy.ones(2)
    monkeypatch.setattr(numpy, "einsum", einsmith.einsum)
    for lazy in before, Lazy(numpy.einsum):
        assert numpy.einsum("i,i", a, lazy) == (*lazy.known, ("i,i", a, lazy), {})
    assert numpy.einsum("i,i", a, a.view(Tagged)) == ("tagged", 2)
    with pytest.raises(TypeError, match="no implementation found"):
        numpy.einsum("i,i", a, Lazy())


@pytest.mark.parametrize("name", ["torch", "jax.numpy"])
def test_other_frameworks_take_dtype_and_casting(name: str) -> None:
    library = pytest.importorskip(name)
    a, x = library.asarray([100, 100], dtype=library.int8), library.asarray([1.5, 2.5], dtype=library.float32)
    cases: list[tuple[tuple[Any, ...], Any, str, float]] = [
        (("i,i", a, a), library.int32, "safe", 20_000),
        (("i->", a), library.int8, "no", 200 - 256),
        (("i,i", a, x), library.bfloat16, "same_kind", 400),
        (("...,...->", a, x), library.int16, "unsafe", 300),
    ]
    for arguments, dtype, casting, expected in cases:
        result = einsmith.einsum(*arguments, dtype=dtype, casting=casting, order="C")
        assert result.dtype == dtype and result.item() == expected
    with pytest.raises(TypeError, match="operand 1 could not be cast from float32 to float16"):
        einsmith.einsum("i,i", a, x, dtype="float16")
    with pytest.raises(TypeError, match="operand 1 could not be cast from float32 to int8"):
        einsmith.einsum("i,i", a, x, casting="no")
    with pytest.raises(ValueError, match="only for NumPy's arrays"):
        einsmith.einsum("i,j", x, x, order="F")


def test_pytorch_casts_into_out_and_keeps_dtype_under_its_transformations() -> None:
    torch = pytest.importorskip("torch")
    x, out = torch.full((2, 2), 1 + 2**-9), torch.zeros(2, 2, dtype=torch.int32)
    with pytest.raises(TypeError, match="the result could not be cast from float32 to int32"):
        einsmith.einsum("ij,jk", x, x, out=out, casting="same_kind")
    assert einsmith.einsum("ij,jk", x, x, out=out, casting="unsafe") is out and (out == 2).all()
    with torch.autocast("cpu"):
        assert (einsmith.einsum("ij,jk", x, x, dtype=torch.float32) > 2).all()

    def squares(x: Any) -> Any:
        return einsmith.einsum("ij,ij", x, x, dtype=torch.float64, optimize=["einsum_path", (0, 1)])

    total = torch.compile(squares, fullgraph=True, backend="eager")(x.requires_grad_())
    assert total.dtype == torch.float64 and torch.equal(torch.autograd.grad(total, x)[0], 2 * x)
