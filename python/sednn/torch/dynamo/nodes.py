"""Questions about the nodes of an FX graph."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Node

aten = torch.ops.aten

FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)


def arguments_of(node: Node) -> list[Any]:
    """In the order of the schema, with its defaults."""
    if not hasattr(node.target, "_schema"):
        return list(node.args)
    rest = node.target._schema.arguments[len(node.args) :]
    return [*node.args, *(node.kwargs.get(a.name, a.default_value) for a in rest)]


def tensors_of(node: Node) -> list[torch.Tensor]:
    """The node's results, as they were traced."""
    value = node.meta.get("val")
    results = value if isinstance(value, list | tuple) else [value]
    return [result for result in results if isinstance(result, torch.Tensor)]


def is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def example_of(node: Any) -> Any:
    """What Dynamo traced a node of its own graph with. None for any other argument."""
    return node.meta.get("example_value") if isinstance(node, Node) else None


def origin_of(node: Node) -> str:
    """The name of the ATen op that was decomposed into this node, or its own.

    Tracing keeps a copy of that op, which does not compare equal to the op itself.
    """
    return str(node.meta.get("original_aten", ""))


def results_of(node: Node, index: int) -> list[Node]:
    """The nodes that pick one result of an op that has several."""
    return [
        u for u in node.users if u.target is operator.getitem and u.args[1] == index
    ]


def is_view(node: Node) -> bool:
    """Whether it shares the memory of its first argument."""
    if node.target is operator.getitem:
        return is_view(node.args[0])
    return node.target is aten._unsafe_view.default or getattr(
        node.target, "is_view", False
    )


def views_of(node: Node) -> Iterator[Node]:
    """The node itself, and all that share its memory."""
    yield node
    for user in node.users:
        if is_view(user) and user.args[0] is node:
            yield from views_of(user)


def mutates(node: Node) -> bool:
    return hasattr(node.target, "_schema") and bool(node.target._schema.is_mutable)


def uses_streams(module: torch.fx.GraphModule) -> bool:
    """Whether a graph of Dynamo's enters a stream, or works with a stream or an event."""
    graphs = (m.graph for m in module.modules() if isinstance(m, torch.fx.GraphModule))
    return any(
        "stream" in node.meta.get("custom", ())
        or str(node.target).startswith("streams.")
        or (
            node.op == "call_method"
            and isinstance(example_of(node.args[0]), torch.Stream | torch.Event)
        )
        for graph in graphs
        for node in graph.nodes
    )


def constant_nodes(graph: torch.fx.Graph) -> set[Node]:
    """The ATen ops whose results depend on no input and on no random number."""
    found: set[Node] = set()
    for node in graph.nodes:
        is_pure = (
            getattr(node.target, "namespace", None) == "aten"
            and torch.Tag.nondeterministic_seeded not in node.target.tags
            and not mutates(node)
        )
        if is_pure and found.issuperset(node.all_input_nodes):
            found.add(node)
    return found
