"""NumPy's `einsum` and `einsum_path`, and the two functions that make this package a back end of opt_einsum."""

import operator
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_tuple

from . import _casting, _native, _numpy_einsum
from ._allowance import DEFAULTS, allowance_of, is_compiling, uncompiled
from ._find import framework_of
from ._numpy import NUMPY
from ._overrides import overrides
from ._path import MARK, as_text, steps_of
from ._subscripts import from_sublists, labels, without_surrogates


def einsum(
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: str | None = "K",
    casting: str = "safe",
    optimize: Any = True,
    precision: str | Sequence[str] | None = None,
    max_workspace: float | None = None,
    executor: Any = None,
) -> Any:
    """Computes what the einsum of the operands' own framework does, with its result's type, on their device.

    As there, a lone operand that is not summed gives a view of itself.

    It takes `subscripts, a, b, ...`, or the sublist form `a, axes_of_a, b, axes_of_b, ..., [axes_of_result]`. `out`,
    `dtype`, `order` and `casting` are those of `numpy.einsum`, but only NumPy's arrays take the orders "F" and "A".

    `optimize` may be a path in NumPy's or opt_einsum's form, which is obeyed. It may also be one of cotengra's trees,
    or a search of either package. With a bool or a name, einsmith chooses the order of products.

    `precision` has the words of the language's statement, as in "tf32" or "split, three". Each allows a loss for speed.

    The partial products take at most `max_workspace` bytes, by default what the device has free. Those that need more
    are computed in slices. A cap that cannot be met raises `ValueError`, with the least that would do.

    With a `dask.distributed.Client` or a `concurrent.futures.Executor` as `executor`, its workers share the work.

    >>> einsum([[1, 2], [3, 4]], [0, 1], [1, 0])
    array([[1, 3],
           [2, 4]])
    >>> einsum("i,i", [1, 2], [3, 4], dtype="float32", casting="same_kind")
    np.float32(11.0)
    """
    if executor is not None and is_compiling():
        options = {"out": out, "dtype": dtype, "order": order, "casting": casting, "optimize": optimize}
        return uncompiled(einsum)(
            *operands, **options, precision=precision, max_workspace=max_workspace, executor=executor
        )
    subscripts, arrays = _subscripts_and_arrays(operands, optimize)
    allowance = DEFAULTS
    if optimize is not True or max_workspace is not None or precision is not None or executor is not None:
        optimize, path = _checked_path(optimize, subscripts, arrays)
        allowance = allowance_of(max_workspace, precision, path, executor)
    framework = framework_of(arrays)
    if framework is NUMPY:
        return _numpy_einsum.einsum(subscripts, arrays, out, dtype, order, casting, optimize, allowance)
    if dtype is None and order == "K" and casting == "safe":
        return framework.einsum(subscripts, arrays, out, allowance)
    return _casting.einsum(framework, subscripts, arrays, out, dtype, order, casting, allowance)


def einsum_path(*operands: Any, optimize: Any = True, max_workspace: float | None = None) -> tuple[list[Any], str]:
    """The order in which `einsum` would multiply these operands, as `numpy.einsum_path` gives one, and a report.

    It reads only the operands' types, shapes and strides. Under a cap, the report counts what the slices repeat.

    >>> path, report = einsum_path("ij,jk,k", numpy.ones((9, 9)), numpy.ones((9, 9)), numpy.ones(9))
    >>> path
    ['einsum_path', (1, 2), (0, 1)]
    """
    subscripts, arrays = _subscripts_and_arrays(operands, optimize)
    allowance = allowance_of(max_workspace, path=_checked_path(optimize, subscripts, arrays)[1])
    framework = framework_of(arrays)
    steps, report = (_numpy_einsum if framework is NUMPY else framework).einsum_path(subscripts, arrays, allowance)
    return [MARK, *(steps or [(0,)])], report


def _subscripts_and_arrays(operands: tuple[Any, ...], optimize: Any) -> tuple[str, tuple[Any, ...]]:
    if len(operands) < 2:
        raise ValueError("einsum needs subscripts and at least one operand")
    subscripts, arrays = operands[0], operands[1:]
    if not isinstance(subscripts, str):
        if isinstance(subscripts, bytes):
            subscripts = subscripts.decode()
        else:
            subscripts, arrays = from_sublists(operands, takes_large_labels=optimize is not False)
    if len(operands) == 2 and _is_list_of_operands(subscripts, arrays[0]):
        arrays = tuple(arrays[0])
    return subscripts if subscripts.isascii() else without_surrogates(subscripts), arrays


