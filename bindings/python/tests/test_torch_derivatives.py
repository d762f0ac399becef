"""Autograd, forward mode, `torch.func` and checkpoints."""

import itertools
from functools import partial
from typing import Any

import pytest
from torch_cases import CASES, DEVICE, MODULE, Case, assert_agree, cases, loss_of, random, torch, with_gradients

import einsmith

func = torch.func
forward_ad = torch.autograd.forward_ad


@cases(*CASES)
def test_results_and_gradients_are_pytorchs(case: Case) -> None:
    assert_agree(case, with_gradients, *case.inputs(requires_grad=True))


@cases("product", "diagonal", "softmax", "moments")
def test_two_orders_of_derivative_match_differences(case: Case) -> None:
    inputs = case.inputs(requires_grad=True)
    assert torch.autograd.gradcheck(case.ours, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(case.ours, inputs, check_fwd_over_rev=True, fast_mode=True)


@cases("product", "layer")
def test_every_nesting_of_the_two_modes_gives_the_second_derivative(case: Case) -> None:
    inputs = case.inputs()
    directions = case.inputs()

    def along(function: Any) -> Any:
        return lambda t: loss_of(function)(*[x + t * dx for x, dx in zip(inputs, directions, strict=True)])

    def forward(function: Any) -> Any:
        return lambda t: func.jvp(function, (t,), (torch.ones_like(t),))[1]

    t = random() / 10
    expected = func.grad(func.grad(along(case.theirs)))(t)
    for outer, inner in itertools.product([forward, func.grad], repeat=2):
        torch.testing.assert_close(outer(inner(along(case.ours)))(t), expected)


@cases("product")
def test_third_derivatives(case: Case) -> None:
    def third(function: Any) -> Any:
        def of_scale(t: Any) -> Any:
            return loss_of(function)(*[t * x for x in inputs])

        return func.grad(func.jacfwd(func.grad(of_scale)))

    inputs = case.inputs()
    assert_agree(case, third, random() / 10 + 1)


@cases("product", "diagonal", "scalar", "scatter")
def test_vmap_takes_any_axes_and_nests(case: Case) -> None:
    plain, batched, twice = case.inputs(), case.inputs(batch=(2,)), case.inputs(batch=(3, 2))
    assert_agree(case, lambda f: func.vmap(f, in_dims=-1), *[it.movedim(0, -1) for it in batched])
    only_last = (None,) * (len(plain) - 1) + (0,)
    assert_agree(case, lambda f: func.vmap(f, in_dims=only_last), *plain[:-1], batched[-1])
    outer = (1,) + (None,) * (len(plain) - 1)
    inner = twice[0], *case.inputs(batch=(3,))[1:]
    assert_agree(case, lambda f: func.vmap(func.vmap(f), in_dims=outer), *inner)


@cases("product", "layer")
def test_gradients_of_each_sample_and_of_a_batch(case: Case) -> None:
    first, *others = case.inputs(batch=(2,), requires_grad=True)[0], *case.inputs(requires_grad=True)[1:]
    axes = (0,) + (None,) * len(others)
    assert_agree(case, lambda f: func.vmap(func.grad(loss_of(f), len(others)), axes), first.detach(), *others)
    assert_agree(case, lambda f: with_gradients(func.vmap(f, axes)), first, *others)


@pytest.mark.parametrize("name", ["product", "softmax"])
def test_jacobians_and_hessians(name: str) -> None:
    case = CASES[name]
    for transform in func.jacrev, func.jacfwd, lambda f: func.hessian(loss_of(f)):
        assert_agree(case, transform, *case.inputs())
    for strategy in "reverse-mode", "forward-mode":
        jacobian = partial(torch.autograd.functional.jacobian, vectorize=True, strategy=strategy)
        assert_agree(case, lambda f, jacobian=jacobian: partial(jacobian, f), case.inputs())


@cases("product", "layer")
def test_a_vjp_may_be_used_after_its_transform(case: Case) -> None:
    assert_agree(
        case, lambda f: lambda *xs: func.vjp(loss_of(f), *xs)[1](torch.ones_like(xs[0].real.sum())), *case.inputs()
    )


@pytest.mark.parametrize("reentrant", [True, False])
@cases("product", "softmax")
def test_checkpoints(case: Case, reentrant: bool) -> None:
    from torch.utils.checkpoint import checkpoint

    inputs = case.inputs(requires_grad=True)
    checkpoint(loss_of(case.ours), *inputs, use_reentrant=reentrant).backward()
    torch.testing.assert_close([it.grad for it in inputs], with_gradients(case.theirs)(*inputs)[1])


@pytest.mark.parametrize("name", ["product", "layer"])
def test_an_input_that_needs_no_gradient_costs_none(name: str) -> None:
    from torch.utils._python_dispatch import TorchDispatchMode

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
            results = operator(*arguments, **named or {})
            if operator.namespace == "einsmith":
                shapes.extend(it.shape for it in (results if isinstance(results, list) else [results]))
            return results

    (x, w), shapes = CASES[name].inputs(), []
    loss = CASES[name].ours(x, w.requires_grad_()).sum()
    with Recorder():
        loss.backward()
    assert shapes == [w.shape]


def test_what_a_gradient_does_not_read_is_not_saved() -> None:
    linear = einsmith.compile("contraction f(X: f64[m, k], W: f64[k]) -> Y: f64[m] { Y[m] = sum[k](X[m, k] * W[k]) }").f
    for function in linear, partial(einsmith.einsum, "mk,k"):
        x, w, saved = random(3, 4).requires_grad_(), random(4), []
        with torch.autograd.graph.saved_tensors_hooks(lambda it, saved=saved: saved.append(it) or it, lambda it: it):
            y = function(x, w)
        assert len(saved) == 1 and saved[0] is w
        y.mul_(2).sum().backward()
        torch.testing.assert_close(x.grad, 2 * w.expand(3, 4))


def test_a_column_major_result_may_be_changed_in_place() -> None:
    x = random(3, 2).requires_grad_()
    y = CASES["scatter"].ours(x)
    assert y.stride() == (1, 4)
    torch.testing.assert_close(torch.autograd.grad(y.mul_(3).sum(), x)[0], 6 * x)


def test_only_some_results_need_a_gradient() -> None:
    x = random(3, 4).requires_grad_()
    centre, best, spread = MODULE.moments(x)
    assert torch.equal(best, x.argmax(1)) and not best.requires_grad
    for ours, theirs in (centre, x.mean(1)), (spread, x.var(1, correction=0)):
        torch.testing.assert_close(*[torch.autograd.grad(it.sum(), x, retain_graph=True) for it in (ours, theirs)])


@pytest.mark.parametrize("name", ["product", "layer"])
def test_empty_tensors_have_gradients(name: str) -> None:
    assert_agree(CASES[name], with_gradients, *CASES[name].inputs(n=0, requires_grad=True))


def test_a_gradient_that_is_known_to_be_zero_has_no_memory() -> None:
    x = random(3).requires_grad_()
    einsmith.einsum("i,i->i", x, x).sgn().sum().backward()
    assert not x.grad.any()


def test_out_refuses_a_gradient_and_passes_a_tangent_on() -> None:
    (x, w), (dx, _) = CASES["layer"].inputs(), CASES["layer"].inputs()
    for function in MODULE.layer, partial(einsmith.einsum, "mk,nk"):
        with pytest.raises(NotImplementedError, match="`out` has no gradient"):
            function(x.clone().requires_grad_(), w, out=random(3, 2))
        with forward_ad.dual_level():
            out = function(forward_ad.make_dual(x, dx), w, out=random(3, 2))
            results = tuple(forward_ad.unpack_dual(out))
        torch.testing.assert_close(results, func.jvp(function, (x, w), (dx, 0 * w)))


def test_a_scalar_with_a_derivative_is_never_read_as_a_number() -> None:
    slope = random()
    with pytest.raises(TypeError, match="needs a derivative"):
        MODULE.ramp(slope.clone().requires_grad_(), n=3)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(slope, torch.ones_like(slope))
        with pytest.raises(TypeError, match="needs a derivative"):
            MODULE.ramp(dual, n=3)
        ramp = MODULE.ramp(dual, out=torch.empty(3, dtype=torch.double, device=DEVICE))
        assert forward_ad.unpack_dual(ramp).tangent.tolist() == [0, 1, 2]


def test_ignored_rows_leak_no_nan_into_a_second_derivative() -> None:
    f = einsmith.compile("""contraction f(H: f64[t, d], W: f64[v, d], y: i64[t]) -> loss: f64[] {
        let L[t, v] = sum[d](H[t, d] * W[v, d])
        loss[] = mean[t if y[t] != -100](logsumexp[v](L[t, v]) - L[t, y[t]])
    }""").f
    h, w = (torch.randn(rows, 4, dtype=torch.float64, device=DEVICE) for rows in (3, 5))
    y = torch.tensor([1, -100, 4], device=DEVICE)
    found = torch.autograd.functional.vhp(lambda w: f(h.where(y[:, None] >= 0, torch.nan), w, y), w, w)
    right = torch.autograd.functional.vhp(lambda w: torch.nn.functional.cross_entropy(h @ w.T, y), w, w)
    torch.testing.assert_close(found, right)
