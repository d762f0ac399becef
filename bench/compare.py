#!/usr/bin/env python3
"""Times einsmith beside PyTorch on a GPU, alternating workload by workload.

    bench/compare.py --suite tccg --tunings bench/h100.tunings --json tccg.json

One `einsmith bench --paced` process compiles every workload, then checks and times one and waits while PyTorch times
the same shapes in the same way. A ratio above 1 means that einsmith is faster. Other options go to `einsmith bench`.
"""

import argparse
import importlib
import json
import queue
import re
import statistics
import subprocess
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

Workload = dict[str, Any]
Benchmark = dict[str, Any]

FOLDER = Path(__file__).resolve().parent
# What the first answer may take beyond --timeout, for each workload that is compiled before it.
COMPILE_SECONDS = 1.0


@dataclass
class Case:
    """One workload's times, in microseconds."""

    name: str
    suite: str
    einsmith: float | None = None
    torch: float | None = None
    floor: float | None = None
    spread: float | None = None
    schedule: str = ""
    error: str | None = None

    def speed_over(self, other: float | None) -> float | None:
        return other / self.einsmith if other and self.einsmith else None


class PacedBench:
    """A running `einsmith bench --paced`, which prints a line for a workload and then waits to read one."""

    def __init__(self, command: list[str]) -> None:
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self.lines: queue.Queue[bytes] = queue.Queue()
        threading.Thread(target=self.read_lines, daemon=True).start()

    def read_lines(self) -> None:
        assert self.process.stdout
        for line in self.process.stdout:
            self.lines.put(line)
        self.lines.put(b"")

    def next_benchmark(self, timeout: float) -> Benchmark:
        try:
            line = self.lines.get(timeout=timeout)
        except queue.Empty:
            return {"error_message": f"einsmith gave no answer in {timeout:.0f} s"}
        if not line:
            return {"error_message": f"einsmith ended with status {self.process.wait()}"}
        benchmark: Benchmark = json.loads(line)[0]
        return benchmark

    def resume(self) -> None:
        assert self.process.stdin
        if self.process.poll() is None:
            self.process.stdin.write(b"\n")

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


def benchmarks(command: list[str], workloads: list[Workload], timeout: float) -> Iterator[tuple[Workload, Benchmark]]:
    """Each workload with einsmith's record of it. The GPU is free until the next one is asked for."""
    remaining = list(workloads)
    while remaining:
        names = "|".join(re.escape(workload["name"]) for workload in remaining)
        bench = PacedBench([*command, "--paced", "--filter", f"^({names})$"])
        allowed = timeout + COMPILE_SECONDS * len(remaining)
        try:
            while remaining:
                benchmark = bench.next_benchmark(allowed)
                allowed = timeout
                # A crash, a hang or a fault on the device ends this process's use; a new one takes the rest.
                if "name" not in benchmark or benchmark.get("device_failed"):
                    bench.stop()
                    yield remaining.pop(0), benchmark
                    break
                yield remaining.pop(0), benchmark
                bench.resume()
        finally:
            bench.stop()


def measure(workload: Workload, benchmark: Benchmark, timer: Any, is_h100: bool) -> Case:
    case = Case(workload["name"], workload.get("suite", ""), error=benchmark.get("error_message"))
    if case.error:
        return case
    case.einsmith, case.spread, case.schedule = benchmark["real_time"], benchmark["spread"], benchmark["label"]
    case.floor = (workload.get("h100_us", {}) if is_h100 else {}).get("floor", benchmark["floor_time"])
    if timer:
        try:
            case.torch = timer.microseconds(workload, benchmark["copies"], benchmark["launches"], benchmark["replays"])
        except Exception as error:  # noqa: BLE001 - whatever PyTorch refuses, the other workloads still run
            case.error = f"PyTorch: {error!r}"
    return case


def cell(value: float | None, digits: int) -> str:
    return f"{value:>10.{digits}f}" if value is not None else f"{'-':>10}"


def print_case(case: Case) -> None:
    times = cell(case.einsmith, 1) + cell(case.torch, 1)
    ratios = cell(case.speed_over(case.torch), 2) + cell(case.speed_over(case.floor), 2)
    print(f"{case.name:<44}{times}{ratios}  {' '.join((case.error or '').split())[:300]}".rstrip(), flush=True)


