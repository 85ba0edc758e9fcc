"""Pooling."""

import math
from collections.abc import Sequence
from typing import Any

import torch

from sednn.builder import Value
from sednn.torch.aten.products import per_axis
from sednn.torch.dynamo import private_ops
from sednn.torch.dynamo.translator import Dims, Translator, require, translates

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
        last = -((size[i] - extent - padding[i]) // stride[i]) * stride[i]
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
    x = t.wide(x)
    for axis, (n, m) in enumerate(pairs, len(x.dims) - len(pairs)):
        # Window j of m covers [j n / m, (j + 1) n / m), rounded outwards. Likewise, the
        # windows that cover element i are [i m / n, (i + 1) m / n).
        first, end = _covered(t, m, n)
        lengths = t.cast(end - first, x.dtype)
        lengths = t.view(lengths, [m] + [1] * (len(x.dims) - axis - 1))
        if backward:
            x = _sum_spans(t, x / lengths, axis, n)
        else:
            x = _sum_spans(t, x, axis, m) / lengths
    return x


def _covered(t: Translator, count: int, size: int) -> tuple[Value, Value]:
    """Where each of `count` even spans of `size` begins and ends: [count, 1]."""
    at = t.iota(dims=[count, 1], type="i64")
    return at * size / count, (at * size + (size + count - 1)) / count


def _sum_spans(t: Translator, x: Value, axis: int, count: int) -> Value:
    size = x.dims[axis]
    first, end = _covered(t, count, size)
    longest = max(-(-(i + 1) * size // count) - i * size // count for i in range(count))
    at = first + t.iota(dims=[longest], type="i64")
    terms = t.gather(x, t.select(at < end, at, -1), axis=axis)  # -1 reads 0.
    return t.reduce_sum(terms, axes=[axis + 1])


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
