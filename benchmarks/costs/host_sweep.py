"""Random ops in f32 on the CPU, beside eager PyTorch on as many threads, the worst first."""

import argparse
import functools
import statistics
import time
from collections.abc import Callable

import torch

import sednn
from benchmarks.harness import checks
from benchmarks.harness.peers import passes, through_sednn
from benchmarks.workloads import random_ops
from benchmarks.workloads.random_products import Case

SCALE = random_ops.Scale("cpu", (1 << 16, 1 << 22), [torch.float32], 4e9)
TOLERANCE = 1e-4
LEAST_CALLS = 7
LEAST_MICROSECONDS = 100_000  # Of all calls. The first few find the caches cold.
SHORT = 1000  # Microseconds. Below this, PyTorch's own overhead decides.


def microseconds(run: Callable[[], object]) -> float:
    time.sleep(0.25)  # OpenMP's threads spin for 0.2 s after their turn.
    samples: list[float] = []
    while len(samples) < LEAST_CALLS or sum(samples) < LEAST_MICROSECONDS:
        began = time.perf_counter()
        run()
        samples.append((time.perf_counter() - began) * 1e6)
    return statistics.median(samples)


def measure(case: Case) -> tuple[float, float]:
    """sednn's time, and eager's."""
    torch.compiler.reset()
    dy = torch.randn_like(case.function(*case.t.values())) if case.training else None
    ours, eager = (
        functools.partial(passes, function, case.t, dy)
        for function in (through_sednn(case.function), case.function)
    )
    checks.check(ours(), eager(), TOLERANCE)
    return microseconds(ours), microseconds(eager)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("numbers", nargs="*", type=int, default=range(200))
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(sednn.open_device("cpu").core_count)
    rows = []
    for number in flags.numbers:
        line, case = random_ops.draw(flags.seed, number, SCALE)
        ours, eager = measure(case)
        rows.append((eager / ours, ours, number, line))
    for ratio, ours, number, line in sorted(rows):
        print(f"{ratio:6.2f} {ours:10,.0f} µs  {number:3} {line}")
    if long := [ratio for ratio, ours, *_ in rows if ours > SHORT]:
        print(
            f"{len(long)} cases take over a millisecond. Their geometric mean is "
            f"{statistics.geometric_mean(long):.2f}, and the worst is {min(long):.2f}."
        )


if __name__ == "__main__":
    main()
