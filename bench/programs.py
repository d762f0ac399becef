#!/usr/bin/env python3
"""Times the whole programs of examples/ beside PyTorch, `torch.compile` and hand-written kernels, and checks them.

    bench/programs.py --out programs.json
    bench/programs.py --filter causal --peers-from programs.json --no-errors
    bench/programs.py --filter '^(attention|causal)' --target sm_80 --only-peers FlashAttention-2

It prints a Markdown table, in which einsmith is untuned and a ratio above 1 means that it beats the fastest peer. An
error is |result - reference| / |reference| in the 2-norm, where the reference is PyTorch in float64. The cold compile
is from the start of a process to loaded kernels, with no cache. The exit status is 1 if einsmith failed on a case.
"""

import argparse
import json
import math
import multiprocessing
import os
import re
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config
from compare import Benchmark
from program_cases import CASES, Case
from program_command import CommandError, Einsmith
from torch_peer import HostTimer, Operation, Tensor, Timer, copies_to_rotate, select

EAGER, COMPILED = "PyTorch", "torch.compile"
# A workspace may be as large as the inputs and the result together, or this many bytes.
ALLOWED_WORKSPACE = 64e6
# The reference's own rounding reaches this, so smaller errors cannot be ranked.
NEGLIGIBLE_ERROR = 1e-13
WARMING_SECONDS = 120
HEADINGS = (
    *("Case", "PyTorch, us", "`torch.compile`, us", "Hand-written, us", "einsmith, us", "Ratio", "Launches"),
    *("Workspace, MB", "Within its limit", "Cold compile, s", "Error", "Best peer's error", "Same bits", "Notes"),
)

# A pool of compiling processes would start in the background, while something is being timed.
torch._inductor.config.compile_threads = 1


@dataclass
class Peer:
    microseconds: float | None = None
    error: float | None = None
    failures: list[str] = field(default_factory=list)


@dataclass
class Row:
    """What was measured of one case. Whatever failed or was skipped is None."""

    name: str
    sizes: dict[str, int]
    peers: dict[str, Peer] = field(default_factory=dict)
    microseconds: float | None = None
    launches: int | None = None
    schedule: str | None = None
    workspace_bytes: int | None = None
    workspace_within_limit: bool | None = None
    compile_seconds: float | None = None
    error: float | None = None
    same_bits: bool | None = None
    notes: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def best(self) -> Peer:
        return min(self.peers.values(), key=lambda peer: peer.microseconds or math.inf, default=Peer())

    @property
    def ratio(self) -> float | None:
        return self.best.microseconds / self.microseconds if self.best.microseconds and self.microseconds else None

    @property
    def is_accurate(self) -> bool | None:
        if self.error is None or self.best.error is None:
            return None
        return self.error <= max(2 * self.best.error, NEGLIGIBLE_ERROR)


@contextmanager
def noting(failures: list[str]) -> Iterator[None]:
    """Whatever fails, the rest still runs."""
    try:
        yield
    except Exception as error:
        failures.append(" ".join(f"{type(error).__name__}: {error}".split())[:300])


def chosen_cases(options: argparse.Namespace) -> list[Case]:
    def resized(case: Case) -> Case:
        sizes = {index: options.size.get(index, extent) for index, extent in case.sizes.items()}
        return replace(case, sizes={index: min(extent, options.shrink or extent) for index, extent in sizes.items()})

    return [resized(case) for case in CASES if re.search(options.filter, case.name)]


def peer_names(case: Case, options: argparse.Namespace) -> list[str]:
    return [name for name in (EAGER, COMPILED, *case.hand_written) if re.search(options.only_peers, name)]


