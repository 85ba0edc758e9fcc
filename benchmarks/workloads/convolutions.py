"""Depthwise and grouped convolutions with an activation, on channels-last images."""

import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F

from benchmarks.harness.device import size
from benchmarks.harness.peers import function_workload
from benchmarks.harness.workload import Workload, channels_last, normal


def convolution(
    batch: int, groups: int, width: int, side: int, window: int, training: bool
) -> Workload:
    """Each of the groups has `width` channels."""
    batch, groups, side = size((batch, groups, side), (1, 2, 8))
    t = {
        "x": channels_last(normal(batch, groups * width, side, side)),
        "w": channels_last(normal(groups * width, width, window, window, scale=0.2)),
    }

    def layer(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
        return F.silu(F.conv2d(x, w, padding=window // 2, groups=groups))

    least = (4 if training else 2) * t["x"].nbytes
    return function_workload(layer, t, training=training, least_bytes=least)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "depthwise_3": lambda: convolution(128, 144, 1, 56, 3, False),
    "depthwise_3_training": lambda: convolution(128, 144, 1, 56, 3, True),
    "depthwise_7_training": lambda: convolution(64, 96, 1, 56, 7, True),
}
# Layers of RegNetY-400MF, RegNetY-3.2GF and RegNetX-3.2GF.
WORKLOADS |= {
    f"grouped_conv_{width}{suffix}": functools.partial(
        convolution, 128, groups, width, side, 3, bool(suffix)
    )
    for groups, width, side in ((13, 8, 28), (9, 24, 28), (9, 48, 14))
    for suffix in ("", "_training")
}
