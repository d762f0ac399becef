"""Ctrl-C, `fork`, exit and the cache, each in a process of its own."""

import importlib.util
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

PRELUDE = """
import os, signal, sys, threading, time, einsmith, numpy

def chain(length):
    'A contraction of `length` kernels, which takes a while to compile. It gives 2 for a matrix of halves.'
    steps = "".join(f"let x{n + 1}[i] = max[j](2 * M[i, j] * x{n}[j])\\n" for n in range(length))
    head = "contraction f(M: f32[i, j], x0: f32[j]) -> y: f32[i]"
    f = einsmith.compile(f"{head} {{ {steps} y[i] = 2 * x{length}[i] }}").f
    return lambda: f(numpy.full((40, 40), 0.5, "f4"), numpy.ones(40, "f4"))

def assert_interrupted(call, after):
    sent = []
    threading.Timer(after, lambda: (sent.append(time.monotonic()), os.kill(os.getpid(), signal.SIGINT))).start()
    try:
        call()
    except KeyboardInterrupt:
        assert time.monotonic() - sent[0] < 1, f"it took {time.monotonic() - sent[0]} s"
    else:
        raise AssertionError("the call was too short")

def assert_in_a_child(check):
    if not (child := os.fork()):
        signal.alarm(60)
        os._exit(0 if check() else 1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 0
"""


@pytest.fixture(autouse=True)
def children_receive_ctrl_c():
    """A shell's background job ignores SIGINT. Children inherit that, but a handler reverts to the default."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def run(script: str, cache: Path, **variables: str) -> None:
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    subprocess.run(command, check=True, timeout=100, env=os.environ | variables | {"EINSMITH_CACHE": str(cache)})


@pytest.mark.parametrize("threads", ["1", "3"])
@pytest.mark.parametrize(
    ("result", "statement", "extent"),
    [
        ("", "y[] = max[i](A[i] * B[i])", 10**13),
        ("", "y[] = sum[i, j](exp(A[i] * B[j] - 1))", 10**7),
        ("i", "y[i] = sum[j, k](abs(A[i] + B[j] - A[k]))", 10**6),
    ],
)
def test_ctrl_c_stops_a_long_kernel_on_every_thread(
    result: str, statement: str, extent: int, threads: str, tmp_path: Path
) -> None:
    script = f"""
        f = einsmith.compile("contraction f(A: f32[i], B: f32[i]) -> y: f32[{result}] {{ {statement} }}").f
        ones = numpy.broadcast_to(numpy.float32(1), {extent})
        assert_interrupted(lambda: f(ones, ones), after=3)
        busy = time.process_time()
        time.sleep(0.5)
        assert time.process_time() - busy < 0.1
        a = numpy.ones((300, 300))
        assert (einsmith.einsum("ij,jk", a, a) == 300).all()
    """
    run(script, tmp_path, EINSMITH_THREADS=threads, OPENBLAS_NUM_THREADS="1")


def test_ctrl_c_stops_a_compilation_and_the_process_exits_cleanly(tmp_path: Path) -> None:
    script = """
        call = chain(900)
        assert_interrupted(call, after=0.5)
        assert einsmith.einsum("i,i", [1, 2], [3, 4]) == 11
        # This one waits for another thread's compilation.
        threading.Thread(target=call, daemon=True).start()
        time.sleep(0.5)
        assert_interrupted(call, after=0.5)
    """
    run(script, tmp_path)


def test_an_interrupted_call_can_be_made_again(tmp_path: Path) -> None:
    script = """
        def time_out(*_):
            raise TimeoutError
        call = chain(100)
        signal.signal(signal.SIGALRM, time_out)
        start = time.monotonic()
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            call()
        except TimeoutError:
            assert time.monotonic() - start < 1.05
            sys.exit(int(call().tolist() != [2] * 40))
        sys.exit("the handler did not run")
    """
    run(script, tmp_path)


@pytest.mark.parametrize(
    "arguments",
    [
        "run --einsum mk,kn --size m=2048,n=2048,k=2048 --device sim:sm_80",
        "tune --einsum mk,kn --size m=3000,n=3000,k=3000 --device cpu",
    ],
)
def test_ctrl_c_ends_the_simulator_and_the_tuner(arguments: str, tmp_path: Path) -> None:
    command = [sys.executable, "-m", "einsmith", *arguments.split()]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL) as process:
        try:
            time.sleep(2)
            assert process.poll() is None
            process.send_signal(signal.SIGINT)
            assert process.wait(timeout=1) == -signal.SIGINT
        finally:
            process.kill()


@pytest.mark.parametrize("delay", [0, 0.01, 0.3])
def test_a_child_makes_the_call_that_its_parent_was_compiling(delay: float, tmp_path: Path) -> None:
    script = f"""
        call = chain(10)
        threading.Thread(target=call).start()
        time.sleep({delay})
        assert_in_a_child(lambda: call().tolist() == [2] * 40)
    """
    run(script, tmp_path)


def test_a_child_makes_the_call_whose_tables_its_parent_was_filling(tmp_path: Path) -> None:
    script = """
        def race(delay):
            call = lambda: einsmith.einsum("i,i", [1, 2], [3, 4]) == 11
            threading.Thread(target=call).start()
            time.sleep(delay)
            assert_in_a_child(call)
            return True
        # Each parent is a process that has yet to make its first call.
        for step in range(40):
            assert_in_a_child(lambda: race(step * 1e-4))
    """
    run(script, tmp_path)


def test_children_of_a_busy_parent_get_their_results(tmp_path: Path) -> None:
    script = """
        def is_right(size):
            a = numpy.ones((200 + size % 7, 200 + size))
            return (einsmith.einsum("ij,kj", a, a) == 200 + size).all()
        def work(first):
            for size in range(first, 10**6, 2):
                is_right(size % 64)
        for first in 0, 1:
            threading.Thread(target=work, args=[first], daemon=True).start()
        for size in range(20):
            assert_in_a_child(lambda: is_right(size))
    """
    run(script, tmp_path, EINSMITH_THREADS="3")


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="PyTorch is not installed")
def test_a_child_does_not_wait_for_its_parents_first_import(tmp_path: Path) -> None:
    script = """
        import torch
        importing = threading.Event()
        def dawdle(event, arguments):
            if event == "exec" and arguments[0].co_filename.endswith("_torch_einsum.py"):
                importing.set()
                time.sleep(0.5)
        sys.addaudithook(dawdle)
        call = lambda: einsmith.einsum("i,i", torch.ones(3), torch.ones(3)) == 3
        threading.Thread(target=call).start()
        importing.wait()
        assert_in_a_child(call)
    """
    run(script, tmp_path)


def test_a_stride_that_keeps_growing_soon_stops_filling_the_cache(tmp_path: Path) -> None:
    script = """
        def cached_after(lengths):
            for length in lengths:
                h = numpy.arange(3.0 * length * 24).reshape(3, length, 24)
                assert (einsmith.einsum("bd,dn->bn", h[:, -1], w) == h[:, -1] @ w).all()
            return sum(len(files) for _, _, files in os.walk(os.environ["EINSMITH_CACHE"]))
        w = numpy.arange(24.0 * 5).reshape(24, 5)
        assert 0 < cached_after(range(1, 9)) == cached_after(range(9, 40))
    """
    run(script, tmp_path)
