#!/usr/bin/env python3
"""Times the whole programs of examples/ on the CPU beside PyTorch, in f32, and checks them against float64.

    bench/cpu_programs.py                                     the table of docs/performance.md
    bench/cpu_programs.py --filter causal --threads 1

Both are called from Python on the same tensors, and allocate their results and temporaries in each call. They take
turns, and each keeps its best time. Attention is held against `scaled_dot_product_attention`, and the other programs
against eager PyTorch. A ratio above 1 means that einsmith is faster. The exit status is 1 if a result is wrong.
"""

import argparse
import functools
import math
import os
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from program_cases import CASES, Case
from torch_peer import Operation, Tensor

# The extents that differ from the GPU's. PyTorch then takes about a second on two cores, unless memory limits the size.
SIZES = {
    "attention_n8192_d128": dict(b=1, h=4),
    "attention_n2048_d64": dict(b=4, h=24),
    "causal_n8192_d128": dict(b=1, h=8),
    "causal_n1024_d128": dict(b=16, h=16),
    "windowed_n8192_d128": dict(b=1, h=1),
    "decode_b32_n4096": dict(),
    "decode_b1_n32768": dict(),
    "softmax_32768x4096": dict(r=65536),
    "softmax_1024x128256": dict(r=2048),
    "layer_norm": dict(r=65536),
    "rms_linear": dict(),
    "swiglu_t16": dict(),
    "swiglu_t4096": dict(t=512),
    "lora": dict(),
    "narrow_mlp": dict(t=1 << 18),
    "log_partition": dict(t=256),
    "nearest": dict(p=65536),
    "kernel_sum": dict(i=8192, j=8192),
    "triples": dict.fromkeys("ijkl", 8) | dict.fromkeys("abcd", 48),
    "laplacian": dict(e=1 << 17),
    "interpolate": dict(e=1 << 18),
}
# Idle threads of OpenMP spin for about this long, and would take the cores from the other library.
SETTLING_SECONDS = 0.12
# A shorter call is repeated until this many seconds have passed, and its mean is taken.
LEAST_SECONDS = 0.5
# A result is wrong if its error is above this, and above twice PyTorch's.
NEGLIGIBLE_ERROR = 2e-6


def in_f32(case: Case) -> Case:
    case = replace(case, sizes=case.sizes | SIZES[case.name])
    for parameter in case.parameters:
        parameter.dtype = torch.float32
    return case


def contraction(case: Case, einsmith: Any) -> Operation:
    """The case's source, with f32 for every float type."""
    path, name = case.program.rsplit(":", 1)
    operation: Operation = getattr(einsmith.compile(re.sub(r"\b(bf16|f16|f64)\b", "f32", Path(path).read_text())), name)
    return operation


def peer(case: Case) -> Operation | None:
    """PyTorch's own kernel for attention."""
    name = case.example.split(":")[1]
    is_attention = name in ("attention", "causal")
    return functools.partial(F.scaled_dot_product_attention, is_causal=name == "causal") if is_attention else None


def seconds(call: Callable[[], object]) -> float:
    time.sleep(SETTLING_SECONDS)
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < LEAST_SECONDS:
        call()
        calls += 1
    return (time.perf_counter() - start) / calls


def error(result: Tensor, reference: Tensor) -> float:
    return float((result - reference).norm() / reference.norm())


def measure(case: Case, ours: Operation, options: argparse.Namespace) -> tuple[float, bool]:
    """Prints the case's row, and gives its ratio and whether its result is right."""
    inputs, operations = case.random_inputs("cpu"), (peer(case) or case.plain, ours)
    results, errors = [operation(*inputs) for operation in operations], [0.0, 0.0]
    if not options.no_errors:
        reference = case.reference(inputs)
        errors = [error(result, reference) for result in results]
        del reference
    del results
    best = [math.inf, math.inf]
    for _ in range(options.rounds):
        best = [min(old, seconds(functools.partial(it, *inputs))) for old, it in zip(best, operations, strict=True)]
    sizes = ", ".join(f"{index}={size}" for index, size in SIZES[case.name].items())
    cells = [f"`{case.name}`", sizes, *(f"{time * 1e3:.0f}" for time in best), f"{best[0] / best[1]:.2f}"]
    cells += ["" if options.no_errors else f"{each:.1e}" for each in errors]
    print(f"| {' | '.join(cells)} |", flush=True)
    return best[0] / best[1], errors[1] <= max(2 * errors[0], NEGLIGIBLE_ERROR)


def main(options: argparse.Namespace) -> None:
    cases = [in_f32(case) for case in CASES if re.search(options.filter, case.name)]
    if not cases:
        sys.exit("no case matches --filter")
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    model = re.findall(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[:1]
    print(*model, f"{options.threads} threads", f"PyTorch {torch.__version__}\n", sep=", ")
    print("| Case | Other sizes | PyTorch, ms | einsmith, ms | Ratio | PyTorch's error | einsmith's error |")
    print("|---" * 7 + "|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        # An empty cache has no tunings.
        os.environ.update(EINSMITH_CACHE=folder, EINSMITH_THREADS=str(options.threads))
        einsmith = import_module("einsmith")
        einsmith.configure(specialize="always")
        rows = [(case, *measure(case, contraction(case, einsmith), options)) for case in cases]
    print()
    for title, is_attention in (("attention", True), ("the other programs", False)):
        if ratios := [ratio for case, ratio, _ in rows if bool(peer(case)) == is_attention]:
            print(f"{title}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")
    if wrong := [case.name for case, _, is_right in rows if not is_right]:
        sys.exit(f"more than twice PyTorch's error: {', '.join(wrong)}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: every core")
    parser.add_argument("--filter", default="", help="only the cases that this expression matches")
    parser.add_argument("--rounds", type=int, default=3, help="the turns that each takes")
    parser.add_argument("--no-errors", action="store_true", help="skip the float64 reference")
    return parser.parse_args()


if __name__ == "__main__":
    main(parse_arguments())
