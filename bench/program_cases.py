"""The cases of programs.py: a contraction of examples/, its sizes, and the same job in PyTorch."""

import functools
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch_peer import DTYPES, Operation, Tensor

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
# In this many parts, the largest float64 reference needs a few gigabytes.
REFERENCE_PARTS = 16


@dataclass
class Parameter:
    name: str
    dtype: Any
    indices: list[str]


@dataclass
class Case:
    name: str
    # FILE:NAME in examples/, without the file's extension.
    example: str
    sizes: dict[str, int]
    # As a PyTorch user would write it. On float64 inputs it is also the reference.
    plain: Operation
    # An index along which the reference can be taken in parts.
    parallel: str | None
    hand_written: dict[str, Operation] = field(default_factory=dict)
    # Inputs are standard normal, except a layer's weights, which are scaled to keep the variance of its input...
    weights: tuple[str, ...] = ()
    # ...and those that lie close to a value.
    near: dict[str, float] = field(default_factory=dict)
    # `einsmith bench` checks a sample of the result first, which takes too long if even one element is much work.
    can_be_sampled: bool = True

    @property
    def program(self) -> str:
        return str(EXAMPLES / self.example.replace(":", ".contraction:"))

    @functools.cached_property
    def parameters(self) -> list[Parameter]:
        """The inputs and then the result, as the source declares them."""
        path, name = self.program.rsplit(":", 1)
        signature = Path(path).read_text().split(f"\ncontraction {name}(")[1].split("{")[0]
        declared = re.findall(r"(\w+): (\w+)\[(.*?)\]", signature)
        return [Parameter(name, DTYPES[dtype], re.findall(r"\w+", indices)) for name, dtype, indices in declared]

    def random_inputs(self, device: str) -> list[Tensor]:
        def draw(parameter: Parameter) -> Tensor:
            shape = [self.sizes[index] for index in parameter.indices]
            values = torch.randn(shape, device=device, dtype=torch.promote_types(parameter.dtype, torch.float32))
            if parameter.name in self.weights:
                values /= math.sqrt(shape[-1])
            if parameter.name in self.near:
                values = self.near[parameter.name] + values / 10
            return values.to(parameter.dtype)

        return [draw(parameter) for parameter in self.parameters[:-1]]

    def reference(self, inputs: list[Tensor]) -> Tensor:
        wide, index = [tensor.double() for tensor in inputs], self.parallel
        if index is None:
            return self.plain(*wide)

        def part(tensor: Tensor, indices: list[str], number: int) -> Tensor:
            return tensor.tensor_split(count, indices.index(index))[number] if index in indices else tensor

        count = min(REFERENCE_PARTS, self.sizes[index])
        *indices, result = (parameter.indices for parameter in self.parameters)
        parts = [self.plain(*(part(*pair, n) for pair in zip(wide, indices, strict=True))) for n in range(count)]
        return torch.cat(parts, result.index(index))


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Operation | None = None, cap: float | None = None) -> Tensor:
    s = q @ k.mT / math.sqrt(q.shape[-1])
    s = cap * torch.tanh(s / cap) if cap else s
    if mask:
        i, j = torch.arange(s.shape[-2], device=s.device)[:, None], torch.arange(s.shape[-1], device=s.device)
        s = s.masked_fill(~mask(i, j), -math.inf)
    return s.softmax(-1) @ v


def in_window(i: Tensor, j: Tensor) -> Tensor:
    return (j <= i) & (i - j < 1024)


