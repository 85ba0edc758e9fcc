"""Refuses forward-mode differentiation, whose tangents sednn's ops would drop."""

from collections.abc import Iterable
from typing import Any

import torch
from torch._functorch import eager_transforms
from torch.autograd import forward_ad
from torch.fx import GraphModule


def are_possible() -> bool:
    """Whether a level of forward-mode AD is open. Cheap enough for every call."""
    return bool(forward_ad._current_level >= 0)


def are_made_in(module: GraphModule) -> bool:
    """Whether a graph of Dynamo's creates dual tensors itself."""
    names = (getattr(node.target, "__name__", "") for node in module.graph.nodes)
    return any(name.lstrip("_") in ("enter_dual_level", "make_dual") for name in names)


def refuse(arguments: Iterable[Any]) -> None:
    """Raises if any may have a tangent. `torch.func.jvp` and tracing hide theirs."""
    if eager_transforms.JVP_NESTING or any(
        isinstance(x, torch._subclasses.FakeTensor)
        or forward_ad.unpack_dual(x).tangent is not None
        for x in arguments
        if isinstance(x, torch.Tensor)
    ):
        raise NotImplementedError(
            "sednn has no forward-mode derivatives; use PyTorch's own ops for them, "
            "outside torch.compile"
        )
