"""What report.py has found so far, and the Markdown file that says it."""

import os
import statistics
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from report_privacy import anonymous

PASSED, FAILED, NOT_RUN, RUNNING = "passed", "failed", "not run", "running"
QUOTED_LINES, QUOTED_COLUMNS = 60, 2000


@dataclass
class Step:
    kind: str
    name: str
    # The shell command that repeats it.
    command: str
    state: str = NOT_RUN
    # Why it failed, and what it printed then.
    fault: str = ""
    output: str = ""
    notes: list[str] = field(default_factory=list)

    def fail(self, fault: str, output: str = "") -> None:
        self.state, self.fault, self.output = FAILED, fault, output


@dataclass
class Check(Step):
    # A status of 0 counts only with this in the output, since a program that checked nothing has that status too.
    proof: str = r"check: .*passed"
    # How many timeouts it may take.
    patience: float = 1
    # Why it cannot run here.
    obstacle: str = ""


@dataclass
class Timing(Step):
    """Times are in microseconds."""

    einsmith: float | None = None
    floor: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    schedule: str = ""

    @property
    def over_peer(self) -> float | None:
        return min(self.peers.values()) / self.einsmith if self.peers and self.einsmith else None

    @property
    def of_floor(self) -> float | None:
        return self.floor / self.einsmith if self.floor and self.einsmith else None


@dataclass
class Report:
    path: Path
    facts: dict[str, str] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)
    # Why it is not whole. A machine that freezes leaves this in the file.
    unfinished: str | None = "Unfinished"
    lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def steps(self) -> list[Step]:
        return [*self.checks, *self.timings]

    @property
    def has_passed(self) -> bool:
        return all(check.state == PASSED for check in self.checks) and not count(self.timings)[FAILED]

    def verdict(self) -> str:
        def tally(steps: Sequence[Step]) -> str:
            states = count(steps)
            return f"{states[PASSED]} passed, {states[FAILED]} failed, {states[NOT_RUN] + states[RUNNING]} not run"

        states = count(self.steps)
        word = "FAILED" if states[FAILED] else "Incomplete" if states[NOT_RUN] else "Passed"
        return f"{self.unfinished or word}. Checks: {tally(self.checks)}. Timings: {tally(self.timings)}."

    def begin(self, step: Step) -> None:
        step.state = RUNNING
        self.save()

    def end(self, step: Step) -> None:
        """Records the step's result, which is that it did not run unless it has been given one."""
        if step.state == RUNNING:
            step.state = NOT_RUN
        self.save()
        if step.state != NOT_RUN:
            done = sum(other.state in (PASSED, FAILED) for other in self.steps)
            print(f"[{done}/{len(self.steps)}] {step.state}: {step.kind}/{step.name}\n", end="", flush=True)

    def finish(self, seconds: float, was_interrupted: bool) -> None:
        self.facts["Took"] = f"{seconds:.0f} s"
        self.unfinished = "Interrupted" if was_interrupted else None
        self.save()

    def save(self) -> None:
        partial = self.path.with_name(f".{self.path.name}.partial")
        with self.lock, partial.open("w", encoding="utf-8") as file:
            file.write("\n\n".join(sections(self)) + "\n")
            file.flush()
            # A faulting card can take the machine with it.
            os.fsync(file.fileno())
            partial.replace(self.path)


AnyStep = TypeVar("AnyStep", bound=Step)


def count(steps: Iterable[Step]) -> Counter[str]:
    return Counter(step.state for step in steps)


def by_kind(steps: Sequence[AnyStep]) -> dict[str, list[AnyStep]]:
    kinds: dict[str, list[AnyStep]] = {}
    for step in steps:
        kinds.setdefault(step.kind, []).append(step)
    return kinds


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(cells: Sequence[object]) -> str:
        return "| " + " | ".join(" ".join(str(cell).split()).replace("|", "\\|") for cell in cells) + " |"

    return "\n".join([line(headings), "|---" * len(headings) + "|", *map(line, rows)])


def number(value: float | None, digits: int = 2) -> str:
    return "" if value is None else f"{value:,.{digits}f}"


def mean(values: Iterable[float | None]) -> str:
    known = [value for value in values if value]
    return f"{statistics.geometric_mean(known):.2f} (of {len(known)})" if known else ""


def notes(step: Step) -> str:
    return anonymous("; ".join(step.notes))


def failure(step: Step) -> str:
    quoted = [line[:QUOTED_COLUMNS] for line in anonymous(step.output).strip().splitlines()[-QUOTED_LINES:]]
    reason = " ".join(f"{anonymous(step.fault)} {notes(step)}".split())
    return "\n".join([f"### {step.kind}/{step.name}", "", reason, "", "```text", f"$ {step.command}", *quoted, "```"])


def summary_of_kind(kind: str, steps: Sequence[Step]) -> list[object]:
    states = count(steps)
    return [kind, states[PASSED], states[FAILED], states[NOT_RUN] + states[RUNNING]]


def timing_row(timing: Timing) -> list[object]:
    peers = "; ".join(f"{name} {number(time, 1)}" for name, time in timing.peers.items())
    figures = [number(timing.einsmith, 1), peers, number(timing.over_peer), number(timing.of_floor)]
    return [timing.name, timing.state, *figures, notes(timing), timing.schedule]


def sections(report: Report) -> Iterator[str]:
    yield f"# einsmith's report on a device\n\n**{report.verdict()}**"
    yield table(["Fact", "Value"], ([name, anonymous(value)] for name, value in report.facts.items()))
    if running := [step for step in report.steps if step.state == RUNNING]:
        yield "## Running when this was written\n\n" + "\n".join(f"- `{step.command}`" for step in running)

    yield "## Summary"
    counts = ["Passed", "Failed", "Not run"]
    if report.checks:
        yield table(["Checks", *counts], (summary_of_kind(*pair) for pair in by_kind(report.checks).items()))
    if report.timings:
        rows = (
            [*summary_of_kind(kind, own), mean(it.over_peer for it in own), mean(it.of_floor for it in own)]
            for kind, own in by_kind(report.timings).items()
        )
        yield table(["Timings", *counts, "Over the best peer", "Of the floor"], rows)
        yield "The ratios are geometric means. Above 1, einsmith is the faster. It is not tuned."

    if failed := [step for step in report.steps if step.state == FAILED]:
        yield "## Failures\n\nEach command runs in the repository's root, with `$T` as an empty folder."
        yield from map(failure, failed)

    headings = ["Case", "Result", "einsmith, us", "Peers, us", "Over the best", "Of the floor", "Notes", "Schedule"]
    for kind, timings in by_kind(report.timings).items():
        yield f"## Timings: {kind}\n\n" + table(headings, map(timing_row, timings))
    for kind, checks in by_kind(report.checks).items():
        listed = ([check.name, check.state, check.obstacle or notes(check)] for check in checks)
        yield f"## Checks: {kind}\n\n" + table(["Check", "Result", "Notes"], listed)
