#!/usr/bin/env python3
"""Prints random problems for the cost model to learn from, as a workloads file.

    tools/cost_model/problems.py 230 > random.json

The list is seeded, and a longer one starts with the shorter.
"""

import argparse
import itertools
import json
import math
import random
from collections.abc import Callable, Iterator

Problem = tuple[str, dict[str, int]]

# The bytes of each type, the multiply-adds a second that an H100 does in it, and how often it is drawn.
TYPES = {
    "bf16": (2, 400e12, 7),
    "f16": (2, 400e12, 4),
    "f32": (4, 33e12, 3),
    "f64": (8, 33e12, 4),
    "c64": (8, 8e12, 1),
    "c128": (16, 8e12, 1),
}
BANDWIDTH = 3e12
# Shorter kernels take the launch's time whatever their schedule, and longer ones leave time for few schedules.
SECONDS = (1.5e-6, 400e-6)
MOST_BYTES = 300e6


def extent(draw: random.Random, least: int, most: int) -> int:
    """Most extents in use are a small number times a power of two."""
    value = round(math.exp(draw.uniform(math.log(least), math.log(most))))
    leading = draw.choice([1, 2, 3, 3, 4, 4, 5, 6, 7, 20])
    spare = max(value.bit_length() - leading, 0)
    return value >> spare << spare


def product(draw: random.Random) -> Problem:
    subscripts = draw.choice(["mk,kn->mn", "mk,kn->mn", "mk,nk->mn", "km,kn->mn", "km,nk->mn"])
    sizes = {index: extent(draw, 200, 12000) for index in "mnk"}
    if draw.random() < 0.35:
        sizes[draw.choice("mnk")] = extent(draw, *draw.choice([(1, 256), (8, 256), (12000, 500000)]))
    return subscripts, sizes


def layer(draw: random.Random) -> Problem:
    sizes = {index: 64 * extent(draw, 12, 256) for index in "nk"}
    return draw.choice(["mk,nk->mn", "mk,nk->mn", "mk,kn->mn"]), {"m": extent(draw, 2, 8192), **sizes}


def batch(draw: random.Random) -> Problem:
    subscripts = draw.choice(["bmk,bkn->bmn", "bmk,bnk->bmn", "bkm,bkn->bmn", "mbk,nbk->bmn", "bmk,kbn->mbn"])
    return subscripts, {"b": extent(draw, 2, 4000), **{index: extent(draw, 16, 2048) for index in "mnk"}}


def contraction(draw: random.Random) -> Problem:
    letters = iter("abcdefgh")
    counts = [draw.randint(1, 3), draw.randint(1, 3), draw.randint(1, 2)]
    rows, columns, summed = ([next(letters) for _ in range(count)] for count in counts)
    tensors = [rows + summed, columns + summed, rows + columns]
    first, second, result = ("".join(draw.sample(indices, len(indices))) for indices in tensors)
    return f"{first},{second}->{result}", {index: extent(draw, 12, 200) for index in rows + columns + summed}


def one_operand(draw: random.Random) -> Problem:
    indices = "abcd"[: draw.randint(2, 4)]
    kept = "".join(draw.sample(indices, len(indices) - draw.randint(0, 1)))
    return f"{indices}->{kept}", {index: extent(draw, 8, 10000) for index in indices}


KINDS: dict[Callable[[random.Random], Problem], int] = {product: 7, layer: 5, batch: 3, contraction: 6, one_operand: 1}


def is_worth_timing(problem: Problem, dtype: str) -> bool:
    (subscripts, sizes), (width, rate, _) = problem, TYPES[dtype]
    tensors = subscripts.replace("->", ",").split(",")
    moved = width * sum(math.prod(sizes[index] for index in tensor) for tensor in tensors)
    return moved < MOST_BYTES and SECONDS[0] < max(moved / BANDWIDTH, math.prod(sizes.values()) / rate) < SECONDS[1]


def workloads() -> Iterator[dict[str, object]]:
    draw = random.Random(1)
    while True:
        [kind] = draw.choices(list(KINDS), list(KINDS.values()))
        [dtype] = draw.choices(list(TYPES), [often for _, _, often in TYPES.values()])
        dtype = "bf16" if kind is layer else dtype
        subscripts, sizes = next(it for it in map(kind, itertools.repeat(draw)) if is_worth_timing(it, dtype))
        name = f"random_{kind.__name__}_{dtype}_{'x'.join(map(str, sizes.values()))}"
        yield {"name": name, "einsum": subscripts, "sizes": sizes, "dtype": dtype}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("count", type=int, help="how many problems")
    count = parser.parse_args().count
    print(json.dumps(list(itertools.islice(workloads(), count)), indent=1))


if __name__ == "__main__":
    main()
