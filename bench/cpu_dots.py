#!/usr/bin/env python3
"""Times bf16 and i8 matrix products on the CPU beside PyTorch, at each level that has dot products for them.

    bench/cpu_dots.py                                         the table of docs/performance.md
    bench/cpu_dots.py --level x86-64-v4-amx --threads 1 --side 1024

The peers are `torch.mm` and `torch._int_mm`, with oneDNN held to the same instructions. The two take turns on equal
threads and warm caches. A ratio above 1 means that einsmith is faster. `einsmith bench` checks each of its results.
"""

import argparse
import math
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from compare import PacedBench
from cpu import CORES, SETTLING_SECONDS, median_seconds

# oneDNN's name for the instructions of each level.
INSTRUCTIONS = {"x86-64-v4-amx": "AVX512_CORE_AMX", "x86-64-v4-bf16": "AVX512_CORE_BF16"}
RESULTS = {"bf16": "bf16", "i8": "i32"}


def peer(torch: Any, element: str, side: int) -> partial[object]:
    if element == "bf16":
        a, b, out = (torch.randn(side, side).bfloat16() for _ in range(3))
        return partial(torch.mm, a, b, out=out)
    a, b = (torch.randint(-128, 128, (side, side), dtype=torch.int8) for _ in range(2))
    return partial(torch._int_mm, a, b, out=torch.empty(side, side, dtype=torch.int32))


def turns(options: argparse.Namespace, element: str, threads: int, call: partial[object]) -> list[tuple[float, float]]:
    """The seconds of PyTorch and of einsmith in each round."""
    with tempfile.TemporaryDirectory() as folder:
        source, times = Path(folder, "product.contraction"), []
        source.write_text(
            f"contraction product(A: {element}[m, k], B: {element}[k, n]) -> C: {RESULTS[element]}[m, n] "
            "{ C[m, n] = sum[k](A[m, k] * B[k, n]) }"
        )
        # An empty cache has no tunings.
        os.environ.update(EINSMITH_CACHE=folder, EINSMITH_THREADS=str(threads))
        sizes = ",".join(f"{index}={options.side}" for index in "mnk")
        command = [*shlex.split(options.einsmith), "bench", str(source), "--device", f"cpu:{options.level}"]
        for _ in range(options.rounds):
            bench = PacedBench([*command, "--size", sizes, "--rotate", "0", "--paced"])
            benchmark = bench.next_benchmark(timeout=120)
            bench.stop()
            if "error_message" in benchmark:
                sys.exit(benchmark["error_message"])
            times.append((median_seconds(call, math.inf), benchmark["real_time"] / 1e6))
            time.sleep(SETTLING_SECONDS if threads > 1 else 0)
    return times


def run_level(options: argparse.Namespace) -> None:
    os.environ["ONEDNN_MAX_CPU_ISA"] = INSTRUCTIONS[options.level]
    torch: Any = import_module("torch")
    for element in RESULTS:
        for threads in [options.threads] if options.threads else sorted({1, CORES}):
            torch.set_num_threads(threads)
            times = turns(options, element, threads, peer(torch, element, options.side))
            theirs, own = map(min, zip(*times, strict=True))
            usual = statistics.median(theirs / own for theirs, own in times)
            figures = f"{theirs * 1e3:.2f} | {own * 1e3:.2f} | {theirs / own:.2f} | {usual:.2f}"
            print(f"| `{options.level}` | `{element}` | {threads} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--einsmith", default="einsmith", help="the einsmith command")
    parser.add_argument("--level", choices=INSTRUCTIONS, help="default: each that this machine has")
    parser.add_argument("--threads", type=int, help="default: one, and every core")
    parser.add_argument("--side", type=int, default=2048, help="the extent of each index")
    parser.add_argument("--rounds", type=int, default=5, help="the turns that each takes")
    options = parser.parse_args()
    if options.level:
        return run_level(options)
    devices = subprocess.check_output([*shlex.split(options.einsmith), "devices"], text=True)
    own = next(line for line in devices.splitlines() if line.startswith("cpu")).split()
    levels = [level for level in INSTRUCTIONS if level in own]
    if not levels:
        sys.exit(f"this machine has none of {', '.join(INSTRUCTIONS)}")
    print("| Level | Type | Threads | PyTorch, ms | einsmith, ms | Ratio of the best | Median ratio |")
    print("|---" * 7 + "|", flush=True)
    # oneDNN chooses its instructions once, so each level has a process of its own.
    for level in levels:
        subprocess.run([sys.executable, *sys.argv, "--level", level], check=True)


if __name__ == "__main__":
    main()
