"""Reads and writes by index. sednn's own ops take any index, so each rule checks them."""

import math
from typing import Any

import torch

from sednn.builder import Value
from sednn.torch.dynamo.ranges import Range
from sednn.torch.dynamo.translator import (
    Dims,
    Operand,
    Translator,
    is_float,
    require,
    require_fit,
    translates,
)

aten = torch.ops.aten

_NO_REDUCTION, _MEAN = 0, 1
# Up to this many writes to each line are made by comparing, which fuses and needs no sort.
# Each takes a pass over the line, so a longer line than this gets only one, as on the CPU.
_MOST_COMPARED, _LONGEST_COMPARED = 8, 1024


#: The ops that check indices, and that a backward may hold too.
INDEXING = (
    aten.embedding.default,
    aten.gather.default,
    aten.index.Tensor,
    aten.index_add.default,
    aten.index_copy.default,
    aten.index_put.default,
    aten.index_select.default,
    aten.scatter.src,
    aten.scatter.value,
    aten.scatter_add.default,
)


def _check(
    t: Translator, indices: Value, least: int, size: int, ignored: int | None = None
) -> None:
    """Each index must lie in [least, size), or be the `ignored` one."""
    if not t.raises or t.ranges.of(indices).within(Range(least, size - 1)):
        return
    at = t.cast(indices, "i64")
    if t.device.type == "cpu" and ignored is None and math.prod(at.dims) > 2:
        ends = t.reduce_min, t.reduce_max  # These are cheaper than a test of each.
        axes = range(len(at.dims))
        at = t.concatenate(*(t.view(end(at, axes=axes), [1]) for end in ends), axis=0)
    is_bad = (at < least) | (at >= size)
    is_bad = is_bad if ignored is None else is_bad & t.cmp_neq(at, ignored)
    t.check(indices, is_bad, at)


def _check_along(
    t: Translator, x: Value, axis: int, indices: Value, from_end: bool = False
) -> None:
    """Where the other axes are empty, eager reads no index."""
    if t.node.target in (aten._unsafe_index.Tensor, aten._unsafe_index_put.default):
        return  # PyTorch's own decompositions make these, with valid indices.
    dims = list(x.dims or [1])
    size = dims.pop(axis)
    if 0 not in dims:
        _check(t, indices, -size if from_end else 0, size)


def _scatter(
    t: Translator, op: str, x: Value, at: Value, part: Value, axis: int = 0
) -> Value:
    if t.checks.failed is not None:
        at = t.select(t.checks.failed, -1, t.cast(at, "i64"))  # It writes nothing.
    part = t.cast(part, x.dtype)
    if op == "scatter_add" and not is_float(x.dtype):  # A narrow sum would saturate.
        x, part = t.wide(x), t.wide(part)
    result = t.apply(op, x, at, part, axis=axis)
    t.updated[result] = x
    return result


def _vector(t: Translator, x: Value) -> Value:
    return t.view(x, [math.prod(x.dims)])


@translates(aten.embedding.default)
def embedding(t: Translator, table: Value, indices: Value, *_: Any) -> Value:
    _check_along(t, table, 0, indices)
    return t.gather(table, indices)


@translates(aten.embedding_dense_backward.default)
def embedding_backward(
    t: Translator,
    dy: Value,
    indices: Value,
    rows: int,
    padding: int,
    by_frequency: bool,
) -> Value:
    require(not by_frequency, "scales gradients by frequency")
    if padding >= 0:
        indices = t.select(t.cmp_eq(indices, padding), -1, t.cast(indices, "i64"))
    return t.scatter_add(t.full([rows, dy.dims[-1]], 0, dy.dtype), indices, dy)


@translates(aten.index_select.default)
def index_select(t: Translator, x: Value, axis: int, indices: Value) -> Value:
    _check_along(t, x, axis, indices)
    return t.gather(x, _vector(t, indices), axis=axis) if x.dims else x


