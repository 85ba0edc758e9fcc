"""Arithmetic on dims and strides. An order lists axes from the outermost in memory."""

from collections.abc import Sequence
from typing import Any

from sednn.size import Size

Dims = tuple[int, ...]


def channels_last_order(rank: int) -> list[int]:
    axes = list(range(rank))
    return axes[:1] + axes[2:] + axes[1:2]


def dense_strides(dims: Sequence[Any], order: Sequence[int]) -> tuple[Any, ...]:
    """A size may be a framework's symbol, which is only multiplied. 0 counts as 1."""
    strides, stride = [0] * len(dims), 1
    for axis in reversed(order):
        strides[axis], size = stride, dims[axis]
        stride = stride * (max(size, 1) if isinstance(size, int | Size) else size)
    return tuple(strides)


def order_of(dims: Sequence[int], strides: Sequence[int]) -> list[int]:
    """Of equal strides, that of an axis of size 1 is the inner. Repeats are outermost."""
    return sorted(
        range(len(dims)), key=lambda a: (strides[a] != 0, -strides[a], dims[a] == 1)
    )


def is_packed(dims: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the elements have no gaps or overlap, in some order of the axes."""
    axes = zip(dims, strides, dense_strides(dims, order_of(dims, strides)), strict=True)
    return 0 in dims or all(size == 1 or given == dense for size, given, dense in axes)


def permute(items: Sequence[int], order: Sequence[int]) -> Dims:
    return tuple(items[axis] for axis in order)


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)
