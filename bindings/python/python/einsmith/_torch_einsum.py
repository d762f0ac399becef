"""The shape and the gradients of an einsum, in terms that `torch.compile` can trace."""

from collections.abc import Sequence
from typing import Any

import torch

from ._framework import Framework
from ._subscripts import explicit


def result_shape(subscripts: str, operands: Sequence[torch.Tensor]) -> list[Any]:
    terms, output = explicit(subscripts, tuple([operand.ndim for operand in operands]))
    extents: dict[str, Any] = {}
    for term, operand in zip(terms, operands, strict=True):
        for label, extent in zip(term, operand.shape, strict=True):
            if extents.get(label, 1) == 1:
                extents[label] = extent
    return [extents[label] for label in output]


def gradient(
    framework: Framework,
    subscripts: str,
    operands: Sequence[torch.Tensor],
    of_result: torch.Tensor,
    cap: int | None,
    position: int,
) -> torch.Tensor:
    """The gradient of one operand: the einsum of the result's gradient with the others."""
    terms, output = explicit(subscripts, tuple([operand.ndim for operand in operands]))
    term, operand = terms[position], operands[position]
    others = [other.conj() for at, other in enumerate(operands) if at != position]
    extents = dict(zip(term, operand.shape, strict=True))
    sources = ",".join([output, *terms[:position], *terms[position + 1 :]])
    # The gradient sums over an axis that was broadcast, and is constant along one that nothing else has.
    kept = "".join(label for label, extent in extents.items() if label in sources and extent != 1)
    values = framework.compute(f"{sources}->{kept}", (of_result, *others), None, cap)
    if values.is_complex() and not operand.is_complex():
        values = values.real
    if kept != term:
        is_kept = [label in kept and term.index(label) == axis for axis, label in enumerate(term)]
        values = values[tuple(slice(None) if has_axis else None for has_axis in is_kept)]
    return _on_diagonals(term, values.to(operand.dtype).expand(operand.shape))


def _on_diagonals(term: str, values: torch.Tensor) -> torch.Tensor:
    """`values` where the axes that share a label agree, and 0 elsewhere."""

    def coordinates(axis: int) -> torch.Tensor:
        return torch.arange(values.shape[axis], device=values.device)[(..., *[None] * (len(term) - 1 - axis))]

    for axis, label in enumerate(term):
        if term.index(label) != axis:
            values = torch.where(coordinates(term.index(label)) == coordinates(axis), values, 0)
    return values
