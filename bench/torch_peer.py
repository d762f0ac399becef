"""PyTorch's side of compare.py: each workload as a PyTorch user would write it, timed as `einsmith bench` times."""

import json
import math
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeAlias

import torch

Workload = dict[str, Any]
Tensor: TypeAlias = torch.Tensor
Operation = Callable[..., Tensor]
# What makes one set of inputs, and the operation on such a set.
Peer = tuple[Callable[[], list[Tensor]], Operation]

DTYPES = {
    "f64": torch.float64,
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "c64": torch.complex64,
    "c128": torch.complex128,
}
# These are the values of src/measure/harness, with times in seconds.
SHORTEST_PAUSE, SHORTEST_REPLAY, LONGEST_REPLAY, ALL_REPLAYS = 1e-3, 2e-3, 0.05, 0.06
ROTATED_BYTES, MOST_LAUNCHES, FEWEST_REPLAYS, MOST_REPLAYS = 150e6, 1024, 3, 11


def normal(workload: Workload, indices: str, dtype: torch.dtype) -> Tensor:
    """A row-major tensor of normal random values, with an axis for each letter."""
    return torch.randn([workload["sizes"][index] for index in indices], dtype=dtype, device="cuda")


def in_bf16(workload: Workload, *operands: str) -> Callable[[], list[Tensor]]:
    return lambda: [normal(workload, indices, torch.bfloat16) for indices in operands]


def einsum(workload: Workload) -> Peer:
    subscripts, dtype = workload["einsum"], DTYPES[workload.get("dtype", "f32")]
    operands = subscripts.split("->")[0].split(",")
    return (
        lambda: [normal(workload, indices, dtype) for indices in operands],
        lambda *tensors: torch.einsum(subscripts, *tensors).contiguous(),
    )


def linear_gelu(workload: Workload) -> Peer:
    return (
        in_bf16(workload, "mk", "nk", "n"),
        lambda x, w, bias: torch.nn.functional.gelu(torch.nn.functional.linear(x, w, bias)),
    )


def gemm_tn(workload: Workload) -> Peer:
    """PyTorch is row-major, so each column-major matrix is held as its transpose."""
    sizes, scalars = workload["sizes"], workload["scalars"]

    def padded(name: str, rows: str) -> Tensor:
        whole = torch.randn(sizes[rows], workload["strides"][name][1], dtype=torch.float64, device="cuda")
        return whole[:, : sizes["k"]]

    return (
        lambda: [padded("A", "m"), padded("B", "n"), normal(workload, "nm", torch.float64)],
        lambda a, b, c: torch.addmm(c, b, a.t(), alpha=scalars["alpha"], beta=scalars["beta"]),
    )


def product_f8(workload: Workload) -> Peer:
    one = torch.ones((), dtype=torch.float32, device="cuda")
    return (
        lambda: [normal(workload, indices, torch.float32).to(torch.float8_e4m3fn) for indices in ("mk", "nk")],
        lambda a, b: torch._scaled_mm(a, b.t(), scale_a=one, scale_b=one, out_dtype=torch.bfloat16),
    )


def product_i8(workload: Workload) -> Peer:
    def integers(indices: str) -> Tensor:
        return (normal(workload, indices, torch.float32) * 8).round().to(torch.int8)

    return lambda: [integers("mk"), integers("nk")], lambda a, b: torch._int_mm(a, b.t())


def product_tf32(workload: Workload) -> Peer:
    return lambda: [normal(workload, indices, torch.float32) for indices in ("mk", "nk")], lambda a, b: a @ b.t()


def conv(workload: Workload) -> Peer:
    """The permuted views are what PyTorch calls channels-last."""
    return (
        lambda: [normal(workload, indices, torch.float16).permute(0, 3, 1, 2) for indices in ("nhwc", "frsc")],
        lambda image, filters: torch.nn.functional.conv2d(image, filters, padding=1),
    )


PEERS = {peer.__name__: peer for peer in (einsum, linear_gelu, gemm_tn, product_f8, product_i8, product_tf32, conv)}


def copies_to_rotate(inputs: list[Tensor]) -> int:
    """How many copies of the inputs leave nothing in the caches. On the CPU, the caches stay warm."""
    wanted = ROTATED_BYTES if inputs[0].is_cuda else 1
    return min(math.ceil(wanted / sum(tensor.nbytes for tensor in inputs)), MOST_LAUNCHES)


def floor_bandwidth(device: str = "cuda") -> float:
    """The bytes a second of einsmith's floor on `device`, as it explains a large copy."""
    command = f"-m einsmith explain --einsum i->i --size i=100000000 --device {device} --json"
    report = json.loads(subprocess.run([sys.executable, *command.split()], check=True, stdout=subprocess.PIPE).stdout)
    return float(report["bytes"] / report["floor_seconds"])