def summarise(cases: list[Case]) -> dict[str, dict[str, Any]]:
    """Geometric means for each suite, over the cases that ran."""
    suites = {}
    for suite in dict.fromkeys(case.suite for case in cases):
        members = [case for case in cases if case.suite == suite]
        over_torch = [ratio for case in members if (ratio := case.speed_over(case.torch))]
        of_floor = [ratio for case in members if (ratio := case.speed_over(case.floor))]
        suites[suite] = {
            "cases": len(members),
            "failed": sum(case.error is not None for case in members),
            "over_torch": statistics.geometric_mean(over_torch) if over_torch else None,
            "worst_over_torch": min(over_torch, default=None),
            "of_floor": statistics.geometric_mean(of_floor) if of_floor else None,
        }
    return suites


def print_summary(cases: list[Case], baselines: dict[str, str]) -> None:
    print(f"\n{'suite':<24}{'cases':>10}{'failed':>10}{'x PyTorch':>10}{'worst':>10}{'of floor':>10}")
    for suite, row in summarise(cases).items():
        means = "".join(cell(row[key], 3) for key in ("over_torch", "worst_over_torch", "of_floor"))
        print(f"{suite:<24}{row['cases']:>10}{row['failed']:>10}{means}")
    times = {case.name: case.einsmith for case in cases if case.einsmith}
    for name, baseline in baselines.items():
        if name in times and baseline in times:
            print(f"{name} takes {times[name] / times[baseline]:.3f} of the time of {baseline}")


def write_json(path: Path, peer: str | None, cases: list[Case]) -> None:
    report = {"version": 1, "peer": peer, "suites": summarise(cases), "cases": [asdict(case) for case in cases]}
    partial = path.with_name(path.name + ".partial")
    partial.write_text(json.dumps(report, indent=1) + "\n")
    partial.replace(path)


def parse_arguments() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--einsmith", default="einsmith", help="the einsmith command")
    parser.add_argument("--device", default="cuda", help="such as hip:1; PyTorch takes the same GPU")
    parser.add_argument("--workloads", type=Path, action="append", help="default: workloads.json and features.json")
    parser.add_argument("--suite", action="append", help="run only these suites, separated by commas")
    parser.add_argument("--filter", default="", help="run only the workloads whose name this expression matches")
    parser.add_argument("--json", type=Path, help="where to write the results, again after each workload")
    parser.add_argument("--timeout", type=float, default=20, help="seconds after which a workload counts as hung")
    parser.add_argument("--no-torch", action="store_true", help="compare with the floor alone")
    parser.add_argument("--outer-events", action="store_true", help="time PyTorch as on ROCm, from outside its graph")
    return parser.parse_known_args()


def selected(path: Path, options: argparse.Namespace) -> list[Workload]:
    suites = ",".join(options.suite).split(",") if options.suite else None
    return [
        workload
        for workload in json.loads(path.read_text())
        if re.search(options.filter, workload["name"]) and (suites is None or workload.get("suite") in suites)
    ]


def has_recorded_floors(options: argparse.Namespace) -> bool:
    """Whether the device is the card whose floors the workloads files hold."""
    listed = subprocess.run([options.einsmith, "devices"], check=True, stdout=subprocess.PIPE, text=True).stdout
    own = next((line for line in listed.splitlines() if line.startswith(options.device)), "")
    return "H100 80GB HBM3" in own


def main() -> int:
    options, passed_on = parse_arguments()
    paths = options.workloads or [FOLDER / "workloads.json", FOLDER / "features.json"]
    files = {path: selected(path, options) for path in paths}
    if not any(files.values()):
        sys.exit("no workload matches --suite and --filter")
    # PyTorch takes seconds to import, which pass while einsmith compiles.
    peer = None if options.no_torch else ThreadPoolExecutor().submit(importlib.import_module, "torch_peer")
    timer, is_h100 = None, has_recorded_floors(options)
    print(f"{'workload':<44}{'ours, us':>10}{'torch, us':>10}{'x PyTorch':>10}{'of floor':>10}", flush=True)
    cases: list[Case] = []
    for path, workloads in files.items():
        command = [options.einsmith, "bench", "--workloads", str(path), "--device", options.device, *passed_on]
        for workload, benchmark in benchmarks(command, workloads, options.timeout):
            if peer and not timer:
                peer.result().select(options.device)
                timer = peer.result().Timer(options.outer_events)
            cases.append(measure(workload, benchmark, timer, is_h100))
            print_case(cases[-1])
            if options.json:
                write_json(options.json, timer.description if timer else None, cases)
    every = [workload for workloads in files.values() for workload in workloads]
    print_summary(cases, {workload["name"]: workload["baseline"] for workload in every if "baseline" in workload})
    if timer:
        print(timer.description)
    return int(any(case.error for case in cases))


if __name__ == "__main__":
    sys.exit(main())
