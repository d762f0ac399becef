"""JAX's arrays and tracers. Every call is a primitive, since even one on concrete arrays may be inside a trace."""

from collections.abc import Sequence
from typing import Any

import jax

from . import _jax_rules, _native  # noqa: F401 (importing the rules registers them)
from ._allowance import Allowance
from ._framework import ELEMENTS, is_unpacked
from ._jax_arrays import Arrays, arrays_for
from ._jax_contraction import contraction as call_contraction
from ._jax_einsum import Einsum, einsum
from ._subscripts import with_summed_ellipsis


class Jax(Arrays):
    def einsum(self, subscripts: str, operands: tuple[Any, ...], out: Any, allowance: Allowance) -> Any:
        # Nothing writes to a JAX array, so it has no views.
        return self.compute(with_summed_ellipsis(subscripts, operands), operands, out, allowance)

    def compute(self, subscripts: str, operands: tuple[Any, ...], out: Any, allowance: Allowance) -> Any:
        _refuse([out])
        arrays = [jax.numpy.asarray(operand) for operand in operands]
        try:
            dtype, is_weak = jax.dtypes.result_type(*arrays, return_weak_type_flag=True)
        except ValueError:
            # JAX has no rule that mixes 8-bit floats with other floats, so NumPy's serves.
            if not any(array.dtype.name.startswith("float8") for array in arrays):
                raise
            return einsum(Einsum(subscripts, None, False, allowance), arrays)
        arrays = [array.astype(dtype) if array.weak_type else array for array in arrays]
        return einsum(Einsum(subscripts, ELEMENTS.get(dtype.name), is_weak, allowance), arrays)

    def einsum_path(self, subscripts: str, operands: tuple[Any, ...], allowance: Allowance) -> tuple[list[Any], str]:
        return super().einsum_path(with_summed_ellipsis(subscripts, operands), operands, allowance)

    def packed(self, array: Any, name: str, element: str) -> Any:
        if not is_unpacked(array, name, element):
            return array
        return jax.lax.bitcast_convert_type(array.reshape(*array.shape[:-1], array.shape[-1] // 2, 2), "uint8")

    def is_symbolic(self, value: Any) -> bool:
        return isinstance(value, jax.core.Tracer)

    def call(
        self,
        contraction: _native.Contraction,
        values: list[Any],
        sizes: list[tuple[str, int]],
        out: Sequence[Any],
        allowance: Allowance,
    ) -> list[Any]:
        _refuse(out)
        if not contraction.has_source and not any(map(self.is_symbolic, values)):
            return contraction.call(arrays_for(values), values, sizes, out, allowance)
        return call_contraction(contraction, values, sizes, allowance)


def _refuse(out: Sequence[Any]) -> None:
    if any(array is not None for array in out):
        raise TypeError("JAX arrays cannot be written, so `out` must be None")


JAX = Jax()
