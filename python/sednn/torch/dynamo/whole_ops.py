"""Replaces calls in Dynamo's graph before AOTAutograd can decompose them.

Attention, RMS norm, global pooling and resizing then reach sednn as one op each.
"""

import inspect
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import suggest_memory_format
from torch.fx import GraphModule, Node

from sednn.torch import functional, layouts
from sednn.torch.dynamo import flex, private_ops
from sednn.torch.dynamo.nodes import FLOATS, example_of
from sednn.torch.dynamo.rms_norm_pattern import match_rms_norm

F = torch.nn.functional

_POOLED_AXES = {
    F.adaptive_avg_pool1d: [-1],
    F.adaptive_avg_pool2d: [-2, -1],
    F.adaptive_avg_pool3d: [-3, -2, -1],
}
_EXPANDS = ("expand", "expand_as", "broadcast_to", torch.broadcast_to)
_LINEAR_MODES = ("linear", "bilinear", "trilinear")
_NEAREST_MODES = ("nearest", "nearest-exact")


def keep_whole(module: GraphModule) -> None:
    _keep_attention(module)
    graph = module.graph
    for node in list(graph.nodes):
        if node.op not in ("call_function", "call_method") or not _is_plain(node):
            continue
        if node.target is F.interpolate:
            _keep_resizing(node)
        elif not example_of(node).is_floating_point():
            continue
        elif node.target in (F.rms_norm, torch.rms_norm):
            _call_instead(node, _rms_norm, node.args, node.kwargs)
        elif _is_global_pool(node):
            axes = _POOLED_AXES[node.target]
            _call_instead(node, _global_pool, (node.args[0], axes), {})
        elif (
            node.target in (F.batch_norm, torch.batch_norm) and example_of(node).is_cpu
        ):
            _lay_out_batch_norm(node)
        elif found := match_rms_norm(node):
            x, weight, epsilon, steps = found
            _call_instead(
                node,
                functional.rms_norm,
                (x, [example_of(x).shape[-1]], weight, epsilon),
                {},
            )
            for step in sorted(steps, reverse=True):
                if not step.users:
                    graph.erase_node(step)
    module.recompile()


def _keep_attention(module: GraphModule) -> None:
    """Also inside `torch.utils.checkpoint`."""
    for node in list(module.graph.nodes):
        if flex.is_flex_attention(node):
            flex.replace_flex_attention(module, node)
        elif node.target is F.scaled_dot_product_attention and _is_plain(node):
            # With an empty result, eager reads no mask.
            if 0 not in layouts.hints(example_of(node).shape):
                _skip_expand_of_mask(node)
                _call_instead(node, functional.attention, node.args, node.kwargs)
        elif getattr(node.target, "__name__", "") == "tag_activation_checkpoint":
            _keep_attention(module.get_submodule(node.args[0].target))
    module.recompile()


def _skip_expand_of_mask(attention: Node) -> None:
    """Attention broadcasts a bias itself, and sums its gradient as it goes."""
    by_place = len(attention.args) > 3
    mask = attention.args[3] if by_place else attention.kwargs.get("attn_mask")
    while isinstance(mask, Node) and mask.target in _EXPANDS and mask.args:
        mask = mask.args[0]
    if by_place:
        attention.update_arg(3, mask)
    elif mask is not None:
        attention.update_kwarg("attn_mask", mask)


def _is_plain(node: Node) -> bool:
    """Whether it works on ordinary tensors, and gives floats or uint8."""
    result = example_of(node)
    tensors = [
        x
        for x in map(example_of, (node, *node.all_input_nodes))
        if isinstance(x, Tensor)
    ]
    return (
        isinstance(result, Tensor)
        and result.dtype in (*FLOATS, torch.uint8)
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
    sizes = (example_of(node).shape[axis] for axis in _POOLED_AXES[node.target])
    return all(isinstance(size, int) and size == 1 for size in sizes)


def _as_autocast(op: str, x: Tensor) -> Tensor:
    """Widens x if autocast runs `op` in f32, which tracing misses for some ops."""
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
    norm, layout = node.target, suggest_memory_format(example_of(node.args[0]))

    def batch_norm(*args: Any, **kwargs: Any) -> Tensor:
        return norm(*args, **kwargs).contiguous(memory_format=layout)

    if not example_of(node.args[0]).is_contiguous():
        node.target = batch_norm


def _keep_resizing(node: Node) -> None:
    call = inspect.signature(F.interpolate).bind(*node.args, **node.kwargs)
    call.apply_defaults()
    x, size, factor, mode, aligned, recompute, antialias = call.args
    if mode == "area":  # It is adaptive pooling.
        return
    factors = _per_axis(factor or 1, example_of(x))
    others = (example_of(n) for n in node.all_input_nodes if n is not x)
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
        and example_of(x).is_floating_point()
        # With a fractional factor, PyTorch samples by the factor, not by the sizes.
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
    order = layouts.order_of(example_of(node))

    # Later nodes were traced for this layout.
    def sednn_op(*args: Any, **kwargs: Any) -> Tensor:
        return layouts.laid_out(function(*args, **kwargs), order)

    node.op, node.target = "call_function", sednn_op
    node.args, node.kwargs = tuple(args), kwargs