@translates(aten.index_add.default)
def index_add(
    t: Translator, x: Value, axis: int, indices: Value, part: Value, alpha: float
) -> Value:
    require(x.dims, "has a tensor of rank 0")
    _check_along(t, x, axis, indices)
    part = part if alpha == 1 else t.wide(part) * alpha
    return _scatter(t, "scatter_add", x, _vector(t, indices), part, axis)


@translates(aten.index_copy.default)
def index_copy(
    t: Translator, x: Value, axis: int, indices: Value, part: Value
) -> Value:
    require(x.dims and part.dims, "has a tensor of rank 0")
    _check_along(t, x, axis, indices)
    return _scatter(t, "scatter", x, _vector(t, indices), part, axis)


@translates(aten.flip.default)
def flip(t: Translator, x: Value, axes: Dims) -> Value:
    for axis in axes if x.dims else ():
        size = x.dims[axis]
        x = t.gather(x, size - 1 - t.iota(dims=[size], type="i64"), axis=axis)
    return x


def _flat_places(t: Translator, x: Value, axis: int, indices: Value) -> Value:
    """Where in row-major x each element of `indices` points, as for `torch.gather`."""
    require(x.dims and len(x.dims) == len(indices.dims), "has a tensor of rank 0")
    axis %= len(x.dims)
    indices = t.cast(indices, "i64")
    place, *others = (
        indices if i == axis else t.positions(indices, i) for i in range(len(x.dims))
    )
    for size, at in zip(x.dims[1:], others, strict=True):
        place = place * size + at
    if t.raises:  # The caller's check catches an index that points into another line.
        return place
    return t.select((indices >= 0) & (indices < x.dims[axis]), place, -1)


def _pick(t: Translator, x: Value, axis: int, indices: Value) -> Value:
    return t.gather(_vector(t, x), _flat_places(t, x, axis, indices))


@translates(aten.gather.default)
def gather(t: Translator, x: Value, axis: int, indices: Value, *_: Any) -> Value:
    _check_along(t, x, axis, indices)
    return _pick(t, x, axis, indices)


def _scatter_along(
    t: Translator, op: str, x: Value, axis: int, indices: Value, part: Value
) -> Value:
    _check_along(t, x, axis, indices)
    places = _flat_places(t, x, axis, indices)
    axis, count = axis % len(x.dims), indices.dims[axis]
    part = t.cast(t.slice(part, end=indices.dims), x.dtype)
    covers_x = indices.dims == (*x.dims[:axis], count, *x.dims[axis + 1 :])
    are_few = count <= 1 or (
        t.device.type != "cpu"
        and count <= _MOST_COMPARED
        and x.dims[axis] <= _LONGEST_COMPARED
    )
    # An input may be a large tensor that is updated in place.
    if not are_few or not covers_x or t.node.args[0].op == "placeholder":
        return t.view(_scatter(t, op, _vector(t, x), places, part), x.dims)
    x, part, indices = t.wide(x), t.wide(part), t.cast(indices, "i64")
    for i in range(count):
        at, value = (t.narrow(v, axis, i, i + 1) for v in (indices, part))
        hit = t.cmp_eq(t.positions(x, axis), at)
        x = t.select(hit, x + value if op == "scatter_add" else value, x)
    return x


@translates(aten.scatter_add.default)
def scatter_add(t: Translator, *arguments: Any) -> Value:
    return _scatter_along(t, "scatter_add", *arguments)


@translates(aten.scatter.src, aten.scatter.value)
def scatter(t: Translator, x: Value, axis: int, indices: Value, part: Operand) -> Value:
    if not isinstance(part, Value):
        require_fit(x.dtype, part)
        part = t.full(indices.dims, part, x.dtype)
    return _scatter_along(t, "scatter", x, axis, indices, part)


