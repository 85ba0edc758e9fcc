"""Rewrites an ATen graph for sednn's kernels. In training, this is the joint graph."""

import math
from typing import Any

import torch
from torch.fx import GraphModule, Node

from sednn.torch.dynamo import private_ops
from sednn.torch.dynamo.attention_rewrites import simplify_attention
from sednn.torch.dynamo.batch_norms import keep_relu_as_bits
from sednn.torch.dynamo.editing import insert
from sednn.torch.dynamo.foreach import group_by_tensor
from sednn.torch.dynamo.nodes import arguments_of, results_of, views_of
from sednn.torch.dynamo.spelled_attention import fuse_spelled_attention
from sednn.torch.dynamo.translator import why_declined

aten = torch.ops.aten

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
            keep_relu_as_bits(node)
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
