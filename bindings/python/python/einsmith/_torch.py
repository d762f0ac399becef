"""PyTorch's tensors: which way a call takes.

`torch.compile` traces the methods here as far as an operator, so that much of them must not enter the native part.
"""

import operator
from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import _native, _torch_contraction, _torch_einsum, _torch_types
from ._allowance import Allowance
from ._framework import is_unpacked, joined
from ._subscripts import with_summed_ellipsis
from ._torch_arrays import ARRAYS, Arrays, require_tensors
from ._torch_einsum import Einsum
from ._torch_operation import differentiate, is_observed, needs_derivative
from ._torch_program import encode_numbers

# The scalars and extents that a call takes as they are. To `torch.compile`, a symbol is an `int` or a `float`.
SYMBOLIC = (int, float, complex, Tensor, torch.SymInt, torch.SymFloat)


class Torch(Arrays):
    def einsum(self, subscripts: str, operands: tuple[Any, ...], out: Any, allowance: Allowance) -> Any:
        if "..." in subscripts:
            subscripts = with_summed_ellipsis(subscripts, operands)
        if torch._C._is_any_autocast_enabled() and out is None:
            operands = _torch_types.autocast(subscripts, operands)
        if len(operands) > 1:
            return self.compute(subscripts, operands, out, allowance)
        return super().einsum(subscripts, operands, out, allowance)

    def exact_einsum(self, subscripts: str, operands: tuple[Any, ...], allowance: Allowance) -> Any:
        return super().einsum(with_summed_ellipsis(subscripts, operands), operands, None, allowance)

    def einsum_path(self, subscripts: str, operands: tuple[Any, ...], allowance: Allowance) -> tuple[list[Any], str]:
        subscripts = with_summed_ellipsis(subscripts, operands)
        element = _torch_types.result_element(subscripts, operands)
        return _native.einsum_path(ARRAYS, subscripts, operands, allowance, element)

    def element_of(self, dtype: Any) -> str:
        return _torch_types.element_of(dtype) if isinstance(dtype, torch.dtype) else super().element_of(dtype)

    def packed(self, array: Any, name: str, element: str) -> Any:
        if isinstance(array, Tensor) and is_unpacked(array, name, element):
            return joined(array.view(torch.uint8))
        return array

    def converted(self, array: Any, element: str) -> Any:
        require_tensors([array])
        return array.to(_torch_types.DTYPES[element])

    def view(self, array: Any, diagonals: list[tuple[int, int]], order: list[int]) -> Any:
        for first, second in diagonals:
            array = array.diagonal(0, first, second)
        return array.permute(order)

    def compute(self, subscripts: str, operands: tuple[Any, ...], out: Any, allowance: Allowance) -> Any:
        if out is not None:
            return self._compute_into(subscripts, operands, out, allowance)
        if torch.compiler.is_compiling() or is_observed(operands):
            require_tensors(operands)
            cap, precision, path, _ = allowance.recorded()
            return torch.ops.einsmith.einsum(
                subscripts, list(operands), max_workspace=cap, precision=precision, path=path
            )
        if needs_derivative(operands):
            return differentiate(Einsum(subscripts, allowance), None, *operands)[0]
        return _torch_einsum.launch(subscripts, operands, None, allowance)

    def _compute_into(self, subscripts: str, operands: tuple[Any, ...], out: Any, allowance: Allowance) -> Any:
        values = [*operands, out]
        _refuse_gradient(values)
        if not torch.compiler.is_compiling() and not is_observed(values) and forward_ad._current_level < 0:
            _torch_einsum.launch(subscripts, operands, out, allowance)
            return _changed([out])[0]
        require_tensors(values)
        if not all([torch.promote_types(operand.dtype, out.dtype) == out.dtype for operand in operands]):
            raise TypeError(f"`out` has the type {out.dtype}, which cannot hold that of every operand")
        result = self.compute(subscripts, tuple([operand.to(out.dtype) for operand in operands]), None, allowance)
        return _delivered([result.to(out.dtype)], [out])[0]

    def is_symbolic(self, value: Any) -> bool:
        # To `torch.compile`, one of NumPy's scalars is an array.
        return isinstance(value, SYMBOLIC) or (isinstance(value, numpy.ndarray) and torch.compiler.is_compiling())

    def is_recording(self) -> bool:
        return torch.compiler.is_compiling() or torch._C._is_tracing()

    def record(
        self,
        source: str,
        name: str,
        inputs: dict[str, Any],
        sizes: dict[str, Any],
        out: Sequence[Any],
        allowance: Allowance,
    ) -> Sequence[Any]:
        values = {key: torch.as_tensor(it) if isinstance(it, numpy.ndarray) else it for key, it in inputs.items()}
        tensors = [value for value in values.values() if isinstance(value, Tensor)]
        numbers = [(key, value) for key, value in values.items() if not isinstance(value, Tensor)]
        numbers += [
            (key, it if isinstance(it, (int, torch.SymInt)) else operator.index(it)) for key, it in sizes.items()
        ]
        like = list(out) if any([tensor is not None for tensor in out]) else None
        if like:
            _refuse_gradient([*tensors, *out])
        results = torch.ops.einsmith.contraction(
            source, name, tensors, *encode_numbers(numbers), like, max_workspace=allowance.recorded().cap
        )
        return _delivered(results, out)

    def check_scalar(self, value: Any) -> None:
        if _has_gradient([value]) or forward_ad.unpack_dual(value).tangent is not None:
            raise TypeError("a scalar that needs a derivative needs PyTorch's tensors as the other inputs, or as `out`")

    def call(
        self,
        contraction: _native.Contraction,
        values: list[Any],
        sizes: list[tuple[str, int]],
        out: Sequence[Any],
        allowance: Allowance,
    ) -> list[Any]:
        given = [tensor for tensor in out if tensor is not None]
        everything = [*values, *given]
        scalars = _torch_contraction.scalars_of(contraction)
        is_usual = not (
            is_observed(everything)
            or torch._C._is_tracing()
            or (torch._C._is_any_autocast_enabled() and not given and contraction.has_source)
            or any([isinstance(values[at], Tensor) for at in scalars])
        )
        if is_usual and not needs_derivative(everything):
            results = contraction.call(ARRAYS, values, sizes, out, allowance)
            _changed(given)
            return results
        if given:
            _refuse_gradient(everything)
        elif is_usual and torch.is_grad_enabled():
            require_tensors([value for at, value in enumerate(values) if at not in scalars] if scalars else values)
            return list(_torch_contraction.usual_call(contraction, values, sizes, allowance))
        return _delivered(_torch_contraction.call(contraction, values, sizes, out, allowance, is_eager=True), out)


def _has_gradient(values: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any([isinstance(value, Tensor) and value.requires_grad for value in values])


def _refuse_gradient(values: Sequence[Any]) -> None:
    if _has_gradient(values):
        raise NotImplementedError("as in PyTorch, a call with `out` has no gradient: leave `out` out, or use no_grad()")


def _changed(out: Sequence[Tensor]) -> Sequence[Tensor]:
    """Tells autograd that a kernel has written to these tensors."""
    for tensor in out:
        if not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)
    return out


def _delivered(results: Sequence[Tensor], out: Sequence[Tensor | None]) -> list[Tensor]:
    """`results`, each copied to its entry of `out` if it has one. Unlike a kernel's writes, PyTorch sees the copy."""
    for result, tensor in zip(results, out, strict=True):
        if tensor is not None and tensor.dtype != result.dtype:
            raise TypeError(f"`out` has the type {tensor.dtype}, but the result has {result.dtype}")
        if tensor is not None and tensor.shape != result.shape:
            raise ValueError(f"`out` has the shape {list(tensor.shape)}, but the result has {list(result.shape)}")
    return [result if tensor is None else tensor.copy_(result) for result, tensor in zip(results, out, strict=True)]


TORCH = Torch()
