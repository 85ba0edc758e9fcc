"""`pygraph`: its staged build, its execution and its saved forms."""

from collections.abc import Mapping, Sequence
from typing import Any

from sednn import _native
from sednn._native import KernelCache, Tensor, knob, to_data_type
from sednn.errors import InvalidArgumentError
from sednn.executable import Executable
from sednn.frontend import handles
from sednn.frontend.errors import UsageError
from sednn.frontend.launcher import Launcher, VariantPack
from sednn.frontend.nodes.attention import AttentionNodes
from sednn.frontend.nodes.block_scales import BlockScaleNodes
from sednn.frontend.nodes.norms import NormNodes
from sednn.frontend.nodes.pointwise import PointwiseNodes
from sednn.frontend.nodes.products import ProductNodes
from sednn.frontend.nodes.shapes import ShapeNodes
from sednn.frontend.recorder import NOT_SET, DataTypeLike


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
        self._staged = _native.StagedGraph(
            name,
            to_data_type(io_data_type),
            to_data_type(intermediate_data_type),
            to_data_type(compute_data_type),
            sm_count or 0,
            -1 if sm_version is None else sm_version,
            bool(is_dynamic_shape_enabled or is_override_shape_enabled),
            kernel_cache,
        )
        self._attach(handle, device_property)
        self._launchers: dict[int, Launcher] = {}  # By the id of the library's.
        self._launcher: Launcher | None = None  # The current plan's, once it has run.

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
        self._staged.set_device(self._device)

    def validate(self) -> None:
        """Checks the graph, and infers the types, dims and strides that are unset."""
        self._staged.validate()

    def build_operation_graph(self) -> None:
        """Assigns the uids that are unset."""
        self._launchers.clear()
        self._replanned().build_operation_graph()

    def create_execution_plans(self, modes: Sequence[_native.heur_mode], /) -> None:
        """Appends the plans of these heuristics, from all of sednn's engines."""
        self._staged.create_plans(modes)

    def check_support(self) -> None:
        """Raises `cudnnGraphNotSupportedError` if the filters bar every plan."""
        self._staged.check_support()

    def build_plans(
        self,
        policy: _native.build_plan_policy = _native.build_plan_policy.HEURISTICS_CHOICE,
    ) -> None:
        """Makes the first plan that builds the current one."""
        self._replanned().build_plans(policy)

    def build_plan_at_index(self, index: int) -> None:
        """Makes it the current plan."""
        self._replanned().build_plan(index)

    def build(self, modes: Sequence[_native.heur_mode] | None = None, /) -> None:
        """All stages, or without `modes`, those up to `build_operation_graph`."""
        self.build_operation_graph()
        if modes is not None:
            self.create_execution_plans(modes)
            self.build_plans()

    def get_execution_plan_count(self) -> int:
        """Of candidates, whether they are built or not."""
        return self._staged.plan_count()

    def get_plan_name_at_index(self, index: int) -> str:
        return self._staged.plan_name(index)

    def get_behavior_notes(self) -> list[_native.behavior_note]:
        return self._staged.behavior_notes(None)

    def get_behavior_notes_for_plan_at_index(
        self, index: int, /
    ) -> list[_native.behavior_note]:
        return self._staged.behavior_notes(index)

    def get_engine_count(self) -> int:
        """One more than the last engine's number. Not every number takes this graph."""
        return self._staged.engine_count()

    def get_knobs_for_engine(self, engine: int, /) -> list[knob]:
        return self._staged.knobs(engine)

    def create_execution_plan(
        self, engine: int, knobs: Mapping[_native.knob_type, int], /
    ) -> None:
        self._staged.create_plan(engine, dict(knobs))

    def select_numeric_notes(self, notes: Sequence[_native.numerical_note], /) -> None:
        self._replanned().filter_numeric_notes(notes, True)

    def deselect_numeric_notes(
        self, notes: Sequence[_native.numerical_note], /
    ) -> None:
        self._replanned().filter_numeric_notes(notes, False)

    def select_behavior_notes(self, notes: Sequence[_native.behavior_note], /) -> None:
        self._replanned().filter_behavior_notes(notes, True)

    def deselect_behavior_notes(
        self, notes: Sequence[_native.behavior_note], /
    ) -> None:
        self._replanned().filter_behavior_notes(notes, False)

    def deselect_engines(self, names: Sequence[str], /) -> None:
        """Bars the plans whose names hold any of these."""
        self._replanned().filter_names([names] if isinstance(names, str) else names)

    def deselect_workspace_greater_than(self, size: int, /) -> None:
        self._replanned().filter_workspace(size)

    def get_workspace_size(self) -> int:
        return self.executable().workspace_size

    def get_workspace_size_plan_at_index(self, index: int) -> int:
        return self.executable(index).workspace_size

    def executable(self, index: int | None = None) -> Executable:
        """sednn's own, for `explain`: of that plan, or else of the current one."""
        return self._built(index).executable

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
        if launcher is None:
            launcher = self._launcher = self._built(None)
        elif override_uids is None:
            try:
                stream = self._streams[handle or self._handle]
                return launcher.run(
                    launcher.pick(tensor_to_device_buffer), workspace, stream
                )
            except (KeyError, InvalidArgumentError):
                pass  # Nothing has been queued. The full path adapts, or names the fault.
        overrides = (override_uids, override_shapes, override_strides)
        self._launch(launcher, tensor_to_device_buffer, workspace, handle, overrides)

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
        overrides = (override_uids, override_shapes, override_strides)
        launcher = self._built(index)
        self._launch(launcher, tensor_to_device_buffer, workspace, handle, overrides)

    def populate_cuda_graph(
        self, handle: int, variant_pack: VariantPack, workspace: Any, cuda_graph: int, /
    ) -> None:
        """Fills an empty `cudaGraph_t` with the current plan."""
        self._record(handle, variant_pack, workspace, cuda_graph, False)

    def update_cuda_graph(
        self, handle: int, variant_pack: VariantPack, workspace: Any, cuda_graph: int, /
    ) -> None:
        """Gives other buffers to a graph that `populate_cuda_graph` filled."""
        self._record(handle, variant_pack, workspace, cuda_graph, True)

    def query_tensor_attributes_of_uid(self, uid: int) -> Tensor:
        """A copy of that tensor."""
        return self._staged.query_tensor(uid)

    def key(self) -> int:
        """A hash of all but the names, and with dynamic shapes, the dims and strides."""
        return self._staged.key()

    def serialize(self) -> list[int]:
        """The bytes of the graph and its current plan, with the compiled kernels."""
        return list(self._staged.serialize())

    def deserialize(self, handle_: Any = None, pyobj: Any = None) -> None:
        """Takes `(data)` or `(handle, data)`, and replaces this graph.

        The bytes of `serialize` are ready to run; trust them as you would a program.
        The JSON of `repr` has to be built.
        """
        handle, data = (None, handle_) if pyobj is None else (handle_, pyobj)
        if handle is not None:
            self._attach(handle)
        self._launchers.clear()
        if isinstance(data, str):
            self._replanned().parse(data)
        else:
            self._replanned().deserialize(bytes(data))

    def __repr__(self) -> str:
        return self._staged.print()

    def _replanned(self) -> _native.StagedGraph:
        """For a call that may change the current plan."""
        self._launcher = None
        return self._staged

    def _built(self, index: int | None) -> Launcher:
        native = self._staged.built(index)
        if native.id not in self._launchers:
            self._launchers[native.id] = Launcher(native)
        return self._launchers[native.id]

    def _launch(
        self,
        launcher: Launcher,
        pack: VariantPack,
        workspace: Any,
        handle: int | None,
        overrides: Sequence[Any],
    ) -> None:
        lists = [(given or ()) if overrides[0] else () for given in overrides]
        stream, operands = self._stream(handle), launcher.operands(pack)
        again = launcher.native.launch(operands, workspace, stream, *lists)
        launcher.run = again or launcher.run

    def _record(
        self, handle: int, pack: VariantPack, workspace: Any, graph: int, update: bool
    ) -> None:
        launcher = self._built(None)
        stream, operands = self._stream(handle), launcher.operands(pack)
        launcher.native.record_into(operands, workspace, stream, graph, update)

    def _stream(self, handle: int | None) -> int:
        handle = handle or self._handle
        if handle is not None and handle not in self._streams:
            other = handles.device_of(handle).label
            raise UsageError(
                f"the handle is on {other}, but the graph is for {self._device.label}"
            )
        return self._streams[handle]
