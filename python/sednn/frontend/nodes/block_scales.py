"""Block-scaled tensors, and the tiles of 128 lines by 4 that their scales may lie in."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from sednn.builder import Value
from sednn.errors import UnsupportedError
from sednn.frontend import composites, layouts
from sednn.frontend.datatypes import FLOATS, DataTypeLike
from sednn.frontend.description import Node, Spec
from sednn.frontend.enums import tensor_reordering
from sednn.frontend.errors import UsageError
from sednn.frontend.recorder import NOT_SET, Recorder
from sednn.frontend.tensors import Tensor
from sednn.frontend.translation import Storage, Translation, rule
from sednn.strides import dense_strides, order_of


class BlockScaleNodes(Recorder):
    def block_scale_quantize(
        self,
        input: Tensor,
        block_size: int,
        axis: int | None = None,
        transpose: bool = False,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> list[Tensor]:
        """Gives y and its scales. Set their types. `transpose` makes `axis` innermost."""
        return self._add(
            "block_scale_quantize",
            name,
            compute_data_type,
            {"X": input},
            ["Y", "scale"],
            block=operator.index(block_size),
            axis=-1 if axis is None else operator.index(axis),
            transpose=bool(transpose),
        )

    def block_scale_dequantize(
        self,
        input: Tensor,
        descale: Tensor,
        block_size: Sequence[int],
        is_negative_scale: bool = False,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        """`block_size` gives a block's sizes on the last axes."""
        if is_negative_scale:
            raise UnsupportedError("sednn has no op for is_negative_scale")
        block = list(map(operator.index, block_size))
        inputs = {"X": input, "scale": descale}
        return self._add(
            "block_scale_dequantize",
            name,
            compute_data_type,
            inputs,
            ["Y"],
            block=block,
        )[0]


def _is_tiled(spec: Spec) -> bool:
    return spec.reordering_type is tensor_reordering.F8_128x4 and not spec.is_virtual


def dequantize(
    t: Translation, x: Value, scale: Spec, block: Sequence[int], dtype: str
) -> Value:
    if not _is_tiled(scale) or t.is_result(scale):
        return t.b.block_dequantize(x, t.value(scale), block=block, type=dtype)
    if len(x.dims) < 2 or not block or min(block) < 1:
        raise UsageError(f"blocks of {list(block)} cannot tile {list(x.dims)}")
    axis = -2 if block[-1] == 1 else -1
    blocks = list(x.dims)
    blocks[axis] = -(-blocks[axis] // max(block))
    dims = composites.scale_tile_dims(blocks, axis)
    tiles = t.read(scale, Storage(t.dtype(scale), dims))
    return t.b.block_dequantize(x, tiles, block=block, type=dtype, tiled=True)


def _tile(scale: Value, axis: int) -> Value:
    rank = len(scale.dims)
    if rank < 2 or axis < rank - 2:
        raise UnsupportedError("F8_128x4 needs blocks along one of the last two axes")
    return composites.scale_tiles(scale, axis - rank)


@rule("block_scale_dequantize")
def _dequantize(t: Translation, node: Node) -> None:
    x, dtype = t.value(node.inputs["X"]), t.dtype(node.output)
    y = dequantize(
        t,
        x,
        node.inputs["scale"],
        node.attributes["block"],
        dtype if dtype in FLOATS else "f32",
    )
    t.define(node.output, y, t.layout_of(node.inputs["X"]))


@rule("block_scale_quantize")
def _quantize(t: Translation, node: Node) -> None:
    x = t.value(node.inputs["X"])
    y_spec, scale_spec = node.outputs.values()
    y, scale = t.b.block_quantize(
        t.convert(x, t.float_type(node, x.dtype)),
        block=node.attributes["block"],
        axis=node.attributes["axis"],
        type=t.dtype(y_spec),
        scale_type=t.dtype(scale_spec),
    ).results
    axis = node.attributes["axis"] % len(x.dims)
    layout = t.layout_of(node.inputs["X"])
    if node.attributes["transpose"]:
        order = order_of(x.dims, layout(x.dims))
        cut = order.index(axis) + 1
        layout = layouts.like(x.dims, dense_strides(x.dims, order[cut:] + order[:cut]))
    t.define(y_spec, y, layout)
    if _is_tiled(scale_spec):
        t.keep(scale_spec, scale, layout)
        tiles = _tile(scale, axis)
        t.write(scale_spec, tiles, tiles.dims)
    else:
        t.define(scale_spec, scale, layout)
