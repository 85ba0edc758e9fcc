"""What a benchmark compares."""

import dataclasses
from collections.abc import Callable, Mapping

import torch

Tensors = Mapping[str, torch.Tensor]
Peer = Callable[[], tuple[torch.Tensor, ...] | torch.Tensor]


@dataclasses.dataclass
class Workload:
    graph: str
    inputs: Tensors
    expected: Tensors  # By output, in the order that peers give them, and in f32.
    peers: Mapping[str, Peer]
    dtype: torch.dtype = torch.bfloat16  # Of the outputs.
    tolerance: float = 3e-2  # Relative L2 error of bf16, through a whole model.
    allow_tf32: bool = True


def normal(*dims: int, scale: float = 1.0) -> torch.Tensor:
    return (torch.randn(dims, device="cuda") * scale).bfloat16()
