"""NumPy's own tests of `einsum`, as installed with it, run on ours."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

# The swap comes before the tests are imported, since some take `numpy.einsum` as a parameter. It needs a process of its
# own, and that also keeps NumPy's conftest from changing the settings of Hypothesis here.
SWAPPED = """if True:
    import sys, einsmith, numpy, pytest
    numpy.einsum = einsmith.einsum
    status = pytest.main(["-q", "-p", "no:cacheprovider", "--pyargs", "numpy._core.tests.test_einsum", *sys.argv[1:]])
    assert sum(einsmith.statistics().values()) > 0, "no kernel has run"
    sys.exit(status)
"""


def test_numpys_own_tests_pass_with_its_einsum_swapped_for_ours(tmp_path: Path) -> None:
    report = tmp_path / "report.xml"
    command = [sys.executable, "-c", SWAPPED, f"--junitxml={report}"]
    outcome = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    counts = ElementTree.parse(report).getroot()[0].attrib
    assert int(counts["tests"]) > 50 and counts["skipped"] == "0", outcome.stdout
