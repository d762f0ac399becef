"""`max_workspace`."""

import re

import numpy as np
import pytest

import einsmith

SPREAD = """
contraction spread(A: f64[i, k], B: f64[j, k]) -> y: f64[i] {
    let T[i, j] = sum[k](A[i, k] * B[j, k])
    y[i] = max[j](T[i, j]) - min[j](T[i, j])
}
"""
CHAIN = "ij,jk,kl->il"


def test_a_contraction_keeps_to_the_least_cap_and_refuses_less():
    spread, random = einsmith.compile(SPREAD).spread, np.random.default_rng(0)
    a, b = random.normal(size=(50, 8)), random.normal(size=(40, 8))
    whole = spread(a, b)
    with pytest.raises(ValueError, match="the least that would do") as refusal:
        spread(a, b, max_workspace=0)
    least = int(re.findall(r"would do is (\d+)", str(refusal.value))[0])
    assert least < 50 * 40 * 8 / 10
    for cap in (least, 3e3, np.int64(10**9)):
        np.testing.assert_allclose(spread(a, b, max_workspace=cap), np.ptp(a @ b.T, axis=1))
    with pytest.raises(ValueError, match="the least that would do"):
        spread(a, b, max_workspace=least - 1)
    assert np.array_equal(spread(a, b), whole)


def test_einsum_takes_a_cap():
    operands = np.random.default_rng(0).integers(-3, 4, size=(3, 30, 30))
    assert np.array_equal(einsmith.einsum(CHAIN, *operands, max_workspace=2000), np.einsum(CHAIN, *operands))
    with pytest.raises(ValueError, match="the least that would do"):
        einsmith.einsum(CHAIN, *operands, max_workspace=1)


@pytest.mark.parametrize(
    ("cap", "error"), [("2GB", TypeError), (True, TypeError), (-1, ValueError), (np.nan, ValueError)]
)
def test_a_cap_is_a_number_of_bytes(cap, error):
    with pytest.raises(error, match="max_workspace"):
        einsmith.einsum("i,i", [1], [2], max_workspace=cap)


def test_pytorch_keeps_the_cap_for_gradients_and_under_compile():
    torch = pytest.importorskip("torch")
    operands = [torch.randn(20, 20, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    expected = torch.autograd.grad(torch.einsum(CHAIN, *operands).sum(), operands[0])

    def product(*tensors):
        return einsmith.einsum(CHAIN, *tensors, max_workspace=1500)

    for function in (product, torch.compile(product, backend="aot_eager", fullgraph=True)):
        torch.testing.assert_close(torch.autograd.grad(function(*operands).sum(), operands[0]), expected)
