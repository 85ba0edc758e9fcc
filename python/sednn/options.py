"""The options of a compilation."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypedDict

from sednn import _native
from sednn._native import Device, Plan

Tuning = Literal["off", "default", "full"]

# Gives an array of that many bytes on the device, which no queued work still uses.
Allocator = Callable[[int], Any]


class CompileOptions(TypedDict, total=False):
    """The keywords of `compile` and `Plans`. docs/tuning.md explains them."""

    tuning: Tuning
    deterministic: bool
    allow_tf32: bool
    strict: bool
    strict_numerics: bool
    workspace_limit: int  # Bytes.
    alignment: int  # Of every array's address. On a GPU, 16 unless it is given.
    cache_directory: str | os.PathLike[str]  # "" for none.
    cache_size_limit: int  # Bytes.
    require_cached: bool
    heuristics: Sequence[Literal["a", "b", "fallback"]]
    sm_count: int
    dynamic_shapes: bool
    tuning_budget: float  # Seconds.
    engines: Sequence[str]
    plan: Plan
    allocator: Allocator
    progress: Callable[[int, int], None] | None  # Pieces done, and in all.


class _ProgressLine:
    """Prints tuning's progress, once it has taken a second."""

    def __init__(self) -> None:
        self._start = time.monotonic()
        self._line = ""

    def __call__(self, done: int, total: int) -> None:
        if time.monotonic() < self._start + 1:
            return
        line = f"sednn: tuned {done} of {total} pieces" if done < total else ""
        print(f"\r{line:{len(self._line)}}\r", end="", file=sys.stderr, flush=True)
        self._line = line


def _someone_watches() -> bool:
    return "ipykernel" in sys.modules or (
        sys.stderr is not None and sys.stderr.isatty()
    )


def to_native(options: CompileOptions, device: Device) -> _native.Options:
    native = _native.Options()
    if not device.is_gpu:
        native.alignment = 1
    if _someone_watches():
        native.progress = _ProgressLine()
    for name, value in options.items():
        known = CompileOptions.__annotations__
        if name not in known:
            raise TypeError(f"unknown option {name}; there are {', '.join(known)}")
        try:
            setattr(
                native,
                name,
                os.fspath(value) if isinstance(value, os.PathLike) else value,
            )
        except TypeError:
            raise TypeError(f"the option {name} cannot be {value!r}") from None
    return native