def select(device: str) -> str:
    """Makes einsmith's `device` the current one, and gives PyTorch's name for that, which is `cuda` for AMD too."""
    vendor, _, number = device.partition(":")
    if vendor == "cpu":
        return "cpu"
    if vendor != ("hip" if torch.version.hip else "cuda") or not torch.cuda.is_available():
        raise ValueError(f"PyTorch {torch.__version__} finds no device `{device}`")
    torch.cuda.set_device(int(number or 0))
    return "cuda"


class Timer:
    """Times workloads on one stream, which graph capture needs to be other than the default one.

    Its events are nodes of the graph, so the time leaves out the host's start of a replay. With `outer_events` they are
    recorded around the replay, as they must be on ROCm, where most releases of PyTorch refuse such nodes.
    """

    def __init__(self, outer_events: bool = False) -> None:
        torch.manual_seed(0)
        # On ROCm this would ask MIOpen for an exhaustive search.
        torch.backends.cudnn.benchmark = not torch.version.hip
        self.stream = torch.cuda.Stream()
        self.outer_events = outer_events or bool(torch.version.hip)
        external = {} if self.outer_events else {"external": True}
        self.start, self.end = (torch.cuda.Event(enable_timing=True, **external) for _ in range(2))
        self.description = f"PyTorch {torch.__version__} on {torch.cuda.get_device_name()}"

    def microseconds(self, workload: Workload, copies: int, launches: int, replays: int) -> float:
        """The median time of one call, over replays of a graph of `launches` calls on `copies` sets of inputs."""
        name = workload.get("peer", "einsum")
        torch.backends.cuda.matmul.allow_tf32 = name == "product_tf32"
        # The last workload's graph had a memory pool of its own, which nothing else can use.
        torch.cuda.empty_cache()
        with torch.cuda.stream(self.stream), torch.no_grad():
            make_inputs, operation = PEERS[name](workload)
            inputs = [make_inputs() for _ in range(copies)]
            return self.seconds(self.capture(operation, inputs, launches), replays) / launches * 1e6

    def microseconds_of(self, operation: Operation, inputs: list[list[Tensor]]) -> float:
        """The same, with the counts that `einsmith bench` would choose for a call of this length.

        einsmith's own counts would hold a peer that is many times slower at full power for that much longer.
        """
        # Another stream made the inputs.
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream), torch.no_grad():
            rough = self.seconds(self.capture(operation, inputs, 1), 1)
            copies = min(math.ceil(LONGEST_REPLAY / rough), len(inputs))
            launches = copies * min(math.ceil(SHORTEST_REPLAY / (rough * copies)), MOST_LAUNCHES // copies)
            replays = min(max(int(ALL_REPLAYS / (rough * launches)), FEWEST_REPLAYS), MOST_REPLAYS) | 1
            return self.seconds(self.capture(operation, inputs[:copies], launches), replays) / launches * 1e6

    def seconds(self, graph: Any, replays: int) -> float:
        self.replay(graph)
        return statistics.median(self.replay(graph) for _ in range(replays))

    def capture(self, operation: Operation, inputs: list[list[Tensor]], launches: int) -> Any:
        # The libraries choose an algorithm and allocate their workspace in the first call, which cannot be captured.
        operation(*inputs[0])
        self.stream.synchronize()
        # A graph allocates from a pool of its own, and cannot take back what that call has left in the cache.
        torch.cuda.empty_cache()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        try:
            with nullcontext() if self.outer_events else self.between_events():
                for launch in range(launches):
                    operation(*inputs[launch % len(inputs)])
        finally:
            graph.capture_end()
        return graph

    @contextmanager
    def between_events(self) -> Iterator[None]:
        self.start.record(self.stream)
        yield
        self.end.record(self.stream)

    def replay(self, graph: Any) -> float:
        """Seconds for one replay. A pause as long follows, because a card held at full power slows down."""
        with self.between_events() if self.outer_events else nullcontext():
            graph.replay()
        self.stream.synchronize()
        seconds = float(self.start.elapsed_time(self.end)) / 1e3
        time.sleep(max(seconds, SHORTEST_PAUSE))
        return seconds


class HostTimer:
    """Stands in for `Timer` on the CPU, with the wall clock."""

    description = f"PyTorch {torch.__version__} on the CPU"

    def microseconds_of(self, operation: Operation, inputs: list[list[Tensor]]) -> float:
        operation(*inputs[0])
        return statistics.median(timeit.repeat(lambda: operation(*inputs[0]), number=1, repeat=MOST_REPLAYS)) * 1e6
