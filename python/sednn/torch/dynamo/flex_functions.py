"""Translates FlexAttention's `score_mod` and `mask_mod` into attention's functions.

Both are traced to ATen ops for one score. What depends on that score or on its position
becomes the function, by the rules that translate any graph. The rest is computed before
the attention, and the function reads it as an aux operand.
"""

from __future__ import annotations

import copy
import dataclasses
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import _disable_current_modes

import sednn
from sednn.builder import Builder, Value
from sednn.torch import custom_ops
from sednn.torch.aten.pointwise import divide
from sednn.torch.dynamo.nodes import arguments_of, is_view, mutates, tensors_of
from sednn.torch.dynamo.translator import (
    RULES,
    Declined,
    Operand,
    Translator,
    is_float,
    require,
    type_name,
)

aten = torch.ops.aten

_INPUTS = ("score", "batch", "head", "query", "key")
_LARGEST_SIZE = 2**29
_TYPES_OF_SYMBOLS = {
    torch.SymInt: torch.int64,
    torch.SymFloat: torch.float64,
    torch.SymBool: torch.bool,
}


class Functions:
    """`both(score, batch, head, query, key, *captured)` gives a score and a bool.

    `q` and `captured` are as Dynamo traced them, and `sizes` are those of the scores. It
    raises `Declined` for functions that sednn cannot compute.
    """

    def __init__(
        self,
        both: Callable[..., tuple[Tensor, Tensor]],
        q: Tensor,
        sizes: Sequence[Any],
        captured: Sequence[Any],
    ) -> None:
        self._module = _trace(both, q, captured)
        graph = self._module.graph
        inputs = graph.find_nodes(op="placeholder")
        self._inputs, self._captured = inputs[: len(_INPUTS)], inputs[len(_INPUTS) :]
        self._sizes, self._device = sizes, q.device
        self._inner = _dependents(graph, self._inputs)
        self._variable = _dependents(graph, inputs)
        score, visible = graph.output_node().args[0]
        # Those that may need a gradient come first, as `aux_gradients` counts them.
        operands = sorted(self._read_by(score), key=lambda x: not _is_float(x))
        self._operands = list(dict.fromkeys([*operands, *self._read_by(visible)]))
        require(
            len(self._operands) <= custom_ops.MOST_AUX,
            f"its functions read {len(self._operands)} tensors or changing numbers, "
            f"and the limit is {custom_ops.MOST_AUX}",
        )
        self.aux_ranks = [sum(x.dim() for x in tensors_of(n)) for n in self._operands]
        #: The text of each graph, or None if it changes nothing.
        self.score_mod = self._translate("score_mod", score, "f64")
        self.mask_mod = self._translate("mask_mod", visible, "bool")

    def aux(self, captured: Sequence[Any]) -> list[Tensor | None]:
        """Computes the operands aux0 to aux3."""
        known = dict(zip(self._captured, captured, strict=True))
        found: list[Tensor | None] = [None] * custom_ops.MOST_AUX
        for i, node in enumerate(self._operands):
            x = self._evaluate(node, known)
            if not isinstance(x, Tensor):
                x = torch.full((), x, dtype=_dtype_of(node), device=self._device)
            found[i] = x
        return found

    def _evaluate(self, node: Node, known: dict[Node, Any]) -> Any:
        if node.op == "get_attr":
            return getattr(self._module, node.target)
        if node not in known:
            args, kwargs = torch.fx.node.map_arg(
                (node.args, node.kwargs), lambda source: self._evaluate(source, known)
            )
            known[node] = node.target(*args, **kwargs)
        return known[node]

    def _is_literal(self, node: Node) -> bool:
        return node not in self._variable and all(
            x.dim() == 0 for x in tensors_of(node)
        )

    def _needed_by(self, result: Node) -> list[Node]:
        """The function's nodes and what they read, in order."""
        needed = {result}
        for node in reversed(self._module.graph.nodes):
            if node in needed and node in self._inner:
                needed.update(_sources(node))
        return sorted(needed)

    def _read_by(self, result: Node) -> list[Node]:
        outer = (node for node in self._needed_by(result) if node not in self._inner)
        return [node for node in outer if not self._is_literal(node)]

    def _translate(self, name: str, result: Node, dtype: str) -> str | None:
        t = _FunctionTranslator(self._device)
        try:
            for node in self._needed_by(result):
                self._add(t, node)
            value = t.cast(t.scalar_of(result), dtype)
        except (Declined, sednn.InvalidArgumentError) as reason:
            raise Declined(f"in its {name}, {node.target} {reason}") from None
        if result is self._inputs[0] or t.truths.get(value):
            return None
        t.output("result", value)
        return str(t.build())

    def _add(self, t: _FunctionTranslator, node: Node) -> None:
        if node in self._inputs:
            place = self._inputs.index(node)
            t.values[node] = x = t.read(_INPUTS[place], type_name(_dtype_of(node)))
            if place > 0:
                size = self._sizes[place - 1]
                t.ranges.assume(
                    x, 0, (size if type(size) is int else _LARGEST_SIZE) - 1
                )
        elif node in self._inner:
            t.translate(node)
        elif node in self._operands:
            name = f"aux{self._operands.index(node)}"
            dims = [n for x in tensors_of(node) for n in x.shape]
            table = _Table(t.read(name, "f64"), type_name(_dtype_of(node)), dims)
            t.values[node] = table if dims else t.element(table.x, table.dtype)
        else:
            with _disable_current_modes():
                number = self._evaluate(node, {}).item()
            t.values[node] = t.full((), number, type_name(_dtype_of(node)))