def saved_peers(cases: list[Case], options: argparse.Namespace, description: str) -> dict[str, dict[str, Peer]]:
    """For each case, the peers of `--peers-from` that need not be measured again."""
    saved: dict[str, dict[str, Peer]] = {case.name: {} for case in cases}
    if not options.peers_from:
        return saved
    report = json.loads(options.peers_from.read_text())
    if report["peer"] != description:
        print(f"{options.peers_from} is of {report['peer']}, so the peers are timed again", file=sys.stderr)
        return saved
    rows = {row["name"]: row for row in report["cases"]}
    for case in cases:
        if (row := rows.get(case.name)) and row["sizes"] == case.sizes:
            for name in peer_names(case, options):
                peer = Peer(**row["peers"].get(name, {}))
                if peer.microseconds and (options.no_errors or peer.error is not None):
                    saved[case.name][name] = peer
    return saved


def compile_without_running(graph: Any, inputs: list[Tensor]) -> Operation:
    """A first call would choose among Triton's configurations on a busy GPU, and the cache would keep that choice."""
    from torch._inductor.compile_fx import compile_fx

    compile_fx(graph, inputs)
    return lambda *_: [None]


def warm(name: str, options: argparse.Namespace) -> None:
    """Fills `torch.compile`'s cache on disk. A failure shows again when the peer is timed."""
    case = next(case for case in chosen_cases(options) if case.name == name)
    with torch.no_grad(), suppress(Exception):
        inputs = case.random_inputs(select(options.device))
        for peer in peer_names(case, options):
            if peer == COMPILED:
                torch.compile(case.plain, dynamic=False, backend=compile_without_running)(*inputs)
            elif peer != EAGER:
                case.hand_written[peer](*inputs)


def warm_in_parallel(names: list[str], options: argparse.Namespace) -> None:
    if len(names) < 2:
        return
    # Leaving the block ends the processes, so that none uses the GPU afterwards.
    with multiprocessing.get_context("spawn").Pool(min(len(names) - 1, os.cpu_count() or 1)) as pool:
        others = pool.starmap_async(warm, [(name, options) for name in names[1:]], chunksize=1)
        # This process has the compiler's modules to import too.
        warm(names[0], options)
        others.wait(WARMING_SECONDS)


def relative_error(result: Tensor, reference: Tensor) -> float:
    return float((result.reshape(reference.shape).double() - reference).norm() / reference.norm())


@dataclass
class Run:
    options: argparse.Namespace
    einsmith: Einsmith
    timer: Timer | HostTimer
    benchmarks: Iterator[Benchmark]

    def measure(self, case: Case, plan: Future[dict[str, Any]], saved: dict[str, Peer]) -> Row:
        row = Row(case.name, case.sizes, notes=["the peers are of an earlier run"] if saved else [])
        # einsmith's processes need the memory that PyTorch holds on to.
        torch.cuda.empty_cache()
        with noting(row.failures):
            self.time_einsmith(case, row)
        inputs, reference = [], None
        # A card may lack the memory for the reference, which is no failure of einsmith's.
        with noting(row.notes), torch.no_grad():
            torch.manual_seed(0)
            inputs = case.random_inputs(select(self.options.device))
            with noting(row.notes):
                reference = None if self.options.no_errors else case.reference(inputs)
            for name in peer_names(case, self.options):
                row.peers[name] = saved.get(name) or self.measure_peer(case, name, inputs, reference)
            torch.cuda.empty_cache()
        if reference is None and not case.can_be_sampled:
            row.notes.append("not checked")
        with noting(row.failures), torch.no_grad():
            row.launches, row.schedule = plan.result()["launches"], plan.result()["schedule"]
            row.workspace_bytes = workspace = plan.result()["workspace_bytes"]
            # The least traffic, which is each tensor's bytes once.
            row.workspace_within_limit = workspace <= max(plan.result()["bytes"], ALLOWED_WORKSPACE)
            # A kernel that hung would only hang again.
            if row.microseconds:
                row.compile_seconds = self.einsmith.cold_compile_seconds(case)
            if row.microseconds and reference is not None:
                result, row.same_bits = self.einsmith.run_twice(case, inputs)
                row.error = relative_error(result, reference)
        return row

    def time_einsmith(self, case: Case, row: Row) -> None:
        if not case.can_be_sampled:
            row.microseconds = self.einsmith.microseconds_of_single_calls(case)
            row.notes.append("timed by `einsmith run`")
        elif "error_message" in (benchmark := next(self.benchmarks)):
            raise CommandError(benchmark["error_message"])
        else:
            row.microseconds = benchmark["real_time"]

    def measure_peer(self, case: Case, name: str, inputs: list[Tensor], reference: Tensor | None) -> Peer:
        peer = Peer()
        with noting(peer.failures):
            operation = case.hand_written.get(name, case.plain)
            operation = torch.compile(operation, dynamic=False) if name == COMPILED else operation
            if reference is not None:
                peer.error = relative_error(operation(*inputs), reference)
            copies = [[tensor.clone() for tensor in inputs] for _ in range(copies_to_rotate(inputs) - 1)]
            peer.microseconds = self.timer.microseconds_of(operation, [inputs, *copies])
        return peer


