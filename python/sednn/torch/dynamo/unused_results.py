"""Spares the backward the zeros for results that the loss does not use.

Autograd would fill a whole tensor for each, such as a language model's logits. Told not
to, it passes None, and the backward reads one expanded zero instead.
"""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule

from sednn.torch.dynamo.nodes import example_of

Function = Callable[..., Any]
# The dims, type and device of tangents, by their positions among a backward's inputs.
Tangents = dict[int, tuple[torch.Size, torch.dtype, torch.device]]


def optional_tangents(backward: GraphModule) -> Tangents:
    """Those that may be None: all if there are several and their sizes are static."""
    found = {
        i: ((x := node.meta["val"]).shape, x.dtype, x.device)
        for i, node in enumerate(backward.graph.find_nodes(op="placeholder"))
        if node.name.startswith("tangents_")
    }
    are_known = all(isinstance(n, int) for dims, *_ in found.values() for n in dims)
    return found if len(found) > 1 and are_known else {}


def fill_in(inputs: list[Any], tangents: Tangents) -> None:
    for i, (dims, dtype, device) in tangents.items():
        if inputs[i] is None:
            inputs[i] = torch.zeros((), dtype=dtype, device=device).expand(dims)


def has_several(module: GraphModule) -> bool:
    """Whether Dynamo's graph has two results with gradients. Ask before it is traced."""
    examples = map(example_of, module.graph.output_node().all_input_nodes)
    return len([x for x in examples if getattr(x, "requires_grad", False)]) > 1


def without_zeros(call: Function) -> Function:
    """`call` is what AOTAutograd made of such a graph."""

    def call_without_zeros(*inputs: Any) -> Any:
        results = call(*inputs)
        # Compiled autograd traces the backward itself, and needs every tangent.
        if not torch._dynamo.config.compiled_autograd:
            for result in results:
                node = getattr(result, "grad_fn", None)
                if node and _takes_none(getattr(node, "_forward_cls", None)):
                    node.set_materialize_grads(False)
                    break
        return results

    return call_without_zeros


def _takes_none(function: Any) -> bool:
    """Whether an autograd function runs passes that fill in their own zeros."""
    forward = inspect.unwrap(getattr(function, "compiled_fw", None))  # type: ignore[arg-type]
    # The tangents of tensor subclasses must be real.
    is_plain = getattr(function, "maybe_subclass_metadata", None) is None
    return is_plain and getattr(forward, "backward_takes_none", False)
