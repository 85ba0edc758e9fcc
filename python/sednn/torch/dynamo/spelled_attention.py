"""Keeps attention that a model spells out together, so that the core can fuse it.

This module knows no pattern. It gathers the nodes between the products around a softmax,
and asks the core whether they are attention. If so, each pass becomes one op, and the
partitioner has no scores to save.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence, Set
from typing import Any

import torch
from torch.fx import Graph, Node

from sednn.torch import layouts
from sednn.torch.aten.indexing import INDEXING
from sednn.torch.aten.products import MATMULS
from sednn.torch.dynamo.attention_passes import (
    PASS,
    Pass,
    add_pass,
    attention_pass,
    saved_like,
)
from sednn.torch.dynamo.editing import insert
from sednn.torch.dynamo.nodes import (
    is_view,
    mutates,
    tensors_of,
    views_of,
)
from sednn.torch.dynamo.translator import Translator, type_name, why_declined

aten = torch.ops.aten

_SOFTMAXES = (aten._softmax.default, aten._safe_softmax.default)
_SCALINGS = (aten.mul.Tensor, aten.mul.Scalar, aten.div.Tensor, aten.div.Scalar)
_CONVERSIONS = (aten._to_copy.default, torch.ops.prims.convert_element_type.default)
_SUM = aten.sum.dim_IntList
# A longer path from one product to the next is no attention.
_MOST_STEPS = 48


def fuse_spelled_attention(graph: Graph) -> None:
    softmaxes = [node for node in graph.nodes if node.target in _SOFTMAXES]
    if not softmaxes:
        return
    graph.eliminate_dead_code()
    borrowable = _Borrowable(graph)
    for softmax in softmaxes:
        if softmax.users and (owned := _around(softmax)):
            _fuse(softmax, owned, borrowable)


def _elements(node: Node) -> set[int | None]:
    sizes = (layouts.hints(x.shape) for x in tensors_of(node))
    return {None if None in dims else math.prod(dims) for dims in sizes}


def _around(softmax: Node) -> set[Node]:
    """The nodes with an element per score, and the products and sums at their ends."""
    count = _elements(softmax)

    @functools.cache
    def reaches_product(node: Node, upward: bool, steps: int = _MOST_STEPS) -> bool:
        if node.target in MATMULS:
            return not upward or _elements(node) == count
        if node.op != "call_function" or _elements(node) != count or steps == 0:
            return False
        ahead = node.all_input_nodes if upward else node.users
        return any(reaches_product(x, upward, steps - 1) for x in ahead)

    def is_between(node: Node) -> bool:
        return (
            node.target not in MATMULS
            and reaches_product(node, True)
            and reaches_product(node, False)
        )

    found: set[Node] = set()
    pending = [softmax] if is_between(softmax) else []
    while pending:
        node = pending.pop()
        if node not in found:
            found.add(node)
            pending += filter(is_between, (*node.all_input_nodes, *node.users))
    sources = {x for node in found for x in node.all_input_nodes if x.target in MATMULS}
    ends = {x for node in found for x in node.users if x.target in (*MATMULS, _SUM)}
    return found | ends | {x for x in sources if _elements(x) == count}


def _only_moves(node: Node) -> bool:
    """Whether it rearranges, widens or scales one tensor, which the core sees through."""
    operands = [x for source in node.all_input_nodes for x in tensors_of(source)]
    result = node.meta.get("val")
    if len(operands) != 1 or not isinstance(result, torch.Tensor):
        return False
    if node.target in _CONVERSIONS:
        is_free = result.dim() == 0 or result.itemsize > operands[0].itemsize
        return bool(is_free and result.is_floating_point())
    return node.target in (aten.clone.default, *_SCALINGS) or (
        is_view(node) and node.target is not operator.getitem
    )


def _up_to_last_sum(gradient: Node) -> list[Node]:
    """The steps by which a gradient is summed, as over the heads that share a key."""
    steps = [gradient]
    while len(steps[-1].users) == 1:
        (user,) = steps[-1].users
        if user.target is not _SUM and not _only_moves(user):
            break
        steps.append(user)
    while steps and steps[-1].target is not _SUM:
        steps.pop()
    return steps


def _is_pure(node: Node) -> bool:
    """Whether sednn runs it, and it neither draws, writes nor checks an index."""
    return (
        getattr(node.target, "namespace", None) in ("aten", "prims")
        and bool(tensors_of(node))
        and not (_draws([node]) or mutates(node) or node.target in INDEXING)
        and not why_declined(node)
    )


class _Borrowable:
    """The cheap nodes that both passes compute again, so that the core sees them."""

    def __init__(self, graph: Graph) -> None:
        # These follow from sizes and numbers alone.
        self._constants: set[Node] = set()
        for node in graph.nodes:
            operands = filter(tensors_of, node.all_input_nodes)
            if self._constants.issuperset(operands) and _is_pure(node):
                self._constants.add(node)
        # An input that the forward overwrites is gone by the time of the backward.
        written = (node.args[0] for node in graph.nodes if mutates(node))
        self._written = {view for node in written for view in views_of(node)}

    def before(self, nodes: Set[Node]) -> set[Node]:
        """These nodes, and those that they borrow."""
        found, pending = set(nodes), list(nodes)
        while pending:
            for source in pending.pop().all_input_nodes:
                if source not in found and self._allows(source):
                    found.add(source)
                    pending.append(source)
        return found

    def _allows(self, node: Node) -> bool:
        return node in self._constants or (
            _only_moves(node)
            and self._written.isdisjoint(node.all_input_nodes)
            and not why_declined(node)
        )


def _ancestors(node: Node, among: Set[Node]) -> set[Node]:
    found = {node}
    for other in sorted(among, reverse=True):
        if not found.isdisjoint(other.users):
            found.add(other)
    return found


def _inputs_of(nodes: Set[Node]) -> tuple[list[Node], list[Node]]:
    """The tensors and the numbers that they read from other nodes."""
    inputs = sorted({x for node in nodes for x in node.all_input_nodes} - nodes)
    return [x for x in inputs if tensors_of(x)], [
        x for x in inputs if not tensors_of(x)
    ]


def _pass_of(nodes: Set[Node], outputs: Sequence[Node], softmax: Node) -> Pass:
    tensors, numbers = _inputs_of(nodes)
    return Pass.of(tensors + numbers, sorted(nodes), outputs, softmax)


def _draws(nodes: Iterable[Node]) -> bool:
    tags = (getattr(node.target, "tags", ()) for node in nodes)
    return any(torch.Tag.nondeterministic_seeded in own for own in tags)


def _is_attention(own: Pass) -> bool:
    """The core's verdict, for the sizes that the graph was traced with."""
    (like,) = tensors_of(own.softmax)
    t = Translator(like.device, lambda node: node.meta["val"])
    state = t.input("random.state", "i64", [2])
    _, (o, _), found = add_pass(t, own, list(map(t.value_of, own.inputs)), state)
    # The saved o has the type of the result, which must not round it.
    return found and o.dtype == type_name(own.outputs[0].meta["val"].dtype)


