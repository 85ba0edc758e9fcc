"""What the fusion engine takes, beside PyTorch. Each large tensor has 256 MiB."""

from collections.abc import Callable

import torch
import torch.nn.functional as F

from benchmarks.harness.peers import on_pytorch
from benchmarks.harness.workload import (
    Tensors,
    Workload,
    bytes_of,
    declare,
    normal,
    widened,
)

MATRIX = (32768, 4096)


def fusion(
    t: Tensors,
    outputs: dict[str, str],
    function: Callable[[Tensors], tuple[torch.Tensor, ...]],
) -> Workload:
    expected = dict(zip(outputs, function(widened(t)), strict=True))
    return Workload(
        graph=declare(t)
        + "".join(f"output {name} = {call}\n" for name, call in outputs.items()),
        inputs=t,
        expected=expected,
        peers=on_pytorch(function, t),
        least_bytes=bytes_of(*t.values()) + bytes_of(*expected.values()) // 2,
    )


def swiglu() -> Workload:
    t = {name: normal(*MATRIX) for name in ("gate", "up")}
    return fusion(
        t, {"y": "mul(swish(gate), up)"}, lambda t: (F.silu(t["gate"]) * t["up"],)
    )


def swiglu_backward() -> Workload:
    return fusion(
        {name: normal(*MATRIX) for name in ("dy", "gate", "up")},
        {"dup": "mul(dy, swish(gate))", "dgate": "swish_backward(mul(dy, up), gate)"},
        lambda t: (
            t["dy"] * F.silu(t["gate"]),
            torch.ops.aten.silu_backward(t["dy"] * t["up"], t["gate"]),
        ),
    )


def rotary() -> Workload:
    def rotate(t: Tensors) -> tuple[torch.Tensor, ...]:
        turned = torch.cat((-t["x"][..., 64:], t["x"][..., :64]), -1)
        return (t["x"] * t["cos"] + turned * t["sin"],)

    turned = "concatenate(neg(slice(x, start=[0,0,0,64])), slice(x, end=[8,32,4096,64]), axis=-1)"
    t = {
        "x": normal(8, 32, 4096, 128),
        "cos": normal(4096, 128),
        "sin": normal(4096, 128),
    }
    return fusion(t, {"y": f"add(mul(x, cos), mul({turned}, sin))"}, rotate)


def softmax() -> Workload:
    return fusion(
        {"x": normal(*MATRIX)}, {"y": "softmax(x)"}, lambda t: (t["x"].softmax(-1),)
    )


def bias_gradient() -> Workload:
    return fusion(
        {"dy": normal(*MATRIX)},
        {"y": "reduce_sum(dy, axes=[0])"},
        lambda t: (t["dy"].sum(0),),
    )


def to_channels_last() -> Workload:
    return fusion(
        {"x": normal(168, 256, 56, 56)},
        {"y": "transpose(x, order=[0,2,3,1])"},
        lambda t: (t["x"].permute(0, 2, 3, 1).contiguous(),),
    )


WORKLOADS: dict[str, Callable[[], Workload]] = {
    make.__name__: make
    for make in (
        swiglu,
        swiglu_backward,
        rotary,
        softmax,
        bias_gradient,
        to_channels_last,
    )
}
