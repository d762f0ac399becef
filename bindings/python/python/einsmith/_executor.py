"""Hands a call's tasks to an executor, and combines their parts. It alone schedules, sends and retries."""

import concurrent.futures
import math
import pickle
import queue
import sys
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

import numpy

from . import _native, _worker
from ._numpy import dtype_of
from ._progress import ON_A_TERMINAL, Progress
from ._worker import Job, Parcel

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
    """Each total, packed as a `Parcel` holds a tensor. `inputs` have what `_packed` takes for each tensor."""
    arguments = [_packed(*it) if isinstance(it, tuple) else it for it in inputs]
    parcel: Parcel = Job(arguments.copy(), _native.BUILD, tasks.encode(), device)
    with ExitStack() as cleanup:
        call = _call_on(executor, cleanup)
        progress = cleanup.enter_context(closing(Progress("tasks", tasks.rounds[-1][1])))
        for first, end, described in tasks.rounds:
            call.start(parcel, range(first, end))
            totals = [_Total(*total) for total in described]
            for task, parts in enumerate(_in_order(call.futures, progress), first):
                for total, part in zip(totals, parts, strict=True):
                    total.take(part, tasks.slices(task))
            packed = [total.packed() for total in totals]
            parcel = Parcel([it if tasks.reads(at) else None for at, it in enumerate(packed, len(arguments))])
            arguments += packed
    return arguments[len(inputs) :]


class _Call:
    """What a `concurrent.futures.Executor` holds of one call, until `cleanup`."""

    def __init__(self, executor: Any, cleanup: ExitStack) -> None:
        self._executor, self._name = executor, f"einsmith-{uuid.uuid4().hex}"
        self._parcels: list[Any] = []
        # Those of the tasks whose results have not been taken.
        self.futures: dict[int, Any] = {}
        self._sent = cleanup.enter_context(ExitStack())
        cleanup.callback(_worker.forget, self._name)
        cleanup.callback(self._cancel)

    def start(self, parcel: Parcel, tasks: range) -> None:
        """Submits `tasks`. They and all later ones get `parcel`."""
        if isinstance(self._executor, concurrent.futures.ProcessPoolExecutor):
            file = self._sent.enter_context(tempfile.NamedTemporaryFile(prefix="einsmith-"))  # noqa: SIM115
            pickle.dump(parcel, file, pickle.HIGHEST_PROTOCOL)
            file.flush()
            self._parcels.append(file.name)
        else:
            self._parcels.append(parcel)
        for task in tasks:
            self.futures[task] = self._executor.submit(_worker.run, self._name, task, *self._parcels)

    def _cancel(self) -> None:
        for future in self.futures.values():
            future.cancel()


class _DaskCall(_Call):
    """The same for Dask's client, which sends each parcel to a worker once."""

    def __init__(self, client: Any, cleanup: ExitStack) -> None:
        super().__init__(client, cleanup)
        self._keepers: list[Any] = []
        # No worker has this resource, so the task never runs.
        self._never = client.submit(int, key=f"keep-{self._name}", resources={"einsmith-never": 1})
        # Scattering needs a worker that has started, and an adaptive cluster starts one only for a task.
        self._catch_up()

    def start(self, parcel: Parcel, tasks: range) -> None:
        client = self._executor
        self._parcels += client.scatter([parcel], hash=False)
        self._sent.callback(self._parcels[-1].release)
        # A worker that joins later gets its copies with a task.
        self._keep_copies(len(client.nthreads()) + len(tasks))
        client.replicate(self._parcels[-1:])
        for task in tasks:
            options = {"key": (self._name, task), "priority": -task}
            self.futures[task] = client.submit(_worker.run, self._name, task, *self._parcels, **options)

    def _keep_copies(self, count: int) -> None:
        """Dask's memory manager leaves one copy of a parcel for each task that waits for it, so these wait for ever."""
        keys = [f"keep-{self._name}-{len(self._parcels)}-{copy}" for copy in range(count)]
        self._keepers = self._executor.map(len, [[self._never, *self._parcels]] * count, key=keys)
        self._catch_up()

    def _catch_up(self) -> None:
        """Returns once the scheduler knows all that was submitted."""
        self._executor.submit(int, pure=False).result()

    def _cancel(self) -> None:
        self._executor.cancel([self._never, *self._keepers, *self.futures.values()])


def _call_on(executor: Any, cleanup: ExitStack) -> _Call:
    if "distributed" in sys.modules and isinstance(executor, sys.modules["distributed"].Client):
        return _DaskCall(executor, cleanup)
    if isinstance(executor, concurrent.futures.Executor):
        return _Call(executor, cleanup)
    kinds = "a `dask.distributed.Client` or a `concurrent.futures.Executor`"
    raise TypeError(f"`executor` must be {kinds}, not {type(executor).__name__}")


def _in_order(futures: dict[int, Any], progress: Progress) -> Iterator[list[bytes]]:
    """The result of each task, from the first on. An error is raised as soon as any task has one."""
    ended: queue.SimpleQueue[int] = queue.SimpleQueue()
    for task, future in futures.items():
        future.add_done_callback(lambda _, task=task: ended.put(task))
    waiting: dict[int, list[bytes]] = {}
    for turn in sorted(futures):
        while turn not in waiting:
            with suppress(queue.Empty):
                task = ended.get(timeout=ON_A_TERMINAL)
                waiting[task] = futures.pop(task).result()
            progress.update(turn + len(waiting))
        yield waiting.pop(turn)


class _Memory:
    """Shows NumPy the bytes of any framework's array on the host."""

    def __init__(self, address: int, length: int, owner: Any) -> None:
        self.owner = owner
        self.__array_interface__ = {"version": 3, "typestr": "|u1", "shape": (length,), "data": (address, True)}


def _packed(element: str, size: int, shape: list[int], strides: list[int], offset: int, memory: Any) -> tuple[Any, ...]:
    """A tensor as its span, unless it has fewer elements than that. So a broadcast or a sliding window stays small."""
    span = numpy.asarray(_Memory(*memory))
    distinct = [extent if stride else 1 for extent, stride in zip(shape, strides, strict=True)]
    if len(span) <= size * math.prod(distinct):
        return element, shape, strides, offset, span
    view: Any = numpy.ndarray(distinct, f"V{size}", span, offset, [size * stride for stride in strides])
    return _dense(element, shape, view.copy())


def _dense(element: str, shape: Sequence[int], array: Any) -> tuple[Any, ...]:
    """The row-major `array`, broadcast to `shape`."""
    strides = [step // array.itemsize * (extent > 1) for extent, step in zip(array.shape, array.strides, strict=True)]
    return element, list(shape), strides, 0, array.reshape(-1).view(numpy.uint8)


class _Total:
    """A tensor that is put together from a part of each task, in the order of the tasks."""

    def __init__(
        self, element: str, size: int, shape: list[int], axes: list[int | None], reduced: list[int], reduction: str
    ) -> None:
        self._element, self._axes, self._reduced, self._combine = element, axes, reduced, COMBINE[reduction]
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

    def packed(self) -> tuple[Any, ...]:
        with numpy.errstate(all="ignore"):
            return _dense(self._element, self._array.shape, self._array.astype(self._dtype, copy=False))
