"""Partitions the joint graph: what the forward saves, and in which layout."""

from collections.abc import Set
from typing import Any

import torch
from functorch.compile import min_cut_rematerialization_partition
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import CheckpointPolicy

from sednn.strides import channels_last_order
from sednn.torch import custom_ops  # noqa: F401 (It defines the norms.)
from sednn.torch.aten.indexing import INDEXING
from sednn.torch.aten.products import CONVOLUTIONS
from sednn.torch.dynamo import batch_norms
from sednn.torch.dynamo.checks import mark_checked
from sednn.torch.dynamo.nodes import (
    constant_nodes,
    is_view,
    mutates,
    origin_of,
    tensors_of,
    views_of,
)
from sednn.torch.dynamo.stages import mark_stages

aten = torch.ops.aten

# A key of `node.meta`, for tensors that only a later pass or stage reads. No user sees
# their strides, so they are stored in this order of axes, which suits sednn's kernels.
SAVED_ORDER = "sednn_saved_order"

_ROW_NORMS = (
    aten.native_layer_norm.default,
    torch.ops.sednn.layer_norm.default,
    torch.ops.sednn.rms_norm.default,
)


def split_passes(
    joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **options: Any
) -> tuple[GraphModule, GraphModule]:
    batch_norms.offer_recomputing(joint.graph)
    _steer(joint.graph)
    while True:
        forward, backward = min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **options
        )
        # Under the smallest memory budgets PyTorch saves nothing, whatever it is told.
        # It restores the generator only for ops that are marked to be computed again.
        twice = _draws(forward.graph).keys() & _draws(backward.graph).keys()
        again = [_draws(joint.graph)[name] for name in twice]
        if all(
            x.meta.get("recompute") is CheckpointPolicy.MUST_RECOMPUTE for x in again
        ):
            break
        for node in again:
            node.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
    batch_norms.take_norms_results(forward.graph)
    forward.recompile()
    mark_checked(
        *(
            [n for n in m.graph.nodes if n.target in INDEXING]
            for m in (forward, backward)
        )
    )
    results = forward.graph.output_node().args[0]
    hidden = set(results[num_fwd_outputs:]) - set(results[:num_fwd_outputs])
    given = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
    saved = {
        node: given[node.name]
        for node in hidden
        if isinstance(node, Node) and node.op == "call_function" and node.name in given
    }
    for node, order in _own_orders(forward.graph, saved.keys()).items():
        node.meta[SAVED_ORDER] = saved[node].meta[SAVED_ORDER] = order
    passed = mark_stages(backward.graph, saved.values())
    for node, order in _own_orders(backward.graph, passed).items():
        node.meta[SAVED_ORDER] = order
    return forward, backward


def _draws(graph: torch.fx.Graph) -> dict[str, Node]:
    """The ops that take numbers from PyTorch's generator, by name."""
    return {
        node.name: node
        for node in graph.nodes
        if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    }


def _own_orders(graph: torch.fx.Graph, hidden: Set[Node]) -> dict[Node, list[int]]:
    return {
        node: list(order_of_rank(tensors_of(node)[0].dim()))
        for nodes, order_of_rank in (
            (_before_row_norms(graph), range),
            (_around_convolutions(graph), channels_last_order),
        )
        for node in nodes & hidden
    }


def _steer(graph: torch.fx.Graph) -> None:
    """Marks what the min-cut partitioner must save, and what it must recompute."""
    constants = constant_nodes(graph)
    for node in graph.nodes:
        # Log-probabilities cost a subtraction, and take at least the logits' memory.
        is_log_probability = origin_of(node) == "aten._log_softmax.default" and (
            node.target in (aten.sub.Tensor, aten._to_copy.default)
        )
        if is_view(node) or node in constants or is_log_probability:
            node.meta.setdefault("recompute", CheckpointPolicy.MUST_RECOMPUTE)
        elif _adds_bias(node) and "recompute" not in node.meta:
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    # Recomputed in the backward, random numbers would differ from the forward's.
    for node in _draws(graph).values():
        node.meta.setdefault("recompute", CheckpointPolicy.MUST_SAVE)
    # An input that the forward overwrites is gone by the time of the backward.
    for node in filter(mutates, graph.nodes):
        for alias in views_of(node.args[0]):
            for user in alias.users:
                if not is_view(user) and not mutates(user) and user.op != "output":
                    user.meta["recompute"] = CheckpointPolicy.MUST_SAVE


def _adds_bias(node: Node) -> bool:
    """Whether it adds a bias to a matmul, as in a traced `linear`.

    The add is free in the matmul's epilogue, so its result is the one to save.
    """
    if node.target is not aten.add.Tensor or not isinstance(node.args[0], Node):
        return False
    source, bias = node.args[:2]
    while is_view(source) and len(source.users) == 1:
        source = source.args[0]
    is_product = source.target is aten.mm.default and len(source.users) == 1
    ranks = [x.dim() for x in tensors_of(bias)] if isinstance(bias, Node) else []
    return is_product and ranks == [1]


def _before_row_norms(graph: torch.fx.Graph) -> set[Node]:
    """The inputs of layer and RMS norms, whose kernels take only row-major tensors."""
    operands = (node.args[0] for node in graph.nodes if node.target in _ROW_NORMS)
    return {x for x in operands if x.op == "call_function" and not is_view(x)}


def _around_convolutions(graph: torch.fx.Graph) -> set[Node]:
    """The nodes that sednn computes channels-last, as it does a convolution's tensors."""
    found: set[Node] = set()
    for node in graph.nodes:
        if node.target in CONVOLUTIONS:
            found.add(node)
        elif node.op == "call_function" and not is_view(node):
            ranks = {x.dim() for x in tensors_of(node)}
            sources = found.intersection(node.all_input_nodes)
            if any(tensors_of(source)[0].dim() in ranks for source in sources):
                found.add(node)
    for node in [node for node in found if node.target in CONVOLUTIONS]:
        found.update(x for x in node.args[:2] if x.op == "call_function")
    return {node for node in found if tensors_of(node)[0].dim() > 2}
