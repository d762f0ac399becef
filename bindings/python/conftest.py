"""Adds pytest's skips to the list that scripts/skips.sh reads."""

import os
import re

import pytest


def record(report: pytest.CollectReport | pytest.TestReport) -> None:
    path = os.environ.get("EINSMITH_TEST_SKIPS")
    if path and report.skipped and isinstance(report.longrepr, tuple):
        reason = " ".join(report.longrepr[2].removeprefix("Skipped: ").split())
        # CuPy is of no use without a GPU.
        kind = "machine" if re.search("GPU|cupy", reason) else "package"
        with open(path, "a") as skips:
            skips.write(f"{kind}\t{report.nodeid}\t{reason}\n")


pytest_collectreport = pytest_runtest_logreport = record
