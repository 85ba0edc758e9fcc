"""Ragged tensors, whose offsets count elements, as sednn's packed ones.

A ragged [B, H, S, D] is rows [1, H, tokens, D], and sample b starts at token offset[b].
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from sednn.builder import Value
from sednn.frontend import composites, layouts
from sednn.frontend.description import Spec
from sednn.frontend.errors import UsageError
from sednn.frontend.translation import Placement, Storage, Translation
from sednn.strides import Dims, dense_strides, span

# A graph is built before its buffers are seen, for at most this many tokens.
_MOST_PLANNED_TOKENS = 1 << 16


def token_stride(dims: Dims, strides: Dims) -> int:
    # That of an axis of size 1 may be anything.
    return max(strides[2] if dims[2] > 1 else strides[0], 1)


def room_in(dims: Dims, strides: Dims, elements: int) -> int:
    """The tokens that fit in so many elements."""
    first = span((dims[1], dims[3]), (strides[1], strides[3]))
    return max((elements - first) // token_stride(dims, strides) + 1, 0)


class Rows:
    """One ragged tensor. Without its buffer, it is taken to have room for `tokens`."""

    def __init__(
        self, t: Translation, spec: Spec, dims: Dims, tokens: int | None
    ) -> None:
        assert spec.ragged_offset
        if len(dims) != 4:
            raise UsageError(f"{spec} is ragged, so it needs 4 dims, got {list(dims)}")
        strides = spec.stride or dense_strides(dims, (0, 2, 1, 3))
        if len(strides) == 3:  # Those of its array, which is [tokens, heads, size].
            strides = (dims[2] * strides[0], strides[1], strides[0], strides[2])
        t.note(spec, t.dtype(spec), dims, strides)
        self._t, self._spec = t, spec
        self.batch, heads, self.longest, size = dims
        self.stride = token_stride(dims, strides)
        self.elements = t.convert(t.reshape(t.value(spec.ragged_offset), -1), "i64")
        if self.elements.dims != (self.batch + 1,):
            raise UsageError(f"{spec.ragged_offset} needs {self.batch + 1} offsets")
        self.offsets = t.convert(self.elements / self.stride, "i32")
        self.tokens = tokens or min(self.batch * self.longest, _MOST_PLANNED_TOKENS)
        if heads > 1 and strides[1] > self.stride:  # Each head has a row of tokens.
            self.tokens = min(self.tokens, strides[1] // self.stride)
        self.tokens = t.tokens[spec] = (
            self.tokens if spec.tokens is None else spec.tokens
        )
        self._storage = Storage(
            t.dtype(spec),
            (1, heads, self.tokens, size),
            (0, strides[1], self.stride, strides[3]),
        )

    def read(self) -> Value:
        return self._t.read(self._spec, self._storage)

    def misplaces(self, leader: Rows, lengths: Value) -> Value:
        """For each sample, whether it has tokens that do not lie where `leader`'s do.

        `buffers.check_offsets` says the same of offsets that the host can read.
        """
        t, b = self._t, self._t.b
        starts = t.convert(leader.offsets, "i64")
        start, room = b.slice(starts, end=self.batch), b.slice(starts, start=1)
        end = start + t.convert(b.min(lengths, self.longest), "i64")
        agrees = b.cmp_eq(b.slice(self.elements, end=self.batch), start * self.stride)
        fits = agrees & (start >= 0) & (end <= b.min(room, self.tokens))
        return (lengths > 0) & b.logical_not(fits)

    def write(self, rows: Value, offsets: Value, lengths: Value, faulty: Value) -> None:
        """Tokens outside the samples keep what they hold, unless all become NaN."""
        t, b = self._t, self._t.b
        rows = t.convert(_fit(rows, self.tokens), self._storage.dtype)
        if rows.dims != self._storage.dims:
            raise UsageError(
                f"{self._spec} needs {rows.dims[1]} heads of size {rows.dims[3]}"
            )
        place = b.iota(dims=[self.tokens, 1]) - b.slice(offsets, end=self.batch)
        inside = (place >= 0) & (place < lengths)
        used = b.reduce_max(t.convert(inside, "f32"), axes=[1], keep_dims=True) > 0
        merged = b.select(used, rows, self.read())
        t.write(self._spec, spoiled(merged, faulty), *self._storage[1:])

    def unpack(self, rows: Value, lengths: Value | None = None) -> Value:
        """Gives [B, H, S, D], with zeros past each sample's end."""
        return composites.unpack_rows(rows, self.offsets, lengths, self.longest)

    def pack(self, dense: Value, count: int) -> Value:
        """Gives `count` tokens of rows."""
        return composites.pack_rows(dense, self.offsets, count)


