"""Cuts an ATen graph into regions for sednn, and the nodes that PyTorch runs.

Views are rematerialized: each region that reads one, and PyTorch too, takes it again
from its base. So a view never costs a copy, and results alias as they would in eager.
"""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from sednn.options import CompileOptions
from sednn.torch import layouts
from sednn.torch.aten.products import CONVOLUTIONS, MATMULS
from sednn.torch.dynamo.attention_passes import attention_pass
from sednn.torch.dynamo.nodes import is_view, mutates, tensors_of, views_of
from sednn.torch.dynamo.region import Region
from sednn.torch.dynamo.saving import SAVED_ORDER
from sednn.torch.dynamo.stages import STARTS_STAGE
from sednn.torch.dynamo.subgraph import Subgraph
from sednn.torch.dynamo.translator import RULES, TRACED_FROZEN, why_declined
from sednn.torch.dynamo.versions import view_with_version

aten = torch.ops.aten

_ATTENTIONS = (
    torch.ops.sednn.attention.default,
    torch.ops.sednn.attention_backward.default,
    attention_pass,
    torch.ops.sednn.flex_attention.default,
    torch.ops.sednn.flex_attention_backward.default,
)


@dataclasses.dataclass(frozen=True)
class Fallback:
    """An op that stays with PyTorch."""

    op: str
    reason: str
    #: The file and line of the model that it comes from, if that is known.
    where: str

    def __str__(self) -> str:
        return f"{self.op}: {self.reason}" + (f" ({self.where})" if self.where else "")


def listed(fallbacks: Iterable[Fallback]) -> str:
    """Each on an indented line of its own, once."""
    return "".join(f"\n  {x}" for x in dict.fromkeys(fallbacks))


@dataclasses.dataclass(frozen=True)
class Stitched:
    """A graph as calls of regions and of PyTorch's ops."""

    #: Boxed: it takes a list of the inputs and empties it, so that each is freed early.
    module: GraphModule
    regions: list[Region]
    fallbacks: list[Fallback]


def stitch(
    module: GraphModule, options: CompileOptions, frozen: frozenset[Node] = frozenset()
) -> Stitched:
    for node in frozen:
        node.meta[TRACED_FROZEN] = True
    return _Partition(module).stitch(options, frozen)


def _source_of(node: Node) -> str:
    lines = map(str.strip, (node.meta.get("stack_trace") or "").splitlines())
    places = [line.removeprefix("File ") for line in lines if line.startswith("File ")]
    return places[-1] if places else ""


@dataclasses.dataclass(eq=False)
class _Group:
    """The nodes of one region."""

    device: torch.device
    # PyTorch's switches for TF32 that its f32 products follow.
    tf32_switches: set[Any] = dataclasses.field(default_factory=set)
    nodes: list[Node] = dataclasses.field(default_factory=list)


def _tf32_switches(node: Node) -> set[Any]:
    """The TF32 setting that the node follows: cuDNN's for convolutions, else matmul's."""
    if node.target not in (*CONVOLUTIONS, *MATMULS, *_ATTENTIONS):
        return set()
    x = (
        tensors_of(node)[0]
        if node.target is attention_pass
        else node.args[0].meta["val"]
    )
    if x.dtype != torch.float32 or x.device.type != "cuda":
        return set()
    is_convolution = node.target in CONVOLUTIONS
    return {torch.backends.cudnn.conv if is_convolution else torch.backends.cuda.matmul}


def _disagree(switches: set[Any]) -> bool:
    return len({switch.fp32_precision == "tf32" for switch in switches}) > 1


