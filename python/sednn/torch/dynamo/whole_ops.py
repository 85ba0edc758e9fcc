"""Keeps attention, RMS norm, global pooling and resizing whole, before autograd parts them."""

import inspect
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.fx import GraphModule, Node

from sednn.torch import functional, layouts
from sednn.torch.dynamo import private_ops

F = torch.nn.functional

_FLOATS = (torch.float64, torch.float32, torch.float16, torch.bfloat16)
_POOLED_AXES = {
    F.adaptive_avg_pool1d: [-1],
    F.adaptive_avg_pool2d: [-2, -1],
    F.adaptive_avg_pool3d: [-3, -2, -1],
}
_LINEAR_MODES = ("linear", "bilinear", "trilinear")
_NEAREST_MODES = ("nearest", "nearest-exact")


def keep_whole(module: GraphModule) -> None:
    """Edits a graph of Dynamo's."""
    graph = module.graph
    for node in list(graph.nodes):
        if node.op not in ("call_function", "call_method") or not _is_plain(node):
            continue
        if node.target is F.interpolate:
            _keep_resizing(node)
        elif not _traced(node).is_floating_point():
            continue
        elif node.target is F.scaled_dot_product_attention:
            if 0 not in layouts.hints(_traced(node).shape):  # Else eager reads no mask.
                _call_instead(node, functional.attention, node.args, node.kwargs)
        elif node.target in (F.rms_norm, torch.rms_norm):
            _call_instead(node, _rms_norm, node.args, node.kwargs)
        elif _is_global_pool(node):
            axes = _POOLED_AXES[node.target]
            _call_instead(node, _global_pool, (node.args[0], axes), {})
        elif node.target in (F.batch_norm, torch.batch_norm) and _traced(node).is_cpu:
            _lay_out_batch_norm(node)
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
    """Whether it works on ordinary tensors, and gives floats or an image's bytes."""
    result = _traced(node)
    tensors = [
        x for x in map(_traced, (node, *node.all_input_nodes)) if isinstance(x, Tensor)
    ]
    return (
        isinstance(result, Tensor)
        and result.dtype in (*_FLOATS, torch.uint8)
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


def _as_autocast(op: str, x: Tensor) -> Tensor:
    """x in f32, if autocast runs this op so. Tracing overlooks that for some ops."""
    kind = x.device.type
    widens = (
        x.dtype in (torch.float16, torch.bfloat16)
        and torch.is_autocast_enabled(kind)
        and torch._C._dispatch_has_kernel_for_dispatch_key(
            f"aten::{op}", f"Autocast{kind.upper()}"
        )
    )
    return x.float() if widens else x


def _rms_norm(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    return functional.rms_norm(_as_autocast("rms_norm", input), *args, **kwargs)


def _global_pool(x: Tensor, axes: Sequence[int]) -> Tensor:
    """For channels-last, PyTorch would follow its mean with an `as_strided`."""
    return _as_autocast(f"adaptive_avg_pool{len(axes)}d", x).mean(axes, True)


def _lay_out_batch_norm(node: Node) -> None:
    """The CPU's result is row-major or channels-last, but a trace's is laid out like x."""
    if not node.args:
        return
    norm, layout = node.target, suggest_memory_format(_traced(node.args[0]))

    def batch_norm(*args: Any, **kwargs: Any) -> Tensor:
        return norm(*args, **kwargs).contiguous(memory_format=layout)

    if not _traced(node.args[0]).is_contiguous():
        node.target = batch_norm


def _keep_resizing(node: Node) -> None:
    call = inspect.signature(F.interpolate).bind(*node.args, **node.kwargs)
    call.apply_defaults()
    x, size, factor, mode, aligned, recompute, antialias = call.args
    if mode == "area":  # It is adaptive pooling.
        return
    factors = _per_axis(factor or 1, _traced(x))
    others = (_traced(n) for n in node.all_input_nodes if n is not x)
    is_known = not any(isinstance(f, Node) for f in factors) and not any(
        isinstance(other, Tensor) for other in others
    )
    options: tuple[Any, ...]
    if is_known and mode in _NEAREST_MODES:
        used = None if factor is None or recompute else list(map(float, factors))
        options = (private_ops.nearest, used, mode == "nearest-exact")
        _call_instead(node, _resize, (x, size, factors, *options), {})
    elif (
        is_known
        and mode in _LINEAR_MODES
        and not antialias
        and _traced(x).is_floating_point()
        # With any other factor, PyTorch's samples lie elsewhere than the sizes imply.
        and all(f == int(f) for f in factors)
    ):
        options = (private_ops.linear, bool(aligned))
        _call_instead(node, _resize, (x, size, factors, *options), {})
    else:
        node.target, node.args, node.kwargs = _interpolate, call.args, {}


def _per_axis(value: Any, x: Tensor) -> Sequence[Any]:
    return value if isinstance(value, Sequence) else [value] * (x.dim() - 2)


def _resize(
    x: Tensor, size: Any, factors: Sequence[float], op: Any, *options: Any
) -> Any:
    if size is None:
        size = [
            n * int(f) if f == int(f) else math.floor(n * f)
            for n, f in zip(x.shape[2:], factors, strict=True)
        ]
    return op(_as_autocast("upsample_nearest2d", x), _per_axis(size, x), *options)


def _interpolate(x: Tensor, *options: Any) -> Tensor:
    """Autocast treats all modes alike."""
    return F.interpolate(_as_autocast("upsample_nearest2d", x), *options)


def _call_instead(node: Node, function: Any, args: Sequence[Any], kwargs: Any) -> None:
    order = layouts.order_of(_traced(node))

    # Later nodes were traced for this layout.
    def sednn_op(*args: Any, **kwargs: Any) -> Tensor:
        return layouts.laid_out(function(*args, **kwargs), order)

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
