"""Seconds to the first result of a norm of a new shape, beside cudnn-frontend.

Both have run another shape before, and no compiler has a cache.
"""

import os
import time
from collections.abc import Callable

import torch

from benchmarks import norms
from benchmarks.recorded import Recorded


def seconds(build: Callable[[], Callable[[], object]]) -> float:
    torch.cuda.synchronize()
    began = time.monotonic()
    build()()
    torch.cuda.synchronize()
    return time.monotonic() - began


def measure(length: int, centered: bool) -> tuple[float, float]:
    t = norms.row_inputs(4096, length, centered)
    ours, theirs = torch.empty_like(t["x"]), torch.empty_like(t["x"])
    outputs = {name: torch.empty(4096, device="cuda") for name in ("mean", "inv_std")}
    graph = norms.row_norm_graph(t)
    times = (
        seconds(lambda: Recorded(graph, t | outputs | {"y": ours}, tuning="off")),
        seconds(lambda: norms.row_norm_on_frontend(t, theirs).untuned()),
    )
    torch.testing.assert_close(ours, theirs, rtol=0.02, atol=0.02)
    return times


def main() -> None:
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    measure(512, True)
    for length, centered in ((1280, True), (5120, True), (3072, False), (8192, False)):
        ours, theirs = measure(length, centered)
        print(
            f"{'layer' if centered else 'rms'}_norm of {length}: sednn {ours:.4f} s, "
            f"cudnn-frontend {theirs:.2f} s, ratio {theirs / ours:.0f}"
        )


if __name__ == "__main__":
    main()
