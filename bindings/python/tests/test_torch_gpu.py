"""Training on a GPU: CUDA graphs, scalars on the device, and narrow types."""

from typing import Any

import pytest
from torch_cases import CASES, MODULE, loss_of, random, torch, with_gradients

if not torch.cuda.is_available():
    pytest.skip("PyTorch sees no GPU", allow_module_level=True)


@pytest.mark.filterwarnings("ignore:Synchronization debug mode")
def test_a_scalar_on_the_device_is_not_waited_for() -> None:
    x, w, scale = CASES["scalar"].inputs()
    expected = MODULE.layer(x, w, scale.item())
    torch.cuda.set_sync_debug_mode("error")
    try:
        result = MODULE.layer(x, w, scale)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(result, expected)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_trains_as_pytorchs_own_layer_does(dtype: Any) -> None:
    case = CASES["layer"]
    inputs = [(random(*shape, dtype=torch.float32) / 4).requires_grad_() for shape in [(100, 72), (40, 72)]]
    with torch.autocast("cuda", dtype):
        assert case.ours(*inputs).dtype == dtype
        ours = with_gradients(case.ours)(*inputs)
    torch.testing.assert_close(ours, with_gradients(case.theirs)(*inputs), rtol=0.02, atol=0.1)


# A capture that fails can break what follows it, so these come last.
@pytest.mark.parametrize("name", ["product", "layer", "softmax", "scalar", "scatter", "embed"])
def test_a_graph_replays_a_step_of_training(name: str) -> None:
    case, graph = CASES[name], torch.cuda.CUDAGraph()
    inputs = case.inputs(40, requires_grad=True)
    step = with_gradients(case.ours)
    # PyTorch asks for a first backward pass outside the capture.
    step(*case.inputs(40, requires_grad=True))
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        results = step(*inputs)
    for _ in range(2):
        others = case.inputs(40, requires_grad=True)
        for tensor, other in zip(inputs, others, strict=True):
            tensor.detach().copy_(other.detach())
        graph.replay()
        torch.testing.assert_close(results, with_gradients(case.theirs)(*others))


@pytest.mark.parametrize("name", ["product", "layer", "softmax"])
def test_torch_compile_captures_its_own_graphs(name: str) -> None:
    torch.compiler.reset()
    case, counters = CASES[name], torch._dynamo.utils.counters["inductor"]
    compiled, skipped = (
        torch.compile(loss_of(case.ours), fullgraph=True, mode="reduce-overhead"),
        counters["cudagraph_skips"],
    )
    for _ in range(4):
        torch.compiler.cudagraph_mark_step_begin()
        inputs = case.inputs(40, requires_grad=True)
        torch.testing.assert_close(
            torch.autograd.grad(compiled(*inputs), inputs), with_gradients(case.theirs)(*inputs)[1]
        )
    assert counters["cudagraph_skips"] == skipped
