"""`executor`, with those of `concurrent.futures`."""

import gc
import multiprocessing
import os
import random
import signal
import threading
import time
import tracemalloc
import weakref
from collections import Counter
from concurrent.futures import Executor, Future, ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from executor_cases import CASES, assert_close, product

import einsmith


class Pool(ThreadPoolExecutor):
    """Keeps its futures, and calls `before` with the number of each task as that starts."""

    def __init__(self, threads=2, before=lambda task: None):
        super().__init__(threads)
        self.futures, self.before = [], before

    def submit(self, function, *arguments):
        task = len(self.futures)
        self.futures.append(super().submit(lambda: (self.before(task), function(*arguments))[1]))
        return self.futures[-1]


class Shuffled(Executor):
    """Runs the tasks in a random order, once no more come."""

    def __init__(self):
        self.waiting, self.timer = [], threading.Timer(0, int)

    def submit(self, function, *arguments):
        self.timer.cancel()
        self.waiting.append((future := Future(), function, arguments))
        self.timer = threading.Timer(0.05, self.run)
        self.timer.start()
        return future

    def run(self):
        waiting, self.waiting = self.waiting, []
        for future, function, arguments in random.Random(0).sample(waiting, len(waiting)):
            future.set_result(function(*arguments))


@pytest.mark.parametrize("name", CASES)
def test_tasks_give_the_result_with_the_same_bits_in_any_order(name):
    call = CASES[name]()
    with Pool(1) as one:
        result = call(executor=one)
    assert len(one.futures) >= 4
    assert_close(result, call())
    with Pool(3) as three:
        for executor in three, Shuffled():
            np.testing.assert_equal(call(executor=executor), result)


def test_sums_that_share_no_index_or_need_each_other_each_get_a_round():
    class Rounds(ThreadPoolExecutor):
        def submit(self, function, name, task, *parcels):
            counts[len(parcels)] += 1
            return super().submit(function, name, task, *parcels)

    counts = Counter()
    with Rounds(2) as pool:
        CASES["apart"]()(executor=pool)
    # Three means, and the maximum and the sum of `logsumexp`.
    assert len(counts) == 5 and min(counts.values()) > 1, counts


def test_a_task_far_along_its_index_keeps_the_range_of_a_condition():
    band = (
        "contraction f(x: f32[i], y: f32[j]) -> s: f32[i] { s[i] = sum[j if j <= i and i - 9 < j](sin(x[i] * y[j])) }"
    )
    call = partial(einsmith.compile(band).f, *np.random.default_rng(0).random((2, 300_000), "f4"))
    with Pool() as pool:
        start = time.process_time()
        assert_close(call(executor=pool), call())
    # All 9e10 pairs would take minutes.
    assert time.process_time() - start < 10


def test_a_sliding_window_is_sent_as_its_span():
    window = np.lib.stride_tricks.sliding_window_view(np.arange(20_000.0), 500)[::-1]
    with Pool() as pool:
        tracemalloc.start()
        result = einsmith.einsum("ij,ij->i", window, window, executor=pool)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < window.nbytes / 20 and np.array_equal(result, np.einsum("ij,ij->i", window, window))


def test_processes_read_the_inputs_from_a_file_that_is_then_removed(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    call = CASES["triples"]()
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes, Pool() as threads:
        assert call(executor=processes) == call(executor=threads)
    assert not list(tmp_path.glob("einsmith-*"))


def test_the_options_of_numpy_hold():
    generator = np.random.default_rng(0)
    a, b = generator.integers(-9, 9, (2, 300, 600), "i1")[:, ::-1, ::2]
    row = np.broadcast_to(b[0], (300, 300))
    with Pool() as pool:
        for options in {}, {"dtype": "i4", "order": "F"}, {"dtype": "f2", "casting": "unsafe"}:
            found, expected = (einsmith.einsum("ij,jk,jk", a, b, row, **options, executor=it) for it in (pool, None))
            assert (found.dtype, found.strides) == (expected.dtype, expected.strides) and np.array_equal(
                found, expected
            )
        expected = a @ b
        assert einsmith.einsum("ij,jk", a, b, out=b, executor=pool) is b and np.array_equal(b, expected)
        assert (einsmith.einsum("ij,jk", a[:, :0], b[:0], executor=pool) == 0).all()


def test_a_worker_runs_on_the_device_that_it_names(monkeypatch):
    operands = np.random.default_rng(0).integers(-9, 9, (2, 100, 100)).astype("f4")
    with Pool() as pool:
        monkeypatch.setenv("EINSMITH_WORKER_DEVICE", "sim:sm_80")
        assert np.array_equal(einsmith.einsum("ij,jk", *operands, executor=pool), operands[0] @ operands[1])
        monkeypatch.setenv("EINSMITH_WORKER_DEVICE", "sim:sm_1")
        with pytest.raises(ValueError, match="no target called `sm_1`"):
            einsmith.einsum("ij,jk", *operands, executor=pool)


def test_an_error_is_raised_before_its_turn_and_cancels_the_rest():
    raised = threading.Event()

    def before(task):
        if task == 1:
            raise MemoryError("the second task")
        raised.wait(10)

    with Pool(before=before) as pool:
        with pytest.raises(MemoryError, match="the second task"):
            product()(executor=pool)
        assert not pool.futures[0].done() and all(future.cancelled() for future in pool.futures[3:])
        raised.set()


def test_ctrl_c_cancels_the_tasks():
    def before(task):
        time.sleep(0.3)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.5)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with Pool(1, before) as pool, pytest.raises(KeyboardInterrupt):
        product()(executor=pool)
    signal.signal(signal.SIGINT, handler)
    assert all(future.cancelled() for future in pool.futures[1:])


