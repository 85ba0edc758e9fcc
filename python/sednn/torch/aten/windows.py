"""Pooling and resizing."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from sednn.builder import Value
from sednn.torch import private_ops
from sednn.torch.aten.products import per_axis
from sednn.torch.translator import Dims, Translator, require, translates

aten = torch.ops.aten

Window = dict[str, Any]


def _window(
    x: Value, rank: int, size: Dims, stride: Dims, padding: Dims, ceil: bool
) -> Window:
    """The attributes of sednn's pooling. More padding at the end rounds sizes up."""
    require(len(x.dims) == rank + 2, "has no batch axis")
    size, stride, padding = (per_axis(v, rank) for v in (size, stride or size, padding))
    after = list(padding)
    for i in range(rank) if ceil else ():
        extent = x.dims[2 + i] + padding[i]
        last = math.ceil((extent + padding[i] - size[i]) / stride[i]) * stride[i]
        if last < extent:
            after[i] = max(last + size[i] - extent, padding[i])
    return {
        "window": size,
        "stride": stride,
        "padding": padding,
        "padding_after": after,
    }


def _max_window(x: Value, rank: int, options: Sequence[Any]) -> Window:
    size, stride, padding, dilation, ceil = options
    require(set(dilation) == {1}, "is dilated")
    return _window(x, rank, size, stride, padding, ceil)


def _starts(t: Translator, y: Value, window: Window) -> list[Value]:
    """Along each spatial axis, where in x each window of y begins."""
    steps = enumerate(zip(window["stride"], window["padding"], strict=True))
    return [t.positions(y, 2 + i) * stride - padding for i, (stride, padding) in steps]


def _rebase(at: Value, old: Dims, new: Dims, shifts: list[Value]) -> Value:
    """Turns a row-major index in `old` into one in `new`, shifted along each axis."""
    terms = [
        (at / math.prod(old[i + 1 :]) % old[i] + shift) * math.prod(new[i + 1 :])
        for i, shift in enumerate(shifts)
    ]
    return sum(terms[1:], terms[0])


def _max_pooling(rank: int, forward: Any, backward: Any) -> None:
    """PyTorch's indices count in x, and sednn's in the window."""

    @translates(forward)
    def pool(t: Translator, x: Value, *options: Any) -> list[Value]:
        window = _max_window(x, rank, options)
        y, at = t.max_pool(x, **window).results
        starts = _starts(t, y, window)
        return [y, _rebase(t.cast(at, "i64"), window["window"], x.dims[2:], starts)]

    @translates(backward)
    def gradient(t: Translator, dy: Value, x: Value, *options: Any) -> Value:
        window = _max_window(x, rank, options[:-1])
        shifts = [-start for start in _starts(t, dy, window)]
        at = _rebase(options[-1], x.dims[2:], window["window"], shifts)
        at = t.convert(at, to=t.max_pool(x, **window).results[1].dtype)
        return t.max_pool_backward(dy, at, input=x.dims, **window)


_max_pooling(
    2,
    aten.max_pool2d_with_indices.default,
    aten.max_pool2d_with_indices_backward.default,
)
_max_pooling(
    3,
    aten.max_pool3d_with_indices.default,
    aten.max_pool3d_with_indices_backward.default,
)


@translates(private_ops.max_pool)
def max_pool(t: Translator, x: Value, *options: Any) -> tuple[Value, ...]:
    window = _max_window(x, len(x.dims) - 2, options)
    return t.max_pool(x, **window).results


@translates(private_ops.max_pool_backward)
def max_pool_backward(
    t: Translator, dy: Value, at: Value, dims: Dims, *options: Any
) -> Value:
    x = t.full(dims, 0, dy.dtype)
    window = _max_window(x, len(dims) - 2, options)
    return t.max_pool_backward(dy, at, input=dims, **window)


def _average_pooling(rank: int, forward: Any, backward: Any) -> None:
    def window_of(
        x: Value,
        size: Dims,
        stride: Dims,
        padding: Dims,
        ceil: bool,
        padded: bool,
        by: Any,
    ) -> Window:
        window = _window(x, rank, size, stride, padding, ceil)
        padded = padded and any(padding)
        require(by is None, "has a divisor of its own")
        require(not (ceil and padded), "counts padding and has ceil_mode")
        return {**window, "include_padding": padded}

    @translates(forward)
    def pool(t: Translator, x: Value, *options: Any) -> Value:
        return t.avg_pool(x, **window_of(x, *options))

    @translates(backward)
    def gradient(t: Translator, dy: Value, x: Value, *options: Any) -> Value:
        return t.avg_pool_backward(dy, input=x.dims, **window_of(x, *options))


_average_pooling(2, aten.avg_pool2d.default, aten.avg_pool2d_backward.default)
_average_pooling(3, aten.avg_pool3d.default, aten.avg_pool3d_backward.default)


def _adapt(t: Translator, x: Value, large: Dims, small: Dims, backward: bool) -> Value:
    """Adaptive average pooling over the last axes, or its gradient."""
    require(0 not in (*large, *small), "has an empty axis")
    pairs = list(zip(large, small, strict=True))
    if len(x.dims) == len(pairs) + 2 and all(n % m == 0 for n, m in pairs):
        window = [n // m for n, m in pairs]
        if backward:
            return t.avg_pool_backward(x, input=[*x.dims[:2], *large], window=window)
        return t.avg_pool(x, window=window)
    x, rank = t.wide(x), len(x.dims)
    for axis, (n, m) in enumerate(pairs, rank - len(pairs)):
        # Sums by a table [m, n] of each element's share in each window.
        rest = [1] * (rank - axis - 1)
        window_at = t.iota(dims=[m, 1, *rest], type="i64")
        at = t.iota(dims=[n, *rest], type="i64")
        start, end = window_at * n / m, (window_at * n + (n + m - 1)) / m
        x = t.view(
            x, [*x.dims[:axis], *((m, 1) if backward else (1, n)), *x.dims[axis + 1 :]]
        )
        terms = t.select(
            (at >= start) & (at < end), x / t.cast(end - start, x.dtype), 0
        )
        x = t.reduce_sum(terms, axes=[axis if backward else axis + 1])
    return x


def _adaptive_pooling(rank: int, forward: Any, backward: Any) -> None:
    @translates(forward)
    def pool(t: Translator, x: Value, size: Dims) -> Value:
        return _adapt(t, x, x.dims[-rank:], size, backward=False)

    @translates(backward)
    def gradient(t: Translator, dy: Value, x: Value) -> Value:
        return _adapt(t, dy, x.dims[-rank:], dy.dims[-rank:], backward=True)


_adaptive_pooling(
    2, aten._adaptive_avg_pool2d.default, aten._adaptive_avg_pool2d_backward.default
)
_adaptive_pooling(
    3, aten._adaptive_avg_pool3d.default, aten._adaptive_avg_pool3d_backward.default
)


@translates(private_ops.resize)
def resize(t: Translator, x: Value, size: Dims, linear: bool, aligned: bool) -> Value:
    return t.resize(x, size=size, linear=linear, align_corners=aligned)


@translates(private_ops.resize_backward)
def resize_backward(
    t: Translator, dy: Value, size: Dims, linear: bool, aligned: bool
) -> Value:
    return t.resize_backward(dy, size=size, linear=linear, align_corners=aligned)
