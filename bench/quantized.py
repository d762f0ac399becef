#!/usr/bin/env python3
"""Times the layers of examples/quantized.contraction on a GPU, beside cuBLAS on bf16 weights, and checks them.

    bench/quantized.py                                        the table of docs/performance.md
    bench/quantized.py --filter 'int4 t=16$' --schedule 'split_k(2)'
    bench/quantized.py --device cpu --shrink 32               a trial of the script itself

Both are called from Python, inside a CUDA graph, on enough copies of the weights that none stays in the cache. The
floor is the time to read the inputs and write the result once. A ratio above 1 means that einsmith is faster. An error
is |result - reference| / |reference| in the 2-norm, where the reference is PyTorch's float32 product with the decoded
weights. The exit status is 1 if a result is wrong, or differs between two calls.
"""

import argparse
import functools
import itertools
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch_peer import HostTimer, Operation, Tensor, Timer, copies_to_rotate, floor_bandwidth

import einsmith

SOURCE = Path(__file__).parent.parent / "examples" / "quantized.contraction"
# The two sides of a dense layer's matrix.
DENSE = (28672, 8192)
TOKENS = (1, 4, 16, 2048)
# The experts of gpt-oss-20b's first projection, and the two sides of each. A token makes four rows.
EXPERTS = (32, 5760, 2880)
ROWS = (64, 8192)
E2M1 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0, -0.0, -0.5, -1.0, -1.5, -2.0, -3.0, -4.0, -6.0)
# Rounding the weights and the result to bf16 gives about 3e-3.
LARGEST_ERROR = 8e-3


@dataclass
class Weights:
    """The tensors of a checkpoint, the float32 matrices [..., n, k] that they stand for, and the activations' type."""

    stored: list[Tensor]
    decoded: Tensor
    dtype: torch.dtype = torch.bfloat16


def random_bytes(*shape: int) -> Tensor:
    return torch.randint(256, shape, dtype=torch.uint8)


def random_words(rows: int, columns: int) -> Tensor:
    return random_bytes(rows, 4 * columns).view(torch.int32)


def random_scales(*shape: int, dtype: torch.dtype) -> Tensor:
    return ((torch.rand(shape) + 0.5) / 64).to(dtype)


def codes(packed: Tensor) -> Tensor:
    """The 4-bit codes along the last axis, low bits first."""
    pairs = packed.contiguous().view(torch.uint8)
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)


def floats(packed: Tensor) -> Tensor:
    return torch.tensor(E2M1)[codes(packed).int()]


