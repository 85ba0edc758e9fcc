"""Attention, in the layout of `jax.nn.dot_product_attention`."""

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp

import sednn
from sednn.builder import trace
from sednn.jax.kernel import Arrays, Kernel, Shapes, Values, stacked, state_of
from sednn.jax.lowering import freeze
from sednn.jax.sharding import Axes
from sednn.jax.symbolic import surely

# Between JAX's [batch, length, heads, size] and sednn's order, in both directions.
_SWAP = (0, 2, 1, 3)
_FUNCTIONS = ("score_mod", "mask_mod")  # Attributes that hold the text of a graph.
_AUX = ("aux0", "aux1", "aux2", "aux3")
# The score that JAX gives a hidden key.
_HIDDEN = -0.7 * float(jnp.finfo(jnp.float32).max)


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
    dropout_generator: Literal["philox16", "philox", "cudnn"] = "philox16",
    score_mod: Callable[..., Any] | None = None,
    mask_mod: Callable[..., Any] | None = None,
    aux: Sequence[Any] = (),
    options: Mapping[str, Any] | None = None,
    # Flax passes these to its `attention_fn`.
    dropout_rng: Any = None,
    deterministic: bool | None = None,
    broadcast_dropout: bool = False,
    dtype: Any = None,
    precision: Any = None,
    module: None = None,
) -> Any:
    """`jax.nn.dot_product_attention`, with dropout of the weights.

    The head size of `value` may be its own. `score_mod` and `mask_mod` are functions as
    `sednn.Builder` takes them, whose parameters aux0 to aux3 stand for the arrays of
    `aux`. Those that need a gradient come before any that hold integers or bools.

    It serves as the `attention_fn` of Flax's layers. Their `deterministic` turns dropout
    off, and has nothing to do with the option of that name.
    """
    if module is not None:
        raise sednn.UnsupportedError("attention: it stores no weights for Flax to sow")
    if deterministic:
        dropout_rate = 0.0
    if dropout_key is None:
        dropout_key = dropout_rng
    if dtype is not None:
        query, key, value = (jnp.asarray(x, dtype) for x in (query, key, value))
    if mask is not None and deterministic is not None:
        mask = jnp.asarray(mask, bool)  # Flax's masks are floats; JAX refuses those.
    if implementation is not None:
        raise sednn.InvalidArgumentError(
            f"attention: sednn chooses the implementation, so it cannot be "
            f'{implementation!r}; see options={{"engines": [...]}}'
        )
    if dropout_rate and dropout_key is None:
        raise sednn.InvalidArgumentError("attention: dropout_rate needs a dropout_key")
    if len(aux) > len(_AUX):
        raise sednn.InvalidArgumentError(
            f"attention: aux holds up to {len(_AUX)} arrays, got {len(aux)}"
        )
    q, k, v, bias, mask = map(_with_batch, (query, key, value, bias, mask))
    q_lengths = _with_batch(query_seq_lengths, 1)
    kv_lengths = _with_batch(key_value_seq_lengths, 1)
    if isinstance(scale, jax.Array):  # It may be traced, and have a gradient.
        q, scale = (q * scale).astype(q.dtype), 1.0
    if bias is not None and not jnp.issubdtype(jnp.result_type(bias), jnp.floating):
        bias = jnp.asarray(bias, q.dtype)
    if bias is not None and jnp.finfo(bias.dtype).maxexp > 16:
        bias = jax.lax.platform_dependent(bias, cuda=_coarse, default=lambda x: x)
    attributes = _band(is_causal, local_window_size)
    if scale is not None:
        attributes["scale"] = float(scale)
    state = keep = None
    if dropout_rate:
        attributes["dropout"] = dropout_rate
        if broadcast_dropout:  # As Flax draws it.
            shape = (1, 1, q.shape[1], k.shape[1])
            keep = jax.random.bernoulli(dropout_key, 1 - dropout_rate, shape)
        else:
            attributes["generator"], state = dropout_generator, state_of(dropout_key)
    for name, function in zip(_FUNCTIONS, (score_mod, mask_mod), strict=True):
        if function is not None:
            attributes[name] = str(trace(function))

    # A query that sees no key gets 0 from the kernel, and the values' mean from JAX.
    keys, window = k.shape[1], attributes.get("window")
    is_masked = mask is not None or mask_mod is not None
    hides_keys = is_masked or is_causal or local_window_size is not None
    may_see_none = (
        is_masked
        or bias is not None
        or (score_mod is not None and kv_lengths is not None)
        or (hides_keys and kv_lengths is not None)
        or (window is not None and not surely(lambda: q.shape[1] < keys + window))
    )
    empty = False
    if kv_lengths is not None and not may_see_none:
        # Equal scores give that mean, so decoding need not read its whole cache.
        empty = kv_lengths[:, None, None] <= 0
        q = jnp.where(empty[..., None], 0, q)
        kv_lengths = jnp.where(kv_lengths <= 0, keys, kv_lengths)

    kernel = Attention(
        options=freeze(options, precision),
        attributes=tuple(attributes.items()),
        with_lse=return_residual or may_see_none,
    )
    results = kernel(
        q=q,
        k=k,
        v=v,
        bias=bias,
        mask=mask,
        q_lengths=q_lengths,
        kv_lengths=kv_lengths,
        state=state,
        keep=keep,
        **{name: jnp.asarray(x) for name, x in zip(_AUX, aux, strict=False)},
    )
    o = results["o"]
    if kernel.with_lse:
        lse = jax.lax.stop_gradient(results["lse"]).swapaxes(1, 2)
        sees_none = jnp.isneginf(lse) | empty
        lse = jnp.where(sees_none & (keys > 0), _HIDDEN, lse)
    if may_see_none and keys > 0:
        o = _averaged(o, v, sees_none, q_lengths)
        if bias is not None and not hides_keys and kv_lengths is None:
            # No hidden key is there to take the weight, so JAX divides 0 by 0.
            undefined = sees_none & jnp.isneginf(bias).all(-1).swapaxes(1, 2)
            o *= jnp.where(undefined[..., None], jnp.nan, 1.0)
            lse = jnp.where(undefined, -jnp.inf, lse)
    rows = jnp.shape(query)[:-1]
    o = o.reshape(*rows, o.shape[-1])
    return (o, lse.reshape(rows).astype(o.dtype)) if return_residual else o


