"""Reads a variant pack as the operands of an executable."""

import ctypes
import operator
import struct
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sednn.errors import UnsupportedError
from sednn.frontend.errors import UsageError
from sednn.frontend.tensors import uid_of
from sednn.frontend.translation import Translated

# Buffers by tensor or by uid. A buffer is an array or an address.
VariantPack = Mapping[Any, Any]
# Raises `KeyError` for a pack that lacks a key of the one that it was made for.
Picker = Callable[[VariantPack], Sequence[Any]]

_FORMATS = {
    "f64": "d",
    "f32": "f",
    "f16": "e",
    "i64": "q",
    "i32": "i",
    "i8": "b",
    "u8": "B",
    "bool": "B",
}


class Operands:
    """A graph's inputs and then its outputs."""

    def __init__(self, translated: Translated) -> None:
        self.specs = [*translated.inputs, *translated.outputs]
        self.uids = [spec.uid or 0 for spec in self.specs]
        self.ports = [*translated.graph.inputs, *translated.graph.outputs]
        self.scalars = [i for i, port in enumerate(self.ports) if port.role == "scalar"]

    def picker(self, pack: VariantPack) -> Picker:
        keys = {uid_of(key): key for key, buffer in pack.items() if buffer is not None}
        for uid, spec in zip(self.uids, self.specs, strict=True):
            if uid not in keys and spec.value is None:
                raise UsageError(f"the variant pack has no buffer for {spec}")
        if any(spec.value is not None for spec in self.specs):
            # Another pack may give or omit a `tensor_scalar`, so keys cannot be kept.
            return self._pick_with_defaults
        getter = operator.itemgetter(*(keys[uid] for uid in self.uids))
        if len(self.uids) == 1:
            return lambda pack: [getter(pack)]
        if not self.scalars:
            return getter
        return lambda pack: self._with_numbers(getter(pack), self.scalars)

    def _pick_with_defaults(self, pack: VariantPack) -> Sequence[Any]:
        buffers = {uid_of(key): buffer for key, buffer in pack.items()}
        operands = [
            buffers[uid] if spec.value is None else buffers.get(uid, spec.value)
            for uid, spec in zip(self.uids, self.specs, strict=True)
        ]
        return self._with_numbers(
            operands, [i for i in self.scalars if self.uids[i] in buffers]
        )

    def _with_numbers(
        self, operands: Sequence[Any], scalars: Sequence[int]
    ) -> Sequence[Any]:
        """An int for a tensor that is passed by value is an address on the host."""
        for i in scalars:
            if type(operands[i]) is int:
                operands = list(operands)
                operands[i] = _read_number(
                    operands[i], self.ports[i].dtype, str(self.specs[i])
                )
        return operands


def _read_number(address: int, dtype: str, label: str) -> float:
    if address < 1 << 16:  # Linux maps nothing there.
        raise UsageError(
            f"{label} takes an array or an address, and {address} is neither"
        )
    if dtype == "bf16":  # The upper half of an f32.
        data, form = b"\0\0" + ctypes.string_at(address, 2), "f"
    elif form := _FORMATS.get(dtype, ""):
        data = ctypes.string_at(address, struct.calcsize(form))
    else:
        raise UnsupportedError(f"{label} is {dtype}, so it needs an array")
    number: float = struct.unpack(form, data)[0]
    return number
