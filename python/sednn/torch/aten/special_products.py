"""The products of mixtures of experts, and of quantized operands."""

import math
from typing import Any

import torch

from sednn.builder import Value
from sednn.torch.aten.shapes import transpose
from sednn.torch.dynamo.translator import Translator, require, translates

aten = torch.ops.aten

_BLOCK = 128
_SKINNY_ROWS = 64  # Past them, sednn would keep the weights in 16 bits.


def _require_kernel(t: Translator, wins_on_gpu: bool) -> None:
    require(
        t.device.type == "cpu" or wins_on_gpu,
        "has a GPU kernel in PyTorch that sednn's does not beat",
    )


def _on_hopper(t: Translator) -> bool:
    return bool(
        t.device.type == "cuda" and torch.cuda.get_device_capability(t.device)[0] == 9
    )


@translates(aten._grouped_mm.default)
def grouped_matmul(
    t: Translator, a: Value, b: Value, ends: Value | None, bias: Value | None, _: Any
) -> Value:
    """What lies past the last end belongs to no group, and may hold anything."""
    _require_kernel(t, _on_hopper(t) and a.dtype in ("bf16", "f16"))
    require(bias is None, "has a bias")
    if ends is None:
        return t.matmul(a, b)
    bounds = t.surround(ends, 0, 1, 0)
    starts = t.narrow(bounds, 0, 0, ends.dims[0])
    if len(b.dims) == 3:
        return t.grouped_matmul(a, b, starts)
    if len(a.dims) == 3:
        weights = transpose(t, a, 1, 2)
        return transpose(t, t.grouped_matmul(transpose(t, b), weights, starts))
    return t.grouped_matmul_wgrad(transpose(t, a), b, bounds, has_end=True)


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
    _require_kernel(t, _on_hopper(t))
    require(scale_result is None, "scales its result")
    (rows, depth), columns = a.dims, b.dims[1]
    if all(
        set(scale.dims) <= {1} or scale.dims == each
        for scale, each in ((scale_a, (rows, 1)), (scale_b, (1, columns)))
    ):
        y = t.matmul(a, b) * scale_a * scale_b
    else:
        steps, widths = (math.ceil(size / _BLOCK) for size in (depth, columns))
        require(
            (scale_a.dims, scale_b.dims) == ((rows, steps), (steps, widths)),
            "has scales for blocks other than 1 by 128 and 128 by 128",
        )
        a = t.block_dequantize(a, scale_a, block=[1, _BLOCK], type="bf16")
        b = t.block_dequantize(b, scale_b, block=[_BLOCK, _BLOCK], type="bf16")
        y = t.matmul(a, b, type="f32")
    return y if bias is None else y + t.cast(bias, y.dtype)


@translates(aten._int_mm.default)
def integer_matmul(t: Translator, a: Value, b: Value) -> Value:
    _require_kernel(t, False)
    return t.matmul(a, b)


@translates(aten._weight_int8pack_mm.default)
def int8_weights(t: Translator, x: Value, w: Value, scales: Value) -> Value:
    weights = transpose(t, t.cast(w, x.dtype))
    wide = t.wide(scales)
    return t.matmul(x, weights, type=wide.dtype) * wide


def _from_tiles(t: Translator, tiles: Value) -> Value:
    """Weights as [outputs, inputs] in i4, from `_convert_weight_to_int4pack`.

    A lane of a tile has 8 of them in each word, offset by 8, in the order in which
    tensor cores take them.
    """
    row_tiles, steps, _, words = tiles.dims
    unsigned = (t.cast(tiles, "i64") + 2**32) % 2**32
    lanes = t.reshape(unsigned, dims=[row_tiles, steps, 8, 4, words, 1])
    nibbles = t.concatenate(*(lanes / 16**n % 16 for n in range(8)), axis=5)
    pairs = t.reshape(nibbles - 8, dims=[row_tiles, steps, 8, 4, words, 2, 4])
    ordered = t.transpose(pairs, order=[0, 2, 1, 4, 6, 3, 5])
    return t.convert(t.reshape(ordered, dims=[8 * row_tiles, -1]), to="i4")


@translates(aten._weight_int4pack_mm.default)
def int4_weights(
    t: Translator, x: Value, tiles: Value, group: int, scales_and_zeros: Value
) -> Value:
    require(
        t.was_traced_frozen(t.node.args[1]), "has packed weights that are not frozen"
    )
    require(x.dims[0] <= _SKINNY_ROWS, f"has more than {_SKINNY_ROWS} rows")
    w = _from_tiles(t, tiles)
    by_output = t.transpose(scales_and_zeros, order=[1, 0, 2])
    scales, zeros = (t.narrow(by_output, 2, n, n + 1) for n in range(2))
    groups = t.reshape(t.cast(w, x.dtype), dims=[w.dims[0], -1, group])
    return t.matmul(x, transpose(t, t.reshape(groups * scales + zeros, dims=w.dims)))
