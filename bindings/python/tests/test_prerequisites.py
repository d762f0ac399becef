"""What a build from source says on a machine that lacks something. scripts/check-install.sh times it."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[3] / "prerequisites/build.rs"
FILES = ["include/llvm-c/Target.h", "lib/libLLVMCore.a", "lib/libPolly.a"]


@pytest.fixture(scope="module")
def check(tmp_path_factory: pytest.TempPathFactory) -> Path:
    if shutil.which("rustc") is None:
        pytest.skip("it needs rustc")
    program = tmp_path_factory.mktemp("prerequisites") / "check"
    subprocess.run(["rustc", "--edition", "2024", SOURCE, "-o", program], check=True)
    return program


def script(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.mark.parametrize(
    ("lacks", "package"),
    [
        ("nothing", None),
        ("bin/llvm-config", "llvm-22-dev"),
        ("version 22", "llvm-22-dev"),
        ("include/llvm-c/Target.h", "llvm-22-dev"),
        ("lib/libLLVMCore.a", "llvm-22-dev"),
        ("lib/libPolly.a", "libpolly-22-dev"),
        ("lib/libz3.so", "libz3-dev"),
        ("-lzstd", "libzstd-dev"),
        ("-lz", "zlib1g-dev"),
        ("-lffi", "libffi-dev"),
        ("-lstdc++", "g++"),
    ],
)
def test_the_message_names_the_package(check: Path, tmp_path: Path, lacks: str, package: str | None) -> None:
    for name in *FILES, "lib/libz3.so":
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    script(
        tmp_path / "bin/llvm-config",
        f"""case $1 in
            --version) echo {"14.0.6" if lacks == "version 22" else "22.1.8"} ;;
            --includedir) echo {tmp_path}/include ;;
            --libdir) echo {tmp_path}/lib ;;
            --libnames) echo libLLVMCore.a libPolly.a ;;
            --system-libs) echo -lm {tmp_path}/lib/libz3.so -lz -lzstd ;;
        esac""",
    )
    script(tmp_path / "rustc", f'for word; do [ "$word" != "{lacks}" ] || exit 1; done')
    (tmp_path / lacks).unlink(missing_ok=True)

    variables = {"LLVM_SYS_221_PREFIX": tmp_path, "OUT_DIR": tmp_path, "RUSTC": tmp_path / "rustc"}
    done = subprocess.run([check], env={**variables, "PATH": os.defpath}, capture_output=True, text=True)
    assert done.returncode == (package is not None), done.stderr
    if package:
        assert f"sudo apt install {package}" in done.stderr and "llvmdev=22" in done.stderr
