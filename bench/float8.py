#!/usr/bin/env python3
"""Prints the error of long products of 8-bit floats on a GPU, for einsmith and for cuBLAS.

The factors are uniform from 0 to 1, so that every truncation leans the same way. An error is the mean over the
result of its distance from the exact sum, as a share of that sum.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch

SIDE = 2048
LENGTHS = (4096, 16384, 65536)
# NumPy has no 8-bit float, so the files hold the same values as `f16`.
SOURCE = """contraction product(X: f16[m, k], W: f16[n, k]) -> C: f32[m, n] {{
    {setting}
    let A: f8e4m3[m, k] = X[m, k]
    let B: f8e4m3[n, k] = W[n, k]
    C[m, n] = sum[k](A[m, k] * B[n, k])
}}"""


def by_einsmith(folder: Path, fast: bool) -> torch.Tensor:
    (folder / "product.contraction").write_text(SOURCE.format(setting="precision fast" if fast else ""))
    command = "einsmith run product.contraction --device cuda --in X=x.npy --in W=w.npy --out c.npy --check"
    subprocess.run(command.split(), cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return torch.from_numpy(np.load(folder / "c.npy")).cuda()


def by_cublas(x: torch.Tensor, w: torch.Tensor, fast: bool) -> torch.Tensor:
    one = torch.ones((), device="cuda")
    return torch._scaled_mm(x, w.t(), scale_a=one, scale_b=one, out_dtype=torch.float32, use_fast_accum=fast)


def main() -> None:
    torch.manual_seed(0)
    print(f"{'k':>6} {'einsmith':>10} {'cuBLAS':>10} {'with fast':>10} {'cuBLAS fast':>12}")
    for length in LENGTHS:
        x, w = (torch.rand(SIDE, length, device="cuda").to(torch.float8_e4m3fn) for _ in range(2))
        exact = x.double() @ w.double().t()
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            np.save(folder / "x.npy", x.half().cpu().numpy())
            np.save(folder / "w.npy", w.half().cpu().numpy())
            pairs = [(by_einsmith(folder, fast), by_cublas(x, w, fast)) for fast in (False, True)]
        errors = [float((result / exact - 1).abs().mean()) for pair in pairs for result in pair]
        print(f"{length:>6} {errors[0]:>10.3%} {errors[1]:>10.3%} {errors[2]:>10.3%} {errors[3]:>12.3%}")


if __name__ == "__main__":
    main()
