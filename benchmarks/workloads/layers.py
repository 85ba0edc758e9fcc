"""Losses, layers and an optimizer whose speed memory bounds."""

from collections.abc import Callable

import torch
import torch.nn.functional as F

from benchmarks.harness.device import on_gpu, size
from benchmarks.harness.peers import (
    Function,
    function_workload,
    numbered,
    through_sednn,
)
from benchmarks.harness.workload import (
    CALLS_BEFORE_CHECK,
    Peer,
    Workload,
    bytes_of,
    channels_last,
    indices,
    normal,
)


def cross_entropy() -> Workload:
    rows, classes = size((8192, 50257), (8, 33))
    t = {"x": normal(rows, classes), "labels": indices(classes, rows)}
    return function_workload(
        lambda x, labels: F.cross_entropy(x.float(), labels),
        t,
        training=True,
        least_bytes=2 * t["x"].nbytes,
    )


def head_and_loss() -> Workload:
    rows, width, classes = size((4096, 2048, 128256), (8, 8, 16))
    t = {
        "x": normal(rows, width),
        "w": normal(classes, width, scale=0.02),
        "labels": indices(classes, rows),
    }
    return function_workload(
        lambda x, w, labels: F.cross_entropy(F.linear(x, w).float(), labels),
        t,
        training=True,
    )


def group_norm(batch: int, channels: int, side: int, training: bool) -> Workload:
    batch, side = size((batch, side), (1, 8))
    x = channels_last(normal(batch, channels, side, side))
    return function_workload(
        lambda x, scale, bias: F.silu(F.group_norm(x, 32, scale, bias)),
        {"x": x, "scale": normal(channels), "bias": normal(channels)},
        training=training,
        least_bytes=(4 if training else 2) * x.nbytes,
    )


def embedding() -> Workload:
    words, width, *dims = size((50304, 768, 64, 1024), (16, 8, 2, 8))
    t = {"table": normal(words, width), "tokens": indices(words, *dims)}
    return function_workload(
        lambda table, tokens: F.embedding(tokens, table), t, training=True
    )


def upsample() -> Workload:
    x = channels_last(normal(*size((16, 256, 64, 64), (1, 8, 6, 6))))
    return function_workload(
        lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
        {"x": x},
        training=True,
        least_bytes=10 * x.nbytes,
    )


def adamw() -> Workload:
    """A step for 96 tensors of f32, with 71 million elements in all."""
    wide, narrow, layers = size((3072, 768, 24), (16, 8, 1))
    shapes = [(wide, narrow), (narrow, narrow), (narrow,), (wide,)] * layers
    start = [normal(*dims).float() for dims in shapes]
    gradients = [torch.randn_like(x) for x in start]

    def stepper(
        compiler: Callable[[Function], Function] | None = None, **options: bool
    ) -> Peer:
        parameters = tuple(torch.nn.Parameter(x.clone()) for x in start)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.grad = gradient
        optimizer = torch.optim.AdamW(parameters, capturable=on_gpu(), **options)
        step = compiler(lambda: optimizer.step()) if compiler else optimizer.step

        def call() -> tuple[torch.Tensor, ...]:
            step()
            return parameters

        return call

    plain = stepper(foreach=False)
    expected = [plain() for _ in range(CALLS_BEFORE_CHECK)][-1]
    return Workload(
        graph=stepper(through_sednn),
        inputs={},
        expected=numbered(expected),
        peers={
            "eager": stepper(),
            "fused": stepper(fused=True),
            "torch.compile": stepper(torch.compile),
        },
        tolerance=1e-5,  # A step moves them by 1e-3, and their decay by 1e-5.
        least_bytes=7 * bytes_of(*start),
    )


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "cross_entropy_50257": cross_entropy,
    "head_and_loss": head_and_loss,
    "group_norm_silu": lambda: group_norm(16, 320, 64, False),
    "group_norm_silu_training": lambda: group_norm(16, 320, 64, True),
    "group_norm_512px": lambda: group_norm(1, 128, 512, False),
    "embedding_training": embedding,
    "upsample_training": upsample,
    "adamw": adamw,
}
