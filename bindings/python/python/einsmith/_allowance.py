"""What a call may use and lose."""

import numbers
import sys
from typing import Any, NamedTuple

WORDS = ("tf32", "fast", "split", "three")


class Allowance(NamedTuple):
    # The most bytes of workspace.
    cap: int | None = None
    # The words of a `precision` statement.
    precision: str = ""
    # The order of an einsum's products, as `_path.as_text` writes it.
    path: str | None = None
    executor: Any = None

    def recorded(self) -> "Allowance":
        """Itself, for a call that becomes part of a framework's program, which cannot hold an executor."""
        if self.executor is not None:
            raise TypeError(
                "a call with an `executor` needs plain arrays with data, and cannot be compiled, traced or transformed"
            )
        return self

    def without_path(self) -> "Allowance":
        """That of an einsum with other operands, such as a gradient."""
        return self._replace(path=None)


DEFAULTS = Allowance()


def is_compiling() -> bool:
    """Whether `torch.compile` is tracing the caller."""
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def uncompiled(function: Any) -> Any:
    """`function`, at which `torch.compile` breaks its graph, since that cannot hold an executor."""
    return sys.modules["torch"].compiler.disable(function)


def allowance_of(max_workspace: Any, precision: Any = None, path: str | None = None, executor: Any = None) -> Allowance:
    """The options of a call, checked. `torch.compile` can trace this."""
    given = [] if precision is None else precision if isinstance(precision, (list, tuple)) else [precision]
    if not all(isinstance(text, str) for text in given):
        raise TypeError(f"`precision` is a string of words, or a list of them, not {precision!r}")
    words = " ".join(given).replace(",", " ").split()
    for word in words:
        if word not in WORDS:
            raise ValueError(f"there is no precision {word!r}: the words are {', '.join(map(repr, WORDS))}")
    return Allowance(_workspace_cap(max_workspace), " ".join([word for word in WORDS if word in words]), path, executor)


def _workspace_cap(max_workspace: Any) -> int | None:
    """`max_workspace` as a whole number of bytes. A float is taken, since `2e9` is the usual way to write one."""
    if max_workspace is None:
        return None
    if isinstance(max_workspace, bool) or not isinstance(max_workspace, numbers.Real):
        raise TypeError(f"`max_workspace` is a number of bytes, not {max_workspace!r}")
    if not float(max_workspace) >= 0:
        raise ValueError(f"`max_workspace` must be at least 0, not {max_workspace}")
    return int(min(float(max_workspace), 2**62))
