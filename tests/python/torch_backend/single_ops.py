"""Runs one ATen call through the backend, which is far cheaper than tracing by Dynamo."""

import operator

import torch
from torch._subclasses import FakeTensorMode
from torch.fx import GraphModule
from torch.utils._pytree import tree_map_only

from sednn.torch.dynamo.partition import stitch

aten = torch.ops.aten


def through_sednn(op, args, kwargs):
    """None if the backend leaves this call to PyTorch."""
    graph, fakes, inputs = torch.fx.Graph(), FakeTensorMode(), []

    def declare(x):
        inputs.append(x)
        node = graph.placeholder(f"x{len(inputs)}")
        node.meta["val"] = fakes.from_tensor(x)
        return node

    def call(target, args, kwargs):
        node = graph.call_function(target, args, kwargs)
        args, kwargs = torch.fx.node.map_arg((args, kwargs), lambda n: n.meta["val"])
        with fakes:
            node.meta["val"] = target(*args, **kwargs)
        return node

    args, kwargs = tree_map_only(torch.Tensor, torch.detach, (args, kwargs))
    try:
        node = call(op, *tree_map_only(torch.Tensor, declare, (args, kwargs)))
    except torch._subclasses.DynamicOutputShapeException:
        return None
    results = [node]
    if isinstance(value := node.meta["val"], list | tuple):
        indices = (i for i, x in enumerate(value) if x is not None)
        results = [call(operator.getitem, (node, i), {}) for i in indices]
    # A view is translated only for an op that reads it.
    graph.output([call(aten.clone.default, (x,), {}) for x in results])
    options = {"tuning": "off", "allow_tf32": False}
    stitched = stitch(GraphModule({}, graph), options)
    return None if stitched.fallbacks else stitched.module(list(inputs))
