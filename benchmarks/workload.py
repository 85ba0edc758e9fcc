"""What a benchmark compares."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from sednn.options import Tuning

Tensors = Mapping[str, torch.Tensor]
Peer = Callable[[], tuple[torch.Tensor, ...] | torch.Tensor]


TYPES = {
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float8_e4m3fn: "f8e4m3",
    torch.float32: "f32",
    torch.int32: "i32",
}


@dataclasses.dataclass
class Workload:
    graph: str | Peer  # Its text, or a call that runs it.
    inputs: Tensors  # And any outputs that are not row-major, or not of `dtype`.
    expected: Tensors  # By output, in the order that peers give them, and in f32.
    peers: Mapping[str, Peer] = dataclasses.field(default_factory=dict)
    # These build peers that may not be installed. JAX's gives one array, and does not wait.
    frontend: Callable[[], Peer] | None = None
    jax: Callable[[], Callable[[], Any]] | None = None
    dtype: torch.dtype = torch.bfloat16  # Of the outputs.
    tolerance: float = 3e-2  # Relative L2 error of bf16, through a whole model.
    allow_tf32: bool = True
    tuning: Tuning = "default"
    least_bytes: int = 0  # For work that memory bounds: all operands, once each.


def normal(*dims: int, scale: float = 1.0) -> torch.Tensor:
    return (torch.randn(dims, device="cuda") * scale).bfloat16()


def declare(t: Tensors) -> str:
    return "".join(
        f"input {name}: {TYPES[x.dtype]}{list(x.shape)} strides{list(x.stride())}\n"
        for name, x in t.items()
    )


def relative_error(got: Iterable[torch.Tensor], want: Iterable[torch.Tensor]) -> float:
    """In L2, of the worst tensor. NaN if any is."""
    pairs = zip(got, want, strict=True)
    return float(
        torch.stack([(x.float() - y).norm() / y.norm() for x, y in pairs]).max()
    )


def tolerance_beside(eager: Peer, expected: Iterable[torch.Tensor]) -> float:
    """Flipped ReLUs magnify rounding, so the bound follows PyTorch's own error."""
    tolerance = max(1.5 * relative_error(eager(), expected), Workload.tolerance)
    if not tolerance < 1:
        raise RuntimeError("eager PyTorch is so far off that zeros would pass")
    return tolerance


def bytes_of(*tensors: torch.Tensor) -> int:
    return sum(x.nbytes for x in tensors)


def widened(t: Tensors) -> Tensors:
    return {name: x.float() for name, x in t.items()}


def eager_and_compiled(
    function: Callable[[Tensors], tuple[torch.Tensor, ...] | torch.Tensor], t: Tensors
) -> dict[str, Peer]:
    torch.compiler.reset()  # Past a few shapes, it would give up on a function.
    compiled = torch.compile(function, dynamic=False)
    return {"eager": lambda: function(t), "torch.compile": lambda: compiled(t)}