class _Partition:
    """Greedy: a region grows in graph order until a node needs a result of PyTorch's."""

    def __init__(self, module: GraphModule) -> None:
        self._module = module
        # The ops that stay with PyTorch, and why.
        self._declined: dict[Node, str] = {}
        self._views: set[Node] = set()
        self._owners: dict[Node, _Group] = {}
        self._steps: list[Node | _Group] = []
        self._open: _Group | None = None
        self._waiting: dict[Node, None] = {}  # To run after the open group.
        nodes = list(module.graph.nodes)
        self._has_gpu = any(x.is_cuda for node in nodes for x in tensors_of(node))
        for node in nodes:
            self._place(node)
        self._close()

    def stitch(self, options: CompileOptions, frozen: frozenset[Node]) -> Stitched:
        graph, regions = torch.fx.Graph(), []
        raw: dict[Node, Node] = {}  # As regions get it.
        shown: dict[Node, Node] = {}  # As PyTorch gets it.
        exports = self._exports()

        def show(node: Node) -> Node:
            if node in shown:
                return shown[node]
            if node not in raw:
                shown[node] = graph.node_copy(node, show)
                if node.target is aten._unsafe_view.default:
                    shown[node].target = view_with_version
            elif node.op == "placeholder" and SAVED_ORDER in node.meta:
                order = layouts.order_of(node.meta["val"])
                shown[node] = graph.call_function(layouts.laid_out, (raw[node], order))
            else:
                shown[node] = raw[node]
            return shown[node]

        box = graph.placeholder("inputs")
        for i, node in enumerate(self._module.graph.find_nodes(op="placeholder")):
            raw[node] = graph.call_function(operator.getitem, (box, i))
        graph.call_method("clear", (box,))
        for step in self._steps:
            if isinstance(step, Node):
                if step not in raw:
                    raw[step] = graph.node_copy(step, show)
                continue
            nodes, inputs = self._contents(step, exports[step])
            subgraph = Subgraph(nodes, inputs, exports[step], step.device)
            region = Region(subgraph, frozen, options, tuple(step.tf32_switches))
            regions.append(region)
            call = graph.call_function(region.run, tuple(raw[node] for node in inputs))
            for i, node in enumerate(subgraph.results):
                raw[node] = graph.call_function(operator.getitem, (call, i))
            raw.update({node: raw[node.args[0]] for node in filter(mutates, nodes)})
        fallbacks = [
            Fallback(str(node.target), reason, _source_of(node))
            for node, reason in self._declined.items()
        ]
        return Stitched(GraphModule(self._module, graph), regions, fallbacks)

    def _place(self, node: Node) -> None:
        # An event or a wait must follow the work that comes before it.
        is_event = getattr(node.target, "namespace", "") == "streams"
        if node.op == "output" or is_event or STARTS_STAGE in node.meta:
            self._close()
        sources = self._bases(node.all_input_nodes)
        if node.op != "call_function":
            self._steps.append(node)
        elif node.target is operator.getitem and node.args[0] in self._views:
            self._views.add(node)
        elif node.target is operator.getitem and node.args[0] in self._owners:
            self._join(node, self._owners[node.args[0]])
        elif node.target is operator.getitem or not self._has_work(node):
            self._place_bookkeeping(node, sources)
        elif reason := why_declined(node) or self._why_not_stored(node):
            self._declined[node] = reason
            self._leave(node, sources, in_order=True)
        elif is_view(node):
            self._views.add(node)
        else:
            self._take(node, sources)

    def _has_work(self, node: Node) -> bool:
        """False for sizes, and for the CPU scalars that stand for floats in a GPU's graph."""
        return mutates(node) or any(
            x.dim() > 0 or x.is_cuda or not self._has_gpu for x in tensors_of(node)
        )

    def _place_bookkeeping(self, node: Node, sources: set[Node]) -> None:
        """A size joins the region that makes its tensor, which then need not be stored."""
        value = node.meta.get("val")
        is_size = (
            isinstance(value, (int, *layouts.SYMBOLS))
            and layouts.hint(value) is not None
            and (node.target in RULES or not hasattr(node.target, "_schema"))
        )
        ready = not any(source in self._waiting for source in sources)
        if self._open and is_size and ready and self._reads_open(sources):
            self._join(node, self._open)
        else:
            self._leave(node, sources, in_order=value is None)

    def _why_not_stored(self, node: Node) -> str | None:
        """Why a region cannot make this write, or give the result's strides."""
        if not mutates(node):
            dense = is_view(node) or all(map(layouts.is_dense, tensors_of(node)))
            return None if dense or self._is_inner(node) else "gives a tensor with gaps"
        target = node.args[0]
        if target.op != "placeholder" or not layouts.is_packed(target.meta["val"]):
            return "writes to a part of a tensor"
        if any(
            alias in self._declined
            or any(user > node and user.op != "output" for user in alias.users)
            for alias in views_of(target)
        ):
            return "writes to a tensor that is still in use"
        return None

    def _is_inner(self, node: Node) -> bool:
        """Whether only regions read it, so that its strides do not matter."""
        return all(
            user.op != "output"
            and not (why_declined(user) or self._why_not_stored(user))
            for view in views_of(node)
            for user in view.users
        )

    def _take(self, node: Node, sources: set[Node]) -> None:
        device, switches = tensors_of(node)[0].device, _tf32_switches(node)
        if mutates(node):
            sources = sources.union(*(alias.users for alias in views_of(node.args[0])))
        if self._open and (
            any(source in self._waiting for source in sources)
            or self._open.device != device
            or _disagree(self._open.tf32_switches | switches)
        ):
            self._close()
        self._open = self._open or _Group(device)
        self._open.tf32_switches |= switches
        self._join(node, self._open)

    def _join(self, node: Node, group: _Group) -> None:
        group.nodes.append(node)
        self._owners[node] = group

    def _reads_open(self, sources: set[Node]) -> bool:
        return any(self._owners.get(source, False) is self._open for source in sources)

    def _leave(self, node: Node, sources: set[Node], in_order: bool) -> None:
        """PyTorch runs the node before the open group if it can, and else after it."""
        if mutates(node):
            self._close()
        if (
            self._reads_open(sources)
            or any(source in self._waiting for source in sources)
            or (in_order and self._waiting)
        ):
            self._waiting[node] = None
        else:
            self._steps.append(node)

    def _close(self) -> None:
        self._steps += [self._open] if self._open else []
        self._steps += self._waiting
        self._open, self._waiting = None, {}

    def _with_views(self, nodes: Iterable[Node]) -> set[Node]:
        """These nodes and, for each view, its chain of operands down to the base."""
        found, pending = set(), list(nodes)
        while pending:
            node = pending.pop()
            if node not in found:
                found.add(node)
                pending += node.all_input_nodes if node in self._views else []
        return found

    def _bases(self, nodes: Iterable[Node]) -> set[Node]:
        return {node for node in self._with_views(nodes) if node not in self._views}

    def _contents(
        self, group: _Group, exports: Iterable[Node]
    ) -> tuple[list[Node], list[Node]]:
        """What a region computes, and what it is given."""
        sources = [source for node in group.nodes for source in node.all_input_nodes]
        reached = self._with_views([*group.nodes, *sources, *exports])
        own = {n for n in reached if n in self._views or self._owners.get(n) is group}
        return sorted(own), sorted(reached - own)

    def _exports(self) -> dict[_Group, dict[Node, bool]]:
        """Each group's results that others read, and whether `SAVED_ORDER` may apply."""
        groups = [step for step in self._steps if isinstance(step, _Group)]
        passed = {node for group in groups for node in self._contents(group, ())[1]}
        theirs = {step for step in self._steps if isinstance(step, Node)}
        read = {node for step in theirs for node in step.all_input_nodes}
        needed = passed | self._bases(read)
        exports: dict[_Group, dict[Node, bool]] = {group: {} for group in groups}
        for node in sorted(needed & self._owners.keys()):
            if mutates(node):
                continue
            group = self._owners[node]
            shown = [view for view in views_of(node) if view in read]
            alone = node not in passed and len(shown) == 1
            if alone and self._can_stand_for(shown[0], node):
                node = shown[0]
            is_saved = SAVED_ORDER in node.meta and shown in ([], [node])
            is_hidden = all(u.op == "output" or u not in theirs for u in node.users)
            exports[group][node] = is_saved and is_hidden
        return exports

    def _can_stand_for(self, view: Node, base: Node) -> bool:
        """Whether the region can return the view for its base, saving PyTorch's view ops."""
        value = view.meta["val"]
        return (
            view in self._views
            and isinstance(value, torch.Tensor)
            and layouts.is_dense(value)
            and all(n is base or n.op == "placeholder" for n in self._bases([view]))
        )
