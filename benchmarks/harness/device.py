"""Where workloads run: on the GPU, or shrunken on the CPU to try them out."""

import gc
import os
from typing import TypeVar

import torch

import sednn

SHRUNKEN = "SEDNN_BENCHMARKS_SHRUNKEN"  # The variable that asks for the CPU.
SEED = "SEDNN_BENCHMARKS_SEED"  # The one that chooses the random workloads.

T = TypeVar("T")


def on_gpu() -> bool:
    return not os.environ.get(SHRUNKEN)


def device() -> str:
    return "cuda" if on_gpu() else "cpu"


def size(full: T, shrunken: T) -> T:
    return full if on_gpu() else shrunken


def seed() -> int:
    return int(os.environ.get(SEED, 0))


def device_name() -> str:
    return torch.cuda.get_device_name() if on_gpu() else "CPU, shrunken"


def cpu_name() -> str:
    cpu = sednn.open_device("cpu")
    model = cpu.label.removeprefix("cpu (").removesuffix(")")
    return f"{model}, {cpu.core_count} cores"


def synchronize() -> None:
    if on_gpu():
        torch.cuda.synchronize()


def release_memory() -> None:
    """Other jobs share the GPU's memory."""
    gc.collect()
    torch.cuda.empty_cache()
