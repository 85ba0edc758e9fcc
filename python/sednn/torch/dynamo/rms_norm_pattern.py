"""Recognizes an RMS norm that a model writes out as separate ops, in Dynamo's graph."""

import itertools
import operator
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from sednn.torch.dynamo.nodes import FLOATS, example_of


class _Matcher:
    """Walks from a result towards its inputs, and collects the matched nodes."""

    def __init__(self) -> None:
        self.steps: set[Node] = set()

    def call(self, node: Any, name: str) -> list[Any]:
        """Its arguments, if it is this method, function or operator. Else nothing."""
        if not isinstance(node, Node) or not node.op.startswith("call_"):
            return []
        if node.target not in (
            name,
            getattr(torch, name, name),
            getattr(operator, name, name),
        ):
            return []
        self.steps.add(node)
        return [*node.args, *node.kwargs.values()]

    def before_casts(self, node: Any) -> Any:
        for name in ("to", "float", "type_as"):
            if given := self.call(node, name):
                return self.before_casts(given[0])
        return node

    def either_way(self, node: Any, name: str) -> list[tuple[Any, ...]]:
        given = self.call(node, name)
        return list(itertools.permutations(given)) if len(given) == 2 else []


def match_rms_norm(node: Node) -> tuple[Node, Node, float, set[Node]] | None:
    """Finds x, the weight, epsilon and the steps of this, with casts anywhere:

    weight * (x * rsqrt(x.pow(2).mean(-1, keepdim=True) + epsilon))
    """
    for weight, normalized in _Matcher().either_way(node, "mul"):
        for place in (0, 1):
            r = _Matcher()
            try:
                wide, factor = r.either_way(r.before_casts(normalized), "mul")[place]
                (shifted,) = r.call(factor, "rsqrt")
                power, epsilon = r.call(shifted, "add")
                squares, axis, keep = r.call(power, "mean")
                base, exponent = r.call(squares, "pow")
            except (IndexError, ValueError):
                continue
            x = r.before_casts(wide)
            if (
                r.before_casts(base) is x
                and (axis, keep, exponent) == (-1, True, 2)
                and isinstance(epsilon, float)
                and _fits(example_of(x), example_of(weight), node, r.steps)
            ):
                return x, weight, epsilon, r.steps
    return None


def _fits(x: Any, weight: Any, last: Node, steps: set[Node]) -> bool:
    if not (isinstance(x, Tensor) and isinstance(weight, Tensor) and weight.dim() == 1):
        return False
    y, sizes = example_of(last), (x.shape[-1], weight.shape[0])
    # No intermediate may be less precise than the result.
    precise = all(example_of(step).dtype in (x.dtype, torch.float32) for step in steps)
    # Any other op between the steps might write to x: Dynamo's graphs are not functional.
    between, node = [], min(steps)
    while node is not last:
        between.append(node)
        node = node.next
    return (
        all(node in steps or node.op in ("placeholder", "get_attr") for node in between)
        and all(isinstance(size, int) and size == sizes[0] for size in sizes)
        and precise
        and x.dtype == y.dtype
        and weight.dtype in FLOATS
        and x.device == y.device
    )
