"""What a call costs the host and the GPU. These need a quiet machine, and print their figures."""

import importlib
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pytest

import einsmith

torch = pytest.importorskip("torch")
if not torch.cuda.is_available():
    pytest.skip("PyTorch sees no GPU", allow_module_level=True)

BENCH = Path(__file__).parents[3] / "bench"
# Few enough that the driver's queue never fills.
CALLS = 200


def host_microseconds(einsum, *arguments):
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        einsum(*arguments)
    return (time.perf_counter() - start) / CALLS * 1e6


@pytest.mark.parametrize(
    ("subscripts", "shape", "dtype", "requires_grad"),
    [
        ("bhqd,bhkd->bhqk", (2, 4, 128, 64), "bfloat16", False),
        ("bhqd,bhkd->bhqk", (2, 4, 128, 64), "bfloat16", True),
        ("mk,kn->mn", (256, 256), "bfloat16", False),
        ("mk,kn->mn", (256, 256), "float32", False),
    ],
)
def test_a_repeated_call_costs_the_host_no_more_than_pytorchs(subscripts, shape, dtype, requires_grad):
    a, b = (torch.randn(shape, dtype=getattr(torch, dtype), device="cuda", requires_grad=requires_grad) for _ in "ab")
    rounds = [[host_microseconds(f, subscripts, a, b) for f in (einsmith.einsum, torch.einsum)] for _ in range(21)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    print(f"host time of {subscripts}, {dtype}, {requires_grad=}: einsmith {ours:.1f} us, PyTorch {theirs:.1f} us")
    assert ours <= theirs


def bench(workloads, folder):
    """The records of `einsmith bench`, by name."""
    (folder / "workloads.json").write_text(json.dumps(workloads))
    options = ["--device", "cuda", "--workloads", "workloads.json", "--json", "times.json"]
    subprocess.run([sys.executable, "-m", "einsmith", "bench", *options], cwd=folder, stdout=subprocess.DEVNULL)
    return {record["name"]: record for record in json.loads((folder / "times.json").read_text())["benchmarks"]}


def test_workloads_in_a_graph_run_as_fast_as_in_bench(tmp_path, monkeypatch):
    workloads = json.loads((BENCH / "workloads.json").read_text())
    records = bench(workloads, tmp_path)
    monkeypatch.syspath_prepend(BENCH)
    # The comparison's timer then times einsmith where it would time PyTorch.
    monkeypatch.setattr(torch, "einsum", einsmith.einsum)
    timer, ratios = importlib.import_module("torch_peer").Timer(), {}
    for workload in workloads:
        name, record = workload["name"], records[workload["name"]]
        if "error_message" in record:
            print(f"{name}: {record['error_message']}")
            continue
        microseconds = timer.microseconds(workload, record["copies"], record["launches"], record["replays"])
        ratios[name] = microseconds / record["real_time"]
        print(f"{name}: {microseconds:.1f} us from Python, {ratios[name]:.3f} of bench's time")
    mean = statistics.geometric_mean(ratios.values())
    print(f"geometric mean of {len(ratios)} workloads: {mean:.3f}; largest: {max(ratios.values()):.3f}")
    assert len(ratios) == len(workloads) and mean <= 1.05
