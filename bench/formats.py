#!/usr/bin/env python3
"""Times and checks the layers of examples/eight_bits.contraction, `precision split` and `precision three` on a GPU.

    bench/formats.py                  the table of docs/performance.md
    bench/formats.py --filter split

Each case and its peers are called from Python, inside a CUDA graph. A ratio above 1 means that einsmith is faster. An
error is |result - reference| / |reference| in the 2-norm, where the reference is PyTorch's product in 64 bits. The exit
status is 1 if a result has over twice the error of its first peer.
"""

import argparse
import functools
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from quantized import DENSE, microseconds
from torch_peer import Operation, Tensor, Timer, floor_bandwidth

import einsmith

LAYERS = einsmith.load(Path(__file__).parent.parent / "examples" / "eight_bits.contraction")
# The reference's own rounding reaches this, so smaller errors cannot be ranked.
NEGLIGIBLE_ERROR = 1e-14


@dataclass
class Case:
    ours: Operation
    peers: dict[str, Operation]
    inputs: list[Tensor]
    reference: Tensor


def int8(tokens: int) -> Case:
    def plain(x: Tensor, w: Tensor, scales: Tensor) -> Tensor:
        return (torch.nn.functional.linear(x, w.to(x.dtype)) * scales).to(x.dtype)

    n, k = DENSE
    inputs = [torch.randn(tokens, k).bfloat16(), torch.randint(-127, 128, (n, k), dtype=torch.int8), torch.rand(n) / 99]
    peers = {"PyTorch": plain, "`torch.compile`": torch.compile(plain, dynamic=False)}
    return Case(LAYERS.int8, peers, inputs, plain(*(tensor.double() for tensor in inputs)))


def fp8_blocks(t: int, n: int, k: int) -> Case:
    def cublas(x: Tensor, w: Tensor, p: Tensor, q: Tensor) -> Tensor:
        return torch._scaled_mm(x, w.T, p, q.T, out_dtype=torch.bfloat16)

    x, w = (torch.randn(rows, k).to(torch.float8_e4m3fn) for rows in (t, n))
    p, q = torch.rand(k // 128, t).T + 0.5, torch.rand(n // 128, k // 128) + 0.5
    weights = w.double() * q.repeat_interleave(128, 0).repeat_interleave(128, 1)
    reference = x.double() * p.repeat_interleave(128, 1) @ weights.T
    return Case(LAYERS.fp8_blocks, {"cuBLAS": cublas}, [x, w, p, q], reference)


def square(dtype: torch.dtype, precision: str) -> Case:
    a, b = torch.randn(2, 4096, 4096, dtype=dtype)
    product, wide = functools.partial(einsmith.einsum, "mk,kn->mn"), torch.promote_types(dtype, torch.float64)
    peers: dict[str, Operation] = {"cuBLAS": torch.matmul, "einsmith without it": product}
    return Case(functools.partial(product, precision=precision), peers, [a, b], a.to(wide) @ b.to(wide))


CASES: dict[str, Callable[[], Case]] = {
    "int8 t=16": lambda: int8(16),
    "int8 t=2048": lambda: int8(2048),
    "fp8_blocks": lambda: fp8_blocks(4096, 7168, 2048),
    "split f32": lambda: square(torch.float32, "split"),
    "split c64": lambda: square(torch.complex64, "split"),
    "three c128": lambda: square(torch.complex128, "three"),
}


def measure(name: str, case: Case, timer: Timer, bandwidth: float) -> bool:
    """Prints a row for each peer, and says whether the result is right."""

    def of(operation: Operation) -> tuple[float, float]:
        difference = operation(*case.inputs).to(case.reference.dtype) - case.reference
        return microseconds(timer, operation, case.inputs), float(difference.norm() / case.reference.norm())

    (own, error), peers = of(case.ours), {label: of(peer) for label, peer in case.peers.items()}
    floor = sum(tensor.nbytes for tensor in (*case.inputs, case.ours(*case.inputs))) / bandwidth * 1e6
    for label, (theirs, their_error) in peers.items():
        cells = [name, f"{own:,.1f}", f"{floor / own:.2f}", label, f"{theirs:,.1f}", f"{theirs / own:.2f}"]
        print(f"| {' | '.join(cells)} | {error:.1e} | {their_error:.1e} |", flush=True)
    return error <= max(2 * next(iter(peers.values()))[1], NEGLIGIBLE_ERROR)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--filter", default="", help="only the cases that this expression matches")
    options = parser.parse_args()
    einsmith.configure(specialize="always")
    torch.set_default_device("cuda")
    timer, bandwidth = Timer(), floor_bandwidth()
    print(f"{timer.description}\n")
    print("| Case | einsmith, us | Of the memory floor | Peer | Its time, us | Ratio | Error | Its error |")
    print("|---" * 8 + "|")
    chosen = [name for name in CASES if re.search(options.filter, name)]
    if wrong := [name for name in chosen if not measure(name, CASES[name](), timer, bandwidth)]:
        sys.exit(f"wrong: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
