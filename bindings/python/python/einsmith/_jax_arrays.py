"""JAX's concrete arrays. Outside a compiled program JAX names no stream, so a call waits for its inputs and result."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jax

from ._framework import Framework
from ._numpy import dtype_of


class Arrays(Framework):
    """A weak result gives way to the other operand's type in the next operation, as a Python scalar does. One that is
    not committed gives way to the other operand's devices.
    """

    def __init__(self, is_weak: bool = False, is_committed: bool = True) -> None:
        self._is_weak, self._is_committed = is_weak, is_committed

    def export(self, array: Any) -> Any:
        return jax.numpy.asarray(array).block_until_ready().__dlpack__()

    export_result = export

    def allocator(self, gpu: int | None, element: str, shape: tuple[int, ...], column_major: bool) -> Callable[[], Any]:
        dtype = result_dtype(element)
        devices = jax.local_devices(backend="cpu" if gpu is None else "gpu")
        device = next(device for device in devices if gpu in (None, device.local_hardware_id))

        def new() -> Any:
            # Given the device, `full` would make the type strong, and commit the array.
            with jax.default_device(device):
                array = jax.numpy.full(shape, dtype.type(0).item(), None if self._is_weak else dtype)
            return jax.device_put(array, device) if self._is_committed else array

        return new


_arrays = cache(Arrays)


def arrays_for(operands: Sequence[Any], is_weak: bool = False) -> Arrays:
    """As in JAX's own operations, a result is committed to its device only if an operand is."""
    return _arrays(is_weak, any(getattr(operand, "committed", False) for operand in operands))


def element_of(array: Any) -> str:
    return _arrays().element_of(array.dtype)


def shape_of(array: Any) -> tuple[int, ...]:
    if any(map(jax.export.is_symbolic_dim, array.shape)):
        raise TypeError(f"einsmith compiles a kernel for each shape, and cannot take the symbolic one {array.shape}")
    return array.shape


def result_dtype(element: str) -> Any:
    dtype = dtype_of(element)
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise TypeError(f"the result has type {dtype}: enable `jax_enable_x64`, or give the operands one type")
    return dtype
