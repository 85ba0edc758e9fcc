"""Calls a region's executable: gathers its operands and allocates its results."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch._C._dynamo import guards

import sednn
from sednn.torch import eager, layouts
from sednn.torch.dynamo.checks import Verdict
from sednn.torch.dynamo.frozen import Bindings
from sednn.torch.dynamo.symbols import Origin, resolved


@dataclasses.dataclass
class Translation:
    graph: sednn.Graph | None  # None if it would have no output.
    # The argument behind each of the graph's inputs, by name. None: a random state.
    sources: dict[str, int | None]
    # The argument that holds each named size, and where.
    origins: dict[str, tuple[int, Origin]]
    # These, and `numbers`, may hold a `SizeName`.
    allocations: list[tuple[Sequence[int], Sequence[int], torch.dtype]]
    overwritten: list[int]
    numbers: list[Any]
    verdict: Verdict | None


class Program:
    """A region for one set of sizes and strides. With named sizes, `at` gives others."""

    def __init__(
        self,
        translation: Translation,
        executable: sednn.Executable,
        device: torch.device,
    ) -> None:
        self._translation = translation
        self._executable = executable
        self._device = device
        self._allocator = eager.idle_allocator(device)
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
        self._named: dict[str, int] = {}  # Empty at the sizes that it was made for.
        self._resolve(executable.graph)

    @property
    def has_named_sizes(self) -> bool:
        return bool(self._translation.origins)

    def at(self, arguments: Sequence[Any]) -> Program | None:
        """The program for their sizes, or None if its translation does not hold there."""
        translation = self._translation
        named = {
            name: origin.read(arguments[i])
            for name, (i, origin) in translation.origins.items()
        }
        try:
            graph = self._executable.graph.at(**named)
        except sednn.InvalidArgumentError:
            return None
        for port in graph.inputs:
            i = translation.sources[port.name]
            if i is not None and port.dtype != "b1":
                given = arguments[i].shape, layouts.strides_in_use(arguments[i])
                if given != (port.dims, port.strides):
                    return None
        eager.refuse_capture(self._device)
        program = object.__new__(Program)  # `copy` would go through `__reduce__`.
        vars(program).update(vars(self))
        program._named = named
        program._resolve(graph)
        return program

    def _resolve(self, graph: sednn.Graph) -> None:
        self._sizes = graph.sizes
        given = self._translation.allocations, self._translation.numbers
        results, self._numbers = resolved(given, self._sizes)
        self._allocations = [(tuple(d), tuple(s), dtype) for d, s, dtype in results]
        if verdict := self._translation.verdict:
            self._allocations.append(verdict.allocation)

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
        if self._named:
            executable = executable.at(self._named, self._allocator)
        if self._is_random:
            arguments = (*arguments, eager.random_state(device))
        operands = list(map(arguments.__getitem__, self._picks))
        for i in self._scalars:
            operands[i] = operands[i].item()
        # First, so that it gets the block that it had, and the run can be replayed.
        size = executable.workspace_size
        scratch = [((size,), (1,), torch.uint8)] if size else []
        results = _allocate(device, [*scratch, *self._allocations])
        workspace = results.pop(0) if size else None
        verdict = translation.verdict
        found = [results.pop()] if verdict else []
        operands += results
        operands += [arguments[i] for i in translation.overwritten]
        operands += found
        executable.run_or_replay(operands, workspace)
        if verdict:
            verdict.enforce(operands[-1], self._sizes)
        return [*results, *self._numbers]


def _allocate(device: torch.device, allocations: Sequence[Any]) -> list[torch.Tensor]:
    """As `torch.empty_strided`, without its parsing and dispatch, which take most of the time."""
    if device.type == "cpu":
        return list(itertools.starmap(guards._empty_strided_cpu, allocations))
    with torch.cuda.device(device.index):
        return list(itertools.starmap(guards._empty_strided_cuda, allocations))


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
