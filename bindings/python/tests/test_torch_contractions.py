"""Contractions on PyTorch's tensors: autocast, scalars, `out` and errors."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import pytest
from torch_cases import CASES, DEVICE, MODULE, random, torch, with_gradients

import einsmith

TYPED = einsmith.compile("""
contraction declared(X: bf16[m, k], W: bf16[n, k], bias: f32[n]) -> Y: f32[m, n] {
    Y[m, n] = sum[k](X[m, k] * W[n, k]) + bias[n]
}
contraction residual<T, R>(X: T[m, k], W: T[n, k], stream: R[m, n]) -> Y: R[m, n] {
    Y[m, n] = sum[k](X[m, k] * W[n, k]) + stream[m, n]
}
contraction norm<T>(X: T[m, d], gain: T[d]) -> Y: T[m, d] {
    Y[m, d] = X[m, d] * rsqrt(mean[e](X[m, e] * X[m, e])) * gain[d]
}
""")


def floats(*shape: int) -> Any:
    return random(*shape, dtype=torch.float32).requires_grad_()


def test_autocast_converts_to_declared_types() -> None:
    x, w, bias = floats(3, 4), floats(2, 4), floats(2)
    with torch.autocast(DEVICE, torch.float16):
        ours = with_gradients(lambda x, w, bias: TYPED.declared(x, w, bias.half()))(x, w, bias)
    theirs = with_gradients(lambda x, w, bias: TYPED.declared(x.bfloat16(), w.bfloat16(), bias.half().float()))
    torch.testing.assert_close(ours, theirs(x, w, bias))
    with pytest.raises(TypeError, match="was given a tensor of type f32"):
        TYPED.declared(x, w, bias)


def test_autocast_narrows_only_the_factors_of_a_matrix_product() -> None:
    x, w, stream = floats(3, 4), floats(2, 4), floats(3, 2)
    with torch.autocast(DEVICE, torch.bfloat16):
        assert torch.equal(TYPED.residual(x, w, stream), TYPED.residual(x.bfloat16(), w.bfloat16(), stream))
        assert TYPED.residual(x, w, stream).dtype == torch.float32
        assert MODULE.layer(x, w).dtype == torch.bfloat16
        assert MODULE.layer(x.double(), w.double()).dtype == torch.double
        assert TYPED.norm(x.bfloat16(), w[0]).dtype == TYPED.norm(x, w[0]).dtype == torch.float32
        with torch.no_grad():
            assert MODULE.layer(x, w, out=torch.empty_like(stream)).dtype == torch.float32


def test_scalars_may_be_tensors_of_any_type_that_fits() -> None:
    x, w = CASES["layer"].inputs()
    for scale in torch.tensor(2), torch.tensor([2.0], device=DEVICE), torch.tensor(2.0, requires_grad=True):
        torch.testing.assert_close(MODULE.layer(x, w, scale), MODULE.layer(x, w, 2))
    with pytest.raises(TypeError, match=r"`scale` was given a tensor of shape \[2\]"):
        MODULE.layer(x, w, random(2))
    with pytest.raises(TypeError, match="`scale: f64` was given a tensor of type torch.complex64"):
        MODULE.layer(x, w, torch.tensor(1j, requires_grad=True))


def test_large_integers_pass_through_the_operator() -> None:
    source = "contraction f(X: u64[n], s: u64, r: f64) -> (Y: u64[n], Z: f64[]) { Y[n] = X[n] + s  Z[] = r }"
    zeros = torch.zeros(1, 1, dtype=torch.uint64)
    whole, real = torch.func.vmap(partial(einsmith.compile(source).f, s=2**64 - 1, r=10**30))(zeros)
    assert (whole.item(), real.item()) == (2**64 - 1, 1e30)


def test_a_scalar_of_zero_hides_a_nan_also_as_a_tensor() -> None:
    scaled = einsmith.compile("contraction f(s: f64, X: f64[n]) -> Y: f64[n] { Y[n] = s * X[n] + 1 }").f
    assert scaled(torch.zeros((), device=DEVICE, requires_grad=True), random(1) * torch.nan) == 1


def test_a_tensor_may_give_an_extent() -> None:
    x, three = random(9).requires_grad_(), torch.tensor(3, device=DEVICE)
    for step in three, 3.0:
        torch.testing.assert_close(*[with_gradients(partial(MODULE.pool, step=it))(x) for it in (step, 3)])
    assert MODULE.scatter(x.view(3, 3), torch.arange(3, device=DEVICE), v=three).shape == (3, 3)


@pytest.mark.parametrize("wrap", [lambda f: f, with_gradients, lambda f: torch.func.grad(lambda *xs: f(*xs).sum())])
def test_errors_name_what_the_user_wrote(wrap: Any) -> None:
    x, w = CASES["layer"].inputs(requires_grad=wrap is with_gradients)
    with pytest.raises(ValueError, match="`k` is 4 on axis 1 of `X`, but `k` is 3 on axis 1 of `W`"):
        wrap(MODULE.layer)(x, w[:, :3])
    with pytest.raises(TypeError, match="`W: f64.*was given a tensor of type f32"):
        wrap(MODULE.layer)(x, w.float())
    with pytest.raises(TypeError, match="expected a PyTorch tensor"):
        wrap(lambda x: MODULE.layer(x, [[1.0] * 4]))(x)


def test_out_tells_autograd_that_it_has_changed() -> None:
    x, out = random(2, 3).requires_grad_(), random(2, 3)
    loss = (x * out).sum()
    with torch.no_grad():
        assert MODULE.softmax(x, out=out) is out
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_the_cap_holds_for_the_gradient() -> None:
    source = "contraction f(A: f64[i, j], B: f64[j, k], C: f64[k, l]) -> Y: f64[i, l] {"
    chain = einsmith.compile(source + "Y[i, l] = sum[j, k](A[i, j] * B[j, k] * C[k, l]) }").f
    inputs = random(20, 20).requires_grad_(), random(20, 20), random(20, 20)
    capped = with_gradients(lambda *tensors: chain(*tensors, max_workspace=1500))
    torch.testing.assert_close(capped(*inputs), with_gradients(lambda a, b, c: a @ b @ c)(*inputs))
    with pytest.raises(ValueError, match="workspace"):
        # A GPU could fuse the two products.
        chain(*[it.cpu() for it in inputs], max_workspace=0)


@pytest.mark.parametrize("name", ["product", "layer", "scatter", "pool"])
def test_meta_tensors_give_shapes(name: str) -> None:
    inputs = CASES[name].inputs()
    outline, result = CASES[name].ours(*[it.to("meta") for it in inputs]), CASES[name].ours(*inputs)
    assert outline.is_meta and (outline.shape, outline.stride()) == (result.shape, result.stride())


def test_meta_tensors_are_refused_as_others_are() -> None:
    a, b = torch.empty(3, 1, device="meta"), torch.empty(2, 4, device="meta")
    assert einsmith.einsum("ij,kj", a, b).shape == (3, 2)
    for call in lambda: einsmith.einsum("ij,ij", a, b), lambda: einsmith.einsum("ii->", a), lambda: MODULE.layer(a, b):
        with pytest.raises(ValueError, match="extents|`k` is 1"):
            call()


@pytest.mark.parametrize("name", ["training", "transformer"])
def test_the_examples_train_as_pytorch_does(name: str) -> None:
    subprocess.run([sys.executable, Path(__file__).parents[1] / f"examples/{name}.py"], check=True)
