"""Graph logic that the C++ calls share. The headers in dnn/ops give the details."""

from __future__ import annotations

from collections.abc import Sequence

from sednn import _native
from sednn.builder import Value
from sednn.strides import Dims


def unpack_rows(
    packed: Value, offsets: Value, lengths: Value | None, longest: int
) -> Value:
    """Gives [B, H, longest, D], with zeros past each sample's end."""
    b = packed.builder
    ends = None if lengths is None else lengths._handle
    return Value(
        b, [b._native.unpack_rows(packed._handle, offsets._handle, ends, longest)]
    )


def pack_rows(padded: Value, offsets: Value, tokens: int) -> Value:
    """Gives [1, H, tokens, D]."""
    b = padded.builder
    return Value(b, [b._native.pack_rows(padded._handle, offsets._handle, tokens)])


def scale_tiles(scales: Value, axis: int) -> Value:
    """Tiles of 128 lines by 4, for blocks along axis -1 or -2."""
    b = scales.builder
    return Value(b, [b._native.scale_tiles(scales._handle, axis)])


def scale_tile_dims(scales: Sequence[int], axis: int) -> Dims:
    return tuple(_native.scale_tile_dims(scales, axis))
