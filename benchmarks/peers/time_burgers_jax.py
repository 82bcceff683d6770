"""Times a step of examples/burgers_pinn.cc in JAX, with derivatives in either direction.

Usage: time_burgers_jax.py burgers_float32|burgers_float64
"""

import functools
import json
import statistics
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

Params = list[tuple[jax.Array, jax.Array]]
Function = Callable[[jax.Array, jax.Array], jax.Array]
State = tuple[Params, Params, Params]


def solution(params: Params, x: jax.Array, t: jax.Array) -> jax.Array:
    h = jnp.stack([x, t])
    for kernel, bias in params[:-1]:
        h = jnp.tanh(h @ kernel + bias)
    return (h @ params[-1][0] + params[-1][1])[0] * (1 - x**2) * t - jnp.sin(jnp.pi * x)


def milliseconds(slope: Callable[[Function, int], Function]) -> float:
    def loss(params: Params, points: jax.Array) -> jax.Array:
        u = functools.partial(solution, params)

        def residual(x: jax.Array, t: jax.Array) -> jax.Array:
            u_x = slope(u, 0)
            return slope(u, 1)(x, t) + u(x, t) * u_x(x, t) - 0.02 * slope(u_x, 0)(x, t)

        return jnp.mean(jax.vmap(residual)(points[:, 0], points[:, 1]) ** 2)

    @functools.partial(jax.jit, donate_argnums=0)
    def train(state: State, points: jax.Array) -> State:
        params, m, v = state
        g = jax.grad(loss)(params, points)
        m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
        v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)
        return jax.tree.map(lambda p, m, v: p - 1e-3 * m / (jnp.sqrt(v) + 1e-7), params, m, v), m, v

    random = np.random.default_rng(0)
    shapes = [(2, 64), (64, 64), (64, 64), (64, 64), (64, 1)]
    params = [(jnp.asarray(random.normal(0, 0.1, shape)), jnp.zeros(shape[1])) for shape in shapes]
    state = (params, jax.tree.map(jnp.zeros_like, params), jax.tree.map(jnp.zeros_like, params))
    points = jnp.asarray(random.random((4096, 2)))
    times = []
    for _ in range(60):
        start = time.perf_counter()
        state = jax.block_until_ready(train(state, points))
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[10:])


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", sys.argv[1].endswith("64"))
    print(json.dumps({"ms_per_step": min(milliseconds(jax.grad), milliseconds(jax.jacfwd))}))
