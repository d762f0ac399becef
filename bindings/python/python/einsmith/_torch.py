"""PyTorch's tensors."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils.dlpack import to_dlpack

from . import _native, _torch_einsum, _torch_types
from ._framework import DTYPE_NAMES, Framework, wrong_kind
from ._subscripts import with_summed_ellipsis

# The types whose memory holds their values. Any other subclass decides for itself what an operator means.
PLAIN = (Tensor, torch.nn.Parameter)


class Torch(Framework):
    def export(self, array: Any) -> Any:
        if not isinstance(array, Tensor):
            raise wrong_kind(array, "PyTorch tensor")
        return to_dlpack(array.resolve_conj().resolve_neg() if array.is_conj() or array.is_neg() else array)

    def export_result(self, array: Any) -> Any:
        if not isinstance(array, Tensor):
            raise wrong_kind(array, "PyTorch tensor")
        if array.is_conj() or array.is_neg():
            raise ValueError("`out` must not be a conjugated or negated view")
        return to_dlpack(array)

    export_new = staticmethod(to_dlpack)

    def allocator(self, gpu: int | None, element: str, shape: tuple[int, ...], column_major: bool) -> Callable[[], Any]:
        empty = _empty(gpu, element)
        if column_major and len(shape) > 1:
            return lambda: empty(shape[::-1]).permute(*reversed(range(len(shape))))
        # Extents given one by one are parsed faster than a tuple.
        return partial(empty, *shape) if shape else partial(empty, ())

    def stream(self, gpu: int) -> int:
        # The public `current_stream` makes an object, which costs as much as the launch.
        return torch._C._cuda_getCurrentRawStream(gpu)

    def einsum(self, subscripts: str, operands: tuple[Any, ...], out: Any, cap: int | None) -> Any:
        if "..." in subscripts:
            subscripts = with_summed_ellipsis(subscripts, operands)
        if torch._C._is_any_autocast_enabled() and out is None:
            operands = _torch_types.autocast(subscripts, operands)
        if len(operands) > 1:
            return self.compute(subscripts, operands, out, cap)
        return super().einsum(subscripts, operands, out, cap)

    def view(self, array: Any, diagonals: list[tuple[int, int]], order: list[int]) -> Any:
        for first, second in diagonals:
            array = array.diagonal(0, first, second)
        return array.permute(order)

    def compute(self, subscripts: str, operands: tuple[Any, ...], out: Any, cap: int | None) -> Any:
        if out is not None:
            return _write([out], operands, "`out`", partial(_launch, subscripts, operands, out, cap))
        if torch.compiler.is_compiling() or _is_observed(operands):
            return torch.ops.einsmith.einsum(subscripts, list(operands), max_workspace=cap)
        if _needs_gradient(operands):
            return _Differentiable.apply(subscripts, cap, *operands)
        return _launch(subscripts, operands, None, cap)

    def check_scalar(self, value: Any) -> None:
        if _needs_gradient([value]):
            raise NotImplementedError("a scalar parameter has no gradient: detach the tensor, or use no_grad()")

    def call(
        self,
        contraction: _native.Contraction,
        values: list[Any],
        sizes: list[tuple[str, int]],
        out: Sequence[Any],
        cap: int | None,
    ) -> list[Any]:
        return _write(out, values, f"`{contraction.name}`", partial(contraction.call, self, values, sizes, out, cap))


@cache
def _empty(gpu: int | None, element: str) -> Callable[..., Any]:
    device = torch.device("cpu") if gpu is None else torch.device("cuda", gpu)
    return partial(torch.empty, dtype=getattr(torch, DTYPE_NAMES[element]), device=device)


def _launch(subscripts: str, operands: tuple[Any, ...], out: Any, cap: int | None) -> Any:
    return _native.einsum(TORCH, subscripts, operands, out, cap, _torch_types.result_element(subscripts, operands))


def _is_observed(values: Sequence[Any]) -> bool:
    """Whether a subclass, a dispatch mode or a tracer must see an operation on `values`."""
    for value in values:
        if type(value) not in PLAIN and isinstance(value, Tensor):
            return True
    return torch._C._len_torch_dispatch_stack() > 0 or torch._C._is_tracing()


def _needs_gradient(values: Sequence[Any]) -> bool:
    if forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active():
        raise NotImplementedError("einsmith has no forward-mode derivatives, and no rules for `torch.func`")
    return torch._C._any_requires_grad(*values) and torch.is_grad_enabled()


def _write(out: Sequence[Any], values: Sequence[Any], feature: str, compute: Callable[[], Any]) -> Any:
    """Computes what PyTorch does not see being made, and tells autograd that the tensors in `out` have changed."""
    values = [*values, *out]
    if _needs_gradient(values):
        raise NotImplementedError(f"{feature} has no gradient: detach the tensors, or use no_grad()")
    if _is_observed(values):
        raise NotImplementedError(f"{feature} takes plain tensors, outside any tracing or dispatch mode")
    result = compute()
    for tensor in out:
        if tensor is not None and not tensor.is_inference():
            torch.autograd.graph.increment_version(tensor)
    return result


TORCH = Torch()


def _gradients(ctx: Any, of_result: Tensor, needed: Sequence[bool]) -> list[Tensor | None]:
    of_operand = partial(_torch_einsum.gradient, TORCH, ctx.subscripts, ctx.saved_tensors, of_result, ctx.cap)
    return [of_operand(position) if is_needed else None for position, is_needed in enumerate(needed)]


class _Differentiable(torch.autograd.Function):
    """The eager form of the operator below, whose dispatch costs the host several times as much as a launch."""

    @staticmethod
    def forward(ctx: Any, subscripts: str, cap: int | None, *operands: Tensor) -> Tensor:
        _save(ctx, (subscripts, operands), {"max_workspace": cap})
        return _launch(subscripts, operands, None, cap)

    @staticmethod
    def backward(ctx: Any, of_result: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *_gradients(ctx, of_result, ctx.needs_input_grad[2:])


@torch.library.custom_op("einsmith::einsum", mutates_args=())
def _operator(subscripts: str, operands: list[Tensor], *, max_workspace: int | None = None) -> Tensor:
    return _launch(subscripts, tuple(operands), None, max_workspace)


@_operator.register_fake
def _outline(subscripts: str, operands: list[Tensor], *, max_workspace: int | None = None) -> Tensor:
    outlines = [(_torch_types.element_of(operand.dtype), operand.ndim) for operand in operands]
    # This also checks the subscripts.
    of_numpy = _native.einsum_element(subscripts, outlines)
    dtype = getattr(torch, DTYPE_NAMES[_torch_types.result_element(subscripts, operands) or of_numpy])
    return operands[0].new_empty(_torch_einsum.result_shape(subscripts, operands), dtype=dtype)


def _save(
    ctx: Any, inputs: tuple[str, Sequence[Tensor]], keyword_only_inputs: dict[str, Any], output: Any = None
) -> None:
    ctx.subscripts, ctx.cap = inputs[0], keyword_only_inputs["max_workspace"]
    ctx.save_for_backward(*inputs[1])


def _backward(ctx: Any, of_result: Tensor) -> tuple[None, list[Tensor | None]]:
    return None, _gradients(ctx, of_result, ctx.needs_input_grad[1])


_operator.register_autograd(_backward, setup_context=_save)
