"""Matrix products and convolutions."""

from typing import Any

import torch

from sednn.builder import Value
from sednn.torch.dynamo.translator import (
    Dims,
    Translator,
    is_float,
    require,
    translates,
)

aten = torch.ops.aten

MATMULS = (aten.mm.default, aten.bmm.default, aten.addmm.default, aten.baddbmm.default)
CONVOLUTIONS = (aten.convolution.default, aten.convolution_backward.default)


@translates(aten.mm.default, aten.bmm.default)
def matmul(t: Translator, a: Value, b: Value, bias: Value | None = None) -> Value:
    require(is_float(a.dtype), "multiplies integers")
    # `linear` flattens its input and unflattens its result. Without those views, what
    # follows can fuse into the product.
    whole = t.before_view(a)
    flattened = len(whole.dims) > len(a.dims) == 2 and whole.dims[-1] == a.dims[-1]
    unflatten = flattened and (bias is None or len(bias.dims) < 2)
    y = t.matmul(whole if unflatten else a, b)
    return t.view(y if bias is None else y + bias, [*a.dims[:-1], b.dims[-1]])


@translates(aten.addmm.default, aten.baddbmm.default)
def addmm(
    t: Translator, bias: Value, a: Value, b: Value, beta: float, alpha: float
) -> Value:
    if alpha == 1 and beta in (0, 1):
        return matmul(t, a, b, bias if beta else None)
    product = t.wide(matmul(t, a, b)) * alpha
    return product + t.wide(bias) * beta if beta else product


def _motion(stride: Dims, padding: Dims, dilation: Dims, groups: int) -> dict[str, Any]:
    return {
        "stride": stride,
        "padding": padding,
        "dilation": dilation,
        "groups": groups,
    }


@translates(aten.convolution.default)
def convolution(
    t: Translator,
    x: Value,
    w: Value,
    bias: Value | None,
    stride: Dims,
    padding: Dims,
    dilation: Dims,
    transposed: bool,
    extra: Dims,
    groups: int,
) -> Value:
    require(is_float(x.dtype), "convolves integers")
    motion = _motion(stride, padding, dilation, groups)
    if transposed:
        lists = (
            per_axis(v, len(x.dims) - 2) for v in (stride, padding, dilation, extra)
        )
        sizes = [
            (size - 1) * step - 2 * pad + gap * (taps - 1) + more + 1
            for size, taps, step, pad, gap, more in zip(
                x.dims[2:], w.dims[2:], *lists, strict=True
            )
        ]
        y = t.conv_dgrad(x, w, input=[x.dims[0], w.dims[1] * groups, *sizes], **motion)
    else:
        y = t.conv(x, w, **motion)
    return y if bias is None else y + t.per_channel(t.cast(bias, y.dtype), y)


@translates(aten.convolution_backward.default)
def convolution_backward(
    t: Translator,
    dy: Value,
    x: Value,
    w: Value,
    bias_dims: Dims | None,
    stride: Dims,
    padding: Dims,
    dilation: Dims,
    transposed: bool,
    extra: Dims,
    groups: int,
    wanted: list[bool],
) -> list[Value]:
    motion = _motion(stride, padding, dilation, groups)
    if transposed:
        dx, dw = t.conv(dy, w, **motion), t.conv_wgrad(dy, x, filter=w.dims, **motion)
        require(dx.dims == x.dims, "has output padding of a whole stride")
    else:
        dx = t.conv_dgrad(dy, w, input=x.dims, **motion)
        dw = t.conv_wgrad(x, dy, filter=w.dims, **motion)
    return [dx, dw, t.reduce_sum(dy, axes=[0, *range(2, len(dy.dims))])]


def per_axis(values: Dims, count: int) -> list[int]:
    """ATen lets one entry stand for all spatial axes."""
    return list(values) * count if len(values) == 1 else list(values)
