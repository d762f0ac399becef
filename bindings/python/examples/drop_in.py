"""`einsmith.einsum` with NumPy's options, and in the place of `numpy.einsum`."""

from fractions import Fraction
from unittest import mock

import numpy

import einsmith

a = numpy.full((2, 3), 100, numpy.int8)

gram = einsmith.einsum("ik,jk->ij", a, a, dtype=numpy.int32, order="F")
assert gram[0, 0] == 30_000 and gram.flags.f_contiguous

# Code that calls `numpy.einsum` now runs einsmith's kernels.
with mock.patch("numpy.einsum", einsmith.einsum):
    assert numpy.einsum("ij->", a, dtype=float) == 600
    assert numpy.einsum("i,i", [Fraction(1, 3)], [3]) == 1  # No kernel has objects, so NumPy computes this.
