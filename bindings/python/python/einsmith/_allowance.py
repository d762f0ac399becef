"""What a call may use and lose."""

import numbers
from typing import Any, NamedTuple

WORDS = ("tf32", "fast", "split", "three")


class Allowance(NamedTuple):
    # The most bytes of workspace.
    cap: int | None
    # The words of a `precision` statement.
    precision: str


DEFAULTS = Allowance(None, "")


def allowance_of(max_workspace: Any, precision: Any) -> Allowance:
    """The options of `einsum`, checked. `torch.compile` can trace this."""
    given = [] if precision is None else precision if isinstance(precision, (list, tuple)) else [precision]
    if not all(isinstance(text, str) for text in given):
        raise TypeError(f"`precision` is a string of words, or a list of them, not {precision!r}")
    words = " ".join(given).replace(",", " ").split()
    for word in words:
        if word not in WORDS:
            raise ValueError(f"there is no precision {word!r}: the words are {', '.join(map(repr, WORDS))}")
    return Allowance(workspace_cap(max_workspace), " ".join([word for word in WORDS if word in words]))


def workspace_cap(max_workspace: Any) -> int | None:
    """`max_workspace` as a whole number of bytes. A float is taken, since `2e9` is the usual way to write one."""
    if max_workspace is None:
        return None
    if isinstance(max_workspace, bool) or not isinstance(max_workspace, numbers.Real):
        raise TypeError(f"`max_workspace` is a number of bytes, not {max_workspace!r}")
    if not float(max_workspace) >= 0:
        raise ValueError(f"`max_workspace` must be at least 0, not {max_workspace}")
    return int(min(float(max_workspace), 2**62))
