"""What runs in an executor's worker: one task of a call, on the worker's own device."""

import os
import pickle
import threading
from dataclasses import dataclass
from typing import Any

from . import _native
from ._imports import NO_FORK

DEVICE_VARIABLE = "EINSMITH_WORKER_DEVICE"
# No executor says when a call has ended, so its inputs are let go after so many seconds with no task.
IDLE_SECONDS = 5.0


@dataclass
class Parcel:
    """Arguments of a call's tasks: its inputs, or the totals of one round."""

    # Each is a number, None if no task reads it, or a tensor's type, shape, strides, offset and bytes.
    arguments: list[Any]

    def __sizeof__(self) -> int:
        # Dask counts memory by this.
        return sum(it[-1].nbytes for it in self.arguments if isinstance(it, tuple))


@dataclass
class Job(Parcel):
    """The inputs, and all else that the tasks share."""

    build: str
    tasks: bytes
    # The kind of device that the caller's arrays are on.
    device: str


@dataclass
class _Loaded:
    worker: _native.Worker
    parcels: int = 0
    # It forgets the call, unless a task starts first.
    timer: threading.Timer | None = None


# By the name of the call, with the one whose task started last at the end.
_LOADED: dict[str, _Loaded] = {}


def run(name: str, task: int, *parcels: Parcel | str) -> list[bytes]:
    """The task's part of each total of its round. `parcels` are the job and those of earlier rounds, or their files."""
    with NO_FORK:
        loaded = forget(name)
        # Two calls at once take turns, and any before those has ended.
        for idle in [other for other, it in _LOADED.items() if it.timer][:-1]:
            forget(idle)
        _LOADED[name] = loaded = _with_parcels(loaded, parcels)
    try:
        return loaded.worker.run(task)
    finally:
        with NO_FORK:
            forget(name)
            _LOADED[name], loaded.timer = loaded, threading.Timer(IDLE_SECONDS, forget, [name])
            loaded.timer.daemon = True
            loaded.timer.start()


def _with_parcels(loaded: _Loaded | None, parcels: tuple[Parcel | str, ...]) -> _Loaded:
    for parcel in map(_opened, parcels[loaded.parcels if loaded else 0 :]):
        loaded = loaded or _Loaded(_worker_for(parcel))
        loaded.worker.receive(parcel.arguments)
        loaded.parcels += 1
    assert loaded
    return loaded


def _opened(parcel: Parcel | str) -> Any:
    if not isinstance(parcel, str):
        return parcel
    with open(parcel, "rb") as file:
        return pickle.load(file)


def _worker_for(job: Job) -> _native.Worker:
    if job.build != _native.BUILD:
        raise RuntimeError(f"the caller has einsmith {job.build}, but a worker has {_native.BUILD}")
    return _native.Worker(job.tasks, os.environ.get(DEVICE_VARIABLE) or job.device)


def forget(name: str) -> _Loaded | None:
    with NO_FORK:
        loaded = _LOADED.pop(name, None)
        if loaded and loaded.timer:
            loaded.timer.cancel()
            loaded.timer = None
        return loaded
