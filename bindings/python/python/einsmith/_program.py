"""A contraction as a framework's compiler and its transformations need it: its shapes, and what is derived from it.

Everything that is derived is source text, and so is a `Program` too, which can be derived from again.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from . import _native
from ._framework import PACKED_NAMES

# The programs and the derivations that are remembered. Making one again compiles nothing.
MOST_PROGRAMS = 4096
ARITHMETIC: Mapping[str, Callable[[Any, Any], Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": operator.floordiv,
    "Mod": operator.mod,
    "Min": min,
    "Max": max,
}

Sizes = Sequence[tuple[str, Any]]


class Parameter(NamedTuple):
    """An input or a result."""

    name: str
    element: str
    # For each axis, its entry of `Program.extent_names`. A scalar has None.
    extents: tuple[int, ...] | None
    is_column_major: bool

    @property
    def is_differentiable(self) -> bool:
        is_float = self.element.startswith(("f", "bf", "c"))
        return self.extents is not None and is_float and self.element not in ("f4e2m1", "f8e8m0")

    def shape_of(self, shape: tuple[Any, ...], dtype: Any) -> tuple[Any, ...]:
        """The extents that an array of this shape and type gives it. A byte holds two elements of a 4-bit type."""
        if self.element in PACKED_NAMES and shape:
            return (*shape[:-1], shape[-1] * 2 * dtype.itemsize)
        return shape


class Program:
    """The last contraction of `text`, with its types and its ranks settled.

    Its methods describe a call by its `arguments`, one for each input: a tensor's `shape_of`, or a scalar's value.
    `sizes` pairs a name with a value for each extent that the call gives by name. Extents may be symbolic, except in
    `check`.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.native = _native.check("<contraction>", text)[-1]
        parameters = [
            Parameter(name, element, None if extents is None else tuple(extents), is_column_major)
            for name, element, extents, is_column_major in self.native.parameters
        ]
        self.inputs = tuple(parameters[: len(self.native.inputs)])
        self.results = tuple(parameters[len(self.inputs) :])
        self.extent_names = [name for name, _ in self.native.extents]
        self._formulas = [formula for _, formula in self.native.extents]
        of_inputs = {extent for parameter in self.inputs for extent in parameter.extents or ()}
        # The extents that a call must give by name.
        self.open_extents = tuple(
            name
            for extent, (name, formula) in enumerate(self.native.extents)
            if not formula and extent not in of_inputs
        )

    def check(self, elements: Sequence[str], arguments: Sequence[Any], sizes: Sizes) -> None:
        """Raises what a call would, whose inputs have these element types."""
        described = zip(self.inputs, elements, arguments, strict=True)
        self.native.check_call([it if own.extents is None else (element, it) for own, element, it in described], sizes)

    def extents(
        self,
        arguments: Sequence[Any],
        sizes: Sizes,
        arithmetic: Mapping[str, Callable[[Any, Any], Any]] = ARITHMETIC,
    ) -> list[Any]:
        """The value of each extent. It does not check that the shapes agree."""
        named = dict(sizes)
        values = [named.get(name) for name in self.extent_names]
        for parameter, argument in reversed(list(zip(self.inputs, arguments, strict=True))):
            for axis, extent in enumerate(parameter.extents or ()):
                values[extent] = argument[axis]

        def evaluate(formula: tuple[Any, ...]) -> Any:
            match formula:
                case ("Const", value):
                    return value
                case ("Extent", extent):
                    return values[extent]
                case ("Scalar", position):
                    return arguments[position]
            return arithmetic[formula[0]](evaluate(formula[1]), evaluate(formula[2]))

        formulas = zip(values, self._formulas, strict=True)
        return [evaluate(formula) if value is None and formula else value for value, formula in formulas]

    def result_shapes(self, extents: Sequence[Any]) -> list[tuple[Any, ...]]:
        """The shape of each result, from what `extents` gives."""
        return [tuple([extents[extent] for extent in result.extents or ()]) for result in self.results]

    def sizes_from(self, origin: "Program", extents: Sequence[Any]) -> list[tuple[str, Any]]:
        """The `sizes` of a call of this program, which is derived from `origin`, where that has `extents`."""
        return [(name, extents[origin.extent_names.index(name)]) for name in self.open_extents]

    def keeping(self, wrt: tuple[int, ...], extents: tuple[int, ...]) -> "Program":
        """This program with further results after its own: what a gradient for the inputs `wrt` would compute again.

        `extents` only guide the choice of what is worth keeping, so typical values will do. The further results are
        differentiable like any other, which is what makes gradients of gradients right.
        """
        return _keeping(self, wrt, extents)

    def gradient(self, wrt: tuple[int, ...], given: tuple[int, ...]) -> "Gradient":
        """The gradient for the inputs `wrt`, from those of the results `given`. Both are floats, and in order."""
        return _gradient(self, wrt, given)

    def tangent(self, wrt: tuple[int, ...]) -> "Program":
        """Takes the inputs and then a tangent for each of `wrt`, and gives that of each differentiable result."""
        return _derived(self, "tangent", wrt)

    def batched(self, positions: tuple[int, ...]) -> "Program":
        """This program with a further first axis in the tensor inputs at `positions`, and in every result."""
        return _derived(self, "batched", positions)

    def with_tensors(self, positions: tuple[int, ...]) -> "Program":
        """This program with a tensor of rank 0 for each scalar at `positions`, none of which may decide an extent."""
        return _derived(self, "with_tensors", positions)


class Gradient(NamedTuple):
    """A program that gives one gradient for each input that was asked for. Complex ones follow PyTorch's convention.

    It takes those of the origin's `inputs` and `results` that it needs, and then the gradient of each given result.
    """

    program: Program
    inputs: tuple[int, ...]
    results: tuple[int, ...]


@lru_cache(maxsize=MOST_PROGRAMS)
def program_of(text: str) -> Program:
    return Program(text)


@lru_cache(maxsize=MOST_PROGRAMS)
def instance_of(contraction: _native.Contraction, tensors: tuple[tuple[str, int] | None, ...]) -> Program:
    """`contraction` for inputs with these element types and ranks. A scalar has None."""
    return program_of(contraction.instance(tensors))


@lru_cache(maxsize=MOST_PROGRAMS)
def _keeping(program: Program, wrt: tuple[int, ...], extents: tuple[int, ...]) -> Program:
    return _on_one_line(program.native.keeping(wrt, extents) or program.text)


@lru_cache(maxsize=MOST_PROGRAMS)
def _gradient(program: Program, wrt: tuple[int, ...], given: tuple[int, ...]) -> Gradient:
    text, inputs, results = program.native.gradient(wrt, given)
    return Gradient(_on_one_line(text), tuple(inputs), tuple(results))


@lru_cache(maxsize=MOST_PROGRAMS)
def _derived(program: Program, method: str, positions: tuple[int, ...]) -> Program:
    return _on_one_line(getattr(program.native, method)(positions))


def _on_one_line(text: str) -> Program:
    """Inductor quotes an operator's arguments in a comment, which a line break would end. `text` has no comments."""
    return program_of(" ".join(text.split()))
