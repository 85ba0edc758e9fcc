"""Ops that AOTAutograd replaces as it traces.

Each of PyTorch's fused attention kernels becomes `torch.ops.sednn.attention`. A kernel's
random seed carries sednn's state to its backward. Its RMS norm for CUDA becomes ours too.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table, get_decompositions
from torch._prims_common import is_contiguous_or_false

from sednn.torch import custom_ops, eager, functional, layouts

aten = torch.ops.aten

_HEADS_TOGETHER = (0, 2, 1, 3)
_MEAN = 1  # A loss's reduction.
_LSE_MULTIPLE = 32  # Of the memory-efficient kernel's rows.


def _attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    dropout: float,
    causal: bool,
    scale: float | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives o, lse and the random state."""
    draw = eager.random_state(q.device) if dropout else None
    o, lse = custom_ops.attention(
        q, k, v, bias, None, None, None, draw, scale, causal, None, dropout
    )
    return o, lse, q.new_zeros(2, dtype=torch.int64) if draw is None else draw


def _gradients(
    tensors: tuple[Tensor, ...],
    bias: Tensor | None,
    state: Tensor | None,
    dropout: float,
    causal: bool,
    scale: float | None,
    with_dbias: bool = False,
) -> tuple[Tensor, ...]:
    do, q, k, v, o, lse = tensors
    options = (state if dropout else None, scale, causal, None, dropout)
    wanted = [True, True, True, with_dbias]
    *found, dbias = custom_ops.attention_backward(
        do, o, lse, q, k, v, bias, None, None, None, *options, wanted
    )
    return (*found, dbias if with_dbias else None)


def _for_cpu(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    attn_mask: Tensor | None = None,
    scale: float | None = None,
) -> Any:
    o, lse, _ = _attend(q, k, v, attn_mask, dropout, causal, scale)
    # PyTorch marks a row that sees no key with 0.
    return o, lse.masked_fill(lse.isinf(), 0)


def _for_cpu_backward(
    *arguments: Any, attn_mask: Tensor | None = None, scale: float | None = None
) -> Any:
    dropout, causal = arguments[6:]
    return _gradients(arguments[:6], attn_mask, None, dropout, causal, scale)[:3]


def _is_from_bottom_right(q: Tensor, k: Tensor, causal: bool) -> bool:
    """Flash attention alone aligns its causal mask with the last key."""
    return causal and bool(q.shape[2] != k.shape[2])


