"""Translates a description into a `sednn.Graph`, by one rule for each kind of node."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

from sednn._native import Graph
from sednn.builder import Builder, Value
from sednn.errors import InvalidArgumentError, UnsupportedError
from sednn.frontend import datatypes, layouts
from sednn.frontend.description import Description, Node, Shape, Spec
from sednn.frontend.enums import data_type, tensor_reordering
from sednn.frontend.errors import UsageError
from sednn.frontend.layouts import Layout
from sednn.strides import Dims

Rule = Callable[["Translation", Node], None]
_RULES: dict[str, Rule] = {}


def rule(*kinds: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


class Storage(NamedTuple):
    """A tensor's memory as sednn addresses it. Unset strides are row-major."""

    dtype: str
    dims: Dims
    strides: Dims | None = None


class Placement(NamedTuple):
    """What says where the samples of a ragged tensor lie."""

    tensor: Spec
    lengths: Spec
    leader: Spec  # The tensor whose samples must start at the same tokens, or itself.


@dataclasses.dataclass(frozen=True)
class Translated:
    graph: Graph
    inputs: list[Spec]  # The tensor behind each of the graph's inputs.
    outputs: list[Spec]
    shapes: dict[Spec, Shape]
    tokens: dict[Spec, int]  # Those that each ragged tensor was taken to have room for.
    placements: list[Placement]