def _merge_indexed(
    t: Translator, x: Value, indices: list[Value | None]
) -> tuple[Value, Value, int]:
    """Gives x with its indexed axes as one, indices for that axis, and the axis."""
    given = {axis: at for axis, at in enumerate(indices) if at is not None}
    first, last = min(given), max(given)
    require(len(given) == last - first + 1, "indexes axes that are not neighbours")
    place: Value | None = None
    conditions = []
    for axis, at in given.items():
        require(at.dtype in ("i64", "i32"), "indexes by a mask")
        if not any(0 in other.dims for other in given.values()):
            _check_along(t, x, axis, at, from_end=True)
        size = x.dims[axis]
        is_inside = t.ranges.of(at).within(Range(0, size - 1))
        at = t.cast(at, "i64")
        if not is_inside:
            conditions.append((at >= -size) & (at < size))
            at = t.select(at < 0, at + size, at)
        place = at if place is None else place * size + at
    assert place is not None
    for is_valid in conditions:
        place = t.select(is_valid, place, -1)
    merged = [*x.dims[:first], math.prod(x.dims[first : last + 1]), *x.dims[last + 1 :]]
    return t.view(x, merged), place, first


@translates(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(t: Translator, x: Value, indices: list[Value | None]) -> Value:
    merged, places, axis = _merge_indexed(t, x, indices)
    return t.gather(merged, places, axis=axis)


@translates(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(
    t: Translator, x: Value, indices: list[Value | None], part: Value, accumulate: bool
) -> Value:
    mask = indices[0]
    if (
        len(indices) == 1
        and mask is not None
        and mask.dtype == "bool"
        and not accumulate
    ):
        require(math.prod(part.dims) == 1, "writes several values through a mask")
        mask = t.view(mask, mask.dims + (1,) * (len(x.dims) - len(mask.dims)))
        return t.select(mask, t.view(t.cast(part, x.dtype), ()), x)
    merged, places, axis = _merge_indexed(t, x, indices)
    part = t.expand(part, merged.dims[:axis] + places.dims + merged.dims[axis + 1 :])
    op = "scatter_add" if accumulate else "scatter"
    return t.view(_scatter(t, op, merged, places, part, axis), x.dims)


def _weights_of(
    t: Translator, labels: Value, weight: Value | None, dtype: str
) -> Value:
    return t.full((), 1, dtype) if weight is None else t.wide(t.gather(weight, labels))


def _per_class(t: Translator, x: Value, like: Value) -> Value:
    """Gives x, which has an element per sample, the axis of classes that `like` has."""
    dims = list(like.dims)
    dims[min(1, len(dims) - 1)] = 1
    return t.view(x, dims)


@translates(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
def nll_loss(
    t: Translator,
    x: Value,
    labels: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
) -> list[Value]:
    axis = min(1, len(x.dims) - 1)
    _check(t, labels, 0, x.dims[axis], ignored)
    labels = t.cast(labels, "i64")
    picked = t.wide(t.view(_pick(t, x, axis, _per_class(t, labels, x)), labels.dims))
    counted = t.cmp_neq(labels, ignored)
    weights = t.select(counted, _weights_of(t, labels, weight, picked.dtype), 0)
    losses = t.select(counted, -picked * weights, 0)
    if reduction == _NO_REDUCTION and axis == 1:
        return [losses, t.full((), 0, x.dtype)]
    loss, total = (t.reduce_sum(_vector(t, v), axes=[0]) for v in (losses, weights))
    return [loss / total if reduction == _MEAN else loss, total]


@translates(aten.nll_loss_backward.default, aten.nll_loss2d_backward.default)
def nll_loss_backward(
    t: Translator,
    dy: Value,
    x: Value,
    labels: Value,
    weight: Value | None,
    reduction: int,
    ignored: int,
    total: Value,
) -> Value:
    labels = _per_class(t, t.cast(labels, "i64"), x)
    dy = t.wide(_per_class(t, dy, x) if reduction == _NO_REDUCTION else dy)
    if reduction == _MEAN:
        dy = dy / t.wide(total)
    hit = t.cmp_eq(t.positions(x, min(1, len(x.dims) - 1)), labels)
    slope = -dy * _weights_of(t, labels, weight, dy.dtype)
    return t.select(hit & t.cmp_neq(labels, ignored), slope, 0)