def _trace(both: Callable[..., Any], q: Tensor, captured: Sequence[Any]) -> GraphModule:
    with q.fake_mode, torch.no_grad(), torch.autocast(q.device.type, enabled=False):
        score = q.new_empty((), dtype=custom_ops.wide_type(q))
        positions = [q.new_empty((), dtype=torch.int64) for _ in _INPUTS[1:]]

        def indexing(*arguments: Any) -> Any:
            with TransformGetItemToIndex():  # Else an index would be read as a number.
                return both(*arguments)

        module: GraphModule = make_fx(indexing)(score, *positions, *captured)
    for node in filter(mutates, module.graph.nodes):
        _make_pure(node)
    return module


def _make_pure(node: Node) -> None:
    """Later nodes already read the result of `x += y` in place of x, but not its views."""
    target = node.args[0]
    packet = getattr(aten, node.target.overloadpacket.__name__.removesuffix("_"), None)
    pure = getattr(packet, node.target._overloadname, None)
    is_shared = any(map(is_view, (target, *target.users)))
    require(
        pure and not is_shared and not pure._schema.is_mutable,
        f"its functions write to a tensor with {node.target}",
    )
    node.target = pure


def _sources(node: Node) -> list[Node]:
    """Those whose values it needs: `new_ones` takes only its operand's type."""
    unread = RULES[node.target].unread if node.target in RULES else ()
    arguments = [x for i, x in enumerate(arguments_of(node)) if i not in unread]
    found: list[Node] = []
    torch.fx.node.map_arg(arguments, found.append)
    return found


def _dependents(graph: torch.fx.Graph, sources: Iterable[Node]) -> set[Node]:
    found = set(sources)
    for node in graph.nodes:
        if not found.isdisjoint(node.all_input_nodes):
            found.add(node)
    return found


def _dtype_of(node: Node) -> torch.dtype:
    value = node.meta.get("val")
    dtype = _TYPES_OF_SYMBOLS.get(type(value), getattr(value, "dtype", None))
    require(dtype, "gives neither a tensor nor a number")
    return dtype


def _is_float(node: Node) -> bool:
    return any(x.is_floating_point() for x in tensors_of(node))


@dataclasses.dataclass(frozen=True)
class _Table:
    """An aux operand, with the indices that it has been given so far."""

    x: Value
    dtype: str
    dims: Sequence[Any]
    indices: tuple[Value, ...] = ()


