"""Fits a layer that is written as a contraction, with JAX's `jit`, `grad` and `vmap`."""

import jax

import einsmith

module = einsmith.compile("""
contraction layer(x: f32[k], W: f32[n, k]) -> y: f32[n] {
    y[n] = tanh(sum[k](x[k] * W[n, k]))
}
""")


def loss(weights: jax.Array, inputs: jax.Array, targets: jax.Array) -> jax.Array:
    errors = jax.vmap(module.layer, (0, None))(inputs, weights) - targets
    return einsmith.einsum("tn,tn->", errors, errors) / len(inputs)


@jax.jit
def step(weights: jax.Array, inputs: jax.Array, targets: jax.Array) -> jax.Array:
    return weights - 0.3 * jax.grad(loss)(weights, inputs, targets)


inputs = jax.random.normal(jax.random.key(0), (64, 8))
targets = jax.numpy.tanh(inputs[:, :4] / 2)
weights = jax.numpy.zeros((4, 8))
for _ in range(100):
    weights = step(weights, inputs, targets)
assert loss(weights, inputs, targets) < 1e-6
