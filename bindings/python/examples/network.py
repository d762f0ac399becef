"""Contracts a ring of matrices: in einsmith's order, along a path, and within a cap."""

import numpy

import einsmith

# 200 matrices in a ring. Each is followed by the labels of its axes, and the last list has those of the result.
matrices = [numpy.full((30, 30), 1 / 30) for _ in range(200)]
ring = [item for at, matrix in enumerate(matrices) for item in (matrix, [at, (at + 1) % 200])]
trace = einsmith.einsum(*ring, [])

path, report = einsmith.einsum_path(*ring, [])
assert numpy.isclose(trace, 1) and len(path) == 1 + 199

a, b, c = numpy.ones((3, 400, 400))
from_the_right = einsmith.einsum("ij,jk,kl->il", a, b, c, optimize=[(1, 2), (0, 1)])
assert from_the_right[0, 0] == 400**2

in_slices = einsmith.einsum("ij,jk,ki->", a, b, c, max_workspace=100e3)
print(einsmith.einsum_path("ij,jk,ki->", a, b, c, max_workspace=100e3)[1])
assert in_slices == 400**3
