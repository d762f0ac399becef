#!/usr/bin/env python3
"""Times an embedding, its scatter and sparse products on the CPU in f32, beside NumPy and SciPy, and checks them.

    bench/cpu_lookups.py --threads 1

Each is called from Python and allocates its result. They take turns, and each keeps its best time. The peers have one
thread. A ratio above 1 means that einsmith is faster. The exit status is 1 if a result is wrong.
"""

import argparse
import functools
import os
import re
import sys
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

import einsmith

EXAMPLES = Path(__file__).parent.parent / "examples"
ROUNDS = 7
Call = Callable[[], Any]
generator = np.random.default_rng(0)


def example(file: str, name: str) -> Callable[..., Any]:
    return getattr(einsmith.compile((EXAMPLES / f"{file}.contraction").read_text().replace("bf16", "f32")), name)


def normal(*shape: int) -> Any:
    return generator.standard_normal(shape, dtype=np.float32)


def embedding(v: int, t: int, d: int) -> tuple[Call, Call]:
    table, ids = normal(v, d), generator.integers(v, size=t)
    return functools.partial(table.take, ids, axis=0), functools.partial(example("embedding", "embedding"), table, ids)


def scatter(v: int, t: int, d: int) -> tuple[Call, Call]:
    """SciPy's product with the one-hot matrix is several times faster than `numpy.add.at`."""
    rows, ids = normal(t, d), generator.integers(v, size=t)
    return (
        lambda: scipy.sparse.csc_array((np.ones(t, np.float32), ids, np.arange(t + 1)), shape=(v, t)) @ rows,
        functools.partial(example("embedding", "embedding_gradient"), rows, ids, v=v),
    )


def sparse(i: int, p: int, n: int | None = None) -> tuple[Call, Call]:
    places = generator.integers(i, size=(2, p), dtype=np.int32)
    matrix, dense = scipy.sparse.csr_array((normal(p), places), shape=(i, i)), normal(i, n) if n else normal(i)
    ours = example("sparse", "sparse_times_dense" if n else "sparse_times_vector")
    return lambda: matrix @ dense, functools.partial(ours, matrix.data, matrix.indices, matrix.indptr[1:], dense)


CASES: list[tuple[Callable[..., tuple[Call, Call]], dict[str, int]]] = [
    (embedding, dict(v=50000, t=8192, d=768)),
    (embedding, dict(v=1000000, t=1000000, d=16)),
    (scatter, dict(v=50000, t=8192, d=768)),
    (scatter, dict(v=1000, t=100000, d=64)),
    (scatter, dict(v=1000, t=1000000, d=64)),
    (scatter, dict(v=100000, t=1000000, d=64)),
    (sparse, dict(i=20000, p=200000, n=64)),
    (sparse, dict(i=20000, p=2000000, n=64)),
    (sparse, dict(i=200000, p=2000000, n=64)),
    (sparse, dict(i=200000, p=2000000, n=8)),
    (sparse, dict(i=20000, p=2000000)),
    (sparse, dict(i=200000, p=2000000)),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: every core")
    parser.add_argument("--filter", default="", help="only the cases that this expression matches")
    options = parser.parse_args()
    einsmith.configure(specialize="always", threads=options.threads)
    print("| Case | Sizes | NumPy or SciPy, ms | einsmith, ms | Ratio |\n" + "|---" * 5 + "|")
    for make, sizes in (case for case in CASES if re.search(options.filter, case[0].__name__)):
        calls, text = make(**sizes), ", ".join(f"{index}={size}" for index, size in sizes.items())
        if not np.allclose(calls[0](), calls[1](), rtol=1e-4, atol=1e-3):
            sys.exit(f"wrong: {make.__name__} with {text}")
        rounds = [[timeit.timeit(call, number=1) * 1e3 for call in calls] for _ in range(ROUNDS)]
        theirs, own = map(min, zip(*rounds, strict=True))
        print(f"| {make.__name__} | {text} | {theirs:.1f} | {own:.1f} | {theirs / own:.2f} |", flush=True)


if __name__ == "__main__":
    main()
