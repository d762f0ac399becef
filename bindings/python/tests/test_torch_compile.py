"""`torch.compile`, `torch.export` and the operators that they record."""

import io
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import numpy
import pytest
from torch_cases import CASES, DEVICE, MODULE, SOURCE, Case, assert_agree, cases, loss_of, random, torch, with_gradients

import einsmith.torch

func = torch.func
aot_autograd = pytest.importorskip("torch._dynamo.backends.common").aot_autograd
make_boxed_func = pytest.importorskip("functorch.compile").make_boxed_func


@pytest.fixture(autouse=True)
def fresh_compiler() -> Iterator[None]:
    """Makes compiling twice an error. PyTorch's cache of traced gradients would hide a change to einsmith's."""
    torch.compiler.reset()
    with (
        torch._dynamo.config.patch(error_on_recompile=True),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        yield


def whole(function: Any, backend: Any = "aot_eager") -> Any:
    return torch.compile(lambda *inputs: function(*inputs), fullgraph=True, dynamic=True, backend=backend)


def assert_trains_at_any_size(case: Case, backend: str) -> None:
    compiled = case._replace(ours=whole(case.ours, backend))
    for n in 7, 10, 13:
        assert_agree(compiled, with_gradients, *case.inputs(n, requires_grad=True))


@cases(*CASES)
def test_one_graph_trains_at_any_size(case: Case) -> None:
    assert_trains_at_any_size(case, "aot_eager")


@cases()
def test_inductor_trains_at_any_size(case: Case) -> None:
    assert_trains_at_any_size(case, "inductor")


def test_inductor_takes_numbers_extents_and_column_major_results() -> None:
    # With no operation of PyTorch's own, it has no C++ to compile.
    def step(x: Any, w: Any, ids: Any) -> Any:
        return MODULE.scatter(MODULE.layer(x, w, x.shape[0] ** -0.5), ids, v=x.shape[0] + 1)

    compiled = whole(step, "inductor")
    for n in 7, 10:
        inputs = random(n, 4).requires_grad_(), random(2, 4), torch.arange(n, device=DEVICE) % 3
        torch.testing.assert_close(with_gradients(compiled)(*inputs), with_gradients(step)(*inputs))


def test_a_float_may_change_between_calls() -> None:
    compiled, (x, w) = whole(MODULE.layer), CASES["layer"].inputs(requires_grad=True)
    with torch._dynamo.config.patch(error_on_recompile=False):
        for scale in 0.1, 0.2, 0.3:
            results = compiled(x, w, scale), (scale * x @ w.T).tanh()
            torch.testing.assert_close(*[(it, torch.autograd.grad(it.sum(), w)) for it in results])


def test_a_first_call_may_be_compiled() -> None:
    script = f"""if True:
        import einsmith, torch
        module = einsmith.compile({SOURCE!r})
        class Model(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layer, self.module, self.w = module.layer, module, torch.nn.Parameter(torch.ones(2, 4).double())
            def forward(self, x):
                return self.module.softmax(self.layer(x, W=self.w)) + module.layer(x, self.w, scale=2)
        torch._dynamo.config.error_on_recompile = True
        model = Model()
        compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
        for n in 3, 5, 6:
            x = torch.randn(n, 4).double()
            torch.testing.assert_close(*[torch.autograd.grad(f(x).square().sum(), model.w) for f in (compiled, model)])
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("transform", ["grad", "jvp", "samples", pytest.param("hessian", marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", ["product", "layer"])
def test_transforms_inside_a_graph(name: str, transform: str) -> None:
    def transformed(function: Any) -> Any:
        return {
            "grad": func.grad(loss_of(function), (0, 1)),
            "jvp": lambda x, w: func.jvp(function, (x, w), (x.cos(), w.cos())),
            "samples": lambda x, w: func.vmap(func.grad(loss_of(function), 1), (0, None))(x[:, None], w),
            "hessian": func.hessian(loss_of(function)),
        }[transform]

    case, inputs = CASES[name], CASES[name].inputs()
    compiled = torch.compile(transformed(case.ours), fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(*inputs), transformed(case.theirs)(*inputs))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("name", ["product", "layer"])
def test_forward_mode_inside_a_graph(name: str, backend: str) -> None:
    def tangent(function: Any, x: Any, w: Any) -> Any:
        with torch.autograd.forward_ad.dual_level():
            return torch.autograd.forward_ad.unpack_dual(function(torch.autograd.forward_ad.make_dual(x, x + 1), w))[1]

    case, inputs = CASES[name], CASES[name].inputs()
    compiled = torch.compile(tangent, fullgraph=True, backend=backend)
    torch.testing.assert_close(compiled(case.ours, *inputs), tangent(case.theirs, *inputs))


def test_a_checkpoint_inside_a_graph() -> None:
    case = CASES["softmax"]
    compiled = whole(lambda x: torch.utils.checkpoint.checkpoint(case.ours, x, use_reentrant=False))
    assert_agree(case._replace(ours=compiled), with_gradients, *case.inputs(requires_grad=True))


@pytest.mark.filterwarnings("error:Dynamo does not know")
def test_backward_may_break_a_graph() -> None:
    case = CASES["layer"]
    x, w = case.inputs(requires_grad=True)
    loss = loss_of(case.ours)(x, w)
    torch.compile(lambda: loss.backward(), backend="aot_eager")()
    torch.testing.assert_close((x.grad, w.grad), with_gradients(case.theirs)(x, w)[1])


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_autocast_inside_and_around_a_graph(mode: Any) -> None:
    x, w = random(3, 4).float(), random(2, 4).float()
    with mode():
        assert whole(torch.autocast(DEVICE, torch.bfloat16)(MODULE.layer))(x, w).dtype == torch.bfloat16
        torch.compiler.reset()
        with torch.autocast(DEVICE, torch.bfloat16):
            assert whole(MODULE.layer)(x, w).dtype == torch.bfloat16


def test_out_and_numpys_scalars_inside_a_graph() -> None:
    def step(x: Any, w: Any) -> Any:
        ramp = MODULE.ramp(2.0, out=x.new_empty(x.shape[0]))
        product = einsmith.einsum("mk,nk", x, w, out=x.new_empty(x.shape[0], 2))
        return ramp, product, MODULE.layer(x, w, numpy.sqrt(2.0), max_workspace=1e6)

    compiled = whole(step)
    for n in 5, 7:
        inputs = CASES["layer"].inputs(n)
        torch.testing.assert_close(compiled(*inputs), step(*inputs))


def test_a_graph_checks_extents_that_it_was_not_traced_with() -> None:
    source = "contraction top(X: f64[n]) -> Y: f64[p] where w = 2 { Y[p] = exp(max[w](X[p + w])) }"
    top = einsmith.compile(source).top
    compiled = whole(lambda x, like: top(x, p=like.shape[0]))
    compiled(random(9).requires_grad_(), random(5))
    with pytest.raises(ValueError, match="else"):
        compiled(random(4).requires_grad_(), random(5))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_model_is_saved_and_trains(strict: bool) -> None:
    class Model(torch.nn.Module):
        def forward(self, x: Any, w: Any) -> Any:
            y = MODULE.layer(einsmith.einsum("mk,k->mk", x, w[0]), w)
            return MODULE.scatter(y, torch.arange(x.shape[0], device=x.device) % 2, v=x.shape[0] + 1)

    shapes = {"x": {0: torch.export.Dim("rows")}, "w": None}
    saved = io.BytesIO()
    torch.export.save(
        torch.export.export(Model(), CASES["layer"].inputs(), dynamic_shapes=shapes, strict=strict), saved
    )
    loaded, inputs = torch.export.load(saved), CASES["layer"].inputs(6, requires_grad=True)
    for program in loaded, loaded.run_decompositions():
        torch.testing.assert_close(with_gradients(program.module())(*inputs), with_gradients(Model())(*inputs))


def test_the_operators_pass_opcheck() -> None:
    x, w = CASES["layer"].inputs(requires_grad=True)
    ids = torch.tensor([1, 0, 1], device=DEVICE)
    operators = torch.ops.einsmith
    torch.library.opcheck(operators.einsum, ("mk,nk->mn", [x, w]), {"max_workspace": 10**6})
    torch.library.opcheck(operators.contraction, (SOURCE, "layer", [x, w], "scale", [], [0.25]))
    torch.library.opcheck(operators.contraction, (SOURCE, "moments", [x]))
    torch.library.opcheck(operators.program, (SOURCE.partition("contraction embed")[0], [x, ids], "v", [2]))


def test_the_precision_reaches_every_product_of_a_gradient():
    said = []

    def record(graph, _):
        said.extend(node.kwargs.get("precision") for node in graph.graph.nodes if "einsmith" in str(node.target))
        return make_boxed_func(graph)

    def product(a, b):
        return einsmith.einsum("ij,kj->ik", a, b, precision=["three", "split"])

    a, b = (torch.ones(rows, 8, device=DEVICE, requires_grad=True) for rows in (5, 4))
    whole(product, aot_autograd(fw_compiler=record))(a, b).sum().backward()
    assert said == ["split three"] * 3
    assert a.grad.eq(4).all()
