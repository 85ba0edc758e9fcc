"""Sorting, the places of extremes, and histograms."""

import math
from typing import Any

import torch

from sednn.builder import Value
from sednn.torch.aten.reductions import reduce
from sednn.torch.dynamo.translator import Translator, is_float, require, translates

aten = torch.ops.aten


def _comparable(t: Translator, x: Value) -> Value:
    """x with at least one axis, in a type that sednn orders."""
    return t.view(t.cast(x, "u8") if x.dtype == "bool" else x, x.dims or [1])


def _ordered(
    t: Translator, op: str, x: Value, axis: int, **options: Any
) -> list[Value]:
    rows = _comparable(t, x)
    y, indices = t.apply(op, rows, axis=axis, **options).results
    if not x.dims:
        return [x, t.full((), 0, "i64")]
    return [y, t.ranges.assume(indices, 0, x.dims[axis] - 1)]


@translates(aten.sort.default)
def sort(t: Translator, x: Value, axis: int, descending: bool) -> list[Value]:
    return _ordered(t, "sort", x, axis, descending=descending)


@translates(aten.sort.stable)
def stable_sort(t: Translator, x: Value, _: Any, *options: Any) -> list[Value]:
    return sort(t, x, *options)


@translates(aten.topk.default)
def top_k(
    t: Translator, x: Value, k: int, axis: int, largest: bool, _: bool
) -> list[Value]:
    return _ordered(t, "top_k", x, axis, k=k, descending=largest)


def _extreme(name: str) -> None:
    @translates(getattr(aten, f"arg{name}").default)
    def place(t: Translator, x: Value, axis: int | None, keep: bool) -> Value:
        if axis is None or not x.dims:
            found = place(t, t.view(x, [math.prod(x.dims)]), 0, False)
            return t.view(found, [1] * len(x.dims) if keep else [])
        found = t.apply(f"arg{name}", _comparable(t, x), axis=axis, keep_dims=keep)
        return t.ranges.assume(found, 0, x.dims[axis] - 1)

    @translates(getattr(aten, name).dim)
    def both(t: Translator, x: Value, axis: int, keep: bool) -> list[Value]:
        return [reduce(t, f"reduce_{name}", x, axis, keep), place(t, x, axis, keep)]


_extreme("max")
_extreme("min")


@translates(aten.histc.default)
def histogram(t: Translator, x: Value, bins: int, low: float, high: float) -> Value:
    require(low < high and math.isfinite(high - low), "takes its range from the data")
    require(x.dtype not in ("f16", "bf16"), "finds its bins in 16-bit floats")
    x = t.wide(x)
    low, high = (n if is_float(x.dtype) else int(n) for n in (low, high))
    span = t.cast(high, x.dtype) - t.cast(low, x.dtype)
    at = t.min(t.cast((x - low) * bins / span, "i64"), bins - 1)
    return t.bincount(t.select((x >= low) & (x <= high), at, -1), size=bins)
