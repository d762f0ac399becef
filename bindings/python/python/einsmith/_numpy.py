"""NumPy's arrays, and anything that converts to one."""

import importlib
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, Literal

import numpy
from numpy import asarray

from . import _native
from ._allowance import Allowance
from ._framework import DTYPE_NAMES, ELEMENTS, Framework, no_element
from ._imports import NO_FORK

DLPACK_VERSION = (1, 0)
CACHE_LINE = 64
# `isbuiltin` of the types that `ml_dtypes` adds.
USER_DEFINED = 2
# NumPy's arrays start inside a cache line, which splits every wide store. From this many bytes, avoiding that pays.
SMALLEST_ALIGNED = 1 << 17


@cache
def dtype_of(element: str) -> "numpy.dtype[Any]":
    if element == "bf16" or element.startswith("f8"):
        # Importing it teaches NumPy these types.
        with NO_FORK:
            importlib.import_module("ml_dtypes")
    return numpy.dtype(DTYPE_NAMES[element])


class NumPy(Framework):
    is_host_only = True

    def __init__(self, order: str) -> None:
        self.order = order

    def export(self, array: Any) -> Any:
        array = asarray(array)
        if array.flags.aligned:
            if array.dtype.isbuiltin == USER_DEFINED and (exported := _export_narrow(array)):
                return exported
            try:
                return array.__dlpack__(max_version=DLPACK_VERSION)
            except BufferError:
                pass
        if not is_plain(array):
            array = copy_as(array, array.dtype.newbyteorder("="))
        return self.export_result(array)

    def export_result(self, array: Any) -> Any:
        if not isinstance(array, numpy.ndarray):
            raise TypeError(f"`out` must be a NumPy array like the inputs, not {type(array).__name__}")
        if array.dtype.isbuiltin == USER_DEFINED and (exported := _export_narrow(array)):
            return exported
        try:
            return array.__dlpack__(max_version=DLPACK_VERSION)
        except BufferError:
            pass
        if array.dtype.name not in ELEMENTS:
            raise no_element(str(array.dtype))
        if not is_plain(array):
            raise ValueError("`out` must be aligned, in the machine's byte order, with strides of whole elements")
        # NumPy exports only its own types.
        return array.view(f"u{array.itemsize}").__dlpack__(max_version=DLPACK_VERSION), ELEMENTS[array.dtype.name]

    def export_new(self, array: Any) -> Any:
        try:
            return array.__dlpack__()
        except BufferError:
            return self.export_result(array)

    def allocator(self, gpu: int | None, element: str, shape: tuple[int, ...], column_major: bool) -> Callable[[], Any]:
        dtype = dtype_of(element)
        if _is_small(shape, dtype):
            return partial(numpy.empty, shape, dtype, "F" if column_major else "C")
        return partial(_empty_on_a_cache_line, shape, dtype, None, "F" if column_major else "C")

    def strided_allocator(self, element: str, shape: Sequence[int], strides: Sequence[int]) -> Callable[[], Any]:
        """As `allocator`, for the strides, in elements, of a dense array whose axes lie in any order."""
        dtype = dtype_of(element)
        steps = tuple([stride * dtype.itemsize for stride in strides])
        if _is_small(shape, dtype):
            return lambda: numpy.ndarray(shape, dtype, None, 0, steps)
        return partial(_empty_on_a_cache_line, tuple(shape), dtype, steps, None)

    def view(self, array: Any, diagonals: list[tuple[int, int]], order: list[int]) -> Any:
        view = super().view(array, diagonals, order)
        # `diagonal` forbids writing, which `numpy.einsum` allows.
        if diagonals and array.flags.writeable:
            view.flags.writeable = True
        return view if view.ndim else view[()]

    def compute(self, subscripts: str, operands: tuple[Any, ...], out: Any, allowance: Allowance) -> Any:
        result = _native.einsum(self, subscripts, operands, out, allowance)
        return result[()] if out is None and not result.ndim else result


@cache
def _as_bits(dtype: "numpy.dtype[Any]") -> "tuple[numpy.dtype[Any], str] | None":
    return (numpy.dtype(f"u{dtype.itemsize}"), ELEMENTS[dtype.name]) if dtype.name in ELEMENTS else None


def _export_narrow(array: Any) -> Any:
    """A short way for a plain array of a narrow float. Letting NumPy refuse it first takes microseconds."""
    bits = _as_bits(array.dtype)
    return bits and array.flags.aligned and (array.view(bits[0]).__dlpack__(max_version=DLPACK_VERSION), bits[1])


def _is_small(shape: Sequence[int], dtype: "numpy.dtype[Any]") -> bool:
    return math.prod(shape) * dtype.itemsize < SMALLEST_ALIGNED


def _empty_on_a_cache_line(
    shape: tuple[int, ...], dtype: "numpy.dtype[Any]", strides: tuple[int, ...] | None, order: Literal["C", "F"] | None
) -> Any:
    memory = numpy.empty(math.prod(shape) * dtype.itemsize + CACHE_LINE, numpy.uint8)
    return numpy.ndarray(shape, dtype, memory, -memory.ctypes.data % CACHE_LINE, strides, order)


def copy_as(array: Any, dtype: "numpy.dtype[Any]") -> Any:
    """A copy that keeps the order of the axes in memory. What is broadcast stays so, since it may be very large."""
    distinct = array[(*[slice(None) if stride else slice(1) for stride in array.strides], ...)]
    return numpy.broadcast_to(distinct.astype(dtype), array.shape)


def is_plain(array: Any) -> bool:
    """Whether DLPack can describe where the elements are."""
    return array.flags.aligned and array.dtype.isnative and not any(step % array.itemsize for step in array.strides)


NUMPY = NumPy("C")
