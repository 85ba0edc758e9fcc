"""The decompositions that AOTAutograd applies as it traces."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table, get_decompositions
from torch._prims_common import is_contiguous_or_false

from sednn.torch import custom_ops, functional
from sednn.torch.dynamo.attention_kernels import ATTENTION
from sednn.torch.dynamo.foreach import FOREACH

aten = torch.ops.aten

_MEAN = 1  # ATen's number for reduction="mean".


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


def _has_group_norm_kernel(x: Tensor) -> bool:
    """Elsewhere its parts are fused with the ops around it."""
    return bool(x.is_cpu and x.dtype == torch.float32 and x.numel() > 0)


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
    """PyTorch's decomposition uses `as_strided` on the CPU, which sednn lacks."""
    if _has_group_norm_kernel(x):
        return NotImplemented
    rows = x.to(custom_ops.wide_type(x))
    rows = rows.reshape(batch, groups, channels // groups, pixels)
    variance, mean = torch.var_mean(rows, (2, 3), correction=0, keepdim=True)
    inv_std = torch.rsqrt(variance + epsilon)
    y = ((rows - mean) * inv_std).view(x.shape)
    per_channel = [channels] + [1] * (x.dim() - 2)
    y = y if weight is None else y * weight.reshape(per_channel)
    y = y if bias is None else y + bias.reshape(per_channel)
    return y.to(x.dtype), *(v.view(batch, groups).to(x.dtype) for v in (mean, inv_std))


def _group_norm_backward(dy: Tensor, x: Tensor, *others: Any) -> Any:
    if _has_group_norm_kernel(x):
        return NotImplemented
    return decomposition_table[aten.native_group_norm_backward.default](dy, x, *others)


def _smooth_l1_loss_backward(
    dy: Tensor, x: Tensor, target: Tensor, reduction: int, beta: float
) -> Any:
    """PyTorch's decomposition gives 0 for a NaN, where its eager kernel gives NaN."""
    if beta == 0:
        return NotImplemented
    error = x.to(custom_ops.wide_type(x)) - target
    slope = (error / beta).clamp(-1, 1) * dy
    return (slope / x.numel() if reduction == _MEAN else slope).to(x.dtype)


def _log_softmax(x: Tensor, *options: Any) -> Any:
    """Integer inputs are left to eager, which raises unless the tensor is empty."""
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
    aten.native_group_norm_backward.default: _group_norm_backward,
    aten.smooth_l1_loss_backward.default: _smooth_l1_loss_backward,
}

# PyTorch's decompositions, for ops that have no translation but whose parts do.
_COMPOSITES = get_decompositions(
    [
        aten._log_softmax_backward_data.default,
        aten.mse_loss.default,
        aten.mse_loss_backward.default,
        aten.smooth_l1_loss.default,
        aten.glu.default,
        aten.glu_backward.default,
        aten.pixel_shuffle.default,
        aten.pixel_unshuffle.default,
    ]
)

DECOMPOSITIONS = {**_COMPOSITES, **_OWN_COMPOSITES, **ATTENTION, **RMS_NORM, **FOREACH}
