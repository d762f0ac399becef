"""Calls that are large enough to be divided into tasks. Each still takes `executor`."""

import sys
from functools import partial
from pathlib import Path

import numpy as np

import einsmith

ROOT = Path(__file__).parents[3]
sys.path.append(str(ROOT / "bench"))
import network_cases  # noqa: E402

SOURCE = """
contraction causal(Q: f32[i, d], K: f32[j, d], scale: f32) -> (O: f32[i, d], best: i64[i]) {
    let S[i, j] = select(j <= i, scale * sum[d](Q[i, d] * K[j, d]), -inf)
    let top[i] = logsumexp[j](S[i, j])
    O[i, d] = sum[j](exp(S[i, j] - top[i]) * K[j, d])
    best[i] = argmax[j](S[i, j])
}
contraction apart(a: f64[i], b: f64[j]) -> (distance: f64[], total: f64[]) {
    distance[] = mean[i, k](abs(a[i] - a[k])) + mean[j, k](abs(b[j] - b[k])) - 2 * mean[i, j](abs(a[i] - b[j]))
    total[] = logsumexp[i, j](a[i] * b[j])
}
contraction summary(X: f32[i, d]) -> (spread: f32[], nearest: f32[], is_large: bool[]) {
    let D[i, j] = sum[d]((X[i, d] - X[j, d]) ^ 2)
    spread[] = sqrt(mean[i, j](D[i, j]))
    nearest[] = min[i, j](select(i == j, inf, D[i, j]))
    is_large[] = any[i, j](D[i, j] > 90)
}
"""


def normal(*shape, dtype="f8"):
    return np.random.default_rng(sum(shape)).normal(size=shape).astype(dtype)


def product():
    return partial(einsmith.einsum, "ij,jk", normal(601, 500), normal(500, 400))


def triples(o=6, v=24):
    tensors = [normal(*shape) for shape in [(o, o, v, v), (o, v, v, v), (o, v, v, o), (o, o, v, o)]]
    contraction = einsmith.load(ROOT / "examples" / "triples.contraction").triples
    return partial(contraction, *tensors, normal(o) - 9, normal(v) + 9)


def network(**options):
    own = network_cases.regular(50, 3, 5)
    return partial(einsmith.einsum, own.subscripts, *[it.astype("f4") for it in own.operands()], **options)


CASES = {
    "product": product,
    "gram": lambda: partial(einsmith.einsum, "ij,ik", *[normal(100_003, 12, dtype="c8")] * 2),
    "network": network,
    "capped network": partial(network, max_workspace=100e3),
    "triples": triples,
    "causal": lambda: partial(einsmith.compile(SOURCE).causal, *normal(2, 700, 32, dtype="f4"), 0.2),
    "apart": lambda: partial(einsmith.compile(SOURCE).apart, normal(1500), normal(1301)),
    "summary": lambda: partial(einsmith.compile(SOURCE).summary, normal(900, 16, dtype="f4")),
}


def assert_close(found, expected):
    for own, other in zip(*[it if isinstance(it, tuple) else (it,) for it in (found, expected)], strict=True):
        assert own.dtype == other.dtype
        np.testing.assert_allclose(own, other, rtol=0, atol=1e-5 * np.abs(other).max())
