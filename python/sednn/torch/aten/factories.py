"""Constants and random numbers."""

import math
from typing import Any

import torch

from sednn.builder import Value
from sednn.torch.dynamo.translator import (
    Dims,
    Operand,
    Translator,
    accumulator,
    is_float,
    require,
    require_fit,
    translates,
)

aten = torch.ops.aten


def _filled(name: str, value: float) -> None:
    packet = getattr(aten, name)

    @translates(packet.memory_format if name == "empty" else packet.default)
    def sized(t: Translator, dims: Dims, *_: Any) -> Value:
        return t.full(dims, value, t.dtype)

    @translates(getattr(aten, f"new_{name}").default, unread=(0,))
    def new(t: Translator, x: None, dims: Dims, *_: Any) -> Value:
        return t.full(dims, value, t.dtype)

    @translates(getattr(aten, f"{name}_like").default)
    def like(t: Translator, x: Value, *_: Any) -> Value:
        return t.full(x.dims, value, t.dtype)


_filled("empty", 0)
_filled("zeros", 0)
_filled("ones", 1)


@translates(aten.full.default)
def full(t: Translator, dims: Dims, value: float, *_: Any) -> Value:
    require_fit(t.dtype, value)
    return t.full(dims, value, t.dtype)


@translates(aten.new_empty_strided.default, unread=(0,))
def new_empty_strided(t: Translator, x: None, dims: Dims, *_: Any) -> Value:
    return t.full(dims, 0, t.dtype)


@translates(aten.eye.m)
def eye(t: Translator, rows: int, columns: int, *_: Any) -> Value:
    row, column = t.iota(dims=[rows, 1], type="i64"), t.iota(dims=[columns], type="i64")
    return t.cmp_eq(row, column)


@translates(aten.eye.default)
def square_eye(t: Translator, size: int, *_: Any) -> Value:
    return eye(t, size, size)


@translates(aten.new_full.default, unread=(0,))
def new_full(t: Translator, x: None, dims: Dims, value: float, *_: Any) -> Value:
    return full(t, dims, value)


@translates(aten.full_like.default, aten.fill.Scalar, aten.fill.Tensor)
def fill(t: Translator, x: Value, value: Operand, *_: Any) -> Value:
    require_fit(t.dtype, value)
    return t.expand(t.cast(value, t.dtype), x.dims)


@translates(aten.scalar_tensor.default)
def scalar_tensor(t: Translator, value: float, *_: Any) -> Value:
    return t.full((), value, t.dtype)


@translates(aten.arange.start_step)
def arange(t: Translator, start: float, end: float, step: float, *_: Any) -> Value:
    if not is_float(t.dtype):
        start, end, step = (
            int(n) if isinstance(n, float) and n == int(n) else n
            for n in (start, end, step)
        )
    whole = not any(isinstance(number, float) for number in (start, end, step))
    require(whole or is_float(t.dtype), "counts in integers between floats")
    count: Any = -((start - end) // step) if whole else math.ceil((end - start) / step)
    x = t.iota(dims=[count], type="i64" if whole else "f64")
    # A bare iota fuses into each of its readers. Comparing a named size would fix it.
    is_bare = type(start) is type(step) is int and (start, step) == (0, 1)
    return x if is_bare else x * step + start


@translates(aten.arange.start)
def arange_from(t: Translator, start: float, end: float, *_: Any) -> Value:
    return arange(t, start, end, 1)


@translates(aten.arange.default)
def arange_to(t: Translator, end: float, *_: Any) -> Value:
    return arange(t, 0, end, 1)


def _distribution(op: str, sized: Any, like: Any) -> None:
    @translates(sized)
    def of_size(t: Translator, dims: Dims, *_: Any) -> Value:
        return t.draw(op, dims, t.dtype)

    @translates(like)
    def of_like(t: Translator, x: Value, *_: Any) -> Value:
        return t.draw(op, x.dims, t.dtype)


_distribution("random_uniform", aten.rand.default, aten.rand_like.default)
_distribution("random_normal", aten.randn.default, aten.randn_like.default)


@translates(aten.randn.generator)
def randn_from(t: Translator, dims: Dims, generator: Any, *_: Any) -> Value:
    require(generator is None, "has a generator of its own")
    return t.draw("random_normal", dims, t.dtype)


@translates(aten.randint.low)
def randint(t: Translator, low: int, high: int, dims: Dims, *_: Any) -> Value:
    count, half = high - low, 2**31
    # The remainder of 62 bits is uniform to a part in 2^30, or exactly.
    require(count <= 2**32 or half**2 % count == 0, "has a range past 2^32")
    a, b = (
        t.convert(t.floor(t.draw("random_uniform", dims, "f64") * half), to="i64")
        for _ in "ab"
    )
    return t.ranges.assume((a * half + b) % count + low, low, high - 1)


@translates(aten.randint.default)
def randint_below(t: Translator, high: int, dims: Dims, *_: Any) -> Value:
    return randint(t, 0, high, dims)


@translates(aten.bernoulli.p)
def bernoulli(t: Translator, x: Value, p: float, generator: Any = None) -> Value:
    require(generator is None, "has a generator of its own")
    return t.draw("random_uniform", x.dims, "f32") < p


@translates(aten.native_dropout.default)
def dropout(t: Translator, x: Value, p: float, train: bool | None) -> list[Value]:
    if train is False:
        return [x, t.full(x.dims, 1, "bool")]
    keep = t.draw(
        "random_bernoulli", x.dims, "bool", probability=1 - p, generator="philox16"
    )
    return [dropout_backward(t, x, keep, 1 / (1 - p) if p < 1 else 0), keep]


@translates(aten.native_dropout_backward.default)
def dropout_backward(t: Translator, dy: Value, keep: Value, scale: float) -> Value:
    dtype = accumulator(t.dtype)
    return t.cast(dy, dtype) * t.cast(keep, dtype) * scale
