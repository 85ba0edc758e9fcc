"""Runs a graph on a benchmark's tensors."""

import time
from typing import Unpack

import torch

import sednn
from benchmarks.harness.workload import Tensors
from sednn.dtypes import FRAMEWORK_NAMES


def _as_port(tensor: torch.Tensor, port: sednn.Port) -> torch.Tensor:
    """The tensor's memory, as the port sees it. A peer may want other dims."""
    memory = tensor.new_empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())
    memory = memory[tensor.storage_offset() * tensor.itemsize :][: port.nbytes]
    if port.dtype not in FRAMEWORK_NAMES:
        return memory
    dtype = getattr(torch, FRAMEWORK_NAMES[port.dtype])
    return memory.view(dtype).as_strided(port.dims, port.strides)


class Recorded:
    """A graph that is tuned, bound and recorded. Calling it replays it."""

    def __init__(
        self, graph: str, tensors: Tensors, **options: Unpack[sednn.CompileOptions]
    ) -> None:
        options.setdefault("cache_directory", "")
        began = time.monotonic()
        device = sednn.open_device(next(iter(tensors.values())).device)
        opened = time.monotonic()
        self.executable = sednn.compile(graph, device, **options)
        compiled = time.monotonic()
        ports = self.executable.graph.inputs + self.executable.graph.outputs
        given = {p: _as_port(tensors[p.name], p) for p in ports}
        weights, inputs, outputs = (
            {p.name: x for p, x in given.items() if p.role == role}
            for role in ("weight", "input", "output")
        )
        self._replay = self.executable.bind(weights).record(
            *inputs.values(), out=outputs
        )
        self.stages = (
            f"libraries {opened - began:.3f}, compile {compiled - opened:.3f}, "
            f"bind and record {time.monotonic() - compiled:.3f}"
        )

    def __call__(self) -> None:
        self._replay()
