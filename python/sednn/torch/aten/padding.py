"""Padding with a tensor's own elements."""

from collections.abc import Callable, Iterator

import torch

from sednn.builder import Value
from sednn.torch.dynamo.translator import Dims, Translator, translates

aten = torch.ops.aten

# From positions, which may lie outside an axis, and its last, to positions within it.
Fold = Callable[[Translator, Value, int], Value]


def _padding(name: str, fold: Fold) -> None:
    def sources(t: Translator, x: Value, amounts: Dims) -> Iterator[tuple[int, Value]]:
        for i in range(len(amounts) // 2):
            axis, before, after = len(x.dims) - 1 - i, *amounts[2 * i : 2 * i + 2]
            if before or after:
                at = t.iota(dims=[before + x.dims[axis] + after], type="i64") - before
                yield axis, fold(t, at, x.dims[axis] - 1)

    names = [f"{name}_pad{rank}d" for rank in (1, 2, 3)]

    @translates(*(getattr(aten, n).default for n in names))
    def pad(t: Translator, x: Value, amounts: Dims) -> Value:
        y = x
        for axis, at in sources(t, x, amounts):
            y = t.gather(y, at, axis=axis)
        return y

    @translates(*(getattr(aten, f"{n}_backward").default for n in names))
    def gradient(t: Translator, dy: Value, x: Value, amounts: Dims) -> Value:
        dx = t.wide(dy)
        for axis, at in sources(t, x, amounts):
            dims = [*dx.dims[:axis], x.dims[axis], *dx.dims[axis + 1 :]]
            dx = t.scatter_add(t.full(dims, 0, dx.dtype), at, dx, axis=axis)
        return dx


_padding("reflection", lambda t, at, last: last - abs(last - abs(at)))
_padding("replication", lambda t, at, last: t.min(t.max(at, 0), last))
