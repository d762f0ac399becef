"""An error speaks of Python's arguments, and not of the command's flags or of the names in an einsum's signature."""

import os
import re
import subprocess
import sys
from collections.abc import Callable
from typing import Any

import numpy
import pytest
from numpy import broadcast_to, ones
from numpy.lib.stride_tricks import as_strided

import einsmith
from einsmith import einsum

OF_THE_COMMAND = re.compile(r"--[a-z]|`einsmith |in Python")
OF_A_SIGNATURE = re.compile(r"\b[ABC]\b")
SOURCE = """
contraction ramp(start: i64) -> R: i64[n] { R[n] = start + n }
contraction twice<T>(X: T[..., d]) -> Y: T[..., d] { Y[..., d] = 2 * X[..., d] }
"""
a = ones((2, 3))


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: einsum("ij,jk", a, a), ValueError, "label 'j' has extent 3 in operand 0, but 2 in operand 1"),
        (lambda: einsum("ii", a), ValueError, "label 'i' has extent 2 in operand 0, but 3 in operand 0"),
        (lambda: einsum("...,...", a, a.T), ValueError, "`...` has extent 2 in operand 0, but 3 in operand 1"),
        (lambda: einsum("ij,j", a, a), ValueError, "operand 1 has shape [2, 3], but its subscripts name 1 axes"),
        (lambda: einsum("i,...i->i", a[0], a), ValueError, "`...` stands for axes of operand 1"),
        (lambda: einsum("ij,kj", a, a, out=a.copy()), ValueError, "`out` has shape [2, 3], but the result has shape"),
        (lambda: einsum("ij->i", a, out=a.copy()), ValueError, "`out` has shape [2, 3], but the result has shape [2]"),
        (lambda: einsum("ij->j", a, out=as_strided(ones(3), (3,), (0,))), ValueError, "the result `out`, with shape"),
        (lambda: einsum("ij->i", a, out=ones(2, "f4")), TypeError, "`out` has type f32"),
        (lambda: einsum("ij,ij", a.astype("f4"), a, dtype="f4"), TypeError, "operand 1 could not be cast from float64"),
        (lambda: einsum("i,j", a[0], broadcast_to(1.0, 2**50)), ValueError, "operand 1 has shape"),
        (lambda: einsum("ij,->", broadcast_to(1.0, (2**25, 2**25)), 1.0), ValueError, "`operands[0]`, with shape"),
    ],
)
def test_an_einsum_has_positions_and_out(call: Callable[[], Any], kind: type[Exception], message: str) -> None:
    with pytest.raises(kind, match=re.escape(message)) as caught:
        call()
    assert not OF_THE_COMMAND.search(str(caught.value)) and not OF_A_SIGNATURE.search(str(caught.value))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda module: module.ramp(1), "pass each as a keyword argument, as in `n=64`"),
        (lambda module: module.ramp(1, m=3), "no extent called `m`"),
        (lambda module: module.twice(a, out=ones((2, 3), "f4")), "was given a tensor of type f32"),
        (lambda module: module.twice(numpy.float64(1)), "was given a tensor of rank 0"),
        (lambda _: einsum("ij,jk,kl", *[ones((300, 300))] * 3, max_workspace=1), "`max_workspace`"),
        (lambda _: einsmith.configure(threads=10**6), "threads"),
    ],
)
def test_no_error_names_a_flag(call: Callable[[Any], Any], message: str) -> None:
    with pytest.raises((ValueError, TypeError, RuntimeError), match=re.escape(message)) as caught:
        call(einsmith.compile(SOURCE))
    assert not OF_THE_COMMAND.search(str(caught.value))


def test_a_device_that_cannot_be_opened_names_no_command() -> None:
    command = [sys.executable, "-c", "import einsmith; einsmith.einsum('i,i', [1], [1])"]
    error = subprocess.run(command, env=os.environ | {"EINSMITH_THREADS": "0"}, capture_output=True, text=True).stderr
    assert "EINSMITH_THREADS=0" in error and not OF_THE_COMMAND.search(error)


def test_the_command_still_names_its_flags() -> None:
    command = [sys.executable, "-m", "einsmith", "run", "--einsum", "ij,jk", "--device", "cpu", "--size", "i=2"]
    assert "--size j=64,k=64" in subprocess.run(command, capture_output=True, text=True).stderr
