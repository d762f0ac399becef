"""Networks and executors on a GPU."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from executor_cases import CASES, assert_close, network_cases

import einsmith

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("PyTorch sees no GPU", allow_module_level=True)


@pytest.mark.parametrize("cap", [None, 600e3])
def test_a_network_gives_the_result_of_the_cpu_and_can_be_captured(cap):
    network = network_cases.regular(50, 3, 5)
    expected = einsmith.einsum(network.subscripts, *network.operands())
    operands = [torch.as_tensor(operand, device="cuda") for operand in network.operands()]
    np.testing.assert_allclose(einsmith.einsum(network.subscripts, *operands, max_workspace=cap).item(), expected)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = einsmith.einsum(network.subscripts, *operands, max_workspace=cap)
    operands[0] *= 2
    graph.replay()
    np.testing.assert_allclose(result.item(), 2 * expected)


def test_tasks_take_strided_tensors_and_write_a_strided_out():
    a, b, whole = torch.randint(-2, 3, (3, 600, 1200), device="cuda").to(torch.bfloat16)
    a, b, out, gaps = a[:, 1::2], b[:, :600].T, whole[:, ::2], whole[:, 1::2].clone()
    with ThreadPoolExecutor(2) as pool:
        einsmith.einsum("ij,jk", a, b, out=out, executor=pool)
    assert torch.equal(out, (a.float() @ b.float()).bfloat16()) and torch.equal(whole[:, 1::2], gaps)


def test_dask_workers_compute_arrays_of_the_host_on_their_gpu():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(**options) as client:
        client.run(lambda: os.environ.update(EINSMITH_WORKER_DEVICE="cuda"))
        for name in "product", "network", "triples", "summary":
            call = CASES[name]()
            assert_close(result := call(executor=client), call())
            np.testing.assert_equal(call(executor=client), result)
        assert all(client.run(lambda: "libcuda" in open("/proc/self/maps").read()).values())  # noqa: SIM115
