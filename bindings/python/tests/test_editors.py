"""The VS Code extension packages, with all that it needs to start. This needs Node.js 20 and npm."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

EDITORS = Path(__file__).parents[3] / "editors"


@pytest.mark.slow
def test_the_extension_packages_with_its_client(tmp_path):
    folder = shutil.copytree(EDITORS, tmp_path / "editors", ignore=shutil.ignore_patterns("node_modules", "*.vsix"))
    subprocess.run("npm ci --no-audit && npm run package", shell=True, cwd=folder, check=True)
    [package] = folder.glob("*.vsix")
    with zipfile.ZipFile(package) as archive:
        archive.extractall(tmp_path / "unpacked")
    extension = tmp_path / "unpacked/extension"
    assert (extension / "contraction.tmLanguage.json").exists()
    # VS Code supplies this module, whose classes the client extends as it loads.
    (extension / "node_modules/vscode.js").write_text("module.exports = new Proxy({}, { get: () => class {} });")
    loaded = subprocess.check_output(["node", "-p", "Object.keys(require('.')).join()"], cwd=extension, text=True)
    assert loaded == "activate,deactivate\n"
