"""Adds nodes to an FX graph that was traced."""

from collections.abc import Sequence
from typing import Any

from torch.fx import Node


def insert(
    after: Node, like: Node, target: Any, args: Sequence[Any], value: Any
) -> Node:
    """A node that belongs to the same pass and line of source as `like`."""
    with after.graph.inserting_after(after):
        node = after.graph.call_function(target, tuple(args))
    node.meta = {**like.meta, "val": value}
    node.meta.pop("tensor_meta", None)
    return node
