"""Suits an ATen graph to sednn's kernels. In training, the graph holds both passes."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils._python_dispatch import _disable_current_modes

from sednn.torch import layouts
from sednn.torch.dynamo import private_ops
from sednn.torch.dynamo.nodes import arguments_of, constant_nodes, results_of
from sednn.torch.dynamo.translator import why_declined

aten = torch.ops.aten

_ATTENTION = torch.ops.sednn.attention.default
_ATTENTION_BACKWARD = torch.ops.sednn.attention_backward.default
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
_RESHAPES = (aten.view.default, aten._unsafe_view.default)
_MOST_MASK_ELEMENTS = 1 << 28


def rewrite(module: GraphModule) -> None:
    masks = _Masks(module)
    for node in list(module.graph.nodes):
        if node.target in (_ATTENTION, _ATTENTION_BACKWARD):
            masks.simplify(node)
            _share_heads(node)
        elif node.target is aten.relu.default:
            _keep_relu_as_bits(node)
        elif node.target in _MAX_POOLS:
            _keep_window_indices(node)
        elif node.target is aten.native_batch_norm_backward.default and node.args[7]:
            # In training it does not read the running statistics.
            node.args = (*node.args[:3], None, None, *node.args[5:])
    module.graph.eliminate_dead_code()
    module.recompile()


def _insert(
    after: Node, like: Node, target: Any, args: Sequence[Any], value: Any
) -> Node:
    """A node that belongs to the same pass and line of source as `like`."""
    with after.graph.inserting_after(after):
        node = after.graph.call_function(target, tuple(args))
    node.meta = {**like.meta, "val": value}
    node.meta.pop("tensor_meta", None)
    return node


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
    """After a batch norm, whose kernels write and read such a mask."""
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
    both = _insert(relu.prev, relu, private_ops.relu_with_mask, [x], (y, bits))
    mask = _insert(relu, relu, operator.getitem, [both, 1], bits)
    relu.target, relu.args = operator.getitem, (both, 0)
    for node in gradients:
        node.target, node.args = private_ops.relu_backward, (node.args[0], mask)


def _keep_window_indices(pool: Node) -> None:
    """Where only the backward reads the indices. It then needs no x either."""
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
    dims = [
        size
        if isinstance(size, int)
        else _insert(pool.prev, pool, aten.sym_size.int, [x, i], size)
        for i, size in enumerate(x.meta["val"].shape)
    ]
    for node in readers:
        node.target = private_ops.max_pool_backward
        node.args = (node.args[0], node.args[-1], dims, *options)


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
    """Where the backward of that repetition ends, if nothing else needs its steps."""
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
    """Drops a mask of attention that is constant and hides nothing, or only the future."""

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
