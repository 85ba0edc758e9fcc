"""Attention whose bias hides a whole row with a huge number, such as the lowest float.

With such a bias every score rounds to the same value, so the row averages the values.
Fused kernels then overflow in the forward, and miscount the weights in the backward.
This module adjusts the bias and `do` to make up for both.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from sednn.builder import Builder, Value

# From 2 to this power on, neighbouring floats are 32 or more apart.
_HUGE_IN_F32, _HUGE_IN_F64 = 29, 58
_LARGEST_POWER = 120  # It leaves f32 room for a kernel's factors.


def adjusted(
    b: Builder, given: Mapping[str, Any], repeats: Sequence[int], on_gpu: bool
) -> dict[str, Any]:
    """The arguments for `attention` or its backward. The bias repeats along `repeats`."""
    bias, given = given.get("bias"), dict(given)
    if bias is None or bias.dtype not in ("f64", "f32", "bf16"):  # f16 is never huge.
        return given
    if 0 in (*bias.dims, *given["q"].dims, *given["k"].dims):
        return given
    is_f64 = given["q"].dtype == "f64"
    own = b.slice(bias, end=[1 if i in repeats else n for i, n in enumerate(bias.dims)])
    own = b.convert(own, to="f64" if is_f64 else "f32")
    if on_gpu and not is_f64:
        own = _with_exact_products(b, own)
        given["bias"] = b.broadcast(b.convert(own, to=bias.dtype), dims=bias.dims)
    if "do" in given:
        do, huge = given["do"], 2.0 ** (_HUGE_IN_F64 if is_f64 else _HUGE_IN_F32)
        scaled = b.convert(do, to=own.dtype) * _shares(b, given, own, huge)
        given["do"] = b.convert(scaled, to=do.dtype)
    return given


def _with_exact_products(b: Builder, bias: Value) -> Value:
    """Rounds huge negative numbers to powers of 2.

    A GPU's kernels may take exp(s - max) as exp2(s log2(e) - max log2(e)). For other huge
    numbers those products overflow, or round so coarsely that they do not cancel.
    """
    power = b.min(b.ceil(b.log(-bias) / math.log(2)), _LARGEST_POWER)
    is_huge = (bias <= -(2.0**_HUGE_IN_F32)) & (bias > -math.inf)
    return b.select(is_huge, -b.pow(2, power), bias)


def _shares(b: Builder, given: Mapping[str, Any], bias: Value, huge: float) -> Value:
    """For each row, 1 / n if it averages n values, and else 1.

    The backward finds a weight as exp(s - lse). In such a row lse = s + log(n) has rounded
    to s, which gives 1 instead of 1 / n. All gradients are linear in a row of `do`, so
    scaling that by 1 / n makes them right.
    """
    bias = _where_visible(b, given, bias)
    top = b.reduce_max(bias, axes=[-1], keep_dims=True)
    is_top = b.convert(b.cmp_eq(bias, top), to=bias.dtype)
    count = b.reduce_sum(is_top, axes=[-1], keep_dims=True)
    return b.select((abs(top) >= huge) & (top > -math.inf), 1 / count, 1)


def _where_visible(b: Builder, given: Mapping[str, Any], bias: Value) -> Value:
    """-inf for the keys that the other masks hide. The last axis has all keys."""
    query = b.iota(dims=[given["q"].dims[2], 1], type="i64")
    key = b.iota(dims=[given["k"].dims[2]], type="i64")
    masks = [] if given.get("mask") is None else [given["mask"]]
    if given.get("causal"):
        masks.append(key <= query)
    if given.get("window") is not None:
        masks.append(key > query - given["window"])
    if (lengths := given.get("kv_lengths")) is not None:
        masks.append(key < b.convert(b.reshape(lengths, dims=[-1, 1, 1, 1]), to="i64"))
    bias = b.broadcast(bias, dims=[*bias.dims[:-1], *key.dims])
    for visible in masks:
        bias = b.select(visible, bias, -math.inf)
    return bias
