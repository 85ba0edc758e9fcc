"""A region: a run of ATen nodes that becomes one sednn graph for each set of sizes."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import Node

import sednn
from sednn import _native
from sednn.builder import Value
from sednn.strides import dense_strides
from sednn.torch import eager, layouts, tangents
from sednn.torch.dynamo.nodes import mutates
from sednn.torch.dynamo.program import EmptyProgram, Program, Translation
from sednn.torch.dynamo.saving import SAVED_ORDER
from sednn.torch.dynamo.translator import Declined, Translator

_ALIGNMENT = 16
_MOST_SIZES = 64
# Only the first few sets of sizes are tuned. More suggest that sizes keep changing.
_TUNED_SIZES = 4

# A call's sizes, and whether PyTorch's switches ask for determinism and allow TF32.
_Key = tuple[tuple[Any, ...], bool, bool]


@dataclasses.dataclass
class _Layouts:
    """The programs for one set of sizes, by the strides of their arguments."""

    all: dict[Any, Program | EmptyProgram] = dataclasses.field(default_factory=dict)
    latest: Program | EmptyProgram | None = None


class Region:
    """Computes `nodes` from `inputs`.

    `exports` has the nodes that others read, and for each whether it may be stored in
    its `SAVED_ORDER` instead of with its traced strides.
    """

    def __init__(
        self,
        nodes: list[Node],
        inputs: list[Node],
        exports: Mapping[Node, bool],
        device: torch.device,
        frozen: frozenset[Node],
        options: sednn.CompileOptions,
        tf32_switches: Sequence[Any],
    ) -> None:
        self._nodes = nodes
        self._inputs = inputs
        self._exports = exports
        self._device = device
        self._frozen = frozen
        self._options = options
        self._tf32_switches = tf32_switches
        #: What `run` gives: tensors first.
        self.results = sorted(exports, key=lambda node: not _is_tensor(node))
        self._overwritten = [
            inputs.index(node.args[0]) for node in filter(mutates, nodes)
        ]
        self._numbers = [i for i, node in enumerate(inputs) if not _is_tensor(node)]
        self._resizable = [
            i
            for i, node in enumerate(inputs)
            if _is_tensor(node)
            and not all(isinstance(n, int) for n in node.meta["val"].shape)
        ]
        self._programs = _native.ExecutableCache(_MOST_SIZES)  # `_Layouts` by `_Key`.
        self._tuned: set[tuple[Any, ...]] = set()

    def run(self, *arguments: Any) -> list[Any]:
        if tangents.are_possible():
            tangents.refuse(arguments)
        sizes = (
            *[arguments[i] for i in self._numbers],
            *[arguments[i].shape for i in self._resizable],
        )
        key = (sizes, eager.is_deterministic(), self._allows_tf32())
        # Layouts seldom change, and the executable checks them faster than Python could.
        programs: _Layouts | None = self._programs.find(key)
        if programs and programs.latest:
            try:
                return programs.latest.run(arguments)
            except sednn.InvalidArgumentError:
                pass
        return self._run_new(key, arguments)

    def traced_graph(self) -> sednn.Graph | None:
        """For the sizes that it was traced with."""
        return self._translate(list(map(_as_traced, self._inputs)), self._frozen).graph

    def _allows_tf32(self) -> bool:
        for switch in self._tf32_switches:
            if switch.fp32_precision != "tf32":
                return False
        return bool(self._tf32_switches)

    def _run_new(self, key: _Key, given: Sequence[Any]) -> list[Any]:
        arguments = [x.clone() if _is_misaligned(x) else x for x in given]
        frozen = frozenset(
            node
            for node, x, own in zip(self._inputs, given, arguments, strict=True)
            if node in self._frozen and x is own and not x.is_inference()
        )
        layout = (
            frozen,
            *(x.stride() for x in arguments if isinstance(x, torch.Tensor)),
        )
        programs: _Layouts = self._programs.get(key, _Layouts)
        program = programs.all.get(layout) or self._compile(key, arguments, frozen)
        programs.all[layout] = programs.latest = program
        results = program.run(arguments)
        for i in self._overwritten:
            if arguments[i] is not given[i]:
                given[i].data.copy_(arguments[i])
        return results

    def _compile(
        self, key: _Key, arguments: Sequence[Any], frozen: frozenset[Node]
    ) -> Program | EmptyProgram:
        sizes, deterministic, allow_tf32 = key
        options: sednn.CompileOptions = {
            "alignment": _ALIGNMENT,
            "allocator": eager.idle_allocator(self._device),
            "deterministic": deterministic,
            "allow_tf32": allow_tf32,
        }
        if len(self._tuned) < _TUNED_SIZES:
            self._tuned.add(sizes)
        if sizes not in self._tuned:
            options |= {"tuning": "off", "dynamic_shapes": True}
        translation = self._translate(arguments, frozen)
        if translation.graph is None:
            return EmptyProgram(translation.numbers)
        executable = eager.compile_for(
            self._device, translation.graph, **options | self._options
        )
        return Program(translation, executable, self._device)

    def _translate(
        self, arguments: Sequence[Any], frozen: frozenset[Node]
    ) -> Translation:
        positions = {node: i for i, node in enumerate(self._inputs)}
        t = Translator(self._device, lambda node: arguments[positions[node]], frozen)
        for node in self._nodes:
            try:
                t.translate(node)
            except Declined as reason:
                raise sednn.UnsupportedError(
                    f"at these sizes, {node.target} {reason}; compile with dynamic=False"
                ) from None
        allocations, numbers, overwritten = [], [], []
        for node in self.results:
            if _is_tensor(node):
                allocations.append(self._deliver(t, node, t.values[node]))
            else:
                numbers.append(None if node.meta.get("val") is None else t.values[node])
        for node, i in zip(
            filter(mutates, self._nodes), self._overwritten, strict=True
        ):
            if (target := node.args[0].name) in t.sources:  # Unless it is empty.
                strides = layouts.hints(arguments[i].stride())
                t.output(node.name, t.values[node], strides, aliases=target)
                overwritten.append(i)
        sources = {name: positions.get(node) for name, node in t.sources.items()}
        verdict = t.checks.finish()
        graph = t.build() if allocations or overwritten or verdict else None
        return Translation(graph, sources, allocations, overwritten, numbers, verdict)

    def _deliver(
        self, t: Translator, node: Node, value: Value
    ) -> tuple[Sequence[int], Sequence[int], torch.dtype]:
        """Makes `value` an output, and returns the dims, strides and type to allocate."""
        traced, dims = node.meta["val"], value.dims
        if value.dtype == "b1":
            strides = layouts.channels_last_strides(dims)
        elif self._exports[node]:
            strides = dense_strides(dims, node.meta[SAVED_ORDER])
        elif layouts.is_packed(traced) and all(
            isinstance(n, int) for n in (*traced.shape, *traced.stride())
        ):
            strides = traced.stride()
        else:
            strides = dense_strides(dims, layouts.order_of(traced))
        t.output(node.name, value, strides)
        if value.dtype == "b1":
            return [(math.prod(dims) + 7) // 8], [1], torch.uint8
        return dims, strides, traced.dtype


def _is_tensor(node: Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def _is_misaligned(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.data_ptr() % _ALIGNMENT != 0


def _as_traced(node: Node) -> Any:
    x = node.meta["val"]
    if SAVED_ORDER not in node.meta:
        return x
    dims = layouts.hints(x.shape)
    with x.fake_mode:
        return x.new_empty_strided(dims, dense_strides(dims, node.meta[SAVED_ORDER]))