def _coarse(bias: Any) -> Any:
    """Rounds the huge negative numbers that stand for a mask to powers of 2.

    A GPU's kernels may take exp(s - max) as exp2(s log2(e) - max log2(e)). For other
    such numbers the products overflow, or are rounded so that they do not cancel.
    """
    fixed = jax.lax.stop_gradient(bias)
    power = jnp.ldexp(jnp.ones_like(fixed), jnp.minimum(jnp.frexp(fixed)[1], 120))
    return jnp.where(
        jnp.isfinite(fixed) & (fixed <= -(2.0**29)), bias - fixed - power, bias
    )


def _averaged(o: Any, v: Any, rows: Any, q_lengths: Any) -> Any:
    """Puts the mean of all values in these rows of o, but for its padding."""
    if q_lengths is not None:
        rows &= jnp.arange(o.shape[1])[:, None] < q_lengths[:, None, None]
    # The gradient sums over the rows, so it is the wide mean that is broadcast.
    mean = v.mean(1, jnp.promote_types(v.dtype, jnp.float32), keepdims=True)
    if v.shape[2] > 1:  # `repeat` refuses an axis that is explicitly sharded.
        grouped = (*mean.shape[:3], o.shape[2] // v.shape[2], mean.shape[3])
        mean = jax.lax.collapse(jnp.broadcast_to(mean[:, :, :, None], grouped), 2, 4)
    sharding = jax.typeof(o).sharding
    mean = jnp.broadcast_to(
        mean, o.shape, out_sharding=sharding if any(sharding.spec) else None
    )
    return jnp.where(rows[..., None], mean.astype(o.dtype), o)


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
        attributes = {
            name: sednn.parse(x) if name in _FUNCTIONS else x
            for name, x in self.attributes
        }
        return b.apply(op, *operands, **rest, **attributes).results

    def shares_bias(self) -> bool:
        return True

    def reads_places(self) -> bool:
        """Drawn dropout and the functions depend on a sample's and a head's place."""
        return bool(dict(self.attributes).keys() & {"generator", *_FUNCTIONS})

    def axes(self, shapes: Shapes) -> Mapping[str, Axes] | None:
        if self.reads_places() or shapes.keys() & set(_AUX):
            return None

        def of(name: str, shape: Sequence[int]) -> Axes:
            by_token = name.removeprefix("d") in ("q", "k", "v", "o")
            names = ("batch", None, "heads") if by_token else ("batch", "heads", None)
            # An axis of size 1 is shared by all.
            return tuple(
                own if size > 1 else None
                for own, size in zip((*names, None), shape, strict=False)
            )

        return {name: of(name, shape) for name, shape in shapes.items()}

    def vmap(self, size: int, arrays: Arrays, mapped: Collection[str]) -> Arrays:
        if self.reads_places():
            return super().vmap(size, arrays, mapped)
        may_share = ("mask", "keep", *["bias"] * self.shares_bias())
        shared = {
            name: x
            for name, x in arrays.items()
            if name in may_share and name not in mapped and x.shape[0] == 1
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
    with_sum: bool = False  # Gives each row's maximum and sum instead of lse.

    def build(self, b: sednn.Builder, inputs: Values) -> Values:
        o, lse, *_, largest, total = self.apply(b, "attention", ("q", "k", "v"), inputs)
        results = {"o": b.transpose(o, order=_SWAP)}
        if self.with_sum:
            return results | {"max": largest, "sum": total}
        return results | {"lse": lse} if self.with_lse else results

    def forward(self, inputs: Arrays) -> tuple[Arrays, Arrays]:
        kernel = dataclasses.replace(self, with_lse=True, with_sum="bias" in inputs)
        saved = kernel.run(inputs)
        if kernel.with_sum:
            # Beside a bias such as -1e9, lse loses log(sum) to rounding, and the
            # backward's weights no longer add up to 1. A factor on do makes up for it.
            largest, total = saved.pop("max"), saved.pop("sum")
            lse = saved["lse"] = jax.lax.optimization_barrier(largest + jnp.log(total))
            factor = jnp.where(jnp.isfinite(lse), jnp.exp(lse - largest) / total, 1)
            saved["factor"] = factor.swapaxes(1, 2)[..., None]
        names = ("o", "lse") if self.with_lse else ("o",)
        return {name: saved[name] for name in names}, inputs | saved

    def backward(self, saved: Arrays, given: Arrays, wanted: Collection[str]) -> Arrays:
        count = max((i + 1 for i, x in enumerate(_AUX) if x in wanted), default=0)
        kernel = AttentionBackward(
            options=self.options,
            attributes=(*self.attributes, ("aux_gradients", count)),
            with_dbias="bias" in wanted,
        )
        operands = saved | {"do": given["o"]}
        if "factor" in operands:
            operands["do"] = (given["o"] * operands.pop("factor")).astype(
                saved["o"].dtype
            )
        gradients = kernel.run(operands)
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
        if self.with_dbias:
            results["dbias"] = rest[0]
        of_aux = rest[int("bias" in inputs) :]
        return results | {f"d{n}": x for n, x in zip(_AUX, of_aux, strict=False)}

    def shares_bias(self) -> bool:
        return not self.with_dbias