def _flash(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout: float = 0.0,
    causal: bool = False,
    debug: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    if debug or _is_from_bottom_right(q, k, causal):
        return NotImplemented
    o, lse, state = _attend(q, k, v, None, dropout, causal, scale)
    unused, no_mask = state.new_zeros(()), q.new_empty(0)
    return o, lse, None, None, q.shape[2], k.shape[2], state, unused, no_mask


def _flash_backward(*arguments: Any, scale: float | None = None) -> Any:
    dropout, causal, state, _ = arguments[10:]
    if state.dtype != torch.int64:  # The forward was PyTorch's.
        return NotImplemented
    return _gradients(arguments[:6], None, state, dropout, causal, scale)[:3]


def _efficient(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    with_lse: bool,
    dropout: float = 0.0,
    causal: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    o, lse, state = _attend(q, k, v, bias, dropout, causal, scale)
    padding = -q.shape[2] % _LSE_MULTIPLE if with_lse else -q.shape[2]
    lse = aten.constant_pad_nd(lse, [0, padding])
    return layouts.laid_out(o, _HEADS_TOGETHER), lse, state[0].clone(), state[1].clone()


def _efficient_backward(*arguments: Any, scale: float | None = None) -> Any:
    do, q, k, v, bias, o, lse, seed, offset, dropout, wanted, *causal = arguments
    tensors = (do, q, k, v, o, lse[:, :, : q.shape[2]])
    state = torch.stack([seed, offset])
    return _gradients(tensors, bias, state, dropout, any(causal), scale, wanted[3])


def _cudnn(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    with_lse: bool,
    dropout: float = 0.0,
    causal: bool = False,
    debug: bool = False,
    *,
    scale: float | None = None,
) -> Any:
    o, lse, state = _attend(q, k, v, bias, dropout, causal, scale)
    sizes, seeds = (q.shape[2], k.shape[2]), (state[0].clone(), state[1].clone())
    return o, lse.unsqueeze(3), None, None, *sizes, *seeds, None


def _cudnn_backward(*arguments: Any, scale: float | None = None) -> Any:
    *tensors, lse, seed, offset, bias = arguments[:9]
    dropout, causal = arguments[13:]
    saved, state = (*tensors, lse.squeeze(3)), torch.stack([seed, offset])
    return _gradients(saved, bias, state, dropout, causal, scale)[:3]


ATTENTION = {
    aten._scaled_dot_product_flash_attention_for_cpu.default: _for_cpu,
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _for_cpu_backward,
    aten._scaled_dot_product_flash_attention.default: _flash,
    aten._scaled_dot_product_flash_attention_backward.default: _flash_backward,
    aten._scaled_dot_product_efficient_attention.default: _efficient,
    aten._scaled_dot_product_efficient_attention_backward.default: _efficient_backward,
    aten._scaled_dot_product_cudnn_attention.default: _cudnn,
    aten._scaled_dot_product_cudnn_attention_backward.default: _cudnn_backward,
}


def _rms_norm_backward(
    dy: Tensor,
    x: Tensor,
    dims: Sequence[int],
    inv_std: Tensor,
    weight: Tensor | None,
    wanted: Sequence[bool],
) -> Any:
    scale = x.new_ones(dims) if weight is None else weight
    found = custom_ops.rms_norm_backward(dy, x, scale, inv_std, wanted)
    return tuple(g if want else None for g, want in zip(found, wanted, strict=True))


RMS_NORM = {
    aten._fused_rms_norm.default: functional.rms_norm_with_statistic,
    aten._fused_rms_norm_backward.default: _rms_norm_backward,
}


def _group_norm(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    batch: int,
    channels: int,
    pixels: int,
    groups: int,
    epsilon: float,
) -> Any:
    """PyTorch's own has an `as_strided` on the CPU."""
    rows = x.to(custom_ops.wide_type(x))
    rows = rows.reshape(batch, groups, channels // groups, pixels)
    variance, mean = torch.var_mean(rows, (2, 3), correction=0, keepdim=True)
    inv_std = torch.rsqrt(variance + epsilon)
    y = ((rows - mean) * inv_std).view(x.shape)
    per_channel = [channels] + [1] * (x.dim() - 2)
    y = y if weight is None else y * weight.reshape(per_channel)
    y = y if bias is None else y + bias.reshape(per_channel)
    return y.to(x.dtype), *(v.view(batch, groups).to(x.dtype) for v in (mean, inv_std))


def _smooth_l1_loss_backward(
    dy: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float
) -> Any:
    """PyTorch's own gives 0 for a NaN, unlike its kernel."""
    if beta == 0:
        return NotImplemented
    error = x.to(custom_ops.wide_type(x)) - target
    slope = (error / beta).clamp(-1, 1) * dy
    return (slope / x.numel() if reduction == _MEAN else slope).to(x.dtype)


def _log_softmax(x: Tensor, *options: Any) -> Any:
    """Eager decides what integers give: an error, unless they are none."""
    if not x.is_floating_point():
        return NotImplemented
    return decomposition_table[aten._log_softmax.default](x, *options)


def _power_of_number(base: float, x: Tensor) -> Any:
    """Eager's result is row-major, but a trace's is laid out like x."""
    if is_contiguous_or_false(x):
        return NotImplemented
    return aten.pow.Scalar(base, x.contiguous())


_OWN_COMPOSITES = {
    aten._log_softmax.default: _log_softmax,
    aten.pow.Scalar: _power_of_number,
    aten.native_group_norm.default: _group_norm,
    aten.smooth_l1_loss_backward.default: _smooth_l1_loss_backward,
}

# PyTorch's own, for ops that sednn has only in parts.
_COMPOSITES = get_decompositions(
    [
        aten._log_softmax_backward_data.default,
        aten.native_group_norm_backward.default,
        aten.mse_loss.default,
        aten.mse_loss_backward.default,
        aten.smooth_l1_loss.default,
        aten.glu.default,
        aten.glu_backward.default,
        aten.pixel_shuffle.default,
        aten.pixel_unshuffle.default,
    ]
)

DECOMPOSITIONS = {**_COMPOSITES, **_OWN_COMPOSITES, **ATTENTION, **RMS_NORM}
