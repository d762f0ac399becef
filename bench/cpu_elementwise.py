#!/usr/bin/env python3
"""Times elementwise work, casts, reductions of bool, and shifted or reshaped reads beside NumPy, in every type.

    bench/cpu_elementwise.py                                  the table of docs/performance.md
    bench/cpu_elementwise.py --filter 'cast f32' --all

Both have one thread, are called from Python, and write into an array that exists. They take turns, and each keeps its
best processor time. A ratio above 1 means that einsmith is faster. The exit status is 1 if a result is wrong.
"""

import argparse
import functools
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from importlib import import_module
from itertools import groupby
from typing import Any

import numpy as np

import einsmith

narrow: Any = import_module("ml_dtypes")
Types = dict[str, Any]
INTEGERS: Types = {f"{sign}{bits}": np.dtype(f"{sign}{bits // 8}") for bits in (64, 32, 16, 8) for sign in "iu"}
FLOATS: Types = {f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (64, 32, 16)} | {
    "bf16": np.dtype(narrow.bfloat16),
    "f8e4m3": np.dtype(narrow.float8_e4m3fn),
    "f8e5m2": np.dtype(narrow.float8_e5m2),
    "f8e4m3fnuz": np.dtype(narrow.float8_e4m3fnuz),
    "f8e5m2fnuz": np.dtype(narrow.float8_e5m2fnuz),
}
COMPLEX: Types = {"c64": np.dtype("c8"), "c128": np.dtype("c16")}
REALS = FLOATS | INTEGERS
NUMBERS = REALS | COMPLEX
TYPES: Types = NUMBERS | {"bool": np.dtype(bool)}
ROUNDS = 7
# A case is lost if it takes more than this many times as long as NumPy.
TOLERATED = 1.5
ROW = 64


@dataclass
class Case:
    kind: str
    name: str
    source: str
    inputs: list[Any]
    out: Any
    peer: Callable[..., object]
    """Takes the inputs and `out`."""
    extents: dict[str, int] = field(default_factory=dict)


@functools.lru_cache(maxsize=4)
def values(element: str, size: int, seed: int = 0) -> Any:
    """Positive numbers that every type holds, and in which no branch can be foreseen."""
    generator = np.random.default_rng(seed)
    if element == "bool":
        return generator.random(size) < 0.5
    if element in INTEGERS:
        return generator.integers(1, 11, size).astype(TYPES[element])
    parts = generator.uniform(1, 4, (2, size))
    return (parts[0] + 1j * parts[1] if element in COMPLEX else parts[0]).astype(TYPES[element])


def copy(source: Any, out: Any) -> None:
    np.copyto(out, source, casting="unsafe")


def elementwise(size: int) -> Iterator[Callable[[], Case]]:
    def case(name: str, value: str, peer: Callable[..., object], element: str) -> Case:
        result = "bool" if "<" in value.split() or "==" in value else element
        result = {"c64": "f32", "c128": "f64"}.get(result, result) if name == "abs" else result
        names = [name for name in "CXY" if f"{name}[" in value]
        types = ["bool" if name == "C" else element for name in names]
        inputs = [values(each, size, seed) for seed, each in enumerate(types)]
        parameters = ", ".join(f"{name}: {each}[i]" for name, each in zip(names, types, strict=True))
        source = f"({parameters}) -> Z: {result}[i] {{ Z[i] = {result}({value}) }}"
        return Case("elementwise", f"{name} {element}", source, inputs, np.empty(size, TYPES[result]), peer)

    truths = INTEGERS | {"bool": TYPES["bool"]}
    operations: list[tuple[str, str, Callable[..., object], Types]] = [
        ("add", "X[i] + Y[i]", np.add, NUMBERS),
        ("multiply", "X[i] * Y[i]", np.multiply, NUMBERS),
        ("divide", "X[i] / Y[i]", np.divide, FLOATS | COMPLEX),
        ("negative", "-X[i]", np.negative, NUMBERS),
        ("abs", "abs(X[i])", np.abs, NUMBERS),
        ("maximum", "max(X[i], Y[i])", np.maximum, REALS),
        ("less", "X[i] < Y[i]", np.less, REALS),
        ("equal", "X[i] == Y[i]", np.equal, TYPES),
        ("select", "select(C[i], X[i], Y[i])", lambda c, x, y, out: copy(np.where(c, x, y), out), TYPES),
        ("and", "X[i] & Y[i]", np.bitwise_and, truths),
        ("not", "not X[i]", np.logical_not, {"bool": None}),
        ("shift", "X[i] >> 2", lambda x, out: np.right_shift(x, 2, out), INTEGERS),
        ("shift_each", "X[i] >> Y[i]", np.right_shift, INTEGERS),
        ("quotient", "X[i] // 3", lambda x, out: np.floor_divide(x, 3, out), INTEGERS),
        ("quotient_each", "X[i] // Y[i]", np.floor_divide, INTEGERS),
        ("remainder", "X[i] % 3", lambda x, out: np.remainder(x, 3, out), INTEGERS),
        ("floor", "floor(X[i])", np.floor, FLOATS),
        *((name, f"{name}(X[i])", getattr(np, name), FLOATS | COMPLEX) for name in ("sqrt", "exp", "log", "tanh")),
        ("sin", "sin(X[i])", np.sin, FLOATS),
    ]
    for name, value, peer, elements in operations:
        yield from (functools.partial(case, name, value, peer, element) for element in elements)


