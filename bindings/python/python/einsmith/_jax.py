"""JAX's arrays. JAX tells nobody its streams, so a call waits for its inputs and for its result."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax

from . import _native
from ._framework import ELEMENTS, Framework
from ._numpy import dtype_of
from ._subscripts import with_summed_ellipsis


class Jax(Framework):
    def __init__(self, makes_weak_results: bool) -> None:
        self._makes_weak_results = makes_weak_results

    def export(self, array: Any) -> Any:
        if isinstance(array, jax.core.Tracer):
            raise TypeError("einsmith takes concrete JAX arrays: call it outside `jit`, `grad` and `vmap`")
        return jax.numpy.asarray(array).block_until_ready().__dlpack__()

    export_result = export

    def allocator(self, gpu: int | None, element: str, shape: tuple[int, ...], column_major: bool) -> Callable[[], Any]:
        dtype = dtype_of(element)
        if jax.dtypes.canonicalize_dtype(dtype) != dtype:
            raise TypeError(f"the result has type {dtype}: enable `jax_enable_x64`, or give the operands one type")
        devices = jax.local_devices(backend="cpu" if gpu is None else "gpu")
        device = next(device for device in devices if gpu in (None, device.local_hardware_id))
        if self._makes_weak_results:
            # Given the device, `full` would make the type strong.
            return lambda: jax.device_put(jax.numpy.full(shape, dtype.type(0).item()), device)
        return partial(jax.numpy.zeros, shape, dtype, device=device)

    def einsum(self, subscripts: str, operands: tuple[Any, ...], out: Any, cap: int | None) -> Any:
        # Nothing writes to a JAX array, so it has no views.
        return self.compute(with_summed_ellipsis(subscripts, operands), operands, out, cap)

    def compute(self, subscripts: str, operands: tuple[Any, ...], out: Any, cap: int | None) -> Any:
        arrays = tuple([jax.numpy.asarray(operand) for operand in operands])
        try:
            dtype, is_weak = jax.dtypes.result_type(*arrays, return_weak_type_flag=True)
        except ValueError:
            # JAX has no rule that mixes 8-bit floats with other floats, so NumPy's serves.
            if not any(array.dtype.name.startswith("float8") for array in arrays):
                raise
            return _native.einsum(self, subscripts, arrays, _refuse(out), cap)
        arrays = tuple([array.astype(dtype) if array.weak_type else array for array in arrays])
        return _native.einsum(
            WEAK_JAX if is_weak else JAX, subscripts, arrays, _refuse(out), cap, ELEMENTS.get(dtype.name)
        )

    def call(
        self,
        contraction: _native.Contraction,
        values: list[Any],
        sizes: list[tuple[str, int]],
        out: Sequence[Any],
        cap: int | None,
    ) -> list[Any]:
        return super().call(contraction, values, sizes, [_refuse(array) for array in out], cap)


def _refuse(out: Any) -> Any:
    if out is not None:
        raise TypeError("JAX arrays cannot be written, so `out` must be None")
    return out


JAX = Jax(makes_weak_results=False)
# A weak type, as that of a Python scalar, gives way to the other operand's in the next operation.
WEAK_JAX = Jax(makes_weak_results=True)
