"""Choosing a plan by hand."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Unpack

from sednn._native import Graph, Plan, PlanFamily
from sednn.device import DeviceLike, open_device
from sednn.executable import Executable, parse, with_slack
from sednn.options import CompileOptions, to_native


class Plans:
    """The plans of a graph's costliest piece, best guess first. The rest follow by rule.

    Weights are inputs like any other here. `operands`, `workspace`, `stream` and
    `raw` are as for `Executable.run`.
    """

    def __init__(
        self,
        graph: Graph | str,
        device: DeviceLike = "auto",
        **options: Unpack[CompileOptions],
    ) -> None:
        opened = open_device(device)
        graph = parse(graph) if isinstance(graph, str) else graph
        self._native = opened.prepare(graph, to_native(options, opened))

    @classmethod
    def deserialize(cls, data: bytes, device: DeviceLike = "auto") -> Plans:
        """From `Executable.serialize`. It lists no plans, and has its `executable`."""
        plans = cls.__new__(cls)
        plans._native = open_device(device).deserialize_plans(data)
        return plans

    def __len__(self) -> int:
        return len(self._native.plans())

    def __iter__(self) -> Iterator[Plan]:
        return iter(self._native.plans())

    def __getitem__(self, index: int) -> Plan:
        return self._native.plans()[index]

    @property
    def key(self) -> str:
        """Equal for graphs that differ only in names and uids, or in dynamic shapes."""
        return self._native.key()

    @property
    def current(self) -> int | None:
        """The plan that `build` gave last, unless a filter has barred it."""
        return self._native.current()

    def tag(self, index: int) -> str:
        """The piece's ops and the plan's name, as "conv_add_eng15_k5=1"."""
        return self._native.tag(index)

    def families(self) -> list[PlanFamily]:
        """Every engine's ids and knobs, whether or not its heuristics list them."""
        return self._native.families()

    def add(self, plan: Plan) -> int:
        """Appends a plan of one of those families, and returns its index."""
        return self._native.add(plan)

    def filter(
        self,
        select_notes: Iterable[str] = (),
        deselect_notes: Iterable[str] = (),
        deselect_names: Iterable[str] = (),
        most_workspace: int | None = None,
        most_shared_memory: int | None = None,
    ) -> None:
        """Bars plans. Filters add up, and a barred plan keeps its index."""
        lists = (select_notes, deselect_notes, deselect_names)
        select, deselect, names = (
            [s] if isinstance(s, str) else list(s) for s in lists
        )
        self._native.filter(select, deselect, names, most_workspace, most_shared_memory)

    def why_barred(self, index: int) -> str | None:
        """None unless a filter bars the plan, or it has failed to build."""
        return self._native.why_barred(index)

    def build(self, index: int | None = None) -> Executable:
        """Builds that plan, or else the first that builds, and makes it current."""
        self._native.build(index)
        return self.executable()

    def build_all(self) -> None:
        """Builds, in parallel, every plan that is not barred."""
        self._native.build_all()

    def executable(self, index: int | None = None) -> Executable:
        """Of a built plan, or else of the current one."""
        return Executable(self._native.executable(index))

    @property
    def workspace_size(self) -> int:
        """The bytes that serve every built plan, at any address."""
        return with_slack(self._native.largest_workspace_size())

    def autotune(
        self,
        operands: Sequence[Any],
        workspace: Any = None,
        stream: int | None = None,
        raw: bool = False,
    ) -> list[float]:
        """Sorts the built plans by their time on `operands`; gives the microseconds."""
        return self._native.autotune(operands, workspace, stream, raw)

    def record_into(
        self,
        cuda_graph: int,
        operands: Sequence[Any],
        workspace: Any = None,
        update: bool = False,
        raw: bool = False,
    ) -> None:
        """Fills an empty `cudaGraph_t` with the current plan, or updates one so made.

        The graph keeps the plan and `workspace` alive.
        """
        self._native.record_into(cuda_graph, operands, workspace, update, raw)
