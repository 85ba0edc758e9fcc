"""`pygraph`: its staged build, its execution and its saved forms."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from sednn._native import Plan
from sednn.errors import InvalidArgumentError, UnsupportedError
from sednn.executable import Executable
from sednn.frontend import enums, handles, log
from sednn.frontend.datatypes import DataTypeLike, to_data_type
from sednn.frontend.description import Description
from sednn.frontend.errors import UsageError
from sednn.frontend.kernel_cache import KernelCache
from sednn.frontend.launcher import Launcher, overrides_of
from sednn.frontend.nodes.attention import AttentionNodes
from sednn.frontend.nodes.block_scales import BlockScaleNodes
from sednn.frontend.nodes.norms import NormNodes
from sednn.frontend.nodes.pointwise import PointwiseNodes
from sednn.frontend.nodes.products import ProductNodes
from sednn.frontend.nodes.shapes import ShapeNodes
from sednn.frontend.packs import VariantPack
from sednn.frontend.planning import (
    Candidate,
    Planner,
    build_together,
    first_that_builds,
    knob,
    most_workspace,
)
from sednn.frontend.recorder import NOT_SET
from sednn.frontend.tensors import Tensor
from sednn.frontend.translation import Translation
from sednn.options import CompileOptions
from sednn.plans import Plans

_OLDEST_GPU = 80
_MAGIC = b"sednn.frontend"
_DEFAULT_MODES = (enums.heur_mode.A, enums.heur_mode.FALLBACK)


class pygraph(
    PointwiseNodes, ShapeNodes, ProductNodes, NormNodes, BlockScaleNodes, AttentionNodes
):
    """Add tensors and nodes, mark results with `set_output`, `build`, and `execute`.

    `build_operation_graph` takes a copy, so later changes need it to be called again.
    Each stage runs those before it that the script has skipped.
    """

    def __init__(
        self,
        name: str = "test_graph",
        io_data_type: DataTypeLike = NOT_SET,
        intermediate_data_type: DataTypeLike = NOT_SET,
        compute_data_type: DataTypeLike = NOT_SET,
        handle: int | None = None,
        sm_count: int | None = None,
        sm_version: int | None = None,
        kernel_cache: KernelCache | None = None,
        device_property: handles.DeviceProperties | None = None,
        is_dynamic_shape_enabled: bool = False,
        is_override_shape_enabled: bool = False,
    ) -> None:
        if sm_version is not None and 0 <= sm_version < _OLDEST_GPU:
            raise UnsupportedError(f"sednn needs sm_{_OLDEST_GPU}, got {sm_version}")
        self._description = Description(
            name,
            to_data_type(io_data_type),
            to_data_type(intermediate_data_type),
            to_data_type(compute_data_type),
        )
        self._callbacks = []
        self._attach(handle, device_property)
        self._options: CompileOptions = {}
        if sm_count is not None and sm_count > 0:
            self._options["sm_count"] = sm_count
        if is_dynamic_shape_enabled or is_override_shape_enabled or kernel_cache:
            self._options["dynamic_shapes"] = True
        self._kernel_cache = kernel_cache
        if kernel_cache and not device_property:
            kernel_cache._load(self._device)
        self._start(None)

    def _attach(
        self, handle: int | None, properties: handles.DeviceProperties | None = None
    ) -> None:
        if properties:
            self._device, handle = properties.device, None
        elif handle is None:
            self._device = handles.current_device()
        else:
            self._device = handles.device_of(handle)
        self._handle = handle
        self._streams = handles.streams_on(self._device)

    def _start(self, planner: Planner | None) -> None:
        self._planner = planner
        self._candidates: list[Candidate] = []
        self._launchers: dict[int, Launcher] = {}
        self._current: int | None = None
        self._launcher: Launcher | None = None

    def validate(self) -> None:
        """Checks the graph, and infers the types, dims and strides that are unset."""
        for spec, shape in Translation(self._described()).finish().shapes.items():
            spec.inferred = shape

    def build_operation_graph(self) -> None:
        """Assigns the uids that are unset."""
        description = self._described()
        log.write(lambda: log.line_of(description))
        planner = Planner(description.copy(), self._device, self._options)
        shapes = {s.uid: shape for s, shape in planner.translated.shapes.items()}
        for spec, uid in description.uids().items():
            spec.uid, spec.inferred = uid, shapes.get(uid, spec.inferred)
        self._start(planner)

    def create_execution_plans(self, modes: Sequence[enums.heur_mode], /) -> None:
        """Appends the plans of these heuristics, from all of sednn's engines."""
        self._candidates += self._planned().heuristic_plans(modes)

    def check_support(self) -> None:
        """Raises `cudnnGraphNotSupportedError` if the filters bar every plan."""
        reasons = [candidate.why_barred() for candidate in self._listed()]
        if all(reasons):
            raise UnsupportedError(f"all {len(reasons)} plans are barred; {reasons[0]}")

    def build_plans(
        self,
        policy: enums.build_plan_policy = enums.build_plan_policy.HEURISTICS_CHOICE,
    ) -> None:
        """Makes the first plan that builds the current one."""
        candidates = self._listed()
        if enums.build_plan_policy(policy) is enums.build_plan_policy.ALL:
            build_together(candidates)
            for index in range(len(candidates)):
                with contextlib.suppress(UnsupportedError):
                    self.build_plan_at_index(index)
        self.build_plan_at_index(first_that_builds(candidates))

    def build_plan_at_index(self, index: int) -> None:
        """Makes it the current plan."""
        candidate = self._candidate(index)
        executable = candidate.build()
        if index not in self._launchers:
            self._launchers[index] = Launcher(self._planned(), candidate)
            log.write(executable.explain)
        if self._kernel_cache:
            self._kernel_cache._keep(candidate.plans.key, executable)
        self._current, self._launcher = index, self._launchers[index]

    def build(self, modes: Sequence[enums.heur_mode] | None = None, /) -> None:
        """All stages, or without `modes`, those up to `build_operation_graph`."""
        self.build_operation_graph()
        if modes is not None:
            self.create_execution_plans(modes)
            self.build_plans()

    def get_execution_plan_count(self) -> int:
        """Of candidates, whether they are built or not."""
        return len(self._candidates)

    def get_plan_name_at_index(self, index: int) -> str:
        return self._candidate(index).name

    def get_behavior_notes(self) -> list[enums.behavior_note]:
        return self.get_behavior_notes_for_plan_at_index(self._built(None))

    def get_behavior_notes_for_plan_at_index(
        self, index: int, /
    ) -> list[enums.behavior_note]:
        plan = self._candidate(index).plan
        return [
            note for note in enums.behavior_note if plan and note.name in plan.notes
        ]

    def get_engine_count(self) -> int:
        """One more than the last engine's number. Not every number takes this graph."""
        return max(self._planned().engines(), default=-1) + 1

    def get_knobs_for_engine(self, engine: int, /) -> list[knob]:
        return self._planned().knobs(engine)

    def create_execution_plan(
        self, engine: int, knobs: Mapping[enums.knob_type, int], /
    ) -> None:
        self._candidates.append(self._planned().plan_of(engine, knobs))

    def select_numeric_notes(self, notes: Sequence[enums.numerical_note], /) -> None:
        self._filter(select_notes=[note.name for note in notes])

    def deselect_numeric_notes(self, notes: Sequence[enums.numerical_note], /) -> None:
        self._filter(deselect_notes=[note.name for note in notes])

    def select_behavior_notes(self, notes: Sequence[enums.behavior_note], /) -> None:
        self._filter(select_notes=[note.name for note in notes])

    def deselect_behavior_notes(self, notes: Sequence[enums.behavior_note], /) -> None:
        self._filter(deselect_notes=[note.name for note in notes])

    def deselect_engines(self, names: Sequence[str], /) -> None:
        """Bars the plans whose names hold any of these."""
        self._filter(deselect_names=names)

    def deselect_workspace_greater_than(self, size: int, /) -> None:
        self._filter(most_workspace=most_workspace(size))

    def get_workspace_size(self) -> int:
        return self.executable().workspace_size

    def get_workspace_size_plan_at_index(self, index: int) -> int:
        return self.executable(index).workspace_size

    def executable(self, index: int | None = None) -> Executable:
        """sednn's own, for `explain`: of that plan, or else of the current one."""
        return self._launchers[self._built(index)].executable

    def execute(
        self,
        tensor_to_device_buffer: VariantPack,
        workspace: Any,
        handle: int | None = None,
        override_uids: Sequence[int] | None = None,
        override_shapes: Sequence[Sequence[int]] | None = None,
        override_strides: Sequence[Sequence[int]] | None = None,
    ) -> None:
        """Queues the current plan on the handle's stream. On the host, it also waits.

        Keys are tensors or uids, and buffers arrays or addresses. An array is refused
        if its type or strides contradict the tensor's. Plain bytes never do.
        """
        launcher = self._launcher
        if launcher is not None and override_uids is None:
            try:
                stream = self._streams[handle or self._handle]
                return launcher.run(
                    launcher.pick(tensor_to_device_buffer), workspace, stream
                )
            except (KeyError, InvalidArgumentError):
                pass  # Nothing has been queued. The full path adapts, or names the fault.
        self.execute_plan_at_index(
            tensor_to_device_buffer,
            workspace,
            self._built(None),
            handle,
            override_uids,
            override_shapes,
            override_strides,
        )

    def execute_plan_at_index(
        self,
        tensor_to_device_buffer: VariantPack,
        workspace: Any,
        index: int,
        handle: int | None = None,
        override_uids: Sequence[int] | None = None,
        override_shapes: Sequence[Sequence[int]] | None = None,
        override_strides: Sequence[Sequence[int]] | None = None,
    ) -> None:
        overrides = (
            overrides_of(override_uids, override_shapes, override_strides)
            if override_uids
            else ()
        )
        launcher = self._launchers[self._built(index)]
        launcher.launch(
            tensor_to_device_buffer, workspace, self._stream(handle), overrides
        )

    def populate_cuda_graph(
        self, handle: int, variant_pack: VariantPack, workspace: Any, cuda_graph: int, /
    ) -> None:
        """Fills an empty `cudaGraph_t` with the current plan."""
        launcher = self._launchers[self._built(None)]
        launcher.record_into(
            cuda_graph, variant_pack, workspace, self._stream(handle), False
        )

    def update_cuda_graph(
        self, handle: int, variant_pack: VariantPack, workspace: Any, cuda_graph: int, /
    ) -> None:
        """Gives other buffers to a graph that `populate_cuda_graph` filled."""
        launcher = self._launchers[self._built(None)]
        launcher.record_into(
            cuda_graph, variant_pack, workspace, self._stream(handle), True
        )

    def query_tensor_attributes_of_uid(self, uid: int) -> Tensor:
        """A copy of that tensor."""
        for spec in self._described().tensors():
            if spec.uid == uid:
                return self.tensor_like(Tensor(spec), spec.name).set_uid(uid)
        raise UsageError(f"no tensor has the uid {uid}")

    def key(self) -> int:
        """A hash of all but the names, and with dynamic shapes, the dims and strides."""
        return self._described().key(with_shapes="dynamic_shapes" not in self._options)

    def serialize(self) -> list[int]:
        """The bytes of the graph and its current plan, with the compiled kernels."""
        plan = self._candidates[self._built(None)].plan
        header = {
            "graph": self._planned().description.to_data(),
            "options": self._options,
            "plan": plan and plan.to_json(),
        }
        parts = (_MAGIC, json.dumps(header).encode(), self.executable().serialize())
        return list(b"\n".join(parts))

    def deserialize(self, handle_: Any = None, pyobj: Any = None) -> None:
        """Takes `(data)` or `(handle, data)`, and replaces this graph.

        The bytes of `serialize` are ready to run; trust them as you would a program.
        The JSON of `repr` has to be built.
        """
        handle, data = (None, handle_) if pyobj is None else (handle_, pyobj)
        if handle is not None:
            self._attach(handle)
        if isinstance(data, str):
            self._description, self._callbacks = Description.from_data(_parse(data)), []
            return self._start(None)
        parts = bytes(data).split(b"\n", 2)
        if len(parts) != 3 or parts[0] != _MAGIC:
            raise UsageError("these bytes are not from sednn.frontend's serialize")
        header = _parse(parts[1])
        description = Description.from_data(header.get("graph"))
        plans = Plans.deserialize(parts[2], self._device)
        self._description, self._callbacks = description, []
        self._options = header["options"]
        self.build_operation_graph()
        plan = Plan.from_json(header["plan"]) if header["plan"] else None
        self._candidates = [Candidate(plans, None, plan)]
        self.build_plan_at_index(0)

    def __repr__(self) -> str:
        return json.dumps(self._described().to_data(), indent=4)

    def _planned(self) -> Planner:
        if self._planner is None:
            self.build_operation_graph()
        assert self._planner
        return self._planner

    def _listed(self) -> list[Candidate]:
        if not self._candidates:
            self.create_execution_plans(_DEFAULT_MODES)
        return self._candidates

    def _candidate(self, index: int) -> Candidate:
        count = len(self._listed())
        if not 0 <= index < count:
            raise UsageError(f"there is no plan {index}: the graph has {count}")
        return self._candidates[index]

    def _built(self, index: int | None) -> int:
        """That index, or the current plan's, if the plan can run."""
        index = self._current if index is None else index
        if index is None:
            raise UsageError("no plan is current; call build or build_plans")
        if index not in self._launchers:
            reason = self._candidate(index).why_barred() or "call build_plan_at_index"
            raise UsageError(f"plan {index} is not built: {reason}")
        return index

    def _filter(self, **filters: Any) -> None:
        self._planned().filter(**filters)
        for index in list(self._launchers):
            if self._candidates[index].why_barred():
                del self._launchers[index]
        if self._current not in self._launchers:
            self._current = self._launcher = None

    def _stream(self, handle: int | None) -> int:
        handle = handle or self._handle
        if handle is not None and handle not in self._streams:
            other = handles.device_of(handle).label
            raise UsageError(
                f"the handle is on {other}, but the graph is for {self._device.label}"
            )
        return self._streams[handle]


def _parse(text: str | bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (TypeError, ValueError) as error:
        raise UsageError(f"this is no graph of sednn.frontend: {error}") from None
