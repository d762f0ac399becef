"""Trains a transformer whose layers are all contractions, beside the same model in plain PyTorch.

python transformer.py                      a tiny model on the CPU
python transformer.py --gpu --time         a model of 163M parameters in bf16, and the time of a step
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import einsmith

layers = einsmith.compile("""
contraction embed<T>(Words: T[v, d], Places: T[t, d], ids: i64[b, t]) -> X: T[b, t, d] {
    X[b, t, d] = Words[ids[b, t], d] + Places[t, d]
}

contraction norm<T>(X: T[..., d], gain: T[d], eps: f32 = 1e-6) -> Y: T[..., d] {
    Y[..., d] = X[..., d] * rsqrt(mean[e](X[..., e] ^ 2) + eps) * gain[d]
}

contraction heads<T>(X: T[b, t, d], W: T[h, e, d]) -> Y: T[b, t, h, e] {
    Y[b, t, h, e] = sum[d](X[b, t, d] * W[h, e, d])
}

# P is cast to the narrow type and divided by its total last, so that this is one kernel that stores no scores.
contraction attend<T>(Q: T[b, i, h, e], K: T[b, j, h, e], V: T[b, j, h, e]) -> O: T[b, i, h, e] {
    let S[b, h, i, j] = select(j <= i, sum[e](Q[b, i, h, e] * K[b, j, h, e]) / sqrt(len(e)), -inf)
    let top[b, h, i] = max[j](S[b, h, i, j])
    let P[b, h, i, j] = exp(S[b, h, i, j] - top[b, h, i])
    O[b, i, h, e] = sum[j](T(P[b, h, i, j]) * V[b, j, h, e]) / sum[j](P[b, h, i, j])
}

contraction swiglu<T>(X: T[..., d], Gate: T[f, d], Up: T[f, d]) -> H: T[..., f] {
    H[..., f] = silu(sum[d](X[..., d] * Gate[f, d])) * sum[d](X[..., d] * Up[f, d])
}

contraction add_linear<T>(X: T[..., d], H: T[..., f], W: T[d, f]) -> Y: T[..., d] {
    Y[..., d] = X[..., d] + sum[f](H[..., f] * W[d, f])
}

