#!/usr/bin/env python3
"""Runs the code blocks of a page of the manual, in order, in a scratch folder that has `examples/` and `bench/`.

    tools/run_page.py PAGE [ROOT]

`einsmith` must be on the PATH, and importable. ROOT is the checkout that the page belongs to.
A block's first line has its language, and may have more words:

    sh              it runs in bash
    python          it runs; the blocks of a page share their variables
    contraction     `einsmith check` accepts it
    rust            nothing here: its page must be among the doc tests
    text, json, …   nothing: it is data
    file=NAME       it is also saved under that name, for later blocks
    fails           it must end with status 1 or, in Python, with an exception
    output          the block before it must have printed these lines, in this order; `…` stands for any text
    from=PATH       it is not run, and must be an excerpt of that file, which other tests run
    gpu, slurm, slow, setup
                    it is not run: it needs a GPU, Slurm or minutes, or it installs things
"""

import contextlib
import io
import linecache
import os
import re
import shutil
import subprocess
import sys
import tempfile
import textwrap
import traceback
import types
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

NOT_RUN = {"gpu", "slurm", "slow", "setup"}
DATA = {"text", "json", "yaml", "toml"}


@dataclass
class Block:
    line: int
    words: list[str]
    text: str

    def value(self, key: str) -> str | None:
        return next((word.removeprefix(key) for word in self.words if word.startswith(key)), None)


def blocks(page: str) -> Iterator[Block]:
    for found in re.finditer(r"^ *```([^\n]*)\n(.*?)^ *```$", page, re.MULTILINE | re.DOTALL):
        yield Block(page.count("\n", 0, found.start()) + 1, re.split("[ ,]", found[1]), textwrap.dedent(found[2]))


def lines_of(text: str) -> list[str]:
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


def missing_line(expected: str, printed: str) -> str | None:
    """The first line of `expected` that `printed` does not have in its turn."""
    left = iter(lines_of(printed))
    for line in lines_of(expected):
        pattern = ".*".join(map(re.escape, line.split("…")))
        if line != "…" and not any(re.fullmatch(pattern, candidate) for candidate in left):
            return line
    return None


def run_command(*command: str) -> tuple[int, str]:
    ended = subprocess.run(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    return ended.returncode, ended.stdout


def run_python(text: str, name: str, module: types.ModuleType) -> tuple[int, str]:
    # `torch.compile` and tracebacks read a function's source.
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        try:
            exec(compile(text, name, "exec"), vars(module))
        except Exception:
            return 1, printed.getvalue() + traceback.format_exc()
    return 0, printed.getvalue()


def faults(page: Path, root: Path) -> Iterator[str]:
    module = sys.modules["page"] = types.ModuleType("page")
    printed = None
    for block in blocks(page.read_text()):
        place, language = f"{page.relative_to(root)}:{block.line}", block.words[0]
        if name := block.value("file="):
            Path(name).write_text(block.text)
        if "output" in block.words:
            if printed is None:
                yield f"{place} follows no block that ran"
            elif line := missing_line(block.text, printed):
                yield f"{place} has the line\n{line}\nbut the output was\n{printed}"
            continue
        printed = None
        if path := block.value("from="):
            if "\n".join(lines_of(block.text)) not in "\n".join(lines_of((root / path).read_text())):
                yield f"{place} is not in {path}"
            continue
        if NOT_RUN & set(block.words) or language in DATA:
            continue
        match language:
            case "sh":
                status, printed = run_command("bash", "-e", "-c", block.text)
            case "python":
                status, printed = run_python(block.text, place, module)
            case "contraction":
                Path(name := name or "example.contraction").write_text(block.text)
                status, printed = run_command("einsmith", "check", name)
            case "rust":
                if f"../{page.relative_to(root)}" not in (root / "src/lib.rs").read_text():
                    yield f"{place} is no doc test: include its page in src/lib.rs"
                continue
            case _:
                yield f"{place} has the language `{language}`, which nothing checks"
                continue
        if status != ("fails" in block.words):
            yield f"{place} ended with status {status}\n{printed}"


def main(page: str, root: str = str(Path(__file__).parent.parent)) -> int:
    paths = Path(page).resolve(), Path(root).resolve()
    # The space shows a script that does not quote its paths.
    with tempfile.TemporaryDirectory(prefix="einsmith page ") as scratch, contextlib.chdir(scratch):
        for folder in "examples", "bench":
            shutil.copytree(paths[1] / folder, folder)
        os.environ["EINSMITH_CACHE"] = str(Path(scratch, "cache"))
        sys.path.insert(0, scratch)
        found = list(faults(*paths))
    print("\n".join(found), end="\n" if found else "", file=sys.stderr)
    return bool(found)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
