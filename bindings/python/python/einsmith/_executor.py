"""Hands a call's tasks to an executor, and combines their parts. It alone schedules, sends and retries."""

import concurrent.futures
import pickle
import queue
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

import numpy

from . import _native, _worker
from ._numpy import dtype_of
from ._progress import ON_A_TERMINAL, Progress
from ._worker import Job, JobInFile

COMBINE: dict[str, Any] = {
    "sum": numpy.add,
    "prod": numpy.multiply,
    "max": numpy.maximum,
    "min": numpy.minimum,
    "any": numpy.logical_or,
    "all": numpy.logical_and,
}
# Parts are combined in these, so that the error does not grow with the number of tasks.
WIDER = {"f32": "f64", "c64": "c128"}


def compute(executor: Any, tasks: _native.Tasks, device: str, inputs: Sequence[Any]) -> list[Any]:
    """The bytes of each total. `inputs` are as in a `Job`, but with a tensor's address and what keeps that valid."""
    inputs = [_dense(*it) if isinstance(it, tuple) else it for it in inputs]
    job = Job(uuid.uuid4().hex, _native.BUILD, tasks.encode(), device, inputs)
    totals = [_Total(*total) for total in tasks.totals]
    with ExitStack() as cleanup:
        cleanup.callback(_worker.forget, job.name)
        submit = _submitter(executor, job, cleanup)
        futures: dict[int, Any] = {}
        cleanup.callback(_cancel, executor, futures)
        for task in range(tasks.count):
            futures[task] = submit(task)
        progress = cleanup.enter_context(closing(Progress("tasks", tasks.count)))
        for task, parts in enumerate(_in_order(futures, progress)):
            for total, part in zip(totals, parts, strict=True):
                total.take(part, tasks.slices(task))
    return [total.as_bytes() for total in totals]


def _is_dask(executor: Any) -> bool:
    return "distributed" in sys.modules and isinstance(executor, sys.modules["distributed"].Client)


def _submitter(executor: Any, job: Job, cleanup: ExitStack) -> Callable[[int], Any]:
    """A function that starts a task. Where the executor allows, the job goes to each worker once."""
    if _is_dask(executor):
        # Data can be scattered only to workers that have started, and an adaptive cluster starts one only for a task.
        executor.submit(int, pure=False).result()
        [shared] = executor.scatter([job], broadcast=True, hash=False)
        cleanup.callback(shared.release)
        return lambda task: executor.submit(
            _worker.run, shared, task, key=(f"einsmith-{job.name}", task), priority=-task
        )
    if not isinstance(executor, concurrent.futures.Executor):
        kinds = "a `dask.distributed.Client` or a `concurrent.futures.Executor`"
        raise TypeError(f"`executor` must be {kinds}, not {type(executor).__name__}")
    sent: Job | JobInFile = job
    if isinstance(executor, concurrent.futures.ProcessPoolExecutor):
        file = cleanup.enter_context(tempfile.NamedTemporaryFile(prefix="einsmith-"))
        pickle.dump(job, file, pickle.HIGHEST_PROTOCOL)
        file.flush()
        sent = JobInFile(job.name, file.name)
    return lambda task: executor.submit(_worker.run, sent, task)


def _cancel(executor: Any, futures: dict[int, Any]) -> None:
    if futures and _is_dask(executor):
        executor.cancel(list(futures.values()))
    else:
        for future in futures.values():
            future.cancel()


def _in_order(futures: dict[int, Any], progress: Progress) -> Iterator[list[bytes]]:
    """The result of each task, from the first on. An error is raised as soon as any task has one."""
    ended: queue.SimpleQueue[int] = queue.SimpleQueue()
    for task, future in futures.items():
        future.add_done_callback(lambda _, task=task: ended.put(task))
    waiting: dict[int, list[bytes]] = {}
    for turn in range(len(futures)):
        while turn not in waiting:
            with suppress(queue.Empty):
                task = ended.get(timeout=ON_A_TERMINAL)
                waiting[task] = futures.pop(task).result()
            progress.update(turn + len(waiting))
        yield waiting.pop(turn)


class _Memory:
    """Shows NumPy the elements of any framework's array on the host."""

    def __init__(self, size: int, shape: Sequence[int], strides: Sequence[int], address: int, owner: Any) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"|V{size}",
            "shape": tuple(shape),
            "strides": tuple(stride * size for stride in strides),
            "data": (address, True),
        }


def _dense(element: str, size: int, shape: list[int], strides: list[int], address: int, owner: Any) -> tuple[Any, ...]:
    """A tensor in row-major order. What is broadcast stays so, since it may be very large."""
    distinct = [extent if stride else 1 for extent, stride in zip(shape, strides, strict=True)]
    array = numpy.asarray(_Memory(size, distinct, strides, address, owner), order="C")
    dense = [step // size if extent > 1 else 0 for extent, step in zip(distinct, array.strides, strict=True)]
    return element, shape, dense, array.reshape(-1).view(numpy.uint8)


class _Total:
    """A tensor that is put together from a part of each task, in the order of the tasks."""

    def __init__(
        self, element: str, size: int, shape: list[int], axes: list[int | None], reduced: list[int], reduction: str
    ) -> None:
        self._axes, self._reduced, self._combine = axes, reduced, COMBINE[reduction]
        self._dtype = dtype_of(element) if reduced else numpy.dtype(f"V{size}")
        self._array = numpy.empty(shape, dtype_of(WIDER.get(element, element)) if reduced else self._dtype)

    def take(self, part: bytes, slices: list[tuple[int, int]]) -> None:
        later = {cut for cut, (start, _) in enumerate(slices) if start > 0}.difference(self._axes)
        if not later.issubset(self._reduced):
            # An earlier task has given the same part.
            return
        window = self._array[(*[slice(None) if cut is None else slice(*slices[cut]) for cut in self._axes], ...)]
        values = numpy.frombuffer(part, self._dtype).reshape(window.shape)
        with numpy.errstate(all="ignore"):
            if later:
                self._combine(window, values, out=window)
            else:
                window[...] = values

    def as_bytes(self) -> Any:
        with numpy.errstate(all="ignore"):
            return self._array.astype(self._dtype, copy=False).reshape(-1).view(numpy.uint8)
