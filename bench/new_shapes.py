#!/usr/bin/env python3
"""Times programs whose shapes keep changing, beside NumPy on the CPU or PyTorch on a GPU.

    bench/new_shapes.py [--device cuda] [CASE...]

Each case runs in two new processes: with empty caches, and then with those that the first has filled. It needs the
`einsmith` package, and for `dmrg` also quimb.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy
import shape_cases
from shape_cases import Call

import einsmith

Figures = dict[str, Any]
EXAMPLES = Path(__file__).parent.parent / "examples"


def repeat(calls: Iterable[Callable[[], object]]) -> None:
    for call in calls:
        call()


class Host:
    """NumPy's arrays."""

    peer: Callable[..., Any] = partial(numpy.einsum, optimize=True)
    types = ["float64", "float32"]

    def random(self, shape: tuple[int, ...], dtype: str) -> Any:
        return numpy.random.default_rng(0).random(shape).astype(dtype)

    def wait(self) -> None:
        pass

    def check(self, found: Any, expected: Any) -> None:
        # Where terms cancel, as in a norm, the error goes by the terms and not by the element.
        numpy.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-6 * numpy.abs(expected).max())

    def seconds(self, work: Callable[[], object]) -> float:
        self.wait()
        start = time.perf_counter()
        work()
        self.wait()
        return time.perf_counter() - start

    def repeated(self, call: Callable[[], object]) -> float:
        """The seconds of one call among many, at best."""
        call()
        count = max(1, min(1000, int(2e-3 / self.seconds(call))))
        return min(self.seconds(lambda: repeat([call] * count)) for _ in range(7)) / count

    def kernels(self, call: Callable[[], object]) -> float | None:
        """The same without the host's part, where that can be had."""
        return None


