"""The timings of report.py: compare.py, programs.py and `einsmith bench`, each under a watch."""

import json
import re
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from report_checks import Wanted
from report_examples import all_examples, program
from report_file import PASSED, Report, Timing
from report_runner import ROOT, Outcome, Runner

Record = dict[str, Any]

PYTHON = shlex.quote(sys.executable)
# The timeouts that a script may take for one case. Before the first, it compiles them all.
PATIENCE = 4
# Rounding to bf16 alone gives a tenth of this.
LARGEST_ERROR = 0.02
# At its full size, the reference evaluator takes too long over each of these but the last, whose result is all true.
HARD_TO_CHECK = (
    *("embedding:cross_entropy", "experts:expert_layer", "layers:log_partition", "quantized:mxfp4_experts"),
    *("ragged_attention:paged_decode", "sparse:sparse_times_dense", "sparse:sparse_times_vector", "triples:triples"),
    "reachability:reachability",
)


@dataclass
class Peer:
    """PyTorch, as far as it works on the device."""

    description: str
    # The cases of programs.py, each with its example. There are none unless it works.
    programs: dict[str, str] = field(default_factory=dict)


def last_words(outcome: Outcome) -> str:
    return " ".join([f"{outcome.fault}:", *outcome.output.strip().splitlines()[-1:]])


def find_peer(runner: Runner, device: str) -> Peer:
    tried = runner.run(f"{PYTHON} bench/report_peer.py {device}", PATIENCE)
    said = dict(re.findall(r"^(version|programs): (.*)", tried.output, re.MULTILINE))
    if tried.fault:
        return Peer(f"{said.get('version', 'none')}. Nothing is timed beside it, since a trial {last_words(tried)}")
    return Peer(said["version"], json.loads(said["programs"]))


@dataclass
class Suite:
    """A script that times its cases in order, and rewrites a JSON file after each."""

    timings: list[Timing]
    # The script with its options, up to the one that names that file.
    script: str
    # Fills a timing from its record in the file.
    read: Callable[[Timing, Record], None]
    # The options that leave PyTorch out, unless it is left out anyway.
    without_peer: str | None

    def run(self, runner: Runner, report: Report) -> None:
        remaining = list(self.timings)
        while (outcome := self.run_until_fault(runner, report, remaining)) is not None:
            # PyTorch shares the script's process, so the case runs again without it to show whose fault this was.
            culprit = remaining.pop(0)
            if self.without_peer:
                culprit.notes.append(f"Beside PyTorch, the script {last_words(outcome)}")
                outcome = self.run_until_fault(runner, report, [culprit], self.without_peer)
            if outcome:
                culprit.fail(f"The script {outcome.fault}.", outcome.output)
                report.end(culprit)

    def run_until_fault(
        self, runner: Runner, report: Report, remaining: list[Timing], options: str = ""
    ) -> Outcome | None:
        """Takes each case that ends from `remaining`, and gives the outcome if the next one stopped the script."""

        def collect(log: Path) -> bool:
            path, before = log.with_name("cases.json"), len(remaining)
            records = {case["name"]: case for case in json.loads(path.read_text())["cases"]} if path.exists() else {}
            while remaining and remaining[0].name in records:
                timing = remaining.pop(0)
                self.read(timing, records[timing.name])
                # The driver tells of a fault only there.
                timing.output = log.read_text(errors="replace") if timing.fault else ""
                report.end(timing)
                if remaining:
                    report.begin(remaining[0])
            return len(remaining) < before

        if not remaining or runner.must_stop:
            return None
        report.begin(remaining[0])
        options += f" --timeout {runner.timeout} --filter {exactly(*(timing.name for timing in remaining))}"
        outcome = runner.run(f'{self.script} "$T/cases.json" {options} >/dev/null', PATIENCE, collect)
        if remaining and outcome.was_cut_short:
            report.end(remaining[0])
        return outcome if remaining and not outcome.was_cut_short else None


def exactly(*names: str) -> str:
    return shlex.quote(f"^({'|'.join(map(re.escape, names))})$")


def read_workload(timing: Timing, record: Record) -> None:
    if record["einsmith"] is None:
        return timing.fail(record["error"])
    timing.state, timing.schedule = PASSED, record["schedule"]
    timing.einsmith, timing.floor = record["einsmith"], record["floor"]
    timing.peers = {"PyTorch": record["torch"]} if record["torch"] else {}
    timing.notes += [record["error"][:300]] if record["error"] else []


def workloads(device: str, peer: Peer, wanted: Wanted) -> list[Suite]:
    def suite(path: str) -> Suite:
        repeat = f"einsmith bench --workloads {path} --device {device} --filter"
        timings = [
            Timing(f"workloads {workload['suite']}", workload["name"], f"{repeat} {exactly(workload['name'])}")
            for workload in json.loads((ROOT / path).read_text())
            # One that names a target is for one vendor's cards.
            if "target" not in workload and wanted(f"workloads {workload['suite']}", workload["name"])
        ]
        has_peer = bool(peer.programs) and device != "cpu"
        options = "--outer-events" if has_peer else "--no-torch"
        script = f"{PYTHON} bench/compare.py --device {device} --workloads {path} {options} --json"
        return Suite(timings, script, read_workload, "--no-torch" if has_peer else None)

    return [suite("bench/features.json"), suite("bench/workloads.json")]


def read_program(timing: Timing, record: Record) -> None:
    peers, error = record["peers"], record["error"]
    timing.peers = {name: peer["microseconds"] for name, peer in peers.items() if peer["microseconds"]}
    timing.notes += [f"{name}: {failure}" for name, peer in peers.items() for failure in peer["failures"]]
    timing.notes += record["notes"] + ["other bits in a second run"] * (record["same_bits"] is False)
    if record["failures"]:
        return timing.fail("; ".join(record["failures"]))
    if error is not None and not error <= LARGEST_ERROR:
        return timing.fail(f"Its error against PyTorch in float64 is {error:.1e}.")
    timing.state, timing.einsmith, timing.schedule = PASSED, record["microseconds"], record["schedule"]
    timing.notes += [f"error {error:.1e}"] if error is not None else []


def programs(device: str, peer: Peer, wanted: Wanted) -> Suite:
    script = f"bench/programs.py --device {device} --outer-events"
    names = [name for name in peer.programs if wanted("programs", name)]
    timings = [Timing("programs", name, f"{script} --filter {exactly(name)}") for name in names]
    return Suite(timings, f"{PYTHON} {script} --out", read_program, "--only-peers '^$' --no-errors")


def examples(device: str, peer: Peer, wanted: Wanted) -> list[Timing]:
    """The examples that have a full size, but for those that programs.py times."""
    left_out = {*HARD_TO_CHECK, *peer.programs.values()}
    return [
        Timing("examples", example.name, f"einsmith bench {program(example.name)} --device {device}")
        for example in all_examples()
        if example.problems == 2 and example.name not in left_out and wanted("examples", example.name)
    ]


def time_examples(runner: Runner, report: Report, timings: list[Timing]) -> None:
    path = runner.folder / "example.json"
    for timing in timings:
        if runner.must_stop:
            return
        report.begin(timing)
        outcome = runner.run(f"{timing.command} --json {shlex.quote(str(path))}", patience=2)
        if not outcome.fault:
            record = json.loads(path.read_text())["benchmarks"][-1]
            timing.state, timing.schedule = PASSED, record["label"]
            timing.einsmith, timing.floor = record["real_time"], record["floor_time"]
        elif not outcome.was_cut_short:
            timing.fail(f"It {outcome.fault}.", outcome.output)
        report.end(timing)