def test_nothing_keeps_the_inputs_after_a_call():
    operand = np.ones((300, 300))
    with Pool() as pool:
        einsmith.einsum("ij,jk", operand, operand, executor=pool)
    alive = weakref.ref(operand)
    del operand
    gc.collect()
    assert alive() is None


def test_a_long_run_shows_its_progress(monkeypatch, capsys):
    with Pool() as pool:
        product()(executor=pool)
        assert capsys.readouterr().err == ""
        monkeypatch.setattr("einsmith._progress.QUIET_SECONDS", 0.0)
        product()(executor=pool)
    count = len(pool.futures) // 2
    assert capsys.readouterr().err.splitlines()[-1].startswith(f"einsmith: {count} of {count} tasks (100%) in 0:00:")


def test_what_is_no_executor_is_refused():
    with pytest.raises(TypeError, match="`executor` must be a `dask.distributed.Client` or a .*, not int"):
        product()(executor=8)


def test_pytorch_spreads_its_gradients_too_but_cannot_compile_an_executor():
    torch = pytest.importorskip("torch")
    layer = einsmith.compile(
        "contraction f(X: f64[i, k]) -> Y: f64[i] { Y[i] = sum[j](tanh(sum[k](X[i, k] * X[j, k]))) }"
    ).f
    x = torch.randn(200, 50, dtype=torch.float64, requires_grad=True)
    for function in layer, lambda x, executor: einsmith.einsum("ik,jk->ij", x, x, executor=executor):
        with Pool() as pool:
            total = function(x, executor=pool).sum()
            forward = len(pool.futures)
            expected = torch.autograd.grad(function(x, executor=None).sum(), x)
            torch.testing.assert_close(torch.autograd.grad(total, x), expected)
            assert len(pool.futures) > forward > 1
            with pytest.raises(TypeError, match="cannot be compiled, traced or transformed"):
                torch.vmap(lambda x: function(x, executor=pool))(x[None])  # noqa: B023


def test_a_call_with_an_executor_breaks_the_graph_of_torch_compile():
    torch = pytest.importorskip("torch")
    source = "contraction f(X: f32[n, n]) -> Y: f32[n, n] { Y[i, k] = sum[j](X[i, j] * X[j, k]) }"
    for square in lambda x, **it: einsmith.einsum("ij,jk", x, x, **it), einsmith.compile(source).f:
        with Pool() as pool:
            compiled = torch.compile(lambda x: square(x * 1, executor=pool) + 1, backend="aot_eager")  # noqa: B023
            x = torch.ones(200, 200, requires_grad=True)
            for _ in range(2):
                result = compiled(x)
                assert (result == 201).all() and (torch.autograd.grad(result.sum(), x)[0] == 400).all()
            assert pool.futures


def test_jax_takes_an_executor_outside_jit():
    jax = pytest.importorskip("jax")
    x = jax.numpy.ones((200, 200), "bfloat16")
    with Pool() as pool:
        result = einsmith.einsum("ij,jk", x, x, executor=pool)
        assert result.dtype == x.dtype and (result == 200).all() and len(pool.futures) > 1
        with pytest.raises(TypeError, match="cannot be compiled, traced or transformed"):
            jax.jit(lambda x: einsmith.einsum("ij,jk", x, x, executor=pool))(x)