class Gpu(Host):
    """PyTorch's tensors."""

    types = ["float64", "float32", "bfloat16"]

    def __init__(self) -> None:
        import torch

        self.torch, self.peer = torch, torch.einsum

    def random(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.torch.rand(shape, device="cuda", dtype=getattr(self.torch, dtype))

    def wait(self) -> None:
        self.torch.cuda.synchronize()

    def check(self, found: Any, expected: Any) -> None:
        self.torch.testing.assert_close(found, expected, rtol=3e-2 if found.element_size() < 4 else 1e-4, atol=1e-3)

    def kernels(self, call: Callable[[], object]) -> float | None:
        graph, count = self.torch.cuda.CUDAGraph(), 20
        with self.torch.cuda.graph(graph):
            for _ in range(count):
                call()
        return min(self.seconds(lambda: [graph.replay() for _ in range(3)]) for _ in range(3)) / 3 / count


def series(calls: Callable[[], Iterable[Call]], on: Host) -> Figures:
    """Every call once. Before them, each library starts with a product of another size, which is timed apart."""
    posed = [(subscripts, [on.random(shape, "float64") for shape in shapes]) for subscripts, shapes in calls()]
    square = on.random((101, 101), "float64")

    def run(einsum: Callable[..., Any]) -> list[float]:
        starting = on.seconds(lambda: einsum("ij,jk->ik", square, square))
        return [starting, on.seconds(lambda: repeat(partial(einsum, text, *operands) for text, operands in posed))]

    # NumPy's threads spin for a while after it is imported.
    time.sleep(0.5)
    ours, counts, peer = run(einsmith.einsum), einsmith.statistics(), run(on.peer)
    for subscripts, operands in posed:
        on.check(einsmith.einsum(subscripts, *operands), on.peer(subscripts, *operands))
    return {"start and series": ours, "peer": peer} | counts


def dmrg(on: Host) -> Figures:
    """The ground state of a Heisenberg chain of 16 sites. In a first run, quimb compiles and finds its paths."""
    import quimb
    import quimb.tensor

    def run(backend: str) -> tuple[float, float]:
        quimb.seed_rand(1)
        with quimb.tensor.contract_backend(backend), quimb.tensor.tensor_linop_backend(backend):
            solver = quimb.tensor.DMRG2(quimb.tensor.MPO_ham_heis(16), bond_dims=[10, 20, 40], cutoffs=1e-10)
            return on.seconds(lambda: solver.solve(tol=1e-6)), solver.energy

    _, (peer, expected), (ours, energy), (again, _) = map(run, ["numpy", "numpy", "einsmith", "numpy"])
    assert abs(energy - expected) < 1e-6
    return {"seconds": ours, "peer": (peer + again) / 2} | einsmith.statistics()


def decode(on: Host) -> Figures:
    """Attention of one token to 1, 2, ..., 4096 keys, which are dense at each length."""
    torch, attend = sys.modules["torch"], einsmith.load(EXAMPLES / "attention.contraction").decode
    query, seconds = on.random((1, 8, 4, 128), "bfloat16"), 0.0
    keys, values = (on.random((8 * 4096 * 128,), "bfloat16") - 0.5 for _ in range(2))
    for count in range(1, 4097):
        operands = [query, *(cache[: 8 * count * 128].view(1, 8, count, 128) for cache in (keys, values))]
        seconds += on.seconds(partial(attend, *operands))
        if count % 97 == 1:
            on.check(attend(*operands), torch.nn.functional.scaled_dot_product_attention(*operands))
    return {"seconds": seconds} | einsmith.statistics()


def whole_programs(on: Host) -> Iterator[Callable[[], Any]]:
    """Calls of some examples. The CPU has `f32` for `bf16`, and fewer tokens."""
    text = "".join((EXAMPLES / f"{name}.contraction").read_text() for name in ["attention", "norms", "layers"])
    module = einsmith.compile(text.replace("bf16", "f32") if type(on) is Host else text)
    for name, shapes in shape_cases.programs(300 if type(on) is Host else 3000):
        yield partial(getattr(module, name), *[on.random(shape, on.types[-1]) / 8 for shape in shapes])


def einsums(calls: Iterable[Call], on: Host) -> Iterator[Callable[[], Any]]:
    for (subscripts, shapes), dtype in itertools.product(calls, on.types):
        yield partial(einsmith.einsum, subscripts, *[on.random(shape, dtype) for shape in shapes])


def general(on: Host) -> Figures:
    """The speed of the general kernels over that of each shape's own, as a geometric mean for each series."""
    is_host = type(on) is Host
    all_series = {
        "products": einsums(shape_cases.products(20, 200 if is_host else 4000), on),
        "contractions": einsums(shape_cases.contractions(40), on),
        "bonds": einsums(shape_cases.bonds(10), on),
        "assorted": einsums(shape_cases.assorted(30, 1000 if is_host else 4000), on),
        "programs": whole_programs(on),
    }
    ratios: dict[str, list[float]] = {}
    for name, calls in all_series.items():
        for number, call in enumerate(calls):
            einsmith.configure(specialize="always")
            expected, own = call(), {"calls": on.repeated(call), "kernels": on.kernels(call)}
            einsmith.configure(specialize="never")
            on.check(call(), expected)
            for measure, seconds in {"calls": on.repeated(call), "kernels": on.kernels(call)}.items():
                if seconds and (best := own[measure]):
                    for key in measure, f"{measure}, {name}":
                        ratios.setdefault(key, []).append(best / seconds)
                    times = f"{best * 1e6:.1f} us, general {seconds * 1e6:.1f}"
                    print(f"{measure} of {name} {number}: {times}", file=sys.stderr)
    return {name: statistics.geometric_mean(own) for name, own in sorted(ratios.items())}


def hot(on: Host) -> Figures:
    """The host's time for a tiny call, and a product's time before and after it has earned its kernel."""
    tiny = partial(einsmith.einsum, "ij,jk->ik", *[on.random((4, 4), "float32")] * 2)
    product = partial(
        einsmith.einsum, "ij,jk->ik", *[on.random((150, 150) if type(on) is Host else (700, 700), "float32")] * 2
    )
    figures = {"tiny, early": on.repeated(tiny), "early": on.repeated(product)}
    before = einsmith.statistics()
    while einsmith.statistics() == before:
        product()
    # The threads take a moment to find their cores again.
    figures["late"] = min(on.repeated(product) for _ in range(20))
    einsmith.configure(specialize="always")
    return figures | {"always": min(on.repeated(product) for _ in range(20)), "tiny, late": on.repeated(tiny)}


def growth(on: Host) -> Figures:
    """The megabytes of memory and of cache after each 50,000 distinct shapes."""
    a, figures = on.random((64, 64), "float32"), {}
    for number, (m, n, k) in enumerate(itertools.islice(itertools.product(range(1, 65), repeat=3), 200_000), 1):
        einsmith.einsum("mk,kn->mn", a[:m, :k], a[:k, :n])
        if number % 50_000 == 0:
            resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            cached = sum(file.stat().st_size for file in Path(os.environ["EINSMITH_CACHE"]).glob("*/*"))
            figures[str(number)] = [round(resident / 1e6, 1), round(cached / 1e6, 2)]
    return figures | einsmith.statistics()


CASES: dict[str, Callable[[Host], Figures]] = {
    "products": partial(series, shape_cases.products),
    "contractions": partial(series, shape_cases.contractions),
    "bonds": partial(series, shape_cases.bonds),
    "dmrg": dmrg,
    "decode": decode,
    "general": general,
    "hot": hot,
    "growth": growth,
}
ONLY_ON = {"dmrg": "cpu", "decode": "cuda"}
COLD_ONLY = ["general", "hot", "growth"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"some of {', '.join(CASES)}; by default all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case called {', '.join(sorted(unknown))}")
    if options.inside:
        return print(json.dumps(CASES[options.cases[0]](Host() if options.device == "cpu" else Gpu())))
    for case in options.cases or [case for case in CASES if ONLY_ON.get(case, options.device) == options.device]:
        with tempfile.TemporaryDirectory() as folder:
            caches = {"EINSMITH_CACHE": f"{folder}/einsmith", "CUDA_CACHE_PATH": f"{folder}/driver"}
            for state in ["cold"] if case in COLD_ONLY else ["cold", "warm"]:
                command = [sys.executable, __file__, case, "--device", options.device, "--inside"]
                printed = subprocess.run(command, env=os.environ | caches, stdout=subprocess.PIPE, check=True).stdout
                figures = json.loads(printed, parse_float=lambda text: float(f"{float(text):.4g}"))
                print(f"{case}, {state}: {figures}", flush=True)


if __name__ == "__main__":
    main()
