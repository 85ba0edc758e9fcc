"""Times calls and replays of CUDA graphs, with the machine to themselves."""

import contextlib
import functools
import statistics
import time
from collections.abc import Callable, Iterator, Mapping

import torch

from benchmarks.harness import pool
from benchmarks.harness.device import on_gpu, synchronize
from benchmarks.harness.workload import CALLS_BEFORE_CHECK, Peer

SECONDS = 0.5  # After which a timing ends, once it has the fewest samples.
FEWEST_SAMPLES, MOST_ROUNDS = 9, 60
# At most 25 bursts of 30 calls, so that a decoder stays within its cache.
MOST_BURSTS, LONGEST_BURST, BURST_SECONDS = 25, 30, 0.03


def _wait_for_idle_gpu() -> None:
    """A frozen process may have left work. A kernel that has to share waits a time slice."""
    x = torch.zeros(1, device="cuda")
    began = quiet_since = time.monotonic()
    while (now := time.monotonic()) < quiet_since + 0.01:
        x.zero_()
        synchronize()
        if time.monotonic() > now + 0.0008:
            quiet_since = time.monotonic()
        if now > began + 5:
            raise RuntimeError("another program keeps the GPU busy")


@contextlib.contextmanager
def undisturbed() -> Iterator[None]:
    synchronize()
    with pool.alone():
        if on_gpu():
            _wait_for_idle_gpu()
        yield
        synchronize()


@functools.cache
def capture_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def _as_tuple(peer: Peer) -> tuple[torch.Tensor, ...]:
    results = peer()
    return results if isinstance(results, tuple) else (results,)


def capture(peer: Peer) -> tuple[Callable[[], object], tuple[torch.Tensor, ...]]:
    """A replay, and the results of its first run. On the CPU it is the call itself."""
    for _ in range(CALLS_BEFORE_CHECK - 1):  # Compiles and tunes.
        peer()
    if not on_gpu():
        return peer, _as_tuple(peer)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=capture_stream()):
        results = _as_tuple(peer)
    graph.replay()
    return graph.replay, results


def allocated_bytes() -> int:
    return int(torch.cuda.memory_allocated()) if on_gpu() else 0


def peak_bytes(call: Callable[[], object]) -> int:
    """The most that is allocated during one call, with what was there before."""
    if not on_gpu():
        return 0
    torch.cuda.reset_peak_memory_stats()
    call()
    return int(torch.cuda.max_memory_allocated())


def wall_microseconds(
    call: Callable[[], object], burst: int = 1, wait: Callable[[], object] = synchronize
) -> float:
    began = time.perf_counter()
    for _ in range(burst):
        call()
    wait()
    return (time.perf_counter() - began) * 1e6 / burst


def time_bursts(
    call: Callable[[], object], wait: Callable[[], object] = synchronize
) -> list[float]:
    """Microseconds per call by the wall clock, in bursts that end with a wait."""
    with undisturbed():
        once = min(wall_microseconds(call, 1, wait) for _ in range(2))
        burst = max(1, min(LONGEST_BURST, int(BURST_SECONDS * 1e6 / once)))
        samples: list[float] = []
        end = time.monotonic() + SECONDS
        while len(samples) < MOST_BURSTS:
            samples.append(wall_microseconds(call, burst, wait))
            if len(samples) >= FEWEST_SAMPLES and time.monotonic() > end:
                break
    return samples


def _device_timer() -> Callable[[Callable[[], object]], float]:
    # It is read: lines that it had written would cost the run their write-back.
    flush = torch.zeros(64 << 20, device="cuda")
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))

    def microseconds(run: Callable[[], object]) -> float:
        flush.max()
        torch.cuda._sleep(1_000_000)  # Keeps the host's launch out of the time.
        start.record()
        run()
        stop.record()
        stop.synchronize()
        return float(start.elapsed_time(stop) * 1000)

    return microseconds


def time_interleaved(
    runs: Mapping[str, Callable[[], object]], rounds: int = MOST_ROUNDS
) -> dict[str, list[float]]:
    """Microseconds per run. Each starts with a flushed L2 cache."""
    microseconds = _device_timer() if on_gpu() else wall_microseconds
    names = list(runs)
    samples: dict[str, list[float]] = {name: [] for name in names}
    with undisturbed():
        end = time.monotonic() + SECONDS
        for turn in range(rounds):
            if turn >= FEWEST_SAMPLES and time.monotonic() > end:
                break
            first = turn % len(names)
            for name in names[first:] + names[:first]:
                samples[name].append(microseconds(runs[name]))
    return samples


@functools.cache
def copy_roof() -> float:
    """Bytes that a large copy reads and writes in a microsecond."""
    source, target = torch.randn(2, 256 << 20, device="cuda")
    replay, _ = capture(lambda: torch.neg(source, out=target))
    times = time_interleaved({"copy": replay}, rounds=15)["copy"]
    return float(2 * source.nbytes / statistics.median(times))
