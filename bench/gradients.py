#!/usr/bin/env python3
"""Times a forward and a backward pass of some examples on a GPU, beside PyTorch, and checks their gradients.

    bench/gradients.py                              the table of docs/performance.md
    bench/gradients.py --filter causal --kernels    with the time of each kernel

Every side goes through PyTorch's autograd on the same tensors, inside a CUDA graph, and they take turns. A ratio above
1 means that einsmith is faster. Memory is the most that a step allocates, with its results and gradients. An error is
the largest |gradient - reference| / |reference| in the 2-norm, where the reference is PyTorch in float32. The exit
status is 1 if a gradient is wrong, or differs between two steps.
"""

import argparse
import functools
import re
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from lookups import contraction, normal
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_peer import Operation, Tensor, Timer

import einsmith

# Rounding a gradient and the factors of its products to bf16 gives about 4e-3.
LARGEST_ERROR = 1e-2
ROUNDS = 3


@dataclass
class Case:
    """An example with its inputs, the same in PyTorch, and the peers that are timed."""

    example: str
    inputs: list[Tensor]
    plain: Operation
    peers: dict[str, Operation]


def compiled(example: str, inputs: list[Tensor], plain: Operation) -> Case:
    return Case(example, inputs, plain, {"`torch.compile`": torch.compile(plain, dynamic=False)})


def attention(name: str, batch: int, heads: int, tokens: int, width: int) -> Case:
    def by(backend: SDPBackend) -> Operation:
        return sdpa_kernel(backend)(functools.partial(F.scaled_dot_product_attention, is_causal=name == "causal"))

    inputs = [normal(batch, heads, tokens, width) for _ in range(3)]
    peers = {"cuDNN": by(SDPBackend.CUDNN_ATTENTION), "FlashAttention-2": by(SDPBackend.FLASH_ATTENTION)}
    return Case(f"attention:{name}", inputs, by(SDPBackend.EFFICIENT_ATTENTION), peers)


def layer_norm(rows: int = 32768, width: int = 4096) -> Case:
    inputs = [normal(rows, width), normal(width), normal(width)]
    return compiled("norms:layer_norm", inputs, lambda x, gain, bias: F.layer_norm(x, x.shape[-1:], gain, bias))


def swiglu(tokens: int, d: int = 4096, h: int = 14336) -> Case:
    inputs = [normal(tokens, d), normal(h, d, scale=d**-0.5), normal(h, d, scale=d**-0.5)]
    return compiled("layers:swiglu", inputs, lambda x, gate, up: F.silu(x @ gate.T) * (x @ up.T))


def lora(d: int = 4096, r: int = 16) -> Case:
    inputs = [normal(d, d), normal(d, d, scale=d**-0.5), normal(r, d, scale=d**-0.5), normal(d, r, scale=r**-0.5)]
    return compiled("layers:lora", inputs, lambda x, w, a, b: x @ w.T + x @ a.T @ b.T)


