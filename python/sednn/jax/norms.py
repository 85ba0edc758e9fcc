"""Layer norm and RMS norm."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import jax.numpy as jnp

import sednn
from sednn.jax.kernel import Arrays, Kernel, Shapes, Values, stacked
from sednn.jax.lowering import freeze
from sednn.jax.sharding import Axes


def layer_norm(
    x: Any,
    scale: Any = None,
    bias: Any = None,
    *,
    epsilon: float = 1e-5,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """Normalizes over the last axes, as many as the parameters have, or else one."""
    inputs = _operands(x, scale, bias)
    inputs.setdefault("bias", jnp.zeros(inputs["scale"].shape, inputs["scale"].dtype))
    kernel = Norm(options=freeze(options), op="layer_norm", epsilon=float(epsilon))
    return kernel(**inputs)["y"]


def rms_norm(
    x: Any,
    scale: Any = None,
    bias: Any = None,
    *,
    epsilon: float = 1e-5,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """`layer_norm` with a mean of 0."""
    kernel = Norm(options=freeze(options), op="rms_norm", epsilon=float(epsilon))
    return kernel(**_operands(x, scale, bias))["y"]


def _operands(x: Any, scale: Any, bias: Any) -> Arrays:
    x = jnp.asarray(x)
    if scale is None:
        like = x.shape[-1:] if bias is None else jnp.shape(bias)
        scale = jnp.ones(like, jnp.promote_types(x.dtype, jnp.float32))
    given = {"x": x, "scale": scale, "bias": bias}
    return {name: jnp.asarray(a) for name, a in given.items() if a is not None}


def _statistics(op: str) -> tuple[str, ...]:
    return ("mean", "inv_std") if op == "layer_norm" else ("inv_std",)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Pass(Kernel):
    op: str

    def axes(self, shapes: Shapes) -> Mapping[str, Axes]:
        whole = (None,) * len(shapes["scale"])
        rows = tuple(f"rows{i}" for i in range(len(shapes["x"]) - len(whole)))
        return {
            name: whole if name.endswith(("scale", "bias")) else rows + whole
            for name in shapes
        }


@dataclasses.dataclass(frozen=True, kw_only=True)
class Norm(_Pass):
    epsilon: float
    with_statistics: bool = False

    def build(self, b: sednn.Builder, inputs: Values) -> Values:
        y = getattr(b, self.op)(**inputs, epsilon=self.epsilon)
        names = ("y", *_statistics(self.op)) if self.with_statistics else ("y",)
        return dict(zip(names, y.results, strict=False))

    def forward(self, inputs: Arrays) -> tuple[Arrays, Arrays]:
        results = dataclasses.replace(self, with_statistics=True).run(inputs)
        return {"y": results.pop("y")}, inputs | results

    def backward(self, saved: Arrays, given: Arrays, wanted: Collection[str]) -> Arrays:
        kernel = NormBackward(options=self.options, op=self.op, wanted=tuple(wanted))
        names = ("x", "scale", *_statistics(self.op))
        gradients = kernel.run({"dy": given["y"]} | {n: saved[n] for n in names})
        return {n: gradients[f"d{n}"].astype(saved[n].dtype) for n in wanted}

    def vmap(self, size: int, arrays: Arrays, mapped: Collection[str]) -> Arrays:
        if set(mapped) == {"x"}:
            return self.run(arrays)
        return super().vmap(size, arrays, mapped)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NormBackward(_Pass):
    wanted: tuple[str, ...]

    def build(self, b: sednn.Builder, inputs: Values) -> Values:
        results = getattr(b, f"{self.op}_backward")(**inputs).results
        by_input = dict(zip(("x", "scale", "bias"), results, strict=True))
        return {f"d{name}": by_input[name] for name in self.wanted}

    def vmap(self, size: int, arrays: Arrays, mapped: Collection[str]) -> Arrays:
        if "scale" in mapped:
            return super().vmap(size, arrays, mapped)
        scale = arrays["scale"]
        a = stacked(size, arrays, {*mapped, "scale"})
        # The op would sum the parameters' gradients over the mapped axis too.
        rows = tuple(range(1, a["x"].ndim - scale.ndim))
        dy = a["dy"].astype(a["inv_std"].dtype)
        normalized = (a["x"] - a.get("mean", 0)) * a["inv_std"]
        return dataclasses.replace(self, wanted=("x",)).run(a) | {
            "dscale": (dy * normalized).sum(rows).astype(scale.dtype),
            "dbias": dy.sum(rows).astype(scale.dtype),
        }