class _FunctionTranslator(Translator):
    """A function has only f64 numbers and bools, but the rules need PyTorch's types.

    So a value's `dtype` says what PyTorch has, while its node gives an f64.
    """

    raises = False

    def __init__(self, device: torch.device) -> None:
        super().__init__(device, operator.attrgetter("name"), number_type="f64")
        #: The bools that are constant.
        self.truths: dict[Value, bool] = {}

    def read(self, name: str, dtype: str) -> Value:
        return self._typed(self.input(name, "f64", ()), dtype)

    def element(self, number: Value, dtype: str) -> Value:
        """What was read from a tensor of that type."""
        if dtype == "bool":
            return self.cmp_neq(number, 0)
        return self._typed(number, dtype)

    def scalar_of(self, node: Node) -> Value:
        value = self.values[node]
        require(isinstance(value, Value), "works on more than one element")
        return value  # type: ignore[no-any-return]

    def translate(self, node: Node) -> None:
        self.node = node
        if node.target is aten.index.Tensor:
            self.values[node] = self._index(self.values[node.args[0]], node.args[1])
            return
        require(node.target in RULES or node.target in _OWN_RULES, "has no translation")
        require([x.dim() for x in tensors_of(node)] == [0], "gives more than a number")
        require(torch.Tag.nondeterministic_seeded not in node.target.tags, "is random")
        for source in _sources(node):
            self.scalar_of(source)
        rule = _OWN_RULES.get(node.target) or RULES[node.target].function
        self.values[node] = self.cast(rule(self, *self.arguments(node)), self.dtype)

    def apply(self, op: str, /, *operands: Operand, **keywords: Any) -> Value:
        values = [x for x in operands if isinstance(x, Value)]
        require(
            not op.startswith(("bitwise", "shift")), "works on the bits of integers"
        )
        if op == "constant":
            return self._constant(keywords["value"], keywords["type"])
        if op == "convert":
            return self.cast(operands[0], keywords["to"])
        if op in ("reshape", "broadcast"):
            return values[0]
        if op in ("logical_and", "logical_or"):
            for x, other in zip(values, reversed(values), strict=True):
                if x in self.truths:
                    return other if self.truths[x] == (op == "logical_and") else x
        dtype = next((x.dtype for x in reversed(values) if x.dtype != "bool"), "f64")
        if op == "div" and not is_float(dtype):
            a, b = (self.cast(x, dtype) for x in operands)
            result = self.floor_quotient(a - a % b, b)
        else:
            result = Builder.apply(self, op, *operands, **keywords)
        if result.dtype != "bool":
            result.dtype = dtype
        self.ranges.note(op, operands, keywords, result)
        return result

    def cast(self, x: Operand, dtype: str) -> Value:
        """Floats keep all their bits, and i32 does not wrap."""
        if not isinstance(x, Value):
            return self.full((), x, dtype)
        if x.dtype == dtype:
            return x
        require(dtype not in ("i8", "u8"), f"needs {dtype} to wrap")
        if dtype == "bool":
            return self.cmp_neq(x, 0)
        if x.dtype == "bool":
            return self.ranges.assume(self._typed(self.select(x, 1, 0), dtype), 0, 1)
        if is_float(dtype):
            return self._typed(x, dtype)
        if is_float(x.dtype):
            return self._typed(self.truncate(x), dtype)
        return self.ranges.assume(self._typed(x, dtype), *self.ranges.of(x))

    def floor_quotient(self, a: Value, b: Value) -> Value:
        """In the form that attention computes in integers, if a and b are such."""
        return self.floor(Builder.apply(self, "div", a, b))

    def _typed(self, x: Value, dtype: str) -> Value:
        x = copy.copy(x)
        x.dtype = dtype
        return x

    def _constant(self, value: float, dtype: str) -> Value:
        number = Builder.apply(self, "constant", value=value, type="f64")
        result = self.element(number, dtype)
        if dtype == "bool":
            self.truths[result] = bool(value)
        elif not is_float(dtype):
            self.ranges.assume(result, int(value), int(value))
        return result

    def _index(self, table: Any, picks: Sequence[Node | None]) -> _Table | Value:
        require(isinstance(table, _Table) and all(picks), "does not pick one element")
        indices = list(table.indices)
        for index in map(self.scalar_of, picks):
            require(index.dtype in ("i32", "i64"), f"has an index of {index.dtype}")
            if self.ranges.of(index).least < 0:  # It counts from the end.
                size = int(table.dims[len(indices)])
                index = self.select(index < 0, index + size, index)
            indices.append(index)
        if len(indices) < len(table.dims):
            return _Table(table.x, table.dtype, table.dims, tuple(indices))
        found = Builder.apply(self, "lookup", table.x, *indices)
        return self.element(found, table.dtype)


def _divide(
    t: _FunctionTranslator, a: Operand, b: Operand, rounding: str | None = "floor"
) -> Value:
    if rounding != "floor" or is_float(t.dtype):
        return divide(t, a, b, rounding)
    x, y = t.cast(a, "i64"), t.cast(b, "i64")
    quotient = t.floor_quotient(x, y)
    quotient.dtype = "i64"
    t.ranges.note("div", (x, y), {}, quotient)
    return quotient


_OWN_RULES: dict[Any, Callable[..., Value]] = {
    aten.floor_divide.default: _divide,
    aten.div.Tensor_mode: _divide,
    aten.div.Scalar_mode: _divide,
}
