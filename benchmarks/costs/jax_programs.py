"""Times unchanged Flax models with and without `sednn.jax.enable`."""

import functools
import time
from typing import Any

import jax
import jax.numpy as jnp

import sednn.jax
from benchmarks.costs.jax_attention import time_interleaved
from benchmarks.harness import figures
from benchmarks.workloads.flax_models import GRADIENTS, MODELS, Form, Model

# sednn may be this much further from the f32 results than XLA is.
TOLERANCE = 1.5
ROUNDS = 9

# Each with whether it trains.
WORKLOADS = {
    **{f"flax_{name}_training": (x, True) for name, x in (GRADIENTS | MODELS).items()},
    **{f"flax_{name}": (x, False) for name, x in MODELS.items()},
}

# For what is not timed.
quick_jit = functools.partial(jax.jit, compiler_options={"xla_gpu_autotune_level": 0})


@quick_jit
def distance(got: Any, want: Any) -> Any:
    errors = jax.tree.map(lambda x, y: jnp.sum((x - y) ** 2), got, want)
    return jnp.sqrt(sum(jax.tree.leaves(errors)))


def measure(model: Model, training: bool) -> figures.Samples:
    form, exact = Form(jnp.bfloat16, training), Form(jnp.float32, training)
    x = model.example(form.dtype)
    variables = quick_jit(model.module(form).init)(jax.random.key(1), x)
    with jax.default_matmul_precision("highest"):
        want = quick_jit(model.step(exact))(variables, model.example(exact.dtype))
    step = jax.jit(model.step(form))
    runs = {}
    for name, switch in {"XLA": sednn.jax.disable, "sednn": sednn.jax.enable}.items():
        switch()
        began = time.monotonic()
        runs[name] = functools.partial(step.lower(variables, x).compile(), variables, x)
        print(f"{name} compiled in {time.monotonic() - began:.1f} s", flush=True)
    print(sednn.jax.explain(step, variables, x), end="")
    sednn.jax.disable()
    errors = {name: float(distance(run(), want)) for name, run in runs.items()}
    if not errors["sednn"] <= TOLERANCE * errors["XLA"]:
        raise RuntimeError(f"sednn is wrong: the errors are {errors}")
    return time_interleaved(runs, calls=1, rounds=ROUNDS)


def main() -> None:
    flags = figures.parse_workloads(__doc__, WORKLOADS)
    gpu = jax.devices("cuda")[0]
    costs = figures.Costs(flags.json, "Unchanged JAX programs")
    for name in flags.workloads:
        costs.add(name, gpu.device_kind, measure(*WORKLOADS[name]))


if __name__ == "__main__":
    main()
