"""Ragged tensors, whose offsets count elements, as sednn's packed ones.

A ragged [B, H, S, D] is rows [1, H, tokens, D], and sample b starts at token offset[b].
"""

from __future__ import annotations

from collections.abc import Sequence

from sednn.builder import Value
from sednn.frontend import layouts
from sednn.frontend.description import Spec
from sednn.frontend.errors import UsageError
from sednn.frontend.translation import Storage, Translation
from sednn.strides import Dims, dense_strides, span

# A graph is built before its buffers are seen, for at most this many tokens.
_MOST_PLANNED_TOKENS = 1 << 16


def _token_stride(dims: Dims, strides: Dims) -> int:
    # That of an axis of size 1 may be anything.
    return max(strides[2] if dims[2] > 1 else strides[0], 1)


def room_in(dims: Dims, strides: Dims, elements: int) -> int:
    """The tokens that fit in so many elements."""
    first = span((dims[1], dims[3]), (strides[1], strides[3]))
    return max((elements - first) // _token_stride(dims, strides) + 1, 0)


def sample_of(t: Translation, starts: Value, tokens: Value) -> Value:
    """For each token, the last sample that starts no later, or -1."""
    begun = t.reshape(starts, 1, -1) <= t.reshape(tokens, -1, 1)
    return t.convert(t.b.reduce_sum(t.convert(begun, "f32"), axes=[1]), "i32") - 1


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
        self.stride = _token_stride(dims, strides)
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

    def write(self, rows: Value, offsets: Value, lengths: Value) -> None:
        """Tokens outside the samples keep what they hold."""
        t, b = self._t, self._t.b
        rows = t.convert(_fit(rows, self.tokens), self._storage.dtype)
        if rows.dims != self._storage.dims:
            raise UsageError(
                f"{self._spec} needs {rows.dims[1]} heads of size {rows.dims[3]}"
            )
        place = b.iota(dims=[self.tokens, 1]) - b.slice(offsets, end=self.batch)
        inside = (place >= 0) & (place < lengths)
        used = b.reduce_max(t.convert(inside, "f32"), axes=[1], keep_dims=True) > 0
        t.write(self._spec, b.select(used, rows, self.read()), *self._storage[1:])

    def unpack(self, rows: Value, lengths: Value | None = None) -> Value:
        """Gives [B, H, S, D], with zeros past each sample's end."""
        t, b = self._t, self._t.b
        start = t.reshape(b.slice(self.offsets, end=self.batch), -1, 1)
        room = t.reshape(b.slice(self.offsets, start=1), -1, 1) - start
        place = b.iota(dims=[1, self.longest], axis=1)
        inside = place < (
            room if lengths is None else b.min(room, t.reshape(lengths, -1, 1))
        )
        tokens = b.select(inside, start + place, -1)
        return t.transpose(
            b.gather(t.reshape(rows, *rows.dims[1:]), tokens, axis=1), 1, 0, 2, 3
        )

    def pack(self, dense: Value, count: int) -> Value:
        """Gives `count` tokens of rows."""
        t, b = self._t, self._t.b
        batch, heads, longest, size = dense.dims
        tokens = b.iota(dims=[count])
        samples = sample_of(t, self.offsets, tokens)
        place = tokens - b.gather(self.offsets, samples)
        sources = b.select(
            (place < longest) & (samples >= 0), samples * longest + place, -1
        )
        rows = t.reshape(
            t.transpose(dense, 1, 0, 2, 3), 1, heads, batch * longest, size
        )
        return b.gather(rows, sources, axis=2)


def _fit(rows: Value, tokens: int) -> Value:
    _, heads, count, size = rows.dims
    if count < tokens:
        return rows.builder.pad(rows, after=[0, 0, tokens - count, 0])
    return (
        rows.builder.slice(rows, end=[1, heads, tokens, size])
        if count > tokens
        else rows
    )


class Side:
    """The tensors that have a row per query, or per key, all stored as the first is."""

    def __init__(
        self,
        t: Translation,
        tensors: Sequence[tuple[Spec, Dims]],
        lengths: Value | None,
        tokens: int | None,
    ) -> None:
        self._t = t
        self._rows = {
            s: Rows(t, s, dims, tokens) for s, dims in tensors if s.ragged_offset
        }
        self.packed = self._rows.get(tensors[0][0]) if tensors else None
        self.lengths = lengths
        if self._rows and lengths is None:
            raise UsageError("ragged tensors need use_padding_mask and both lengths")
        if self.packed and lengths is not None:
            self._tokens = max(self.packed.tokens, self.packed.longest)
            self.lengths = self._in_step(self.packed, lengths)

    def _in_step(self, first: Rows, lengths: Value) -> Value:
        """One list of offsets serves all, so a sample on which they differ is emptied."""
        b = self._t.b
        tokens = self._t.convert(first.offsets, "i64")
        for rows in self._rows.values():
            agrees = b.cmp_eq(rows.elements, tokens * rows.stride)
            lengths = b.select(b.slice(agrees, end=first.batch), lengths, 0)
        return lengths

    def read(self, spec: Spec) -> Value:
        if rows := self._rows.get(spec):
            if self.packed:
                return _fit(rows.read(), self._tokens)
            return rows.unpack(rows.read(), self.lengths)
        value = self._t.value(spec)
        return self.packed.pack(value, self._tokens) if self.packed else value

    def write(self, spec: Spec, value: Value, layout: layouts.Layout) -> None:
        if rows := self._rows.get(spec):
            assert self.lengths is not None
            if not spec.is_virtual:
                packed = value if self.packed else rows.pack(value, rows.tokens)
                rows.write(packed, (self.packed or rows).offsets, self.lengths)
        else:
            dense = self.packed.unpack(value, self.lengths) if self.packed else value
            self._t.define(spec, dense, layout)
