from collections.abc import Sequence
from typing import Any, final

from ._framework import Framework

__all__ = [
    "VERSION",
    "Contraction",
    "check",
    "configure",
    "einsum",
    "einsum_element",
    "einsum_outline",
    "run_command_line",
    "safe_casts",
    "statistics",
    "xla_compile",
    "xla_handler",
]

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
    @property
    def parameters(self) -> list[tuple[str, str, list[int] | None, bool]]: ...
    @property
    def extents(self) -> list[tuple[str, tuple[Any, ...] | None]]: ...
    def instance(self, tensors: Sequence[tuple[str, int] | None]) -> str: ...
    def check_call(self, inputs: Sequence[Any], sizes: Sequence[tuple[str, int]]) -> None: ...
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
def safe_casts() -> list[tuple[str, str]]: ...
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
def einsum_outline(
    subscripts: str, operands: Sequence[tuple[str, Sequence[int]]], element: str | None
) -> tuple[str, list[int]]: ...
def xla_compile(
    platform: str, ordinal: int, attributes: Sequence[tuple[str, str]], tensors: Sequence[tuple[str, Sequence[int]]]
) -> int: ...
def xla_handler(platform: str) -> object: ...
def run_command_line(launcher: Sequence[str], arguments: Sequence[str]) -> int: ...
