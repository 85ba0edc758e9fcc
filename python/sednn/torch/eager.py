"""Runs small graphs on PyTorch's tensors, and compiles one for each shape it meets."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

import sednn

Values = dict[str, sednn.Value]
Build = Callable[..., Sequence[sednn.Value]]

# Nothing says when a CUDA graph ends, so what one has captured is kept for good.
_captured: set[object] = set()


def is_capturing(device: torch.device) -> bool:
    return device.type == "cuda" and bool(torch.cuda.is_current_stream_capturing())


def keep_if_captured(work: object, device: torch.device) -> None:
    if is_capturing(device):
        _captured.add(work)


def refuse_capture(device: torch.device) -> None:
    """For what only a first call does."""
    if is_capturing(device):
        raise sednn.UnsupportedError(
            "this call must be made once before a CUDA graph captures it"
        )


def when_dropped(owner: object, action: Callable[..., None], *arguments: Any) -> None:
    """But not at exit, when CUDA may be gone."""
    weakref.finalize(owner, action, *arguments).atexit = False  # type: ignore[misc]


def compile_for(
    device: torch.device, graph: sednn.Graph, **options: Any
) -> sednn.Executable:
    """Gives an executable that may be dropped while its kernels run."""
    refuse_capture(device)
    executable = sednn.compile(graph, device, **options)
    if device.type == "cuda":
        when_dropped(executable, _retire, executable.run, executable.device, device)
    return executable


def _retire(kernels: object, opened: sednn.Device, device: torch.device) -> None:
    """The garbage collector may call it inside a capture, which a wait would spoil."""
    if is_capturing(device):
        _captured.add(kernels)
    else:
        opened.synchronize()


def scratch(device: torch.device, count: int) -> torch.Tensor:
    return torch.empty(count, dtype=torch.uint8, device=device)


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

    Those without elements are left out.
    """
    filled = {i: x for i, x in enumerate(outputs) if x.numel() > 0}
    if not filled:
        return
    operands = [*inputs.values(), *filled.values()]
    device = operands[0].device
    addresses = 16 if device.type == "cuda" else 1
    for x in operands:
        addresses |= x.data_ptr()
    executable = _compile(
        build,
        tuple(attributes.items()),
        tuple((name, x.dtype, x.shape, x.stride()) for name, x in inputs.items()),
        tuple((i, x.stride()) for i, x in filled.items()),
        device,
        alignment=addresses & -addresses,
        tuning="default" if torch.backends.cudnn.benchmark else "off",
        deterministic=is_deterministic(),
        allow_tf32=torch.backends.cuda.matmul.fp32_precision == "tf32",
    )
    keep_if_captured(executable, device)
    size = executable.workspace_size
    executable.run(operands, scratch(device, size) if size else None)


@functools.lru_cache(maxsize=1024)
def _compile(
    build: Build,
    attributes: tuple[tuple[str, Any], ...],
    inputs: tuple[tuple[str, Any, Sequence[int], Sequence[int]], ...],
    outputs: tuple[tuple[int, Sequence[int]], ...],
    device: torch.device,
    **options: Any,
) -> sednn.Executable:
    b = sednn.Builder()
    values = {port[0]: b.input(*port) for port in inputs}
    results = build(b, values, **dict(attributes))
    for i, strides in outputs:
        b.output(f"result{i}", results[i], strides)
    return compile_for(device, b.build(), **options)
