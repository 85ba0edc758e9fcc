"""Times the gradients of unchanged Flax models with and without `sednn.jax.enable`."""

import functools
import time
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

import sednn.jax
from benchmarks.costs.jax_attention import time_interleaved
from benchmarks.harness import figures

BF16 = jnp.bfloat16
# sednn may be this much further from the f32 gradient than XLA is.
TOLERANCE = 1.5

# Applies Flax's layers to x, in the type of x.
Layers = Callable[[Any], Any]


def transformer(x: Any, implementation: str | None = None) -> Any:
    dtype = x.dtype
    if dtype != BF16:
        implementation = None
    for _ in range(4):
        h = nn.LayerNorm(dtype=dtype)(x)
        q, k, v = (nn.DenseGeneral((12, 64), dtype=dtype)(h) for _ in range(3))
        o = jax.nn.dot_product_attention(
            q, k, v, is_causal=True, implementation=implementation
        )
        x += nn.DenseGeneral(768, (-2, -1), dtype=dtype)(o)
        h = nn.Dense(3072, dtype=dtype)(nn.LayerNorm(dtype=dtype)(x))
        x += nn.Dense(768, dtype=dtype)(nn.gelu(h))
    return x


def resnet50(x: Any) -> Any:
    def layer(x: Any, channels: int, size: int, stride: int = 1) -> Any:
        conv = nn.Conv(
            channels, (size, size), stride, size // 2, use_bias=False, dtype=x.dtype
        )
        return nn.BatchNorm(use_running_average=False, dtype=x.dtype)(conv(x))

    x = nn.max_pool(nn.relu(layer(x, 64, 7, 2)), (3, 3), (2, 2), "SAME")
    for stage, blocks in enumerate((3, 4, 6, 3)):
        for block in range(blocks):
            width, stride = 64 << stage, 2 if stage and not block else 1
            h = nn.relu(layer(nn.relu(layer(x, width, 1)), width, 3, stride))
            h = layer(h, 4 * width, 1)
            x = nn.relu(h + (x if block else layer(x, 4 * width, 1, stride)))
    return nn.Dense(1000, dtype=x.dtype)(x.mean((1, 2)))


WORKLOADS: dict[str, tuple[Layers, tuple[int, ...]]] = {
    "flax_transformer_training": (transformer, (16, 1024, 768)),
    "flax_transformer_cudnn_training": (
        functools.partial(transformer, implementation="cudnn"),
        (16, 1024, 768),
    ),
    "flax_resnet50_training": (resnet50, (128, 224, 224, 3)),
}


def measure(layers: Layers, shape: tuple[int, ...]) -> figures.Samples:
    class Model(nn.Module):  # type: ignore[misc]
        __call__ = nn.compact(lambda _, x: layers(x))

    x = jax.random.normal(jax.random.key(0), shape, BF16)
    state = jax.jit(Model().init)(jax.random.key(1), x)
    parameters = state.pop("params")

    def loss(parameters: Any, x: Any) -> Any:
        y, _ = Model().apply(state | {"params": parameters}, x, mutable=["batch_stats"])
        return jnp.mean(y.astype(jnp.float32) ** 2)

    def flat(gradients: Any) -> Any:
        return jnp.concatenate([g.ravel() for g in jax.tree.leaves(gradients)])

    step = jax.jit(jax.grad(loss))
    with jax.default_matmul_precision("highest"):
        want = flat(step(parameters, x.astype(jnp.float32)))
    runs, errors = {}, {}
    for name, switch in {"XLA": sednn.jax.disable, "sednn": sednn.jax.enable}.items():
        switch()
        began = time.monotonic()
        runs[name] = functools.partial(
            step.lower(parameters, x).compile(), parameters, x
        )
        print(f"{name} compiled in {time.monotonic() - began:.1f} s", flush=True)
        errors[name] = float(jnp.linalg.norm(flat(runs[name]()) - want))
    print(sednn.jax.explain(step, parameters, x), end="")
    sednn.jax.disable()
    if not errors["sednn"] <= TOLERANCE * errors["XLA"]:
        raise RuntimeError(f"sednn is wrong: the errors are {errors}")
    return time_interleaved(runs, calls=1)


def main() -> None:
    flags = figures.parse_workloads(__doc__, WORKLOADS)
    gpu = jax.devices("cuda")[0]
    costs = figures.Costs(flags.json, "Unchanged JAX programs")
    for name in flags.workloads:
        costs.add(name, gpu.device_kind, measure(*WORKLOADS[name]))


if __name__ == "__main__":
    main()
