"""Spares the backward the zeros for results that the loss does not use.

Autograd would fill a whole tensor for each, such as a language model's logits. Told not
to, it passes None, and the backward reads one expanded zero instead.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

Function = Callable[..., Any]


def _tangents_of(module: GraphModule) -> dict[int, Any]:
    """By their positions among the inputs."""
    return {
        i: node.meta["val"]
        for i, node in enumerate(module.graph.find_nodes(op="placeholder"))
        if node.name.startswith("tangents_")
    }


class UnusedResults:
    """For one of Dynamo's graphs."""

    def __init__(self) -> None:
        self._applies = False

    def notice(self, backward: GraphModule) -> None:
        shapes = [x.shape for x in _tangents_of(backward).values()]
        are_known = all(isinstance(n, int) for shape in shapes for n in shape)
        self._applies = len(shapes) > 1 and are_known

    def around_call(self, call: Function) -> Function:
        if not self._applies:
            return call
        # It tells this graph's autograd nodes from others. With tensor subclasses, whose
        # tangents must be real, the nodes have another.
        metadata = torch._guards.TracingContext.get().fw_metadata

        def call_without_zeros(*inputs: Any) -> Any:
            results = call(*inputs)
            # Compiled autograd traces the backward itself, and needs every tangent.
            if not torch._dynamo.config.compiled_autograd:
                for result in results:
                    node = getattr(result, "grad_fn", None)
                    function = getattr(node, "_forward_cls", None)
                    if node and getattr(function, "metadata", None) is metadata:
                        node.set_materialize_grads(False)
                        break
            return results

        return call_without_zeros

    def around_backward(self, backward: GraphModule, call: Function) -> Function:
        """`call` is boxed: it takes a list of the inputs."""
        if not self._applies:
            return call
        forms = {
            i: (x.shape, x.dtype, x.device) for i, x in _tangents_of(backward).items()
        }

        def call_with_zeros(inputs: list[Any]) -> Any:
            for i, (shape, dtype, device) in forms.items():
                if inputs[i] is None:
                    zero = torch.zeros((), dtype=dtype, device=device)
                    inputs[i] = zero.expand(shape)
            return call(inputs)

        call_with_zeros._boxed_call = True  # type: ignore[attr-defined]
        return call_with_zeros
