"""Translates the nodes that a `score_mod` callback added into attention's function."""

from __future__ import annotations

from typing import Any

from sednn.builder import Builder, Value
from sednn.errors import UnsupportedError
from sednn.frontend import layouts
from sednn.frontend.datatypes import BOOLEANS, INTEGERS
from sednn.frontend.description import Node, Spec
from sednn.frontend.enums import data_type
from sednn.frontend.nodes.pointwise import apply_op
from sednn.frontend.translation import Translation, is_literal
from sednn.strides import Dims

_AXES = ("batch", "head", "query", "key")
_MOST_OPERANDS = 4
# The sets of operands, by position, in which an op is linear.
_LINEAR_IN = {
    "identity": [[0]],
    "neg": [[0]],
    "div": [[0]],
    "mul": [[0], [1]],
    "add": [[0, 1]],
    "sub": [[0, 1]],
    "select": [[1], [2], [1, 2]],
}


def translate(t: Translation, body: list[Node], scores: Dims) -> dict[str, Any]:
    """The keywords `score_mod`, `score_slope` and `aux0` to `aux3`.

    Nodes that need nothing of the score run before the attention. If the others then
    read too many tensors, so do those that need only its positions.
    """
    starts = [i for i, node in enumerate(body) if node.kind == "score"]
    sources = [body[i].output for i in starts]  # The score, and then any gradient.
    ends = [body[i - 1] for i in (*starts[1:], len(body))]
    nodes = [node for node in body if node.kind != "score"]
    inner = _dependents(nodes, sources, ends, through_indices=True)
    if len(_operands(inner, sources)) > _MOST_OPERANDS:
        inner = _dependents(nodes, sources, ends, through_indices=False)
    operands = _operands(inner, sources)
    if len(operands) > _MOST_OPERANDS:
        raise UnsupportedError(
            f"score_mod combines the score with {len(operands)} tensors, and the limit "
            f"is {_MOST_OPERANDS}; a COMPILE_TIME_CONST scalar does not count"
        )
    _check_linear(inner, set(sources[1:]))
    of_scores = {*sources, *(n.output for n in _dependents(nodes, sources, ends, True))}
    for node in nodes:
        if node in inner:
            continue
        if node.kind == "gen_index" and node.inputs["IN_0"] in of_scores:
            axis = _axis(node)
            dims = [n if a == axis else 1 for a, n in enumerate(scores)]
            t.keep(node.output, t.b.iota(dims=dims, axis=axis), layouts.row_major)
        else:
            t.translate(node)
    keywords: dict[str, Any] = {
        f"aux{i}": t.convert(t.value(s), t.float_type(ends[0], "f32", t.value(s).dtype))
        for i, s in enumerate(operands)
    }
    for name, end in zip(("score_mod", "score_slope"), ends, strict=False):
        function = _Function(t, sources, operands)
        for node in _needed(inner, [end]):
            function.add(node)
        function.b.output("result", function.convert(function.value(end.output), "f64"))
        keywords[name] = function.b.build()
    return keywords


def _dependents(
    nodes: list[Node], sources: list[Spec], ends: list[Node], through_indices: bool
) -> list[Node]:
    """Those that an end needs and that depend on a source, and the ends."""
    reached = set(sources)
    for node in nodes:
        passes = through_indices or node.kind != "gen_index"
        if node in ends or (passes and reached & set(node.inputs.values())):
            reached.add(node.output)
    return [node for node in _needed(nodes, ends) if node.output in reached]


def _needed(nodes: list[Node], ends: list[Node]) -> list[Node]:
    needed = {end.output for end in ends}
    for node in reversed(nodes):
        if node.output in needed and node.kind != "gen_index":
            needed.update(node.inputs.values())
    return [node for node in nodes if node.output in needed]


def _check_linear(nodes: list[Node], gradients: set[Spec]) -> None:
    """A bprop is taken at a gradient of 1, as a slope, so it must only scale that."""
    for node in nodes:
        places = [i for i, s in enumerate(node.inputs.values()) if s in gradients]
        if not places or node.kind != "pointwise":
            continue
        op = node.attributes["op"]
        linear_in = _LINEAR_IN.get(op, [[0]] if op.endswith("_backward") else [])
        if places not in linear_in or (op == "select" and _offsets(node, gradients)):
            raise UnsupportedError(
                f"score_mod_bprop must be linear in its gradient, but {node} is not"
            )
        gradients.add(node.output)


def _offsets(select: Node, gradients: set[Spec]) -> bool:
    """Whether a branch is neither a gradient nor 0. An input is taken to hold 0."""
    _, *branches = select.inputs.values()
    return any(s.is_virtual or s.value for s in branches if s not in gradients)


def _operands(nodes: list[Node], sources: list[Spec]) -> list[Spec]:
    own = set(sources) | {node.output for node in nodes}
    read = (s for n in nodes if n.kind != "gen_index" for s in n.inputs.values())
    return [s for s in dict.fromkeys(read) if s not in own and not is_literal(s)]


def _axis(node: Node) -> int:
    axis: int = node.attributes["axis"]
    if not 0 <= axis < len(_AXES):
        raise UnsupportedError(f"{node}: scores have no axis {axis}")
    return axis


class _Function:
    """sednn traces such a function in f64, and has only numbers and bools in it."""

    def __init__(
        self, t: Translation, sources: list[Spec], operands: list[Spec]
    ) -> None:
        score, *gradients = sources
        self.b = Builder(number_type="f64")
        self._t = t
        self._names = {score: "score"} | {s: f"aux{i}" for i, s in enumerate(operands)}
        self._inputs: dict[str, Value] = {}
        self._results = {s: self.b.constant(value=1, type="f64") for s in gradients}

    def _input(self, name: str) -> Value:
        if name not in self._inputs:
            self._inputs[name] = self.b.input(name, "f64", ())
        return self._inputs[name]

    def value(self, spec: Spec) -> Value:
        if spec in self._results:
            return self._results[spec]
        if spec.value is not None and is_literal(spec):
            return self.b.constant(value=spec.value, type="f64")
        return self._input(self._names[spec])

    def convert(self, value: Value, dtype: str) -> Value:
        if (value.dtype in BOOLEANS) == (dtype in BOOLEANS):
            return value
        return (
            self.b.cmp_neq(value, 0)
            if dtype in BOOLEANS
            else self.b.select(value, 1, 0)
        )

    def add(self, node: Node) -> None:
        if node.kind not in ("pointwise", "gen_index") or not node.output.is_virtual:
            raise UnsupportedError(
                f"score_mod may pass the score only through pointwise nodes with "
                f"virtual results, which {node} is not"
            )
        if node.kind == "gen_index":
            self._results[node.output] = self._input(_AXES[_axis(node)])
            return
        operands = [self.value(spec) for spec in node.inputs.values()]
        y = apply_op(node, operands, "f64", self.convert)
        dtype = self._t.dtype(node.output)
        is_whole = dtype in INTEGERS or self._t.compute_type(node) in (
            data_type.INT32,
            data_type.INT64,
        )
        if dtype in BOOLEANS:
            y = self.convert(y, dtype)
        elif is_whole and y.dtype not in BOOLEANS:
            y = self.b.select(y < 0, self.b.ceil(y), self.b.floor(y))
        self._results[node.output] = y
