"""Attention, in the layout of `jax.nn.dot_product_attention`."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, Literal

import jax
import jax.numpy as jnp

import sednn
from sednn.jax.kernel import Arrays, Kernel, Values, stacked, state_of
from sednn.jax.lowering import freeze

# Between JAX's [batch, length, heads, size] and sednn's order, in both directions.
_SWAP = (0, 2, 1, 3)


def attention(
    query: Any,
    key: Any,
    value: Any,
    bias: Any = None,
    mask: Any = None,
    *,
    scale: Any = None,
    is_causal: bool = False,
    query_seq_lengths: Any = None,
    key_value_seq_lengths: Any = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: None = None,
    return_residual: bool = False,
    dropout_rate: float = 0.0,
    dropout_key: Any = None,
    dropout_generator: Literal["philox", "cudnn"] = "philox",
    options: Mapping[str, Any] | None = None,
) -> Any:
    """`jax.nn.dot_product_attention`, with dropout of the weights.

    A query that sees no key gives 0. The head size of `value` may be its own.
    """
    if implementation is not None:
        raise sednn.InvalidArgumentError(
            f"attention: sednn chooses the implementation, so it cannot be "
            f'{implementation!r}; see options={{"engines": [...]}}'
        )
    if dropout_rate and dropout_key is None:
        raise sednn.InvalidArgumentError("attention: dropout_rate needs a dropout_key")
    q = _with_batch(query)
    if isinstance(scale, jax.Array):  # It may be traced, and have a gradient.
        q, scale = (q * scale).astype(q.dtype), 1.0
    if bias is not None and not jnp.issubdtype(jnp.result_type(bias), jnp.floating):
        bias = jnp.asarray(bias, q.dtype)
    attributes = _band(is_causal, local_window_size)
    if scale is not None:
        attributes["scale"] = float(scale)
    if dropout_rate:
        attributes |= {"dropout": dropout_rate, "generator": dropout_generator}
    kernel = Attention(
        options=freeze(options),
        attributes=tuple(attributes.items()),
        with_lse=return_residual,
    )
    results = kernel(
        q=q,
        k=_with_batch(key),
        v=_with_batch(value),
        bias=_with_batch(bias),
        mask=_with_batch(mask),
        q_lengths=_with_batch(query_seq_lengths, 1),
        kv_lengths=_with_batch(key_value_seq_lengths, 1),
        state=state_of(dropout_key) if dropout_rate else None,
    )
    rows = jnp.shape(query)[:-1]
    o = results["o"].reshape(*rows, results["o"].shape[-1])
    if not return_residual:
        return o
    lse = jax.lax.stop_gradient(results["lse"])
    return o, lse.swapaxes(1, 2).reshape(rows).astype(o.dtype)


def _with_batch(x: Any, rank: int = 4) -> Any:
    if x is None:
        return None
    x = jnp.asarray(x)
    return jnp.expand_dims(x, range(rank - x.ndim))


def _band(causal: bool, window: int | tuple[int, int] | None) -> dict[str, Any]:
    if window is None:
        return {"causal": bool(causal)}
    left, right = window if isinstance(window, tuple | list) else (window, window)
    return {"window": left + 1, "lookahead": min(right, 0) if causal else right}


@dataclasses.dataclass(frozen=True, kw_only=True)
class _Pass(Kernel):
    attributes: tuple[tuple[str, Any], ...]

    def apply(
        self, b: sednn.Builder, op: str, leading: tuple[str, ...], inputs: Values
    ) -> tuple[sednn.Value, ...]:
        operands = [
            inputs[name] if name == "lse" else b.transpose(inputs[name], order=_SWAP)
            for name in leading
        ]
        rest = {name: x for name, x in inputs.items() if name not in leading}
        return b.apply(op, *operands, **rest, **dict(self.attributes)).results

    def shares_bias(self) -> bool:
        return True

    def vmap(self, size: int, arrays: Arrays, mapped: Collection[str]) -> Arrays:
        if "state" in arrays:  # A mask depends on the sample's place in the batch.
            return super().vmap(size, arrays, mapped)
        may_share = ("mask", "bias") if self.shares_bias() else ("mask",)
        shared = {
            name: x
            for name, x in arrays.items()
            if name in may_share and name not in mapped and len(x) == 1
        }
        own = stacked(size, {n: arrays[n] for n in arrays.keys() - shared}, mapped)
        batch = own["q"].shape[1]
        merged = {
            name: jax.lax.collapse(
                jnp.broadcast_to(x, (size, batch, *x.shape[2:])), 0, 2
            )
            for name, x in own.items()
        }
        results = self.run(merged | shared)
        if "dbias" in results and own["bias"].shape[1] != batch:
            dbias = results["dbias"]
            results["dbias"] = dbias.reshape(size, batch, *dbias.shape[1:]).sum(1)
        return results


@dataclasses.dataclass(frozen=True, kw_only=True)
class Attention(_Pass):
    with_lse: bool

    def build(self, b: sednn.Builder, inputs: Values) -> Values:
        o, lse, *_ = self.apply(b, "attention", ("q", "k", "v"), inputs)
        results = {"o": b.transpose(o, order=_SWAP)}
        return results | {"lse": lse} if self.with_lse else results

    def forward(self, inputs: Arrays) -> tuple[Arrays, Arrays]:
        results = dataclasses.replace(self, with_lse=True).run(inputs)
        return results if self.with_lse else {"o": results["o"]}, inputs | results

    def backward(self, saved: Arrays, given: Arrays, wanted: Collection[str]) -> Arrays:
        kernel = AttentionBackward(
            options=self.options,
            attributes=self.attributes,
            with_dbias="bias" in wanted,
        )
        gradients = kernel.run(saved | {"do": given["o"]})
        return {name: gradients[f"d{name}"] for name in wanted}


@dataclasses.dataclass(frozen=True, kw_only=True)
class AttentionBackward(_Pass):
    with_dbias: bool

    def build(self, b: sednn.Builder, inputs: Values) -> Values:
        leading = ("do", "q", "k", "v", "o", "lse")
        dq, dk, dv, *rest = self.apply(b, "attention_backward", leading, inputs)
        results = {
            name: b.transpose(x, order=_SWAP)
            for name, x in {"dq": dq, "dk": dk, "dv": dv}.items()
        }
        return results | {"dbias": rest[0]} if self.with_dbias else results

    def shares_bias(self) -> bool:
        return not self.with_dbias