def _fit(rows: Value, tokens: int) -> Value:
    _, heads, count, size = rows.dims
    if count < tokens:
        return rows.builder.pad(rows, after=[0, 0, tokens - count, 0])
    return (
        rows.builder.slice(rows, end=[1, heads, tokens, size])
        if count > tokens
        else rows
    )


def any_fault(t: Translation, sides: Sequence[Side]) -> Value | None:
    """Whether the offsets misplace any sample. None if no tensor is ragged."""
    faults = [side.faults for side in sides if side.faults is not None]
    if not faults:
        return None
    either = t.convert(functools.reduce(t.b.logical_or, faults), "f32")
    return t.b.reduce_max(either, axes=[0]) > 0


def spoiled(value: Value, faulty: Value | None) -> Value:
    """NaN if `faulty`. A GPU cannot raise, and its results must not look valid."""
    return value if faulty is None else value.builder.select(faulty, math.nan, value)


class Side:
    """The tensors that have a row per query, or per key, all stored as the first is."""

    def __init__(
        self,
        t: Translation,
        tensors: Sequence[tuple[Spec, Dims]],
        lengths: Spec | None,
        tokens: int | None,
    ) -> None:
        self._t = t
        self._rows = {
            s: Rows(t, s, dims, tokens) for s, dims in tensors if s.ragged_offset
        }
        self.packed = self._rows.get(tensors[0][0]) if tensors else None
        self.lengths: Value | None = None
        self.faults: Value | None = None  # By sample.
        if lengths is None:
            if self._rows:
                raise UsageError(
                    "ragged tensors need use_padding_mask and both lengths"
                )
            return
        self.lengths = given = t.convert(t.reshape(t.value(lengths), -1), "i32")
        if self.packed:
            self._tokens = max(self.packed.tokens, self.packed.longest)
        faults = []
        for spec, rows in self._rows.items():
            # The op takes one list of offsets for all that are packed.
            leader = tensors[0][0] if self.packed else spec
            t.placements.append(Placement(spec, lengths, leader))
            faults.append(rows.misplaces(self._rows[leader], given))
        if faults:
            self.faults = functools.reduce(t.b.logical_or, faults)
            self.lengths = t.b.select(self.faults, 0, given)  # So that none is read.

    def read(self, spec: Spec) -> Value:
        if rows := self._rows.get(spec):
            if self.packed:
                return _fit(rows.read(), self._tokens)
            return rows.unpack(rows.read(), self.lengths)
        value = self._t.value(spec)
        return self.packed.pack(value, self._tokens) if self.packed else value

    def write(
        self, spec: Spec, value: Value, layout: layouts.Layout, faulty: Value | None
    ) -> None:
        if rows := self._rows.get(spec):
            assert self.lengths is not None and faulty is not None
            if not spec.is_virtual:
                packed = value if self.packed else rows.pack(value, rows.tokens)
                rows.write(packed, (self.packed or rows).offsets, self.lengths, faulty)
        else:
            dense = self.packed.unpack(value, self.lengths) if self.packed else value
            self._t.define(spec, spoiled(dense, faulty), layout)