def casts(size: int) -> Iterator[Callable[[], Case]]:
    def case(a: str, b: str) -> Case:
        source = f"(X: {a}[i]) -> Z: {b}[i] {{ Z[i] = {b}(X[i]) }}"
        return Case("cast", f"{a} to {b}", source, [values(a, size)], np.empty(size, TYPES[b]), copy)

    for a in TYPES:
        for b in [*COMPLEX, "bool"] if a in COMPLEX else TYPES:
            if np.can_cast(TYPES[a], TYPES[b], "unsafe"):
                yield functools.partial(case, a, b)


def reductions(size: int) -> Iterator[Callable[[], Case]]:
    """The answer of `any` and `all` is open until the last element, since NumPy stops once it knows."""

    def case(name: str, over: str, columns: int, element: str) -> Case:
        result, kept = "i64" if name == "sum" else "bool", [index for index in "rc" if index not in over]
        data = values(element, size) if name == "sum" else np.full(size, name == "all").astype(TYPES[element])
        data, axes = data.reshape(-1, columns), tuple("rc".index(index) for index in over)
        term, at = "X[r, c]" if element == "bool" else "X[r, c] != 0", ", ".join(kept)
        source = f"(X: {element}[r, c]) -> Z: {result}[{at}] {{ Z[{at}] = {name}[{', '.join(over)}]({term}) }}"
        out = np.empty([data.shape["rc".index(index)] for index in kept], TYPES[result])

        def peer(x: Any, out: Any) -> None:
            getattr(np, name)(x if element == "bool" else x != 0, axis=axes, out=out)

        return Case("reduction", f"{name}[{over}] c={columns} {element}", source, [data], out, peer)

    for name in ("any", "all", "sum"):
        yield from (functools.partial(case, name, "rc", 1024, element) for element in TYPES)
        yield from (functools.partial(case, name, over, columns, "bool") for over in "rc" for columns in (ROW, 4096))


def padded(x: Any, out: Any) -> None:
    out[0], out[1:] = 0, x[:-1]