def fused_attention(causal: bool) -> dict[str, Operation]:
    def through(backend: Any) -> Operation:
        def run(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            with sdpa_kernel(backend):
                return F.scaled_dot_product_attention(q, k, v, is_causal=causal)

        return run

    nvidia_only = {} if torch.version.hip else {"cuDNN": through(SDPBackend.CUDNN_ATTENTION)}
    return nvidia_only | {"FlashAttention-2": through(SDPBackend.FLASH_ATTENTION)}


@functools.cache
def flex_in_window(queries: int, keys: int, device: str) -> Operation:
    """A model builds its block mask once, so that is not timed."""
    blocks = create_block_mask(lambda _b, _h, i, j: in_window(i, j), None, None, queries, keys, device=device)
    flex = torch.compile(flex_attention, dynamic=False)

    def cap(score: Tensor, _b: Tensor, _h: Tensor, _i: Tensor, _j: Tensor) -> Tensor:
        return 50 * torch.tanh(score / 50)

    return lambda q, k, v: flex(q, k, v, score_mod=cap, block_mask=blocks)


def attention(name: str, b: int, h: int, n: int, d: int) -> Case:
    forms: dict[str, tuple[Operation, dict[str, Operation]]] = {
        "attention": (attend, fused_attention(causal=False)),
        "causal": (lambda q, k, v: attend(q, k, v, lambda i, j: j <= i), fused_attention(causal=True)),
        "windowed": (
            lambda q, k, v: attend(q, k, v, in_window, 50),
            {"FlexAttention": lambda q, k, v: flex_in_window(q.shape[-2], k.shape[-2], q.device.type)(q, k, v)},
        ),
    }
    (plain, hand_written), sizes = forms[name], dict(b=b, h=h, i=n, j=n, d=d, e=d)
    return Case(f"{name}_n{n}_d{d}", f"attention:{name}", sizes, plain, "h", hand_written)


def decode(b: int, n: int) -> Case:
    sizes = dict(b=b, h=8, g=4, j=n, d=128, e=128)
    return Case(f"decode_b{b}_n{n}", "attention:decode", sizes, attend, "h", fused_attention(causal=False))


def softmax(r: int, c: int) -> Case:
    return Case(f"softmax_{r}x{c}", "norms:softmax", dict(r=r, c=c), lambda x: x.softmax(-1), "r")


def swiglu(t: int) -> Case:
    def plain(x: Tensor, gate: Tensor, up: Tensor) -> Tensor:
        return F.silu(x @ gate.T) * (x @ up.T)

    return Case(f"swiglu_t{t}", "layers:swiglu", dict(t=t, d=4096, h=14336), plain, "t", weights=("Gate", "Up"))


def triples(t: Tensor, v: Tensor, u: Tensor, o: Tensor, occupied: Tensor, virtual: Tensor) -> Tensor:
    def three(x: Tensor) -> Tensor:
        return x[:, None, None] + x[:, None] + x

    e = torch.einsum
    w = e("ijad,kbcd->ijkabc", t, v) + e("jkbd,icad->ijkabc", t, v) + e("kicd,jabd->ijkabc", t, v)
    w = w - e("iabl,jkcl->ijkabc", u, o) - e("jbcl,kial->ijkabc", u, o) - e("kcal,ijbl->ijkabc", u, o)
    return (w * w / (three(occupied)[..., None, None, None] - three(virtual))).sum()


def wide(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()


CASES = [
    attention("attention", 2, 16, 8192, 128),
    attention("attention", 8, 32, 2048, 64),
    attention("causal", 2, 16, 8192, 128),
    attention("causal", 16, 16, 1024, 128),
    attention("windowed", 2, 16, 8192, 128),
    decode(32, 4096),
    decode(1, 32768),
    softmax(32768, 4096),
    softmax(1024, 128256),
    Case(
        "layer_norm",
        "norms:layer_norm",
        dict(r=32768, c=4096),
        lambda x, gain, bias: F.layer_norm(x, x.shape[-1:], gain, bias),
        "r",
    ),
    Case(
        "rms_linear",
        "norms:rms_linear",
        dict(t=16, d=4096, n=6144),
        lambda x, w: F.rms_norm(x, x.shape[-1:], eps=1e-5) @ w.T,
        "t",
        weights=("W",),
    ),
    swiglu(16),
    swiglu(4096),
    Case(
        "lora",
        "layers:lora",
        dict(t=4096, d=4096, n=4096, r=16),
        lambda x, w, a, b: x @ w.T + x @ a.T @ b.T,
        "t",
        weights=("W", "A", "B"),
    ),
    Case(
        "narrow_mlp",
        "layers:narrow_mlp",
        dict(t=1 << 20, d=128, h=512, o=128),
        lambda x, up, down: (x @ up.T).relu() @ down.T,
        "t",
        weights=("Up", "Down"),
    ),
    Case(
        "log_partition",
        "layers:log_partition",
        dict(t=8192, d=2048, v=128256),
        lambda x, w: wide(x @ w.T).logsumexp(-1),
        "t",
        weights=("W",),
        can_be_sampled=False,
    ),
    Case(
        "nearest",
        "distances:nearest",
        dict(p=500000, c=2048, d=128),
        lambda x, m: wide(x).square().sum(1) + (wide(m).square().sum(1) - 2 * wide(x @ m.T)).amin(1),
        "p",
    ),
    Case(
        "kernel_sum",
        "distances:kernel_sum",
        dict(i=20000, j=20000, d=3),
        lambda x, y, w: ((-(x[:, None] - y).square().sum(-1)).exp() * w).sum(1),
        "i",
    ),
    Case(
        "triples",
        "triples:triples",
        dict.fromkeys("ijkl", 12) | dict.fromkeys("abcd", 72),
        triples,
        None,
        near={"occupied": -1, "virtual": 1},
        can_be_sampled=False,
    ),
    Case(
        "laplacian",
        "spectral_elements:laplacian",
        dict(e=65536, i=8, j=8, k=8, l=8),
        lambda u, d: sum(torch.einsum(s, d, u) for s in ("il,eljk->eijk", "jl,eilk->eijk", "kl,eijl->eijk")),
        "e",
    ),
    Case(
        "interpolate",
        "spectral_elements:interpolate",
        dict(e=65536, i=6, j=6, k=6, p=8),
        lambda u, b: torch.einsum("pi,qj,rk,eijk->epqr", b, b, b, u).contiguous(),
        "e",
    ),
]
