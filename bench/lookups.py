#!/usr/bin/env python3
"""Times the examples that have lookups and conditions on a GPU, beside PyTorch, and checks them.

    bench/lookups.py                                          the table of docs/performance.md
    bench/lookups.py --filter paged --schedule 'split_k(8)'

Both are called from Python on the same tensors, inside a CUDA graph, and take turns. A ratio above 1 means that
einsmith is faster. An error is |result - reference| / |reference| in the 2-norm, where the reference is PyTorch in
float32, one group or sequence at a time. The exit status is 1 if a result is wrong, or differs between two calls.
"""

import argparse
import functools
import itertools
import math
import re
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch_peer import Operation, Tensor, Timer, floor_bandwidth

import einsmith

EXAMPLES = Path(__file__).parent.parent / "examples"
# Experts, rows, and the two sides of each expert's matrix.
EXPERTS = {"8x16384": (8, 16384, 14336, 4096), "128x65536": (128, 65536, 1536, 2048), "128x512": (128, 512, 1536, 2048)}
WORDS, WIDTH = 128256, 4096
# Rounding a result to bf16 alone gives about 2e-3.
LARGEST_ERROR = 8e-3
ROUNDS = 3


@dataclass
class Case:
    """One call of an example, what it should give, and what it is held against: a call, or the bytes of a floor."""

    example: str
    inputs: list[Tensor]
    reference: Callable[[], Tensor]
    peer_name: str
    peer: Callable[[], Tensor] | float
    sizes: dict[str, int] = field(default_factory=dict)


