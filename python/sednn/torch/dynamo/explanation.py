"""Says what the backend makes of a model."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch

import sednn
from sednn.torch.dynamo.compiler import Compiler
from sednn.torch.dynamo.partition import Fallback, Stitched, listed


@dataclasses.dataclass
class Explanation:
    #: The ops that stay with PyTorch, in either pass.
    fallbacks: list[Fallback] = dataclasses.field(default_factory=list)
    #: sednn's graphs, which `sednn.explain` can plan for any device.
    forward: list[sednn.Graph] = dataclasses.field(default_factory=list)
    backward: list[sednn.Graph] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        counts = f"{len(self.forward)} forward and {len(self.backward)} backward"
        head = f"sednn's graphs: {counts}. Ops that stay with PyTorch: {len(self.fallbacks)}."
        return head + listed(self.fallbacks)


def explain(model: Callable[..., Any], /, *inputs: Any, **named: Any) -> Explanation:
    """Traces both passes of a call of `model`, and runs the forward one.

    A module's buffers and the random generators end as they began. Like
    `torch._dynamo.explain`, it clears Dynamo's caches.
    """
    explanation = Explanation()

    def note(stitched: Stitched, is_backward: bool) -> None:
        graphs = explanation.backward if is_backward else explanation.forward
        traced = (region.traced_graph() for region in stitched.regions)
        graphs += [graph for graph in traced if graph is not None]
        explanation.fallbacks += stitched.fallbacks

    buffers = list(model.buffers()) if isinstance(model, torch.nn.Module) else []
    copies = [buffer.clone() for buffer in buffers]
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    torch.compiler.reset()
    try:
        with torch.random.fork_rng(gpus):
            compiler = Compiler({"tuning": "off"}, observer=note)
            torch.compile(model, backend=compiler)(*inputs, **named)
    finally:
        torch.compiler.reset()
        for buffer, copy in zip(buffers, copies, strict=True):
            buffer.data.copy_(copy)
    return explanation
