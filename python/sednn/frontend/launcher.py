"""Runs a built plan on a variant pack.

cuDNN learns some things only from the buffers that it is given, and sednn compiles
them in. Buffers that differ from what was built get a variant of the graph, once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from sednn import _native
from sednn.errors import InvalidArgumentError, UnsupportedError
from sednn.executable import Executable
from sednn.frontend import buffers
from sednn.frontend.enums import data_type
from sednn.frontend.errors import UsageError
from sednn.frontend.packs import Operands, Picker, VariantPack
from sednn.frontend.planning import Candidate, Planner
from sednn.frontend.translation import Translated

# Each is a uid, a field of its `Spec`, and that field's new value.
Changes = tuple[tuple[int, str, Any], ...]

_MOST_VARIANTS = 64
_FULL_ALIGNMENT = 16
# Longer work hides its own launch.
_MOST_MICROSECONDS_TO_REPLAY = 20


class _OwnWorkspace(int):
    """An address that keeps its memory alive, for a CUDA graph to hold."""

    memory: _native.Memory


class _Variant:
    def __init__(self, candidate: Candidate, translated: Translated) -> None:
        self.candidate = candidate
        self.translated = translated
        self.executable: Executable = candidate.build()
        self.launches = _native.Repeats(
            self.executable._native, buffers.declarations(translated)
        )
        floor = sum(piece.roofline_microseconds for piece in self.executable.pieces)
        replays = (
            self.executable.device.is_gpu and floor <= _MOST_MICROSECONDS_TO_REPLAY
        )
        self.run_again: Callable[..., None] = (
            self.launches.run if replays else self.launches.run_once
        )

    def check(self, operands: Sequence[Any], stream: int) -> None:
        try:
            self.launches.check(operands, stream)
        except InvalidArgumentError as error:
            raise UsageError(str(error)) from None


class Launcher:
    def __init__(self, planner: Planner, candidate: Candidate) -> None:
        self._planner = planner
        translated = planner.translated
        self._built = _Variant(candidate, translated)
        self._variants = _native.ExecutableCache(_MOST_VARIANTS)
        # By stream, where the script's is too small.
        self._workspaces: dict[int, _OwnWorkspace] = {}
        self.executable = self._built.executable
        self._graph = graph = Operands(translated)
        self._measured = [
            i
            for i, spec in enumerate(graph.specs)
            if i not in graph.scalars
            and graph.ports[i].aliases is None
            and (
                spec in translated.tokens
                or translated.shapes[spec].data_type is data_type.BOOLEAN
            )
        ]
        #: Repeats the last launch, on a pack with the same keys: `run(pick(pack), ...)`.
        #: Either raises before any work is queued if the pack does not suit it.
        self.pick: Picker = _unsuited
        self.run: Callable[..., None] = _unsuited

    def launch(
        self, pack: VariantPack, workspace: Any, stream: int, overrides: Changes = ()
    ) -> None:
        def run(variant: _Variant, operands: Sequence[Any], scratch: Any) -> None:
            if isinstance(scratch, _OwnWorkspace):
                _native.hold_during_capture(self._planner.device, stream, scratch)
            variant.launches.run_once(operands, scratch, stream)

        variant, changes = self._apply(run, pack, workspace, stream, overrides)
        # Such a variant refuses other buffers itself, and is no slower.
        if not self._measured and all(field == "aliases" for _, field, _ in changes):
            self.run = variant.run_again

    def record_into(
        self,
        cuda_graph: int,
        pack: VariantPack,
        workspace: Any,
        stream: int,
        update: bool,
    ) -> None:
        def record(variant: _Variant, operands: Sequence[Any], scratch: Any) -> None:
            variant.check(operands, stream)
            variant.candidate.build()
            variant.candidate.plans.record_into(
                cuda_graph, operands, scratch, update, True
            )

        self._apply(record, pack, workspace, stream, ())

    def _apply(
        self,
        action: Callable[[_Variant, Sequence[Any], Any], None],
        pack: VariantPack,
        workspace: Any,
        stream: int,
        changes: Changes,
    ) -> tuple[_Variant, Changes]:
        operands = self._operands(pack)
        if self._measured:
            changes += self._measure(operands)

        def attempt(changes: Changes) -> tuple[_Variant, Changes]:
            variant = self._variant(changes)
            if variant.translated.placements and not self._planner.device.is_gpu:
                variant.check(operands, stream)
                buffers.check_offsets(variant.translated, operands)
            action(variant, operands, self._workspace(variant, workspace, stream))
            return variant, changes

        try:
            return attempt(changes)
        except UsageError:
            raise
        except InvalidArgumentError:
            self._variant(changes).check(operands, stream)
            placement = self._placement(operands)
            if not placement:
                raise
        return attempt(changes + placement)

    def _operands(self, pack: VariantPack) -> Sequence[Any]:
        try:
            operands = self.pick(pack)
        except KeyError:
            self.pick = self._graph.picker(pack)
            operands = self.pick(pack)
        return operands

    def _measure(self, operands: Sequence[Any]) -> Changes:
        """The room in ragged tensors, and whether a BOOLEAN is a bit or a byte."""
        translated = self._planner.translated
        changes: list[tuple[int, str, Any]] = []
        for i in self._measured:
            spec, is_address = self._graph.specs[i], isinstance(operands[i], int)
            if spec in translated.tokens:
                if is_address:
                    raise UnsupportedError(
                        f"{spec} is ragged, so it needs an array: an address does not "
                        "tell how many tokens it has room for"
                    )
                tokens = buffers.tokens_in(operands[i], spec, translated.shapes[spec])
                if tokens != translated.tokens[spec]:
                    changes.append((self._graph.uids[i], "tokens", tokens))
            elif not is_address:
                is_bytewise = _native.describe(operands[i]).dtype == "bool"
                if is_bytewise != spec.is_bytewise:
                    changes.append((self._graph.uids[i], "is_bytewise", is_bytewise))
        return tuple(changes)

    def _placement(self, operands: Sequence[Any]) -> Changes:
        """Outputs that overwrite inputs, and addresses of less than full alignment."""
        changes: list[tuple[int, str, Any]] = []
        inputs: dict[int, int] = {}
        graph = self._graph
        for uid, port, operand in zip(graph.uids, graph.ports, operands, strict=True):
            if port.role == "scalar" or not (address := _address(operand)):
                continue
            if port.role == "input":
                inputs[address] = uid
            elif address in inputs and port.aliases is None:
                changes.append((uid, "aliases", inputs[address]))
            if self._planner.device.is_gpu and address % _FULL_ALIGNMENT:
                changes.append((uid, "alignment", address & -address))
        return tuple(changes)

    def _variant(self, changes: Changes) -> _Variant:
        if not changes:
            return self._built
        variant: _Variant = self._variants.get(changes, lambda: self._compile(changes))
        return variant

    def _compile(self, changes: Changes) -> _Variant:
        description = self._planner.description.copy()
        specs = {spec.uid: spec for spec in description.tensors()}
        for uid, field, value in changes:
            if uid not in specs:
                raise UsageError(f"no tensor has the uid {uid}")
            setattr(specs[uid], field, specs[value] if field == "aliases" else value)
        return _Variant(
            *self._planner.build_like(description, self._built.candidate.plan)
        )

    def _workspace(self, variant: _Variant, given: Any, stream: int) -> Any:
        """The script's, which was sized for cuDNN or for the graph as built, if it will do."""
        size, device = variant.executable.workspace_size, self._planner.device
        room = (
            self.executable.workspace_size
            if isinstance(given, int)
            else buffers.bytes_of(given)
        )
        if size <= room:
            return given
        if not device.is_gpu:
            return None  # The run brings its own.
        own = self._workspaces.get(stream)
        most = 0 if own is None else own.memory.size
        if size > most:
            memory = device.allocate(max(size, 2 * most))
            own = self._workspaces[stream] = _OwnWorkspace(memory.address)
            own.memory = memory
        return own


def _unsuited(*_: Any) -> Any:
    raise KeyError


def _address(operand: Any) -> int:
    """0 for what is no buffer."""
    if isinstance(operand, int):
        return operand
    try:
        return _native.describe(operand).address
    except InvalidArgumentError:
        return 0


def overrides_of(
    uids: Sequence[int],
    shapes: Sequence[Sequence[int]] | None,
    strides: Sequence[Sequence[int]] | None,
) -> Changes:
    if (
        shapes is None
        or strides is None
        or not len(uids) == len(shapes) == len(strides)
    ):
        raise UsageError(
            "override_shapes and override_strides need an entry for each uid"
        )
    return tuple(
        (uid, field, tuple(values))
        for uid, shape, stride in zip(uids, shapes, strides, strict=True)
        for field, values in (("dim", shape), ("stride", stride))
    )
