"""JAX's concrete arrays. Outside a compiled program JAX names no stream, so a call waits for its inputs and result."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax

from ._framework import Framework
from ._numpy import dtype_of


class Arrays(Framework):
    def __init__(self, makes_weak_results: bool = False) -> None:
        self._makes_weak_results = makes_weak_results

    def export(self, array: Any) -> Any:
        return jax.numpy.asarray(array).block_until_ready().__dlpack__()

    export_result = export

    def allocator(self, gpu: int | None, element: str, shape: tuple[int, ...], column_major: bool) -> Callable[[], Any]:
        dtype = result_dtype(element)
        devices = jax.local_devices(backend="cpu" if gpu is None else "gpu")
        device = next(device for device in devices if gpu in (None, device.local_hardware_id))
        if self._makes_weak_results:
            # Given the device, `full` would make the type strong.
            return lambda: jax.device_put(jax.numpy.full(shape, dtype.type(0).item()), device)
        return partial(jax.numpy.zeros, shape, dtype, device=device)


def element_of(array: Any) -> str:
    return ARRAYS.element_of(array.dtype)


def result_dtype(element: str) -> Any:
    dtype = dtype_of(element)
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise TypeError(f"the result has type {dtype}: enable `jax_enable_x64`, or give the operands one type")
    return dtype


ARRAYS = Arrays()
# A weak type, as that of a Python scalar, gives way to the other operand's in the next operation.
WEAK_ARRAYS = Arrays(makes_weak_results=True)
