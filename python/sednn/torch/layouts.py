"""Strides of traced tensors, whose sizes may be symbols."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


def hint(value: Any) -> Any:
    """What a symbol was when it was traced, or None if it depends on data."""
    return value.node.hint if isinstance(value, SYMBOLS) else value


def hints(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(map(hint, values))


def channels_last(rank: int) -> list[int]:
    """An order of axes: from the outermost in memory to the innermost."""
    return [0, *range(2, rank), 1]


def order_of(x: torch.Tensor) -> list[int]:
    strides, dims = hints(x.stride()), hints(x.shape)
    return sorted(range(x.dim()), key=lambda axis: (-strides[axis], dims[axis] == 1))


def dense_strides(dims: Sequence[Any], order: Sequence[int]) -> list[Any]:
    strides, step = [0] * len(dims), 1
    for axis in reversed(order):
        strides[axis] = step
        step = step * (
            max(dims[axis], 1) if isinstance(dims[axis], int) else dims[axis]
        )
    return strides


def is_packed(x: torch.Tensor) -> bool:
    """Whether x has no gap or overlap."""
    dims = hints(x.shape)
    dense = dense_strides(dims, order_of(x))
    pairs = zip(dims, hints(x.stride()), dense, strict=True)
    return 0 in dims or all(size == 1 or a == b for size, a, b in pairs)


def is_dense(x: torch.Tensor) -> bool:
    """Whether x fills its memory from the start, as a new tensor does."""
    return is_packed(x) and hint(x.storage_offset()) == 0


def laid_out(x: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    """x itself, or a copy, that is dense in this order."""
    if x.permute(order).is_contiguous():
        return x
    inverse = sorted(range(len(order)), key=order.__getitem__)
    return x.permute(order).contiguous().permute(inverse)
