"""Attention scores by `einsum`, then their softmax from source. PyTorch, CuPy and JAX arrays work the same way."""

import numpy

import einsmith

q, k = numpy.random.default_rng(0).standard_normal((2, 1, 4, 64, 32), dtype=numpy.float32)
scores = einsmith.einsum("bhqd,bhkd->bhqk", q, k)

module = einsmith.compile("""
contraction causal_softmax(scale: f32, S: f32[b, h, q, k]) -> P: f32[b, h, q, k] {
    let L[b, h, q, k] = select(k <= q, scale * S[b, h, q, k], -inf)
    # Subtracting each row's largest score keeps `exp` from overflowing.
    let top[b, h, q] = max[k](L[b, h, q, k])
    let E[b, h, q, k] = exp(L[b, h, q, k] - top[b, h, q])
    let total[b, h, q] = sum[k](E[b, h, q, k])
    P[b, h, q, k] = E[b, h, q, k] / total[b, h, q]
}
""")
weights = module.causal_softmax(32**-0.5, scores)

masked = numpy.where(numpy.tri(64, dtype=bool), 32**-0.5 * q @ k.mT, -numpy.inf)
expected = numpy.exp(masked - masked.max(axis=-1, keepdims=True))
numpy.testing.assert_allclose(weights, expected / expected.sum(axis=-1, keepdims=True), rtol=1e-4)
print("right:", weights.dtype, weights.shape)
