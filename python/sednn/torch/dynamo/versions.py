"""Lets autograd notice a write to a result whose memory the forward has saved.

`_unsafe_view` gives a tensor a version counter of its own. A backward would then read
the changed values without an error.
"""

import collections

import torch
from torch.fx import GraphModule
from torch.multiprocessing.reductions import StorageWeakRef

from sednn.torch.dynamo.nodes import example_of


def view_with_version(x: torch.Tensor, dims: list[int]) -> torch.Tensor:
    """What runs in place of `_unsafe_view`."""
    return x.view(dims).detach()


def trace_unsafe_views(module: GraphModule) -> None:
    """Puts an `_unsafe_view` on each result that is the only view of an intermediate.

    AOTAutograd would add one itself, but outside the graph, where it cannot be replaced.
    """
    graph = module.graph
    output = graph.output_node()
    ports = {
        node: x
        for node in (*graph.find_nodes(op="placeholder"), *output.all_input_nodes)
        if isinstance(x := example_of(node), torch._subclasses.FakeTensor)
        and x.layout == torch.strided
    }
    memory = {node: StorageWeakRef(x.untyped_storage()) for node, x in ports.items()}
    sharers = collections.Counter(memory.values())
    for node, x in ports.items():
        is_lone_view = x._is_view() and sharers[memory[node]] == 1
        if node.op != "placeholder" and x.requires_grad and is_lone_view:
            with graph.inserting_before(output):
                output.replace_input_with(node, graph.call_function(_fresh, (node,)))
    module.recompile()


def _fresh(x: torch.Tensor) -> torch.Tensor:
    return torch.ops.aten._unsafe_view(x, x.shape)
