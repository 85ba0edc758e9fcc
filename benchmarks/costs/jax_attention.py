"""Times `sednn.jax.attention` beside `jax.nn.dot_product_attention` on cuDNN."""

import dataclasses
import functools
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

import sednn
import sednn.jax
from benchmarks.harness import figures, pool

ROUNDS = 40
CALLS = 8  # In one XLA program: enough for XLA to record a command buffer.
PROGRAMS = 4  # Queued at once, which hides the host's share.
TOLERANCE = 3e-2  # Relative L2 error of bf16.

Attend = Callable[..., Any]
CONTENDERS: dict[str, Attend] = {
    "cuDNN": functools.partial(jax.nn.dot_product_attention, implementation="cudnn"),
    "sednn": sednn.jax.attention,
}


@dataclasses.dataclass(frozen=True)
class Workload:
    batch: int
    heads: tuple[int, int]  # Of q, and of k and v.
    length: int
    head_size: int
    causal: bool
    training: bool = False

    def run(self, attend: Attend, q: Any, k: Any, v: Any, do: Any) -> tuple[Any, ...]:
        attend = functools.partial(attend, is_causal=self.causal)
        if not self.training:
            return (attend(q, k, v),)
        o, pull_back = jax.vjp(attend, q, k, v)
        return o, *pull_back(do)


SHAPES = {
    "attention": Workload(2, (32, 8), 8192, 128, True),
    "attention_unmasked": Workload(2, (16, 16), 8192, 128, False),
    "attention_short": Workload(16, (12, 12), 1024, 64, True),
}
WORKLOADS = {
    f"{name}{suffix}": dataclasses.replace(shape, training=bool(suffix))
    for name, shape in SHAPES.items()
    for suffix in ("", "_training")
}


def expected(workload: Workload, *arrays: Any) -> list[Any]:
    """In f32, one head of k and v at a time, so that the scores fit in memory."""
    b, groups, length = workload.batch, workload.heads[1], workload.length

    def split(x: Any) -> Any:
        x = x.astype(jnp.float32).reshape(b, length, groups, -1, workload.head_size)
        return jax.lax.collapse(x.swapaxes(1, 2), 0, 2)

    def join(x: Any) -> Any:
        x = x.reshape(b, groups, length, -1).swapaxes(1, 2)
        return x.reshape(b, length, -1, workload.head_size)

    with jax.default_matmul_precision("highest"):
        results = jax.lax.map(
            lambda own: workload.run(jax.nn.dot_product_attention, *own),
            [split(x) for x in arrays],
        )
    return [join(x) for x in results]


@pool.alone()
def time_interleaved(
    runs: Mapping[str, Callable[[], Any]], calls: int = CALLS, rounds: int = ROUNDS
) -> dict[str, list[float]]:
    """Microseconds per call, by the wall clock. Each run makes `calls` of them."""
    names = list(runs)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            began = time.perf_counter()
            for _ in range(PROGRAMS):
                results = runs[name]()
            jax.block_until_ready(results)
            seconds = time.perf_counter() - began
            samples[name].append(seconds * 1e6 / (PROGRAMS * calls))
    return samples


def measure(workload: Workload) -> figures.Samples:
    def normal(seed: int, heads: int) -> Any:
        dims = (workload.batch, workload.length, heads, workload.head_size)
        return jax.random.normal(jax.random.key(seed), dims, jnp.bfloat16)

    # Each call has queries of its own, or XLA would make only one.
    do, *queries = (normal(seed, workload.heads[0]) for seed in range(CALLS + 1))
    k, v = (normal(CALLS + i, workload.heads[1]) for i in (1, 2))
    want = expected(workload, queries[0], k, v, do)

    def program(attend: Attend, queries: list[Any], *rest: Any) -> list[Any]:
        return [workload.run(attend, q, *rest) for q in queries]

    runs = {}
    for name, attend in CONTENDERS.items():
        jitted = jax.jit(functools.partial(program, attend))
        compiled = jitted.lower(queries, k, v, do).compile()
        runs[name] = functools.partial(compiled, queries, k, v, do)
        pairs = zip(runs[name]()[0], want, strict=True)
        ratios = [jnp.linalg.norm(x - y) / jnp.linalg.norm(y) for x, y in pairs]
        if not (error := float(jnp.stack(ratios).max())) < TOLERANCE:
            raise RuntimeError(f"{name} is wrong: relative error {error:.2g}")
    return time_interleaved(runs)


def main() -> None:
    flags = figures.parse_workloads(__doc__, WORKLOADS)
    gpu, cudnn = jax.devices("cuda")[0], sednn.open_device("cuda").dnn_version
    print(f"{gpu.device_kind}, JAX {jax.__version__}, cuDNN {cudnn}")
    costs = figures.Costs(flags.json, "Attention inside XLA")
    for name in flags.workloads:
        costs.add(f"jax_{name}", gpu.device_kind, measure(WORKLOADS[name]))


if __name__ == "__main__":
    main()
