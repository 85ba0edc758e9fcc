"""Times replays of CUDA graphs."""

from collections.abc import Callable, Mapping

import torch

from benchmarks.workload import Peer

ROUNDS = 60


def capture(peer: Peer) -> tuple[Callable[[], None], tuple[torch.Tensor, ...]]:
    for _ in range(3):  # Compiles and tunes.
        peer()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = peer()
    return graph.replay, output if isinstance(output, tuple) else (output,)


def time_interleaved(
    runs: Mapping[str, Callable[[], None]], rounds: int = ROUNDS
) -> dict[str, list[float]]:
    """Microseconds per run. Each starts with a flushed L2 cache."""
    flush = torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    names = list(runs)
    samples: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            flush.zero_()
            torch.cuda._sleep(1_000_000)  # Keeps the host's launch out of the time.
            start.record()
            runs[name]()
            stop.record()
            stop.synchronize()
            samples[name].append(start.elapsed_time(stop) * 1000)
    return samples