contraction cross_entropy<T>(X: T[t, d], W: T[v, d], label: i64[t]) -> loss: f32[] {
    let L[t, v] = sum[d](X[t, d] * W[v, d])
    let each[t] = logsumexp[v](L[t, v]) - L[t, label[t]]
    loss[] = mean[t](each[t])
}
""")

Weights = dict[str, Tensor]
Model = Callable[[Weights, list[Weights], Tensor, Tensor], Tensor]


def with_einsmith(ends: Weights, blocks: list[Weights], ids: Tensor, labels: Tensor) -> Tensor:
    x = layers.embed(ends["words"], ends["places"], ids)
    for block in blocks:
        n = layers.norm(x, block["gain_1"])
        q, k, v = [layers.heads(n, block[name]) for name in "qkv"]
        x = layers.add_linear(x, layers.attend(q, k, v).flatten(2), block["out"])
        hidden = layers.swiglu(layers.norm(x, block["gain_2"]), block["gate"], block["up"])
        x = layers.add_linear(x, hidden, block["down"])
    return layers.cross_entropy(layers.norm(x, ends["gain"]).flatten(0, 1), ends["head"], labels.flatten())


def with_pytorch(ends: Weights, blocks: list[Weights], ids: Tensor, labels: Tensor) -> Tensor:
    def norm(x: Tensor, gain: Tensor) -> Tensor:
        return functional.rms_norm(x, gain.shape, gain, 1e-6)

    def heads(x: Tensor, w: Tensor) -> Tensor:
        return functional.linear(x, w.flatten(0, 1)).unflatten(2, w.shape[:2]).transpose(1, 2)

    x = functional.embedding(ids, ends["words"]) + ends["places"]
    for block in blocks:
        n = norm(x, block["gain_1"])
        q, k, v = [heads(n, block[name]) for name in "qkv"]
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + functional.linear(attended.transpose(1, 2).flatten(2), block["out"])
        n = norm(x, block["gain_2"])
        hidden = functional.silu(functional.linear(n, block["gate"])) * functional.linear(n, block["up"])
        x = x + functional.linear(hidden, block["down"])
    logits = functional.linear(norm(x, ends["gain"]), ends["head"])
    return functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten())


class Setting(NamedTuple):
    device: str
    dtype: torch.dtype
    words: int
    batch: int
    tokens: int
    blocks: int
    heads: int
    width: int
    hidden: int
    learning_rate: float
    # How far the two models' losses may differ, as a fraction of the first loss.
    tolerance: float


TINY = Setting("cpu", torch.float32, 50, 4, 16, 2, 2, 32, 64, 1e-2, 1e-3)
SMALL = Setting("cuda", torch.bfloat16, 50_304, 16, 1024, 12, 12, 768, 2048, 5e-4, 2e-2)


def initial_weights(setting: Setting) -> tuple[Weights, list[Weights]]:
    def weights(**shapes: tuple[int, ...]) -> Weights:
        values = {name: torch.ones(it) if "gain" in name else 0.02 * torch.randn(it) for name, it in shapes.items()}
        return {name: it.to(setting.device, setting.dtype).requires_grad_() for name, it in values.items()}

    d, f = setting.width, setting.hidden
    heads = setting.heads, d // setting.heads, d
    ends = weights(words=(setting.words, d), places=(setting.tokens, d), gain=(d,), head=(setting.words, d))
    return ends, [
        weights(gain_1=(d,), q=heads, k=heads, v=heads, out=(d, d), gain_2=(d,), gate=(f, d), up=(f, d), down=(d, f))
        for _ in range(setting.blocks)
    ]


def text(setting: Setting) -> Tensor:
    """Rows that count upwards in small steps from a random word, which a model can learn to continue."""
    starts = torch.randint(setting.words, (setting.batch, 1))
    steps = torch.randint(1, 3, (setting.batch, setting.tokens + 1))
    return ((starts + steps.cumsum(1)) % min(setting.words, 2048)).to(setting.device)


def train(model: Model, setting: Setting, steps: int) -> tuple[list[float], float]:
    """The loss at each step, and the median time in seconds of the later steps, the optimizer's included."""
    torch.manual_seed(0)
    ends, blocks = initial_weights(setting)
    parameters = [weight for weights in (ends, *blocks) for weight in weights.values()]
    optimizer = torch.optim.AdamW(parameters, setting.learning_rate, fused=True)
    losses, times = [], []
    for _ in range(steps):
        rows = text(setting)
        ids, labels = rows[:, :-1].contiguous(), rows[:, 1:].contiguous()
        start = time.perf_counter()
        loss = model(ends, blocks, ids, labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        # This waits for the whole step.
        losses.append(loss.item())
        times.append(time.perf_counter() - start)
    return losses, statistics.median(times[steps // 2 :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gpu", action="store_true", help="train a larger model in bf16 on a GPU")
    parser.add_argument("--time", action="store_true", help="print the time of a step, also under torch.compile")
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()
    setting = SMALL if options.gpu else TINY
    # The shapes never change, so each is worth a kernel of its own from the first step.
    einsmith.configure(specialize="always")

    models: dict[str, Model] = {"PyTorch": with_pytorch, "einsmith": with_einsmith}
    if options.time:
        models |= {f"{name}, compiled": torch.compile(model, fullgraph=True) for name, model in models.items()}
    curves = {}
    for name, model in models.items():
        if options.gpu:
            torch.cuda.reset_peak_memory_stats()
        curves[name], seconds = train(model, setting, options.steps)
        line = f"{name:20} losses " + " ".join(f"{it:7.4f}" for it in curves[name][:: max(options.steps // 6, 1)])
        if options.time:
            line += f"  {seconds * 1e3:.1f} ms a step"
        if options.gpu:
            line += f"  {torch.cuda.max_memory_allocated() / 1e9:.1f} GB at most"
        print(line)

    expected = torch.tensor(curves["PyTorch"])
    for losses in curves.values():
        torch.testing.assert_close(torch.tensor(losses), expected, rtol=0, atol=setting.tolerance * losses[0])
        assert losses[-1] < losses[0]


if __name__ == "__main__":
    main()
