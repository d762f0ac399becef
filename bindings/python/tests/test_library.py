"""`load` of a kernel library, and `explain`."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

import einsmith

SOURCE = """
contraction affine(X: f32[m, k], W: f32[n, k], scale: f32 = 2) -> (Y: f32[m, n], total: f32[]) {
    Y[m, n] = scale * sum[k](X[m, k] * W[n, k])
    total[] = sum[m, n](Y[m, n])
}
"""
X, W = np.arange(15, dtype="f4").reshape(5, 3), np.arange(12, dtype="f4").reshape(3, 4).T


def command(folder, *arguments):
    ran = subprocess.run([sys.executable, "-m", "einsmith", *arguments], cwd=folder, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    return ran.stdout


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    (folder / "affine.contraction").write_text(SOURCE)
    command(folder, "compile", "affine.contraction", "--target", "cpu", "--emit", "library", "-o", "kernels.library")
    return folder / "kernels.library"


def test_a_library_runs_at_any_size_and_compiles_nothing(path):
    before = einsmith.statistics()
    library = einsmith.load(path)
    assert list(library) == ["affine"]
    for rows in 5, 1, 0:
        y, total = library.affine(X[:rows], W)
        np.testing.assert_array_equal(y, 2 * X[:rows] @ W.T)
        assert total == y.sum()
    out = np.empty((5, 4), "f4")
    pickle.loads(pickle.dumps(library)).affine(W=W, X=X, scale=-1, out=(out, None))
    np.testing.assert_array_equal(out, -X @ W.T)
    assert einsmith.statistics() == before


def test_what_needs_the_source_is_refused(path):
    affine = einsmith.load(path).affine
    for call in lambda: affine.explain(X, W), lambda: affine(X, W, max_workspace=1e6):
        with pytest.raises(TypeError, match="holds no source"):
            call()
    with pytest.raises(TypeError, match="astype"):
        affine(X.astype("f8"), W)


def test_a_damaged_library_is_refused_by_name(path, tmp_path):
    (tmp_path / "short.library").write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"(?s)short\.library.*damaged"):
        einsmith.load(tmp_path / "short.library")


def test_a_library_takes_tensors_and_never_drops_a_gradient(path):
    torch = pytest.importorskip("torch")
    affine, x, w = einsmith.load(path).affine, torch.tensor(X), torch.tensor(W, requires_grad=True)
    with pytest.raises(TypeError, match="holds no source"):
        affine(x, w)
    with torch.no_grad(), torch.autocast("cpu"):
        np.testing.assert_array_equal(affine(x, w)[0], 2 * X @ W.T)
    compiled = torch.compile(lambda x: affine(x + 1, w.detach())[0] + 1, backend="eager")
    np.testing.assert_array_equal(compiled(x), 2 * (X + 1) @ W.T + 1)


def test_a_library_takes_concrete_arrays_of_jax(path):
    jax = pytest.importorskip("jax")
    affine = einsmith.load(path).affine
    np.testing.assert_array_equal(affine(jax.numpy.asarray(X), jax.numpy.asarray(W))[0], 2 * X @ W.T)
    with pytest.raises(TypeError, match="holds no source"):
        jax.jit(affine)(X, W)


def test_explain_is_the_text_of_the_command_for_the_arrays(path):
    before = einsmith.statistics()
    text = einsmith.compile(SOURCE).affine.explain(X, W, scale=3)
    options = "--device", "cpu", "--size", "m=5,n=4,k=3", "--stride", "W=1,4", "--set", "scale=3"
    assert text == command(path.parent, "explain", "affine.contraction", *options)
    assert einsmith.statistics() == before


def test_explain_takes_tensors_that_need_a_gradient():
    torch = pytest.importorskip("torch")
    affine = einsmith.compile(SOURCE).affine
    assert affine.explain(torch.tensor(X, requires_grad=True), torch.tensor(W)) == affine.explain(X, W)
