"""Many shapes share a few general kernels, unless each is told to have its own."""

import numpy

import einsmith

for side in range(20, 200):
    a = numpy.ones((side, side))
    einsmith.einsum("ij,jk->ik", a, a)
assert einsmith.statistics()["compiled"] <= 3

einsmith.configure(specialize="always")
assert einsmith.einsum("ij,jk->ik", a, a)[0, 0] == side
