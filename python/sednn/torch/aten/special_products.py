"""The products of mixtures of experts, and of quantized operands."""

from typing import Any

import torch

from sednn.builder import Value
from sednn.torch.aten.shapes import transpose
from sednn.torch.dynamo.translator import Translator, require, translates

aten = torch.ops.aten


def _require_cpu(t: Translator) -> None:
    require(
        t.device.type == "cpu", "has a GPU kernel in PyTorch that sednn's does not beat"
    )


@translates(aten._grouped_mm.default)
def grouped_matmul(
    t: Translator, a: Value, b: Value, ends: Value | None, bias: Value | None, _: Any
) -> Value:
    """What lies past the last end belongs to no group, and may hold anything."""
    _require_cpu(t)
    require(bias is None, "has a bias")
    if ends is None:
        return t.matmul(a, b)
    bounds, groups = t.surround(ends, 0, 1, 0), ends.dims[0]
    starts = t.narrow(bounds, 0, 0, groups)
    if len(b.dims) == 3:
        return t.grouped_matmul(a, b, starts)
    if len(a.dims) == 3:
        weights = transpose(t, a, 1, 2)
        return transpose(t, t.grouped_matmul(transpose(t, b), weights, starts))
    return t.narrow(t.grouped_matmul_wgrad(transpose(t, a), b, bounds), 0, 0, groups)


@translates(aten._scaled_mm.default, takes_fp8=True)
def scaled_matmul(
    t: Translator,
    a: Value,
    b: Value,
    scale_a: Value,
    scale_b: Value,
    bias: Value | None,
    scale_result: Value | None,
    *_: Any,
) -> Value:
    _require_cpu(t)
    require(scale_result is None, "scales its result")
    rows, columns = a.dims[0], b.dims[1]
    for scale, each in ((scale_a, (rows, 1)), (scale_b, (1, columns))):
        is_one = set(scale.dims) <= {1}
        require(is_one or scale.dims == each, "has a scale for each block")
    y = t.matmul(a, b) * scale_a * scale_b
    return y if bias is None else y + t.cast(bias, y.dtype)


@translates(aten._int_mm.default)
def integer_matmul(t: Translator, a: Value, b: Value) -> Value:
    _require_cpu(t)
    return t.matmul(a, b)


@translates(aten._weight_int8pack_mm.default)
def int8_weights(t: Translator, x: Value, w: Value, scales: Value) -> Value:
    _require_cpu(t)
    weights = transpose(t, t.cast(w, x.dtype))
    wide = t.wide(scales)
    return t.matmul(x, weights, type=wide.dtype) * wide
