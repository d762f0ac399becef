#!/usr/bin/env python3
"""Validates a folder of Tensile or TensileLite configurations on one device, and prints each verdict.

Each file in the folder runs two candidates on its two smallest sizes, with random data. A file given with --whole
runs every candidate on every size, with the device to itself, so that its times count.
"""

import argparse
import csv
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# Many files ask for constant data, which hides wrong indexing.
RANDOM_DATA = ["DataInitTypeA=3", "DataInitTypeB=3", "DataInitTypeAlpha=2", "NumElementsToValidate=1000"]
# TensileLite's scales are all 2 by default, which hides a swap. In Tensile's own files these only give a note.
LITE_TENSORS = ["E", "Bias", "ScaleA", "ScaleB", "ScaleC", "ScaleD", "ScaleAlphaVec"]
RANDOM_DATA += [f"DataInitType{name}=21" for name in LITE_TENSORS]
SAMPLE = ["--max-candidates", "2", "--max-sizes", "2"]
NAME, VALIDATION = 5, 6
NO_REASON = "NO REASON GIVEN"


@dataclass
class Run:
    """One file's log and exit status; the status is None if it ran out of time."""

    file: Path
    log: str
    status: int | None
    seconds: float

    def groups(self) -> list[str]:
        return re.split(r"^# Group ", self.log, flags=re.MULTILINE)[1:]

    def refusal(self) -> str | None:
        found = re.search(r"is refused: (.*)", self.log)
        return found[1] if found else None

    def verdict(self) -> str:
        ran = [group for group in self.groups() if "is refused: " not in group]
        if "clientExit=" not in self.log.replace("clientExit=0", "") and all(passed(group) for group in ran):
            if self.status == 0:
                return "passed"
            if self.status == 1 and self.refusal():
                return "refused"
        return "timed out" if self.status is None else "FAILED"

    def unfit(self) -> list[str]:
        """Why groups ran none of the file's own candidates."""
        groups = [group for group in self.groups() if passed(group) == {"einsmith"}]
        return [next(iter(re.findall(r"# reject: \d+ because (.*)", group)), NO_REASON) for group in groups]


def passed(log: str) -> set[str]:
    """The names of the solutions that passed."""
    rows = csv.reader(line for line in log.splitlines() if line[:1].isdigit())
    return {row[NAME] for row in rows if row[VALIDATION : VALIDATION + 1] == ["PASSED"]}


def run(file: Path, limits: list[str], options: argparse.Namespace) -> Run:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        log = (options.logs or Path(folder)) / f"{file.stem}{'' if limits else '.whole'}.log"
        command = [options.einsmith, "tensile", str(file), folder, "--device", options.device, *limits]
        command += ["--global-parameters", *RANDOM_DATA, "PrintLevel=1", "PrintWinnersOnly=0", "ExitOnFails=1"]
        with log.open("w") as out:
            try:
                status = subprocess.run(
                    command, stdout=out, stderr=out, timeout=options.timeout, check=False
                ).returncode
            except subprocess.TimeoutExpired:
                status = None
        result = Run(file, log.read_text(), status, time.monotonic() - start)
    detail = {"passed": "", "refused": f": {result.refusal()}"}.get(result.verdict(), f": {complaint(result)}")
    print(f"{result.verdict()} in {result.seconds:.0f} s: {file.name}{detail}\n", end="", flush=True)
    return result


def complaint(result: Run) -> str:
    """The first thing in a log that went wrong."""
    found = re.search(r"^.*,FAILED,.*\n.*|^# Library .*FAILED\n.*", result.log, flags=re.MULTILINE)
    return " ".join((found[0] if found else result.log[-400:]).split())[-500:]


def summarize(whole: list[Run], sampled: list[Run]) -> None:
    unfit = [(reason, result.file.name) for result in sampled for reason in result.unfit()]
    for reason, name in list(dict(unfit).items())[:12]:
        print(f"no candidate of the file, as in {name}: {reason}")
    for result in whole:
        tiles = sorted({tile for name in passed(result.log) for tile in re.findall(r"_TT(\d+_\d+)", name)})
        counts = ", ".join(f"{result.log.count(f',{word},')} {word}" for word in ["PASSED", "FAILED", "INVALID"])
        print(f"{result.file.name}: {result.verdict()} whole in {result.seconds:.0f} s, {counts}, ThreadTiles {tiles}")
        for winner in re.findall(r"^# (Winner .*)", result.log, flags=re.MULTILINE)[:3]:
            print(f"  {winner}")
    if not sampled:
        return
    verdicts = [result.verdict() for result in sampled]
    counts = ", ".join(f"{verdicts.count(word)} {word}" for word in ["passed", "refused", "FAILED", "timed out"])
    print(f"{len(sampled)} files: {counts}; {len(unfit)} groups ran only einsmith's own choice")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="the folder of .yaml files")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--whole", type=Path, action="append", default=[], help="a file to run whole; repeatable")
    parser.add_argument("--sizes", type=Path, help="a list of ProblemSizes, in place of those of the folder's files")
    parser.add_argument("--filter", default="", help="a regular expression for the names of the folder's files")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--timeout", type=float, default=180, help="seconds for each file")
    parser.add_argument("--logs", type=Path, help="a folder to keep the logs in")
    parser.add_argument("--einsmith", default="einsmith", help="the program")
    options = parser.parse_args()
    if options.logs:
        options.logs.mkdir(parents=True, exist_ok=True)

    start = time.monotonic()
    whole = [run(file, [], options) for file in options.whole]
    found = options.folder.glob("*.yaml") if options.folder else []
    files = [file for file in found if re.search(options.filter, file.name)]
    # Long files have many groups, so they start first.
    files.sort(key=lambda file: -file.stat().st_size)
    limits = SAMPLE + (["--sizes", str(options.sizes)] if options.sizes else [])
    with ThreadPoolExecutor(options.jobs) as pool:
        sampled = list(pool.map(lambda file: run(file, limits, options), files))
    summarize(whole, sampled)
    print(f"{time.monotonic() - start:.0f} s on {options.device}")
    is_explained = all(NO_REASON not in result.unfit() for result in sampled)
    return 0 if is_explained and all(result.verdict() in ("passed", "refused") for result in whole + sampled) else 1


if __name__ == "__main__":
    sys.exit(main())
