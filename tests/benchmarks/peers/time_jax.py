"""JAX on two cores: one jitted step on one CPU device, or sharded by batch over two."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import workloads as w
from jax.sharding import Mesh, NamedSharding, PartitionSpec

args = w.arguments(["jit", "sharded"])
jax.config.update("jax_num_cpu_devices", 2 if args.mode == "sharded" else 1)
mesh = Mesh(np.array(jax.devices()), ("batch",))
LAYERS = w.MODELS[args.model]
KIND, RATE = w.OPTIMIZERS[args.model]
Params = list[tuple[jax.Array, jax.Array]]


def initial() -> Params:
    params, side, width = [], 28, 1
    for n, (kind, *p) in enumerate(LAYERS):
        if kind == "dropout":
            continue
        shape = (p[1], p[1], width, p[0]) if kind == "conv" else (side * side * width, p[0])
        side = (side - (p[1] - 1) * (p[2] == "valid")) // 2 if kind == "conv" else 1
        width = p[0]
        params.append(
            (jax.nn.initializers.glorot_uniform()(jax.random.key(n), shape), jnp.zeros(width))
        )
    return params


def loss_of(params: Params, x: jax.Array, y: jax.Array, t: jax.Array) -> jax.Array:
    weights = iter(params)
    for kind, *p in LAYERS:
        if kind == "dropout":
            x = x * jax.random.bernoulli(jax.random.key(t), 1 - p[0], x.shape) / (1 - p[0])
            continue
        kernel, bias = next(weights)
        if kind == "conv":
            x = jax.lax.conv_general_dilated(
                x, kernel, (1, 1), p[2].upper(), dimension_numbers=("NHWC", "HWIO", "NHWC")
            )
            x = jax.lax.reduce_window(
                jax.nn.relu(x + bias), -jnp.inf, jax.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID"
            )
        else:
            x = x.reshape(len(x), -1) @ kernel + bias
            x = getattr(jax.nn, p[1])(x) if p[1] else x
    return -jnp.mean(jnp.sum(jax.nn.log_softmax(x) * jax.nn.one_hot(y, 10), axis=1))


@functools.partial(jax.jit, donate_argnums=0)
def train(state: tuple[Params, Params, Params], x: jax.Array, y: jax.Array, t: jax.Array) -> tuple:
    params, m, v = state
    loss, g = jax.value_and_grad(loss_of)(params, x, y, t)
    if KIND == "sgd":
        m = jax.tree.map(lambda m, g: 0.1 * m + g, m, g)
        return (jax.tree.map(lambda p, m: p - RATE * m, params, m), m, v), loss
    m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, g)
    v = jax.tree.map(lambda v, g: 0.999 * v + 0.001 * g * g, v, g)
    rate = RATE * jnp.sqrt(1 - 0.999**t) / (1 - 0.9**t)
    return (
        jax.tree.map(lambda p, m, v: p - rate * m / (jnp.sqrt(v) + 1e-7), params, m, v),
        m,
        v,
    ), loss


images, labels = w.load()
zeros = functools.partial(jax.tree.map, jnp.zeros_like)
state = jax.device_put(
    (initial(), zeros(initial()), zeros(initial())), NamedSharding(mesh, PartitionSpec())
)


def step(i: int) -> float:
    global state
    batch = (images[w.batch_rows(i)], labels[w.batch_rows(i)].astype(np.int32))
    if args.mode == "sharded":
        batch = jax.device_put(batch, NamedSharding(mesh, PartitionSpec("batch")))
    state, loss = train(state, *batch, i + 1)
    return float(loss)


w.report(f"jax {jax.__version__}", args, w.measure(step, args.seconds))
