"""The time to the first result of a norm of a new shape, beside cudnn-frontend.

Both have run another shape before, and no compiler has a cache.
"""

import os
import time
from collections.abc import Callable

import torch

from benchmarks import figures, frontend, norms
from benchmarks.recorded import Recorded

Builder = Callable[[], Callable[[], object]]


def microseconds(build: Builder) -> float:
    torch.cuda.synchronize()
    began = time.monotonic()
    build()()
    torch.cuda.synchronize()
    return (time.monotonic() - began) * 1e6


def measure(length: int, centered: bool) -> figures.Samples:
    t = norms.row_inputs(4096, length, centered)
    ours, theirs = torch.empty_like(t["x"]), torch.empty_like(t["x"])
    outputs = {name: torch.empty(4096, device="cuda") for name in ("mean", "inv_std")}
    graph = norms.row_norm_graph(t)
    builders: dict[str, Builder] = {
        "sednn": lambda: Recorded(graph, t | outputs | {"y": ours}, tuning="off"),
        "cudnn-frontend": lambda: norms.row_norm_on_frontend(t, theirs).untuned(),
    }
    times = {name: [microseconds(build)] for name, build in builders.items()}
    torch.testing.assert_close(ours, theirs, rtol=0.02, atol=0.02)
    return times


def main() -> None:
    costs = figures.Costs(figures.argument_parser(__doc__).parse_args().json)
    frontend.require()
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    measure(512, True)
    for length, centered in ((1280, True), (5120, True), (3072, False), (8192, False)):
        name = f"first_{'layer' if centered else 'rms'}_norm_{length}"
        costs.add(name, torch.cuda.get_device_name(), measure(length, centered))


if __name__ == "__main__":
    main()
