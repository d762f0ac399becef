"""The contractions of examples/, as report.py finds them."""

import re
from dataclasses import dataclass

from report_runner import ROOT


@dataclass
class Example:
    file: str
    contraction: str
    # The first `sizes` block is small. A second, where there is one, is usually of a real size.
    problems: int

    @property
    def name(self) -> str:
        return f"{self.file}:{self.contraction}"


def program(name: str) -> str:
    """The command's argument for the example FILE:NAME, where FILE lacks its extension."""
    return "examples/" + name.replace(":", ".contraction:")


def all_examples() -> list[Example]:
    return [
        Example(path.stem, re.split(r"\W", source)[0], source.count("sizes {"))
        for path in sorted(ROOT.glob("examples/*.contraction"))
        for source in re.split(r"^contraction ", path.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]
    ]