def expert_layer(tokens: int = 8192, experts: int = 8, d: int = 4096, n: int = 14336) -> Case:
    def by(product: Operation) -> Operation:
        def layer(x: Tensor, gate: Tensor, up: Tensor, down: Tensor, routes: Tensor, weights: Tensor) -> Tensor:
            keys, order = routes.flatten().sort(stable=True)
            ends = torch.searchsorted(keys, torch.arange(experts, device="cuda"), right=True, out_int32=True)
            rows = x[order // 2]
            rows = product(F.silu(product(rows, gate.mT, ends)) * product(rows, up.mT, ends), down.mT, ends)
            return (rows[order.argsort()].view(tokens, 2, d) * weights.to(x.dtype)[..., None]).sum(1)

        return layer

    def in_turn(rows: Tensor, matrices: Tensor, ends: Tensor) -> Tensor:
        return torch.cat(list(map(torch.matmul, rows.tensor_split(ends[:-1].tolist()), matrices)))

    scores, routes = (torch.randn(tokens, experts) + torch.randn(experts) / 2).cuda().topk(2)
    matrices = [normal(experts, rows, terms, scale=terms**-0.5) for rows, terms in ((n, d), (n, d), (d, n))]
    inputs = [normal(tokens, d), *matrices, routes, scores.softmax(-1)]
    return Case("experts:expert_layer", inputs, by(in_turn), {"`_grouped_mm`": by(torch._grouped_mm)})


def cross_entropy(tokens: int, d: int, words: int = 128256) -> Case:
    def plain(h: Tensor, w: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy((h @ w.T).float(), labels, reduction="none")

    inputs = [normal(tokens, d), normal(words, d, scale=d**-0.5), torch.randint(words, (tokens,), device="cuda")]
    return compiled("embedding:cross_entropy", inputs, plain)


P = functools.partial
CASES: dict[str, Callable[[], Case]] = {
    **{f"{name} n=8192 d=128": P(attention, name, 2, 16, 8192, 128) for name in ("attention", "causal")},
    "attention n=2048 d=64": P(attention, "attention", 8, 32, 2048, 64),
    "causal n=1024 d=128": P(attention, "causal", 16, 16, 1024, 128),
    "layer_norm": layer_norm,
    **{f"swiglu t={tokens}": P(swiglu, tokens) for tokens in (4096, 16)},
    "lora": lora,
    "expert_layer": expert_layer,
    "cross_entropy t=8192 d=2048": P(cross_entropy, 8192, 2048),
    "cross_entropy t=16384 d=4096": P(cross_entropy, 16384, 4096),
}


def step(operation: Operation, inputs: list[Tensor], given: Tensor) -> tuple[Tensor, ...]:
    """The gradient of each float input."""
    with torch.enable_grad():
        leaves = [it.detach().requires_grad_(it.is_floating_point()) for it in inputs]
        return torch.autograd.grad(operation(*leaves), [it for it in leaves if it.requires_grad], given)


def megabytes(call: Callable[[], object]) -> float:
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    call()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def print_kernels(side: str, call: Callable[[], object]) -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    for kernel in profile.key_averages():
        if kernel.device_time_total:
            print(f"    {side}: {kernel.count} x {kernel.key[:60]}: {kernel.device_time_total:,.0f} us")


def measure(name: str, case: Case, timer: Timer, shows_kernels: bool) -> bool:
    """Prints a row for each peer, and says whether the gradients are right."""
    sides = {"einsmith": contraction(case.example), **case.peers}
    given = torch.randn_like(sides["einsmith"](*case.inputs))
    steps = {side: functools.partial(step, operation, case.inputs, given) for side, operation in sides.items()}
    found = steps["einsmith"]()
    wide = [it.float() if it.is_floating_point() else it for it in case.inputs]
    pairs = zip(found, step(case.plain, wide, given.float()), strict=True)
    error = max(float((own.float() - right).norm() / right.norm()) for own, right in pairs)
    repeats = all(map(torch.equal, found, steps["einsmith"]()))
    del found, wide, pairs

    def microseconds(side: str) -> float:
        return timer.microseconds_of(lambda: steps[side]()[0], [[]])

    rounds = zip(*[[microseconds(side) for side in sides] for _ in range(ROUNDS)], strict=True)
    times = dict(zip(sides, map(statistics.median, rounds), strict=True))
    memory = {side: megabytes(call) for side, call in steps.items()}
    for peer in case.peers:
        cells = [
            name,
            peer,
            f"{times[peer]:,.0f}",
            f"{times['einsmith']:,.0f}",
            f"{times[peer] / times['einsmith']:.2f}",
        ]
        cells += [f"{memory[peer]:,.0f}", f"{memory['einsmith']:,.0f}", f"{error:.1e}"]
        print(f"| {' | '.join(cells)} |{'' if repeats else ' other bits in a second step'}", flush=True)
    for side, call in steps.items() if shows_kernels else ():
        print_kernels(side, call)
    return error <= LARGEST_ERROR and repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--filter", default="", help="only the cases that this expression matches")
    parser.add_argument("--kernels", action="store_true", help="also print the time of each kernel of a step")
    options = parser.parse_args()
    einsmith.configure(specialize="always")
    timer, wrong = Timer(), []
    print(
        f"{timer.description}\n\n| Case | Peer | Its time, us | einsmith, us | Ratio | Its MB | einsmith's MB | Error |"
    )
    print("|---" * 8 + "|")
    for name in filter(re.compile(options.filter).search, CASES):
        torch.manual_seed(0)
        wrong += [] if measure(name, CASES[name](), timer, options.kernels) else [name]
    if wrong:
        sys.exit(f"wrong: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
