"""Writes THIRD-PARTY-NOTICES.txt, with the licences of all that the wheel's native module is built from.

A crate's notice is the licence files that it was published with. `licences/` has those of what is no crate.
"""

import html
import json
import os
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
CARGO = os.environ.get("CARGO", "cargo")
LICENCE_FILE = re.compile(r"((un)?licen[cs]e|copying|copyright|notice|l?gpl-|mpl-)(?!.*\.rs$)", re.IGNORECASE)

INTRODUCTION = """\
Third-party notices for einsmith

einsmith's native module is built from the parts below. Each text follows a list of the parts that it belongs to.
Where a part offers a choice of licences, all are given. No part has been changed. The source of a crate, those under
the MPL-2.0 among them, is on crates.io under the name and version given here.
"""


@dataclass
class Part:
    name: str
    licence: str
    texts: list[str]


def read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="replace").strip("\n")


def kept(name: str) -> str:
    return read(HERE / "licences" / f"{name}.txt")


def output(*command: str) -> str:
    return subprocess.check_output(command, cwd=ROOT, encoding="utf-8")


def standard_text(licence: str, owners: str) -> str | None:
    """The text for a crate that names its licence and comes without it."""
    # LLVM's file starts with a title, then has the Apache licence, and then its exceptions.
    with_exception = re.split(r"^=+\n", kept("LLVM"), flags=re.MULTILINE)[2].strip("\n")
    return {
        "Apache-2.0": with_exception.partition("---- LLVM Exceptions")[0].strip("\n"),
        "Apache-2.0 WITH LLVM-exception": with_exception,
        "MIT": f"Copyright (c) {owners}\n\n{kept('MIT')}",
    }.get(licence)


def crate(package: dict[str, Any]) -> Part:
    name, licence = f"{package['name']} {package['version']}", package["license"] or "its own licence file"
    folder = Path(package["manifest_path"]).parent
    # Subfolders too, since a crate such as zstd-sys holds a C library.
    files = {path for path in folder.rglob("*") if path.is_file() and LICENCE_FILE.match(path.name)}
    if package["license_file"]:
        files.add(folder / package["license_file"])
    if files:
        return Part(name, licence, [read(path) for path in sorted(files)])
    text = standard_text(licence, ", ".join(package["authors"]) or f"the authors of {package['name']}")
    if text is None:
        sys.exit(f"{name} has no licence file: add the text of {licence} to `standard_text` in {__file__}")
    return Part(name, licence, [text])


def crates() -> Iterator[Part]:
    """Macros and the crates of build scripts count too, since some write code that is linked."""
    options = ["--locked", "--manifest-path", "bindings/python/Cargo.toml", "--features", "extension"]
    tree = output(CARGO, "tree", *options, "--edges", "no-dev", "--prefix", "none")
    used = {tuple(line.split()[:2]) for line in tree.splitlines()}
    host = output(CARGO, "-vV").partition("host: ")[2].split()[0]
    metadata = json.loads(output(CARGO, "metadata", *options, "--format-version", "1", "--filter-platform", host))
    for package in metadata["packages"]:
        if package["source"] and (package["name"], f"v{package['version']}") in used:
            yield crate(package)


def standard_library() -> Part:
    sysroot = Path(output(os.environ.get("RUSTC", "rustc"), "--print", "sysroot").strip())
    page = sysroot / "share/doc/rust/COPYRIGHT-library.html"
    # Some distributions leave the page out of their Rust.
    if page.exists():
        lines = html.unescape(re.sub(r"<[^>]*>", "", read(page))).splitlines()
        text = re.sub(r"\n{3,}", "\n\n", "\n".join(line.strip() for line in lines)).strip()
    else:
        text = f"Copyright (c) The Rust Project Contributors\n\n{kept('MIT')}"
    return Part("Rust's standard library", "MIT OR Apache-2.0, and others", [text])


def write() -> None:
    parts = [
        Part("LLVM", "Apache-2.0 WITH LLVM-exception", [kept("LLVM"), kept("LLVM-third-party")]),
        Part("GCC's libstdc++ and libgcc", "GPL-3.0-or-later WITH GCC-exception-3.1", [kept("GCC-exception")]),
        Part("zlib", "Zlib", [kept("zlib")]),
        *crates(),
        standard_library(),
    ]
    owners: dict[str, list[str]] = defaultdict(list)
    for part in parts:
        for text in dict.fromkeys(part.texts):
            owners[text].append(f"* {part.name} ({part.licence})")
    sections = ["\n".join(["=" * 120, *names, "", text, ""]) for text, names in owners.items()]
    (ROOT / "THIRD-PARTY-NOTICES.txt").write_text("\n".join([INTRODUCTION, *sections]), encoding="utf-8")


if __name__ == "__main__":
    write()
