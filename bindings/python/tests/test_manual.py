"""The examples of the manual run, and its links lead somewhere. tools/run_page.py lists the tags of a code block."""

import importlib.util
import io
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
RELEASE = "ee97ee7"


def pages(root):
    return sorted([*root.glob("*.md"), *root.glob("docs/**/*.md"), *root.glob("editors/*/README.md")])


each_page = pytest.mark.parametrize("page", pages(ROOT), ids=lambda page: str(page.relative_to(ROOT)))


def run_page(page, root):
    return subprocess.run([sys.executable, ROOT / "tools/run_page.py", page, root], capture_output=True, text=True)


def prose(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_code_block_runs_or_says_why_not(page):
    for package in re.findall(r"^(?:import|from) (torch|jax|pyscf)\b", page.read_text(), re.MULTILINE):
        if importlib.util.find_spec(package) is None:
            pytest.skip(f"{package} is not installed")
    ended = run_page(page, ROOT)
    assert ended.returncode == 0, ended.stderr


@each_page
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = []
    for link in re.findall(r"\]\(([^)]*)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if "://" not in link and not (target.exists() and (not anchor or anchor in anchors(target))):
            broken.append(link)
    assert not broken


def test_a_wrong_example_is_caught(tmp_path):
    for folder in "examples", "bench":
        (tmp_path / folder).mkdir()
    page = tmp_path / "page.md"
    page.write_text("```python\nx = 2\n```\n```python\nprint(x)\n```\n```text output\n3\n```\n```sh fails\ntrue\n```\n")
    faults = run_page(page, tmp_path).stderr
    assert "page.md:7 has the line\n3\nbut the output was\n2" in faults
    assert "page.md:10 ended with status 0" in faults


@pytest.mark.slow
def test_the_examples_of_the_released_manual_still_run(tmp_path):
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASE], capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(tmp_path, filter="data")
    assert [ended.stderr for page in pages(tmp_path) if (ended := run_page(page, tmp_path)).returncode] == []
    for example in tmp_path.glob("bindings/python/examples/*.py"):
        subprocess.run([sys.executable, example], check=True)
