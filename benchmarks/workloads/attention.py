"""Attention beside those of PyTorch's backends that take each case."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import sednn
from benchmarks.harness import frontend
from benchmarks.harness.timing import capture_stream
from benchmarks.harness.workload import (
    Peer,
    Tensors,
    Workload,
    bytes_of,
    declare,
    normal,
    widened,
)

# As a workload's name ends: the forward, the backward, or both.
Passes = Literal["", "_backward", "_training"]

BACKENDS = {
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "flash": SDPBackend.FLASH_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
    "math": SDPBackend.MATH,
}


def attend(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    backend: SDPBackend,
    causal: bool = True,
) -> torch.Tensor:
    grouped = q.dtype != torch.float32  # The f32 backend lacks grouped heads.
    if not grouped and q.shape[1] != k.shape[1]:
        k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v))
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(
            q, k, v, is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
        )


@dataclasses.dataclass
class Shape:
    batch: int
    heads: tuple[int, int]  # Of q, and of k and v.
    lengths: tuple[int, int]
    head_size: int
    causal: bool
    backends: tuple[str, ...] = ("cuDNN", "flash")
    dtype: torch.dtype = torch.bfloat16
    rise: float = 0  # Of the scores, from each 128 keys to the next.


def on_torch(t: Tensors, backend: SDPBackend, causal: bool, passes: Passes) -> Peer:
    if passes == "":
        return lambda: (attend(t["q"], t["k"], t["v"], backend, causal),)

    def forward() -> tuple[torch.Tensor, ...]:
        with torch.enable_grad():
            q, k, v = (t[name].detach().requires_grad_() for name in "qkv")
            return attend(q, k, v, backend, causal), q, k, v

    def both() -> tuple[torch.Tensor, ...]:
        o, *leaves = forward()
        return o.detach(), *torch.autograd.grad(o, leaves, t["do"])

    if passes == "_training":
        return both
    # A backward runs on its forward's stream.
    torch.cuda.synchronize()
    with torch.cuda.stream(capture_stream()):
        o, *leaves = forward()
    torch.cuda.synchronize()
    return lambda: tuple(torch.autograd.grad(o, leaves, t["do"], retain_graph=True))


def on_frontend(t: Tensors, causal: bool, passes: Passes, **options: object) -> Peer:
    options |= {"attn_scale": t["q"].shape[-1] ** -0.5, "use_causal_mask": causal}
    o = torch.empty_like(t["q"])
    forward = frontend.Graph(o.dtype)
    results = forward.nodes.sdpa(
        *(forward.input(t[name]) for name in "qkv"), generate_stats="do" in t, **options
    )
    forward.output(results[0], o)
    if "do" not in t:
        return frontend.peer([forward], o)
    lse = torch.empty((*o.shape[:3], 1), device="cuda")
    forward.output(results[1], lse)
    backward = frontend.Graph(o.dtype)
    operands = map(backward.input, (t["q"], t["k"], t["v"], o, t["do"], lse))
    gradients = [torch.empty_like(t[name]) for name in "qkv"]
    for value, x in zip(
        backward.nodes.sdpa_backward(*operands, **options), gradients, strict=True
    ):
        backward.output(value, x)
    if passes == "_training":
        return frontend.peer([forward, backward], o, *gradients)
    forward.untuned()()
    return frontend.peer([backward], *gradients)


def attention(shape: Shape, passes: Passes = "") -> Workload:
    sides = {"q": 0, "k": 1, "v": 1} | ({"do": 0} if passes else {})
    t = {
        name: normal(shape.batch, shape.heads[i], shape.lengths[i], shape.head_size).to(
            shape.dtype
        )
        for name, i in sides.items()
    }
    if shape.rise:
        blocks = torch.arange(shape.lengths[1], device=t["k"].device) // 128
        t["q"][..., 0], t["k"][..., 0] = shape.rise * shape.head_size**0.5, blocks
    forward = f"o, lse = attention(q, k, v, causal={shape.causal})\n"
    backward = (
        f"dq, dk, dv = attention_backward(do, q, k, v, o, lse, causal={shape.causal})\n"
    )
    given, calls, outputs = t, forward, ["o"]
    if passes == "_training":
        calls, outputs = forward + backward, ["o", "dq", "dk", "dv"]
    elif passes == "_backward":
        graph = f"{declare(t)}{forward}output o\noutput lse"
        o, lse = sednn.compile(graph, t["q"].device, tuning="off", allow_tf32=False)(
            **t
        )
        given, calls, outputs = t | {"o": o, "lse": lse}, backward, ["dq", "dk", "dv"]
    expected = on_torch(widened(t), BACKENDS["efficient"], shape.causal, passes)()
    theirs = functools.partial(on_frontend, t, shape.causal, passes)
    return Workload(
        graph=declare(given) + calls + "".join(f"output {x}\n" for x in outputs),
        inputs=given,
        expected=dict(zip(outputs, expected, strict=True)),
        peers={
            name: on_torch(t, BACKENDS[name], shape.causal, passes)
            for name in shape.backends
        },
        frontend=theirs if "cuDNN" in shape.backends else None,
        dtype=shape.dtype,
        least_bytes=bytes_of(*t.values()) if shape.lengths[0] == 1 else 0,
        allow_tf32=False,  # PyTorch's backends keep f32's precision too.
    )


SHAPES = {
    "attention": Shape(2, (32, 8), (8192, 8192), 128, True),
    "attention_unmasked": Shape(2, (16, 16), (8192, 8192), 128, False),
    "attention_short": Shape(16, (12, 12), (1024, 1024), 64, True),
    "attention_f32": Shape(
        4, (16, 16), (2048, 2048), 64, True, ("efficient", "math"), torch.float32
    ),
    "attention_d20": Shape(4, (16, 16), (2048, 2048), 20, True, ("flash", "math")),
    "attention_d512": Shape(2, (8, 8), (2048, 2048), 512, True, ("efficient", "math")),
}

WORKLOADS: dict[str, Callable[[], Workload]] = {
    f"{name}{passes}": functools.partial(attention, shape, passes)
    for name, shape in SHAPES.items()
    for passes in get_args(Passes)
}
# The optimistic softmax takes the last keys first. So with falling scores it needs a new
# maximum in every block, and with rising ones its first is huge.
WORKLOADS |= {
    f"attention_{name}": functools.partial(
        attention, dataclasses.replace(SHAPES["attention_unmasked"], rise=rise)
    )
    for name, rise in (("rising", 45), ("falling", -45))
}
WORKLOADS["decode"] = functools.partial(
    attention, Shape(32, (32, 8), (1, 8192), 128, False)
)
WORKLOADS["decode_long"] = functools.partial(
    attention, Shape(1, (32, 8), (1, 32768), 128, False)
)
