#!/usr/bin/env python3
"""Times einsmith on the CPU beside NumPy (OpenBLAS) and TBLIS, alternating workload by workload with equal threads.

    bench/cpu.py                                              the CPU's figures for products in docs/performance.md
    bench/cpu.py --suite square --threads 1 --level x86-64-v3

A ratio above 1 means that einsmith is faster than the best of its peers. TBLIS takes part if pytblis is installed.
"""

import argparse
import json
import math
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from compare import FOLDER, Workload, benchmarks, cell

SUITES = ["square", "large", "tccg", "kmeans"]
LARGEST_TCCG_FLOPS = 30e9
# OpenBLAS's kernels for the instructions of each level.
CORE_TYPES = {"x86-64": "Nehalem", "x86-64-v3": "Haswell", "x86-64-v4": "SkylakeX"}
# Idle threads of OpenBLAS and OpenMP spin for about this long, and would take the cores from the next library.
SETTLING_SECONDS = 0.12
# A peer's first call is its only one if it takes this many times as long as the best so far, and the seconds more.
HOPELESS, WARMING_SECONDS = 2.0, 0.02
# einsmith's tensors start at a multiple of this, so the peers' do too.
ALIGNMENT = 256
CORES = len(os.sched_getaffinity(0))

Times = dict[str, float]


def flops(workload: Workload) -> float:
    return 2.0 * float(math.prod(workload["sizes"].values()))


def shapes(workload: Workload) -> list[list[int]]:
    return [[workload["sizes"][index] for index in term] for term in re.split(",|->", workload["einsum"])]


def square(dtype: str, side: int) -> Workload:
    return {
        "name": f"square_{dtype}_{side}",
        "einsum": "mk,kn->mn",
        "sizes": dict.fromkeys("mnk", side),
        "dtype": dtype,
    }


def suite_workloads(suite: str) -> list[Workload]:
    listed: list[Workload] = json.loads((FOLDER / "workloads.json").read_text())
    if suite == "square":
        return [square(dtype, side) for dtype in ("f32", "f64") for side in (512, 1024, 2048)]
    if suite == "large":
        return [square("f32", 4096)]
    if suite == "tccg":
        return [each for each in listed if each["suite"] == "tccg" and flops(each) < LARGEST_TCCG_FLOPS]
    # The other two measure the machine, for the floor of the first.
    kmeans = next(each for each in listed if each["name"].startswith("kmeans"))
    reading = {"name": "reading", "einsum": "k->", "sizes": {"k": math.prod(shapes(kmeans)[0])}, "dtype": "f64"}
    return [kmeans, reading, square("f64", 2048)]


