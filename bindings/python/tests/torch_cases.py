"""Einsums and contractions on PyTorch's tensors, each beside the same function in plain PyTorch."""

from collections.abc import Callable
from typing import Any, NamedTuple

import pytest

import einsmith

torch = pytest.importorskip("torch")
torch.manual_seed(0)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"

SOURCE = """
contraction layer<T>(X: T[..., k], W: T[n, k], scale: f64 = 0.5) -> Y: T[..., n] {
    Y[..., n] = tanh(scale * sum[k](X[..., k] * W[n, k]))
}
contraction softmax<T>(X: T[r, c]) -> Y: T[r, c] {
    let top[r] = max[c](X[r, c])
    let total[r] = sum[c](exp(X[r, c] - top[r]))
    Y[r, c] = exp(X[r, c] - top[r]) / total[r]
}
contraction moments(X: f64[r, c]) -> (centre: f64[r], best: i64[r], spread: f64[r]) {
    centre[r] = mean[c](X[r, c])
    best[r] = argmax[c](X[r, c])
    spread[r] = mean[c]((X[r, c] - centre[r]) ^ 2)
}
contraction scatter(X: f64[t, d], ids: i64[t]) -> Y: f64[v, d] column_major {
    Y[v, d] = sum[t if ids[t] == v](X[t, d] ^ 2)
}
contraction embed<T>(E: T[v, d], ids: i64[t]) -> Y: T[t, d] {
    Y[t, d] = E[ids[t], d]
}
contraction pool(X: f64[n], step: i32) -> Y: f64[p] where w = 2, p = (n - w) / step + 1 {
    Y[p] = sum[w](sin(X[step*p + w]))
}
contraction twist(A: c128[m, k], x: f64[k], z: c128) -> y: c128[m] {
    y[m] = z * sum[k](A[m, k] * conj(A[m, k]) * A[m, k] * x[k])
}
contraction ramp(slope: f64) -> Y: f64[n] {
    Y[n] = slope * n
}
"""
MODULE = einsmith.compile(SOURCE)


class Case(NamedTuple):
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    # Each input's shape. `n` stands for an extent that a test chooses, and a leading "z" makes a tensor complex.
    shapes: list[tuple[Any, ...]]

    def inputs(self, n: int = 3, batch: tuple[int, ...] = (), requires_grad: bool = False) -> tuple[Any, ...]:
        return tuple(
            random(
                *batch,
                *[n if extent == "n" else extent for extent in shape if extent != "z"],
                dtype=torch.cdouble if "z" in shape else torch.double,
            ).requires_grad_(requires_grad)
            for shape in self.shapes
        )


def random(*shape: int, dtype: Any = torch.double) -> Any:
    return torch.randn(shape, dtype=dtype, device=DEVICE)


def einsum_case(subscripts: str, *shapes: tuple[Any, ...]) -> Case:
    # The sine gives every order of derivative a value, and the conversion lets PyTorch take mixed types.
    return Case(
        lambda *operands: einsmith.einsum(subscripts, *operands).sin(),
        lambda *operands: torch.einsum(subscripts, *[it + 0 * operands[0].sum() for it in operands]).sin(),
        list(shapes),
    )


def ids_for(x: Any) -> Any:
    return torch.arange(x.shape[0], device=x.device) % 2


CASES = {
    "product": einsum_case("...k,nk->...n", ("n", 4), (2, 4)),
    "diagonal": einsum_case("iij,jk,l->k", ("z", 2, 2, "n"), (1, 2), (2,)),
    "layer": Case(MODULE.layer, lambda x, w: (0.5 * x @ w.T).tanh(), [("n", 4), (2, 4)]),
    "softmax": Case(MODULE.softmax, lambda x: x.softmax(1), [(2, "n")]),
    "moments": Case(lambda x: MODULE.moments(x)[::2], lambda x: (x.mean(1), x.var(1, correction=0)), [("n", 4)]),
    "scalar": Case(MODULE.layer, lambda x, w, scale: (scale * x @ w.T).tanh(), [("n", 4), (2, 4), ()]),
    "scatter": Case(
        lambda x: MODULE.scatter(x, ids_for(x), v=x.shape[0] + 1),
        lambda x: x.new_zeros(x.shape[0] + 1, 2).index_add(0, ids_for(x), x * x),
        [("n", 2)],
    ),
    "embed": Case(lambda e: MODULE.embed(e, ids_for(e)).sin(), lambda e: e[ids_for(e)].sin(), [("n", 2)]),
    "pool": Case(
        lambda x: MODULE.pool(x.flatten(), 3),
        lambda x: x.flatten().sin()[:-1:3] + x.flatten().sin()[1::3],
        [("n", 4)],
    ),
    "complex": Case(
        lambda a, x: MODULE.twist(a, x, 1 - 2j),
        lambda a, x: (1 - 2j) * (a * a.conj() * a * x).sum(1),
        [("z", "n", 2), (2,)],
    ),
}


def cases(*quick: str) -> Any:
    """Runs a test on each case. All but the `quick` ones are marked as slow."""
    marked = [pytest.param(it, id=name, marks=() if name in quick else pytest.mark.slow) for name, it in CASES.items()]
    return pytest.mark.parametrize("case", marked)


def loss_of(function: Callable[..., Any]) -> Callable[..., Any]:
    """A real number that depends on every result."""

    def loss(*inputs: Any) -> Any:
        results = function(*inputs)
        return sum([(it * it + it).real.sum() for it in (results if isinstance(results, tuple) else [results])])

    return loss


def assert_agree(case: Case, transform: Callable[..., Any], *inputs: Any) -> None:
    torch.testing.assert_close(transform(case.ours)(*inputs), transform(case.theirs)(*inputs))


def with_gradients(function: Callable[..., Any]) -> Callable[..., Any]:
    def both(*inputs: Any) -> Any:
        loss = loss_of(function)(*inputs)
        return loss, torch.autograd.grad(loss, [it for it in inputs if it.requires_grad])

    return both
