"""Gives PyTorch's symbolic sizes names in a sednn graph."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.utils._pytree import tree_map_only

from sednn import strides
from sednn.builder import Builder
from sednn.size import Size
from sednn.torch import layouts

_LEAST, _MOST = -(2**63), 2**63 - 1


class Origin(NamedTuple):
    """Where a call's argument holds a size: in `shape`, in `stride`, or as itself."""

    field: str | None = None
    axis: int = 0

    def read(self, argument: Any) -> int:
        if self.field is None:
            return int(argument)
        numbers = argument.shape if self.field == "shape" else argument.stride()
        return int(numbers[self.axis])


@dataclasses.dataclass(frozen=True)
class SizeName:
    """Stands for a size of a built graph, whose `sizes` give its value."""

    name: str


def resolved(tree: Any, sizes: Mapping[str, int]) -> Any:
    return tree_map_only(SizeName, lambda size: sizes[size.name], tree)


class Symbols:
    """Each expression is a named size of its own, so that none needs translating.

    A call checks every operand's layout, so a wrong guess of one is only refused.
    """

    def __init__(self, builder: Builder, are_named: bool) -> None:
        """Unless they `are_named`, all sizes stay the numbers that they are given as."""
        self._builder = builder
        self._are_named = are_named
        self._known: dict[str, int] = {}  # By the text of the expression.
        #: For each named size, the input that holds it.
        self.origins: dict[str, tuple[Node, Origin]] = {}
        self._names = (SizeName(f"d{i}") for i in itertools.count())

    def named(self, tree: Any) -> Any:
        """With a `SizeName` for each `Size`, so that it can outlive the builder."""

        def name(size: Any) -> SizeName:
            own = next(self._names)
            self._builder.name_size(own.name, size)
            return own

        return tree_map_only(Size, name, tree)

    def number(self, node: Node, given: Any) -> Any:
        return self._size(node.meta["val"], given, node, Origin())

    def dims(self, node: Node, given: Sequence[int]) -> tuple[int, ...]:
        pairs = enumerate(zip(node.meta["val"].shape, given, strict=True))
        return tuple(self._size(*pair, node, Origin("shape", i)) for i, pair in pairs)

    def strides(self, node: Node, given: Any, dims: Sequence[int]) -> tuple[int, ...]:
        own = layouts.hints(given.stride())
        if layouts.is_packed(given) and any(isinstance(n, Size) for n in dims):
            return strides.dense_strides(dims, layouts.order_of(given))
        traced = node.meta["val"].stride()
        return tuple(
            n and self._size(traced[i], n, node, Origin("stride", i))
            for i, n in enumerate(own)
        )

    def known_dims(self, traced: torch.Tensor, given: Sequence[int]) -> list[int]:
        """Of a computed tensor. A size that no input has yet stays at its example."""
        pairs = zip(map(str, traced.shape), given, strict=True)
        return [self._known[key] if key in self._known else int(n) for key, n in pairs]

    def _size(self, traced: Any, given: Any, node: Node, origin: Origin) -> Any:
        if not (self._are_named and isinstance(traced, torch.SymInt)):
            return given
        # Strides that PyTorch traced need not be those that it passes.
        key = f"{node.name}.{origin.axis}" if origin.field == "stride" else str(traced)
        if key not in self._known:
            name = f"n{len(self._known)}"
            self._known[key] = self._builder.size(name, _LEAST, _MOST, given)
            self.origins[name] = node, origin
        return self._known[key]
