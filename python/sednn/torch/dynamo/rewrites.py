"""Rewrites an ATen graph for sednn's kernels. In training, this is the joint graph."""

import math
import operator
from typing import Any

import torch
from torch.fx import GraphModule, Node

from sednn.torch.dynamo import private_ops
from sednn.torch.dynamo.attention_rewrites import simplify_attention
from sednn.torch.dynamo.editing import insert
from sednn.torch.dynamo.foreach import group_by_tensor
from sednn.torch.dynamo.nodes import arguments_of, results_of, views_of
from sednn.torch.dynamo.spelled_attention import fuse_spelled_attention
from sednn.torch.dynamo.translator import why_declined

aten = torch.ops.aten

_TRAINING_NORMS = (
    aten._native_batch_norm_legit_functional.default,
    aten._native_batch_norm_legit.no_stats,
)
_MAX_POOLS = (
    aten.max_pool2d_with_indices.default,
    aten.max_pool3d_with_indices.default,
)
_MAX_POOL_GRADIENTS = (
    aten.max_pool2d_with_indices_backward.default,
    aten.max_pool3d_with_indices_backward.default,
)
_LIKELIHOOD_GRADIENTS = (
    aten.nll_loss_backward.default,
    aten.nll_loss2d_backward.default,
)


def rewrite(module: GraphModule) -> None:
    group_by_tensor(module.graph)
    simplify_attention(module)
    fuse_spelled_attention(module.graph)
    for node in list(module.graph.nodes):
        if node.target is aten.detach.default:
            _detach_only_results(node)
        elif node.target is aten.relu.default:
            _keep_relu_as_bits(node)
        elif node.target in _MAX_POOLS:
            _keep_window_indices(node)
        elif node.target in _LIKELIHOOD_GRADIENTS:
            _keep_only_shape(node, 1)
        elif node.target is aten.native_batch_norm_backward.default and node.args[7]:
            # In training it does not read the running statistics.
            node.args = (*node.args[:3], None, None, *node.args[5:])
    module.graph.eliminate_dead_code()
    module.recompile()


def _detach_only_results(node: Node) -> None:
    """Makes any other detach an alias, through which the partitioner can recompute."""
    if all(user.op != "output" for view in views_of(node) for user in view.users):
        node.target = aten.alias.default


def _dims_of(x: Node, reader: Node) -> list[Any]:
    """With nodes before `reader` for those that are symbols."""
    return [
        size
        if isinstance(size, int)
        else insert(reader.prev, reader, aten.sym_size.int, [x, i], size)
        for i, size in enumerate(x.meta["val"].shape)
    ]


def _keep_only_shape(node: Node, position: int) -> None:
    """Gives it zeros for an argument whose values it does not read, so none are saved."""
    x = node.args[position]
    dims, value = _dims_of(x, node), x.meta["val"]
    with value.fake_mode:
        zeros = value.new_zeros(value.shape)
    blank = insert(node.prev, node, aten.zeros.default, [dims], zeros)
    blank.kwargs = {"dtype": value.dtype, "device": value.device}
    node.update_arg(position, blank)


def _with_aliases(node: Node) -> list[Node]:
    same = (aten.alias.default, aten.detach.default)
    return [
        node,
        *(x for u in node.users if u.target in same for x in _with_aliases(u)),
    ]


def _is_normalized(node: Any) -> bool:
    picks = getattr(node, "target", None) is operator.getitem
    return picks and node.args[0].target in _TRAINING_NORMS


def _keep_relu_as_bits(relu: Node) -> None:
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


def _keep_window_indices(pool: Node) -> None:
    """Saves a max pool's positions within each window, instead of 64-bit indices and x.

    Only where nothing but the pool's gradient reads the indices.
    """
    picks = results_of(pool, 1)
    readers = [user for pick in picks for user in pick.users]
    if why_declined(pool) or any(u.target not in _MAX_POOL_GRADIENTS for u in readers):
        return
    x, *options = arguments_of(pool)
    y, indices = pool.meta["val"]
    places = math.prod(options[0]) ** ((y.dim() - 2) // len(options[0]))
    with y.fake_mode:
        indices = torch.empty_like(
            y, dtype=torch.int8 if places <= 128 else torch.int32
        )
    pool.target, pool.args, pool.kwargs = private_ops.max_pool, (x, *options), {}
    pool.meta["val"] = (y, indices)
    for pick in picks:
        pick.meta["val"] = indices
    dims = _dims_of(x, pool)
    for node in readers:
        node.target = private_ops.max_pool_backward
        node.args = (node.args[0], node.args[-1], dims, *options)
