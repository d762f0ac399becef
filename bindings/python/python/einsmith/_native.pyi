from collections.abc import Sequence
from typing import Any, final

from ._framework import Framework

__all__ = ["VERSION", "Contraction", "check", "configure", "einsum", "einsum_element", "run_command_line", "statistics"]

VERSION: str

@final
class Contraction:
    @property
    def name(self) -> str: ...
    @property
    def inputs(self) -> list[tuple[str, bool]]: ...
    @property
    def defaults(self) -> list[tuple[str, int | complex]]: ...
    @property
    def results(self) -> list[str]: ...
    def call(
        self,
        framework: Framework,
        arguments: Sequence[Any],
        sizes: Sequence[tuple[str, int]],
        out: Sequence[Any],
        max_workspace: int | None = None,
    ) -> list[Any]: ...

def check(name: str, text: str) -> list[Contraction]: ...
def configure(specialize: str | None, threads: int | None) -> None: ...
def statistics() -> tuple[int, int]: ...
def einsum(
    framework: Framework,
    subscripts: str,
    operands: tuple[Any, ...],
    out: Any,
    max_workspace: int | None = None,
    element: str | None = None,
) -> Any: ...
def einsum_element(subscripts: str, operands: Sequence[tuple[str, int]]) -> str: ...
def run_command_line(launcher: Sequence[str], arguments: Sequence[str]) -> int: ...
