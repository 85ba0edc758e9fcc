"""Replaces PyTorch's fused attention kernels by `torch.ops.sednn.attention`.

Each function has the arguments and results of one kernel. The results in which a kernel
passes its random seed to its backward carry sednn's random state instead.
"""

from typing import Any

import torch
from torch import Tensor

from sednn.torch import custom_ops, eager, layouts

aten = torch.ops.aten

_TOKEN_MAJOR = (0, 2, 1, 3)  # [B, H, S, D] stored as [B, S, H, D].
_LSE_MULTIPLE = 32  # The memory-efficient kernel pads its rows of lse to this.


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
    bias = None if bias is None else layouts.without_repeats(bias)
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
    if bias is not None and not with_dbias:
        bias = layouts.without_repeats(bias)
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
    return layouts.laid_out(o, _TOKEN_MAJOR), lse, state[0].clone(), state[1].clone()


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
