"""Calls a region's executable: gathers its operands and allocates its results."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch

import sednn
from sednn.torch import eager
from sednn.torch.dynamo.checks import Verdict
from sednn.torch.dynamo.frozen import Bindings


@dataclasses.dataclass
class Translation:
    graph: sednn.Graph | None  # None if it would have no output.
    # The argument behind each of the graph's inputs, by name. None: a random state.
    sources: dict[str, int | None]
    allocations: list[tuple[Sequence[int], Sequence[int], torch.dtype]]
    overwritten: list[int]
    numbers: list[Any]
    verdict: Verdict | None


class Program:
    """A region for one set of sizes and strides."""

    def __init__(
        self,
        translation: Translation,
        executable: sednn.Executable,
        device: torch.device,
    ) -> None:
        self._translation = translation
        self._executable = executable
        self._device = device
        sources = translation.sources
        inputs = executable.graph.inputs
        ports = [port for port in inputs if port.role != "weight"]
        weights = {p.name: sources[p.name] for p in inputs if p.role == "weight"}
        self._bindings = Bindings(executable, weights, device) if weights else None
        # A random state follows the arguments.
        self._picks = [
            -1 if sources[p.name] is None else sources[p.name] for p in ports
        ]
        self._scalars = [i for i, port in enumerate(ports) if port.role == "scalar"]
        self._is_random = None in sources.values()

    def __reduce__(self) -> tuple[Any, ...]:
        # The executable has the graph too.
        translation = dataclasses.replace(self._translation, graph=None)
        return _load, (translation, self._executable.serialize(), self._device)

    def run(self, arguments: Any) -> list[Any]:
        """Raises `InvalidArgumentError`, before any work, if their layouts do not match."""
        device, translation = self._device, self._translation
        executable = (
            self._bindings.bound(arguments) if self._bindings else self._executable
        )
        if self._is_random:
            arguments = (*arguments, eager.random_state(device))
        operands = list(map(arguments.__getitem__, self._picks))
        for i in self._scalars:
            operands[i] = operands[i].item()
        # First, so that it gets the block that it had, and the run can be replayed.
        size = executable.workspace_size
        workspace = eager.scratch(device, size) if size else None
        results = [
            torch.empty_strided(dims, strides, dtype=dtype, device=device)
            for dims, strides, dtype in translation.allocations
        ]
        operands += results
        operands += [arguments[i] for i in translation.overwritten]
        if verdict := translation.verdict:
            dims, dtype = verdict.allocation
            operands.append(torch.empty(dims, dtype=dtype, device=device))
        executable.run_or_replay(operands, workspace)
        if verdict:
            verdict.enforce(operands[-1])
        return results + translation.numbers


def _load(translation: Translation, data: bytes, device: torch.device) -> Program:
    executable = sednn.Executable.deserialize(data, device)
    translation.graph = executable.graph
    return Program(translation, executable, device)


@dataclasses.dataclass
class EmptyProgram:
    """A region with nothing to run: it only writes to empty tensors, or gives sizes."""

    numbers: list[Any]

    def run(self, _: Any) -> list[Any]:
        return self.numbers
