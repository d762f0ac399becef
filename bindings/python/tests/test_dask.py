"""`executor`, with a Dask cluster of processes."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from executor_cases import CASES, ROOT, triples

dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        # So that it drops any copy that it may, even between two rounds.
        dask.config.set({"distributed.scheduler.active-memory-manager.interval": "5ms"}),
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster, set_as_default=False) as own,
    ):
        yield own


def in_threads(call):
    with ThreadPoolExecutor(2) as threads:
        return call(executor=threads)


def tasks_in(client, *states):
    def count(dask_scheduler):
        return sum(task.state in states for task in dask_scheduler.tasks.values() if isinstance(task.key, tuple))

    return client.run_on_scheduler(count)


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def midway(client, action):
    """Does `action` on a thread, once each worker has ended three tasks and is held in its fourth."""

    def hold(dask_worker):
        from einsmith import _worker

        def held(*arguments):
            dask_worker.started += 1
            assert dask_worker.started <= 3 or dask_worker.gate.wait(60)
            return run(*arguments)

        run, _worker.run = _worker.run, held
        dask_worker.started, dask_worker.gate = 0, threading.Event()

    def act():
        wait_until(lambda: min(client.run(lambda dask_worker: dask_worker.started).values()) > 3)
        action()
        client.run(lambda dask_worker: dask_worker.gate.set(), on_error="ignore")

    client.run(hold)
    thread = threading.Thread(target=act)
    thread.start()
    return thread


@pytest.mark.parametrize("name", ["product", "capped network", "triples", "causal", "apart"])
def test_a_cluster_gives_the_bits_of_any_other_executor(client, name):
    call = CASES[name]()
    np.testing.assert_equal(call(executor=client), in_threads(call))
    wait_until(lambda: client.run_on_scheduler(lambda dask_scheduler: not dask_scheduler.tasks))


def test_each_worker_gets_the_inputs_once_and_shares_the_tasks(client):
    def count_arrivals(dask_worker):
        from einsmith._worker import Job

        def arrive(job, state):
            dask_worker.arrivals += 1
            vars(job).update(state)

        Job.__setstate__, dask_worker.arrivals = arrive, 0
        return dask_worker.state.executed_count

    before = client.run(count_arrivals)
    CASES["apart"]()(executor=client)
    after = client.run(lambda dask_worker: (dask_worker.arrivals, dask_worker.state.executed_count))
    assert all(arrivals == 1 and count > before[worker] + 3 for worker, (arrivals, count) in after.items()), after


def test_a_worker_keeps_the_inputs_of_two_calls_at_most(client):
    def count_loaded():
        from einsmith._worker import _LOADED

        return len(_LOADED)

    for _ in range(5):
        CASES["product"]()(executor=client)
    assert max(client.run(count_loaded).values()) <= 2


def test_an_error_on_a_worker_is_raised_in_the_caller(client):
    client.run(lambda: os.environ.update(EINSMITH_WORKER_DEVICE="sim:sm_1"))
    with pytest.raises(ValueError, match="no target called `sm_1`"):
        CASES["product"]()(executor=client)
    client.run(lambda: os.environ.update(EINSMITH_WORKER_DEVICE=""))


def test_ctrl_c_cancels_the_tasks(client):
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    thread = midway(client, lambda: os.kill(os.getpid(), signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        triples(16, 96)(executor=client)
    signal.signal(signal.SIGINT, handler)
    thread.join()
    start = time.monotonic()
    wait_until(lambda: tasks_in(client, "waiting", "queued", "processing") == 0)
    assert time.monotonic() - start < 3


def test_a_worker_that_is_killed_midway_changes_nothing(client):
    call, killed = triples(10, 56), []
    victim = min(client.run(os.getpid).values())
    thread = midway(client, lambda: killed.append(os.kill(victim, signal.SIGKILL)))
    result = call(executor=client)
    assert killed and result == in_threads(call)
    thread.join()


def test_the_example_is_right():
    subprocess.run([sys.executable, ROOT / "bindings/python/examples/cluster.py"], check=True, timeout=100)
