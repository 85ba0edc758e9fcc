"""Simplifies attention's operands: constant masks, and repeated key and value heads."""

import math
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

from sednn.torch import layouts
from sednn.torch.dynamo.nodes import constant_nodes, results_of

aten = torch.ops.aten

_ATTENTION = torch.ops.sednn.attention.default
_ATTENTION_BACKWARD = torch.ops.sednn.attention_backward.default
_RESHAPES = (aten.view.default, aten._unsafe_view.default)
_MOST_MASK_ELEMENTS = 1 << 28


def simplify_attention(module: GraphModule) -> None:
    masks = _Masks(module)
    for node in list(module.graph.nodes):
        if node.target in (_ATTENTION, _ATTENTION_BACKWARD):
            masks.simplify(node)
            _share_heads(node)


def _position(node: Node, name: str) -> int:
    return [argument.name for argument in node.target._schema.arguments].index(name)


def _argument(node: Node, name: str) -> Any:
    return node.args[_position(node, name)]


def _before_repeat(node: Node) -> Node | None:
    """x, if the node repeats each head of x [B, H, S, D] in turn."""
    found = node
    for targets in (_RESHAPES, [aten.clone.default], [aten.expand.default]):
        if found.target not in targets:
            return None
        found = found.args[0]
    if found.target is not aten.unsqueeze.default or found.args[1] != 2:
        return None
    x, spread, y = (n.meta["val"].shape for n in (found.args[0], node.args[0], node))
    known = torch.fx.experimental.symbolic_shapes.statically_known_true
    pairs = zip((*x, *y), (*spread[:2], *spread[3:], x[0], y[1], *x[2:]), strict=False)
    fits = len(x) == 4 and len(spread) == 5 and all(known(a == b) for a, b in pairs)
    return found.args[0] if fits else None


def _sum_over_repeats(gradient: Node, x: Node) -> Node | None:
    """The node that sums `gradient` over x's repeats, if nothing else reads its steps."""
    node = gradient
    for targets in (_RESHAPES, [aten.sum.dim_IntList], [aten.squeeze.dim]):
        users = list(node.users)
        if len(users) != 1 or users[0].target not in targets:
            return None
        node = users[0]
    fits = layouts.hints(node.meta["val"].shape) == layouts.hints(x.meta["val"].shape)
    return node if fits and list(node.args[0].args[1]) == [2] else None


def _share_heads(attention: Node) -> None:
    """Gives attention the keys and values from before their heads were repeated."""
    for index, name in ((1, "k"), (2, "v")):
        x = _before_repeat(_argument(attention, name))
        if x is None:
            continue
        if (
            attention.target is _ATTENTION_BACKWARD
            and _argument(attention, "wanted")[index]
        ):
            picks = results_of(attention, index)
            total = _sum_over_repeats(picks[0], x) if len(picks) == 1 else None
            if total is None:
                continue
            results = list(attention.meta["val"])
            results[index] = picks[0].meta["val"] = total.meta["val"]
            attention.meta["val"] = tuple(results)
            total.replace_all_uses_with(picks[0])
        attention.update_arg(_position(attention, name), x)


class _Masks:
    """Drops a constant mask that hides nothing, and turns a causal one into the flag."""

    def __init__(self, module: GraphModule) -> None:
        self._constants = constant_nodes(module.graph)
        self._kinds: dict[Node, str | None] = {}

    def simplify(self, attention: Node) -> None:
        for name in ("mask", "bias"):
            mask = _argument(attention, name)
            while mask is not None and mask.target is aten.expand.default:
                mask = mask.args[0]
            if mask not in self._constants:
                continue
            if mask not in self._kinds:
                self._kinds[mask] = self._kind_of(mask)
            lengths = [_argument(attention, x).meta["val"].shape[2] for x in "qk"]
            whole = layouts.hints(lengths) == mask.meta["val"].shape[-2:]
            if self._kinds[mask] == "causal" and whole:
                attention.update_arg(_position(attention, "causal"), True)
            elif self._kinds[mask] != "none":
                continue
            attention.update_arg(_position(attention, name), None)

    def _kind_of(self, node: Node) -> str | None:
        if node.meta["val"].numel() > _MOST_MASK_ELEMENTS:
            return None
        with _disable_current_modes():
            mask = _evaluate(node, {})
            visible, hidden = (
                (mask, ~mask)
                if mask.dtype == torch.bool
                else (mask == 0, mask == -math.inf)
            )
            if visible.all():
                return "none"
            past = visible.new_ones(visible.shape[-2:])
            if past.dim() == 2 and torch.where(past.tril(), visible, hidden).all():
                return "causal"
        return None


def _evaluate(node: Node, known: dict[Node, Any]) -> Any:
    """Runs a constant node on the CPU."""
    if node not in known:
        args, kwargs = torch.fx.node.map_arg(
            (node.args, node.kwargs), lambda source: _evaluate(source, known)
        )
        place = {"device": torch.device("cpu")} if "device" in kwargs else {}
        known[node] = node.target(*args, **{**kwargs, **place})
    return known[node]
