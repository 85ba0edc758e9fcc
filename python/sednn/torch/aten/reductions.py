"""Reductions, scans and softmax."""

import math
from typing import Any

import torch

from sednn.builder import Value
from sednn.torch.dynamo.translator import (
    Dims,
    Translator,
    accumulator,
    is_float,
    require,
    translates,
)

aten = torch.ops.aten

Axes = Dims | int | None


def _axes(x: Value, axes: Axes) -> list[int]:
    """None and an empty list mean all."""
    axes = [axes] if isinstance(axes, int) else axes or range(len(x.dims))
    return sorted({axis % len(x.dims) for axis in axes}) if x.dims else []


def reduce(t: Translator, op: str, x: Value, axes: Axes, keep: bool) -> Value:
    x = x if is_float(x.dtype) else t.cast(x, "i64")
    if not x.dims:
        return t.view(t.apply(op, t.view(x, [1]), axes=[0]), [])
    return t.apply(op, x, axes=_axes(x, axes), keep_dims=keep)


def _plain(op: str, whole: Any, partial: Any) -> None:
    @translates(whole)
    def of_all(t: Translator, x: Value, *_: Any) -> Value:
        return along(t, x, None, False)

    @translates(*partial)
    def along(t: Translator, x: Value, axes: Axes, keep: bool, *_: Any) -> Value:
        return reduce(t, op, t.cast(x, t.dtype), axes, keep)


def _truth(op: str, packet: Any) -> None:
    @translates(packet.default, packet.dim)
    def rule(t: Translator, x: Value, axes: Axes = None, keep: bool = False) -> Value:
        return reduce(t, op, t.cast(t.cast(x, "bool"), "f32"), axes, keep) > 0


_plain("reduce_sum", aten.sum.default, [aten.sum.dim_IntList])
_plain("reduce_mean", aten.mean.default, [aten.mean.dim])
_plain("reduce_max", aten.max.default, [aten.amax.default])
_plain("reduce_min", aten.min.default, [aten.amin.default])
_plain("reduce_prod", aten.prod.default, [aten.prod.dim_int])
_truth("reduce_max", aten.any)
_truth("reduce_min", aten.all)


@translates(aten.var_mean.correction)
def var_mean(
    t: Translator, x: Value, axes: Axes, correction: float | None, keep: bool
) -> list[Value]:
    x = t.wide(x)
    mean = reduce(t, "reduce_mean", x, axes, True)
    count = math.prod(x.dims[axis] for axis in _axes(x, axes))
    squares = reduce(t, "reduce_sum", (x - mean) * (x - mean), axes, keep)
    lost = 1 if correction is None else correction
    variance = squares / max(count - (int(lost) if lost % 1 == 0 else lost), 0)
    return [variance, t.view(mean, variance.dims)]


@translates(aten.var.correction)
def var(t: Translator, *arguments: Any) -> Value:
    return var_mean(t, *arguments)[0]


@translates(aten.std.correction)
def std(t: Translator, *arguments: Any) -> Value:
    return t.sqrt(var(t, *arguments))


@translates(aten.linalg_vector_norm.default)
def vector_norm(
    t: Translator, x: Value, order: float, axes: Axes, keep: bool, _: Any
) -> Value:
    ops = {1: "reduce_norm1", 2: "reduce_norm2", math.inf: "reduce_amax"}
    require(order in ops, "is of another order than 1, 2 or infinity")
    return reduce(t, ops[order], t.cast(x, t.dtype), axes, keep)


@translates(aten.cumsum.default)
def cumsum(t: Translator, x: Value, axis: int, _: Any) -> Value:
    x = t.cast(x, t.dtype)
    x = x if is_float(x.dtype) else t.cast(x, "i64")  # A narrow sum would saturate.
    return t.cumsum(x, axis=axis) if x.dims else x


@translates(aten.logsumexp.default)
def log_sum_exp(t: Translator, x: Value, axes: Axes, keep: bool) -> Value:
    x = t.cast(x, accumulator(t.dtype))
    largest = reduce(t, "reduce_max", x, axes, True)
    shift = t.select(t.cmp_eq(abs(largest), math.inf), 0, largest)
    total = reduce(t, "reduce_sum", t.exp(x - shift), axes, keep)
    return t.log(total) + t.view(shift, total.dims)


@translates(aten._safe_softmax.default)
def safe_softmax(t: Translator, x: Value, axis: int, *_: Any) -> Value:
    return _softmax(t, t.cast(x, t.dtype), axis)


def _softmax(t: Translator, x: Value, axis: int) -> Value:
    return t.view(t.softmax(t.view(x, x.dims or [1]), axis=axis), x.dims)


@translates(aten._softmax.default)
def softmax(t: Translator, x: Value, axis: int, _: Any) -> Value:
    """A row of -inf gives NaN, where sednn's op gives zeros."""
    x = t.wide(x)
    if t.device.type == "cpu":
        powers = t.exp(x - reduce(t, "reduce_max", x, axis, True))
        return powers * (1 / reduce(t, "reduce_sum", powers, axis, True))
    # Spelled out, it would be three kernels. So -inf becomes a finite number far below all
    # others, which gets a weight only in a row that has nothing else.
    limits = torch.finfo(torch.float64 if x.dtype == "f64" else torch.float32)
    hidden, others = t.cmp_eq(x, -math.inf), t.max(x, limits.min * (1 - limits.eps))
    y = _softmax(t, t.select(hidden, limits.min, others), axis)
    return t.select(hidden & (y > 0), math.nan, y)


@translates(aten._softmax_backward_data.default)
def softmax_backward(t: Translator, dy: Value, y: Value, axis: int, _: Any) -> Value:
    dy_rows, y_rows = (t.view(t.cast(v, y.dtype), y.dims or [1]) for v in (dy, y))
    return t.view(t.softmax_backward(dy_rows, y_rows, axis=axis), y.dims)