class Translation:
    """What rules work with. With `narrow`, virtual FLOAT tensors get that type."""

    def __init__(self, description: Description, narrow: str | None = None) -> None:
        self.b = Builder(description.name)
        self.tokens: dict[Spec, int] = {}
        self.placements: list[Placement] = []
        self._description = description
        self._narrow = narrow
        self._uids = description.uids()
        # Values get their dims as late as can be: a reshape of one result of an op
        # would keep the op from fusing with the nodes after it.
        self._values: dict[Spec, tuple[Value, Dims]] = {}
        self._shapes: dict[Spec, Shape] = {}
        self._inputs: dict[tuple[Spec, Storage], Value] = {}
        self._input_names: dict[Spec, str] = {}
        self._outputs: dict[Spec, tuple[Value, Storage]] = {}

    def finish(self) -> Translated:
        for node in self._description.nodes:
            self.translate(node)
        if not self._outputs:
            raise UsageError(
                "the graph has no output; call set_output(True) on a result"
            )
        for spec, (value, (_, dims, strides)) in self._outputs.items():
            # An output that was also read is updated in place.
            aliases = self._input_names.get(spec.aliases or spec, "")
            shaped = self.reshape(value, *dims)
            self.b.output(self._label(spec), shaped, strides, aliases=aliases)
        inputs = [spec for spec, _ in self._inputs]
        return Translated(
            self.b.build(),
            inputs,
            list(self._outputs),
            self._shapes,
            self.tokens,
            self.placements,
        )

    def translate(self, node: Node) -> None:
        if node.kind not in _RULES:
            raise UsageError(f"there is no node of the kind {node.kind!r}")
        try:
            _RULES[node.kind](self, node)
        except InvalidArgumentError as error:
            raise UsageError(f"{node}: {error}") from None
        except UnsupportedError as error:
            raise UnsupportedError(f"{node}: {error}") from None

    def compute_type(self, node: Node) -> data_type:
        given = node.compute_data_type
        return self._description.compute_data_type if given is given.NOT_SET else given

    def float_type(self, node: Node, *dtypes: str) -> str:
        """The type in which `node` takes operands and gives results of these types."""
        if self.compute_type(node) is data_type.DOUBLE:
            return "f64"
        return datatypes.common_float(*dtypes)

    def dtype(self, spec: Spec, unset: str = "f32") -> str:
        """`unset` is for a virtual tensor whose type neither it nor the graph gives."""
        kind = spec.data_type
        if kind is data_type.NOT_SET and spec.is_virtual:
            kind = self._description.intermediate_data_type
        elif kind is data_type.NOT_SET:
            kind = self._description.io_data_type
        if kind is data_type.NOT_SET and not spec.is_virtual:
            raise UsageError(f"{spec} has no data type, and the graph no io_data_type")
        name = unset if kind is data_type.NOT_SET else datatypes.name_of(kind)
        return (
            self._narrow if self._narrow and spec.is_virtual and name == "f32" else name
        )

    def convert(self, value: Value, dtype: str) -> Value:
        return value if value.dtype == dtype else self.b.convert(value, to=dtype)

    def reshape(self, value: Value, *dims: int) -> Value:
        return value if value.dims == dims else self.b.reshape(value, dims=dims)

    def transpose(self, value: Value, *order: int) -> Value:
        unmoved = order == tuple(range(len(value.dims)))
        return value if unmoved else self.b.transpose(value, order=order)

    def number(self, spec: Spec, dtype: str = "f32") -> Value:
        """A tensor of one element, as a value without dims."""
        value, dims = self._unshaped(spec)
        if math.prod(dims) != 1:
            raise UsageError(f"{spec} must have one element, got {list(dims)}")
        if spec.value is not None and is_literal(spec):
            return self.b.constant(value=spec.value, type=dtype)
        return self.convert(self.reshape(value), dtype)

    def value(self, spec: Spec) -> Value:
        """An earlier result, or else an input."""
        value, dims = self._unshaped(spec)
        return self.reshape(value, *dims)

    def shape(self, spec: Spec) -> Shape:
        """Of a tensor that has been read or defined."""
        return self._shapes[spec]

    def layout_of(self, spec: Spec) -> Layout:
        return layouts.like(*self.shape(spec)[1:])

    def is_result(self, spec: Spec) -> bool:
        return spec in self._outputs or (spec.is_virtual and spec in self._values)

    def read(self, spec: Spec, storage: Storage) -> Value:
        """An input, whose memory need not look as its dims and strides say."""
        if spec.is_virtual or spec in self._outputs:
            raise UsageError(f"{spec} must be an input, or come from an earlier node")
        if spec not in self._shapes:
            self.note(spec, storage.dtype, spec.dim, spec.stride)
        if (spec, storage) not in self._inputs:
            views = sum(known is spec for known, _ in self._inputs)
            name = self._label(spec) + "'" * views
            self._input_names.setdefault(spec, name)
            self._inputs[spec, storage] = (
                self.b.scalar(name, storage.dtype)
                if spec.is_pass_by_value
                else self.b.input(name, *storage)
            )
        return self._inputs[spec, storage]

    def write(
        self, spec: Spec, value: Value, dims: Dims, strides: Dims | None = None
    ) -> None:
        """Stores an output, likewise."""
        value = self.convert(value, _stored(spec, value.dtype))
        self._outputs[spec] = (value, Storage(value.dtype, dims, strides))

    def define(
        self, spec: Spec, value: Value, layout: Layout, dims: Dims = (), dtype: str = ""
    ) -> None:
        """Gives a result its tensor's type, or `dtype`, and stores it if it is real.

        Its dims, unless the script sets them, are `dims` or else the value's. All may
        differ in axes of size 1.
        """
        _check_dense(spec)
        dims = spec.dim or dims or value.dims
        if [n for n in dims if n != 1] != [n for n in value.dims if n != 1]:
            raise UsageError(f"{spec} has dims {list(dims)}, not {list(value.dims)}")
        value = self.convert(value, dtype or self.dtype(spec, value.dtype))
        self.keep(spec, value, layout, dims)
        if not spec.is_virtual:
            _check_unordered(spec)
            self.write(spec, value, *self.shape(spec)[1:])

    def keep(self, spec: Spec, value: Value, layout: Layout, dims: Dims = ()) -> None:
        """Makes a result known to later nodes."""
        if spec in self._values:
            raise UsageError(f"{spec} is a result, so no node before may use it")
        self._values[spec] = (value, dims or value.dims)
        dims = spec.dim or dims or value.dims
        self.note(spec, value.dtype, dims, spec.stride or layout(dims))

    def note(self, spec: Spec, dtype: str, dims: Dims, strides: Dims) -> None:
        """Checks a tensor, and keeps what the script's getters will give."""
        if not dims or len(dims) != len(strides):
            raise UsageError(
                f"{spec} needs a stride for each of one or more dims, "
                f"got {list(strides)} for {list(dims)}"
            )
        if spec.is_pass_by_value and (spec.is_virtual or math.prod(dims) != 1):
            raise UsageError(
                f"{spec} is passed by value, as a CPU array is for a GPU, so it must "
                "have one element and not be virtual"
            )
        if spec.vector_count != 1:
            raise UnsupportedError(f"{spec} is vectorized; give it plain dims")
        self._shapes.setdefault(
            spec, Shape(datatypes.to_data_type(dtype), dims, strides)
        )

    def _unshaped(self, spec: Spec) -> tuple[Value, Dims]:
        _check_dense(spec)
        if spec not in self._values:
            _check_unordered(spec)
            self._values[spec] = (self._input(spec), spec.dim)
        return self._values[spec]

    def _input(self, spec: Spec) -> Value:
        dtype = _stored(spec, self.dtype(spec))
        if spec.value is not None and is_literal(spec):
            self.note(spec, dtype, spec.dim, spec.stride)
            return self.b.constant(value=spec.value, type=dtype, dims=spec.dim)
        if spec.is_pass_by_value:
            return self.read(spec, Storage(dtype, ()))
        return self.read(spec, Storage(dtype, spec.dim, spec.stride))

    def _label(self, spec: Spec) -> str:
        return f"{spec.name} (uid {self._uids[spec]})".lstrip()


def _check_dense(spec: Spec) -> None:
    if spec.ragged_offset:
        raise UnsupportedError(f"{spec} is ragged, but only attention's rows may be")


def _check_unordered(spec: Spec) -> None:
    if spec.reordering_type is not tensor_reordering.NONE:
        raise UnsupportedError(
            f"{spec} has {spec.reordering_type}; only block scales may be reordered, "
            "as F8_128x4"
        )


def _stored(spec: Spec, dtype: str) -> str:
    if dtype not in datatypes.BOOLEANS:
        return dtype
    return "bool" if spec.is_bytewise or spec.is_pass_by_value else "b1"


def is_literal(spec: Spec) -> bool:
    """Whether it is a number that can be compiled in."""
    return (
        spec.is_constant and spec.value is not None and float(spec.value) == spec.value
    )
