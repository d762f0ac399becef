"""An einsum as an operation. Its derivatives are einsums too, which share general kernels and so seldom compile."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._allowance import Allowance
from ._subscripts import explicit, labels
from ._torch_arrays import ARRAYS
from ._torch_operation import Operation, Values, define, hint, run
from ._torch_types import DTYPES, element_of, result_element


class Einsum(Operation):
    __slots__ = ("allowance", "subscripts")

    def __init__(self, subscripts: str, allowance: Allowance) -> None:
        self.subscripts, self.allowance = subscripts, allowance

    def launch(self, values: Values) -> Sequence[Tensor]:
        return (launch(self.subscripts, tuple(values), None, self.allowance),)

    def dispatch(self, values: Values) -> Sequence[Tensor]:
        cap, precision, path, _ = self.allowance.recorded()
        return (OPERATOR(self.subscripts, list(values), max_workspace=cap, precision=precision, path=path),)

    def outline(self, values: Values) -> Sequence[Tensor]:
        # This also checks the subscripts.
        of_numpy = _native.einsum_element(self.subscripts, [(element_of(it.dtype), it.ndim) for it in values])
        terms, output = explicit(self.subscripts, tuple([operand.ndim for operand in values]))
        extents: dict[str, Any] = {}
        for term, operand in zip(terms, values, strict=True):
            own: dict[str, Any] = {}
            for label, extent in zip(term, operand.shape, strict=True):
                self._require_equal(label, own.setdefault(label, extent), extent)
                if _is_one(extents.get(label, 1)):
                    extents[label] = extent
                elif not _is_one(extent):
                    self._require_equal(label, extents[label], extent)
        dtype = DTYPES[result_element(self.subscripts, values) or of_numpy]
        return (values[0].new_empty([extents[label] for label in output], dtype=dtype),)

    def _require_equal(self, label: str, first: Any, second: Any) -> None:
        """Refuses what a launch would. Symbolic extents are judged by their present values, which adds no guard."""
        if None not in (hint(first), hint(second)) and hint(first) != hint(second):
            raise ValueError(f"label {label!r} of {self.subscripts!r} has extents {hint(first)} and {hint(second)}")

    def saved(self, values: Values, results: Sequence[Tensor], wrt: tuple[int, ...]) -> Sequence[Tensor | None]:
        # An operand's gradient needs only the others.
        return values if len(wrt) > 1 else (*values[: wrt[0]], None, *values[wrt[0] + 1 :])

    def gradients(
        self, outlines: Values, saved: Values, wrt: tuple[int, ...], of_results: Sequence[Tensor | None]
    ) -> Sequence[Tensor]:
        terms, output = explicit(self.subscripts, tuple([len(shape) for shape, _ in outlines]))
        gradients = []
        for position in wrt:
            sources = ",".join([output, *terms[:position], *terms[position + 1 :]])
            operands = [of_results[0], *[other.conj() for at, other in enumerate(saved) if at != position]]
            gradients.append(self._gradient(sources, operands, terms[position], *outlines[position]))
        return gradients

    def _gradient(self, sources: str, operands: Values, term: str, shape: Sequence[Any], dtype: torch.dtype) -> Tensor:
        """The einsum of `operands`, whose labels are `sources`, in the form of an operand with the labels `term`."""
        extents = dict(zip(term, shape, strict=True))
        # The gradient sums over an axis that was broadcast, and is constant along one that nothing else has.
        kept = "".join([label for label, extent in extents.items() if label in sources and not _is_one(extent)])
        (values,) = run(Einsum(f"{sources}->{kept}", self.allowance.without_path()), operands)
        if values.is_complex() and not dtype.is_complex:
            values = values.real
        if kept == term and values.dtype == dtype and values.shape == shape:
            return values
        for axis, label in enumerate(term):
            if label not in kept or term.index(label) != axis:
                values = values.unsqueeze(axis)
        return _on_diagonals(term, values.to(dtype).expand(shape))

    def tangents(self, values: Values, of_values: dict[int, Tensor]) -> Sequence[Tensor | None]:
        first, *others = [run(self, [*values[:at], it, *values[at + 1 :]])[0] for at, it in of_values.items()]
        return (sum(others, first),)

    def batched(self, values: Values, positions: tuple[int, ...]) -> Operation:
        ranks = tuple([operand.ndim - (at in positions) for at, operand in enumerate(values)])
        # This checks the subscripts, so that an error shows them as they were written.
        _native.einsum_element(self.subscripts, [("f32", rank) for rank in ranks])
        terms, output = explicit(self.subscripts, ranks)
        used = "".join(terms)
        batch = next(label for label in labels(len(used) + 1) if label not in used)
        inputs = ",".join([batch + term if at in positions else term for at, term in enumerate(terms)])
        return Einsum(f"{inputs}->{batch}{output}", self.allowance)


def launch(subscripts: str, operands: tuple[Any, ...], out: Any, allowance: Allowance) -> Any:
    return _native.einsum(ARRAYS, subscripts, operands, out, allowance, result_element(subscripts, operands))


def _is_one(extent: Any) -> bool:
    """Whether an axis is broadcast. One whose extent depends on data is taken not to be, as in PyTorch."""
    return (isinstance(extent, int) or hint(extent) is not None) and bool(extent == 1)


def _on_diagonals(term: str, values: Tensor) -> Tensor:
    """`values` where the axes that share a label agree, and 0 elsewhere."""

    def coordinates(axis: int) -> Tensor:
        return torch.arange(values.shape[axis], device=values.device)[(..., *[None] * (len(term) - 1 - axis))]

    for axis, label in enumerate(term):
        if term.index(label) != axis:
            values = torch.where(coordinates(term.index(label)) == coordinates(axis), values, 0)
    return values


def _decode(
    subscripts: str,
    operands: list[Tensor],
    *,
    max_workspace: int | None = None,
    precision: str = "",
    path: str | None = None,
) -> tuple[Operation, Values]:
    return Einsum(subscripts, Allowance(max_workspace, precision, path)), operands


OPERATOR = define(
    'einsum(str subscripts, Tensor[] operands, *, int? max_workspace=None, str precision="", str? path=None) -> Tensor',
    _decode,
)
