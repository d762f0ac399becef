"""Tries PyTorch on the device DEVICE for report.py, in a process of its own, since a broken install may abort.

python3 bench/report_peer.py DEVICE
"""

import json
import sys

import torch


def main() -> None:
    runtime = f"HIP {torch.version.hip}" if torch.version.hip else torch.version.cuda and f"CUDA {torch.version.cuda}"
    print(f"version: {torch.__version__}, for {runtime or 'the CPU'}", flush=True)
    # These need a recent PyTorch, whose version is of interest most where they fail.
    from program_cases import CASES
    from torch_peer import HostTimer, Timer, select

    device = select(sys.argv[1])
    timer = Timer(outer_events=True) if device == "cuda" else HostTimer()
    timer.microseconds_of(torch.matmul, [[torch.randn(256, 256, device=device)] * 2])
    print(f"programs: {json.dumps({case.name: case.example for case in CASES})}")


if __name__ == "__main__":
    main()
