"""Finds the framework of an array."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from ._framework import Framework
from ._imports import NO_FORK
from ._numpy import NUMPY

_BY_TYPE: dict[type, Framework] = {}


def framework_of(arrays: Sequence[Any]) -> Framework:
    """The framework of the first array that is not NumPy's, or else NumPy."""
    # `torch.compile` would compile again whenever the table had grown.
    is_traced = "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()
    for array in arrays:
        framework = _find(array) if is_traced else _BY_TYPE.get(type(array))
        if framework is None:
            framework = _BY_TYPE[type(array)] = _find(array)
        if framework is not NUMPY:
            return framework
    return NUMPY


def framework_of_tracers(values: Sequence[Any]) -> Framework:
    """JAX if it traces one of `values`, or else NumPy. A traced scalar makes a call JAX's, whatever its tensors are."""
    if "jax" not in sys.modules:
        return NUMPY
    tracer = sys.modules["jax"].core.Tracer
    return framework_of([value for value in values if isinstance(value, tracer)])


def _find(array: Any) -> Framework:
    """Imports nothing that the program has not: an array's library is always loaded already."""
    if "torch" in sys.modules and isinstance(array, sys.modules["torch"].Tensor):
        # `torch.compile` cannot trace a lock.
        with nullcontext() if sys.modules["torch"].compiler.is_compiling() else NO_FORK:
            from ._torch import TORCH

        return TORCH
    if "cupy" in sys.modules and isinstance(array, sys.modules["cupy"].ndarray):
        with NO_FORK:
            from ._cupy import CUPY

        return CUPY
    if "jax" in sys.modules and isinstance(array, sys.modules["jax"].Array):
        with NO_FORK:
            from ._jax import JAX

        return JAX
    return NUMPY
