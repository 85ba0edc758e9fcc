"""The `_foreach_` ops of optimizers, as one ordinary op for each tensor."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph

from sednn.torch.dynamo.nodes import mutates, origin_of

aten = torch.ops.aten

_SAME_NAME = (
    *("abs", "add", "addcdiv", "addcmul", "ceil", "clamp_max", "clamp_min", "copy"),
    *("cos", "div", "erf", "exp", "expm1", "floor", "lerp", "log", "log1p", "max"),
    *("mul", "neg", "pow", "reciprocal", "round", "rsqrt", "sigmoid", "sign", "sin"),
    *("sqrt", "sub", "tan", "tanh", "trunc"),
)
_FOR_ONE: dict[str, Callable[..., Any]] = {
    **{name: getattr(aten, name) for name in _SAME_NAME},
    "maximum": aten.clamp_min,
    "minimum": aten.clamp_max,
    "norm": lambda x, ord=2, dtype=None: aten.linalg_vector_norm(x, ord, dtype=dtype),
    "zero": aten.zeros_like,
}


def _for_each(name: str, *args: Any, **kwargs: Any) -> Any:
    """A list has an entry for each call, and all else is the same for all."""
    tensors = next(x for x in args if isinstance(x, list | tuple))
    if name in ("addcmul", "addcdiv") and len(args) == 4:
        if isinstance(args[3], torch.Tensor):  # The factors, in host memory.
            return NotImplemented
        one = functools.partial(_with_value, _FOR_ONE[name])
    else:
        one = functools.partial(_FOR_ONE[name], **kwargs)
    if any(x.is_complex() or x.layout != torch.strided for x in tensors):
        return NotImplemented
    lists = (x if isinstance(x, list | tuple) else [x] * len(tensors) for x in args)
    return [one(*call) for call in zip(*lists, strict=True)]


def _with_value(op: Callable[..., Any], *args: Any) -> Any:
    return op(*args[:-1], value=args[-1])


def _overloads(name: str) -> list[Any]:
    packet = getattr(aten, f"_foreach_{name}")
    return [getattr(packet, x) for x in packet.overloads() if not x.endswith("out")]


FOREACH = {
    overload: functools.partial(_for_each, name)
    for name in _FOR_ONE
    for overload in _overloads(name)
}


def group_by_tensor(graph: Graph) -> None:
    """Moves each of those ops down to its first reader.

    They were traced op by op. Tensor by tensor, each one's ops fuse into one loop.
    """
    end = next(n for n in graph.nodes if mutates(n) or n.op == "output")
    for node in reversed(list(graph.nodes)):
        if origin_of(node).startswith("aten._foreach_") and node.users:
            reader = min(node.users)
            if reader < end and reader is not node.next:
                reader.prepend(node)
