"""Views, copies, and ops that join or pad."""

import itertools
import math
from typing import Any

import torch

from sednn.builder import Value
from sednn.torch.dynamo.translator import Dims, Translator, number, translates

aten = torch.ops.aten


@translates(
    aten.alias.default,
    aten.detach.default,
    aten.clone.default,
    aten.lift_fresh_copy.default,
    aten._to_copy.default,
    torch.ops.prims.convert_element_type.default,
    takes_fp8=True,
)
def same(t: Translator, x: Value, *_: Any) -> Value:
    return x


@translates(aten.copy.default)
def copy(t: Translator, target: Value, source: Value, _: bool) -> Value:
    return t.expand(t.cast(source, t.dtype), target.dims)


@translates(aten.copy_.default)
def overwrite(t: Translator, target: Value, source: Value, _: bool) -> Value:
    """Keeps the target's values if an earlier check failed, since eager would have raised.

    A scatter into the target already skips its writes then, so it needs no select.
    """
    origin = result = copy(t, target, source, _)
    while (earlier := t.updated.get(origin, t.before_view(origin))) is not origin:
        origin = earlier
    failed = t.failed_by.get(t.node.args[1])
    if failed is None or origin is target:
        return result
    return t.select(failed, target, result)


@translates(aten.sym_size.int)
def size(t: Translator, x: Value, axis: int) -> int:
    return x.dims[axis]


@translates(aten.sym_numel.default)
def numel(t: Translator, x: Value) -> int:
    return math.prod(x.dims)


@translates(aten.view.default, aten._unsafe_view.default)
def view(t: Translator, x: Value, dims: Dims) -> Value:
    return t.view(x, dims)


@translates(aten.unsqueeze.default)
def unsqueeze(t: Translator, x: Value, axis: int) -> Value:
    axis %= len(x.dims) + 1
    return t.view(x, [*x.dims[:axis], 1, *x.dims[axis:]])


@translates(aten.squeeze.default, aten.squeeze.dim, aten.squeeze.dims)
def squeeze(t: Translator, x: Value, axes: Dims | int | None = None) -> Value:
    rank = len(x.dims)
    named = range(rank) if axes is None else [axes] if isinstance(axes, int) else axes
    kept = (
        size
        for axis, size in enumerate(x.dims)
        if size != 1 or not {axis, axis - rank} & set(named)
    )
    return t.view(x, list(kept))


@translates(aten.expand.default)
def expand(t: Translator, x: Value, dims: Dims, _: bool) -> Value:
    rank = len(dims)
    return t.expand(x, [x.dims[i - rank] if n == -1 else n for i, n in enumerate(dims)])


@translates(aten.permute.default)
def permute(t: Translator, x: Value, order: Dims) -> Value:
    return t.transpose(x, order=[axis % len(order) for axis in order]) if order else x


@translates(aten.transpose.int, aten.t.default)
def transpose(t: Translator, x: Value, a: int = 0, b: int = -1) -> Value:
    order = list(range(len(x.dims)))
    if order:
        order[a], order[b] = order[b], order[a]
    return permute(t, x, order)


def _bounds(size: int, start: int | None, end: int | None) -> tuple[int, int]:
    """As `slice.indices`, which would fix a named size at its example."""
    first, last = (
        unset if n is None else max(n + size, 0) if n < 0 else min(n, size)
        for n, unset in ((start, 0), (end, size))
    )
    return first, max(first, last)


@translates(aten.slice.Tensor)
def cut(
    t: Translator, x: Value, axis: int, start: int | None, end: int | None, step: int
) -> Value:
    return t.narrow(x, axis, *_bounds(x.dims[axis], start, end), step)


@translates(aten.select.int)
def select(t: Translator, x: Value, axis: int, index: int) -> Value:
    index %= x.dims[axis]
    return squeeze(t, t.narrow(x, axis, index, index + 1), axis)


@translates(aten.unbind.int)
def unbind(t: Translator, x: Value, axis: int) -> list[Value]:
    return [select(t, x, axis, index) for index in range(x.dims[axis])]


@translates(aten.split_with_sizes.default)
def split_with_sizes(t: Translator, x: Value, sizes: Dims, axis: int) -> list[Value]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [t.narrow(x, axis, start, end) for start, end in bounds]


@translates(aten.split.Tensor)
def split(t: Translator, x: Value, size: int, axis: int) -> list[Value]:
    parts = range(len(t.node.meta["val"]))  # PyTorch guards their number.
    return [cut(t, x, axis, i * size, (i + 1) * size, 1) for i in parts]


@translates(aten.cat.default)
def cat(t: Translator, parts: list[Value], axis: int) -> Value:
    # An empty vector joins tensors of any rank.
    parts = [t.cast(x, t.dtype) for x in parts if x.dims != (0,)] or parts[:1]
    return parts[0] if len(parts) == 1 else t.concatenate(*parts, axis=axis)


