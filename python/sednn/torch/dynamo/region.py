"""A region: a run of ATen nodes that becomes one sednn graph."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.utils._python_dispatch import _disable_current_modes

import sednn
from sednn import _native
from sednn.torch import eager, layouts, tangents
from sednn.torch.dynamo.nodes import is_tensor
from sednn.torch.dynamo.program import EmptyProgram, Program
from sednn.torch.dynamo.stored import StoredSubgraph
from sednn.torch.dynamo.subgraph import Subgraph

_ALIGNMENT = 16
_MOST_SIZES = 64
# A translation with named sizes may hold for only some, such as those up to 512.
_MOST_SIZED_PROGRAMS = 16
# Only the first few translations are tuned. More suggest that they keep changing.
_TUNED_SIZES = 4

# A call's sizes, and whether PyTorch's switches ask for determinism and allow TF32.
_Key = tuple[tuple[Any, ...], bool, bool]


@dataclasses.dataclass
class _Layouts:
    """The programs for one set of sizes, by the strides of their arguments."""

    all: dict[Any, Program | EmptyProgram] = dataclasses.field(default_factory=dict)
    latest: Program | EmptyProgram | None = None


class Region:
    """Runs a subgraph. It keeps no node itself, so it unpickles without them."""

    def __init__(
        self,
        subgraph: Subgraph,
        frozen: frozenset[Node],
        options: sednn.CompileOptions,
        tf32_switches: Sequence[Any],
    ) -> None:
        self.subgraph: Subgraph | StoredSubgraph = subgraph
        inputs = subgraph.inputs
        self._device = subgraph.device
        self._frozen = frozenset(i for i, node in enumerate(inputs) if node in frozen)
        self._options = options
        self._tf32_switches = tf32_switches
        self._overwritten = subgraph.overwritten
        self._numbers = [i for i, node in enumerate(inputs) if not is_tensor(node)]
        self._unnamed = [
            i
            for i in self._numbers
            if not isinstance(inputs[i].meta.get("val"), torch.SymInt)
        ]
        self._resizable = [
            i
            for i, node in enumerate(inputs)
            if is_tensor(node)
            and not all(isinstance(n, int) for n in node.meta["val"].shape)
        ]
        self._programs = _native.ExecutableCache(_MOST_SIZES)  # `_Layouts` by `_Key`.
        self._prepared: dict[tuple[_Key, Any], Program | EmptyProgram] = {}
        # Those with named sizes, the latest first, each with what else it was made for.
        self._sized: list[tuple[Any, Program]] = []
        self._tuned: set[tuple[Any, ...]] = set()

    def __getstate__(self) -> dict[str, Any]:
        prepared = [x for x in self._sized if x[1] in self._prepared.values()]
        return vars(self) | {"_programs": None, "_sized": prepared}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _programs=_native.ExecutableCache(_MOST_SIZES))

    def run(self, *arguments: Any) -> list[Any]:
        if tangents.are_possible():
            tangents.refuse(arguments)
        key = self._key_of(arguments)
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
        arguments = self.subgraph.traced_arguments()
        return self.subgraph.translate(arguments, self._frozen).graph

    def prepare(self) -> None:
        """Compiles for the traced sizes now. Only that program is pickled with it."""
        arguments = self.subgraph.traced_arguments()
        key, layout = self._key_of(arguments), _layout_of(arguments, self._frozen)
        with _disable_current_modes():
            self._prepared[key, layout] = self._compile(key, arguments, self._frozen)

    def _key_of(self, arguments: Sequence[Any]) -> _Key:
        sizes = (
            *[arguments[i] for i in self._numbers],
            *[arguments[i].shape for i in self._resizable],
        )
        return sizes, eager.is_deterministic(), self._allows_tf32()

    def _allows_tf32(self) -> bool:
        for switch in self._tf32_switches:
            if switch.fp32_precision != "tf32":
                return False
        return bool(self._tf32_switches)

    def _run_new(self, key: _Key, given: Sequence[Any]) -> list[Any]:
        arguments = [x.clone() if _is_misaligned(x) else x for x in given]
        frozen = frozenset(
            i
            for i in self._frozen
            if given[i] is arguments[i] and not given[i].is_inference()
        )
        layout = _layout_of(arguments, frozen)
        programs: _Layouts = self._programs.get(key, _Layouts)
        program = (
            programs.all.get(layout)
            or self._prepared.get((key, layout))
            or self._specialize(key, arguments, frozen)
            or self._compile(key, arguments, frozen)
        )
        programs.all[layout] = programs.latest = program
        results = program.run(arguments)
        for i in self._overwritten:
            if arguments[i] is not given[i]:
                given[i].data.copy_(arguments[i])
        return results

    def _kind_of(
        self, key: _Key, arguments: Sequence[Any], frozen: frozenset[int]
    ) -> tuple[Any, ...]:
        """All that decides a program, besides its named sizes and its layouts."""
        return key[1:], frozen, *map(arguments.__getitem__, self._unnamed)

    def _specialize(
        self, key: _Key, arguments: Sequence[Any], frozen: frozenset[int]
    ) -> Program | None:
        wanted = self._kind_of(key, arguments, frozen)
        fitted = (x.at(arguments) for kind, x in self._sized if kind == wanted)
        return next(filter(None, fitted), None)

    def _compile(
        self, key: _Key, arguments: Sequence[Any], frozen: frozenset[int]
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
        translation = self.subgraph.translate(arguments, frozen)
        if translation.graph is None:
            return EmptyProgram(translation.numbers)
        executable = eager.compile_for(
            self._device, translation.graph, **options | self._options
        )
        program = Program(translation, executable, self._device)
        if program.has_named_sizes:
            latest = self._kind_of(key, arguments, frozen), program
            self._sized = [latest, *self._sized][:_MOST_SIZED_PROGRAMS]
        return program


def _layout_of(arguments: Sequence[Any], frozen: frozenset[int]) -> tuple[Any, ...]:
    tensors = (x for x in arguments if isinstance(x, torch.Tensor))
    return frozen, *map(layouts.strides_in_use, tensors)


def _is_misaligned(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.data_ptr() % _ALIGNMENT != 0
