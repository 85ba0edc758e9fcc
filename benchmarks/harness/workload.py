"""What a benchmark compares."""

import dataclasses
import math
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

import torch

from benchmarks.harness.checks import TOLERANCE
from benchmarks.harness.device import device
from sednn.options import Tuning

Tensors = Mapping[str, torch.Tensor]
Peer = Callable[[], tuple[torch.Tensor, ...] | torch.Tensor]

# A contender's results are checked after so many calls: by then it replays a CUDA graph.
CALLS_BEFORE_CHECK = 4

TYPES = {
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float8_e4m3fn: "f8e4m3",
    torch.float32: "f32",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.bool: "bool",
}


@dataclasses.dataclass
class Workload:
    """Work that every contender runs as a replay of one CUDA graph."""

    graph: str | Peer  # Its text, or a call that runs it.
    inputs: Tensors  # And any outputs that are not row-major, or not of `dtype`.
    expected: Tensors  # By output, in the order that peers give them, and in f32.
    peers: Mapping[str, Peer] = dataclasses.field(default_factory=dict)
    # Peers that are sednn's graph too, by the engines that each may use.
    on_other_engines: Mapping[str, Sequence[str]] = dataclasses.field(
        default_factory=dict
    )
    # These build peers that may not be installed. JAX's gives one array, and does not wait.
    frontend: Callable[[], Peer] | None = None
    jax: Callable[[], Callable[[], Any]] | None = None
    # By contender, what is timed once its call without dropout has passed the check.
    with_dropout: Mapping[str, Peer] = dataclasses.field(default_factory=dict)
    graph_with_dropout: str | None = None  # The same for a graph that is text.
    dtype: torch.dtype = torch.bfloat16  # Of the outputs.
    tolerance: float = TOLERANCE
    allow_tf32: bool = True
    tuning: Tuning = "default"
    least_bytes: int = 0  # For work that memory bounds: all operands, once each.
    rounds: int | None = None  # The most that are timed, if not as many as usual.


# A model as users have it; the same without dropout; and that in f32.
Form = Literal["timed", "checked", "exact"]


@dataclasses.dataclass(frozen=True)
class Instance:
    module: torch.nn.Module
    # Calls the module, or a compiled one, and gives the output or the loss.
    forward: Callable[..., torch.Tensor]


@dataclasses.dataclass(frozen=True)
class Model:
    """A model that every contender runs as users call it, by the wall clock."""

    build: Callable[
        [Form], Instance
    ]  # The same weights and inputs, from the same seed.
    training: bool
    has_dropout: bool = False
    # Gradients of fewer elements are checked together, as those of vectors always are.
    fewest_elements_alone: int = 0


@dataclasses.dataclass(frozen=True)
class NewShapes:
    """A model in inference, on inputs whose shapes change from call to call."""

    build: Callable[[Form], Instance]  # Its `forward` also takes one of the inputs.
    inputs: Callable[[], list[Tensors]]


def normal(*dims: int, scale: float = 1.0) -> torch.Tensor:
    return (torch.randn(dims, device=device()) * scale).bfloat16()


def log_uniform(dice: random.Random, least: float, most: float) -> float:
    return math.exp(dice.uniform(math.log(least), math.log(most)))


def indices(limit: int, *dims: int) -> torch.Tensor:
    return torch.randint(limit, dims, device=device())


def channels_last(x: torch.Tensor) -> torch.Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def declare(t: Tensors) -> str:
    return "".join(
        f"input {name}: {TYPES[x.dtype]}{list(x.shape)} strides{list(x.stride())}\n"
        for name, x in t.items()
    )


def bytes_of(*tensors: torch.Tensor) -> int:
    return sum(x.nbytes for x in tensors)


def widened(t: Tensors) -> Tensors:
    return {name: x.float() if x.is_floating_point() else x for name, x in t.items()}
