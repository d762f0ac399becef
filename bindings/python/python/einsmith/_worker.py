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
class Job:
    """All that the tasks of one call share."""

    name: str
    build: str
    tasks: bytes
    # The kind of device that the caller's arrays are on.
    device: str
    # Each is a number, None if no task reads it, or a tensor's type, shape, strides and bytes.
    inputs: list[Any]

    def __sizeof__(self) -> int:
        # Dask counts memory by this.
        return sum(it[-1].nbytes for it in self.inputs if isinstance(it, tuple))

    def load(self) -> _native.Worker:
        if self.build != _native.BUILD:
            raise RuntimeError(f"the caller has einsmith {self.build}, but a worker has {_native.BUILD}")
        return _native.Worker(self.tasks, os.environ.get(DEVICE_VARIABLE) or self.device, self.inputs)


@dataclass
class JobInFile:
    """A job that the processes of one machine each read once."""

    name: str
    path: str

    def load(self) -> _native.Worker:
        with open(self.path, "rb") as file:
            return pickle.load(file).load()


# By the name of the job. Each has the timer that will forget it, while no task has started since.
_LOADED: dict[str, tuple[_native.Worker, threading.Timer | None]] = {}


def run(job: Job | JobInFile, task: int) -> list[bytes]:
    """The task's part of each total."""
    with NO_FORK:
        worker = _keep(job.name, _LOADED[job.name][0] if job.name in _LOADED else job.load(), None)
    try:
        return worker.run(task)
    finally:
        timer = threading.Timer(IDLE_SECONDS, forget, [job.name])
        timer.daemon = True
        with NO_FORK:
            _keep(job.name, worker, timer)
        timer.start()


def _keep(name: str, worker: _native.Worker, timer: threading.Timer | None) -> _native.Worker:
    forget(name)
    _LOADED[name] = worker, timer
    return worker


def forget(name: str) -> None:
    _, timer = _LOADED.pop(name, (None, None))
    if timer is not None:
        timer.cancel()
