"""NumPy's `einsum`, and the two functions that make this package a back end of opt_einsum."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_tuple

from ._find import framework_of
from ._framework import workspace_cap
from ._numpy import NUMPY
from ._subscripts import from_sublists, labels, without_surrogates


def einsum(*operands: Any, out: Any = None, optimize: Any = True, max_workspace: float | None = None) -> Any:
    """Computes what the einsum of the operands' own framework does, with its result's type, on their device.

    As there, a lone operand that is not summed gives a view of itself.

    It takes `subscripts, a, b, ...`, or the sublist form `a, axes_of_a, b, axes_of_b, ..., [axes_of_result]`. The
    result goes to `out` if that is given. `optimize` has no effect: the order of products is always chosen.

    The partial products take at most `max_workspace` bytes, by default what the device has free. Those that need more
    are computed in slices. A cap that cannot be met raises `ValueError`, with the least that would do.

    >>> einsum([[1, 2], [3, 4]], [0, 1], [1, 0])
    array([[1, 3],
           [2, 4]])
    """
    if len(operands) < 2:
        raise ValueError("einsum needs subscripts and at least one operand")
    subscripts, arrays = operands[0], operands[1:]
    if isinstance(subscripts, bytes):
        subscripts = subscripts.decode()
    if not isinstance(subscripts, str):
        subscripts, arrays = from_sublists(operands)
    elif len(arrays) == 1 and _is_list_of_operands(subscripts, arrays[0]):
        arrays = tuple(arrays[0])
    if not subscripts.isascii():
        subscripts = without_surrogates(subscripts)
    return framework_of(arrays).einsum(subscripts, arrays, out, workspace_cap(max_workspace))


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
    shape_a, shape_b = numpy.shape(a), numpy.shape(b)
    if not isinstance(axes, Iterable):
        axes = range(-operator.index(axes), 0), range(operator.index(axes))
    of_a, of_b = axes
    summed_a, summed_b = normalize_axis_tuple(of_a, len(shape_a)), normalize_axis_tuple(of_b, len(shape_b))
    extents_a, extents_b = [shape_a[axis] for axis in summed_a], [shape_b[axis] for axis in summed_b]
    if extents_a != extents_b:
        raise ValueError(f"the summed axes have extents {extents_a} in `a`, but {extents_b} in `b`")
    names = labels(len(shape_a) + len(shape_b))
    left, right = list(names[: len(shape_a)]), list(names[len(shape_a) :])
    for axis_a, axis_b in zip(summed_a, summed_b, strict=True):
        right[axis_b] = left[axis_a]
    kept = [label for label in left + right if (label in left) != (label in right)]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(kept)}", a, b)


def transpose(a: Any, axes: Sequence[int] | None = None) -> Any:
    """A dense copy of `a` with its axes in the order `axes`, or reversed.

    >>> transpose([[1, 2]])
    array([[1],
           [2]])
    """
    rank = len(numpy.shape(a))
    order = normalize_axis_tuple(range(rank)[::-1] if axes is None else axes, rank)
    if len(order) != rank:
        raise ValueError(f"`axes` names {len(order)} axes, but `a` has {rank}")
    names = labels(rank)
    return framework_of([a]).compute(f"{names}->{''.join(names[axis] for axis in order)}", (a,), None, None)
