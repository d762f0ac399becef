"""The types in which `torch.einsum` works."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from ._framework import ELEMENTS
from ._subscripts import summed_operands


def element_of(dtype: torch.dtype) -> str:
    name = str(dtype).removeprefix("torch.")
    if name not in ELEMENTS:
        raise TypeError(f"einsmith has no element type for {dtype}")
    return ELEMENTS[name]


def result_element(subscripts: str, operands: Sequence[Any]) -> str | None:
    """The element type of the result. None leaves it to NumPy's rule, where that agrees or PyTorch has none."""
    first = getattr(operands[0], "dtype", None)
    # Most calls end here, so this is written for speed.
    for operand in operands:
        if not isinstance(operand, Tensor):
            # Exporting it reports that.
            return None
        if operand.dtype is not first:
            break
    else:
        if operand.is_floating_point():
            return None
    return _promoted(subscripts, operands) if all(isinstance(a, Tensor) for a in operands) else None


def _promoted(subscripts: str, operands: Sequence[Tensor]) -> str | None:
    dtypes = [operand.dtype for operand in operands]
    # What one operand sums alone goes through `torch.sum`, which widens integers. The rest is a matrix product.
    for positions in summed_operands(subscripts, [operand.shape for operand in operands]):
        for position in [0] if len(operands) == 1 else positions if len(positions) == 1 else []:
            if not dtypes[position].is_floating_point and not dtypes[position].is_complex:
                dtypes[position] = torch.int64
    try:
        promoted = reduce(torch.promote_types, dtypes)
    except RuntimeError:
        # PyTorch mixes neither 8-bit floats nor wide unsigned integers with other types.
        return None
    return element_of(promoted)


def autocast(subscripts: str, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    """`operands` as autocast passes them on: in any einsum on a GPU, but only to a matrix product on the CPU."""
    if not all(isinstance(operand, Tensor) for operand in operands):
        return operands
    device = operands[0].device.type
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return operands
    if device == "cpu":
        sums = summed_operands(subscripts, [operand.shape for operand in operands])
        if not any(len(positions) > 1 for positions in sums):
            return operands
    dtype = torch.get_autocast_dtype(device)
    return tuple(a.to(dtype) if a.is_floating_point() and a.dtype != torch.float64 else a for a in operands)