def _fuse(softmax: Node, owned: set[Node], borrowable: _Borrowable) -> None:
    result = min(x for x in owned if x.target in MATMULS and x > softmax)
    forward = _ancestors(result, owned)
    owned = owned.union(*map(_up_to_last_sum, owned - forward))
    outputs = [node for node in sorted(owned) if not owned.issuperset(node.users)]
    if (
        softmax not in forward
        or forward.intersection(outputs) != {result}
        or outputs[0] is not result
        or any(x.target is not operator.getitem and why_declined(x) for x in owned)
    ):
        return
    forward, both = borrowable.before(forward), borrowable.before(owned)
    gradients = outputs[1:]
    # The backward runs where it has all its operands, and no gradient is needed yet.
    place = max(x for inputs in _inputs_of(both) for x in (*inputs, result))
    place = max(place, gradients[0]) if gradients else place
    if any(user <= place for x in gradients for user in x.users.keys() - owned):
        return
    if not _is_attention(_pass_of(both, outputs, softmax)):
        return

    state = _new_state(result) if _draws(both) else None
    values = [result.meta["val"], *saved_like(result, softmax)]
    own = _pass_of(forward, [result], softmax)
    operands: Sequence[Any] = (*_inputs_of(forward), state, [], result.name)
    found = _add_op(result.prev, result, own, operands, values)
    if gradients:
        own = _pass_of(both, outputs, softmax)
        operands = (*_inputs_of(both), state, found[1:], result.name)
        values = [node.meta["val"] for node in gradients]
        found[1:] = _add_op(place, gradients[0], own, operands, values)
    for old, new in zip(outputs, found, strict=False):
        old.replace_all_uses_with(new)
    for node in sorted(owned, reverse=True):
        node.graph.erase_node(node)


def _new_state(like: Node) -> Node:
    """A seed and an offset for dropout, from which the backward draws the same mask."""
    (x,) = tensors_of(like)
    with x.fake_mode:
        value = x.new_empty(2, dtype=torch.int64)
    state = insert(like.prev, like, aten.randint.default, (1 << 62, [2]), value)
    state.kwargs = {"device": x.device}
    state.meta.pop("recompute", None)
    return state


def _add_op(
    after: Node, like: Node, own: Pass, operands: Sequence[Any], values: list[Any]
) -> list[Node]:
    op = insert(after, like, attention_pass, operands, values)
    op.meta[PASS] = own
    picks = [op]
    for i, value in enumerate(values):
        picks.append(insert(picks[-1], like, operator.getitem, (op, i), value))
    return picks[1:]
