"""All of `numpy.einsum` on NumPy's arrays: its options, its conversions, and the types that only NumPy computes."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy
from numpy import asarray, ndarray

from . import _native
from ._allowance import Allowance
from ._casting import can_cast, order_of, refusal, rule_of
from ._framework import ELEMENTS
from ._numpy import DLPACK_VERSION, NumPy, copy_as, dtype_of, is_plain
from ._overrides import einsum_of_numpy, overrides
from ._subscripts import explicit, rearrangement


class _Unusual(Exception):
    """An array cannot go to a kernel as it is. Nothing has been computed."""


class _Usual(NumPy):
    """Gives up on an unusual array as it exports it, so that the usual call pays for no search of one."""

    def export(self, array: Any) -> Any:
        if type(array) is not ndarray:
            if overrides(array):
                raise _Unusual
            array = asarray(array)
        if array.flags.aligned:
            try:
                return array.__dlpack__(max_version=DLPACK_VERSION)
            except BufferError:
                pass
        if _element(array.dtype) is None:
            raise _Unusual
        return super().export(array)

    def export_result(self, array: Any) -> Any:
        if type(array) is not ndarray or not array.flags.aligned:
            raise _Unusual
        try:
            return array.__dlpack__(max_version=DLPACK_VERSION)
        except BufferError:
            if _element(array.dtype) is None or not is_plain(array):
                raise _Unusual from None
        return super().export_result(array)


USUAL = _Usual("K")
IN_ORDER = {order: NumPy(order) for order in "CFK"}


def einsum(
    subscripts: str,
    operands: tuple[Any, ...],
    out: Any,
    dtype: Any,
    order: Any,
    casting: Any,
    optimize: Any,
    allowance: Allowance,
) -> Any:
    if dtype is None and order == "K" and casting == "safe" and (out is None or _is_usual_out(operands, optimize)):
        try:
            if len(operands) > 1:
                result = _native.einsum(USUAL, subscripts, operands, out, allowance)
                return result if result.ndim or out is not None else result[()]
            if type(operands[0]) is ndarray:
                return USUAL.einsum(subscripts, operands, out, allowance)
        except _Unusual:
            pass
    if any(map(overrides, operands)) or overrides(out):
        return einsum_of_numpy(subscripts, operands, _options(len(operands), out, dtype, order, casting, optimize))
    order, casting, dtype = order_of(order), rule_of(casting), None if dtype is None else numpy.dtype(dtype)
    if out is not None and not isinstance(out, ndarray):
        raise TypeError(f"`out` must be a NumPy array like the inputs, not {type(out).__name__}")
    arrays = tuple(map(asarray, operands))
    # As in NumPy, no option changes a view.
    if len(arrays) == 1 and out is None and (plan := rearrangement(subscripts, arrays[0].shape)):
        return USUAL.view(arrays[0], *plan)
    # Where it is given a path or the name of one, NumPy assigns its last product to `out`, which converts anything.
    is_assigned = len(arrays) > 1 and casting == "safe" and not _is_flag(optimize)
    of_out = None if out is None else out.dtype
    working = _working_type(tuple([array.dtype for array in arrays]), of_out, dtype, casting, is_assigned)
    if working is None:
        # True is our default but not NumPy's, whose answer it can change: pairs promote alone, and may be swapped.
        optimize = False if optimize is True else optimize
        return einsum_of_numpy(subscripts, arrays, _options(len(arrays), out, dtype, order, casting, optimize))
    if order == "A":
        order = "F" if all(array.flags.f_contiguous for array in arrays) else "C"
    arrays = tuple([_held_by(working, array) for array in arrays])
    if out is not None:
        _write(subscripts, arrays, asarray(out), working, allowance)
        return out
    result = _native.einsum(IN_ORDER[order], subscripts, arrays, None, allowance, working)
    if dtype is not None and not dtype.isnative:
        result = result.astype(dtype)
    return result if result.ndim else result[()]


def einsum_path(subscripts: str, operands: tuple[Any, ...], allowance: Allowance) -> tuple[list[Any], str]:
    """An array that no kernel would be given counts by its shape, and is not converted."""

    def outline(operand: Any) -> Any:
        array = operand if overrides(operand) else asarray(operand)
        is_usual = not overrides(array) and _element(array.dtype) is not None
        return array if is_usual else numpy.broadcast_to(0.0, array.shape)

    return IN_ORDER["K"].einsum_path(subscripts, tuple(map(outline, operands)), allowance)


def _is_flag(optimize: Any) -> bool:
    return optimize is True or optimize is False or optimize is None


def _is_usual_out(operands: Sequence[Any], optimize: Any) -> bool:
    """Whether the result is sure to be neither broadcast nor assigned to `out`."""
    for operand in operands:
        if type(operand) is not ndarray or 1 in operand.shape:
            return False
    return _is_flag(optimize)


def _options(count: int, out: Any, dtype: Any, order: Any, casting: Any, optimize: Any) -> dict[str, Any]:
    """The options that are not NumPy's defaults. Another library's einsum may know no others."""
    options = {"out": out, "dtype": dtype, "order": order, "casting": casting, "optimize": optimize}
    # Two operands leave no order of products to choose.
    is_default = [out is None, dtype is None, order == "K", casting == "safe", _is_flag(optimize) and count < 3]
    return {name: value for (name, value), omit in zip(options.items(), is_default, strict=True) if not omit}


@lru_cache(maxsize=256)
def _element(dtype: "numpy.dtype[Any]") -> str | None:
    return ELEMENTS.get(dtype.name)


@lru_cache(maxsize=1024)
def _working_type(dtypes: tuple[Any, ...], of_out: Any, dtype: Any, casting: str, is_assigned: bool) -> str | None:
    """The element type to compute in, or None if no kernel has it. It refuses a cast that `casting` forbids."""
    if dtype is None:
        dtype = _common_type(dtypes if of_out is None else (*dtypes, of_out))
    if dtype is None or _element(dtype) is None:
        return None
    dtype = dtype.newbyteorder("=")
    casts = [(f"operand {position}", own, dtype) for position, own in enumerate(dtypes)]
    if of_out is not None and not is_assigned:
        # NumPy adds the terms into `out`, so it is read too.
        casts += [("the result", dtype, of_out), ("`out`", of_out, dtype)]
    for what, source, target in casts:
        if not _can_cast(source, target, casting):
            raise refusal(what, source, target, casting)
    return _element(dtype)


def _common_type(dtypes: Sequence[Any]) -> Any:
    elements = [element for element in map(_element, dtypes) if element is not None]
    if len(elements) < len(dtypes):
        return None
    # NumPy's rule, which the compiler extends to `bf16` and 8-bit floats.
    return dtype_of(_native.einsum_element("," * (len(elements) - 1), [(element, 0) for element in elements]))


def _can_cast(source: Any, target: Any, casting: Any) -> bool:
    first, second = _element(source), _element(target)
    if first is None or second is None or casting == "no":
        return numpy.can_cast(source, target, casting)
    return can_cast(first, second, casting)


def _held_by(element: str, array: Any) -> Any:
    """`array` in a type that `element` holds. A kernel widens as it reads, and NumPy does any other conversion."""
    own = _element(array.dtype)
    return array if own is not None and can_cast(own, element, "safe") else copy_as(array, dtype_of(element))


def _write(subscripts: str, arrays: tuple[Any, ...], out: Any, element: str, allowance: Allowance) -> None:
    shape = _shape_within(subscripts, arrays, out.shape)
    if _element(out.dtype) == element and is_plain(out) and shape == out.shape:
        _native.einsum(IN_ORDER["C"], subscripts, arrays, out, allowance)
        return
    if not out.flags.writeable:
        raise ValueError("`out` is read-only")
    result = _native.einsum(IN_ORDER["C"], subscripts, arrays, numpy.empty(shape, dtype_of(element)), allowance)
    numpy.copyto(out, result, "unsafe")


def _shape_within(subscripts: str, arrays: Sequence[Any], shape: tuple[int, ...]) -> tuple[int, ...]:
    """`shape` with 1 on each axis along which the result is broadcast. Mistakes are left for the compiler to find."""
    if subscripts.partition("->")[0].count(",") + 1 != len(arrays):
        return shape
    terms, output = explicit(subscripts, tuple([array.ndim for array in arrays]))
    if len(output) != len(shape):
        return shape
    axes = [axis for term, array in zip(terms, arrays, strict=True) for axis in zip(term, array.shape, strict=False)]
    long = {label for label, extent in axes if extent != 1}
    return tuple([extent if label in long else 1 for label, extent in zip(output, shape, strict=True)])
