"""Source texts, the command, threads and memory."""

import copy
import doctest
import inspect
import pickle
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import pytest

import einsmith
from einsmith import _einsum, _module, _subscripts

SOURCE = """
# Le résultat est rangé par colonnes.
contraction axpy(alpha: f64, X: f64[m, n], Y: f64[m, n]) -> Z: f64[m, n] column_major {
    Z[m, n] = alpha * X[m, n] + Y[m, n]
}
contraction count_from(start: i64) -> R: i64[n] { R[n] = start + n }
"""


def test_a_file_gives_callable_contractions(tmp_path: Path) -> None:
    path = tmp_path / "saved on windows.contraction"
    path.write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")
    module, x = einsmith.load(path), numpy.arange(6.0).reshape(2, 3)
    assert list(module) == ["axpy", "count_from"]
    result = module.axpy(2, x, x)
    assert result.flags.f_contiguous and (result == 3 * x).all()
    assert (module.axpy(numpy.float32(0.5), Y=x, X=4 * x) == 3 * x).all()
    assert module.axpy(1, x, result, out=result) is result and (result == 4 * x).all()
    assert module.count_from(2**62, n=2).tolist() == [2**62, 2**62 + 1]
    assert module.count_from(-1, out=numpy.empty(3, "i8")).tolist() == [-1, 0, 1]


def test_modules_and_contractions_are_pickled_and_copied(tmp_path: Path) -> None:
    path, x = tmp_path / "soon gone.contraction", numpy.ones((2, 3))
    path.write_text(SOURCE)
    module = einsmith.load(path)
    path.unlink()
    for twin in copy.copy(module), copy.deepcopy(module), pickle.loads(pickle.dumps(module)):
        assert list(twin) == list(module) and (twin.axpy(2, x, x) == 3).all()
    assert copy.deepcopy(module.count_from)(5, n=2).tolist() == [5, 6]
    script = "import pickle, sys; m, f = pickle.load(sys.stdin.buffer); print(m.count_from(1, n=2), f(5, n=2))"
    sent = pickle.dumps((module, module.count_from))
    assert subprocess.check_output([sys.executable, "-c", script], input=sent) == b"[1 2] [5 6]\n"


def test_a_contractions_out_may_overlap_an_input() -> None:
    x = numpy.arange(9.0).reshape(3, 3)
    expected = 2 * x.T + x
    assert einsmith.compile(SOURCE).axpy(2, x.T, x, out=x) is x and (x == expected).all()


def test_mistakes_are_exceptions_that_say_where() -> None:
    module, x = einsmith.compile(SOURCE), numpy.ones((2, 3))
    with pytest.raises(ValueError, match=r"(?s)<string>.*B\[i\] = A\[j\]"):
        einsmith.compile("contraction f(A: f32[i]) -> B: f32[i] { B[i] = A[j] }")
    with pytest.raises(ValueError, match="`m` is 2 on axis 0 of `X`, but `m` is 3 on axis 0 of `Y`"):
        module.axpy(1, x, x.T)
    with pytest.raises(TypeError, match=r"`Y: f64\[m, n\]` was given a tensor of type f32"):
        module.axpy(1, x, x.astype("f4"))
    with pytest.raises(TypeError, match="given nothing for `Y`"):
        module.axpy(1, x)
    with pytest.raises(TypeError, match="given `X` twice"):
        module.axpy(1, x, x, X=x)
    with pytest.raises(ValueError, match="cannot hold 1.5"):
        module.count_from(1.5, n=2)
    with pytest.raises(AttributeError, match="there are: axpy, count_from"):
        module.gemm()


def test_sixteen_threads_compile_and_launch_at_once() -> None:
    def work(thread: int) -> None:
        rng = numpy.random.default_rng(thread)
        subscripts = ["ij,jk->ik", "ij,jk->ki", "ij,jk->i", "ij,jk->ijk"][thread % 4]
        for _ in range(50):
            a, b = rng.integers(-3, 4, (int(rng.integers(2, 9)), 17 + thread // 8)), rng.integers(-3, 4, (18, 33))
            b = b[: a.shape[1]]
            numpy.testing.assert_array_equal(einsmith.einsum(subscripts, a, b), numpy.einsum(subscripts, a, b))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))