def reads(size: int) -> Iterator[Callable[[], Case]]:
    def case(value: str, shape: list[int], result: list[int], peer: Callable[..., object], element: str) -> Case:
        data, at = values(element, size)[: np.prod(shape)].reshape(shape), "i" if len(result) == 1 else "a, b"
        source = (
            f"(X: {element}[{', '.join('pq'[: len(shape)])}]) -> Z: {element}[{at}] {{ Z[{at}] = {element}({value}) }}"
        )
        out, extents = np.empty(result, TYPES[element]), dict(zip(at.split(", "), result, strict=True))
        return Case("read", f"{value} {element}", source, [data], out, peer, extents)

    rows = size // ROW
    patterns: list[tuple[str, list[int], list[int], Callable[..., object]]] = [
        ("X[i + 1]", [size], [size - 1], lambda x, out: copy(x[1:], out)),
        ("X[i - 1]", [size], [size], padded),
        ("X[i + 2] * X[i + 1]", [size], [size - 2], lambda x, out: np.multiply(x[2:], x[1:-1], out)),
        ("X[a + 1, b + 1]", [rows, ROW], [rows - 1, ROW - 1], lambda x, out: copy(x[1:, 1:], out)),
        ("X[(i + 5) % len(i)]", [size], [size], lambda x, out: np.concatenate([x[5:], x[:5]], out=out)),
        (f"X[i / {ROW}, i % {ROW}]", [rows, ROW], [size], lambda x, out: copy(x.reshape(-1), out)),
        ("X[i / 50, i % 50]", [rows, 50], [rows * 50], lambda x, out: copy(x.reshape(-1), out)),
        (f"X[{ROW} * a + b]", [size], [rows, ROW], lambda x, out: copy(x.reshape(-1, ROW), out)),
        (f"X[i / {ROW}]", [rows], [size], lambda x, out: copy(x[:, None], out.reshape(-1, ROW))),
        (f"X[i % {ROW}]", [ROW], [size], lambda x, out: copy(x, out.reshape(-1, ROW))),
        ("X[2 * i]", [size], [size // 2], lambda x, out: copy(x[::2], out)),
        ("X[len(i) - 1 - i]", [size], [size], lambda x, out: copy(x[::-1], out)),
        ("X[b, a]", [size // 1024, 1024], [1024, size // 1024], lambda x, out: copy(x.T, out)),
    ]
    for pattern in patterns:
        yield from (functools.partial(case, *pattern, element) for element in TYPES)


def seconds(call: Callable[[], object]) -> float:
    start = time.thread_time()
    call()
    return time.thread_time() - start


def measure(case: Case) -> list[float]:
    """NumPy's seconds and einsmith's."""
    ours = functools.partial(einsmith.compile(f"contraction f{case.source}").f, **case.extents)
    calls = [functools.partial(call, *case.inputs, out=case.out) for call in (case.peer, ours)]
    results: list[Any] = []
    for call in calls:
        case.out.reshape(-1).view(np.uint8).fill(1 + len(results))
        call()
        results.append(case.out.astype(complex if case.out.dtype.kind == "c" else float))
    is_exact = case.out.dtype.kind in "biu"
    if not np.allclose(
        results[1], results[0], rtol=0 if is_exact else 8 * float(narrow.finfo(case.out.dtype).eps), atol=0
    ):
        sys.exit(f"wrong: {case.kind} {case.name}")
    return list(map(min, zip(*([seconds(call) for call in calls] for _ in range(ROUNDS)), strict=True)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=1 << 20, help="the elements of a tensor, a multiple of 4096")
    parser.add_argument("--filter", default="", help="only the cases that this expression matches")
    parser.add_argument("--all", action="store_true", help="print every case, and not only those that are lost")
    options = parser.parse_args()
    einsmith.configure(specialize="always", threads=1)
    cases = (make() for kind in (elementwise, casts, reductions, reads) for make in kind(options.size))
    cases = (case for case in cases if re.search(options.filter, f"{case.kind} {case.name}"))
    summary = ["| Kind | Cases | Geometric mean | Worst | Lost |", "|---" * 5 + "|"]
    for kind, group in groupby(cases, lambda case: case.kind):
        ratios = []
        for case in group:
            theirs, own = measure(case)
            ratios.append(theirs / own)
            if options.all or own > TOLERATED * theirs:
                print(
                    f"{kind} {case.name}: {own * 1e6:.0f} us against {theirs * 1e6:.0f}, {theirs / own:.2f}", flush=True
                )
        lost = sum(ratio < 1 / TOLERATED for ratio in ratios)
        summary.append(
            f"| {kind} | {len(ratios)} | {statistics.geometric_mean(ratios):.2f} | {min(ratios):.2f} | {lost} |"
        )
    print(*summary, sep="\n")


if __name__ == "__main__":
    main()
