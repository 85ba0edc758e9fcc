"""Linear and nearest resizing."""

import ctypes
from collections.abc import Sequence

from sednn.builder import Value
from sednn.torch import layouts
from sednn.torch.dynamo import private_ops
from sednn.torch.dynamo.translator import Dims, Translator, translates

Factors = Sequence[float] | None

# Up to this sum of output sizes, the CPU resizes any image as if it were channels-last.
_SMALL_IMAGE = 128
# The factors by which no rounding moves a pixel.
_EXACT = {1, 2, 4, 8, 16, 32}


@translates(private_ops.linear)
def linear(t: Translator, x: Value, size: Dims, aligned: bool) -> Value:
    return t.resize(x, size=size, linear=True, align_corners=aligned)


@translates(private_ops.linear_backward)
def linear_backward(t: Translator, dy: Value, size: Dims, aligned: bool) -> Value:
    return t.resize_backward(dy, size=size, linear=True, align_corners=aligned)


@translates(private_ops.nearest)
def nearest(
    t: Translator, x: Value, size: Dims, factors: Factors, centred: bool
) -> Value:
    by_axis = t.device.type == "cpu" and not _goes_by_pixel(t, x, size)
    for axis, (old, new) in enumerate(zip(x.dims[2:], size, strict=True), 2):
        if old != new or factors:
            factor = factors[axis - 2] if factors else None
            x = t.gather(x, _sources(t, old, new, factor, centred, by_axis), axis=axis)
    return x


@translates(private_ops.nearest_backward)
def nearest_backward(
    t: Translator, dy: Value, size: Dims, factors: Factors, centred: bool
) -> Value:
    scales = [new / old for old, new in zip(size, dy.dims[2:], strict=True) if old]
    if len(scales) == len(size) and set(scales) <= _EXACT and factors in (None, scales):
        return t.resize_backward(dy, size=size)
    dx = t.wide(dy)
    for axis, (old, new) in enumerate(zip(size, dy.dims[2:], strict=True), 2):
        if old != new or factors:
            factor = factors[axis - 2] if factors else None
            zeros = t.full([*dx.dims[:axis], old, *dx.dims[axis + 1 :]], 0, dx.dtype)
            at = _sources(t, old, new, factor, centred, by_axis=False)
            dx = t.scatter_add(zeros, at, dx, axis=axis)
    return dx


def _goes_by_pixel(t: Translator, x: Value, size: Dims) -> bool:
    """Whether eager takes its channels-last CPU kernel, which rounds differently."""
    if len(size) == 2 and sum(size) <= _SMALL_IMAGE:
        return True
    traced = t.node.args[0].meta["val"]
    dims, strides = layouts.hints(traced.shape), layouts.hints(traced.stride())
    axes = zip(dims, strides, layouts.channels_last_strides(dims), strict=True)
    return len(size) > 1 and x.dims[1] > 3 and all(n == 1 or a == b for n, a, b in axes)


def _sources(
    t: Translator,
    old: int,
    new: int,
    factor: float | None,
    centred: bool,
    by_axis: bool,
) -> Value:
    """The source index of each of `new` outputs, rounded step by step as in PyTorch.

    Exact arithmetic would pick the neighbour wherever a product is close to an integer.
    """
    at = t.iota(dims=[new], type="i64")
    if t.device.type == "cuda":
        if new == old and len(t.node.meta["val"].shape) == 4:
            return at
    elif not by_axis and not centred and new in (old, 2 * old):
        return at / (new // old)
    is_f64 = by_axis and t.dtype == "f64"
    dtype = "f64" if is_f64 else "f32"
    scale = 1 / factor if factor else old / new
    place = t.cast(at, dtype) + (0.5 if centred else 0)
    if by_axis and centred and not is_f64:  # It shifts by a half and back.
        rounded = ctypes.c_float(scale).value
        place = t.convert(t.convert(place, to="f64") * rounded - 0.5, to="f32") + 0.5
    else:
        place = t.convert(place * scale, to="f32")
    return t.min(t.convert(t.floor(place), to="i64"), old - 1)