def _checked_path(optimize: Any, subscripts: str, arrays: tuple[Any, ...]) -> tuple[Any, str | None]:
    """`optimize` in a form that NumPy takes, and as text if it is a path."""
    steps = steps_of(optimize, subscripts, arrays)
    if steps is None:
        return optimize, None
    # A lone operand may give a view, which passes the compiler by.
    if len(arrays) == 1:
        _native.check_path(as_text(steps), 1)
    return [MARK, *steps], as_text(steps)


def _is_list_of_operands(subscripts: str, value: Any) -> bool:
    """Whether `value` holds the operands, as in `torch.einsum(subscripts, [a, b])`. NumPy would stack it into one."""
    if not isinstance(value, (list, tuple)) or not value:
        return False
    is_foreign = framework_of(value[:1]) is not NUMPY
    if "," in subscripts:
        return is_foreign or isinstance(value[0], numpy.ndarray)
    return is_foreign and len(value) == 1


def tensordot(a: Any, b: Any, axes: int | Sequence[int | Sequence[int]] = 2) -> Any:
    """Sums the product of `a` and `b` over pairs of their axes, as `numpy.tensordot` does.

    >>> tensordot([[1, 2], [3, 4]], [10, 1], axes=([0], [0]))
    array([13, 24])
    """
    if (type(a) is not numpy.ndarray or type(b) is not numpy.ndarray) and _is_overridden(a, b):
        return numpy.tensordot(a, b, axes)  # type: ignore[arg-type]
    shape_a, shape_b = _shape(a), _shape(b)
    if not isinstance(axes, Iterable):
        axes = range(-operator.index(axes), 0), range(operator.index(axes))
    of_a, of_b = axes
    subscripts, summed_a, summed_b = _as_einsum(len(shape_a), len(shape_b), _numbers(of_a), _numbers(of_b))
    extents_a, extents_b = [shape_a[axis] for axis in summed_a], [shape_b[axis] for axis in summed_b]
    if extents_a != extents_b:
        raise ValueError(f"the summed axes have extents {extents_a} in `a`, but {extents_b} in `b`")
    return framework_of((a, b)).einsum(subscripts, (a, b), None, DEFAULTS)


def _is_overridden(*arrays: Any) -> bool:
    """Whether a type that einsmith does not know defines NumPy's functions for itself."""
    return framework_of(arrays) is NUMPY and any(map(overrides, arrays))


def _shape(array: Any) -> Any:
    # `numpy.shape` first looks for overrides, which shows in a small call.
    return array.shape if type(array) is numpy.ndarray else numpy.shape(array)


def _numbers(axes: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, axes))
    except TypeError:
        return (operator.index(axes),)


@lru_cache(maxsize=4096)
def _as_einsum(
    rank_a: int, rank_b: int, of_a: tuple[int, ...], of_b: tuple[int, ...]
) -> tuple[str, tuple[int, ...], tuple[int, ...]]:
    """The subscripts of a `tensordot`, and each operand's summed axes counted from its first."""
    summed_a, summed_b = normalize_axis_tuple(of_a, rank_a), normalize_axis_tuple(of_b, rank_b)
    names = labels(rank_a + rank_b)
    left, right = list(names[:rank_a]), list(names[rank_a:])
    # Lists of different lengths are refused with their extents.
    for axis_a, axis_b in zip(summed_a, summed_b, strict=False):
        right[axis_b] = left[axis_a]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return f"{''.join(left)},{''.join(right)}->{''.join(kept)}", summed_a, summed_b


def transpose(a: Any, axes: Sequence[int] | None = None) -> Any:
    """A dense copy of `a` with its axes in the order `axes`, or reversed.

    >>> transpose([[1, 2]])
    array([[1],
           [2]])
    """
    if type(a) is not numpy.ndarray and _is_overridden(a):
        return numpy.transpose(a, axes)
    subscripts = _as_permutation(len(_shape(a)), None if axes is None else _numbers(axes))
    return framework_of((a,)).compute(subscripts, (a,), None, DEFAULTS)


@lru_cache(maxsize=4096)
def _as_permutation(rank: int, axes: tuple[int, ...] | None) -> str:
    order = normalize_axis_tuple(range(rank)[::-1] if axes is None else axes, rank)
    if len(order) != rank:
        raise ValueError(f"`axes` names {len(order)} axes, but `a` has {rank}")
    names = labels(rank)
    return f"{names}->{''.join(names[axis] for axis in order)}"
