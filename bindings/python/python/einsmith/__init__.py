"""Compiles tensor contractions for GPUs and CPUs, and runs them on NumPy, PyTorch, CuPy and JAX arrays.

>>> import einsmith, numpy
>>> einsmith.einsum("ij,j->i", numpy.eye(2), numpy.array([3.0, 4.0]))
array([3., 4.])
"""

from . import _native
from ._einsum import einsum, einsum_path, tensordot, transpose
from ._module import Contraction, Module, compile, load
from ._settings import configure, statistics

__all__ = [
    "Contraction",
    "Module",
    "compile",
    "configure",
    "einsum",
    "einsum_path",
    "load",
    "statistics",
    "tensordot",
    "transpose",
]
__version__: str = _native.VERSION
