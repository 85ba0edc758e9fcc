"""Layer, group, batch and weight norm, and the ReLU that follows a batch norm."""

import math
from typing import Any

import torch

from sednn.builder import Value
from sednn.torch.aten.products import convolution
from sednn.torch.dynamo import private_ops
from sednn.torch.dynamo.translator import (
    Dims,
    Translator,
    accumulator,
    require,
    translates,
)

aten = torch.ops.aten

Optional = Value | None


def _parameters(
    t: Translator, x: Value, dims: Dims, scale: Optional, bias: Optional
) -> tuple[Value, Value]:
    dtype = next(v for v in (scale, bias, x) if v is not None).dtype
    return (
        t.full(dims, 1, dtype) if scale is None else scale,
        t.full(dims, 0, dtype) if bias is None else bias,
    )


@translates(aten.native_layer_norm.default)
def layer_norm(
    t: Translator, x: Value, dims: Dims, scale: Optional, bias: Optional, epsilon: float
) -> tuple[Value, ...]:
    return t.layer_norm(
        x, *_parameters(t, x, dims, scale, bias), epsilon=epsilon
    ).results


@translates(aten.native_layer_norm_backward.default, unread=(6,))
def layer_norm_backward(
    t: Translator,
    dy: Value,
    x: Value,
    dims: Dims,
    mean: Value,
    inv_std: Value,
    scale: Optional,
    *_: Any,
) -> tuple[Value, ...]:
    scale, _bias = _parameters(t, x, dims, scale, None)
    return t.layer_norm_backward(dy, x, scale, mean, inv_std).results


@translates(aten.native_group_norm.default)
def group_norm(
    t: Translator, x: Value, scale: Optional, bias: Optional, *options: Any
) -> tuple[Value, ...]:
    *_, groups, epsilon = options
    parameters = _parameters(t, x, x.dims[1:2], scale, bias)
    return t.group_norm(x, *parameters, groups=groups, epsilon=epsilon).results


@translates(aten.native_group_norm_backward.default)
def group_norm_backward(
    t: Translator,
    dy: Value,
    x: Value,
    mean: Value,
    inv_std: Value,
    scale: Optional,
    *_: Any,
) -> tuple[Value, ...]:
    scale, _bias = _parameters(t, x, x.dims[1:2], scale, None)
    return t.group_norm_backward(dy, x, scale, mean, inv_std).results


