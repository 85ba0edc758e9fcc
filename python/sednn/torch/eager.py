"""Runs small graphs on PyTorch's tensors, and compiles one for each shape it meets."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

import sednn
from sednn import _native
from sednn.options import Allocator

Values = dict[str, sednn.Value]
Build = Callable[..., Sequence[sednn.Value]]

_executables = _native.ExecutableCache(1024)


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and bool(torch.cuda.is_current_stream_capturing())


def refuse_capture(device: torch.device) -> None:
    """Guards set-up work, such as compiling, that a CUDA graph cannot capture."""
    if is_capturing(device):
        raise sednn.UnsupportedError(
            "this call must be made once before a CUDA graph captures it"
        )


def when_dropped(owner: object, action: Callable[..., None], *arguments: Any) -> None:
    """Calls `action` when `owner` is freed, but not at exit, when CUDA may be gone."""
    weakref.finalize(owner, action, *arguments).atexit = False  # type: ignore[misc]


def compile_for(
    device: torch.device, graph: sednn.Graph, **options: Any
) -> sednn.Executable:
    refuse_capture(device)
    return sednn.compile(graph, device, **options)


def scratch(device: torch.device, count: int) -> torch.Tensor:
    return torch.empty(count, dtype=torch.uint8, device=device)


def idle_allocator(device: torch.device) -> Allocator:
    """Allocates from PyTorch and waits, so that sednn may use it on any stream."""

    def allocate(count: int) -> torch.Tensor:
        try:
            memory = scratch(device, count)
        except torch.OutOfMemoryError as error:
            # Tuning then goes on without the plan that asked.
            raise MemoryError(str(error)) from None
        if device.type == "cuda":
            torch.cuda.current_stream(device).synchronize()
        return memory

    return allocate


def random_state(device: torch.device) -> torch.Tensor:
    """A seed and an offset from PyTorch's generator. A CUDA graph's replay draws anew."""
    return torch.randint(1 << 62, (2,), device=device)


def is_deterministic() -> bool:
    return bool(
        torch.are_deterministic_algorithms_enabled()
        or torch.backends.cudnn.deterministic
    )


def run(
    build: Build,
    inputs: Mapping[str, torch.Tensor],
    outputs: Sequence[torch.Tensor],
    **attributes: Any,
) -> None:
    """Fills `outputs` with the first results of `build(builder, inputs, **attributes)`.

    Empty outputs are not computed.
    """
    filled = {i: x for i, x in enumerate(outputs) if x.numel() > 0}
    if not filled:
        return
    operands = [*inputs.values(), *filled.values()]
    device = operands[0].device
    addresses = 16 if device.type == "cuda" else 1
    for x in operands:
        addresses |= x.data_ptr()
    call = _Call(
        build,
        tuple(attributes.items()),
        tuple((name, x.dtype, x.shape, x.stride()) for name, x in inputs.items()),
        tuple((i, x.stride()) for i, x in filled.items()),
        device,
        addresses & -addresses,
        torch.backends.cudnn.benchmark,
        is_deterministic(),
        torch.backends.cuda.matmul.fp32_precision == "tf32",
    )
    executable = _executables.get(call, call.compile)
    size = executable.workspace_size
    executable.run(operands, scratch(device, size) if size else None)


class _Call(NamedTuple):
    """The cache key of a call's executable."""

    build: Build
    attributes: tuple[tuple[str, Any], ...]
    inputs: tuple[tuple[str, Any, Sequence[int], Sequence[int]], ...]
    outputs: tuple[tuple[int, Sequence[int]], ...]
    device: torch.device
    alignment: int
    is_tuned: bool
    deterministic: bool
    allow_tf32: bool

    def compile(self) -> sednn.Executable:
        b = sednn.Builder()
        values = {port[0]: b.input(*port) for port in self.inputs}
        results = self.build(b, values, **dict(self.attributes))
        for i, strides in self.outputs:
            b.output(f"result{i}", results[i], strides)
        return compile_for(
            self.device,
            b.build(),
            alignment=self.alignment,
            tuning="default" if self.is_tuned else "off",
            deterministic=self.deterministic,
            allow_tf32=self.allow_tf32,
        )
