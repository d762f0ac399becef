"""A contraction with two results: the mean and the variance of each row."""

import numpy

import einsmith

module = einsmith.compile("""
contraction moments(X: f32[r, c]) -> (centre: f32[r], spread: f32[r]) {
    centre[r] = sum[c](X[r, c]) / len(c)
    spread[r] = sum[c]((X[r, c] - centre[r]) ^ 2) / len(c)
}
""")
x = numpy.array([[1, 3], [2, 10]], numpy.float32)

centre, spread = module.moments(x)
assert centre.tolist() == [2, 6] and spread.tolist() == [1, 16]

module.moments(2 * x, out=(centre, spread))
assert centre.tolist() == [4, 12] and spread.tolist() == [4, 64]
