"""Attention beside those of PyTorch's backends that take each case."""

import dataclasses
import functools
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks import frontend
from benchmarks.workload import Peer, Tensors, Workload, bytes_of, declare, normal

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


def run(t: Tensors, backend: SDPBackend, causal: bool) -> tuple[torch.Tensor, ...]:
    if "do" not in t:
        return (attend(t["q"], t["k"], t["v"], backend, causal),)
    with torch.enable_grad():
        q, k, v = (t[name].detach().requires_grad_() for name in "qkv")
        o = attend(q, k, v, backend, causal)
        return o.detach(), *torch.autograd.grad(o, (q, k, v), t["do"])


def on_frontend(t: Tensors, causal: bool) -> Peer:
    options = {"attn_scale": t["q"].shape[-1] ** -0.5, "use_causal_mask": causal}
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
    return frontend.peer([forward, backward], o, *gradients)


def attention(shape: Shape, training: bool) -> Workload:
    sides = {"q": 0, "k": 1, "v": 1} | ({"do": 0} if training else {})
    t = {
        name: normal(shape.batch, shape.heads[i], shape.lengths[i], shape.head_size).to(
            shape.dtype
        )
        for name, i in sides.items()
    }
    outputs = ["o", "dq", "dk", "dv"] if training else ["o"]
    lines = [declare(t)]
    lines.append(f"o, lse = attention(q, k, v, causal={shape.causal})")
    if training:
        call = f"attention_backward(do, q, k, v, o, lse, causal={shape.causal})"
        lines.append(f"dq, dk, dv = {call}")
    wide = {name: x.float() for name, x in t.items()}
    expected = run(wide, BACKENDS["efficient"], shape.causal)
    peers: dict[str, Peer] = {
        name: functools.partial(run, t, BACKENDS[name], shape.causal)
        for name in shape.backends
    }
    if "cuDNN" in peers:
        peers["cudnn-frontend"] = on_frontend(t, shape.causal)
    return Workload(
        graph="\n".join(lines + [f"output {name}" for name in outputs]),
        inputs=t,
        expected=dict(zip(outputs, expected, strict=True)),
        peers=peers,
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
    f"{name}{suffix}": functools.partial(attention, shape, bool(suffix))
    for name, shape in SHAPES.items()
    for suffix in ("", "_training")
}
WORKLOADS["decode"] = functools.partial(
    attention, Shape(32, (32, 8), (1, 8192), 128, False), False
)
WORKLOADS["decode_long"] = functools.partial(
    attention, Shape(1, (32, 8), (1, 32768), 128, False), False
)
