"""PyTorch's streams and graphs."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest

import einsmith

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("PyTorch sees no GPU", allow_module_level=True)


def integers(*shape, dtype=torch.float32):
    return torch.randint(-2, 3, shape, device="cuda").to(dtype)


def test_arrays_on_two_devices_are_refused():
    with pytest.raises(ValueError, match="are on cuda:0 and cpu"):
        einsmith.einsum("i,i", integers(3), torch.ones(3))


def test_a_call_follows_the_work_on_the_current_stream():
    a, b = integers(256, 64, dtype=torch.bfloat16), integers(64, 128, dtype=torch.bfloat16)
    late, expected = torch.zeros_like(a), a @ b
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # The first round loads the kernels and fills the stream's pool of memory, either of which may wait.
        for cycles in 1, 1_000_000_000:
            late.zero_()
            torch.cuda._sleep(cycles)
            result = einsmith.einsum("mk,kn->mn", late.copy_(a), b)
            has_waited = torch.cuda.current_stream().query()
            assert torch.equal(result, expected)
    assert not has_waited


def test_sixteen_threads_each_use_their_own_stream():
    def work(thread):
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(20):
                a, b = integers(100 + thread, 72, dtype=torch.half), integers(64, 72, dtype=torch.half)
                result = einsmith.einsum("mk,nk->mn", a, b).cpu()
                assert torch.equal(result.float(), a.cpu().float() @ b.cpu().float().T)

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))


# A capture that fails can break what follows it, so these come last.
@pytest.mark.parametrize("warm", [True, False])
def test_a_graph_replays_a_call_with_a_workspace(warm):
    a, b, c = integers(33, 40 + warm), integers(40 + warm, 50), integers(50, 7)
    if warm:
        einsmith.einsum("ij,jk,kl->il", a, b, c)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = einsmith.einsum("ij,jk,kl->il", a, b, c)
    for _ in range(2):
        a.copy_(integers(*a.shape))
        graph.replay()
        assert torch.equal(result, a @ b @ c)


def test_a_graph_replays_a_call_in_slices():
    a, b, c = (integers(200, 200) for _ in range(3))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        # The partial product alone has 160 kB.
        result = einsmith.einsum("ij,jk,kl->il", a, b, c, max_workspace=40_000)
    for _ in range(2):
        a.copy_(integers(*a.shape))
        graph.replay()
        assert torch.equal(result, a @ b @ c)


def test_a_graph_sorts_the_routes_that_it_finds_at_each_replay():
    signature = "(X: bf16[t, k], W: bf16[e, n, k], route: i64[t]) -> Y: f32[t, n]"
    experts = einsmith.compile(f"contraction f{signature} {{ Y[t, n] = sum[k](X[t, k] * W[route[t], n, k]) }}").f
    x, w = integers(3000, 64, dtype=torch.bfloat16), integers(8, 128, 64, dtype=torch.bfloat16)
    routes, graph = torch.zeros(3000, dtype=torch.int64, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = experts(x, w, routes)
    for used in 8, 3:
        routes.random_(used)
        graph.replay()
        assert torch.equal(result, torch.einsum("tk,tnk->tn", x.float(), w.float()[routes]))


def test_a_capture_specialises_and_its_kernel_outlives_all_that_is_forgotten():
    a, b = integers(77, 55), integers(55, 33)
    einsmith.einsum("ij,jk", a, b)
    graph, loaded = torch.cuda.CUDAGraph(), sum(einsmith.statistics().values())
    with torch.cuda.graph(graph):
        result = einsmith.einsum("ij,jk", a, b)
    assert sum(einsmith.statistics().values()) == loaded + 1
    square = einsmith.compile("contraction f(A: f32[m, n]) -> B: f32[m, n] { B[m, n] = A[m, n] * A[m, n] }").f
    other = torch.cuda.CUDAGraph()
    with torch.cuda.graph(other):
        squared = square(a)
    whole = integers(64, 64)
    for m, n, k in itertools.islice(itertools.product(range(1, 65), repeat=3), 100_000):
        einsmith.einsum(f"m{chr(0x4E00 + n * k)},{chr(0x4E00 + n * k)}n->mn", whole[:m, :k], whole[:k, :n])
    a.copy_(integers(*a.shape))
    graph.replay()
    other.replay()
    assert torch.equal(result, a @ b) and torch.equal(squared, a * a)