@translates(aten._native_batch_norm_legit_functional.default)
def batch_norm(
    t: Translator,
    x: Value,
    scale: Optional,
    bias: Optional,
    mean: Optional,
    variance: Optional,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    if not training and mean is not None and variance is not None:
        results = inference(t, x, scale, bias, mean, variance, momentum, epsilon)
        return [*results, mean, variance]
    y = t.batch_norm(
        x,
        *_parameters(t, x, x.dims[1:2], scale, bias),
        running_mean=mean,
        running_variance=variance,
        momentum=momentum,
        epsilon=epsilon,
    )
    return list(y.results)


@translates(aten._native_batch_norm_legit.no_stats)
def batch_norm_alone(
    t: Translator, x: Value, scale: Optional, bias: Optional, *options: Any
) -> list[Value]:
    return batch_norm(t, x, scale, bias, None, None, *options)


@translates(aten._native_batch_norm_legit_no_training.default)
def inference(
    t: Translator,
    x: Value,
    scale: Optional,
    bias: Optional,
    mean: Value,
    variance: Value,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    scale, bias = _parameters(t, x, x.dims[1:2], scale, bias)
    dtype = accumulator(x.dtype)
    inv_std = t.rsqrt(t.cast(variance, dtype) + epsilon)
    if before := _foldable_convolution(t, x):
        image, w, offset, *motion = before
        factor = t.cast(scale, dtype) * inv_std
        centre = t.cast(mean, dtype) - t.cast(0 if offset is None else offset, dtype)
        w = t.cast(t.wide(w) * t.view(factor, [-1] + [1] * (len(w.dims) - 1)), w.dtype)
        y = convolution(t, image, w, t.cast(bias, dtype) - centre * factor, *motion)
    else:
        y = t.batch_norm_inference(x, scale, bias, mean, variance, epsilon=epsilon)
    # A GPU gives the statistics here, and the CPU nothing.
    saved = t.node.meta["val"][1].numel() > 0
    return [y, *((mean, inv_std) if saved else [t.full([0], 0, dtype)] * 2)]


def _foldable_convolution(t: Translator, x: Value) -> list[Any] | None:
    """The arguments of the convolution that gives x, if scaling its filter is cheaper."""
    source = t.node.args[0]
    is_own = source.target is aten.convolution.default and source.name not in t.sources
    if not is_own or len(source.users) > 1 or 0 in x.dims:
        return None
    arguments = t.arguments(source)
    w, transposed = arguments[1], arguments[6]
    cheaper = t.frozen or math.prod(w.dims) < math.prod(x.dims)
    return arguments if cheaper and not transposed else None


@translates(aten.native_batch_norm_backward.default)
def batch_norm_backward(
    t: Translator,
    dy: Value,
    x: Value,
    scale: Optional,
    running_mean: Value,
    running_variance: Value,
    mean: Value,
    inv_std: Value,
    training: bool,
    epsilon: float,
    _: Any,
) -> tuple[Value, ...]:
    scale, _bias = _parameters(t, x, x.dims[1:2], scale, None)
    if training:
        return t.batch_norm_backward(dy, x, scale, mean, inv_std).results
    dy, x, axes = t.wide(dy), t.wide(x), [0, *range(2, len(x.dims))]
    scale, mean, variance = (
        t.per_channel(t.cast(v, x.dtype), x)
        for v in (scale, running_mean, running_variance)
    )
    inv_std = t.rsqrt(variance + epsilon)
    dscale = t.reduce_sum(dy * (x - mean) * inv_std, axes=axes)
    return dy * (scale * inv_std), dscale, t.reduce_sum(dy, axes=axes)


def _other_axes(x: Value, axis: int) -> list[int]:
    require(len(x.dims) > 1, "normalizes single numbers")
    return [i for i in range(len(x.dims)) if i != axis % len(x.dims)]


@translates(aten._weight_norm_interface.default)
def weight_norm(t: Translator, v: Value, gain: Value, axis: int) -> list[Value]:
    v = t.wide(v)
    norm = t.reduce_norm2(v, axes=_other_axes(v, axis), keep_dims=True)
    return [v * (t.cast(gain, v.dtype) / norm), norm]


@translates(aten._weight_norm_interface_backward.default)
def weight_norm_backward(
    t: Translator, dw: Value, v: Value, gain: Value, norm: Value, axis: int
) -> list[Value]:
    dw, v, gain, norm = (t.cast(x, accumulator(v.dtype)) for x in (dw, v, gain, norm))
    dgain = t.reduce_sum(dw * v, axes=_other_axes(v, axis), keep_dims=True) / norm
    return [gain / norm * (dw - v * (dgain / norm)), dgain]


@translates(private_ops.normalized)
def normalized(
    t: Translator,
    x: Value,
    scale: Optional,
    bias: Optional,
    mean: Value,
    inv_std: Value,
) -> Value:
    scale, bias = _parameters(t, x, x.dims[1:2], scale, bias)
    factor = t.cast(scale, inv_std.dtype) * inv_std
    mean, factor, bias = (t.per_channel(v, x) for v in (mean, factor, bias))
    return (t.wide(x) - mean) * factor + t.cast(bias, mean.dtype)


@translates(private_ops.relu_with_mask)
def relu_with_mask(t: Translator, x: Value) -> list[Value]:
    y = t.relu(x)
    return [y, t.convert(t.cmp_neq(y, 0), to="b1")]


@translates(private_ops.relu_backward, unread=(1,))
def relu_backward(t: Translator, dy: Value, mask: None) -> Value:
    return t.select(t.bits_of(t.node.args[1], dy.dims), dy, 0)
