"""A graph's candidate plans, as cudnn-frontend lists, numbers and filters them."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from sednn._native import Device, Graph, Plan, PlanFamily
from sednn.errors import UnsupportedError
from sednn.executable import WORKSPACE_SLACK, Executable
from sednn.frontend.datatypes import HALVES
from sednn.frontend.description import Description
from sednn.frontend.enums import heur_mode, knob_type
from sednn.frontend.errors import UsageError
from sednn.frontend.translation import Translated, Translation
from sednn.options import CompileOptions
from sednn.plans import Plans

_HEURISTICS: dict[heur_mode, Literal["a", "b", "fallback"]] = {
    heur_mode.A: "a",
    heur_mode.B: "b",
    heur_mode.FALLBACK: "fallback",
    heur_mode.OPENSOURCE: "a",  # Which has sednn's own kernels.
}
# Together, these lists run every graph.
_ALL_ENGINES = (_HEURISTICS[heur_mode.A], _HEURISTICS[heur_mode.FALLBACK])
# cuDNN's number for each `knob_type` after NOT_SET.
_KNOB_NUMBERS = (
    1,
    2,
    4,
    11,
    12,
    13,
    14,
    15,
    17,
    18,
    23,
    24,
    25,
    *range(27, 32),
    *range(33, 43),
)
_KNOBS = dict(zip(_KNOB_NUMBERS, list(knob_type)[1:], strict=True))
_WIDE = {"f64", "f32", "i64", "i32"}
_NO_WORK = {"constant", "reshape", "transpose", "slice", "broadcast"}


class knob:
    """The values that an engine's knob may take, with both ends."""

    def __init__(
        self, knob_type: knob_type, max_value: int, min_value: int, stride: int
    ) -> None:
        self.type = knob_type
        self.max_value, self.min_value, self.stride = max_value, min_value, stride

    def __repr__(self) -> str:
        return f"knob({self.type}, {self.max_value}, {self.min_value}, {self.stride})"


@dataclasses.dataclass(frozen=True, eq=False)
class Candidate:
    plans: Plans
    index: int | None  # None where `plans` lists none, and has only its executable.
    plan: Plan | None

    @property
    def engine(self) -> str | None:
        return self.plan.engine if self.plan else None

    @property
    def name(self) -> str:
        """cuDNN's plans have their usual names. Others start with their engine's."""
        if self.plan is None:
            return "copy"
        prefix = "" if self.plan.engine == "cudnn" else f"{self.plan.engine}:"
        return prefix + self.plan.name

    def why_barred(self) -> str | None:
        return None if self.index is None else self.plans.why_barred(self.index)

    def build(self) -> Executable:
        """Also makes it the current one of `plans`."""
        if self.index is None and self.plan is not None:
            return self.plans.executable()
        return self.plans.build(self.index)


