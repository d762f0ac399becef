"""Runs the commands of report.py, each in processes of its own and under a time limit."""

import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
POLL_SECONDS, SECONDS_TO_END = 0.2, 3


@dataclass
class Outcome:
    output: str = ""
    # What went wrong, as the end of a sentence about the command.
    fault: str | None = None
    # An interrupt or the end of the time came first, so it shows nothing.
    was_cut_short: bool = False


CUT_SHORT = Outcome(fault="was cut short", was_cut_short=True)


@dataclass
class Runner:
    folder: Path
    timeout: float
    seconds: float
    start: float = field(default_factory=time.monotonic)
    interrupted: threading.Event = field(default_factory=threading.Event)

    def until(self, share: float) -> "Runner":
        """A runner that stops when this share of the time has passed."""
        return replace(self, seconds=self.seconds * share)

    def interrupt(self) -> None:
        self.interrupted.set()

    @property
    def is_interrupted(self) -> bool:
        return self.interrupted.is_set()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.start

    @property
    def must_stop(self) -> bool:
        return self.is_interrupted or self.elapsed > self.seconds

    def run(self, script: str, patience: float = 1, has_advanced: Callable[[Path], bool] = lambda _: False) -> Outcome:
        """Runs a shell script in the repository's root, with `$T` as an empty folder.

        It counts as hung after `patience` timeouts in which `has_advanced`, given its log, was never true.
        """
        if self.must_stop:
            return CUT_SHORT
        with tempfile.TemporaryDirectory(dir=self.folder) as own:
            # Reading a pipe to its end would wait for a process that is stuck in the driver.
            log = Path(own, "log")
            # A cache of its own has no tunings.
            variables = {"T": own, "TMPDIR": str(self.folder), "EINSMITH_CACHE": str(self.folder / "cache")}
            with log.open("wb") as file:
                process = subprocess.Popen(
                    ["bash", "-c", script],
                    cwd=ROOT,
                    env=os.environ | variables | {"NO_COLOR": "1"},
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    start_new_session=True,
                )
            try:
                outcome = self.wait(process, patience * self.timeout, lambda: has_advanced(log))
            finally:
                end_group(process)
            has_advanced(log)
            return replace(outcome, output=log.read_text(errors="replace"))

    def wait(self, process: subprocess.Popen[bytes], allowed: float, has_advanced: Callable[[], bool]) -> Outcome:
        since = time.monotonic()
        while not has_ended(process, POLL_SECONDS):
            if self.must_stop:
                return CUT_SHORT
            if has_advanced():
                since = time.monotonic()
            if time.monotonic() - since > allowed:
                return Outcome(fault=f"gave no answer in {allowed:g} s")
        if process.returncode < 0:
            return Outcome(fault=f"was ended by a signal ({signal.strsignal(-process.returncode)})")
        return Outcome(fault=f"ended with status {process.returncode}" if process.returncode else None)


def has_ended(process: subprocess.Popen[bytes], seconds: float) -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(seconds)
    return process.returncode is not None


def end_group(process: subprocess.Popen[bytes]) -> None:
    """Ends a process and its children. The first signal lets them remove their files."""
    for number in (signal.SIGINT, signal.SIGKILL):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, number)
        has_ended(process, SECONDS_TO_END)
