"""An op that stands for one pass of a spelled-out attention, and its translation.

The core fuses a backward only beside its forward. So the backward's op holds the nodes
of both, and tells the core to read o and lse from what the forward's op saved.
"""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node

from sednn.builder import Value
from sednn.size import Size
from sednn.torch.dynamo.nodes import tensors_of
from sednn.torch.dynamo.translator import Translator, accumulator, translates

# A key of `node.meta`, for the op's `Pass`.
PASS = "sednn_attention_pass"

_library = torch.library.Library("sednn_private", "FRAGMENT")
# `name` keeps PyTorch from merging two attentions that have the same operands.
_library.define(
    "attention_pass(Tensor[] tensors, Scalar[] numbers, Tensor? state, Tensor[] saved, "
    "str name) -> Tensor[]"
)
attention_pass = torch.ops.sednn_private.attention_pass.default


@dataclasses.dataclass(frozen=True)
class Pass:
    """Copies of the nodes that the op stands for."""

    inputs: list[Node]
    nodes: list[Node]
    #: The forward's result, then any gradients.
    outputs: list[Node]
    softmax: Node

    @staticmethod
    def of(
        inputs: Sequence[Node],
        nodes: Sequence[Node],
        outputs: Sequence[Node],
        softmax: Node,
    ) -> "Pass":
        graph = torch.fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in inputs}
        for node in inputs:
            copies[node].meta["val"] = node.meta["val"]
        for node in nodes:
            copies[node] = graph.node_copy(node, copies.__getitem__)
        lists = ([copies[node] for node in x] for x in (inputs, nodes, outputs))
        return Pass(next(lists), next(lists), next(lists), copies[softmax])


class _Inside(Translator):
    """Builds the graph that the core is shown.

    It is for the CPU, because a GPU's translation of a softmax hides it behind selects.
    The core matches it by numbers, so its named sizes are fixed at their examples.
    """

    def __init__(
        self, own: Pass, arguments: Sequence[Any], state: Value | None
    ) -> None:
        super().__init__(torch.device("cpu"), lambda _: None)
        #: What each input of the graph is outside it.
        self.outside: list[Value] = []
        for node, x in zip(own.inputs, arguments, strict=True):
            self.values[node] = self._declare(x) if isinstance(x, Value) else _fixed(x)
        self._state = None if state is None else self._declare(state)
        for node in own.nodes:
            self.translate(node)
        for i, node in enumerate(own.outputs):
            self.output(f"output{i}", self.values[node])

    def _declare(self, x: Value) -> Value:
        self.outside.append(x)
        return self.input(f"input{len(self.outside)}", x.dtype, list(map(int, x.dims)))


def _fixed(number: Any) -> Any:
    return int(number) if isinstance(number, Size) else number


def add_pass(
    t: Translator,
    own: Pass,
    arguments: Sequence[Any],
    state: Value | None,
    saved: Sequence[Value] = (),
) -> tuple[list[Value], list[Value], bool]:
    """Gives the outputs, o and lse flattened, and whether the core found attention.

    At sizes where it does not, o and lse are NaN, which the backward leaves unread.
    """
    inside = _Inside(own, arguments, state)
    handles = t._native.attention_pass(
        inside.build(),
        [t._handle_of(x) for x in inside.outside],
        [t._handle_of(x) for x in saved],
        on_gpu=t.device.type == "cuda",
    )
    outputs, kept = ([Value(t, [handle]) for handle in part] for part in handles)
    if kept:
        return outputs, [t.reshape(x, dims=[-1]) for x in kept], True
    rows = list(inside.values[own.softmax].dims)
    del rows[own.softmax.args[1]]
    o = t.full([math.prod(outputs[0].dims)], math.nan, outputs[0].dtype)
    lse = t.full([math.prod(rows)], math.nan, accumulator(o.dtype))
    return outputs, [o, lse], False


def _spell_out(t: Translator, own: Pass, arguments: Sequence[Any]) -> Value:
    """A forward alone, as `_Inside` writes it. The core then fuses it at any sizes."""
    t.values.update(zip(own.inputs, arguments, strict=True))
    device, t.device = t.device, torch.device("cpu")
    try:
        for node in own.nodes:
            t.translate(node)
    finally:
        t.device = device
    result: Value = t.values[own.outputs[0]]
    return result


@translates(attention_pass)
def _translate(
    t: Translator,
    tensors: list[Value],
    numbers: list[float],
    state: Value | None,
    saved: list[Value],
    name: str,
) -> list[Value]:
    """A forward gives its result, o and lse. A backward gives the gradients."""
    own, arguments = t.node.meta[PASS], tensors + numbers
    saves = any(user.args[1] > 0 and user.users for user in t.node.users)
    if t._has_sizes and not (saved or saves) and state is None:
        nothing = t.full([0], 0, "f32")
        return [_spell_out(t, own, arguments), nothing, nothing]
    outputs, kept, _ = add_pass(t, own, arguments, state, saved)
    return outputs[1:] if saved else outputs + kept


def saved_like(result: Node, softmax: Node) -> list[torch.Tensor]:
    """Traced values for o and lse."""
    (y,), (p,) = tensors_of(result), tensors_of(softmax)
    rows = list(p.shape)
    del rows[softmax.args[1]]
    with y.fake_mode:
        wide = torch.promote_types(y.dtype, torch.float32)
        return [y.new_empty(y.numel()), y.new_empty(math.prod(rows), dtype=wide)]