def int4(n: int, k: int) -> Weights:
    words, scales = random_words(n, k // 8), random_scales(n, k // 128, dtype=torch.bfloat16)
    return Weights([words, scales], (codes(words).float() - 8) * scales.repeat_interleave(128, 1))


def gptq(n: int, k: int, act_order: bool = False) -> Weights:
    words, zeros = random_words(k // 8, n), random_words(k // 128, n // 8)
    scales, groups = random_scales(k // 128, n, dtype=torch.float16), (torch.randperm if act_order else torch.arange)(k)
    groups = (groups // 128).int()
    decoded = (codes(words.T).float() - (codes(zeros) + 1)[groups].T) * scales[groups].T
    return Weights([words, zeros, scales, *[groups] * act_order], decoded, torch.float16)


def awq(n: int, k: int) -> Weights:
    words, zeros = random_words(k, n // 8), random_words(k // 128, n // 8)
    scales = random_scales(k // 128, n, dtype=torch.float16)
    levels, points = (
        codes(it).unflatten(1, (-1, 8))[..., [0, 4, 1, 5, 2, 6, 3, 7]].flatten(1) for it in (words, zeros)
    )
    decoded = (levels.float() - points.repeat_interleave(128, 0)) * scales.repeat_interleave(128, 0)
    return Weights([words, zeros, scales], decoded.T, torch.float16)


def mxfp4(*shape: int) -> Weights:
    blocks = random_bytes(*shape[:-1], shape[-1] // 32, 16)
    scales = torch.randint(119, 124, blocks.shape[:-1], dtype=torch.uint8)
    return Weights([blocks, scales], (floats(blocks) * torch.exp2(scales.float() - 127)[..., None]).flatten(-2))


def nvfp4(n: int, k: int) -> Weights:
    pairs, scales = random_bytes(n, k // 2), (torch.rand(n, k // 16) * 400 + 8).to(torch.float8_e4m3fn)
    overall = torch.tensor(1e-4)
    return Weights([pairs, scales, overall], floats(pairs) * scales.float().repeat_interleave(16, 1) * overall)


FORMATS: dict[str, Callable[..., Weights]] = {
    "int4": int4,
    "gptq": gptq,
    "gptq_act_order": functools.partial(gptq, act_order=True),
    "awq": awq,
    "mxfp4": mxfp4,
    "nvfp4": nvfp4,
    "mxfp4_experts": mxfp4,
}


@dataclass
class Case:
    """One call, what it should give, the bytes that it must move, and the peer's call on bf16 weights."""

    inputs: list[Tensor]
    reference: Tensor
    floor_bytes: int
    peer: Operation
    peer_inputs: list[Tensor]


def dense(weights: Weights, wide: Tensor, tokens: int) -> Case:
    x = torch.randn(tokens, wide.shape[-1]).to(weights.dtype)
    inputs, reference = [x, *weights.stored], x.float() @ weights.decoded.T
    floor_bytes = sum(tensor.nbytes for tensor in inputs) + 2 * reference.numel()
    return Case(inputs, reference, floor_bytes, torch.nn.functional.linear, [x.bfloat16(), wide])


def experts(weights: Weights, wide: Tensor, rows: int) -> Case:
    x = torch.randn(rows, wide.shape[-1]).to(weights.dtype)
    counts = torch.bincount(torch.randint(len(wide), (rows,)), minlength=len(wide))
    ends = counts.cumsum(0).int()
    spans = itertools.pairwise([0, *ends.tolist()])
    reference = torch.cat(
        [x[start:end].float() @ own.T for own, (start, end) in zip(weights.decoded, spans, strict=True)]
    )
    # An expert with no rows is not read.
    used = sum(tensor[0].nbytes for tensor in weights.stored) * int(counts.count_nonzero())
    floor_bytes = used + x.nbytes + 2 * reference.numel()
    return Case([x, *weights.stored, ends], reference, floor_bytes, torch._grouped_mm, [x, wide.transpose(1, 2), ends])


@functools.cache
def contraction(name: str, schedule: str) -> Operation:
    text = SOURCE.read_text()
    end = text.index("\n}", next(re.finditer(rf"contraction {name}\b", text)).end())
    block = f"\nschedule sm_90a {{ {schedule} }}" if schedule else ""
    return getattr(einsmith.compile(text[:end] + block + text[end:]), name)


def microseconds(timer: Timer | HostTimer, operation: Operation, inputs: list[Tensor]) -> float:
    copies = [[tensor.clone() for tensor in inputs] for _ in range(copies_to_rotate(inputs) - 1)]
    return timer.microseconds_of(operation, [inputs, *copies])


def measure(label: str, ours: Operation, case: Case, theirs: float, timer: Timer | HostTimer, bandwidth: float) -> bool:
    """Prints a row, and says whether the result is right."""
    result = ours(*case.inputs)
    error = float((result.float() - case.reference).norm() / case.reference.norm())
    repeats, own = torch.equal(result, ours(*case.inputs)), microseconds(timer, ours, case.inputs)
    floor = case.floor_bytes / bandwidth * 1e6
    cells = [label, f"{own:,.1f}", f"{floor / own:.2f}", f"{theirs:,.1f}", f"{theirs / own:.2f}", f"{error:.1e}"]
    print(f"| {' | '.join(cells)} |{'' if repeats else ' other bits in a second call'}", flush=True)
    return error <= LARGEST_ERROR and repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--filter", default="", help="only the cases that this expression matches")
    parser.add_argument("--schedule", action="append", help="items for sm_90a; give it several times to compare them")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--shrink", type=int, default=1, help="divide the sides of the matrices by this")
    options = parser.parse_args()
    einsmith.configure(specialize="always")
    torch.set_default_device(options.device)
    timer = Timer() if options.device == "cuda" else HostTimer()
    bandwidth, peers, wrong = floor_bandwidth(options.device), dict[tuple[int, ...], float](), []
    print(f"{timer.description}, with a floor of {bandwidth / 1e12:.2f} TB/s\n")
    print("| Case | einsmith, us | Of the memory floor | On bf16 weights, us | Ratio | Error |\n" + "|---" * 6 + "|")
    for name, make in FORMATS.items():
        (*outer, n, k), counts, call = (EXPERTS, ROWS, experts) if name.endswith("experts") else (DENSE, TOKENS, dense)
        wanted = [count for count in counts if re.search(options.filter, f"{name} t={count}")]
        if not wanted:
            continue
        torch.manual_seed(0)
        sides = [side if options.shrink == 1 else max(side // options.shrink // 128, 1) * 128 for side in (n, k)]
        weights = make(*outer, *sides)
        wide = weights.decoded.bfloat16().contiguous()
        for count in wanted:
            case, shape = call(weights, wide, count), (count, *wide.shape)
            # The dense formats share one peer.
            if shape not in peers:
                peers[shape] = microseconds(timer, case.peer, case.peer_inputs)
            for schedule in options.schedule or [""]:
                label = f"{name} t={count} {schedule}".rstrip()
                if not measure(label, contraction(name, schedule), case, peers[shape], timer, bandwidth):
                    wrong.append(label)
    if wrong:
        sys.exit(f"wrong: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