def print_cells(*cells: str) -> None:
    print(f"| {' | '.join(cell.replace('|', '/') for cell in cells)} |", flush=True)


def print_row(row: Row) -> None:
    def number(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    def duration(of: Row | Peer | None) -> str:
        if of is None or of.microseconds is None:
            return "failed" if of else ""
        return number(of.microseconds, ",.1f" if of.microseconds < 100 else ",.0f")

    answer = {True: "yes", False: "**no**", None: ""}
    megabytes = None if row.workspace_bytes is None else row.workspace_bytes / 1e6
    failures = [f"{name}: {failure}" for name, peer in row.peers.items() for failure in peer.failures]
    print_cells(
        row.name,
        *(duration(row.peers.get(name)) for name in (EAGER, COMPILED)),
        "; ".join(f"{name} {duration(peer)}" for name, peer in row.peers.items() if name not in (EAGER, COMPILED)),
        *(duration(row), number(row.ratio, ".2f"), number(row.launches, "d")),
        *(number(megabytes, ",.1f"), answer[row.workspace_within_limit], number(row.compile_seconds, ".2f")),
        *(number(row.error, ".1e"), number(row.best.error, ".1e"), answer[row.same_bits]),
        "; ".join(row.failures + failures + row.notes),
    )


def summarise(rows: list[Row]) -> dict[str, Any]:
    ratios = {row.name: row.ratio for row in rows if row.ratio}
    return {
        "compared": len(ratios),
        "geometric_mean": statistics.geometric_mean(ratios.values()) if ratios else None,
        "lost": {name: ratio for name, ratio in ratios.items() if ratio < 1},
        "failed": [row.name for row in rows if row.failures],
        "peer_failed": [row.name for row in rows if any(peer.failures for peer in row.peers.values())],
        "over_workspace": [row.name for row in rows if row.workspace_within_limit is False],
        "inaccurate": [row.name for row in rows if row.is_accurate is False],
        "not_repeatable": [row.name for row in rows if row.same_bits is False],
    }


def print_summary(rows: list[Row]) -> None:
    summary = summarise(rows)
    summary["lost"] = [f"{name} {ratio:.3f}x" for name, ratio in summary["lost"].items()]
    print()
    for key, label in (
        ("failed", "Failed"),
        ("peer_failed", "A peer failed"),
        ("over_workspace", "Over the limit of the workspace"),
        ("inaccurate", "Over twice the best peer's error"),
        ("not_repeatable", "Other bits in a second run"),
    ):
        if summary[key]:
            print(f"- {label}: {', '.join(summary[key])}")
    if summary["compared"]:
        mean = summary["geometric_mean"]
        print(f"- Geometric mean over {summary['compared']} of {len(rows)} cases: {mean:.3f}x the best peer")
        print(f"- Lost: {', '.join(summary['lost']) or 'none'}")


def write_json(options: argparse.Namespace, description: str, rows: list[Row]) -> None:
    cases = [asdict(row) | {"ratio": row.ratio} for row in rows]
    report = {"version": 1, "peer": description, "target": options.target, "summary": summarise(rows), "cases": cases}
    partial = options.out.with_name(options.out.name + ".partial")
    partial.write_text(json.dumps(report, indent=1) + "\n")
    partial.replace(options.out)


def extents(text: str) -> dict[str, int]:
    return {index.strip(): int(extent) for index, extent in (item.split("=") for item in text.split(","))}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--einsmith", default="einsmith", help="the einsmith command")
    parser.add_argument("--device", default="cuda", help="cuda[:N] or hip[:N]; `cpu` is for trying the script out")
    parser.add_argument("--outer-events", action="store_true", help="time PyTorch as on ROCm, from outside its graph")
    parser.add_argument("--target", help="an older target that the device also runs, such as sm_80")
    parser.add_argument("--filter", default="", help="run only the cases whose name this expression matches")
    parser.add_argument("--only-peers", default="", help="time only the peers whose name this expression matches")
    parser.add_argument("--size", type=extents, default={}, help="other extents, such as i=4096,j=4096")
    parser.add_argument("--shrink", type=int, metavar="N", help="cut every extent to at most N")
    parser.add_argument("--no-errors", action="store_true", help="skip the comparisons with float64 and between runs")
    parser.add_argument("--out", type=Path, help="where to write the results as JSON, again after each case")
    parser.add_argument("--peers-from", type=Path, help="take the peers' times and errors from an earlier --out")
    parser.add_argument("--timeout", type=float, default=40, help="seconds after which einsmith counts as hung")
    options = parser.parse_args()
    if not shutil.which(options.einsmith):
        parser.error(f"there is no command `{options.einsmith}`: name it with --einsmith")
    try:
        select(options.device)
    except ValueError as error:
        parser.error(f"{error}: without a GPU, try --device cpu --shrink 16")
    if not chosen_cases(options):
        parser.error(f"--filter matches none of {', '.join(case.name for case in CASES)}")
    if unknown := options.size.keys() - {index for case in chosen_cases(options) for index in case.sizes}:
        parser.error(f"none of these cases has the index {', '.join(sorted(unknown))}")
    if options.peers_from and not options.peers_from.is_file():
        parser.error(f"there is no file {options.peers_from}")
    if options.out and not options.out.parent.is_dir():
        parser.error(f"there is no folder {options.out.parent}")
    return options


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """In memory if there is room, since gigabytes of tensors pass through it."""
    memory = Path("/dev/shm")
    has_room = os.access(memory, os.W_OK) and shutil.disk_usage(memory).free > 4e9
    return tempfile.TemporaryDirectory(dir=memory if has_room else None)


def main() -> int:
    options, start = parse_arguments(), time.perf_counter()
    cases, timer = chosen_cases(options), HostTimer() if options.device == "cpu" else Timer(options.outer_events)
    saved = saved_peers(cases, options, timer.description)
    rows: list[Row] = []
    with scratch_folder() as folder:
        einsmith = Einsmith(options.einsmith, options.device, options.target, options.timeout, Path(folder))
        with closing(einsmith.benchmarks(cases)) as benchmarks:
            with ThreadPoolExecutor(max_workers=4) as threads:
                compiled = threads.submit(next, benchmarks)
                plans = [threads.submit(einsmith.explain, case) for case in cases]
                cold = [case for case in cases if COMPILED in set(peer_names(case, options)) - set(saved[case.name])]
                warm_in_parallel([case.name for case in cold], options)
                compiled.result()
            print(f"compiled in {time.perf_counter() - start:.0f} s", file=sys.stderr)
            print_cells(*HEADINGS)
            print("|---" * len(HEADINGS) + "|")
            run = Run(options, einsmith, timer, benchmarks)
            for case, plan in zip(cases, plans, strict=True):
                rows.append(run.measure(case, plan, saved[case.name]))
                print_row(rows[-1])
                if options.out:
                    write_json(options, timer.description, rows)
    print_summary(rows)
    print(f"\n{timer.description}; einsmith for {options.target or 'its best target'}")
    if options.size or options.shrink:
        print("The sizes are not those of the cases' names.")
    print(f"done in {time.perf_counter() - start:.0f} s", file=sys.stderr)
    return int(any(row.failures for row in rows))


if __name__ == "__main__":
    sys.exit(main())
