"""einsmith's side of programs.py, all through the `einsmith` command."""

import json
import os
import re
import statistics
import subprocess
import threading
import time
from collections.abc import Generator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import compare
import torch
from program_cases import Case
from torch_peer import Tensor, select

SAFETENSORS_TYPES = {torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}
MICROSECONDS = {"ns": 1e-3, "us": 1.0, "ms": 1e3, "s": 1e6}


class CommandError(Exception):
    """einsmith failed, or gave no answer in time."""


def write_safetensors(path: Path, name: str, tensor: Tensor) -> None:
    """The format is a few lines, which spares a package; .npy has no bf16."""
    entry = {"dtype": SAFETENSORS_TYPES[tensor.dtype], "shape": list(tensor.shape), "data_offsets": [0, tensor.nbytes]}
    header = json.dumps({name: entry}).encode()
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        tensor.reshape(-1).view(torch.uint8).cpu().numpy().tofile(file)


def read_safetensors(path: Path, device: str) -> Tensor:
    """The bytes of the file's only tensor."""
    with path.open("rb") as file:
        start = 8 + int.from_bytes(file.read(8), "little")
    return torch.from_file(str(path), size=path.stat().st_size, dtype=torch.uint8)[start:].to(device, copy=True)


@dataclass
class Einsmith:
    command: str
    device: str
    target: str | None
    timeout: float
    folder: Path

    def __post_init__(self) -> None:
        # A cache of its own has no tunings.
        os.environ.update(EINSMITH_CACHE=str(self.folder / "cache"), NO_COLOR="1")

    def start_of(self, verb: str) -> list[str]:
        return [self.command, verb, "--device", self.device, *(["--target", self.target] if self.target else [])]

    def line(self, verb: str, case: Case) -> list[str]:
        sizes = ",".join(f"{index}={extent}" for index, extent in case.sizes.items())
        return [*self.start_of(verb), case.program, "--size", sizes]

    def output(self, verb: str, case: Case, *options: str) -> str:
        try:
            done = subprocess.run(
                [*self.line(verb, case), *options], capture_output=True, text=True, timeout=self.timeout
            )
        except subprocess.TimeoutExpired:
            raise CommandError(f"`{verb}` gave no answer in {self.timeout:.0f} s") from None
        if done.returncode:
            raise CommandError(f"`{verb}` ended with status {done.returncode}: {done.stderr}")
        return done.stdout

    def explain(self, case: Case) -> dict[str, Any]:
        return json.loads(self.output("explain", case, "--json"))

    def benchmarks(self, cases: list[Case]) -> Generator[compare.Benchmark]:
        """An empty record once all is compiled, then one for each case that can be sampled, timed when asked for."""
        # `bench` times its first workload unasked, when the GPU may still be busy.
        workloads: list[compare.Workload] = [{"name": "first", "einsum": "i,i->", "sizes": {"i": 8}}]
        workloads += [{"name": c.name, "program": c.program, "sizes": c.sizes} for c in cases if c.can_be_sampled]
        path = self.folder / "workloads.json"
        path.write_text(json.dumps(workloads))
        command = [*self.start_of("bench"), "--workloads", str(path)]
        for workload, benchmark in compare.benchmarks(command, workloads, self.timeout):
            yield {} if workload is workloads[0] else benchmark

    def microseconds_of_single_calls(self, case: Case) -> float:
        """The median of what `run` reports, which is a graph of one call. A long call gains nothing from the caches."""
        times = [re.findall(r"^time: +([\d.]+) (\w+)", self.output("run", case), re.MULTILINE)[0] for _ in range(3)]
        return statistics.median(float(number) * MICROSECONDS[unit] for number, unit in times)

    def cold_compile_seconds(self, case: Case) -> float:
        """From the start of `run` to its first line, which it prints once the driver has loaded the kernels."""
        cold = os.environ | {"EINSMITH_CACHE": str(self.folder / f"cold.{case.name}"), "CUDA_CACHE_DISABLE": "1"}
        start = time.perf_counter()
        with subprocess.Popen(self.line("run", case), env=cold, stdout=subprocess.PIPE) as process:
            watchdog = threading.Timer(self.timeout, process.kill)
            watchdog.start()
            assert process.stdout
            line, seconds = process.stdout.readline(), time.perf_counter() - start
            watchdog.cancel()
            process.kill()
        if not line:
            raise CommandError("`run` loaded no kernel from an empty cache")
        return seconds

    def run_twice(self, case: Case, inputs: list[Tensor]) -> tuple[Tensor, bool]:
        """The flattened result, and whether a second process gave the same bits."""
        *parameters, result = case.parameters
        *paths, out = (self.folder / f"{parameter.name}.safetensors" for parameter in case.parameters)
        options = ["--out", str(out)]
        try:
            for parameter, path, tensor in zip(parameters, paths, inputs, strict=True):
                write_safetensors(path, parameter.name, tensor)
                options += ["--in", f"{parameter.name}={path}"]
            runs = []
            for _ in range(2):
                self.output("run", case, *options)
                runs.append(read_safetensors(out, select(self.device)))
                out.unlink()
            return runs[0].view(result.dtype), torch.equal(*runs)
        finally:
            for path in paths:
                path.unlink(missing_ok=True)
