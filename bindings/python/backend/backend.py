"""What pip builds with: maturin, after a quick look at the machine, and with the licence notices written."""

import functools
import os
import re
import shutil
import subprocess
import sys
import tomllib
from collections.abc import Callable
from typing import Any

import maturin
import notices

os.environ["MATURIN_NO_MISSING_BUILD_BACKEND_WARNING"] = "1"


def check_rust() -> None:
    manifest = tomllib.loads(notices.read(notices.ROOT / "Cargo.toml"))
    needed = manifest["workspace"]["package"]["rust-version"]
    if shutil.which(notices.CARGO) is None:
        state = "there is no cargo on the PATH"
    else:
        found = subprocess.run([notices.CARGO, "--version"], stdout=subprocess.PIPE, text=True).stdout.strip()
        if numbers(found) >= numbers(needed):
            return
        state = f"this is {found or 'a cargo that does not run'}"
    sys.exit(
        f"einsmith cannot be built without Rust {needed} or later, and {state}.\n"
        "Install rustup, from apt or from https://rustup.rs, and run `rustup update stable && rustup default stable`.\n"
        "conda-forge also has it, as `rust`."
    )


def numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def check_libraries() -> None:
    command = [notices.CARGO, "check", "--quiet", "--locked", "--release", "--package", "einsmith-prerequisites"]
    if subprocess.run(command, cwd=notices.ROOT).returncode == 0:
        return
    # Without a linker, Cargo cannot build the program that would have said so.
    sys.exit(1 if shutil.which("cc") else "einsmith cannot be built without a C compiler: sudo apt install g++")


def prepared(hook: Callable[..., str], *, compiles: bool = True) -> Callable[..., str]:
    @functools.wraps(hook)
    def run(*arguments: Any, **options: Any) -> str:
        check_rust()
        if compiles:
            check_libraries()
        notices.write()
        return hook(*arguments, **options)

    return run


prepare_metadata_for_build_wheel = prepared(maturin.prepare_metadata_for_build_wheel)
prepare_metadata_for_build_editable = prepared(maturin.prepare_metadata_for_build_editable)
build_wheel = prepared(maturin.build_wheel)
build_editable = prepared(maturin.build_editable)
build_sdist = prepared(maturin.build_sdist, compiles=False)
