"""Times replays of CUDA graphs."""

import functools
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch

from benchmarks.workload import Peer

ROUNDS = 60


@functools.cache
def capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def capture(peer: Peer) -> tuple[Callable[[], None], tuple[torch.Tensor, ...]]:
    for _ in range(3):  # Compiles and tunes.
        peer()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=capture_stream()):
        output = peer()
    return graph.replay, output if isinstance(output, tuple) else (output,)


def peak_bytes(peer: Peer) -> int:
    """What one call allocates beyond what it finds, such as its inputs and weights."""
    before = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    peer()
    return int(torch.cuda.max_memory_allocated() - before)


def time_interleaved(
    runs: Mapping[str, Callable[[], None]], rounds: int = ROUNDS
) -> dict[str, list[float]]:
    """Microseconds per run. Each starts with a flushed L2 cache."""
    # It is read: lines that it had written would cost the run their write-back.
    flush = torch.zeros(64 << 20, device="cuda")
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    names = list(runs)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            flush.max()
            torch.cuda._sleep(1_000_000)  # Keeps the host's launch out of the time.
            start.record()
            runs[name]()
            stop.record()
            stop.synchronize()
            samples[name].append(start.elapsed_time(stop) * 1000)
    return samples


def time_jax(call: Callable[[], Any], burst: int = 10) -> list[float]:
    """Microseconds per call. PyTorch's events do not see JAX's stream."""
    samples = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        for _ in range(burst):
            result = call()
        result.block_until_ready()
        samples.append((time.perf_counter() - began) * 1e6 / burst)
    return samples


@functools.cache
def copy_roof() -> float:
    """Bytes that a large copy reads and writes in a microsecond."""
    source, target = torch.randn(2, 256 << 20, device="cuda")
    replay, _ = capture(lambda: torch.neg(source, out=target))
    times = time_interleaved({"copy": replay}, rounds=15)["copy"]
    return float(2 * source.nbytes / statistics.median(times))
