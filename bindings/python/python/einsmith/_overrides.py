"""Array types that define NumPy's functions for themselves, by `__array_function__`."""

from collections.abc import Sequence
from typing import Any

import numpy

# A program may have put our `einsum` in the place of `numpy.einsum`, even before it imported this package.
from numpy._core.einsumfunc import einsum as numpy_einsum

INHERITED = numpy.ndarray.__array_function__


def overrides(value: Any) -> bool:
    return getattr(type(value), "__array_function__", INHERITED) is not INHERITED


def einsum_of_numpy(subscripts: str, operands: Sequence[Any], options: dict[str, Any]) -> Any:
    """Calls NumPy's own einsum, or that of an operand's type."""
    if numpy.einsum is numpy_einsum or not any(map(overrides, (*operands, options.get("out")))):
        return numpy_einsum(subscripts, *operands, **options)
    # A type knows the function that was `numpy.einsum` when its library was imported, which may be either.
    asked = _in_turn((*operands, options.get("out")))
    for function in numpy_einsum, numpy.einsum:
        for kind, value in asked.items():
            result = kind.__array_function__(value, function, tuple(asked), (subscripts, *operands), options)
            if result is not NotImplemented:
                return result
    raise TypeError(f"no implementation found for 'numpy.einsum' on types that have __array_function__: {list(asked)}")


def _in_turn(values: Sequence[Any]) -> dict[Any, Any]:
    """The first value of each type that NumPy would ask: from the left, but a subclass before its parents."""
    asked: list[Any] = []
    for value in values:
        if hasattr(type(value), "__array_function__") and type(value) not in map(type, asked):
            parents = (at for at, other in enumerate(asked) if isinstance(value, type(other)))
            asked.insert(next(parents, len(asked)), value)
    return {type(value): value for value in asked}
