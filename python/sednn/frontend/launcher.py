"""Runs a built plan on a variant pack."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from sednn import _native
from sednn.executable import Executable
from sednn.frontend.errors import UsageError

# Buffers by tensor or by uid. A buffer is an array or an address.
VariantPack = Mapping[Any, Any]
# Raises `KeyError` for a pack that lacks a key of the one that it was made for.
Picker = Callable[[VariantPack], Sequence[Any]]


class Launcher:
    def __init__(self, native: _native.Launcher) -> None:
        self.native = native
        self.executable = Executable(native.executable())
        self.entries = native.entries()
        #: Repeats the last launch, on a pack with the same keys: `run(pick(pack), ...)`.
        #: Either raises before any work is queued if the pack does not suit it.
        self.pick: Picker = _unsuited
        self.run: Callable[..., None] = _unsuited

    def operands(self, pack: VariantPack) -> Sequence[Any]:
        """The graph's inputs and then its outputs."""
        try:
            return self.pick(pack)
        except KeyError:
            self.pick = _picker(self.entries, pack)
            return self.pick(pack)


def uid_of(key: object) -> int | None:
    """Of a key of a variant pack. None for a tensor that no built graph uses."""
    if isinstance(key, _native.Tensor):
        return key.get_uid() if key.has_uid() else None
    if key is None or isinstance(key, int):
        return key
    raise UsageError(f"a variant pack's keys are tensors or uids, got {key!r}")


def _unsuited(*_: Any) -> Any:
    raise KeyError


def _picker(entries: Sequence[_native.PackEntry], pack: VariantPack) -> Picker:
    keys = {uid_of(key): key for key, buffer in pack.items() if buffer is not None}
    for entry in entries:
        if entry.uid not in keys and entry.value is None:
            raise UsageError(f"the variant pack has no buffer for {entry.label}")
    scalars = [(i, e.uid, e.value) for i, e in enumerate(entries) if e.is_scalar]
    has_defaults = any(value is not None for _, _, value in scalars)
    needed = [keys[entry.uid] for entry in entries if entry.value is None]
    if len(needed) > 1 and not scalars:
        return operator.itemgetter(*needed)

    def pick(pack: VariantPack) -> Sequence[Any]:
        operands = [pack[key] for key in needed]
        # Another pack may give or omit a `tensor_scalar`, so its key cannot be kept.
        by_uid = {uid_of(k): x for k, x in pack.items()} if has_defaults else {}
        for i, uid, value in scalars:
            if value is not None:
                operands.insert(i, by_uid.get(uid, value))
            # An int for a tensor that is passed by value is an address on the host.
            if type(operands[i]) is int and (value is None or uid in by_uid):
                operands[i] = entries[i].number_at(operands[i])
        return operands

    return pick
