"""Activations, and their gradients."""

import math
from typing import Any

import torch

from sednn.builder import Value
from sednn.torch.aten.pointwise import formula, isinf
from sednn.torch.dynamo.translator import Translator, require_fit, translates

aten = torch.ops.aten


@translates(aten.threshold.default)
def threshold(t: Translator, x: Value, limit: float, value: float) -> Value:
    require_fit(t.dtype, limit, value)
    return t.select(x <= t.cast(limit, x.dtype), t.cast(value, x.dtype), x)


@translates(aten.threshold_backward.default)
def threshold_backward(t: Translator, dy: Value, x: Value, threshold: float) -> Value:
    """Unlike sednn's `relu_backward`, PyTorch's gradients give no NaN for an x of NaN."""
    return t.select(x <= threshold, 0, dy)


@formula(aten.hardtanh_backward.default)
def hardtanh_backward(
    t: Translator, dy: Value, x: Value, low: float, high: float
) -> Value:
    return t.select((x <= low) | (x >= high), 0, dy)


@translates(aten.leaky_relu.default)
def leaky_relu(t: Translator, x: Value, slope: float) -> Value:
    return t.relu(x, slope=slope) if slope else t.select(x > 0, x, x * 0)


@formula(aten.leaky_relu_backward.default)
def leaky_relu_backward(
    t: Translator, dy: Value, x: Value, slope: float, _: bool
) -> Value:
    return t.select(x > 0, dy, dy * slope)


_GELUS = {"none": "gelu", "tanh": "gelu_approx_tanh"}


@translates(aten.gelu.default)
def gelu(t: Translator, x: Value, approximate: str) -> Value:
    return t.apply(_GELUS[approximate], x)


@translates(aten.gelu_backward.default)
def gelu_backward(t: Translator, dy: Value, x: Value, approximate: str) -> Value:
    dx = t.apply(f"{_GELUS[approximate]}_backward", dy, x)
    # At infinity PyTorch's formula gives inf * 0 = NaN, where sednn's gives the limit.
    return t.select(isinf(t, x), math.nan, dx) if approximate == "tanh" else dx


@translates(aten.silu_backward.default)
def silu_backward(t: Translator, dy: Value, x: Value) -> Value:
    return t.swish_backward(dy, x)


@formula(aten.tanh_backward.default)
def tanh_backward(t: Translator, dy: Value, y: Value) -> Value:
    return dy * (1 - y * y)


@formula(aten.sigmoid_backward.default)
def sigmoid_backward(t: Translator, dy: Value, y: Value) -> Value:
    return dy * (1 - y) * y


@formula(aten.hardsigmoid.default)
def hardsigmoid(t: Translator, x: Value) -> Value:
    return t.relu(x + 3, upper=6) / 6


@formula(aten.hardsigmoid_backward.default)
def hardsigmoid_backward(t: Translator, dy: Value, x: Value) -> Value:
    return t.select((x > -3) & (x < 3), dy / 6, 0)


@formula(aten.hardswish.default)
def hardswish(t: Translator, x: Value) -> Value:
    return x * t.relu(x + 3, upper=6) / 6


@formula(aten.hardswish_backward.default)
def hardswish_backward(t: Translator, dy: Value, x: Value) -> Value:
    return t.select(x <= -3, 0, t.select(x < 3, dy * (x / 3 + 0.5), dy))


@formula(aten.elu.default)
def elu(t: Translator, x: Value, alpha: float, scale: float, rate: float) -> Value:
    return t.select(x > 0, x, t.elu(t.min(x, 0) * rate, alpha=alpha)) * scale


@formula(aten.elu_backward.default)
def elu_backward(
    t: Translator,
    dy: Value,
    alpha: float,
    scale: float,
    rate: float,
    is_y: bool,
    x: Value,
) -> Value:
    slope = x + alpha * scale if is_y else t.exp(x * rate) * (alpha * scale)
    return dy * t.select(x <= 0, slope * rate, scale)


@formula(aten.softplus.default)
def softplus(t: Translator, x: Value, beta: float, threshold: float) -> Value:
    return t.select(x * beta > threshold, x, t.softplus(x, beta=beta))


@formula(aten.softplus_backward.default)
def softplus_backward(
    t: Translator, dy: Value, x: Value, beta: float, threshold: float
) -> Value:
    return t.select(x * beta > threshold, dy, t.softplus_backward(dy, x, beta=beta))


@formula(aten.mish.default)
def mish(t: Translator, x: Value) -> Value:
    return x * t.tanh(t.softplus(x))


@formula(aten.mish_backward.default)
def mish_backward(t: Translator, dy: Value, x: Value) -> Value:
    gate = t.tanh(t.softplus(x))
    return dy * (gate + x * t.sigmoid(x) * (1 - gate * gate))


@formula(aten.log_sigmoid_forward.default)
def log_sigmoid(t: Translator, x: Value) -> Any:
    """The second result is for PyTorch's own backward, and is empty on a GPU."""
    tail = t.exp(-abs(x))
    is_kept = t.node.meta["val"][1].numel() > 0 or 0 in x.dims
    return [t.min(x, 0) - t.log1p(tail), tail if is_kept else t.full([0], 0, x.dtype)]


@translates(aten.log_sigmoid_backward.default, unread=(2,))
def log_sigmoid_backward(t: Translator, dy: Value, x: Value, _: None) -> Value:
    return t.wide(dy) * t.sigmoid(-t.wide(x))


@formula(aten._prelu_kernel.default)
def prelu(t: Translator, x: Value, slope: Value) -> Value:
    return t.select(x > 0, x, x * slope)


@formula(aten._prelu_kernel_backward.default)
def prelu_backward(t: Translator, dy: Value, x: Value, slope: Value) -> Any:
    return [t.select(x > 0, dy, dy * slope), t.select(x > 0, 0, dy * x)]