def test_a_hundred_thousand_calls_do_not_grow_memory() -> None:
    # A process of its own, since what earlier tests left in the heap decides which pages the calls touch.
    script = """if True:
        import os, pathlib, sys, einsmith, numpy
        axpy, x = einsmith.compile(sys.argv[1]).axpy, numpy.ones((4, 4))

        def resident_bytes_after(calls):
            for call in calls:
                einsmith.einsum("ij,jk,kl->il", x, x, x)
                einsmith.einsum("ij,jk->ki", x, x, dtype="f4", casting="same_kind")
                # Each new scalar makes a new plan.
                axpy(call, x, x)
            return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

        before = resident_bytes_after(range(10_000))
        print(resident_bytes_after(range(10_000, 110_000)) - before)
    """
    growth = int(subprocess.check_output([sys.executable, "-c", script, SOURCE]))
    print(f"100,000 calls of each kind grew the process by {growth} bytes")
    assert growth < 1 << 20


def test_a_forked_process_compiles_and_runs_without_its_parents_threads() -> None:
    script = """if True:
        import os, signal, einsmith, numpy
        a = numpy.ones((300, 300))
        einsmith.einsum("ij,jk", a, a)
        if not os.fork():
            signal.alarm(60)
            os._exit(int(einsmith.einsum("ij,jk,lk", a, a, a).min() != 300**2))
        os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_only_a_frameworks_own_arrays_make_einsmith_import_it() -> None:
    script = """if True:
        import sys, einsmith
        einsmith.einsum("i,i", [1], [2], dtype="f8")
        einsmith.compile("contraction f(A: i64[n]) -> B: i64[] { B[] = max[n](A[n]) }").f([1])
        print(*{"torch", "jax", "cupy", "ml_dtypes"} & set(sys.modules))
    """
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""


def test_the_command_runs_and_reports() -> None:
    command = [sys.executable, "-m", "einsmith", "run", "--einsum", "ij,jk", "--device", "cpu", "--check"]
    assert subprocess.run([*command, "--size", "i=3,j=4,k=5"], capture_output=True).returncode == 0
    assert subprocess.run([*command, "--no-such-option"], capture_output=True).returncode == 2


def test_the_examples_are_right() -> None:
    for name in "attention", "drop_in", "moments", "network":
        runpy.run_path(str(Path(__file__).parents[1] / f"examples/{name}.py"))
    for module in einsmith, _einsum, _module, _subscripts:
        outcome = doctest.testmod(module)
        assert outcome.attempted and not outcome.failed


def test_the_examples_softmax_takes_large_scores() -> None:
    softmax = runpy.run_path(str(Path(__file__).parents[1] / "examples/attention.py"))["module"].causal_softmax
    scores = numpy.array([[[[100, 1e30, 0], [-200, -200, 1e30], [0, 3e30, 100]]]], "f4")
    assert softmax(1.1, scores).tolist() == [[[[1, 0, 0], [0.5, 0.5, 0], [0, 1, 0]]]]


def test_the_examples_squared_distances_are_not_negative() -> None:
    module = einsmith.load(Path(__file__).parents[3] / "examples/kmeans_distances.contraction")
    points = numpy.random.default_rng(0).standard_normal((100, 64), "f4")
    assert 0 <= module.kmeans_distances(points, points).min() < 1e-4


def test_scalars_keep_every_bit():
    module = einsmith.compile("""
        contraction whole(s: i64) -> Y: i64[] { Y[] = s }
        contraction real(s: f64) -> Y: f64[] { Y[] = s }
        contraction root(s: c128) -> Y: c128[] { Y[] = sqrt(s) }
    """)
    assert module.whole(numpy.array(2**60 + 1)) == 2**60 + 1
    assert module.real(10**40) == 1e40
    assert module.root(complex(-4, -0.0)) == -2j


def test_every_public_name_has_a_docstring_and_types():
    public = [getattr(einsmith, name) for name in einsmith.__all__]
    classes = [it for it in public if isinstance(it, type)]
    methods = [it for owner in classes for name, it in vars(owner).items() if name == "__call__" or name[0] != "_"]
    assert sorted(name for name in dir(einsmith) if name[0] != "_" and name not in ("torch",)) == sorted(
        einsmith.__all__
    )
    for named in [einsmith, *public, *methods]:
        assert named.__doc__, named
        if inspect.isfunction(named):
            parameters = set(inspect.signature(named).parameters) - {"self"}
            assert set(named.__annotations__) == parameters | {"return"}, named


def test_an_error_starts_with_its_message_and_shows_every_mistake():
    with pytest.raises(ValueError, match=r"(?s)^there is no type called `float32`.*`\*\*`"):
        einsmith.compile("contraction f(x: float32[n]) -> y: f32[n] { y[n] = x[n] ** 2 }")


def test_a_path_or_a_keyword_in_the_wrong_place_is_named():
    with pytest.raises(TypeError, match="`load` reads a file"):
        einsmith.compile("layer.contraction")
    with pytest.raises(TypeError, match="`target` names no input"):
        einsmith.compile("contraction f(x: f64[n]) -> y: f64[n] { y[n] = x[n] }").f.explain([1.0], target="sm_90a")
