"""Attention and norms, with the calls of `torch.nn.functional`."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import sednn
from sednn.builder import trace
from sednn.torch import custom_ops, eager, layouts


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
    *,
    window: int | None = None,
    q_lengths: Tensor | None = None,
    kv_lengths: Tensor | None = None,
    score_mod: Callable[..., Any] | None = None,
    mask_mod: Callable[..., Any] | None = None,
    aux: Sequence[Tensor] = (),
) -> Tensor:
    """`scaled_dot_product_attention`, whose masks all combine here.

    With `window`, query i sees only keys after i - window. The lengths hold an integer
    for each sample, and the rows of the result beyond `q_lengths` are 0.

    `score_mod` and `mask_mod` are functions as `sednn.Builder` takes them, whose
    parameters aux0 to aux3 stand for the tensors of `aux`. Those that need a gradient
    come before any that hold integers or bools.
    """
    query, key, value = map(autocast, (query, key, value))
    rank = max(x.ndim for x in (query, key, value))
    batch = torch.broadcast_shapes(*(x.shape[:-3] for x in (query, key, value)))
    q, k, v = (_with_one_batch_axis(x, batch) for x in (query, key, value))
    if q.shape[1] == 1 and (k.shape[1] != 1 or v.shape[1] != 1):
        q = q.expand(-1, (v if k.shape[1] == 1 else k).shape[1], -1, -1)
    for name, x in (("key", k), ("value", v)):
        if not enable_gqa and x.shape[1] != q.shape[1] and x.shape[1] != 1:
            raise sednn.InvalidArgumentError(
                f"attention: query has {q.shape[1]} heads and {name} {x.shape[1]}, "
                "which needs enable_gqa"
            )
    bias = mask = state = None
    if attn_mask is not None:
        if not (attn_mask.requires_grad and torch.is_grad_enabled()):
            scores = (*batch, *q.shape[1:3], k.shape[2])
            attn_mask = _unexpanded(attn_mask, scores)
        if attn_mask.ndim > 3 and len(batch) > 1:
            attn_mask = _with_one_batch_axis(attn_mask, batch)
        if attn_mask.dtype == torch.bool:
            mask = attn_mask
        else:
            bias = autocast(attn_mask)
    if dropout_p:
        state = eager.random_state(q.device)
    options = (q_lengths, kv_lengths, state, scale, is_causal, window, dropout_p)
    if score_mod is None and mask_mod is None and not aux:
        o, _ = custom_ops.attention(q, k, v, bias, mask, *options)
    else:
        if len(aux) > custom_ops.MOST_AUX:
            raise sednn.InvalidArgumentError(
                f"attention: aux holds up to {custom_ops.MOST_AUX} tensors, "
                f"got {len(aux)}"
            )
        slots = [*aux, *[None] * (custom_ops.MOST_AUX - len(aux))]
        functions = _text_of(score_mod), _text_of(mask_mod)
        o, _ = custom_ops.flex_attention(
            q, k, v, bias, *slots, mask, None, *options, *functions
        )
    return o if rank == 4 else o.reshape(*batch, *o.shape[-min(rank, 3) :])


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """`torch.nn.functional.layer_norm`. The parameters may be floats of any type."""
    scale = _scale("layer_norm", input, normalized_shape, weight)
    bias = torch.zeros_like(scale) if bias is None else bias
    return custom_ops.layer_norm(input, scale, bias, eps)[0]


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """`torch.nn.functional.rms_norm`. The weight may be a float of any type."""
    return rms_norm_with_statistic(input, normalized_shape, weight, eps)[0]


def rms_norm_with_statistic(
    x: Tensor, shape: Sequence[int], weight: Tensor | None, eps: float | None
) -> tuple[Tensor, Tensor]:
    scale = _scale("rms_norm", x, shape, weight)
    eps = torch.finfo(custom_ops.wide_type(x)).eps if eps is None else eps
    y, inv_std = custom_ops.rms_norm(x, scale, eps)
    return y, inv_std


def autocast(x: Tensor) -> Tensor:
    kind = x.device.type
    applies = kind != "meta" and x.is_floating_point() and x.dtype != torch.float64
    if applies and torch.is_autocast_enabled(kind):
        return x.to(torch.get_autocast_dtype(kind))
    return x


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _text_of(function: Callable[..., Any] | None) -> str | None:
    return None if function is None else str(trace(function))


def _unexpanded(mask: Tensor, scores: Sequence[int]) -> Tensor:
    """A mask that does not broadcast to the scores stays as it is, to be refused."""
    pairs = zip(reversed(mask.shape), reversed(scores), strict=False)
    fits = all(n == 1 or n == size for n, size in pairs)
    return layouts.without_repeats(mask) if fits else mask


def _with_one_batch_axis(x: Tensor, batch: Sequence[int]) -> Tensor:
    if x.ndim == 4 and x.shape[:1] == tuple(batch):
        return x  # A view would hide from the compiler where x comes from.
    if x.ndim < 2:
        raise sednn.InvalidArgumentError(
            f"attention: a tensor needs a length and a head size, got {list(x.shape)}"
        )
    x = x.unsqueeze(0) if x.ndim == 2 else x
    return x.expand(*(batch or [1]), *x.shape[-3:]).flatten(0, -4)


def _scale(op: str, x: Tensor, shape: Sequence[int], weight: Tensor | None) -> Tensor:
    dims = (shape,) if isinstance(shape, int) else tuple(shape)
    if x.shape[-len(dims) :] != dims or (weight is not None and weight.shape != dims):
        raise sednn.InvalidArgumentError(
            f"{op}: normalized_shape {list(dims)} must end input's {list(x.shape)}"
            + ("" if weight is None else f", and be weight's {list(weight.shape)}")
        )
    return x.new_ones(dims) if weight is None else weight