class Planner:
    """Lists the plans of one description, or of others that differ from it a little."""

    def __init__(
        self, description: Description, device: Device, options: CompileOptions
    ) -> None:
        self.description = description
        self.translated = Translation(description).finish()
        self.device = device
        self.options = options
        self._filters: list[dict[str, Any]] = []
        self._lists: list[Plans] = []
        self._by_hand: Plans | None = None
        self._engines: dict[int, PlanFamily] | None = None

    def heuristic_plans(self, modes: Sequence[heur_mode]) -> list[Candidate]:
        heuristics = list(dict.fromkeys(_HEURISTICS[heur_mode(mode)] for mode in modes))
        try:
            plans = self._prepare({"heuristics": heuristics})
        except UnsupportedError:  # A step may have plans in only one of the lists.
            others = [name for name in _ALL_ENGINES if name not in heuristics]
            if not heuristics or not others:
                raise
            plans = self._prepare({"heuristics": heuristics + others})
        listed = [Candidate(plans, i, plan) for i, plan in enumerate(plans)]
        return _cudnn_before_cublas(listed) or [Candidate(plans, None, None)]

    def filter(self, **filters: Any) -> None:
        self._filters.append(filters)
        for plans in self._lists:
            plans.filter(**filters)

    def engines(self) -> dict[int, PlanFamily]:
        """cuDNN's engines keep their numbers, and the others follow."""
        if self._engines is None:
            families = self._hand_picked().families()
            self._engines = {f.plan.id: f for f in families if f.plan.engine == "cudnn"}
            others = (f for f in families if f.plan.engine != "cudnn")
            self._engines |= dict(enumerate(others, max(self._engines, default=-1) + 1))
        return self._engines

    def knobs(self, engine: int) -> list[knob]:
        family = self._family(engine)
        found = []
        for number, choices in family.knobs.items():
            if family.plan.engine == "cudnn" and number in _KNOBS and choices:
                low, *higher = sorted(choices)
                step = higher[0] - low if higher else 1
                found.append(knob(_KNOBS[number], max(choices), low, step))
        return found

    def plan_of(self, engine: int, knobs: Mapping[knob_type, int]) -> Candidate:
        family = self._family(engine)
        known = {k.type for k in self.knobs(engine)}
        for kind in knobs.keys() - known:
            raise UsageError(f"engine {engine} has no knob {kind}")
        numbered = {n: knobs[kind] for n, kind in _KNOBS.items() if kind in knobs}
        plans = self._hand_picked()
        if family.plan.engine != "cudnn":  # Scripts cannot name its knobs.
            wanted = (family.plan.engine, family.plan.id)
            numbered = next((p.knobs for p in plans if (p.engine, p.id) == wanted), {})
        index = plans.add(Plan(family.plan.engine, family.plan.id, numbered))
        return Candidate(plans, index, plans[index])

    def build_like(
        self, description: Description, plan: Plan | None
    ) -> tuple[Candidate, Translated]:
        """Builds another description with these options and filters, and `plan` if it can."""
        other = Planner(description, self.device, self.options)
        other._filters = self._filters
        candidates = other.heuristic_plans([heur_mode.A, heur_mode.FALLBACK])
        candidates.sort(key=lambda candidate: candidate.plan != plan)
        return candidates[first_that_builds(candidates)], other.translated

    def _family(self, engine: int) -> PlanFamily:
        if engine not in self.engines():
            raise UsageError(f"engine {engine} does not take this graph")
        return self.engines()[engine]

    def _hand_picked(self) -> Plans:
        if self._by_hand is None:
            self._by_hand = self._prepare({})
        return self._by_hand

    def _prepare(self, more: CompileOptions) -> Plans:
        options: CompileOptions = {"tuning": "off", **self.options, **more}
        if any(node.attributes.get("deterministic") for node in self.description.nodes):
            options["deterministic"] = True
        if self.device.is_gpu:
            ports = (*self.translated.inputs, *self.translated.outputs)
            options["alignment"] = min(16, *(spec.alignment for spec in ports))
        plans = self._fused(options) if self.device.is_gpu else None
        if plans is None:
            plans = Plans(self.translated.graph, self.device, **options)
        for filters in self._filters:
            plans.filter(**filters)
        self._lists.append(plans)
        return plans

    def _fused(self, options: CompileOptions) -> Plans | None:
        """The plans of the graph in 16 bits throughout, if it then is one piece.

        Scripts ask for FLOAT between 16-bit tensors, and the vendor's engines fuse only
        ops of one type. Both mean the same if the piece does not round in between.
        """
        graph = self.translated.graph
        halves = {port.dtype for port in (*graph.inputs, *graph.outputs)} & HALVES
        if len(halves) != 1:
            return None
        half = halves.pop()
        narrow = Translation(self.description, half).finish().graph
        if narrow.fingerprint() == graph.fingerprint():
            return None
        if _inner_roundings(narrow, half) > _inner_roundings(graph, half):
            return None
        try:
            plans = Plans(narrow, self.device, **options)
        except UnsupportedError:
            return None
        # Generated loops take any mix of types, and may store a value between passes.
        if not len(plans) or plans[0].engine == "fusion":
            return None
        return plans if _is_one_piece(narrow, plans) else None


def _cudnn_before_cublas(candidates: list[Candidate]) -> list[Candidate]:
    """cuDNN's heuristics rank cuBLASLt too, and scripts rely on what they put first."""
    vendors = [c for c in candidates if c.engine in ("cudnn", "cublas")]
    ordered = iter(sorted(vendors, key=lambda c: c.engine == "cublas"))
    return [next(ordered) if c in vendors else c for c in candidates]


def _inner_roundings(graph: Graph, half: str) -> int:
    """The conversions to `half` that lose something, and that do not give an output."""

    def dtype(value: int) -> str:
        return graph.type_of(value).partition("[")[0]

    outputs = {port.value for port in graph.outputs}
    return sum(
        node.op == "convert"
        and dtype(node.operands[0]) in _WIDE
        and dtype(node.results[0]) == half
        and node.results[0] not in outputs
        for node in graph.nodes
    )


def _is_one_piece(graph: Graph, plans: Plans) -> bool:
    work = "_".join(node.op for node in graph.nodes if node.op not in _NO_WORK)
    return collections.Counter(work.split("_")) <= collections.Counter(
        plans.tag(0).split("_")
    )


def build_together(candidates: Sequence[Candidate]) -> None:
    """Builds, in parallel, each list whose plans are all among the candidates."""
    for plans, count in collections.Counter(c.plans for c in candidates).items():
        if count == len(plans):
            with contextlib.suppress(UnsupportedError):
                plans.build_all()


def first_that_builds(candidates: Sequence[Candidate]) -> int:
    reasons = []
    for index, candidate in enumerate(candidates):
        try:
            candidate.build()
            return index
        except UnsupportedError as error:
            reasons.append(f"{candidate.name}: {error}")
    raise UnsupportedError(
        f"none of {len(reasons)} plans builds; " + "; ".join(reasons[:3])
    )


def most_workspace(limit: int) -> int:
    """What a plan may need for `get_workspace_size`, which adds slack, to keep to `limit`."""
    return max(limit - WORKSPACE_SLACK, 0)
