"""Checks the buffers of a variant pack against what the script has declared."""

import ctypes
import itertools
import operator
from collections.abc import Sequence
from typing import Any

from sednn import _native
from sednn._native import Declaration, Port
from sednn.frontend import datatypes, ragged
from sednn.frontend.description import Shape, Spec
from sednn.frontend.enums import tensor_reordering
from sednn.frontend.errors import UsageError
from sednn.frontend.translation import Translated
from sednn.strides import span

_BYTES = {"f64": 8, "i64": 8, "f32": 4, "i32": 4, "f16": 2, "bf16": 2}
_NIBBLES = ("f4e2m1", "i4")
_INTEGERS = {"i64": ctypes.c_int64, "i32": ctypes.c_int32}


def bytes_of(array: Any) -> int:
    """From its first element to the end of its last."""
    if array is None:
        return 0
    like = _native.describe(array)
    return span(like.dims, like.strides) * _BYTES.get(like.dtype, 1)


def declarations(translated: Translated) -> list[Declaration]:
    """For each input, and then each output."""
    specs = (*translated.inputs, *translated.outputs)
    ports = (*translated.graph.inputs, *translated.graph.outputs)
    return [_declare(translated, *pair) for pair in zip(specs, ports, strict=True)]


def _declare(translated: Translated, spec: Spec, port: Port) -> Declaration:
    kind, dims, strides = translated.shapes[spec]
    dtype = datatypes.name_of(kind)
    if dtype == "bool":
        dtype = port.dtype  # A bit or a byte.
    is_reordered = spec.reordering_type is not tensor_reordering.NONE
    if dtype == "b1" or is_reordered or spec in translated.tokens:
        return Declaration(dtype, (), ())
    if dtype in _NIBBLES:  # An array's element holds two neighbours.
        axes = zip(dims, strides, strict=True)
        pairs = [-(-n // 2) if s == 1 else n for n, s in axes]
        return Declaration(dtype, pairs, [-(-s // 2) for s in strides])
    return Declaration(dtype, dims, strides)


def tokens_in(array: Any, spec: Spec, shape: Shape) -> int:
    """The room in a ragged tensor's array. Refuses one whose rows lie otherwise."""
    like, dtype = _native.describe(array), datatypes.name_of(shape.data_type)
    width = _BYTES.get(dtype, 1)
    if like.dtype == dtype and not _has_rows(like, shape):
        raise UsageError(
            f"{spec} is declared with the dims {list(shape.dim)} and strides "
            f"{list(shape.stride)}, but the array has {list(like.dims)} and "
            f"{list(like.strides)}"
        )
    return ragged.room_in(shape.dim, shape.stride, bytes_of(array) // width)


def _has_rows(like: _native.ArrayDescription, shape: Shape) -> bool:
    _, dims, strides = shape
    token = ragged.token_stride(dims, strides)

    def steps(*wanted: int) -> bool:
        axes = zip(like.dims[-3:], like.strides[-3:], wanted, strict=True)
        return all(size <= 1 or given == stride for size, given, stride in axes)

    if like.dims == dims:
        return steps(strides[1], token, strides[3])
    # It ends in [tokens, heads, size], or in [heads, tokens, size].
    orders = {-2: (token, strides[1], strides[3]), -3: (strides[1], token, strides[3])}
    if len(like.dims) >= 3 and like.dims[-1] == dims[3]:
        fitting = [order for at, order in orders.items() if like.dims[at] == dims[1]]
        if fitting and like.dims[-3:-1] != (1, 1):
            return any(steps(*order) for order in fitting)
    # Of another shape: plain memory, or a view with some of the declared strides.
    axes = [(n, s) for n, s in zip(like.dims, like.strides, strict=True) if n > 1]
    is_flat = all(s == n * t for (_, s), (n, t) in itertools.pairwise([*axes, (1, 1)]))
    return is_flat or all(s in strides for _, s in axes)


def check_offsets(translated: Translated, operands: Sequence[Any]) -> None:
    """Refuses ragged offsets that misplace a sample. The operands are on the host."""
    inputs = zip(translated.inputs, translated.graph.inputs, operands, strict=False)
    buffers = {spec: (port, operand) for spec, port, operand in inputs}

    def read(spec: Spec | None) -> list[int]:
        return _integers(*buffers[spec]) if spec in buffers else []

    def stride(spec: Spec) -> int:
        return ragged.token_stride(*translated.shapes[spec][1:])

    for tensor, lengths, leader in translated.placements:
        starts = [offset // stride(leader) for offset in read(leader.ragged_offset)]
        samples = zip(
            read(tensor.ragged_offset), read(lengths), starts, starts[1:], strict=False
        )
        for i, (offset, length, start, following) in enumerate(samples):
            end = start + min(length, translated.shapes[tensor].dim[2])
            if length <= 0:
                continue
            if offset < 0 or offset % stride(tensor):
                fault = f"is negative, or no multiple of a token's {stride(tensor)}"
            elif offset != start * stride(tensor):
                fault = f"is token {offset // stride(tensor)}, but {leader} has {start}"
            elif end > following:
                fault = f"leaves {following - start} tokens for a length of {length}"
            elif end > translated.tokens[tensor]:
                fault = (
                    f"puts its end past the array's {translated.tokens[tensor]} tokens"
                )
            else:
                continue
            raise UsageError(
                f"{tensor}: the ragged offset {offset} of sample {i} {fault}"
            )


def _integers(port: Port, operand: Any) -> list[int]:
    """Empty if they cannot be read. The launch then refuses the buffer, or gives NaN."""
    if port.dtype not in _INTEGERS or port.role == "scalar":
        return []
    if not isinstance(operand, int):
        is_whole = bytes_of(operand) >= port.nbytes
        operand = _native.describe(operand).address if is_whole else 0
    if not operand:
        return []
    numbers = ctypes.cast(operand, ctypes.POINTER(_INTEGERS[port.dtype]))
    indices = itertools.product(*map(range, port.dims))
    return [numbers[sum(map(operator.mul, index, port.strides))] for index in indices]