@translates(aten.stack.default)
def stack(t: Translator, parts: list[Value], axis: int) -> Value:
    return cat(t, [unsqueeze(t, x, axis) for x in parts], axis)


@translates(aten.repeat.default)
def repeat(t: Translator, x: Value, counts: Dims) -> Value:
    pairs = list(zip(counts, (1,) * (len(counts) - len(x.dims)) + x.dims, strict=True))
    x = t.view(x, [n for _, size in pairs for n in (1, size)])
    x = t.expand(x, [n for pair in pairs for n in pair])
    return t.view(x, [count * size for count, size in pairs])


@translates(aten.roll.default)
def roll(t: Translator, x: Value, shifts: Dims, axes: Dims) -> Value:
    if not axes:
        return t.view(roll(t, t.view(x, [math.prod(x.dims)]), shifts, [0]), x.dims)
    for shift, axis in zip(shifts, axes, strict=True):
        size = x.dims[axis]
        at = -shift % max(size, 1)
        x = cat(t, [t.narrow(x, axis, at, size), t.narrow(x, axis, 0, at)], axis)
    return x


@translates(aten.constant_pad_nd.default)
def constant_pad(t: Translator, x: Value, amounts: Dims, value: float) -> Value:
    if not amounts:
        return x
    whole = [*amounts, *[0] * (2 * len(x.dims) - len(amounts))]
    before, after = whole[-2::-2], whole[::-2]
    x = t.pad(
        x,
        before=[max(n, 0) for n in before],
        after=[max(n, 0) for n in after],
        value=number(value, x.dtype),
    )
    for axis, (first, last) in enumerate(zip(before, after, strict=True)):
        x = t.narrow(x, axis, -min(first, 0), x.dims[axis] + min(last, 0))
    return x


@translates(aten.slice_backward.default)
def slice_backward(
    t: Translator, dy: Value, dims: Dims, axis: int, start: int, end: int, step: int
) -> Value:
    axis %= len(dims)
    start, end = _bounds(dims[axis], start, end)
    if step > 1:
        spread = t.surround(unsqueeze(t, dy, axis + 1), axis + 1, 0, step - 1)
        dy = t.view(spread, [*dims[:axis], dy.dims[axis] * step, *dims[axis + 1 :]])
        dy = t.narrow(dy, axis, 0, end - start)
    return t.surround(dy, axis, start, dims[axis] - end)


@translates(aten.select_backward.default)
def select_backward(
    t: Translator, dy: Value, dims: Dims, axis: int, index: int
) -> Value:
    index %= dims[axis]
    return slice_backward(t, unsqueeze(t, dy, axis), dims, axis, index, index + 1, 1)


def _is_written_back(t: Translator) -> bool:
    """Whether the node's result overwrites its first operand, as in `cache[i] = x`.

    An update then touches only its part. Otherwise a select is better, since it fuses.
    """
    return any(
        user.target is aten.copy_.default and user.args[0] is t.node.args[0]
        for user in t.node.users
    )


def _paste(t: Translator, x: Value, part: Value, axis: int, start: int) -> Value:
    axes = t.iota(dims=[len(x.dims)], type="i64")
    starts = t.cast(t.cmp_eq(axes, axis % len(x.dims)), "i64") * start
    return t.dynamic_update_slice(x, starts, t.cast(part, x.dtype))


@translates(aten.slice_scatter.default)
def slice_scatter(
    t: Translator,
    x: Value,
    part: Value,
    axis: int,
    start: int | None,
    end: int | None,
    step: int,
) -> Value:
    start, end = _bounds(x.dims[axis], start, end)
    if step == 1 and _is_written_back(t):
        return _paste(t, x, part, axis, start)
    at = t.positions(x, axis) - start
    inside = (at >= 0) & (at < end - start) & t.cmp_eq(at % step, 0)
    spread = slice_backward(t, t.cast(part, x.dtype), x.dims, axis, start, end, step)
    return t.select(inside, spread, x)


@translates(aten.select_scatter.default)
def select_scatter(
    t: Translator, x: Value, part: Value, axis: int, index: int
) -> Value:
    if _is_written_back(t):
        return _paste(t, x, unsqueeze(t, part, axis), axis, index % x.dims[axis])
    inside = t.cmp_eq(t.positions(x, axis), index % x.dims[axis])
    return t.select(inside, unsqueeze(t, t.cast(part, x.dtype), axis), x)


@translates(aten.tril.default)
def tril(t: Translator, x: Value, diagonal: int) -> Value:
    return t.select(t.positions(x, -1) <= t.positions(x, -2) + diagonal, x, 0)


@translates(aten.triu.default)
def triu(t: Translator, x: Value, diagonal: int) -> Value:
    return t.select(t.positions(x, -1) >= t.positions(x, -2) + diagonal, x, 0)