def timed(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def median_seconds(call: Callable[[], object], best: float) -> float:
    """As `einsmith bench` times: after a first call, the median of 3 to 11 replays of at least 2 ms."""
    first = timed(call)
    if first > HOPELESS * best + WARMING_SECONDS:
        return first
    calls, times = 1 if first > WARMING_SECONDS else math.ceil(2e-3 / timed(call)), list[float]()
    while len(times) < 3 or (len(times) < 11 and sum(times) < 0.06):
        times.append(sum(timed(call) for _ in range(calls)))
    return statistics.median(times) / calls


class Peers:
    """The other libraries. They read their settings when they are imported."""

    def __init__(self, threads: int, level: str | None, workloads: list[Workload]) -> None:
        for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "TBLIS_NUM_THREADS"):
            os.environ[variable] = str(threads)
        if level in CORE_TYPES:
            os.environ["OPENBLAS_CORETYPE"] = CORE_TYPES[level]
        self.pause = SETTLING_SECONDS if threads > 1 else 0
        self.numpy: Any = import_module("numpy")
        self.tblis: Any = import_module("pytblis") if find_spec("pytblis") else None
        self.longest = max(math.prod(shape) for workload in workloads for shape in shapes(workload))
        self.memory: dict[tuple[int, str], Any] = {}

    def tensor(self, position: int, dtype: str, shape: list[int]) -> Any:
        """Random values, in memory that all workloads share."""
        np = self.numpy
        if (position, dtype) not in self.memory:
            values = np.random.default_rng(position).standard_normal(1 << 16, dtype=f"float{dtype[1:]}")
            flat = np.resize(values, self.longest + ALIGNMENT)
            self.memory[position, dtype] = flat[-flat.ctypes.data % ALIGNMENT // flat.itemsize :]
        return self.memory[position, dtype][: math.prod(shape)].reshape(shape)

    def fastest(self, calls: list[Callable[[], object]], best: float) -> float:
        seconds = math.inf
        for call in calls:
            seconds = min(seconds, median_seconds(call, min(best, seconds)))
        time.sleep(self.pause)
        return seconds

    def seconds(self, workload: Workload, with_tblis: bool) -> Times:
        spec, np, times = workload["einsum"], self.numpy, Times()
        a, *rest = (self.tensor(position, workload["dtype"], shape) for position, shape in enumerate(shapes(workload)))
        if spec == "k->":
            return {"numpy": self.fastest([partial(np.dot, a, a)], math.inf)}
        b, out = rest
        if self.tblis and with_tblis:
            times["tblis"] = self.fastest([partial(self.tblis.contract, spec, a, b, out=out)], math.inf)
        # With no `out`, NumPy allocates a result, but may leave it in whatever order its matrix product gave.
        calls: list[Callable[[], object]] = [
            partial(np.einsum, spec, a, b, optimize=True, **given) for given in ({}, {"out": out})
        ]
        if spec == "mk,kn->mn":
            calls = [partial(np.matmul, a, b, out=out)]
        elif spec == "mk,nk->nm":
            calls = [partial(np.matmul, b, a.T, out=out), partial(np.matmul, a, b.T)]
        return {"numpy": self.fastest(calls, times.get("tblis", math.inf)), **times}


def speedup(times: Times) -> float:
    return min(times["numpy"], times.get("tblis", math.inf)) / times["einsmith"]


def print_case(workload: Workload, times: Times) -> None:
    columns = "".join(cell(times[name] * 1e3 if name in times else None, 2) for name in ("einsmith", "numpy", "tblis"))
    rates = cell(flops(workload) / times["einsmith"] / 1e9, 1) + cell(speedup(times), 2)
    print(f"{workload['name']:<36}{columns}{rates}", flush=True)


def print_floor(workloads: list[Workload], times: list[Times]) -> None:
    """The first workload against the best rates of reading and computing that any library reached on the others."""
    product, reading, computing = workloads
    bandwidth = 8 * reading["sizes"]["k"] / min(times[1].values())
    peak = flops(computing) / min(times[2].values())
    floor = max(8 * sum(map(math.prod, shapes(product))) / bandwidth, flops(product) / peak)
    rates = f"{bandwidth / 1e9:.0f} GB/s and {peak / 1e9:.0f} GFLOP/s"
    print(f"{floor / times[0]['einsmith']:.2f} of the floor that {rates} set")


def run_suite(options: argparse.Namespace) -> None:
    listed = suite_workloads(options.suite)
    workloads = [workload for workload in listed if re.search(options.filter, workload["name"])]
    if not workloads:
        sys.exit("no workload of the suite matches --filter")
    peers, device = Peers(options.threads, options.level, workloads), f"cpu:{options.level}" if options.level else "cpu"
    best = [Times() for _ in workloads]
    title = f"{options.suite}, {device}, threads: {options.threads}"
    print(f"\n{title:<36}{'ours, ms':>10}{'NumPy':>10}{'TBLIS':>10}{'GFLOP/s':>10}{'x best':>10}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        listing = Path(folder, "workloads.json")
        listing.write_text(json.dumps(workloads))
        # An empty cache has no tunings.
        os.environ.update(EINSMITH_CACHE=folder, EINSMITH_THREADS=str(options.threads))
        command = [options.einsmith, "bench", "--workloads", str(listing), "--device", device, "--rotate", "0"]
        for rounds_left in reversed(range(options.rounds)):
            for (workload, benchmark), times in zip(benchmarks(command, workloads, timeout=120), best, strict=True):
                if "error_message" in benchmark:
                    sys.exit(f"{workload['name']}: {benchmark['error_message']}")
                others = peers.seconds(workload, with_tblis=options.suite == "tccg")
                for name, seconds in {"einsmith": benchmark["real_time"] / 1e6, **others}.items():
                    times[name] = min(seconds, times.get(name, math.inf))
                if rounds_left == 0:
                    print_case(workload, times)
                if rounds_left == 0 and options.schedules:
                    print(f"    estimated {benchmark['estimated_time'] / 1e3:.2f} ms: {benchmark['label']}")
    if options.suite != "kmeans":
        ratios = [speedup(times) for times in best]
        print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")
    elif workloads == listed:
        print_floor(workloads, best)


def run_every_suite(options: argparse.Namespace) -> None:
    """Each in a process of its own, since OpenBLAS chooses its kernels once."""
    processor = Path("/proc/cpuinfo").read_text()
    print(*re.findall(r"^model name\s*: (.*)", processor, re.MULTILINE)[:1], f"{CORES} cores", sep=", ")
    for peer in filter(find_spec, ("numpy", "pytblis")):
        print(peer, import_module("importlib.metadata").version(peer), flush=True)
    levels = [level for level, flag in (("x86-64-v4", "avx512f"), ("x86-64-v3", "avx2")) if flag in processor.split()]
    squares = [
        ["square", "--threads", str(threads), *level]
        for threads in sorted({1, options.threads})
        for level in [["--level", level] for level in levels] or [[]]
    ]
    for suite in [
        ["large", "--threads", str(CORES)],
        ["kmeans", "--rounds", str(3 * options.rounds)],
        *squares,
        ["tccg"],
    ]:
        subprocess.run([sys.executable, *sys.argv, "--suite", *suite], check=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--einsmith", default="einsmith", help="the einsmith command")
    parser.add_argument("--suite", choices=SUITES, help="default: all; `large` on every core, `square` at each level")
    parser.add_argument("--threads", type=int, default=CORES, help="default: every core")
    parser.add_argument("--level", help="hold einsmith and OpenBLAS to a CPU level, such as x86-64-v3")
    parser.add_argument("--filter", default="", help="with --suite, only the workloads that this expression matches")
    parser.add_argument("--rounds", type=int, default=1, help="run everything this often, and keep each best time")
    parser.add_argument("--schedules", action="store_true", help="also print each schedule and its estimated time")
    return parser.parse_args()


if __name__ == "__main__":
    arguments = parse_arguments()
    (run_suite if arguments.suite else run_every_suite)(arguments)
