"""Views, concatenation and reductions."""

from __future__ import annotations

import builtins
import operator
from collections.abc import Sequence

from sednn.builder import Value
from sednn.errors import UnsupportedError
from sednn.frontend import enums, layouts
from sednn.frontend.datatypes import INTEGERS, DataTypeLike
from sednn.frontend.description import Node
from sednn.frontend.errors import UsageError
from sednn.frontend.layouts import Layout
from sednn.frontend.recorder import NOT_SET, Recorder
from sednn.frontend.tensors import Tensor
from sednn.frontend.translation import Translation, rule
from sednn.strides import inverse, order_of, permute

_REDUCTIONS = {
    "ADD": "reduce_sum",
    "MUL": "reduce_prod",
    "MIN": "reduce_min",
    "MAX": "reduce_max",
    "AMAX": "reduce_amax",
    "AVG": "reduce_mean",
    "NORM1": "reduce_norm1",
    "NORM2": "reduce_norm2",
    "MUL_NO_ZEROS": "reduce_prod_nonzero",
}


class ShapeNodes(Recorder):
    def slice(
        self,
        input: Tensor,
        slices: Sequence[builtins.slice] = (),
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        """As `input[*slices]`, with positive steps."""
        bounds = [
            [n if n is None else operator.index(n) for n in (s.start, s.stop, s.step)]
            for s in slices
        ]
        return self._add(
            "slice", name, compute_data_type, {"X": input}, ["Y"], slices=bounds
        )[0]

    def reshape(
        self,
        input: Tensor,
        name: str = "",
        reshape_mode: enums.reshape_mode = enums.reshape_mode.VIEW_ONLY,
    ) -> Tensor:
        """To the dims that the result is given.

        `VIEW_ONLY` reads the same memory with the result's strides, which are
        channels-last unless they are set. `LOGICAL` keeps the row-major order.
        """
        mode = enums.reshape_mode(reshape_mode).name
        return self._add("reshape", name, NOT_SET, {"X": input}, ["Y"], mode=mode)[0]

    def transpose(
        self,
        input: Tensor,
        permutation: Sequence[int],
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        order = list(map(operator.index, permutation))
        return self._add(
            "transpose", name, compute_data_type, {"X": input}, ["Y"], order=order
        )[0]

    def concatenate(
        self,
        inputs: Sequence[Tensor],
        axis: int,
        in_place_index: int | None = None,
        name: str = "",
    ) -> Tensor:
        """The result needs memory of its own, whatever `in_place_index` allows."""
        if not inputs:
            raise UsageError("concatenate needs an input")
        parts = {f"X{i}": part for i, part in enumerate(inputs)}
        return self._add("concatenate", name, NOT_SET, parts, ["Y"], axis=int(axis))[0]

    def reduction(
        self,
        input: Tensor,
        mode: enums.reduction_mode,
        compute_data_type: DataTypeLike = NOT_SET,
        name: str = "",
    ) -> Tensor:
        """Over the axes on which the result is given the size 1."""
        how = enums.reduction_mode(mode).name
        if how not in _REDUCTIONS:
            raise UsageError("a reduction needs a mode")
        return self._add(
            "reduction", name, compute_data_type, {"X": input}, ["Y"], mode=how
        )[0]


def _define_view(t: Translation, node: Node, y: Value, layout: Layout) -> None:
    """A view has its input's type, not the graph's, unless it is given one."""
    dtype = y.dtype if node.output.data_type is NOT_SET else ""
    t.define(node.output, y, layout, dtype=dtype)


@rule("slice")
def _slice(t: Translation, node: Node) -> None:
    x = t.value(node.inputs["X"])
    slices = [slice(*bounds) for bounds in node.attributes["slices"]]
    if len(slices) > len(x.dims):
        raise UsageError(f"{len(slices)} slices are given for {len(x.dims)} axes")
    if any(s.step is not None and s.step < 1 for s in slices):
        raise UnsupportedError("steps must be positive")
    slices += [slice(None)] * (len(x.dims) - len(slices))
    ranges = [range(n)[s] for n, s in zip(x.dims, slices, strict=True)]
    steps = [r.step for r in ranges]
    ends = [max(r.start, r.stop) for r in ranges]
    y = t.b.slice(x, start=[r.start for r in ranges], end=ends, step=steps)
    strides = tuple(map(operator.mul, t.shape(node.inputs["X"]).stride, steps))
    _define_view(t, node, y, layouts.like(y.dims, strides))


@rule("reshape")
def _reshape(t: Translation, node: Node) -> None:
    x, dims = t.value(node.inputs["X"]), node.output.dim
    if not dims:
        raise UsageError(f"set the dims of {node.output}")
    if node.attributes["mode"] == "LOGICAL":
        return _define_view(t, node, t.reshape(x, *dims), layouts.channels_last)
    old = t.shape(node.inputs["X"]).stride
    new = node.output.stride or layouts.channels_last(dims)
    if len(new) != len(dims) or layouts.runs(x.dims, old) != layouts.runs(dims, new):
        raise UsageError(
            f"dims {list(dims)} with strides {list(new)} are not the memory of "
            f"{list(x.dims)} with {list(old)}"
        )
    order = order_of(dims, new)
    memory = t.transpose(x, *order_of(x.dims, old))
    y = t.transpose(t.reshape(memory, *permute(dims, order)), *inverse(order))
    _define_view(t, node, y, layouts.channels_last)


@rule("transpose")
def _transpose(t: Translation, node: Node) -> None:
    spec, order = node.inputs["X"], node.attributes["order"]
    y = t.b.transpose(t.value(spec), order=order)
    strides = permute(t.shape(spec).stride, order)
    _define_view(t, node, y, layouts.like(y.dims, strides))


@rule("concatenate")
def _concatenate(t: Translation, node: Node) -> None:
    parts = [t.value(spec) for spec in node.inputs.values()]
    dtype = t.dtype(node.output, parts[0].dtype)
    y = t.b.concatenate(
        *(t.convert(x, dtype) for x in parts), axis=node.attributes["axis"]
    )
    t.define(node.output, y, t.layout_of(node.inputs["X0"]))


@rule("reduction")
def _reduction(t: Translation, node: Node) -> None:
    x = t.value(node.inputs["X"])
    dims = node.output.dim or x.dims
    if len(dims) != len(x.dims):
        raise UsageError(f"{node.output} must have the rank of {list(x.dims)}")
    dtype = t.dtype(node.output)
    exact = ["f64"] if {x.dtype, dtype} <= INTEGERS else []
    x = t.convert(x, t.float_type(node, x.dtype, dtype, *exact))
    axes = [axis for axis, size in enumerate(dims) if size == 1]
    if not axes:  # Each element is reduced alone.
        x, axes = t.reshape(x, *x.dims, 1), [-1]
    y = t.b.apply(_REDUCTIONS[node.attributes["mode"]], x, axes=axes, keep_dims=True)
    t.define(node.output, y, layouts.channels_last, dims)
