"""The types in which einsums and contractions work on PyTorch's tensors."""

from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._framework import DTYPE_NAMES, no_element
from ._program import MOST_PROGRAMS
from ._subscripts import summed_operands

NAMES = {**DTYPE_NAMES, "f4e2m1": "float4_e2m1fn_x2"}
# Older releases lack the narrowest floats.
DTYPES = {element: getattr(torch, name) for element, name in NAMES.items() if hasattr(torch, name)}
ELEMENTS = {dtype: element for element, dtype in DTYPES.items()}
# The types that autocast converts.
CASTABLE = (torch.float32, torch.float16, torch.bfloat16)


def element_of(dtype: torch.dtype) -> str:
    if dtype not in ELEMENTS:
        raise no_element(str(dtype))
    return ELEMENTS[dtype]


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


def autocast_inputs(contraction: _native.Contraction, values: Sequence[Any], device: str) -> Sequence[Any]:
    """A contraction's inputs as autocast passes them on. docs/pytorch.md has the rule."""
    if device not in ("cpu", "cuda") or not torch.is_autocast_enabled(device):
        return values
    values = list(values)
    for positions, dtype, has_factor in _of_one_type(contraction):
        dtypes = [values[position].dtype for position in positions]
        if all([it in CASTABLE for it in dtypes]):
            if dtype is None:
                dtype = torch.get_autocast_dtype(device) if has_factor else reduce(torch.promote_types, dtypes)
            for position in positions:
                values[position] = values[position].to(dtype)
    return values


@lru_cache(maxsize=MOST_PROGRAMS)
def _of_one_type(contraction: _native.Contraction) -> list[tuple[list[int], torch.dtype | None, bool]]:
    """Groups of tensor inputs: their positions, their type unless it is a parameter, and whether one is a factor."""
    declared, generic = [], dict[str, list[int]]()
    for position in range(len(contraction.inputs)):
        (_, element, extents, _), parameter = contraction.parameters[position], contraction.type_parameters[position]
        if extents is not None and parameter is not None:
            generic.setdefault(parameter, []).append(position)
        elif extents is not None and DTYPES.get(element) in CASTABLE:
            declared.append(([position], DTYPES[element], False))
    factors = set(contraction.factors)
    return [*declared, *[(positions, None, not factors.isdisjoint(positions)) for positions in generic.values()]]