def normal(*shape: int, scale: float = 1.0, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    return torch.randn(shape, dtype=dtype, device="cuda") * scale


def integers(values: Any, dtype: torch.dtype = torch.int32) -> Tensor:
    return torch.as_tensor(values).to("cuda", dtype)


def uneven_routes(experts: int, rows: int) -> Tensor:
    """The expert of each row. Their shares differ by up to tenfold, and every eighth gets none."""
    shares = torch.rand(experts) * 9 + 1
    shares[3::8] = 0
    return torch.multinomial(shares, rows, replacement=True).cuda()


def ends_of(routes: Tensor, experts: int) -> Tensor:
    return torch.bincount(routes, minlength=experts).cumsum(0).int()


def spans(ends: Tensor) -> list[slice]:
    return [slice(start, end) for start, end in itertools.pairwise([0, *ends.tolist()])]


def contraction(example: str, schedule: str = "") -> Operation:
    file, name = example.split(":")
    text = (EXAMPLES / f"{file}.contraction").read_text()
    end = text.index("\n}", text.index(f"contraction {name}("))
    block = f"\nschedule sm_90a {{ {schedule} }}" if schedule else ""
    return getattr(einsmith.compile(text[:end] + block + text[end:]), name)


def sorted_experts(experts: int, rows: int, n: int, k: int) -> Case:
    x, w, ends = normal(rows, k), normal(experts, n, k), ends_of(uneven_routes(experts, rows), experts)
    return Case(
        "experts:sorted_experts",
        [x, w, ends],
        lambda: torch.cat([x[own].float() @ w[expert].float().T for expert, own in enumerate(spans(ends))]),
        "`torch._grouped_mm`",
        lambda: torch._grouped_mm(x, w.transpose(1, 2), ends),
    )


def weight_gradient(experts: int, rows: int, n: int, k: int) -> Case:
    # PyTorch needs each group of a summed axis to be a multiple of 16 bytes.
    dy, x, ends = normal(rows, n), normal(rows, k), ends_of(uneven_routes(experts, rows // 8), experts) * 8
    return Case(
        "experts:weight_gradient",
        [dy, x, ends],
        lambda: torch.stack([dy[own].float().T @ x[own].float() for own in spans(ends)]),
        "`torch._grouped_mm`",
        lambda: torch._grouped_mm(dy.T, x, ends),
    )


def by_expert(x: Tensor, w: Tensor, routes: Tensor) -> Tensor:
    y = torch.empty(len(x), w.shape[1], device="cuda")
    for expert in range(len(w)):
        y[routes == expert] = x[routes == expert].float() @ w[expert].float().T
    return y


def routed_experts(experts: int, rows: int, n: int, k: int) -> Case:
    x, w, routes = normal(rows, k), normal(experts, n, k), uneven_routes(experts, rows)
    in_order = functools.partial(contraction("experts:sorted_experts"), x, w, ends_of(routes, experts))
    inputs = [x, w, routes.int()]
    return Case("experts:routed_experts", inputs, lambda: by_expert(x, w, routes), "einsmith, sorted", in_order)


def expert_layer(tokens: int, experts: int = 8, n: int = 14336) -> Case:
    x, down = normal(tokens, WIDTH), normal(experts, WIDTH, n, scale=n**-0.5)
    both = normal(experts, 2 * n, WIDTH, scale=WIDTH**-0.5)
    gate, up = both[:, :n], both[:, n:]
    scores, routes = (torch.randn(tokens, experts) + torch.randn(experts) / 2).cuda().topk(2)
    weights, numbers = scores.softmax(-1), torch.arange(experts, device="cuda")

    def grouped() -> Tensor:
        keys, order = routes.flatten().sort(stable=True)
        ends = torch.searchsorted(keys, numbers, right=True, out_int32=True)
        hidden = torch._grouped_mm(x[order // 2], both.transpose(1, 2), ends)
        rows = torch._grouped_mm(F.silu(hidden[:, :n]) * hidden[:, n:], down.transpose(1, 2), ends)
        unsorted = torch.empty_like(rows).index_copy_(0, order, rows).view(tokens, 2, WIDTH)
        return (unsorted * weights.bfloat16()[..., None]).sum(1)

    def reference() -> Tensor:
        rows, flat = x.repeat_interleave(2, 0), routes.flatten()
        hidden = (F.silu(by_expert(rows, gate, flat)) * by_expert(rows, up, flat)).bfloat16()
        return (by_expert(hidden, down, flat).view(tokens, 2, WIDTH) * weights[..., None]).sum(1)

    return Case("experts:expert_layer", [x, gate, up, down, routes, weights], reference, "`_grouped_mm`", grouped)


def paged_decode(page: int, batch: int = 64, longest: int = 8192) -> Case:
    pages, lengths = longest // page, torch.randint(1, longest + 1, (batch,))
    q, k, v = normal(batch, 8, 4, 128), normal(batch * pages, page, 8, 128), normal(batch * pages, page, 8, 128)
    table = torch.randperm(batch * pages).view(batch, pages).cuda()

    def one(sequence: int) -> Tensor:
        keys, values = (it[table[sequence]].flatten(0, 1)[: lengths[sequence]].transpose(0, 1) for it in (k, v))
        return F.scaled_dot_product_attention(q[sequence].float(), keys.float(), values.float())

    floor = int(lengths.sum()) * 2 * k[0, 0].nbytes
    inputs = [q, k, v, table.int(), integers(lengths)]
    return Case("ragged_attention:paged_decode", inputs, lambda: torch.stack([*map(one, range(batch))]), "floor", floor)


def packed_causal(lengths: list[int]) -> Case:
    """It is held against sequences of one length, the nearest that gives as many pairs of a query and a key."""
    q, k, v = (normal(sum(lengths), 16, 128) for _ in range(3))
    ends, pairs = integers(lengths).cumsum(0).int(), sum(length**2 for length in lengths)
    count = round(sum(lengths) ** 2 / pairs)
    even = [normal(count, 16, round(math.sqrt(pairs / count)), 128) for _ in range(3)]

    def one(own: slice) -> Tensor:
        heads = (it[own].transpose(0, 1).float()[None] for it in (q, k, v))
        return F.scaled_dot_product_attention(*heads, is_causal=True)[0].transpose(0, 1)

    return Case(
        "ragged_attention:packed_causal",
        [q, k, v, ends],
        lambda: torch.cat([*map(one, spans(ends))]),
        f"einsmith, {count} of {even[0].shape[2]}",
        functools.partial(contraction("attention:causal"), *even),
    )


def embedding(tokens: int, width: int) -> Case:
    table, ids = normal(WORDS, width), torch.randint(WORDS, (tokens,), device="cuda")
    lookup = functools.partial(F.embedding, ids, table)
    return Case("embedding:embedding", [table, ids], lookup, "`F.embedding`", lookup)


def embedding_gradient(tokens: int, width: int, is_text: bool) -> Case:
    """In text, the word of each rank is as frequent as one over that rank."""
    shares = 1 / torch.arange(1, WORDS + 1) if is_text else torch.ones(WORDS)
    dy, ids = normal(tokens, width), torch.randperm(WORDS)[torch.multinomial(shares, tokens, replacement=True)].cuda()
    return Case(
        "embedding:embedding_gradient",
        [dy, ids],
        lambda: torch.zeros(WORDS, width, device="cuda").index_add_(0, ids, dy.float()),
        "`embedding_dense_backward`",
        lambda: torch.ops.aten.embedding_dense_backward(dy, ids, WORDS, -1, False),
        {"v": WORDS},
    )


def sparse_times_dense(rows: int, each: int, width: int) -> Case:
    places = torch.randint(rows * rows, (rows * each,), device="cuda").unique()
    values, x = normal(len(places), dtype=torch.float32), normal(rows, width, dtype=torch.float32)
    starts, columns = F.pad(ends_of(places // rows, rows), (1, 0)), (places % rows).int()
    product = functools.partial(torch.sparse.mm, torch.sparse_csr_tensor(starts, columns, values, (rows, rows)), x)
    return Case("sparse:sparse_times_dense", [values, columns, starts[1:], x], product, "`torch.sparse.mm`", product)


def cross_entropy(tokens: int) -> Case:
    h, w = normal(tokens, WIDTH), normal(WORDS, WIDTH, scale=WIDTH**-0.5)
    labels = torch.randint(WORDS, (tokens,), device="cuda")
    return Case(
        "embedding:cross_entropy",
        [h, w, labels],
        lambda: F.cross_entropy(h.float() @ w.float().T, labels, reduction="none"),
        "`F.cross_entropy`",
        lambda: F.cross_entropy(h @ w.T, labels, reduction="none"),
    )


P = functools.partial
CASES: dict[str, Callable[[], Case]] = {
    **{f"sorted_experts {name}": P(sorted_experts, *sizes) for name, sizes in EXPERTS.items()},
    **{f"weight_gradient {name}": P(weight_gradient, *sizes) for name, sizes in EXPERTS.items()},
    **{f"routed_experts {name}": P(routed_experts, *sizes) for name, sizes in EXPERTS.items()},
    **{f"expert_layer t={tokens}": P(expert_layer, tokens) for tokens in (8192, 64)},
    **{f"paged_decode s={page}": P(paged_decode, page) for page in (16, 256)},
    "packed_causal long": P(packed_causal, [8000, 300, 4100, 77, 2500, 6000, 1000, 1900, 513, 3300, 128, 4950]),
    "packed_causal short": P(packed_causal, [50 + 397 * number % 2000 for number in range(32)]),
    **{f"embedding d={width}": P(embedding, 2**26 // width, width) for width in (4096, 128)},
    "embedding_gradient even": P(embedding_gradient, 16384, WIDTH, is_text=False),
    "embedding_gradient text": P(embedding_gradient, 16384, WIDTH, is_text=True),
    **{f"sparse_times_dense n={width}": P(sparse_times_dense, 65536, 32, width) for width in (128, 32, 512)},
    "cross_entropy t=4096": P(cross_entropy, 4096),
}


def measure(name: str, case: Case, schedule: str, timer: Timer, bandwidth: float) -> bool:
    """Prints a row, and says whether the result is right."""
    ours = functools.partial(contraction(case.example, schedule), *case.inputs, **case.sizes)
    result, reference = ours(), case.reference().float()
    error, repeats = float((result.float() - reference).norm() / reference.norm()), torch.equal(result, ours())
    del result, reference

    def microseconds(call: Callable[[], Tensor] | float) -> float:
        return timer.microseconds_of(call, [[]]) if callable(call) else call / bandwidth / 1e6

    rounds = [(microseconds(case.peer), microseconds(ours)) for _ in range(ROUNDS)]
    theirs, own = map(statistics.median, zip(*rounds, strict=True))
    cells = [name, case.peer_name, f"{theirs:,.0f}", f"{own:,.0f}", f"{theirs / own:.2f}", f"{error:.1e}"]
    print(f"| {' | '.join(cells)} |{'' if repeats else ' other bits in a second call'} {schedule}".rstrip(), flush=True)
    return error <= LARGEST_ERROR and repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--filter", default="", help="only the cases that this expression matches")
    parser.add_argument("--schedule", action="append", help="items for sm_90a; give it several times to compare them")
    parser.add_argument("--bandwidth", type=float, help="the TB/s of a floor; default: the card's")
    options = parser.parse_args()
    einsmith.configure(specialize="always")
    timer, bandwidth, wrong = Timer(), options.bandwidth or floor_bandwidth() / 1e12, []
    print(f"{timer.description}\n\n| Case | Held against | Its time, us | einsmith, us | Ratio | Error |")
    print("|---" * 6 + "|")
    for name in filter(re.compile(options.filter).search, CASES):
        torch.manual_seed(0)
        case = CASES[name]()
        schedules = options.schedule or [""]
        wrong += [name for schedule in schedules if not measure(name, case, schedule, timer, bandwidth)]
    if wrong:
        sys.exit(f"wrong: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
