"""Tells on standard error how far a long call is."""

import sys
import time
from datetime import timedelta

# A call that ends sooner says nothing.
QUIET_SECONDS = 5.0
# The seconds between reports on a terminal, where each replaces the last, and the most between lines of a log.
ON_A_TERMINAL = 0.5
LONGEST_SILENCE = 600.0


class Progress:
    """The reports of one call, which has `total` of some `things` to do."""

    is_shown = True

    def __init__(self, things: str, total: int) -> None:
        self._things, self._total = things, total
        self._start, self._due, self._done = time.monotonic(), QUIET_SECONDS, 0
        self._has_spoken = False

    def update(self, done: int) -> None:
        self._done, elapsed = done, time.monotonic() - self._start
        if elapsed >= self._due and self.is_shown and sys.stderr is not None:
            self._due = elapsed + (ON_A_TERMINAL if sys.stderr.isatty() else min(elapsed, LONGEST_SILENCE))
            self._say(elapsed, is_last=False)

    def close(self) -> None:
        if self._has_spoken:
            self._say(time.monotonic() - self._start, is_last=True)

    def _say(self, elapsed: float, is_last: bool) -> None:
        done, total, self._has_spoken = self._done, self._total, True
        text = f"einsmith: {done} of {total} {self._things} ({done / total:.0%}) in {timedelta(seconds=round(elapsed))}"
        if 0 < done < total and not is_last:
            text += f", about {timedelta(seconds=round(elapsed * (total - done) / done))} to go"
        line = f"\r{text}\x1b[K" + "\n" * is_last if sys.stderr.isatty() else f"{text}\n"
        print(line, end="", file=sys.stderr, flush=True)
