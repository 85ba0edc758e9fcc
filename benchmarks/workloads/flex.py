"""Attention with a function of its scores or positions, beside FlexAttention."""

import dataclasses
import functools
from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from benchmarks.harness.device import device, on_gpu, size
from benchmarks.harness.peers import (
    Function,
    numbered,
    passes,
    pytorch_forms,
    through_sednn,
)
from benchmarks.harness.workload import Tensors, Workload, declare, normal, widened
from benchmarks.workloads.attention import on_frontend

# As FlexAttention takes them: of the score, if any, the batch, head, query and key.
ScoreMod = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]
MaskMod = Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]

BLOCK = 128  # Of a block mask.
# A peer for options that cuDNN has and PyTorch does not reach.
ON_CUDNN = {"sednn on cuDNN": ("cudnn", "fusion", "kernel")}


def dims() -> tuple[int, int, int, int]:
    return size((2, 16, 8192, 128), (1, 2, 256, 16))


def positions() -> tuple[Tensor, Tensor]:
    """Of the queries and of the keys."""
    steps = torch.arange(dims()[2], device=device())
    return steps[:, None], steps[None, :]


def spelled_out(score_mod: ScoreMod | None, mask_mod: MaskMod | None) -> Function:
    """With all scores in memory, for the head whose number it is given."""

    def attend(head: Tensor, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        where = torch.zeros_like(head), head, *positions()
        scores = q @ k.mT * q.shape[-1] ** -0.5
        if score_mod:
            scores = score_mod(scores, *where)
        if mask_mod:
            scores = scores.masked_fill(~mask_mod(*where), -torch.inf)
        return scores.softmax(-1) @ v

    return attend


def head_by_head(attend: Function, t: Tensors, do: Tensor) -> list[Tensor]:
    heads = [
        passes(attend, {"head": h} | {name: x[:, h] for name, x in t.items()}, do[:, h])
        for h in torch.arange(do.shape[1], device=device())
    ]
    return [torch.stack(parts, 1) for parts in zip(*heads, strict=True)]


def flex(
    options: str | None,
    score_mod: ScoreMod | None = None,
    mask_mod: MaskMod | None = None,
    operands: Tensors | None = None,
    frontend: Mapping[str, object] | None = None,
) -> Workload:
    """`options` and `operands` say the same to sednn, and `frontend` to cudnn-frontend.

    Without `options`, sednn gets the call of `flex_attention` through `torch.compile`.
    """
    t, do = {name: normal(*dims()) for name in "qkv"}, normal(*dims())
    length = dims()[2]
    blocks = mask_mod and create_block_mask(
        mask_mod, None, None, length, length, device()
    )

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return flex_attention(q, k, v, score_mod, block_mask=blocks)

    forms = pytorch_forms(attend)
    del forms["eager"]  # It keeps every score.
    forms = {"FlexAttention": forms.pop("torch.compile"), **forms}
    if not on_gpu():  # FlexAttention has no backward there.
        forms = {}
    expected = head_by_head(spelled_out(score_mod, mask_mod), widened(t), do.float())
    peers = {who: functools.partial(passes, f, t, do) for who, f in forms.items()}
    if options is None:
        ours = functools.partial(passes, through_sednn(attend), t, size(do, None))
        return Workload(ours, {}, numbered(size(expected, expected[:1])), peers)
    given = {**t, "do": do, **(operands or {})}
    return Workload(
        graph=f"""{declare(given)}
            o, lse = attention(q, k, v, {options})
            dq, dk, dv = attention_backward(do, q, k, v, o, lse, {options})
            output o
            output dq
            output dk
            output dv""",
        inputs=given,
        expected=dict(zip(("o", "dq", "dk", "dv"), expected, strict=True)),
        peers=peers,
        frontend=functools.partial(on_frontend, given, True, "_training", **frontend)
        if frontend and on_gpu()
        else None,
    )


def beside_cudnn(workload: Workload) -> Workload:
    return dataclasses.replace(workload, on_other_engines=size(ON_CUDNN, {}))


def causal(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
    return query >= key


def document(compiled: bool = False) -> Workload:
    starts = torch.tensor([700, 2100, 2500, 4600, 5000, 7300], device=device())
    ids = (positions()[0] >= starts * dims()[2] // 8192).sum(1, dtype=torch.int32)
    same = "cmp_eq(lookup(aux0, query), lookup(aux0, key))"
    options = f"aux0=ids, mask_mod={{logical_and({same}, cmp_ge(query, key))}}"
    return flex(
        None if compiled else options,
        mask_mod=lambda b, h, i, j: (ids[i] == ids[j]) & (i >= j),
        operands={"ids": ids},
    )


def prefix() -> Workload:
    length = dims()[2] // 8
    return flex(
        f"mask_mod={{logical_or(cmp_ge(query, key), cmp_lt(key, {length}))}}",
        mask_mod=lambda b, h, i, j: (i >= j) | (j < length),
    )


def distance() -> Workload:
    return flex(
        "score_mod={sub(score, mul(abs(sub(key, query)), 0.01))}",
        lambda s, b, h, i, j: s - (j - i).abs() * 0.01,
    )


def window() -> Workload:
    width = size(1024, 32)
    return flex(
        f"causal=true, window={width}",
        mask_mod=lambda b, h, i, j: (i >= j) & (i - j < width),
        frontend={"sliding_window_length": width},
    )


def alibi() -> Workload:
    """cudnn-frontend is no peer: captured in a CUDA graph, its ALiBi gives NaN."""
    heads = dims()[1]
    workload = flex(
        "causal=true, alibi=true",
        lambda s, b, h, i, j: s + torch.exp2(-8 * (h + 1) / heads) * (j - i),
        causal,
    )
    return beside_cudnn(workload)


def softcap() -> Workload:
    workload = flex(
        "causal=true, score_mod={mul(tanh(div(score, 50)), 50)}",
        lambda s, b, h, i, j: torch.tanh(s / 50) * 50,
        causal,
    )
    return beside_cudnn(workload)


WORKLOADS: dict[str, Callable[[], Workload]] = {
    f"flex_{make.__name__}": make
    for make in (document, prefix, distance, window, alibi, softcap)
}
WORKLOADS["compiled_flex_document"] = functools.partial(document, compiled=True)
