"""Strides of traced tensors, whose sizes may be symbols."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch

from sednn import strides

SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


def hint(value: Any) -> Any:
    """What a symbol was when it was traced, or None if it depends on data."""
    return value.node.hint if isinstance(value, SYMBOLS) else value


def hints(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(map(hint, values))


def channels_last_strides(dims: Sequence[Any]) -> tuple[Any, ...]:
    return strides.dense_strides(dims, strides.channels_last_order(len(dims)))


def order_of(x: torch.Tensor) -> list[int]:
    return strides.order_of(hints(x.shape), hints(x.stride()))


def strides_in_use(x: torch.Tensor) -> tuple[int, ...]:
    """With 0 on axes of size 1, where a kernel and its trace may choose differently."""
    return tuple(0 if n == 1 else s for n, s in zip(x.shape, x.stride(), strict=True))


def repeated_axes(x: torch.Tensor) -> tuple[int, ...]:
    return tuple(axis for axis, stride in enumerate(hints(x.stride())) if stride == 0)


def without_repeats(x: torch.Tensor) -> torch.Tensor:
    """A view with size 1 on the axes that x was expanded along, unless they are empty."""
    for axis, stride in enumerate(x.stride()):
        if stride == 0 and x.shape[axis] > 1:
            x = x.narrow(axis, 0, 1)
    return x


def is_packed(x: torch.Tensor) -> bool:
    return strides.is_packed(hints(x.shape), hints(x.stride()))


def is_dense(x: torch.Tensor) -> bool:
    """Whether x fills its memory from the start, as a new tensor does."""
    return is_packed(x) and hint(x.storage_offset()) == 0


def laid_out(x: torch.Tensor, order: Sequence[int]) -> torch.Tensor:
    """x, copied only if it is not already dense in this order of axes."""
    if x.permute(order).is_contiguous():
        return x
    return x.permute(order).contiguous().permute(strides.inverse(order))
