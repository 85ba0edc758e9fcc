"""Keeps attention, RMS norm, global pooling and resizing whole, before autograd parts them."""

import inspect
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from sednn.torch import functional, layouts, private_ops

F = torch.nn.functional

_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_POOLED_AXES = {
    F.adaptive_avg_pool1d: [-1],
    F.adaptive_avg_pool2d: [-2, -1],
    F.adaptive_avg_pool3d: [-3, -2, -1],
}
_LINEAR_MODES = ("linear", "bilinear", "trilinear")


def keep_whole(module: GraphModule) -> None:
    """Edits a graph of Dynamo's."""
    graph = module.graph
    for node in list(graph.nodes):
        if node.op not in ("call_function", "call_method") or not _is_plain(node):
            continue
        if node.target is F.scaled_dot_product_attention:
            _call_instead(node, functional.attention, node.args, node.kwargs)
        elif node.target in (F.rms_norm, torch.rms_norm):
            _call_instead(node, functional.rms_norm, node.args, node.kwargs)
        elif _is_global_pool(node):
            # For channels-last, PyTorch would follow its mean with an `as_strided`.
            axes = _POOLED_AXES[node.target]
            _call_instead(node, torch.mean, (node.args[0], axes, True), {})
        elif node.target is F.interpolate and (arguments := _resizing(node)):
            _call_instead(node, _resize, arguments, {})
        elif found := _spelled_rms_norm(node):
            x, weight, epsilon, steps = found
            _call_instead(
                node,
                functional.rms_norm,
                (x, [_traced(x).shape[-1]], weight, epsilon),
                {},
            )
            for step in sorted(steps, reverse=True):
                if not step.users:
                    graph.erase_node(step)
    module.recompile()


def _traced(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else None


def _is_plain(node: Node) -> bool:
    """Whether it works on ordinary tensors, and gives floats."""
    result = _traced(node)
    tensors = [
        x for x in map(_traced, (node, *node.all_input_nodes)) if isinstance(x, Tensor)
    ]
    return (
        isinstance(result, Tensor)
        and result.dtype in _FLOATS
        and result.device.type in ("cpu", "cuda")
        and all(
            isinstance(x, torch._subclasses.FakeTensor)
            and None not in layouts.hints(x.shape)
            for x in tensors
        )
    )


def _is_global_pool(node: Node) -> bool:
    if not node.args or node.target not in _POOLED_AXES:
        return False
    sizes = (_traced(node).shape[axis] for axis in _POOLED_AXES[node.target])
    return all(isinstance(size, int) and size == 1 for size in sizes)


def _resizing(node: Node) -> tuple[Any, ...] | None:
    """The arguments of `_resize`, if that samples where this `interpolate` does."""
    call = inspect.signature(F.interpolate).bind(*node.args, **node.kwargs)
    call.apply_defaults()
    x, size, factor, mode, aligned, _, antialias = call.args
    if mode not in ("nearest", *_LINEAR_MODES) or antialias:
        return None
    # With any other factor, PyTorch's samples lie elsewhere than the sizes imply.
    factors = _per_axis(factor or 1, _traced(x))
    whole = all(not isinstance(f, Node) and f == int(f) for f in factors)
    others = (_traced(n) for n in node.all_input_nodes if n is not x)
    if not whole or any(isinstance(other, Tensor) for other in others):
        return None
    return x, size, factors, mode in _LINEAR_MODES, bool(aligned)


def _per_axis(value: Any, x: Tensor) -> Sequence[Any]:
    return value if isinstance(value, Sequence) else [value] * (x.dim() - 2)


def _resize(x: Tensor, size: Any, factors: Sequence[float], *options: bool) -> Any:
    if size is None:
        size = [n * int(f) for n, f in zip(x.shape[2:], factors, strict=True)]
    return private_ops.resize(x, _per_axis(size, x), *options)


def _call_instead(node: Node, function: Any, args: Sequence[Any], kwargs: Any) -> None:
    dtype, order = _traced(node).dtype, layouts.order_of(_traced(node))

    # Later nodes were traced for this type and layout. Autocast may have chosen the type.
    def sednn_op(*args: Any, **kwargs: Any) -> Tensor:
        args = (args[0].to(dtype), *args[1:]) if args else args
        return layouts.laid_out(function(*args, **kwargs).to(dtype), order)

    node.op, node.target = "call_function", sednn_op
    node.args, node.kwargs = tuple(args), kwargs


class _Reader:
    """Reads calls back from a result, and notes each that it has passed."""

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


def _spelled_rms_norm(node: Node) -> tuple[Node, Node, float, set[Node]] | None:
    """Finds x, the weight, epsilon and the steps of this, with casts anywhere:

    weight * (x * rsqrt(x.pow(2).mean(-1, keepdim=True) + epsilon))
    """
    for weight, normalized in _Reader().either_way(node, "mul"):
        for place in (0, 1):
            r = _Reader()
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
                and _fits(_traced(x), _traced(weight), node, r.steps)
            ):
                return x, weight, epsilon, r.steps
    return None


def _fits(x: Any, weight: Any, last: Node, steps: set[Node]) -> bool:
    if not (isinstance(x, Tensor) and isinstance(weight, Tensor) and weight.dim() == 1):
        return False
    y, sizes = _traced(last), (x.shape[-1], weight.shape[0])
    # The steps must round no more than the result does.
    precise = all(_traced(step).dtype in (x.dtype, torch.float32) for step in steps)
    # Dynamo's graphs mutate, so nothing else may run between the steps.
    between, node = [], min(steps)
    while node is not last:
        between.append(node)
        node = node.next
    return (
        all(node in steps or node.op in ("placeholder", "get_attr") for node in between)
        and all(isinstance(size, int) and size == sizes[0] for size in sizes)
        and precise
        and x.dtype == y.dtype
        and weight.dtype in _FLOATS
        and x.device == y.device
    )
