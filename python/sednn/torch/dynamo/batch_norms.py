"""Saves less of what follows a batch norm in training.

A ReLU's gradient needs only a bit for each element. For any other activation's, the
backward computes the norm's result again, from the input and statistics that it has anyway.
"""

import operator

import torch
from torch.fx import Node
from torch.utils.checkpoint import CheckpointPolicy

from sednn.torch.aten.products import CONVOLUTIONS
from sednn.torch.dynamo import private_ops
from sednn.torch.dynamo.editing import insert
from sednn.torch.dynamo.nodes import is_view, results_of
from sednn.torch.dynamo.translator import why_declined

aten = torch.ops.aten

_TRAINING_NORMS = (
    aten._native_batch_norm_legit_functional.default,
    aten._native_batch_norm_legit.no_stats,
)


def keep_relu_as_bits(relu: Node) -> None:
    """Saves a bit for each element of a ReLU's output, instead of the output.

    Only after a batch norm, whose kernels write and read such a mask.
    """
    x = relu.args[0]
    terms = x.args if x.target is aten.add.Tensor else [x]
    gradients = [
        user
        for y in _with_aliases(relu)
        for user in y.users
        if user.target is aten.threshold_backward.default and user.args[1:] == (y, 0)
    ]
    if not gradients or not any(map(_is_normalized, terms)) or why_declined(relu):
        return
    y = relu.meta["val"]
    with y.fake_mode:
        bits = y.new_empty((y.numel() + 7) // 8, dtype=torch.uint8)
    both = insert(relu.prev, relu, private_ops.relu_with_mask, [x], (y, bits))
    mask = insert(relu, relu, operator.getitem, [both, 1], bits)
    relu.target, relu.args = operator.getitem, (both, 0)
    for node in gradients:
        node.target, node.args = private_ops.relu_backward, (node.args[0], mask)


def offer_recomputing(joint: torch.fx.Graph) -> None:
    """Gives the readers of each norm's result an op that the partitioner can repeat."""
    for y in list(filter(_is_normalized, joint.nodes)):
        norm = y.args[0]
        statistics = [*results_of(norm, 1)[:1], *results_of(norm, 2)[:1]]
        if y.args[1] != 0 or len(statistics) < 2 or not _is_worth_repeating(y):
            continue
        if statistics[0].meta["val"].itemsize < 4:  # The CPU rounds them to x's type.
            continue
        arguments = [*norm.args[:3], *statistics]
        last = max(y, *statistics)
        again = insert(last, y, private_ops.normalized, arguments, y.meta["val"])
        again.meta["recompute"] = CheckpointPolicy.MUST_RECOMPUTE
        y.replace_all_uses_with(again)


def take_norms_results(forward: torch.fx.Graph) -> None:
    """Undoes `offer_recomputing` in the forward, where the norm gives the same."""
    for node in forward.find_nodes(op="call_function", target=private_ops.normalized):
        norm = node.args[3].args[0]
        y = insert(norm, node, operator.getitem, [norm, 0], node.meta["val"])
        node.replace_all_uses_with(y)
        forward.erase_node(node)


def _with_aliases(node: Node) -> list[Node]:
    same = (aten.alias.default, aten.detach.default)
    return [
        node,
        *(x for u in node.users if u.target in same for x in _with_aliases(u)),
    ]


def _is_normalized(node: object) -> bool:
    return (
        isinstance(node, Node)
        and node.target is operator.getitem
        and node.args[0].target in _TRAINING_NORMS
    )


def _is_worth_repeating(y: Node) -> bool:
    """A product would need it stored again. A checkpoint decides for itself."""
    norm = y.args[0]
    is_training = norm.args[5 if norm.target is _TRAINING_NORMS[0] else 3]
    return (
        is_training
        and "recompute" not in norm.meta
        and not any(x.target in CONVOLUTIONS or is_view(x) for x in y.users)
        and not why_declined(norm)
    )
