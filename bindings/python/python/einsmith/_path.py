"""The order of an einsum's products, as its `optimize` may give it."""

import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy

from ._subscripts import explicit

# What starts a path in NumPy's form.
MARK = "einsum_path"

Steps = list[tuple[int, ...]]


class PathError(ValueError, IndexError, RuntimeError):
    """A path is malformed. It has each class that NumPy raises for one."""


def steps_of(optimize: Any, subscripts: str, operands: Sequence[Any]) -> Steps | None:
    """The steps that `optimize` asks for, or None if it leaves the order open."""
    if not isinstance(optimize, (list, tuple)):
        if optimize is None or isinstance(optimize, (str, int, numpy.bool)):
            return None
        optimize = _steps_of_object(optimize, subscripts, operands)
    if optimize and isinstance(optimize[0], str):
        if optimize[0] == MARK:
            optimize = optimize[1:]
        elif len(optimize) == 2 and isinstance(optimize[1], numbers.Real):
            # NumPy's name of a search, with its limit on memory.
            return None
    return [_step(number, step) for number, step in enumerate(optimize)]


def _step(number: int, step: Any) -> tuple[int, ...]:
    try:
        return tuple([operator.index(position) for position in step])
    except TypeError:
        raise PathError(f"step {number} of the path must be a tuple of positions, but is {step!r}") from None


def _steps_of_object(optimize: Any, subscripts: str, operands: Sequence[Any]) -> list[Any]:
    """Takes an array, one of cotengra's trees, or a search with the interface of opt_einsum's."""
    if isinstance(optimize, numpy.ndarray):
        return list(optimize)
    if hasattr(optimize, "get_path"):
        return list(optimize.get_path())
    if not callable(optimize):
        raise TypeError(f"`optimize` is a bool, a name, a path or a search, not {type(optimize).__name__}")
    shapes = [numpy.shape(operand) for operand in operands]
    terms, output = explicit(subscripts, tuple(map(len, shapes)))
    axes = [axis for term, shape in zip(terms, shapes, strict=True) for axis in zip(term, shape, strict=False)]
    extents = dict(axes) | {label: extent for label, extent in axes if extent != 1}
    return list(optimize([set(term) for term in terms], set(output), extents))


def as_text(steps: Steps) -> str:
    """The form in which operators and compiled programs hold a path, such as `0,2;0,1;`."""
    return "".join([",".join([str(position) for position in step]) + ";" for step in steps])
