"""The settings and the counts of the process."""

import operator
from typing import Literal

from . import _native
from ._progress import Progress

MOST_THREADS = 1024


def configure(
    *,
    specialize: Literal["auto", "always", "never"] | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> None:
    """Changes the settings that are given, for all later calls of this process.

    `specialize` says which shapes get a kernel of their own. With "auto", a new shape runs general kernels until its
    calls would have saved the time that compiling takes. With "always" it is compiled for at its first call, and with
    "never" only if no general kernel can take it. Under those two, every call of a shape gives the same bits.

    `threads` is the number that compute on the CPU. By default there is one for each core.

    `progress` says whether a long call tells on standard error how far it is, as it does by default.

    >>> configure(specialize="auto")
    """
    if specialize is not None and not isinstance(specialize, str):
        raise TypeError(f'`specialize` is "auto", "always" or "never", not {specialize!r}')
    if isinstance(threads, bool):
        raise TypeError(f"`threads` is a number, not {threads}")
    if threads is not None and not 1 <= operator.index(threads) <= MOST_THREADS:
        raise ValueError(f"`threads` is from 1 to {MOST_THREADS}, not {threads}")
    if progress is not None and not isinstance(progress, bool):
        raise TypeError(f"`progress` is True or False, not {progress!r}")
    _native.configure(specialize, threads)
    if progress is not None:
        Progress.is_shown = progress


def statistics() -> dict[str, int]:
    """How many kernels this process has "compiled", and how many it has found "cached" on disk instead.

    >>> sorted(statistics())
    ['cached', 'compiled']
    """
    compiled, cached = _native.statistics()
    return {"compiled": compiled, "cached": cached}
