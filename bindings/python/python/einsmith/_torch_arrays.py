"""PyTorch's tensors as plain memory, below autograd and the dispatcher."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from ._framework import Framework, wrong_kind
from ._torch_types import DTYPES


class Arrays(Framework):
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
            return partial(empty_column_major, empty, shape)
        # Extents given one by one are parsed faster than a tuple.
        return partial(empty, *shape) if shape else partial(empty, ())

    def stream(self, gpu: int) -> int:
        # The public `current_stream` makes an object, which costs as much as the launch.
        return torch._C._cuda_getCurrentRawStream(gpu)


def require_tensors(values: Sequence[Any]) -> None:
    for value in values:
        if not isinstance(value, Tensor):
            raise wrong_kind(value, "PyTorch tensor")


def empty_column_major(empty: Callable[..., Tensor], shape: tuple[Any, ...]) -> Tensor:
    # Autograd forbids changing a function's result in place if that is a view, which `detach` hides.
    return empty(shape[::-1]).permute(tuple(reversed(range(len(shape))))).detach()


@cache
def _empty(gpu: int | None, element: str) -> Callable[..., Any]:
    device = torch.device("cpu") if gpu is None else torch.device("cuda", gpu)
    return partial(torch.empty, dtype=DTYPES[element], device=device)


ARRAYS = Arrays()
