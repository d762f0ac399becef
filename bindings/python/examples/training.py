"""Gradients of contractions in PyTorch: under autograd, `torch.func` and `torch.compile`."""

import torch

import einsmith

torch.manual_seed(0)

layers = einsmith.compile("""
contraction swiglu<T>(X: T[..., d], Gate: T[f, d], Up: T[f, d]) -> H: T[..., f] {
    H[..., f] = silu(sum[d](X[..., d] * Gate[f, d])) * sum[d](X[..., d] * Up[f, d])
}
""")


def loss(gate: torch.Tensor, up: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return layers.swiglu(x, gate, up).square().mean()


gate, up = torch.randn(64, 32, requires_grad=True), torch.randn(64, 32, requires_grad=True)
x = torch.randn(8, 32)
loss(gate, up, x).backward()

of_samples = torch.func.vmap(torch.func.grad(loss), in_dims=(None, None, 0))(gate, up, x)
torch.testing.assert_close(of_samples.mean(0), gate.grad, rtol=1e-3, atol=1e-3)

compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend="aot_eager")
for tokens in 5, 6, 7:
    compiled(gate, up, torch.randn(tokens, 32)).backward()

softmax = einsmith.compile("""
contraction softmax(X: f32[r, c], temperature: f32 = 1) -> Y: f32[r, c] {
    let normaliser[r] = logsumexp[c](X[r, c] / temperature)
    Y[r, c] = exp(X[r, c] / temperature - normaliser[r])
}
""").softmax
temperature = torch.tensor(0.7, requires_grad=True)
softmax(x, temperature)[:, 0].sum().backward()
(expected,) = torch.autograd.grad((x / temperature).softmax(1)[:, 0].sum(), temperature)
torch.testing.assert_close(temperature.grad, expected, rtol=1e-3, atol=1e-4)

source = "contraction scaled(X: f32[r, c], scale: f32) -> Y: f32[r, c] { Y[r, c] = scale * tanh(X[r, c]) }"
torch.library.opcheck(torch.ops.einsmith.contraction, (source, "scaled", [gate], "scale", [], [0.5]))
torch.library.opcheck(torch.ops.einsmith.einsum, ("td,fd->tf", [x, gate]))
