"""Cuts a large backward into stages, to lower its peak memory.

A region holds all its inputs, outputs and workspace at once. As one region, a backward
could free no saved activation before its end. Between stages, PyTorch frees them.
"""

import collections
import math
from collections.abc import Collection

import torch
from torch.fx import Node

from sednn.torch import layouts
from sednn.torch.aten.products import CONVOLUTIONS, MATMULS
from sednn.torch.dynamo.nodes import is_view, tensors_of, views_of

# A key of `node.meta`, on the first node of each stage after the first.
STARTS_STAGE = "sednn_starts_stage"

# Below this many saved bytes, more launches cost more than the memory is worth.
_LEAST_BYTES = 256 << 20
# A stage ends once this share of the saved bytes has had its last use. The shares grow,
# so that each stage fits in the memory that the earlier ones freed.
_SHARES = (1 / 32, 1 / 8, 1 / 2)


def mark_stages(backward: torch.fx.Graph, saved: Collection[Node]) -> set[Node]:
    """Marks where stages start, and returns the intermediates that cross a boundary."""
    ending = collections.Counter[Node]()
    for node in saved:
        if readers := _readers(node):
            ending[max(readers)] += sum(map(_bytes_of, tensors_of(node)))
    total = ending.total()
    goals = [share * total for share in _SHARES] if total >= _LEAST_BYTES else []
    done, stages, stage = 0, {}, 0
    for node in backward.nodes:
        if goals and done >= goals[0] and _may_start_stage(node):
            node.meta[STARTS_STAGE] = True
            goals = [goal for goal in goals if goal > done]
            stage += 1
        stages[node] = stage
        done += ending[node]
    return {
        node
        for node in backward.nodes
        if node.op == "call_function"
        and not is_view(node)
        and any(stages[reader] > stages[node] for reader in _readers(node))
        and all(reader.op != "output" for reader in _readers(node))
    }


def _may_start_stage(node: Node) -> bool:
    """Before a product, the least fusion is lost. But only a region can pad odd rows."""
    if node.target not in MATMULS:
        return node.target in CONVOLUTIONS
    return not any(
        stride and stride > 1 and stride * x.itemsize % 16
        for operand in node.all_input_nodes
        for x in tensors_of(operand)
        for stride in layouts.hints(x.stride())
    )


def _readers(node: Node) -> list[Node]:
    return [u for view in views_of(node) for u in view.users if not is_view(u)]


def _bytes_of(x: torch.Tensor) -> int:
    """A size that depends on data counts as 0."""
    return int(math.prod(n or 0 for n in layouts.hints(x.shape)) * x.itemsize)
